//! One ecosystem's advisories in SQLite, by package and by name. Each change is one transaction, so a failed one leaves the old copy whole.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, params};
use sandcast_core::host;
use sandcast_core::host::terminal;
use sandcast_core::oci::paths;
use sandcast_core::support::{Failure, Result, json, problem};
use serde::{Deserialize, Serialize};

use crate::inventory::audit::osv::Record;
use crate::inventory::audit::{Advisory, Subject};

pub const MAX_ARCHIVE_BYTES: u64 = 4_000_000_000;
pub const MAX_RECORD_BYTES: u64 = 50_000_000;
const MAX_RECORDS: usize = 2_000_000;
/// An archive may unpack to this many times its size, and 1 GB more.
const MAX_EXPANSION: u128 = 100;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS affected (name TEXT, release TEXT, id TEXT, advisory TEXT);
    CREATE TABLE IF NOT EXISTS names (name TEXT COLLATE NOCASE, id TEXT, is_alias INTEGER);
    CREATE TABLE IF NOT EXISTS records (id TEXT PRIMARY KEY, modified TEXT) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS about (about TEXT);";
/// Made after the rows, which is several times as fast.
const INDEXES: [(&str, &str); 4] = [
    ("by_package", "affected (name, release)"),
    ("by_id", "affected (id)"),
    ("by_name", "names (name)"),
    ("names_by_id", "names (id)"),
];

pub struct Index(Connection);

#[derive(Default, Serialize, Deserialize)]
pub struct About {
    /// What tells the archive that was read from another.
    pub stamp: String,
    pub loaded_at: String,
    pub checked_at: String,
    /// The latest change to any record.
    pub newest: Option<jiff::Timestamp>,
    /// The top of the last list of changes that was followed. After a whole export, there is none.
    pub listed_until: Option<jiff::Timestamp>,
    pub releases: BTreeSet<String>,
    pub skipped: BTreeSet<String>,
}

impl Index {
    pub fn open(path: &Path) -> Result<Self> {
        fs_err::create_dir_all(path.parent().unwrap_or(path))?;
        let connection = Connection::open(path).map_err(failed)?;
        connection
            .busy_timeout(Duration::from_secs(600))
            .and_then(|()| connection.execute_batch(TABLES))
            .map_err(failed)?;
        Ok(Self(connection))
    }

    pub fn about(&self) -> Result<Option<About>> {
        let text: Option<String> =
            self.0.query_row("SELECT about FROM about", [], |row| row.get(0)).optional().map_err(failed)?;
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()))
    }

    /// Replaces all of it with the records in OSV's `all.zip`.
    pub fn load(&self, archive: impl Read + Seek, (name, bytes): (&str, u64), stamp: String) -> Result<()> {
        let damaged = |error| {
            problem!(NoAdvisories, "{name} is not a whole zip archive")
                .because(error)
                .hint("fetch it again")
                .invalid()
        };
        let mut archive = zip::ZipArchive::new(std::io::BufReader::new(archive)).map_err(damaged)?;
        // No member is read past the size that the archive's directory states.
        let mut unpacked_bytes = 0;
        for number in 0..archive.len().min(MAX_RECORDS) {
            unpacked_bytes += u128::from(archive.by_index_raw(number).map_err(damaged)?.size());
        }
        if bytes > MAX_ARCHIVE_BYTES
            || archive.len() > MAX_RECORDS
            || unpacked_bytes > 1_000_000_000 + u128::from(bytes) * MAX_EXPANSION
        {
            let problem = problem!(
                Limit,
                "{name} is past the limit of {MAX_ARCHIVE_BYTES} bytes, {MAX_RECORDS} records, or {MAX_EXPANSION} times its size unpacked"
            );
            return Err(problem.hint("check that it is an export of OSV's").invalid());
        }
        terminal::progress("Indexing", name);
        self.change(About { stamp, loaded_at: host::now(), ..About::default() }, |about| {
            let drops: String =
                INDEXES.iter().map(|(index, _)| format!("DROP INDEX IF EXISTS {index};")).collect();
            self.0
                .execute_batch(&format!(
                    "{drops} DELETE FROM affected; DELETE FROM names; DELETE FROM records"
                ))
                .map_err(failed)?;
            for number in 0..archive.len() {
                let member = archive.by_index(number).map_err(damaged)?;
                let file = paths::decode(member.name_raw());
                let size = member.size();
                let mut text = Vec::new();
                if file.ends_with(".json") {
                    member
                        .take(size.min(MAX_RECORD_BYTES) + 1)
                        .read_to_end(&mut text)
                        .map_err(|error| damaged(error.into()))?;
                    self.add(about, &file, &text)?;
                }
            }
            self.0
                .execute_batch(&String::from_iter(
                    INDEXES.map(|(index, columns)| format!("CREATE INDEX {index} ON {columns};")),
                ))
                .map_err(failed)
        })
    }

    /// Changes some records. Each is given as its id, with its text unless it is gone.
    pub fn amend(&self, about: About, records: &[(String, Option<Vec<u8>>)]) -> Result<()> {
        self.change(about, |about| {
            for (id, text) in records {
                ["affected", "names", "records"].iter().try_for_each(|table| {
                    self.run(&format!("DELETE FROM {table} WHERE id = ?"), params![id])
                })?;
                about.skipped.remove(&format!("{id}.json"));
                text.iter().try_for_each(|text| self.add(about, &format!("{id}.json"), text))?;
            }
            Ok(())
        })
    }

    /// When the copy's record of this id was last changed.
    pub fn modified(&self, id: &str) -> Result<Option<jiff::Timestamp>> {
        let rows = self.rows("SELECT modified FROM records WHERE id = ?", params![id])?;
        Ok(rows.first().and_then(|time| time.parse().ok()))
    }

    /// A record that names no release holds for all.
    pub fn of_package(&self, subject: &Subject) -> Result<Vec<Advisory>> {
        let rows = self.rows(
            "SELECT advisory FROM affected WHERE name = ? AND release IN (?, ?)",
            params![subject.name, subject.release, subject.ecosystem.name()],
        )?;
        rows.iter().map(|text| decode(text)).collect()
    }

    /// What the records of this name say: each release, package and advisory. Aliases lead on to their own aliases.
    pub fn of_name(&self, name: &str) -> Result<Vec<(String, String, Advisory)>> {
        let query = "WITH RECURSIVE known(name) AS (SELECT ? UNION SELECT other.name FROM known JOIN names ON names.name = known.name AND names.is_alias JOIN names other ON other.id = names.id AND other.is_alias)
            SELECT json_array(release, name, json(advisory)) FROM affected WHERE id IN (SELECT id FROM names WHERE name IN known)";
        let rows = self.rows(query, params![name])?;
        let mut found = rows.iter().map(|text| decode(text)).collect::<Result<Vec<(_, _, Advisory)>>>()?;
        found.retain(|(.., advisory)| !advisory.leaves_out(name));
        Ok(found)
    }

    fn add(&self, about: &mut About, file: &str, text: &[u8]) -> Result<()> {
        let Some(record) =
            serde_json::from_slice::<Record>(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text))
                .ok()
                .filter(|record| !record.id.is_empty())
        else {
            about.skipped.insert(file.into());
            return Ok(());
        };
        about.newest = about.newest.max(record.modified.parse().ok());
        self.run("REPLACE INTO records VALUES (?, ?)", params![record.id, record.modified])?;
        let mut upstream = BTreeSet::from_iter(record.upstream.clone());
        for (release, package, advisory) in record.advisories() {
            upstream.extend(advisory.upstream.clone());
            self.run(
                "INSERT INTO affected VALUES (?, ?, ?, ?)",
                params![package, release, record.id, json::compact(&advisory)],
            )?;
            about.releases.insert(release);
        }
        let names = record
            .aliases
            .iter()
            .chain([&record.id])
            .map(|name| (name, true))
            .chain(upstream.iter().map(|name| (name, false)));
        names.into_iter().try_for_each(|(name, is_alias)| {
            self.run("INSERT INTO names VALUES (?, ?, ?)", params![name, record.id, is_alias])
        })
    }

    fn change(&self, mut about: About, work: impl FnOnce(&mut About) -> Result<()>) -> Result<()> {
        let transaction =
            rusqlite::Transaction::new_unchecked(&self.0, rusqlite::TransactionBehavior::Immediate)
                .map_err(failed)?;
        work(&mut about)?;
        self.run(
            "REPLACE INTO about (rowid, about) VALUES (1, ?)",
            params![json::compact(&About { checked_at: host::now(), ..about })],
        )?;
        transaction.commit().map_err(failed)
    }

    fn run(&self, statement: &str, values: &[&dyn rusqlite::ToSql]) -> Result<()> {
        self.0
            .prepare_cached(statement)
            .and_then(|mut statement| statement.execute(values))
            .map(drop)
            .map_err(failed)
    }

    fn rows(&self, query: &str, values: &[&dyn rusqlite::ToSql]) -> Result<Vec<String>> {
        self.0
            .prepare_cached(query)
            .and_then(|mut query| query.query_map(values, |row| row.get(0))?.collect())
            .map_err(failed)
    }
}

fn decode<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(failed)
}

fn failed(error: impl std::error::Error) -> Failure {
    problem!(NoAdvisories, "the index of advisories failed")
        .because(error)
        .hint("make room, or delete `advisories` in sandcast's cache folder")
        .outside()
}
