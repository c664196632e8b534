//! Python: `uv.lock` or `poetry.lock` if there is one, and otherwise `requirements.txt` and `pyproject.toml`.

use std::str::FromStr;

use pep440_rs::{Version, VersionSpecifiers};
use sandcast_core::manifest::Requirement;
use sandcast_core::manifest::kinds::certificate::BUNDLE;
use sandcast_core::manifest::requirement::{normalize_pip_name, pip_name};
use sandcast_core::support::{Location, Node, Result, Source, document, problem, quote};
use serde_json::Value;

use super::{Declared, Files, TOOLS, lines, locked_packages};

/// An environment that sees nothing of what the image has installed.
pub const VENV: &str = "/tmp/sandcast-venv";
const FOR_TESTS: [&str; 2] = ["test", "dev"];

pub fn read(files: &Files, declared: &mut Declared) -> Result<()> {
    let project =
        files.get("pyproject.toml")?.map(|file| document::parse(&file, &mut Vec::new())).transpose()?;
    let mut unread = Vec::new();
    let mut specs = project.as_ref().map(|tree| of_project(tree, &mut unread)).unwrap_or_default();
    if let Some((tree, lock)) = project.as_ref().zip(files.get("uv.lock")?.or(files.get("poetry.lock")?)) {
        from_lock(declared, tree, &lock, specs);
        return Ok(());
    }
    let mut arguments = Vec::from_iter(specs.iter().map(|(spec, _)| quote::shell(spec)));
    for name in ["requirements.txt", "requirements-dev.txt", "requirements-test.txt"] {
        let Some(file) = files.get(name)? else { continue };
        arguments.push(format!("-r {name}"));
        for (line, at) in lines(&file) {
            let spec =
                line.split(['#', '\\']).next().unwrap_or(line).split(" --").next().unwrap_or_default().trim();
            if !spec.is_empty() && !spec.starts_with('-') {
                specs.push((spec.to_owned(), at));
            }
        }
    }
    for (spec, at) in specs {
        let requirement = Requirement::pip(&spec);
        declared.names.push(requirement.name().unwrap_or(&spec).to_owned());
        if matches!(requirement, Requirement::Floating { .. } | Requirement::Remote { pinned: false }) {
            let problem = problem!(FloatingPip, "`{spec}` has no exact version");
            declared.floating.push(problem.at(at).hint("write `name==VERSION`"));
        }
    }
    for (name, mark) in
        [("setup.py", "requires"), ("setup.cfg", "requires"), ("Pipfile", ""), ("environment.yml", "")]
    {
        unread.extend(files.get(name)?.filter(|file| file.text.contains(mark)).map(|_| name));
    }
    declared.unread.extend(unread);
    if !arguments.is_empty() {
        environment(
            declared,
            Some(format!(
                "python3 -m pip --python {VENV}/bin/python install --no-cache-dir {}",
                arguments.join(" ")
            )),
        );
    }
    Ok(())
}

pub fn environment(declared: &mut Declared, install: Option<String>) {
    let flag = if declared.is_daily { "" } else { " --without-pip" };
    declared.install.push(format!("python3 -m venv{flag} {VENV}"));
    declared.install.extend(install);
    run_in_environment(declared);
}

fn run_in_environment(declared: &mut Declared) {
    declared.tools.push("python");
    declared.tests.push("if python -c 'import pytest' 2> /dev/null; then python -m pytest; else python -m unittest discover $(test -d tests -a ! -e tests/__init__.py && echo -s tests); fi".into());
    declared.listings.push(format!("find {VENV} -name '*.dist-info' -prune"));
}

fn from_lock(declared: &mut Declared, tree: &Node, lock: &Source, specs: Vec<(String, Location)>) {
    let tool = lock.name.trim_end_matches(".lock");
    let locked = locked_packages(lock);
    declared.locks.push(lock.name.clone());
    for (spec, at) in specs {
        let name = pip_name(&spec);
        let range = spec.split(';').next().and_then(|head| {
            VersionSpecifiers::from_str(
                head[head.find(['=', '<', '>', '~', '!'])?..].trim_end_matches([')', ' ']),
            )
            .ok()
        });
        let fits = |version: &str| {
            range
                .as_ref()
                .zip(Version::from_str(version).ok())
                .is_none_or(|(range, version)| range.contains(&version))
        };
        // A marker may leave one out on every system that the lock is for.
        if Requirement::pip(&spec).name().is_some()
            && !spec.contains(';')
            && !locked.iter().any(|(known, version)| normalize_pip_name(known) == name && fits(version))
        {
            declared.lacks(lock, &spec, at, &format!("{tool} lock"));
        }
        declared.names.push(name);
    }
    for name in own_needs(lock).filter(|name| {
        tree.at("project/dependencies").is_some() && !declared.names.iter().any(|known| known == name)
    }) {
        let problem = problem!(StaleLock, "{} installs `{name}`, which is no longer declared", lock.name);
        declared
            .unlocked
            .push(problem.at(tree.locate("project/dependencies")).hint("run `uv lock`, and commit the lock"));
    }
    let flags = |table: &str, flag: &str| {
        String::from_iter(
            FOR_TESTS
                .iter()
                .filter(|name| tree.at(&format!("{table}/{name}")).is_some())
                .map(|name| format!(" {flag} {name}")),
        )
    };
    // Both tools bring authorities of their own, and would not trust the image's.
    let trust = format!(
        "{{ test ! -e {BUNDLE} || export SSL_CERT_FILE=${{SSL_CERT_FILE:-{BUNDLE}}} REQUESTS_CA_BUNDLE=${{REQUESTS_CA_BUNDLE:-{BUNDLE}}}; }}"
    );
    let fetch = format!(
        "python3 -m venv --without-pip {TOOLS} && python3 -m pip --python {TOOLS}/bin/python install --quiet {tool}"
    );
    declared.install.extend([
        trust,
        format!("{{ tool=$(command -v {tool}) || {{ {fetch} && tool={TOOLS}/bin/{tool}; }}; }}"),
    ]);
    if tool == "uv" {
        // Not `--locked`, for which a mirror is reason enough to refuse.
        let parts =
            flags("project/optional-dependencies", "--extra") + &flags("dependency-groups", "--group");
        declared.install.push(format!("UV_PROJECT_ENVIRONMENT={VENV} $tool sync --frozen --no-cache{parts}"));
        run_in_environment(declared);
    } else {
        let extras = flags("project/optional-dependencies", "--extras");
        environment(
            declared,
            Some(format!(
                "VIRTUAL_ENV={VENV} PATH={VENV}/bin:$PATH $tool install --no-root --no-interaction{extras}"
            )),
        );
    }
}

/// What `uv.lock` says that the project itself depends on.
fn own_needs(lock: &Source) -> impl Iterator<Item = &str> {
    let own = lock.text.split("[[package]]").find(|table| table.contains(" = \".\" }\ndependencies = ["));
    let list = own
        .and_then(|table| table.split_once("\ndependencies = [")?.1.split("\n]").next())
        .unwrap_or_default();
    list.lines().filter_map(|line| line.split('"').nth(1))
}

/// The requirements of a `pyproject.toml`, each as pip takes it.
fn of_project(tree: &Node, unread: &mut Vec<&'static str>) -> Vec<(String, Location)> {
    let optional = ["project/optional-dependencies", "dependency-groups"]
        .into_iter()
        .flat_map(|table| FOR_TESTS.map(|name| format!("{table}/{name}")));
    let nodes = ["project/dependencies".to_owned()]
        .into_iter()
        .chain(optional)
        .filter_map(|path| tree.at(&path))
        .flat_map(Node::items);
    let mut specs =
        Vec::from_iter(nodes.filter_map(|node| Some((node.as_str()?.to_owned(), node.span.locate()))));
    let groups = ["dependencies", "dev-dependencies", "group/dev/dependencies", "group/test/dependencies"];
    for table in groups.into_iter().filter_map(|group| tree.at(&format!("tool/poetry/{group}"))) {
        for (name, wanted) in
            table.to_value().as_object().into_iter().flatten().filter(|(name, _)| *name != "python")
        {
            match poetry_requirement(name, wanted) {
                Some(spec) => specs.push((spec, table.locate(name))),
                None => unread.push("pyproject.toml"),
            }
        }
    }
    let is_dynamic = tree
        .at("project/dynamic")
        .is_some_and(|list| list.items().iter().any(|item| item.as_str() == Some("dependencies")));
    if is_dynamic && tree.at("tool/poetry").is_none() {
        unread.push("pyproject.toml");
    }
    specs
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn poetry_is_put_in_the_words_of_pip() {
        let of = |wanted: Value| poetry_requirement("a", &wanted).unwrap_or_default();
        let specs = ["*", "1.2", "^1.2", "^0.2.3", "~1.2.3", "~=1.2", ">=1,<2", "1 || 2"]
            .map(|range| of(range.into()));
        assert_eq!(
            specs,
            ["a", "a==1.2", "a>=1.2,==1.*", "a>=0.2.3,==0.2.*", "a>=1.2.3,==1.2.*", "a~=1.2", "a>=1,<2", ""]
        );
        assert_eq!(of(serde_json::json!({ "version": "1", "extras": ["b"] })), "a[b]==1");
    }
}
