//! A branch holds what the command changed, as `git add` on this machine would store it, and nothing else gets out.

use serde_json::json;

use crate::support::images::{self, busybox, debian};
use crate::support::{GIT, Run, SANDCAST, World, items, run_in};

crate::tests! {
    line_ends_are_stored_as_git_add_stores_them "docker apt-get git",
    only_a_global_filter_of_the_starting_commit_runs "docker busybox git",
    modes_follow_the_repositorys_setting "docker busybox git",
    the_baseline_is_what_was_copied "docker busybox git",
    a_name_like_a_whiteout_is_an_ordinary_file "docker busybox git",
    a_resumed_task_and_a_replay_report_only_their_own_changes "docker busybox git",
    a_replay_gets_the_same_files "docker busybox git",
    git_works_inside_every_form_of_checkout "docker apt-get git",
    a_name_that_is_taken_meanwhile_is_a_failure "docker busybox git",
    no_link_is_written_through "docker busybox git",
    a_huge_ignore_file_is_no_obstacle "docker busybox git",
    secrets_that_overlap_are_masked_whole "docker busybox git",
    notes_on_credentials_come_before_the_command "docker busybox git",
}

fn run(world: &World, flags: &str, script: &str) -> Run {
    world.run(&run_in(busybox(), flags, script))
}

/// A world with its own global git config, and a repository `app` with what the script makes.
fn with_repository(script: &str) -> World {
    let mut world = World::new();
    world.set("GIT_CONFIG_GLOBAL", &world.outside("gitconfig").to_string_lossy());
    world.sh(&format!("git init -q app && cd app && {script} && git add -A && {GIT} commit -qm first"));
    world
}

pub fn with_git() -> &'static str {
    static IMAGE: std::sync::LazyLock<&str> = std::sync::LazyLock::new(|| {
        let dockerfile =
            format!("FROM {}\n{}RUN useradd agent\nUSER agent", debian(), images::apt_step("git"));
        images::build("sandcast-test/git:1", &dockerfile, &World::new().path("").to_string_lossy())
    });
    &IMAGE
}

fn changed(world: &World, id: &str) -> String {
    let files = world.run(&format!("changes {id} --json")).exits(0).json();
    Vec::from_iter(items(&files["files"]).iter().map(|file| file["path"].as_str().unwrap())).join(" ")
}

/// Each set-up is followed by the same edit in a sandbox and in the folder. The trees must be the same.
fn line_ends_are_stored_as_git_add_stores_them() {
    let edit = r"sed -i s/two/2/ a.txt old.txt; printf 'new\r\n' > new.txt; printf '\0\r\n' > data";
    for setup in [
        "echo '*.txt text eol=crlf' > .gitattributes",
        "echo '* text=auto' > .gitattributes",
        "echo '*.txt -text' > .gitattributes; git config core.autocrlf true",
        "git config core.autocrlf true",
        "git config --global core.autocrlf true",
        "git config --global core.autocrlf input",
        "echo 'a.txt eol=crlf ident' > .git/info/attributes",
        "true",
    ] {
        let world = with_repository(r"printf 'one\ntwo\n' > a.txt; printf 'one\r\ntwo\r\n' > old.txt");
        // Only `text=auto` and `autocrlf` leave alone a file that is committed with CRLF.
        let renormalize = if setup.contains(" text eol") { "git add --renormalize .;" } else { "" };
        world.sh(&format!("cd app; {setup}; {renormalize} git add -A; {GIT} commit -qm set --allow-empty; rm a.txt; git checkout -q a.txt"));

        let ran = world.run(&run_in(
            with_git(),
            "--workspace app --branch fix",
            &format!("git status --porcelain; {edit}"),
        ));

        assert_eq!(ran.exits(0).stdout, "", "{setup}");
        let expected = world.sh(&format!("cd app; {edit}; git add -A; git write-tree"));
        assert_eq!(world.sh("git -C app rev-parse 'fix^{tree}'"), expected, "{setup}");
    }
}

fn only_a_global_filter_of_the_starting_commit_runs() {
    let world = with_repository("printf '*.up filter=upper\\n*.own filter=own\\n' > .gitattributes");
    world.sh("git config --global filter.upper.clean 'tr a-z A-Z'; git config --global filter.trap.clean \"touch $PWD/ran\"");
    world.sh("git -C app config filter.own.clean \"touch $PWD/ran\"");
    let script = "mkdir d; echo text | tee d/a.up b.own c.new; echo '* filter=trap' | tee .gitattributes > d/.gitattributes";

    run(&world, "--workspace app --branch fix", script).exits(0).tells("own filter `own`");

    assert_eq!(
        world.sh(
            "cd app; git cat-file blob fix:d/a.up; git cat-file blob fix:b.own; git cat-file blob fix:c.new"
        ),
        "TEXT\ntext\ntext"
    );
    assert!(!world.path("ran").exists());
}

fn modes_follow_the_repositorys_setting() {
    let world = with_repository("echo a > plain");
    world.sh("cd app; git config core.filemode false; chmod +x plain");
    run(&world, "--workspace app --branch fix", "echo b >> plain").exits(0);
    assert!(world.sh("git -C app ls-tree fix").starts_with("100644"));
}

fn the_baseline_is_what_was_copied() {
    let mut world = with_repository("echo a | tee edited vanishing own");
    // The user works on between the listing and the copy, and again while the command runs.
    world.before_engine("test $1 != run || { echo b >> app/edited; rm app/vanishing; }; test $1 != rm || echo c >> app/edited");

    let ran = run(&world, "--id one --workspace app --branch fix", "cat edited; ls; echo new > own").exits(0);

    assert_eq!(ran.stdout, "a\nb\nedited\nown\n");
    assert_eq!(changed(&world, "one"), "own");
    assert_eq!(world.sh("git -C app diff --name-only HEAD fix"), "own");
}

fn a_name_like_a_whiteout_is_an_ordinary_file() {
    let world = with_repository("mkdir layer && touch layer/.wh.old layer/old layer/.wh..wh..opq");
    let script = "echo a > layer/.wh.new; echo b > layer/new; mkdir /.wh.bin; touch /.wh.bin/c";

    run(&world, "--workspace app --branch fix --task t --save", script)
        .exits(0)
        .tells("is not in the snapshot");

    assert_eq!(world.sh("git -C app diff --name-status HEAD fix"), "A\tlayer/.wh.new\nA\tlayer/new");
    assert_eq!(run(&world, "--task t", "ls -A layer").exits(0).stdout, "new\nold\n");
    world.run("snapshots drop t").exits(0);
}

fn a_resumed_task_and_a_replay_report_only_their_own_changes() {
    let world = with_repository("echo built > .gitignore; echo a > file");
    run(&world, "--workspace app --task t --save", "echo b >> file; touch earlier built").exits(0);
    run(&world, "--id second --task t --save", "echo c >> file; echo c > built; rm earlier").exits(0);
    assert_eq!(changed(&world, "second"), "earlier file");
    world.run("changes second").prints(" b\n+c\n");
    world.run("replay second -- cat file").exits(0).tells("no file");
    world.run("snapshots drop t").exits(0);

    let key =
        world.run(&format!("prepare {} --workspace app -- touch made by setup", busybox())).exits(0).stdout;
    run(&world, &format!("--id prepared --workspace app --prepared {key}"), "cat file")
        .exits(0)
        .tells("no file");
    world.run("replay prepared").exits(0).tells("no file");
}

fn a_replay_gets_the_same_files() {
    let world = with_repository("echo .env > .gitignore; echo KEY=1 > .env");
    for (id, flags) in [("branch", "--branch fix"), ("unignored", "--no-ignored"), ("all", "")] {
        let ran = run(&world, &format!("--id {id} --workspace app {flags}"), "ls -A").exits(0);
        assert_eq!(ran.stdout.contains(".env"), id == "all");
        let replayed = world.run(&format!("replay {id} --json")).exits(0);
        assert!(replayed.stderr.contains(&format!("\n{}", ran.stdout)), "{}", replayed.stderr);
        assert_eq!(world.run(&format!("replay {}", replayed.json()["id"])).exits(0).stdout, ran.stdout);
    }
}

fn git_works_inside_every_form_of_checkout() {
    let world = with_repository("echo a > file");
    world.sh(&format!(
        "git -C app worktree add -q ../tree; git clone -q --shared app shared; git clone -q --bare app bare.git; git -C bare.git worktree add -q ../of-bare
         git clone -q --separate-git-dir apart.git app apart; git clone -q app linked; mv linked/.git linked.git; ln -s $PWD/linked.git linked/.git
         git init -q outer; cd outer; {GIT} submodule add -q ../app sub; cd ..
         mkdir thief; echo a > thief/file; echo \"gitdir: $PWD/apart.git\" > thief/.git; chmod -R a+rwX .
         umask 0; git -C apart status --short; git -C linked status --short"
    ));
    let run =
        |flags: &str, script: &str| world.run(&run_in(with_git(), &format!("--workspace {flags}"), script));
    let script = "git status --porcelain && git log --format=%s && git show HEAD:file";
    for folder in ["tree", "shared", "of-bare", "apart", "linked", "outer/sub"] {
        assert_eq!(run(folder, script).exits(0).stdout, "first\na\n", "{folder}");
    }
    let guarded = "! echo >> $(git rev-parse --git-common-dir)/config && ! touch $(git rev-parse --git-common-dir)/hooks/new";
    for folder in ["tree", "of-bare", "apart", "linked", "outer/sub"] {
        let commit = format!("{script} && {guarded} && {GIT} commit -q --allow-empty -m inside");
        assert_eq!(run(&format!("{folder} --mount"), &commit).exits(0).stdout, "first\na\n", "{folder}");
        assert_eq!(world.sh(&format!("git -c safe.directory='*' -C {folder} log -1 --format=%s")), "inside");
    }
    run("tree --mount", "! echo >> $(git rev-parse --git-dir)/commondir").exits(0);
    for flags in ["thief", "thief --mount"] {
        run(flags, "git log").exits(128);
    }
}

fn a_name_that_is_taken_meanwhile_is_a_failure() {
    for taken in ["fix", "fix/inner"] {
        let mut world = with_repository("echo a > file");
        world.before_engine(&format!("test $1 != run || git -C app branch {taken}"));

        run(&world, "--id one --workspace app --branch fix", "echo b > file")
            .exits(125)
            .tells("sandcast changes one | git apply");

        assert_eq!(
            world.sh(&format!("cd app; git show {taken}:file; {SANDCAST} changes one | git apply; cat file")),
            "a\nb"
        );
        assert_eq!(world.containers(), "");
    }
}

fn no_link_is_written_through() {
    for (link, target) in [
        ("logs/refs/heads/fix/it", "file"),
        ("logs/refs/heads/fix", "."),
        ("refs/heads/fix", "."),
        ("objects/zz", "."),
    ] {
        let world = with_repository("echo a > file");
        world.sh(&format!("mkdir outside; touch outside/file; mkdir -p $(dirname app/.git/{link}); ln -s $PWD/outside/{target} app/.git/{link}"));

        run(&world, "--workspace app --branch fix/it", "echo b > file").exits(125).tells("is a link");

        assert_eq!(world.sh("ls outside; cat outside/file"), "file");
    }
}

fn a_huge_ignore_file_is_no_obstacle() {
    let world = with_repository("echo a > file");
    run(
        &world,
        "--id one --workspace app",
        "{ yes '# remark' | head -c 11000000; printf '\\nbuilt\\n'; } > .gitignore; touch built new",
    )
    .exits(0);
    assert_eq!(changed(&world, "one"), ".gitignore new");
}

fn secrets_that_overlap_are_masked_whole() {
    let mut world = with_repository("echo a > file");
    world.set("DB_USER", "operator");
    world.set("DB_URL", "postgres://operator:hunter2@db");
    let script = "echo $DB_URL > file; printf postgres://$DB_USER; sleep 0.3; echo ${DB_URL#*$DB_USER}";

    run(&world, "--id one --workspace app --branch fix --secret DB_USER --secret DB_URL", script).exits(0);

    assert_eq!(world.run("logs one").stdout, "***\n");
    assert_eq!(world.sh("git -C app show fix:file"), "***");
    world.sh("! grep -r hunter2 ../home");
}

fn notes_on_credentials_come_before_the_command() {
    let mut world = with_repository("echo .env > .gitignore; touch .env; echo key=the-real-key > settings");
    world.set("KEY", "the-real-key");

    let said = run(&world, "--workspace app --secret KEY@a.test", "echo BEGUN >&2").exits(0).stderr;

    let before = said.split("BEGUN").next().unwrap();
    assert!(
        before.contains("settings holds the value of `KEY`") && before.contains(".env is copied in"),
        "{said}"
    );
    let ran = run(&world, "--workspace app --secret KEY@a.test --json", "true").exits(0).json();
    assert_eq!(
        json!([ran["notes"][0]["code"], ran["notes"][1]["code"]]),
        json!(["secret-found", "secret-found"])
    );
}
