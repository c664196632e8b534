//! The records of runs, in SQLite. Each is written whole by one statement, so none is ever torn.

mod frozen;
mod live;

use std::path::PathBuf;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use serde::de::DeserializeOwned;

use crate::diagnostic::{Code, Diagnostic, Failure, Result};
use crate::host::home::Home;
use crate::inventory::Package;
use crate::json;
use crate::oci::Digest;
use crate::record::Record;
use crate::requirement::normalize_pip_name;

pub use frozen::Shelf;
pub use live::Live;

/// Only ever appended to. The store's version is how many of them it has had.
const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];

pub struct Store {
    connection: Connection,
    folder: PathBuf,
}

#[derive(Default, clap::Args)]
pub struct Filter {
    #[arg(long)]
    owner: Option<String>,
    #[arg(long)]
    task: Option<String>,
    /// A reference as it was given, a class, or a digest
    #[arg(long)]
    image: Option<String>,
    /// Runs whose image had this package: NAME, NAME=VERSION or NAME@VERSION
    #[arg(long)]
    pub package: Option<String>,
    /// Runs that started no longer ago than this, such as 30d
    #[arg(long, value_parser = humantime::parse_duration)]
    since: Option<Duration>,
}

impl Store {
    /// Also settles what a call that was killed left behind.
    pub fn open() -> Result<Self> {
        let folder = Home::find()?.state;
        fs_err::create_dir_all(folder.join("running"))?;
        let connection = Connection::open(folder.join("records.sqlite"))?;
        connection.busy_timeout(Duration::from_secs(120))?;
        let store = Self { connection, folder };
        if store.version()? != MIGRATIONS.len() {
            store.migrate()?;
        }
        store.settle_the_dead()?;
        Ok(store)
    }

    fn version(&self) -> Result<usize> {
        Ok(self.connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? as usize)
    }

    fn migrate(&self) -> Result<()> {
        // Changing the journal does not wait for other callers as a transaction does.
        let turn = fs_err::File::create(self.folder.join("records.lock"))?;
        turn.file().lock()?;
        let version = self.version()?;
        if version > MIGRATIONS.len() {
            let message =
                format!("the store has version {version}, and this release reads up to {}", MIGRATIONS.len());
            return Err(Diagnostic::new(Code::Store, message)
                .hint("a newer sandcast wrote it: upgrade")
                .invalid());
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

    /// All or none. A record is never replaced; one that is there already in the same form is passed over.
    pub fn add(&self, records: &[Record]) -> Result<()> {
        self.connection.execute_batch("BEGIN IMMEDIATE")?;
        let added = records.iter().try_for_each(|record| {
            let (id, text) = (&record.id, json::compact(record));
            let mut insert = self
                .connection
                .prepare_cached("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
            let digest = record.digest.as_ref().map(Digest::as_str);
            match insert.execute(params![
                id,
                record.started_at,
                record.image,
                record.class,
                digest,
                record.owner,
                record.task,
                text
            ])? {
                0 if self.get(id)? != *record => {
                    Err(Diagnostic::new(Code::Conflict, format!("there is a run `{id}` already"))
                        .hint("choose another id")
                        .invalid())
                }
                _ => Ok(self
                    .connection
                    .prepare_cached("INSERT OR IGNORE INTO images SELECT ?1, ?2, 0 WHERE ?1 NOT NULL")?
                    .execute(params![digest, id])
                    .map(drop)?),
            }
        });
        self.connection.execute_batch(if added.is_ok() { "COMMIT" } else { "ROLLBACK" })?;
        added
    }

    pub fn complete(&self, record: &Record) -> Result<()> {
        Ok(self
            .connection
            .execute("UPDATE runs SET record = ? WHERE id = ?", params![json::compact(record), record.id])
            .map(drop)?)
    }

    pub fn get(&self, id: &str) -> Result<Record> {
        self.find("SELECT record FROM runs WHERE id = ?", [id])?.ok_or_else(|| {
            Diagnostic::new(Code::NoSuchRun, format!("there is no run `{id}`"))
                .hint("`sandcast records list` shows them")
                .invalid()
        })
    }

    /// Newest first, one at a time, since there may be millions.
    pub fn each(
        &self,
        filter: &Filter,
        limit: Option<u32>,
        mut visit: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let (name, version) = filter.package.as_deref().map(split_package).unzip();
        let since = filter.since.map(|age| crate::host::time_from_now(age, false));
        let tests = [
            ("owner = ?1", filter.owner.is_some()),
            ("task = ?2", filter.task.is_some()),
            ("(image = ?3 OR class = ?3 OR digest = ?3)", filter.image.is_some()),
            (
                "digest IN (SELECT digest FROM packages WHERE name = ?4 AND (?5 IS NULL OR version = ?5))",
                name.is_some(),
            ),
            ("started_at >= ?6", since.is_some()),
        ];
        let tests: String =
            tests.iter().filter(|(_, applies)| *applies).map(|(test, _)| format!(" AND {test}")).collect();
        let mut query = self.connection.prepare(&format!(
            "SELECT record FROM runs WHERE true{tests} ORDER BY started_at DESC LIMIT ?7"
        ))?;
        let mut rows = query.query(params![
            filter.owner,
            filter.task,
            filter.image,
            name,
            version.flatten(),
            since,
            limit.map_or(-1, i64::from)
        ])?;
        while let Some(row) = rows.next()? {
            visit(&row.get::<_, String>(0)?)?;
        }
        Ok(())
    }

    /// A run of each image whose packages are not known yet. They are read on demand, to keep `run` quick.
    pub fn unlisted_images(&self) -> Result<Vec<Record>> {
        self.all("SELECT record FROM images JOIN runs ON runs.id = images.run WHERE NOT is_listed", [])
    }

    pub fn list_packages(&self, digest: &Digest, packages: &[Package]) -> Result<()> {
        let rows: Vec<_> =
            packages.iter().map(|package| (normalize_pip_name(&package.name), &package.version)).collect();
        let insert = "INSERT OR IGNORE INTO packages SELECT value ->> 0, value ->> 1, ? FROM json_each(?)";
        self.connection.execute(insert, params![digest.as_str(), json::compact(&rows)])?;
        Ok(self
            .connection
            .execute("UPDATE images SET is_listed = 1 WHERE digest = ?", [digest.as_str()])
            .map(drop)?)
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

    fn find<T: DeserializeOwned>(&self, query: &str, values: impl rusqlite::Params) -> Result<Option<T>> {
        self.connection
            .query_row(query, values, |row| row.get::<_, String>(0))
            .optional()?
            .map(|text| decode(&text))
            .transpose()
    }

    fn all<T: DeserializeOwned>(&self, query: &str, values: impl rusqlite::Params) -> Result<Vec<T>> {
        self.connection
            .prepare(query)?
            .query_map(values, |row| row.get::<_, String>(0))?
            .map(|text| decode(&text?))
            .collect()
    }
}

pub fn decode<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        Diagnostic::new(Code::Store, format!("the store holds a damaged entry: {error}")).outside()
    })
}

fn split_package(text: &str) -> (String, Option<&str>) {
    let (name, version) =
        text.split_once('=').map_or(crate::requirement::split_npm(text), |(name, version)| {
            (name, Some(version.trim_start_matches('=')))
        });
    (normalize_pip_name(name), version)
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Diagnostic::new(Code::Store, format!("the store failed: {error}"))
            .hint("check the space and permissions of sandcast's state folder")
            .outside()
    }
}
