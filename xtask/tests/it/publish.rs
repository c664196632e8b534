//! `images` and `plan` against real registries.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::images::{Layout, busybox, debian, gzip, tar};
use crate::support::proxy::{self, Fault};
use crate::support::release::{checkout, commit, operator, publish_by_hand};
use crate::support::servers::{Registry, Server, reply, wait_until};
use crate::support::{Run, SANDCAST, World, find, items, sha256, text};

crate::tests! {
    an_operator_adds_pdftotext "docker apt-get git docker-registry htpasswd crane",
    a_release_is_built_only_from_its_commit "docker busybox script git docker-registry crane",
    an_overlay_cannot_undo_the_tail "docker busybox git docker-registry crane",
    a_copy_survives_a_bad_network "docker-registry crane",
    no_tag_names_an_incomplete_image "docker-registry crane",
    a_push_outlasts_another_of_the_same_blobs "docker-registry crane",
    plan_fails_closed "docker-registry htpasswd crane",
    cloudflare_goes_through_wrangler "docker docker-registry htpasswd crane",
    listings_are_followed_to_their_end "docker busybox",
    registries_that_bend_the_specification "docker-registry crane",
}

const IMAGES: &str = "images --profile profile.toml --json";
const PLAN: &str = "plan --profile profile.toml --json";

fn summary(run: &Run) -> Vec<String> {
    items(&run.json()["images"])
        .iter()
        .map(|step| format!("{} {} {}", text(&step["class"]), text(&step["source"]), step["present"]))
        .collect()
}

fn log_in(world: &World, registry: &Registry) {
    world.sh(&format!("crane auth login {} -u operator -p 'open sesame'", registry.host));
}

fn an_operator_adds_pdftotext() {
    let (published, own) = (Registry::start(), Registry::with_password());
    let sandbox = json!({ "from": debian(), "tail": "sandbox", "users": [{ "name": "agent" }], "config": { "user": "agent", "entrypoint": ["env"] } });
    let resident = json!({ "from": debian(), "tail": { "name": "resident", "workers": 1 } });
    checkout(&published.host, &[("sandbox", sandbox), ("resident", resident)]).run("images").exits(0);

    let world = operator(
        &published.host,
        &format!("{}/team", own.host),
        "classes = ['sandbox', 'resident']\nimages = { overlay = 'overlay.json' }",
    );
    log_in(&world, &own);
    world.write("overlay.json", r#"{ "apt": ["no-such-package"] }"#);
    world.run(IMAGES).exits(3).prints("E: Unable to locate package no-such-package");
    assert_eq!(world.sh(&format!("crane catalog {}", own.host)), "");

    world.write("overlay.json", r#"{ "apt": ["poppler-utils"] }"#);
    world.run(PLAN).exits(1).prints("sandcast images --profile profile.toml");
    let planned = ["sandbox pull false", "sandbox derive false", "resident pull false"];
    assert_eq!(
        summary(&world.run(&format!("{IMAGES} --dry-run")).exits(0).prints("skips `resident`")),
        planned
    );
    let run = world.run(IMAGES).exits(0).prints("no release attestation");
    assert_eq!(summary(&run), planned);
    let (base, derived) = (&run.json()["images"][0], &run.json()["images"][1]);
    let tag = text(&derived["target"]);
    assert_eq!(
        tag,
        format!("{}/team/acme-sandbox:1.0.0-{:.6}", own.host, sha256(r#"{"apt":["poppler-utils"]}"#))
    );
    assert_eq!(
        text(&base["digest"]),
        world.sh(&format!("crane digest {}/acme/acme-sandbox:1.0.0", published.host))
    );
    assert!(derived["pushedBytes"].as_u64() < base["pushedBytes"].as_u64());
    assert!(
        world
            .sh(&format!("docker run --rm {tag} sh -c 'id -un; pdftotext -v 2>&1' && docker rmi {tag}"))
            .starts_with("agent\npdftotext version")
    );
    assert_eq!(
        find(
            &world.run(&format!("inspect docker://{tag} --json")).json()["packages"],
            "name",
            "poppler-utils"
        )["origin"],
        "declared"
    );

    world.run("init --profile profile.toml").exits(0);
    assert!(world.read("deploy/sandbox/wrangler.jsonc").contains(tag));
    world.run(PLAN).exits(0);
    assert!(
        items(&world.run(IMAGES).exits(0).json()["images"])
            .iter()
            .all(|step| step["present"] == true && step["pushedBytes"] == 0)
    );

    world.write("overlay.json", r#"{ "files": [{ "path": "/note", "text": "new" }] }"#);
    let newer = world.run(IMAGES).exits(0).json()["images"][1].take();
    world.sh(&format!(
        "crane validate --fast --remote {tag} && crane delete {}@{}",
        text(&newer["target"]),
        text(&newer["digest"])
    ));
    world
        .run(PLAN)
        .exits(1)
        .prints(text(&newer["target"]))
        .prints("run `sandcast init --profile profile.toml` before you deploy");
    // Another overlay's image under this one's tag.
    world.sh(&format!("crane copy {tag} {}", text(&newer["target"])));
    world.run(IMAGES).exits(1).prints("records the overlay hash");
}

fn a_release_is_built_only_from_its_commit() {
    let (published, own) = (Registry::start(), Registry::start());
    let world = checkout(
        &published.host,
        &[("sandbox", json!({ "from": busybox(), "files": [{ "path": "/a", "text": "a" }] }))],
    );
    world.write("stray", "");
    world.run("images --dry-run").exits(0).tells("not clean in 1 path, such as stray");
    world.run("images").exits(1).tells("not clean");
    commit(&world, "1.1.0");
    world.sh("git tag -f v1.1.0 HEAD~");
    world.run("images").exits(1).tells("HEAD is not the release commit");
    world.sh("git tag -f v1.1.0 && git tag -f v1.0.0");
    world.on_terminal("images", "n\n").exits(1).prints("[y/N]").prints("nothing was published");
    let released = world.run("images --json").exits(0).json()["images"][0].take();
    world.sh(&format!("crane validate --remote {}", text(&released["target"])));
    world
        .run("check-image --against release")
        .exits(0)
        .prints(&format!("Changes since docker://{}", text(&released["target"])));

    // The attestations follow a copy.
    let copier = operator(&published.host, &own.host, "classes = ['sandbox']");
    copier.edit("profile.toml", "1.0.0", "1.1.0");
    copier.run(IMAGES).exits(0);
    let (repository, digest) = (format!("{}/acme-sandbox", own.host), text(&released["digest"]));
    let fetch = |what: &str| serde_json::from_str::<Value>(&copier.sh(&format!("crane {what}"))).unwrap();
    let referrers = fetch(&format!("manifest {repository}:{}", digest.replace(':', "-")));
    let [sbom, provenance] = ["application/vnd.cyclonedx+json", "application/vnd.in-toto+json"].map(|kind| {
        let manifest = fetch(&format!(
            "manifest {repository}@{}",
            text(&find(&referrers["manifests"], "artifactType", kind)["digest"])
        ));
        assert_eq!(manifest["subject"]["digest"], digest);
        fetch(&format!("blob {repository}@{}", text(&manifest["layers"][0]["digest"])))
    });
    assert_eq!(
        (text(&sbom["specVersion"]), text(&provenance["subject"][0]["digest"]["sha256"])),
        ("1.6", &digest[7..])
    );
    assert_eq!(
        provenance["predicate"]["buildDefinition"]["resolvedDependencies"][0]["digest"]["gitCommit"],
        world.sh("git rev-parse HEAD")
    );

    commit(&world, "1.1.0");
    world.run("images").exits(1).tells("records the commit");
    world.sh("git tag -f v1.1.0 HEAD~");
    world.run("images").exits(0).tells("raise `version`");
}

fn an_overlay_cannot_undo_the_tail() {
    let registry = Registry::start();
    checkout(&registry.host, &[("sandbox", json!({ "from": busybox(), "tail": "sandbox" }))])
        .run("images")
        .exits(0);
    let world = operator(
        &registry.host,
        &format!("{}/team", registry.host),
        "classes = ['sandbox']\nimages = { overlay = 'overlay.json' }",
    );
    for (overlay, code, words) in [
        (json!({ "env": { "COMMAND_TIMEOUT_MS": "1" } }), 2, "tail-conflict"),
        (json!({ "config": { "user": "root" } }), 2, "an overlay cannot have `config`"),
        (json!({ "steps": [{ "run": "npm i -g demo" }] }), 1, "floating-npm"),
        (json!({ "steps": [{ "run": "rm /etc/gitconfig" }] }), 1, "tail: /etc/gitconfig is gone"),
    ] {
        world.write("overlay.json", overlay.to_string());
        world.run(IMAGES).exits(code).prints(words);
    }
    // Within one registry, blobs are mounted and not sent.
    world.write("overlay.json", r#"{ "files": [{ "source": "tool", "path": "/bin/tool" }] }"#);
    world.write("tool", "tool");
    assert_eq!(world.run(IMAGES).exits(0).json()["images"][0]["pushedBytes"], 0);
}

fn a_copy_survives_a_bad_network() {
    let (published, own) = (Registry::start(), Registry::start());
    let digest = publish_by_hand(&published.host);
    // Each kind of request fails in each way before it succeeds.
    let flaky = |registry: &Registry| {
        let seen = Mutex::new(std::collections::HashMap::<String, usize>::new());
        proxy::start(&registry.host, move |request| {
            let request = request.lines().next().unwrap_or_default();
            let kind = request.rsplit_once("digest=").map_or(request, |(_, digest)| digest).to_owned();
            match *seen.lock().unwrap().entry(kind).and_modify(|count| *count += 1).or_default() {
                _ if request.contains("mount=") => Fault::Answer("401 Unauthorized".into()),
                0 => Fault::Answer("429 Too Many Requests\r\nRetry-After: 0".into()),
                1 => Fault::Answer("503 Service Unavailable\r\nRetry-After: 0".into()),
                2 if request.starts_with("GET") => Fault::Cut,
                2 => Fault::Drop,
                _ => Fault::None,
            }
        })
    };
    let world = operator(&flaky(&published), &flaky(&own), "classes = ['sandbox']");
    assert_eq!(world.run(IMAGES).exits(0).json()["images"][0]["digest"], digest);
    world.sh(&format!("crane validate --remote {}/acme-sandbox@{digest}", own.host));
}

fn no_tag_names_an_incomplete_image() {
    let (published, own) = (Registry::start(), Registry::start());
    let digest = publish_by_hand(&published.host);
    let (allowed, is_stalled) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicBool::new(false)));
    let (left, stalled) = (allowed.clone(), is_stalled.clone());
    let gate = proxy::start(&own.host, move |request| {
        if request.starts_with("PUT")
            && left.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |left| left.checked_sub(1)).is_err()
        {
            stalled.store(true, Ordering::SeqCst);
            return Fault::Answer("503 Service Unavailable\r\nRetry-After: 30".into());
        }
        Fault::None
    });
    let world = operator(&published.host, &gate, "classes = ['sandbox']");
    // Killed among the blobs, and then among the manifests.
    for writes in [2, 4] {
        allowed.store(writes, Ordering::SeqCst);
        is_stalled.store(false, Ordering::SeqCst);
        let push = world.command(SANDCAST, IMAGES).stdout_null().stderr_null().start().unwrap();
        wait_until("the push stalls", || is_stalled.load(Ordering::SeqCst));
        push.kill().unwrap();
        world.run(PLAN).exits(1);
    }
    allowed.store(usize::MAX, Ordering::SeqCst);
    let both = std::thread::scope(|scope| {
        [(); 2].map(|()| scope.spawn(|| world.run(IMAGES))).map(|call| call.join().unwrap())
    });
    assert!(both.into_iter().all(|run| run.exits(0).json()["images"][0]["digest"] == digest));
    world.sh(&format!("crane validate --remote {}/acme-sandbox:1.0.0", own.host));
}

/// The registry empties a blob's link while another push writes it again. This holds that moment still.
fn a_push_outlasts_another_of_the_same_blobs() {
    let published = Registry::start();
    let digest = publish_by_hand(&published.host);
    let push = |refusals: usize| {
        let (own, writes) = (Registry::start(), AtomicUsize::new(0));
        let links = own.blob_links("acme-sandbox");
        let gate = proxy::start(&own.host, move |request| {
            if request.starts_with("PUT") && request.contains("/manifests/") {
                let is_rewritten = writes.fetch_add(1, Ordering::SeqCst) >= refusals;
                for link in glob::glob(&links).unwrap().flatten() {
                    let blob = format!("sha256:{}", link.iter().nth_back(1).unwrap().display());
                    fs_err::write(link, if is_rewritten { &blob } else { "" }).unwrap();
                }
            }
            Fault::None
        });
        operator(&published.host, &gate, "classes = ['sandbox']").run(IMAGES)
    };
    assert_eq!(push(2).exits(0).json()["images"][0]["digest"], digest);
    push(usize::MAX).exits(3).prints("provided digest did not match uploaded content");
}

fn plan_fails_closed() {
    let locked = Registry::with_password();
    let web_page = Server::new(|_| reply(404, &[("Content-Type", "text/html")], "<h1>Not here</h1>"));
    let closed = format!("127.0.0.1:{}", crate::support::servers::free_port());
    for registry in [&locked.host, &web_page.host, &closed] {
        assert_eq!(
            operator(registry, registry, "classes = ['sandbox']").run(PLAN).exits(3).json()["images"],
            Value::Null
        );
    }
    let world = operator(
        &closed,
        &closed,
        "classes = ['sandbox']\nimages = { mode = 'build', overlay = 'overlay.json' }",
    );
    world.run(PLAN).exits(2).prints("build mode cannot have an overlay");
}

fn cloudflare_goes_through_wrangler() {
    let (published, account) = (Registry::start(), Registry::with_password());
    let digest = publish_by_hand(&published.host);
    let mut world = operator(&published.host, "cloudflare", "classes = ['sandbox']");
    world.write("bin/wrangler", include_str!("../data/wrangler"));
    world.add_to_path("bin");
    world.set("REGISTRY", &account.host);
    world.set("CLOUDFLARE_CONTAINER_REGISTRY", &account.host);
    log_in(&world, &account);

    world.write(
        "deploy/sandbox/wrangler.template.jsonc",
        r#"{ "containers": [{ "instance_type": { "disk_mb": 30 } }] }"#,
    );
    world.run(IMAGES).exits(1).prints("of disk");
    world.sh("rm -r deploy");
    world.run(PLAN).exits(1);

    // With no account named, wrangler pushes from the engine.
    assert_eq!(summary(&world.run(IMAGES).exits(0)), ["sandbox pull false"]);
    assert!(world.read("wrangler.log").contains("containers push acme-sandbox:1.0.0"));
    world.run(PLAN).exits(0);

    world.set("CLOUDFLARE_ACCOUNT_ID", "account");
    let layout = Layout(&world, "arm");
    layout.finish(layout.image("arm64", &[tar(&[("a", "a")])], Value::Null, gzip));
    world.sh(&format!("crane tag {0}/acme/acme-sandbox:1.0.0 2.0.0 && crane push arm {0}/acme/acme-sandbox:3.0.0 && rm wrangler.log", published.host));
    world.edit("profile.toml", "1.0.0", "2.0.0");
    assert_eq!(world.run(IMAGES).exits(0).json()["images"][0]["digest"], digest);
    assert!(!world.read("wrangler.log").contains("containers push"));
    world.edit("profile.toml", "2.0.0", "3.0.0");
    world.run(IMAGES).exits(1).prints("only linux/amd64");
}

fn listings_are_followed_to_their_end() {
    for (second_page, words) in
        [(&[][..], "has no `3.0.0`"), (&[("Link", r#"<?last=b>; rel="next""#)], "never end")]
    {
        let registry = Server::new(move |request| match request.url() {
            url if url.ends_with("/tags/list") => reply(
                200,
                &[("Link", r#"</v2/acme-demo/tags/list?last=b>; rel="next""#)],
                r#"{"tags": ["1.0.0", "2.0.0"]}"#,
            ),
            url if url.ends_with("?last=b") => reply(200, second_page, r#"{"tags": ["3.0.0"]}"#),
            _ => reply(404, &[], ""),
        });
        let world = World::with_class(&json!({ "from": busybox() }));
        world.write("deploy/images.toml", "name = 'acme'\nversion = '4.0.0'");
        world
            .run(&format!("check-image --against release --registry {}", registry.host))
            .exits(3)
            .tells(words);
    }
}

fn registries_that_bend_the_specification() {
    let (published, own) = (Registry::start(), Registry::start());
    let digest = publish_by_hand(&published.host);
    for status in ["400 Bad Request", "401 Unauthorized", "406 Not Acceptable", "200 OK"] {
        let source = proxy::start(&published.host, move |request| {
            if request.contains("/referrers/") { Fault::Answer(status.into()) } else { Fault::None }
        });
        assert_eq!(
            operator(&source, &own.host, "classes = ['sandbox']")
                .run(&format!("copy docker://{source}/acme/acme-sandbox:1.0.0 {}/copy:1 --json", own.host))
                .exits(0)
                .json()["digest"],
            digest
        );
    }

    // Its challenge names no scope, and a token that only reads gets a bare 403 for a write.
    let tokens = Server::new(|request| {
        reply(
            200,
            &[],
            json!({ "token": if request.url().contains("push") { "writes" } else { "reads" } }).to_string(),
        )
    });
    let realm = tokens.url("token");
    let strict = proxy::start(&own.host, move |request| match request {
        _ if !request.contains("Bearer") => {
            Fault::Answer(format!("401 Unauthorized\r\nWWW-Authenticate: Bearer realm=\"{realm}\""))
        }
        _ if request.starts_with('P') && request.contains("Bearer reads") => {
            Fault::Answer("403 Forbidden".into())
        }
        _ => Fault::None,
    });
    assert_eq!(
        operator(&published.host, &format!("{strict}/team"), "classes = ['sandbox']")
            .run(IMAGES)
            .exits(0)
            .json()["images"][0]["digest"],
        digest
    );
}
