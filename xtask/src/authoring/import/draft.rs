//! The manifest under construction, and the rules that keep its order true to the Dockerfile's.
//!
//! A step goes after every kind that has an entry so far. An entry of an earlier kind then lands
//! ahead of that step, which is allowed only if the step has nothing to do with it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use sandcast_core::manifest::{EnvValue, File, Kind, Manifest, Step};
use sandcast_core::support::quote;

/// As much as a manifest can hold.
pub const MAX_BYTES: usize = 130_000;
/// Each entry is held against all before it, so the work grows with the square of this.
pub const MAX_ENTRIES: usize = 1000;

/// In a step, each of these means that it may have done anything.
pub const OPAQUE: [&str; 7] = ["| sh", "| bash", "|sh", "|bash", ".sh", "bash -", "sh -c"];

/// Installing packages depends on these, so they cannot wait until `files`.
const READ_BY_APT: [&str; 7] = [
    "/etc/apt",
    "/etc/dpkg",
    "/etc/localtime",
    "/etc/timezone",
    "/usr/sbin/policy-rc.d",
    "/usr/share/keyrings",
    "/usr/share/man",
];
const STANDARD_FOLDERS: [&str; 10] =
    ["/", "/etc", "/etc/profile.d", "/home", "/opt", "/root", "/srv", "/tmp", "/usr/local", "/usr/local/lib"];

#[derive(Default)]
pub struct Draft {
    pub manifest: Manifest,
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub shell: Vec<String>,
    /// Working folders that nothing has made yet.
    pub unmade: BTreeSet<String>,
    /// Where whole folders were copied to.
    pub copied_folders: BTreeSet<String>,
    /// Whether `CMD` is from an earlier stage, so that an `ENTRYPOINT` clears it.
    pub is_cmd_inherited: bool,
    /// Why the installs of the current instruction have stayed steps.
    reasons: Vec<String>,
    /// The latest kind that has an entry.
    reached: Option<Kind>,
    /// For each step, the variables that it saw, as words of shell.
    seen_by_step: Vec<BTreeMap<String, String>>,
    record: Vec<String>,
    step_bytes: usize,
}

impl Draft {
    pub fn is_root(&self) -> bool {
        self.user.as_deref().is_none_or(|user| matches!(user.split(':').next(), Some("root" | "0")))
    }

    pub fn is_overfull(&self) -> bool {
        let Manifest { apt, copies, binaries, files, conda, npm, pipx, pip, steps, .. } = &self.manifest;
        let entries = apt.len()
            + copies.len()
            + binaries.len()
            + files.len()
            + conda.len()
            + npm.len()
            + pipx.len()
            + pip.len()
            + steps.len();
        entries + self.unmade.len() > MAX_ENTRIES || self.step_bytes > MAX_BYTES
    }

    pub fn record(&mut self, what: &str) {
        if !self.record.iter().any(|earlier| earlier == what) {
            self.record.push(what.to_owned());
        }
    }

    pub fn take_record(&mut self) -> Vec<String> {
        std::mem::take(&mut self.record)
    }

    /// Notes why an install has stayed a step.
    pub fn explain(&mut self, reason: String) {
        if !self.reasons.contains(&reason) {
            self.reasons.push(reason);
        }
    }

    pub fn take_reasons(&mut self) -> Option<String> {
        let reasons = std::mem::take(&mut self.reasons);
        if reasons.is_empty() { None } else { Some(reasons.join("; ")) }
    }

    /// Notes that an entry of this kind was added.
    pub fn reach(&mut self, kind: Kind) {
        self.reached = self.reached.max(Some(kind));
        self.record(&kind.key());
    }

    pub fn is_untouched(&self) -> bool {
        self.reached <= Some(Kind::Remove) && self.manifest.steps.is_empty()
    }

    /// Whether a package or a user may be declared now.
    pub fn admits(&self, kind: Kind) -> bool {
        self.obstacle(kind, "").is_none()
    }

    pub fn has_step_after(&self, kind: Kind, words: &[&str]) -> bool {
        self.steps_after(kind).any(|run| words.iter().any(|word| run.contains(word)))
    }

    /// Whether something may be put at `path` now.
    pub fn admits_path(&self, kind: Kind, path: &str) -> bool {
        let configures_apt = READ_BY_APT.iter().any(|folder| Path::new(path).starts_with(folder));
        !self.is_taken(path) && !configures_apt && !self.may_be_undone(kind, path)
    }

    /// Whether an entry is at this path already.
    pub fn is_taken(&self, path: &str) -> bool {
        self.manifest.entries().any(|(_, name)| name == path)
            || self.manifest.binaries.iter().any(|binary| binary.path() == path)
    }

    /// Whether a step could change what an entry puts at this path. A script may install a package, whose own settings
    /// and data would then replace what is at `path`. Any program may write its settings into a home, unasked.
    pub fn may_be_undone(&self, kind: Kind, path: &str) -> bool {
        let is_exposed = ["/etc", "/tmp", "/var"].iter().any(|folder| Path::new(path).starts_with(folder));
        let is_setting = (path.starts_with("/root/") || path.starts_with("/home/")) && path.contains("/.");
        self.is_touched(kind, path)
            || (is_exposed && self.has_step_after(kind, &OPAQUE))
            || (is_setting && self.steps_after(kind).next().is_some())
    }

    /// Whether a step that would follow the kind names the path, a folder above it or something in it.
    pub fn is_touched(&self, kind: Kind, path: &str) -> bool {
        let words = self
            .steps_after(kind)
            .flat_map(|run| run.split(|c: char| c.is_whitespace() || "\"';=:>".contains(c)));
        let mut paths =
            words.map(|word| word.trim_end_matches(['*', '/'])).filter(|word| word.starts_with('/'));
        // From a variable or a pattern on, a word may be anything.
        let may_be = |named: &str| {
            named
                .split_once(['$', '{', '*', '?', '`'])
                .is_some_and(|(start, _)| start.len() > 1 && path.starts_with(start))
        };
        paths.any(|named| {
            Path::new(path).starts_with(named) || Path::new(named).starts_with(path) || may_be(named)
        })
    }

    /// Whether a path is known to be a folder. `COPY` and `ln` go into a folder that exists, whether or not a slash
    /// says so.
    pub fn is_folder(&self, path: &str) -> bool {
        let is_made = |file: &File| {
            Path::new(&file.path).starts_with(path)
                && (file.path != path || (&file.source, &file.text, &file.link) == (&None, &None, &None))
        };
        self.manifest.files.iter().any(is_made)
            || self.copied_folders.contains(path)
            || self.manifest.users.iter().any(|user| user.home() == path)
            || self.workdir.as_deref() == Some(path)
            || STANDARD_FOLDERS.contains(&path)
            || path.ends_with("/bin")
            || path.ends_with("/sbin")
    }

    pub fn add_file(&mut self, file: File) {
        self.unmade.retain(|folder| !Path::new(&file.path).starts_with(folder));
        self.manifest.files.push(file);
        self.reach(Kind::Files);
    }

    /// A command as the current user, in the current folder and shell.
    pub fn add_step(&mut self, run: &str, allow: BTreeMap<String, String>, seen: BTreeMap<String, String>) {
        let mut run = run.to_owned();
        let user = if self.is_root() { None } else { self.user.clone() };
        if let Some(folder) = self.workdir.clone().filter(|folder| folder != "/") {
            let quoted = quote::shell(&folder);
            if self.unmade.remove(&folder) {
                let owner: String =
                    user.iter().map(|user| format!(" && chown {} {quoted}", quote::shell(user))).collect();
                self.add_root_step(format!("test -d {quoted} || {{ mkdir -p {quoted}{owner}; }}"));
            }
            run = format!("cd {quoted} || exit; {run}");
        }

        self.push(Step { run, user, shell: self.shell.clone(), allow, ..Step::default() }, seen);
    }

    pub fn add_root_step(&mut self, run: String) {
        self.push(Step { run, ..Step::default() }, BTreeMap::new());
    }

    fn push(&mut self, step: Step, seen: BTreeMap<String, String>) {
        self.step_bytes += step.run.len();
        self.manifest.steps.push(Step { after: self.reached.unwrap_or(Kind::Env), ..step });
        self.seen_by_step.push(seen);
        self.record("steps");
    }

    pub fn finish(mut self) -> Manifest {
        // `env` is set once, at the top, so a step that saw another value sets that itself.
        for (step, seen) in self.manifest.steps.iter_mut().zip(self.seen_by_step) {
            let differs = |(name, value): &(String, String)| !matches!(self.manifest.env.get(name), Some(EnvValue::Literal(last)) if quote::shell(last) == *value);
            let settings: Vec<String> =
                seen.into_iter().filter(differs).map(|(name, value)| format!("{name}={value}")).collect();
            if !settings.is_empty() {
                step.run = format!("export {}; {}", settings.join(" "), step.run);
            }
        }
        let folders = self.unmade.into_iter().filter(|folder| Some(folder) != self.workdir.as_ref());
        self.manifest.files.extend(folders.map(|path| File { path, ..File::default() }));
        self.manifest.config.user = self.user;
        self.manifest.config.workdir = self.workdir;
        self.manifest
    }

    fn steps_after(&self, kind: Kind) -> impl Iterator<Item = &str> {
        self.manifest.steps.iter().filter(move |step| step.after >= kind).map(|step| step.run.as_str())
    }
}
