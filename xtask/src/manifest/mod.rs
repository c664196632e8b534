//! The manifest: what a class holds. The doc comments here are the schema that editors show.

mod agent;
mod conflict;
pub mod downloads;
pub mod edit;
mod entries;
pub mod instructions;
pub mod kinds;
pub mod load;
pub mod lock;
pub mod locked;
pub mod overlay;
pub mod recipe;
pub mod requirement;
pub mod tails;
mod validate;

use std::collections::{BTreeMap, BTreeSet};

pub use agent::{Agent, AgentItem};
pub use entries::*;
pub use kinds::binary::{Binary, ByArch, Format, url_ending, url_file_name};
use lock::Lock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use tails::{Tail, TailSpec};

use crate::oci::Digest;
use crate::support::diagnostic::Location;
use crate::support::document::Node;
use crate::support::json;

/// What an image holds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(deny_unknown_fields, title = "sandcast manifest")]
pub struct Manifest {
    /// Where an editor finds this schema. sandcast ignores it.
    #[serde(rename = "$schema", skip_serializing_if = "is_default")]
    pub schema: Option<String>,
    /// The base image, with a tag other than `latest`, a digest, or both.
    #[serde(skip_serializing_if = "is_default")]
    pub from: String,
    /// The platform to build for, such as `linux/amd64`. By default, the engine's own.
    #[serde(skip_serializing_if = "is_default")]
    pub platform: Option<String>,
    /// `sandbox`, `resident`, or a table with `name` and options.
    #[serde(skip_serializing_if = "is_default")]
    pub tail: Option<TailSpec>,
    /// Groups whose entries come before this file's own, as paths relative to this file.
    #[serde(skip_serializing_if = "is_default")]
    pub include: Vec<String>,
    /// Environment variables, set before anything is installed.
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, EnvValue>,
    /// Absolute paths to delete from the base before anything is installed.
    #[serde(skip_serializing_if = "is_default")]
    pub remove: Vec<String>,
    /// Signed third-party apt sources.
    #[serde(skip_serializing_if = "is_default")]
    pub apt_sources: Vec<AptSource>,
    /// Debian packages, such as `["git"]`. Unpinned by design; `name=version` is allowed.
    #[serde(skip_serializing_if = "is_default")]
    pub apt: Vec<String>,
    /// apt source lines of an archive snapshot, which installs use instead of the base's own sources.
    #[serde(skip_serializing_if = "is_default")]
    pub snapshot: Vec<String>,
    /// Those of the `apt` packages that bring what they recommend, as with a plain `apt-get install`.
    #[serde(skip_serializing_if = "is_default")]
    pub recommends: Vec<String>,
    /// What apt leaves out of the packages that it installs: `docs`, `locales`, or absolute path patterns.
    #[serde(skip_serializing_if = "is_default")]
    pub omit: Vec<String>,
    /// Users to create.
    #[serde(skip_serializing_if = "is_default")]
    pub users: Vec<User>,
    /// Paths to copy out of other images.
    #[serde(skip_serializing_if = "is_default")]
    pub copies: Vec<CopiedPath>,
    /// Downloads: a bare file, an archive or a `.deb`.
    #[serde(skip_serializing_if = "is_default")]
    pub binaries: Vec<Binary>,
    /// Files, links and folders.
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<File>,
    /// Global npm packages at exact versions, such as `["pnpm@10.34.5"]`.
    #[serde(skip_serializing_if = "is_default")]
    pub npm: Vec<Npm>,
    /// Python packages at exact versions, such as `["requests==2.32.3"]`.
    #[serde(skip_serializing_if = "is_default")]
    pub pip: Vec<String>,
    /// Shell commands for what no other kind can say.
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
    /// Shell commands that must succeed for the build to succeed.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: Vec<Check>,
    /// How a container of the image starts.
    #[serde(skip_serializing_if = "is_default")]
    pub config: Config,
    /// The gzip level of the published layers, from 0 (none, for fast links) to 9. By default 5.
    #[serde(skip_serializing_if = "is_default")]
    #[schemars(range(max = 9))]
    pub compression: Option<u32>,
    /// What the agent is made of. Recorded and listed; installs nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub agent: Agent,
}

/// A manifest or an overlay with its includes merged in, and known to be valid.
#[derive(Debug, Clone)]
pub struct Class {
    pub name: String,
    pub manifest: Manifest,
    /// The same entries as `manifest`, with where each was written.
    pub tree: Node,
    /// The `source`s in `files` that are folders.
    pub folders: BTreeSet<String>,
    pub lock: Option<Lock>,
}

impl Class {
    /// Where the entry at a path such as `apt/2` was written.
    pub fn locate(&self, path: &str) -> Location {
        self.tree.locate(path)
    }

    /// The manifest's own file, as diagnostics name it.
    pub fn file(&self) -> &str {
        &self.tree.span.source.name
    }

    /// Whether the entry's `source` is a folder.
    pub fn copies_folder(&self, file: &File) -> bool {
        file.source.as_ref().is_some_and(|source| self.folders.contains(source))
    }
}

impl Manifest {
    pub fn tail(&self) -> Option<Tail> {
        self.tail.as_ref().map(TailSpec::resolve)
    }

    /// The same for every way of writing the same entries.
    pub fn digest(&self) -> Digest {
        Digest::of(json::compact(self))
    }

    /// The URL and sum of every keyring and binary.
    pub fn downloads(&self, architecture: &str) -> Vec<(&str, String)> {
        let keyrings = self
            .apt_sources
            .iter()
            .filter(|source| source.keyring_is_url())
            .map(|source| (source.keyring.as_str(), source.sha256.as_str()));
        let binaries = self
            .binaries
            .iter()
            .filter_map(|binary| binary.url.get(architecture).zip(binary.sha256.get(architecture)));
        keyrings.chain(binaries).map(|(url, sum)| (url, sum.to_ascii_lowercase())).collect()
    }

    /// What the build reads from its context.
    pub fn context_paths(&self) -> impl Iterator<Item = &String> {
        let keyrings =
            self.apt_sources.iter().filter(|source| !source.keyring_is_url()).map(|source| &source.keyring);
        self.files.iter().filter_map(|file| file.source.as_ref()).chain(keyrings)
    }

    /// Adds an overlay's entries. One that is there already is not added again.
    pub fn extend(&mut self, overlay: Manifest) {
        fn join<T: PartialEq>(list: &mut Vec<T>, mut more: Vec<T>) {
            more.retain(|item| !list.contains(item));
            list.extend(more);
        }
        for (name, value) in overlay.env {
            let value = self.env.remove(&name).into_iter().fold(value, |later, earlier| earlier.then(later));
            self.env.insert(name, value);
        }
        self.compression = overlay.compression.or(self.compression);
        join(&mut self.snapshot, overlay.snapshot);
        join(&mut self.remove, overlay.remove);
        join(&mut self.apt_sources, overlay.apt_sources);
        join(&mut self.apt, overlay.apt);
        join(&mut self.recommends, overlay.recommends);
        join(&mut self.omit, overlay.omit);
        join(&mut self.users, overlay.users);
        join(&mut self.copies, overlay.copies);
        join(&mut self.binaries, overlay.binaries);
        join(&mut self.files, overlay.files);
        join(&mut self.npm, overlay.npm);
        join(&mut self.pip, overlay.pip);
        self.steps.extend(overlay.steps);
        join(&mut self.checks, overlay.checks);
        join(&mut self.agent.models, overlay.agent.models);
        join(&mut self.agent.mcp_servers, overlay.agent.mcp_servers);
        join(&mut self.agent.tools, overlay.agent.tools);
    }

    /// Every entry that puts something into the image: its path in the manifest, and its name.
    pub fn entries(&self) -> Vec<(String, String)> {
        fn named<T>(key: &str, list: &[T], name: impl Fn(&T) -> &str) -> Vec<(String, String)> {
            list.iter()
                .enumerate()
                .map(|(index, item)| (format!("{key}/{index}"), name(item).to_owned()))
                .collect()
        }
        [
            named("apt", &self.apt, |entry| entry),
            named("copies", &self.copies, |copy| &copy.path),
            named("binaries", &self.binaries, |binary| &binary.name),
            named("files", &self.files, |file| &file.path),
            named("npm", &self.npm, Npm::spec),
            named("pip", &self.pip, |entry| entry),
        ]
        .concat()
    }
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
