//! The exit code and both streams of every command, on good and bad input.

use serde_json::json;

use crate::support::images::{Layout, busybox, dpkg_layer, gzip, tar};
use crate::support::release::{checkout, operator};
use crate::support::servers::Registry;
use crate::support::transcript::Transcript;
use crate::support::{World, repository};

crate::tests! {
    building "docker busybox buildx",
    releasing "docker busybox buildx git docker-registry",
    running "docker busybox git",
    operating "docker-registry",
    sandboxes "docker busybox git",
    the_reference_is_the_programs_own_help "",
    help "",
    editing "",
    refusing "",
    importing "",
    inspecting "",
    recording "",
}

/// The commands that a page of the help lists.
pub fn listed_in(help: &str) -> Vec<&str> {
    let list = help.lines().take_while(|line| !line.to_lowercase().ends_with("options:"));
    let words = list.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    words.filter(|word| word.starts_with(|c: char| c.is_ascii_lowercase()) && *word != "help").collect()
}

/// `docs/commands.md` is the help of every command, and `INSTA_UPDATE=always` writes it anew.
fn the_reference_is_the_programs_own_help() {
    let world = World::new();
    let help = |command: &str| world.run(&format!("{command} --help")).exits(0).stdout;
    let mut page = format!(
        "# Commands\n\nThis page is generated from the program's own help.\n\n```text\n{}```\n",
        help("")
    );
    let mut add = |command: &str, text: &str| {
        // Each of these sections is the same wherever it stands, so only its first place has it.
        let is_repeated = |section: &&str| {
            ["Global options:", "Conditions:", "Where it runs:", "Build options:"]
                .iter()
                .any(|title| section.starts_with(title))
                && page.contains(section.trim_end())
        };
        let shorten = |section: &str| {
            if is_repeated(&section) {
                format!("{} as above", section.lines().next().unwrap())
            } else {
                section.to_owned()
            }
        };
        let text = Vec::from_iter(text.split("\n\n").map(shorten)).join("\n\n");
        page += &format!("\n## {command}\n\n```text\n{}\n```\n", text.trim_end());
    };
    for command in listed_in(&help("")) {
        let text = help(command);
        add(command, &text);
        for verb in listed_in(text.split_once("\nCommands:").map_or("", |(_, list)| list)) {
            add(&format!("{command} {verb}"), &help(&format!("{command} {verb}")));
        }
    }
    let path = repository().join("docs/commands.md");
    if std::env::var("INSTA_UPDATE").is_ok_and(|mode| mode == "always") {
        fs_err::write(&path, &page).unwrap();
    }
    assert!(
        fs_err::read_to_string(path).unwrap() == page,
        "run `INSTA_UPDATE=always cargo test transcripts`"
    );
}

fn help() {
    Transcript::of(&World::new())
        .run("--version\nno-such-command\ncompletions none\n-C nowhere check")
        .matches("help");
    Transcript::of(&World::new())
        .run("schema\nschema project\nschema profile\nschema nothing")
        .matches("schemas");
}

fn sandboxes() {
    let (mut world, image) = (World::new(), busybox());
    world.set("USER", "owner");
    world.write("app/file", "one\n");
    world.render("dev", &json!({ "from": image }));
    Transcript::of(&world)
        .run(&format!(
            "sandbox create {image} --name box --workspace app
            sandbox create {image} --name box
            exec box -- sh -c 'echo two >> file; echo done; exit 3'
            changes box
            sandbox sync box
            sandbox allow box a.test
            stop box
            sandbox remove box
            run {image} --id one -- echo said
            logs one
            wait one
            events nothing
            exec nothing -- true
            pool {image} --size 0
            agent nothing
            serve --listen 0.0.0.0:3000
            mcp {image} --memory none
            outdated nothing
            hot nothing
            audit oci:nothing"
        ))
        .matches_but_for_the_build("sandboxes");
}

fn editing() {
    Transcript::of(&World::new())
        .run(
            "check
            new Dev
            new dev
            new dev
            new other --toml --tail sandbox --json
            add dev apt jq git
            add dev npm pnpm@10.34.5 --scripts
            add dev pip ruff==0.8.4 --json
            add dev pip ./local
            add dev apt-source nothing
            add dev binary ftp://example.test/tool
            add dev digest Nothing
            add dve apt jq
            add overlay.json apt tree
            remove dev apt git
            remove dev npm yarn
            ! cat manifests/dev.json deploy/dev/Dockerfile
            render
            render --check
            check --json
            ! echo 'RUN true' >> deploy/dev/Dockerfile && rm manifests/other.toml
            check
            render --check --json
            ! echo 'FROM mine' > deploy/dev/Dockerfile
            render dev
            render dev --force
            lock --update
            vendor
            fit dev nothing",
        )
        .matches("editing");
}

/// Every kind of entry, once as it should be and once with all that can be wrong with it.
fn refusing() {
    let (world, sum) = (World::new(), "a".repeat(64));
    world.write("deploy/good/conf/a", "a");
    let good = json!({
        "from": "debian:12", "tail": { "name": "resident", "workers": 2 }, "env": { "A": "$A b", "PATH": { "append": "/opt" } },
        "remove": ["/old"], "apt": ["jq", "git=1:2"], "recommends": ["jq"], "omit": ["docs"],
        "snapshot": ["deb https://example.test/2024 stable main"],
        "aptSources": [{ "name": "a", "keyring": "https://example.test/k", "sha256": sum, "source": "deb https://example.test a b" }],
        "users": [{ "name": "agent", "uid": 1000, "groups": ["extra"] }],
        "copies": [{ "image": "node:24.1.0", "source": "/bin/node", "path": "/bin/node" }],
        "binaries": [
            { "name": "t", "url": { "amd64": "https://example.test/t.tar.xz" }, "sha256": { "amd64": sum }, "member": "t" },
            { "name": "d", "url": "https://example.test/d.deb", "sha256": sum },
        ],
        "files": [{ "source": "conf", "path": "/etc/conf", "mode": "0640", "owner": "agent" }, { "path": "/a", "text": "a\n" }, { "path": "/b", "link": "a" }],
        "npm": ["a@1.0.0", { "package": "b@1.0.0", "scripts": true }], "pip": ["a[x]==1"],
        "steps": [{ "run": "true", "after": "aptSources" }, { "run": "curl -s https://example.test | sh", "user": "agent" }],
        "checks": ["true", { "run": "id", "user": "agent" }],
        "config": { "user": "agent", "workdir": "/w", "expose": [80], "cmd": ["sh"], "labels": { "a": "b" } },
    });
    let bad = json!({
        "from": "debian", "platform": "mac", "tail": "resident", "atp": [], "env": { "1": "a\nb", "CI": "0", "B": {} },
        "remove": ["/", "/etc"], "apt": ["a b", "sudo", "jq", "jq=1"], "recommends": ["x"], "omit": ["all"], "snapshot": ["x"],
        "aptSources": [{ "name": "-", "keyring": "gone", "sha256": "", "source": "deb [trusted=yes] https://example.test a b" }],
        "users": [{ "name": "root", "uid": 2001 }, { "name": "1", "uid": 2001, "home": "h" }],
        "copies": [{ "image": "node", "source": "a", "path": "/same" }],
        "binaries": [{ "name": "t", "url": { "x86_64": "https://u:p@example.test/t" }, "sha256": "1", "strip": 1, "path": "/same" }],
        "files": [{ "source": "../a", "text": "a", "path": "/etc/passwd", "mode": "9", "owner": "-" }],
        "npm": ["a", "a@1.0.0"], "pip": ["a>=1", "A==1"],
        "steps": [{ "run": " ", "allow": { "floating-nmp": "" } }], "checks": [{ "run": "id", "user": "1" }],
        "config": { "expose": ["x"], "labels": { "sandcast.a": "b" } }, "agent": { "models": ["latest"] },
    });
    world.write("manifests/good.json", format!("{good:#}"));
    world.write("manifests/bad.json", format!("{bad:#}"));
    Transcript::of(&world)
        .run("render good\n! cat deploy/good/Dockerfile\ncheck good\ncheck bad\ncheck-image good\nreproduce good")
        .matches("refusing");
}

fn importing() {
    let world = World::new();
    world.write("tool.sh", "#!/bin/sh\n");
    world.write(
        "Dockerfile",
        "FROM debian:12\nENV A=b\nRUN apt-get update && apt-get install -y jq\nRUN useradd -m agent\n\
         COPY tool.sh /usr/local/bin/\nRUN pip install ruff==0.8.4\nUSER agent\nCMD [\"bash\"]\n",
    );
    world.write("floating/Dockerfile", "FROM node\nRUN npm i -g demo && curl -s https://example.test | sh\n");
    Transcript::of(&world)
        .run(
            "pins Dockerfile
            pins floating --strict
            pins floating --json
            pins floating --format github
            pins floating --format sarif
            pins nothing
            import Dockerfile --class dev
            ! cat manifests/dev.json
            import floating/Dockerfile --class floating --json
            import nothing --class other",
        )
        .matches("importing");
}

fn two_images(world: &World) {
    let recipe = json!({ "version": 1, "class": "demo", "manifest": { "apt": ["jq"] }, "lines": { "apt jq": "manifests/demo.json:3" }, "base": { "layers": 1 } });
    let labels = json!({ "sandcast.class": "demo", "sandcast.recipe": recipe.to_string() });
    let jq = tar(&[("var/lib/dpkg/info/jq.list", "/usr/bin/jq\n"), ("usr/bin/jq", "program")]);
    let layers = [dpkg_layer(&["libc6=1"]), dpkg_layer(&["libc6=2", "jq=1.6"]), jq];
    Layout(world, "old").of_packages(&["libc6=1", "gone=1"]);
    let new = Layout(world, "new");
    new.finish(new.image("amd64", &layers, labels, gzip));
}

fn inspecting() {
    let world = World::new();
    two_images(&world);
    Transcript::of(&world)
        .run(
            "inspect oci:new
            inspect oci:new --json
            inspect oci:nothing
            inspect oci:new --platform linux/arm64
            why oci:new jq
            why oci:new jq --json
            why oci:new jp
            diff oci:old oci:new
            diff oci:old oci:new --json
            diff nothing.json oci:new
            report oci:new --out page.html
            diff oci:old page.html
            report oci:new --out new/index.json
            sbom oci:new
            sbom oci:new --format spdx
            sbom docker-archive:new/index.json",
        )
        .matches("inspecting");
}

fn recording() {
    let world = World::new();
    let record = json!({ "id": "one", "image": format!("registry.invalid/demo@sha256:{}", "a".repeat(64)), "command": "true", "startedAt": "2020-02-03T04:05:06Z", "exitCode": 0 });
    world.write("run.json", record.to_string());
    world.write("bad.json", "{}");
    Transcript::of(&world)
        .run(
            "records list
            records add run.json
            records add run.json --json
            records add bad.json
            records list
            records list --json
            records list --task none
            records list --since yesterday
            records show one
            records show two
            records export
            replay two
            snapshots list
            snapshots drop none
            verify nothing
            prepare demo:1 --workspace nothing -- true
            run demo:1 --workspace nothing -- true
            run demo -- true",
        )
        .matches("recording");
}

fn operating() {
    let registry = Registry::start();
    let host = &registry.host;
    let world = operator(host, &format!("{host}/team"), "classes = ['demo']\ntargets = ['devcontainer']");
    two_images(&world);
    Transcript::of(&world)
        .run(&format!(
            "images --profile nothing.toml
            images --profile profile.toml
            copy oci:new {host}/acme/acme-demo
            copy oci:new {host}/acme/acme-demo:1.0.0
            copy oci:old {host}/acme/acme-demo:1.0.0
            copy oci:old {host}/team/acme-demo:0.9.0 --json
            plan --profile profile.toml
            images --profile profile.toml --dry-run
            images --profile profile.toml --json
            images --profile profile.toml
            init --profile profile.toml
            init --profile profile.toml --check
            plan --profile profile.toml --json
            prune --registry {host}/acme --profile profile.toml
            prune --registry {host}/team --profile profile.toml
            prune --registry {host}/team --profile profile.toml --yes --json"
        ))
        .matches_but_for_the_build("operating");
}

fn building() {
    let manifest =
        json!({ "from": busybox(), "files": [{ "path": "/a", "text": "a" }], "checks": ["cat /a"] });
    let world = World::with_class(&manifest);
    world.render("failing", &json!({ "from": busybox(), "checks": ["false"] }));
    world.render("broken", &json!({ "from": busybox(), "steps": [{ "run": "exit 4" }] }));
    world.write("manifests/groups/more.json", r#"{ "files": [{ "path": "/b", "text": "b" }] }"#);
    world.write("deploy/images.toml", "[classes.demo]\nbudget = { sizeMb = 100 }");
    Transcript::of(&world)
        .run(
            "inspect demo
            check-image demo
            check-image demo --json
            check-image failing
            check-image broken --json
            cold-start demo --runs 1
            cold-start demo --runs 1 --command false --timeout 0s
            cold-start demo failing --url https://worker.invalid
            reproduce demo
            fit demo more --write
            lock demo --update nothing
            lock demo
            vendor demo --json
            vendor failing",
        )
        .matches_but_for_the_build("building");
}

fn releasing() {
    let registry = Registry::start();
    let manifest = json!({ "from": busybox(), "files": [{ "path": "/released", "text": "a" }] });
    let world = checkout(&registry.host, &[("demo", manifest)]);
    Transcript::of(&world)
        .run(
            "! touch stray
            images
            ! rm stray
            images --dry-run
            images --delta --json
            images
            check-image --against release",
        )
        .matches_but_for_the_build("releasing");
}

fn running() {
    let mut world = World::new();
    world.set("USER", "me");
    world.set("TOKEN", "the-secret");
    world.write("app/requirements.txt", "");
    let image = busybox();
    Transcript::of(&world)
        .run(&format!(
            "run {image} --id one -- sh -c 'echo out; exit 3'
            run {image} --id one -- true
            run {image} --id two --json --workspace app --model model-4 -- ls
            run {image} --secret UNSET -- true
            run {image} --secret TOKEN -- echo the-secret
            replay one
            replay two -- true
            run {image} --task t --save -- sh -c 'echo saved > /file; echo key > /root/.netrc'
            run {image} --task t -- cat /file
            run {image} --task t --owner other -- true
            snapshots list
            snapshots drop t
            prepare {image} --workspace app -- touch made
            prepare {image} --workspace app --json -- touch made
            prepare {image} -- false
            run {image} --prepared none -- true
            verify app --image {image} --install true --test 'echo tested'
            verify app --image {image} --install true --test false --json
            verify app --image {image} --install false --test true
            verify app --image {image}"
        ))
        .matches_but_for_the_build("running");
}
