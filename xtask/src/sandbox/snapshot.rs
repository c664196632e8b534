//! What the store knows of a snapshot. Its files are an image in the engine.

use std::collections::BTreeMap;

use sandcast_core::oci::Digest;
use serde::{Deserialize, Serialize};

/// A task's saved file system, or a prepared start.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// The task, or the prepared start's key.
    pub name: String,
    pub owner: Option<String>,
    pub id: Digest,
    /// The id of the image that it is on top of.
    pub image_id: Digest,
    pub created_at: String,
    pub expires_at: Option<String>,
    /// Only a prepared start has inputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Inputs>,
    /// Only a task's snapshot says this, and one of the first release does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has_workspace: Option<bool>,
}

/// What a prepared start was made from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Inputs {
    /// The checksum of each lock file, by its path from the workspace or, with none, from the current folder.
    pub lockfiles: BTreeMap<String, String>,
    /// Whether those were the usual ones, so that a new one counts too.
    pub are_usual: bool,
    /// What the set-up left of the workspace as it was copied in. A folder ends in `/`.
    pub copied: Option<Vec<String>>,
}

impl Snapshot {
    /// A snapshot with no owner and no expiry.
    pub fn new(name: &str, id: Digest, image_id: Digest, created_at: String) -> Self {
        let name = name.to_owned();
        Self {
            name,
            owner: None,
            id,
            image_id,
            created_at,
            expires_at: None,
            inputs: None,
            has_workspace: None,
        }
    }
}
