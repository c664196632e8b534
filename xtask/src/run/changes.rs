//! What a run changed in its copy of the workspace, as a patch.
//!
//! The files before and after become two commits in a repository of sandcast's own, which git then compares. Nothing
//! that comes out of the container is ever a file on this machine, but for its lists of what to ignore.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::branch::Branch;
use super::secrets::{self, Secret};
use super::workspace::Workspace;
use super::{Store, log};
use crate::engine::{Container, Lease};
use crate::host::{Home, files, git, parallel, terminal};
use crate::image::{Context, layers::spool};
use crate::oci::tree::{Content, Facts, File};
use crate::oci::{Tree, paths};
use crate::support::{Result, count, json, printable, problem, quote, usage};

const REPOSITORY: &str = "git";
const LIST: &str = "changes.json";
const PATCH: &str = "changes.patch";
const IGNORE: &str = ".gitignore";

/// What is known of the workspace as it was copied. Its files are in the run's folder.
#[derive(Serialize, Deserialize)]
pub struct Baseline {
    /// From the top of its repository, where `git apply` counts from. Empty, or with a last slash.
    pub prefix: String,
    pub branch: Option<Branch>,
}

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

/// Plain files and links, by their path in the workspace.
pub type Files = BTreeMap<String, File>;

impl Baseline {
    pub fn take(
        context: &Context,
        run: &str,
        workspace: &Workspace,
        secrets: &[Secret],
        branch: Option<&str>,
    ) -> Result<Self> {
        let (folder, own) = (&workspace.folder, log::folder_of(&context.home, run)?.join(REPOSITORY));
        let (top, listed) = (
            git::top_of(folder).unwrap_or(folder.clone()),
            BTreeSet::from_iter(git::unignored_files(folder)?),
        );
        let prefix = folder
            .strip_prefix(&top)
            .into_iter()
            .flatten()
            .map(|name| paths::decode(name.as_encoded_bytes()) + "/")
            .collect();
        fs_err::create_dir_all(&own)?;
        git::ask(&own, &["init", "--quiet", "--template="])?;
        // The rules that stand outside the workspace, and so are not in the container.
        let above = folder.ancestors().skip(1).filter_map(|above| {
            Some((above.join(IGNORE), own.join(above.strip_prefix(&top).ok()?).join(IGNORE)))
        });
        let private = top.join(".git").exists().then(|| git::folders(&top)).transpose()?;
        for (from, to) in above
            .chain(private.map(|[_, shared]| (shared.join("info/exclude"), own.join(".git/info/exclude"))))
        {
            from.is_file().then(|| files::write(&to, fs_err::read(from)?)).transpose()?;
        }
        let before =
            listed.iter().filter(|path| is_safe(path)).filter_map(|path| on_disk(folder, path).transpose());
        commit(&own, "before", &without_secrets(before.collect::<Result<_>>()?, secrets)?.0)?;

        let ignored = workspace
            .copied
            .iter()
            .flatten()
            .filter(|path| !listed.contains(*path) && !path.contains("node_modules/"));
        let mut risky = ignored.filter(|path| {
            secrets::is_settings_file(path) || secrets::is_credential(&format!("workspace/{path}"))
        });
        if let Some(path) = risky.find(|path| folder.join(files::os_path(path)).is_file()) {
            let note = problem!(
                SecretFound,
                "{} is copied in though git ignores it, and may hold a credential",
                printable(path)
            );
            context.note(note.hint("`--no-ignored` leaves out what git ignores"));
        }
        Ok(Self { prefix, branch: branch.map(|name| Branch::plan(name, folder, &listed)).transpose()? })
    }

    /// Writes the patch, and says what there is to be had.
    pub fn compare(
        &self,
        context: &Context,
        run: &str,
        container: &Container,
        secrets: &[Secret],
    ) -> Result<()> {
        let folder = log::folder_of(&context.home, run)?;
        let own = folder.join(REPOSITORY);
        let (after, masked) = without_secrets(self.unignored(&own, in_container(container)?)?, secrets)?;
        commit(&own, "after", &after)?;
        let compare = |more: &[&str]| {
            git::ask(
                &own,
                &[&["diff-tree", "-r", "--no-renames", "--no-ext-diff"], more, &["before", "after"]].concat(),
            )
        };
        let listed = compare(&["-z", "--name-status"])?;
        let change = |&[letter, path]: &[&str; 2]| {
            let status = match letter {
                "A" => Status::Added,
                "D" => Status::Deleted,
                _ => Status::Modified,
            };
            Change { path: path.to_owned(), status }
        };
        let changes: Vec<Change> =
            Vec::from_iter(listed.split('\0')).as_chunks().0.iter().map(change).collect();
        let [old, new] = [("src", "a"), ("dst", "b")]
            .map(|(side, letter)| format!("--{side}-prefix={letter}/{}", self.prefix));
        compare(&["--patch", "--binary", &old, &new, &format!("--output={}", folder.join(PATCH).display())])?;
        files::write(&folder.join(LIST), json::compact(&changes))?;

        for path in masked.iter().filter(|path| changes.iter().any(|change| change.path == **path)) {
            context.note(problem!(
                SecretFound,
                "{} held a secret, for which the changes have `***`",
                printable(path)
            ));
        }
        let patch = format!("`sandcast changes {}` gives the patch", quote::shell(run));
        let branch = self.branch.as_ref().filter(|_| !changes.is_empty()).and_then(|branch| {
            context.or_note(branch.commit(context, run, &changes, &after)).map(|()| &branch.name)
        });
        terminal::progress(
            "Changed",
            match branch {
                _ if changes.is_empty() && self.branch.is_some() => "no file, so no branch was made".into(),
                _ if changes.is_empty() => "no file".into(),
                Some(name) => format!("{}, now on the branch {name}; {patch}", count(changes.len(), "file")),
                None => format!("{}; {patch}", count(changes.len(), "file")),
            },
        );
        Ok(())
    }

    /// Without the new files that git would ignore, by the rules as the run left them.
    fn unignored(&self, own: &Path, mut files: Files) -> Result<Files> {
        let workspace = own.join(files::os_path(&self.prefix));
        for (path, file) in
            files.iter().filter(|(path, file)| paths::split(path).1 == IGNORE && file.facts.kind.is_file())
        {
            files::write(
                &workspace.join(files::os_path(path)),
                files::read_all(file.content.open()?, IGNORE, 10_000_000)?,
            )?;
        }
        let before = git::ask(own, &["ls-tree", "-r", "-z", "--name-only", "before"])?;
        let before = BTreeSet::from_iter(before.split('\0'));
        // git fails if it ignores nothing, so it is also asked about a name that it does.
        let sure = format!("ignored-{}", crate::host::unique_id());
        fs_err::create_dir_all(own.join(".git/info"))?;
        writeln!(
            fs_err::OpenOptions::new().create(true).append(true).open(own.join(".git/info/exclude"))?,
            "\n/{sure}"
        )?;
        let new = files
            .keys()
            .filter(|path| !before.contains(path.as_str()))
            .map(|path| format!("./{}{path}\0", self.prefix));
        let question = paths::encode(&new.chain([format!("{sure}\0")]).collect::<String>());
        let ignored =
            git::tell(own, &["check-ignore", "--no-index", "--verbose", "-z", "--stdin"], |input| {
                Ok(input.write_all(&question)?)
            })?;
        for [_, _, _, path] in Vec::from_iter(ignored.split('\0'))
            .as_chunks()
            .0
            .iter()
            .filter(|[_, _, rule, _]| !rule.starts_with('!'))
        {
            path.strip_prefix(&format!("./{}", self.prefix)).and_then(|path| files.remove(path));
        }
        Ok(files)
    }
}

/// The files of a run that has ended, and the file with its patch.
pub fn of_run(context: &Context, id: &str) -> Result<(Vec<Change>, PathBuf)> {
    let record = Store::open(context)?.get(id)?;
    let folder = log::folder_of(&context.home, &record.id)?;
    if !fs_err::exists(folder.join(LIST))? {
        if record.exit_code.is_none()
            && Lease::of_runs(&context.home)?.iter().any(|(run, _)| *run == record.id)
        {
            return Err(usage(
                format!("`{id}` is still running, and its changes are taken at its end"),
                format!("wait for it, or `sandcast stop {}`", quote::shell(id)),
            ));
        }
        let hint = "a run with a copied `--workspace` has them from its end, on the machine that ran it, until `prune`";
        return Err(problem!(NoSuchRun, "no changes of `{id}` are kept").hint(hint).invalid());
    }
    Ok((super::store::decode(&fs_err::read_to_string(folder.join(LIST))?)?, folder.join(PATCH)))
}

/// Once the patch is there, the two commits are of no more use.
pub fn tidy(home: &Home, run: &str) {
    let _ = log::folder_of(home, run).map(|folder| std::fs::remove_dir_all(folder.join(REPOSITORY)));
}

/// One file in the language of `git fast-import`. With no content, it is deleted.
pub fn write_entry(stream: &mut dyn Write, path: &str, file: Option<&File>) -> io::Result<()> {
    let Some(File { facts, content, .. }) = file else { return writeln!(stream, "D {}", quoted(path)) };
    if facts.kind.is_symlink() {
        let target = paths::encode(&facts.link);
        writeln!(stream, "M 120000 inline {}\ndata {}", quoted(path), target.len())?;
        return stream.write_all(&target);
    }
    writeln!(
        stream,
        "M {} inline {}\ndata {}",
        if facts.mode & 0o100 == 0 { 644 } else { 755 },
        quoted(path),
        facts.size
    )?;
    // Exactly the bytes that were announced, also of a file that is being written.
    io::copy(&mut content.open()?.chain(io::repeat(0)).take(facts.size), stream).map(drop)
}

pub fn quoted(path: &str) -> String {
    format!("\"{}\"", paths::encode(path).iter().map(|byte| format!("\\{byte:03o}")).collect::<String>())
}

fn commit(own: &Path, name: &str, files: &Files) -> Result<()> {
    let settings =
        ["-c", "pack.compression=1", "-c", "core.ignorecase=false", "-c", "fastimport.unpackLimit=0"];
    git::tell(
        own,
        &[&settings[..], &["fast-import", "--quiet", "--force", "--depth=0", "--done"]].concat(),
        |stream| {
            writeln!(stream, "commit refs/heads/{name}\ncommitter sandcast <> 0 +0000\ndata 0")?;
            files.iter().try_for_each(|(path, file)| write_entry(stream, path, Some(file)))?;
            Ok(writeln!(stream, "done")?)
        },
    )
    .map(drop)
}

fn on_disk(folder: &Path, path: &str) -> Result<Option<(String, File)>> {
    let source = folder.join(files::os_path(path));
    let about = fs_err::symlink_metadata(&source)?;
    let mut facts = Facts { size: about.len(), ..Facts::new(tar::EntryType::Regular, about.mode(), (0, 0)) };
    let content = if about.is_symlink() {
        (facts.kind, facts.link) = (
            tar::EntryType::Symlink,
            paths::decode(fs_err::read_link(source)?.as_os_str().as_encoded_bytes()),
        );
        Content::of(Vec::new())
    } else {
        Content::new(move || fs_err::File::open(&source))
    };
    Ok((about.is_file() || about.is_symlink()).then(|| (path.to_owned(), File { facts, mtime: 0, content })))
}

fn in_container(container: &Container) -> Result<Files> {
    let layer = match spool(&mut parallel::read_ahead(container.download("/workspace", false)?)) {
        Err(failure) if container.lacks(&failure, "/workspace") => return Ok(Files::new()),
        layer => layer?,
    };
    let inside = Tree::new()
        .with(&[layer])?
        .files
        .into_iter()
        .filter_map(|(path, file)| Some((path.strip_prefix("workspace/")?.to_owned(), file)));
    Ok(inside
        .filter(|(path, file)| is_safe(path) && (file.facts.kind.is_file() || file.facts.kind.is_symlink()))
        .collect())
}

/// Also gives the paths that held one.
fn without_secrets(mut files: Files, secrets: &[Secret]) -> Result<(Files, Vec<String>)> {
    let mask = |text: &str| paths::decode(&secrets::masked(&paths::encode(text), secrets));
    let mut held = Vec::new();
    for path in files.keys().filter(|_| !secrets.is_empty()).cloned().collect::<Vec<_>>() {
        if (mask(&path) != path || secrets::is_in(&files[&path], secrets)?)
            && let Some(file) = files.remove(&path)
        {
            let content =
                secrets::masked(&files::read_all(file.content.open()?, &mask(&path), 1 << 30)?, secrets);
            let facts = Facts { size: content.len() as u64, link: mask(&file.facts.link), ..file.facts };
            files.insert(mask(&path), File { facts, content: Content::of(content), ..file });
            held.push(mask(&path));
        }
    }
    Ok((files, held))
}

/// No part leads out of the workspace, or is `.git` on any file system.
fn is_safe(path: &str) -> bool {
    path.split(['/', '\\']).all(|part| {
        let is_invisible = |c: char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
        let seen = part.split(':').next().unwrap_or(part).replace(is_invisible, "").to_lowercase();
        part != ".." && !matches!(seen.trim_end_matches(['.', ' ']), ".git" | "git~1")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_path_leaves_the_workspace_or_enters_git() {
        for path in [
            "../a",
            "a/../../b",
            ".git/config",
            "a/.GIT/hooks/x",
            ".git",
            "GIT~1/x",
            ".git. /x",
            ".g\u{200c}it/x",
            "a\\.git\\x",
            ".git::$INDEX/x",
        ] {
            assert!(!super::is_safe(path), "{path}");
        }
        assert!([".gitignore", "a..b/.github/c", "git/a:b"].into_iter().all(super::is_safe));
    }
}
