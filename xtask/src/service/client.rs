//! A connection that a sandbox has made, as the proxy gets it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use sandcast_guest::Stream;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;

use crate::backend::runtime;

/// How long a stream stays open after the proxy is done with it, unless the client closes it first.
const LINGER: Duration = Duration::from_secs(10);

/// It holds one of the places for open connections. When it is dropped, what was written to it still arrives.
pub struct Client(Option<(Stream, OwnedSemaphorePermit)>);

impl Client {
    pub fn new(stream: Stream, place: OwnedSemaphorePermit) -> Self {
        Self(Some((stream, place)))
    }

    fn stream(&mut self) -> Pin<&mut Stream> {
        let (stream, _) = self.0.as_mut().expect("only the drop takes the stream");
        Pin::new(stream)
    }
}

impl Drop for Client {
    /// Dropping a stream that the other side still has open resets it, which discards what has not been sent yet.
    fn drop(&mut self) {
        let Some((mut stream, place)) = self.0.take() else { return };
        runtime().spawn(async move {
            let _ = stream.shutdown().await;
            let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
            drop(place);
        });
    }
}

impl AsyncRead for Client {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.stream().poll_read(context, buffer)
    }
}

impl AsyncWrite for Client {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream().poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(context)
    }
}
