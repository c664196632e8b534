//! A published release of `acme`, and an operator's profile for it.

use serde_json::{Value, json};

use super::World;
use super::images::{Layout, gzip, noise, tar};

/// A clean checkout at the tag `v1.0.0`, whose release goes to `<registry>/acme`.
pub fn checkout(registry: &str, classes: &[(&str, Value)]) -> World {
    let world = World::new();
    classes.iter().for_each(|(class, manifest)| world.render(class, manifest));
    world.write(
        "deploy/images.toml",
        format!("name = 'acme'\nversion = '1.0.0'\npublished = '{registry}/acme'\n"),
    );
    world.sh("git init -q && mkdir -p manifests");
    commit(&world, "1.0.0");
    world
}

pub fn commit(world: &World, version: &str) {
    world.sh(&format!(
        "sed -i \"s/^version = .*/version = '{version}'/\" deploy/images.toml && git add -A
         git -c user.name=sandcast -c user.email=test@localhost commit -qm {version} --allow-empty && git tag -f v{version}"
    ));
}

/// Publishes the class `sandbox` with no engine, for two platforms, and gives the index's digest.
pub fn publish_by_hand(registry: &str) -> String {
    let world = World::new();
    let layout = Layout(&world, "image");
    let image = |arch: &str| {
        layout.image(
            arch,
            &[tar(&[("shared", &noise(300_000))]), tar(&[("own", arch)])],
            json!({ "sandcast.tail": "sandbox" }),
            gzip,
        )
    };
    layout.finish(layout.index(&[image("amd64"), image("arm64")]));
    world.sh(&format!("crane push image {registry}/acme/acme-sandbox:1.0.0 > /dev/null && crane digest {registry}/acme/acme-sandbox:1.0.0"))
}

/// An empty folder but for `profile.toml`, which `more` adds to.
pub fn operator(published: &str, registry: &str, more: &str) -> World {
    let world = World::new();
    world.write("profile.toml", format!("name = 'acme'\nversion = '1.0.0'\npublished = '{published}/acme'\nregistry = '{registry}'\n{more}\n"));
    world
}
