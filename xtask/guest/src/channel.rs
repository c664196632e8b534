//! The one HTTP/2 connection between sandcast and the guest, over any stream of bytes.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::protocol::Request;
use crate::stream::{self, lost};
use crate::{Stream, frame};

/// How much one stream may have on its way.
const STREAM_WINDOW: u32 = 1 << 20;
/// How much all streams together may have on their way, and so the most memory that the other side can fill.
const CONNECTION_WINDOW: u32 = 256 << 20;
const DATA_FRAME_BYTES: u32 = 1 << 18;
const HEADER_BYTES: u32 = 1024;

/// The end of the connection that sandcast has.
#[derive(Clone)]
pub struct Client(h2::client::SendRequest<Bytes>);

/// Gives the client, and the work that moves its bytes. Dropping that work closes the connection.
/// With a `heartbeat`, the work also ends once the guest has been silent for that long after a ping.
pub async fn connect(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    heartbeat: Option<Duration>,
) -> io::Result<(Client, impl Future<Output = ()>)> {
    let handshake = h2::client::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(DATA_FRAME_BYTES)
        .max_header_list_size(HEADER_BYTES)
        .enable_push(false)
        .handshake(connection);
    let (requests, mut driver) = handshake.await.map_err(lost)?;
    let pings = driver.ping_pong();
    let silence = async move {
        let (Some(mut pings), Some(patience)) = (pings, heartbeat) else {
            return std::future::pending().await;
        };
        while let Ok(Ok(_)) = tokio::time::timeout(patience, pings.ping(h2::Ping::opaque())).await {
            tokio::time::sleep(patience / 2).await;
        }
    };
    let work = async move {
        tokio::select! {
            _ = driver => {}
            () = silence => {}
        }
    };
    Ok((Client(requests), work))
}

impl Client {
    /// Sends a request, and gives the stream on which it goes on.
    pub async fn open(&self, request: &Request) -> io::Result<Stream> {
        let head = http::Request::post("http://guest/").body(()).map_err(io::Error::other)?;
        let mut requests = self.0.clone().ready().await.map_err(lost)?;
        let (response, sent) = requests.send_request(head, false).map_err(lost)?;
        let mut stream = stream::join(response.await.map_err(lost)?.into_body(), sent);
        frame::send(&mut stream, request).await?;
        Ok(stream)
    }
}

/// The guest's end of the connection. Gives `accept` each new stream, until the connection ends.
pub async fn serve(
    connection: impl AsyncRead + AsyncWrite + Unpin,
    accept: impl Fn(Stream),
) -> io::Result<()> {
    let handshake = h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(DATA_FRAME_BYTES)
        // Its peer is sandcast, which drops a stream whenever a client of the proxy goes away.
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .handshake(connection);
    let mut server = handshake.await.map_err(lost)?;
    while let Some(next) = server.accept().await {
        let (request, mut respond) = next.map_err(lost)?;
        if let Ok(sent) = respond.send_response(http::Response::new(()), false) {
            accept(stream::join(request.into_body(), sent));
        }
    }
    Ok(())
}
