//! `run`, `replay`, snapshots, `prepare`, `verify` and `prune`.

use serde_json::{Value, json};

use crate::support::images::{self, busybox, with_python};
use crate::support::packages::Mirror;
use crate::support::release::{operator, publish_by_hand};
use crate::support::servers::{Registry, wait_until};
use crate::support::{Run, SANDCAST, World, items, text};

crate::tests! {
    a_run_is_confined_and_recorded "docker busybox git",
    signals_pass_and_a_kill_is_settled "docker busybox",
    replay_boots_the_digest_or_nothing "docker busybox docker-registry crane curl",
    a_task_resumes_without_its_secrets "docker busybox",
    a_prepared_start_is_keyed_on_its_image "docker busybox",
    verify_installs_only_what_is_declared "docker apt-get node22 python3 git",
    prune_spares_what_records_need "docker-registry crane",
    a_terminal_is_passed_through "docker busybox script",
    a_signal_to_the_group_comes_once "docker busybox setsid",
}

pub fn record(world: &World, id: &str) -> Value {
    world.run(&format!("records show {id} --json")).exits(0).json()
}

/// An image that no other test has, so that it can be removed.
fn own_image(world: &World, tag: &'static str, version: &str) -> &'static str {
    world.write(
        "context/status",
        format!(
            "Package: demo\nVersion: {version}\nArchitecture: all\nDescription: {}\n",
            world.path("").display()
        ),
    );
    images::build(
        tag,
        &format!("FROM {}\nCOPY status /var/lib/dpkg/\nUSER app\nENTRYPOINT [\"false\"]\n", busybox()),
        &world.path("context").to_string_lossy(),
    )
}

fn a_run_is_confined_and_recorded() {
    let world = World::with_class(
        &json!({ "from": busybox(), "config": { "user": "app" }, "agent": { "models": ["model-4"], "tools": ["Read"] } }),
    );
    world.sh("mkdir app && cd app && git init -q && git -c user.name=sandcast -c user.email=test@localhost commit -qm first --allow-empty && echo work > file");
    let script =
        "cat - file; touch new; ls /sys/class/net; grep NoNewPrivs /proc/self/status; echo said >&2; exit 7";
    let command = world
        .command(SANDCAST, &format!("run demo --id one --workspace app --tool Bash -- sh -c '{script}'"));
    let run = Run::of(&command.stdin_bytes("typed\n")).exits(7).tells("said");
    assert_eq!(
        (run.stdout.as_str(), world.path("app/new").exists()),
        ("typed\nwork\nlo\nNoNewPrivs:\t1\n", false)
    );

    let record = record(&world, "one");
    assert_eq!(
        (&record["exitCode"], &record["network"], &record["workspace"]["dirty"]),
        (&json!(7), &json!("none"), &json!(true))
    );
    assert_eq!(
        (&record["agent"], text(&record["workspace"]["commit"])),
        (
            &json!({ "models": ["model-4"], "tools": ["Bash"] }),
            world.sh("git -C app rev-parse HEAD").as_str()
        )
    );
    assert!(record["coldStartMs"].is_u64() && record["manifestDigest"].is_string(), "{record}");
    world.run("replay one -- true").exits(0).tells("not restored: the workspace");
    world.run(&format!("run {} --id one -- true", busybox())).exits(125).tells("already");
    world.run(&format!("run {} -- no-such-command", busybox())).exits(127);
    for flag in ["--runtime none", "--user nobody-at-all"] {
        world.run(&format!("run {} {flag} -- true", busybox())).exits(125).tells("did not start");
    }
    assert!(world.run(&format!("run {} --json -- true", busybox())).exits(0).json()["coldStartMs"].is_u64());
}

fn signals_pass_and_a_kill_is_settled() {
    let world = World::new();
    for (signal, outcome) in [("TERM", "exited"), ("KILL", "interrupted")] {
        let command = format!(
            "run {} --id {signal} -- sh -c 'trap \"exit 9\" TERM; echo ready; sleep 600 & wait'",
            busybox()
        );
        let running = world
            .command(SANDCAST, &command)
            .stdin_null()
            .stdout_path(world.path(signal))
            .stderr_null()
            .start()
            .unwrap();
        wait_until("the command runs", || world.read(signal).contains("ready"));
        assert_eq!(record(&world, signal)["outcome"], "running");
        assert_eq!(world.containers().lines().count(), 1);
        world.sh(&format!("kill -{signal} {}", running.pids()[0]));
        assert_eq!(running.wait().unwrap().status.code(), (signal == "TERM").then_some(9));
        assert_eq!(record(&world, signal)["outcome"], outcome);
        assert_eq!(world.containers(), "");
    }
}

fn replay_boots_the_digest_or_nothing() {
    let (world, registry) = (World::new(), Registry::start());
    let tag = format!("{}/demo:1", registry.host);
    let publish = |version| {
        world.sh(&format!(
            "docker save -o image.tar {0} && docker rmi {0} && crane push image.tar {tag}",
            own_image(&world, "sandcast-test/replayed:1", version)
        ))
    };
    publish("1.0");
    world.run(&format!("run {tag} --id old -- grep Version /var/lib/dpkg/status")).exits(0);
    publish("2.0");
    world.run(&format!("run docker://{tag} --id new -- true")).exits(0);
    let listed = world.run("records list --package demo=1.0 --json").exits(0).json();
    assert_eq!(
        items(&listed["records"]).iter().map(|record| text(&record["id"])).collect::<Vec<_>>(),
        ["old"]
    );

    let old = record(&world, "old");
    let lose = || world.sh(&format!("docker rmi --force {}", text(&old["imageId"])));
    lose();
    assert_eq!(world.run("replay old").exits(0).stdout, "Version: 1.0\n");
    let kept = |flags: &str| {
        world.run(&format!("prune {flags}")).exits(0).stdout.matches("sandcast.local/kept").count()
    };
    assert_eq!([kept(""), kept("--keep 0s")], [0, 2]);
    lose();
    // The config too, since the engine remembers a removed image's manifest for a while.
    let (digest, host) = (text(&old["digest"]), &registry.host);
    world.sh(&format!(
        "config=$(crane config {tag}@{digest} | sha256sum | cut -c-64) && crane delete {tag}@{digest}
         curl -sf --noproxy '*' -X DELETE http://{host}/v2/demo/blobs/sha256:$config"
    ));
    world
        .run("replay old")
        .exits(125)
        .tells(&format!("pulling {host}/demo@{digest} failed"))
        .tells("neither the engine nor a registry gave");
    // What a killed call left goes once it is a day old. The last is a user's own.
    let left = "sandcast.local/passing:1-a 127.0.0.1:1/sandcast-cold-start:1-a sandcast.local/passing:9999999999-a sandcast-test/passing:1-a";
    world.sh(&format!("for name in {left}; do docker tag {tag} $name; done"));
    world.run("prune --keep 0s --yes").exits(0);
    assert_eq!(
        world.sh(&format!("docker rmi {left} || true")),
        "Untagged: sandcast.local/passing:9999999999-a\nUntagged: sandcast-test/passing:1-a"
    );
    assert_eq!(
        world.sh(&format!(
            "docker rmi {tag} > /dev/null; docker images -q --no-trunc | grep -c {} || true",
            text(&record(&world, "new")["imageId"])
        )),
        "0"
    );
}

fn a_task_resumes_without_its_secrets() {
    let mut world = World::new();
    world.set("TOKEN", "value-of-the-secret");
    world.write("app/file", "first\n");
    world.sh("mkdir -p ../home/hooks && cd ../home/hooks && for event in create pause resume delete; do printf '#!/bin/sh\\necho $SANDCAST_EVENT $SANDCAST_TASK >> events\\n' > $event; chmod +x $event; done");
    let run = |flags: &str, script: &str| {
        world.run(&format!("run {} --task t --secret TOKEN {flags} -- sh -c '{script}'", busybox()))
    };
    run(
        "--owner a --save --workspace app",
        "echo second >> file; echo $TOKEN | tee ~/.netrc > ~/.bash_history; rm /bin/yes",
    )
    .exits(0);
    assert_eq!(
        run("--owner a --save", "cat file; ls -A ~; test ! -e /bin/yes").exits(0).stdout,
        "first\nsecond\n"
    );
    run("--owner b", "true").exits(125).tells("another owner");
    let status =
        "mkdir -p /var/lib/dpkg && printf \"Package: mine\\nVersion: 1-2\\n\" > /var/lib/dpkg/status";
    run("--owner a --save", status).exits(0);
    run("--owner a --id later", "true").exits(0);
    assert_eq!(world.run("records export --package mine --since 2020-01-01").exits(0).json()["id"], "later");
    world.run("records list --package mine=1").exits(0).tells("runs had mine 1-2");
    world.run("sbom run:later").exits(0).prints("mine@1-2");
    let snapshot = world.run("snapshots list --json").exits(0).json()["snapshots"][0]["id"].take();
    assert_eq!(
        world.sh(&format!(
            "(docker save {}; cat ../home/state/records*) | grep -c \"$TOKEN\" || true",
            text(&snapshot)
        )),
        "0"
    );

    let refused = run("--owner a --save", "echo third >> file; echo $TOKEN > notes")
        .exits(125)
        .tells("/workspace/notes holds the value of `TOKEN`");
    let container = refused.stderr.split("docker rm ").nth(1).unwrap().split('`').next().unwrap();
    assert_eq!(
        world.sh(&format!(
            "docker cp {container}:/workspace/file . && docker rm {container} > /dev/null && tail -1 file"
        )),
        "third"
    );

    run("--owner a --save --ttl 0s", "true").exits(0);
    run("--owner a", "true").exits(125).tells("sandcast snapshots drop t --owner a");
    world.run("snapshots drop t --owner a").exits(0);
    run("--owner b", "test ! -e /workspace").exits(0);
    assert_eq!(
        world.read("events").replace(" t\n", " "),
        "create pause resume pause resume pause resume resume resume pause delete "
    );
}

fn a_prepared_start_is_keyed_on_its_image() {
    let world = World::new();
    world.write("app/package-lock.json", "1");
    let prepare = |image: &str, flags: &str| {
        world
            .run(&format!("prepare {image} --workspace app --json {flags} -- sh -c 'echo built > deps'"))
            .exits(0)
            .json()
    };
    let first = prepare(busybox(), "");
    assert_eq!(
        [&first["reused"], &prepare(busybox(), "")["reused"], &prepare(busybox(), "--max-age 0s")["reused"]],
        [false, true, false]
    );
    assert_eq!(
        world
            .run(&format!("run {} --prepared {} -- cat deps", busybox(), text(&first["key"])))
            .exits(0)
            .stdout,
        "built\n"
    );

    let other = own_image(&world, "sandcast-test/prepared:1", "1");
    world
        .run(&format!("run {other} --prepared {} -- true", text(&first["key"])))
        .exits(125)
        .tells("nothing was prepared");
    assert_ne!(prepare(other, "--key-only")["key"], first["key"]);
    assert_eq!(prepare(busybox(), "--key-only --lockfile ./app/package-lock.json")["key"], first["key"]);
    world.write("app/package-lock.json", "2");
    assert_ne!(prepare(busybox(), "--key-only")["key"], first["key"]);
}

fn verify_installs_only_what_is_declared() {
    let (mirror, world) = (Mirror::new(), World::new());
    mirror.wheel("helper", "1.0.0", "");
    mirror.wheel("program", "1.0.0", "Requires-Dist: helper\n");
    mirror.npm("left", "1.0.0", json!({}));
    let verify =
        |folder: &str| world.run(&format!("verify {folder} --image {} --network host --json", with_python()));
    world.write(
        "py/requirements.txt",
        format!("--index-url {}\nprogram==1.0.0 # pinned\n", mirror.server.url("simple/")),
    );
    let offline = "def test_offline(self): self.assertEqual(len(socket.if_nameindex()), 1)";
    world.write(
        "py/test_app.py",
        format!("import program, socket, unittest\nclass Test(unittest.TestCase):\n  {offline}\n"),
    );
    let passed = verify("py").exits(0).json();
    assert_eq!([&passed["declared"], &passed["installed"]], [1, 2]);

    // The image has setuptools, and the folder has an ignored module: the clean room has neither.
    world.write("py/.gitignore", "local.py");
    world.write("py/local.py", "");
    world.write("py/test_a.py", "import setuptools");
    world.write("py/test_b.py", "import local");
    assert_eq!(verify("py").exits(1).json()["undeclared"], json!(["local", "setuptools"]));

    world.write("js/.npmrc", format!("registry={}", mirror.server.url("npm/")));
    world.write(
        "js/package.json",
        r#"{ "dependencies": { "left": "^1" }, "scripts": { "test": "node -e \"require('right')\"" } }"#,
    );
    assert_eq!(
        verify("js").exits(1).findings(),
        ["1:floating-npm", "null:undeclared-import", "null:check-failed"]
    );
}

fn prune_spares_what_records_need() {
    let registry = Registry::start();
    let index = publish_by_hand(&registry.host);
    let (own, repository) =
        (format!("{}/team", registry.host), format!("{}/team/acme-sandbox", registry.host));
    let world = operator(&registry.host, &own, "classes = ['sandbox']");
    world.run("images --profile profile.toml").exits(0);
    for version in ["0.8.0", "0.9.0"] {
        images::Layout(&world, version).of_packages(&[&format!("a={version}")]);
        world.sh(&format!("crane push {version} {repository}:{version}"));
    }
    // A tag of its own on one platform of the current index.
    world.sh(&format!(
        "crane tag {repository}@$(crane digest --platform linux/arm64 {repository}@{index}) arm"
    ));
    Run::of(
        &world
            .command(SANDCAST, "records add")
            .stdin_bytes(json!({ "image": format!("{repository}:0.9.0") }).to_string()),
    )
    .exits(0);

    let prune = |flags: &str| world.run(&format!("prune --profile profile.toml --registry {flags}"));
    prune(&format!("{}/acme --yes", registry.host)).exits(2).tells("never touches");
    prune(&own).exits(0).prints(":0.8.0").tells("only this store's records");
    assert_eq!(world.sh(&format!("crane ls {repository} | wc -l")), "4");
    prune(&format!("{own} --yes")).exits(0);
    assert_eq!(
        world.sh(&format!(
            "crane validate --remote {repository}:1.0.0 > /dev/null && crane ls {repository} | sort"
        )),
        "0.9.0\n1.0.0\narm"
    );
}

fn a_terminal_is_passed_through() {
    let world = World::new();
    world.write("a:b,c/file", "shared");
    let run = format!(
        "run {} --workspace a:b,c --mount -- sh -c 'test -t 0 -a -t 1 && read word && echo $word >> file; exit 4'",
        busybox()
    );
    world.on_terminal(&run, "typed\n").exits(4);
    assert_eq!(world.read("a:b,c/file"), "sharedtyped\n");
    // A reader that has had enough ends the command, as it would in a pipe.
    assert_eq!(world.sh(&format!("{SANDCAST} run {} --id endless -- yes | head -1", busybox())), "y");
    assert_eq!(record(&world, "endless")["exitCode"], 137);
}

fn a_signal_to_the_group_comes_once() {
    let world = World::new();
    let script = "trap \"echo got\" INT; echo ready; sleep 600 & wait; sleep 2 & wait $!; exit 0";
    let command = world.command("setsid", &format!("{SANDCAST} run {} -- sh -c '{script}'", busybox()));
    let running = command.stdin_null().stdout_path(world.path("said")).stderr_null().start().unwrap();
    wait_until("the command runs", || world.read("said").contains("ready"));
    world.sh(&format!("kill -INT -{}", running.pids()[0]));
    assert_eq!(
        (running.wait().unwrap().status.code(), world.read("said").as_str()),
        (Some(0), "ready\ngot\n")
    );
}
