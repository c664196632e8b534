//! File trees, and the layer that turns one into another.
//!
//! Both things that sandcast does to an image before it is published are such a layer. A
//! reproducible image is its base plus the layer to the normalised build; a delta release is the
//! previous release plus the layer to that.

mod difference;
mod normalize;
mod read;
mod secrets;

use std::collections::BTreeMap;

pub use difference::{Difference, compare, difference};
pub use normalize::normalize;

use super::Digest;

/// 2020-01-01, the time of everything that sandcast builds. It never changes, so that a file that
/// is the same in two releases is the same in every byte.
pub const EPOCH: u64 = 1_577_836_800;

/// By path, with no slash at either end. Paths are bytes, since a file's name need not be text.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Tree(pub BTreeMap<Vec<u8>, Node>);

#[derive(Debug, Clone)]
pub struct Node {
    pub facts: Facts,
    pub mtime: u64,
    /// Where the content lies in the spool that the tree was read into.
    offset: u64,
    /// The same for names of one file.
    inode: u64,
}

/// Everything about an entry but its time.
#[derive(Debug, Clone, PartialEq)]
pub struct Facts {
    kind: tar::EntryType,
    mode: u32,
    owner: (u64, u64),
    link: Vec<u8>,
    device: (u32, u32),
    attributes: BTreeMap<String, Vec<u8>>,
    pub size: u64,
    content: Option<Digest>,
    /// For a file with hard links.
    names: Option<Names>,
}

#[derive(Debug, Clone, PartialEq)]
struct Names {
    first: Vec<u8>,
    /// A sum and not a list, which every one of the names would have to hold.
    all: Digest,
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        (&self.facts, self.mtime) == (&other.facts, other.mtime)
    }
}

impl Tree {
    pub fn size(&self) -> u64 {
        let is_first_name = |(path, node): &(&Vec<u8>, &Node)| {
            node.facts.names.as_ref().is_none_or(|names| names.first == **path)
        };
        self.0.iter().filter(is_first_name).map(|(_, node)| node.facts.size).sum()
    }
}

#[cfg(test)]
mod tests;
