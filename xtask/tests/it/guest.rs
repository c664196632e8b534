//! What a command finds in its sandbox, and what it cannot do to the guest.

use serde_json::json;

use crate::support::images::{self, busybox};
use crate::support::servers::wait_until;
use crate::support::{Run, SANDCAST, World, run_in};

crate::tests! {
    a_command_has_what_docker_would_give_it "docker busybox",
    an_image_needs_nothing_but_its_program "docker busybox",
    nothing_inside_reaches_the_channel "docker busybox",
    the_hosts_proxy_stays_outside "docker busybox",
    a_command_that_kills_everything_keeps_its_run "docker busybox git",
    a_guest_that_is_stopped_cannot_hold_the_run "docker busybox",
    large_streams_pass_whole "docker busybox",
    leaving_a_terminal_restores_it "docker busybox script",
}

const WAYS: [&str; 2] = ["socket", "streams"];

fn world_with(way: &str) -> World {
    let mut world = World::new();
    world.set("SANDCAST_RELAY", way);
    world
}

fn a_command_has_what_docker_would_give_it() {
    let world = World::new();
    let script = "id; pwd; umask; env | grep -v ^HOSTNAME | sort; ls /proc/self/fd; echo to > /dev/stdout
        grep -E '^(Cap(Eff|Prm|Bnd|Amb)|NoNewPrivs|SigIgn|SigBlk|Seccomp):' /proc/self/status";
    for user in ["root", "app", "7", "app:0"] {
        let options = format!("--rm --network none --security-opt no-new-privileges --user {user}");
        let expected = world.sh(&format!("docker run {options} {} sh -c \"{script}\"", busybox()));
        let ran = world.run(&run_in(busybox(), &format!("--user {user}"), script)).exits(0);
        // Docker itself passes on that its own daemon ignores some signals, and Podman names itself.
        let comparable = |text: &str| {
            let lines =
                text.lines().filter(|line| !line.starts_with("SigIgn") && !line.starts_with("container="));
            lines.collect::<Vec<_>>().join("\n")
        };
        assert_eq!(comparable(&ran.stdout), comparable(&expected));
    }
}

fn an_image_needs_nothing_but_its_program() {
    let world = World::new();
    world.sh("cp \"$(command -v busybox)\" .");
    let image = images::build(
        "sandcast-test/bare:1",
        "FROM scratch\nCOPY busybox /\n",
        &world.path("").to_string_lossy(),
    );
    world.write("app/file", "first\n");
    for way in WAYS {
        let mut world = world_with(way);
        world.set("KEY", "the-real-key");
        world.write("app/file", "first\n");
        let flags = "--id one --workspace app --user 7 --secret KEY@a.test --task t --save";
        world.run(&format!("run {image} {flags} -- /busybox cp file copy")).exits(0);
        world.run("changes one").exits(0).prints("+first");
        let listed = world
            .run(&format!("run {image} --task t -- /busybox find /workspace /.sandcast/shared/handover"))
            .stdout;
        assert_eq!(listed.lines().count(), 3, "{listed}");
        let snapshot = world.run("snapshots list --json").json()["snapshots"][0]["id"].take();
        world.sh(&format!("! docker run --rm {snapshot} /busybox ls /.sandcast"));
        world.run("snapshots drop t").exits(0);
    }
}

fn nothing_inside_reaches_the_channel() {
    let script = "find /.sandcast -type s | wc -l; grep -c '@.*sandcast' /proc/net/unix
        ls -l /proc/1/fd/0 2> /dev/null | grep -c -- '->'; printf 'PRI * HTTP/2.0\\r\\n\\r\\nSM\\r\\n\\r\\n' | timeout 2 /.sandcast/*/guest bridge 2> /dev/null | wc -c";
    // Root sees the bridges' socket where there is one, and is turned away at it.
    for (way, user, sockets) in
        [("socket", "root", 0), ("socket", "app", 0), ("streams", "root", 1), ("streams", "app", 0)]
    {
        let ran = world_with(way).run(&run_in(busybox(), &format!("--network host --user {user}"), script));
        assert_eq!(ran.stdout, format!("{sockets}\n0\n0\n0\n"), "{way} {user}");
    }
}

fn the_hosts_proxy_stays_outside() {
    let mut world = World::new();
    let proxy = "http://me:hunter2@proxy.test:3128";
    let proxies = json!({ "httpProxy": proxy, "httpsProxy": proxy, "ftpProxy": proxy, "allProxy": proxy });
    world.write("../docker/config.json", json!({ "proxies": { "default": proxies } }).to_string());
    world.set("ftp_proxy", proxy);
    assert!(world.inside(busybox(), "env").contains("hunter2"));
    for flags in ["", "--allow a.test", "--network bridge"] {
        world.run(&run_in(busybox(), &format!("--detach --id 'with{flags}' {flags}"), "sleep 600")).exits(0);
        let of_first = world.sh(&format!("docker inspect {}", world.containers()));
        let of_command = world.run(&format!("exec 'with{flags}' -- env")).exits(0).stdout;
        world.run(&format!("stop 'with{flags}'")).exits(0);
        assert!(!of_first.contains("hunter2") && !of_command.contains("hunter2"), "{of_first}{of_command}");
    }
}

fn a_command_that_kills_everything_keeps_its_run() {
    for way in WAYS {
        let world = world_with(way);
        world.write("app/file", "");
        let script = "kill -9 -1; kill -9 1; kill -STOP 1; sleep 2; echo later | tee file; (while :; do echo >> busy; done) & exit 4";
        let ran = world.run(&run_in(busybox(), "--id one --workspace app", script)).exits(4);
        assert_eq!(ran.stdout, "later\n");
        world.run("changes one").exits(0).prints("+later");
    }
}

/// A guest that a command has taken over need not obey. Pausing the container has the same effect.
fn a_guest_that_is_stopped_cannot_hold_the_run() {
    let world = World::new();
    let running =
        world.start_until(&run_in(busybox(), "--id one --timeout 2s", "echo ready; sleep 600"), "ready");
    let pid = world.sh(&format!("docker inspect --format {{{{.State.Pid}}}} {}", world.containers()));
    world.sh(&format!("kill -STOP {pid}"));
    assert_eq!(running.wait().unwrap().status.code(), Some(124));
    assert_eq!(world.containers(), "");
}

fn large_streams_pass_whole() {
    for way in WAYS {
        let world = world_with(way);
        world.write("sent", images::noise(20_000_000));
        let run = run_in(busybox(), "", "tee /dev/stderr");
        world.sh(&format!(
            "{SANDCAST} {run} < sent > out 2> errors; cmp sent out; cmp -n 20000000 sent errors"
        ));
        // A command that reads nothing is not held up by what it is offered.
        world.sh(&format!("yes | {SANDCAST} run {} -- true", busybox()));
    }
}

fn leaving_a_terminal_restores_it() {
    let world = World::new();
    let script = r"stty size; printf '\033[?1049hdrawn'; sleep 600";
    let inner = format!(
        "stty rows 31 cols 99; stty -g; {SANDCAST} {}; echo $?; stty -g",
        run_in(busybox(), "", script)
    );
    world.write("session", inner);
    let typing = r"(until grep -q drawn screen; do sleep 0.1; done; printf '\020\021'; until grep -q 137 screen; do sleep 0.1; done)";
    let session =
        format!("touch screen; {typing} | script --quiet --flush --command 'sh session' /dev/null > screen");
    Run::of(&world.command("sh", &format!("-c {}", shlex::try_quote(&session).unwrap()))).exits(0);
    wait_until("the container is gone", || world.containers().is_empty());
    let screen = world.read("screen");
    assert!(screen.contains("31 99") && screen.contains("drawn\x1b[?1049l"), "{screen:?}");
    assert_eq!(screen.lines().next(), screen.lines().last(), "{screen:?}");
}
