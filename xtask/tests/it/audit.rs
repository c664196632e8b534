//! `audit`, its gate and its fixes, the runs that were exposed, and signatures. Every advisory here is made up.

use std::io::Write;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::images::{Layout, busybox, gzip, tar, with_python};
use crate::support::packages::Mirror;
use crate::support::release::{checkout, commit, operator};
use crate::support::servers::{Registry, Server, reply};
use crate::support::{Run, World, fetched, find, images, items, text};

crate::tests! {
    a_streamed_archive_is_held_to_the_limit_on_expansion "",
    a_kernels_flaw_counts_only_for_a_kernel "",
    a_record_that_is_listed_late_is_fetched "",
    an_audit_agrees_with_osv_scanner "osv-scanner",
    the_data_is_kept_fresh_and_whole "",
    the_exposed_runs_are_listed "docker-registry",
    a_release_passes_the_gate_and_is_signed "docker busybox git docker-registry crane cosign cosign2 openssl",
    from_an_advisory_to_a_signed_delta "docker apt-get buildx git gpg dpkg-scanpackages node22 python3 docker-registry cosign",
}

const CRITICAL: &str = "CVSS:3.1/AV:N/AC:L/PR:N/UI:N/S:U/C:H/I:H/A:H";

/// It affects all versions below `fixed`, or with an empty one, all.
pub fn advisory(id: &str, ecosystem: &str, name: &str, fixed: &str) -> Value {
    let events = [json!({ "introduced": "0" })]
        .into_iter()
        .chain((!fixed.is_empty()).then(|| json!({ "fixed": fixed })));
    json!({
        "id": id,
        "modified": format!("{:.0}", jiff::Timestamp::now()),
        "summary": format!("A <flaw> in {name}"),
        "aliases": [format!("CVE-0000-{}", id.rsplit('-').next().unwrap())],
        "severity": [{ "type": "CVSS_V3", "score": CRITICAL }],
        "affected": [{ "package": { "ecosystem": ecosystem, "name": name }, "ranges": [{ "type": "ECOSYSTEM", "events": Vec::from_iter(events) }] }],
    })
}

/// OSV's layout, for every ecosystem.
pub fn publish(world: &World, folder: &str, records: &[Value]) {
    for ecosystem in ["Debian", "Ubuntu", "PyPI", "npm"] {
        let (mut archive, mut list) = (zip::ZipWriter::new(std::io::Cursor::new(Vec::new())), String::new());
        for record in records
            .iter()
            .filter(|record| text(&record["affected"][0]["package"]["ecosystem"]).starts_with(ecosystem))
        {
            let file = format!("{}.json", text(&record["id"]));
            archive.start_file(&file, zip::write::SimpleFileOptions::default()).unwrap();
            archive.write_all(record.to_string().as_bytes()).unwrap();
            world.write(&format!("{folder}/{ecosystem}/{file}"), record.to_string());
            list.insert_str(0, &format!("{},{}\n", text(&record["modified"]), text(&record["id"])));
        }
        world.write(&format!("{folder}/{ecosystem}/all.zip"), archive.finish().unwrap().into_inner());
        world.write(&format!("{folder}/{ecosystem}/modified_id.csv"), list);
    }
}

fn image(world: &World, name: &str, openssl: &str) {
    let status = format!(
        "Package: libssl3\nSource: openssl ({openssl})\nVersion: {openssl}+b1\nArchitecture: amd64\n\nPackage: bash\nVersion: 5.2-2\nArchitecture: amd64\n"
    );
    debian_image(world, name, &status);
}

fn debian_image(world: &World, name: &str, status: &str) {
    let files = [
        ("var/lib/dpkg/status", status),
        ("etc/os-release", "ID=debian\nVERSION_ID=\"12\"\n"),
        ("lib/site-packages/Some_Tool-1.0.dist-info/METADATA", "Name: Some_Tool\nVersion: 1.0rc1\n"),
        ("lib/node_modules/left/package.json", r#"{ "name": "left", "version": "1.0.0" }"#),
        ("conda/conda-meta/go.json", r#"{ "name": "go", "version": "1.23" }"#),
    ];
    let layout = Layout(world, name);
    layout.finish(layout.image("amd64", &[tar(&files)], json!({}), gzip));
}

fn ids(run: &Run) -> Vec<String> {
    let mut ids =
        Vec::from_iter(items(&run.json()["vulnerabilities"]).iter().map(|one| text(&one["id"]).to_owned()));
    ids.sort();
    ids
}

fn an_audit_agrees_with_osv_scanner() {
    let world = World::new();
    image(&world, "image", "3.0.9-1");
    let mut malware = advisory("MAL-6", "npm", "left", "");
    malware["affected"][0] =
        json!({ "package": { "ecosystem": "npm", "name": "left" }, "versions": ["1.0.0"] });
    let records = [
        advisory("DEB-1", "Debian:12", "openssl", "3.0.17-1~deb12u1"),
        advisory("DEB-2", "Debian:11", "openssl", "4"),
        advisory("DEB-3", "Debian:12", "bash", ""),
        advisory("DEB-4", "Debian:12", "bash", "5.2-2"),
        advisory("PY-5", "PyPI", "some-tool", "1.0"),
        malware,
        advisory("DEB-7", "Debian:12", "libssl3", "4"),
    ];
    publish(&world, "db/osv-scanner", &records);
    let audit = |flags: &str| world.run(&format!("audit oci:image --db db/osv-scanner {flags}"));
    let run = audit("--json").exits(1);
    let first = find(&run.json()["vulnerabilities"], "id", "DEB-1").clone();
    assert_eq!(
        json!([first["package"], first["fixed"], first["severity"], first["aliases"]]),
        json!(["libssl3", "3.0.17-1~deb12u1", "critical", ["CVE-0000-1"]])
    );

    let listed = [
        ("Debian:12", "openssl", "3.0.9-1"),
        ("Debian:12", "bash", "5.2-2"),
        ("PyPI", "some-tool", "1.0rc1"),
        ("npm", "left", "1.0.0"),
    ];
    let listed = listed.map(|(ecosystem, name, version)| json!({ "package": { "ecosystem": ecosystem, "name": name, "version": version } }));
    world.write("packages.json", json!({ "results": [{ "packages": listed }] }).to_string());
    let scan = "ln -s osv-scanner db/osv-scalibr; export OSV_SCANNER_LOCAL_DB_CACHE_DIRECTORY=db OSV_SCALIBR_LOCAL_DB_CACHE_DIRECTORY=db
        osv-scanner scan source --offline --all-vulns --format json --lockfile osv-scanner:packages.json || test $? = 1";
    let theirs: Value = serde_json::from_str(&world.sh(scan)).unwrap();
    let mut theirs = Vec::from_iter(
        items(&theirs["results"][0]["packages"])
            .iter()
            .flat_map(|package| items(&package["vulnerabilities"]))
            .map(|one| text(&one["id"]).to_owned()),
    );
    theirs.sort();
    assert_eq!((ids(&run), theirs.len()), (theirs, 4));

    let shown = audit("")
        .prints("3 flaws to act on, and 1 with no fix")
        .prints("not matched: conda go 1.23")
        .prints("data: Debian of");
    assert!(!shown.stdout.contains("DEB-3"));
    assert_eq!(items(&audit("--format sarif").json()["runs"][0]["results"]).len(), 4);
    world.run("report oci:image --db db/osv-scanner --out page.html").exits(0);
    assert!(world.read("page.html").contains("A &lt;flaw&gt; in openssl"));
    world.sh("touch -d '8 days ago' db/osv-scanner/PyPI/all.zip && rm -r db/osv-scanner/npm");
    audit("").exits(2).tells("no data for npm").tells("advisories for PyPI are from");
}

fn the_data_is_kept_fresh_and_whole() {
    let (mut world, service, asked) = (World::new(), World::new(), Arc::new(Mutex::new(String::new())));
    let (folder, noted) = (service.path(""), asked.clone());
    let server = Server::new(move |request| {
        *noted.lock().unwrap() += &format!("{} ", request.url());
        std::fs::read(folder.join(&request.url()[1..]))
            .map_or(reply(503, &[], ""), |bytes| reply(200, &[], bytes))
    });
    world.set("SANDCAST_OSV_URL", &server.url(""));
    image(&world, "image", "3.0.9-1");
    let audit = |flags: &str| {
        (world.run(&format!("audit oci:image --json {flags}")), std::mem::take(&mut *asked.lock().unwrap()))
    };
    audit("").0.exits(3).prints("cannot fetch");

    let mut bad = advisory("DEB-0", "Debian:12", "bash", "");
    bad["affected"][0]["ranges"] = "none".into();
    let mut records = vec![bad, advisory("DEB-1", "Debian:12", "bash", "")];
    publish(&service, ".", &records);
    assert_eq!(ids(&audit("").0.exits(0).prints("Debian/DEB-0.json cannot be read")), ["DEB-1"]);
    assert_eq!(audit("").1, "");

    records[1]["withdrawn"] = records[1]["modified"].clone();
    records.push(advisory("DEB-2", "Debian:12", "openssl", ""));
    publish(&service, ".", &records);
    let (run, paths) = audit("--refresh");
    assert!(
        ids(&run) == ["DEB-2"] && paths.contains("/Debian/DEB-2.json") && !paths.contains("all.zip"),
        "{paths}"
    );

    service.sh("echo nonsense > Debian/modified_id.csv && truncate -s 100 Debian/all.zip");
    assert_eq!(ids(&audit("--refresh").0.exits(0).prints("the copy from before is used")), ["DEB-2"]);
}

fn the_exposed_runs_are_listed() {
    let (world, registry) = (World::new(), Registry::start());
    for version in ["3.0.9-1", "3.0.17-1"] {
        image(&world, version, version);
        let tag = format!("{}/demo:{version}", registry.host);
        world.run(&format!("copy oci:{version} {tag}")).exits(0);
        world.write("run.json", json!({ "id": version, "image": tag }).to_string());
        world.run("records add run.json").exits(0);
    }
    publish(
        &world,
        "db",
        &[
            advisory("DEB-1", "Debian:12", "openssl", "3.0.17-1~deb12u1"),
            advisory("U-2", "Ubuntu:24.04:LTS", "openssl", ""),
        ],
    );
    let listed = |flags: &str| {
        Vec::from_iter(
            items(&world.run(&format!("records list --json --db db {flags}")).exits(0).json()["records"])
                .iter()
                .map(|record| text(&record["id"]).to_owned()),
        )
        .join(" ")
    };
    let filters = [
        "--advisory DEB-1",
        "--advisory cve-0000-1",
        "--advisory U-2",
        "--package openssl",
        "--package 'openssl<3.0.17'",
        "--package 'libssl3>=3.0.10'",
        "--package 'some.tool<1'",
    ];
    assert_eq!(
        filters.map(listed),
        ["3.0.9-1", "3.0.9-1", "", "3.0.17-1 3.0.9-1", "3.0.9-1", "3.0.17-1", "3.0.17-1 3.0.9-1"]
    );
    world.run("records list --db db --advisory DEB-9").exits(2).tells("no advisory");
}

fn a_release_passes_the_gate_and_is_signed() {
    let registry = Registry::start();
    let package = json!({ "path": "/lib/node_modules/left/package.json", "text": r#"{ "name": "left", "version": "1.0.0" }"# });
    let mut world =
        checkout(&registry.host, &[("sandbox", json!({ "from": busybox(), "files": [package] }))]);
    world.set("COSIGN_PASSWORD", "open sesame");
    world.sh("cd .. && for name in cosign other third; do cosign generate-key-pair --output-key-prefix $name; done");
    publish(&world, "../db", &[advisory("JS-1", "npm", "left", "1.0.1")]);
    let settings = world.read("deploy/images.toml");
    let release = |version: &str, until: &str, flags: &str| {
        world.write("deploy/images.toml", format!("{settings}[audit]\naccept = [{{ id = 'CVE-0000-1', reason = 'never called', until = {until} }}]"));
        commit(&world, version);
        world.run(&format!("images --db ../db --json {flags}"))
    };
    release("1.0.0", "'soon'", "").exits(2).prints("a reason and a last day");
    release("1.0.0", "2020-01-01", "").exits(1).prints("left 1.0.0 has JS-1").prints("ended on 2020-01-01");
    assert_eq!(world.sh(&format!("crane catalog {}", registry.host)), "");
    let signed = release("1.0.0", "'2999-01-01'", "--sign ../cosign.key").exits(0).json()["images"][0].take();
    let (tag, old_cosign) = (text(&signed["target"]), fetched("cosign2/bin/cosign").display().to_string());
    let vex = format!(
        "crane manifest {0}@$(crane manifest {0}:{1} | grep -o 'sha256:[0-9a-f]*[^{{]*openvex' | cut -c-71) | grep -o 'sha256:[0-9a-f]*' | sed -n 2p | xargs -I% crane blob {0}@%",
        tag.trim_end_matches(":1.0.0"),
        text(&signed["digest"]).replace(':', "-")
    );
    assert!(world.sh(&vex).contains(r#""impact_statement": "never called""#));
    // With this bundle there, cosign 3 no longer looks under the `.sig` tag.
    let digest = text(&signed["digest"]);
    world.sh(&format!(
        "cosign sign --use-signing-config=false --yes --key ../third.key --tlog-upload=false {tag}@{digest}"
    ));
    for (algorithm, named) in [
        ("RSA", "an RSA key"),
        ("ED25519", "an Ed25519 key"),
        ("EC -pkeyopt ec_paramgen_curve:P-384", "a key on the curve P-384"),
    ] {
        world.sh(&format!(
            "cd .. && rm -f odd.* && openssl genpkey -algorithm {algorithm} -out odd.pem && cosign import-key-pair -k odd.pem -o odd"
        ));
        world.run("images --db ../db --sign ../odd.key").exits(2).tells(named).tells("not supported");
        let site = operator(&registry.host, &registry.host, "classes = ['sandbox']\ntrust = 'odd.pub'");
        site.write("odd.pub", world.read("../odd.pub"));
        site.run("plan --profile profile.toml").exits(2).tells(named);
    }
    for cosign in ["cosign", &old_cosign] {
        world.sh(&format!("{cosign} verify --key ../cosign.pub --insecure-ignore-tlog {tag} && ! {cosign} verify --key ../other.pub --insecure-ignore-tlog {tag}"));
    }

    let site = |version: &str, key: &str| {
        let site = operator(
            &registry.host,
            &format!("{}/{key}", registry.host),
            "classes = ['sandbox']\ntrust = 'key.pub'\nimages = { overlay = 'overlay.json' }",
        );
        site.edit("profile.toml", "1.0.0", version);
        site.write("key.pub", world.read(&format!("../{key}.pub")));
        site.write("overlay.json", r#"{ "files": [{ "path": "/b", "text": "b" }] }"#);
        site
    };
    let refuses = |site: &World| {
        drop(site.run("images --profile profile.toml").exits(1).tells("has no signature of key.pub"))
    };
    refuses(&site("1.0.0", "other"));
    let trusting = site("1.0.0", "cosign");
    let derived =
        trusting.run("images --profile profile.toml --json").exits(0).json()["images"][1]["target"].take();
    let uses = |codes: [i32; 2]| {
        ["plan --profile profile.toml", "run sandbox --profile profile.toml -- cat /b"]
            .into_iter()
            .zip(codes)
            .for_each(|(command, code)| drop(trusting.run(command).exits(code)))
    };
    uses([0, 0]);
    world.sh(&format!(
        "docker save {} -o ../other.tar && crane push ../other.tar {}",
        busybox(),
        text(&derived)
    ));
    uses([1, 125]);

    for (version, sign) in
        [("2.0.0", format!("{old_cosign} sign")), ("3.0.0", "cosign sign --use-signing-config=false".into())]
    {
        world.render(
            "sandbox",
            &json!({ "from": busybox(), "files": [{ "path": "/version", "text": version }] }),
        );
        let digest = release(version, "'2999-01-01'", "").exits(0).prints("matches nothing").json()["images"]
            [0]["digest"]
            .take();
        let site = site(version, "cosign");
        refuses(&site);
        world.sh(&format!("{sign} --yes --key ../cosign.key --tlog-upload=false {tag}@{}", text(&digest)));
        site.run("images --profile profile.toml").exits(0);
        site.run("plan --profile profile.toml").exits(0);
    }
}

/// Follows the page, on a release in which the base, apt, pip and npm each bring a flaw.
fn from_an_advisory_to_a_signed_delta() {
    let (mirror, registry) = (Mirror::new(), Registry::start());
    let serve = |version: &str| {
        mirror.apt_source(
            &["inbase", "tool", "calm", "stuck"]
                .map(|name| mirror.deb(name, if name == "stuck" { "1" } else { version }, "")),
        );
        mirror.npm("left", &format!("{version}.0.0"), json!({}));
    };
    serve("1");
    mirror.wheel("program", "1.0", "Requires-Dist: helper\n");
    mirror.wheel("helper", "1.0", "");
    let sources = format!(
        "rm -f /etc/apt/sources.list.d/* && echo 'deb [trusted=yes] {} ./' > /etc/apt/sources.list",
        mirror.server.url("apt")
    );
    mirror.files.write("base/inbase.deb", mirror.deb("inbase", "1", ""));
    let dockerfile =
        format!("FROM {}\nCOPY inbase.deb /\nRUN dpkg -i /inbase.deb && {sources}\n", with_python());
    let base =
        images::build("sandcast-test/flawed:1", &dockerfile, &mirror.files.path("base").to_string_lossy());
    let env = json!({ "PIP_INDEX_URL": mirror.server.url("simple/"), "npm_config_registry": mirror.server.url("npm/") });
    let manifest = json!({ "from": base, "env": env, "apt": ["calm", "stuck", "tool=1"], "pip": ["program==1.0"], "npm": ["left@1.0.0"], "compression": 1 });
    let mut world = checkout(&registry.host, &[("sandbox", manifest)]);
    world.set("COSIGN_PASSWORD", "");
    world.set("SANDCAST_OSV_DB", "../db");
    publish(&world, "../db", &[]);
    world.run("lock --network host").exits(0);
    world.sh("cosign generate-key-pair && echo cosign.key > .git/info/exclude");
    commit(&world, "1.0.0");
    world.run("run sandbox --id exposed --network host -- true").exits(0);
    let full = world.run("images --network host --json").exits(0).json()["images"][0]["pushedBytes"]
        .as_u64()
        .unwrap();

    // `calm` gets a new version too, and the old one stays.
    let old = mirror.deb("calm", "1", "");
    serve("2");
    mirror.apt_source(&[
        old,
        mirror.deb("calm", "2", ""),
        mirror.deb("inbase", "2", ""),
        mirror.deb("tool", "2", ""),
        mirror.deb("stuck", "1", ""),
    ]);
    ["1.1", "2.0"].iter().for_each(|version| mirror.wheel("helper", version, ""));
    let mut mild = advisory("DEB-5", "Debian:12", "stuck", "2");
    mild["severity"] = json!([]);
    let debian = |id, name| advisory(id, "Debian:12", name, "2");
    publish(
        &world,
        "../db",
        &[
            debian("DEB-1", "inbase"),
            debian("DEB-2", "tool"),
            advisory("PY-3", "PyPI", "helper", "1.1"),
            advisory("JS-4", "npm", "left", "2.0.0"),
            mild,
        ],
    );
    let words = [
        ("CVE-2026-1", "CVE-0000-1"),
        ("--fix", "--fix --network host"),
        ("--delta", "--delta --network host --json > ../released.json"),
    ];
    let ran = crate::journeys::follow("advisory.md", &mut world, &words);
    ran.prints("exposed")
        .prints("pip program==1.0 (manifests/sandbox.json:")
        .tells("not fixed: stuck 1")
        .prints("1 flaw to act on");
    let released: Value = serde_json::from_str(&world.read("../released.json")).unwrap();
    assert!(released["images"][0]["pushedBytes"].as_u64().unwrap() * 100 < full * 3, "{released}");
    let run = world
        .run("run sandbox --network host -- sh -c 'inbase; tool; calm; left; python3 -c \"import helper\"'");
    assert_eq!(run.exits(0).stdout, "inbase 2\ntool 2\ncalm 1\n2.0.0\nhelper 1.1\n");
    world.sh(&format!(
        "cosign verify --key cosign.pub --insecure-ignore-tlog {}",
        text(&released["images"][0]["target"])
    ));

    // The base's package stays moved, and a pull request's summary would show what went.
    world.run("lock --network host --update inbase").exits(0).prints("0 moved").tells("nothing newer");
    world
        .run(&format!(
            "check-image --network host --against docker://{}/acme/acme-sandbox:1.0.0",
            registry.host
        ))
        .exits(0);
    assert!(
        world
            .read("../summary.md")
            .split("Added: none.")
            .nth(1)
            .is_some_and(|rest| rest.contains("Removed:") && rest.contains("helper"))
    );
}

fn a_record_that_is_listed_late_is_fetched() {
    let (mut world, service) = (World::new(), World::new());
    let folder = service.path("");
    let server =
        Server::new(move |request| reply(200, &[], std::fs::read(folder.join(&request.url()[1..])).unwrap()));
    world.set("SANDCAST_OSV_URL", &server.url(""));
    image(&world, "image", "3.0.9-1");
    let changed_at = |id: &str, time: &str| {
        let mut record = advisory(id, "Debian:12", "bash", "");
        record["modified"] = format!("2026-01-01T{time}:00Z").into();
        record
    };
    publish(&service, ".", &[changed_at("DEB-1", "10:14")]);
    world.run("audit oci:image").exits(0);

    publish(&service, ".", &[changed_at("DEB-2", "10:07"), changed_at("DEB-1", "10:14")]);

    assert_eq!(ids(&world.run("audit oci:image --json --refresh")), ["DEB-1", "DEB-2"]);
}

fn a_kernels_flaw_counts_only_for_a_kernel() {
    let world = World::new();
    publish(&world, "db", &[advisory("DEB-1", "Debian:12", "linux", "9")]);
    for (package, flaws) in
        [("linux-libc-dev", 0), ("linux-perf", 0), ("linux-image-6.1.0-9-amd64-unsigned", 1)]
    {
        let status = format!("Package: {package}\nSource: linux\nVersion: 6.1\nArchitecture: amd64\n");
        debian_image(&world, package, &status);

        assert_eq!(ids(&world.run(&format!("audit oci:{package} --db db --json"))).len(), flaws, "{package}");
    }
}

fn a_streamed_archive_is_held_to_the_limit_on_expansion() {
    let world = World::new();
    image(&world, "image", "3.0.9-1");
    publish(&world, "db", &[]);
    let mut archive = zip::ZipWriter::new_stream(Vec::new());
    archive.start_file("DEB-1.json", zip::write::SimpleFileOptions::default()).unwrap();
    archive.write_all(advisory("DEB-1", "Debian:12", "bash", "").to_string().as_bytes()).unwrap();
    let mut bytes = archive.finish().unwrap().into_inner();
    // The member's entry in the directory now says that it unpacks to 2 GB.
    let entry = bytes.windows(4).rposition(|magic| magic == b"PK\x01\x02").unwrap();
    bytes[entry + 24..entry + 28].copy_from_slice(&2_000_000_000_u32.to_le_bytes());
    world.write("db/Debian/all.zip", bytes);

    world.run("audit oci:image --db db").exits(2).tells("past the limit");
}
