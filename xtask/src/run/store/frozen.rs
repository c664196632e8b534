//! The store's list of snapshots and prepared starts. Their content is in the engine.

use rusqlite::params;

use super::Store;
use crate::run::record::Frozen;
use crate::support::diagnostic::Result;
use crate::support::json;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shelf {
    Snapshots,
    Prepared,
}

impl Shelf {
    pub fn name(self) -> &'static str {
        match self {
            Self::Snapshots => "snapshot",
            Self::Prepared => "prepared",
        }
    }
}

impl Store {
    pub fn frozen(&self, shelf: Shelf, name: &str) -> Result<Option<Frozen>> {
        self.find("SELECT entry FROM frozen WHERE shelf = ? AND name = ?", [shelf.name(), name])
    }

    pub fn all_frozen(&self, shelf: Shelf) -> Result<Vec<Frozen>> {
        self.all("SELECT entry FROM frozen WHERE shelf = ? ORDER BY name", [shelf.name()])
    }

    pub fn shelve(&self, shelf: Shelf, entry: &Frozen) -> Result<()> {
        self.connection.execute("INSERT OR IGNORE INTO made VALUES (?)", [entry.id.as_str()])?;
        Ok(self
            .connection
            .execute(
                "REPLACE INTO frozen VALUES (?, ?, ?)",
                params![shelf.name(), entry.name, json::compact(entry)],
            )
            .map(drop)?)
    }

    pub fn unshelve(&self, shelf: Shelf, name: &str) -> Result<()> {
        Ok(self
            .connection
            .execute("DELETE FROM frozen WHERE shelf = ? AND name = ?", [shelf.name(), name])
            .map(drop)?)
    }
}
