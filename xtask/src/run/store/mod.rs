//! The records of runs, in SQLite. Each is written whole by one statement, so none is ever torn.

mod live;
mod packages;
mod search;
mod snapshots;

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};
use serde::de::DeserializeOwned;

use super::{Record, record::Ending};
use crate::host::Home;
use crate::image::Context;
use crate::oci::Digest;
use crate::project::lookup::RUN_PREFIX;
use crate::support::{Code, Diagnostic, Failure, Result, json, problem};

pub use search::Filter;
pub use snapshots::Purpose;

/// Only ever appended to. The store's version is how many of them it has had.
const MIGRATIONS: [&str; 3] = [include_str!("1.sql"), include_str!("2.sql"), include_str!("3.sql")];

pub struct Store {
    connection: Connection,
    home: Home,
    _claims: Vec<std::fs::File>,
}

impl Store {
    /// Also settles what a call that was killed left behind.
    pub fn open(context: &Context) -> Result<Self> {
        let home = context.home.clone();
        fs_err::create_dir_all(home.state("running")?)?;
        let connection = Connection::open(home.state("records.sqlite")?)?;
        connection.busy_timeout(Duration::from_secs(120))?;
        let store = Self { connection, home, _claims: Vec::new() };
        if store.version()? != MIGRATIONS.len() {
            store.migrate()?;
        }
        Ok(Self { _claims: store.settle_the_dead(context)?, ..store })
    }

    fn version(&self) -> Result<usize> {
        Ok(self.connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize)
    }

    fn migrate(&self) -> Result<()> {
        // Changing the journal does not wait for other callers as a transaction does.
        let turn = fs_err::File::create(self.home.state("records.lock")?)?;
        turn.file().lock()?;
        let version = self.version()?;
        if version > MIGRATIONS.len() {
            let message =
                format!("the store has version {version}, and this release reads up to {}", MIGRATIONS.len());
            let hint = "a newer sandcast wrote it: upgrade";
            return Err(Diagnostic::new(Code::Store, message).hint(hint).invalid());
        }
        for (index, migration) in MIGRATIONS.iter().enumerate().skip(version) {
            self.connection.pragma_update(None, "journal_mode", "wal")?;
            self.connection.execute_batch(&format!(
                "BEGIN IMMEDIATE; {migration} PRAGMA user_version = {}; COMMIT;",
                index + 1
            ))?;
        }
        Ok(())
    }

    /// All or none. Gives how many were new.
    pub fn add(&self, records: &[Record]) -> Result<usize> {
        let transaction = Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let mut added = 0;
        for record in records {
            let Record { id, started_at, image, class, owner, task, .. } = record;
            let [digest, start] =
                [record.digest.as_ref(), record.start()].map(|digest| digest.map(Digest::as_str));
            let row =
                params![id, started_at, image, class, digest, start, owner, task, json::compact(record)];
            let is_new = transaction
                .prepare_cached("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
                .execute(row)?
                > 0;
            if !is_new {
                self.add_again(record)?;
            }
            transaction
                .prepare_cached("INSERT OR IGNORE INTO images SELECT ?1, ?2, 0 WHERE ?1 NOT NULL")?
                .execute(params![start, id])?;
            added += usize::from(is_new);
        }
        transaction.commit()?;
        Ok(added)
    }

    /// A record never changes, except that a run from elsewhere may get its ending later.
    fn add_again(&self, record: &Record) -> Result<()> {
        let known = self.get(&record.id)?;
        match (known.outcome, record.outcome) {
            _ if known == *record => Ok(()),
            (_, Ending::Unknown) if known.is_same_run(record) => Ok(()),
            (Ending::Unknown, ending) if ending != Ending::Running && known.is_same_run(record) => {
                self.complete(record)
            }
            _ => Err(problem!(Conflict, "there is a run `{}` already", record.id)
                .hint("choose another id")
                .invalid()),
        }
    }

    pub fn complete(&self, record: &Record) -> Result<()> {
        self.change("UPDATE runs SET record = ? WHERE id = ?", [&json::compact(record), &record.id])
    }

    pub fn find_run(&self, id: &str) -> Result<Option<Record>> {
        self.find("SELECT record FROM runs WHERE id = ?", [id])
    }

    pub fn get(&self, id: &str) -> Result<Record> {
        let id = id.strip_prefix(RUN_PREFIX).unwrap_or(id);
        self.find_run(id)?.ok_or_else(|| {
            problem!(NoSuchRun, "there is no run `{id}`").hint("`sandcast records list` shows them").invalid()
        })
    }

    /// The digests and ids that runs since then need.
    pub fn needed_since(&self, time: &str) -> Result<Vec<Digest>> {
        let needs = "SELECT DISTINCT json_quote(value) FROM runs, json_each(json_array(digest, record ->> 'imageId', record ->> 'snapshot'))
                     WHERE value NOT NULL AND (started_at >= ? OR record ->> 'outcome' = 'running')";
        self.all(needs, [time])
    }

    /// Every image that a run or a snapshot of this store has had.
    pub fn ever_needed(&self) -> Result<Vec<Digest>> {
        Ok([self.needed_since("")?, self.all("SELECT json_quote(id) FROM made", [])?].concat())
    }

    fn change(&self, statement: &str, values: impl rusqlite::Params) -> Result<()> {
        Ok(self.connection.execute(statement, values).map(drop)?)
    }

    fn find<T: DeserializeOwned>(&self, query: &str, values: impl rusqlite::Params) -> Result<Option<T>> {
        let found = self.connection.query_row(query, values, |row| row.get::<_, String>(0)).optional()?;
        found.map(|text| decode(&text)).transpose()
    }

    fn all<T: DeserializeOwned>(&self, query: &str, values: impl rusqlite::Params) -> Result<Vec<T>> {
        let mut query = self.connection.prepare(query)?;
        query.query_map(values, |row| row.get::<_, String>(0))?.map(|text| decode(&text?)).collect()
    }
}

pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| problem!(Store, "the store holds a damaged entry").because(error).outside())
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        let problem = problem!(Store, "the store failed");
        problem.because(error).hint("check the space and permissions of sandcast's state folder").outside()
    }
}
