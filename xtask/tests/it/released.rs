//! What each released commit wrote still opens. `data/released/<commit>` holds those files, and never changes.

use serde_json::Value;

use crate::support::images::{Layout, gzip, tar};
use crate::support::{World, find, items, repository, text};

crate::tests! {
    a_project_with_its_lock_and_receipt "",
    a_store_with_its_runs_and_snapshots "",
    an_export "",
    a_recipe_and_a_saved_report "",
}

/// A copy of each release's files.
fn releases() -> Vec<World> {
    let folders = fs_err::read_dir(repository().join("xtask/tests/data/released")).unwrap();
    let copy = |folder: fs_err::DirEntry| {
        let world = World::new();
        world.sh(&format!("cp -R '{}/.' .", folder.path().display()));
        world
    };
    let worlds: Vec<World> = folders.map(Result::unwrap).map(copy).collect();
    assert!(!worlds.is_empty());
    worlds
}

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A later release may add keys, and must keep every one that there was.
#[track_caller]
fn assert_holds(now: &Value, then: &Value) {
    match then {
        Value::Object(members) => members.iter().for_each(|(key, value)| assert_holds(&now[key], value)),
        Value::Array(list) if items(now).len() == list.len() => {
            items(now).iter().zip(list).for_each(|(now, then)| assert_holds(now, then))
        }
        _ => assert_eq!(now, then),
    }
}

fn a_project_with_its_lock_and_receipt() {
    for world in releases() {
        // A stale lock would fail `render`, and a stale receipt would be a note.
        world.run("-C project render").exits(0);
        assert_eq!(world.run("-C project check --json").exits(0).json()["notes"], Value::Array(Vec::new()));
        assert!(world.sh("cat project/deploy/locked/lock/*/pip.txt").contains("six==1.16.0 --hash=sha256:"));
        world.run("-C project add demo apt jq").exits(0);
        world.run("-C project check").exits(0).tells("stale-receipt");
    }
}

fn a_store_with_its_runs_and_snapshots() {
    for world in releases() {
        world.sh("mkdir -p ../home/state && cp records.sqlite ../home/state");
        let (now, then) = (world.run("records export").exits(0).stdout, world.read("runs.jsonl"));
        assert_holds(&lines(&now).into(), &lines(&then).into());
        let second = world.run("records show second --json").exits(0).json();
        let snapshots = world.run("snapshots list --json").exits(0).json();
        assert_eq!(find(&snapshots["snapshots"], "task", "fix")["id"], text(&second["snapshot"]));
    }
}

fn an_export() {
    for world in releases() {
        world.run("records add runs.jsonl").exits(0).tells("0 known already");
        let (now, then) = (world.run("records export").exits(0).stdout, world.read("runs.jsonl"));
        assert_holds(&lines(&now).into(), &lines(&then).into());
    }
}

fn a_recipe_and_a_saved_report() {
    for world in releases() {
        let config: Value = serde_json::from_str(&world.read("image-config.json")).unwrap();
        let (layout, labels) = (Layout(&world, "image"), &config["config"]["Labels"]);
        layout.finish(layout.image(
            "amd64",
            &[tar(&[]), tar(&[("b", "")]), tar(&[("a", "a")])],
            labels.clone(),
            gzip,
        ));
        let inspected = world.run("inspect oci:image --json").exits(0).json();
        assert_holds(&inspected["recipe"], &serde_json::from_str(text(&labels["sandcast.recipe"])).unwrap());
        assert_eq!(find(&inspected["entries"], "entry", "files /a")["ownBytes"], 1);
        world.run("diff inspection.json oci:image").exits(0).prints("0 added, 0 removed, 0 changed");
    }
}
