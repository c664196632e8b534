//! A run's work: its changes, runs that go on by themselves, pools, and conditions from files.

use serde_json::json;

use crate::support::images::{busybox, with_python};
use crate::support::servers::{free_port, wait_until};
use crate::support::{GIT, Run, SANDCAST, World, find, text};

crate::tests! {
    every_kind_of_change_comes_back "docker busybox git",
    a_replay_checks_out_the_recorded_commit "docker busybox git",
    a_long_run_goes_on_by_itself "docker busybox git",
    a_pooled_container_is_used_once_and_only_as_it_was_made "docker busybox git",
    conditions_come_from_the_project_and_the_profile "docker busybox git",
    git_works_inside_a_worktree "docker apt-get node22 python3 git curl",
    a_port_is_published_beside_allowed_hosts "docker apt-get node22 python3 git curl",
    changes_are_kept_behind_the_proxy "docker git apt-get",
}

fn run(world: &World, flags: &str, script: &str) -> Run {
    world.run(&format!("run {} {flags} -- sh -c {}", busybox(), shlex::try_quote(script).unwrap()))
}

fn every_kind_of_change_comes_back() {
    let mut world = World::new();
    world.set("TOKEN", "value-of-the-secret");
    world.sh(&format!(
        "git init -q inner && echo a > inner/file && git -C inner add -A && {GIT} -C inner commit -qm first
        git init -q app && cd app && {GIT} submodule add -q ../inner && mkdir folder && touch gone tool folder/a same
        printf 'a\\r\\n' > crlf && echo 'built\n.env' > .gitignore && git add -A && {GIT} commit -qm first && touch .env untracked"
    ));
    let script = r#"rm -r gone folder; chmod +x tool; ln -s /etc/passwd link; printf '\0\377\033[0m' > "bin ary$(printf '\351')"; echo b > folder
        printf 'b\r\n' >> crlf; echo b >> inner/file; echo $TOKEN > leaked; mkdir built own; touch built/a own/a; echo own > .GIT; echo a > own/.gitignore
        mkdir -p deep/.git; echo evil | tee deep/.git/config > .git/config"#;
    run(&world, "--id one --workspace app --secret TOKEN", script)
        .exits(0)
        .tells("10 files; `sandcast changes one`")
        .tells(".env is copied in")
        .tells("leaked held a secret");
    let files = world.run("changes one --json").exits(0).json()["files"].take();
    assert_eq!(
        ["gone", "tool", "link"].map(|path| text(&find(&files, "path", path)["status"])),
        ["deleted", "modified", "added"]
    );
    let listing = "find . -name .git -prune -o ! -type d ! -name .env ! -name untracked -print0 | sort -z | xargs -0 -I{} sh -c 'stat -c \"%N %a\" \"$1\"; test -L \"$1\" || cksum < \"$1\"' - {} | cat -v";
    let applied = world
        .sh(&format!("cp -a app applied && cd applied && {SANDCAST} changes one | git apply && {listing}"));
    assert!(
        applied.contains("-> '/etc/passwd'")
            && applied.contains("'./tool' 755")
            && !applied.contains("built")
            && !applied.contains("deep"),
        "{applied}"
    );
    assert_eq!(
        world.sh("cd applied; cat leaked inner/file; cat -v crlf bin*"),
        "***\na\nb\na^M\nb^M\n^@M-^?^[[0m"
    );

    let state = || world.sh("cd app && git status --porcelain && git rev-parse HEAD && cksum .git/index");
    let before = state();
    run(&world, "--workspace app --secret TOKEN --branch fix", &format!("test ! -e .env && {script}"))
        .exits(0)
        .tells("on the branch fix");
    assert_eq!(state(), before);
    assert_eq!(
        world.sh(&format!(
            "cd app && git checkout -q fix && git submodule -q update && git fsck --strict >&2 && {listing}"
        )),
        applied
    );
    assert_eq!(world.sh("cd app && git status --porcelain && git rev-list --count HEAD"), "?? untracked\n2");
    for (flags, words) in [
        ("app --branch fix", "already"),
        ("app --branch a..b", "cannot be the name"),
        (". --branch new", "no git repository"),
    ] {
        run(&world, &format!("--workspace {flags}"), "true").exits(125).tells(words);
    }

    // A part of a repository, whose patch counts from the top.
    run(&world, "--id part --workspace app/own --branch part", "echo new > file; touch built")
        .exits(0)
        .tells("1 file");
    assert_eq!(
        world.sh(&format!(
            "cd app/own && {SANDCAST} changes part | git apply && cat file && git show part:own/file"
        )),
        "new\nnew"
    );
    world.run("prune --keep 0s --yes").exits(0).tells("changes of 3 runs");
    world.run("changes one").exits(2).tells("until `prune`");
}

fn a_replay_checks_out_the_recorded_commit() {
    let world = World::new();
    let commit = |text: &str| {
        world.sh(&format!(
            "git init -q && mkdir -p app && echo {text} > app/file && git add -A && {GIT} commit -qm {text}"
        ))
    };
    commit("first");
    run(&world, "--id one --workspace app", "cat file").exits(0).tells("no file");
    commit("second");
    assert_eq!(world.run("replay one").exits(0).tells("Checking out").stdout, "first\n");
}

fn a_long_run_goes_on_by_itself() {
    let (mut world, port) = (World::new(), free_port());
    world.set("TOKEN", "value-of-the-secret");
    world.set("PASSED", "on");
    world.write("app/file", "");
    let flags = format!(
        "--detach --workspace app --secret TOKEN --env A=b --env PASSED --cpus 0.5 --network bridge --publish {port}:80"
    );
    let id = run(
        &world,
        &flags,
        "trap 'echo last; exit 5' TERM; echo $TOKEN $A $PASSED; echo page > index.html; httpd -f & wait",
    )
    .exits(0)
    .stdout;
    let of_run = |command: &str| world.run(&command.replace("ID", id.trim()));
    let about = format!(
        "docker inspect -f '{{{{.HostConfig.NanoCpus}}}} {{{{json .HostConfig.PortBindings}}}}' $(docker ps -q --filter label=sandcast.run={})",
        id.trim()
    );
    assert_eq!(
        world.sh(&about),
        format!(
            "500000000 {}",
            json!({ "80/tcp": [{ "HostIp": "127.0.0.1", "HostPort": port.to_string() }] })
        )
    );
    wait_until("it has begun", || of_run("logs ID").exits(0).stdout.contains("*** b on\n"));
    assert_eq!(
        of_run("exec ID -- sh -c 'echo $TOKEN; pwd; exit 3'").exits(3).stdout,
        "value-of-the-secret\n/workspace\n"
    );
    let followed = std::thread::scope(|scope| {
        let following = scope.spawn(|| of_run("logs ID --follow"));
        assert_eq!(of_run("stop ID --json").exits(0).json()["exitCode"], 5);
        following.join().unwrap()
    });
    assert_eq!(followed.prints("last\n").stdout, of_run("logs ID").stdout);
    of_run("changes ID").exits(0).prints("+page");
    of_run("exec ID -- true").exits(125).tells("not going on");
    of_run("stop ID").exits(0);
    run(&world, "--detach --user nobody-at-all", "true").exits(125).tells("did not start");

    assert_eq!(
        run(&world, "--timeout 1s --json --id late", "echo early; sleep 600").exits(124).json()["timedOut"],
        true
    );
    assert_eq!(world.run("logs late").exits(0).stdout, "early\n");
    assert_eq!(
        run(&world, "--sudo", "grep NoNewPrivs /proc/self/status").exits(0).stdout,
        "NoNewPrivs:\t0\n"
    );
}

/// The short ids of the containers that wait in a pool, which are also their host names.
pub fn ready_in_pool(world: &World) -> String {
    let query = "SELECT name FROM sandboxes WHERE entry ->> 'state' = 'pooled'";
    let store = rusqlite::Connection::open(world.outside("home/state/records.sqlite")).unwrap();
    let mut rows = store.prepare(query).unwrap();
    let names = rows.query_map([], |row| row.get::<_, String>(0)).unwrap().map(Result::unwrap);
    let ids = names.map(|name| world.sh(&format!("docker ps --all --quiet --filter name={name}")));
    Vec::from_iter(ids).join("\n")
}

fn a_pooled_container_is_used_once_and_only_as_it_was_made() {
    for through_client in [false, true] {
        let mut world = World::new();
        world.set("TOKEN", "value-of-the-secret");
        world.write("app/file", "");
        if through_client {
            world.before_engine("");
        }
        let resize = |size: usize| world.run(&format!("pool {} --size {size} --env A=b", busybox())).exits(0);
        let ready = || ready_in_pool(&world);
        let mut used = Vec::new();
        resize(2);
        assert!(!ready().contains(run(&world, "--env A=c", "hostname").exits(0).stdout.trim()));
        for (flags, script, code) in [
            ("", "cat > /left; grep typed /left >&2; exit 7", 7),
            (
                "--workspace app --secret TOKEN --id with-files",
                "test $A = b -a -n \"$TOKEN\" && echo new > file",
                0,
            ),
            ("--timeout 1s", "trap 'exit 0' TERM; sleep 600 & wait", 124),
        ] {
            wait_until("the pool is full", || ready().lines().count() == 2);
            let (before, script) = (ready(), format!("test ! -e /left && hostname && {script}"));
            let command = world.command(
                SANDCAST,
                &format!(
                    "run {} --env A=b {flags} -- sh -c {}",
                    busybox(),
                    shlex::try_quote(&script).unwrap()
                ),
            );
            let name = Run::of(&command.stdin_bytes("typed\n"))
                .exits(code)
                .tells(if code == 7 { "typed" } else { "" })
                .stdout;
            assert!(before.contains(name.trim()) && !used.contains(&name), "{name} in {before}");
            used.push(name);
        }
        world.run("changes with-files").exits(0).prints("+new");
        wait_until("the pool is full", || ready().lines().count() == 2);
        used.extend(ready().lines().map(str::to_owned));
        world.sh(&format!("echo '{}' | xargs docker kill", ready()));
        run(&world, "--env A=b", "true").exits(0);
        wait_until("the pool is full", || ready().lines().count() == 2);
        used.extend(ready().lines().map(str::to_owned));
        resize(0);
        wait_until("all are gone", || {
            used.iter().all(|name| world.sh(&format!("docker ps -aq --filter id={}", name.trim())).is_empty())
        });
    }
}

fn conditions_come_from_the_project_and_the_profile() {
    let world = World::with_class(&json!({ "from": busybox() }));
    world.write("deploy/images.toml", "name = 'acme'\nversion = '1'\n[classes.demo.run]\nenv = ['A=$(a)', 'B=file']\nmemory = '512m'\ntimeout = '5m'\npids = 99");
    let ran = world
        .run("run demo --env B=flag --pids 50 --json -- sh -c 'echo $A $B'")
        .exits(0)
        .tells("$(a) flag")
        .json();
    assert_eq!(json!([ran["memory"], ran["pids"], ran["timeout"]]), json!(["512m", 50, "5m"]));

    world.write("profile.toml", "published = 'docker.io/a'\nregistry = 'docker.io/b'\n[classes.demo.run]\nallow = ['a.test']\ncpus = 0.25");
    world
        .run("init --profile profile.toml")
        .exits(0)
        .tells("kubernetes.yaml does not enforce `allow`, `timeout`, `pids`")
        .tells("devcontainer.json does not enforce `allow`, `timeout` of");
    for (file, words) in [
        ("deploy/demo/kubernetes.yaml", r#""requests":{"cpu":"250m","memory":"512Mi"}"#),
        ("deploy/demo/kubernetes.yaml", r#"{"name":"A","value":"$$(a)"}"#),
        (".devcontainer/demo/devcontainer.json", "--pids-limit=99"),
    ] {
        assert!(world.read(file).contains(words), "{}", world.read(file));
    }
    world.edit("profile.toml", "a.test", "https://a.test");
    assert_eq!(world.run("init --profile profile.toml --json").exits(2).findings(), ["4:invalid-value"]);
}

fn git_works_inside_a_worktree() {
    let world = World::new();
    let clients = crate::branches::with_git();
    world.sh(&format!(
        "for name in inner main; do git init -q $name && echo a > $name/file && git -C $name add -A && {GIT} -C $name commit -qm first; done
        cd main && {GIT} submodule add -q ../inner && {GIT} commit -qm second && git worktree add -q ../tree && cd ../tree && {GIT} submodule -q update --init
        mkdir ../thief && echo \"gitdir: $PWD/../main/.git\" > ../thief/.git && chmod -R a+rX .."
    ));
    let run = |flags: &str, script: &str| {
        world.run(&format!("run {clients} --workspace {flags} -- sh -ec '{script}'"))
    };
    let script = format!(
        "git branch --show-current; git status --porcelain; git -C inner log --format=%s; echo b > file; {GIT} commit -qam own"
    );
    assert_eq!(run("tree --branch done", &script).exits(0).stdout, "tree\nfirst\n");
    assert_eq!(world.sh("git -C main show done:file"), "b");
    run("main --mount", "git status").exits(0);
    run("thief", "test -f .git").exits(0);
}

fn a_port_is_published_beside_allowed_hosts() {
    let (world, port) = (World::new(), free_port());
    let flags = format!("--detach --id one --allow a.test --publish {port}:8000");
    world
        .run(&format!("run {} {flags} -- python3 -m http.server --directory /usr/bin", with_python()))
        .exits(0);
    let fetch = format!("curl -sf --noproxy '*' 127.0.0.1:{port}/perl | sha256sum");
    let expected = world.inside(with_python(), "sha256sum < /usr/bin/perl");
    wait_until("the server answers", || world.sh(&fetch) == expected);
    world.run("exec one -- curl -s http://b.test/").exits(0).prints("--allow b.test");
    assert_eq!(world.run("stop one --json").exits(0).json()["connections"][0]["host"], "b.test");
}

fn changes_are_kept_behind_the_proxy() {
    let world = World::new();
    world.write("app/kept", "1\n");
    let flags = "--id edit --workspace app --allow other.test --save --task edit";
    world
        .run(&format!("run {} {flags} -- sh -c 'echo 2 >> kept'", crate::support::images::debian()))
        .exits(0);
    world.run("changes edit").exits(0).prints(" 1\n+2\n");
    world.run("snapshots drop edit").exits(0);
}
