//! The store's list of snapshots and prepared starts. Their content is in the engine.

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
        self.change(
            "REPLACE INTO frozen VALUES (?, ?, ?)",
            [purpose.name(), &entry.name, &json::compact(entry)],
        )
    }

    pub fn remove_snapshot(&self, purpose: Purpose, name: &str) -> Result<()> {
        self.change("DELETE FROM frozen WHERE shelf = ? AND name = ?", [purpose.name(), name])
    }
}
