//! What a sandbox has changed in its workspace, as a list and as a patch.
//!
//! The guest names the paths that were touched. Their files before and after become two commits, which git compares.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use sandcast_core::host::{files, git};
use sandcast_core::support::{Result, json};
use serde::{Deserialize, Serialize};

use super::files::{Collector, Files, masked_path, write_inline};
use super::ignore::Repository;
use super::{Baseline, is_safe};
use crate::backend::{Guest, Touched};
use crate::sandbox::mask::Masker;
use crate::sandbox::{Secret, WORKSPACE};
use crate::store;

const LIST: &str = "changes.json";
const PATCH: &str = "changes.patch";

/// The changes at one moment. The patch is gone when this is dropped, unless it is kept.
pub struct Changes {
    pub list: Vec<Change>,
    /// The changed paths that held a secret, for which the changes have `***`.
    pub masked: Vec<String>,
    pub(super) after: Files,
    repository: Repository,
}

/// One file that was added, changed or deleted.
#[derive(Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub status: Status,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Added,
    Modified,
    Deleted,
}

impl Changes {
    /// Asks the guest what differs from the baseline, and makes a patch of it with the secrets masked.
    pub fn of(baseline: &Baseline, guest: &Guest, secrets: &[Secret]) -> Result<Self> {
        let mut touched = guest.changes(WORKSPACE)?;
        // A named sandbox may have made changes in an earlier container, of which this guest knows nothing.
        if let Some(run_folder) = baseline.folder.parent()
            && let Some((earlier, _)) = Self::of_ended_run(run_folder)?
        {
            touched.files.extend(earlier.into_iter().map(|change| change.path));
        }
        touched.files.retain(|path| is_safe(path));
        let mask = |path: &str| masked_path(path, &mut Masker::of_secrets(secrets));
        let before = replaced(&baseline.files, &touched, mask);

        let repository = Repository::new(&baseline.folder)?;
        let new: Vec<&String> = touched.files.iter().filter(|path| !before.contains(&mask(path))).collect();
        let ignored = repository.ignored(guest, &baseline.prefix, &new)?;
        let mut collector = Collector::new(tempfile::tempfile_in(&baseline.folder)?, secrets);
        collector
            .fetch(guest, &touched.files.into_iter().filter(|path| !ignored.contains(path)).collect())?;
        let masked = std::mem::take(&mut collector.masked);
        let after = collector.finish()?;

        let folder = &repository.0.path;
        import(
            folder,
            [
                ("before", &baseline.files, Vec::from_iter(&before)),
                ("after", &after, after.entries.keys().collect()),
            ],
        )?;
        let list = compare(folder, &baseline.prefix)?;
        let masked = list.iter().filter_map(|change| masked.get(&change.path).cloned()).collect();
        Ok(Self { list, masked, after, repository })
    }

    /// The path of the patch.
    pub fn patch(&self) -> PathBuf {
        self.repository.0.path.join(".git").join(PATCH)
    }

    /// Makes these the run's final changes.
    pub fn keep(&self, run_folder: &Path) -> Result<()> {
        fs_err::rename(self.patch(), run_folder.join(PATCH))?;
        files::write(&run_folder.join(LIST), json::compact(&self.list))
    }

    /// Gives a fork the changes that another sandbox has kept, if it has.
    pub fn copy_kept(run_folder: &Path, into: &Path) -> Result<()> {
        if fs_err::exists(run_folder.join(LIST))? {
            fs_err::copy(run_folder.join(PATCH), into.join(PATCH))?;
            fs_err::copy(run_folder.join(LIST), into.join(LIST))?;
        }
        Ok(())
    }

    /// The list and the patch that a run has kept, if it has.
    pub fn of_ended_run(run_folder: &Path) -> Result<Option<(Vec<Change>, PathBuf)>> {
        if !fs_err::exists(run_folder.join(LIST))? {
            return Ok(None);
        }
        Ok(Some((store::decode(&fs_err::read_to_string(run_folder.join(LIST))?)?, run_folder.join(PATCH))))
    }
}

/// The paths of the baseline that are gone, or that something else may stand in the place of.
fn replaced(baseline: &Files, touched: &Touched, mask: impl Fn(&str) -> String) -> BTreeSet<String> {
    let mut replaced = BTreeSet::new();
    for path in touched.files.iter().chain(&touched.removed) {
        let path = mask(path);
        replaced.extend(baseline.below(&path).cloned());
        replaced.insert(path);
    }
    replaced.extend(touched.folders.iter().map(|path| mask(path)));
    replaced.retain(|path| baseline.entries.contains_key(path));
    replaced
}

/// Makes a branch of each name, whose one commit has these of the files.
fn import(repository: &Path, commits: [(&str, &Files, Vec<&String>); 2]) -> Result<()> {
    let settings =
        ["-c", "pack.compression=0", "-c", "core.ignorecase=false", "-c", "fastimport.unpackLimit=0"];
    let arguments = [&settings[..], &["fast-import", "--quiet", "--depth=0", "--done"]].concat();
    git::tell(repository, &arguments, |stream| {
        for (name, files, paths) in commits {
            writeln!(stream, "commit refs/heads/{name}\ncommitter sandcast <> 0 +0000\ndata 0")?;
            for path in paths {
                let entry = &files.entries[path];
                write_inline(stream, path, entry.mode, files.open(entry))?;
            }
        }
        Ok(writeln!(stream, "done")?)
    })?;
    Ok(())
}

/// Writes the patch between the two commits, and gives its list.
fn compare(repository: &Path, prefix: &str) -> Result<Vec<Change>> {
    let diff = |options: &[&str]| {
        git::ask(
            repository,
            &[&["diff-tree", "-r", "--no-renames", "--no-ext-diff"], options, &["before", "after", "--"]]
                .concat(),
        )
    };
    let [old, new] = [format!("--src-prefix=a/{prefix}"), format!("--dst-prefix=b/{prefix}")];
    diff(&["--patch", "--binary", &old, &new, &format!("--output=.git/{PATCH}")])?;
    let listed = diff(&["-z", "--name-status"])?;
    let change = |&[letter, path]: &[&str; 2]| {
        let status = match letter {
            "A" => Status::Added,
            "D" => Status::Deleted,
            _ => Status::Modified,
        };
        Change { path: path.to_owned(), status }
    };
    Ok(Vec::from_iter(listed.split('\0')).as_chunks().0.iter().map(change).collect())
}
