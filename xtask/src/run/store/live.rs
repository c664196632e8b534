//! Runs that are going on, and those whose sandcast was killed.

use jiff::Timestamp;

use crate::engine::{Ended, Lease};
use crate::host;
use crate::image::Context;
use crate::oci::sha256_hex;
use crate::run::unsaved::Unsaved;
use crate::run::{Record, Store, record::Ending};
use crate::support::{Result, problem};

impl Store {
    /// Writes the record of a run that is about to start.
    pub fn begin(&self, record: &Record) -> Result<()> {
        self.add(std::slice::from_ref(record))?;
        self.change("INSERT OR IGNORE INTO own_runs VALUES (?)", [&record.id])
    }

    /// With no `ended`, the container did not start.
    pub fn end(&self, record: Record, ended: Option<&Ended>) -> Result<Record> {
        let waited =
            ended.and_then(|ended| ended.started_at).zip(record.started_at.parse::<Timestamp>().ok());
        let record = Record {
            cold_start_ms: waited
                .and_then(|(up, asked)| up.duration_since(asked).as_millis().try_into().ok()),
            exit_code: ended.map(|ended| ended.exit_code),
            outcome: if ended.is_some() { Ending::Exited } else { Ending::Failed },
            ended_at: Some(host::now()),
            timed_out: ended.is_some_and(|ended| ended.is_timed_out),
            ..record
        };
        self.complete(&record).map(|()| record)
    }

    /// Whether this store saw the run start, and did not only get its record.
    pub fn is_own(&self, record: &Record) -> Result<bool> {
        Ok(self.find::<u8>("SELECT '1' FROM own_runs WHERE id = ?", [&record.id])?.is_some())
    }

    /// Keeps other calls from resuming or saving the task until the file is dropped.
    pub fn claim_task(&self, task: &str) -> Result<std::fs::File> {
        let file =
            std::fs::File::create(self.home.state(&format!("running/{:.16}.task", sha256_hex(task)))?)?;
        let busy = |_| {
            let problem = problem!(Snapshot, "another run is going to save the task `{task}`");
            problem.hint("wait for it to end").refused()
        };
        file.try_lock().map_err(busy).map(|()| file)
    }

    /// Gives the claims on tasks whose work is still unsaved, so that no new save goes ahead of it.
    pub(super) fn settle_the_dead(&self, context: &Context) -> Result<Vec<std::fs::File>> {
        let mut claims = Vec::new();
        for lease in Lease::abandoned(&self.home)? {
            if let Some(id) = &lease.run
                && let Some(record) = self.find_run(id)?
                && record.outcome == Ending::Running
            {
                self.complete(&Record { outcome: Ending::Interrupted, ..record })?;
            }
            if let Some(Some(unsaved)) = context.or_note(Unsaved::of(&lease))
                && let Ok(claim) = unsaved.task().map(|task| self.claim_task(task)).transpose()
                && context.or_note(unsaved.finish(context, self, &lease)).is_none()
                && lease.unsaved_mark().exists()
            {
                claims.extend(claim);
            }
            context.engine.reclaim(&lease);
        }
        Ok(claims)
    }
}
