//! The store's list of snapshots and prepared starts. Their content is in the engine.

use sandcast_core::oci::Digest;
use sandcast_core::support::{Result, json};

use super::Store;
use crate::sandbox::snapshot::Snapshot;

/// Whether a snapshot is a task's, or a prepared start.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Purpose {
    Task,
    Prepared,
}

impl Purpose {
    /// The word under which such snapshots are stored.
    pub fn name(self) -> &'static str {
        match self {
            Self::Task => "snapshot",
            Self::Prepared => "prepared",
        }
    }
}

impl Store {
    /// The snapshot of this name, if there is one.
    pub fn snapshot(&self, purpose: Purpose, name: &str) -> Result<Option<Snapshot>> {
        self.find("SELECT entry FROM frozen WHERE shelf = ? AND name = ?", [purpose.name(), name])
    }

    /// All snapshots for this purpose, sorted by name.
    pub fn snapshots(&self, purpose: Purpose) -> Result<Vec<Snapshot>> {
        self.all("SELECT entry FROM frozen WHERE shelf = ? ORDER BY name", [purpose.name()])
    }

    /// Notes that this store has made a snapshot. Not inside a transaction: from here on, each commit waits for the disk.
    pub fn note_made(&self, snapshot: &Digest) -> Result<()> {
        // The container is removed next, so not even a power cut may take the entry that leads to its files.
        self.0.make_durable()?;
        self.change("INSERT INTO made VALUES (?) ON CONFLICT DO NOTHING", [snapshot.as_str()])
    }

    /// Adds a snapshot, or replaces the one of its name.
    pub fn put_snapshot(&self, purpose: Purpose, entry: &Snapshot) -> Result<()> {
        self.note_made(&entry.id)?;
        self.change(
            "INSERT INTO frozen VALUES (?, ?, ?) ON CONFLICT (shelf, name) DO UPDATE SET entry = excluded.entry",
            [purpose.name(), &entry.name, &json::compact(entry)],
        )
    }

    /// Forgets a snapshot. Its image stays until `prune`.
    pub fn remove_snapshot(&self, purpose: Purpose, name: &str) -> Result<()> {
        self.change("DELETE FROM frozen WHERE shelf = ? AND name = ?", [purpose.name(), name])
    }
}
