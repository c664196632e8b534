//! The commands on the pages in `docs/journeys`, as they stand there.

use crate::support::images::debian;
use crate::support::servers::Registry;
use crate::support::{Run, SANDCAST, World, repository};

crate::tests! {
    the_three_journeys "docker apt-get buildx git docker-registry",
}

/// Each takes up what the one before left in the registry.
fn the_three_journeys() {
    let registry = Registry::start();
    let follow = |page: &str, world: &mut World| {
        world.write("../bin/sandcast", format!("#!/bin/sh\nexec '{SANDCAST}' \"$@\"\n"));
        world.add_to_path("../bin");
        for name in ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"] {
            world.set(name, "test");
        }
        let page = fs_err::read_to_string(repository().join("docs/journeys").join(page)).unwrap();
        let blocks = page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap());
        let script = blocks
            .collect::<String>()
            .replace("debian:12-slim", debian())
            .replace("registry.example.com", &registry.host);
        world.write("../page.sh", script);
        Run::of(&world.command("sh", "-ex ../page.sh")).exits(0)
    };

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
