//! `cold-start` and `fit`. These assert on bytes and on delays that the test put in, never on speed.

use serde_json::{Value, json};

use crate::support::images::{busybox, noise};
use crate::support::release::{checkout, commit};
use crate::support::servers::{Registry, wait_until};
use crate::support::{SANDCAST, World, items};

crate::tests! {
    every_sample_is_cold "docker busybox docker-registry",
    a_cached_pull_is_refused "docker busybox",
    the_gate_guards_the_release "docker busybox git docker-registry",
    fit_admits_in_order "docker busybox",
    ctrl_c_leaves_nothing_behind "docker busybox",

}

fn numbers(series: &Value, key: &str) -> Vec<u64> {
    items(&series["samples"]).iter().map(|sample| sample[key].as_u64().unwrap()).collect()
}

fn with_ballast() -> World {
    let world = World::new();
    world.write("deploy/demo/ballast", noise(400_000));
    world.render(
        "demo",
        &json!({ "from": busybox(), "files": [{ "source": "ballast", "path": "/ballast" }] }),
    );
    world
}

fn every_sample_is_cold() {
    let world = with_ballast();
    let command = "test -e /tmp/tried || { touch /tmp/tried; sleep 0.3; false; }";
    let run = world
        .run(&format!("cold-start demo --runs 2 --bandwidth 2MB --command '{command}' --json"))
        .exits(0)
        .json();
    assert_eq!([&run["results"][0]["image"], &run["results"][1]["image"]], [busybox(), "demo"]);
    for series in items(&run["results"]) {
        let compressed = series["compressedBytes"].as_u64().unwrap();
        assert_eq!(items(&series["samplesMs"]).len(), 2);
        assert!(
            numbers(series, "bytesServed")
                .iter()
                .all(|bytes| (compressed..compressed + 20_000).contains(bytes)),
            "{series}"
        );
        assert!(numbers(series, "pullMs").iter().all(|ms| *ms >= compressed / 2100), "{series}");
        assert!(numbers(series, "firstCommandMs").iter().all(|ms| *ms >= 300), "{series}");
    }
    world.run("report demo --out demo.html").exits(0);
    assert_eq!(world.read("demo.html").matches("<circle").count(), 4);

    let upgrade =
        world.run(&format!("cold-start demo --runs 1 --upgrade-from {} --json", busybox())).exits(0).json();
    assert!((200_000..300_000).contains(&numbers(&upgrade["results"][1], "bytesServed")[0]), "{upgrade}");
    let registry = Registry::start();
    world
        .run(&format!("cold-start {} --runs 1 --registry {}", busybox(), registry.host))
        .exits(0)
        .prints(&format!("pull from {}", registry.host));
}

/// The engine, but with a `pull` that fetches nothing.
fn a_cached_pull_is_refused() {
    for (pull, words) in [
        (format!("exec docker tag {} \"$2\"", busybox()), "was not cold"),
        ("exit 1".to_owned(), "--registry"),
    ] {
        let mut world = World::new();
        world.write(
            "bin/engine",
            format!("#!/bin/sh\nif [ \"$1\" = pull ]; then {pull}; fi\nexec docker \"$@\"\n"),
        );
        world.add_to_path("bin");
        world.set("SANDCAST_ENGINE", "engine");
        world.run(&format!("cold-start {} --runs 1", busybox())).exits(3).tells(words);
    }
}

fn the_gate_guards_the_release() {
    let registry = Registry::start();
    let world = checkout(
        &registry.host,
        &[("demo", json!({ "from": busybox(), "files": [{ "path": "/a", "text": "a" }] }))],
    );
    let project = world.read("deploy/images.toml");
    let release_with = |budget: &str| {
        world.write("deploy/images.toml", format!("{project}[classes.demo]\nbudget = {{ {budget} }}\n"));
        commit(&world, "1.0.0");
        world.run("images")
    };
    release_with("sizeMb = 1").exits(1).tells("over its budget of 1 MB");
    world.run("check-image").exits(1).tells("over-budget");
    release_with("coldStartP95Ms = 100").exits(1).tells("is missing");
    world
        .run("cold-start demo --runs 1 --command 'sleep 0.2'")
        .exits(1)
        .tells("these cost most: files /a (0.0 MB, about");
    release_with("coldStartP95Ms = 100").exits(1).tells("over its budget of 100 ms");
    release_with("coldStartRatio = 0.001").exits(1).tells("times the baseline's");

    world.render("demo", &json!({ "from": busybox() }));
    world.run("check").exits(0).tells("stale-receipt");
    release_with("coldStartP95Ms = 600000").exits(1).tells("is stale");
    world.run("cold-start demo --runs 1").exits(0);
    release_with("coldStartP95Ms = 600000").exits(0);
}

fn fit_admits_in_order() {
    let world = with_ballast();
    world.write("manifests/demo.json", format!("// mine\n{}", world.read("manifests/demo.json")));
    for (group, bytes) in [("first", 1_000_000), ("heavy", 9_000_000), ("last", 1_000)] {
        world.write(&format!("deploy/demo/{group}"), "0".repeat(bytes));
        world.write(
            &format!("manifests/groups/{group}.json"),
            json!({ "files": [{ "source": group, "path": format!("/{group}") }] }).to_string(),
        );
    }
    world.write(
        "deploy/images.toml",
        "name = 'acme'\nversion = '1'\n[classes.demo]\nbudget = { sizeMb = 8, coldStartP95Ms = 600000 }",
    );
    let run = world
        .run("fit demo first manifests/groups/heavy.json groups/last.json --runs 1 --write --json")
        .exits(0)
        .json();
    assert_eq!(
        (&run["admitted"], &run["rejected"]),
        (&json!(["groups/first.json", "groups/last.json"]), &json!(["groups/heavy.json"]))
    );
    assert!(world.read("manifests/demo.json").starts_with("// mine"));
    assert_eq!(world.run("check --json").exits(0).json()["notes"], json!([]));

    world.write(
        "profile.toml",
        "registry = 'registry.invalid'\nimages = { base = 'built', overlay = 'deploy/demo/overlay.json' }",
    );
    world.run("init --profile profile.toml").exits(0);
    assert!(world.read("deploy/demo/overlay.json").contains("/heavy"));
}

fn ctrl_c_leaves_nothing_behind() {
    let mut world = World::new();
    world.sh("mkdir tmp");
    world.set("TMPDIR", &world.path("tmp").to_string_lossy());
    let measuring = world
        .command(SANDCAST, &format!("cold-start {} --command 'sleep 60'", busybox()))
        .stderr_null()
        .start()
        .unwrap();
    wait_until("a container exists", || {
        !world.sh("cat ../home/state/running/*.id 2> /dev/null || true").is_empty()
    });
    let container = world.sh("cat ../home/state/running/*.id");
    let image = world.sh(&format!("docker inspect -f '{{{{.Image}}}}' {container}"));
    world.sh(&format!("kill -INT {}", measuring.pids()[0]));
    assert_eq!(measuring.wait().unwrap().status.code(), Some(130));
    assert_eq!(
        world.sh(&format!("docker inspect -f found {container} {image} 2> /dev/null | grep found || find tmp ../home/state/running -mindepth 1")),
        ""
    );
}
