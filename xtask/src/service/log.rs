//! What is kept beside a run's record until `prune`: its output, and its changes.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandcast_core::host::{Home, files};
use sandcast_core::oci::sha256_hex;
use sandcast_core::support::Result;
use sandcast_guest::protocol::{Output, Size};

use crate::sandbox::Secret;
use crate::sandbox::mask::Masked;
use crate::store::Store;

const MAX_BYTES: u64 = 100_000_000;
const LOG: &str = "log";

/// A command's two streams on their way into one file. Each is masked by itself, since the other may cut into a secret.
pub struct Log(Option<[Masked<Bounded>; 2]>);

/// The folder of a run's output and changes. An id can be any text, so the folder is named by its checksum.
pub fn folder_of(home: &Home, run: &str) -> Result<PathBuf> {
    home.state(&format!("runs/{:.24}", sha256_hex(run)))
}

/// Makes the private folder for a run's output and changes.
pub fn create_folder(home: &Home, run: &str) -> Result<PathBuf> {
    let folder = folder_of(home, run)?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    Ok(folder)
}

/// The path of a run's output.
pub fn path_of(home: &Home, run: &str) -> Result<PathBuf> {
    Ok(folder_of(home, run)?.join(LOG))
}

/// Opens a run's output, to add to it.
pub fn append_to(run_folder: &Path) -> Result<File> {
    Ok(fs_err::OpenOptions::new().create(true).append(true).open(run_folder.join(LOG))?.into())
}

/// The folders that were last written before `time`, except those of runs that still have a sandbox.
pub fn expired(home: &Home, store: &Store, time: &str) -> Result<Vec<PathBuf>> {
    let running = store.sandboxes()?.into_iter().map(|sandbox| sandbox.run);
    let named = store.all_named()?.into_iter().map(|named| named.name);
    let in_use: Vec<PathBuf> =
        running.chain(named).map(|run| folder_of(home, &run)).collect::<Result<_>>()?;
    let top = home.state("runs")?;
    let mut expired = Vec::new();
    for folder in files::names_in(&top)?.into_iter().map(|name| top.join(name)) {
        let written = jiff::Timestamp::try_from(fs_err::metadata(&folder)?.modified()?);
        if !in_use.contains(&folder) && written.is_ok_and(|written| format!("{written:.3}").as_str() < time) {
            expired.push(folder);
        }
    }
    Ok(expired)
}

impl Log {
    pub fn none() -> Self {
        Self(None)
    }

    pub fn open(run_folder: &Path, secrets: &[Secret], terminal: Option<Size>) -> Result<Self> {
        let mut file = Arc::new(append_to(run_folder)?);
        // A terminal's codes can stand in the middle of a secret, which could then not be masked.
        if terminal.is_some() {
            file.write_all(b"sandcast: this ran on a terminal, whose output is not kept\n")?;
            return Ok(Self::none());
        }
        Ok(Self(Some([Masked::new(Bounded(file.clone()), secrets), Masked::new(Bounded(file), secrets)])))
    }

    /// Adds output to the log. A full disk must not end the command, so a failure only loses the text.
    pub fn write(&mut self, output: &Output) {
        let _ = match (&mut self.0, output) {
            (Some([stdout, _]), Output::Stdout(bytes)) => stdout.write_all(bytes),
            (Some([_, stderr]), Output::Stderr(bytes)) => stderr.write_all(bytes),
            _ => Ok(()),
        };
    }
}

/// A file that takes no more than [`MAX_BYTES`].
pub struct Bounded(pub Arc<File>);

impl Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.0.seek(io::SeekFrom::End(0))?;
        if length < MAX_BYTES {
            self.0.write_all(bytes)?;
            if length + bytes.len() as u64 >= MAX_BYTES {
                self.0.write_all(b"\nsandcast: the rest is not kept\n")?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
