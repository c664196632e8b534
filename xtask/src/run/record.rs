//! A run's record: the conditions that it ran under, and how it ended.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::conditions::Conditions;
use super::network::Connections;
use crate::engine::EngineImage;
use crate::host::{self, git};
use crate::image::Context;
use crate::manifest::{Agent, Recipe, is_default, recipe::CLASS_LABEL};
use crate::oci::{Digest, Reference};
use crate::project::lookup::RUN_PREFIX;
use crate::support::Result;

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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkout {
    pub path: String,
    pub commit: Option<String>,
    pub dirty: Option<bool>,
}

impl Checkout {
    /// What git cannot say stays unknown, with a note.
    pub fn of(context: &Context, folder: &Path) -> Self {
        let state = git::commit(folder, "HEAD").and_then(|commit| Ok((commit, git::changes(folder)?)));
        let (commit, changes) = context.or_note(state).unwrap_or_default();
        let dirty = changes.map(|changes| !changes.is_empty());
        Self { path: folder.to_string_lossy().into_owned(), commit, dirty }
    }
}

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

pub fn new_id() -> String {
    host::unique_id()[..12].to_owned()
}

/// An id by which the run can be named again.
pub fn parse_id(text: &str) -> Result<String, &'static str> {
    match text.trim().is_empty() || text.starts_with(RUN_PREFIX) || text.contains(char::is_control) {
        true => Err("an id is not empty, is on one line, and does not start with `run:`"),
        false => Ok(text.to_owned()),
    }
}

impl Record {
    /// Of a run of this image, which was asked for as `name` at `started_at`. It has no id yet.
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

    /// The files that it started from.
    pub fn start(&self) -> Option<&Digest> {
        self.snapshot.as_ref().or(self.digest.as_ref())
    }

    /// The references by digest under which a registry may have the image, `other` first.
    pub fn places(&self, other: Option<&str>) -> Vec<String> {
        // An image that was never pushed has its id as its digest, and no registry is asked for it unless one is named.
        let own = (self.digest != self.image_id).then(|| self.image.trim_start_matches("docker://"));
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
