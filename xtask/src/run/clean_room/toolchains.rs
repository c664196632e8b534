//! The toolchains that a repository asks for, and their versions, from the files of the usual version managers.

use std::collections::BTreeMap;

use sandcast_core::support::{Node, Result, document};

use super::{Files, lines};

/// What version managers call a tool, and conda-forge's name for it.
const NAMES: [(&str, &str); 16] = [
    ("bun", "bun"),
    ("deno", "deno"),
    ("go", "go"),
    ("golang", "go"),
    ("gradle", "gradle"),
    ("java", "openjdk"),
    ("maven", "maven"),
    ("node", "nodejs"),
    ("nodejs", "nodejs"),
    ("pnpm", "pnpm"),
    ("poetry", "poetry"),
    ("python", "python"),
    ("ruby", "ruby"),
    ("rust", "rust"),
    ("uv", "uv"),
    ("yarn", "yarn"),
];
/// The files whose first line is one tool's version.
const VERSION_FILES: [(&str, &str); 6] = [
    (".python-version", "python"),
    (".nvmrc", "nodejs"),
    (".node-version", "nodejs"),
    (".go-version", "go"),
    (".java-version", "openjdk"),
    ("rust-toolchain", "rust"),
];

/// The languages and tools that a repository needs, with their versions.
#[derive(Debug, Default, PartialEq)]
pub struct Toolchains {
    /// Each by conda-forge's name, with what follows the name in a requirement: `=22`, `>=3.12`, or nothing.
    pub wanted: BTreeMap<&'static str, String>,
    /// The tools of a version manager's that sandcast has no package for.
    pub unknown: Vec<String>,
}

impl Toolchains {
    /// A version manager's word wins over the range that a project allows.
    pub fn of(files: &Files) -> Result<Self> {
        let mut found = Self::default();
        found.read_ranges(files)?;
        for (name, package) in VERSION_FILES {
            if let Some(file) = files.get(name)?
                && let Some((line, _)) =
                    lines(&file).find(|(line, _)| !line.is_empty() && !line.starts_with('#'))
            {
                found.wanted.insert(package, pin(line));
            }
        }
        if let Some(channel) = value_in(files, "rust-toolchain.toml", "toolchain/channel")? {
            found.wanted.insert("rust", pin(&channel));
        }
        found.read_managers(files)?;
        Ok(found)
    }

    fn read_ranges(&mut self, files: &Files) -> Result<()> {
        if let Some(range) = value_in(files, "pyproject.toml", "project/requires-python")? {
            let range = range.replace(' ', "");
            if range.starts_with(['<', '>', '=', '~', '!'])
                && range.chars().all(|c| c.is_ascii_digit() || "<>=~!.,*".contains(c))
            {
                self.wanted.insert("python", range);
            }
        }
        if let Some(range) = value_in(files, "package.json", "engines/node")?
            && !range.contains('>')
        {
            let last_choice = range.rsplit("||").next().unwrap_or_default();
            self.wanted.insert("nodejs", pin(last_choice.split('.').next().unwrap_or_default()));
        }
        if let Some(file) = files.get("go.mod")?
            && let Some(version) = lines(&file).find_map(|(line, _)| line.strip_prefix("go "))
        {
            // That line is the oldest Go that will do.
            self.wanted.insert("go", pin(version).replace('=', ">="));
        }
        Ok(())
    }

    fn read_managers(&mut self, files: &Files) -> Result<()> {
        if let Some(file) = files.get(".tool-versions")? {
            for (line, _) in lines(&file) {
                let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
                if let Some(tool) = words.next() {
                    self.add(tool, words.next().unwrap_or_default());
                }
            }
        }
        for name in [".mise.toml", "mise.toml"] {
            let Some(file) = files.get(name)? else { continue };
            let tree = document::parse(&file, &mut Vec::new())?.to_value();
            for (tool, wanted) in tree["tools"].as_object().into_iter().flatten() {
                let version = wanted.as_str().or(wanted[0].as_str()).or(wanted["version"].as_str());
                self.add(tool, version.unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Adds a tool by the name that a version manager has for it.
    pub fn add(&mut self, tool: &str, version: &str) {
        match NAMES.iter().find(|(name, _)| *name == tool) {
            Some((_, package)) => drop(self.wanted.insert(package, pin(version))),
            None => self.unknown.push(tool.to_owned()),
        }
    }
}

/// The numbers in a version such as `v22.1` or `temurin-21.0.2+13`, after `=`. A word such as `lts/*` has none.
fn pin(version: &str) -> String {
    let from_digit = version.trim_start_matches(|c: char| !c.is_ascii_digit());
    let numbers = from_digit.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
    if numbers.is_empty() || version.starts_with("nightly") {
        return String::new();
    }
    format!("={}", numbers.trim_end_matches('.'))
}

fn value_in(files: &Files, name: &str, path: &str) -> Result<Option<String>> {
    let Some(file) = files.get(name)? else { return Ok(None) };
    Ok(document::parse(&file, &mut Vec::new())?.at(path).and_then(Node::as_str).map(str::to_owned))
}

#[cfg(test)]
mod tests {
    use sandcast_core::support::Source;

    use super::*;

    fn wanted(given: &[(&str, &str)]) -> Vec<String> {
        let paths: Vec<String> = given.iter().map(|(name, _)| (*name).to_owned()).collect();
        let read = |name: &str| Ok(Source::new(name, given.iter().find(|(own, _)| *own == name).unwrap().1));
        let found = Toolchains::of(&Files { paths: &paths, read: &read }).unwrap();
        found.wanted.iter().map(|(name, range)| format!("{name}{range}")).chain(found.unknown).collect()
    }

    #[test]
    fn each_manager_is_read_as_people_write_it() {
        let asdf = "# tools\r\nnodejs 22.11.0 20.0.0\r\njava temurin-21.0.2+13 # LTS\r\n\r\nelm 0.19";
        assert_eq!(wanted(&[(".tool-versions", asdf)]), ["nodejs=22.11.0", "openjdk=21.0.2", "elm"]);
        let mise = "[tools]\nnode = 'lts'\npython = ['3.12', '3.11']\ngo = { version = '1.23' }";
        assert_eq!(wanted(&[("mise.toml", mise)]), ["go=1.23", "nodejs", "python=3.12"]);
        assert_eq!(
            wanted(&[(".nvmrc", "v20\n"), ("rust-toolchain", "nightly-2026-01-01")]),
            ["nodejs=20", "rust"]
        );
    }

    #[test]
    fn a_pin_wins_over_a_range() {
        let project = ("pyproject.toml", "[project]\nrequires-python = '>= 3.12, <4'");
        assert_eq!(
            wanted(&[project, ("go.mod", "module a\ngo 1.22.1\n")]),
            ["go>=1.22.1", "python>=3.12,<4"]
        );
        assert_eq!(wanted(&[project, (".python-version", "3.13")]), ["python=3.13"]);
        assert_eq!(wanted(&[("package.json", r#"{"engines": {"node": "^18.2 || ^20.1"}}"#)]), ["nodejs=20"]);
    }
}
