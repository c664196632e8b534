//! A class on a class, files beside a group, `--reuse`, and builds from the vendor folder.

use serde_json::{Value, json};

use crate::support::images::{busybox, noise, with_python};
use crate::support::packages::Mirror;
use crate::support::release::{checkout, commit};
use crate::support::servers::Registry;
use crate::support::{World, find, items, text};

crate::tests! {
    a_childs_lock_holds_only_what_it_adds "docker buildx apt-get gpg dpkg-scanpackages node22 python3",
    a_child_inherits_and_builds_by_itself "docker buildx busybox",
    a_release_shares_layers_and_reuses_what_is_unchanged "docker buildx busybox git docker-registry crane",
    a_vendored_class_needs_neither_mirror_nor_registry "docker buildx busybox docker-registry",
    new_starts_a_class_on_a_class "",
    what_cannot_stand_on_a_class_is_refused "",
    only_an_earlier_release_on_the_same_parent_is_reused "docker buildx busybox git docker-registry",
    only_a_trusted_release_is_reused "docker buildx busybox git docker-registry cosign",
}

fn child(more: Value) -> Value {
    let mut manifest = more;
    manifest["from"] = json!({ "class": "base" });
    manifest
}

fn layers(image: &Value) -> Vec<&str> {
    items(&image["layers"]).iter().map(|layer| text(&layer["diffId"])).collect()
}

fn a_child_inherits_and_builds_by_itself() {
    let world = World::new();
    world.write("deploy/base/motd", "of the base\n");
    world.write("manifests/groups/tools/run", "of the group\n");
    world.write(
        "manifests/groups/tools.json",
        json!({ "files": [{ "source": "tools", "path": "/tools" }] }).to_string(),
    );
    let config = json!({ "user": "app", "workdir": "/tmp" });
    let files = json!([{ "source": "motd", "path": "/motd" }]);
    world.render("base", &json!({ "from": busybox(), "tail": "sandbox", "env": { "A": "1" }, "files": files, "config": config }));
    world.render(
        "app",
        &child(json!({ "include": ["groups/tools.json"], "steps": [{ "run": "cp /motd /copy" }] })),
    );
    world.render("other", &json!({ "from": { "class": "app" }, "env": { "A": "2" } }));

    let built = world.run("check-image --json").exits(0);
    assert_eq!(built.stderr.matches("Building base").count(), 1);
    let built = built.json();
    let [base, app, other] = items(&built["images"]) else { panic!() };
    assert!(layers(app).starts_with(&layers(base)) && layers(other).starts_with(&layers(app)));
    assert!(text(&other["recipe"]["lines"]["files /motd"]).starts_with("manifests/base.json:"));
    find(&other["entries"], "entry", "files /motd");
    let script =
        "echo $(id -un) $PWD $A $COMMAND_TIMEOUT_MS $(grep -c user /etc/gitconfig); cat /copy /tools/run";
    let expected = "app /tmp 2 1240000 1\nof the base\nof the group";
    assert_eq!(world.inside(text(&other["image"]), script), expected);
    world.sh("cp -R deploy/other ../alone && docker build -q -t sandcast-test/alone:1 ../alone");
    assert_eq!(world.inside("sandcast-test/alone:1", script), expected);

    world.write("deploy/base/motd", "changed\n");
    world.run("check").exits(1).tells("deploy/app/.sandcast/deploy/base/motd is not a current copy");
    world.run("render base").exits(0);
    world.run("run other -- cat /copy").exits(0).prints("changed");
    world.run("remove base file /motd").exits(0);
    world.run("check").exits(0);
    assert!(!world.path("deploy/other/.sandcast/deploy").exists());
}

fn new_starts_a_class_on_a_class() {
    let world = World::new();
    world.run("new base").exits(0);
    world.run("new api --from base --toml").exits(0);
    world.run("new web --from api").exits(0);
    assert_eq!(world.read("manifests/api.toml"), "from = { class = \"base\" }\n");
    assert!(world.read("deploy/web/Dockerfile").contains("useradd"));
    world.run("check").exits(0);
}

fn what_cannot_stand_on_a_class_is_refused() {
    let world = World::new();
    world.render("base", &json!({ "from": "debian:12", "tail": "resident" }));
    for (manifest, words) in [
        (json!({ "from": { "class": "bsae" } }), "did you mean `base`?"),
        (json!({ "from": { "class": "app" } }), "in a circle: app -> app"),
        (child(json!({ "tail": "sandbox" })), "which has another tail"),
        (child(json!({ "apt": ["sudo"] })), "tail-conflict"),
        (child(json!({ "platform": "linux/arm64" })), "not named that platform"),
    ] {
        world.write("manifests/app.json", manifest.to_string());
        world.run("render app").exits(2).tells(words);
    }
    world.render("app", &child(json!({})));
    world.run("lock app").exits(1).tells("sandcast lock base app");
    world.write("manifests/base.json", r#"{ "from": { "class": "app" } }"#);
    world.run("render app").exits(2).tells("app -> base -> app");
}

fn a_release_shares_layers_and_reuses_what_is_unchanged() {
    let registry = Registry::start();
    let own = |name: &str| json!([{ "source": "file", "path": format!("/{name}") }]);
    let mut world = checkout(&registry.host, &[]);
    world.write("deploy/base/file", noise(500_000));
    world.write("deploy/app/file", "app");
    world.render("base", &json!({ "from": busybox(), "files": own("base") }));
    world.render("app", &child(json!({ "files": own("app") })));
    world.render("other", &child(json!({})));
    world.run("lock").exits(0);
    commit(&world, "1.0.0");

    let first = world.run("images --class app --json").exits(0).json();
    assert_eq!(
        items(&first["images"]).iter().map(|step| text(&step["class"])).collect::<Vec<_>>(),
        ["base", "app"]
    );
    assert!(first["images"][1]["pushedBytes"].as_u64().unwrap() < 50_000, "{first}");
    let rest = world.run("images --json").exits(0).json();
    assert!(find(&rest["images"], "class", "other")["pushedBytes"].as_u64().unwrap() < 50_000, "{rest}");
    let blobs = |world: &World, image: &str| -> Value {
        let manifest = world.sh(&format!("crane manifest {}/acme/acme-{image}", registry.host));
        serde_json::from_str::<Value>(&manifest).unwrap()["layers"].take()
    };
    assert!(items(&blobs(&world, "app:1.0.0")).starts_with(items(&blobs(&world, "base:1.0.0"))));

    let mut version = 0;
    let mut release = |world: &World| {
        version += 1;
        commit(world, &format!("1.{version}.0"));
        let [foreseen, built] = ["--dry-run", ""].map(|flag| {
            let steps = world.run(&format!("images --reuse --json {flag}")).exits(0).json();
            let built = items(&steps["images"]).iter().filter(|step| step["reused"].is_null());
            built.map(|step| text(&step["class"])).collect::<Vec<_>>().join(" ")
        });
        assert_eq!(foreseen, built);
        built
    };
    world.write("manifests/app.json", format!("// a comment\n{}", world.read("manifests/app.json")));
    world.set("SANDCAST_ENGINE", "false");
    world.sh("rm -r ../home");
    assert_eq!(release(&world), "");
    assert_eq!(blobs(&world, "app:1.1.0"), blobs(&world, "app:1.0.0"));
    world.run("plan").exits(0);
    world.run("check-image --reuse").exits(0).prints("not built");
    world.sh(&format!("grep -rqa '\"name\": \"reused\"' {}", registry.folder().display()));

    world.set("SANDCAST_ENGINE", "docker");
    for (change, built) in [
        ("echo more >> deploy/app/file", "app"),
        ("chmod +x deploy/app/file", "app"),
        ("echo none > deploy/app/.dockerignore", "app"),
        ("echo /app > manifests/app.hot", "app"),
        ("sed -i 's|\"/app\"|\"/moved\"|' manifests/app.json && $0 lock app", "app"),
        ("echo more >> deploy/base/file && $0 render", "base app other"),
    ] {
        world.sh(&change.replace("$0", crate::support::SANDCAST));
        assert_eq!(release(&world), built, "{change}");
    }
}

fn a_childs_lock_holds_only_what_it_adds() {
    let (mirror, world) = (Mirror::new(), World::new());
    let mut debs = vec![mirror.deb("library", "1", ""), mirror.deb("tool", "1", "Depends: library\n")];
    mirror.wheel("helper", "1.0", "");
    let env = json!({ "PIP_INDEX_URL": mirror.server.url("simple") });
    let base = json!({ "from": with_python(), "env": env, "aptSources": [mirror.apt_source(&debs)], "apt": ["library"], "pip": ["helper==1.0"] });
    world.render("base", &base);
    world.run("lock --network host").exits(0);

    debs.push(mirror.deb("library", "2", ""));
    mirror.apt_source(&debs);
    mirror.wheel("helper", "2.0", "");
    mirror.wheel("program", "1.0", "Requires-Dist: helper\n");
    world.render("app", &child(json!({ "apt": ["tool"], "pip": ["program==1.0"] })));
    let moved = world.run("lock app --network host --json").exits(0).json();
    let names = Vec::from_iter(items(&moved["locks"][0]["moved"]).iter().map(|one| text(&one["name"])));
    assert_eq!(names, ["tool", "program"]);
    world.sh("docker build -q --network host -t sandcast-test/alone:2 deploy/app");
    assert_eq!(
        world.inside("sandcast-test/alone:2", "tool; library; python3 -c 'import helper, program'"),
        "tool 1\nlibrary 1\nhelper 1.0\nprogram 1.0"
    );

    world.run("lock base --update library --network host").exits(0).prints("manifests/app.lock");
    world.run("check").exits(0);
}

fn a_vendored_class_needs_neither_mirror_nor_registry() {
    let (mirror, registry, world) = (Mirror::new(), Registry::start(), World::new());
    let base = format!("{}/base:1", registry.host);
    // All that a build with one download needs of its base.
    world.write("../base/curl", "#!/bin/sh\nfor url; do :; done; wget -qO /tmp/sandcast-download $url\n");
    world.write("../base/install", "#!/bin/sh\nmkdir -p $(dirname $5) && cp $4 $5 && chmod $3 $5\n");
    world.write("../base/authorities", &registry.host);
    world.write(
        "../base/Dockerfile",
        format!(
            "FROM {}\nCOPY curl install /bin/\nCOPY authorities /etc/ssl/certs/ca-certificates.crt",
            busybox()
        ),
    );
    world.sh(&format!(
        "chmod +x ../base/curl ../base/install && docker build -q -t {base} ../base && docker push -q {base}"
    ));
    let (url, sha256) = mirror.download("tool", "#!/bin/sh\necho tool\n");
    world.render(
        "demo",
        &json!({ "from": base, "binaries": [{ "name": "tool", "url": url, "sha256": sha256 }] }),
    );
    world.run("lock --network host").exits(0);
    world.sh("mkdir -p vendor/sandcast");
    world.run("check").exits(0).tells("vendor/sandcast lacks 1 file");
    world.run("vendor --with-base").exits(0);
    assert!(!world.run("check").exits(0).stderr.contains("lacks"));

    drop((mirror, registry));
    world.sh(&format!("docker rmi --force $(docker inspect --format '{{{{.Id}}}}' {base})"));
    world.run("run demo -- /usr/local/bin/tool").exits(0).prints("tool");
}

fn only_an_earlier_release_on_the_same_parent_is_reused() {
    let registry = Registry::start();
    // Each build of this has other bytes, from the same inputs.
    let base = json!({ "from": busybox(), "steps": [{ "run": "cat /proc/sys/kernel/random/uuid > /id" }] });
    let world = checkout(&registry.host, &[("base", base), ("app", child(json!({})))]);
    world.run("lock").exits(0);
    let release = |version: &str, flags: &str| {
        commit(&world, version);
        world.run(&format!("images --json {flags}")).exits(0).json()["images"].take()
    };
    release("1.0.0", "");
    release("3.0.0", "--class base");

    let earlier = release("2.0.0", "--reuse");
    let later = release("4.0.0", "--reuse");

    assert!(text(&earlier[0]["reused"]).contains("base:1.0.0@"), "{earlier}");
    assert!(text(&earlier[1]["reused"]).contains("app:1.0.0@"), "{earlier}");
    assert!(text(&later[0]["reused"]).contains("base:3.0.0@"), "{later}");
    assert_eq!(later[1]["reused"], Value::Null);
}

fn only_a_trusted_release_is_reused() {
    let registry = Registry::start();
    let mut world = checkout(&registry.host, &[("base", json!({ "from": busybox(), "env": { "A": "1" } }))]);
    world.set("COSIGN_PASSWORD", "");
    world.sh("cd .. && cosign generate-key-pair");
    world.run("lock").exits(0);
    let profile = format!(
        "registry = '{}/team'\nimages = {{ base = 'built' }}\ntrust = '../cosign.pub'\n",
        registry.host
    );
    world.write("profile.toml", profile);
    let release = |version: &str, flags: &str| {
        commit(&world, version);
        world.run(&format!("images --profile profile.toml --json {flags}"))
    };
    release("1.0.0", "").exits(0);
    assert_eq!(release("1.1.0", "--reuse").exits(1).findings(), ["null:untrusted"]);
    release("1.1.0", "--sign ../cosign.key").exits(0);
    commit(&world, "1.2.0");
    world.run("images --profile profile.toml --reuse --dry-run").exits(0).prints("would try to reuse 1.1.0");
    let reused = release("1.2.0", "--reuse").exits(0).json()["images"][0]["reused"].take();
    assert!(text(&reused).contains(":1.1.0@"), "{reused}");
}
