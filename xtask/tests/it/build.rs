//! `check-image` on a real engine, and what runs inside the result.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::images::{self, busybox, debian, gzip, tar, with_node};
use crate::support::packages::Mirror;
use crate::support::{World, find, items, repository, text};

crate::tests! {
    every_kind_of_entry_on_a_slim_base "xz bzip2 zstd docker apt-get gpg dpkg-scanpackages busybox syft",
    the_shipped_sandbox_and_resident "docker apt-get gpg dpkg-scanpackages node22",
    npm_scripts_run_only_where_allowed "docker apt-get node22",
    text_stays_text "docker busybox",
    text_stays_text_on_buildkit "docker busybox buildx",
    a_new_line_shows_what_it_cost "docker apt-get",
    failures_name_the_line "docker apt-get",
    a_terminal_keeps_the_log_only_of_a_failure "docker busybox script",
    any_image_can_be_the_base "docker busybox",
}

fn checked(world: &World, arguments: &str) -> Value {
    world.run(&format!("check-image --network host --json {arguments}")).exits(0).json()["images"][0].take()
}

fn listed(image: &Value, kind: &str) -> BTreeSet<String> {
    let packages = items(&image["packages"]).iter().filter(|package| package["kind"] == kind);
    packages.map(|package| format!("{}=={}", text(&package["name"]), text(&package["version"]))).collect()
}

fn lines(text: &str) -> BTreeSet<String> {
    text.lines().map(str::to_owned).collect()
}

fn every_kind_of_entry_on_a_slim_base() {
    let (mirror, world) = (Mirror::new(), World::new());
    let slim = format!("FROM {}\nRUN useradd app && touch /usr/local/bin/stale\nUSER app\n", debian());
    let base = images::build("sandcast-test/unprivileged:1", &slim, &world.path("").to_string_lossy());
    let source = mirror.apt_source(&[mirror.deb("demo", "2:1.4~rc1-3+b1", "Provides: demo-api (= 2)\n")]);
    let archive =
        gzip(&tar(&[("tool-1.0/bin/tool", "#!/bin/sh\necho tool\n"), ("tool-1.0/README", "hello")]));
    let (archive, bare) =
        (mirror.download("v1.2.3/tool.tar.gz", archive), mirror.download("bare", "#!/bin/sh\necho bare\n"));
    let [gz, xz, bz2, zst] =
        [("gz", "gzip"), ("xz", "xz"), ("bz2", "bzip2"), ("zst", "zstd")].map(|(name, program)| {
            let packed =
                duct::cmd!(program, "-c").stdin_bytes(format!("#!/bin/sh\necho {name}\n")).stdout_capture();
            let (url, sha256) = mirror.download(&format!("packed.{name}"), packed.run().unwrap().stdout);
            json!({ "name": format!("from-{name}"), "url": url, "sha256": sha256 })
        });
    let deb = mirror.download("single.deb", mirror.deb("single", "1.0", ""));
    world.write("deploy/demo/conf/a.txt", "a");
    world.render("demo", &json!({
        "from": base,
        "env": { "PATH": { "prepend": "/opt/whole/bin" } },
        "remove": ["/usr/local/bin/stale"],
        "aptSources": [source],
        "apt": ["demo-api", "python3-pip"],
        "users": [{ "name": "agent", "uid": 1500, "groups": ["extra", "agent"] }],
        "copies": [{ "image": busybox(), "source": "/bin/busybox", "path": "/usr/local/bin/busybox" }],
        "binaries": [
            { "name": "bare", "url": { "amd64": bare.0, "riscv64": "https://example.test/none" }, "sha256": { "amd64": bare.1, "riscv64": bare.1 } },
            { "name": "member", "url": archive.0, "sha256": archive.1, "member": "tool-1.0/bin/tool" },
            { "name": "whole", "url": archive.0, "sha256": archive.1, "strip": 1 },
            gz, xz, bz2, zst,
            { "name": "single", "url": deb.0, "sha256": deb.1 },
        ],
        "files": [
            { "source": "conf", "path": "/etc/demo", "mode": "0640", "owner": "agent" },
            { "path": "/home/agent/.config/demo/rc", "text": "on\n", "owner": "agent" },
        ],
        "pip": ["wheel==0.45.1", "requests[socks]==2.32.3"],
        "steps": [{ "run": "id -un > /tmp/who", "user": "agent", "after": "users" }],
        "checks": [{ "run": "tool && wheel version", "user": "agent" }],
        "config": { "workdir": "/workspace" },
    }));
    let run = world.run("check-image --network host --json").exits(0).prints("base-user-dropped");
    let image = &run.json()["images"][0];
    let inside = |script| world.inside(text(&image["image"]), script);

    assert_eq!(
        inside("demo; bare; member; tool; single; busybox echo copied; cat /tmp/who"),
        "demo 2:1.4~rc1-3+b1\nbare\ntool\ntool\nsingle 1.0\ncopied\nagent"
    );
    assert_eq!(inside("from-gz; from-xz; from-bz2; from-zst"), "gz\nxz\nbz2\nzst");
    assert_eq!(
        inside("stat -c '%a %U' /etc/demo /etc/demo/a.txt /home/agent/.config"),
        "750 agent\n640 agent\n755 agent"
    );
    assert_eq!(
        inside("su - agent -c 'tool; python3 -c \"import wheel, socks; print(wheel.__version__)\"'"),
        "tool\n0.45.1"
    );
    assert_ne!(inside("/usr/bin/python3 -c 'import wheel; print(wheel.__version__)'"), "0.45.1");
    assert_eq!(
        inside(
            "command -v curl || command -v stale || true; find /var/lib/apt/lists /var/cache/apt /root/.cache /tmp -type f -size +0 ! -name who 2>/dev/null || true"
        ),
        ""
    );

    assert_eq!(
        listed(image, "apt"),
        lines(&inside(
            "dpkg-query -Wf '${db:Status-Status} ${Package}==${Version}\\n' | sed -n 's/^installed //p'"
        ))
    );
    let (ours, pips) = (listed(image, "pip"), lines(&inside("pip list --format freeze")));
    // pip shows only the first of two versions on its path: apt's wheel is still there behind ours.
    assert!(
        ours.is_superset(&pips) && ours.difference(&pips).all(|hidden| hidden.starts_with("wheel==")),
        "{ours:?} {pips:?}"
    );
    for (name, origin) in [
        ("demo", "declared"),
        ("single", "declared"),
        ("requests", "declared"),
        ("urllib3", "dependency"),
        ("bash", "base"),
    ] {
        assert_eq!(find(&image["packages"], "name", name)["origin"], origin, "{name}");
    }
    assert_eq!(find(&image["packages"], "name", "member")["version"], "1.2.3");
    world.run("why demo pysocks").exits(0).prints("manifests/demo.json:").prints("requests -> PySocks");

    let syft = world
        .sh(&format!("SYFT_CHECK_FOR_APP_UPDATE=false syft -q -o json docker:{}", text(&image["image"])));
    let syft: Value = serde_json::from_str(&syft).unwrap();
    let debs = items(&syft["artifacts"]).iter().filter(|artifact| artifact["type"] == "deb");
    assert_eq!(
        listed(image, "apt"),
        debs.map(|deb| format!("{}=={}", text(&deb["name"]), text(&deb["version"]))).collect()
    );
}

fn the_shipped_sandbox_and_resident() {
    let (mirror, world) = (Mirror::new(), World::new());
    let source = mirror.apt_source(&[mirror.deb("gh", "9.0", "")]);
    mirror.npm("pnpm", "10.34.5", json!({}));
    mirror.npm("yarn", "1.22.22", json!({}));
    // As the published base has them.
    let tools = images::apt_step("git sudo");
    let dockerfile =
        format!("FROM {}\n{tools}ENV npm_config_registry={}\n", with_node(), mirror.server.url("npm/"));
    let base = images::build("sandcast-test/sandbox-base:1", &dockerfile, &world.path("").to_string_lossy());
    world.sh(&format!("cp -R '{0}/manifests' '{0}/deploy' .", repository().display()));
    for (real, stand_in) in [
        ("https://cli.github.com/packages/githubcli-archive-keyring.gpg", "keyring"),
        ("6084d5d7bd8e288441e0e94fc6275570895da18e6751f70f057485dc2d1a811b", "sha256"),
        ("deb https://cli.github.com/packages stable main", "source"),
    ] {
        world.edit("manifests/sandbox.json", real, text(&source[stand_in]));
    }
    let (url, sum) = mirror.download("act.tar.gz", gzip(&tar(&[("act", "#!/bin/sh\n")])));
    world.edit(
        "manifests/sandbox.json",
        "https://github.com/nektos/act/releases/download/v0.2.89/act_Linux_x86_64.tar.gz",
        &url,
    );
    world.edit(
        "manifests/sandbox.json",
        "0191d6f1f3b716b5c55820032605d05fc3c1cdbf581ebeff655019e5dd1524c0",
        &sum,
    );
    world.run("render").exits(0);

    let sandbox = checked(&world, &format!("sandbox --base {base}"));
    let script = "echo $COMMAND_TIMEOUT_MS; git config credential.helper; git config user.name; pnpm; stat -c %a $(command -v docker)";
    assert_eq!(
        world.inside(text(&sandbox["image"]), script),
        "1240000\n!gh auth git-credential\nAgent\n10.34.5\n755"
    );
    assert_eq!(
        world.sh(&format!("docker inspect -f '{{{{.Config.Entrypoint}}}}' {}", text(&sandbox["image"]))),
        "[sleep infinity]"
    );
    // The wrapper, with stand-ins for the client and the daemon: one start, however many calls.
    let fakes = r#"printf '#!/bin/sh\necho started >> /tmp/starts; sleep 1; touch /tmp/up; sleep 60' > /usr/local/bin/dockerd
                   printf '#!/bin/sh\ntest -e /tmp/up && echo "client $1"' > /usr/bin/docker; chmod +x /usr/local/bin/dockerd
                   docker ps > /dev/null & docker info; wait; cat /tmp/starts"#;
    assert_eq!(world.inside(text(&sandbox["image"]), fakes), "client info\nstarted");

    let resident = checked(&world, &format!("resident --base {base}"));
    let script = "su worker17 -c 'id -u; yarn; echo $CI $NODE_OPTIONS'; stat -c %a /home/worker1; passwd -S root | cut -d' ' -f2; ! command -v sudo; ! git config credential.helper";
    assert_eq!(
        world.inside(text(&resident["image"]), script),
        "2017\n1.22.22\n1 --max-old-space-size=1536\n700\nL"
    );

    world.render("wrong", &json!({ "from": base, "tail": { "name": "sandbox", "node": 24 } }));
    world.run("check-image wrong").exits(1).tells("Node is not version 24");
}

fn npm_scripts_run_only_where_allowed() {
    let mirror = Mirror::new();
    let script = json!({ "postinstall": "touch ran" });
    mirror.npm("deep", "2.0.0", json!({ "scripts": script }));
    mirror.npm("@acme/trusted", "1.0.0", json!({ "dependencies": { "deep": "^2" } }));
    mirror.npm("other", "1.0.0", json!({ "scripts": script }));
    let world = World::with_class(&json!({
        "from": with_node(),
        "env": { "npm_config_registry": mirror.server.url("npm/") },
        "npm": ["other@1.0.0", { "package": "@acme/trusted@1.0.0", "scripts": true }],
    }));
    let run = world
        .run("check-image --network host --json")
        .exits(0)
        .prints("install script of other@1.0.0 was skipped");
    let image = &run.json()["images"][0];
    let inside = |script| world.inside(text(&image["image"]), script);
    assert_eq!(
        inside("find /usr/local -name ran; find /tmp /root -mindepth 1 -type d"),
        "/usr/local/lib/node_modules/@acme/trusted/node_modules/deep/ran"
    );

    let ours = items(&image["packages"])
        .iter()
        .filter(|package| package["kind"] == "npm" && package["origin"] != "base");
    let ours: BTreeSet<String> = ours
        .map(|package| {
            format!("{}:{}@{}", text(&package["path"]), text(&package["name"]), text(&package["version"]))
        })
        .collect();
    assert_eq!(
        ours,
        lines(&inside(
            "npm ls -g --prefix /usr/local --all --parseable --long | grep node_modules | cut -d: -f1,2"
        ))
    );
}

fn text_stays_text() {
    let _turn = crate::support::legacy_turn();
    let mut world = World::new();
    world.use_legacy_builder();
    awkward_text_survives(world);
}

fn text_stays_text_on_buildkit() {
    awkward_text_survives(World::new());
}

fn awkward_text_survives(world: World) {
    let awkward = r#"it's "$HOME" `id` $(id) \ # <<E * é"#;
    let content = format!("{awkward}\n\n# no comment\\\n\tE\r\n\\c%s");
    world.write("deploy/demo/a b $c's.txt", "copied");
    world.render(
        "demo",
        &json!({
            "from": busybox(),
            "env": { "TEXT": awkward, "LIST": { "append": awkward } },
            "files": [
                { "path": format!("/out/{awkward}"), "text": content },
                { "path": "/lines", "text": format!("{awkward}\n\n# two\n") },
                { "source": "a b $c's.txt", "path": format!("/copy/{awkward}") },
            ],
            "steps": [{ "run": "cat > /step <<'E'\n$TEXT\nE" }],
            "config": { "workdir": format!("/work/{awkward}"), "labels": { "note": awkward } },
        }),
    );
    let image = checked(&world, "");
    let printed = world.inside(
        text(&image["image"]),
        r#"printf '%s\n' "$TEXT" "$LIST"; pwd; cat /lines "/copy/$TEXT" /step "/out/$TEXT""#,
    );
    assert_eq!(
        printed,
        format!("{awkward}\n{awkward}\n/work/{awkward}\n{awkward}\n\n# two\ncopied$TEXT\n{content}")
    );
    assert_eq!(
        world.sh(&format!("docker inspect -f '{{{{.Config.Labels.note}}}}' {}", text(&image["image"]))),
        awkward
    );
    world.sh("docker build -q deploy/demo");

    world.render("demo", &json!({ "from": busybox(), "checks": ["true", { "run": "echo \"it's\"\nfalse", "user": "app" }, "true && true"] }));
    assert_eq!(
        world.run("check-image --json").exits(1).prints("failed as app").findings(),
        ["4:check-failed"]
    );
}

fn a_new_line_shows_what_it_cost() {
    let world = World::with_class(&json!({ "from": debian(), "apt": ["less"] }));
    world.write("before.json", world.run("check-image --json").exits(0).stdout);
    world.render("demo", &json!({ "from": debian(), "apt": ["less", "jq"] }));
    let image = checked(&world, "");
    let added: Vec<&str> =
        items(&image["diff"]["added"]).iter().map(|change| text(&change["name"])).collect();
    assert_eq!(added, ["jq", "libjq1", "libonig5"]);
    assert!(find(&image["entries"], "entry", "apt jq")["ownBytes"].as_u64() > Some(500_000));
    assert!(std::fs::read_to_string(text(&image["sbom"])).unwrap().contains("pkg:deb/"));
    assert!(std::fs::read_to_string(world.outside("summary.md")).unwrap().contains("| added | apt | jq |"));

    world.run("check-image").exits(0).prints("0 added, 0 removed, 0 changed");
    world.run("check-image --against before.json").exits(0).prints("3 added");
}

fn failures_name_the_line() {
    // As a regular expression, the name would match ripgrep.
    let world = World::with_class(&json!({ "from": debian(), "apt": ["less", "ripgre."] }));
    assert_eq!(
        world.run("check-image --json").exits(3).prints("E: Unable to locate package ripgre.").findings(),
        ["4:build-failed"]
    );

    let mirror = Mirror::new();
    let (url, _) = mirror.download("tool", "tampered");
    world.render("demo", &json!({ "from": debian(), "binaries": [{ "name": "tool", "url": url, "sha256": crate::support::sha256("original") }] }));
    assert_eq!(
        world.run("check-image --network host --json").exits(3).prints("did NOT match").findings(),
        ["3:build-failed"]
    );
}

fn a_terminal_keeps_the_log_only_of_a_failure() {
    let mut world = World::new();
    world.set("TERM", "xterm");
    world.set("NO_COLOR", "");
    for (ending, code) in [("true", 0), ("false", 3)] {
        world.render(
            "demo",
            &json!({ "from": busybox(), "steps": [{ "run": format!("echo $((40 + 2))nd; {ending}") }] }),
        );
        let shown = world.on_terminal("check-image --fresh", "").exits(code).prints("42nd").stdout;
        let mut left_standing = shown.lines().filter_map(|line| line.rsplit("\r\x1b[2K").next());
        assert_eq!(left_standing.any(|line| line.contains("42nd")), code != 0, "{shown}");
    }
}

fn any_image_can_be_the_base() {
    let world = World::with_class(&json!({ "from": "registry.invalid/base:1", "checks": ["busybox true"] }));
    world.sh(&format!("docker save -o base.tar {}", busybox()));
    for base in [busybox(), "docker-archive:base.tar"] {
        world.run(&format!("check-image --base {base}")).exits(0).prints(&format!("stand-in base `{base}`"));
    }
}
