//! A layer as a stream of tar entries, read within limits.

use std::cell::Cell;
use std::io::{self, Read};
use std::rc::Rc;

use sandcast_core::support::{Code, Diagnostic, Failure, Result};

const MAX_LAYER_BYTES: u64 = 64_000_000_000;
const MAX_PATH_BYTES: usize = 4096;
/// For the headers before one entry, which the tar reader holds in memory whole.
const MAX_HEADER_BYTES: u64 = 1_000_000;

/// Reads an uncompressed layer to its very end, where the checks on its digests run.
pub fn for_each_entry<R: Read>(
    layer: R,
    mut visit: impl FnMut(&mut tar::Entry<Bounded<R>>) -> Result<()>,
) -> Result<()> {
    let room = Rc::new(Cell::new(MAX_HEADER_BYTES));
    let mut total = 0u64;
    let entry_end = Rc::new(Cell::new(0));
    let mut archive = tar::Archive::new(Bounded {
        inner: layer,
        room: room.clone(),
        position: 0,
        entry_end: entry_end.clone(),
    });
    for entry in archive.entries().map_err(damaged)? {
        let mut entry = entry.map_err(damaged)?;
        total = total.saturating_add(entry.size());
        if total > MAX_LAYER_BYTES {
            return Err(past_limit(format!("a layer holds more than {MAX_LAYER_BYTES} bytes")));
        } else if entry.path_bytes().len() > MAX_PATH_BYTES {
            let path = sandcast_core::oci::paths::decode(&entry.path_bytes());
            return Err(past_limit(format!("the path /{path:.60}… is over {MAX_PATH_BYTES} bytes")));
        }
        entry_end.set(entry.raw_file_position().saturating_add(entry.size()));
        room.set(entry.size() + MAX_HEADER_BYTES);
        if entry.header().entry_type() != tar::EntryType::XGlobalHeader {
            visit(&mut entry)?;
        }
        io::copy(&mut entry, &mut io::sink()).map_err(damaged)?;
        room.set(MAX_HEADER_BYTES);
    }
    io::copy(&mut archive.into_inner().inner.take(MAX_LAYER_BYTES), &mut io::sink())
        .map(drop)
        .map_err(damaged)
}

/// The failure for a layer that cannot be read.
pub fn damaged(error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| {
        let reason: String =
            error.to_string().chars().filter(|c| c.is_ascii_graphic() || *c == ' ').take(120).collect();
        sandcast_core::oci::document::corrupt(format!("a layer is truncated or corrupt: {reason}"))
    })
}

/// The failure for an image that is larger than sandcast reads.
pub fn past_limit(message: String) -> Failure {
    let hint = "no real image comes near this limit; check where this one came from";
    Diagnostic::new(Code::Limit, message).hint(hint).invalid()
}

/// Fails once more is read than `room` allows.
pub struct Bounded<R> {
    inner: R,
    room: Rc<Cell<u64>>,
    position: u64,
    entry_end: Rc<Cell<u64>>,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.inner.read(buffer)?;
        let entry_end = self.entry_end.get();
        // Engines take a layer that ends with its last file's last byte, so the missing padding is made up.
        if count == 0 && self.position >= entry_end {
            count = buffer.len().min(entry_end.next_multiple_of(512).saturating_sub(self.position) as usize);
            buffer[..count].fill(0);
        }
        self.position += count as u64;
        let left = self.room.get().checked_sub(count as u64);
        self.room
            .set(left.ok_or_else(|| past_limit(format!("a tar header is over {MAX_HEADER_BYTES} bytes")))?);
        Ok(count)
    }
}
