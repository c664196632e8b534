//! What is kept beside a run's record until `prune`: its output, and its changes.

use std::io::{self, Seek, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;

use super::secrets::Masked;
use super::spec::RunSpec;
use crate::engine::Lease;
use crate::host::{Home, files};
use crate::oci::sha256_hex;
use crate::support::Result;

const MAX_BYTES: u64 = 100_000_000;

/// An id can be any text, so the folder is named by its sum.
pub fn folder_of(home: &Home, run: &str) -> Result<PathBuf> {
    home.state(&format!("runs/{:.24}", sha256_hex(run)))
}

pub fn path_of(home: &Home, run: &str) -> Result<PathBuf> {
    Ok(folder_of(home, run)?.join("log"))
}

pub fn create(home: &Home, run: &str) -> Result<std::fs::File> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder_of(home, run)?)?;
    Ok(fs_err::OpenOptions::new().create(true).append(true).open(path_of(home, run)?)?.into())
}

pub fn open(
    home: &Home,
    run: &str,
    spec: &RunSpec,
) -> Result<impl Fn() -> Box<dyn Write + Send> + Sync + use<>> {
    let (mut file, secrets) = (Arc::new(create(home, run)?), spec.secrets.clone());
    if spec.streams.is_terminal() {
        file.write_all(b"sandcast: this ran on a terminal, whose output is not kept\n")?;
    }
    Ok(move || -> Box<dyn Write + Send> { Box::new(Masked::new(Bounded(file.clone()), &secrets)) })
}

/// Removes the folders that were last written before `time`, but for those of runs that are going on.
pub fn expire(home: &Home, time: &str, is_meant: bool) -> Result<usize> {
    let live = Lease::of_runs(home)?
        .into_iter()
        .map(|(run, _)| folder_of(home, &run))
        .collect::<Result<Vec<_>>>()?;
    let (top, mut expired) = (home.state("runs")?, 0);
    for folder in
        files::names_in(&top)?.into_iter().map(|name| top.join(name)).filter(|folder| !live.contains(folder))
    {
        if jiff::Timestamp::try_from(fs_err::metadata(&folder)?.modified()?)
            .is_ok_and(|written| *format!("{written:.3}") < *time)
        {
            expired += 1;
            is_meant.then(|| fs_err::remove_dir_all(folder)).transpose()?;
        }
    }
    Ok(expired)
}

struct Bounded(Arc<std::fs::File>);

impl Write for Bounded {
    /// A full disk must not end the command, so a failure only loses the text.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Ok(length @ ..MAX_BYTES) = self.0.seek(io::SeekFrom::End(0)) {
            let is_last = length + bytes.len() as u64 >= MAX_BYTES;
            let _ = self.0.write_all(
                &[bytes, if is_last { b"\nsandcast: the rest is not kept\n" } else { b"" }].concat(),
            );
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
