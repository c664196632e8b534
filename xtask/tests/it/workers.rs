//! Both Workers on a strict stand-in for Cloudflare, and what is refused before a deploy.

use serde_json::{Value, json};

use crate::support::images::{busybox, debian};
use crate::support::release::{checkout, operator};
use crate::support::servers::{Daemon, Registry, free_port, wait_until};
use crate::support::{Run, World, fetched, items, repository, text};

crate::tests! {
    the_worker_for_0_12 "docker busybox node22 curl",
    the_worker_for_1_0_built_by_wrangler "docker busybox node22 curl",
    the_worker_for_1_0_from_the_registry "docker apt-get node22 curl git docker-registry htpasswd crane",
    what_would_fail_after_a_deploy_is_refused "",
}

struct Worker<'a> {
    world: &'a World,
    port: u16,
    _daemon: Daemon,
}

impl<'a> Worker<'a> {
    fn serve(world: &'a World, token: &str) -> Self {
        let (port, node) = (free_port(), fetched("node/bin/node"));
        let platform = repository().join("xtask/tests/data/cloudflare/serve.js");
        let serve = world.command(
            "env",
            &format!("-C deploy/demo EXEC_TOKEN={token} '{}' '{}'", node.display(), platform.display()),
        );
        let settings = [
            ("PORT", port.to_string()),
            ("LABEL", format!("sandcast-test-{port}")),
            ("START_DELAY_MS", "1500".into()),
        ];
        let serve = settings.iter().fold(serve, |serve, (name, value)| serve.env(name, value));
        Self { world, port, _daemon: Daemon::listening(&serve, port) }
    }

    fn call(&self, path: &str, flags: &str) -> Value {
        Run::of(
            &self
                .world
                .command("curl", &format!("-s --noproxy '*' http://127.0.0.1:{}{path} {flags}", self.port)),
        )
        .json()
    }

    fn ask(&self, method: &str, body: Value) -> Value {
        self.call(
            "/exec",
            &format!(
                "-X {method} -H 'Authorization: Bearer secret' -d {}",
                shlex::try_quote(&body.to_string()).unwrap()
            ),
        )
    }

    fn run(&self, thread: &str, command: &str) -> Value {
        self.ask("POST", json!({ "thread": thread, "command": command }))
    }

    fn containers(&self) -> String {
        self.world.sh(&format!("docker ps -aq --filter label=sandcast-test-{}", self.port))
    }

    /// What holds for either SDK.
    fn answers_the_same_requests(&self, image: &str) {
        assert_eq!(self.call("/healthz", ""), json!({ "image": image, "build": "1.0.0" }));
        assert_eq!(
            self.call("/exec", "-d {}"),
            json!({ "image": image, "error": "the bearer token is wrong" })
        );
        assert!(text(&Worker::serve(self.world, "").run("a", "true")["error"]).contains("no EXEC_TOKEN"));
        for (thread, command, word) in [("", "true", "thread"), ("a", "", "command"), ("a", "\0", "command")]
        {
            assert!(text(&self.run(thread, command)["error"]).contains(word));
        }
        let first = self.run("WWW-", "echo \"it's\" > /tmp/kept; echo said >&2; exit 3");
        assert!(
            first["exitCode"] == 3
                && first["stderr"] == "said\n"
                && first["coldStartMs"].as_u64() >= Some(1500),
            "{first}"
        );
        assert_eq!(
            [&self.run("WWW-", ") (")["exitCode"], &self.run("WWW-", "no-such-command")["exitCode"]],
            [2, 127]
        );
        let later = self.run("WWW-", "cat /tmp/kept");
        assert!(
            later["stdout"] == "it's\n" && later["image"] == image && later.get("coldStartMs").is_none(),
            "{later}"
        );
        self.world.write("../answers.json", format!("{first} {later} {first}"));
        self.world.run("records add ../answers.json").exits(0).tells("2 runs; 1 known already");
        assert_eq!(
            self.ask("DELETE", json!({ "thread": "WWW-" })),
            json!({ "image": image, "thread": "WWW-", "ended": true })
        );

        let settings = self.world.read("deploy/images.toml");
        self.world.write(
            "deploy/images.toml",
            format!("{settings}\n[classes.demo]\nbudget = {{ coldStartP95Ms = 1000 }}"),
        );
        let measured =
            self.world.run(&format!("cold-start demo --url http://127.0.0.1:{} --runs 2 --json", self.port));
        let samples = measured.exits(1).prints("over-budget").json()["results"][0]["samplesMs"].take();
        assert_eq!(items(&samples).iter().filter(|ms| ms.as_u64() >= Some(1500)).count(), 2);
        self.world.write("deploy/images.toml", settings);
        wait_until("the containers are gone", || self.containers().is_empty());
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        self.world.sh(&format!("echo '{}' | xargs -r docker rm --force || true", self.containers()));
    }
}

fn the_worker_for_0_12() {
    let mut world =
        operator("registry.invalid", "registry.invalid", "classes = ['demo']\ntargets = ['wrangler']");
    world.run("init --profile profile.toml").exits(0).tells("pulls only from its own registry, Docker Hub");
    world.render("demo", &json!({ "from": busybox() }));
    world.write("deploy/images.toml", "");
    world.set("IMAGE_TAG", busybox());
    world.set("EXEC_TOKEN", "secret");
    Worker::serve(&world, "secret").answers_the_same_requests(busybox());
}

fn the_worker_for_1_0_built_by_wrangler() {
    let (world, path) = (World::new(), json!({ "prepend": "/opt/bin" }));
    world.run(&format!("new demo --from {}", busybox())).exits(0);
    world.render("demo", &json!({ "from": busybox(), "env": { "PATH": path, "MORE": path, "TEXT": "$a \"`\\" }, "config": { "user": "app", "workdir": "/w" } }));
    world.write("profile.toml", "images = 'build'\ncloudflare = { internet = true, inactivity = '2s', instance = { vcpu = 1, memoryMib = 4096, diskMb = 4000 } }");
    world.run("init --profile profile.toml").exits(0);
    world.run("plan --profile profile.toml").exits(0).prints("may go ahead");
    let (worker, script) =
        (Worker::serve(&world, "secret"), "id -un; pwd; echo $HOME $PATH $MORE $TEXT; ls /sys/class/net");
    let local = world.run(&format!("run demo --network bridge -- sh -c '{script}'")).exits(0).stdout;
    assert_eq!(worker.run("a", script)["stdout"], local);
    wait_until("the idle container stops", || worker.containers().is_empty());
    assert!(worker.run("a", "true")["coldStartMs"].is_u64());
}

fn the_worker_for_1_0_from_the_registry() {
    let account = Registry::with_password();
    let manifest = |more: &str| {
        json!({
            "from": debian(), "apt": ["git"], "users": [{ "name": "agent" }],
            "env": { "PATH": { "prepend": more } }, "config": { "user": "agent", "workdir": "/work" },
        })
    };
    let mut world = checkout("registry.invalid", &[("demo", manifest("/first"))]);
    world.write("../bin/wrangler", include_str!("../data/wrangler"));
    world.add_to_path("../bin");
    for (name, value) in [
        ("REGISTRY", &account.host[..]),
        ("CLOUDFLARE_CONTAINER_REGISTRY", &account.host),
        ("CLOUDFLARE_ACCOUNT_ID", "account"),
        ("EXEC_TOKEN", "secret"),
    ] {
        world.set(name, value);
    }
    world.sh(&format!(
        "crane auth login {} -u operator -p 'open sesame' && echo wrangler.log > .git/info/exclude",
        account.host
    ));
    world.write("../profile.toml", "registry = 'cloudflare'\ntargets = ['wrangler']\nimages = { base = 'built' }\ncloudflare = { sdk = 1, timeout = '3s' }");
    let run = |command: &str| world.run(&format!("{command} --profile ../profile.toml --json"));
    let release = || {
        let digest = run("images").exits(0).json()["images"][0]["digest"].take();
        ["init", "plan"].iter().for_each(|command| drop(run(command).exits(0)));
        format!("{}/account/acme-demo@{}", account.host, text(&digest))
    };
    run("init").exits(1).prints("sandcast images");
    let (first, worker) = (release(), Worker::serve(&world, "secret"));
    assert_eq!(
        serde_json::from_str::<Value>(&world.read("deploy/demo/package.json")).unwrap()["type"],
        "module"
    );
    worker.answers_the_same_requests(&first);

    let script = "git --version | cut -c-11; id -un; pwd; echo $HOME ${PATH%%:*}; ls /sys/class/net";
    assert_eq!(worker.run("old", script)["stdout"], "git version\nagent\n/work\n/home/agent /first\nlo\n");
    assert_eq!(worker.run("old", "sleep 600")["exitCode"], 124);
    let flood = worker.run("old", "head -c 3000000 /dev/zero | tr '\\0' a");
    assert_eq!((text(&flood["stdout"]).len(), &flood["truncated"]), (1 << 20, &json!(true)));
    assert!(text(&worker.run(&"a".repeat(257), "true")["error"]).contains("thread"));

    world.write("overlay.json", json!({ "env": { "PATH": { "prepend": "/second" } } }).to_string());
    world.edit("../profile.toml", "'built'", "'built', overlay = 'work/overlay.json'");
    run("images").exits(0);
    run("init").exits(0);
    let [old, new] = ["old", "new"].map(|thread| worker.run(thread, "echo ${PATH%%:*}"));
    assert_eq!([&old["image"], &old["stdout"], &new["stdout"]], [&first, "/first\n", "/second\n"]);
    assert_eq!(new["image"], worker.call("/healthz", "")["image"]);

    world.edit(
        "../profile.toml",
        "sdk = 1",
        "sdk = 1, instance = { vcpu = 1, memoryMib = 3072, diskMb = 100 }",
    );
    ["init", "plan"].iter().for_each(|command| drop(run(command).exits(1).prints("set a larger `instance`")));
}

fn what_would_fail_after_a_deploy_is_refused() {
    let mut world = World::new();
    world.before_engine("echo 'no such image' >&2; exit 1");
    world.run("new demo --from 127.0.0.1:1/base:1").exits(0);
    let init = |profile: &str| {
        world.write("profile.toml", format!("published = 'registry.invalid'\n{profile}"));
        world.run("init --profile profile.toml")
    };
    init("registry = 'docker.io/team'\ntargets = ['wrangler']").exits(1).tells("registry = \"cloudflare\"");
    init("registry = 'docker.io/team'").exits(0).tells("cannot use docker.io");
    assert!(
        world.path("deploy/demo/kubernetes.yaml").exists()
            && !world.path("deploy/demo/wrangler.jsonc").exists()
    );
    assert!(
        !init("registry = 'docker.io/team'\ncloudflare = { sdk = 0 }").exits(0).stderr.contains("cannot use")
    );
    for (table, words) in [
        ("instance = 'basic'", "offers no instance `basic`"),
        ("instance = { vcpu = 2, memoryMib = 4096, diskMb = 1 }", "3072 MiB for each"),
        ("inactivity = '7h'", "1s to 6h"),
        ("sdk = 2", "sdk"),
        ("sdk = 0, internet = true", "add `sdk = 1`"),
    ] {
        init(&format!("images = 'build'\ncloudflare = {{ {table} }}")).exits(2).tells(words);
    }
    let container = json!([{ "class_name": "Sandbox", "image": "a", "max_instances": 1 }]);
    world.write(
        "deploy/demo/wrangler.template.jsonc",
        json!({ "containers": container, "env": { "a": { "containers": [{ "instance_type": "lite" }] } } })
            .to_string(),
    );
    init("images = 'build'")
        .exits(1)
        .tells("refuses `image`")
        .tells("refuses `max_instances`")
        .tells("refuses `instance_type`");
    world.run("plan --profile profile.toml").exits(1).tells("refuses `image`");
    world.sh("rm deploy/demo/wrangler.template.jsonc");

    let shim = json!({ "image": "cloudflare/sandbox:1.0.1", "source": "/usr/local/bin/sandbox-shim", "path": "/usr/local/bin/sandbox-shim" });
    world.render("demo", &json!({ "from": "127.0.0.1:1/base:1", "copies": [shim] }));
    init("images = 'build'").exits(0).tells("lacks any `ENV`");
    assert!(world.read("deploy/demo/package.json").contains(r#""@cloudflare/sandbox": "1.0.1""#));
    world.write("deploy/demo/package.json", r#"{ "dependencies": { "@cloudflare/sandbox": "1.0.0" } }"#);
    world.run("check").exits(1).tells("the shim's tag is `1.0.1`");
    world.run("new other --from cloudflare/sandbox:1.0.0").exits(2).tells("is no base");

    let old = World::new();
    ["a", "b"]
        .iter()
        .for_each(|class| drop(old.run(&format!("new {class} --from cloudflare/sandbox:0.12.9")).exits(0)));
    assert_eq!(old.run("check").exits(0).stderr.matches("2026-12-31").count(), 1);
    assert!(!old.read("deploy/images.toml").contains("sdk"));
}
