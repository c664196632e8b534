//! The records of runs. Each is written whole by one statement, so none is ever torn.

use sandcast_core::oci::Digest;
use sandcast_core::support::{Result, json, problem};
use sandcast_images::deployment::lookup::RUN_PREFIX;

use super::{NONE, Store, params};
use crate::sandbox::Record;
use crate::sandbox::record::{Connections, Ending};

/// What became of records from elsewhere.
#[derive(Default)]
pub struct Added {
    pub new: usize,
    /// The ids that another run has already. Those records were not added.
    pub clashes: Vec<String>,
}

impl Store {
    /// Writes the record of a run that this store is about to start. Its id must be free.
    pub fn begin(&self, record: &Record) -> Result<()> {
        if !self.insert(record)? {
            return Err(problem!(Conflict, "there is a run `{}` already", record.id)
                .hint("choose another id")
                .invalid());
        }
        self.change("INSERT INTO own_runs (id) VALUES (?) ON CONFLICT DO NOTHING", [&record.id])
    }

    /// Takes in runs from elsewhere. A record never changes, except that such a run may get its ending later.
    pub fn add(&self, records: &[Record]) -> Result<Added> {
        self.transaction(|| {
            let mut added = Added::default();
            for record in records {
                if self.insert(record)? {
                    added.new += 1;
                    continue;
                }
                let known = self.get(&record.id)?;
                match (known.outcome, record.outcome) {
                    _ if known == *record => {}
                    (_, Ending::Unknown) if known.is_same_run(record) => {}
                    (Ending::Unknown, ending) if ending != Ending::Running && known.is_same_run(record) => {
                        self.complete(record)?;
                    }
                    _ => added.clashes.push(record.id.clone()),
                }
            }
            Ok(added)
        })
    }

    /// Gives whether the id was free.
    fn insert(&self, record: &Record) -> Result<bool> {
        let Record { id, started_at, image, class, owner, task, .. } = record;
        let digest = record.digest.as_ref().map(Digest::as_str);
        let start = record.start().map(Digest::as_str);
        let row = params![id, started_at, image, class, digest, start, owner, task, json::compact(record)];
        let is_new = self.count_changes(
            "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            row,
        )? > 0;
        if is_new && start.is_some() {
            self.change("INSERT INTO images VALUES (?, ?, 0) ON CONFLICT DO NOTHING", params![start, id])?;
        }
        Ok(is_new)
    }

    /// Replaces the record of one of this store's runs, as when that has ended.
    pub fn complete(&self, record: &Record) -> Result<()> {
        self.change("UPDATE runs SET record = ? WHERE id = ?", [&json::compact(record), &record.id])
    }

    /// Changes a record as it now is, with no other writer in between.
    pub fn change_record(&self, run: &str, change: impl FnOnce(Record) -> Record) -> Result<()> {
        self.transaction(|| match self.find_run(run)? {
            Some(record) => self.complete(&change(record)),
            None => Ok(()),
        })
    }

    /// Gives a record another id, in all that refers to it. This frees the name of a sandbox that was removed.
    pub fn rename_run(&self, record: &Record, id: &str) -> Result<()> {
        self.transaction(|| {
            for statement in [
                "UPDATE runs SET id = ?2 WHERE id = ?1",
                "UPDATE own_runs SET id = ?2 WHERE id = ?1",
                "UPDATE events SET run = ?2 WHERE run = ?1",
                "UPDATE images SET run = ?2 WHERE run = ?1",
            ] {
                self.change(statement, [&record.id, id])?;
            }
            self.complete(&Record { id: id.to_owned(), ..record.clone() })?;
            let query = "SELECT record FROM runs WHERE started_at >= ? AND record ->> 'replayOf' = ?";
            let replays: Vec<Record> = self.all(query, [&record.started_at, &record.id])?;
            replays
                .into_iter()
                .try_for_each(|replay| self.complete(&Record { replay_of: Some(id.to_owned()), ..replay }))
        })
    }

    /// Whether any run has started from this image or snapshot.
    pub fn is_start(&self, digest: &Digest) -> Result<bool> {
        self.has("FROM images WHERE digest = ?", [digest.as_str()])
    }

    /// Brings the connections of a run that goes on up to date.
    pub fn set_connections(&self, run: &str, connections: Vec<Connections>) -> Result<()> {
        self.change_record(run, |record| Record { connections, ..record })
    }

    /// The record with this id, if there is one.
    pub fn find_run(&self, id: &str) -> Result<Option<Record>> {
        self.find("SELECT record FROM runs WHERE id = ?", [id])
    }

    /// The record with this id, which must exist. The id may start with `run:`.
    pub fn get(&self, id: &str) -> Result<Record> {
        let id = id.strip_prefix(RUN_PREFIX).unwrap_or(id);
        let missing = || {
            problem!(NoSuchRun, "there is no run `{id}`").hint("`sandcast records list` shows them").invalid()
        };
        self.find_run(id)?.ok_or_else(missing)
    }

    /// Whether this store saw the run start, and did not only get its record.
    pub fn is_own(&self, run: &str) -> Result<bool> {
        self.has("FROM own_runs WHERE id = ?", [run])
    }

    /// Notes that the run's workspace is copied without what git ignores.
    pub fn set_unignored(&self, run: &str) -> Result<()> {
        self.change("UPDATE own_runs SET is_unignored = 1 WHERE id = ?", [run])
    }

    pub fn is_unignored(&self, run: &str) -> Result<bool> {
        self.has("FROM own_runs WHERE id = ? AND is_unignored = 1", [run])
    }

    /// The digests and ids that runs since then need.
    pub fn needed_since(&self, time: &str) -> Result<Vec<Digest>> {
        let needs = "WITH recent AS (SELECT digest, record FROM runs WHERE started_at >= ? OR record ->> 'outcome' = 'running')
                     SELECT json_quote(digest) FROM (
                         SELECT digest FROM recent
                         UNION SELECT record ->> 'imageId' FROM recent
                         UNION SELECT record ->> 'snapshot' FROM recent
                     ) AS needs WHERE digest IS NOT NULL";
        self.all(needs, [time])
    }

    /// Lists every image that a run or a snapshot of this store has had.
    pub fn ever_needed(&self) -> Result<Vec<Digest>> {
        Ok([self.needed_since("")?, self.all("SELECT json_quote(id) FROM made", NONE)?].concat())
    }
}
