//! The pools that are kept filled. Their containers are among the sandboxes.

use sandcast_core::host::site::Site;
use sandcast_core::oci::Digest;
use sandcast_core::support::{Result, json};
use serde::{Deserialize, Serialize};

use super::{NONE, Store};
use crate::sandbox::Conditions;

/// A pool: what its containers are made with, and how many there should be.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// The checksum of all that makes its containers what they are.
    pub key: String,
    /// The class or image, as it was asked for.
    pub name: String,
    pub backend: String,
    pub site: Site,
    pub image: Digest,
    /// What the image holds, whichever commit it was built from.
    pub content: Digest,
    pub conditions: Conditions,
    pub size: usize,
    /// When it was last resized, or a run last took a container.
    pub used_at: String,
}

impl Store {
    /// The pool with this key, if there is one.
    pub fn pool(&self, key: &str) -> Result<Option<Pool>> {
        self.find("SELECT entry FROM pools WHERE key = ?", [key])
    }

    /// All pools.
    pub fn pools(&self) -> Result<Vec<Pool>> {
        self.all("SELECT entry FROM pools ORDER BY key", NONE)
    }

    /// Adds a pool, or replaces it.
    pub fn put_pool(&self, pool: &Pool) -> Result<()> {
        self.change(
            "INSERT INTO pools VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET entry = excluded.entry",
            [&pool.key, &json::compact(pool)],
        )
    }

    /// Forgets a pool. Its containers are the service's to remove.
    pub fn remove_pool(&self, key: &str) -> Result<()> {
        self.change("DELETE FROM pools WHERE key = ?", [key])
    }
}
