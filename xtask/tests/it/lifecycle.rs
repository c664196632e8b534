//! A sandbox's life from outside: its events, calls beside it, and what is left when a call is killed.

use serde_json::{Value, json};

use crate::runs::record;
use crate::support::images::busybox;
use crate::support::servers::wait_until;
use crate::support::{GIT, Run, SANDCAST, World, items, run_in, sha256, text};

crate::tests! {
    random_kills_lose_nothing_and_leave_nothing "docker busybox git",
    events_are_written_as_they_happen "docker busybox git",
    exec_takes_a_user_a_folder_variables_and_a_time_limit "docker busybox",
    exec_ends_its_command_when_it_is_ended "docker busybox",
    the_guest_keeps_the_deadline_when_sandcast_is_gone "docker busybox git",
    work_outlives_a_killed_container "docker busybox git",
    another_engine_leaves_a_pending_save_alone "docker busybox",
    a_task_waits_for_the_save_that_another_call_finishes "docker busybox",
    a_save_that_cannot_succeed_is_given_up_with_a_way_out "docker busybox",
    the_way_out_of_a_refused_save_works_behind_the_proxy "docker busybox",
    one_id_goes_to_one_detached_run "docker busybox",
    a_pooled_detach_returns_once_the_workspace_is_there "docker busybox git",
    ctrl_c_before_the_command_removes_the_container "docker busybox",
    what_an_earlier_release_left_is_retired "docker busybox",
}

fn run(world: &World, flags: &str, script: &str) -> Run {
    world.run(&run_in(busybox(), flags, script))
}

fn with_repository() -> World {
    let world = World::new();
    world.sh(&format!(
        "git init -q app && cd app && echo first > file && git add -A && {GIT} commit -qm first"
    ));
    world
}

fn kinds(events: &[Value]) -> String {
    Vec::from_iter(events.iter().map(|event| text(&event["kind"]))).join(" ")
}

/// Each run is killed after a share of the time that a whole one takes. Once its command has said that it has
/// written, the work must reach the patch, the branch and the snapshot. `SANDCAST_TEST_KILLS` says how many runs there are.
fn random_kills_lose_nothing_and_leave_nothing() {
    let mut world = with_repository();
    world.sh("mkdir ../tmp");
    world.set("TMPDIR", &world.outside("tmp").to_string_lossy());
    let arguments = |id: &str| {
        let flags = format!("--id {id} --workspace app --branch {id} --task {id} --save --allow a.test");
        run_in(busybox(), &flags, &format!("echo {id} > file; echo written; sleep 0.05"))
    };
    let begun = std::time::Instant::now();
    world.run(&arguments("whole")).exits(0);
    let mut whole = begun.elapsed();
    let mut outcomes = std::collections::BTreeMap::<String, usize>::new();
    for number in 0..std::env::var("SANDCAST_TEST_KILLS").map_or(50, |count| count.parse().unwrap()) {
        let id = format!("k{number}");
        let share = f64::from(u16::from_str_radix(&sha256(&id)[..4], 16).unwrap()) / f64::from(u16::MAX);
        let command = world.command(SANDCAST, &arguments(&id)).stdin_null().stderr_null();
        let running = command.stdout_path(world.outside("said")).start().unwrap();
        let has_ended = running.wait_timeout(whole.mul_f64(share)).unwrap().is_some();
        running.kill().unwrap();
        running.wait().unwrap();
        // The first run is the slowest, and the machine's load changes.
        whole = whole.mul_f64(if has_ended { 0.9 } else { 1.01 });
        // A client of the engine's that outlives the kill holds the sandbox until it ends.
        wait_until("the run is settled", || {
            let listed = world.run("records list --limit 1000").exits(0);
            assert!(!listed.stderr.contains("hint"), "{id}: {}", listed.stderr);
            world.sh("ls ../home/state/locks | grep Container || true").is_empty()
        });
        let has_written = world.read("../said").contains("written");
        if has_written {
            assert_eq!(world.sh(&format!("git -C app show {id}:file")), id);
            world.run(&format!("changes {id}")).exits(0).prints(&format!("+{id}"));
            world.run("snapshots list").exits(0).prints(&format!("{id} "));
        }
        let outcome = world.run(&format!("records show {id} --json")).json()["outcome"].take();
        assert!(
            matches!((has_written, outcome.as_str()), (_, Some("interrupted" | "exited")) | (false, None)),
            "{id} {outcome}"
        );
        *outcomes.entry(format!("{outcome} {has_written}")).or_default() += 1;
    }
    assert!(outcomes.len() >= 3, "the kills missed whole stages: {outcomes:?}");
    assert_eq!(world.containers(), "");
    assert_eq!(
        world.sh(
            "cd ..; find tmp home/state/channels home/state/runs/*/baseline -mindepth 1 2> /dev/null || true"
        ),
        ""
    );
    let home = world.outside("home").display().to_string();
    assert_eq!(world.sh(&format!("grep -lsa SANDCAST_HOME={home} /proc/[0-9]*/environ | cut -d/ -f3 | xargs ps -o comm= -p | grep 'sandcast\\|docker\\|git' || true")), "");
    world.sh("git -C app fsck --strict");
    let snapshots = world.run("snapshots list --json").json();
    let tags = items(&snapshots["snapshots"])
        .iter()
        .map(|one| text(&one["id"]).replace("sha256", "sandcast.local/kept"));
    world.sh(&format!("docker rmi {}", Vec::from_iter(tags).join(" ")));
}

fn events_are_written_as_they_happen() {
    let mut world = with_repository();
    world.set("TOKEN", "value-of-the-secret");
    let flags =
        "--detach --id one --workspace app --branch fix --task t --save --allow a.test --secret TOKEN";
    let script = "echo second > file; wget -q http://b.test/private-path; trap 'exit 3' TERM; echo ready; sleep 600 & wait";
    run(&world, flags, script).exits(0);
    wait_until("it has begun", || {
        world.run("logs one").stdout.contains("ready") && world.events("one").len() == 2
    });

    assert_eq!(record(&world, "one")["connections"][0]["host"], "b.test");
    world.run("changes one").exits(0).prints("+second");
    world.run("exec one -- sh -c 'echo third > file; exit 5' value-of-the-secret").exits(5);
    world.run("changes one").exits(0).prints("+third");
    let followed = std::thread::scope(|scope| {
        let following = scope.spawn(|| world.run("events one --follow").exits(0).stdout);
        world.run("stop one").exits(0);
        following.join().unwrap()
    });

    let events = world.events("one");
    assert_eq!(followed, world.run("events one").stdout);
    assert_eq!(kinds(&events), "exec connect exec exit exit changes branch save");
    assert_eq!(events[0]["command"][2], script);
    assert_eq!(
        json!([events[1]["host"], events[1]["port"], events[1]["allowed"]]),
        json!(["b.test", 80, false])
    );
    assert_eq!(
        json!([events[2]["command"][3], events[3]["exitCode"], events[4]["exitCode"]]),
        json!(["***", 5, 3])
    );
    assert_eq!(events[6]["commit"], world.sh("git -C app rev-parse fix"));
    assert!(events.iter().map(|event| text(&event["time"])).is_sorted());
    assert!(!events[1].to_string().contains("private-path"));
    world.run("snapshots drop t").exits(0);
    world.run("prune --keep 0s --yes");
    world.run("events one").exits(0).tells("no events of `one` are kept");
    world.run("events none").exits(2);
}

fn exec_takes_a_user_a_folder_variables_and_a_time_limit() {
    let mut world = World::new();
    world.set("PASSED", "on");
    world.write("app/inner/file", "");
    run(&world, "--detach --id one --workspace app --user app --env A=run", "sleep 600").exits(0);
    let exec = |flags: &str, script: &str| world.run(&format!("exec one {flags} -- sh -c '{script}'"));
    let script = "echo $(id -un) $HOME $PWD $A $PASSED";

    assert_eq!(exec("", script).exits(0).stdout, "app /tmp /workspace run\n");
    assert_eq!(
        exec("--user root --workdir inner --env A=b --env PASSED", script).exits(0).stdout,
        "root /root /workspace/inner b on\n"
    );
    exec("--timeout 1s", "sleep 601").exits(124);
    exec("--user nobody-at-all", "true").exits(125).tells("no user or group");
    exec("--workdir /none", "true").exits(125).tells("/none is not a folder");
    world.run("exec one -- no-such-program").exits(127);
    // What a command leaves in the background goes on, and does not hold up its caller.
    exec("", "sleep 602 &").exits(0);
    assert_eq!(exec("", "ps | grep -o \"sleep 60[12]$\"").exits(0).stdout, "sleep 602\n");
    world.run("stop one").exits(0);
}

fn exec_ends_its_command_when_it_is_ended() {
    let world = World::new();
    run(&world, "--detach --id one", "sleep 600").exits(0);
    for signal in ["TERM", "KILL"] {
        let running =
            world.start_until(&format!("exec one -- sh -c 'sleep 777 & echo {signal}; wait'"), signal);
        world.sh(&format!("kill -{signal} {}", running.pids()[0]));
        running.wait().unwrap();
        wait_until("the command is gone", || !world.run("exec one -- ps").exits(0).stdout.contains("777"));
    }
    world.run("stop one").exits(0);
}

fn the_guest_keeps_the_deadline_when_sandcast_is_gone() {
    let world = with_repository();
    let flags = "--id one --workspace app --timeout 2s";
    world.kill_after(&run_in(busybox(), flags, "echo late > file; echo ready; sleep 600"), "ready");
    let is_running = format!("docker inspect --format {{{{.State.Running}}}} {}", world.containers());

    wait_until("the container stops by itself", || world.sh(&is_running) == "false");

    world.run("changes one").exits(0).prints("+late");
    let record = record(&world, "one");
    assert_eq!(
        json!([record["outcome"], record["exitCode"], record["timedOut"]]),
        json!(["interrupted", 124, true])
    );
    assert_eq!(world.containers(), "");
}

/// The kill stands for an OOM kill of the guest, and for a reboot where sandcast is killed too.
fn work_outlives_a_killed_container() {
    for (way, is_supervised) in [("socket", true), ("socket", false), ("streams", true), ("streams", false)] {
        let mut world = with_repository();
        world.set("SANDCAST_RELAY", way);
        let flags = "--id one --workspace app --branch fix --task t --save";
        let running =
            world.start_until(&run_in(busybox(), flags, "echo saved | tee file /kept; sleep 600"), "saved");
        if !is_supervised {
            running.kill().unwrap();
        }
        world.sh(&format!("docker kill {}", world.containers()));
        assert_eq!(running.wait().unwrap().status.code(), is_supervised.then_some(137));

        assert_eq!(items(&world.run("changes one --json").exits(0).json()["files"]).len(), 1);
        assert_eq!(world.sh("git -C app show fix:file"), "saved");
        assert_eq!(run(&world, "--task t", "cat /kept").exits(0).stdout, "saved\n");
        world.run("snapshots drop t").exits(0);
    }
}

fn another_engine_leaves_a_pending_save_alone() {
    let world = World::new();
    world.kill_after(&run_in(busybox(), "--task t --save", "echo work | tee /file; sleep 600"), "work");
    world.write("other", "#!/bin/sh\necho 'No such container' >&2; exit 1\n");
    world.sh("chmod +x other");

    let listed = world.command(SANDCAST, "records list").env("SANDCAST_ENGINE", world.path("other"));
    Run::of(&listed).exits(0).tells("lives elsewhere");

    assert_eq!(run(&world, "--task t", "cat /file").exits(0).stdout, "work\n");
    world.run("snapshots drop t").exits(0);
}

fn a_task_waits_for_the_save_that_another_call_finishes() {
    let mut world = World::new();
    world.before_engine("test $1 != load || test ! -e ../slow || { rm ../slow; touch ../loading; sleep 3; }");
    run(&world, "--task t --save", "echo older > /file").exits(0);
    world.kill_after(&run_in(busybox(), "--task t --save", "echo newer | tee /file; sleep 600"), "newer");
    world.write("../slow", "");
    let finishing = world.command(SANDCAST, "records list").stdout_null().stderr_null().start().unwrap();
    wait_until("the other call saves", || world.outside("loading").exists());

    assert_eq!(run(&world, "--task t", "cat /file").exits(0).stdout, "newer\n");

    finishing.wait().unwrap();
    world.run("snapshots drop t").exits(0);
}

fn a_save_that_cannot_succeed_is_given_up_with_a_way_out() {
    let mut world = World::new();
    world.before_engine(
        "test $1 != load || test ! -e ../full || { cat > /dev/null; echo 'no space left' >&2; exit 1; }",
    );
    world.write("../full", "");
    run(&world, "--id one --task t --save", "echo work > /file")
        .exits(125)
        .tells("the next call tries again");
    let notes = || world.run("records list").exits(0).stderr;
    let tries = Vec::from_iter((0..5).map(|_| notes()));
    assert!(tries[3].contains("`sandcast stop one` tries once more"), "{tries:?}");
    assert_eq!(tries[4], "");

    world.run("stop one").exits(3).tells("no space left");
    world.sh("rm ../full");
    world.run("stop one").exits(0);

    assert_eq!(run(&world, "--task t", "cat /file").exits(0).stdout, "work\n");
    assert_eq!(world.containers(), "");
    world.run("snapshots drop t").exits(0);
}

fn the_way_out_of_a_refused_save_works_behind_the_proxy() {
    let mut world = World::new();
    world.set("TOKEN", "value-of-the-secret");
    world.write("app/file", "");
    let flags = "--workspace app --allow a.test --secret TOKEN --task t --save";
    let refused = run(&world, flags, "echo work > file; echo $TOKEN > /leak").exits(125);
    world.run("prune --keep 0s --yes");

    let commands = Vec::from_iter(refused.stderr.split("stopped container: ").nth(1).unwrap().split('`'));
    world.sh(&format!("{} && {} -v", commands[1], commands[3]));

    assert_eq!(world.read("workspace/file"), "work\n");
    world.run("prune --yes").exits(0);
    assert_eq!(world.sh("find ../home/state/locks ../home/state/channels -mindepth 1"), "");
}

fn one_id_goes_to_one_detached_run() {
    let world = World::new();
    let start = || run(&world, "--detach --id one", "echo once; sleep 600").code;
    let mut codes =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(start)).map(|call| call.join().unwrap()));
    codes.sort();
    assert_eq!(codes, [0, 125, 125, 125]);
    wait_until("it has spoken", || world.run("logs one").stdout == "once\n");
    world.run("stop one").exits(0);
    assert_eq!(world.containers(), "");
}

fn a_pooled_detach_returns_once_the_workspace_is_there() {
    let world = World::new();
    world.sh("mkdir app && cd app && seq 3000 | xargs touch");
    world.run(&format!("pool {} --size 1", busybox())).exits(0);
    let pooled = world.containers();

    run(&world, "--detach --id one --workspace app", "sleep 600").exits(0).tells("Copying");

    assert_eq!(
        world.run("exec one -- sh -c 'hostname; ls | wc -l'").exits(0).stdout,
        format!("{pooled}\n3000\n")
    );
    world.run("stop one").exits(0);
    world.run(&format!("pool {} --size 0", busybox())).exits(0);
    wait_until("all are gone", || world.containers().is_empty());
}

fn ctrl_c_before_the_command_removes_the_container() {
    let mut world = World::new();
    world.before_engine("test $1 != run || { kill -INT $PPID; sleep 0.5; }");
    run(&world, "--id one", "true").exits(130);
    assert_eq!(world.containers(), "");
    assert_eq!(record(&world, "one")["outcome"], "interrupted");
}

/// The files are as 1c6381f wrote them for a run that was killed, one that had work, and a pool.
fn what_an_earlier_release_left_is_retired() {
    let world = World::new();
    let [idle, with_work, pooled] = [(); 3].map(|()| world.sh(&format!("docker create {} true", busybox())));
    for (path, content) in [
        ("running/a.run", "idle"),
        ("running/a.id", &idle),
        ("running/b.run", "busy"),
        ("running/b.id", &with_work),
        ("running/b.unsaved", r#"{"run":"busy"}"#),
        ("pools/c/pool.json", r#"{"name":"dev","flags":[],"size":1}"#),
        ("pools/c/d.id", &pooled),
    ] {
        world.write(&format!("../home/state/{path}"), content);
    }
    world.sh("touch -d yesterday ../home/state/running/*");

    world
        .run("records list")
        .exits(0)
        .tells(&format!("docker cp {with_work:.12}:/workspace"))
        .tells("the pool of `dev`");

    world.sh(&format!("! docker inspect {idle} && ! docker inspect {pooled} && docker rm {with_work}"));
    assert_eq!(world.sh("find ../home/state/running ../home/state/pools -mindepth 1"), "");
}
