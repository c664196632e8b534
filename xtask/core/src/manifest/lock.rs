//! `manifests/<class>.lock`: everything that a class resolved to. It names no mirror.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::kinds::conda;
use super::kinds::conda::Archive;
use super::requirement::{apt_name, normalize_pip_name, split_npm};
use super::validate::{is_relative, made_of};
use crate::oci::{Digest, Platform, is_sha256_hex};
use crate::support::{Result, Source, json, problem};

pub const VERSION: u32 = 1;

/// A class's lock file: the exact base, images and packages of its build.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    pub version: u32,
    /// Of the merged manifest.
    pub manifest: Digest,
    pub base: PinnedImage,
    /// By the reference in `copies`.
    #[serde(default)]
    pub images: BTreeMap<String, PinnedImage>,
    pub platforms: BTreeMap<String, Closure>,
}

/// An image with the digest that it had when it was locked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PinnedImage {
    pub reference: String,
    pub digest: Digest,
    /// The digest is then an engine's id, which `FROM` cannot ask a registry for.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_local: bool,
}

/// Every package that a class installs on one platform.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Closure {
    /// By `name:architecture`.
    pub apt: BTreeMap<String, Deb>,
    pub pip: BTreeMap<String, Wheel>,
    /// By the tool's name, each like `pip`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub pipx: BTreeMap<String, BTreeMap<String, Wheel>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub conda: BTreeMap<String, Archive>,
    /// By entry: the `packages` of npm's own lock file.
    pub npm: BTreeMap<String, BTreeMap<String, Value>>,
    /// Only while it is resolved: apt packages to upgrade if the base has them, each up to a version or else to the newest.
    #[serde(skip)]
    pub upgrades: BTreeMap<String, Option<String>>,
}

/// A locked apt package.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Deb {
    pub version: String,
    pub sha256: String,
    /// Whether apt installed it only for another package's sake.
    pub automatic: bool,
}

/// A locked Python package.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wheel {
    pub version: String,
    pub file: String,
    pub sha256: String,
}

/// A package that was added, removed or moved to another version.
#[derive(Debug, Clone, Serialize)]
pub struct Move {
    pub kind: &'static str,
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl Lock {
    /// The path of a class's lock.
    pub fn path(class: &str) -> String {
        format!("manifests/{class}.lock")
    }

    /// Reads a lock file.
    pub fn parse(source: &Source) -> Result<Self> {
        let unreadable = |why: String, line| {
            let problem = problem!(Syntax, "{} is not a lock that can be read: {why}", source.name);
            let hint = "restore it from git, or delete it and lock again";
            problem.at(crate::support::diagnostic::Location::new(&source.name, line)).hint(hint).invalid()
        };
        let value: Value = serde_json::from_str(&source.text)
            .map_err(|error| unreadable(error.to_string(), error.line()))?;
        if value["version"] != VERSION {
            return Err(unreadable(
                format!("its format is {}, and this release reads {VERSION}", value["version"]),
                1,
            ));
        }
        let lock: Self = serde_json::from_value(value).map_err(|error| unreadable(error.to_string(), 1))?;
        let is_sound = lock
            .platforms
            .iter()
            .all(|(platform, closure)| Platform::parse(platform).is_some() && closure.is_sound());
        if is_sound {
            Ok(lock)
        } else {
            Err(unreadable("a platform, name, version or checksum is malformed".into(), 1))
        }
    }

    /// Writes the lock with one package to a line, so that a diff shows what moved and nothing else.
    pub fn text(&self) -> String {
        fn write(value: &Value, depth: usize, is_package: bool) -> String {
            let Some(members) = value.as_object().filter(|members| !members.is_empty() && !is_package) else {
                return value.to_string();
            };
            let lines = members.iter().map(|(key, member)| {
                let is_package = depth >= 3 && member["version"].is_string();
                let indent = "  ".repeat(depth + 1);
                let member = write(member, depth + 1, is_package);
                format!("{indent}{}: {member}", json::compact(key))
            });
            format!("{{\n{}\n{}}}", lines.collect::<Vec<_>>().join(",\n"), "  ".repeat(depth))
        }
        write(&json::value(self), 0, false) + "\n"
    }

    /// What differs from an older lock.
    pub fn moves_since(&self, old: Option<&Self>) -> Vec<Move> {
        let before = old.map(Self::versions).unwrap_or_default();
        let after = self.versions();
        let either: BTreeMap<_, _> = before.iter().chain(&after).collect();
        let moved = either.into_keys().filter(|key| before.get(key) != after.get(key));
        moved
            .map(|key| Move {
                kind: key.0,
                name: key.1.clone(),
                from: before.get(key).cloned(),
                to: after.get(key).cloned(),
            })
            .collect()
    }

    /// All versions in the lock, by kind, name, and the place that tells two of one name apart.
    fn versions(&self) -> BTreeMap<(&'static str, String, String), String> {
        let images = std::iter::once(&self.base).chain(self.images.values());
        let mut versions: BTreeMap<_, _> = images
            .map(|image| (("image", image.reference.clone(), String::new()), image.digest.to_string()))
            .collect();
        for (platform, closure) in &self.platforms {
            versions.extend(closure.apt.iter().map(|(name, deb)| {
                (("apt", apt_name(name).to_owned(), format!("{platform}{name}")), deb.version.clone())
            }));
            versions.extend(closure.wheels().map(|(tool, name, wheel)| {
                (("pip", name.clone(), format!("{platform}{tool}")), wheel.version.clone())
            }));
            versions.extend(closure.conda.iter().map(|(name, archive)| {
                (
                    ("conda", name.clone(), platform.clone()),
                    format!("{}={}", archive.version, archive.build()),
                )
            }));
            for (entry, packages) in &closure.npm {
                let place = |path: &str| format!("{platform}{}{path}", split_npm(entry).0);
                versions.extend(packages.iter().map(|(path, package)| {
                    (
                        ("npm", npm_name(path, package).to_owned(), place(path)),
                        npm_version(package).to_owned(),
                    )
                }));
            }
        }
        versions
    }
}

impl PinnedImage {
    /// The reference for `FROM`.
    pub fn pinned(&self, written: &str) -> String {
        if self.is_local || written != self.reference || written.contains('@') {
            written.to_owned()
        } else {
            format!("{written}@{}", self.digest)
        }
    }
}

impl Closure {
    /// What is left once the packages with these names are let go.
    pub fn without(mut self, is_freed: impl Fn(&str) -> bool) -> Self {
        self.apt.retain(|name, _| !is_freed(apt_name(name)));
        self.pipx
            .values_mut()
            .chain([&mut self.pip])
            .for_each(|wheels| wheels.retain(|name, _| !is_freed(name)));
        self.conda.retain(|name, _| !is_freed(name));
        for packages in self.npm.values_mut() {
            let freed = packages.iter().filter(|(path, package)| is_freed(npm_name(path, package)));
            let freed: Vec<String> = freed.map(|(path, _)| format!("{path}/")).collect();
            packages.retain(|path, _| !freed.iter().any(|folder| format!("{path}/").starts_with(folder)));
        }
        self
    }

    /// Adds a parent's apt and Python packages, except those that this closure has itself or that `is_freed` lets go.
    pub fn on_top_of(mut self, below: &Self, is_freed: impl Fn(&str) -> bool) -> Self {
        let below = below.clone().without(is_freed);
        self.apt = below.apt.into_iter().chain(self.apt).collect();
        self.pip = below.pip.into_iter().chain(self.pip).collect();
        self
    }

    /// Every Python package, each with the pipx tool that it belongs to, if any, and its name.
    pub fn wheels(&self) -> impl Iterator<Item = (&str, &String, &Wheel)> {
        let lists = self.pipx.iter().map(|(tool, wheels)| (tool.as_str(), wheels)).chain([("", &self.pip)]);
        lists.flat_map(|(tool, wheels)| wheels.iter().map(move |(name, wheel)| (tool, name, wheel)))
    }

    /// Every npm package that is a download of its own, with its name.
    pub fn npm_downloads(&self) -> impl Iterator<Item = (&str, &Value)> {
        let packages = self.npm.values().flatten().filter(|(_, package)| is_npm_download(package));
        packages.map(|(path, package)| (npm_name(path, package), package))
    }

    /// These are read by a shell and by pip, line by line.
    fn is_sound(&self) -> bool {
        let is_word = |text: &str| {
            text.starts_with(char::is_alphanumeric)
                && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.:_~!".contains(c))
        };
        self.apt
            .iter()
            .all(|(name, deb)| is_word(name) && is_word(&deb.version) && is_sha256_hex(&deb.sha256))
            && self.conda.iter().all(|(name, Archive { version, url, sha256, .. })| {
                made_of(name, "-_.")
                    && is_word(version)
                    && is_relative(url)
                    && made_of(url, "+-._!/")
                    && url.starts_with(conda::CHANNEL)
                    && is_sha256_hex(sha256)
            })
            && self.wheels().all(|(_, name, wheel)| {
                *name == normalize_pip_name(name)
                    && [name, &wheel.version, &wheel.file].iter().all(|text| is_word(text))
                    && is_sha256_hex(&wheel.sha256)
            })
    }
}

/// A bundled package comes inside another's archive.
pub fn is_npm_download(package: &Value) -> bool {
    package["integrity"].is_string() && package["inBundle"] != true
}

pub fn npm_version(package: &Value) -> &str {
    package["version"].as_str().unwrap_or_default()
}

/// The name of a vendored npm package: its `integrity`, as a file may be called.
pub fn npm_file(package: &Value) -> String {
    let integrity = package["integrity"].as_str().unwrap_or_default().split(' ').next().unwrap_or_default();
    integrity.replace('+', "-").replace('/', "_").replace(['=', '.'], "")
}

fn npm_name<'a>(path: &'a str, package: &'a Value) -> &'a str {
    package["name"].as_str().or(path.rsplit("node_modules/").next()).unwrap_or(path)
}
