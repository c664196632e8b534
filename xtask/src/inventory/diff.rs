//! What changed between two images.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Inspection, Inventory, Origin, PackageKind};

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diff {
    pub from: String,
    pub to: String,
    pub from_size_bytes: u64,
    pub to_size_bytes: u64,
    pub size_delta_bytes: i64,
    pub added: Vec<Change>,
    pub removed: Vec<Change>,
    pub changed: Vec<Change>,
}

#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub kind: PackageKind,
    pub name: String,
    pub arch: String,
    /// The versions on each side. An npm package can be there in several.
    pub from: Option<String>,
    pub to: Option<String>,
    pub origin: Origin,
    pub size_delta_bytes: i64,
}

struct Installed<'a> {
    versions: BTreeSet<&'a str>,
    bytes: i64,
    origin: Origin,
}

pub fn diff(old: &Inspection, new: &Inspection) -> Diff {
    let (before, after) = (installed(&old.inventory), installed(&new.inventory));
    let (from_size_bytes, to_size_bytes) = (old.inventory.size_bytes, new.inventory.size_bytes);
    let (mut added, mut removed, mut changed) = (Vec::new(), Vec::new(), Vec::new());
    let either: BTreeMap<_, _> = before.iter().chain(&after).collect();
    for (key @ (kind, name, arch), newest) in either {
        let (was, is) = (before.get(key), after.get(key));
        let versions = |side: Option<&Installed>| {
            side.map(|side| side.versions.iter().copied().collect::<Vec<_>>().join(", "))
        };
        let bytes = |side: Option<&Installed>| side.map_or(0, |side| side.bytes);
        let (from, to) = (versions(was), versions(is));
        let list = match (&from, &to) {
            _ if from == to => continue,
            (None, _) => &mut added,
            (_, None) => &mut removed,
            _ => &mut changed,
        };
        let (name, arch) = (name.to_string(), arch.to_string());
        let size_delta_bytes = bytes(is) - bytes(was);
        list.push(Change { kind: *kind, name, arch, from, to, origin: newest.origin, size_delta_bytes });
    }
    let size_delta_bytes = (to_size_bytes as i64).saturating_sub(from_size_bytes as i64);
    let (from, to) = (old.image.clone(), new.image.clone());
    Diff { from, to, from_size_bytes, to_size_bytes, size_delta_bytes, added, removed, changed }
}

impl Diff {
    /// Every change, with the word for what happened.
    pub fn changes(&self) -> impl Iterator<Item = (&'static str, &Change)> {
        let lists = [("added", &self.added), ("removed", &self.removed), ("changed", &self.changed)];
        lists.into_iter().flat_map(|(what, list)| list.iter().map(move |change| (what, change)))
    }
}

impl Change {
    pub fn versions(&self) -> String {
        self.from.iter().chain(&self.to).cloned().collect::<Vec<_>>().join(" -> ")
    }
}

fn installed(inventory: &Inventory) -> BTreeMap<(PackageKind, &str, &str), Installed<'_>> {
    let mut by_name = BTreeMap::new();
    for package in &inventory.packages {
        let fresh = || Installed { versions: BTreeSet::new(), bytes: 0, origin: package.origin };
        let entry =
            by_name.entry((package.kind, package.name.as_str(), package.arch.as_str())).or_insert_with(fresh);
        entry.versions.insert(&package.version);
        // A saved report can claim any size.
        entry.bytes = entry.bytes.saturating_add_unsigned(package.size_bytes);
        entry.origin = entry.origin.min(package.origin);
    }
    by_name
}
