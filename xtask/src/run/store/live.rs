//! Runs that are going on, and those whose sandcast was killed.

use super::Store;
use crate::engine::{Engine, Lease};
use crate::oci::sha256_hex;
use crate::run::record::{Ending, Record};
use crate::support::diagnostic::{Code, Diagnostic, Result};

impl Store {
    /// Writes the record of a run that is about to start.
    pub fn begin(&self, record: &Record) -> Result<Lease> {
        let lease = Lease::take(Some(&record.id))?;
        self.add(std::slice::from_ref(record)).inspect_err(|_| lease.end())?;
        Ok(lease)
    }

    /// Keeps other calls from resuming or saving the task until the file is dropped.
    pub fn claim_task(&self, task: &str) -> Result<std::fs::File> {
        let file = std::fs::File::create(self.home.running().join(format!("{:.16}.task", sha256_hex(task))))?;
        let busy = |_| {
            Diagnostic::new(Code::Snapshot, format!("another run is going to save the task `{task}`"))
                .hint("wait for it to end")
                .refused()
        };
        file.try_lock().map_err(busy).map(|()| file)
    }

    pub(super) fn settle_the_dead(&self) -> Result<()> {
        for lease in Lease::abandoned()? {
            let record = lease.run.as_ref().and_then(|id| self.get(id).ok());
            if let Some(record) = record.filter(|record| record.outcome == Ending::Running) {
                self.complete(&Record { outcome: Ending::Interrupted, ..record })?;
            }
            Engine::new().reclaim(&lease);
        }
        Ok(())
    }
}
