//! What a project declares, and so what a clean room installs and runs for it. Each ecosystem has a file.

mod cargo;
mod go;
mod maven;
mod node;
pub mod output;
mod python;
pub mod toolchains;

use std::sync::Arc;

pub use python::VENV;
use sandcast_core::host::{Root, files};
use sandcast_core::support::{Diagnostic, Location, Result, Source, problem};

/// Where a package manager goes that the project needs and the image lacks.
pub const TOOLS: &str = "/tmp/sandcast-tools";
const MAX_LOCK_BYTES: u64 = 50_000_000;

/// A project's files, of which the readers open only those that they know.
pub struct Files<'a> {
    pub paths: &'a [String],
    pub read: &'a dyn Fn(&str) -> Result<Arc<Source>>,
}

/// What a project's files say that it depends on, and how it is installed and tested.
#[derive(Debug, Default)]
pub struct Declared {
    pub names: Vec<String>,
    pub floating: Vec<Diagnostic>,
    /// The lock files that are installed from, and what they lack.
    pub locks: Vec<String>,
    pub unlocked: Vec<Diagnostic>,
    /// Files that may declare more, and that were not read.
    pub unread: Vec<&'static str>,
    /// Shell commands.
    pub install: Vec<String>,
    pub tests: Vec<String>,
    /// Each prints one line for each package that is installed.
    pub listings: Vec<String>,
    /// The toolchains that the install needs, by conda-forge's names.
    pub tools: Vec<&'static str>,
    /// Whether it is for daily work. The image is then made for it, and Python's environment has its own pip.
    is_daily: bool,
}

/// Reads one of a project's files. A lock may be far larger than any file that a person writes.
pub fn read(root: &Root, name: &str) -> Result<Arc<Source>> {
    if !(name.contains("lock") || name.contains("shrinkwrap") || name.ends_with(".sum")) {
        return root.read(name);
    }
    let bytes = files::read_bytes(&root.join(name), name, MAX_LOCK_BYTES)?;
    Ok(Source::new(name, &String::from_utf8_lossy(&bytes)))
}

/// What a clean room installs: exactly what the project declares.
pub fn declared(files: &Files) -> Result<Declared> {
    read_all(files, Declared::default())
}

/// What a sandbox for daily work installs. That includes what only the project's own build can tell.
pub fn for_daily_work(files: &Files) -> Result<Declared> {
    let mut declared = read_all(files, Declared { is_daily: true, ..Declared::default() })?;
    if declared.unread.iter().any(|name| ["setup.py", "setup.cfg", "pyproject.toml"].contains(name)) {
        if !declared.tools.contains(&"python") {
            python::environment(&mut declared, None);
        }
        declared.install.push(format!("{VENV}/bin/pip install --no-cache-dir --editable ."));
    }
    Ok(declared)
}

fn read_all(files: &Files, mut declared: Declared) -> Result<Declared> {
    for read in [python::read, node::read, cargo::read, go::read, maven::read] {
        read(files, &mut declared)?;
    }
    // Python needs to declare nothing. In a Node project, its files are taken for helpers.
    let is_test = |path: &String| path.rsplit('/').next().is_some_and(|name| name.starts_with("test_"));
    let has_python =
        files.paths.iter().any(|path| path.ends_with(".py") && (declared.tests.is_empty() || is_test(path)));
    if has_python
        && !files.has("package.json")
        && !declared.listings.iter().any(|listing| listing.contains(python::VENV))
    {
        python::environment(&mut declared, None);
    }
    Ok(declared)
}

/// Joins commands into one line of shell, with the paths that installs and tests need.
pub fn script(commands: &[String]) -> String {
    format!(
        "unset NODE_PATH; export PYTHONPATH=src PATH={TOOLS}/node_modules/.bin:$PATH; {}",
        commands.join(" && ")
    )
}

/// Joins commands into a line of shell that runs in the environment that the install made.
pub fn with_environment(commands: &[String]) -> String {
    format!("export PATH={}/bin:$PATH; {}", python::VENV, script(commands))
}

impl Files<'_> {
    pub fn has(&self, path: &str) -> bool {
        self.paths.iter().any(|known| known == path)
    }

    /// Reads a file, if the project has it.
    pub fn get(&self, path: &str) -> Result<Option<Arc<Source>>> {
        if self.has(path) { (self.read)(path).map(Some) } else { Ok(None) }
    }

    /// Reads the files of this name, in any folder but one that holds samples.
    fn named(&self, name: &str) -> Result<Vec<Arc<Source>>> {
        self.paths
            .iter()
            .filter(|path| path.rsplit('/').next() == Some(name))
            .filter(|path| {
                !path
                    .split('/')
                    .any(|part| ["src", "tests", "testdata", "fixtures", "templates"].contains(&part))
            })
            .map(|path| (self.read)(path))
            .collect()
    }
}

impl Declared {
    /// Notes that the project needs a command. `package` is conda-forge's name for what brings the command.
    fn require(&mut self, command: &str, package: &'static str) {
        self.tools.push(package);
        if self.is_daily {
            return;
        }
        self.install.push(format!("{{ command -v {command} > /dev/null || {{ echo 'the image has no {command}; `sandcast add CLASS conda {package}` brings it'; exit 127; }}; }}"));
    }

    fn lacks(&mut self, lock: &Source, wanted: &str, at: Location, mend: &str) {
        let problem = problem!(StaleLock, "`{wanted}` is declared, but {} does not have it", lock.name);
        self.unlocked.push(problem.at(at).hint(format!("run `{mend}`, and commit the lock")));
    }
}

fn lines(file: &Source) -> impl Iterator<Item = (&str, Location)> {
    file.text.split_inclusive('\n').scan(0, |offset, line| {
        let start = std::mem::replace(offset, *offset + line.len());
        Some((line.trim(), file.locate(start..start + line.trim_end().len())))
    })
}

/// The names and versions in a lock of uv, Poetry or Cargo. It can be megabytes, and only tools write it, so it is not parsed.
fn locked_packages(lock: &Source) -> Vec<(&str, &str)> {
    let tables = lock.text.split("[[package]]").skip(1);
    tables
        .map(|table| {
            ["name = ", "version = "]
                .map(|key| {
                    table
                        .lines()
                        .find_map(|line| line.strip_prefix(key))
                        .unwrap_or_default()
                        .trim_matches('"')
                })
                .into()
        })
        .collect()
}

#[cfg(test)]
mod tests;
