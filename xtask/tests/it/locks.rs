//! Locks, reproducible images and delta releases.

use serde_json::{Value, json};

use crate::support::images::{self, busybox, noise, with_node};
use crate::support::packages::Mirror;
use crate::support::release::{checkout, commit, operator};
use crate::support::servers::Registry;
use crate::support::{World, find, text};

crate::tests! {
    every_install_reads_the_snapshot "docker apt-get gpg dpkg-scanpackages node22 python3 openssl",
    a_lock_is_never_ignored "docker busybox",
    reproduce_names_what_differs "docker busybox",
    a_delta_ships_only_what_changed "docker busybox git docker-registry crane",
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
    world.run("check-image --network host").tells("Unable to locate package python3-pip");
}

fn a_lock_is_never_ignored() {
    let world = World::with_class(&json!({ "from": busybox(), "steps": [{ "run": "true" }] }));
    world.sh("mv deploy elsewhere && ln -s elsewhere deploy");
    world.run("lock --update").exits(0).tells("no class has a lock");
    world.run("lock").exits(0).tells("outside its lock");
    world.run("lock --update demo").exits(2).tells("no lock holds");
    world.run("check-image").exits(0);
    let other = images::build(
        "sandcast-test/other:1",
        &format!("FROM {}\nENV OTHER=1\n", busybox()),
        &world.path("manifests").to_string_lossy(),
    );
    world.run(&format!("check-image --base {other}")).exits(1).tells("stale-lock");
    world.sh("cp -R deploy/demo/lock/* other && mv other deploy/demo/lock/");
    world.run("check").exits(1).tells("lock/other/apt.txt is left from an earlier lock");
    world.run("render").exits(0);
    assert!(!world.path("deploy/demo/lock/other").exists());
    world.run("add demo apt jq").exits(0).tells("sandcast lock demo");
    for command in ["check", "render", "check-image", "vendor"] {
        world.run(command).exits(1).tells("stale-lock");
    }
    world.edit("manifests/demo.lock", "\"version\": 1", "\"version\": 99");
    world.run("check").exits(2).tells("its format is 99");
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
        world.run("images --delta --json").exits(0).prints(words).json()["images"][0].take()
    };
    release("1.0.0", &[("/gone/secret", "secret"), ("/kept", "old")], 900_000, "there is no earlier release");
    commit(&world, "1.1.0");
    world.run("images --delta --dry-run").exits(0).prints("would try a delta on 1.0.0");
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
    world.run(&format!("reproduce sandbox --against docker://{tag}")).exits(0).prints("reproducible");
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
