//! conda packages, from the one record that each has in its environment's `conda-meta`.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::scan::Content;
use super::{Found, Package, PackageKind, Survey};
use crate::oci::paths::{join, split};

#[derive(Debug, Serialize, Deserialize)]
pub struct Installed {
    name: String,
    version: String,
    subdir: Option<String>,
    license: Option<String>,
    requested_spec: Option<String>,
    #[serde(default)]
    depends: Vec<String>,
    #[serde(default)]
    files: Vec<String>,
}

pub fn is_record(path: &str) -> bool {
    path.ends_with(".json") && split(split(path).0).1 == "conda-meta"
}

pub fn read_record(text: &str) -> Content {
    serde_json::from_str(text).map_or_else(|error| Content::Unreadable(error.to_string()), Content::Conda)
}

impl Installed {
    pub fn bytes(&self) -> usize {
        self.depends.iter().chain(&self.files).map(|text| text.len() + size_of::<String>()).sum()
    }
}

pub(super) fn read(Survey { tree, found, unreadable }: &mut Survey) {
    let mut records = Vec::new();
    for (path, file) in tree.files.iter().filter(|(path, _)| is_record(path)) {
        match file.content.as_deref() {
            Some(Content::Conda(record)) => records.push((split(split(path).0).0, record, file)),
            _ => unreadable.push(format!("/{path} cannot be read: {}", file.why_unread())),
        }
    }
    let names = records.iter().map(|(prefix, record, _)| (*prefix, record.name.as_str()));
    let indexes: HashMap<_, _> = names.zip(found.len()..).collect();
    for (prefix, record, file) in records {
        file.claim(found.len());
        record.files.iter().for_each(|path| tree.claim(&join(prefix, path), found.len()));
        let needed = record
            .depends
            .iter()
            .filter_map(|spec| indexes.get(&(prefix, crate::manifest::kinds::conda::name(spec))));
        let package = Package {
            kind: PackageKind::Conda,
            name: record.name.clone(),
            version: record.version.clone(),
            arch: record.subdir.clone().unwrap_or_default(),
            license: record.license.clone(),
            path: Some(format!("/{prefix}")),
            depends_on: needed.copied().collect(),
            ..Package::default()
        };
        let is_requested =
            record.requested_spec.as_ref().is_some_and(|spec| !spec.is_empty() && spec != "None");
        found.push(Found::new(package, file, is_requested));
    }
}
