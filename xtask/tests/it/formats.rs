//! One tag in every format, held to real runtimes.

use serde_json::json;

use crate::support::images::{busybox, debian};
use crate::support::release::{checkout, commit, operator};
use crate::support::servers::Registry;
use crate::support::{World, items, text, which};

crate::tests! {
    every_format_holds_the_same_files "docker busybox apt-get git crane docker-registry mount-namespace soci containerd mkfs.erofs",
    a_budget_names_its_format "docker busybox apt-get git crane docker-registry mount-namespace soci containerd mkfs.erofs",
}

fn every_format_holds_the_same_files() {
    let (bases, registry) = (Registry::start(), Registry::start());
    let (base, long) = (format!("{}/base:1", bases.host), format!("/opt/{}/é", "long".repeat(40)));
    World::new().sh(&format!("docker tag {} {base} && docker push -q {base}", debian()));
    let manifest = json!({
        "from": base, "formats": ["soci", "zstd", "erofs"], "compression": 1, "remove": ["/usr/share/doc", "/usr/bin/diff3"],
        "files": [{ "path": "/opt/z-hot", "text": "hot\n" }, { "path": long, "text": "a\n", "mode": "0640", "owner": "7:8" }, { "path": "/opt/link", "link": long }],
        "steps": [{ "run": "seq 2000000 > /opt/big && ln /opt/big /opt/twin && mkfifo /opt/pipe && : > /opt/empty" }],
        "typical": ["cat /opt/z-hot; mktemp"],
    });
    let world = checkout(&registry.host, &[("sandbox", manifest)]);
    world.run("hot sandbox --network none").exits(0);
    let hot = world.read("manifests/sandbox.hot");
    assert!(
        hot.contains("/opt/z-hot\n")
            && hot.contains("/libc.so.6\n")
            && !hot.contains("/opt/big")
            && !hot.contains("/tmp/"),
        "{hot}"
    );
    commit(&world, "1.0.0");
    let released = world.run("images --network none --json").exits(0).json()["images"][0].take();
    let tag = text(&released["target"]);
    assert_eq!(formats(&world, tag), "gzip zstd erofs erofs soci");
    let first = world.sh(&format!("crane blob {tag}@$(crane manifest --platform linux/amd64 {tag} | grep -o 'sha256:[0-9a-f]*' | sed -n 3p) | tar tz | grep ^opt/ | grep -v -e '^opt/long[a-z]*$'"));
    assert!(first.starts_with("opt/z-hot\n"), "{first}");

    // An engine that knows no other format takes the gzip image, which is what the others must equal.
    let listing = "cd / && { find bin etc/apt opt usr var -type f -exec sha256sum {} +; find opt usr ! -type d -printf '%p %y %m %U:%G %l %n\\n'; } | sort | sha256sum";
    let task = format!("test \"$({listing})\" = '{}'", world.inside(tag, listing));
    let mut fetched = Vec::new();
    for format in ["gzip", "soci", "zstd", "erofs"] {
        let flags = format!(
            "--format {format} --runs 1 --command 'cat /opt/z-hot' --task {} --json",
            shlex::try_quote(&task).unwrap()
        );
        let result =
            world.run(&format!("cold-start docker://{tag} {flags}")).exits(0).json()["results"][0].take();
        assert!(result["format"] == format && result["taskMs"].is_u64(), "{result}");
        fetched.push(result["fetchedBytes"].as_u64().unwrap());
    }
    assert!(fetched[1] * 4 < fetched[0], "{fetched:?}");
    world
        .run(&format!("cold-start docker://{tag} --format soci --runs 1 --task false"))
        .exits(1)
        .tells("the first task failed");
    world
        .run(&format!("reproduce sandbox --network none --against docker://{tag} --json"))
        .exits(0)
        .prints(text(&released["digest"]));

    // A delta, an operator's copy and an overlay keep the formats, and send only what is new.
    world.edit("manifests/sandbox.json", "hot\\n", "hotter\\n");
    world.run("render").exits(0);
    commit(&world, "1.1.0");
    let delta = world.run("images --delta --network none --json").exits(0).json()["images"][0].take();
    assert!(delta["parent"].is_string() && delta["pushedBytes"].as_u64().unwrap() < 1_000_000, "{delta}");
    let site = operator(
        &registry.host,
        &format!("{}/team", registry.host),
        "classes = ['sandbox']\ntargets = ['kubernetes']\nimages = { overlay = 'overlay.json' }",
    );
    site.edit("profile.toml", "1.0.0", "1.1.0");
    site.write("overlay.json", r#"{ "files": [{ "path": "/b", "text": "b\n" }] }"#);
    let derived =
        site.run("images --profile profile.toml --network none --json").exits(0).json()["images"][1].take();
    let own = text(&derived["target"]);
    assert!(derived["pushedBytes"].as_u64().unwrap() < 1_000_000, "{derived}");
    assert_eq!(formats(&site, own), "gzip zstd erofs erofs soci");
    site.run(&format!(
        "cold-start docker://{own} --format soci --runs 1 --command 'grep hotter /opt/z-hot && cat /b'"
    ))
    .exits(0)
    .prints("as soci");
    site.run(&format!("copy docker://{own} {}/copy:1", bases.host)).exits(0).prints(text(&derived["digest"]));
    site.sh(&format!("crane manifest {0}/copy:$(crane digest --platform linux/amd64 {0}/copy:1 | tr : -) | grep soci.index.v1", bases.host));
    site.run("run sandbox --profile profile.toml --id one -- true").exits(0);
    site.run("replay one -- cat /b").exits(0);
    site.run(&format!("prune --registry {}/team --profile profile.toml --keep 0s --yes", registry.host))
        .exits(0);
    site.sh(&format!("crane copy {own} {own}-whole; docker rmi {tag} {base}"));
}

fn a_budget_names_its_format() {
    let mut world = World::new();
    world.render("demo", &json!({ "from": busybox(), "formats": ["soci"], "files": [{ "path": "/long-recipe", "text": "a".repeat(5000) }] }));
    world.write(
        "manifests/groups/big.json",
        json!({ "steps": [{ "run": "head -c 30000000 /dev/urandom > /big" }] }).to_string(),
    );
    world.write("deploy/images.toml", "name = 'a'\nversion = '1'\npublished = 'registry.test/a'\npullAhead = true\n[classes.demo]\nbudget = { coldStartP95Ms = 11000, format = 'soci' }\n");
    // 30 MB take 12 s on this link, however fast the machine is.
    let flags = "--runs 1 --bandwidth 20Mbit --latency 5ms --network none --json";
    let fitted = world.run(&format!("fit demo big --write {flags}")).exits(0).json();
    assert_eq!(fitted["admitted"], json!(["groups/big.json"]));
    assert!(fitted["candidates"][0]["result"]["fetchedBytes"].as_u64().unwrap() < 8_000_000, "{fitted}");
    assert!(world.read("deploy/demo/cold-start.json").contains(r#""format": "soci""#));
    world.run("cold-start demo --format zstd").exits(2).tells("is not published as zstd");
    world.run("init").exits(0);
    let config = world.read("deploy/demo/kubernetes.yaml");
    assert!(config.contains("# For soci, a node needs") && config.contains("kind: DaemonSet"), "{config}");

    // With no FUSE the snapshotter pulls everything, and says nothing.
    let snapshotter = which("soci-snapshotter-grpc").unwrap();
    world.write(
        "../bin/soci-snapshotter-grpc",
        format!("#!/bin/sh\nmount --bind /dev/null /dev/fuse\nexec {} \"$@\"\n", snapshotter.display()),
    );
    world.add_to_path("../bin");
    world.run("cold-start demo --runs 1 --network none").exits(3).tells("was not lazy");
}

fn formats(world: &World, tag: &str) -> String {
    let index: serde_json::Value = serde_json::from_str(&world.sh(&format!("crane manifest {tag}"))).unwrap();
    Vec::from_iter(
        items(&index["manifests"])
            .iter()
            .map(|entry| entry["annotations"]["sandcast.format"].as_str().unwrap_or("gzip")),
    )
    .join(" ")
}
