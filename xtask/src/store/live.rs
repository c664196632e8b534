//! Telling a run that is going on from one whose sandcast was killed.
//!
//! A live run holds a lock on a file in `running/`, which the system lets go however the process
//! ends. The engine writes the container's id beside it.

use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use super::Store;
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::engine::{Engine, noted_id};
use crate::host::files;
use crate::oci::sha256_hex;
use crate::record::{Ending, Record};

/// The engine's client outlives a kill, and for this long may still be about to write the id.
const GRACE: Duration = Duration::from_secs(60);

pub struct Live {
    path: PathBuf,
    _lock: std::fs::File,
}

impl Store {
    /// Writes the record of a run that is about to start.
    pub fn begin(&self, record: &Record) -> Result<Live> {
        // Locked before it has its name, so that nobody takes it for dead.
        let mut file = tempfile::NamedTempFile::new_in(self.folder.join("running"))?;
        file.as_file().lock()?;
        file.write_all(record.id.as_bytes())?;
        let path = self.folder.join(format!("running/{}.run", crate::host::unique_id()));
        let live = Live { _lock: file.persist(&path).map_err(|error| error.error)?, path };
        self.add(std::slice::from_ref(record)).inspect_err(|_| live.end())?;
        Ok(live)
    }

    /// Keeps other calls from resuming or saving the task until the file is dropped.
    pub fn claim_task(&self, task: &str) -> Result<std::fs::File> {
        let file = std::fs::File::create(self.folder.join(format!("running/{:.16}.task", sha256_hex(task))))?;
        let busy = |_| {
            Diagnostic::new(Code::Snapshot, format!("another run is going to save the task `{task}`"))
                .hint("wait for it to end")
                .refused()
        };
        file.try_lock().map_err(busy).map(|()| file)
    }

    pub(super) fn settle_the_dead(&self) -> Result<()> {
        let folder = self.folder.join("running");
        for name in files::names_in(&folder).iter().filter(|name| name.ends_with(".run")) {
            let Some(mut file) =
                std::fs::File::open(folder.join(name)).ok().filter(|file| file.try_lock().is_ok())
            else {
                continue;
            };
            let mut id = String::new();
            file.read_to_string(&mut id)?;
            if let Some(record) = self.get(&id).ok().filter(|record| record.outcome == Ending::Running) {
                self.complete(&Record { outcome: Ending::Interrupted, ..record })?;
            }
            let dead = Live { path: folder.join(name), _lock: file };
            let is_recent = dead
                .path
                .metadata()
                .and_then(|about| about.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age < GRACE));
            if noted_id(&dead.id_file()).is_some() || !is_recent {
                Engine::new().remove_noted(&dead.id_file());
                dead.end();
            }
        }
        Ok(())
    }
}

impl Live {
    pub fn id_file(&self) -> PathBuf {
        self.path.with_extension("id")
    }

    /// A container that could not be removed is left to the next call.
    pub fn end(&self) {
        if noted_id(&self.id_file()).is_none() {
            let _ = (std::fs::remove_file(self.id_file()), std::fs::remove_file(&self.path));
        }
    }
}
