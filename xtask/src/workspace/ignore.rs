//! Which of a sandbox's files git would ignore. Git itself decides, in an empty repository that has only the rules.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use sandcast_core::host::{self, Scratch, files, git};
use sandcast_core::oci::paths;
use sandcast_core::support::Result;

use super::files::{Collector, Mode};
use super::folder::paths_below;
use crate::backend::Guest;

const IGNORE: &str = ".gitignore";
const EXCLUDE: &str = ".git/info/exclude";
/// The folder in a baseline with the rules that stand outside the workspace, laid out as in a repository.
pub const OUTER_RULES: &str = "rules";

/// A repository of sandcast's own, which is gone when this is dropped.
pub struct Repository(pub Scratch);

/// Copies the rules of the folders above a workspace, and its repository's private ones, into a baseline's folder.
pub fn keep_outer_rules(workspace: &Path, baseline: &Path) -> Result<()> {
    let Some(top) = git::top_of(workspace) else { return Ok(()) };
    let mut copies = Vec::new();
    for above in workspace.ancestors().skip(1) {
        if let Ok(inside) = above.strip_prefix(&top) {
            copies.push((above.join(IGNORE), inside.join(IGNORE)));
        }
    }
    let [_, shared] = git::folders(&top)?;
    copies.push((shared.join("info/exclude"), EXCLUDE.into()));
    for (from, to) in copies.into_iter().filter(|(from, _)| from.is_file()) {
        files::write(&baseline.join(OUTER_RULES).join(to), fs_err::read(from)?)?;
    }
    Ok(())
}

pub fn add_outer_rules(baseline: &Path, patterns: &[String]) -> Result<()> {
    let path = baseline.join(OUTER_RULES).join(EXCLUDE);
    let earlier = if path.is_file() { fs_err::read(&path)? } else { Vec::new() };
    files::write(&path, [earlier, format!("\n{}\n", patterns.join("\n")).into_bytes()].concat())
}

impl Repository {
    pub fn new(baseline: &Path) -> Result<Self> {
        let scratch = Scratch::within(baseline)?;
        git::ask(&scratch.path, &["init", "--quiet", "--template="])?;
        let rules = baseline.join(OUTER_RULES);
        for path in paths_below(&rules, "")?.iter().map(|path| files::os_path(path)) {
            if rules.join(&path).is_file() {
                files::write(&scratch.path.join(&path), fs_err::read(rules.join(&path))?)?;
            }
        }
        Ok(Self(scratch))
    }

    /// Picks the paths of the sandbox's workspace that git would ignore, by the rules as they now are.
    pub fn ignored(&self, guest: &Guest, prefix: &str, paths: &[&String]) -> Result<BTreeSet<String>> {
        if paths.is_empty() {
            return Ok(BTreeSet::new());
        }
        self.fetch_rules(guest, prefix, paths)?;
        // git fails if it ignores nothing, so it is also asked about a name that it does.
        let sure = format!("ignored-{}", host::unique_id());
        fs_err::create_dir_all(self.0.path.join(".git/info"))?;
        let mut exclude =
            fs_err::OpenOptions::new().create(true).append(true).open(self.0.path.join(EXCLUDE))?;
        writeln!(exclude, "\n/{sure}")?;

        let start = format!("./{prefix}");
        let arguments = ["check-ignore", "--no-index", "--verbose", "-z", "--stdin"];
        let answer = git::tell(&self.0.path, &arguments, |input| {
            for path in paths {
                input.write_all(&paths::encode(&format!("{start}{path}\0")))?;
            }
            Ok(write!(input, "{sure}\0")?)
        })?;
        let fields: Vec<&str> = answer.split('\0').collect();
        let mut ignored = BTreeSet::new();
        for [_source, _line, rule, path] in fields.as_chunks().0 {
            if !rule.starts_with('!')
                && let Some(path) = path.strip_prefix(&start)
            {
                ignored.insert(path.to_owned());
            }
        }
        Ok(ignored)
    }

    /// Writes the `.gitignore` of each folder above the paths. Like git, it follows no link to one.
    fn fetch_rules(&self, guest: &Guest, prefix: &str, paths: &[&String]) -> Result<()> {
        let folders: BTreeSet<&str> = paths.iter().flat_map(|path| paths::ancestors(path).skip(1)).collect();
        let wanted = folders.into_iter().map(|folder| paths::join(folder, IGNORE)).collect();
        let mut collector = Collector::new(tempfile::tempfile_in(&self.0.path)?, &[]);
        collector.fetch(guest, &wanted)?;
        let rules = collector.finish()?;
        for (path, entry) in rules.entries.iter().filter(|(_, entry)| entry.mode != Mode::Link) {
            let place = self.0.path.join(files::os_path(&format!("{prefix}{path}")));
            fs_err::create_dir_all(place.parent().unwrap_or(&place))?;
            io::copy(&mut rules.open(entry), &mut fs_err::File::create(&place)?)?;
        }
        Ok(())
    }
}
