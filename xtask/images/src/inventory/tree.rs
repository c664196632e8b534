//! What the inventory knows of each file in an image.

use std::cell::Cell;
use std::sync::Arc;

use super::scan::{Content, Entry, Mark, Shape};
use crate::layer::Layer;
use crate::layer::tree::Node;

/// The files of an image, as the inventory sees them.
pub type Tree = crate::layer::tree::Tree<File>;

pub struct File {
    pub size: u64,
    pub shape: Shape,
    pub content: Option<Arc<Content>>,
    pub mark: Option<Box<Mark>>,
    /// The layer that wrote this version, and the one since which the path has been there.
    pub layer: usize,
    pub first_layer: usize,
    /// The index of the package that claimed it.
    pub owner: Cell<Option<usize>>,
}

impl Tree {
    /// Lays scanned layers on each other, lowest first.
    pub fn flatten(layers: Vec<Layer<Entry>>) -> Self {
        let mut tree = Self::default();
        for (layer, scanned) in layers.into_iter().enumerate() {
            tree.apply(scanned, |tree, path, Entry { size, shape, content, mark }| {
                let first_layer = tree.files.get(path).map_or(layer, |old| old.first_layer);
                File { size, shape, content, mark, layer, first_layer, owner: Cell::new(None) }
            });
        }
        tree
    }

    /// What was kept of the file at `path`, following every link.
    pub fn text(&self, path: &str) -> Option<&str> {
        self.followed(path)?.text()
    }

    pub fn followed(&self, path: &str) -> Option<&File> {
        self.files.get(&self.real_path(path, true)?)
    }

    /// Gives the file to a package, unless one has it.
    pub fn claim(&self, path: &str, package: usize) {
        self.get(path).into_iter().for_each(|file| file.claim(package));
    }
}

impl File {
    /// The file's text, if the scan has kept it.
    pub fn text(&self) -> Option<&str> {
        self.content.as_deref()?.text()
    }

    pub fn why_unread(&self) -> &str {
        match self.content.as_deref() {
            Some(Content::Unreadable(reason)) => reason,
            _ => "it is not a plain file, or is a link to a file elsewhere",
        }
    }

    pub fn claim(&self, package: usize) {
        self.owner.set(self.owner.get().or(Some(package)));
    }
}

impl Node for File {
    fn is_folder(&self) -> bool {
        self.shape == Shape::Folder
    }

    fn symlink(&self) -> Option<&str> {
        if let Shape::Link(target) = &self.shape { Some(target) } else { None }
    }
}
