//! The workspace as the command found it. It is kept in the run's folder, so that a later call can finish the run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sandcast_core::host::files;
use sandcast_core::support::{Result, json};
use sandcast_images::image::Context;
use serde::{Deserialize, Serialize};

use super::files::{Collector, Entry, Files};
use super::folder::{paths_below, prefix_of};
use super::ignore::{self, Repository};
use super::{Branch, Copy, is_safe, upload};
use crate::backend::Guest;
use crate::sandbox::{Secret, WORKSPACE};
use crate::store;

const FOLDER: &str = "baseline";
const PLAN: &str = "plan.json";
const CONTENT: &str = "content";

/// A workspace as it was copied in, against which its changes are found.
pub struct Baseline {
    pub(super) folder: PathBuf,
    pub(super) files: Files,
    /// The workspace's path from the top of its repository, where `git apply` counts from.
    pub(super) prefix: String,
    pub branch: Option<Branch>,
}

#[derive(Serialize, Deserialize)]
struct Plan {
    entries: BTreeMap<String, Entry>,
    prefix: String,
    branch: Option<Branch>,
}

impl Baseline {
    /// Whether git can say which of the files count, without which there is no baseline.
    pub fn can_be_taken(copy: &Copy) -> Result<()> {
        copy.unignored.as_ref().map(drop).map_err(Clone::clone)
    }

    /// Copies the workspace in, and keeps what was copied. Gives what [`upload`] gives.
    pub fn of_copy(
        context: &Context,
        run_folder: &Path,
        guest: &Guest,
        copy: &Copy,
        secrets: &[Secret],
        branch: Option<Branch>,
    ) -> Result<Vec<String>> {
        let folder = run_folder.join(FOLDER);
        let mut collector = begin(&folder, secrets)?;
        ignore::keep_outer_rules(&copy.folder, &folder)?;
        let exposed = upload(context, guest, copy, secrets, Some(&mut collector))?;
        save(&folder, collector, prefix_of(&copy.folder), branch)?;
        guest.index(WORKSPACE)?;
        Ok(exposed)
    }

    /// Keeps the workspace that the sandbox has from its snapshot. `origin` is the folder that it once came from.
    pub fn of_snapshot(
        run_folder: &Path,
        guest: &Guest,
        origin: Option<&Path>,
        secrets: &[Secret],
    ) -> Result<()> {
        let folder = run_folder.join(FOLDER);
        let mut collector = begin(&folder, secrets)?;
        if let Some(origin) = origin {
            ignore::keep_outer_rules(origin, &folder)?;
        }
        let prefix = origin.map(prefix_of).unwrap_or_default();
        let mut paths: BTreeSet<String> =
            guest.changes(WORKSPACE)?.files.into_iter().filter(|path| is_safe(path)).collect();
        let ignored = Repository::new(&folder)?.ignored(guest, &prefix, &Vec::from_iter(&paths))?;
        paths.retain(|path| !ignored.contains(path));
        collector.fetch(guest, &paths)?;
        save(&folder, collector, prefix, None)?;
        guest.index(WORKSPACE)
    }

    /// Opens the baseline in a run's folder.
    pub fn load(run_folder: &Path) -> Result<Self> {
        let folder = run_folder.join(FOLDER);
        let Plan { entries, prefix, branch } = store::decode(&fs_err::read_to_string(folder.join(PLAN))?)?;
        let files = Files { entries, content: fs_err::File::open(folder.join(CONTENT))?.into() };
        Ok(Self { folder, files, prefix, branch })
    }

    /// Has new files of these patterns count as ignored.
    pub fn ignore(run_folder: &Path, patterns: &[String]) -> Result<()> {
        ignore::add_outer_rules(&run_folder.join(FOLDER), patterns)
    }

    /// Gives a fork this baseline too. No file of a baseline ever changes, so the two share them.
    pub fn share(run_folder: &Path, into: &Path) -> Result<()> {
        let [from, to] = [run_folder, into].map(|folder| folder.join(FOLDER));
        let mut paths = vec![PLAN.to_owned(), CONTENT.to_owned()];
        paths.extend(paths_below(&from, ignore::OUTER_RULES)?);
        for path in paths.iter().map(|path| files::os_path(path)) {
            if from.join(&path).is_file() {
                fs_err::create_dir_all(to.join(&path).parent().unwrap_or(&to))?;
                fs_err::hard_link(from.join(&path), to.join(&path))?;
            }
        }
        Ok(())
    }

    /// Deletes the run's baseline, if it has one.
    pub fn discard(run_folder: &Path) -> Result<()> {
        let folder = run_folder.join(FOLDER);
        if fs_err::exists(&folder)? {
            fs_err::remove_dir_all(folder)?;
        }
        Ok(())
    }
}

fn begin(folder: &Path, secrets: &[Secret]) -> Result<Collector> {
    fs_err::create_dir_all(folder)?;
    Ok(Collector::new(fs_err::File::create(folder.join(CONTENT))?.into(), secrets))
}

fn save(folder: &Path, collector: Collector, prefix: String, branch: Option<Branch>) -> Result<()> {
    let plan = Plan { entries: collector.finish()?.entries, prefix, branch };
    files::write(&folder.join(PLAN), json::compact(&plan))
}
