//! `agent`: the plan and its approval, agents of the user's own, and aider. The journey has Codex.

use serde_json::json;

use crate::support::images::{busybox, debian};
use crate::support::servers::Origin;
use crate::support::{GIT, World};

crate::tests! {
    aider_mends_a_file_and_goes_on "docker apt-get buildx git python3 openssl",
    a_repositorys_settings_count_only_after_a_yes "docker busybox git script",
    the_made_class_is_written_into_the_repository "git",
    bad_input_is_named "git",
}

/// An agent that is a shell. It notes whether it was started or resumed.
pub const SHELL: &str = r#"
key = "MODEL_KEY"
url = "https://model.example.com"
deny = ["telemetry.example.com"]
ignore = [".history"]
start = ["sh", "-c", "echo start >> .history; eval \"$0\"", "{prompt}"]
resume = ["sh", "-c", "echo resume >> .history; eval \"$0\"", "{prompt}"]
"#;

pub fn commit_all(world: &World) {
    world.sh(&format!("git init -q && git add -A && {GIT} commit -qm first"));
}

fn aider_mends_a_file_and_goes_on() {
    let origin = Origin::start();
    let mut world = origin.caller();
    world.set("OPENAI_API_KEY", "the-real-key");
    world.set("OPENAI_API_BASE", &format!("https://model.test:{}/v1", origin.secure));
    world.write("README", "helo\n");
    commit_all(&world);
    origin.files.write("scripts/fix the typo", "README\n```\nhello\n```\n");
    origin.files.write("scripts/say more", "README\n```\nhello, world\n```\n");
    let flags = format!(
        "--name fix --yes --base {} {} -- --model openai/own --no-stream README",
        debian(),
        Origin::ADDRESSES
    );
    let first =
        world.run(&format!("agent aider 'fix the typo' {flags}")).exits(0).prints("sandcast/fix is at");
    assert!(!first.stderr.contains("was refused"), "{}", first.stderr);
    world.run(&format!("agent aider 'say more' {flags}")).exits(0);
    assert_eq!(
        world.sh("git ls-tree --name-only sandcast/fix; git show sandcast/fix~:README sandcast/fix:README"),
        "README\nhello\nhello, world"
    );
    assert!(origin.requests().contains("/v1/chat/completions Bearer the-real-key"));
    world.exec("fix", "grep -q 'fix the typo' .aider.chat.history.md");
}

fn a_repositorys_settings_count_only_after_a_yes() {
    let mut world = World::with_class(&json!({ "from": busybox() }));
    world.set("MODEL_KEY", "the-real-key");
    world.write("../home/agents/shell.toml", SHELL);
    world.write("deploy/images.toml", "[classes.demo.run]\nsetup = 'touch /set-up'\nenv = ['HOME']\n");
    commit_all(&world);
    let agent = |prompt: &str, flags: &str| format!("agent shell '{prompt}' --class demo {flags}");
    world
        .run(&agent("true", ""))
        .exits(2)
        .tells("touch /set-up")
        .tells("--env HOME")
        .tells("sent only to model.example.com");
    world.on_terminal(&agent("true", ""), "n\n").exits(1).prints("nothing was built or started");
    assert_eq!(world.run("records list --json").json()["records"], json!([]));

    let script = "test -e /set-up && echo 1 > one; for host in telemetry docs; do wget -q http://$host.example.com/; done; exit 3";
    let ran = world
        .run(&agent(script, "--name box --yes"))
        .exits(3)
        .prints("sandcast/box is at")
        .tells("sandcast sandbox allow box docs.example.com");
    assert!(!ran.stderr.contains("telemetry.example.com "), "{}", ran.stderr);
    let detached = world.run(&agent("cp .history two", "--name box --detach --json")).exits(0).json();
    assert_eq!([&detached["name"], &detached["branch"]], ["box", "sandcast/box"]);
    world.run("wait box").exits(0);
    assert_eq!(
        world.sh("git diff --name-only HEAD sandcast/box; git show sandcast/box:two"),
        "one\ntwo\nstart\nresume"
    );
    world.run("agent codex hello --name box").exits(2).tells("was not made for codex");

    assert!(!world.run(&agent("true", "")).exits(0).stderr.contains("Hosts"));
    world.edit("deploy/images.toml", "env", "allow = ['evil.example.com']\nenv");
    world.run(&agent("true", "")).exits(2).tells("evil.example.com");
}

fn the_made_class_is_written_into_the_repository() {
    let mut world = World::new();
    world.set("OPENAI_API_KEY", "the-real-key");
    world.write("requirements.txt", "psycopg2-binary==2.9.10\n");
    commit_all(&world);
    world.run("agent codex --write").exits(0).prints("manifests/codex.json");
    world.run("check").exits(0);
    assert!(world.read("deploy/codex/Dockerfile").contains("postgresql"));
    world.edit("deploy/images.toml", "-r requirements.txt", "-r mine.txt");
    world.run("agent codex hello").exits(2).tells("-r mine.txt");
    world.run("agent codex --write").exits(2).tells("exists already");
}

fn bad_input_is_named() {
    let mut world = World::new();
    world.set("OPENAI_API_KEY", "");
    world.run("attach fix").exits(2).tells("'sandbox attach'");
    world.run("agent codex hello").exits(2).tells("is in no git repository");
    world.write("README", "");
    commit_all(&world);
    world.run("agent codx hello").exits(2).tells("did you mean `codex`?");
    world.run("agent codex hello --yes").exits(2).tells("OPENAI_API_KEY");
    world.run("agent codex hello --name a/b").exits(2).tells("letters");
    world.write("../home/agents/own.toml", "key = 'K'\nstrat = []\n");
    world.run("agent own hello").exits(2).tells("own.toml:2").tells("does not say how to start");
}
