//! One release for two architectures.

use serde_json::{Value, json};

use crate::support::images::{Layout, debian, gzip, tar};
use crate::support::release::{checkout, commit, operator};
use crate::support::servers::Registry;
use crate::support::{World, fetched, items, text};

crate::tests! {
    one_release_for_amd64_and_arm64 "docker apt-get buildx git crane docker-registry arm64 arm64-debian",
    a_platform_that_cannot_be_run_is_left_to_another_machine "docker buildx git crane docker-registry cosign",
}

/// Under QEMU, making a whole Debian and running apt in it take ten minutes. So that is done only with
/// `SANDCAST_TEST_WHOLE_ARM64=1`; otherwise the base is Debian's shell and commands.
fn one_release_for_amd64_and_arm64() {
    let (registry, scene) = (Registry::start(), World::with_class(&json!({ "from": "debian:12" })));
    let (base, is_whole) =
        (format!("{}/debian:12", registry.host), std::env::var_os("SANDCAST_TEST_WHOLE_ARM64").is_some());
    scene.run(&format!("copy {} {base}-amd64", debian())).exits(0);
    if is_whole {
        let built = scene.run("check-image --base bootstrap --platform linux/arm64 --json").exits(0).json();
        scene.run(&format!("copy {} {base}-arm64", text(&built["images"][0]["image"]))).exits(0);
    } else {
        scene.sh(&format!("tar cf root.tar --owner=0 --group=0 -C {} . && crane append -f root.tar -t {base}-arm64 && crane mutate --set-platform linux/arm64 -e PATH=/usr/bin:/bin {base}-arm64", fetched("arm64/root").display()));
    }
    scene.sh(&format!("crane index append -m {base}-amd64 -m {base}-arm64 -t {base}"));

    let mut manifest = json!({ "from": base, "platforms": ["linux/amd64", "linux/arm64"], "steps": [{ "run": "uname -m > /class" }], "checks": ["test -s /class"], "compression": 1 });
    if is_whole {
        (manifest["apt"], manifest["conda"], manifest["checks"]) =
            (json!(["tree"]), json!(["uv=0.11.2"]), json!(["tree --version && uv --version"]));
    }
    let world = checkout(&registry.host, &[("sandbox", manifest)]);
    world.run("lock sandbox").exits(0);
    let lock = world.read("manifests/sandbox.lock");
    assert!(
        lock.contains("linux/amd64")
            && lock.contains("linux/arm64")
            && lock.contains("linux-aarch64/uv") == is_whole,
        "{lock}"
    );
    commit(&world, "1.0.0");
    let released = world.run("images --json").exits(0).json()["images"][0].take();
    let tag = text(&released["target"]);
    assert_eq!(architectures(&world, tag), ["amd64", "arm64"]);
    for architecture in ["amd64", "arm64"] {
        world.sh(&format!("crane manifest {}:$(crane digest --platform linux/{architecture} {tag} | tr : -) | grep cyclonedx", tag.trim_end_matches(":1.0.0")));
    }

    // What the other platform resolved to is not of the changed manifest.
    world.edit("manifests/sandbox.json", "\"compression\": 1", "\"compression\": 2");
    world.run("lock sandbox --platform linux/amd64").exits(0);
    world.run("check").exits(0).tells("is not locked for linux/arm64");

    let site = operator(
        &registry.host,
        &format!("{}/team", registry.host),
        "classes = ['sandbox']\nimages = { overlay = 'overlay.json' }",
    );
    site.write("overlay.json", r#"{ "steps": [{ "run": "echo $(cat /class) $(uname -m) > /machine" }] }"#);
    let derived = site.run("images --profile profile.toml --json").exits(0).json()["images"][1].take();
    let machine = |architecture: &str| {
        site.sh(&format!(
            "crane export --platform linux/{architecture} {} - | tar xO machine",
            text(&derived["target"])
        ))
    };
    assert_eq!(["amd64", "arm64"].map(machine), ["x86_64 x86_64", "aarch64 aarch64"]);
}

/// `--platform` stands for the other machine: with no command to run, any engine can build its part.
fn a_platform_that_cannot_be_run_is_left_to_another_machine() {
    let (registry, scene) = (Registry::start(), World::new());
    let (layout, base) = (Layout(&scene, "base"), format!("{}/base:1", registry.host));
    let layers = |architecture: &str| {
        [tar(&[("ballast", &crate::support::images::noise(900_000)), ("own", architecture)])]
    };
    layout.finish(
        layout.index(
            &["amd64", "s390x"]
                .map(|architecture| layout.image(architecture, &layers(architecture), json!({}), gzip)),
        ),
    );
    scene.sh(&format!("crane push base {base}"));
    let mut world = checkout(&registry.host, &[]);
    for version in ["1.0.0", "1.1.0"] {
        world.render("sandbox", &json!({ "from": base, "platforms": ["linux/amd64", "linux/s390x"], "copies": [{ "image": base, "source": "/own", "path": format!("/{version}") }] }));
        commit(&world, version);
        world.run("images --platform linux/arm64").exits(2).tells("is not released for");
        let waiting = world.run("images --delta --json").exits(0).json()["images"][0].take();
        assert_eq!(waiting["waitsFor"], json!(["linux/s390x"]));
        world.run("plan").exits(1).tells("missing-image");
        let joined =
            world.run("images --delta --platform linux/s390x --json").exits(0).json()["images"][0].take();
        assert_eq!(architectures(&world, text(&joined["target"])), ["amd64", "s390x"]);
        assert_eq!(joined["parent"].is_string(), version == "1.1.0");
        assert_eq!(
            world.sh(&format!(
                "crane export --platform linux/s390x {} - | tar xO {version}",
                text(&joined["target"])
            )),
            "s390x"
        );
    }

    // A part is joined only if it is of this commit and, for a signed release, signed.
    commit(&world, "1.2.0");
    world.run("images").exits(0).prints("waits for");
    world.set("COSIGN_PASSWORD", "");
    world.sh("cosign generate-key-pair --output-key-prefix ../own");
    world.run("images --platform linux/s390x --sign ../own.key").exits(1).tells("untrusted");
    world.sh("touch more");
    commit(&world, "1.2.0");
    world.run("images --platform linux/s390x").exits(1).tells("records the commit");

    let site = operator(
        &registry.host,
        &format!("{}/team", registry.host),
        "classes = ['sandbox']\nplatforms = ['linux/amd64']\nimages = { overlay = 'overlay.json' }",
    );
    site.write("overlay.json", r#"{ "env": { "A": "1" } }"#);
    site.run("images --profile profile.toml").exits(0);
    site.edit("profile.toml", "platforms =", "# platforms =");
    site.run("plan --profile profile.toml").exits(1).tells("was published without linux/s390x");

    world.run("check-image --platform linux/arm64").exits(2).tells("is not for linux/arm64");
}

fn architectures(world: &World, tag: &str) -> Vec<String> {
    let index: Value = serde_json::from_str(&world.sh(&format!("crane manifest {tag}"))).unwrap();
    items(&index["manifests"])
        .iter()
        .map(|entry| text(&entry["platform"]["architecture"]).to_owned())
        .collect()
}
