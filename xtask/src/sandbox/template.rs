//! A template that a server's client has built, or saved as a snapshot. It is its owner's alone.

use std::collections::BTreeMap;

use sandcast_core::oci::{Digest, sha256_hex};
use sandcast_core::project::settings::run::ServiceSettings;
use serde::{Deserialize, Serialize};

use super::Record;

/// The tag that a bare name stands for.
pub const DEFAULT_TAG: &str = "default";

/// A template that a client has built.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Template {
    pub id: String,
    pub name: String,
    pub owner: String,
    pub created_at: String,
    /// The oldest first.
    pub builds: Vec<Build>,
    /// The id of each tag's build.
    pub tags: BTreeMap<String, String>,
}

/// One build of a client's template.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    /// A UUID.
    pub id: String,
    pub created_at: String,
    pub finished_at: Option<String>,
    /// The tags that it gets once it is ready.
    pub tags: Vec<String>,
    pub cpus: Option<u32>,
    pub memory_mb: Option<u64>,
    /// The keeper of the server that builds it. `None` until its steps have come.
    pub builder: Option<String>,
    /// The sandbox that it is a snapshot of.
    pub sandbox: Option<String>,
    pub made: Option<Made>,
    /// Why it failed.
    pub failure: Option<String>,
}

/// What a sandbox of a build starts with.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Made {
    /// An image, or a snapshot on top of one.
    pub files: Digest,
    /// What a record says of the image.
    pub record: Record,
    /// The operator's template whose conditions it has.
    pub class: Option<String>,
    /// These start besides that template's.
    pub services: Vec<ServiceSettings>,
}

impl Template {
    /// A template with no build yet.
    pub fn new(owner: &str, name: &str, now: String) -> Self {
        let id = Self::id_of(owner, name);
        Self {
            id,
            name: name.to_owned(),
            owner: owner.to_owned(),
            created_at: now,
            builds: Vec::new(),
            tags: BTreeMap::new(),
        }
    }

    /// The id of an owner's template of this name.
    pub fn id_of(owner: &str, name: &str) -> String {
        format!("{:.20}", sha256_hex(format!("{owner} {name}")))
    }

    /// The build that a tag or an id names.
    pub fn build(&self, tag_or_id: &str) -> Option<&Build> {
        let id = self.tags.get(tag_or_id).map_or(tag_or_id, String::as_str);
        self.builds.iter().find(|build| build.id == id)
    }

    /// Stores how a build has ended. One that is ready gets its tags.
    pub fn finish(&mut self, id: &str, result: Result<Made, String>, now: String) {
        let Some(build) = self.builds.iter_mut().find(|build| build.id == id) else { return };
        build.finished_at = Some(now);
        match result {
            Ok(made) => {
                build.made = Some(made);
                self.tags.extend(build.tags.iter().map(|tag| (tag.clone(), id.to_owned())));
            }
            Err(failure) => build.failure = Some(failure),
        }
    }

    /// The tags that now name this build.
    pub fn tags_of(&self, build: &Build) -> Vec<String> {
        self.tags.iter().filter(|(_, id)| **id == build.id).map(|(tag, _)| tag.clone()).collect()
    }
}
