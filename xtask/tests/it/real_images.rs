//! Images and bases as they are found in the wild, and what scanners make of the statements about them.

use serde_json::json;

use crate::support::images::{Layout, busybox, dpkg_layer, gzip, with_python};
use crate::support::packages::Mirror;
use crate::support::servers::Registry;
use crate::support::{Run, World, find, images, text};

crate::tests! {
    packages_are_found_in_every_layout "",
    a_layer_is_read_once "",
    limits_refuse_by_name_and_only_what_they_must "",
    line_ends_are_named_and_kept "git",
    scanners_see_the_system_and_the_sources "trivy grype",
    a_base_with_its_own_user_yarn_and_python "docker apt-get node22 python3",
    a_base_of_another_platform_is_refused "docker busybox docker-registry",
    an_imported_copy_into_a_folder_keeps_its_name "docker busybox",
}

/// A layer whose entries are each a path, and a text or, after `->` or `=>`, the target of a soft or a hard link.
fn layer(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        match content.split_at_checked(2) {
            Some((arrow @ ("->" | "=>"), target)) => {
                header.set_entry_type(if arrow == "->" {
                    tar::EntryType::Symlink
                } else {
                    tar::EntryType::Link
                });
                archive.append_link(&mut header, path, target).unwrap();
            }
            _ => {
                header.set_size(content.len() as u64);
                archive.append_data(&mut header, path, content.as_bytes()).unwrap();
            }
        }
    }
    archive.into_inner().unwrap()
}

fn inspect(world: &World, layers: &[Vec<u8>]) -> Run {
    let layout = Layout(world, "image");
    layout.finish(layout.image("amd64", layers, json!({}), |tar| zstd::encode_all(tar, 1).unwrap()));
    world.run("inspect oci:image --json")
}

fn packages_are_found_in_every_layout() {
    let (status, npm) = (
        "Package: demo\nVersion: 1.2.3\nArchitecture: all\n",
        r#"{ "name": "demo", "version": "1.2.3", "license": "MIT" }"#,
    );
    let metadata = "Name: demo\nVersion: 1.2.3\nLicense: Copyright (c) 2020 The Authors\nClassifier: License :: OSI Approved :: MIT License\n";
    let in_store = |path: &str, link: &str| {
        layer(&[(path, npm), ("srv/node_modules/.pnpm/demo@1.2.3/node_modules/demo/package.json", link)])
    };
    let mut unpadded = layer(&[("var/lib/dpkg/status", status)]);
    unpadded.truncate(512 + status.len());
    for (layer, wanted) in [
        (in_store("store/v10/files/ab/cdef", "=>store/v10/files/ab/cdef"), "npm MIT"),
        (in_store("cache/demo@1.2.3/package.json", "=>cache/demo@1.2.3/package.json"), "npm MIT"),
        (in_store("store/ab/cdef", "->/store/ab/cdef"), "npm MIT"),
        (
            layer(&[
                ("usr/share/dpkg/database/status", status),
                ("var/lib/dpkg", "->../../usr/share/dpkg/database"),
            ]),
            "apt ",
        ),
        (unpadded, "apt "),
        (layer(&[("opt/conda/conda-meta/demo-1.2.3-h0_0.json", npm)]), "conda MIT"),
        (layer(&[("lib/site-packages/demo-1.2.3.dist-info/METADATA", metadata)]), "pip MIT License"),
    ] {
        let listed = inspect(&World::new(), &[layer]).exits(0).json();
        let package = find(&listed["packages"], "name", "demo");
        assert_eq!(
            format!("{} {}", text(&package["kind"]), package["license"].as_str().unwrap_or_default()),
            wanted
        );
    }
    for (path, content) in [
        ("var/lib/chisel/manifest.wall", "a"),
        ("a/conda-meta/b.json", "{"),
        ("site-packages/a.dist-info/METADATA", "->/gone"),
    ] {
        inspect(&World::new(), &[layer(&[(path, content)])])
            .exits(1)
            .prints("unreadable-database")
            .prints(path);
    }
}

fn a_layer_is_read_once() {
    let (world, base) = (World::new(), dpkg_layer(&["a=1"]));
    inspect(&world, std::slice::from_ref(&base)).exits(0);
    let layout = Layout(&world, "more");
    let spoil_base =
        |tar: &[u8]| if tar == dpkg_layer(&["a=1"]) { b"never read".to_vec() } else { gzip(tar) };
    layout.finish(layout.image("amd64", &[base.clone(), layer(&[("b", "b")]), base], json!({}), spoil_base));
    assert_eq!(world.run("inspect oci:more --json").exits(0).json()["packages"][0]["name"], "a");
}

fn limits_refuse_by_name_and_only_what_they_must() {
    let world = World::new();
    inspect(&world, &[layer(&[(&format!("deep/{}", "a/".repeat(2100)), "")])])
        .exits(2)
        .prints("the path /deep/a/")
        .prints("in the layer sha256:");

    let description = format!("Description: {}\n", "word ".repeat(150));
    let status = |version: usize| {
        (0..5000)
            .map(|index| format!("Package: p{index}\nVersion: {version}\n{description}\n"))
            .collect::<String>()
    };
    let rewritten: Vec<_> =
        (0..120).map(|version| layer(&[("var/lib/dpkg/status", &status(version))])).collect();
    assert_eq!(inspect(&world, &rewritten).exits(0).json()["packages"][0]["version"], "119");

    let many: String = (0..50_001).map(|index| format!("Package: p{index}\nVersion: 1\n\n")).collect();
    inspect(&world, &[layer(&[("var/lib/dpkg/status", &many)])]).exits(0);
    world.run("sbom oci:image").exits(2).tells("up to 50000");

    let layout = Layout(&world, "bomb");
    layout.finish(layout.image("amd64", &[Vec::new()], json!({}), |_| {
        zstd::encode_all(&vec![0; 1 << 26][..], 1).unwrap().repeat(300)
    }));
    world.run("inspect oci:bomb").exits(2).tells("times its size");

    world.write("zeros.json", format!("[{}0]", "0,".repeat(3_000_000)));
    for command in ["diff zeros.json zeros.json", "records add zeros.json"] {
        world.run(command).exits(2).tells("more than 2000000 values");
    }
    world.write("Dockerfile", format!("FROM node:22\nARG V=1.2.3\nRUN npm i -g demo@${{V%.*}} other@${{V##*-}}\nRUN {{ curl https://example.com/a; {} }} | sh\n", "true; ".repeat(19)));
    assert_eq!(world.run("pins --json").exits(1).findings(), ["3:floating-npm", "4:unchecked-download"]);
}

fn line_ends_are_named_and_kept() {
    let world = World::new();
    world.run("new demo --from debian:12").exits(0);
    world.write("deploy/demo/tool", "#!/bin/sh\ntrue\n");
    world.write("site/notes", "a\n");
    world.write("site/overlay.json", r#"{ "files": [{ "source": "notes", "path": "/notes" }] }"#);
    world.render(
        "demo",
        &json!({ "from": "debian:12", "files": [{ "source": "tool", "path": "/bin/tool" }] }),
    );
    let clone = |name: &str| {
        world.sh(&format!("git init -q && git add -A && git -c user.name=sandcast -c user.email=test@localhost commit -qm {name} && git clone -qc core.autocrlf=true . ../{name}"))
    };
    clone("kept");
    world.run("-C ../kept check").exits(0);
    world.run("-C ../kept add site/overlay.json apt jq").exits(2).tells("git's `autocrlf` gave it");
    world.sh("rm .gitattributes");
    clone("converted");
    world.run("-C ../converted check").exits(1).tells("tool cannot run").tells("git's `autocrlf` gave it");

    for (name, text) in [
        ("a.json", "{\r\n  \"apt\": [\n    \"git\"\r\n  ],\n  \"checks\": []\n}"),
        ("b.json", "{\n  \"apt\": [\r\n    \"git\"\n  ],\r\n  \"checks\": []\r\n}\r\n"),
        ("c.toml", "# note\r\napt = [\n  \"git\",\r\n]"),
    ] {
        world.write(name, text);
        ["add", "remove"].iter().for_each(|verb| drop(world.run(&format!("{verb} {name} apt jq")).exits(0)));
        assert_eq!(world.read(name), text);
    }
}

/// Neither scanner's data can be reached, so this goes as far as what each would look up.
fn scanners_see_the_system_and_the_sources() {
    let world = World::new();
    let status = "Package: libssl3\nSource: openssl (1:3.0.15-1)\nVersion: 3.0.15-1+b1\nArchitecture: amd64\n\nPackage: bash\nVersion: 5.2-2\nArchitecture: amd64\n";
    inspect(
        &world,
        &[layer(&[("var/lib/dpkg/status", status), ("etc/os-release", "ID=debian\nVERSION_ID=12\n")])],
    )
    .exits(0);
    for format in ["cyclonedx", "spdx"] {
        let sbom = world
            .run(&format!("sbom oci:image --format {format}"))
            .exits(0)
            .prints("upstream=openssl%401:3.0.15-1");
        world.write("sbom.json", sbom.stdout);
        let report = world.sh("trivy sbom --quiet --cache-dir cache --offline-scan --skip-version-check --disable-telemetry --scanners license --list-all-pkgs --format json sbom.json");
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        assert_eq!(report["Metadata"]["OS"], json!({ "Family": "debian", "Name": "12" }), "{report}");
        let package = find(&find(&report["Results"], "Class", "os-pkgs")["Packages"], "Name", "libssl3");
        assert_eq!(
            json!([package["SrcName"], package["SrcEpoch"], package["SrcVersion"], package["SrcRelease"]]),
            json!(["openssl", 1, "3.0.15", "1"])
        );
    }
}

/// As the Node images and Cloudflare's `-python` image are laid out, in one stand-in.
fn a_base_with_its_own_user_yarn_and_python() {
    let (mirror, world) = (Mirror::new(), World::new());
    mirror.npm("yarn", "1.22.22", json!({}));
    for (version, python) in [("1.0", ">=3"), ("2.0", ">=3.11"), ("3.0", ">=3.12")] {
        mirror.files.write(
            &format!("wheel/tool-{version}/tool-{version}.dist-info/entry_points.txt"),
            "[console_scripts]\ntool = sys:exit\n",
        );
        mirror.wheel("tool", version, &format!("Requires-Python: {python}\n"));
    }
    mirror.files.sh("sed -i -e \"/tool-2/s/<a/<a data-requires-python='\\&gt;=3.11'/\" -e \"/tool-3/s/<a/<a data-requires-python='\\&gt;=3.12'/\" simple/tool/index");
    let setup = "useradd --uid 1000 --create-home node && mkdir /opt/yarn && touch /opt/yarn/yarn && ln -s /opt/yarn/yarn /usr/local/bin/ \
        && python3 -m venv --system-site-packages --without-pip /usr/local/python \
        && printf '#!/bin/sh\\nexec /usr/local/python/bin/python3 \"$@\"\\n' > /usr/local/bin/python3 && chmod +x /usr/local/bin/python3";
    mirror.files.sh("mkdir context && cp simple/tool/tool-1.0-* context");
    let dockerfile = format!(
        "FROM {}\nCOPY . /old\nRUN {setup} && /usr/local/bin/python3 -m pip install --no-index /old/*\n",
        with_python()
    );
    let base =
        images::build("sandcast-test/traits:1", &dockerfile, &mirror.files.path("context").to_string_lossy());
    let env = json!({ "PIP_INDEX_URL": mirror.server.url("simple/"), "npm_config_registry": mirror.server.url("npm/") });
    world.render("demo", &json!({ "from": base, "env": env, "npm": ["yarn@1.22.22"], "users": [{ "name": "agent", "uid": 1000 }] }));
    world.run("add demo pip tool --python 3.9").exits(0).prints("tool==1.0");
    world.run("add demo pip tool").exits(0).prints("tool==2.0");
    for prepare in ["render", "lock --network host"] {
        world.run(prepare).exits(0);
        let run = world.run("run demo --network host --user agent -- sh -ec 'id -u; yarn; tool; stat -c %U /home/node; cd /usr/local/python/lib/*/*; echo tool-*'");
        assert_eq!(run.exits(0).stdout, "1000\n1.22.22\nnode\ntool-2.0.dist-info\n");
    }
}

fn a_base_of_another_platform_is_refused() {
    let other = if cfg!(target_arch = "aarch64") { "linux/amd64" } else { "linux/arm64" };
    let registry = Registry::start();
    let (world, base) = (World::new(), format!("{}/base:1", registry.host));
    world.run(&format!("copy docker-daemon:{} {base}", busybox())).exits(0);
    world.render("demo", &json!({ "from": base, "platform": other }));
    assert_ne!(world.run("check-image").tells(other).code, 0);
    world.sh(&format!("docker rmi {base} || true"));
}

fn an_imported_copy_into_a_folder_keeps_its_name() {
    let world = World::new();
    world.write("context/a.txt", "a");
    let steps = "COPY a.txt /root\nRUN for name in conf; do mkdir -p /srv/$name /etc/apt/$name.d; done\nCOPY a.txt /srv/conf\nCOPY a.txt /etc/apt/conf.d\nCOPY a.txt /srv/b.txt\n";
    world.write("context/Dockerfile", format!("FROM {}\n{steps}", busybox()));
    world.run("import context/Dockerfile --class demo").exits(0);
    let original = images::build(
        "sandcast-test/copied:1",
        &world.read("context/Dockerfile"),
        &world.path("context").to_string_lossy(),
    );
    let listing = "find /root /srv /etc/apt /imported* 2> /dev/null | sort";
    assert_eq!(
        world.run(&format!("run demo -- sh -c '{listing}'")).exits(0).stdout.trim_end(),
        world.inside(original, listing)
    );
}
