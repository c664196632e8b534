//! Telling a container that is in use from one that a kill, or an engine that stopped, has left behind.
//!
//! Whoever makes a container holds a lock on a file in `running/`, which the system lets go however the
//! process ends. The engine writes the container's id beside it.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use sandcast_core::host::{Home, files, unique_id};
use sandcast_core::support::Result;

use super::Engine;
use super::container::noted_id;

/// The engine's client outlives a kill, and for this long may still be about to write the id.
const GRACE: Duration = Duration::from_secs(60);

/// A locked file that stands for a container, by which a later call finds that after `kill -9`.
pub struct Lease {
    /// The run that the container is for. Only releases up to store schema 3 used leases for runs.
    pub run: Option<String>,
    path: PathBuf,
    _lock: File,
}

impl Lease {
    pub fn take(home: &Home) -> Result<Self> {
        let folder = home.state("running")?;
        fs_err::create_dir_all(&folder)?;
        // Locked before it has its name, so that nobody takes it for abandoned.
        let file = tempfile::NamedTempFile::new_in(&folder)?;
        file.as_file().lock()?;
        let path = folder.join(format!("{}.run", unique_id()));
        let lock = file.persist(&path).map_err(|error| error.error)?;
        Ok(Self { run: None, path, _lock: lock })
    }

    /// Takes over the leases that no process holds.
    pub fn abandoned(home: &Home) -> Result<Vec<Self>> {
        let folder = home.state("running")?;
        let take_over = |name: String| {
            let path = folder.join(name);
            let lock = File::open(&path).ok().filter(|file| file.try_lock().is_ok())?;
            let run = std::io::read_to_string(&lock).ok().filter(|id| !id.is_empty());
            Some(Self { run, path, _lock: lock })
        };
        let names = files::names_in(&folder)?.into_iter().filter(|name| name.ends_with(".run"));
        Ok(names.filter_map(take_over).collect())
    }

    /// The file into which the engine writes the container's id.
    pub fn id_file(&self) -> PathBuf {
        self.path.with_extension("id")
    }

    /// Deletes the lease's files. A container that could not be removed is left to the next call.
    pub fn end(&self) {
        if noted_id(&self.id_file()).is_none() {
            let _ = (std::fs::remove_file(self.id_file()), std::fs::remove_file(&self.path));
        }
    }

    fn is_recent(&self) -> bool {
        let taken = self.path.metadata().and_then(|about| about.modified());
        taken.is_ok_and(|time| time.elapsed().is_ok_and(|age| age < GRACE))
    }
}

impl Engine {
    /// Removes the container of an abandoned lease, and ends the lease.
    pub fn reclaim(&self, abandoned: &Lease) {
        if noted_id(&abandoned.id_file()).is_some() || !abandoned.is_recent() {
            self.remove_noted(&abandoned.id_file());
            abandoned.end();
        }
    }

    /// Reclaims every abandoned lease but those of recorded runs, whose records the store must mark first.
    pub fn reclaim_unrecorded(&self) -> Result<()> {
        Lease::abandoned(&self.home)?
            .iter()
            .filter(|lease| lease.run.is_none())
            .for_each(|lease| self.reclaim(lease));
        Ok(())
    }
}
