//! `import`, `new`, `add` and `remove`.

use serde_json::{Value, json};

use crate::support::images::{busybox, debian, gzip, tar, with_node};
use crate::support::packages::Mirror;
use crate::support::{World, items, repository, sha256, text};

crate::tests! {
    add_unpacks_by_bytes_as_docker_does "docker apt-get bzip2 xz",
    a_new_class_does_not_run_as_root "docker apt-get",
    an_import_builds_the_same_image "docker apt-get busybox gpg dpkg-scanpackages node22 npm",
    gaps_are_listed_and_filled_one_by_one "npm python3",
    import_overwrites_nothing "",
    new_add_and_remove_keep_the_file "",
    an_edit_touches_only_what_it_names "",
    import_leaves_what_docker_ignores "docker busybox",
}

fn an_import_builds_the_same_image() {
    let mirror = Mirror::new();
    mirror.download("v1.2.3/tool.tar.gz", gzip(&tar(&[("tool", "#!/bin/sh\necho tool\n")])));
    mirror.download("bare", "#!/bin/sh\necho bare\n");
    mirror.apt_source(&[mirror.deb("demo", "1.0", "Recommends: extra\n"), mirror.deb("extra", "1.0", "")]);
    mirror.npm("agent", "1.0.0", json!({}));
    mirror.npm("helper", "2.0.0", json!({}));
    for (style, most_steps) in [
        ("devcontainer", 2),
        ("downloads", 0),
        ("apt-source", 0),
        ("node-agent", 0),
        ("files", 3),
        ("stages", 2),
    ] {
        let world = World::new();
        world.sh(&format!(
            "cp -R '{0}/context/.' . && cp '{0}/{style}.txt' Dockerfile",
            repository().join("xtask/tests/data/styles").display()
        ));
        let fills = [
            ("{{debian}}", debian()),
            ("{{node}}", with_node()),
            ("{{busybox}}", busybox()),
            ("{{mirror}}", &mirror.server.url("")),
        ];
        world.write(
            "Dockerfile",
            fills.iter().fold(world.read("Dockerfile"), |text, (blank, value)| text.replace(blank, value)),
        );
        let original = world.sh("docker build -q --force-rm --network host .");

        world.run("import Dockerfile --class demo --resolve").exits(0);
        let imported = world.run("check-image --network host --json").exits(0).json()["images"][0].take();
        assert!(
            imported["recipe"]["manifest"]["steps"].as_array().map_or(0, Vec::len) <= most_steps,
            "{}",
            world.read("manifests/demo.json")
        );
        assert_eq!(portrait(&world, text(&imported["image"])), portrait(&world, &original), "{style}");
        world.sh(&format!("docker rmi {original} || true"));
    }
}

/// An image's settings, packages and files.
fn portrait(world: &World, image: &str) -> (Value, Vec<String>, String) {
    let mut config: Value =
        serde_json::from_str(&world.sh(&format!("docker inspect -f '{{{{json .Config}}}}' {image}")))
            .unwrap();
    config["Env"].as_array_mut().unwrap().sort_by_key(Value::to_string);
    let user = config["User"].as_str().filter(|user| !user.is_empty()).unwrap_or("root");
    let keys = ["Env", "Entrypoint", "Cmd", "WorkingDir", "ExposedPorts", "Volumes"];
    let settings =
        json!([user, keys.map(|key| &config[key]), config["Labels"]["org.opencontainers.image.title"]]);

    let inspection = world.run(&format!("inspect docker-daemon:{image} --json")).exits(0).json();
    let mut packages: Vec<String> = items(&inspection["packages"])
        .iter()
        .filter(|package| package["kind"] != "binary")
        .map(|package| format!("{}{}", package["name"], package["version"]))
        .collect();
    packages.sort();
    // npm's own links are left out: sandcast installs under /usr/local, whatever npm's prefix is.
    let listing = "find /srv /home /workspace /opt/stage /usr/local/bin /etc/sudoers.d /tmp ! -name agent ! -name helper ! -path '/tmp/node-*' 2> /dev/null | sort | while read -r path; do
                     stat -c '%N %a %u:%g' \"$path\"; test ! -f \"$path\" || sha256sum < \"$path\"; done";
    (
        settings,
        packages,
        world.sh(&format!(
            "docker run --rm -u 0 --entrypoint sh {image} -c {}",
            shlex::try_quote(listing).unwrap()
        )),
    )
}

fn gaps_are_listed_and_filled_one_by_one() {
    let (mirror, mut world) = (Mirror::new(), World::new());
    mirror.npm("pnpm", "10.1.0", json!({}));
    let links: String = ["0.9.0", "1.0.0", "2.0.0rc1"]
        .iter()
        .map(|version| format!(r#"<a href="ruff-{version}-py3-none-any.whl">ruff</a>"#))
        .collect();
    mirror.download("simple/ruff/index", format!("<!DOCTYPE html>{links}"));
    let (url, sum) = mirror.download("act", "act");
    world.set("npm_config_registry", &mirror.server.url("npm/"));
    world.set("PIP_INDEX_URL", &mirror.server.url("simple/"));
    let run = format!(
        "npm i -g pnpm@10 && pip install 'ruff[x]<1' && curl -o /usr/bin/act {url} && chmod +x /usr/bin/act"
    );
    world.write("Dockerfile", format!("FROM debian:12\nRUN {run}\nHEALTHCHECK NONE\n"));

    let gaps = world
        .run("import Dockerfile --class demo --json")
        .exits(1)
        .prints("a manifest has no `HEALTHCHECK`")
        .json();
    assert!(!world.path("deploy/demo/Dockerfile").exists());
    let commands: Vec<&str> = items(&gaps["findings"])
        .iter()
        .map(|gap| text(&gap["hint"]).split("`sandcast ").nth(1).unwrap().split('`').next().unwrap())
        .collect();
    assert_eq!(commands.iter().map(|command| world.run(command).code).collect::<Vec<_>>(), [1, 1, 0]);
    let rendered = world.read("deploy/demo/Dockerfile");
    assert!(["pnpm@10.1.0", "'ruff[x]==0.9.0'", &sum].iter().all(|pin| rendered.contains(pin)), "{rendered}");

    world.run("add demo pip Ruff").exits(0).prints("updated Ruff==1.0.0");
    // What npm itself would install, and a wheel for the image's system, not for this one.
    let versions = ["1.0.0", "1.1.0"].map(|version| (version, json!({ "name": "held", "version": version })));
    let listing =
        json!({ "name": "held", "dist-tags": { "latest": "1.0.0" }, "versions": Value::from_iter(versions) });
    mirror.download("npm/held/index", listing.to_string());
    world.run("add demo npm held@1").exits(0).prints("held@1.0.0");
    mirror.download(
        "simple/native/index",
        r#"<!DOCTYPE html><a href="native-1.0-py3-none-manylinux_2_28_s390x.whl">native</a>"#,
    );
    world.render("other", &json!({ "from": "debian:12", "platform": "linux/s390x" }));
    world.run("add other pip native").exits(0).prints("native==1.0");
    world.run("add demo npm missing").exits(3).tells("cannot resolve");
    world.write("Dockerfile", "FROM debian:12\nRUN curl https://example.test/install.sh | sh\n");
    world.run("import Dockerfile --class script --resolve").exits(1).tells("\"allow\"");
}

fn import_overwrites_nothing() {
    let world = World::with_class(&json!({ "from": "debian:12" }));
    world.write("deploy/own/Dockerfile", "FROM debian:12\nCOPY a /a\n");
    world.write("deploy/own/a", "new");
    world.write("deploy/third/a", "old");
    for class in ["demo", "own", "third"] {
        world.run(&format!("import deploy/own/Dockerfile --class {class}")).exits(2);
    }
    assert_eq!(world.sh("ls manifests; cat deploy/third/a"), "demo.json\nold");
}

fn new_add_and_remove_keep_the_file() {
    let mirror = Mirror::new();
    let (url, sum) = mirror.download("act_Linux_x86_64.tar.gz", gzip(&tar(&[("dist/act", "act")])));
    let (key, _) = mirror.download("key", "key");
    for (flag, file, comment) in
        [("", "manifests/demo.json", "// mine\n"), ("--toml", "manifests/demo.toml", "# mine\n")]
    {
        let world = World::new();
        world.run(&format!("new demo {flag}")).exits(0);
        world.run("new demo").exits(2);
        let before = format!("{comment}{}", world.read(file)).replace('\n', "\r\n");
        world.write(file, &before);
        world.run("add demo apt ripgrep").exits(0);
        world.run("add demo apt 'not a package'").exits(2);
        world.run("remove demo apt ripgrep").exits(0);
        assert_eq!(world.read(file), before);

        world.run(&format!("add demo binary {url}")).exits(0);
        world
            .run(&format!(
                "add demo apt-source extra --keyring {key} --source 'deb https://example.test stable main'"
            ))
            .exits(0);
        world.run("check").exits(0);
        assert!(
            [&sum, "dist/act", &sha256("key")]
                .iter()
                .all(|pin| world.read("deploy/demo/Dockerfile").contains(pin))
        );
        world.run("remove demo binary act").exits(0);
        world.run("remove demo binary act").exits(2);
    }
    let world = World::new();
    world.write("manifests/groups/shared.json", "{}");
    world.render("demo", &json!({ "from": "debian:12", "include": ["groups/shared.json"] }));
    world
        .run("add manifests/groups/shared.json apt tree=2 tree:i386 tree")
        .exits(0)
        .prints("wrote deploy/demo/Dockerfile");
    assert!(world.read("deploy/demo/Dockerfile").contains("tree:i386 \\\n      tree=2"));
    world.run("add overlay.json apt poppler-utils").exits(0);
    assert_eq!(
        serde_json::from_str::<Value>(&world.read("overlay.json")).unwrap(),
        json!({ "apt": ["poppler-utils"] })
    );
}

fn an_edit_touches_only_what_it_names() {
    let (mirror, world) = (Mirror::new(), World::new());
    world.write("manifests/a/tools.json", "{}");
    world.write("manifests/b/tools.jsonc", "{}");
    world.render("demo", &json!({ "from": "debian:12", "include": ["a/tools.json", "b/tools.jsonc"] }));
    world.run("remove demo include tools").exits(2).tells("give the whole path");
    world.run("remove demo include a/tools.json").exits(0);
    world.run("remove demo include tools").exits(0);

    let member = |version: &str| format!("{}/{version}/tool", "long".repeat(30));
    let [old, new] = ["1.0", "2.0"].map(|version| {
        mirror.download(&format!("tool-{version}.tgz"), gzip(&tar(&[(&member(version), version)])))
    });
    world.run(&format!("add demo binary {} --path /opt/tool", old.0)).exits(0);
    world.run(&format!("add demo binary {}", new.0)).exits(0).prints("updated tool");
    assert_eq!(
        serde_json::from_str::<Value>(&world.read("manifests/demo.json")).unwrap()["binaries"],
        json!([{ "name": "tool", "url": new.0, "sha256": new.1, "member": member("2.0"), "path": "/opt/tool" }])
    );
    world
        .run(&format!("add demo binary {}", mirror.download("tool", "bare").0))
        .exits(0)
        .prints("updated tool");
    assert!(!world.read("manifests/demo.json").contains("member"));
    let failed = world.run(&format!("add demo binary {}?token=secret", mirror.server.url("none"))).exits(3);
    assert!(!failed.stderr.contains("secret"), "{}", failed.stderr);
}

fn import_leaves_what_docker_ignores() {
    let world = World::new();
    world.sh(
        "mkdir -p app/deep && cd app && touch a.pem deep/b.pem secret1 '#x' a.log b.log keep.tmp lose.tmp",
    );
    world.write("Dockerfile", format!("FROM {}\nCOPY app /app\n", busybox()));
    world.write(
        ".dockerignore",
        "\u{feff}**.pem\r\napp/secret**\r\napp/\\#x\r\napp/[^a].log\r\n**/*.tmp\r\n! app/keep.tmp",
    );
    let image = world.sh("docker build -q .");
    world.run("import Dockerfile --class demo").exits(0);
    assert_eq!(
        world.sh("cd deploy/demo && find app -type f | sort"),
        world.inside(&image, "find app -type f | sort")
    );
    world.sh(&format!("docker rmi {image}"));
    world.write(".dockerignore", "\na**b\n");
    assert_eq!(world.run("import Dockerfile --class other --json").exits(2).findings(), ["2:syntax"]);
}

fn a_new_class_does_not_run_as_root() {
    let world = World::new();
    world.run(&format!("new demo --from {}", debian())).exits(0);

    let built = world.run("check-image --network host --json").exits(0).json();

    let image = text(&built["images"][0]["image"]);
    assert_eq!(world.sh(&format!("docker run --rm {image} sh -c 'touch file ~/file && id -un'")), "agent");
}

fn add_unpacks_by_bytes_as_docker_does() {
    let world = World::new();
    world.write("plain", tar(&[("inner", "a")]));
    world.sh("gzip < plain > bundle && bzip2 < plain > b && xz < plain > x.txt");
    world.sh("echo words > words.tar && gzip < words.tar > words.tar.gz");
    let sources = ["plain", "bundle", "b", "x.txt", "words.tar", "words.tar.gz"];
    let lines = String::from_iter(sources.map(|name| format!("ADD {name} /opt/{name}/\n")));
    world.write("Dockerfile", format!("FROM {}\n{lines}", debian()));
    let original = world.sh("docker build -q --force-rm .");

    world.run("import Dockerfile --class demo").exits(0);

    let imported = world.run("check-image --json").exits(0).json();
    let files = |image: &str| {
        world.sh(&format!("docker run --rm {image} sh -c 'find /opt /imported* -type f | sort'"))
    };
    assert_eq!(files(text(&imported["images"][0]["image"])), files(&original));
    assert!(files(&original).contains("/opt/bundle/inner"));
    world.sh(&format!("docker rmi {original} || true"));
}
