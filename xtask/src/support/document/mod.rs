//! JSON and TOML read into one tree in which every value remembers where it was written.

mod parse;
mod shape;

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Code, Diagnostic, Location, Result, Source};

pub use parse::{JSON_OPTIONS, is_toml, parse};
pub use shape::{conform, did_you_mean, schema_of};

/// Of the files that hold manifests, groups and overlays.
pub const ENDINGS: [&str; 3] = ["json", "jsonc", "toml"];

/// A path without its ending, if that is one of [`ENDINGS`].
pub fn stem(path: &str) -> Option<&str> {
    path.rsplit_once('.')
        .filter(|(_, ending)| ENDINGS.contains(&ending.to_lowercase().as_str()))
        .map(|(stem, _)| stem)
}

#[derive(Debug, Clone)]
pub struct Node {
    pub data: Data,
    pub span: Span,
}

#[derive(Debug, Clone)]
pub enum Data {
    Scalar(Value),
    List(Vec<Node>),
    /// Each value comes with the span of its key.
    Table(BTreeMap<String, (Span, Node)>),
}

#[derive(Debug, Clone)]
pub struct Span {
    pub source: Arc<Source>,
    pub range: Range<usize>,
}

impl Span {
    pub fn locate(&self) -> Location {
        self.source.locate(self.range.clone())
    }
}

impl Node {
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

    pub fn take(&mut self, key: &str) -> Option<Node> {
        let Data::Table(table) = &mut self.data else { return None };
        table.remove(key).map(|(_, node)| node)
    }

    pub fn items(&self) -> &[Node] {
        if let Data::List(items) = &self.data { items } else { &[] }
    }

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
