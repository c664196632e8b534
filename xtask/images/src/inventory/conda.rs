//! conda packages, from the one record that each has in its environment's `conda-meta`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use sandcast_core::manifest::validate::made_of;
use sandcast_core::oci::paths::{join, split};
use serde::{Deserialize, Serialize};

use super::scan::Content;
use super::{Found, Package, PackageKind, Survey};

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

/// A script that `conda activate` runs in a POSIX shell, or a file of variables that it sets.
pub fn is_activation(path: &str) -> bool {
    let folder = split(path).0;
    (folder.ends_with("etc/conda/activate.d") && path.ends_with(".sh"))
        || folder.ends_with("etc/conda/env_vars.d")
}

/// The names that such a file exports, one to a line, without those that only serve to undo it.
pub fn activated_variables(text: &str) -> String {
    let mut names = Vec::new();
    if let Ok(variables) = serde_json::from_str::<BTreeMap<String, String>>(text) {
        names.extend(variables.into_keys());
    }
    for command in
        text.lines().filter(|line| !line.trim_start().starts_with('#')).flat_map(|line| line.split(';'))
    {
        let words = shlex::split(command).unwrap_or_default();
        let exported = words.iter().skip_while(|word| *word != "export").skip(1);
        names.extend(exported.filter_map(|word| word.split('=').next()).map(str::to_owned));
    }
    names.retain(|name| {
        let is_for_undoing = name.starts_with('_') || name.starts_with("CONDA_") || name.contains("BACKUP");
        name.starts_with(|c: char| c.is_ascii_alphabetic()) && made_of(name, "_") && !is_for_undoing
    });
    names.join("\n")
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
            .filter_map(|spec| indexes.get(&(prefix, sandcast_core::manifest::kinds::conda::name(spec))));
        let scripts = record.files.iter().filter(|path| is_activation(path));
        let variables = scripts.filter_map(|path| tree.text(&join(prefix, path))).flat_map(str::lines);
        let package = Package {
            activation: BTreeSet::from_iter(variables).into_iter().map(str::to_owned).collect(),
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
