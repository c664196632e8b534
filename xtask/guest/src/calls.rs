//! The part of the protocol that serves a program outside: its commands, its files, and its sandbox's deadlines.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The id of a program's command is this plus its process id. Linux has no process id as high.
pub const CALLED: u32 = 1 << 24;

/// The user for whom something is done.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Caller {
    /// In place of the config's.
    pub user: Option<String>,
    /// Whether that may be root, or in root's group, although the config's user is not root.
    pub may_be_root: bool,
}

/// What a program's command has besides a [`Spawn`](crate::protocol::Spawn)'s own keys.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Call {
    pub caller: Caller,
    /// What the list of commands says of it.
    pub label: String,
    pub has_input: bool,
}

/// An operation that has only its caller's rights. A relative path counts from their home.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Access {
    /// The output is the file.
    Read { path: String },
    /// The input becomes the file, and the folders above it are made. The output is its [`Entry`] as JSON.
    Write { path: String, metadata: BTreeMap<String, String> },
    /// The output is the [`Entry`].
    Stat { path: String },
    /// The output is a list of [`Entry`], down to this many folders deep.
    List { path: String, depth: u32 },
    /// The output is the new folder's [`Entry`].
    MakeFolder { path: String },
    /// The output is the [`Entry`] in its new place.
    Move { from: String, to: String },
    /// Removes all below it too. What is not there stays so.
    Remove { path: String },
}

/// What a program is told about one file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    pub path: String,
    /// Of a link, whether it leads to a folder. `None` if it leads nowhere.
    pub is_folder: Option<bool>,
    pub size: u64,
    pub mode: u32,
    pub owner: String,
    pub group: String,
    /// Seconds and nanoseconds since 1970.
    pub modified: (i64, i32),
    /// Where it leads, if it is a link.
    pub target: Option<String>,
    pub metadata: BTreeMap<String, String>,
}

/// A request to report what happens in a folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Watch {
    pub caller: Caller,
    pub path: String,
    pub is_recursive: bool,
    pub has_entries: bool,
}

/// Something that has happened in a watched folder.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Happening {
    /// The path from that folder.
    pub name: String,
    pub verb: Verb,
    pub entry: Option<Entry>,
}

/// What has happened to a watched file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Verb {
    Create,
    Write,
    Remove,
    Rename,
    Chmod,
}

/// What the guest does by itself, so that a deadline holds with sandcast gone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Deadlines {
    /// It stops every process, as for [`Hold`](crate::protocol::Request::Hold).
    pub hold_after: Option<Duration>,
    /// It ends, and every process with it.
    pub end_after: Option<Duration>,
}

/// What the sandbox uses at one moment. Sizes are in bytes.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    /// Seconds since 1970.
    pub time: i64,
    /// The processor time since the sample before, in cores.
    pub cores: f64,
    pub memory: u64,
    pub cache: u64,
    pub disk_used: u64,
    pub disk_total: u64,
}
