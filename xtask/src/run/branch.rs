//! `--branch`: a run's changes as one commit on top of the commit that it started from. Only objects and one new
//! reference are written, so the checkout and its index stay as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::changes::{Change, Files, quoted, write_entry};
use crate::host::{files, git};
use crate::image::Context;
use crate::oci::{paths, tree::File};
use crate::support::{Result, printable, problem, usage};

const NOBODY: &str = "sandcast <sandcast@localhost>";

#[derive(Serialize, Deserialize)]
pub struct Branch {
    pub name: String,
    top: PathBuf,
    /// The workspace, from there.
    workspace: String,
    /// Where the repository and each of its submodules stood, by its path from the top.
    heads: BTreeMap<String, Option<String>>,
    uncommitted: Vec<String>,
}

impl Branch {
    /// Before the run, so that nobody waits for it in vain.
    pub fn vet(name: &str, folder: &Path) -> Result<()> {
        let reference = format!("refs/heads/{name}");
        if git::top_of(folder).is_none() {
            Err(usage(
                format!("{} is in no git repository", folder.display()),
                "leave out `--branch`; `sandcast changes` gives a patch",
            ))
        } else if name.starts_with('-')
            || name == "HEAD"
            || git::ask(folder, &["check-ref-format", &reference]).is_err()
        {
            Err(usage(format!("{name:?} cannot be the name of a branch"), "use letters, digits, `-` and `/`"))
        } else {
            let own = git::ask(folder, &["branch", "--show-current"])?;
            let known = git::ask(folder, &["for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads"])?;
            match known
                .lines()
                .chain(own.lines())
                .find(|other| Path::new(other).starts_with(name) || Path::new(name).starts_with(other))
            {
                Some(other) => {
                    Err(usage(format!("there is a branch `{other}` already"), "choose a new name"))
                }
                None => Ok(()),
            }
        }
    }

    pub fn plan(name: &str, folder: &Path, listed: &BTreeSet<String>) -> Result<Self> {
        let top = git::top_of(folder).unwrap_or(folder.into());
        let workspace =
            paths::decode(folder.strip_prefix(&top).unwrap_or(folder).as_os_str().as_encoded_bytes());
        let folders = BTreeSet::from_iter(listed.iter().flat_map(|path| paths::ancestors(path).skip(1)));
        let nested = folders
            .into_iter()
            .map(|path| paths::clean(&format!("{workspace}/{path}")))
            .filter(|path| git::is_nested_repository(&top.join(files::os_path(path))));
        let head = |path: String| Ok((path.clone(), git::commit(&top.join(files::os_path(&path)), "HEAD")?));
        let heads = nested.chain([String::new()]).map(head).collect::<Result<_>>()?;
        Ok(Self {
            name: name.into(),
            uncommitted: git::changes(folder)?.unwrap_or_default(),
            top,
            workspace,
            heads,
        })
    }

    pub fn commit(&self, context: &Context, run: &str, changes: &[Change], files: &Files) -> Result<()> {
        let mut entries: BTreeMap<String, Entry> = changes
            .iter()
            .map(|Change { path, .. }| (paths::join(&self.workspace, path), Entry::File(files.get(path))))
            .collect();
        if let Some(path) =
            entries.keys().find(|path| self.uncommitted.iter().any(|own| Path::new(path).starts_with(own)))
        {
            let note = problem!(
                NotRestored,
                "the branch has {} whole, with what was not committed before the run",
                printable(path)
            );
            context.note(note.hint("`sandcast changes` has only the run's own part"));
        }
        // The deepest first, since a submodule's new commit is a change in the repository above it.
        for (path, head) in self.heads.iter().rev() {
            let start = if path.is_empty() { String::new() } else { format!("{path}/") };
            let own: Vec<_> = entries
                .extract_if(.., |inner, _| inner.starts_with(&start))
                .map(|(inner, entry)| (inner[start.len()..].to_owned(), entry))
                .collect();
            if !own.is_empty() {
                entries.insert(
                    path.clone(),
                    Entry::Submodule(self.write(
                        &self.top.join(files::os_path(path)),
                        head.as_deref(),
                        run,
                        own,
                    )?),
                );
            }
        }
        Ok(())
    }

    fn write(
        &self,
        repository: &Path,
        parent: Option<&str>,
        run: &str,
        mut entries: Vec<(String, Entry)>,
    ) -> Result<String> {
        Self::vet(&self.name, repository)?;
        let now = format!("{NOBODY} {} +0000", jiff::Timestamp::now().as_second());
        let author =
            git::ask(repository, &["-c", "user.useConfigOnly", "var", "GIT_COMMITTER_IDENT"]).unwrap_or(now);
        let (message, reference) =
            (format!("Take the changes of the run {run}\n"), format!("refs/heads/{}", self.name));
        // A file may take the place of a folder, so deletions go first.
        entries.sort_by_key(|(_, entry)| !matches!(entry, Entry::File(None)));
        git::tell(repository, &["fast-import", "--quiet", "--done"], |stream| {
            write!(
                stream,
                "commit {reference}\ncommitter {}\ndata {}\n{message}",
                author.trim(),
                message.len()
            )?;
            parent.iter().try_for_each(|parent| writeln!(stream, "from {parent}"))?;
            for (path, entry) in &entries {
                match entry {
                    Entry::File(file) => write_entry(stream, path, *file)?,
                    Entry::Submodule(commit) => writeln!(stream, "M 160000 {commit} {}", quoted(path))?,
                }
            }
            Ok(writeln!(stream, "done")?)
        })?;
        Ok(git::commit(repository, &reference)?.unwrap_or_default())
    }
}

enum Entry<'a> {
    File(Option<&'a File>),
    Submodule(String),
}
