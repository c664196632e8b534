//! Writing files that came out of a sandbox as a commit, to which no reference leads yet.

use std::path::Path;

use sandcast_core::host::git::{self, View};
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::clean::Cleaner;
use super::files::{Entry, Files, quoted};

const NOBODY: &str = "sandcast <sandcast@localhost>";

pub struct Commit<'a> {
    pub parent: Option<&'a str>,
    /// The commit that the sandbox started from. Its attributes count, since the sandbox has not chosen them.
    pub base: Option<&'a str>,
    pub message: &'a str,
    pub edits: Vec<(String, Edit<'a>)>,
    pub files: &'a Files,
}

/// What a commit does to one path.
pub enum Edit<'a> {
    Delete,
    File(&'a Entry),
    Submodule(String),
}

impl Commit<'_> {
    /// Gives the commit's id.
    pub fn write(mut self, context: &Context, repository: &Path, view: &View) -> Result<String> {
        let files = self.edits.iter().filter(|(_, edit)| matches!(edit, Edit::File(_)));
        let changed: Vec<&str> = files.map(|(path, _)| &path[..]).collect();
        let cleaner = Cleaner::new(context, repository, view, self.base, &changed)?;
        let committer = signature(repository);
        // A file may take the place of a folder, so deletions go first.
        self.edits.sort_by_key(|(_, edit)| !matches!(edit, Edit::Delete));
        let commit = view.tell(&["fast-import", "--quiet", "--done"], |stream| {
            writeln!(stream, "commit refs/heads/new\nmark :1\ncommitter {committer}")?;
            write!(stream, "data {}\n{}", self.message.len(), self.message)?;
            if let Some(parent) = self.parent {
                writeln!(stream, "from {parent}")?;
            }
            for (path, edit) in &self.edits {
                match edit {
                    Edit::Delete => writeln!(stream, "D {}", quoted(path))?,
                    Edit::File(entry) => cleaner.write(stream, path, self.files, entry)?,
                    Edit::Submodule(commit) => writeln!(stream, "M 160000 {commit} {}", quoted(path))?,
                }
            }
            Ok(writeln!(stream, "\nget-mark :1\ndone")?)
        })?;
        Ok(commit.trim().to_owned())
    }
}

/// The user's name and address and the time, as a commit has them.
pub fn signature(repository: &Path) -> String {
    match git::ask(repository, &["-c", "user.useConfigOnly", "var", "GIT_COMMITTER_IDENT"]) {
        Ok(own) => own.trim().to_owned(),
        Err(_) => format!("{NOBODY} {} +0000", jiff::Timestamp::now().as_second()),
    }
}
