//! The repository's commits, with a quarantine on top. Nothing reaches the repository until it is published.

use std::io::Read;
use std::path::{Path, PathBuf};

use sandcast_core::host::git::{self, View};
use sandcast_core::support::{Result, problem};

use crate::sandbox::named::Link;
use crate::workspace::{branch, commit};

const SUBMODULE_MODE: &str = "160000";

pub struct History {
    top: PathBuf,
    pub view: View,
}

/// A file that differs between two commits.
pub struct Difference {
    pub path: String,
    /// Its mode and its object in the second commit. `None` if that lacks it.
    pub after: Option<(String, String)>,
}

pub enum Merge {
    Tree(String),
    /// The paths that both sides have changed in different ways.
    Conflict(Vec<String>),
}

impl History {
    pub fn of(top: &Path) -> Result<Self> {
        Ok(Self { top: top.to_owned(), view: View::quarantine(top)? })
    }

    pub fn ask(&self, arguments: &[&str]) -> Result<String> {
        self.view.ask(self.view.top(), arguments)
    }

    pub fn has(&self, commit: &str) -> Result<bool> {
        Ok(self.ask(&["rev-list", "--max-count=1", "--ignore-missing", commit, "--"])?.trim() == commit)
    }

    /// Whether `commit` is `ancestor`, or has it in its history.
    pub fn contains(&self, commit: &str, ancestor: &str) -> Result<bool> {
        if commit == ancestor {
            return Ok(true);
        }
        Ok(self.has(ancestor)?
            && self.ask(&["rev-list", "--max-count=1", ancestor, "--not", commit, "--"])?.is_empty())
    }

    pub fn tree_of(&self, commit: &str) -> Result<String> {
        Ok(self.ask(&["rev-parse", &format!("{commit}^{{tree}}")])?.trim().to_owned())
    }

    pub fn write_commit(&self, tree: &str, parents: &[&str], message: &str) -> Result<String> {
        let signature = commit::signature(&self.top);
        let written = self.view.tell(&["hash-object", "-w", "-t", "commit", "--stdin"], |text| {
            writeln!(text, "tree {tree}")?;
            for parent in parents {
                writeln!(text, "parent {parent}")?;
            }
            Ok(writeln!(text, "author {signature}\ncommitter {signature}\n\n{message}")?)
        })?;
        Ok(written.trim().to_owned())
    }

    pub fn merge(&self, ours: &str, theirs: &str) -> Result<Merge> {
        let arguments = ["merge-tree", "--stdin", "--name-only", "--no-messages"];
        let answer = self.view.tell(&arguments, |input| Ok(writeln!(input, "{ours} {theirs}")?)).map_err(
            |failure| {
                let problem =
                    problem!(Tool, "git cannot merge the branch with the sandbox's work").because(failure);
                problem.hint("this takes git 2.39 or newer").outside()
            },
        )?;
        let fields: Vec<&str> = answer.split('\0').filter(|field| !field.is_empty()).collect();
        Ok(match fields[..] {
            ["1", tree] => Merge::Tree(tree.to_owned()),
            _ => Merge::Conflict(fields.iter().skip(2).map(ToString::to_string).collect()),
        })
    }

    /// The files that differ. Submodules are left out.
    pub fn differences(&self, before: &str, after: &str) -> Result<Vec<Difference>> {
        let listed =
            self.ask(&["diff-tree", "-r", "-z", "--no-renames", "--no-abbrev", before, after, "--"])?;
        let mut differences = Vec::new();
        for [about, path] in Vec::from_iter(listed.split('\0')).as_chunks().0 {
            let fields: Vec<&str> = about.trim_start_matches(':').split(' ').collect();
            let after = match fields[..] {
                [_, SUBMODULE_MODE, ..] | [SUBMODULE_MODE, _, _, _, "D"] => continue,
                [_, mode, _, object, status] if status != "D" => Some((mode.to_owned(), object.to_owned())),
                _ => None,
            };
            differences.push(Difference { path: path.to_string(), after });
        }
        Ok(differences)
    }

    pub fn submodules(&self, commit: &str) -> Result<Vec<String>> {
        let listed = self.ask(&["ls-tree", "-r", "-d", "-z", commit])?;
        let entries =
            listed.split('\0').filter_map(|entry| entry.strip_prefix(SUBMODULE_MODE)?.split_once('\t'));
        Ok(entries.map(|(_, path)| path.to_owned()).collect())
    }

    /// The objects that a commit leads to, and that no reference of the repository does. It fails if any is missing.
    pub fn new_objects(&self, commit: &str) -> Result<Vec<String>> {
        let known = git::ask(&self.top, &["for-each-ref", "--format=^%(objectname)"])?;
        let arguments = ["rev-list", "--objects", "--no-object-names", "--stdin"];
        let listed = self.view.tell(&arguments, |input| Ok(write!(input, "{commit}\n{known}")?))?;
        Ok(listed.lines().map(str::to_owned).collect())
    }

    /// Gives `visit` the size and the content of each object in turn.
    pub fn read_objects(
        &self,
        objects: &[String],
        mut visit: impl FnMut(u64, &mut dyn Read) -> Result<()>,
    ) -> Result<()> {
        let input: String = objects.iter().map(|object| format!("{object}\n")).collect();
        self.view.stream(&["cat-file", "--batch=%(objectsize)"], &input, |output| {
            for object in objects {
                let mut line = String::new();
                output.read_line(&mut line)?;
                let missing =
                    |_| problem!(Tool, "git lacks the object {object}").hint("run `git fsck`").outside();
                let size = line.trim().parse().map_err(missing)?;
                let mut content = output.take(size);
                visit(size, &mut content)?;
                std::io::copy(&mut content, &mut std::io::sink())?;
                output.skip_until(b'\n')?;
            }
            Ok(())
        })
    }

    /// Writes what the commit needs from the quarantine into the repository.
    pub fn publish(&self, commit: &str, link: &Link) -> Result<()> {
        if git::commit(&self.top, commit)?.is_some() {
            return Ok(());
        }
        branch::refuse_links(&self.top, &format!("refs/heads/{}", link.branch))?;
        let [_, shared] = git::folders(&self.top)?;
        let objects = self.new_objects(commit)?;
        let name = shared.join("objects/pack/pack");
        let arguments = ["pack-objects", "--quiet", "--local", "--non-empty", &name.to_string_lossy()];
        self.view.tell(&arguments, |input| Ok(writeln!(input, "{}", objects.join("\n"))?))?;
        Ok(())
    }
}
