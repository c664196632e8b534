//! The file system that a container would see: layers laid over each other, whiteouts and all.
//! The inventory, normalising, deltas and snapshots differ only in what they know of each file.

mod difference;
mod file;

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Bound;

pub use difference::{Difference, compare, difference};
pub use file::{Content, EPOCH, Facts, File};
use sandcast_core::oci::paths;
use sandcast_core::support::Result;
use serde::{Deserialize, Serialize};

use super::entries::{Bounded, for_each_entry};

/// In a layer, a name with this before it deletes that name from the layers below.
const WHITEOUT: &str = ".wh.";
/// In a layer, this name hides all that the layers below have in its folder.
const OPAQUE: &str = ".wh..wh..opq";
const MAX_LINK_HOPS: usize = 40;

/// The files of a file system, by their paths.
#[derive(Debug, Clone, PartialEq)]
pub struct Tree<N> {
    pub files: BTreeMap<String, N>,
}

/// What a tree must know of a file to resolve paths.
pub trait Node {
    fn is_folder(&self) -> bool;
    fn symlink(&self) -> Option<&str>;
}

/// What one layer adds, and what it hides of the layers below.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layer<E> {
    pub entries: Vec<(String, E)>,
    pub hidden: Vec<Hidden>,
    /// How many entries its archive has, and the bytes in them.
    pub count: usize,
    pub bytes: u64,
}

/// What a layer takes from those below: all that is inside `path`, and perhaps `path` too.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Hidden {
    pub path: String,
    pub with_itself: bool,
}

impl<E> Layer<E> {
    /// A layer that was not read from an archive.
    pub fn new(entries: Vec<(String, E)>, hidden: Vec<Hidden>) -> Self {
        Self { entries, hidden, count: 0, bytes: 0 }
    }

    /// Reads an uncompressed layer. `describe` gets every entry but the whiteouts and the root.
    pub fn read<R: Read>(
        tar: R,
        mut describe: impl FnMut(&str, &mut tar::Entry<Bounded<R>>) -> Result<E>,
    ) -> Result<Self> {
        let mut layer = Self::new(Vec::new(), Vec::new());
        for_each_entry(tar, |entry| {
            let path = paths::clean(&paths::decode(&entry.path_bytes()));
            (layer.count, layer.bytes) = (layer.count + 1, layer.bytes + entry.size());
            match Hidden::by(&path) {
                Some(hidden) => layer.hidden.push(hidden),
                None if path.is_empty() => {}
                None => layer.entries.push((path.clone(), describe(&path, entry)?)),
            }
            Ok(())
        })?;
        Ok(layer)
    }
}

impl Hidden {
    /// What the entry at this path hides, if it is a whiteout.
    pub fn by(path: &str) -> Option<Self> {
        let (folder, name) = paths::split(path);
        let gone = if name == OPAQUE { None } else { Some(name.strip_prefix(WHITEOUT)?) };
        Some(Self {
            path: gone.map_or(folder.to_owned(), |gone| paths::join(folder, gone)),
            with_itself: gone.is_some(),
        })
    }

    fn whiteout(&self) -> String {
        match paths::split(&self.path) {
            (folder, name) if self.with_itself => paths::join(folder, &format!("{WHITEOUT}{name}")),
            _ => paths::join(&self.path, OPAQUE),
        }
    }
}

impl<N: Node> Default for Tree<N> {
    fn default() -> Self {
        Self { files: BTreeMap::new() }
    }
}

impl<N: Node> Tree<N> {
    /// Lays a layer on the tree. `settle` makes a node of each entry, given the tree up to there.
    pub fn apply<E>(&mut self, layer: Layer<E>, mut settle: impl FnMut(&Self, &str, E) -> N) {
        // A whiteout hides only what lower layers hold, wherever it stands in its own.
        for Hidden { path, with_itself } in layer.hidden {
            self.remove_below(&path);
            if with_itself {
                self.files.remove(&path);
            }
        }
        for (path, entry) in layer.entries {
            let node = settle(self, &path, entry);
            if !node.is_folder() {
                self.remove_below(&path);
            }
            self.files.insert(path, node);
        }
    }

    /// The node at `path`, with links among its folders followed but not a link at its end.
    pub fn get(&self, path: &str) -> Option<&N> {
        self.files.get(path).or_else(|| self.files.get(&self.real_path(path, false)?))
    }

    /// All files below a folder.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = (&String, &N)> {
        self.files.range(range_below(folder))
    }

    /// Resolves the links in a path. Gives `None` if they go round in a circle.
    pub fn real_path(&self, path: &str, follow_last: bool) -> Option<String> {
        let mut path = paths::clean(path);
        for _ in 0..MAX_LINK_HOPS {
            let mut ends = path.match_indices('/').map(|(at, _)| at).chain(follow_last.then_some(path.len()));
            let link = ends.find_map(|end| Some((end, self.files.get(&path[..end])?.symlink()?)));
            let Some((end, target)) = link else { return Some(path) };
            let folder = if target.starts_with('/') { "" } else { paths::split(&path[..end]).0 };
            path = paths::clean(&format!("{folder}/{target}/{}", &path[end..]));
        }
        None
    }

    fn remove_below(&mut self, folder: &str) {
        self.files.extract_if(range_below(folder), |_, _| true).for_each(drop);
    }
}

/// The keys of everything inside a folder: `0` is the character after `/`.
fn range_below(folder: &str) -> (Bound<String>, Bound<String>) {
    match folder {
        "" => (Bound::Unbounded, Bound::Unbounded),
        _ => (Bound::Included(format!("{folder}/")), Bound::Excluded(format!("{folder}0"))),
    }
}

#[cfg(test)]
mod tests;
