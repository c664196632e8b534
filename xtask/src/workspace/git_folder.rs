//! Making git work in a copy as it does in the folder.
//!
//! A checkout may keep its git folder, its objects or its settings elsewhere, where a sandbox cannot see them. The copy
//! then gets its own.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use sandcast_core::host::{Scratch, files, git};
use sandcast_core::oci::paths;
use sandcast_core::support::{Result, json};

use super::folder::paths_below;
use crate::sandbox::WORKSPACE;

/// In a shared git folder, these belong to the main checkout.
const OF_MAIN_CHECKOUT: [&str; 3] = ["HEAD", "index", "logs"];
/// These lead to other checkouts, or are written anew.
const NOT_BORROWED: [&str; 5] = ["modules", "worktrees", "config", "commondir", "gitdir"];
const ALTERNATES: &str = "objects/info/alternates";
/// The user's own settings that decide whether git takes a file for changed.
const INHERITED: [&str; 2] = ["autocrlf", "eol"];

/// What goes into a copy besides the folder's own files, each by its path in the workspace.
#[derive(Default)]
pub struct Borrowed {
    /// Each comes after the folders above it.
    pub files: BTreeMap<String, PathBuf>,
    pub texts: Vec<(String, Vec<u8>)>,
    /// Holds the packs that were made of borrowed objects.
    packs: Vec<Scratch>,
}

/// Where a checkout has its git folder, if that is outside the workspace.
pub struct GitFolders {
    pub own: PathBuf,
    /// The folder that all worktrees of the repository share. It is `own` for any other checkout.
    pub shared: PathBuf,
}

/// Takes out of `copied` what would lead nowhere in a sandbox, and gives what goes in its place.
pub fn borrow(folder: &Path, copied: &mut Vec<String>) -> Result<Borrowed> {
    let mut borrowed = Borrowed::default();
    let mut replaced = HashSet::new();
    let dot_gits: Vec<&String> = copied.iter().filter(|path| paths::split(path).1 == ".git").collect();
    let inherited = if dot_gits.is_empty() { String::new() } else { inherited_settings(folder) };
    for path in dot_gits {
        let dot_git = folder.join(files::os_path(path));
        let config_path = format!("{path}/config");
        let objects = if let Some(folders) = GitFolders::outside(folder, &dot_git) {
            borrowed.add_folder(path, &folders.shared, &[&OF_MAIN_CHECKOUT[..], &NOT_BORROWED].concat())?;
            borrowed.add_folder(path, &folders.own, &NOT_BORROWED)?;
            let inside = Path::new(WORKSPACE).join(paths::split(path).0);
            let config = [inherited.as_bytes(), &config_for(&folders, &inside)?].concat();
            borrowed.texts.push((config_path, config));
            replaced.insert(path.clone());
            folders.shared
        } else {
            if !inherited.is_empty()
                && let Some(config) = inner_config(folder, &dot_git)
            {
                let config_path = paths::decode(config.as_os_str().as_encoded_bytes());
                borrowed.texts.push((
                    config_path,
                    [inherited.as_bytes(), &fs_err::read(folder.join(config))?].concat(),
                ));
            }
            dot_git.clone()
        };
        if !objects.is_symlink() && objects.join(ALTERNATES).is_file() {
            borrowed.add_history(path, dot_git.parent().unwrap_or(folder))?;
            replaced.insert(format!("{path}/{ALTERNATES}"));
            borrowed.files.remove(&format!("{path}/{ALTERNATES}"));
        }
    }
    copied.retain(|path| !replaced.contains(path));
    Ok(borrowed)
}

impl Borrowed {
    fn add_folder(&mut self, path: &str, source: &Path, left_out: &[&str]) -> Result<()> {
        self.files.insert(path.to_owned(), source.to_owned());
        for name in files::names_in(source)?.into_iter().filter(|name| !left_out.contains(&name.as_str())) {
            let mut inner = vec![name.clone()];
            if !source.join(&name).is_symlink() {
                inner.extend(paths_below(source, &name)?);
            }
            self.files.extend(
                inner.iter().map(|inner| (format!("{path}/{inner}"), source.join(files::os_path(inner)))),
            );
        }
        Ok(())
    }

    /// Packs the checkout's history, which it borrows from another repository. The rest of that one stays behind.
    fn add_history(&mut self, path: &str, checkout: &Path) -> Result<()> {
        let scratch = Scratch::new()?;
        let mut tips = git::ask(checkout, &["for-each-ref", "--format=%(objectname)"])?;
        tips.extend(git::commit(checkout, "HEAD")?);
        git::pack_history(checkout, &tips, &scratch.path)?;
        self.add_folder(&format!("{path}/objects/pack"), &scratch.path, &[])?;
        self.packs.push(scratch);
        Ok(())
    }
}

impl GitFolders {
    /// Follows a `.git` that is a file or a link. The folder that it names must provably be this checkout's, or a
    /// workspace could have any repository of the user's put into a sandbox.
    pub fn outside(workspace: &Path, dot_git: &Path) -> Option<Self> {
        let checkout = dot_git.parent()?;
        let target = target_of(dot_git)?;
        let own = checkout.join(&target).canonicalize().ok()?;
        if target.is_relative() && own.starts_with(workspace) {
            return None;
        }
        let follow = |text: &str| own.join(text.trim()).canonicalize().ok();
        let named_in = |file: &str| follow(&std::fs::read_to_string(own.join(file)).ok()?);
        let shared = named_in("commondir").unwrap_or(own.clone());
        let is_proven = if shared != own {
            named_in("gitdir").as_deref() == Some(dot_git) && own.parent() == Some(&shared.join("worktrees"))
        } else {
            let config = own.join("config");
            match git::ask(&own, &["config", "--file", &config.to_string_lossy(), "core.worktree"]) {
                Ok(work_tree) => follow(&work_tree).as_deref() == Some(checkout),
                Err(_) => has_indexed(&own, checkout),
            }
        };
        if is_proven { Some(Self { own, shared }) } else { None }
    }
}

/// The path that a `.git` file or link names. `None` for a folder.
pub fn target_of(dot_git: &Path) -> Option<PathBuf> {
    if dot_git.is_symlink() {
        return std::fs::read_link(dot_git).ok();
    }
    if !dot_git.is_file() {
        return None;
    }
    Some(std::fs::read_to_string(dot_git).ok()?.strip_prefix("gitdir:")?.trim().into())
}

/// The repository's config, for a checkout that a sandbox has at `inside`.
pub fn config_for(folders: &GitFolders, inside: &Path) -> Result<Vec<u8>> {
    let place = json::compact(&inside.to_string_lossy());
    let own = format!("\n[core]\nbare = false\nworktree = {place}\n");
    Ok([fs_err::read(folders.shared.join("config"))?, own.into_bytes()].concat())
}

/// The config of a git folder that is copied with the workspace, by its path from there.
fn inner_config(workspace: &Path, dot_git: &Path) -> Option<PathBuf> {
    let own = match target_of(dot_git) {
        Some(target) => dot_git.parent()?.join(target),
        None => dot_git.to_owned(),
    };
    let config = own.join("config").canonicalize().ok()?;
    if !config.is_file() || own.join("config").is_symlink() {
        return None;
    }
    Some(config.strip_prefix(workspace).ok()?.to_owned())
}

/// Whether the git folder's index was made from this checkout's very files. That is all that ties the two together
/// after `git init --separate-git-dir`, and an archive cannot choose its files' inodes.
fn has_indexed(git_folder: &Path, checkout: &Path) -> bool {
    let [git_folder, work_tree] = [git_folder, checkout].map(Path::to_string_lossy);
    let arguments = ["--git-dir", &git_folder, "--work-tree", &work_tree, "ls-files", "--debug"];
    let listed = git::ask(checkout, &arguments).unwrap_or_default();
    let lines: Vec<&str> = listed.lines().collect();
    lines.as_chunks().0.iter().any(|[path, changed, _modified, inode, _owner, _size]| {
        checkout.join(path).symlink_metadata().is_ok_and(|about| {
            // The index has only the low half of the number.
            inode.ends_with(&format!("ino: {}", about.ino() as u32))
                && changed.contains(&format!(" {}:", about.ctime()))
        })
    })
}

/// The user's global settings of [`INHERITED`], as the start of a config. Where git cannot run, it has none.
fn inherited_settings(folder: &Path) -> String {
    let listed = git::ask(folder, &["config", "-z", "--list"]).unwrap_or_default();
    let mut section = String::new();
    for (key, value) in
        listed.split('\0').filter_map(|setting| setting.strip_prefix("core.")?.split_once('\n'))
    {
        if INHERITED.contains(&key) && value.chars().all(char::is_alphanumeric) {
            section += &format!("[core]\n{key} = {value}\n");
        }
    }
    section
}
