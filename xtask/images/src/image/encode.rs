//! A layer's archive in each format's own encoding.

use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::Path;

use sandcast_core::host::parallel;
use sandcast_core::host::process::Process;
use sandcast_core::manifest::{LayerFormat, Manifest};
use sandcast_core::support::Result;
use sandcast_core::support::diagnostic::Code;

use super::gzip;
use crate::layer::soci;

const ZSTD_LEVEL: i32 = 9;

/// Writes an archive to a file.
pub type Encoder = fn(&mut dyn Read, &Path) -> Result<()>;

/// How an image's gzip layers are made.
#[derive(Clone)]
pub struct Packing {
    pub level: u32,
    /// For a lazy image, the files that it reads first. Each layer then gets SOCI's table.
    pub hot: Option<Vec<String>>,
}

impl Packing {
    /// Plain gzip at this level.
    pub fn plain(level: u32) -> Self {
        Self { level, hot: None }
    }

    /// The packing that a manifest asks for.
    pub fn of(manifest: &Manifest, hot: &[String]) -> Self {
        let level = manifest.compression.map_or(gzip::DEFAULT_LEVEL, |level| level.min(9));
        Self { level, hot: manifest.formats.contains(&LayerFormat::Soci).then(|| hot.to_vec()) }
    }

    /// Gives the table, for a lazy image.
    pub fn gzip(&self, tar: &mut dyn Read, output: &mut impl Write) -> Result<Option<Vec<u8>>> {
        let Some(hot) = &self.hot else { return gzip::compress(tar, output, self.level).map(|()| None) };
        // Where to cut depends on the files that come after the cut.
        let mut kept = tempfile::tempfile()?;
        let keep = |tar: &mut dyn Read| {
            Ok(io::copy(tar, &mut BufWriter::with_capacity(parallel::CHUNK_BYTES, &kept))?)
        };
        let (members, total) = parallel::tee(tar, |tar| soci::members(tar), keep)?;
        kept.rewind()?;
        let spans = gzip::compress_spans(kept, output, self.level, soci::span_sizes(&members, hot, total))?;
        Ok(Some(soci::ztoc(&members, &spans, gzip::HEADER.len() as u64)))
    }
}

pub fn zstd(tar: &mut dyn Read, to: &Path) -> Result<()> {
    Ok(zstd::stream::copy_encode(tar, fs_err::File::create(to)?, ZSTD_LEVEL)?)
}

/// Writes a layer as EROFS, as containerd does but with the time and id fixed. Every kernel that mounts EROFS reads
/// lz4.
pub fn erofs(tar: &mut dyn Read, to: &Path) -> Result<()> {
    let options = "--tar=f --aufs --quiet -Enoinline_data -zlz4hc,4 -C65536 -T0 --mkfs-time -U00000000-0000-4000-8000-000000000000";
    let make = Process::new("mkfs.erofs", options.split(' ').map(Path::new).chain([to]));
    // It stops at the archive's end mark, before any padding.
    let mut whole = tempfile::tempfile()?;
    io::copy(tar, &mut whole)?;
    whole.rewind()?;
    let hint = "`erofs` needs erofs-utils 1.8 or later, and room in the cache folder";
    make.with(|make| make.stdin_file(whole))
        .output()
        .and_then(|output| output.checked(Code::Tool, "mkfs.erofs"))
        .map(drop)
        .map_err(|failure| failure.advising(Code::Tool, hint))
}
