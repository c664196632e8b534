//! One gzip stream, compressed on every core. The bytes do not depend on how many there are.

use std::io::{self, Read, Write};

use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};
use sandcast_core::host::parallel;
use sandcast_core::oci::Digest;
use sandcast_core::support::Result;

use crate::layer::soci::Span;

/// Deflate, no name, no time, an unknown system.
pub const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
/// An empty block that says it is the last.
const FINAL_BLOCK: [u8; 2] = [3, 0];
/// Deflate looks back only 32 kB, so cutting this rarely costs next to nothing.
const CHUNK_BYTES: u64 = 1 << 20;

/// Level 6 takes a sixth longer, for 0.3% fewer bytes.
pub const DEFAULT_LEVEL: u32 = 5;

pub fn compress(input: impl Read, output: &mut impl Write, level: u32) -> Result<()> {
    write_chunks(input, output, level, std::iter::repeat(CHUNK_BYTES), |_, _| {})
}

/// Cuts where `sizes` say, so that each part decompresses alone. The last span is the stream's ending.
pub fn compress_spans(
    input: impl Read,
    output: &mut impl Write,
    level: u32,
    sizes: Vec<u64>,
) -> Result<Vec<Span>> {
    let mut spans = Vec::new();
    let note = |packed: &[u8], plain_bytes| {
        spans.push(Span { packed_bytes: packed.len() as u64, plain_bytes, digest: Digest::of(packed) })
    };
    write_chunks(input, output, level, sizes.into_iter(), note).map(|()| spans)
}

fn write_chunks(
    mut input: impl Read,
    output: &mut impl Write,
    level: u32,
    mut sizes: impl Iterator<Item = u64>,
    mut note: impl FnMut(&[u8], u64),
) -> Result<()> {
    output.write_all(&HEADER)?;
    let cores = parallel::cores().min(16);
    let mut whole = Crc::new();
    loop {
        let mut chunks = Vec::new();
        for size in sizes.by_ref().take(cores * 8) {
            let mut chunk = Vec::with_capacity(size as usize);
            if (&mut input).take(size).read_to_end(&mut chunk)? == 0 {
                break;
            }
            chunks.push(chunk);
        }
        if chunks.is_empty() {
            break;
        }
        for (blocks, sum) in parallel::map(&chunks, cores, |chunk| Ok(deflate(chunk, level)?))? {
            output.write_all(&blocks)?;
            note(&blocks, sum.amount().into());
            whole.combine(&sum);
        }
    }
    let ending = [&FINAL_BLOCK[..], &whole.sum().to_le_bytes(), &whole.amount().to_le_bytes()].concat();
    note(&ending, 0);
    Ok(output.write_all(&ending)?)
}

/// Blocks that end on a byte and not with the last one, so that any number of them can be joined.
fn deflate(chunk: &[u8], level: u32) -> io::Result<(Vec<u8>, Crc)> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(level));
    encoder.write_all(chunk)?;
    let mut sum = Crc::new();
    sum.update(chunk);
    Ok((encoder.flush_finish()?, sum))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_decoder_reads_it_as_one_member() {
        for length in [0, 1, CHUNK_BYTES, 3 * CHUNK_BYTES + 7] {
            let original: Vec<u8> = (0..length).map(|n| ((n * n) >> 9) as u8).collect();
            let mut packed = Vec::new();
            let mut unpacked = Vec::new();
            compress(&original[..], &mut packed, DEFAULT_LEVEL).unwrap();
            flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut unpacked).unwrap();
            assert!(unpacked == original, "{length}");
        }
    }
}
