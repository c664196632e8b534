//! A named sandbox lasts from one command to the next, whatever happens to the terminal, its supervisor or the machine.

use serde_json::{Value, json};

use crate::support::images::busybox;
use crate::support::servers::{Origin, free_port, wait_until};
use crate::support::{Run, SANDCAST, World, text};

crate::tests! {
    it_is_paused_resumed_forked_and_removed "docker busybox git",
    a_killed_supervisor_and_a_reboot_lose_no_file "docker busybox python3 openssl",
    hosts_and_ports_change_with_no_restart "docker busybox python3 openssl curl",
    its_command_is_recorded_with_secrets_masked "docker busybox",
    attach_redraws_resizes_and_leaves "docker busybox script",
    a_secret_stays_out_of_its_snapshots "docker busybox",
    a_failed_pause_keeps_the_container "docker busybox",
    it_has_an_owner_an_expiry_and_hooks "docker busybox",
    a_command_that_loses_its_container_says_so "docker busybox",
    files_are_copied_in_and_out "docker busybox",
    a_killed_create_frees_the_name "docker busybox",
    a_copy_follows_no_link_to_where_the_sandbox_cannot_write "docker busybox",
}

fn create(world: &World, flags: &str) {
    assert_eq!(
        world.run(&format!("sandbox create {} --name box {flags}", busybox())).exits(0).stdout,
        "box\n"
    );
}

/// The process ids of this world's supervisors.
fn supervisors(world: &World) -> String {
    let home = world.outside("home");
    world.sh(&format!(
        "for pid in $(pgrep -f 'sandcast[ ]supervise'); do grep -qsa {} /proc/$pid/environ && echo $pid; done; true",
        home.display()
    ))
}

fn it_is_paused_resumed_forked_and_removed() {
    let world = World::new();
    world.write("app/a", "one\n");
    create(&world, "--workspace app");
    world
        .run(&format!("sandbox create {} --name box", busybox()))
        .exits(2)
        .tells("there is a sandbox `box` already");
    world.exec("box", "echo two >> a; echo kept > /etc/kept; sleep 1000 > /dev/null 2>&1 &");
    world.run("changes box").exits(0).prints("+two");

    assert_eq!(world.run("sandbox fork box --name twin --json").exits(0).json()["state"], "ready");
    assert_eq!(world.exec("twin", "echo three >> a; cat /etc/kept; ! pidof sleep"), "kept");
    assert_eq!(world.exec("box", "pidof sleep > /dev/null; cat a"), "one\ntwo");
    world.run("sandbox remove twin").exits(0);
    world.run("changes twin").exits(0).prints("+two\n+three");

    assert_eq!(world.run("sandbox pause box --json").exits(0).json()["state"], "paused");
    assert_eq!(world.containers() + &supervisors(&world), "");
    world.run("changes box").exits(0).prints("+two");
    world.run("prune --keep 0s --yes").exits(0);
    assert_eq!(world.exec("box", "rm a; cat /etc/kept"), "kept");
    world.run("stop box").exits(0).prints("box is paused");
    assert_eq!(world.run("sandbox resume box --json").exits(0).json()["state"], "ready");
    world.run("sandbox remove box").exits(0);
    world.run("changes box").exits(0).prints("-one");
    let kinds: Vec<Value> = world.events("box").iter().map(|event| event["kind"].clone()).collect();
    assert!(kinds.contains(&json!("pause")) && kinds.ends_with(&[json!("remove")]), "{kinds:?}");
    world.run("exec box -- true").exits(125);
    world.run("sandbox pause box").exits(2).tells("there is no sandbox");

    create(&world, "");
    let records = world.run("records list --json").exits(0).stdout;
    assert!(records.contains(r#""id": "box-"#), "{records}");
    assert_eq!(world.events("box"), [Value::Null; 0]);
}

fn a_killed_supervisor_and_a_reboot_lose_no_file() {
    let origin = Origin::start();
    let world = origin.caller();
    let host = format!("model.test:{}", origin.plain);
    create(
        &world,
        &format!(
            "--secret MODEL_KEY@{host} {} -- sh -c 'until test -e /go; do sleep 0.1; done; echo late; exit 7'",
            Origin::ADDRESSES
        ),
    );
    let fetch = format!(r#"wget -qO- --header "Authorization: $MODEL_KEY" http://{host}/"#);
    world.exec("box", "echo kept > /kept");
    world.sh(&format!("kill -KILL {}", supervisors(&world)));
    assert_eq!(world.listed("box")["running"], true);
    assert_eq!(world.exec("box", &fetch), "hello");
    assert_eq!(origin.requests(), "/ the-real-key");

    world.sh(&format!("kill -KILL {} && docker exec {} touch /go", supervisors(&world), world.containers()));
    world.run("wait box").exits(7);
    wait_until("the output is kept", || world.run("logs box").exits(0).stdout.contains("late"));

    world.sh(&format!("kill -KILL {} && docker kill {}", supervisors(&world), world.containers()));
    assert_eq!(world.listed("box")["state"], "paused");
    assert_eq!(world.exec("box", &format!("cat /kept; {fetch}")), "kept\nhello");
    assert_eq!(world.run("records show box --json").json()["connections"][0]["host"], "model.test");
}

fn hosts_and_ports_change_with_no_restart() {
    let origin = Origin::start();
    let world = origin.caller();
    let [model, other] = ["model", "other"].map(|name| format!("{name}.test:{}", origin.plain));
    create(&world, &format!("--deny {other} {} -- httpd -f -p 8080 -h /etc", Origin::ADDRESSES));
    let reaches = |host: &str| world.run(&format!("exec box -- wget -qO- http://{host}/")).code == 0;
    assert!(!reaches(&model) && !reaches(&other));
    wait_until("the refusal is listed", || world.listed("box")["refused"] == json!([model]));
    world.run(&format!("sandbox allow box {model}")).exits(0);
    assert!(reaches(&model));
    assert_eq!(world.listed("box")["refused"], json!([]));
    world.run(&format!("sandbox allow box {other}")).exits(2).tells("is denied");
    world.run(&format!("sandbox allow box {model} --revoke")).exits(0);
    assert!(!reaches(&model));

    let port = free_port();
    world.run(&format!("sandbox publish box {port}:8080")).exits(0);
    assert!(world.sh(&format!("curl -s --noproxy '*' http://127.0.0.1:{port}/group")).contains("app:x"));
    world.run(&format!("sandbox publish box {}:8080", origin.plain)).exits(3).tells("cannot publish");
    assert_eq!(world.listed("box")["running"], true);
    world.run("sandbox pause box").exits(0);
    let waited = world.run("wait box").exits(143).tells(&format!("sandcast sandbox allow box {model}"));
    assert!(!waited.stderr.contains("other.test"), "{}", waited.stderr);
}

fn its_command_is_recorded_with_secrets_masked() {
    let mut world = World::new();
    world.set("TOKEN", "open-sesame-123");
    let script = r#"test -t 1; echo "a $TOKEN"; sleep 0.3; printf "open-ses\033[1mame-123 ü\n"; exit 3"#;
    create(&world, &format!("--secret TOKEN -- sh -ec '{script}'"));
    world.run("logs box --follow").exits(0).prints("a ***");
    world.run("wait box").exits(3);
    let listed = world.listed("box");
    assert_eq!(
        [&listed["state"], &listed["running"], &listed["exitCode"]],
        [&json!("ready"), &json!(false), &json!(3)]
    );
    let cast = world.run("logs box --asciicast").exits(0).stdout;
    let lines: Vec<Value> = cast.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!([&lines[0]["version"], &lines[0]["width"]], [2, 80]);
    assert!(lines.last().unwrap()[0].as_f64().unwrap() >= 0.3, "{cast}");
    let shown: String = lines[1..].iter().map(|line| text(&line[2])).collect();
    assert!(shown.contains('ü') && !shown.contains("ame-123"), "{shown:?}");
    world.sh("! grep -ra sesame ../home");

    world.run(&format!("sandbox create {} --name slow --timeout 1s -- sleep 100", busybox())).exits(0);
    world.run("wait slow").exits(124);
    world.run(&format!("run {} --id job --detach -- sh -c 'sleep 0.5; exit 4'", busybox())).exits(0);
    world.run("wait job").exits(4);
}

fn attach_redraws_resizes_and_leaves() {
    let world = World::new();
    let script =
        r#"printf "\033[?1049hfull screen"; read line; stty size > /size; echo "$line" > /typed; sleep 1000"#;
    create(&world, &format!("-- sh -c '{script}'"));
    wait_until("it has drawn", || world.run("logs box").stdout.contains("full screen"));
    world.write(
        "../visit",
        format!("stty rows 40 cols 100; stty -g; {SANDCAST} sandbox attach box; echo left with $?; stty -g"),
    );
    let keys = format!(
        r"until grep -qs full ../seen; do sleep 0.1; done; sleep 0.5; echo hello; until {SANDCAST} exec box -- test -e /typed < /dev/null; do sleep 0.1; done; printf '\020\021'; until grep -q 'left with' ../seen; do sleep 0.1; done"
    );
    let seen =
        world.sh(&format!("({keys}) | timeout 60 script --quiet --flush --command 'sh ../visit' ../seen"));
    assert!(
        seen.contains("full screen") && seen.contains("\x1b[?1049l") && seen.contains("left with 0"),
        "{seen:?}"
    );
    assert_eq!(
        seen.lines().next().map(str::trim),
        seen.lines().last().map(str::trim),
        "the terminal's modes"
    );
    assert_eq!(world.exec("box", "cat /size /typed"), "40 100\nhello");
    assert_eq!(world.listed("box")["running"], true);
    world.on_terminal("sandbox attach box -- sh -c 'tty; exit 5'", "").exits(5).prints("/dev/pts/");
    wait_until("it is recorded", || {
        world.run("logs box --asciicast --terminal 2").stdout.contains("/dev/pts/")
    });
}

fn a_secret_stays_out_of_its_snapshots() {
    let mut world = World::new();
    world.set("TOKEN", "open-sesame-123");
    create(&world, "--secret TOKEN");
    world.exec("box", "echo $TOKEN > /leak; echo kept > /kept");
    world.run("sandbox pause box").exits(1).tells("/leak holds the value of `TOKEN`").tells("is not paused");
    world.run("sandbox fork box --name twin").exits(1).tells("/leak holds");
    world.exec("box", "rm /leak");
    world.run("sandbox pause box").exits(0);
    Run::of(&world.command("env", &format!("-u TOKEN {SANDCAST} sandbox resume box")))
        .exits(2)
        .tells("needs the secret `TOKEN`");
    assert_eq!(world.listed("box")["state"], "paused");
    assert_eq!(world.exec("box", "cat /kept; echo $TOKEN"), "kept\nopen-sesame-123");
    assert_eq!(world.containers().lines().count(), 1);
}

/// The engine refuses the snapshot as it does when its disk is full.
fn a_failed_pause_keeps_the_container() {
    let mut world = World::new();
    let full = world.outside("full");
    world.before_engine(&format!(
        r#"if [ "$1" = load -a -e {} ]; then echo no space left on device >&2; exit 1; fi"#,
        full.display()
    ));
    create(&world, "");
    world.exec("box", "echo kept > /kept");
    world.write("../full", "");
    world.run("sandbox pause box").exits(3).tells("no space left").tells("has all its files");
    assert_eq!(world.exec("box", "cat /kept"), "kept");
    world.sh("rm ../full");
    world.run("sandbox pause box").exits(0);
    assert_eq!(world.exec("box", "cat /kept"), "kept");
}

fn it_has_an_owner_an_expiry_and_hooks() {
    let world = World::new();
    for hook in ["create", "pause", "resume", "delete"] {
        let line = format!(
            "echo $SANDCAST_EVENT $SANDCAST_TASK $SANDCAST_OWNER >> {}",
            world.path("fired").display()
        );
        world.write(&format!("../home/hooks/{hook}"), format!("#!/bin/sh\n{line}\n"));
    }
    world.sh("chmod +x ../home/hooks/*");
    create(&world, "--owner a");
    for other in [
        "exec box --owner b -- true",
        "sandbox remove box --owner b",
        "sandbox fork box --owner b",
        "stop box --owner b",
    ] {
        assert_ne!(world.run(other).tells("belongs to another owner").code, 0);
    }
    for action in ["pause", "resume", "remove"] {
        world.run(&format!("sandbox {action} box --owner a")).exits(0);
    }
    assert_eq!(world.read("fired"), "create box a\npause box a\nresume box a\ndelete box a\n");

    create(&world, "--ttl 1s");
    wait_until("it has expired", || world.run("prune").exits(0).stdout.contains("the expired sandbox box"));
    world.run("exec box -- true").exits(125).tells("expired at");
    assert_eq!(world.run("prune --yes --json").exits(0).json()["sandboxes"], json!(["box"]));
    assert_eq!(world.containers(), "");
}

fn a_command_that_loses_its_container_says_so() {
    let world = World::new();
    create(&world, "");
    std::thread::scope(|scope| {
        let exec = scope.spawn(|| world.run("exec box -- sleep 600"));
        wait_until("it runs", || world.events("box").iter().any(|event| event["kind"] == "exec"));
        world.sh(&format!("docker kill {}", world.containers()));
        exec.join().unwrap().exits(137).tells("ended under the command");
    });
}

fn files_are_copied_in_and_out() {
    let world = World::new();
    world.sh("mkdir -p in/deep && echo one > in/deep/a && chmod +x in/deep/a && ln -s deep/a in/link");
    create(&world, "--user app");
    world.run("sandbox cp in box:/tmp").exits(0);
    assert_eq!(
        world.exec("box", "cd /tmp/in; stat -c '%U %a' deep/a; cat link; ln -s /etc/passwd out"),
        "app 755\none"
    );
    world.run("sandbox cp box:/tmp/in back").exits(0).tells("out was not copied");
    world.sh("diff -r in back && test -x back/deep/a");
    world.run("sandbox cp box:/missing .").exits(2).tells("no file or folder");
    world.run("sandbox cp in/deep/a box:/tmp/new/sub/").exits(0);
    assert_eq!(world.exec("box", "cd /tmp; stat -c %U . new new/sub new/sub/a"), "root\napp\napp\napp");
    world.run("sandbox cp in box:~/in").exits(2).tells("the home's own path");
    world.run("sandbox cp a b").exits(2).tells("NAME:PATH");
}

fn a_killed_create_frees_the_name() {
    let world = World::with_class(&json!({ "from": busybox() }));
    world.write(
        "deploy/images.toml",
        "[classes.demo.run]\nservices = [{ name = 'slow', run = 'sleep 100', ready = 'false' }]",
    );
    let creating = world.start_until("sandbox create demo --name box", "Starting slow");
    assert_eq!(world.listed("box")["state"], "starting");
    creating.kill().unwrap();
    creating.wait().unwrap();
    create(&world, "");
    assert_eq!(world.containers().lines().count(), 1);
}

fn a_copy_follows_no_link_to_where_the_sandbox_cannot_write() {
    let world = World::new();
    world.write("script", "");
    create(&world, "--user app");
    world.exec("box", "cd /tmp; mkdir own; ln -s own mine; ln -s /etc roots");
    world.run("sandbox cp script box:/tmp/roots/").exits(3).tells("leads to another user's folder");
    world.run("exec box --user root -- ln -s tmp/roots /of-root").exits(0);
    world.run("sandbox cp script box:/of-root/").exits(3).tells("leads to another user's folder");
    world.exec("box", "ln -s unbuilt /tmp/out");
    world.run("sandbox cp script box:/tmp/out/").exits(3);
    world.exec("box", "test -L /tmp/out");
    world.run("sandbox cp script box:/tmp/mine/").exits(0);
    world.exec("box", "test ! -e /etc/script && test -e /tmp/own/script");
}
