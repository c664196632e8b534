//! What changed between two images.

mod own;

use std::collections::{BTreeMap, BTreeSet};

pub use own::{FileChange, Risk, Setting};
use serde::Serialize;

use super::{Inspection, Inventory, Origin, PackageKind};

/// What differs between two images.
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
    /// `None` if one side is a saved report that does not have them.
    pub settings: Option<Vec<Setting>>,
    pub files: Option<Vec<FileChange>>,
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

/// Compares two images' packages, settings and files.
pub fn diff(old: &Inspection, new: &Inspection) -> Diff {
    let before = installed(&old.inventory);
    let after = installed(&new.inventory);
    let from_size_bytes = old.inventory.size_bytes;
    let to_size_bytes = new.inventory.size_bytes;
    let mut added = Vec::new();
    let mut removed = Vec::new();
    let mut changed = Vec::new();
    let either: BTreeMap<_, _> = before.iter().chain(&after).collect();
    for (key @ (kind, name, arch), newest) in either {
        let was = before.get(key);
        let is = after.get(key);
        let versions = |side: Option<&Installed>| {
            side.map(|side| side.versions.iter().copied().collect::<Vec<_>>().join(", "))
        };
        let bytes = |side: Option<&Installed>| side.map_or(0, |side| side.bytes);
        let from = versions(was);
        let to = versions(is);
        let list = match (&from, &to) {
            _ if from == to => continue,
            (None, _) => &mut added,
            (_, None) => &mut removed,
            _ => &mut changed,
        };
        let name = name.to_string();
        let arch = arch.to_string();
        let size_delta_bytes = bytes(is) - bytes(was);
        list.push(Change { kind: *kind, name, arch, from, to, origin: newest.origin, size_delta_bytes });
    }
    let size_delta_bytes = (to_size_bytes as i64).saturating_sub(from_size_bytes as i64);
    let from = old.image.clone();
    let to = new.image.clone();
    let footprints = old.footprint.as_ref().zip(new.footprint.as_ref());
    let settings = footprints.map(|(old, new)| own::settings(old, new));
    let files = footprints.map(|(old, new)| own::files(old, new));
    Diff {
        settings,
        files,
        from,
        to,
        from_size_bytes,
        to_size_bytes,
        size_delta_bytes,
        added,
        removed,
        changed,
    }
}

impl Diff {
    /// Whether everything was compared, and nothing differs.
    pub fn is_empty(&self) -> bool {
        self.changes().next().is_none()
            && self.settings.as_ref().is_some_and(Vec::is_empty)
            && self.files.as_ref().is_some_and(Vec::is_empty)
    }

    /// How many of the changed settings and files are of high risk.
    pub fn high_risks(&self) -> usize {
        let settings = self.settings.iter().flatten().map(|setting| setting.risk);
        let files = self.files.iter().flatten().map(|file| file.risk);
        settings.chain(files).filter(|risk| *risk == Risk::High).count()
    }

    /// Every change to a package, with the word for what happened.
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
