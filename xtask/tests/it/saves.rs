//! What a snapshot, a prepared start and a replay start from.

use serde_json::json;

use crate::support::images::busybox;
use crate::support::{World, run_in, text};

crate::tests! {
    a_save_gives_the_same_files_either_way "docker busybox",
    many_saves_are_folded_into_one_layer "docker busybox",
    an_imported_record_gets_the_defaults "docker busybox",
    a_prepared_start_follows_its_workspace "docker busybox",
    a_record_from_elsewhere_grants_nothing "docker busybox git",
}

/// One way hands the guest a socket, and the other reaches it through the engine.
fn a_save_gives_the_same_files_either_way() {
    let changes = [
        "mkdir -p /d/old /e && echo 1 > /d/old/f && echo 2 > /e/a && ln /e/a /e/b && ln -s a /e/c && mkfifo /e/p && rm /bin/yes",
        "rm -r /d && mkdir /d && echo 3 > /d/new && chmod 4751 /e/a && chown 7:8 /d && mv /e /moved && rm /bin/tac && mkdir /bin/tac",
    ];
    let listing = "ls /bin/yes /e; find /d /moved /bin/tac | sort | xargs stat -c \"%N %F %a %u:%g\"; cat /moved/c /d/new";
    let saved = |way: &str| {
        let mut world = World::new();
        world.set("SANDCAST_RELAY", way);
        world.before_engine("echo $1 >> ../calls");
        let run = |flags: &str, script: &str| {
            world.run(&format!("run {} --task t {flags} -- sh -c '{script}'", busybox())).exits(0).stdout
        };
        changes.iter().for_each(|script| drop(run("--save", script)));
        (run("", listing), world.sh("grep -cx 'export\\|save\\|commit\\|container' ../calls || true"))
    };
    let (direct, calls) = saved("socket");
    assert_eq!(saved("streams"), (direct.clone(), calls.clone()));
    assert!(
        direct.contains("/moved/a regular file 4751") && !direct.contains("old") && !direct.contains("yes"),
        "{direct}"
    );
    assert_eq!(calls, "0");
}

fn many_saves_are_folded_into_one_layer() {
    let world = World::new();
    let run = |script: &str| world.run(&run_in(busybox(), "--task t --save", script)).exits(0).stdout;
    run("mkdir /d; rm /bin/yes; touch /d/0 /first; ln /first /second");
    for number in 1..=32 {
        run(&format!("mv /d/* /d/{number}"));
    }
    let snapshot = world.run("snapshots list --json").json()["snapshots"][0]["id"].take();
    assert_eq!(world.sh(&format!("docker inspect --format '{{{{len .RootFS.Layers}}}}' {snapshot}")), "2");
    assert_eq!(run("ls /d; test ! -e /bin/yes; stat -c %h /second"), "32\n2\n");
    world.run("snapshots drop t").exits(0);
    world.run("prune --keep 0s --yes");
}

fn an_imported_record_gets_the_defaults() {
    let world = World::new();
    let id = world.sh(&format!("docker inspect --format {{{{.Id}}}} {}", busybox()));
    let past = |name: &str| json!({ "id": name, "image": "a", "digest": id, "user": "app", "memory": "0", "pids": 9999, "network": "bridge", "env": ["A=b"] });
    world.write("runs.jsonl", past("past").to_string());
    world.run("records add runs.jsonl").exits(0);
    let replay = |flags: &str| {
        let record = world.run(&format!("replay past --json {flags} -- true")).exits(0).json();
        json!([record["user"], record["memory"], record["pids"], record["network"], record["env"]])
    };
    assert_eq!(replay(""), json!([null, "4g", 1024, "none", null]));
    assert_eq!(replay("--user app --memory 1g --env A=c"), json!(["app", "1g", 1024, "none", ["A=c"]]));
    world
        .run("replay past -- true")
        .exits(0)
        .tells("--env A=b --network bridge --memory 0 --pids 9999 --user app");

    // One id that clashes does not hold up the others.
    let mut clashing = past("past");
    clashing["image"] = "b".into();
    world.write("runs.jsonl", format!("{}{clashing}{}", past("before"), past("after")));
    assert_eq!(
        world.run("records add runs.jsonl").exits(2).tells("a run `past` already").stdout,
        "before\nafter\n"
    );
    world.run("records show after").exits(0);
}

fn a_prepared_start_follows_its_workspace() {
    let world = World::new();
    world.sh("mkdir -p app/gone/deep app/deps && cd app && touch kept old gone/deep/file deps/stale swapped package-lock.json");
    let prepared =
        world.run(&format!("prepare {} --workspace app -- touch deps/built", busybox())).exits(0).stdout;
    let run = || {
        world.run(&format!(
            "run {} --workspace app --prepared {} -- sh -c 'find . | sort | xargs'",
            busybox(),
            prepared.trim()
        ))
    };
    world.sh("cd app && rm -r old gone deps swapped && mkdir swapped");
    assert_eq!(run().exits(0).stdout, ". ./deps ./deps/built ./kept ./package-lock.json ./swapped\n");

    world.write("app/yarn.lock", "");
    run().exits(125).tells("stale: yarn.lock has changed");
    world.sh("rm app/yarn.lock && echo 2 > app/package-lock.json");
    run().exits(125).tells("stale: package-lock.json has changed");
}

fn a_record_from_elsewhere_grants_nothing() {
    let (mut here, mut elsewhere) = (World::new(), World::new());
    // Not every engine may grant privileges, so the flag is noted and left out.
    let note = r#"for word; do shift; if test "$word" = --privileged; then touch ../granted; else set -- "$@" "$word"; fi; done"#;
    [&mut here, &mut elsewhere].into_iter().for_each(|world| world.before_engine(note));
    elsewhere.sh("git init -q && git -c user.name=sandcast -c user.email=test@localhost commit -qm first --allow-empty");
    elsewhere
        .run(&format!("run {} --id past --privileged --network host --workspace . -- true", busybox()))
        .exits(0);
    here.write("runs.jsonl", elsewhere.run("records export").stdout);
    here.run("records add runs.jsonl").exits(0);
    let replay = |world: &World, flags: &str| {
        world.sh("rm -f ../granted");
        let record = world.run(&format!("replay past --json {flags}")).exits(0).json();
        let notes = record["notes"].to_string();
        let told = ["--privileged", "--network host", "--workspace"].map(|flag| notes.contains(flag));
        json!([
            world.outside("granted").exists(),
            text(&record["network"]),
            record["workspace"].is_object(),
            told
        ])
    };
    assert_eq!(replay(&here, ""), json!([false, "none", false, [true, true, true]]));
    assert_eq!(
        replay(&here, "--privileged --network host"),
        json!([true, "host", false, [false, false, true]])
    );
    assert_eq!(replay(&elsewhere, ""), json!([true, "host", true, [false, false, false]]));
}
