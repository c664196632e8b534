//! What a project declares, and so what a clean room installs and runs for it.

use serde_json::Value;

use crate::manifest::Requirement;
use crate::support::{Diagnostic, Node, Result, Source, document, problem, quote};

/// An environment that sees nothing of what the image has installed.
const VENV: &str = "/tmp/sandcast-venv";

#[derive(Debug, Default)]
pub struct Declared {
    pub names: Vec<String>,
    pub floating: Vec<Diagnostic>,
    /// Files that may declare more, and that were not read.
    pub unread: Vec<&'static str>,
    /// Shell commands.
    pub install: Vec<String>,
    pub tests: Vec<String>,
    /// Each prints one line for each package that is installed.
    pub listings: Vec<String>,
}

/// `read` gives a file at the top of the project, if it is there.
pub fn declared(
    read: impl Fn(&str) -> Result<Option<std::sync::Arc<Source>>>,
    has_python_files: bool,
) -> Result<Declared> {
    let mut declared = Declared::default();
    let mut arguments = Vec::new();
    for name in ["requirements.txt", "requirements-dev.txt", "requirements-test.txt"] {
        let Some(file) = read(name)? else { continue };
        arguments.push(format!("-r {name}"));
        let mut offset = 0;
        for line in file.text.split_inclusive('\n') {
            let spec =
                line.split(['#', '\\']).next().unwrap_or(line).split(" --").next().unwrap_or_default().trim();
            if !spec.is_empty() && !spec.starts_with('-') {
                declared.pip(spec, file.locate(offset..offset + line.trim_end().len()));
            }
            offset += line.len();
        }
    }
    if let Some(file) = read("pyproject.toml")? {
        let tree = document::parse(&file, &mut Vec::new())?;
        let at = |path: &str| path.split('/').try_fold(&tree, |node, key| node.get(key));
        let lists = [
            "project/dependencies",
            "project/optional-dependencies/test",
            "project/optional-dependencies/dev",
            "dependency-groups/test",
            "dependency-groups/dev",
        ];
        let nodes = lists.into_iter().filter_map(at).flat_map(Node::items);
        for (spec, node) in nodes.filter_map(|node| Some((node.as_str()?, node))) {
            arguments.push(quote::shell(spec));
            declared.pip(spec, node.span.locate());
        }
        let groups =
            ["dependencies", "dev-dependencies", "group/dev/dependencies", "group/test/dependencies"];
        for table in groups.into_iter().filter_map(|group| at(&format!("tool/poetry/{group}"))) {
            for (name, wanted) in
                table.to_value().as_object().into_iter().flatten().filter(|(name, _)| *name != "python")
            {
                match poetry_requirement(name, wanted) {
                    Some(spec) => {
                        arguments.push(quote::shell(&spec));
                        declared.pip(&spec, table.locate(name));
                    }
                    None => declared.unread.push("pyproject.toml"),
                }
            }
        }

        if at("project/dynamic")
            .is_some_and(|list| list.items().iter().any(|item| item.as_str() == Some("dependencies")))
            && at("tool/poetry").is_none()
        {
            declared.unread.push("pyproject.toml");
        }
    }
    for (name, mark) in
        [("setup.py", "requires"), ("setup.cfg", "requires"), ("Pipfile", ""), ("environment.yml", "")]
    {
        declared.unread.extend(read(name)?.filter(|file| file.text.contains(mark)).map(|_| name));
    }
    let package_json = read("package.json")?;
    if !arguments.is_empty() || (has_python_files && package_json.is_none()) {
        declared.install.push(format!("python3 -m venv --without-pip {VENV}"));
        declared.install.extend((!arguments.is_empty()).then(|| {
            format!(
                "python3 -m pip --python {VENV}/bin/python install --no-cache-dir {}",
                arguments.join(" ")
            )
        }));
        declared.tests.push("if python -c 'import pytest' 2> /dev/null; then python -m pytest; else python -m unittest discover $(test -d tests -a ! -e tests/__init__.py && echo -s tests); fi".into());
        declared.listings.push(format!("find {VENV} -name '*.dist-info' -prune"));
    }
    if let Some(file) = package_json {
        let (tree, is_locked) =
            (document::parse(&file, &mut Vec::new())?, read("package-lock.json")?.is_some());
        for section in ["dependencies", "devDependencies"] {
            for (name, version) in tree.to_value()[section].as_object().into_iter().flatten() {
                declared.names.push(name.clone());
                let version = Value::as_str(version).unwrap_or_default();
                if !is_locked
                    && !matches!(
                        Requirement::npm(&format!("{name}@{version}")),
                        Requirement::Local | Requirement::Exact { .. } | Requirement::Remote { pinned: true }
                    )
                {
                    let problem =
                        problem!(FloatingNpm, "`{name}` is `{version}`, and there is no package-lock.json");
                    let hint = "commit the lock file, or give an exact version";
                    declared.floating.push(problem.at(tree.locate(&format!("{section}/{name}"))).hint(hint));
                }
            }
        }
        declared
            .install
            .push(format!("npm {} --no-audit --no-fund", if is_locked { "ci" } else { "install" }));
        declared.tests.push("npm test".into());
        declared.listings.push("npm ls --all --parseable | grep node_modules".into());
    }
    Ok(declared)
}

/// Poetry's way to write a dependency, as pip takes it. `None` for a path, a repository or a choice.
fn poetry_requirement(name: &str, wanted: &Value) -> Option<String> {
    let range = wanted.as_str().or(wanted["version"].as_str())?.trim();
    let extras: Vec<&str> =
        wanted["extras"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    let extras = if extras.is_empty() { String::new() } else { format!("[{}]", extras.join(",")) };
    let parts: Vec<&str> = range.get(1..)?.split('.').collect();
    let same_up_to =
        |last: usize| format!(">={},=={}.*", &range[1..], parts[..=last.min(parts.len() - 1)].join("."));
    let range = match range.chars().next()? {
        _ if range.contains('|') => return None,
        '*' => String::new(),
        '^' => same_up_to(parts.iter().take_while(|part| **part == "0").count()),
        '~' if !range.starts_with("~=") => same_up_to(1),
        '0'..='9' => format!("=={range}"),
        _ => range.to_owned(),
    };
    Some(format!("{name}{extras}{range}"))
}

/// `commands` in the environment that the install made.
pub fn script(commands: &[String]) -> String {
    format!("unset NODE_PATH; export PYTHONPATH=src; {}", commands.join(" && "))
}

pub fn with_environment(commands: &[String]) -> String {
    format!("export PATH={VENV}/bin:$PATH; {}", script(commands))
}

/// The modules that Python or Node said they could not find.
pub fn missing_modules(output: &str) -> Vec<&str> {
    let named = ["No module named '", "Cannot find module '", "Cannot find package '"]
        .into_iter()
        .flat_map(|words| output.split(words).skip(1));
    let mut names: Vec<&str> = named
        .filter_map(|rest| rest.split('\'').next())
        .filter(|name| !name.starts_with(['.', '/']))
        .collect();
    names.sort_unstable();
    names.dedup();
    names
}

impl Declared {
    fn pip(&mut self, spec: &str, at: crate::support::diagnostic::Location) {
        let requirement = Requirement::pip(spec);
        self.names.push(requirement.name().unwrap_or(spec).to_owned());
        if matches!(requirement, Requirement::Floating { .. } | Requirement::Remote { pinned: false }) {
            let problem = problem!(FloatingPip, "`{spec}` has no exact version");
            self.floating.push(problem.at(at).hint("write `name==VERSION`"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn poetry_is_put_in_the_words_of_pip() {
        let spec = |wanted: Value| poetry_requirement("a", &wanted).unwrap_or_default();
        let ranges = ["*", "1.2", "^1.2", "^0.2.3", "~1.2.3", "~=1.2", ">=1,<2", "1 || 2"]
            .map(|range| spec(range.into()));
        assert_eq!(
            ranges,
            ["a", "a==1.2", "a>=1.2,==1.*", "a>=0.2.3,==0.2.*", "a>=1.2.3,==1.2.*", "a~=1.2", "a>=1,<2", ""]
        );
        assert_eq!(spec(serde_json::json!({ "version": "1", "extras": ["b"] })), "a[b]==1");
    }
}
