//! One HTTP/2 stream as a connection that can be read and written.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Both halves of one stream of the connection. Shutting the writer down ends only that half, as on a socket.
pub type Stream = tokio::io::Join<Reader, Writer>;

/// The half of a stream that receives.
pub struct Reader {
    stream: RecvStream,
    unread: Bytes,
}

/// The half of a stream that sends.
pub struct Writer(SendStream<Bytes>);

pub(crate) fn join(received: RecvStream, sent: SendStream<Bytes>) -> Stream {
    tokio::io::join(Reader { stream: received, unread: Bytes::new() }, Writer(sent))
}

/// Turns an error of the connection into one of I/O. Every failure of HTTP/2 means that the other side is out of
/// reach.
pub(crate) fn lost(error: h2::Error) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionReset, error.to_string())
}

impl Writer {
    /// Waits until the other side has dropped the stream, or the connection is lost.
    pub async fn closed(&mut self) {
        let _ = std::future::poll_fn(|context| self.0.poll_reset(context)).await;
    }
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            match ready!(self.stream.poll_data(context)) {
                Some(data) => self.unread = data.map_err(lost)?,
                None => return Poll::Ready(Ok(())),
            }
        }
        let count = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.split_to(count));
        // Only bytes that were read make room for more, so a slow reader slows its own sender and nobody else.
        let _ = self.stream.flow_control().release_capacity(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Writer {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if bytes.is_empty() {
            return Poll::Ready(Ok(0));
        }
        self.0.reserve_capacity(bytes.len());
        while self.0.capacity() == 0 {
            match ready!(self.0.poll_capacity(context)) {
                Some(granted) => granted.map_err(lost)?,
                None => return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into())),
            };
        }
        let count = self.0.capacity().min(bytes.len());
        self.0.send_data(Bytes::copy_from_slice(&bytes[..count]), false).map_err(lost)?;
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.send_data(Bytes::new(), true).map_err(lost))
    }
}
