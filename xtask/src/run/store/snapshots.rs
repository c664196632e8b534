//! The store's list of snapshots and prepared starts. Their content is in the engine.

use rusqlite::params;

use crate::run::{Store, snapshot::Snapshot};
use crate::support::{Result, json};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Task,
    Prepared,
}

impl Purpose {
    pub fn name(self) -> &'static str {
        match self {
            Self::Task => "snapshot",
            Self::Prepared => "prepared",
        }
    }
}

impl Store {
    pub fn snapshot(&self, purpose: Purpose, name: &str) -> Result<Option<Snapshot>> {
        self.find("SELECT entry FROM frozen WHERE shelf = ? AND name = ?", [purpose.name(), name])
    }

    pub fn snapshots(&self, purpose: Purpose) -> Result<Vec<Snapshot>> {
        self.all("SELECT entry FROM frozen WHERE shelf = ? ORDER BY name", [purpose.name()])
    }

    pub fn put_snapshot(&self, purpose: Purpose, entry: &Snapshot) -> Result<()> {
        self.connection.execute("INSERT OR IGNORE INTO made VALUES (?)", [entry.id.as_str()])?;
        Ok(self
            .connection
            .execute(
                "REPLACE INTO frozen VALUES (?, ?, ?)",
                params![purpose.name(), entry.name, json::compact(entry)],
            )
            .map(drop)?)
    }

    pub fn remove_snapshot(&self, purpose: Purpose, name: &str) -> Result<()> {
        Ok(self
            .connection
            .execute("DELETE FROM frozen WHERE shelf = ? AND name = ?", [purpose.name(), name])
            .map(drop)?)
    }
}
