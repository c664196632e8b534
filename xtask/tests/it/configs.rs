//! `init`, and the overlay hash that names what it deploys.

use serde_json::json;

use crate::support::release::operator;
use crate::support::servers::{Daemon, free_port, wait_until};
use crate::support::{Run, World, fetched, sha256};

crate::tests! {
    a_class_that_names_hosts_gets_no_egress_on_kubernetes "",
    the_overlay_hash_never_changes "",
    a_template_keeps_its_comments "",
    build_mode_names_the_dockerfile "git check-jsonschema schemas",
    kubernetes_accepts_the_config "etcd kube-apiserver kubectl openssl schemas",
}

fn offline_operator(more: &str) -> World {
    operator("registry.invalid", "registry.invalid/team", &format!("classes = ['sandbox']\n{more}"))
}

fn the_overlay_hash_never_changes() {
    let (a, b) = (sha256("a"), sha256("b"));
    let files = format!(
        r#"{{"files":[{{"content":"{a}","path":"/a","source":"d/a"}},{{"content":{{"a":"{a}","l":"->a","s/b":"x{b}"}},"path":"/d","source":"d"}}]}}"#
    );
    for (name, overlay, canonical) in [
        (
            "o.json",
            "{ \"$schema\": \"x\", // why\r\n \"apt\": [\"poppler-utils\",] }",
            r#"{"apt":["poppler-utils"]}"#,
        ),
        ("o.toml", "apt = ['poppler-utils']", r#"{"apt":["poppler-utils"]}"#),
        (
            "o.json",
            r#"{ "npm": [{ "scripts": false, "package": "a@1.0.0" }], "env": { "b": "\u00e9\"", "B": "" }, "apt": [] }"#,
            r#"{"apt":[],"env":{"B":"","b":"é\""},"npm":[{"package":"a@1.0.0","scripts":false}]}"#,
        ),
        (
            "o.json",
            r#"{ "apt": ["a", "z"], "env": { "A": "1" }, "include": ["group.toml"] }"#,
            r#"{"apt":["z","a","z"],"env":{"A":"1","Z":"2"}}"#,
        ),
        (
            "o.json",
            r#"{ "include": ["path.json"], "env": { "PATH": { "prepend": "/b" } } }"#,
            r#"{"env":{"PATH":{"prepend":"/b:/a"}}}"#,
        ),
        (
            "o.json",
            r#"{ "files": [{ "source": "d/a", "path": "/a" }, { "source": "d", "path": "/d" }] }"#,
            &files,
        ),
    ] {
        let world = offline_operator(&format!("images = {{ overlay = {{ sandbox = 'own/{name}' }} }}"));
        world.sh("mkdir -p own/d/s own/d/empty && cd own/d && printf a > a && printf b > s/b && chmod +x s/b && ln -s a l");
        world.write("own/path.json", r#"{ "env": { "PATH": { "prepend": "/a" } } }"#);
        world.write("own/group.toml", "apt = ['z']\nenv = { Z = '2' }");
        world.write(&format!("own/{name}"), overlay);
        world.run("init --profile profile.toml").exits(0);
        let image = format!("\"registry.invalid/team/acme-sandbox:1.0.0-{:.6}\"", sha256(canonical));
        for config in [
            "deploy/sandbox/wrangler.jsonc",
            "deploy/sandbox/kubernetes.yaml",
            ".devcontainer/sandbox/devcontainer.json",
        ] {
            assert!(world.read(config).contains(&image), "{overlay} in {config}");
        }
    }
}

fn a_template_keeps_its_comments() {
    let world = offline_operator("targets = ['wrangler']");
    world.write("deploy/sandbox/wrangler.template.jsonc", "\u{feff}{\r\n  // mine\r\n  \"containers\": [{ \"image\": \"x\" /* set by init */ }],\r\n  \"vars\": { \"A\": \"1\" },\r\n}");
    world.run("init --profile profile.toml").exits(0);
    let config = world.read("deploy/sandbox/wrangler.jsonc");
    for kept in [
        "// mine",
        "acme-sandbox:1.0.0\" /* set by init */",
        r#""A": "1""#,
        r#""IMAGE_TAG": "registry.invalid/team/acme-sandbox:1.0.0""#,
    ] {
        assert!(config.contains(kept), "{config}");
    }
    assert!(!world.path("deploy/sandbox/worker.js").exists());
    world.run("-C deploy init --profile ../profile.toml --check").exits(0);
    world.edit("deploy/sandbox/wrangler.jsonc", "mine", "edited");
    world
        .run("-C deploy init --profile ../profile.toml --check")
        .exits(1)
        .tells("-  // edited")
        .tells("run `sandcast init --profile ../profile.toml`");
    world.edit("profile.toml", "'wrangler'", "'kubernetes'");
    world.run("init --profile profile.toml").exits(0).tells("wrangler.jsonc is for a target that");
}

fn build_mode_names_the_dockerfile() {
    let world = World::with_class(&json!({ "from": "debian:12" }));
    world.write("deploy/images.toml", "name = 'acme'\nversion = '1.0.0'");
    world.write("profile.json", r#"{ "images": "build" }"#);
    world.run("init --profile profile.json").exits(0);
    assert!(world.read("deploy/demo/wrangler.jsonc").contains(r#""image": "./Dockerfile""#));
    assert_eq!(
        world.sh("git init -q && git ls-files -o --exclude-standard deploy/demo .devcontainer"),
        ".devcontainer/demo/devcontainer.json\ndeploy/demo/Dockerfile"
    );
    let schema = fetched("schemas").join("devcontainer/devContainer.base.schema.json");
    world.sh(&format!("grep -v ^// .devcontainer/demo/devcontainer.json > d.json && check-jsonschema --schemafile '{}' d.json", schema.display()));
    world.run("images --profile profile.json").exits(0).prints("nothing to do");
    world.run("plan --profile profile.json").exits(0).prints("may go ahead");
    world.write("deploy/demo/wrangler.template.jsonc", "{}");
    world.run("plan --profile profile.json").exits(0).tells("has no `containers` entry");

    world.edit("manifests/demo.json", "12", "13");
    world.run("init --profile profile.json").exits(1).tells("sandcast render demo");
    world.run("plan --profile profile.json").exits(1).tells("drift");
}

fn kubernetes_accepts_the_config() {
    let world = offline_operator("targets = ['kubernetes']");
    world.run("init --profile profile.toml").exits(0);
    let [store, peer, api] = [(); 3].map(|()| free_port());
    world.sh("openssl genrsa -out key.pem 2048 && echo 'token,admin,1,system:masters' > tokens.csv");
    let urls = format!(
        "--listen-client-urls http://127.0.0.1:{store} --advertise-client-urls http://127.0.0.1:{store} --listen-peer-urls http://127.0.0.1:{peer}"
    );
    let _etcd = Daemon::listening(&world.command("etcd", &format!("--data-dir etcd {urls}")), store);
    let flags = format!(
        "--etcd-servers http://127.0.0.1:{store} --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {api} --cert-dir certs \
         --token-auth-file tokens.csv --endpoint-reconciler-type none --service-account-issuer https://localhost \
         --service-account-key-file key.pem --service-account-signing-key-file key.pem"
    );
    let _server = Daemon::listening(&world.command("kube-apiserver", &flags), api);
    let flags = format!(
        "--server https://127.0.0.1:{api} --certificate-authority certs/apiserver.crt --token token --cache-dir cache"
    );
    let kubectl = |arguments: &str| Run::of(&world.command("kubectl", &format!("{flags} {arguments}")));
    wait_until("the server is ready", || kubectl("get namespace default").code == 0);

    // Conversion would need the project's own webhook.
    world.sh(&format!("mkdir kinds && cd '{}' && for kind in extensions.*; do awk '/^ ? ?[a-z]/ {{ skip = /^  conversion:/ }} !skip' $kind > \"$OLDPWD/kinds/$kind\"; done", fetched("schemas").join("agent-sandbox").display()));
    kubectl("apply --server-side -f kinds").exits(0);
    wait_until("the kinds are served", || {
        kubectl("get sandboxtemplates,sandboxwarmpools,sandboxclaims").code == 0
    });
    kubectl("apply --validate=strict -f deploy/sandbox/kubernetes.yaml").exits(0);
    kubectl("get sandboxtemplate acme-sandbox -o yaml")
        .prints("image: registry.invalid/team/acme-sandbox:1.0.0");
    world.edit("deploy/sandbox/kubernetes.yaml", "runtimeClassName", "runtimeClasName");
    kubectl("apply --validate=strict -f deploy/sandbox/kubernetes.yaml").exits(1);
}

fn a_class_that_names_hosts_gets_no_egress_on_kubernetes() {
    for (run, is_closed) in
        [("allow = ['a.test']", true), ("secrets = ['KEY@a.test']", true), ("cpus = 1", false)]
    {
        let world = operator(
            "registry.invalid",
            "registry.invalid/team",
            &format!("targets = ['kubernetes']\n[classes.sandbox.run]\n{run}"),
        );

        let init = world.run("init --profile profile.toml").exits(0);

        let config = world.read("deploy/sandbox/kubernetes.yaml");
        assert_eq!(config.contains("egress: []"), is_closed, "{config}");
        assert_eq!(config.contains("0.0.0.0/0"), !is_closed, "{config}");
        if is_closed {
            init.tells("lets nothing out");
        }
    }
}
