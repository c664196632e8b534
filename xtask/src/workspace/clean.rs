//! Storing a file as `git add` would on this machine: with its line ends converted, and through its filter.
//!
//! The attributes are the starting commit's, since a command could otherwise choose a filter. A filter's program comes
//! only from the user's global config or the system's, which is all that a [`View`] has.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use sandcast_core::host::git::View;
use sandcast_core::host::{files, git};
use sandcast_core::oci::paths;
use sandcast_core::support::{Result, printable, problem};
use sandcast_images::image::Context;

use super::files::{Entry, Files, Mode, quoted, write_inline};

const ATTRIBUTES: &str = ".gitattributes";

pub struct Cleaner<'a> {
    view: &'a View,
    /// The starting commit's files: each one's mode and object.
    committed: HashMap<String, (String, String)>,
    attributes: HashMap<String, Attributes>,
    /// Git LFS would otherwise store its objects in the view.
    lfs_storage: String,
    has_autocrlf: bool,
    trusts_modes: bool,
}

/// The attributes of one path that are specified: each is `set`, `unset` or a value.
#[derive(Default)]
struct Attributes(HashMap<String, String>);

/// How git treats a file's line ends.
#[derive(PartialEq)]
enum LineEnds {
    Kept,
    Converted,
    /// Converted if the file is text, unless the repository has it with CRLF already.
    Automatic,
}

impl<'a> Cleaner<'a> {
    pub fn new(
        context: &Context,
        repository: &Path,
        view: &'a View,
        parent: Option<&str>,
        changed: &[&str],
    ) -> Result<Self> {
        let committed = match parent {
            Some(parent) => files_of(view, parent)?,
            None => HashMap::new(),
        };
        check_out_attributes(view, &committed, changed)?;
        let attributes = attributes_of(view, changed)?;
        note_own_filters(context, repository, view, &attributes)?;
        let [_, shared] = git::folders(repository)?;
        Ok(Self {
            view,
            committed,
            attributes,
            lfs_storage: format!("lfs.storage={}", shared.join("lfs").display()),
            has_autocrlf: view.is_on("core.autocrlf").unwrap_or(false),
            trusts_modes: view.is_on("core.filemode").unwrap_or(true),
        })
    }

    /// Writes the command of `git fast-import` that stores the file.
    pub fn write(&self, stream: &mut dyn Write, path: &str, files: &Files, entry: &Entry) -> Result<()> {
        let mode = self.mode_of(path, entry.mode);
        if mode == Mode::Link || !self.needs_git(path, files.open(entry))? {
            return Ok(write_inline(stream, path, mode, files.open(entry))?);
        }
        let settings = ["-c", "core.safecrlf=false", "-c", &self.lfs_storage];
        let arguments = [&settings[..], &["hash-object", "-w", "--stdin", "--path", path]].concat();
        let object =
            self.view.tell(&arguments, |input| Ok(io::copy(&mut files.open(entry), input).map(drop)?))?;
        Ok(writeln!(stream, "M {} {} {}", mode.octal(), object.trim(), quoted(path))?)
    }

    /// Where the file system has no modes, as on a drive of Windows, a file keeps the one that was committed.
    fn mode_of(&self, path: &str, mode: Mode) -> Mode {
        match self.committed.get(path) {
            _ if self.trusts_modes || mode == Mode::Link => mode,
            Some((committed, _)) if committed == Mode::Executable.octal() => Mode::Executable,
            _ => Mode::Plain,
        }
    }

    /// Whether git could store other bytes than the file has. Asking it takes a process for each file.
    fn needs_git(&self, path: &str, content: impl Read) -> Result<bool> {
        let none = Attributes::default();
        let attributes = self.attributes.get(path).unwrap_or(&none);
        if ["filter", "ident", "working-tree-encoding"]
            .into_iter()
            .any(|name| attributes.value(name).is_some())
        {
            return Ok(true);
        }
        let line_ends = attributes.line_ends(self.has_autocrlf);
        if line_ends == LineEnds::Kept || !has_carriage_return(content)? {
            return Ok(false);
        }
        match self.committed.get(path) {
            Some((_, object)) if line_ends == LineEnds::Automatic => {
                let old = self.view.ask(self.view.top(), &["cat-file", "blob", object])?;
                Ok(!old.contains("\r\n") || old.contains('\0'))
            }
            _ => Ok(true),
        }
    }
}

impl Attributes {
    /// The value of an attribute, unless it is unset or not specified.
    fn value(&self, name: &str) -> Option<&str> {
        match self.0.get(name).map(String::as_str) {
            Some("unset") => None,
            value => value,
        }
    }

    fn line_ends(&self, has_autocrlf: bool) -> LineEnds {
        // `crlf` is the older name of `text`.
        match self.0.get("text").or(self.0.get("crlf")).map(String::as_str) {
            Some("unset") => LineEnds::Kept,
            Some("auto") => LineEnds::Automatic,
            Some("set" | "input") => LineEnds::Converted,
            _ if self.value("eol").is_some() => LineEnds::Converted,
            _ if has_autocrlf => LineEnds::Automatic,
            _ => LineEnds::Kept,
        }
    }
}

fn files_of(view: &View, commit: &str) -> Result<HashMap<String, (String, String)>> {
    let listed = view.ask(view.top(), &["ls-tree", "-r", "-z", "--full-tree", commit])?;
    let mut files = HashMap::new();
    for (about, path) in listed.split('\0').filter_map(|line| line.split_once('\t')) {
        if let [mode, "blob", object] = about.split(' ').collect::<Vec<_>>()[..] {
            files.insert(path.to_owned(), (mode.to_owned(), object.to_owned()));
        }
    }
    Ok(files)
}

/// Writes the committed `.gitattributes` of each folder above the paths into the view's empty work tree.
fn check_out_attributes(
    view: &View,
    committed: &HashMap<String, (String, String)>,
    changed: &[&str],
) -> Result<()> {
    let folders: BTreeSet<&str> = changed.iter().flat_map(|path| paths::ancestors(path).skip(1)).collect();
    for path in folders.into_iter().map(|folder| paths::join(folder, ATTRIBUTES)) {
        if let Some((mode, object)) = committed.get(&path)
            && mode != Mode::Link.octal()
        {
            let text = view.ask(view.top(), &["cat-file", "blob", object])?;
            files::write(&view.top().join(files::os_path(&path)), paths::encode(&text))?;
        }
    }
    Ok(())
}

fn attributes_of(view: &View, changed: &[&str]) -> Result<HashMap<String, Attributes>> {
    let answer = view.tell(&["check-attr", "--all", "-z", "--stdin"], |input| {
        for path in changed {
            input.write_all(&paths::encode(&format!("./{path}\0")))?;
        }
        Ok(())
    })?;
    let mut all: HashMap<String, Attributes> = HashMap::new();
    for [path, name, value] in Vec::from_iter(answer.split('\0')).as_chunks().0 {
        let path = path.strip_prefix("./").unwrap_or(path);
        all.entry(path.to_owned()).or_default().0.insert(name.to_string(), value.to_string());
    }
    Ok(all)
}

/// Says which files `git add` would have put through a filter that only the repository defines.
fn note_own_filters(
    context: &Context,
    repository: &Path,
    view: &View,
    all: &HashMap<String, Attributes>,
) -> Result<()> {
    let filters: BTreeSet<&str> = all.values().filter_map(|attributes| attributes.value("filter")).collect();
    if filters.is_empty() {
        return Ok(());
    }
    let trusted = view.ask(view.top(), &["config", "-z", "--list"])?;
    let with_repository = git::ask(repository, &["config", "-z", "--list"])?;
    for filter in filters {
        let keys = [format!("filter.{filter}.clean\n"), format!("filter.{filter}.process\n")];
        let programs = |config: &str| {
            let settings =
                config.split('\0').filter(|setting| keys.iter().any(|key| setting.starts_with(key)));
            settings.map(str::to_owned).collect::<BTreeSet<_>>()
        };
        if programs(&trusted) != programs(&with_repository) {
            let note = problem!(
                NotRestored: "filter",
                "the branch has files that the repository's own filter `{}` has not cleaned",
                printable(filter)
            );
            context.note(note.hint("a workspace's config runs nothing here; define the filter with `git config --global`, or check those files before you push"));
        }
    }
    Ok(())
}

fn has_carriage_return(content: impl Read) -> io::Result<bool> {
    let mut content = BufReader::new(content);
    loop {
        let chunk = content.fill_buf()?;
        if chunk.is_empty() || chunk.contains(&b'\r') {
            return Ok(!chunk.is_empty());
        }
        let length = chunk.len();
        content.consume(length);
    }
}
