//! A lock of apt, pip and npm packages, against mirrors that move on.

use serde_json::{Value, json};

use crate::support::images::{self, busybox, with_python};
use crate::support::packages::Mirror;
use crate::support::{World, items, text};

crate::tests! {
    slow_a_lock_gives_the_same_bytes_on_both_builders "docker busybox apt-get gpg dpkg-scanpackages node22 python3 buildx",
    slow_a_lock_moves_only_what_is_named "docker apt-get gpg dpkg-scanpackages node22 python3",
    a_lock_outlives_its_mirrors "docker apt-get gpg dpkg-scanpackages node22 python3",
}

fn a_lock_outlives_its_mirrors() {
    let (mirror, world) = locked();
    world.run("vendor --network host").exits(0);
    drop_locked_versions(&mirror);
    world.sh("mv vendor elsewhere");
    world.run("check-image --network host --fresh").exits(3).tells("1.0.0");
    world.sh("mv elsewhere vendor");
    mirror.files.sh("rm single.deb");

    let image = world.run("check-image --offline --json").exits(0).json()["images"][0].take();
    let inside = |script| world.inside(text(&image["image"]), script);
    assert_eq!(inside(VERSIONS), LOCKED_VERSIONS);
    let script = "find /usr/local/lib -name 'helper.*.pyc' | xargs sha256sum > /tmp/sums; python3 -c 'import helper'; sha256sum -c --quiet /tmp/sums; single; test ! -e /sandcast-vendor";
    assert_eq!(inside(script), "helper 1.0.0\nsingle 1");
}

fn slow_a_lock_gives_the_same_bytes_on_both_builders() {
    let (mirror, mut world) = locked();
    add_newer_versions(&mirror);
    let image = world.sh("docker build -q --force-rm --network host deploy/demo");
    assert_eq!(world.inside(&image, VERSIONS), LOCKED_VERSIONS);
    // Against any image, for the digest of one build.
    let online = world.run(&format!("reproduce demo --network host --against {} --json", busybox())).exits(1);
    world.run("vendor --network host").exits(0);

    drop_locked_versions(&mirror);
    mirror.files.sh("rm single.deb");
    world.sh("find manifests deploy -type f -exec sed -i 's/$/\\r/' {} + -exec chmod 0600 {} +");
    let image = world.run("check-image --offline --json").exits(0).json()["images"][0].take();
    world.use_legacy_builder();
    let offline =
        world.run(&format!("reproduce demo --offline --against {} --json", text(&image["image"]))).exits(0);
    assert_eq!(offline.json()["digests"][0], online.json()["digests"][0]);
}

fn slow_a_lock_moves_only_what_is_named() {
    let (mirror, world) = locked();
    add_newer_versions(&mirror);
    world.edit("manifests/demo.json", "\"tool\"", "\"tool\", \"extra\"");
    world.run("check").exits(1).tells("sandcast lock demo");
    assert_eq!(moved(&world, ""), "extra=1");

    drop_locked_versions(&mirror);
    world.run("lock demo --network host --update helper").exits(3).tells("deep@1.0.0");
    world
        .run("lock demo --network host --update helper deep")
        .exits(1)
        .tells("library would move from 1.0.0 to 2.0.0");
    assert_eq!(moved(&world, "--update"), "library=2.0.0 deep=1.1.0 helper=2.0.0");
}

const VERSIONS: &str =
    "library; apt-mark showauto library; su worker1 -c 'cli; python3 -c \"import helper\"'";
const LOCKED_VERSIONS: &str = "library 1.0.0\nlibrary\n1.0.0\nhelper 1.0.0";

/// A class with a package of each kind. They pull in `library`, `deep` and `helper`, each locked at 1.0.0.
fn locked() -> (Mirror, World) {
    let (mirror, world) = (Mirror::new(), World::new());
    let source = serve_library(&mirror, &["1.0.0"]);
    mirror.npm("deep", "1.0.0", json!({}));
    mirror.npm("@acme/cli", "1.0.0", json!({ "dependencies": { "deep": "^1" } }));
    mirror.wheel("helper", "1.0.0", "");
    mirror.wheel("program", "1.0.0", "Requires-Dist: helper\n");
    let (url, sha256) = mirror.download("single.deb", mirror.deb("single", "1", ""));
    mirror.download("snapshot/Packages", "");

    // The mirrors are the base's settings, so that the manifest and the lock can do without them.
    let settings = format!(
        "FROM {}\nENV npm_config_registry={} PIP_INDEX_URL={}\n",
        with_python(),
        mirror.server.url("npm/"),
        mirror.server.url("simple/")
    );
    let tag = format!("sandcast-test/mirrors:{}", mirror.server.host.replace(':', "-"));
    world.render(
        "demo",
        &json!({
            "from": images::build(&tag, &settings, &world.path("").to_string_lossy()),
            "tail": { "name": "resident", "workers": 1 },
            "snapshot": [format!("deb [trusted=yes] {} ./", mirror.server.url("snapshot"))],
            "aptSources": [source],
            "apt": ["tool"],
            "binaries": [{ "name": "single", "url": url, "sha256": sha256 }],
            "npm": ["@acme/cli@1.0.0"],
            "pip": ["program==1.0.0"],
        }),
    );
    assert_eq!(
        moved(&world, ""),
        "library=1.0.0 tool=1 @acme/cli=1.0.0 deep=1.0.0 helper=1.0.0 program=1.0.0"
    );
    assert!(!world.read("manifests/demo.lock").contains(&mirror.server.host));
    (mirror, world)
}

fn serve_library(mirror: &Mirror, versions: &[&str]) -> Value {
    let mut debs = vec![mirror.deb("tool", "1", "Depends: library\n"), mirror.deb("extra", "1", "")];
    debs.extend(versions.iter().map(|version| mirror.deb("library", version, "")));
    mirror.apt_source(&debs)
}

fn add_newer_versions(mirror: &Mirror) {
    serve_library(mirror, &["2.0.0", "1.0.0"]);
    mirror.wheel("helper", "2.0.0", "");
}

fn drop_locked_versions(mirror: &Mirror) {
    serve_library(mirror, &["2.0.0"]);
    mirror.npm("deep", "1.1.0", json!({}));
    mirror.wheel("helper", "2.0.0", "");
    mirror.files.sh("rm simple/helper/*1.0.0*");
}

/// Locks, and lists the packages that moved as `name=version`.
fn moved(world: &World, flags: &str) -> String {
    let report = world.run(&format!("lock demo --network host --json {flags}")).exits(0).json();
    let packages = items(&report["locks"][0]["moved"]).iter().filter(|moved| moved["kind"] != "image");
    Vec::from_iter(packages.map(|moved| format!("{}={}", text(&moved["name"]), text(&moved["to"])))).join(" ")
}
