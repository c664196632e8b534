//! Build secrets, with real apt, pip, npm and curl against a server that asks for a login.

use sandcast_core::manifest::kinds::conda;
use sandcast_core::oci::Platform;
use serde_json::json;

use crate::support::images::{busybox, with_node, with_python};
use crate::support::packages::Mirror;
use crate::support::{World, sha256, text};

crate::tests! {
    every_installer_logs_in_and_nothing_keeps_the_login "docker buildx apt-get gpg dpkg-scanpackages node22 python3",
    a_step_that_keeps_a_secret_fails_the_build "docker buildx busybox",
    a_password_in_a_url_is_a_finding "",
    conda_and_vendor_log_in_too "docker buildx apt-get node22 micromamba bzip2 curl",
}

pub const LOGIN: &str = "team:a-private-password";
const PASSWORD: &str = "a-private-password";

fn every_installer_logs_in_and_nothing_keeps_the_login() {
    let (mirror, mut world) = (Mirror::private(LOGIN), World::new());
    let host = &mirror.server.host;
    mirror.wheel("own", "1.0", "");
    mirror.npm("cli", "1.0.0", json!({}));
    let source = mirror.apt_source(&[mirror.deb("tool", "1", "")]);
    let (url, _) = mirror.download("single", "#!/bin/sh\necho single\n");
    // As a Windows editor saves it.
    world.write("../pip.conf", format!("\u{feff}[global]\r\nindex-url = http://{LOGIN}@{host}/simple\r\n"));
    world.write("../apt.conf", format!("machine http://{host}/apt login team password {PASSWORD}\n"));
    world.write("../netrc", format!("machine 127.0.0.1\n  login team\n  password {PASSWORD}\n"));
    world.write("../npmrc", format!("//{host}/:_authToken=${{NPM_TOKEN}}\n"));
    world.set("NPM_TOKEN", PASSWORD);
    world.set(
        "PATH",
        &format!("{}:{}", crate::support::fetched("node/bin").display(), std::env::var("PATH").unwrap()),
    );
    let secrets = json!([
        { "name": "pip", "path": "/etc/pip.conf" },
        { "name": "apt", "path": "/etc/apt/auth.conf.d/own.conf" },
        { "name": "netrc", "path": "/root/.netrc" },
        { "name": "npmrc", "path": "/root/.npmrc" },
        { "name": "npm", "env": "NPM_TOKEN" },
    ]);
    let env = json!({ "npm_config_registry": mirror.server.url("npm") });
    world.render("demo", &json!({ "from": with_python(), "env": env, "aptSources": [source], "apt": ["tool"], "buildSecrets": secrets }));
    let given = "--build-secret pip=../pip.conf --build-secret apt=../apt.conf --build-secret netrc=../netrc --build-secret npmrc=../npmrc --build-secret npm";
    let mut said = String::new();
    let mut run = |arguments: &str| {
        let ran = world.run(&format!("{given} --verbose {arguments}")).exits(0);
        said += &format!("{}{}", ran.stdout, ran.stderr);
        ran
    };

    world.run(&format!("add demo binary {url}")).exits(3).tells("401");
    run(&format!("add demo binary {url}"));
    for kind in ["pip own --python 3.11", "npm cli"] {
        world.run(&format!("add demo {kind}")).exits(2).tells("is not asked without the build secret");
    }
    run("add demo pip own --python 3.11").prints("own==1.0");
    run("add demo npm cli").prints("cli@1.0.0");
    world.run("check-image").exits(2).tells("needs the build secret `pip`");
    run("lock --network host");
    let built = run("check-image --network host --json").json();

    let image = text(&built["images"][0]["image"]);
    assert_eq!(
        world.inside(image, "tool; single; cli; python3 -c 'import own'"),
        "tool 1\nsingle\n1.0.0\nown 1.0"
    );
    world.write("../said", said);
    world.sh(&format!(
        "docker history --no-trunc {image}-build >> ../said && ! grep -ra {PASSWORD} . ../said ../home"
    ));
}

fn a_step_that_keeps_a_secret_fails_the_build() {
    let mut world = World::new();
    world.write("../pip.conf", format!("[global]\nindex-url = https://{LOGIN}@index.test/simple\n"));
    world.set("token", "a-token-of-its-own");
    let build = |world: &World, steps: &[&str]| {
        let steps = Vec::from_iter(steps.iter().map(|run| json!({ "run": run })));
        let secrets =
            json!([{ "name": "pip", "path": "/etc/pip.conf" }, { "name": "token", "env": "TOKEN" }]);
        world.render("demo", &json!({ "from": busybox(), "buildSecrets": secrets, "steps": steps }));
        let ran = world.run("check-image --fresh --build-secret pip=../pip.conf --build-secret token");
        assert!(!ran.stderr.contains(PASSWORD) && !ran.stderr.contains("a-token-of-its-own"), "{ran:?}");
        ran
    };
    build(&world, &["cp /etc/pip.conf /kept", "rm /kept"]).exits(1).tells("left the secret `pip` in /kept");
    build(&world, &["cut -d: -f3 /etc/pip.conf | cut -d@ -f1 > /part"]).exits(1).tells("in /part");
    build(&world, &["true\nln -s $TOKEN /link"]).exits(1).tells("the secret `token`");
    assert_eq!(world.sh(&format!("docker images -q 'sandcast.local/demo:{}*'", world.fingerprint())), "");
    build(&world, &["cat /etc/pip.conf; echo $TOKEN; false"])
        .exits(3)
        .tells("***")
        .tells("manifests/demo.json:");
    build(&world, &["test -n \"$TOKEN\" && grep -q index /etc/pip.conf"]).exits(0);
    world.run("run demo -- sh -c 'test ! -e /etc/pip.conf -a -z \"$TOKEN\"'").exits(0);

    world.use_legacy_builder();
    build(&world, &["true"]).exits(3).tells("the legacy builder cannot");
}

fn a_password_in_a_url_is_a_finding() {
    let world = World::new();
    let manifest = |host: &str| json!({ "from": "debian:12", "env": { "PIP_INDEX_URL": format!("https://{LOGIN}@{host}/simple") } });
    world.render("demo", &manifest("index.test"));
    for command in ["check", "check-image"] {
        assert!(!world.run(command).exits(1).tells("secret-in-manifest").stderr.contains(PASSWORD));
    }
    world.render("demo", &manifest("localhost:8080"));
    world.run("check").exits(0).tells("note[secret-in-manifest]");
}

fn conda_and_vendor_log_in_too() {
    let (mirror, world) = (Mirror::private(LOGIN), World::new());
    let (installer, _) = conda::installer(&Platform::native().architecture).unwrap();
    let mut about = json!({ "name": "own", "version": "1.0.0", "build": "0", "build_number": 0, "depends": [], "noarch": "generic", "subdir": "noarch" });
    mirror.files.write("own/info/index.json", about.to_string());
    mirror.files.write("own/info/files", "bin/own\n");
    mirror.files.write("own/bin/own", "#!/bin/sh\necho own\n");
    let archive = "conda-forge/noarch/own-1.0.0-0.tar.bz2";
    mirror.files.sh(&format!(
        "curl -fsSL --create-dirs -o {installer} $(micromamba config list channel_alias --all | cut -d' ' -f2)/{installer}
        echo '{{}}' > $(dirname {installer})/repodata.json
        chmod +x own/bin/own && mkdir conda-forge/noarch && tar -C own -cjf {archive} info bin"
    ));
    let bytes = fs_err::read(mirror.files.path(archive)).unwrap();
    about["sha256"] = sha256(&bytes).into();
    about["size"] = bytes.len().into();
    mirror.files.write(
        "conda-forge/noarch/repodata.json",
        json!({ "packages": { "own-1.0.0-0.tar.bz2": about } }).to_string(),
    );
    world.write("../netrc", format!("machine 127.0.0.1 login team password {PASSWORD}\n"));
    world.render("demo", &json!({
        "from": with_node(), "env": { "CONDA_CHANNEL_ALIAS": format!("http://{}", mirror.server.host) }, "conda": ["own=1.0.0"],
        "buildSecrets": [{ "name": "netrc", "path": "/root/.netrc" }], "checks": ["own"], "compression": 0,
    }));

    for command in ["lock", "vendor"] {
        world.run(&format!("{command} --network host --build-secret netrc=../netrc")).exits(0);
    }

    drop(mirror);
    world.run("check-image --offline").exits(0).prints("conda own");
    world.sh(&format!("! grep -ra {PASSWORD} . ../home"));
}
