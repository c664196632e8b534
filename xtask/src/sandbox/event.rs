//! What happens in a sandbox, one event at a time. No event has a path, a header or a body of a request that
//! the sandbox has made.

use sandcast_core::manifest::is_default;
use sandcast_core::oci::Digest;
use serde::{Deserialize, Serialize};

/// Something that has happened in a sandbox, as `sandcast events` prints it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Event {
    /// A command has started. The run's own is process 0.
    Exec {
        process: u32,
        command: Vec<String>,
    },
    Exit {
        process: u32,
        exit_code: i32,
        #[serde(default, skip_serializing_if = "is_default")]
        timed_out: bool,
    },
    /// A connection was let through or refused. The port is 0 where only a name was looked up.
    Connect {
        host: String,
        port: u16,
        allowed: bool,
    },
    /// TLS could not be agreed on with a secret's host, or with the client that wanted it.
    HandshakeFailed {
        host: String,
        port: u16,
        with: Peer,
    },
    /// The run's changes were kept as a patch.
    Changes {
        files: usize,
    },
    Branch {
        branch: String,
        commit: String,
    },
    /// A snapshot was made, of a task or as a prepared start.
    Save {
        snapshot: Digest,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        task: Option<String>,
    },
    /// A named sandbox may reach this host from now on.
    Allow {
        host: String,
    },
    Revoke {
        host: String,
    },
    Publish {
        ports: String,
    },
    /// A named sandbox's files became a snapshot. Its processes are stopped, or else gone with its container.
    Pause {
        snapshot: Digest,
        keeps_processes: bool,
    },
    /// A named sandbox takes commands again, after a pause or after its container had stopped.
    Resume {
        keeps_processes: bool,
    },
    /// The sandbox `name` was made of this one's files. It never has its processes.
    Fork {
        name: String,
        keeps_processes: bool,
    },
    /// A template was made of a named sandbox's files. It never has its processes.
    Snapshot {
        snapshot: Digest,
        keeps_processes: bool,
    },
    /// A program has read or changed a file: `read`, `write`, `makeDir`, `move` or `remove`.
    File {
        action: String,
        path: String,
    },
    /// Its container is gone, and with that all work since `snapshot`, or since it began.
    Lost {
        reason: String,
        snapshot: Option<Digest>,
    },
    /// A pause at its deadline could not save its files, so only its container has them.
    SaveFailed {
        reason: String,
    },
    Remove {
        #[serde(default, skip_serializing_if = "is_default")]
        timed_out: bool,
    },
}

/// The side with which a TLS handshake failed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Peer {
    Client,
    Host,
}

/// An event as it is stored and printed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Timed {
    pub time: String,
    #[serde(flatten)]
    pub event: Event,
}
