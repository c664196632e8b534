//! Telling a container that is in use from one that a kill, or an engine that stopped, has left behind.
//!
//! Whoever makes a container holds a lock on a file in `running/`, which the system lets go however the
//! process ends. The engine writes the container's id beside it.

use std::path::Path;
use std::{fs::File, io::Write, path::PathBuf, time::Duration};

use super::container::unsaved_mark;
use super::{Engine, container::noted_id};
use crate::host::{Home, files, unique_id};
use crate::support::Result;

/// The engine's client outlives a kill, and for this long may still be about to write the id.
const GRACE: Duration = Duration::from_secs(60);

pub struct Lease {
    /// The id of the run that the container is for, if it is a recorded one.
    pub run: Option<String>,
    path: PathBuf,
    _lock: File,
}

impl Lease {
    pub fn take(home: &Home, run: Option<&str>) -> Result<Self> {
        let folder = home.state("running")?;
        fs_err::create_dir_all(&folder)?;
        // Locked before it has its name, so that nobody takes it for abandoned.
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.as_file().lock()?;
        file.write_all(run.unwrap_or_default().as_bytes())?;
        let path = folder.join(format!("{}.run", unique_id()));
        let lock = file.persist(&path).map_err(|error| error.error)?;
        Ok(Self { run: run.map(str::to_owned), path, _lock: lock })
    }

    /// Takes over those that no process holds.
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

    /// The runs that have a lease, each with the file for its container's id.
    pub fn of_runs(home: &Home) -> Result<Vec<(String, PathBuf)>> {
        let folder = home.state("running")?;
        let paths = files::names_in(&folder)?
            .into_iter()
            .filter(|name| name.ends_with(".run"))
            .map(|name| folder.join(name));
        // One may end while it is read.
        Ok(paths
            .filter_map(|path| Some((std::fs::read_to_string(&path).ok()?, path.with_extension("id"))))
            .collect())
    }

    /// Whether a process holds the lease that this file is of.
    pub fn is_held(id_file: &Path) -> bool {
        File::open(id_file.with_extension("run")).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    pub fn id_file(&self) -> PathBuf {
        self.path.with_extension("id")
    }

    /// While this file is there, nothing removes the container. It says what is to be kept of it.
    pub fn unsaved_mark(&self) -> PathBuf {
        unsaved_mark(&self.id_file())
    }

    /// A container that could not be removed is left to the next call.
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
    pub fn reclaim(&self, abandoned: &Lease) {
        if noted_id(&abandoned.id_file()).is_some() || !abandoned.is_recent() {
            self.remove_noted(&abandoned.id_file());
            abandoned.end();
        }
    }

    /// Those of recorded runs wait for the store, which first marks their records.
    pub fn reclaim_unrecorded(&self) -> Result<()> {
        Lease::abandoned(&self.home)?
            .iter()
            .filter(|lease| lease.run.is_none())
            .for_each(|lease| self.reclaim(lease));
        Ok(())
    }
}
