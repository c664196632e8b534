//! The main job, a release, an overlay and a run on each engine and builder.

use serde_json::json;

use crate::support::images::busybox;
use crate::support::release::{checkout, operator};
use crate::support::servers::Registry;
use crate::support::servers::{Daemon, wait_until};
use crate::support::{Run, fetched, which};
use crate::support::{World, text};

crate::tests! {
    with_buildx "docker busybox buildx git docker-registry",
    with_the_legacy_builder "docker busybox git docker-registry",
    with_podman_4 "docker busybox podman git docker-registry",
    with_podman_5 "docker busybox podman podman5 git docker-registry",
    with_docker_28_on_containerd "docker busybox docker28 mount-namespace buildx git docker-registry",
}

fn with_buildx() {
    everything_works("docker", |world| world.set("DOCKER_BUILDKIT", "1"));
}

fn with_the_legacy_builder() {
    let _turn = crate::support::legacy_turn();
    everything_works("docker", World::use_legacy_builder);
}

/// With a containerd of its own, and no bridge, so that it touches nothing of the machine's.
fn with_docker_28_on_containerd() {
    let (own, programs) = (World::new(), fetched("forky/root/usr"));
    let (folder, programs) = (own.path("").display().to_string(), programs.display());
    let path = format!("{programs}/bin:{programs}/sbin:{}", std::env::var("PATH").unwrap());
    own.write("containerd.toml", format!("version = 3\nroot = '{folder}/root'\nstate = '{folder}/state'\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.nri.v1.nri', 'io.containerd.internal.v1.opt']\ngrpc.address = '{folder}/containerd.sock'"));
    own.write("daemon.json", json!({
        "data-root": own.path("data"), "exec-root": own.path("run"), "pidfile": own.path("pid"), "hosts": [format!("unix://{folder}/docker.sock")],
        "containerd": own.path("containerd.sock"), "features": { "containerd-snapshotter": true }, "init-path": which("docker-init"),
        "bridge": "none", "iptables": false, "ip6tables": false, "ip-forward": false, "ip-masq": false,
    }).to_string());
    // All of it ends with the first process of its namespace.
    let script = "mount -t tmpfs none /run; containerd --config containerd.toml & until test -S containerd.sock; do sleep 0.1; done; dockerd --config-file daemon.json";
    let _daemon = Daemon::start(
        &own.command("unshare", &format!("--mount --pid --fork --mount-proc --kill-child sh -ec '{script}'"))
            .env("PATH", &path),
    );
    let configure = |world: &mut World| {
        world.set("PATH", &path);
        world.set("DOCKER_HOST", &format!("unix://{folder}/docker.sock"));
    };
    let mut loader = World::new();
    loader.sh(&format!("docker save -o base.tar {}", busybox()));
    configure(&mut loader);
    wait_until("it answers", || Run::of(&loader.command("docker", "version")).code == 0);
    loader.run("doctor").exits(0).says("docker 28.").says("with the containerd store");
    loader.sh("docker load -i base.tar");
    everything_works("docker", configure);
}

fn with_podman_4() {
    with_podman(None);
}

fn with_podman_5() {
    with_podman(Some(fetched("forky/root/usr").display().to_string()));
}

fn with_podman(unpacked: Option<String>) {
    // Its own storage, which goes with this folder.
    let own = World::new();
    let folder = own.path("").display().to_string();
    own.write(
        "storage.conf",
        format!("[storage]\ndriver = 'vfs'\ngraphroot = '{folder}/graph'\nrunroot = '{folder}/run'\n"),
    );
    // crun refuses a machine with both versions of cgroups, and the default ulimits can be more than a CI machine has.
    let mut engine = format!(
        "[engine]\nruntime = 'runc'\nevents_logger = 'file'\ntmp_dir = '{folder}/tmp'\nlock_type = 'file'\n"
    );
    engine.extend(unpacked.iter().map(|usr| {
        format!(
            "conmon_path = ['{usr}/bin/conmon']\nhelper_binaries_dir = ['{usr}/lib/podman', '{usr}/bin']\n"
        )
    }));
    own.write(
        "containers.conf",
        engine + "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=1024:1024']\n",
    );
    own.write("registries.conf", "[[registry]]\nlocation = '127.0.0.1'\ninsecure = true\n");
    unpacked.iter().for_each(|usr| drop(own.sh(&format!("mkdir bin && ln -s {usr}/bin/podman bin/"))));
    let configure = |world: &mut World| {
        world.write("../docker/config.json", "{}");
        world.set("SANDCAST_ENGINE", "podman");
        world.set("PATH", &format!("{folder}/bin:{}", std::env::var("PATH").unwrap()));
        world.set("CONTAINERS_CONF", &format!("{folder}/containers.conf"));
        world.set("CONTAINERS_STORAGE_CONF", &format!("{folder}/storage.conf"));
        world.set("CONTAINERS_REGISTRIES_CONF", &format!("{folder}/registries.conf"));
    };
    let mut loader = World::new();
    configure(&mut loader);
    loader.sh(&format!("docker save {} | podman load", busybox()));
    loader.run("doctor").exits(0).says(if unpacked.is_some() { "podman 5." } else { "podman " });
    everything_works("podman", configure);
}

fn everything_works(engine: &str, configure: impl Fn(&mut World)) {
    let registry = Registry::start();
    let manifest = json!({ "from": busybox(), "tail": "sandbox", "files": [{ "path": "/a", "text": "it's $a\n" }], "config": { "user": "app", "workdir": "/w" } });
    let mut maintainer = checkout(&registry.host, &[("sandbox", manifest)]);
    configure(&mut maintainer);
    maintainer.run("check-image --network none").exits(0).says("files /a");
    let released = maintainer.run("images --network none --json").exits(0).json()["images"][0].take();
    maintainer
        .run(&format!("reproduce sandbox --network none --against docker://{}", text(&released["target"])))
        .exits(0);
    maintainer.render("failing", &json!({ "from": busybox(), "checks": ["true", "false"] }));
    assert_eq!(
        maintainer.run("check-image failing --network none --json").exits(1).findings(),
        ["4:check-failed"]
    );

    let mut site = operator(
        &registry.host,
        &format!("{}/team", registry.host),
        "classes = ['sandbox']\nimages = { overlay = 'overlay.json' }",
    );
    configure(&mut site);
    site.write("overlay.json", r#"{ "files": [{ "path": "/b", "text": "b\n" }] }"#);
    site.run("images --profile profile.toml --network none").exits(0);
    let run = |flags: &str, script: &str| {
        site.run(&format!("run sandbox --profile profile.toml {flags} -- sh -c '{script}'")).exits(0)
    };
    assert_eq!(run("--id one", "cat /a /b; id -un").stdout, "it's $a\nb\napp\n");
    let record = site.run("records show one --json").json();
    assert!(record["coldStartMs"].is_u64(), "{record}");
    run("--task t --save", "echo saved > c");
    assert_eq!(run("--task t", "cat c").stdout, "saved\n");
    site.run("snapshots drop t").exits(0);
    site.sh(&format!("{engine} rmi --force {}", text(&record["imageId"])));
    assert_eq!(site.run("replay one -- cat /b").exits(0).stdout, "b\n");
}
