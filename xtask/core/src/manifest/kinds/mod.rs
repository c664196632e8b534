//! The kinds of entry. Each has one file here, and one place in the list in `keys.rs`.

pub mod apt;
pub mod apt_source;
pub mod binary;
pub mod certificate;
pub mod conda;
pub mod copy;
pub mod env;
pub mod file;
pub mod npm;
pub mod pip;
pub mod pipx;
pub mod remove;
pub mod user;

use std::fmt;
use std::path::{Path, PathBuf};

use super::instructions::Rendering;
use super::validate::Rules;
use super::{Class, Kind, Manifest, Rendered};
use crate::support::json;

/// All that the rest of sandcast knows of a kind.
pub struct Definition {
    /// What `remove` calls an entry, if it can take one out.
    pub noun: Option<&'static str>,
    pub validate: fn(&mut Rules, &Manifest),
    /// What each entry takes for itself, by its index.
    pub claims: fn(&Class) -> Vec<(usize, Claim)>,
    /// The Dockerfile's stages that it needs before the image's own.
    pub stages: fn(&mut Rendered, &Rendering),
    pub install: fn(&mut Rendered, &Rendering),
    /// What reports call each entry. A kind with no names has no costs.
    pub names: fn(&Manifest) -> Vec<&str>,
    /// A name without its version, by which `add`, `remove` and `import` find the same entry.
    pub identity: fn(&str) -> String,
    /// Words that tie a step to the kind, so that `import` moves no entry ahead of that step.
    pub related: &'static [&'static str],
}

impl Definition {
    const PLAIN: Self = Self {
        noun: None,
        validate: |_, _| {},
        claims: |_| Vec::new(),
        stages: |_, _| {},
        install: |_, _| {},
        names: |_| Vec::new(),
        identity: str::to_owned,
        related: &[],
    };
}

/// Which entry of a manifest. It is shown as its path there: `apt/2`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Entry {
    pub kind: Kind,
    pub index: usize,
}

pub enum Claim {
    Name(String),
    /// A folder that `merges` joins what is there, so others may have its path too.
    Path {
        path: PathBuf,
        merges: bool,
    },
}

impl Kind {
    /// The kind's key in a manifest.
    pub fn key(self) -> String {
        json::word(&self)
    }

    /// Pairs each item of this kind's list with its entry.
    pub fn numbered<T>(self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = (Entry, T)> {
        items.into_iter().enumerate().map(move |(index, item)| (Entry { kind: self, index }, item))
    }

    fn all<T>(self, items: &[T]) -> impl Iterator<Item = Entry> {
        self.numbered(items).map(|(entry, _)| entry)
    }
}

impl Entry {
    /// What recipes and reports call the entry of this name: `apt git`.
    pub fn label(self, name: &str) -> String {
        format!("{} {name}", self.kind.key())
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind.key(), self.index)
    }
}

impl Claim {
    fn named(what: &str, name: &str) -> Self {
        Self::Name(format!("{what} `{name}`"))
    }

    fn path(path: &str, merges: bool) -> Self {
        Self::Path { path: Path::new(path).components().collect(), merges }
    }
}

fn claims<T, C: IntoIterator<Item = Claim>>(items: &[T], of: impl Fn(&T) -> C) -> Vec<(usize, Claim)> {
    let each = items.iter().map(of).enumerate();
    each.flat_map(|(index, claims)| claims.into_iter().map(move |claim| (index, claim))).collect()
}

/// How an overlay's value for a key goes on top of a class's.
pub trait Stack {
    fn stack(&mut self, more: &Self);
}

impl<T: PartialEq + Clone> Stack for Vec<T> {
    fn stack(&mut self, more: &Self) {
        let new: Vec<T> = more.iter().filter(|item| !self.contains(item)).cloned().collect();
        self.extend(new);
    }
}
