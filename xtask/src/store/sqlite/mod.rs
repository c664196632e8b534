//! The store as a file in the state folder.

mod locks;

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use rusqlite::{Connection, params_from_iter};
use sandcast_core::host::Home;
use sandcast_core::support::{Failure, Result, problem};

use super::database::{Database, Values};
use super::{Lock, Subject, too_new};

/// Only ever appended to. The store's version is how many of them it has had.
const MIGRATIONS: [&str; 4] =
    [include_str!("1.sql"), include_str!("2.sql"), include_str!("3.sql"), include_str!("4.sql")];
const FILE: &str = "records.sqlite";

pub struct Sqlite {
    connection: Connection,
    /// The folder with the files of locks.
    locks: PathBuf,
}

impl Sqlite {
    pub fn open(home: &Home) -> Result<Self> {
        fs_err::create_dir_all(home.state("")?)?;
        let connection = Connection::open(home.state(FILE)?).map_err(failed)?;
        connection.busy_timeout(Duration::from_secs(120)).map_err(failed)?;
        connection.set_prepared_statement_cache_capacity(64);
        let store = Self { connection, locks: home.state("locks")? };
        if store.version()? != MIGRATIONS.len() {
            store.migrate(home)?;
        }
        // A commit then outlives the process without waiting for the disk. Only a power cut can take the last ones.
        store.run("PRAGMA synchronous = NORMAL")?;
        Ok(store)
    }

    fn run(&self, statements: &str) -> Result<()> {
        self.connection.execute_batch(statements).map_err(failed)
    }

    fn version(&self) -> Result<usize> {
        let version: u32 =
            self.connection.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(failed)?;
        Ok(version as usize)
    }

    fn migrate(&self, home: &Home) -> Result<()> {
        // Changing the journal does not wait for other callers as a transaction does.
        let turn = fs_err::File::create(home.state("records.lock")?)?;
        turn.file().lock()?;
        let version = self.version()?;
        if version > MIGRATIONS.len() {
            return Err(too_new(version, MIGRATIONS.len()));
        }
        // It holds the keys by which sandboxes know sandcast, so it is its owner's alone.
        for ending in ["", "-wal", "-shm"] {
            let _ = std::fs::set_permissions(
                home.state(&format!("{FILE}{ending}"))?,
                PermissionsExt::from_mode(0o600),
            );
        }
        self.connection.pragma_update(None, "journal_mode", "wal").map_err(failed)?;
        let steps = MIGRATIONS[version..].concat();
        self.run(&format!("BEGIN IMMEDIATE; {steps} PRAGMA user_version = {}; COMMIT", MIGRATIONS.len()))
    }
}

impl Database for Sqlite {
    fn is_shared(&self) -> bool {
        false
    }

    fn execute(&self, statement: &str, values: &Values) -> Result<usize> {
        self.connection
            .prepare_cached(statement)
            .map_err(failed)?
            .execute(params_from_iter(values))
            .map_err(failed)
    }

    fn each(&self, query: &str, values: &Values, visit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        let mut statement = self.connection.prepare_cached(query).map_err(failed)?;
        let mut rows = statement.query(params_from_iter(values)).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            visit(&row.get::<_, String>(0).map_err(failed)?)?;
        }
        Ok(())
    }

    fn begin(&self) -> Result<()> {
        self.run("BEGIN IMMEDIATE")
    }

    fn commit(&self) -> Result<()> {
        self.run("COMMIT")
    }

    fn roll_back(&self) {
        let _ = self.run("ROLLBACK");
    }

    fn is_in_transaction(&self) -> bool {
        !self.connection.is_autocommit()
    }

    fn make_durable(&self) -> Result<()> {
        self.run("PRAGMA synchronous = FULL")
    }

    fn try_lock(&self, subject: Subject, name: &str) -> Result<Option<Lock>> {
        locks::try_lock(&locks::path(&self.locks, subject, name))
    }

    fn is_locked(&self, subject: Subject, name: &str) -> Result<bool> {
        locks::is_locked(&locks::path(&self.locks, subject, name))
    }

    fn sweep_locks(&self) -> Result<()> {
        locks::sweep(&self.locks)
    }
}

fn failed(error: rusqlite::Error) -> Failure {
    let problem = problem!(Store, "the store failed").because(error);
    problem.hint("check the space and permissions of sandcast's state folder").outside()
}
