//! A stream for code that blocks, such as that which reads or writes a tar. Another thread must drive the runtime.

use std::io::{self, Cursor, Read, Write};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;

use crate::frame;

/// A good size for one write to a stream.
pub const CHUNK_BYTES: usize = 1 << 17;

/// An async stream, for code that blocks.
pub struct Blocking<S> {
    pub stream: S,
    runtime: Handle,
    /// How long one read or write may wait for the other side.
    pub patience: Duration,
}

/// A writer that sends each piece as a frame.
pub struct FrameWriter<S>(pub Blocking<S>);

/// A reader of the content of frames, up to an empty one.
pub struct FrameReader<S> {
    pub inner: Blocking<S>,
    current: Cursor<Vec<u8>>,
    has_ended: bool,
}

impl<S> Blocking<S> {
    /// Wraps a stream that `runtime` drives.
    pub fn new(stream: S, runtime: Handle, patience: Duration) -> Self {
        Self { stream, runtime, patience }
    }

    /// Does one step on the stream, and waits for it.
    pub fn wait<T>(&mut self, step: impl AsyncFnOnce(&mut S) -> io::Result<T>) -> io::Result<T> {
        self.runtime.block_on(async { tokio::time::timeout(self.patience, step(&mut self.stream)).await? })
    }
}

impl<S: AsyncRead + Unpin> Read for Blocking<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.wait(async |stream| stream.read(buffer).await)
    }
}

impl<S: AsyncWrite + Unpin> Write for Blocking<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wait(async |stream| stream.write(bytes).await)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<S: AsyncWrite + Unpin> Write for FrameWriter<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if !piece.is_empty() {
            self.0.wait(async |stream| frame::write(stream, piece).await)?;
        }
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<S> FrameReader<S> {
    /// Starts to read at the next frame.
    pub fn new(inner: Blocking<S>) -> Self {
        Self { inner, current: Cursor::default(), has_ended: false }
    }
}

impl<S: AsyncRead + Unpin> Read for FrameReader<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let is_used_up = self.current.position() == self.current.get_ref().len() as u64;
        if is_used_up && !self.has_ended {
            let next = self.inner.wait(async |stream| frame::read(stream).await)?;
            self.has_ended = next.is_empty();
            self.current = Cursor::new(next);
        }
        Read::read(&mut self.current, buffer)
    }
}
