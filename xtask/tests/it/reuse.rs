//! A commit does not make a new image for runs: pools and prepared starts go by what the image holds.

use serde_json::json;

use crate::support::images::busybox;
use crate::support::servers::wait_until;
use crate::support::{GIT, World, text};

crate::tests! {
    a_commit_voids_no_pool_and_no_prepared_start "docker busybox git",
    the_builder_is_asked_only_when_an_input_has_changed "docker busybox git",
}

fn project() -> World {
    let mut world = World::new();
    world.write("deploy/demo/note", "first");
    world.render("demo", &json!({ "from": busybox(), "files": [{ "path": "/note", "source": "note" }] }));
    world.before_engine("echo $1 >> ../calls");
    world.sh("git init -q");
    commit(&world);
    world
}

fn commit(world: &World) {
    world.sh(&format!("echo more >> README; git add -A; {GIT} commit -qm more"));
}

fn a_commit_voids_no_pool_and_no_prepared_start() {
    let world = project();
    let prepare = || world.run("prepare demo --json -- touch /made").exits(0).json();
    let before = prepare();
    world.run("pool demo --size 1").exits(0);
    let pooled = world.containers();

    commit(&world);
    world.run("check-image demo").exits(0);

    let after = prepare();
    assert_eq!(after["reused"], true);
    assert_ne!(after["key"], before["key"]);
    for prepared in [&before, &after] {
        world.run(&format!("run demo --prepared {} -- test -e /made", text(&prepared["key"]))).exits(0);
    }
    let ran = world.run("run demo -- hostname").exits(0);
    assert_eq!(ran.stdout.trim(), pooled, "{}", ran.stderr);

    world.write("deploy/demo/note", "second");
    world
        .run(&format!("run demo --prepared {} -- true", text(&after["key"])))
        .exits(125)
        .tells("nothing was prepared");
    world.run("run demo -- true").exits(0).tells("of an earlier image");
    world.run("pool demo --size 0").exits(0);
    wait_until("all are gone", || world.containers().is_empty());
}

fn the_builder_is_asked_only_when_an_input_has_changed() {
    let world = project();
    let run = || {
        world.sh(": > ../calls");
        let note = world.run("run demo -- cat /note").exits(0).stdout;
        (note, world.read("../calls").contains("build"))
    };
    assert_eq!(run(), ("first".into(), true));
    commit(&world);
    assert_eq!(run(), ("first".into(), false));
    world.write("deploy/demo/note", "other");
    assert_eq!(run(), ("other".into(), true));
    world.write("deploy/demo/note", "first");
    assert_eq!(run(), ("first".into(), true));
    world.edit("manifests/demo.json", "\"from\"", "\"env\": { \"A\": \"b\" }, \"from\"");
    world.run("run demo -- true").exits(125).tells("drift");
}
