//! The commands on the pages in `docs/journeys`, as they stand there.

use crate::audit::{advisory, publish};
use crate::support::images::debian;
use crate::support::servers::{Origin, Registry};
use crate::support::{Run, SANDCAST, World, repository};

crate::tests! {
    the_three_journeys "docker apt-get buildx git docker-registry",
    from_an_empty_folder_to_a_branch_and_a_release "docker apt-get buildx git python3 openssl docker-registry cosign mount-namespace soci containerd",
}

/// Each takes up what the one before left in the registry.
fn the_three_journeys() {
    let registry = Registry::start();
    let follow =
        |page: &str, world: &mut World| follow(page, world, &[("registry.example.com", &registry.host)]);
    follow("maintainer.md", &mut World::new()).says("added   apt   jq").says("acme-sandbox:0.1.0");
    let mut operator = World::new();
    follow("operator.md", &mut operator).says("overlay.json:").says("the deploy may go ahead");
    operator.run("run sandbx --profile profile.toml -- true").exits(125).says("did you mean `sandbox`?");
    operator.edit("profile.toml", "0.1.0", "0.2.0");
    operator.run("images --profile profile.toml").exits(3).says("the newest there is 0.1.0");

    // Months later, on another machine: only the exported record and the registry are left.
    let mut auditor = World::new();
    auditor.write("runs.jsonl", operator.read("runs.jsonl"));
    operator.sh("docker rmi --force $(grep -o '\"imageId\":\"[^\"]*' runs.jsonl | cut -c12-)");
    follow("auditor.md", &mut auditor).says("overlay.json:").says("Pulling").says("tree v");
    assert!(auditor.read("fix-42.cdx.json").contains("pkg:deb/debian/tree@"));
}

/// Runs a page's commands, on the stand-in base and with other words for those that name the outside world.
pub fn follow(page: &str, world: &mut World, stand_ins: &[(&str, &str)]) -> Run {
    // `.ci/install` names the program that it has installed.
    let program = std::env::var("SANDCAST_TEST_PROGRAM").unwrap_or(SANDCAST.into());
    world.write("../bin/sandcast", format!("#!/bin/sh\nexec '{program}' \"$@\"\n"));
    world.add_to_path("../bin");
    for name in ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"] {
        world.set(name, "test");
    }
    let page = fs_err::read_to_string(repository().join("docs/journeys").join(page)).unwrap();
    let script: String =
        page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let script =
        stand_ins.iter().fold(script.replace("debian:12-slim", debian()), |script, (real, other)| {
            script.replace(real, other)
        });
    world.write("../page.sh", script);
    Run::of(&world.command("sh", "-ex ../page.sh")).exits(0)
}

/// The agent is the real Codex, from PyPI.
fn from_an_empty_folder_to_a_branch_and_a_release() {
    let origin = Origin::start();
    let (mut world, host) = (origin.caller(), format!("model.test:{}", origin.secure));
    world.sh("git init -q app && cd app && echo helo > README && git add -A && git -c user.name=sandcast -c user.email=test@localhost commit -qm first");
    let flags = format!("{} --branch", Origin::ADDRESSES);
    let ran =
        follow("agent.md", &mut world, &[("model.example.com", &host), ("--branch", &flags)]).says("+hello");
    assert!(origin.requests().contains("/v1/responses Bearer the-real-key"));
    world.write("../said", ran.stdout + &ran.stderr);
    world.sh("git -C app show fix-typo:seen.txt > ../seen && grep -a MODEL_KEY=sandcast-placeholder ../seen && ! grep -ra the-real-key ../seen ../said ../home/state");
    assert_eq!(world.read("app/README"), "helo\n");

    world.run("why agent python3").exits(0).says("manifests/agent.toml:3: ");

    let registry = Registry::start();
    world.set("COSIGN_PASSWORD", "");
    world.set("SANDCAST_OSV_DB", "../db");
    publish(&world, "../db", &[advisory("DEB-1", "Debian:12", "git", "1:1")]);
    follow("signed.md", &mut world, &[("registry.example.com", &registry.host)])
        .says("as soci")
        .says("signatures were verified");
}
