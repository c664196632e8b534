//! Records, sandboxes, pools, templates, events and snapshots, and the locks on them. The store acts on nothing else.
//!
//! It is a SQLite file or, where `SANDCAST_STORE` names one, a PostgreSQL database that many machines share.

mod database;
mod events;
mod keys;
mod lock;
mod named;
mod packages;
mod places;
mod pools;
mod postgres;
mod runs;
mod sandboxes;
mod search;
mod snapshots;
mod sqlite;
mod templates;

use database::{Database, NONE, Param, params};
pub use lock::{Lock, Subject};
pub use packages::Versions;
pub use pools::Pool;
use postgres::Postgres;
use sandcast_core::host::Home;
use sandcast_core::support::{Failure, Result, problem};
pub use search::Query;
use serde::de::DeserializeOwned;
pub use snapshots::Purpose;
use sqlite::Sqlite;

/// The variable with the URL of a PostgreSQL database.
pub const VARIABLE: &str = "SANDCAST_STORE";

/// One connection. A thread needs its own.
pub struct Store(Box<dyn Database>);

impl Store {
    /// Opens the PostgreSQL database that `SANDCAST_STORE` names, or else the SQLite file.
    pub fn open(home: &Home) -> Result<Self> {
        match std::env::var(VARIABLE) {
            Ok(url) if !url.is_empty() => Ok(Self(Box::new(Postgres::open(&url)?))),
            _ => Ok(Self(Box::new(Sqlite::open(home)?))),
        }
    }

    /// Whether other machines may use it too.
    pub fn is_shared(&self) -> bool {
        self.0.is_shared()
    }

    /// Runs `work` with no other writer in between, and keeps its changes only if it succeeds.
    pub fn transaction<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.0.is_in_transaction() {
            return work();
        }
        self.0.begin()?;
        let _unless_committed = Rollback(&*self.0);
        let value = work()?;
        self.0.commit()?;
        Ok(value)
    }

    /// Fails if the database does not answer.
    pub fn ping(&self) -> Result<()> {
        self.has("", NONE).map(drop)
    }

    fn change<const N: usize>(&self, statement: &str, values: [impl Param; N]) -> Result<()> {
        self.count_changes(statement, values).map(drop)
    }

    /// Runs a statement, and gives how many rows it changed.
    fn count_changes<const N: usize>(&self, statement: &str, values: [impl Param; N]) -> Result<usize> {
        self.transaction(|| self.0.execute(statement, &values.map(|value| value.text())))
    }

    /// The one row of a query whose one column is JSON.
    fn find<T: DeserializeOwned, const N: usize>(
        &self,
        query: &str,
        values: [impl Param; N],
    ) -> Result<Option<T>> {
        Ok(self.all(query, values)?.into_iter().next())
    }

    /// Decodes every row of a query whose one column is JSON.
    fn all<T: DeserializeOwned, const N: usize>(
        &self,
        query: &str,
        values: [impl Param; N],
    ) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.0.each(query, &values.map(|value| value.text()), &mut |text| {
            rows.push(decode(text)?);
            Ok(())
        })?;
        Ok(rows)
    }

    /// Whether the query has a row.
    fn has<const N: usize>(&self, query: &str, values: [impl Param; N]) -> Result<bool> {
        let found: Option<u8> = self.find(&format!("SELECT '1' {query} LIMIT 1"), values)?;
        Ok(found.is_some())
    }
}

/// Ends a transaction that a failure or a panic has left open.
struct Rollback<'a>(&'a dyn Database);

impl Drop for Rollback<'_> {
    fn drop(&mut self) {
        if self.0.is_in_transaction() {
            self.0.roll_back();
        }
    }
}

/// Decodes an entry that sandcast has stored.
pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text)
        .map_err(|error| problem!(Store, "the store holds a damaged entry").because(error).outside())
}

fn too_new(version: usize, known: usize) -> Failure {
    let problem = problem!(Store, "the store has version {version}, and this release reads up to {known}");
    problem.hint("a newer sandcast wrote it: upgrade").invalid()
}
