//! The changes that no package's version explains, with the riskiest first.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::inventory::footprint::{Footprint, Trace};

/// Words in a variable's name that show it to decide whom an image trusts, or which code it runs.
const GUARDING_VARIABLES: [&str; 16] = [
    "CA_",
    "CERT",
    "INDEX",
    "INSECURE",
    "LD_",
    "NODE_OPTIONS",
    "PATH",
    "PROXY",
    "REGISTRY",
    "SSL",
    "STARTUP",
    "SUMDB",
    "TLS",
    "TRUST",
    "VERIFY",
    "_ENV",
];
/// Parts of a path that show the same.
const GUARDING_PATHS: [&str; 15] = [
    "/apt/",
    "/cron",
    "/ld.so",
    "/pam.d/",
    "/profile",
    "/shadow",
    "/ssh",
    "/ssl/",
    "/sudoers",
    "certificates",
    "customize.py",
    "gitconfig",
    "pip.conf",
    ".pth",
    ".ssh",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Risk {
    High,
    Medium,
    Low,
}

#[derive(Debug, Clone, Serialize)]
pub struct Setting {
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
    pub risk: Risk,
}

#[derive(Debug, Clone, Serialize)]
pub struct FileChange {
    /// Or a package, of whose files one has changed, and it is not known which.
    pub path: String,
    /// `added`, `removed` or `changed`.
    pub change: &'static str,
    /// Its mode and owner, and what else stands out.
    pub detail: String,
    pub risk: Risk,
}

pub fn settings(old: &Footprint, new: &Footprint) -> Vec<Setting> {
    let mut changes = Vec::new();
    for key in BTreeSet::from_iter(old.settings.keys().chain(new.settings.keys())) {
        let before = old.settings.get(key).cloned();
        let after = new.settings.get(key).cloned();
        let value = after.as_deref().unwrap_or_default();
        let risk = match key.split_once('.').unwrap_or((key, "")) {
            _ if before == after => continue,
            ("user" | "entrypoint" | "onbuild", _) => Risk::High,
            ("env", name) if GUARDING_VARIABLES.iter().any(|word| name.to_uppercase().contains(word)) => {
                Risk::High
            }
            ("users", _) if value.starts_with("uid 0,") || value.ends_with("password here") => Risk::High,
            ("groups", _) if value.contains("with") => Risk::High,
            ("labels" | "groups", _) => Risk::Low,
            _ => Risk::Medium,
        };
        changes.push(Setting { key: key.clone(), before, after, risk });
    }
    changes.sort_by_key(|change| change.risk);
    changes
}

pub fn files(old: &Footprint, new: &Footprint) -> Vec<FileChange> {
    let mut changes = Vec::new();
    for path in BTreeSet::from_iter(old.files.keys().chain(new.files.keys())) {
        changes.extend(file(path, old.files.get(path), new.files.get(path), [old, new]));
    }
    for (package, sum) in &new.packages {
        let is_named = |footprint: &Footprint| {
            changes.iter().any(|change| {
                footprint.files.get(&change.path).is_some_and(|trace| trace.package.as_ref() == Some(package))
            })
        };
        if old.packages.get(package).is_some_and(|before| before != sum) && !is_named(old) && !is_named(new) {
            let detail = "its files differ, though its version does not".to_owned();
            changes.push(FileChange { path: package.clone(), change: "changed", detail, risk: Risk::High });
        }
    }
    changes.sort_by_key(|change| change.risk);
    changes
}

fn file(
    path: &str,
    before: Option<&Trace>,
    after: Option<&Trace>,
    [old, new]: [&Footprint; 2],
) -> Option<FileChange> {
    // A file that leaves the list, or enters it, while its package stays has only become plain or special.
    let stays = |trace: &Trace, other: &Footprint| {
        trace.package.as_ref().is_some_and(|package| other.packages.contains_key(package))
    };
    let (change, trace) = match (before, after) {
        (Some(before), Some(after)) if before.mark == after.mark => return None,
        (Some(before), Some(after)) if is_only_upgraded(before, after) => return None,
        (Some(_), Some(after)) => ("changed", after),
        (None, Some(after)) => (if stays(after, old) { "changed" } else { "added" }, after),
        (Some(before), None) if stays(before, new) => {
            let detail = "no longer special or altered".to_owned();
            return Some(FileChange { path: path.to_owned(), change: "changed", detail, risk: Risk::Low });
        }
        (Some(before), None) => ("removed", before),
        (None, None) => return None,
    };
    let Trace { mark, package, altered } = trace;
    let rights = mark.rights();
    let is_link = mark.content.starts_with("->");
    let is_guarding =
        !is_link && (path.ends_with("rc") || GUARDING_PATHS.iter().any(|part| path.contains(part)));
    let risk = match change {
        "removed" if !is_guarding => Risk::Low,
        _ if !rights.is_empty() || *altered || is_guarding => Risk::High,
        _ if !is_link && !mark.content.is_empty() && mark.mode & 0o111 != 0 => Risk::Medium,
        _ if is_link && change == "changed" => Risk::Medium,
        _ => Risk::Low,
    };
    let shown =
        |trace: &Trace| format!("{:04o} {}:{}", trace.mark.mode, trace.mark.owner.0, trace.mark.owner.1);
    let mut details = vec![match before.map(shown).filter(|earlier| *earlier != shown(trace)) {
        _ if is_link => mark.content.clone(),
        Some(earlier) => format!("{earlier} -> {}", shown(trace)),
        None => shown(trace),
    }];
    details.extend(rights.into_iter().map(str::to_owned));
    if is_guarding {
        details.push("says what is trusted or run".to_owned());
    }
    details.extend(
        package.iter().map(|package| format!("{} {package}", if *altered { "differs from" } else { "of" })),
    );
    Some(FileChange { path: path.to_owned(), change, detail: details.join(", "), risk })
}

/// Whether a special file is as its package's new version ships it, with the rights that it had.
fn is_only_upgraded(before: &Trace, after: &Trace) -> bool {
    let rights = |trace: &Trace| (trace.mark.mode, trace.mark.owner, trace.mark.capable);
    before.package.is_some()
        && after.package.is_some()
        && before.package != after.package
        && !after.altered
        && rights(before) == rights(after)
}
