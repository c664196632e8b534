//! Entries that cannot both hold, and entries that would change what a tail sets.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::kinds::{Claim, Entry};
use super::requirement::apt_name;
use super::{Class, Kind, Tail};
use crate::support::{Code, Diagnostic, problem};

/// Entries that are alike in every way were folded into one before this.
pub fn among_entries(class: &Class) -> Vec<Diagnostic> {
    let mut first_claims = HashMap::new();
    let mut problems = Vec::new();
    for (entry, claim) in claims(class) {
        let thing = match claim {
            Claim::Name(name) => name,
            Claim::Path { merges: true, .. } => continue,
            Claim::Path { path, .. } => format!("the path `{}`", path.display()),
        };
        let first = *first_claims.entry(thing.clone()).or_insert(entry);
        if first != entry {
            let hint = format!("the other is at {}; keep one", class.locate(first));
            let problem = problem!(Conflict, "two entries conflict over {thing}");
            problems.push(problem.at(class.locate(entry)).hint(hint));
        }
    }
    problems
}

pub fn with_tail(class: &Class, tail: &Tail) -> Vec<Diagnostic> {
    let manifest = &class.manifest;
    let mut problems = Vec::new();
    let mut refuse = |entry: &str, what: String, hint: &str| {
        let message = format!("the `{}` tail {what}", tail.name);
        problems.push(Diagnostic::new(Code::TailConflict, message).at(class.locate(entry)).hint(hint));
    };
    let use_options = "no entry may change what a tail sets; the options of the class's `tail` can";

    for (name, _) in tail.env.iter().filter(|(name, _)| manifest.env.contains_key(*name)) {
        refuse(&format!("env/{name}"), format!("sets `{name}`"), use_options);
    }
    for (index, user) in manifest.users.iter().enumerate() {
        let taken =
            |(name, uid): &&(String, u32)| *name == user.name || [user.uid, user.gid].contains(&Some(*uid));
        if let Some((name, uid)) = tail.workers.iter().find(taken) {
            let hint = "choose another name and uid";
            refuse(&format!("users/{index}"), format!("makes the user `{name}` with uid {uid}"), hint);
        }
    }
    for (entry, name) in
        manifest.entries().filter(|(entry, _)| matches!(entry.kind, Kind::Apt | Kind::Binaries))
    {
        if let Some((package, reason)) = tail.banned.iter().find(|(package, _)| *package == apt_name(name)) {
            refuse(&entry.to_string(), format!("keeps `{package}` out of the image"), reason);
        }
    }
    let mut guarded = vec![PathBuf::from(Tail::GIT_CONFIG)];
    if tail.is_shared() {
        guarded.extend(["/etc/passwd", "/etc/shadow", "/etc/sudoers", "/etc/sudoers.d"].map(PathBuf::from));
        guarded.extend(tail.workers.iter().map(|(name, _)| Path::new("/home").join(name)));
    }
    for (entry, claim) in claims(class) {
        if let Claim::Path { path: written, .. } = claim
            && let Some(path) = guarded.iter().find(|path| written.starts_with(path))
        {
            refuse(&entry.to_string(), format!("decides `{}`", path.display()), use_options);
        }
    }
    for (index, removed) in manifest.remove.iter().enumerate() {
        if let Some(path) = guarded.iter().find(|path| path.starts_with(removed)) {
            refuse(&format!("remove/{index}"), format!("decides `{}`", path.display()), use_options);
        }
    }
    problems
}

fn claims(class: &Class) -> impl Iterator<Item = (Entry, Claim)> {
    Kind::ALL.iter().flat_map(move |&kind| {
        (kind.definition().claims)(class)
            .into_iter()
            .map(move |(index, claim)| (Entry { kind, index }, claim))
    })
}
