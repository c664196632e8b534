//! `--branch`: a run's changes as one commit on top of the commit that it started from. Only objects and one new
//! reference are written, so the checkout and its index stay as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use sandcast_core::host::git::View;
use sandcast_core::host::{files, git};
use sandcast_core::oci::paths;
use sandcast_core::support::{Result, printable, problem, usage};
use sandcast_images::image::Context;
use serde::{Deserialize, Serialize};

use super::commit::{Commit, Edit};
use super::folder::{paths_below, prefix_of};
use super::{Changes, Copy};

/// A branch that is to be made.
#[derive(Serialize, Deserialize)]
pub struct Branch {
    pub name: String,
    top: PathBuf,
    /// The workspace's path from the top: empty, or with a last slash.
    prefix: String,
    /// Where the repository and each of its submodules stood, by its path from the top.
    heads: BTreeMap<String, Option<String>>,
    uncommitted: Vec<String>,
}

impl Branch {
    /// Checks before the run that the branch can be made, so that nobody waits for it in vain.
    pub fn plan(name: &str, copy: &Copy, uncommitted: Vec<String>) -> Result<Self> {
        let top = check_new(name, &copy.folder)?;
        let prefix = prefix_of(&copy.folder);
        let mut heads = BTreeMap::from([(String::new(), git::commit(&top, "HEAD")?)]);
        let folders: BTreeSet<&str> = copy.paths.iter().map(|path| paths::split(path).0).collect();
        for folder in folders.into_iter().filter(|folder| !folder.is_empty() && super::is_safe(folder)) {
            let place = copy.folder.join(files::os_path(folder));
            if git::is_nested_repository(&place) {
                heads.insert(format!("{prefix}{folder}"), git::commit(&place, "HEAD")?);
            }
        }
        Ok(Self { name: name.into(), top, prefix, heads, uncommitted })
    }

    /// Makes the branch, also in each submodule that has changes, and gives its commit.
    pub fn commit(&self, context: &Context, run: &str, changes: &Changes) -> Result<String> {
        let mut edits = BTreeMap::new();
        for change in &changes.list {
            let edit = changes.after.entries.get(&change.path).map_or(Edit::Delete, Edit::File);
            edits.insert(format!("{}{}", self.prefix, change.path), edit);
        }
        let was_uncommitted =
            |path: &&String| self.uncommitted.iter().any(|own| Path::new(path).starts_with(own));
        if let Some(path) = edits.keys().find(was_uncommitted) {
            let note = problem!(
                NotRestored: "uncommitted",
                "the branch has {} whole, with what was not committed before the run",
                printable(path)
            );
            context.note(note.hint("`sandcast changes` has only the run's own part"));
        }
        let message = format!("Take the changes of the run {run}\n");
        let mut commit = String::new();
        // The deepest comes first, since a submodule's new commit is a change in the repository above it.
        for (path, head) in self.heads.iter().rev() {
            let start = if path.is_empty() { String::new() } else { format!("{path}/") };
            let own = edits.extract_if(.., |inner, _| inner.starts_with(&start));
            let own: Vec<(String, Edit)> =
                own.map(|(inner, edit)| (inner[start.len()..].to_owned(), edit)).collect();
            if !own.is_empty() {
                let repository = self.top.join(files::os_path(path));
                refuse_links(&repository, &format!("refs/heads/{}", self.name))?;
                let parent = head.as_deref();
                let planned =
                    Commit { parent, base: parent, message: &message, edits: own, files: &changes.after };
                commit = planned.write(context, &repository, &View::without_files(&repository)?)?;
                commit = create(&repository, &self.name, commit)?;
                edits.insert(path.clone(), Edit::Submodule(commit.clone()));
            }
        }
        Ok(commit)
    }
}

/// Checks that the folder's repository can get a branch of this name, and gives its top.
pub(super) fn check_new(name: &str, folder: &Path) -> Result<PathBuf> {
    let Some(top) = git::top_of(folder) else {
        let message = format!("{} is in no git repository", folder.display());
        return Err(usage(message, "leave out `--branch`; `sandcast changes` gives a patch"));
    };
    let reference = format!("refs/heads/{name}");
    let is_well_formed = git::ask(&top, &["check-ref-format", &reference]).is_ok();
    if name.starts_with('-') || name == "HEAD" || !is_well_formed {
        return Err(usage(
            format!("{name:?} cannot be the name of a branch"),
            "use letters, digits, `-` and `/`",
        ));
    }
    refuse_if_taken(&top, name)?;
    refuse_links(&top, &reference)?;
    Ok(top)
}

/// Points a new branch at the commit. A branch that an earlier try at the same commit made will do too.
fn create(repository: &Path, name: &str, commit: String) -> Result<String> {
    let reference = format!("refs/heads/{name}");
    if let Some(existing) = git::commit(repository, &reference)?
        && without_signatures(repository, &existing)? == without_signatures(repository, &commit)?
    {
        return Ok(existing);
    }
    refuse_if_taken(repository, name)?;
    // The empty old value has git refuse if somebody else was quicker still.
    git::ask(repository, &["update-ref", "--no-deref", &reference, &commit, ""])?;
    Ok(commit)
}

/// A commit without the lines that have its time.
fn without_signatures(repository: &Path, commit: &str) -> Result<Vec<String>> {
    let text = git::ask(repository, &["cat-file", "commit", commit])?;
    let lines = text.lines().filter(|line| !line.starts_with("author ") && !line.starts_with("committer "));
    Ok(lines.map(str::to_owned).collect())
}

fn refuse_if_taken(repository: &Path, name: &str) -> Result<()> {
    let current = git::ask(repository, &["branch", "--show-current"])?;
    let known = git::ask(repository, &["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"])?;
    let clashes = |other: &&str| Path::new(other).starts_with(name) || Path::new(name).starts_with(other);
    match known.lines().chain(current.lines()).find(clashes) {
        Some(other) => {
            let hint = "choose a new name; the new branch starts at the commit that you have checked out";
            Err(usage(format!("there is a branch `{other}` already"), hint))
        }
        None => Ok(()),
    }
}

/// Refuses a repository in which writing the reference would go through a link, to a place of the workspace's choosing.
pub(super) fn refuse_links(repository: &Path, reference: &str) -> Result<()> {
    let [_, shared] = git::folders(repository)?;
    let named = [reference.to_owned(), format!("logs/{reference}"), "objects".into(), "lfs".into()];
    let mut written: Vec<String> =
        named.iter().flat_map(|path| paths::ancestors(path)).map(str::to_owned).collect();
    written.extend(files::names_in(&shared.join("objects"))?.iter().map(|name| format!("objects/{name}")));
    written.extend(paths_below(&shared, "lfs")?);
    written.extend(paths_below(&shared, "reftable")?);
    written.push("reftable".into());
    match written.iter().find(|path| !path.is_empty() && shared.join(files::os_path(path)).is_symlink()) {
        Some(link) => {
            let message = format!(
                "{} is a link, which making the branch would write through",
                shared.join(link).display()
            );
            Err(usage(
                printable(&message),
                "replace the link; without `--branch`, `sandcast changes` gives a patch",
            ))
        }
        None => Ok(()),
    }
}
