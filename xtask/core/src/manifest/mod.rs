//! The manifest: what a class holds.

pub mod additions;
pub mod agent;
pub mod borrowed;
pub mod config;
pub mod conflict;
pub mod downloads;
pub mod edit;
mod family;
pub mod formats;
pub mod instructions;
pub mod keys;
pub mod kinds;
pub mod load;
pub mod lock;
pub mod locked;
pub mod overlay;
pub mod recipe;
pub mod requirement;
pub mod sandbox_sdk;
pub mod secrets;
pub mod steps;
pub mod tails;
pub mod validate;

use std::collections::BTreeSet;
use std::sync::Arc;

pub use agent::{Agent, AgentItem};
pub use config::Port;
pub use edit::Edit;
pub use family::Foundation;
pub use formats::LayerFormat;
pub use instructions::{Instruction, Part, Rendered};
pub use keys::{Kind, Manifest};
pub use kinds::apt_source::AptSource;
pub use kinds::binary::{Binary, ByArch, Format, url_ending, url_file_name};
pub use kinds::copy::CopiedPath;
pub use kinds::env::EnvValue;
pub use kinds::file::File;
pub use kinds::npm::Npm;
pub use kinds::user::User;
use kinds::{Entry, Stack};
pub use load::Role;
pub use lock::{Closure, Lock, PinnedImage};
pub use overlay::Overlay;
pub use recipe::{Base, Recipe};
pub use requirement::Requirement;
pub use secrets::BuildSecret;
pub use steps::{Check, Step};
pub use tails::{Tail, TailSpec};

use crate::oci::{Digest, Platform};
use crate::support::{Location, Node, json};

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
    /// The files that it reads first, if they have been recorded.
    pub hot: Vec<String>,
    /// The class that it stands on.
    pub parent: Option<Arc<Class>>,
}

impl Class {
    /// Where an entry, or the value at a path such as `config/user`, was written.
    pub fn locate(&self, path: impl ToString) -> Location {
        self.tree.locate(&path.to_string())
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
    /// The settings of the manifest's tail, if it has one.
    pub fn tail(&self) -> Option<Tail> {
        self.tail.as_ref().map(TailSpec::resolve)
    }

    /// The same for every way of writing the same entries.
    pub fn digest(&self) -> Digest {
        Digest::of(json::compact(self))
    }

    /// The platforms that `platform` or `platforms` names.
    pub fn named_platforms(&self) -> Vec<Platform> {
        self.platform.iter().chain(&self.platforms).filter_map(|text| Platform::parse(text)).collect()
    }

    /// What tells the files of an overlay, or of a child, from those that its class or parent has for the same job.
    /// `None` for a class on an image.
    pub fn storey(&self) -> Option<String> {
        match &self.from {
            Foundation::Class { class } => Some(format!("on-{class}")),
            Foundation::Image(image) if image.is_empty() => Some("overlay".into()),
            Foundation::Image(_) => None,
        }
    }

    pub fn fetched_keyrings(&self) -> impl Iterator<Item = &AptSource> {
        self.apt_sources.iter().filter(|source| source.keyring_is_url())
    }

    /// The URL and sum of every keyring and binary.
    pub fn downloads(&self, architecture: &str) -> Vec<(&str, String)> {
        let keyrings =
            self.fetched_keyrings().map(|source| (source.keyring.as_str(), source.sha256.as_str()));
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
        self.files.iter().filter_map(|file| file.source.as_ref()).chain(keyrings).chain(&self.certificates)
    }

    fn context_paths_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let keyrings = self
            .apt_sources
            .iter_mut()
            .filter(|source| !source.keyring_is_url())
            .map(|source| &mut source.keyring);
        self.files
            .iter_mut()
            .filter_map(|file| file.source.as_mut())
            .chain(keyrings)
            .chain(&mut self.certificates)
    }

    /// Adds an overlay's entries. One that is there already is not added again.
    pub fn extend(&mut self, overlay: &Manifest) {
        self.stack_entries(overlay);
        self.compression = overlay.compression.or(self.compression);
        self.steps.extend_from_slice(&overlay.steps);
        self.build_secrets.stack(&overlay.build_secrets);
        self.checks.stack(&overlay.checks);
        self.keep.stack(&overlay.keep);
        self.formats.stack(&overlay.formats);
        self.agent.models.stack(&overlay.agent.models);
        self.agent.mcp_servers.stack(&overlay.agent.mcp_servers);
        self.agent.tools.stack(&overlay.agent.tools);
    }

    /// Whether a step runs right after the entries of this kind.
    pub fn has_step_after(&self, kind: Kind) -> bool {
        self.steps.iter().any(|step| step.after == kind)
    }

    /// Lists every entry that puts something into the image, with its name.
    pub fn entries(&self) -> impl Iterator<Item = (Entry, &str)> {
        Kind::ALL.iter().flat_map(|kind| kind.numbered((kind.definition().names)(self)))
    }
}

/// Whether a value is its default, so that serde may leave it out.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
