//! The store as a PostgreSQL database, which any number of machines share.
//!
//! As in SQLite, one transaction writes at a time. A lock lasts as long as its connection, so a connection that is lost
//! is not made again until its locks were given up: nothing goes on in the belief that it still has them.

mod address;

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use address::Address;
use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt};
use sandcast_core::oci::sha256_hex;
use sandcast_core::support::{Failure, Result, problem};
use tokio::task::AbortHandle;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Statement};

use super::database::{Database, Values};
use super::lock::Held;
use super::{Lock, Subject, VARIABLE, too_new};
use crate::backend::runtime;

/// Only ever appended to. The store's version is how many of them it has had.
const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];
/// How long the database may take over one statement, or one batch of rows.
const PATIENCE: Duration = Duration::from_secs(30);
const ROWS_IN_A_BATCH: usize = 1000;
/// The server ends the session of a machine that has gone within ten seconds, and one that sits on the writers' lock.
const SESSION: &str =
    "SET tcp_keepalives_idle = 4; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
    SET tcp_user_timeout = 10000; SET idle_in_transaction_session_timeout = 20000";
/// The two numbers of the writers' lock spell `sand` and `cast`.
const BEGIN: &str = "BEGIN; SELECT pg_advisory_xact_lock(1935765092, 1667330932)";
/// SQLite's functions, and what PostgreSQL calls them.
const FUNCTIONS: [(&str, &str); 3] = [
    ("json_array(", "json_build_array("),
    ("json_each(", "json_array_elements_text("),
    ("json_quote(", "to_json("),
];

pub struct Postgres(Arc<Mutex<Session>>);

struct Session {
    address: Address,
    connection: Option<Connection>,
    is_in_transaction: bool,
    /// The keys of the locks that it holds. The database would grant it those again.
    held: HashSet<i64>,
}

struct Connection {
    client: Arc<Client>,
    driver: AbortHandle,
    prepared: HashMap<String, Statement>,
}

struct AdvisoryLock {
    session: Arc<Mutex<Session>>,
    key: i64,
}

/// A value that travels as text, whatever its type.
#[derive(Debug)]
struct Text<T>(T);

impl Postgres {
    pub fn open(url: &str) -> Result<Self> {
        let session = Session {
            address: Address::parse(url)?,
            connection: None,
            is_in_transaction: false,
            held: HashSet::new(),
        };
        let store = Self(Arc::new(Mutex::new(session)));
        if store.version()? != MIGRATIONS.len() {
            store.migrate()?;
        }
        Ok(store)
    }

    fn session(&self) -> MutexGuard<'_, Session> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn version(&self) -> Result<usize> {
        let mut session = self.session();
        if !session.is_true("SELECT to_json(to_regclass('sandcast_version') IS NOT NULL)", &[])? {
            return Ok(0);
        }
        let mut version = 0;
        session.each("SELECT to_json(version) FROM sandcast_version", &[], &mut |text| {
            version = super::decode(text)?;
            Ok(())
        })?;
        Ok(version)
    }

    fn migrate(&self) -> Result<()> {
        self.begin()?;
        // This also has the session see a table that another has made while it waited.
        self.session().run("CREATE TABLE IF NOT EXISTS sandcast_version (version INTEGER NOT NULL)")?;
        let version = self.version()?;
        let steps = MIGRATIONS.get(version..).ok_or_else(|| too_new(version, MIGRATIONS.len()))?.concat();
        let number = MIGRATIONS.len();
        self.session().run(&format!(
            "{steps} DELETE FROM sandcast_version; INSERT INTO sandcast_version VALUES ({number})"
        ))?;
        self.commit()
    }
}

impl Database for Postgres {
    fn is_shared(&self) -> bool {
        true
    }

    fn execute(&self, statement: &str, values: &Values) -> Result<usize> {
        let mut session = self.session();
        let (client, statement) = session.prepare(statement)?;
        Ok(session.wait(client.execute_raw(&statement, values.iter().map(Text)))? as usize)
    }

    fn each(&self, query: &str, values: &Values, visit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        self.session().each(query, values, visit)
    }

    fn begin(&self) -> Result<()> {
        let mut session = self.session();
        session.run(BEGIN).inspect_err(|_| session.connection = None)?;
        session.is_in_transaction = true;
        Ok(())
    }

    fn commit(&self) -> Result<()> {
        let mut session = self.session();
        // After a statement has failed, COMMIT alone would roll back and call that a success.
        session.run("SELECT 1; COMMIT")?;
        session.is_in_transaction = false;
        Ok(())
    }

    fn roll_back(&self) {
        let mut session = self.session();
        if session.run("ROLLBACK").is_err() {
            session.connection = None;
        }
        session.is_in_transaction = false;
    }

    fn is_in_transaction(&self) -> bool {
        self.session().is_in_transaction
    }

    fn make_durable(&self) -> Result<()> {
        Ok(())
    }

    fn try_lock(&self, subject: Subject, name: &str) -> Result<Option<Lock>> {
        let key = key_of(subject, name);
        let mut session = self.session();
        if session.held.contains(&key)
            || !session.is_true("SELECT to_json(pg_try_advisory_lock(?))", &[Some(key.to_string())])?
        {
            return Ok(None);
        }
        session.held.insert(key);
        Ok(Some(Lock(Box::new(AdvisoryLock { session: self.0.clone(), key }))))
    }

    fn is_locked(&self, subject: Subject, name: &str) -> Result<bool> {
        let key = key_of(subject, name);
        let mut session = self.session();
        let query = "SELECT to_json(NOT pg_try_advisory_xact_lock_shared(?))";
        Ok(session.is_true(query, &[Some(key.to_string())])? || session.held.contains(&key))
    }

    fn sweep_locks(&self) -> Result<()> {
        Ok(())
    }
}

impl Session {
    fn connection(&mut self) -> Result<&mut Connection> {
        self.connection.take_if(|connection| connection.client.is_closed());
        if self.connection.is_none() && !self.is_in_transaction && self.held.is_empty() {
            let Address { config, tls } = &self.address;
            let config = config.clone();
            let tls = tls.clone();
            let (client, driver) = self.wait(config.connect(tls))?;
            let driver = runtime().spawn(driver).abort_handle();
            self.wait(client.batch_execute(SESSION))?;
            self.connection = Some(Connection { client: Arc::new(client), driver, prepared: HashMap::new() });
        }
        self.connection.as_mut().ok_or_else(|| failed("the connection was lost"))
    }

    fn wait<T>(&mut self, step: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        match runtime().block_on(async { tokio::time::timeout(PATIENCE, step).await }) {
            Ok(answer) => answer.map_err(failed),
            Err(_) => {
                self.connection = None;
                Err(failed("it does not answer"))
            }
        }
    }

    fn run(&mut self, statements: &str) -> Result<()> {
        let client = self.connection()?.client.clone();
        self.wait(client.batch_execute(statements))
    }

    fn prepare(&mut self, text: &str) -> Result<(Arc<Client>, Statement)> {
        let Connection { client, prepared, .. } = self.connection()?;
        let client = client.clone();
        if let Some(statement) = prepared.get(text) {
            return Ok((client, statement.clone()));
        }
        let statement = self.wait(client.prepare(&translated(text)))?;
        if let Some(connection) = &mut self.connection {
            connection.prepared.insert(text.to_owned(), statement.clone());
        }
        Ok((client, statement))
    }

    fn each(
        &mut self,
        query: &str,
        values: &Values,
        visit: &mut dyn FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let (client, statement) = self.prepare(query)?;
        let mut rows = Box::pin(self.wait(client.query_raw(&statement, values.iter().map(Text)))?);
        loop {
            let batch: Vec<_> = self.wait(rows.by_ref().take(ROWS_IN_A_BATCH).try_collect())?;
            for row in &batch {
                visit(row.try_get::<_, Text<&str>>(0).map_err(failed)?.0)?;
            }
            if batch.len() < ROWS_IN_A_BATCH {
                return Ok(());
            }
        }
    }

    fn is_true(&mut self, query: &str, values: &Values) -> Result<bool> {
        let mut is_true = false;
        self.each(query, values, &mut |text| {
            is_true = text == "true";
            Ok(())
        })?;
        Ok(is_true)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Held for AdvisoryLock {
    fn file(&self) -> Option<&File> {
        None
    }
}

impl Drop for AdvisoryLock {
    /// Where the database cannot be told, closing the connection tells it.
    fn drop(&mut self) {
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        if session.is_true("SELECT to_json(pg_advisory_unlock(?))", &[Some(self.key.to_string())]).is_err() {
            session.connection = None;
        }
        session.held.remove(&self.key);
    }
}

impl ToSql for Text<&Option<String>> {
    to_sql_checked!();

    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        let Some(text) = self.0 else { return Ok(IsNull::Yes) };
        out.extend_from_slice(text.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }
}

impl<'a> FromSql<'a> for Text<&'a str> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn Error + Sync + Send>> {
        Ok(Self(str::from_utf8(raw)?))
    }

    fn accepts(kind: &Type) -> bool {
        [Type::JSON, Type::TEXT].contains(kind)
    }
}

fn key_of(subject: Subject, name: &str) -> i64 {
    i64::from_str_radix(&sha256_hex(format!("{subject:?} {name}"))[..15], 16).unwrap_or_default()
}

/// The statement with PostgreSQL's functions, and `$N` for each `?` and `?N`.
fn translated(statement: &str) -> String {
    let renamed =
        FUNCTIONS.iter().fold(statement.to_owned(), |text, (theirs, ours)| text.replace(theirs, ours));
    let mut text = String::new();
    for (index, piece) in renamed.split('?').enumerate() {
        if index > 0 && piece.starts_with(|c: char| c.is_ascii_digit()) {
            text.push('$');
        } else if index > 0 {
            text += &format!("${index}");
        }
        text += piece;
    }
    text
}

fn failed(error: impl Into<Box<dyn Error>>) -> Failure {
    let problem = problem!(Store, "the database of {VARIABLE} failed").because(error);
    problem.hint("check that it runs, its login, and its certificate against `sslrootcert`").outside()
}
