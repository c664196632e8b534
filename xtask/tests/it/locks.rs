//! Locks, reproducible images and delta releases.

use serde_json::{Value, json};

use crate::support::images::{self, busybox, noise, with_node, with_python};
use crate::support::packages::Mirror;
use crate::support::release::{checkout, commit, operator};
use crate::support::servers::Registry;
use crate::support::{World, find, items, text};

crate::tests! {
    a_lock_outlives_its_mirrors "docker busybox apt-get gpg dpkg-scanpackages node22 python3 buildx",
    every_install_reads_the_snapshot "docker apt-get gpg dpkg-scanpackages node22 python3 openssl",
    a_lock_is_never_ignored "docker busybox",
    reproduce_names_what_differs "docker busybox",
    a_delta_ships_only_what_changed "docker busybox git docker-registry crane",
}

fn a_lock_outlives_its_mirrors() {
    let mirror = Mirror::new();
    let serve = |version: &str, with_first: bool| {
        let first = with_first.then(|| mirror.deb("library", "1.0.0", ""));
        let debs = [
            mirror.deb("tool", "1", "Depends: library\n"),
            mirror.deb("extra", "1", ""),
            mirror.deb("library", version, ""),
        ];
        mirror.apt_source(&debs.into_iter().chain(first).collect::<Vec<_>>())
    };
    let source = serve("1.0.0", false);
    mirror.npm("deep", "1.0.0", json!({}));
    mirror.npm("@acme/cli", "1.0.0", json!({ "dependencies": { "deep": "^1" } }));
    mirror.wheel("helper", "1.0.0", "");
    mirror.wheel("program", "1.0.0", "Requires-Dist: helper\n");
    let (url, sha256) = mirror.download("single.deb", mirror.deb("single", "1", ""));

    let mut world = World::new();

    // The mirrors are the base's settings, so that the manifest and the lock can do without them.
    let settings = format!(
        "FROM {}\nENV npm_config_registry={} PIP_INDEX_URL={}\n",
        with_python(),
        mirror.server.url("npm/"),
        mirror.server.url("simple/")
    );
    let base = images::build("sandcast-test/mirrors:1", &settings, &world.path("").to_string_lossy());
    world.render("demo", &json!({
        "from": base, "tail": { "name": "resident", "workers": 1 }, "aptSources": [source], "apt": ["tool"], "snapshot": ["deb [trusted=yes] file:/dev/null ./"],
        "binaries": [{ "name": "single", "url": url, "sha256": sha256 }], "npm": ["@acme/cli@1.0.0"], "pip": ["program==1.0.0"],
    }));
    world.edit("manifests/demo.json", "file:/dev/null", &mirror.server.url("snapshot"));
    mirror.download("snapshot/Packages", "");
    let moved = |world: &World, flags: &str| {
        let moves = world.run(&format!("lock demo --network host --json {flags}")).exits(0).json()["locks"]
            [0]["moved"]
            .take();
        items(&moves)
            .iter()
            .filter(|moved| moved["kind"] != "image")
            .map(|moved| format!("{}={}", text(&moved["name"]), text(&moved["to"])))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        moved(&world, ""),
        "library=1.0.0 tool=1 @acme/cli=1.0.0 deep=1.0.0 helper=1.0.0 program=1.0.0"
    );
    assert!(!world.read("manifests/demo.lock").contains(&mirror.server.host));

    serve("2.0.0", true);
    mirror.wheel("helper", "2.0.0", "");
    world.edit("manifests/demo.json", "\"tool\"", "\"tool\", \"extra\"");
    world.run("check").exits(1).says("sandcast lock demo");
    assert_eq!(moved(&world, ""), "extra=1");
    world.run("vendor --network host").exits(0);
    let image = world.sh("docker build -q --force-rm --network host deploy/demo");
    assert_eq!(
        world.inside(
            &image,
            "library; apt-mark showauto library; su worker1 -c 'cli; python3 -c \"import helper\"'"
        ),
        "library 1.0.0\nlibrary\n1.0.0\nhelper 1.0.0"
    );
    // Against any image, for the digest of one build.
    let online = world
        .run(&format!("reproduce demo --network host --against {} --json", busybox()))
        .exits(1)
        .json()["digests"][0]
        .take();

    // Every mirror moves on. The same bytes still come out, of a CRLF checkout, on both builders.
    serve("2.0.0", false);
    mirror.npm("deep", "1.1.0", json!({}));
    world.run("check-image --network host --fresh").exits(3).says("1.0.0");
    mirror.files.sh("rm simple/helper/*1.0.0* single.deb");
    world.sh("find manifests deploy -type f -exec sed -i 's/$/\\r/' {} + -exec chmod 0600 {} +");
    let image = world.run("check-image --offline --json").exits(0).json()["images"][0].take();
    let script = "find /usr/local/lib -name 'helper.*.pyc' | xargs sha256sum > /tmp/sums; python3 -c 'import helper'; sha256sum -c --quiet /tmp/sums; single; test ! -e /sandcast-vendor";
    assert_eq!(world.inside(text(&image["image"]), script), "helper 1.0.0\nsingle 1");

    world.use_legacy_builder();
    let rebuilt = world
        .run(&format!("reproduce demo --offline --against {} --json", text(&image["image"])))
        .exits(0)
        .json();
    assert_eq!(rebuilt["digests"][0], online);

    world.set("DOCKER_BUILDKIT", "1");
    mirror.download("single.deb", std::fs::read(mirror.files.path("deb/single-1.deb")).unwrap());
    // All three mirrors have dropped a locked version, and none moves unless it is named.
    world.run("lock demo --network host --update helper").exits(3).says("deep@1.0.0");
    world
        .run("lock demo --network host --update helper deep")
        .exits(1)
        .says("library would move from 1.0.0 to 2.0.0");
    assert_eq!(moved(&world, "--update"), "library=2.0.0 deep=1.1.0 helper=2.0.0");
}

/// Over https, and on a base that has no certificate authorities, as Debian's and Ubuntu's own have none.
fn every_install_reads_the_snapshot() {
    let (live, snapshot, world) = (Mirror::new(), Mirror::new(), World::new());
    let debs = |mirror: &Mirror, version, names: &str| {
        mirror.apt_source(&Vec::from_iter(names.split(' ').map(|name| mirror.deb(name, version, ""))))
    };
    debs(&snapshot, "1", "tool library ca-certificates");
    let (_server, secure) = snapshot.over_https();
    let authority = "deb/ca-certificates-2/usr/share/ca-certificates/mozilla/test.crt";
    live.files.write(authority, snapshot.files.read("tls.crt"));
    debs(&live, "2", "tool library ca-certificates python3-pip");
    let (url, sha256) = live.download("single.deb", live.deb("single", "1", "Depends: library\n"));
    let slim = format!(
        "FROM {}\nRUN dpkg --purge ca-certificates && rm -f /etc/apt/sources.list.d/* \\\n\
         && echo 'deb [trusted=yes] {} ./' > /etc/apt/sources.list\n",
        with_node(),
        live.server.url("apt")
    );
    let mut manifest = json!({
        "from": images::build("sandcast-test/no-authorities:1", &slim, &world.path("").to_string_lossy()),
        "snapshot": [format!("deb [trusted=yes] {secure}/apt ./")],
        "apt": ["tool"],
        "binaries": [{ "name": "single", "url": url, "sha256": sha256 }],
    });
    world.render("demo", &manifest);
    let built = world.run("check-image --network host --json").exits(0).json();
    let script = "tool; library; ls /tmp; dpkg -s ca-certificates 2>/dev/null | grep 'ok installed' || true";
    assert_eq!(world.inside(text(&built["images"][0]["image"]), script), "tool 1\nlibrary 1");

    manifest["pip"] = json!(["wheel==0.45.1"]);
    world.render("demo", &manifest);
    world.run("check-image --network host").says("Unable to locate package python3-pip");
}

fn a_lock_is_never_ignored() {
    let world = World::with_class(&json!({ "from": busybox(), "steps": [{ "run": "true" }] }));
    world.sh("mv deploy elsewhere && ln -s elsewhere deploy");
    world.run("lock --update").exits(0).says("no class has a lock");
    world.run("lock").exits(0).says("outside its lock");
    world.run("lock --update demo").exits(2).says("no lock holds");
    world.run("check-image").exits(0);
    let other = images::build(
        "sandcast-test/other:1",
        &format!("FROM {}\nENV OTHER=1\n", busybox()),
        &world.path("manifests").to_string_lossy(),
    );
    world.run(&format!("check-image --base {other}")).exits(1).says("stale-lock");
    world.sh("cp -R deploy/demo/lock/* other && mv other deploy/demo/lock/");
    world.run("check").exits(1).says("lock/other/apt.txt is left from an earlier lock");
    world.run("render").exits(0);
    assert!(!world.path("deploy/demo/lock/other").exists());
    world.run("add demo apt jq").exits(0).says("sandcast lock demo");
    for command in ["check", "render", "check-image", "vendor"] {
        world.run(command).exits(1).says("stale-lock");
    }
    world.edit("manifests/demo.lock", "\"version\": 1", "\"version\": 99");
    world.run("check").exits(2).says("its format is 99");
}

fn reproduce_names_what_differs() {
    let steady = json!({ "run": "echo same > /a && ln /a /b && chown app /a && chmod 4711 /a && mkdir -p /var/log && date > /var/log/build" });
    let world = World::with_class(&json!({ "from": busybox(), "steps": [steady] }));
    let run = world.run("reproduce demo --json").exits(0).json();
    assert!(run["reproducible"] == true && run["digests"][0] == run["digests"][1], "{run}");

    world.render(
        "demo",
        &json!({ "from": busybox(), "steps": [steady, { "run": "head -c 9 /dev/urandom > /host.key" }] }),
    );
    let run = world.run("reproduce demo --json").exits(1).json();
    assert_eq!(
        run["differences"],
        json!([{ "path": "/host.key", "what": "content", "cause": "a key or salt that is made at install time" }])
    );
}

fn a_delta_ships_only_what_changed() {
    let registry = Registry::start();
    let manifest = |files: &[(&str, &str)]| {
        let texts = files.iter().map(|(path, text)| json!({ "path": path, "text": text }));
        json!({ "from": busybox(), "files": texts.chain([json!({ "source": "ballast", "path": "/ballast" })]).collect::<Vec<_>>() })
    };
    let world = checkout(&registry.host, &[]);
    let release = |version: &str, files: &[(&str, &str)], ballast: usize, words: &str| -> Value {
        world.write("deploy/sandbox/ballast", noise(ballast));
        world.render("sandbox", &manifest(files));
        commit(&world, version);
        world.run("images --delta --json").exits(0).says(words).json()["images"][0].take()
    };
    release("1.0.0", &[("/gone/secret", "secret"), ("/kept", "old")], 900_000, "there is no earlier release");
    commit(&world, "1.1.0");
    world.run("images --delta --dry-run").exits(0).says("would try a delta on 1.0.0");
    let delta = release(
        "1.1.0",
        &[("/kept", "new")],
        900_000,
        "such as /gone, but its earlier layers still hold them",
    );
    assert!(
        delta["pushedBytes"].as_u64() < Some(10_000) && text(&delta["parent"]).contains(":1.0.0@sha256:"),
        "{delta}"
    );
    let tag = text(&delta["target"]);
    assert_eq!(world.inside(tag, "cat /kept; test ! -e /gone; wc -c < /ballast"), "new899968");
    world.sh(&format!("docker rmi {tag}"));
    world.run(&format!("reproduce sandbox --against docker://{tag}")).exits(0).says("reproducible");
    assert_eq!(
        find(&world.run(&format!("inspect docker://{tag} --json")).json()["entries"], "entry", "files /kept")
            ["ownBytes"],
        3
    );

    let site = operator(
        &registry.host,
        &format!("{}/team", registry.host),
        "classes = ['sandbox']\nimages = { overlay = 'overlay.json' }",
    );
    site.edit("profile.toml", "1.0.0", "1.1.0");
    site.write("overlay.json", r#"{ "checks": ["grep new /kept"] }"#);
    site.run("images --profile profile.toml").exits(0);
    release("1.2.0", &[], 800_000, "would be wasted");
}
