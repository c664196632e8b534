//! A full disk, an engine that stops, Ctrl-C and `kill -9`. None may leave anything half written or running.

use serde_json::json;

use crate::support::images::{Layout, busybox, gzip, noise, tar};
use crate::support::servers::{Registry, wait_until};
use crate::support::{Run, SANDCAST, World, items, sha256, text};

crate::tests! {
    a_kill_at_any_call_loses_no_record "docker busybox",
    an_engine_that_stops_leaves_no_file_and_no_run "docker busybox",
    a_cold_start_that_is_cut_short_is_cleaned_up_by_the_next "docker busybox",
    thirty_two_runs_at_once "docker busybox",
    ctrl_c_ends_a_build "docker busybox",
    a_full_disk_changes_nothing "mount-namespace docker-registry crane",
}

/// A word that only this test's containers have in their command.
fn mark(world: &World) -> String {
    format!("mark{:.12}", sha256(world.path("").as_os_str().as_encoded_bytes()))
}

fn containers(world: &World) -> String {
    world.sh(&format!("docker ps -a --no-trunc --format '{{{{.Command}}}}' | grep {} || true", mark(world)))
}

/// Makes the engine's client run `fault` first, from the call whose number is in the file `from`.
fn with_faulty_engine(world: &mut World, fault: &str) {
    let counting = r#"echo "$@" >> ../calls; test $(wc -l < ../calls) -lt $(cat ../from) ||"#;
    world.before_engine(&format!("{counting} {{ {fault}; }}"));
}

/// Runs the command with the fault at its first call of the engine, then at its second, until it gets through.
fn at_each_call(world: &World, arguments: &str, check: impl Fn(Run, &str)) {
    for call in 1.. {
        world.sh(&format!(": > ../calls; echo {call} > ../from"));
        let id = format!("{}-{call}", &sha256(arguments)[..4]);
        // Into files, since a client that outlives a kill keeps its streams open.
        let command = world
            .command(SANDCAST, &arguments.replace("{id}", &id))
            .stdout_null()
            .stderr_path(world.outside("said"));
        let run = Run::of(&command);
        world.write("../from", "1000");
        let got_through = run.code == 0;
        if !got_through {
            check(Run { stderr: world.read("../said"), ..run }, &id);
        }
        world.run("records list").exits(0);
        let left =
            world.sh("docker ps -aq --no-trunc > ../all; grep '^rm ' ../calls | grep -Ff ../all || true");
        assert_eq!(left + &world.containers(), "", "{arguments} {id}");
        // The fault also stops sandcast's own clean-up of images, which only `prune` makes up for.
        world.sh(
            "grep -o 'sandcast.local/passing:[-0-9a-f]*' ../calls | sort -u | xargs -r docker rmi || true",
        );
        if got_through {
            return assert!(call > 1, "{arguments} hardly called the engine");
        }
    }
}

/// The client that was called as sandcast was killed still does its work.
fn a_kill_at_any_call_loses_no_record() {
    let mut world = World::new();
    with_faulty_engine(&mut world, r#"kill -9 $PPID; docker "$@" > /dev/null; echo >> ../done; exit"#);
    world.write("app/file", "work");
    for flags in ["", "--workspace app --task {id} --save"] {
        let arguments = format!("run {} --id {{id}} {flags} -- true", busybox());
        at_each_call(&world, &arguments, |_, id| {
            wait_until("the client ends", || world.outside("done").exists());
            let was_created = world.sh("rm ../done; grep -c '^run\\|^create' ../calls || true") != "0";
            let listed = world.run("records list --json").exits(0).json();
            let outcome = items(&listed["records"])
                .iter()
                .find(|record| record["id"] == id)
                .map(|record| text(&record["outcome"]));
            assert!(
                matches!((was_created, outcome), (false, None) | (_, Some("interrupted" | "exited"))),
                "{id} in {listed}"
            );
            assert_eq!(world.containers(), "", "{id}");
        });
    }
}

fn an_engine_that_stops_leaves_no_file_and_no_run() {
    let mut world =
        World::with_class(&json!({ "from": busybox(), "files": [{ "path": "/a", "text": "a" }] }));
    with_faulty_engine(&mut world, "echo 'Cannot connect to the Docker daemon' >&2; exit 125");
    world.sh("mkdir ../tmp app");
    world.set("TMPDIR", &world.outside("tmp").to_string_lossy());
    let files = || world.sh("find . ../tmp -type f | sort | xargs sha256sum");
    let run = format!("run {} --workspace app -- true", busybox());
    for (arguments, code) in [("check-image", 3), (&run, 125), ("lock", 3)] {
        let before = files();
        at_each_call(&world, arguments, |run, id| {
            run.exits(code).tells("Cannot connect").tells("hint");
            world.run("records list").exits(0);
            assert_eq!((files(), world.containers()), (before.clone(), String::new()), "{arguments} {id}");
        });
    }
}

fn a_cold_start_that_is_cut_short_is_cleaned_up_by_the_next() {
    let mut world = World::new();
    let fault = r#"test "$1" != exec || echo "$2" > ../container; test ! -e ../container || . ../fault"#;
    with_faulty_engine(&mut world, fault);
    let arguments = format!("cold-start {} --runs 1 --timeout 1s", busybox());
    for (fault, code) in [("kill -9 $PPID; exit", -1), ("echo 'Cannot connect' >&2; exit 1", 3)] {
        world.write("../fault", fault);
        world.sh("rm -f ../container; echo 1 > ../from");
        world.run(&arguments).exits(code);
        let sample = world.sh("docker inspect -f '{{.Config.Image}}' $(cat ../container)");
        world.write("../from", "1000");
        world.run(&arguments).exits(0);
        world.sh("! docker inspect $(cat ../container)");
        world.sh(&format!("docker rmi {sample}"));
    }
    assert_eq!(world.sh("ls ../home/state/running"), "");
}

fn thirty_two_runs_at_once() {
    let world = World::new();
    let start =
        |code: i32| world.run(&format!("run {} --id {code} -- sh -c 'exit {code}'", busybox())).exits(code);
    std::thread::scope(|scope| (0..32).for_each(|code| drop(scope.spawn(move || start(code)))));
    let listed = world.run("records list --json").exits(0).json();
    let is_whole = |record: &&serde_json::Value| {
        record["outcome"] == "exited" && record["exitCode"].as_i64() == text(&record["id"]).parse().ok()
    };
    assert_eq!(
        (items(&listed["records"]).iter().filter(is_whole).count(), world.containers()),
        (32, String::new()),
        "{listed}"
    );
}

fn ctrl_c_ends_a_build() {
    let _turn = crate::support::legacy_turn();
    let mut world = World::new();
    world.render(
        "demo",
        &json!({ "from": busybox(), "steps": [{ "run": format!("sleep 600; true {}", mark(&world)) }] }),
    );
    world.sh("mkdir tmp");
    world.set("TMPDIR", &world.path("tmp").to_string_lossy());
    world.use_legacy_builder();
    let building = world.command(SANDCAST, "check-image").stderr_null().start().unwrap();
    wait_until("the step runs", || !containers(&world).is_empty());
    world.sh(&format!("kill -INT {}", building.pids()[0]));
    assert_eq!(building.wait().unwrap().status.code(), Some(130));
    wait_until("the step is gone", || containers(&world).is_empty());
    assert_eq!(world.sh("ls tmp"), "");
}

fn a_full_disk_changes_nothing() {
    let (world, registry) = (World::with_class(&json!({ "from": "debian:12" })), Registry::start());
    world.write("context/Dockerfile", "FROM debian:12\nCOPY folder /folder\n");
    world.write("context/folder/large", noise(2_000_000));
    world.write("run.json", r#"{ "id": "one", "image": "demo:1" }"#);
    let layout = Layout(&world, "image");
    layout.finish(layout.image("amd64", &[tar(&[("large", &noise(2_000_000))])], json!({}), gzip));

    // One page is left, so that the first of two files still fits.
    let script = format!(
        r#"mkdir small && mount -t tmpfs -o size=1m none small && cp -R manifests deploy small && cd small && mkdir tmp
        export TMPDIR=$PWD/tmp SANDCAST_HOME=$PWD/home && {SANDCAST} records list
        cat /dev/zero > filler || truncate -s -$(getconf PAGESIZE) filler
        listing() {{ find . -path ./home -prune -o -print | sort; cat manifests/* deploy/*/*; }}
        before=$(listing)
        for arguments in 'add demo apt jq' 'import ../context/Dockerfile --class new' 'copy oci:../image {}/demo:1' 'records add ../run.json'; do
            {SANDCAST} $arguments || echo $?
            test "$(listing)" = "$before"
        done
        rm filler && {SANDCAST} records add ../run.json"#,
        registry.host
    );
    let run =
        Run::of(&world.command("unshare", &format!("--mount sh -ec {}", shlex::try_quote(&script).unwrap())))
            .exits(0);
    assert_eq!(
        (run.stdout.as_str(), run.stderr.matches("hint").count() >= 4),
        ("3\n3\n3\n3\none\n", true),
        "{}",
        run.stderr
    );
    assert_eq!(world.sh(&format!("crane catalog {}", registry.host)), "");
}
