use super::*;

fn of(files: &[(&str, &str)]) -> Declared {
    let paths = Vec::from_iter(files.iter().map(|(path, _)| path.to_string()));
    let read = |name: &str| Ok(Source::new(name, files.iter().find(|(path, _)| *path == name).unwrap().1));
    declared(&Files { paths: &paths, read: &read }).unwrap()
}

fn said(problems: &[Diagnostic]) -> Vec<&str> {
    problems.iter().map(|problem| problem.message.as_str()).collect()
}

#[test]
fn a_python_lock_must_hold_each_requirement_within_its_range() {
    let project = "[project]\ndependencies = ['Six>=1.16', 'idna<3', 'attrs', 'colorama; os_name == \"nt\"']";
    let lock = "[[package]]\nname = \"six\"\nversion = \"1.17.0\"\n[[package]]\nname = \"idna\"\nversion = \"3.1\"\n";
    for name in ["uv.lock", "poetry.lock"] {
        let declared = of(&[("pyproject.toml", project), (name, lock)]);
        let lacking =
            ["idna<3", "attrs"].map(|spec| format!("`{spec}` is declared, but {name} does not have it"));
        assert_eq!(said(&declared.unlocked), lacking);
        assert!(declared.floating.is_empty());
    }
    assert_eq!(of(&[("pyproject.toml", project)]).floating.len(), 4);
}

#[test]
fn the_lock_chooses_the_tool_unless_the_project_names_one() {
    let package = r#"{ "dependencies": { "ms": "^2.0.0" } }"#;
    let named = r#"{ "packageManager": "yarn@4.1.0", "dependencies": { "ms": "^2.0.0", "m": "1" } }"#;
    let pnpm = ("pnpm-lock.yaml", "  ms@2.1.3:\n");
    let yarn = ("yarn.lock", "\n__metadata:\n\"ms@npm:^2.0.0\":\n");
    assert_eq!(
        of(&[("package.json", package), pnpm, yarn]).install.last().unwrap(),
        "pnpm install --frozen-lockfile"
    );
    let declared = of(&[("package.json", named), pnpm, yarn]);
    assert_eq!(declared.install.last().unwrap(), "yarn install --immutable");
    assert_eq!(said(&declared.unlocked), ["`m` is declared, but yarn.lock does not have it"]);
    assert_eq!(of(&[("package.json", package)]).floating.len(), 1);
}

#[test]
fn a_crate_floats_with_no_lock_and_is_missed_in_a_stale_one() {
    let manifest = "[dependencies]\nitoa = '1'\nhex = '=0.4.3'\nown = { path = 'own' }\nr = { package = 'ryu', version = '=1.0.5' }";
    assert_eq!(
        said(&of(&[("Cargo.toml", manifest)]).floating),
        ["`itoa` is `1`, and there is no Cargo.lock"]
    );
    let lock = "[[package]]\nname = \"itoa\"\n[[package]]\nname = \"hex\"\n";
    let declared = of(&[("Cargo.toml", manifest), ("Cargo.lock", lock)]);
    assert_eq!(said(&declared.unlocked), ["`ryu` is declared, but Cargo.lock does not have it"]);
}

#[test]
fn a_go_module_needs_an_exact_version_and_a_sum() {
    let module = "module m\r\nrequire (\r\n\ta.test/a v1.0.0\r\n\ta.test/b v1.0.0 // indirect\r\n\ta.test/c latest\r\n)\r\n\
        require a.test/d v0.0.0\r\nreplace a.test/d => ./d";
    let declared = of(&[("go.mod", module), ("go.sum", "a.test/a v1.0.0 h1:x\n")]);
    assert_eq!(said(&declared.unlocked), ["`a.test/b v1.0.0` is declared, but go.sum does not have it"]);
    assert_eq!(said(&declared.floating), ["`a.test/c` is `latest`, which is no exact version"]);
}

#[test]
fn a_maven_version_is_read_through_its_property() {
    let used = |name: &str, version: &str| {
        format!(
            "<dependency><groupId>g</groupId><artifactId>{name}</artifactId><version>{version}</version></dependency>"
        )
    };
    let all = [used("a", "1.2"), used("b", "${b}"), used("c", "LATEST"), used("d", "[1.2]")].concat();
    let declared = of(&[(
        "pom.xml",
        &format!("<project><properties><b>[1,)</b></properties><dependencies>{all}</dependencies></project>"),
    )]);
    assert_eq!(declared.names, ["g:a", "g:b", "g:c", "g:d"]);
    assert_eq!(
        said(&declared.floating),
        ["`g:b` is `[1,)`, which is no exact version", "`g:c` is `LATEST`, which is no exact version"]
    );
}

#[test]
fn uv_may_not_install_what_is_no_longer_declared() {
    let lock = "[[package]]\nname = \"app\"\nsource = { virtual = \".\" }\ndependencies = [\n    { name = \"six\" },\n]\n";
    let declared = of(&[("pyproject.toml", "project.dependencies = []"), ("uv.lock", lock)]);
    assert_eq!(said(&declared.unlocked), ["uv.lock installs `six`, which is no longer declared"]);
}

#[test]
fn each_language_of_a_project_is_tested_and_samples_are_not_read() {
    let declared =
        of(&[("Cargo.toml", "[workspace]"), ("templates/a/Cargo.toml", "{{ name }}"), ("test_a.py", "")]);
    assert_eq!(declared.tests.len(), 2);
    let empty = "running 0 tests\ntest result: ok. 0 passed";
    let logs = [
        empty.to_owned(),
        format!("test result: ok. 500 passed\n{empty}"),
        format!("1 passed in 0.1s\n{empty}"),
    ];
    assert_eq!(logs.map(|log| output::found_no_test(&log)), [true, false, false]);
}
