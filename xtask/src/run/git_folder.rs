//! A worktree or a submodule keeps its git folder elsewhere, where a container cannot see it. So it gets one of its own.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::host::{files, git};
use crate::oci::paths;
use crate::support::{Result, json};

/// Of the shared folder, these are another checkout's.
const OF_OTHERS: [&str; 8] =
    ["HEAD", "index", "logs", "modules", "worktrees", "config", "commondir", "gitdir"];

#[derive(Default)]
pub struct Borrowed {
    /// Each path in the workspace, and where it is on this machine.
    pub files: Vec<(String, PathBuf)>,
    pub configs: Vec<(String, Vec<u8>)>,
}

/// Takes out of `copied` each `.git` file that would lead nowhere, and gives what goes in its place.
pub fn borrow(folder: &Path, copied: &mut Vec<String>) -> Result<Borrowed> {
    let mut borrowed = Borrowed::default();
    for path in copied.clone().into_iter().filter(|path| paths::split(path).1 == ".git") {
        let (file, inside) = (folder.join(files::os_path(&path)), paths::split(&path).0);
        let Some([own, shared]) = outside_folders(folder, &file)? else { continue };
        let mut found = BTreeMap::new();
        for (top, skipped) in [(&shared, &OF_OTHERS[..]), (&own, &OF_OTHERS[3..])] {
            for entry in files::walk(top, |entry| {
                entry.depth() == 1 && skipped.iter().any(|name| entry.file_name() == *name)
            })? {
                let rest = paths::decode(
                    entry.path().strip_prefix(top).unwrap_or(entry.path()).as_os_str().as_encoded_bytes(),
                );
                found.insert(paths::clean(&format!("{path}/{rest}")), entry.into_path());
            }
        }
        borrowed.files.extend(found);
        let place = json::compact(&format!("/{}", paths::clean(&format!("workspace/{inside}"))));
        let config = [
            fs_err::read(shared.join("config"))?,
            format!("\n[core]\nbare = false\nworktree = {place}\n").into_bytes(),
        ]
        .concat();
        borrowed.configs.push((format!("workspace/{path}/config"), config));
        copied.retain(|other| *other != path);
    }
    Ok(borrowed)
}

/// Only a folder that names this checkout in its turn. Otherwise a workspace could have any repository of the user's copied in.
fn outside_folders(folder: &Path, file: &Path) -> Result<Option<[PathBuf; 2]>> {
    let (Some(checkout), true) = (file.parent(), fs_err::symlink_metadata(file)?.is_file()) else {
        return Ok(None);
    };
    let follow = |from: &Path, text: &str| from.join(text.trim()).canonicalize().ok();
    let line = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let target = line(file).trim_start_matches("gitdir:").trim().to_owned();
    let Some(own) =
        follow(checkout, &target).filter(|own| target.starts_with('/') || !own.starts_with(folder))
    else {
        return Ok(None);
    };
    let shared = follow(&own, &line(&own.join("commondir"))).unwrap_or(own.clone());
    let is_worktree = follow(&own, &line(&own.join("gitdir"))).is_some_and(|named| named == file)
        && own.parent() == Some(&shared.join("worktrees"));
    let is_submodule = || {
        let named =
            git::ask(checkout, &["config", "--file", &own.join("config").to_string_lossy(), "core.worktree"]);
        shared == own && named.is_ok_and(|named| follow(&own, &named).is_some_and(|named| named == checkout))
    };
    Ok((is_worktree || is_submodule()).then_some([own, shared]))
}
