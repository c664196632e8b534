//! The main job, a release, an overlay and a run on each engine and builder.

use sandcast_core::host::undo;
use serde_json::{Value, json};

use crate::support::images::busybox;
use crate::support::release::{checkout, operator};
use crate::support::servers::{Daemon, Registry, free_port, wait_until};
use crate::support::{Run, World, fetched, text};

crate::tests! {
    with_buildx "docker busybox buildx git docker-registry",
    with_the_legacy_builder "docker busybox git docker-registry",
    with_podman_4 "docker busybox podman git docker-registry",
    with_podman_5 "docker busybox podman podman5 git docker-registry",
    with_the_installed_docker "docker busybox dockerd ip mount-namespace buildx git docker-registry",
    with_docker_28_on_containerd "docker busybox docker28 ip mount-namespace buildx git docker-registry",
}

fn with_buildx() {
    everything_works("docker", |world| world.set("DOCKER_BUILDKIT", "1"));
}

fn with_the_legacy_builder() {
    let _turn = crate::support::legacy_turn();
    everything_works("docker", World::use_legacy_builder);
}

/// The Docker that is installed, which is 20.10 on Debian 12. In CI the other tests have a later one.
fn with_the_installed_docker() {
    // Such as `Docker version 20.10.24+dfsg1, build 5d6db84`.
    let banner = World::new().sh("/usr/sbin/dockerd --version");
    let version = banner.split([' ', ',']).nth(2).unwrap();
    with_own_docker("/usr", json!({ "storage-driver": "overlay2" }), &[&format!("docker {version}")]);
}

fn with_docker_28_on_containerd() {
    with_own_docker(
        &fetched("forky/root/usr").to_string_lossy(),
        json!({ "features": { "containerd-snapshotter": true } }),
        &["docker 28.", "with the containerd store"],
    );
}

/// Starts the Docker under `programs` with its own folders, containerd and bridge. `doctor` must say these words of it.
fn with_own_docker(programs: &str, mut settings: Value, words: &[&str]) {
    // A Docker that is told to have no bridge deletes the machine's `docker0`.
    let (own, bridge) = (World::new(), format!("sandcast-{}", free_port()));
    own.sh(&format!("ip link add {bridge} type bridge"));
    let delete = duct::cmd!("ip", "link", "delete", &bridge);
    let _delete = undo::later(move || drop(delete.run()));
    let machines_bridge = || fs_err::read_to_string("/sys/class/net/docker0/ifindex").ok();
    let before = machines_bridge();
    let socket = format!("unix://{}", own.path("docker.sock").display());
    let common = json!({
        "data-root": own.path("data"), "exec-root": own.path("run"), "pidfile": own.path("pid"), "hosts": [socket],
        "bridge": bridge, "iptables": false, "ip6tables": false, "ip-forward": false, "ip-masq": false,
    });
    settings.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
    own.write("daemon.json", settings.to_string());
    // All of it ends with the first process of its namespace.
    let script = "mount -t tmpfs none /run; dockerd --config-file daemon.json";
    let _daemon = Daemon::start(
        &own.command("unshare", &format!("--mount --pid --fork --mount-proc --kill-child sh -ec '{script}'"))
            .env("PATH", format!("{programs}/sbin:{programs}/bin:/usr/sbin:/usr/bin:/sbin:/bin")),
    );
    let configure = |world: &mut World| world.set("DOCKER_HOST", &socket);
    let mut loader = World::new();
    loader.sh(&format!("docker save -o base.tar {}", busybox()));
    configure(&mut loader);
    wait_until("it answers", || Run::of(&loader.command("docker", "version")).code == 0);
    assert_eq!(machines_bridge(), before);
    words.iter().fold(loader.run("doctor").exits(0), |doctor, word| doctor.prints(word));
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
    // Read as an OCI archive, Docker 28's export would say that the image has come from a public registry.
    loader.sh(&format!("docker save -o base.tar {} && podman pull docker-archive:base.tar", busybox()));
    assert!(loader.sh("podman images --format '{{.Repository}}'").starts_with("localhost/"));
    loader.run("doctor").exits(0).prints(if unpacked.is_some() { "podman 5." } else { "podman " });
    crate::backends::run_suite_in(&loader);
    loader.set("token", "a-token-of-its-own");
    for (run, code) in [("test -n \"$TOKEN\"", 0), ("echo $TOKEN > /kept", 1)] {
        let secrets = json!([{ "name": "token", "env": "TOKEN" }]);
        loader.render(
            "demo",
            &json!({ "from": busybox(), "buildSecrets": secrets, "steps": [{ "run": run }] }),
        );
        loader.run("check-image --network none --build-secret token").exits(code);
    }
    everything_works("podman", configure);
}

fn everything_works(engine: &str, configure: impl Fn(&mut World)) {
    let registry = Registry::start();
    let manifest = json!({ "from": busybox(), "tail": "sandbox", "files": [{ "path": "/a", "text": "it's $a\n" }], "config": { "user": "app", "workdir": "/w" } });
    let mut maintainer = checkout(&registry.host, &[("sandbox", manifest)]);
    configure(&mut maintainer);
    maintainer.run("check-image --network none").exits(0).prints("files /a");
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
    site.write("app/file", "first\n");
    site.set("ftp_proxy", "http://me:hunter2@proxy.test");
    for way in ["socket", "streams"] {
        site.set("SANDCAST_RELAY", way);
        let flags = format!("--profile profile.toml --detach --id {way} --workspace app --allow a.test");
        site.run(&format!("run sandbox {flags} -- sleep 600")).exits(0);
        let script = "echo second >> file; wget -q http://b.test; env";
        let inside = site.run(&format!("exec {way} -- sh -c '{script}'")).exits(0).tells("403").stdout;
        let of_first =
            site.sh(&format!("{engine} inspect $({engine} ps --quiet --filter label=sandcast.run={way})"));
        assert!(!inside.contains("hunter2") && !of_first.contains("hunter2"), "{inside}{of_first}");
        assert_eq!(
            site.run(&format!("stop {way} --json")).exits(0).json()["connections"][0]["host"],
            "b.test"
        );
        site.run(&format!("changes {way}")).exits(0).prints("+second");
    }
    site.sh(&format!("{engine} rmi --force {}", text(&record["imageId"])));
    assert_eq!(site.run("replay one -- cat /b").exits(0).stdout, "b\n");
}
