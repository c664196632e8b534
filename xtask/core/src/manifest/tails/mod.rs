//! The tails: what an image is set up to be, apart from what is installed in it.
//! This file says what each one sets; `instructions` says how.

pub mod instructions;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// `sandbox`, `resident`, or a table with `name` and options.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum TailSpec {
    Name(TailName),
    Table(TailOptions),
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TailName {
    Sandbox,
    Resident,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct TailOptions {
    /// `sandbox` or `resident`.
    name: TailName,
    /// The system-wide author of commits. By default `Agent`.
    #[serde(default, skip_serializing_if = "is_default")]
    git_name: Option<String>,
    /// That author's address. By default `agent@localhost`.
    #[serde(default, skip_serializing_if = "is_default")]
    git_email: Option<String>,
    /// `sandbox` only: when a command is given up on. By default 1240000.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    command_timeout_ms: Option<u32>,
    /// `sandbox` only: the major version of Node that the image must have, as a number.
    #[serde(default, skip_serializing_if = "is_default")]
    node: Option<u32>,
    /// `resident` only: how many users the pool has. By default 17.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1, max = 999))]
    workers: Option<u32>,
    /// `resident` only: the heap of each Node process. By default 1536.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    heap_mb: Option<u32>,
}

/// A tail with its defaults filled in.
#[derive(Debug, Clone, PartialEq)]
pub struct Tail {
    pub name: &'static str,
    pub git_name: String,
    pub git_email: String,
    pub credential_helper: Option<&'static str>,
    pub env: Vec<(&'static str, String)>,
    pub node: Option<u32>,
    /// The user pool, as names and uids.
    pub workers: Vec<(String, u32)>,
    /// Packages that must not be installed, each with the reason.
    pub banned: &'static [(&'static str, &'static str)],
}

impl Tail {
    pub const GIT_CONFIG: &str = "/etc/gitconfig";

    /// Whether many threads share one container, each as its own user.
    pub fn is_shared(&self) -> bool {
        !self.workers.is_empty()
    }
}

impl TailSpec {
    /// The tail that a `sandcast.tail` label names.
    pub fn from_label(label: &str) -> Option<Self> {
        serde_json::from_value(label.into()).ok().map(Self::Name)
    }

    pub fn resolve(&self) -> Tail {
        let options = if let Self::Table(options) = self { Some(options) } else { None };
        let number =
            |pick: fn(&TailOptions) -> Option<u32>, default| options.and_then(pick).unwrap_or(default);
        let git_name = options.and_then(|options| options.git_name.clone()).unwrap_or("Agent".into());
        let git_email =
            options.and_then(|options| options.git_email.clone()).unwrap_or("agent@localhost".into());
        match self.name() {
            // One container for one run, so a credential in it belongs to that run alone.
            TailName::Sandbox => Tail {
                name: "sandbox",
                git_name,
                git_email,
                // git asks gh, which reads the run's token from the environment: none is stored.
                credential_helper: Some("!gh auth git-credential"),
                // A backstop 40 s above the 20-minute ceiling on one command, so it never fires first.
                env: vec![("COMMAND_TIMEOUT_MS", number(|o| o.command_timeout_ms, 1_240_000).to_string())],
                // A new base can bring another Node. The build should be what notices.
                node: options.and_then(|options| options.node),
                workers: Vec::new(),
                banned: &[],
            },
            // Long-lived and shared by many threads, which are kept apart by being different users.
            TailName::Resident => Tail {
                name: "resident",
                git_name,
                git_email,
                // A system-wide helper would hand one thread's credential to every other.
                credential_helper: None,
                // Test runners count the host's cores and memory, not the container's, and thrash.
                env: vec![
                    ("CI", "1".into()),
                    ("NODE_OPTIONS", format!("--max-old-space-size={}", number(|o| o.heap_mb, 1536))),
                    ("UV_THREADPOOL_SIZE", "4".into()),
                    ("VITEST_MAX_FORKS", "1".into()),
                    ("VITEST_MAX_THREADS", "1".into()),
                    ("VITEST_MAX_WORKERS", "1".into()),
                    ("VITEST_MIN_FORKS", "1".into()),
                    ("VITEST_MIN_THREADS", "1".into()),
                ],
                node: None,
                workers: (1..=number(|o| o.workers, 17)).map(|n| (format!("worker{n}"), 2000 + n)).collect(),
                banned: &[
                    ("sudo", "a worker must have no way to become root"),
                    ("gh", "it keeps a credential where a later thread can read it"),
                ],
            },
        }
    }

    /// Options that were given but belong to the other tail.
    pub fn foreign_options(&self) -> Vec<&'static str> {
        let Self::Table(options) = self else { return Vec::new() };
        let foreign = match options.name {
            TailName::Sandbox => [("workers", options.workers), ("heapMb", options.heap_mb)],
            TailName::Resident => [("commandTimeoutMs", options.command_timeout_ms), ("node", options.node)],
        };
        foreign.into_iter().filter_map(|(key, value)| value.map(|_| key)).collect()
    }

    fn name(&self) -> TailName {
        let (Self::Name(name) | Self::Table(TailOptions { name, .. })) = self;
        *name
    }
}
