//! A run's record: the conditions that it ran under, and how it ended.

use sandcast_core::manifest::recipe::CLASS_LABEL;
use sandcast_core::manifest::{Agent, Recipe, is_default};
use sandcast_core::oci::{Digest, Reference};
use sandcast_core::support::Result;
use sandcast_guest::protocol::Exit;
use sandcast_images::deployment::lookup::RUN_PREFIX;
use sandcast_images::engine::EngineImage;
use serde::{Deserialize, Serialize};

use super::Conditions;

/// The exit code of a command that its time limit has ended.
const TIMED_OUT: i32 = 124;

/// What is kept of one run: its exact image, command, conditions and outcome.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    pub id: String,
    /// As it was asked for.
    pub image: String,
    pub digest: Option<Digest>,
    pub image_id: Option<Digest>,
    /// References by digest, under which a registry had the image.
    pub pullable: Vec<String>,
    /// Which image of an index it was.
    pub platform: Option<String>,
    pub class: Option<String>,
    pub manifest_digest: Option<Digest>,
    pub lock_digest: Option<Digest>,
    /// Whether the image is of a template's build, whose steps nothing has pinned.
    #[serde(rename = "unlocked", skip_serializing_if = "is_default")]
    pub is_unlocked: bool,
    /// Whether it was on a cluster that was not shown to enforce network policies.
    #[serde(rename = "unfenced", skip_serializing_if = "is_default")]
    pub is_unfenced: bool,
    pub command: Vec<String>,
    pub workspace: Option<Checkout>,
    pub agent: Agent,
    #[serde(flatten)]
    pub conditions: Conditions,
    /// Only their names.
    pub secrets: Vec<String>,
    pub owner: Option<String>,
    pub task: Option<String>,
    /// The file system that it started from: a task's snapshot, or a prepared start.
    pub snapshot: Option<Digest>,
    pub replay_of: Option<String>,
    /// Whether it is of a named sandbox. The command and its exit are then those of the first that it was given.
    #[serde(rename = "sandbox", skip_serializing_if = "is_default")]
    pub is_named: bool,
    pub started_at: String,
    pub ended_at: Option<String>,
    pub cold_start_ms: Option<u64>,
    pub outcome: Ending,
    pub exit_code: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub timed_out: bool,
    /// Each host that it asked the proxy for.
    pub connections: Vec<Connections>,
}

/// The folder that a run's workspace came from, and its commit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    pub path: String,
    pub commit: Option<String>,
    pub dirty: Option<bool>,
}

/// The connections to one port of one host that were all allowed, or all refused.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Connections {
    pub host: String,
    /// 0 where only the name was looked up.
    pub port: u16,
    pub allowed: bool,
    pub connections: u64,
    pub sent_bytes: u64,
    pub received_bytes: u64,
    /// How many of the connections failed before TLS was agreed on. It is known only for a secret's host.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_handshakes: u64,
    /// Whether they were refused because the host is denied.
    #[serde(skip_serializing_if = "is_default")]
    pub denied: bool,
    /// What would have let them through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flag: Option<String>,
}

/// How a run has ended, if it has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Running,
    Exited,
    /// sandcast ended before the command did.
    Interrupted,
    /// The container could not be started.
    Failed,
    #[default]
    Unknown,
}

/// The exit code that sandcast gives for a command.
pub fn exit_code(exit: Exit) -> i32 {
    if exit.timed_out { TIMED_OUT } else { exit.code.into() }
}

/// Checks that a run could be named again by this id.
pub fn parse_id(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() || text.starts_with(RUN_PREFIX) || text.contains(char::is_control) {
        return Err("an id is not empty, is on one line, and does not start with `run:`");
    }
    Ok(text.to_owned())
}

impl Connections {
    /// Merges two lists. Lines of the same host, port and verdict are added up.
    pub fn sum(earlier: &[Self], later: Vec<Self>) -> Vec<Self> {
        let mut all = earlier.to_vec();
        for line in later {
            let is_same = |known: &&mut Self| {
                (&known.host, known.port, known.allowed, known.denied, &known.flag)
                    == (&line.host, line.port, line.allowed, line.denied, &line.flag)
            };
            let Some(known) = all.iter_mut().find(is_same) else {
                all.push(line);
                continue;
            };
            known.connections += line.connections;
            known.sent_bytes += line.sent_bytes;
            known.received_bytes += line.received_bytes;
            known.failed_handshakes += line.failed_handshakes;
        }
        all
    }
}

impl Record {
    /// The record of a run of this image, which was asked for as `name` at `started_at`. It has no id yet.
    pub fn new(name: &str, image: &EngineImage, started_at: String) -> Result<Self> {
        let recipe = Recipe::of(&image.config)?;
        Ok(Self {
            image: name.to_owned(),
            digest: Some(image.digest(name.trim_start_matches("docker://"))),
            image_id: Some(image.id.clone()),
            pullable: image.repo_digests.iter().map(ToString::to_string).collect(),
            platform: Some(image.config.platform.to_string()),
            class: image.config.config.labels.get(CLASS_LABEL).cloned(),
            manifest_digest: recipe.as_ref().map(|recipe| recipe.manifest.digest()),
            lock_digest: recipe.as_ref().and_then(|recipe| recipe.lock.clone()),
            agent: recipe.map(|recipe| recipe.manifest.agent).unwrap_or_default(),
            started_at,
            outcome: Ending::Running,
            ..Self::default()
        })
    }

    /// The record of another run of the same image, which has not started yet.
    pub fn of_its_image(self) -> Self {
        let Self {
            image,
            digest,
            image_id,
            pullable,
            platform,
            class,
            manifest_digest,
            lock_digest,
            is_unlocked,
            agent,
            ..
        } = self;
        let outcome = Ending::Running;
        Self {
            image,
            digest,
            image_id,
            pullable,
            platform,
            class,
            manifest_digest,
            lock_digest,
            is_unlocked,
            agent,
            outcome,
            ..Self::default()
        }
    }

    /// The record with how its command ended.
    pub fn with_exit(self, exit: Exit) -> Self {
        Self { exit_code: Some(exit_code(exit)), timed_out: exit.timed_out, ..self }
    }

    /// The files that it started from.
    pub fn start(&self) -> Option<&Digest> {
        self.snapshot.as_ref().or(self.digest.as_ref())
    }

    /// The references by digest under which a registry may have the image, `other` first.
    pub fn places(&self, other: Option<&str>) -> Vec<String> {
        // An image that was never pushed has its id as its digest, and no registry is asked for it unless one is named.
        let own = if self.digest == self.image_id {
            None
        } else {
            Some(self.image.trim_start_matches("docker://"))
        };
        let names = other.into_iter().chain(own).filter_map(Reference::parse);
        let named = names.filter_map(|name| Some(name.with_digest(self.digest.as_ref()?).to_string()));
        let mut seen = std::collections::HashSet::new();
        named.chain(self.pullable.clone()).filter(|place| seen.insert(place.clone())).collect()
    }

    /// Whether both are of one run, which may have ended in between.
    pub fn is_same_run(&self, other: &Self) -> bool {
        let at_start = |record: &Self| Self {
            ended_at: None,
            cold_start_ms: None,
            outcome: Ending::Unknown,
            exit_code: None,
            timed_out: false,
            connections: Vec::new(),
            ..record.clone()
        };
        at_start(self) == at_start(other)
    }
}
