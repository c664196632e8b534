//! The file system that a container would see: the layers laid over each other.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::scan::{Content, Entry, ScannedLayer, Shape};
use crate::oci::paths::{clean_path, hidden_by};

const MAX_LINK_HOPS: usize = 40;

#[derive(Default)]
pub struct Tree {
    pub files: BTreeMap<String, File>,
    pub wasted_bytes: u64,
}

pub struct File {
    pub size: u64,
    pub shape: Shape,
    pub content: Option<Arc<Content>>,
    /// The layer that wrote this version, and the one since which the path has been there.
    pub layer: usize,
    pub first_layer: usize,
    /// The index of the package that claimed it.
    pub owner: Cell<Option<usize>>,
}

impl Tree {
    pub fn flatten(layers: Vec<ScannedLayer>) -> Self {
        let mut tree = Self::default();
        for (index, layer) in layers.into_iter().enumerate() {
            // A marker hides only what lower layers hold, wherever it stands in its own.
            let mut entries = layer.entries;
            entries.retain(|entry| {
                let Some(hidden) = hidden_by(entry.path.as_bytes()) else { return true };
                let path = String::from_utf8_lossy(&hidden.path);
                tree.remove_below(&path);
                let itself = hidden.with_itself.then(|| tree.files.remove(&*path)).flatten();
                tree.wasted_bytes += entry.size + itself.map_or(0, |file| file.size);
                false
            });
            entries.into_iter().for_each(|entry| tree.add(entry, index));
        }
        tree
    }

    /// The entry at `path`, with links among its folders followed but not a link at its end.
    pub fn get(&self, path: &str) -> Option<&File> {
        self.files.get(path).or_else(|| self.files.get(&self.real_path(path, false)?))
    }

    /// What was kept of the file at `path`, following every link.
    pub fn text(&self, path: &str) -> Option<&str> {
        self.files.get(&self.real_path(path, true)?)?.text()
    }

    pub fn below(&self, folder: &str) -> impl Iterator<Item = (&String, &File)> {
        self.files.range(range_below(folder))
    }

    /// Gives the file to a package, unless one has it.
    pub fn claim(&self, path: &str, package: usize) {
        self.get(path).into_iter().for_each(|file| file.claim(package));
    }

    pub fn real_path(&self, path: &str, follow_last: bool) -> Option<String> {
        let mut path = clean_path(path.as_bytes());
        for _ in 0..MAX_LINK_HOPS {
            let mut ends = path.match_indices('/').map(|(at, _)| at).chain(follow_last.then_some(path.len()));
            let link = ends.find_map(|end| match &self.files.get(&path[..end])?.shape {
                Shape::Link(target) => Some((end, target)),
                _ => None,
            });
            let Some((end, target)) = link else { return Some(path) };
            let folder = if target.starts_with('/') { "" } else { split(&path[..end]).0 };
            path = clean_path(format!("{folder}/{target}/{}", &path[end..]).as_bytes());
        }
        None
    }

    fn add(&mut self, entry: Entry, layer: usize) {
        let Entry { path, size, shape, content } = entry;
        let old = self.files.remove(&path);
        if shape != Shape::Folder && !path.is_empty() {
            self.remove_below(&path);
        }
        self.wasted_bytes += old.as_ref().map_or(0, |old| old.size);
        let first_layer = old.map_or(layer, |old| old.first_layer);
        self.files.insert(path, File { size, shape, content, layer, first_layer, owner: Cell::new(None) });
    }

    fn remove_below(&mut self, folder: &str) {
        self.wasted_bytes +=
            self.files.extract_if(range_below(folder), |_, _| true).map(|(_, file)| file.size).sum::<u64>();
    }
}

impl File {
    pub fn text(&self) -> Option<&str> {
        if let Content::Text(text) = self.content.as_deref()? { Some(text) } else { None }
    }

    pub fn claim(&self, package: usize) {
        self.owner.set(self.owner.get().or(Some(package)));
    }
}

/// The keys of everything inside a folder: `0` is the character after `/`.
pub fn range_below(folder: &str) -> Range<String> {
    if folder.is_empty() {
        "\0".to_owned()..char::MAX.to_string()
    } else {
        format!("{folder}/")..format!("{folder}0")
    }
}

/// A path's folder and name.
pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { format!("{folder}/{name}") }
}
