//! Hosted registries: their habits, their logins, and the ways to reach them.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use base64::prelude::*;
use serde_json::json;

use crate::support::hosted::{Hosted, Provider};
use crate::support::images::{Layout, busybox, gzip, noise, tar};
use crate::support::proxy::Fault;
use crate::support::release::{checkout, operator, publish_by_hand};
use crate::support::servers::{Registry, certificates};
use crate::support::{World, proxy, sha256, text};

crate::tests! {
    on_docker_hub "docker busybox git docker-registry crane",
    on_ghcr "docker busybox git docker-registry crane",
    on_quay "docker busybox git docker-registry crane",
    on_ecr "docker busybox git docker-registry crane",
    on_cloudflare "docker busybox git docker-registry crane",
    an_upload_shrinks_and_goes_on_from_where_it_broke "docker-registry htpasswd crane openssl python3",
    every_kind_of_login_is_found "docker-registry htpasswd crane openssl python3",
    an_engines_certificates_and_mirrors_apply "docker-registry htpasswd crane openssl python3",
    a_registry_gets_time_but_one_that_is_down_is_tried_once "docker-registry htpasswd crane openssl python3",
    a_source_may_answer_403_for_what_it_lacks "docker-registry htpasswd crane openssl python3",
}

fn on_docker_hub() {
    every_job(Provider::Hub, Some("Docker Hub deletes only"));
}

fn on_ghcr() {
    every_job(Provider::Ghcr, Some("as GHCR does not"));
}

fn on_quay() {
    every_job(Provider::Quay, None);
}

fn on_ecr() {
    every_job(Provider::Ecr, None);
}

fn on_cloudflare() {
    every_job(Provider::Cloudflare, None);
}

fn login(host: &str, password: &str) -> String {
    json!({ "auths": { host: { "auth": BASE64_STANDARD.encode(format!("operator:{password}")) } } })
        .to_string()
}

/// A first release, a copy of it, an overlay, `plan` and `prune`.
fn every_job(provider: Provider, cannot_delete: Option<&str>) {
    let hosted = Hosted::start(provider);
    let (host, behind) = (&hosted.server.host, &hosted.behind.host);
    let mut maintainer = checkout(
        host,
        &[("sandbox", json!({ "from": busybox(), "files": [{ "path": "/a", "text": "a" }] }))],
    );
    maintainer.run("images").exits(3).tells("docker login");
    maintainer.set("DOCKER_AUTH_CONFIG", &login(host, "open sesame"));
    if provider == Provider::Ecr {
        maintainer.run("images").exits(3).tells("NAME_UNKNOWN");
        hosted
            .repositories
            .lock()
            .unwrap()
            .extend(["acme", "team"].map(|name| format!("{name}/acme-sandbox")));
    }
    let released = maintainer.run("images --json").exits(0).json()["images"][0]["digest"].take();

    let site = operator(
        host,
        &format!("{host}/team"),
        "classes = ['sandbox']\nimages = { overlay = 'overlay.json' }",
    );
    site.write("../docker/config.json", login(host, "open sesame"));
    site.write("overlay.json", r#"{ "files": [{ "path": "/b", "text": "b" }] }"#);
    let run = |command: &str| site.run(&format!("{command} --profile profile.toml"));
    run("plan").exits(if matches!(provider, Provider::Hub | Provider::Quay) { 3 } else { 1 });
    assert_eq!(hosted.repositories.lock().unwrap().contains("team/acme-sandbox"), provider == Provider::Ecr);
    let images = run("images --json").exits(0).json()["images"].take();
    assert_eq!([&images[0]["digest"], &images[0]["pushedBytes"]], [&released, &json!(0)]);
    site.sh(&format!("crane validate --remote {}", text(&images[1]["target"]).replace(host, behind)));
    run("init").exits(0);
    run("plan").exits(0);

    // The last in order, so that it is on a later page.
    Layout(&site, "old").of_packages(&["a=1"]);
    site.run(&format!("copy oci:old {host}/team/acme-sandbox:unused")).exits(0);
    let prune = format!("prune --registry {host}/team");
    run(&prune).exits(0).prints(":unused");
    let pruned = run(&format!("{prune} --yes"));
    match cannot_delete {
        Some(reason) => pruned.exits(3).tells(reason),
        None => pruned.exits(0).prints(":unused"),
    };
    assert_eq!(
        site.sh(&format!("crane ls {behind}/team/acme-sandbox")).contains("unused"),
        cannot_delete.is_some()
    );
}

fn an_upload_shrinks_and_goes_on_from_where_it_broke() {
    let (world, registry, seen) = (World::new(), Registry::start(), Arc::new(Mutex::new(Vec::<u64>::new())));
    let layout = Layout(&world, "image");
    layout.finish(layout.image("amd64", &[tar(&[("large", &noise(1_500_000))])], json!({}), gzip));
    let starts = seen.clone();
    let narrow = proxy::start(&registry.host, move |request| {
        let number = |name: &str| {
            request
                .to_lowercase()
                .lines()
                .find_map(|line| line.strip_prefix(name)?.split('-').next()?.parse::<u64>().ok())
        };
        if number("content-length: ") > Some(300_000) {
            return Fault::Answer("413 Payload Too Large".into());
        }
        let (mut starts, start) = (starts.lock().unwrap(), number("content-range: "));
        starts.extend(start);
        match (start, starts.len()) {
            (Some(_), 2) => Fault::Drop,

            _ => Fault::None,
        }
    });
    world.run(&format!("copy oci:image {narrow}/demo:1")).exits(0);
    world.sh(&format!("crane validate --remote {}/demo:1", registry.host));
    let starts = seen.lock().unwrap().clone();
    assert!(starts.len() > 3 && starts.is_sorted() && starts[1] > 0, "{starts:?}");
}

fn every_kind_of_login_is_found() {
    let registry = Registry::with_password();
    let (good, stale) = (login(&registry.host, "open sesame"), login(&registry.host, "old"));
    let copy = |arrange: &dyn Fn(&mut World)| {
        let mut world = World::new();
        Layout(&world, "image").of_packages(&["a=1"]);
        world.set("XDG_RUNTIME_DIR", &world.path("run").to_string_lossy());
        arrange(&mut world);
        world.run(&format!("copy oci:image {}/demo:1", registry.host))
    };
    copy(&|world| world.write("../docker/config.json", &stale)).exits(3).tells("docker login");
    copy(&|world| world.write("run/containers/auth.json", &good)).exits(0);
    copy(&|world| {
        world.write("../docker/config.json", &stale);
        world.set("DOCKER_AUTH_CONFIG", &good);
    })
    .exits(0);
    copy(&|world| {
        world.write("../docker/config.json", stale.replacen('{', r#"{ "credsStore": "own", "#, 1));
        world.write(
            "bin/docker-credential-own",
            "#!/bin/sh\necho '{ \"Username\": \"operator\", \"Secret\": \"open sesame\" }'\n",
        );
        world.add_to_path("bin");
    })
    .exits(0);
}

fn an_engines_certificates_and_mirrors_apply() {
    let (mut world, mirror) = (World::new(), Registry::start());
    Layout(&world, "image").of_packages(&["a=1"]);
    world.run(&format!("copy oci:image {}/library/only-mirrored:1", mirror.host)).exits(0);
    let about = json!({ "RegistryConfig": { "Mirrors": [format!("http://{}/", mirror.host)] } });
    world.before_engine(&format!("echo '{about}'; exit"));
    world.run("inspect docker://only-mirrored:1").exits(0);

    world.sh(&certificates("IP:127.0.0.1"));
    let private = Registry::with_certificate(&world.path("tls"));
    let copy = format!("copy oci:image {}/demo:1", private.host);
    world.run(&copy).exits(3).tells("certs.d");
    world.write(&format!("../docker/certs.d/{}/ca.crt", private.host), world.read("ca.crt"));
    world.run(&copy).exits(0);
}

fn a_registry_gets_time_but_one_that_is_down_is_tried_once() {
    let (world, registry, refusals) = (World::new(), Registry::start(), AtomicUsize::new(0));
    let busy = proxy::start(&registry.host, move |request| {
        match request.contains("/manifests/") && refusals.fetch_add(1, Ordering::SeqCst) < 6 {
            true => Fault::Answer("503 Service Unavailable".into()),
            false => Fault::None,
        }
    });
    Layout(&world, "image").of_packages(&["a=1"]);
    world.run(&format!("copy oci:image {busy}/demo:1")).exits(0);

    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    let down = proxy::start(&registry.host, move |request| {
        counted.fetch_add(usize::from(request.contains("/manifests/")), Ordering::SeqCst);
        Fault::Drop
    });
    let run = |index: usize| {
        format!("{}\n", json!({ "image": format!("{down}/demo{index}@sha256:{}", sha256([index as u8])) }))
    };
    world.write("runs.jsonl", (0..20).map(run).collect::<String>());
    world.run("records add runs.jsonl").exits(0);
    assert_eq!(world.run("records list --package a --json").exits(0).prints(&down).json()["complete"], false);
    assert!((1..20).contains(&calls.load(Ordering::SeqCst)), "{calls:?}");
}

fn a_source_may_answer_403_for_what_it_lacks() {
    let (published, own) = (Registry::start(), Registry::start());
    let digest = publish_by_hand(&published.host);
    let coy = proxy::start(&published.host, |request| match request.contains("/manifests/sha256-") {
        true => Fault::Answer("403 Forbidden".into()),
        false => Fault::None,
    });
    let copied =
        World::new().run(&format!("copy docker://{coy}/acme/acme-sandbox:1.0.0 {}/copy:1 --json", own.host));
    assert_eq!(copied.exits(0).prints("what is attached").json()["digest"], digest);
}
