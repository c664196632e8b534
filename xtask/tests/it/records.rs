//! `records`: taking in runs from elsewhere, and finding them again.

use serde_json::{Value, json};

use crate::runs::record;
use crate::support::images::{Layout, gzip, tar};
use crate::support::postgres::FOR_EVERY_WORLD;
use crate::support::servers::Registry;
use crate::support::{Run, SANDCAST, World, items, sha256, text};

crate::tests! {
    many_writers_lose_nothing "python3",
    adding_again_changes_only_an_ending "",
    what_is_no_run_is_refused "",
    an_answer_says_when_it_is_not_whole "docker-registry crane",
}

fn add(world: &World, flags: &str, input: impl Into<Vec<u8>>) -> Run {
    Run::of(&world.command(SANDCAST, &format!("records add {flags}")).stdin_bytes(input))
}

fn pod(id: &str, phase: &str, state: Value) -> Value {
    let status = json!({ "name": "c", "imageID": format!("docker-pullable://registry.invalid/a@sha256:{}", sha256("image")), "state": state });
    json!({
        "kind": "Pod",
        "metadata": { "uid": id },
        "spec": { "containers": [{ "name": "c", "image": "registry.invalid/a:1" }] },
        "status": { "phase": phase, "containerStatuses": [status] },
    })
}

fn many_writers_lose_nothing() {
    let (world, digest) = (World::new(), format!("sha256:{}", sha256("image")));
    let add =
        |world: &World, document: Value| add(world, &format!("--digest {digest}"), document.to_string());
    let (add, world) = (&add, &world);
    std::thread::scope(|scope| {
        for writer in 0..32 {
            scope.spawn(move || add(world, json!({ "image": "acme-sandbox:1", "thread": format!("t{writer}"), "command": "ls", "exitCode": 0, "coldStartMs": 900 })).exits(0));
        }
    });
    add(world, json!([pod("pod", "Failed", json!({ "terminated": { "exitCode": 3 } }))])).exits(0);
    add(world, json!({ "thread": "no image" })).exits(2);
    assert_eq!(
        (&record(world, "pod")["digest"], &record(world, "pod")["exitCode"]),
        (&json!(digest), &json!(3))
    );

    assert_eq!(
        items(&world.run(&format!("records list --json --image {}", &digest[7..19])).json()["records"]).len(),
        33
    );
    let export = world.run("records export").exits(0).stdout;
    assert_eq!(
        (export.lines().count(), world.run("records export --task t7").stdout.lines().count()),
        (33, 1)
    );
    let other = World::new();
    self::add(&other, "", export).exits(0);
    assert_eq!(record(&other, "pod"), record(world, "pod"));
    if std::env::var_os(FOR_EVERY_WORLD).is_some() {
        // `postgres.rs` has the same for its own version.
        return;
    }
    other.sh("python3 -c \"import sqlite3; sqlite3.connect('../home/state/records.sqlite').execute('PRAGMA user_version = 99')\"");
    other.run("records list").exits(2).tells("a newer sandcast wrote it");
}

fn adding_again_changes_only_an_ending() {
    let world = World::new();
    let (running, ended) = (pod("one", "Running", json!({})), |code| {
        pod("one", "Failed", json!({ "terminated": { "exitCode": code } }))
    });
    assert_eq!(
        add(&world, "", json!([running, pod("waiting", "Pending", json!({}))]).to_string()).exits(0).stdout,
        "one\n"
    );
    for document in [ended(3), ended(3), running] {
        add(&world, "", document.to_string()).exits(0).tells("1 known already");
        assert_eq!(record(&world, "one")["exitCode"], 3);
    }
    add(&world, "", ended(4).to_string()).exits(2).tells("there is a run `one` already");

    for (image, code) in [("a", 0), ("a", 0), ("b", 2)] {
        add(&world, &format!("--digest sha256:{}", sha256(image)), r#"{ "id": "two", "image": "a:1" }"#)
            .exits(code);
    }
}

fn what_is_no_run_is_refused() {
    let world = World::new();
    add(&world, "", r#"{ "image": "a:1", "error": "the bearer token is wrong" }"#).exits(2).tells("refusal");
    add(&world, "", &b"{ \"image\": \"a:1\", \"owner\": \"J\xf6rg\" }"[..]).exits(2).tells("UTF-8");
    add(&world, &format!("--digest sha256:{}", sha256("a")), r#"{ "image": "a:1" } { "image": "b:1" }"#)
        .exits(2)
        .tells("a:1, b:1");
    assert_eq!(world.run("records export").stdout, "");

    add(&world, "", r#"{ "image": "a:1" }"#).exits(0);
    world.run("records list --package a").exits(0).tells("some runs have no digest");
}

fn an_answer_says_when_it_is_not_whole() {
    let (world, registry) = (World::new(), Registry::start());
    let (layout, image) = (Layout(&world, "image"), format!("{}/alpine:1", registry.host));
    layout.finish(layout.image("amd64", &[tar(&[("lib/apk/db/installed", "P:musl\n")])], json!({}), gzip));
    world.sh(&format!("crane push image {image}"));
    let runs = ["01", "20"]
        .map(|hour| json!({ "id": hour, "image": image, "startedAt": format!("2026-12-01T{hour}:00:00Z") }));
    assert_eq!(items(&add(&world, "--json", json!(runs).to_string()).exits(0).json()["notes"]).len(), 1);

    let listed = |flags: &str| {
        let answer = world.run(&format!("records list --json {flags}")).exits(0).json();
        let keys = |list: &str, key: &str| {
            items(&answer[list]).iter().map(|one| text(&one[key])).collect::<Vec<_>>().join(" ")
        };
        format!("{}; {}", keys("records", "id"), keys("notes", "code"))
    };
    assert_eq!(listed("--limit 2 --since 2026-12-01"), "20 01; ");
    assert_eq!(listed("--limit 1"), "20; limit");
    assert_eq!(listed("--since 2026-12-01T15:00"), "20; ");
    for _ in 0..2 {
        assert_eq!(listed("--package musl"), "; unreadable-database");
    }
    assert_eq!(
        world.run("records list --package musl --json").tells("not every run could be searched").json()["complete"],
        false
    );
    drop(registry);
    world.run("sbom run:01").exits(3).tells("cannot reach the registry");
}
