//! What a run must not lose, and must not expose: its work, the host, and its secrets.

use serde_json::json;

use crate::support::images::busybox;
use crate::support::{GIT, World, images, run_in};

crate::tests! {
    a_save_that_is_cut_short_is_finished_by_the_next_call "docker busybox git",
    nothing_that_a_workspace_configures_runs_on_the_host "docker busybox git",
    selinux_gets_a_relabel "docker busybox git",
    a_secret_is_only_in_the_command "docker busybox git",
    no_flag_is_ignored_in_silence "docker busybox git",
}

/// For `before_engine`: notes what the engine says of a container as it is removed.
pub const INSPECT: &str =
    r#"test $1 != rm || for name; do docker inspect "$name" > ../inspected 2> /dev/null || true; done"#;

fn a_save_that_is_cut_short_is_finished_by_the_next_call() {
    for (fault, code) in [
        ("kill -TERM $PPID; sleep 1; exit 1", 143),
        ("kill -9 $PPID; exit", -1),
        ("echo 'no room' >&2; exit 1", 125),
    ] {
        let mut world = World::new();
        world.set("TOKEN", "value-of-the-secret");
        world.before_engine(&format!(
            "test $1 != load || test ! -e ../armed || {{ cat > /dev/null; {fault}; }}"
        ));
        let run = |flags: &str, script: &str| {
            world.run(&format!("run {} --secret TOKEN {flags} -- sh -c '{script}'", busybox()))
        };
        world.write("../armed", "");
        run("--task t --save", "echo work > /file").exits(code);
        assert_eq!(world.containers().lines().count(), 1);
        if code == 125 {
            run("--task t --save", "true").exits(125).tells("the next call tries again");
        }
        world.sh("rm ../armed");
        assert_eq!(run("--task t", "cat /file").exits(0).stdout, "work\n");
        assert_eq!(world.containers(), "");

        // The call that finishes it searches for the secrets too, though it was given none.
        let script = "echo $TOKEN > /file; echo written; sleep 600";
        world.kill_after(&run_in(busybox(), "--secret TOKEN --task u --save", script), "written");
        world.run("records list").exits(0).tells("/file holds the value of `TOKEN`");
        world.sh(&format!("docker rm -v {}", world.containers()));
        world.run("snapshots drop t").exits(0);
    }
}

fn nothing_that_a_workspace_configures_runs_on_the_host() {
    let world = World::new();
    let mark = format!("#!/bin/sh\necho $0 >> {}\ncat\n", world.path("ran").display());
    world.write("trap", mark);
    world.sh(&format!(
        "chmod +x trap && for name in inner app; do git init -q $name && echo '* filter=own' > $name/.gitattributes && echo a > $name/file && git -C $name add -A && {GIT} -C $name commit -qm first; done
        cd app && {GIT} submodule add -q ../inner && {GIT} commit -qm second
        for git in .git .git/modules/inner; do
          for key in core.fsmonitor filter.own.clean core.pager; do git config -f $git/config $key {}; done
          cp ../trap $git/hooks/post-index-change
        done
        touch -d tomorrow file inner/file",
        world.path("trap").display()
    ));
    let run = |script: &str| {
        world.run(&format!("run {} --workspace app --mount --json -- sh -c '{script}'", busybox()))
    };
    let attempts = "for git in .git .git/modules/inner; do ! echo >> $git/config && ! touch $git/hooks/new && ! mv $git $git.aside || exit 1; done";
    assert_eq!(
        run(&format!("{attempts}; touch .git/free; echo b > inner/file")).exits(0).json()["workspace"]["dirty"],
        false
    );
    assert_eq!(run("true").exits(0).json()["workspace"]["dirty"], true);
    world
        .run(&format!("verify app --image {} --install true --test 'grep b inner/file'", busybox()))
        .exits(0);
    assert!(!world.path("ran").exists(), "{}", world.read("ran"));
    world.sh("git -C app status < /dev/null && test -e ran");
}

fn selinux_gets_a_relabel() {
    let mut world = World::new();
    world.before_engine(r#"test $1 != info || { docker "$@" | sed 's/"SecurityOptions":\[/&"name=selinux",/'; exit; }; echo "$@" >> ../calls"#);
    world.run(&format!("run {} --workspace . --mount -- touch made", busybox())).exits(0);
    assert!(world.read("../calls").contains(":/workspace:rw,z") && world.path("made").exists());
}

fn a_secret_is_only_in_the_command() {
    let mut world = World::new();
    world.set("TOKEN", "it's a $ecret\n");
    world.before_engine(INSPECT);
    let run = |flags: &str, script: &str| {
        world.run(&format!("run {} --secret TOKEN {flags} -- sh -c '{script}'", busybox()))
    };
    assert_eq!(run("--user app", "printf %s \"$TOKEN\"").exits(0).stdout, "it's a $ecret\n");
    assert!(world.read("../inspected").contains("Config") && !world.read("../inspected").contains("$ecret"));
    for flag in ["--model", "--id", "--owner", "--task"] {
        run(&format!("{flag} \"it's a \\$ecret\""), "true")
            .exits(125)
            .tells("would hold the value of `TOKEN`");
    }
    let refused = run("--task t --save", "echo -n $TOKEN > /trimmed").exits(125).tells("/trimmed holds");
    world.sh(&format!(
        "docker rm -v {}",
        refused.stderr.split("docker rm ").nth(1).unwrap().split('`').next().unwrap()
    ));

    world.sh("mkdir app && cd app && touch .env .env.local .env.example");
    let key = world.run(&format!("prepare {} --workspace app -- test -e .env", busybox())).exits(0).stdout;
    assert_eq!(run(&format!("--prepared {key}"), "ls -A").exits(0).stdout, ".env.example\n");

    let bare = images::build(
        "sandcast-test/no-shell:1",
        &format!("FROM {}\nRUN rm /bin/sh\n", busybox()),
        &world.path("app").to_string_lossy(),
    );
    world.run(&format!("run {bare} --secret TOKEN --allow a.test -- env")).exits(0).prints("TOKEN=it's");
    assert!(!world.read("../inspected").contains("$ecret"));
}

fn no_flag_is_ignored_in_silence() {
    let world = World::new();
    world.write("app/file", "first\n");
    let run =
        |flags: &str| world.run(&format!("run {} {flags} -- sh -c 'cat /workspace/file; true'", busybox()));
    run("--task t --save").exits(0);
    assert_eq!(run("--task t --save --workspace app").exits(0).stdout, "first\n");
    world.write("app/file", "second\n");
    assert_eq!(run("--task t --workspace app").exits(0).tells("app is not copied").stdout, "first\n");
    for flag in ["--id ''", "--id run:a", "--task ''"] {
        assert_ne!(run(flag).tells("--help").code, 0);
    }
    world.sh(r#"git init -q app && touch "app/caf$(printf '\351')" && printf '[tool.poetry.dependencies]\npython = "^3"\ndemo = "*"\n' > app/pyproject.toml"#);
    let verify = |test: &str| {
        world
            .run(&format!("verify app --image {} --install true --test \"{test}\" --json", busybox()))
            .exits(1)
    };
    let poetry = verify("ls caf?");
    assert_eq!(
        (poetry.findings(), &poetry.json()["declared"]),
        (vec!["3:floating-pip".to_owned()], &json!(1))
    );
    world.write("app/Pipfile", "");
    assert_eq!(
        verify(r#"echo \"No module named 'other'\"; false"#).prints("Pipfile").json()["undeclared"],
        json!([])
    );
}
