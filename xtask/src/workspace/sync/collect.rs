//! Taking a sandbox's work as one commit: its own commits, and one more of what it has not committed.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use sandcast_core::support::{Result, printable, problem};

use super::Sync;
use super::inside::Inside;
use crate::sandbox::Secret;
use crate::sandbox::mask::Masker;
use crate::workspace::commit::{Commit, Edit};
use crate::workspace::files::Collector;
use crate::workspace::ignore::Repository;
use crate::workspace::{Baseline, Changes, is_safe};

/// The most that the new commits of one sync may weigh, packed.
const MAX_PACK_BYTES: u64 = 2_000_000_000;

impl Sync<'_> {
    /// Gives a commit with the sandbox's files of this moment, which follows from the work of the last sync.
    pub(super) fn collect(
        &self,
        inside: &Inside,
        head: Option<&str>,
        baseline: &Baseline,
        secrets: &[Secret],
    ) -> Result<String> {
        let earlier = &self.link.work;
        let head = head.unwrap_or(earlier);
        if !self.history.has(head)? {
            self.fetch(inside, head)?;
            self.refuse_secrets(head, secrets)?;
        }
        let work = self.commit_the_rest(inside, head, baseline, secrets)?;
        if self.history.contains(&work, earlier)? || !self.history.has(earlier)? {
            return Ok(work);
        }
        // The sandbox has amended, reset or rebased what is on the branch already.
        let mut parents = vec![earlier.as_str()];
        if !self.history.contains(earlier, &work)? {
            parents.push(&work);
        }
        let tree = self.history.tree_of(&work)?;
        if parents.len() == 1 && tree == self.history.tree_of(earlier)? {
            return Ok(earlier.clone());
        }
        self.history.write_commit(
            &tree,
            &parents,
            &format!("Follow the rewritten history of the sandbox {}", self.name),
        )
    }

    /// Brings the sandbox's commits into the quarantine. git checks each object as it does in a strict fetch.
    fn fetch(&self, inside: &Inside, head: &str) -> Result<()> {
        let mut wanted = format!("{head}\n");
        for known in [&self.link.work, &self.link.base] {
            if self.history.has(known)? && inside.has_commit(known)? {
                wanted += &format!("^{known}\n");
            }
        }
        let limit = format!("--max-input-size={MAX_PACK_BYTES}");
        let taken = self.history.view.tell(&["index-pack", "--stdin", "--strict", &limit], |pack| {
            let mut pack = Bounded { inner: pack, left: MAX_PACK_BYTES };
            inside.git(&["pack-objects", "--quiet", "--revs", "--stdout"], wanted.as_bytes(), &mut pack)
        });
        let refuse = |cause: String| {
            let problem = problem!(NotSynced, "the sandbox's commits are not sound, so none was taken")
                .because(printable(&cause));
            problem.hint(self.undo_hint()).refused()
        };
        taken.map_err(|failure| refuse(failure.to_string()))?;
        if !self.history.has(head)? {
            return Err(refuse("they lack the one that is checked out".into()));
        }
        Ok(())
    }

    /// Refuses commits with a secret's value in any file, name or message. Masking it would make them other commits.
    fn refuse_secrets(&self, head: &str, secrets: &[Secret]) -> Result<()> {
        if secrets.is_empty() {
            return Ok(());
        }
        let new_finder = |secret| Masker::of_secrets(std::slice::from_ref(secret));
        self.history.read_objects(&self.history.new_objects(head)?, |_, content| {
            let mut finders = Finders(secrets.iter().map(new_finder).collect());
            io::copy(content, &mut finders)?;
            for (secret, mut finder) in secrets.iter().zip(finders.0) {
                finder.finish();
                if finder.has_matched() {
                    let problem = problem!(
                        SecretFound,
                        "nothing was synced: a commit in the sandbox holds the value of `{}`",
                        secret.name
                    );
                    return Err(problem.hint(self.undo_hint()).refused());
                }
            }
            Ok(())
        })
    }

    fn undo_hint(&self) -> String {
        format!(
            "`sandcast exec {} -- git reset {:.12}` undoes the new commits, and keeps the files",
            self.name, self.link.work
        )
    }

    /// Gives `head`, or a commit on top of it with the files that differ from it.
    fn commit_the_rest(
        &self,
        inside: &Inside,
        head: &str,
        baseline: &Baseline,
        secrets: &[Secret],
    ) -> Result<String> {
        let paths = self.paths_that_may_differ(inside, head, baseline, secrets)?;
        if paths.is_empty() {
            return Ok(head.to_owned());
        }
        let mut collector = Collector::new(tempfile::tempfile_in(&baseline.folder)?, secrets);
        collector.fetch(inside.guest, &paths)?;
        for path in &collector.masked {
            self.context.note(problem!(
                SecretFound,
                "{} holds a secret, for which the branch has `***`",
                printable(path)
            ));
        }
        let files = collector.finish()?;
        let edit = |path: &String| {
            (format!("{}{path}", self.link.prefix), files.entries.get(path).map_or(Edit::Delete, Edit::File))
        };
        let commit = Commit {
            parent: Some(head),
            base: Some(&self.link.base),
            message: &format!("Take what the sandbox {} has not committed\n", self.name),
            edits: paths.iter().map(edit).collect(),
            files: &files,
        };
        let commit = commit.write(self.context, &self.link.top, &self.history.view)?;
        let is_empty = self.history.tree_of(&commit)? == self.history.tree_of(head)?;
        Ok(if is_empty { head.to_owned() } else { commit })
    }

    /// The workspace's paths that the sandbox has changed, or that commits have since it began. So a file that the user
    /// had not committed stays off the branch, unless the sandbox touches it.
    fn paths_that_may_differ(
        &self,
        inside: &Inside,
        head: &str,
        baseline: &Baseline,
        secrets: &[Secret],
    ) -> Result<BTreeSet<String>> {
        let prefix = &self.link.prefix;
        let changes = Changes::of(baseline, inside.guest, secrets)?;
        let mut paths: BTreeSet<String> = changes.list.into_iter().map(|change| change.path).collect();
        let mut untracked = Vec::new();
        for difference in self.history.differences(&self.link.base, head)? {
            if let Some(path) = difference.path.strip_prefix(prefix)
                && is_safe(path)
            {
                paths.insert(path.to_owned());
                if difference.after.is_none() {
                    untracked.push(path.to_owned());
                }
            }
        }
        // A file that a commit has dropped and `.gitignore` now names may well stay on the disk.
        if !untracked.is_empty() {
            let ignored = Repository::new(&baseline.folder)?.ignored(
                inside.guest,
                prefix,
                &Vec::from_iter(&untracked),
            )?;
            paths.retain(|path| !ignored.contains(path));
        }
        if paths.is_empty() {
            return Ok(paths);
        }
        for submodule in self.history.submodules(head)? {
            let count = paths.len();
            paths.retain(|path| !Path::new(prefix).join(path).starts_with(&submodule));
            if paths.len() < count {
                let note = problem!(
                    NotSynced,
                    "the changes inside the submodule {} are not on the branch",
                    printable(&submodule)
                );
                self.context.note(note.hint(format!("`sandcast changes {}` has them", self.name)));
            }
        }
        Ok(paths)
    }
}

/// Searches all that is written for each secret.
struct Finders(Vec<Masker>);

impl Write for Finders {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for finder in &mut self.0 {
            finder.push(bytes);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Fails once more than a limit is written.
struct Bounded<'a> {
    inner: &'a mut dyn Write,
    left: u64,
}

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let too_much = || io::Error::other(format!("they are over {MAX_PACK_BYTES} bytes"));
        self.left = self.left.checked_sub(bytes.len() as u64).ok_or_else(too_much)?;
        self.inner.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
