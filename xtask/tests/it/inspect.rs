//! Reading images from every kind of source, and what is made of them.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::images::{Layout, OCI_MANIFEST, busybox, dpkg_layer, gzip, tar};
use crate::support::servers::{Registry, Server, header, reply};
use crate::support::{World, fetched, items, sha256, text};

crate::tests! {
    every_compression_and_platform "",
    damage_is_an_error "",
    every_source_gives_the_same_bill "docker busybox docker-registry crane skopeo",
    docker_credential_programs_are_used "docker-registry htpasswd crane",
    tokens_expire_and_stay_at_home "",
    diff_lists_what_moved "",
    bills_are_valid_and_stable "check-jsonschema pyspdxtools schemas",
    the_report_works_in_a_browser "chromium",
}

fn names(inspection: &Value) -> Vec<&str> {
    items(&inspection["packages"]).iter().map(|package| text(&package["name"])).collect()
}

fn every_compression_and_platform() {
    let in_two_members = |bytes: &[u8]| [gzip(&bytes[..100]), gzip(&bytes[100..])].concat();
    let in_two_frames =
        |bytes: &[u8]| [&bytes[..100], &bytes[100..]].map(|part| zstd::encode_all(part, 1).unwrap()).concat();
    for compress in [in_two_members, in_two_frames, <[u8]>::to_vec] {
        let world = World::new();
        let layout = Layout(&world, "image");
        let images = ["amd64", "arm64"].map(|arch| {
            layout.image(arch, &[dpkg_layer(&[&format!("only-{arch}=1")])], Value::Null, compress)
        });
        let index = layout.index(&images);
        layout.finish(index.clone());
        let inspection = world.run("inspect oci:image --platform linux/arm64 --json").exits(0).json();
        assert_eq!((names(&inspection), &inspection["digest"]), (vec!["only-arm64"], &index["digest"]));
        world.run("inspect oci:image --platform linux/s390x").exits(2).tells("linux/amd64, linux/arm64");
    }
}

fn damage_is_an_error() {
    let world = World::new();
    let (layer, layout) = (dpkg_layer(&["a=1"]), Layout(&world, "image"));
    let blob = format!("image/blobs/sha256/{}", sha256(gzip(&layer)));
    for damaged in [gzip(&layer)[..40].to_vec(), gzip(&dpkg_layer(&["b=1"]))] {
        layout.of_packages(&["a=1"]);
        world.write(&blob, damaged);
        world.run("inspect oci:image").exits(3).tells("corrupt-image");
    }
    // The blob matches its digest, but is not the layer that the config lists.
    layout.finish(layout.image("amd64", &[layer], Value::Null, |_| gzip(&dpkg_layer(&["b=1"]))));
    world.run("inspect oci:image").exits(3).tells("does not match its digest");

    // Go writes an empty list as null.
    let config = layout.blob("", r#"{ "rootfs": { "diff_ids": null } }"#);
    layout.finish(
        layout
            .blob(OCI_MANIFEST, json!({ "schemaVersion": 2, "config": config, "layers": null }).to_string()),
    );
    world.run("inspect oci:image").exits(0);
    layout.finish(layout.image("amd64", &[tar(&[("lib/apk/db/installed", "P:musl\n")])], Value::Null, gzip));
    assert_eq!(world.run("inspect oci:image --json").exits(1).findings(), ["null:unreadable-database"]);
    world.run("why oci:image musl").exits(1).tells("incomplete");
    Layout(&world, "sound").of_packages(&["a=1"]);
    world.run("report oci:sound --against oci:image --out r.html").exits(1).tells("incomplete");
    world.run("inspect oci:sound --platform linux/arm64").exits(2).tells("is for linux/amd64");
}

fn every_source_gives_the_same_bill() {
    let (mut world, registry) = (World::new(), Registry::start());
    world.write("status", "Package: a\nVersion: 1\nArchitecture: all\n");
    let dockerfile = format!("FROM {}\nCOPY status /var/lib/dpkg/status\n", busybox());
    let name = crate::support::images::build(
        "sandcast-test/sources:1",
        &dockerfile,
        &world.path("").to_string_lossy(),
    );
    let remote = format!("{}/sources:1", registry.host);
    world.sh(&format!(
        "docker save -o old.tar {name} && crane push old.tar {remote} && crane pull {remote} crane.tar"
    ));
    world.sh(&format!("crane pull --format oci {remote} folder && tar -C folder -cf new.tar . && skopeo copy -q docker-archive:old.tar docker-archive:skopeo.tar"));
    let expected = world.run(&format!("sbom {name}")).exits(0).prints("pkg:deb/debian/a@1").stdout;
    let sources = [
        &remote,
        &format!("docker://{remote}"),
        "oci:folder",
        "docker-archive:old.tar",
        "docker-archive:new.tar",
        "docker-archive:crane.tar",
        "docker-archive:skopeo.tar",
    ];
    for (index, source) in sources.into_iter().enumerate() {
        world.set("SANDCAST_HOME", &world.outside(&format!("home-{index}")).to_string_lossy());
        assert_eq!(
            world.run(&format!("sbom {source}")).exits(0).tells("Reading").stdout,
            expected,
            "{source}"
        );
    }
    let again = world.run(&format!("inspect {remote} --json")).exits(0);
    assert_eq!(
        (again.stderr.as_str(), text(&again.json()["digest"])),
        ("", world.sh(&format!("crane digest {remote}")).as_str())
    );
}

fn docker_credential_programs_are_used() {
    let (mut world, registry) = (World::new(), Registry::with_password());
    let remote = format!("{}/private:1", registry.host);
    world.run(&format!("inspect docker://{remote}")).exits(3).tells("docker login");

    world.write(
        "bin/docker-credential-test",
        "#!/bin/sh\ncat > /dev/null; echo '{\"Username\": \"operator\", \"Secret\": \"open sesame\"}'",
    );
    world.write("../docker/config.json", json!({ "credHelpers": { &registry.host: "test" } }).to_string());
    world.add_to_path("bin");
    Layout(&world, "image").of_packages(&["a=1"]);
    world.sh(&format!("crane push image {remote}"));
    assert_eq!(names(&world.run(&format!("inspect docker://{remote} --json")).exits(0).json()), ["a"]);
}

/// A token serves two requests; blobs are on another server; `Accept` is enforced.
fn tokens_expire_and_stay_at_home() {
    let world = World::new();
    let layout = Layout(&world, "image");
    let manifest = layout.image("amd64", &[dpkg_layer(&["a=1"]), tar(&[("b", "b")])], Value::Null, gzip);
    let blobs = world.path("image/blobs/sha256");
    let manifest = std::fs::read(blobs.join(&text(&manifest["digest"])[7..])).unwrap();
    let storage = Server::new(move |request| match header(request, "Authorization") {
        "" => reply(200, &[], std::fs::read(blobs.join(&request.url()[8..])).unwrap()),
        _ => reply(400, &[], ""),
    });
    let (served, storage_url) = (AtomicUsize::new(0), storage.url(""));
    let registry = Server::new(move |request| {
        let token = format!("token-{}", served.load(Ordering::SeqCst) / 2);
        if request.url().starts_with("/token") {
            assert!(request.url().contains("pull%2Cpush"));
            return reply(200, &[], json!({ "access_token": token }).to_string());
        }
        if header(request, "Authorization") != format!("Bearer {token}") {
            let challenge = format!(
                r#"Bearer scope="repository:a:pull,push",realm="http://{}/token""#,
                header(request, "Host")
            );
            return reply(401, &[("WWW-Authenticate", &challenge)], "");
        }
        served.fetch_add(1, Ordering::SeqCst);
        match request.url().split_once("/blobs/") {
            Some((_, digest)) => reply(307, &[("Location", &format!("{storage_url}{digest}"))], ""),
            None if header(request, "Accept").split(',').count() < 4 => reply(406, &[], ""),
            None => {
                reply(200, &[("Content-Type", &format!("{OCI_MANIFEST}; charset=utf-8"))], manifest.clone())
            }
        }
    });
    assert_eq!(
        names(&world.run(&format!("inspect docker://{}/a:1 --json", registry.host)).exits(0).json()),
        ["a"]
    );
}

fn diff_lists_what_moved() {
    let world = World::new();
    Layout(&world, "old").of_packages(&["gone=1", "same=1", "moved=1"]);
    Layout(&world, "new").of_packages(&["come=1", "same=1", "moved=2"]);
    world.run("report oci:old --out old.html").exits(0);
    for old in ["oci:old", "old.html"] {
        let diff = world.run(&format!("diff {old} oci:new --json")).exits(0).json();
        let moved = ["added", "removed", "changed"]
            .map(|list| items(&diff[list]).iter().map(|change| text(&change["name"])).collect::<Vec<_>>());
        assert_eq!(moved, [["come"], ["gone"], ["moved"]]);
    }
    let saved = ["old", "new"].map(|name| {
        let mut inspection = world.run(&format!("inspect oci:{name} --json")).json();
        inspection["class"] = name.into();
        inspection
    });
    world.write("both.json", json!({ "images": saved }).to_string());
    world.run("diff both.json oci:new").exits(2).tells("has the classes old, new");
    world.run("diff both.json oci:new --class old").exits(0).prints("1 added, 1 removed, 1 changed");
}

fn bills_are_valid_and_stable() {
    let mut world = World::new();
    let manifest = json!({
        "agent": { "models": ["model-4-20260101"], "mcpServers": ["@acme/server@1.2.3"], "tools": ["Bash(git:*)"] },
        "binaries": [{ "name": "tool", "url": "http://127.0.0.1:1/v1.0/tool", "sha256": sha256("tool") }],
    });
    let labels = json!({ "sandcast.recipe": json!({ "version": 1, "manifest": manifest, "base": { "layers": 1 } }).to_string() });
    let added = tar(&[
        ("usr/local/bin/tool", "tool"),
        ("usr/share/doc/libx++1/copyright", "License: GPL-2+ or Artistic\nLicense: Expat\n"),
        (
            "lib/node_modules/@acme/cli/package.json",
            r#"{"name": "@acme/cli", "version": "1.0.0", "license": "MIT OR ISC"}"#,
        ),
    ]);
    let layout = Layout(&world, "image");
    layout.finish(layout.image(
        "amd64",
        &[dpkg_layer(&["libx++1=2:1.4~rc1+b1", "libx--1=1"]), added],
        labels,
        gzip,
    ));
    for (format, schema) in
        [("cyclonedx", "cyclonedx/bom-1.6.schema.json"), ("spdx", "spdx/spdx-2.3.schema.json")]
    {
        let bill = world
            .run(&format!("sbom oci:image --format {format}"))
            .exits(0)
            .prints("pkg:npm/%40acme/cli@1.0.0")
            .prints("model-4-20260101")
            .stdout;
        world.write(&format!("{format}.json"), &bill);
        let schema = fetched("schemas").join(schema).canonicalize().unwrap();
        world.sh(&format!(
            "check-jsonschema --schemafile '{0}' --base-uri 'file://{0}' {format}.json",
            schema.display()
        ));
        world.set("SANDCAST_HOME", &world.outside(format).to_string_lossy());
        assert_eq!(world.run(&format!("sbom oci:image --format {format}")).stdout, bill);
    }
    world.sh("pyspdxtools -i spdx.json");
}

fn the_report_works_in_a_browser() {
    let world = World::new();
    let hostile = r#"</script><img src=x onerror="document.title='run'">"#;
    Layout(&world, "old").of_packages(&["alpha=1"]);
    Layout(&world, "new").of_packages(&["alpha=1", "beta=1", &format!("gamma={hostile}")]);
    world.run("report oci:new --against oci:old --out report.html").exits(0);
    let typing = r#"<script>search.value = "BET"; search.dispatchEvent(new Event("input"));
        document.body.textContent = [shown.value, document.images.length, document.querySelector('[data-search="no package"]').offsetWidth > 0,
            document.querySelector("tr:not([hidden]) td").textContent, document.getElementById("changes").rows.length].join("|")</script>"#;
    world.write("typed.html", world.read("report.html") + typing);
    let page = world.sh("chromium --headless --no-sandbox --disable-background-networking --user-data-dir=profile --dump-dom \"file://$PWD/typed.html\"");
    assert!(page.contains("<body>1 of 3|0|true|beta|3"), "{page}");

    world.write("mine.html", "mine");
    world.run("report oci:new --out mine.html").exits(1).tells("--force");
}
