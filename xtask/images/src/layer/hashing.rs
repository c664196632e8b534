//! The digest of a stream, taken as it passes.
//!
//! Every byte of an image comes through here. So this uses ring, which is about twice as fast as sha2 on a processor
//! with no instructions for SHA-256.

use std::io::{self, Read, Write};

use ring::digest::{Context, SHA256};
use sandcast_core::oci::Digest;

/// A reader or writer that hashes and counts what passes through it.
pub struct Hashing<T> {
    pub inner: T,
    pub bytes: u64,
    hasher: Context,
}

impl<T> Hashing<T> {
    /// Starts to hash all that passes through `inner`.
    pub fn new(inner: T) -> Self {
        Self { inner, bytes: 0, hasher: Context::new(&SHA256) }
    }

    /// The digest of what has passed so far.
    pub fn digest(&self) -> Digest {
        Digest::from_sum(self.hasher.clone().finish().as_ref())
    }

    fn absorb(&mut self, bytes: &[u8]) -> usize {
        self.hasher.update(bytes);
        self.bytes += bytes.len() as u64;
        bytes.len()
    }
}

impl<R: Read> Hashing<R> {
    /// Reads to the end, and gives the digest of everything read.
    pub fn drain(&mut self) -> io::Result<Digest> {
        io::copy(self, &mut io::sink())?;
        Ok(self.digest())
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        Ok(self.absorb(&buffer[..count]))
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let count = self.inner.write(buffer)?;
        Ok(self.absorb(&buffer[..count]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
