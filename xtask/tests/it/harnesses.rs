//! The real programs on the other side of `serve` and `mcp`, each from PyPI and in an environment of its own.

use crate::support::images::{busybox, debian};
use crate::support::serve::{Served, with_user};
use crate::support::servers::Origin;
use crate::support::{GIT, Run, SANDCAST, World, fetched, items, repository};

crate::tests! {
    sdk_2_20_makes_every_call "docker apt-get buildx harnesses",
    sdk_2_31_makes_every_call "docker apt-get buildx harnesses",
    the_newest_sdk_makes_every_call "docker apt-get buildx harnesses",
    langchains_own_suite_passes "docker apt-get harnesses",
    openais_agent_works_in_a_sandbox "docker apt-get harnesses python3 openssl",
    harbor_builds_a_task_and_scores_it "docker apt-get buildx harnesses",
    an_mcp_client_uses_every_tool "docker busybox git harnesses",
}

fn sdk_2_20_makes_every_call() {
    every_call("e2b-2.20");
}

fn sdk_2_31_makes_every_call() {
    every_call("e2b-2.31");
}

fn the_newest_sdk_makes_every_call() {
    every_call("e2b-2.68");
}

fn every_call(sdk: &str) {
    let world = World::new();
    let served =
        Served::start(&world, &format!("--template base={} --builds --build-from {}", with_user(), debian()));
    for client in ["sync", "async"] {
        Run::of(&served.client(sdk, "python", &format!("DATA/calls.py {client} {}", debian())))
            .exits(0)
            .prints("every call holds");
    }
    assert_eq!(world.containers(), "");
    let records = world.run("records list --json").exits(0).json();
    for record in items(&records["records"]) {
        assert_eq!(record["unlocked"] == true, record["image"] != with_user(), "{record}");
    }
}

fn langchains_own_suite_passes() {
    let world = World::new();
    let served = Served::start(&world, &format!("--template base={}", with_user()));
    let suite = served.client(
        "langchain",
        "pytest",
        "-q -p no:cacheprovider --asyncio-mode=auto DATA/test_langchain.py",
    );
    let ran = Run::of(&suite).exits(0).prints(" passed");
    assert!(!ran.stdout.contains("skipped"), "{}", ran.stdout);
}

fn openais_agent_works_in_a_sandbox() {
    let origin = Origin::start();
    let mut world = World::new();
    world.set("OPENAI_BASE_URL", &format!("http://127.0.0.1:{}/v1", origin.plain));
    world.set("OPENAI_API_KEY", "any");
    origin.files.write("scripts/mend it", "sed s/helo/hello/ README");
    let served = Served::start(&world, &format!("--template base={}", with_user()));
    Run::of(&served.client("openai-agents", "python", "DATA/openai_agent.py"))
        .exits(0)
        .prints("hello")
        .prints("Done.");
    assert_eq!(world.containers(), "");
}

/// Harbor asks for a setting of the kernel's, as root. It must not get it.
fn harbor_builds_a_task_and_scores_it() {
    let mut world = World::new();
    world.set("HOME", &world.outside("").to_string_lossy());
    world.set("HARBOR_TELEMETRY", "off");
    world.set("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    world.write("task/task.toml", "version = \"1.0\"\n");
    world.write("task/instruction.md", "Mend the greeting.\n");
    world.write("task/environment/greeting", "helo\n");
    world.write(
        "task/environment/Dockerfile",
        format!("FROM {}\nWORKDIR /app\nENV WANTED=hello\nCOPY greeting .\n", debian()),
    );
    world.write("task/solution/solve.sh", "#!/bin/bash\nsed -i s/helo/$WANTED/ greeting\n");
    let test = "#!/bin/bash\ngrep -qx hello /app/greeting && ! test -w /proc/sys/vm/overcommit_memory && echo 1 > /logs/verifier/reward.txt\n";
    world.write("task/tests/test.sh", test);
    let served = Served::start(&world, &format!("--template base={} --builds", debian()));
    let ran = Run::of(&served.client(
        "harbor",
        "harbor",
        "run --path task --agent oracle --env e2b --jobs-dir jobs",
    ))
    .exits(0);
    assert_eq!(world.sh("cat jobs/*/*/verifier/reward.txt || cat jobs/*/*/exception.txt"), "1", "{ran:?}");
}

fn an_mcp_client_uses_every_tool() {
    use_every_tool(&mut World::new());
}

/// Drives `mcp` with the official client, on the world's back end.
pub fn use_every_tool(world: &mut World) {
    world.set("TOKEN", "open-sesame-123");
    world.sh(&format!("git init -q && echo a > a && git add -A && {GIT} commit -qm first"));
    world.run(&format!("sandbox create {} --name of-the-user", busybox())).exits(0);
    let client = repository().join("xtask/tests/data/harnesses/mcp_client.py");
    let arguments = format!("{} {SANDCAST} mcp {} --workspace . --secret TOKEN", client.display(), busybox());
    let ran =
        Run::of(&world.command(&fetched("harnesses/mcp/bin/python").to_string_lossy(), &arguments)).exits(0);
    assert_eq!(world.sh(&format!("git show 'sandcast/{}:-new/$(b) ü'", ran.stdout.trim())), "b");
    world.run(&format!("mcp {} --secret UNSET", busybox())).exits(2).tells("not in the environment");
}
