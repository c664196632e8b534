//! What git knows about a folder. Outside a repository it knows nothing; inside one, its failure is no answer.
//!
//! A repository's config can name programs: hooks, filters, a file monitor, a pager, a way to fetch. So whatever
//! reads the files is given a git folder of sandcast's own, which shares only the objects and the index.

use std::ffi::OsStr;
use std::io::{PipeReader, Write};
use std::path::{Path, PathBuf};

use super::{Command, Scratch, files, parallel};
use crate::oci::paths;
use crate::support::{Diagnostic, Failure, Result, problem};

/// The repository's settings that change what counts as a change, and name no program.
const HARMLESS: [&str; 10] = [
    "core.autocrlf",
    "core.eol",
    "core.excludesfile",
    "core.filemode",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "index.sparse",
];
/// These hold against the user's own settings too, which may name a path in the workspace.
const DISARMED: [&str; 4] = ["-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"];
const SUBMODULE_MODE: &str = "160000 ";

/// The commit that a revision such as `HEAD` or `refs/tags/v1` names, if there is one.
pub fn commit(folder: &Path, revision: &str) -> Result<Option<String>> {
    if top_of(folder).is_none() {
        return Ok(None);
    }
    let named = ask(folder, &["rev-list", "--max-count=1", "--ignore-missing", revision, "--"])?;
    Ok(named.lines().next().map(str::to_owned))
}

/// The paths that `git status` lists in the whole repository, new files included.
pub fn changes(folder: &Path) -> Result<Option<Vec<String>>> {
    let Some(view) = View::of(folder)? else { return Ok(None) };
    // Git would ask each submodule itself, under that one's config.
    let listed = view.ask(
        &view.top,
        &["status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=dirty"],
    )?;
    let mut changed: Vec<String> =
        listed.lines().map(|line| line.get(3..).unwrap_or(line).to_owned()).collect();
    let index = view.ask(&view.top, &["ls-files", "-z", "--stage"])?;
    for (_, path) in
        index.split('\0').filter_map(|entry| entry.strip_prefix(SUBMODULE_MODE)?.split_once('\t'))
    {
        let inner = view.top.join(files::os_path(path));
        if is_nested_repository(&inner) && changes(&inner)?.is_some_and(|changes| !changes.is_empty()) {
            changed.push(path.to_owned());
        }
    }
    Ok(Some(changed))
}

/// The files that git would take, whether or not the folder is in a repository, with those of its submodules.
/// A submodule that is not checked out is listed as its folder.
pub fn unignored_files(folder: &Path) -> Result<Vec<String>> {
    let listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"];
    let mut listed = View::of(folder)?.map_or(Ok(String::new()), |view| view.ask(folder, &listing))?;
    if listed.is_empty() {
        listed = View::empty(folder, "sha1")?.ask(folder, &listing)?;
    }
    let mut found = Vec::new();
    for path in listed.split_terminator('\0').map(|path| path.trim_end_matches('/')) {
        let place = folder.join(files::os_path(path));
        // An index can name anything, and a folder on the way may have become a link.
        if paths::clean(path) != path
            || paths::ancestors(path)
                .any(|above| above != path && folder.join(files::os_path(above)).is_symlink())
        {
            continue;
        } else if is_nested_repository(&place) {
            found.extend(unignored_files(&place)?.iter().map(|file| format!("{path}/{file}")));
        } else if place.symlink_metadata().is_ok() {
            found.push(path.to_owned());
        }
    }
    Ok(found)
}

/// Whether the file has CRLF here and LF in the repository.
pub fn has_converted(file: &Path) -> Result<bool> {
    let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else { return Ok(false) };
    let Some(view) = View::of(folder)? else { return Ok(false) };
    let ends =
        view.ask(folder, &["--literal-pathspecs", "ls-files", "--eol", "--", &name.to_string_lossy()])?;
    Ok(ends.split_whitespace().take(2).eq(["i/lf", "w/crlf"]))
}

/// Makes `into` a repository with the history of `commit`, and checks that out.
pub fn check_out(folder: &Path, commit: &str, into: &Path) -> Result<()> {
    let view =
        View::of(folder)?.ok_or_else(|| unreadable(folder).because("it is no repository").outside())?;
    ask(
        into,
        &[
            "init",
            "--quiet",
            "--template=",
            if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" },
        ],
    )?;
    let (own, packs) = (view.own.path.to_string_lossy(), into.join(".git/objects/pack/pack"));
    tell(
        folder,
        &["--git-dir", &own, "pack-objects", "--quiet", "--revs", &packs.to_string_lossy()],
        |input| Ok(writeln!(input, "{commit}")?),
    )?;
    if view.own.path.join("shallow").exists() {
        fs_err::copy(view.own.path.join("shallow"), into.join(".git/shallow"))?;
    }
    ask(into, &["checkout", "--quiet", "--detach", commit]).map(drop)
}

/// A checkout's own git folder, and the one that it shares with other worktrees.
pub fn folders(top: &Path) -> Result<[PathBuf; 2]> {
    let find = |which| {
        Ok::<_, Failure>(top.join(files::os_path(ask(top, &["rev-parse", which])?.trim_end_matches('\n'))))
    };
    Ok([find("--git-dir")?, find("--git-common-dir")?])
}

/// A checkout, seen through a git folder that holds none of its config.
struct View {
    top: PathBuf,
    own: Scratch,
    settings: Vec<String>,
}

impl View {
    fn of(folder: &Path) -> Result<Option<Self>> {
        let Some(top) = top_of(folder) else { return Ok(None) };
        let ([private, common], head) = (folders(&top)?, commit(&top, "HEAD")?);
        let settings = ask(&top, &["config", "-z", "--list"])?;
        let mut view = Self::empty(
            &top,
            if settings.contains("extensions.objectformat\nsha256") { "sha256" } else { "sha1" },
        )?;
        fs_err::remove_dir(view.own.path.join("objects"))?;
        let indexes = files::names_in(&private)?
            .into_iter()
            .filter(|name| name == "index" || name.starts_with("sharedindex."));
        let shared = ["objects", "info", "shallow"].map(|name| (&common, name.to_owned()));
        for (from, name) in indexes.map(|name| (&private, name)).chain(shared) {
            fs_err::os::unix::fs::symlink(from.join(&name), view.own.path.join(name))?;
        }
        if let Some(commit) = head {
            fs_err::write(view.own.path.join("HEAD"), commit)?;
        }
        let is_harmless = |setting: &&str| setting.lines().next().is_some_and(|key| HARMLESS.contains(&key));
        let settings = settings.split('\0').filter(is_harmless);
        view.settings = settings.map(|setting| setting.replacen('\n', "=", 1)).collect();
        Ok(Some(view))
    }

    fn empty(top: &Path, format: &str) -> Result<Self> {
        let own = Scratch::new()?;
        ["objects", "refs"].iter().try_for_each(|name| fs_err::create_dir(own.path.join(name)))?;
        fs_err::write(own.path.join("HEAD"), "ref: refs/heads/none")?;
        let config = format!("[core]\nrepositoryformatversion = 1\n[extensions]\nobjectformat = {format}\n");
        fs_err::write(own.path.join("config"), config)?;
        Ok(Self { top: top.to_owned(), own, settings: Vec::new() })
    }

    fn ask(&self, folder: &Path, arguments: &[&str]) -> Result<String> {
        let (own, top) = (self.own.path.to_string_lossy(), self.top.to_string_lossy());
        let settings: Vec<&str> = self.settings.iter().flat_map(|setting| ["-c", setting]).collect();
        ask(folder, &[&["--git-dir", &own, "--work-tree", &top], &settings[..], arguments].concat())
    }
}

/// Not git's own answer, which the repository's config can send anywhere.
pub fn top_of(folder: &Path) -> Option<PathBuf> {
    let named = || {
        std::env::var_os("GIT_DIR")
            .and(std::env::var_os("GIT_WORK_TREE").map(PathBuf::from).or(Some(folder.into())))
    };
    folder.ancestors().find(|above| above.join(".git").exists()).map(PathBuf::from).or_else(named)
}

pub fn is_nested_repository(place: &Path) -> bool {
    place.canonicalize().is_ok_and(|real| real == place) && place.join(".git").exists()
}

pub fn ask(folder: &Path, arguments: &[&str]) -> Result<String> {
    answer(folder, &command(folder, arguments).with(|run| run.stdin_null()))
}

/// With what `write` writes as git's input.
pub fn tell(
    folder: &Path,
    arguments: &[&str],
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<String> {
    let read = |input: &mut PipeReader| {
        let input = input.try_clone()?;
        answer(folder, &command(folder, arguments).with(|run| run.stdin_file(input)))
    };
    parallel::pipe(write, read).map(|((), said)| said)
}

fn command(folder: &Path, arguments: &[&str]) -> Command {
    let words = ["-C".as_ref(), folder.as_os_str()]
        .into_iter()
        .chain(DISARMED.iter().chain(arguments).map(OsStr::new));
    let names = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"]
        .into_iter()
        .filter(|_| top_of(folder).is_some_and(|top| top.join(".git").exists()));
    let git = names.fold(Command::new("git", words), |git, name| git.with(|run| run.env_remove(name)));
    // A partial clone would fetch what it lacks, by a command of its choosing.
    git.with(|run| run.env("GIT_ALLOW_PROTOCOL", "").env("GIT_OPTIONAL_LOCKS", "0"))
}

fn answer(folder: &Path, git: &Command) -> Result<String> {
    let output = git.bytes()?;
    match output.status.success() {
        true => Ok(paths::decode(&output.stdout)),
        false => Err(unreadable(folder)
            .because(paths::decode(output.stderr.trim_ascii()))
            .hint("make `git status` work there")
            .outside()),
    }
}

fn unreadable(folder: &Path) -> Diagnostic {
    problem!(Tool, "git cannot read {}", folder.display())
}
