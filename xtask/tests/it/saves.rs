//! What a snapshot, a prepared start and a replay start from.

use serde_json::json;

use crate::support::images::busybox;
use crate::support::{World, text};

crate::tests! {
    a_save_gives_the_same_files_either_way "docker busybox",
    a_prepared_start_follows_its_workspace "docker busybox",
    a_record_from_elsewhere_grants_nothing "docker busybox git",
}

/// One way reads the engine's own folder of changes. A client that hides that folder forces the other.
fn a_save_gives_the_same_files_either_way() {
    let changes = [
        "mkdir -p /d/old /e && echo 1 > /d/old/f && echo 2 > /e/a && ln /e/a /e/b && ln -s a /e/c && mkfifo /e/p && rm /bin/yes",
        "rm -r /d && mkdir /d && echo 3 > /d/new && chmod 4751 /e/a && chown 7:8 /d && mv /e /moved && rm /bin/tac && mkdir /bin/tac",
    ];
    let listing = "ls /bin/yes /e; find /d /moved /bin/tac | sort | xargs stat -c \"%N %F %a %u:%g\"; cat /moved/c /d/new";
    let saved = |hides_folder: bool| {
        let mut world = World::new();
        let answer = if hides_folder { "echo {}; exit" } else { "" };
        world.before_engine(&format!("echo $1 >> ../calls; case \"$*\" in *GraphDriver*) {answer};; esac"));
        let run = |flags: &str, script: &str| {
            world.run(&format!("run {} --task t {flags} -- sh -c '{script}'", busybox())).exits(0).stdout
        };
        changes.iter().for_each(|script| drop(run("--save", script)));
        (run("", listing), world.sh("grep -cx 'export\\|save' ../calls || true"))
    };
    let ((direct, direct_calls), (committed, committed_calls)) = (saved(false), saved(true));
    assert_eq!(direct, committed);
    assert!(
        direct.contains("/moved/a regular file 4751") && !direct.contains("old") && !direct.contains("yes"),
        "{direct}"
    );
    assert_eq!(committed_calls, "4");
    let is_within_reach =
        World::new().sh("test -r $(docker info -f {{.DockerRootDir}})/image && echo yes || true") == "yes";
    assert_eq!(direct_calls, if is_within_reach { "0" } else { "4" });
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
    run().exits(125).says("stale: yarn.lock has changed");
    world.sh("rm app/yarn.lock && echo 2 > app/package-lock.json");
    run().exits(125).says("stale: package-lock.json has changed");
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
