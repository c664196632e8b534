//! Entries that cannot both hold, and entries that would change what a tail sets.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::requirement::{Requirement, apt_name, apt_package, normalize_pip_name};
use super::{Class, Format, Tail};
use crate::support::diagnostic::{Code, Diagnostic};

/// Entries that are alike in every way were folded into one before this.
pub fn among_entries(class: &Class) -> Vec<Diagnostic> {
    let manifest = &class.manifest;
    let mut claims: Vec<(String, String)> = Vec::new();
    let mut claim = |key: &str, things: Vec<Option<String>>| {
        let things = things.into_iter().enumerate();
        claims.extend(things.filter_map(|(index, thing)| Some((format!("{key}/{index}"), thing?))));
    };
    claim(
        "aptSources",
        each(&manifest.apt_sources, |source| Some(format!("the apt source `{}`", source.name))),
    );
    claim("apt", each(&manifest.apt, |entry| Some(format!("the apt package `{}`", apt_package(entry)))));
    claim("users", each(&manifest.users, |user| Some(format!("the user `{}`", user.name))));
    claim("users", each(&manifest.users, |user| Some(format!("uid {}", user.uid?))));
    claim("binaries", each(&manifest.binaries, |binary| Some(format!("the binary `{}`", binary.name))));
    claim("npm", each(&manifest.npm, |entry| Some(format!("the npm package `{}`", entry.name()))));
    claim(
        "pip",
        each(&manifest.pip, |spec| {
            Some(format!("the pip package `{}`", normalize_pip_name(Requirement::pip(spec).name()?)))
        }),
    );
    let exclusive = written_paths(class).into_iter().filter(|written| !written.merges);
    claims.extend(exclusive.map(|written| (written.entry, format!("the path `{}`", written.path.display()))));

    let mut first_claims = HashMap::new();
    let mut problems = Vec::new();
    for (entry, thing) in &claims {
        let first = *first_claims.entry(thing).or_insert(entry);
        if first != entry {
            let hint = format!("the other is at {}; keep one", class.locate(first));
            let problem = Diagnostic::new(Code::Conflict, format!("two entries conflict over {thing}"));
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
            refuse(
                &format!("users/{index}"),
                format!("makes the user `{name}` with uid {uid}"),
                "choose another name and uid",
            );
        }
    }
    for (entry, name) in manifest
        .entries()
        .iter()
        .filter(|(entry, _)| entry.starts_with("apt/") || entry.starts_with("binaries/"))
    {
        if let Some((package, reason)) = tail.banned.iter().find(|(package, _)| *package == apt_name(name)) {
            refuse(entry, format!("keeps `{package}` out of the image"), reason);
        }
    }
    let mut guarded = vec![PathBuf::from(Tail::GIT_CONFIG)];
    if tail.is_shared() {
        guarded.extend(["/etc/passwd", "/etc/shadow", "/etc/sudoers", "/etc/sudoers.d"].map(PathBuf::from));
        guarded.extend(tail.workers.iter().map(|(name, _)| Path::new("/home").join(name)));
    }
    for written in written_paths(class) {
        if let Some(path) = guarded.iter().find(|path| written.path.starts_with(path)) {
            refuse(&written.entry, format!("decides `{}`", path.display()), use_options);
        }
    }
    for (index, removed) in manifest.remove.iter().enumerate() {
        if let Some(path) = guarded.iter().find(|path| path.starts_with(removed)) {
            refuse(&format!("remove/{index}"), format!("decides `{}`", path.display()), use_options);
        }
    }
    problems
}

fn each<T>(items: &[T], thing: impl Fn(&T) -> Option<String>) -> Vec<Option<String>> {
    items.iter().map(thing).collect()
}

struct Written {
    entry: String,
    path: PathBuf,
    /// Whether it is a folder whose content joins what is there.
    merges: bool,
}

fn written_paths(class: &Class) -> Vec<Written> {
    let manifest = &class.manifest;
    let written = |entry: String, path: &str, merges| Written {
        entry,
        path: Path::new(path).components().collect(),
        merges,
    };
    let copies = manifest
        .copies
        .iter()
        .enumerate()
        .map(|(index, copy)| written(format!("copies/{index}"), &copy.path, copy.path.ends_with('/')));
    let binaries = manifest.binaries.iter().enumerate().filter(|(_, binary)| binary.format() != Format::Deb);
    let binaries = binaries.map(|(index, binary)| {
        written(format!("binaries/{index}"), &binary.path(), binary.is_whole_archive())
    });
    let files = manifest.files.iter().enumerate().map(|(index, file)| {
        let is_folder = class.copies_folder(file);
        written(format!("files/{index}"), &file.path, is_folder)
    });
    copies.chain(binaries).chain(files).collect()
}
