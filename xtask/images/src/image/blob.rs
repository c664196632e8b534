//! The two things that every blob goes through: a check of its digest, and decompression.

use std::io::{self, BufReader, Read};

use flate2::bufread::MultiGzDecoder;
use sandcast_core::oci::Descriptor;
use sandcast_core::oci::document::corrupt;
use sandcast_core::support::Result;

use super::Blob;

use crate::layer::Hashing;

const BUFFER_BYTES: usize = 1 << 17;

/// Checks a blob against its descriptor as it is read.
///
/// A bad blob fails in place of its last bytes. So a reader that knows the size, and never asks for the end, does not
/// get it whole.
pub fn verified(blob: impl Read + Send + 'static, expected: &Descriptor) -> Blob {
    Box::new(Verified { blob: Hashing::new(blob), expected: expected.clone() })
}

struct Verified<R> {
    blob: Hashing<R>,
    expected: Descriptor,
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.blob.read(buffer)?;
        let Descriptor { digest, size, .. } = &self.expected;
        let has_ended = self.blob.bytes >= *size || (count == 0 && !buffer.is_empty());
        match self.blob.bytes {
            _ if !has_ended => Ok(count),
            bytes if bytes < *size => {
                Err(corrupt(format!("the blob {digest} is truncated: {bytes} of {size} bytes")).into())
            }
            bytes if bytes > *size || self.blob.digest() != *digest => {
                Err(corrupt(format!("the blob {digest} does not match its digest")).into())
            }
            _ => Ok(count),
        }
    }
}

/// Goes by the first bytes, as engines do: archives have no media types, and registries have wrong ones.
pub fn decompressed<R: Read>(mut blob: R) -> Result<Decompressed<R>> {
    let mut magic = Vec::new();
    (&mut blob).take(4).read_to_end(&mut magic)?;
    let whole = BufReader::with_capacity(BUFFER_BYTES, io::Cursor::new(magic.clone()).chain(blob));
    Ok(match magic[..] {
        [0x1f, 0x8b, ..] => Decompressed::Gzip(Box::new(MultiGzDecoder::new(whole))),
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            Decompressed::Zstd(zstd::Decoder::with_buffer(whole)?)
        }
        _ => Decompressed::Plain(whole),
    })
}

type Whole<R> = BufReader<io::Chain<io::Cursor<Vec<u8>>, R>>;

/// A reader that undoes a layer's compression. It is an enum and no trait object, so that it can cross threads exactly
/// when `R` can.
pub enum Decompressed<R> {
    Plain(Whole<R>),
    Gzip(Box<MultiGzDecoder<Whole<R>>>),
    Zstd(zstd::Decoder<'static, Whole<R>>),
}

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(reader) => reader.read(buffer),
            Self::Gzip(reader) => reader.read(buffer),
            Self::Zstd(reader) => reader.read(buffer),
        }
    }
}
