//! What git knows about a folder. Outside a repository it knows nothing; inside one, its failure is no answer.
//!
//! A repository's config can name programs: hooks, filters, a file monitor, a pager, a way to fetch. So whatever
//! reads the files is given a git folder of sandcast's own, which shares only the objects and the index.

use std::collections::HashSet;
use std::io::{self, BufRead, BufReader, PipeReader, Write};
use std::path::{Path, PathBuf};

use xshell::cmd;

use super::{Scratch, files, parallel, shell};
use crate::oci::paths;
use crate::support::{Diagnostic, Failure, Result, problem};

/// The repository's settings that change what counts as a change, and name no program.
const HARMLESS: [&str; 11] = [
    "core.autocrlf",
    "core.eol",
    "core.excludesfile",
    "core.filemode",
    "core.ignorecase",
    "core.precomposeunicode",
    "core.sharedrepository",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.symlinks",
    "index.sparse",
];
/// These hold against the user's own settings too, which may name a path in the workspace.
const DISARMED: [&str; 4] = ["-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"];
/// A partial clone would fetch what it lacks, by a command of its choosing.
const OFFLINE: [(&str, &str); 2] = [("GIT_ALLOW_PROTOCOL", ""), ("GIT_OPTIONAL_LOCKS", "0")];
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
    let mut real_folders = HashSet::from([""]);
    for path in listed.split_terminator('\0').map(|path| path.trim_end_matches('/')) {
        // An index can name anything, and a folder on the way may have become a link.
        let parent = paths::split(path).0;
        let is_link = |above: &str| !above.is_empty() && folder.join(files::os_path(above)).is_symlink();
        if paths::clean(path) != path
            || (!real_folders.contains(parent) && paths::ancestors(parent).any(is_link))
        {
            continue;
        }
        real_folders.insert(parent);
        let place = folder.join(files::os_path(path));
        match place.symlink_metadata() {
            Ok(about) if about.is_dir() && is_nested_repository(&place) => {
                found.extend(unignored_files(&place)?.iter().map(|file| format!("{path}/{file}")));
            }
            Ok(_) => found.push(path.to_owned()),
            Err(_) => {}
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
    ask(
        into,
        &[
            "init",
            "--quiet",
            "--template=",
            if commit.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" },
        ],
    )?;
    pack_history(folder, commit, &into.join(".git/objects/pack"))?;
    let [_, shared] = folders(&top_of(folder).unwrap_or(folder.to_owned()))?;
    if shared.join("shallow").exists() {
        fs_err::copy(shared.join("shallow"), into.join(".git/shallow"))?;
    }
    ask(into, &["checkout", "--quiet", "--detach", commit]).map(drop)
}

/// Writes a pack of all that the `tips`, one on each line, lead to.
pub fn pack_history(folder: &Path, tips: &str, into: &Path) -> Result<()> {
    let name = into.join("pack");
    View::required(folder)?
        .tell(&["pack-objects", "--quiet", "--revs", &name.to_string_lossy()], |input| {
            Ok(writeln!(input, "{tips}")?)
        })?;
    Ok(())
}

/// A checkout's own git folder, and the one that it shares with other worktrees.
pub fn folders(top: &Path) -> Result<[PathBuf; 2]> {
    let find = |which| {
        Ok::<_, Failure>(top.join(files::os_path(ask(top, &["rev-parse", which])?.trim_end_matches('\n'))))
    };
    Ok([find("--git-dir")?, find("--git-common-dir")?])
}

/// A checkout, seen through a git folder that holds none of its config.
pub struct View {
    top: PathBuf,
    own: Scratch,
    settings: Vec<String>,
}

impl View {
    /// A view for writing objects. It has no index, and an empty work tree of its own.
    pub fn without_files(folder: &Path) -> Result<Self> {
        let mut view = Self::required(folder)?;
        let index = view.own.path.join("index");
        if index.is_symlink() {
            fs_err::remove_file(index)?;
        }
        view.top = view.own.path.join("work-tree");
        fs_err::create_dir(&view.top)?;
        Ok(view)
    }

    /// Opens a view like [`Self::without_files`], but the objects that it writes stay out of the repository.
    pub fn quarantine(folder: &Path) -> Result<Self> {
        let view = Self::without_files(folder)?;
        let objects = view.own.path.join("objects");
        let shared = fs_err::read_link(&objects)?;
        fs_err::remove_file(&objects)?;
        fs_err::create_dir_all(objects.join("pack"))?;
        files::write(&objects.join("info/alternates"), shared.as_os_str().as_encoded_bytes())?;
        Ok(view)
    }

    /// The top folder of the work tree.
    pub fn top(&self) -> &Path {
        &self.top
    }

    /// Whether one of the harmless settings is set to anything but false. `None` if it is not set.
    pub fn is_on(&self, key: &str) -> Option<bool> {
        let value = self.settings.iter().rev().find_map(|setting| setting.strip_prefix(key))?;
        Some(!["=", "=false", "=no", "=off", "=0"].contains(&value.to_lowercase().as_str()))
    }

    fn required(folder: &Path) -> Result<Self> {
        Self::of(folder)?.ok_or_else(|| unreadable(folder).because("it is no repository").outside())
    }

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

    /// Runs git in `folder`, and gives what it printed.
    pub fn ask(&self, folder: &Path, arguments: &[&str]) -> Result<String> {
        self.with_options(arguments, |all| ask(folder, all))
    }

    /// Runs git at the top of the work tree, with what `write` writes as its input.
    pub fn tell(
        &self,
        arguments: &[&str],
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<String> {
        self.with_options(arguments, |all| tell(&self.top, all, write))
    }

    /// Gives `read` what git prints for this input, as it comes.
    pub fn stream<T>(
        &self,
        arguments: &[&str],
        input: &str,
        read: impl FnOnce(&mut dyn BufRead) -> Result<T>,
    ) -> Result<T> {
        let git = self.with_options(arguments, |all| expression(&self.top, all));
        let reader = git.stdin_bytes(input).stderr_capture().unchecked().reader()?;
        let value = read(&mut BufReader::new(&reader))?;
        io::copy(&mut &reader, &mut io::sink())?;
        match reader.try_wait()? {
            Some(output) if !output.status.success() => {
                Err(refusal(&self.top, paths::decode(output.stderr.trim_ascii())))
            }
            _ => Ok(value),
        }
    }

    /// Gives `run` the arguments after those that send git to the view.
    fn with_options<T>(&self, arguments: &[&str], run: impl FnOnce(&[&str]) -> T) -> T {
        let own = self.own.path.to_string_lossy();
        let top = self.top.to_string_lossy();
        let settings: Vec<&str> = self.settings.iter().flat_map(|setting| ["-c", setting]).collect();
        run(&[&["--git-dir", &own, "--work-tree", &top], &settings[..], arguments].concat())
    }
}

/// The top of the work tree that has this folder. git is not asked, since the repository's config can send it
/// anywhere.
pub fn top_of(folder: &Path) -> Option<PathBuf> {
    let named = || {
        std::env::var_os("GIT_DIR")
            .and(std::env::var_os("GIT_WORK_TREE").map(PathBuf::from).or(Some(folder.into())))
    };
    folder.ancestors().find(|above| above.join(".git").exists()).map(PathBuf::from).or_else(named)
}

/// Whether this folder is a repository of its own, and is reached through no link.
pub fn is_nested_repository(place: &Path) -> bool {
    place.canonicalize().is_ok_and(|real| real == place) && place.join(".git").exists()
}

/// What git answers in this folder.
pub fn ask(folder: &Path, arguments: &[&str]) -> Result<String> {
    let sh = shell::new()?;
    let mut git = cmd!(sh, "git -C {folder} {DISARMED...} {arguments...}").envs(OFFLINE);
    for name in overridden_variables(folder) {
        git = git.env_remove(name);
    }
    let output = shell::bytes(git)?;
    if !output.status.success() {
        return Err(refusal(folder, paths::decode(output.stderr.trim_ascii())));
    }
    Ok(paths::decode(&output.stdout))
}

/// Runs git in `folder`, with what `write` writes as its input.
pub fn tell(
    folder: &Path,
    arguments: &[&str],
    write: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<String> {
    let git = expression(folder, arguments);
    let read = |input: &mut PipeReader| {
        Ok(git.stdin_file(input.try_clone()?).stdout_capture().stderr_capture().unchecked().run()?)
    };
    let ((), output) = parallel::pipe(write, read)?;
    if !output.status.success() {
        return Err(refusal(folder, paths::decode(output.stderr.trim_ascii())));
    }
    Ok(paths::decode(&output.stdout))
}

fn expression(folder: &Path, arguments: &[&str]) -> duct::Expression {
    let mut git = duct::cmd("git", DISARMED.iter().chain(arguments).map(|argument| files::os_path(argument)))
        .dir(folder);
    for (name, value) in OFFLINE {
        git = git.env(name, value);
    }
    for name in overridden_variables(folder) {
        git = git.env_remove(name);
    }
    git
}

/// The variables that would send git to another repository than the folder's own.
fn overridden_variables(folder: &Path) -> &'static [&'static str] {
    if top_of(folder).is_some_and(|top| top.join(".git").exists()) {
        &["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"]
    } else {
        &[]
    }
}

fn refusal(folder: &Path, complaint: String) -> Failure {
    unreadable(folder).because(complaint).hint("make `git status` work there").outside()
}

fn unreadable(folder: &Path) -> Diagnostic {
    problem!(Tool, "git cannot read {}", folder.display())
}
