//! What an image holds that its list of packages does not say: settings, accounts, and files of its own.

use std::collections::BTreeMap;

use md5::{Digest, Md5};
use sandcast_core::manifest::Recipe;
use sandcast_core::oci::ImageConfig;
use sandcast_core::support::json;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::scan::{Entry, Mark, Shape};
use super::tree::{File, Tree};
use super::{Package, PackageKind, Survey, dpkg};
use crate::layer::Layer;

/// What every install rewrites, and what the lists of packages and of accounts show better.
const BOOKKEEPING: [&str; 11] = [
    "etc/group",
    "etc/gshadow",
    "etc/ld.so.cache",
    "etc/passwd",
    "etc/subgid",
    "etc/subuid",
    "usr/local/share/sandcast/lock",
    "var/cache",
    "var/lib/apt",
    "var/lib/dpkg",
    "var/log",
];
/// The settings that have no field in [`ImageConfig`], each with what a diff calls it.
const OTHER_SETTINGS: [(&str, &str); 7] = [
    ("Cmd", "cmd"),
    ("Entrypoint", "entrypoint"),
    ("ExposedPorts", "expose"),
    ("Healthcheck", "healthcheck"),
    ("OnBuild", "onbuild"),
    ("StopSignal", "stopSignal"),
    ("Volumes", "volumes"),
];

/// What an image has that its list of packages does not show.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Footprint {
    /// By keys such as `user`, `env.PATH` and `users.agent`.
    pub settings: BTreeMap<String, String>,
    /// Each file that no package owns, that differs from its package, or that has special rights.
    pub files: BTreeMap<String, Trace>,
    /// For each package and version, one sum of its other files.
    pub packages: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    #[serde(flatten)]
    pub mark: Mark,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    /// Whether its content is not what that package shipped.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub altered: bool,
}

impl Mark {
    /// The words for what it lets a user do that a plain file does not.
    pub fn rights(&self) -> Vec<&'static str> {
        let is_link = self.content.starts_with("->");
        let is_folder = self.content.is_empty();
        let rights = [
            ("setuid", self.mode & 0o4000 != 0),
            ("setgid", self.mode & 0o2000 != 0 && !is_folder),
            ("capabilities", self.capable),
            ("world-writable", self.mode & 0o002 != 0 && !is_link),
        ];
        rights.into_iter().filter(|(_, has)| *has).map(|(word, _)| word).collect()
    }
}

impl Footprint {
    /// Takes the footprint of layers that were scanned with marks. Of the settings, it has only the accounts yet.
    pub fn of(layers: Vec<Layer<Entry>>, config: &ImageConfig, recipe: Option<&Recipe>) -> Self {
        let (Survey { tree, found, .. }, _) = Survey::of(layers, config, recipe);
        let shipped = dpkg::shipped_sums(&tree);
        let mut footprint = Self { settings: accounts(&tree), ..Self::default() };
        let mut sums: BTreeMap<String, Md5> = BTreeMap::new();
        for (path, file) in &tree.files {
            let Some(mark) = file.mark.as_deref() else { continue };
            let package = file.owner.get().map(|owner| &found[owner].package);
            let altered = shipped.get(path).is_some_and(|sum| *sum != mark.content);
            let is_special = !mark.rights().is_empty()
                || (package.is_some_and(|one| one.kind == PackageKind::Apt) && mark.owner != (0, 0));
            if !is_special && is_noise(path, file, mark) {
                continue;
            }
            match package {
                Some(package) if !is_special && !altered => {
                    sums.entry(name_of(package)).or_default().update(json::compact(&(path, mark)));
                }
                _ => {
                    let trace = Trace { mark: mark.clone(), package: package.map(name_of), altered };
                    footprint.files.insert(format!("/{path}"), trace);
                }
            }
        }
        footprint.packages =
            sums.into_iter().map(|(name, sum)| (name, hex::encode(sum.finalize()))).collect();
        footprint
    }

    /// Adds the settings of an image's config.
    pub fn with_settings(mut self, ImageConfig { config, .. }: &ImageConfig) -> Self {
        let mut set = |key: String, value: &str| {
            if !value.is_empty() {
                self.settings.insert(key, value.to_owned());
            }
        };
        set("user".into(), if config.user.is_empty() { "root" } else { &config.user });
        set("workdir".into(), &config.working_dir);
        set("shell".into(), &config.shell.join(" "));
        for (name, value) in config.env.iter().filter_map(|variable| variable.split_once('=')) {
            // An empty value turns off many a check.
            set(format!("env.{name}"), if value.is_empty() { "\"\"" } else { value });
        }
        for (name, value) in config.labels.iter().filter(|(name, _)| !name.starts_with("sandcast.")) {
            set(format!("labels.{name}"), value);
        }
        for (theirs, ours) in OTHER_SETTINGS {
            match config.others.get(theirs) {
                None | Some(Value::Null) => {}
                Some(Value::String(text)) => set(ours.into(), text),
                Some(Value::Array(items)) if items.is_empty() => {}
                Some(Value::Object(table)) if ours != "healthcheck" => {
                    set(ours.into(), &Vec::from_iter(table.keys().cloned()).join(" "))
                }
                Some(other) => set(ours.into(), &other.to_string()),
            }
        }
        self
    }
}

fn name_of(Package { kind, name, version, .. }: &Package) -> String {
    format!("{} {name} {version}", json::word(kind))
}

/// Bytecode follows its source, and a folder with the usual rights says nothing that its files do not.
fn is_noise(path: &str, file: &File, mark: &Mark) -> bool {
    let is_below = |top: &&str| {
        path.strip_prefix(top).is_some_and(|rest| ["", "-"].contains(&rest) || rest.starts_with('/'))
    };
    let is_plain_folder = file.shape == Shape::Folder && mark.mode == 0o755 && mark.owner == (0, 0);
    is_plain_folder
        || path.contains("/__pycache__/")
        || path == "etc/shadow-"
        || BOOKKEEPING.iter().any(is_below)
}

fn accounts(tree: &Tree) -> BTreeMap<String, String> {
    let rows =
        |path: &str| tree.text(path).unwrap_or_default().lines().map(|line| Vec::from_iter(line.split(':')));
    let mut accounts = BTreeMap::new();
    for row in rows("etc/passwd") {
        if let [name, password, uid, gid, _, home, shell] = row[..] {
            let login = if password == "x" { "" } else { ", with its password here" };
            accounts.insert(format!("users.{name}"), format!("uid {uid}, gid {gid}, {home}, {shell}{login}"));
        }
    }
    for row in rows("etc/group") {
        if let [name, _, gid, members] = row[..] {
            let members = if members.is_empty() { String::new() } else { format!(", with {members}") };
            accounts.insert(format!("groups.{name}"), format!("gid {gid}{members}"));
        }
    }
    accounts
}
