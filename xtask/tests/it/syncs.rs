//! A sandbox has one branch, which only moves forward, and the user's checkout never changes under them.

use crate::branches::with_git;
use crate::support::images::busybox;
use crate::support::{GIT, World};

crate::tests! {
    commits_go_both_ways "docker apt-get git",
    uncommitted_work_gets_a_note "docker busybox git",
    a_conflict_keeps_both_sides "docker apt-get git",
    a_branch_that_is_checked_out_stays "docker apt-get git",
    a_deleted_or_rewritten_branch_loses_nothing "docker apt-get git",
    what_the_agent_rewrites_does_not_move_the_branch_back "docker apt-get git",
    no_secret_and_no_unsound_object_gets_through "docker apt-get git",
    an_image_without_git_syncs_too "docker busybox git",
    a_fork_has_a_branch_of_its_own "docker apt-get git",
}

const AGENT: &str = "git -c user.name=agent -c user.email=agent@localhost";

/// A repository with the files `a` and `b`, and the sandbox `box` on it with the branch `work`.
fn with_sandbox(image: &str, flags: &str) -> World {
    let mut world = World::new();
    world.set("GIT_CONFIG_GLOBAL", &world.outside("gitconfig").to_string_lossy());
    world.set("TOKEN", "open-sesame-123");
    world.sh(&format!(
        "git init -qb main && echo a > a && echo b > b && git add -A && {GIT} commit -qm first"
    ));
    world.run(&format!("sandbox create {image} --name box --workspace . --branch work {flags}")).exits(0);
    world
}

/// Commits what a script does on the branch, and leaves the branch again.
fn review(world: &World, script: &str) {
    world.sh(&format!(
        "git switch -q work && {script} && git add -A && {GIT} commit -qm review && git switch -q main"
    ));
}

fn commits_go_both_ways() {
    let world = with_sandbox(with_git(), "");
    world.sh("echo staged > c && git add c");
    let index = world.sh("cksum .git/index");
    world.exec("box", &format!("echo 1 >> a; {AGENT} commit -qam 'Mend a' -m Because; echo new > new"));
    let synced = world.run("sandbox sync box --json").exits(0).json();
    assert_eq!([&synced["branch"], &synced["commit"]], ["work", &world.sh("git rev-parse work")]);
    assert_eq!(world.sh("git log -1 --format='%an %s %b' work~"), "agent Mend a Because");
    assert_eq!(world.sh("git show --format= --name-only work"), "new");
    assert_eq!(world.sh("cksum .git/index"), index);
    assert_eq!(world.run("sandbox sync box --json").exits(0).json()["commit"], synced["commit"]);

    review(&world, "git rm -q b");
    world.exec("box", &format!("echo 2 >> a; {AGENT} commit -qam 'Mend more'"));
    world.run("sandbox sync box").exits(0).prints("Mend more");
    let inside =
        world.exec("box", "git status --porcelain; ls; git rev-parse HEAD; git branch --show-current");
    assert_eq!(inside, format!("a\nc\nnew\n{}\nwork", world.sh("git rev-parse work")));
    world.sh(&format!("git merge-base --is-ancestor {} work && git fsck --strict", synced["commit"]));

    world.exec("box", "echo last > last");
    world.run("sandbox pause box").exits(0);
    review(&world, "echo more >> last");
    assert_eq!(world.exec("box", "cat last; echo end > end"), "last\nmore");
    world.run("sandbox remove box").exits(0);
    assert_eq!(world.sh("git show work:end"), "end");
}

fn uncommitted_work_gets_a_note() {
    let world = with_sandbox(busybox(), "");
    let create = |name: &str| {
        let flags = format!("--name {name} --workspace . --branch {name} --json");
        world.run(&format!("sandbox create {} {flags}", busybox())).exits(0).json()["notes"].take()
    };
    assert_eq!(create("clean")[0], serde_json::Value::Null);
    world.write("a", "mine");
    assert_eq!(create("dirty")[0]["reason"], "uncommitted");
}

fn a_conflict_keeps_both_sides() {
    let world = with_sandbox(with_git(), "");
    review(&world, "echo mine > a");
    world.exec("box", "echo theirs > a");
    world.run("sandbox sync box").exits(1).tells("conflict in a");
    world.run("sandbox remove box").exits(1).tells("is not removed");
    assert_eq!(world.sh("git show work:a refs/sandcast/box:a"), "mine\ntheirs");
    assert_eq!(world.exec("box", "cat a"), "theirs");
    review(&world, &format!("! {GIT} merge refs/sandcast/box && echo both > a"));
    world.run("sandbox sync box").exits(0);
    assert_eq!(world.exec("box", "cat a"), "both");
    assert_eq!(world.sh("git for-each-ref refs/sandcast"), "");
}

fn a_branch_that_is_checked_out_stays() {
    let world = with_sandbox(with_git(), "");
    world.sh("git worktree add -q ../tree work");
    world.exec("box", "echo 1 >> a");
    world.run("sandbox sync box").exits(0).tells("git merge refs/sandcast/box");
    assert_eq!(world.sh("git -C ../tree status --porcelain; git show work:a"), "a");
    world.sh("git -C ../tree merge --ff-only refs/sandcast/box && git worktree remove ../tree");
    world.exec("box", "echo 2 >> a");
    world.run("sandbox remove box").exits(0);
    assert_eq!(world.sh("git show work:a"), "a\n1\n2");
}

fn a_deleted_or_rewritten_branch_loses_nothing() {
    let world = with_sandbox(with_git(), "");
    world.exec("box", "echo 1 >> a");
    world.run("sandbox sync box").exits(0);
    world.sh(&format!("git switch -q work && {GIT} commit -q --amend -m other && git switch -q main"));
    world.exec("box", "echo 2 >> a");
    world.run("sandbox sync box").exits(1).tells("was rewritten");
    assert_eq!(world.sh("git log -1 --format=%s work"), "other");
    world.sh("git branch -qD work");
    world.run("sandbox pause box").exits(1).tells("was deleted");
    world.run("sandbox remove box").exits(1);
    world.run("sandbox remove box --force").exits(0);
    assert_eq!(world.sh("git branch --list work; git show refs/sandcast/box:a"), "a\n1\n2");
}

fn what_the_agent_rewrites_does_not_move_the_branch_back() {
    let world = with_sandbox(with_git(), "");
    world.exec("box", &format!("echo 1 >> a; {AGENT} commit -qam one"));
    world.run("sandbox sync box").exits(0);
    let before = world.sh("git rev-parse work");
    world.exec(
        "box",
        &format!("git reset -q --hard HEAD~; git switch -qc other; echo 2 >> b; {AGENT} commit -qam two"),
    );
    world.run("sandbox sync box").exits(0);
    assert_eq!(
        world.sh(&format!("git merge-base --is-ancestor {before} work; git show work:a work:b")),
        "a\nb\n2"
    );
}

fn no_secret_and_no_unsound_object_gets_through() {
    let everything = "git cat-file --batch-all-objects --batch";
    for script in [
        format!("echo $TOKEN > a; {AGENT} commit -qam one; echo a > a; {AGENT} commit -qam two"),
        format!("{AGENT} commit -q --allow-empty -m $TOKEN"),
        "echo $TOKEN > a".to_owned(),
    ] {
        let world = with_sandbox(with_git(), "--secret TOKEN");
        world.exec("box", &script);
        let synced = world.run("sandbox sync box").tells("secret-found");
        assert!(!synced.stdout.contains("sesame") && !synced.stderr.contains("sesame"), "{synced:?}");
        world.sh(&format!("! {everything} | grep -a sesame"));
    }
    let world = with_sandbox(with_git(), "");
    let tree =
        r"$(printf '100644 blob %s\t.git\n' $(echo planted | git hash-object -w --stdin) | git mktree)";
    world.exec("box", &format!("git update-ref HEAD $({AGENT} commit-tree -p HEAD -m bad {tree})"));
    assert_ne!(world.run("sandbox sync box").code, 0);
    world.sh(&format!("! {everything} | grep -a planted"));
}

fn an_image_without_git_syncs_too() {
    let world = with_sandbox(busybox(), "");
    world.exec("box", "echo 1 >> a");
    review(&world, "git mv b c");
    world.run("sandbox sync box").exits(0);
    assert_eq!(world.exec("box", "ls; rm c"), "a\nc");
    world.run("sandbox sync box").exits(0);
    assert_eq!(world.sh("git ls-tree --name-only work; git show work:a"), "a\na\n1");
}

fn a_fork_has_a_branch_of_its_own() {
    let world = with_sandbox(with_git(), "");
    world.exec("box", &format!("echo 1 >> a; {AGENT} commit -qam one; echo 2 >> a"));
    world.run("sandbox fork box --name twin --branch work").exits(2).tells("work");
    world.run("sandbox fork box --name twin").exits(0);
    world.exec("twin", "echo twin >> a");
    world.exec("box", "echo first >> a");
    world.run("sandbox remove twin").exits(0);
    world.run("sandbox remove box").exits(0);
    assert_eq!(world.sh("git show sandcast/twin:a work:a | xargs"), "a 1 2 twin a 1 2 first");
}
