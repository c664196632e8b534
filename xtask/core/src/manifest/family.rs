//! A class on a class: what `from` can name, and what the child takes over from its parent.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::kinds::Stack;
use super::{Class, Manifest, Tail, borrowed};
use crate::oci::Digest;
use crate::support::{Diagnostic, problem};

/// An image with a tag other than `latest`, a digest, or both. Or a table with `class`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(deny_unknown_fields)]
pub enum Foundation {
    Image(String),
    Class {
        /// Another class of this project. Its layers, user, settings and tail are inherited.
        class: String,
    },
}

impl Default for Foundation {
    fn default() -> Self {
        Self::Image(String::new())
    }
}

impl Foundation {
    /// The base image. It is empty for a class that stands on a class, and in an overlay.
    pub fn image(&self) -> &str {
        if let Self::Image(image) = self { image } else { "" }
    }

    /// The parent's name, if the class stands on another.
    pub fn class(&self) -> Option<&str> {
        if let Self::Class { class } = self { Some(class) } else { None }
    }
}

impl Class {
    /// Walks from this class to its parent, and on to the first of its family.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |class| class.parent.as_deref())
    }

    /// The class of its lineage that stands on an image.
    pub fn root(&self) -> &Self {
        self.lineage().last().unwrap_or(self)
    }

    /// The image below the whole family, as its manifest names it.
    pub fn base(&self) -> &str {
        self.root().manifest.from.image()
    }

    /// The same with the digest that a lock holds it to.
    pub fn pinned_base(&self) -> String {
        self.root().lock.as_ref().map_or(self.base().to_owned(), |lock| lock.base.pinned(self.base()))
    }

    /// The tail that a parent has set up already.
    pub fn inherited_tail(&self) -> Option<Tail> {
        self.parent.as_ref()?.manifest.tail()
    }

    /// Merges all that the image holds into one manifest on the family's base. The checks are this class's own.
    pub fn whole(&self) -> Manifest {
        let Some(parent) = &self.parent else { return self.manifest.clone() };
        let own = self.manifest.clone();
        let mut whole = parent.whole();
        whole.extend(&own);
        whole.config.extend(own.config);
        Manifest {
            platform: own.platform,
            platforms: own.platforms,
            tail: own.tail,
            checks: own.checks,
            typical: own.typical,
            ..whole
        }
    }

    /// What a child's lock holds its parent to. `None` if that has no lock.
    pub fn lock_digest(&self) -> Option<Digest> {
        self.lock.as_ref().map(|lock| Digest::of(lock.text()))
    }

    /// Rewrites this class as a child's Dockerfile builds it, which is from the child's copies of its files.
    pub fn as_ancestor(&self) -> Self {
        let copy_of = |path: &str| borrowed::from_class(&self.name, path);
        let mut ancestor = self.clone();
        ancestor.folders = self.folders.iter().map(|folder| copy_of(folder)).collect();
        for path in ancestor.manifest.context_paths_mut() {
            *path = copy_of(path);
        }
        ancestor
    }

    /// Takes over what the parent has set and this class has not. Gives what cannot go with the parent.
    pub(super) fn inherit(&mut self, parent: Arc<Self>) -> Vec<Diagnostic> {
        let mut problems = Vec::new();
        let mut refuse = |key: &str, what: &str, hint: &str| {
            let problem = problem!(Conflict, "`{}` stands on `{}`, which has {what}", self.name, parent.name);
            problems.push(problem.at(self.tree.locate(key)).hint(hint));
        };
        let own = &mut self.manifest;
        let given = &parent.manifest;
        if own.tail.is_some() && given.tail.is_some() && own.tail() != given.tail() {
            refuse("tail", "another tail", "leave out `tail`, which is inherited");
        }
        let offered = given.named_platforms();
        if own.named_platforms().is_empty() {
            own.platform.clone_from(&given.platform);
            own.platforms.clone_from(&given.platforms);
        } else if !own.named_platforms().iter().all(|platform| offered.contains(platform)) {
            let key = if own.platform.is_some() { "platform" } else { "platforms" };
            refuse(key, "not named that platform", "name it there too");
        }
        own.tail = own.tail.take().or(given.tail.clone());
        own.compression = own.compression.or(given.compression);
        own.config.user = own.config.user.take().or(given.config.user.clone());
        if own.snapshot.is_empty() {
            own.snapshot.clone_from(&given.snapshot);
        }
        own.formats.stack(&given.formats);
        own.keep.stack(&given.keep);
        let is_new = |name: &str| own.build_secrets.iter().all(|secret| secret.name != name);
        let secrets =
            Vec::from_iter(given.build_secrets.iter().filter(|secret| is_new(&secret.name)).cloned());
        own.build_secrets.extend(secrets);
        self.parent = Some(parent);
        problems
    }
}
