//! `outdated`, the workflows that run it every week, and importing the files that declare an environment.

use serde_json::{Value, json};

use crate::support::images::{Layout, with_python};
use crate::support::packages::Mirror;
use crate::support::release::checkout;
use crate::support::servers::{Registry, Server, reply};
use crate::support::{World, fetched, items, sha256, text};

crate::tests! {
    a_lock_moves_with_its_pins "docker buildx apt-get gpg dpkg-scanpackages node22 python3",
    bases_pins_and_downloads_move_with_no_engine "docker-registry crane node22 python3",
    the_workflows_pass_their_linter "actionlint git",
    a_dev_container_and_version_files_become_classes "",
}

fn listed(answer: &Value) -> Vec<String> {
    let line = |one: &Value| ["kind", "name", "current", "latest"].map(|key| text(&one[key])).join(" ");
    items(&answer["outdated"]).iter().map(line).collect()
}

fn bases_pins_and_downloads_move_with_no_engine() {
    let (mirror, registry, mut world) = (Mirror::new(), Registry::start(), World::new());
    world.set("SANDCAST_ENGINE", "false");
    world.set("PATH", &format!("{}:{}", fetched("node/bin").display(), std::env::var("PATH").unwrap()));
    Layout(&world, "../image").of_packages(&[]);
    let base = format!("{}/base", registry.host);
    world.sh(&format!("for tag in 1.9-slim 1.10-slim 2.0; do crane push ../image {base}:$tag; done"));
    ["1.0", "1.1", "2.0rc1"].iter().for_each(|version| mirror.wheel("own", version, ""));
    mirror.npm("cli", "2.0.0", json!({}));
    let forge = Server::new(|request| match request.url() {
        "/team/tool/releases/latest" => reply(302, &[("Location", "/team/tool/releases/tag/v1.3.0")], ""),
        path => reply(200, &[], path),
    });
    let release = |version: &str| format!("team/tool/releases/download/v{version}/tool-{version}");
    world.write("manifests/groups/tools.toml", "\u{feff}# kept\r\npip = ['own[extra]==1.0']\r\n");
    let binaries = json!([
        { "name": "tool", "url": forge.url(&release("1.2.0")), "sha256": sha256("old") },
        { "name": "plain", "url": forge.url("plain"), "sha256": sha256("plain") },
    ]);
    let env = json!({ "PIP_INDEX_URL": mirror.server.url("simple"), "npm_config_registry": mirror.server.url("npm") });
    let npm = json!([{ "package": "cli@1.0.0", "scripts": true }, "gone@1.0.0"]);
    world.render("demo", &json!({ "from": format!("{base}:1.9-slim"), "include": ["groups/tools.toml"], "env": env, "npm": npm, "binaries": binaries }));

    let answer = world.run("outdated --json").exits(0).json();
    assert_eq!(
        listed(&answer),
        [
            &format!("base {base} 1.9-slim 1.10-slim"),
            "npm cli 1.0.0 2.0.0",
            "pip own 1.0 1.1",
            "binary tool v1.2.0 v1.3.0"
        ]
    );
    assert_eq!(
        Vec::from_iter(items(&answer["unknown"]).iter().map(|one| text(&one["name"]))),
        ["gone", "plain"]
    );

    world.run("outdated --write").exits(0).prints("manifests/groups/tools.toml");
    assert_eq!(
        world.read("manifests/groups/tools.toml"),
        "\u{feff}# kept\r\npip = [\"own[extra]==1.1\"]\r\n"
    );
    assert!(world.read("deploy/demo/Dockerfile").contains(&sha256(format!("/{}", release("1.3.0")))));
    world.run("check").exits(0);
    world.run("outdated").exits(0).prints("0 outdated, 2 unknown");
}

fn a_lock_moves_with_its_pins() {
    let (mirror, world) = (Mirror::new(), World::new());
    let source = mirror.apt_source(&[mirror.deb("tool", "1", "")]);
    mirror.wheel("helper", "1.0", "");
    mirror.wheel("own", "1.0", "Requires-Dist: helper\n");
    let env = json!({ "PIP_INDEX_URL": mirror.server.url("simple") });
    world.render("demo", &json!({ "from": with_python(), "env": env, "aptSources": [source], "apt": ["tool"], "pip": ["own==1.0"] }));
    world.run("lock --network host").exits(0);
    mirror.apt_source(&[mirror.deb("tool", "2", "")]);
    mirror.wheel("helper", "2.0", "");
    mirror.wheel("own", "2.0", "Requires-Dist: helper\n");
    let before = world.sh("cat manifests/* deploy/demo/Dockerfile");

    // Without the host's network, the lock cannot be made again.
    world.run("outdated --write --network none").exits(3);
    assert_eq!(world.sh("cat manifests/* deploy/demo/Dockerfile"), before);

    let answer = world.run("outdated --write --network host --json").exits(0).json();
    assert_eq!(listed(&answer), ["pip own 1.0 2.0", "pip helper 1.0 2.0", "apt tool 1 2"]);
    world.run("check").exits(0);
    world.sh("grep -q '^helper==2.0' deploy/demo/lock/*/pip.txt && grep -q 'tool:all 2 ' deploy/demo/lock/*/apt.txt");
}

fn the_workflows_pass_their_linter() {
    let manifest =
        json!({ "from": "debian:12", "buildSecrets": [{ "name": "pip-conf", "path": "/etc/pip.conf" }] });
    let world = checkout("registry.example.com", &[("demo", manifest)]);
    world.run("init").exits(0);
    assert!(!world.path(".github").exists());
    world.write("deploy/images.toml", world.read("deploy/images.toml") + "targets = ['github']\n");
    world.run("init").exits(0).tells("do not name its action");
    world.write("deploy/images.toml", world.read("deploy/images.toml") + "action = 'acme/sandcast@main'\n");
    world.run("init").exits(0).tells("floating-action");
    world.edit("deploy/images.toml", "@main", &format!("@{:.40}", sha256("a commit")));
    assert!(!world.run("init").exits(0).stderr.contains("floating-action"));
    world.sh("actionlint");
    world.run("pins --strict .github").exits(0);
    let upkeep = world.read(".github/workflows/sandcast-upkeep.yml");
    assert!(
        upkeep.contains("outdated --write --build-secret pip-conf")
            && upkeep.contains("secrets.BUILD_PIP_CONF"),
        "{upkeep}"
    );
}

fn a_dev_container_and_version_files_become_classes() {
    let world = World::new();
    let manifest =
        |class: &str| serde_json::from_str::<Value>(&world.read(&format!("manifests/{class}.json"))).unwrap();
    world.write(".devcontainer/Dockerfile", "FROM debian:12\nCOPY motd /motd\n");
    world.write("motd", "hello");
    let features = r#""ghcr.io/devcontainers/features/node:1": { "version": "22.11.0" }, "ghcr.io/devcontainers/features/git:1": {},
        "ghcr.io/devcontainers/features/java:1": { "version": "21.0.2", "installMaven": false },
        "ghcr.io/devcontainers/features/common-utils:2": { "username": "dev", "userUid": "1000" },"#;
    let config = |more: &str| {
        let rest = r#""containerEnv": { "A": "1", "B": "${localEnv:B}" }, "remoteUser": "dev", "postCreateCommand": "npm ci""#;
        format!(
            "\u{feff}// ours\r\n{{ \"build\": {{ \"dockerfile\": \"Dockerfile\", \"context\": \"..\" }},\r\n\"features\": {{ {features} {more} }}, {rest}, }}"
        )
    };
    world.write(".devcontainer/devcontainer.json", config(""));
    world.run("import .devcontainer/devcontainer.json --class dev").exits(0).tells("postCreateCommand");
    let dev = manifest("dev");
    assert_eq!(
        (&dev["conda"], &dev["env"]),
        (&json!(["openjdk=21.0.2", "nodejs=22.11.0"]), &json!({ "A": "1" }))
    );
    assert_eq!(
        (&dev["users"], &dev["config"]),
        (&json!([{ "name": "dev", "uid": 1000 }]), &json!({ "user": "dev" }))
    );
    assert_eq!(world.read("deploy/dev/motd"), "hello");

    world.write(".devcontainer/devcontainer.json", config(r#""ghcr.io/others/features/node:1": {}"#));
    world
        .run("import .devcontainer/devcontainer.json --class more")
        .exits(1)
        .tells("the Feature ghcr.io/others/features/node:1");

    world.write(".tool-versions", "nodejs 22.11.0\r\nelm 0.19.1");
    world.run("import .tool-versions --class asdf").exits(1).tells("the tool `elm`");
    world.write("mise.toml", "[tools]\ngo = '1.23.4'");
    world.run("import mise.toml --class mise").exits(0);
    assert_eq!(
        [&manifest("asdf")["conda"], &manifest("mise")["conda"]],
        [&json!(["nodejs=22.11.0"]), &json!(["go=1.23.4"])]
    );
}
