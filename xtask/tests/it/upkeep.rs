//! `doctor`, and what `prune` clears besides the images of runs.

use serde_json::json;

use crate::support::images::{Layout, busybox};
use crate::support::release::operator;
use crate::support::servers::Registry;
use crate::support::{World, find};

crate::tests! {
    doctor_names_what_mends_each_lack "docker buildx docker-registry htpasswd crane",
    prune_clears_bases_pools_and_caches "docker busybox",
    a_build_trims_the_cache_but_for_what_is_in_use "docker busybox",
    a_run_says_when_its_pool_is_outdated "docker busybox",
}

fn doctor_names_what_mends_each_lack() {
    let registry = Registry::with_password();
    let mut world = operator("registry.test", &registry.host, "classes = ['sandbox']");
    let mend = |world: &World, name: &str| {
        find(&world.run("doctor --profile profile.toml --db osv --json").json()["checks"], "name", name)["mend"].clone()
    };
    assert_eq!([mend(&world, "engine"), mend(&world, "builder")], [json!(null), json!(null)]);
    assert_eq!(mend(&world, "logins"), format!("docker login {}", registry.host));
    world.sh(&format!("crane auth login {} -u operator -p 'open sesame'", registry.host));
    assert_eq!(mend(&world, "logins"), json!(null));

    assert!(mend(&world, "advisories").is_string());
    world.write("osv/Debian/all.zip", "");
    assert_eq!(mend(&world, "advisories"), json!(null));
    world.sh("touch -d '8 days ago' osv/Debian/all.zip");
    assert!(mend(&world, "advisories").is_string());

    world.use_legacy_builder();
    assert_eq!(mend(&world, "builder"), "unset DOCKER_BUILDKIT");
    world.set("DOCKER_HOST", &format!("unix://{}", world.outside("no.sock").display()));
    world.run("doctor").exits(1).prints("systemctl start docker").prints(&registry.host);
}

fn prune_clears_bases_pools_and_caches() {
    let world = World::with_class(&json!({ "from": "debian:12" }));
    Layout(&world, "base").of_packages(&[&format!("unique={}", world.path("").display())]);
    let base = world.run("check-image --base oci:base --json").exits(0);
    let base = base.stderr.split_whitespace().find(|word| word.starts_with("sandcast.local/base:")).unwrap();
    world.run(&format!("pool {} --size 1", busybox())).exits(0);
    let container = world.containers();
    let left = || {
        world.sh(&format!("docker inspect -f found {base} {container} 2> /dev/null | grep -c found || true; find ../home/cache -mindepth 2 -type f ! -path '*/bases/*' | head -n1 | wc -l"))
    };

    world.run("prune --yes").exits(0);
    world
        .run("prune --keep 0s --cache-size 0")
        .exits(0)
        .prints(base)
        .prints("the pool of")
        .prints("cached files");
    assert_eq!(left(), "2\n1");
    world.run("prune --keep 0s --cache-size 0 --yes");
    assert_eq!(left(), "0\n0");
    world.run("prune --cache-size 5").exits(2).tells("such as 500MB");
}

fn a_build_trims_the_cache_but_for_what_is_in_use() {
    let mut world =
        World::with_class(&json!({ "from": busybox(), "files": [{ "path": "/a", "text": "a" }] }));
    world.set("SANDCAST_CACHE_SIZE", "0");
    world.sh("mkdir -p ../home/cache/blobs && cd ../home/cache/blobs && echo | tee new old && touch -d '2 hours ago' old");
    world.run("check-image --network none").exits(0);
    assert_eq!(
        ["new", "old"].map(|name| world.outside("home/cache/blobs").join(name).exists()),
        [true, false]
    );
}

fn a_run_says_when_its_pool_is_outdated() {
    let world = World::with_class(&json!({ "from": busybox() }));
    world.run("pool demo --size 1").exits(0);
    world.render("demo", &json!({ "from": busybox(), "env": { "A": "1" } }));
    world.run("run demo -- true").exits(0).tells("is of an earlier image");
    assert!(!world.run("pool demo --size 0").exits(0).stderr.contains("Building"));
}
