//! The files that only declare what an environment has: devcontainer.json, `.tool-versions` and `mise.toml`.

use std::sync::Arc;

use sandcast_core::manifest::kinds::conda;
use sandcast_core::manifest::{EnvValue, Foundation, Manifest, User};
use sandcast_core::support::document::{self, Data};
use sandcast_core::support::{Node, Result, Source, problem};
use serde_json::Value;

use super::import::{Fate, Imported};
use crate::run::clean_room::Files;
use crate::run::clean_room::toolchains::Toolchains;

const BASE: &str = "debian:12-slim";
const FEATURES: &str = "ghcr.io/devcontainers/features/";
/// Each Feature that is a toolchain, with what it installs when it is given no version.
const TOOLCHAINS: [(&str, &str); 5] =
    [("go", ""), ("java", ""), ("node", "22"), ("python", ""), ("rust", "")];
/// The part of `common-utils` that programs rely on.
const COMMON: [&str; 12] = [
    "ca-certificates",
    "curl",
    "git",
    "gnupg",
    "jq",
    "less",
    "openssh-client",
    "procps",
    "rsync",
    "sudo",
    "unzip",
    "wget",
];
/// What acts only once there is a container.
const LATER: [&str; 5] =
    ["onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand", "postAttachCommand"];
/// What is said of each container, with the flag that says the same.
const FLAGS: [(&str, &str); 2] = [("remoteEnv", "--env"), ("forwardPorts", "--publish")];

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Devcontainer,
    /// By the name under which [`Toolchains`] reads it.
    Versions(&'static str),
}

impl Format {
    /// The kind of file that has this name. A Dockerfile is none of them.
    pub fn of(file_name: &str) -> Option<Self> {
        match file_name {
            _ if file_name.ends_with("devcontainer.json") => Some(Self::Devcontainer),
            _ if file_name.ends_with(".tool-versions") => Some(Self::Versions(".tool-versions")),
            _ if file_name.contains("mise") && file_name.ends_with(".toml") => {
                Some(Self::Versions("mise.toml"))
            }
            _ => None,
        }
    }
}

/// A class with nothing in it yet.
pub fn on(image: &str) -> Imported {
    let manifest = Manifest { from: Foundation::Image(image.to_owned()), ..Manifest::default() };
    Imported { manifest, files: Default::default(), fates: Vec::new(), verdict: Default::default() }
}

/// What a version manager's file asks for, as `agent` reads it.
pub fn versions(name: &str, source: &Arc<Source>) -> Result<Imported> {
    let found = Toolchains::of(&Files { paths: &[name.to_owned()], read: &|_| Ok(source.clone()) })?;
    let mut imported = on(BASE);
    imported.manifest.apt = vec!["ca-certificates".into(), "git".into()];
    for (package, version) in found.wanted {
        let spec = format!("{package}{version}");
        let sign = if version.is_empty() { package } else { version.trim_start_matches('=') };
        let line = source.line_of(source.text.find(sign).unwrap_or(0));
        imported.fates.push(Fate {
            line,
            instruction: spec.clone(),
            became: vec!["conda".into()],
            reason: None,
        });
        imported.manifest.conda.push(spec);
    }
    for tool in found.unknown {
        let start = source.text.find(&tool).unwrap_or(0);
        imported.fates.push(Fate {
            line: source.line_of(start),
            instruction: tool.clone(),
            became: vec!["gap".into()],
            reason: None,
        });
        let gap = problem!(NotImported, "sandcast knows no package for the tool `{tool}`")
            .at(source.locate(start..start + tool.len()));
        imported.verdict.findings.push(gap.hint("add it with `sandcast add CLASS conda`, `apt` or `binary`"));
    }
    Ok(imported)
}

/// A parsed `devcontainer.json`.
pub struct Devcontainer(Node);

impl Devcontainer {
    pub fn parse(source: &Arc<Source>) -> Result<Self> {
        let own = Self(document::parse(source, &mut Vec::new())?);
        if own.image().is_none() && own.dockerfile().is_none() {
            let problem = problem!(MissingKey, "{} has neither `image` nor `build.dockerfile`", source.name)
                .at(source.locate(0..0));
            return Err(problem.hint("for Docker Compose, import the Dockerfile of its service").invalid());
        }
        Ok(own)
    }

    /// The image that it names.
    pub fn image(&self) -> Option<&str> {
        self.text("image")
    }

    /// The Dockerfile and its context, relative to this file's folder.
    pub fn dockerfile(&self) -> Option<(&str, &str)> {
        Some((
            self.text("build/dockerfile").or(self.text("dockerFile"))?,
            self.text("build/context").or(self.text("context")).unwrap_or("."),
        ))
    }

    /// Adds its Features and settings to what its image or Dockerfile has become.
    pub fn add_to(&self, imported: &mut Imported) {
        for (id, options) in members(self.0.get("features")) {
            let became = feature(&mut imported.manifest, id, &options.to_value());
            record(imported, options, id, became.unwrap_or("gap"));
            if became.is_none() {
                let gap = problem!(NotImported, "the Feature {id} has no entry that stands for it")
                    .at(options.span.locate());
                imported.verdict.findings.push(gap.hint("add what it installs with `sandcast add`"));
            }
        }
        for (name, value) in members(self.0.get("containerEnv")) {
            match value.as_str().and_then(|text| variable(name, text)) {
                Some(entry) => {
                    imported.manifest.env.insert(name.to_owned(), entry);
                    record(imported, value, name, "env");
                }
                None => leave_out(
                    imported,
                    value,
                    name,
                    "its value is not known until the container starts",
                    "give it to `run` or `sandbox create` with `--env`",
                ),
            }
        }
        if let Some(user) = self.0.get("remoteUser").or(self.0.get("containerUser")) {
            imported.manifest.config.user = user.as_str().map(str::to_owned);
            record(imported, user, "the user", "config");
        }
        for (name, value) in members(self.0.at("build/args")) {
            record(imported, value, name, "gap");
            let gap = problem!(NotImported, "the build argument {name} has its Dockerfile's default here")
                .at(value.span.locate());
            imported.verdict.findings.push(gap.hint("write its value into the manifest"));
        }
        for (key, command) in LATER.into_iter().filter_map(|key| Some((key, self.0.get(key)?))) {
            leave_out(
                imported,
                command,
                key,
                "it runs in the container, with the workspace",
                "make it the `setup` or one of the `services` under `[classes.CLASS.run]` in deploy/images.toml",
            );
        }
        for (key, flag) in FLAGS {
            if let Some(node) = self.0.get(key) {
                let hint = format!("give it to `run` or `sandbox create` with `{flag}`");
                leave_out(imported, node, key, "it is no part of an image", &hint);
            }
        }
    }

    fn text(&self, path: &str) -> Option<&str> {
        self.0.at(path)?.as_str()
    }
}

/// A variable of `containerEnv` as an entry. It may extend its own earlier value, and names no other.
fn variable(name: &str, text: &str) -> Option<EnvValue> {
    let Some((before, after)) = text.split_once(&format!("${{containerEnv:{name}}}")) else {
        return if text.contains("${") { None } else { Some(EnvValue::Literal(text.to_owned())) };
    };
    let prepend = if before.is_empty() { None } else { Some(before.strip_suffix(':')?.to_owned()) };
    let append = if after.is_empty() { None } else { Some(after.strip_prefix(':')?.to_owned()) };
    let is_plain = !before.contains("${") && !after.contains("${") && (prepend.is_some() || append.is_some());
    if is_plain { Some(EnvValue::Extend { prepend, append }) } else { None }
}

/// Gives the key that the Feature has become, unless it is not known.
fn feature(manifest: &mut Manifest, id: &str, options: &Value) -> Option<&'static str> {
    let own = if id.contains('/') { id.strip_prefix(FEATURES)? } else { id };
    let name = own.split([':', '@']).next()?;
    let is_on = |key: &str| options[key] == true || options[key] == "true";
    let mut apt = |packages: &[&str]| {
        let new = Vec::from_iter(
            packages.iter().map(|name| (*name).to_owned()).filter(|name| !manifest.apt.contains(name)),
        );
        manifest.apt.extend(new);
    };
    let mut packages = Vec::new();
    let version = options.as_str().or(options["version"].as_str()).unwrap_or_default();
    match name {
        _ if version == "none" => return Some("nothing"),
        "git" => apt(&["git"]),
        "python" if ["os-provided", "system"].contains(&version) => {
            apt(&["python3", "python3-pip", "python3-venv"])
        }
        "github-cli" => packages.push(with_version("gh", version)),
        "common-utils" => {
            apt(&COMMON);
            let number = |key: &str| {
                options[key].as_str().map_or(options[key].to_string(), str::to_owned).parse().ok()
            };
            // Left to itself, it keeps the user that the image has.
            if let Some(user) =
                options["username"].as_str().filter(|user| !["automatic", "none", "root"].contains(user))
            {
                manifest.users.push(User {
                    name: user.to_owned(),
                    uid: number("userUid"),
                    gid: number("userGid"),
                    ..User::default()
                });
            }
        }
        _ => {
            let (_, usual) = TOOLCHAINS.iter().find(|(tool, _)| *tool == name)?;
            let mut wanted = Toolchains::default();
            wanted.add(name, if ["", "lts"].contains(&version) { usual } else { version });
            packages
                .extend(wanted.wanted.into_iter().map(|(package, version)| format!("{package}{version}")));
            for (option, package) in [("installMaven", "maven"), ("installGradle", "gradle")] {
                if is_on(option) {
                    packages.push(package.to_owned());
                }
            }
        }
    }
    let key = if packages.is_empty() { "apt" } else { "conda" };
    manifest.conda.retain(|spec| packages.iter().all(|new| conda::name(new) != conda::name(spec)));
    manifest.conda.extend(packages);
    Some(key)
}

fn with_version(package: &str, version: &str) -> String {
    if version.starts_with(|c: char| c.is_ascii_digit()) {
        format!("{package}={version}")
    } else {
        package.to_owned()
    }
}

fn members(table: Option<&Node>) -> Vec<(&str, &Node)> {
    match table.map(|node| &node.data) {
        Some(Data::Table(table)) => table.iter().map(|(key, (_, value))| (key.as_str(), value)).collect(),
        _ => Vec::new(),
    }
}

fn record(imported: &mut Imported, node: &Node, what: &str, became: &str) {
    imported.fates.push(Fate {
        line: node.span.locate().line,
        instruction: what.to_owned(),
        became: vec![became.to_owned()],
        reason: None,
    });
}

fn leave_out(imported: &mut Imported, node: &Node, what: &str, why: &str, hint: &str) {
    record(imported, node, what, "left out");
    imported
        .verdict
        .notes
        .push(problem!(NotImported, "left out: {what}, since {why}").at(node.span.locate()).hint(hint));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_extends_only_itself() {
        let extended = EnvValue::Extend { prepend: None, append: Some("/opt/x".into()) };
        assert_eq!(variable("PATH", "${containerEnv:PATH}:/opt/x"), Some(extended));
        for unknown in ["${containerEnv:HOME}/bin", "${localEnv:PATH}", "${containerEnv:PATH}:${localEnv:A}"]
        {
            assert_eq!(variable("PATH", unknown), None, "{unknown}");
        }
    }
}
