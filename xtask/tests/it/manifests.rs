//! `render`, `check` and `pins`: everything that needs no engine.

use serde_json::json;

use crate::support::{World, items, sha256, text};

crate::tests! {
    one_pass_reports_every_problem_with_its_line "",
    groups_cannot_cycle_conflict_or_escape "",
    groups_extend_one_list_in_order "",
    one_fault_is_one_finding "",
    what_looks_like_shell_gets_a_note "",
    no_entry_changes_what_the_tail_sets "",
    the_way_a_file_is_saved_does_not_matter "",
    drift_is_a_diff "",
    a_hand_written_dockerfile_is_not_overwritten "",
    a_floating_step_is_reported_at_the_manifest "",
    a_pair_holds_the_base_to_a_dependency "",
    pins_needs_no_project "",
    no_engine_is_one_line "",
    the_schema_accepts_the_shipped_manifests "check-jsonschema",
}

fn one_pass_reports_every_problem_with_its_line() {
    let world = World::new();
    world.write(
        "manifests/demo.json",
        r#"{ "from": "debian:latest",
             "atp": ["git"],
             "npm": ["pnpm@^10", 7],
             "pip": ["a==1.*", "b==1", "B==2"],
             "binaries": [{ "name": "act", "url": "https://example.test/act" }],
             "copies": [{ "image": "node", "source": "/a", "path": "/a" }],
             "files": [{ "source": "../secret", "path": "/b" }],
             "env": { "A": "one\ntwo" },
             "aptSources": [{ "name": "a", "keyring": "https://example.test/k", "sha256": "ab", "source": "deb [signed-by=/k] https://x.test s m" }],
             "agent": { "models": ["model-latest"] } }"#,
    );
    let run = world.run("render --json").exits(2).prints("did you mean `apt`?");
    let expected = "1:floating-base 2:unknown-key 3:invalid-value 3:floating-npm 4:floating-pip 4:conflict 5:missing-key \
                    6:floating-base 7:outside-context 8:invalid-value 9:invalid-value 9:invalid-value 10:floating-agent";
    assert_eq!(run.findings().join(" "), expected);
    assert!(items(&run.json()["findings"]).iter().all(|finding| finding["hint"].is_string()));
    assert!(!world.path("deploy").exists());
}

fn groups_cannot_cycle_conflict_or_escape() {
    let world = World::new();
    world.write("manifests/demo.toml", "from = 'debian:12'\ninclude = ['groups/a.json', 'groups/none.json']\nenv = { A = '2' }\n[[files]]\nsource = 'out'\npath = '/a'");
    world.write("manifests/groups/a.json", r#"{ "include": ["../groups/a.json"], "env": { "A": "1" } }"#);
    world.sh("mkdir -p deploy/demo && ln -s ../../manifests deploy/demo/out");
    assert_eq!(
        world.run("check --json").exits(2).findings(),
        ["2:unreadable", "3:conflict", "5:outside-context", "1:include-cycle"]
    );
}

fn groups_extend_one_list_in_order() {
    let world = World::new();
    for name in ["a", "b"] {
        let path = json!({ "prepend": format!("/{name}"), "append": format!("/{name}/last") });
        world.write(&format!("manifests/groups/{name}.json"), json!({ "env": { "PATH": path } }).to_string());
    }
    world.render(
        "demo",
        &json!({ "from": "debian:12", "include": ["groups/a.json", "groups/b.json", "groups/a.json"] }),
    );
    let rendered = world.read("deploy/demo/Dockerfile");
    assert!(rendered.contains(r#"PATH="/b:/a${PATH:+:$PATH}:/a/last:/b/last""#), "{rendered}");
}

fn one_fault_is_one_finding() {
    let world = World::new();
    let mixed = |one: &str, other: &str| {
        let url =
            json!({ "amd64": format!("https://x.test/{one}"), "arm64": format!("https://x.test/{other}") });
        json!({ "from": "a:1", "binaries": [{ "name": "a", "url": url, "sha256": sha256("a") }] })
    };
    for (manifest, finding, words) in [
        (json!({ "from": 12 }), "1:invalid-value", "in quotes"),
        (json!({}), "1:missing-key", "no `from`"),
        (json!({ "from": "a:1", "env": { "PATH": { "prepend": 5 } } }), "1:invalid-value", "in quotes"),
        (json!({ "from": "a:1", "workdir": "/a" }), "1:unknown-key", "the table `config` has"),
        (mixed("a.zip", "a.tgz"), "1:conflict", "different kinds"),
        (mixed("a.gz", "a.xz"), "1:conflict", "different kinds"),
    ] {
        world.write("manifests/demo.json", manifest.to_string());
        assert_eq!(world.run("render --json").exits(2).prints(words).findings(), [finding]);
    }
}

fn what_looks_like_shell_gets_a_note() {
    let mut world = World::with_class(
        &json!({ "from": "debian:12", "env": { "PATH": "/a:$PATH" }, "remove": ["/usr/share/doc/*"] }),
    );
    world.run("check").exits(0).tells("`$PATH` is not expanded").tells("no pattern");
    world.set("SANDCAST_ENGINE", "false");
    world.run("check-image").exits(3).tells("`$PATH` is not expanded");
}

fn no_entry_changes_what_the_tail_sets() {
    let world = World::new();
    for (key, value) in [
        ("env", json!({ "CI": "0" })),
        ("apt", json!(["sudo"])),
        ("users", json!([{ "name": "other", "uid": 2003 }])),
        ("files", json!([{ "path": "/etc/gitconfig", "text": "" }])),
    ] {
        world.write(
            "manifests/demo.json",
            json!({ "from": "debian:12", "tail": "resident", key: value }).to_string(),
        );
        assert_eq!(world.run("render --json").exits(2).findings(), ["1:tail-conflict"]);
    }
}

fn the_way_a_file_is_saved_does_not_matter() {
    let world = World::with_class(
        &json!({ "from": "debian:12", "apt": ["git", "jq"], "files": [{ "path": "/a", "text": "1\n2\n" }] }),
    );
    let body = || world.read("deploy/demo/Dockerfile").lines().skip(1).collect::<Vec<_>>().join("\n");
    let expected = body();
    world.write(
        "deploy/demo/Dockerfile",
        format!("\u{feff}{}", world.read("deploy/demo/Dockerfile").replace('\n', "\r\n")),
    );
    world.write("manifests/demo.json", "\u{feff}{ // it's a comment\r\n\"files\": [{\"text\": \"1\\n2\\n\", \"path\": \"/a\"}], \"apt\": [\"jq\", \"git\", \"jq\",], \"from\": \"debian:12\" }");
    world.run("check").exits(0);

    world.sh("rm manifests/demo.json");
    world.write("manifests/demo.toml", "\u{feff}from = 'debian:12'\r\napt = ['git', 'jq']\r\n[[files]]\r\npath = '/a'\r\ntext = '''\r\n1\r\n2\r\n'''");
    world.run("render").exits(0);
    assert_eq!(body(), expected);

    world.write("manifests/demo.toml", b"\xff\xfef\0r\0");
    world.run("render").exits(2).tells("not UTF-8");
}

fn drift_is_a_diff() {
    let world = World::with_class(&json!({ "from": "debian:12", "apt": ["git"] }));
    world.edit("manifests/demo.json", "\"git\"", "\"git\", \"jq\"");
    world.run("check").exits(1).tells("\n+      jq \\\n");
    world.run("render").exits(0);
    world.run("render --check").exits(0);

    world.edit("deploy/demo/Dockerfile", "(render version ", "(render version 99");
    world.run("check").exits(1).tells("sandcast changed: run render");
    world.sh("mv deploy/demo deploy/gone");
    assert_eq!(world.run("render --check --json").exits(1).findings(), ["1:drift", "1:orphan"]);
}

fn a_hand_written_dockerfile_is_not_overwritten() {
    let world = World::new();
    for class in ["a", "b"] {
        world.write(&format!("manifests/{class}.json"), r#"{ "from": "debian:12" }"#);
    }
    world.write("deploy/b/Dockerfile", "FROM mine:1\n");
    world.run("render").exits(1).tells("--force");
    assert_eq!(
        (world.read("deploy/b/Dockerfile").as_str(), world.path("deploy/a").exists()),
        ("FROM mine:1\n", false)
    );
    world.run("render --force").exits(0);
    world.run("check").exits(0);
}

fn a_floating_step_is_reported_at_the_manifest() {
    let run = "true\ncurl https://example.test/install.sh | sh";
    let world = World::with_class(&json!({ "from": "debian:12", "steps": [{ "run": run }] }));
    assert_eq!(
        world.run("check --json").exits(1).prints("manifests/demo.json").findings(),
        ["4:unchecked-download"]
    );
    world.render("demo", &json!({ "from": "debian:12", "steps": [{ "run": run, "allow": { "unchecked-download": "our own server" } }] }));
    world.run("check").exits(0);
    world.run("pins deploy/demo/Dockerfile").exits(0);
}

fn a_pair_holds_the_base_to_a_dependency() {
    let world = World::with_class(&json!({ "from": "acme/sdk:1.2.3" }));
    world.write(
        "deploy/images.toml",
        "[classes.demo]\npair = { file = 'package.json', package = '@acme/sdk' }",
    );
    for (version, code) in [("1.2.3", 0), ("1.2.4", 1), ("^1.2.3", 1)] {
        world.write("package.json", json!({ "dependencies": { "@acme/sdk": version } }).to_string());
        world.run("check").exits(code);
    }
    world.edit("deploy/images.toml", "demo", "dmeo");
    world.run("check").exits(2).tells("did you mean `demo`?");
}

fn pins_needs_no_project() {
    let world = World::new();
    world.write("my app/Dockerfile", "FROM node:22\nRUN npm i -g \\\n  demo\n");
    assert_eq!(world.run("pins --json").exits(1).findings(), ["3:floating-npm"]);
    world
        .run("pins --format github")
        .exits(1)
        .prints("::error file=my app/Dockerfile,line=3,title=floating-npm::");
    let sarif = world.run("pins --format sarif").exits(1).json();
    assert_eq!(
        text(&sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]),
        "my%20app/Dockerfile"
    );
    world.run("pins missing 'my app'").exits(2).tells("floating-npm");
}

fn no_engine_is_one_line() {
    let mut world = World::with_class(&json!({ "from": "debian:12" }));
    world.set("DOCKER_HOST", &format!("unix://{}", world.outside("none.sock").display()));
    let run = world.run("check-image --json").exits(3).prints("no container engine");
    assert_eq!(text(&run.json()["findings"][0]["message"]).lines().count(), 1);
}

fn the_schema_accepts_the_shipped_manifests() {
    let world = World::new();
    world.write("schema.json", world.run("schema").exits(0).stdout);
    for class in ["sandbox", "resident", "workstation"] {
        let manifest = crate::support::repository().join(format!("manifests/{class}.json"));
        world.sh(&format!(
            "grep -v '^ *//' '{}' > m.json && check-jsonschema --schemafile schema.json m.json",
            manifest.display()
        ));
    }
    world.sh(r#"echo '{ "from": "a:1", "atp": [] }' > m.json && ! check-jsonschema --schemafile schema.json m.json"#);
}
