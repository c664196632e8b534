//! JSON and TOML read into one tree in which every value remembers where it was written.

mod parse;
mod shape;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

pub use parse::{JSON_OPTIONS, is_toml, parse};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use shape::{conform, did_you_mean, schema_of};

use super::{Code, Diagnostic, Location, Result, Source};

/// Of the files that hold manifests, groups and overlays.
pub const ENDINGS: [&str; 3] = ["json", "jsonc", "toml"];

/// A path without its ending, if that is one of [`ENDINGS`].
pub fn stem(path: &str) -> Option<&str> {
    path.rsplit_once('.')
        .filter(|(_, ending)| ENDINGS.contains(&ending.to_lowercase().as_str()))
        .map(|(stem, _)| stem)
}

/// A value of a JSON or TOML file, with its place in that file.
#[derive(Debug, Clone)]
pub struct Node {
    pub data: Data,
    pub span: Span,
}

/// What a node holds.
#[derive(Debug, Clone)]
pub enum Data {
    Scalar(Value),
    List(Vec<Node>),
    /// Each value comes with the span of its key.
    Table(BTreeMap<String, (Span, Node)>),
}

/// A range of bytes in a file.
#[derive(Debug, Clone)]
pub struct Span {
    pub source: Arc<Source>,
    pub range: Range<usize>,
}

impl Span {
    /// The place, as a diagnostic takes it.
    pub fn locate(&self) -> Location {
        self.source.locate(self.range.clone())
    }
}

impl Node {
    /// A table's value by its key, or a list's item by its index.
    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.data {
            Data::Table(table) => table.get(key).map(|(_, node)| node),
            Data::List(items) => items.get(key.parse::<usize>().ok()?),
            Data::Scalar(_) => None,
        }
    }

    /// The value at a path such as `npm/2/package`.
    pub fn at(&self, path: &str) -> Option<&Node> {
        path.split('/').try_fold(self, Self::get)
    }

    /// Takes a key out of a table.
    pub fn take(&mut self, key: &str) -> Option<Node> {
        let Data::Table(table) = &mut self.data else { return None };
        table.remove(key).map(|(_, node)| node)
    }

    /// The items of a list. Any other node has none.
    pub fn items(&self) -> &[Node] {
        if let Data::List(items) = &self.data { items } else { &[] }
    }

    /// The node's text, if it is a string.
    pub fn as_str(&self) -> Option<&str> {
        if let Data::Scalar(value) = &self.data { value.as_str() } else { None }
    }

    /// Where the value at a path such as `npm/2/package` stands, or else its nearest parent.
    pub fn locate(&self, path: &str) -> Location {
        let mut node = self;
        for key in path.split('/') {
            let Some(child) = node.get(key) else { break };
            node = child;
        }
        node.span.locate()
    }

    /// The node as plain JSON, without places.
    pub fn to_value(&self) -> Value {
        match &self.data {
            Data::Scalar(value) => value.clone(),
            Data::List(items) => items.iter().map(Node::to_value).collect(),
            Data::Table(table) => {
                table.iter().map(|(key, (_, node))| (key.clone(), node.to_value())).collect()
            }
        }
    }

    /// The typed value of a tree that has been through [`conform`].
    pub fn to_typed<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_value(self.to_value()).map_err(|error| {
            Diagnostic::new(Code::InvalidValue, error.to_string()).at(self.span.locate()).invalid()
        })
    }
}

/// Reads a file as a `T`. Faults of shape go to `problems`, and the value holds what was sound, so
/// that the caller can go on to report faults of meaning in the same pass.
pub fn decode<T: JsonSchema + DeserializeOwned>(
    source: &Arc<Source>,
    problems: &mut Vec<Diagnostic>,
) -> Result<(T, Node)> {
    let mut tree = parse(source, problems)?;
    conform(&mut tree, &schema_of::<T>(), problems)?;
    Ok((tree.to_typed()?, tree))
}
