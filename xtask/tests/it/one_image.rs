//! What is checked is what is timed, run and shipped.

use serde_json::{Value, json};

use crate::support::images::{Layout, busybox, gzip, tar};
use crate::support::proxy::{self, Fault};
use crate::support::release::{checkout, commit};
use crate::support::servers::Registry;
use crate::support::{World, find, items, text};

crate::tests! {
    every_command_means_the_same_image "docker busybox git docker-registry crane",
    a_check_names_the_file_that_was_dropped "docker busybox git docker-registry",
    a_git_that_fails_releases_nothing "docker busybox git docker-registry crane",
    the_base_keeps_its_blobs_or_the_release_stops "docker busybox git docker-registry crane",
    success_is_quiet "docker busybox",
    an_addition_is_tried_on_the_last_build "docker busybox",
}

fn every_command_means_the_same_image() {
    let registry = Registry::start();
    let steps = [json!({ "run": "head -c 3000 /dev/urandom > /random" })];
    let world = checkout(
        &registry.host,
        &[("demo", json!({ "from": busybox(), "steps": steps, "checks": ["test -s /random"] }))],
    );
    let checked = world.run("check-image --json").exits(0).tells("Normalising").json()["images"][0].take();
    let (id, again) = (text(&checked["imageId"]), world.run("check-image").exits(0));
    assert!(again.stdout.contains(id) && !again.stderr.contains("Normalising"), "{again:?}");

    let released = world.run("images --json").exits(0);
    assert!(!released.stderr.contains("Normalising"), "{}", released.stderr);
    let manifest: Value =
        serde_json::from_str(&world.sh(&format!("crane manifest {}/acme/acme-demo:1.0.0", registry.host)))
            .unwrap();
    assert_eq!(manifest["config"]["digest"], id);
    assert_eq!(world.run("run demo --json -- true").exits(0).json()["imageId"], id);
    let timed = world.run("cold-start demo --runs 1 --json").exits(0).json();
    let pushed: u64 = items(&manifest["layers"]).iter().map(|layer| layer["size"].as_u64().unwrap()).sum();
    assert_eq!(find(&timed["results"], "image", "demo")["compressedBytes"], pushed);
}

fn a_check_names_the_file_that_was_dropped() {
    let (registry, key) = (Registry::start(), "/etc/ssh/ssh_host_rsa_key");
    let make = format!("mkdir /etc/ssh && echo key | tee {key} {key}.pub /etc/machine-id");
    let mut manifest =
        json!({ "from": busybox(), "steps": [{ "run": make }], "checks": [format!("test -s {key}")] });
    let world = checkout(&registry.host, &[("demo", manifest.clone())]);
    for command in ["check-image", "images", "cold-start demo", "reproduce demo"] {
        world
            .run(command)
            .exits(1)
            .tells(&format!("dropped or emptied {key}\n"))
            .tells(&format!(r#""keep": ["{key}"]"#));
    }
    world.run("run demo -- true").exits(125).tells(key);

    manifest["keep"] = json!([key]);
    world.render("demo", &manifest);
    assert_eq!(world.run("run demo -- sh -c 'cat /etc/ssh/* /etc/machine-id'").exits(0).stdout, "key\n");
}

fn a_git_that_fails_releases_nothing() {
    let registry = Registry::start();
    let world = checkout(&registry.host, &[("demo", json!({ "from": busybox() }))]);
    world.write(".git/index", "not an index");
    world.run("images").exits(3).tells("git cannot read").tells("index");
    assert_eq!(world.sh(&format!("crane catalog {}", registry.host)), "");
    let run = world
        .run(&format!("run {} --workspace . --json -- true", busybox()))
        .exits(0)
        .prints("git cannot read");
    assert_eq!(run.json()["workspace"]["dirty"], Value::Null);
}

fn the_base_keeps_its_blobs_or_the_release_stops() {
    let (bases, registry, scene) = (Registry::start(), Registry::start(), World::new());
    let broken = scene.path("broken");
    let gate = proxy::start(&bases.host, move |_| match broken.exists() {
        true => Fault::Answer("500 Internal Server Error\r\nRetry-After: 0".into()),
        false => Fault::None,
    });
    let base = format!("{gate}/base:1");
    let layout = Layout(&scene, "image");
    layout.finish(layout.image("amd64", &[tar(&[("own", &gate)])], json!({}), gzip));
    scene.sh(&format!("crane push image {}/base:1", bases.host));
    scene.sh(&format!("docker pull {base}"));
    let world = checkout(&registry.host, &[("demo", json!({ "from": base }))]);
    let first_layer = |image: &str| {
        serde_json::from_str::<Value>(&world.sh(&format!("crane manifest {image}"))).unwrap()["layers"][0]["digest"].take()
    };

    scene.write("broken", "");
    world.run("images").exits(3).tells("answered 500").tells("--recompress-base");
    world.run("images --recompress-base").exits(0);
    scene.sh("rm broken");
    commit(&world, "1.1.0");
    world.run("images").exits(0);
    assert_eq!(first_layer(&format!("{}/acme/acme-demo:1.1.0", registry.host)), first_layer(&base));
    scene.sh(&format!("docker rmi {base}"));
}

fn success_is_quiet() {
    let world = World::with_class(&json!({ "from": busybox(), "steps": [{ "run": "seq 770001 770200" }] }));
    let quiet = world.run("check-image --fresh").exits(0);
    assert!(quiet.stdout.lines().chain(quiet.stderr.lines()).count() < 15, "{quiet:?}");
    world.run("check-image --fresh --verbose").exits(0).tells("770100");
}

fn an_addition_is_tried_on_the_last_build() {
    let mut manifest = json!({ "from": busybox(), "files": [{ "path": "/a", "text": "a" }], "steps": [{ "run": "cat /proc/sys/kernel/random/uuid > /once" }], "config": { "user": "app" } });
    let world = World::with_class(&manifest);
    let quick = |manifest: &serde_json::Value| {
        world.render("demo", manifest);
        world.run("check-image --quick --network none --json")
    };
    let full = quick(&manifest).exits(0).prints("it has no last build").json()["images"][0]["image"].take();

    manifest["files"] = json!([{ "path": "/a", "text": "a" }, { "path": "/b", "text": "b" }]);
    let tried = quick(&manifest).exits(0).json();
    assert_eq!((&tried["images"], &tried["tried"][0]["added"]), (&json!([]), &json!(["files /b"])));
    let (full, tried) = (text(&full), text(&tried["tried"][0]["image"]));
    assert_eq!(
        world.inside(tried, "cat /once /b; id -un"),
        world.inside(full, "test ! -e /b; cat /once; printf b; id -un")
    );
    world.run(&format!("inspect {tried} --json")).exits(0).prints(r#""quick": true"#);

    manifest["checks"] = json!(["test -e /c"]);
    assert_eq!(quick(&manifest).exits(1).findings(), ["3:check-failed"]);
    (manifest["checks"], manifest["files"]) = (json!(["test ! -e /a"]), json!([]));
    quick(&manifest).exits(0).prints("an entry of `files` has gone");
}
