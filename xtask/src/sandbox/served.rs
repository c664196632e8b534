//! What a named sandbox has besides, when a server has made it for a program.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use sandcast_guest::calls::Deadlines;
use serde::{Deserialize, Serialize};

use super::Conditions;

/// How long a paused one is kept, unless its owner says otherwise.
pub const RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// How much later than the server the guest acts on a deadline. It does so only if no server is there.
const SLACK: Duration = Duration::from_secs(3);

/// What a server knows of a sandbox that a program has made.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Served {
    pub template: Origin,
    pub metadata: BTreeMap<String, String>,
    pub started_at: String,
    /// When it is killed or paused.
    pub end_at: Timestamp,
    /// The life that it was first given.
    pub timeout: Duration,
    pub on_timeout: OnTimeout,
    /// Whether a request to it ends a pause.
    pub resumes_itself: bool,
    pub paused_at: Option<Timestamp>,
    /// How long it is kept once it is paused.
    pub retention: Option<Duration>,
    /// What its owner has asked of the network.
    pub wishes: Wishes,
    /// The template's conditions, which no request can widen.
    pub ceiling: Conditions,
    /// Its variables and header rules, encrypted with its owner's key.
    pub sealed: Option<String>,
    /// Tells a create that is tried again from another with the same idempotency key.
    pub request: Option<String>,
}

/// The template that a sandbox was made from.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub id: String,
    pub name: String,
    /// The operator's template whose conditions it has. With none, it has those of the server's flags.
    pub class: Option<String>,
}

/// What becomes of a served sandbox when its time is over.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum OnTimeout {
    Kill,
    /// A pause that keeps the processes.
    Hold,
    /// A pause that keeps only the files.
    Pause,
}

/// The network that a program has asked for, which can only narrow its template's.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Wishes {
    pub has_internet: Option<bool>,
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
}

/// A rule that has the proxy set headers in every request to a host.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct HeaderRule {
    pub host: String,
    pub headers: BTreeMap<String, String>,
}

impl Served {
    /// The time at which a server next has to act on it.
    pub fn due_at(&self) -> Timestamp {
        self.paused_at.map_or(self.end_at, |paused_at| self.kept_until(paused_at))
    }

    /// What its guest does by itself, counted from `now`.
    pub fn deadlines(&self, now: Timestamp) -> Deadlines {
        let until =
            |time: Timestamp| Some(Duration::try_from(time.duration_since(now)).unwrap_or_default() + SLACK);
        if self.paused_at.is_some() || self.on_timeout == OnTimeout::Kill {
            return Deadlines { hold_after: None, end_after: until(self.due_at()) };
        }
        Deadlines { hold_after: until(self.end_at), end_after: until(self.kept_until(self.end_at)) }
    }

    fn kept_until(&self, paused_at: Timestamp) -> Timestamp {
        later(paused_at, self.retention.unwrap_or(RETENTION))
    }
}

/// Adds a duration to a time, and stops at the last time that there is.
pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.saturating_add(by).unwrap_or(Timestamp::MAX)
}
