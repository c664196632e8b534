//! `conda`, `pipx` and `certificates`, and `verify` with each language's own tools.

use serde_json::json;

use crate::audit::{advisory, publish};
use crate::support::images::{debian, gzip, tar, with_python};
use crate::support::packages::Mirror;
use crate::support::servers::Server;
use crate::support::{World, fetched, find, items, repository, sha256, text};

crate::tests! {
    conda_chooses_for_any_machine_and_names_what_activation_would_set "docker apt-get buildx",
    slow_the_polyglot_class_works_in_every_language "docker apt-get buildx git python3 maven-repo",
    conda_and_pipx_are_locked_and_vendored "docker apt-get buildx node22 python3",
    a_companys_authority_is_trusted "docker apt-get buildx node22 python3 openssl gpg dpkg-scanpackages clients",
    verify_follows_the_locks_of_python_and_node "docker apt-get buildx node22 python3 git clients",
}

fn slow_the_polyglot_class_works_in_every_language() {
    let (world, manifest) =
        (World::new(), fs_err::read_to_string(repository().join("manifests/polyglot.json")).unwrap());
    assert!(manifest.lines().count() < 20);
    world.write(
        "manifests/polyglot.json",
        manifest
            .replace("docker.io/library/debian:12-slim\"", &format!("{}\", \"compression\": 0", debian())),
    );
    world.run("render").exits(0);
    let built = world.run("check-image --json").exits(0).json()["images"][0].take();
    let (image, node) = (text(&built["image"]), find(&built["packages"], "name", "nodejs"));
    assert_eq!([&node["kind"], &node["origin"]], ["conda", "declared"]);
    assert!(find(&built["entries"], "entry", "conda rust=1.96.0")["ownBytes"].as_u64() > Some(100_000_000));
    world.run("why polyglot libuv").exits(0).prints("nodejs");
    world.run("sbom polyglot").exits(0).prints("pkg:conda/nodejs@22.22.3");

    let programs = r#"
        id -un; node -e 'console.log("node")'
        printf 'package main\n// int one() { return 1; }\nimport "C"\nfunc main() { C.one(); println("go") }' > a.go && go build a.go && ./a 2>&1
        cargo new --quiet hello && cargo run --quiet --manifest-path hello/Cargo.toml
        echo 'class A { public static void main(String[] all) { System.out.println("java"); } }' > A.java && javac A.java && $JAVA_HOME/bin/java A
        command -v openssl; ! command -v micromamba"#;
    assert_eq!(world.inside(image, programs), "agent\nnode\ngo\nHello, world!\njava\n/usr/bin/openssl");

    let mirror = Mirror::new();
    let verify = |folder: &str, flags: &str| {
        world.run(&format!("verify {folder} --image {image} --network host --json {flags}"))
    };
    let in_folder = |folder: &str, script: &str| {
        world.sh(&format!(
            "docker run --rm --network host --user 0 -v $PWD/{folder}:/workspace {image} sh -ec '{script}'"
        ))
    };

    let archive = gzip(&tar(&[
        ("left-1.0.0/Cargo.toml", "[package]\nname = 'left'\nversion = '1.0.0'"),
        ("left-1.0.0/src/lib.rs", ""),
    ]));
    mirror.download("crates/left/1.0.0/download", &archive);
    mirror.files.write("index/config.json", json!({ "dl": mirror.server.url("crates") }).to_string());
    mirror.files.write(
        "index/le/ft/left",
        json!({ "name": "left", "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(&archive) })
            .to_string(),
    );
    world.write(
        "rust/.cargo/config.toml",
        format!(
            "source.crates-io.replace-with = 'own'\nsource.own.registry = 'sparse+{}'",
            mirror.server.url("index/")
        ),
    );
    world.write("rust/Cargo.toml", "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nleft = '1'\n");
    world.write("rust/src/lib.rs", "#[test] fn links() { use left as _; right::f(); }");
    let failed = verify("rust", "").exits(1);
    assert_eq!(
        (&failed.findings()[0][..], &failed.json()["undeclared"]),
        ("5:floating-dependency", &json!(["right"]))
    );
    in_folder("rust", "cargo fetch");
    world.edit("rust/src/lib.rs", "right::f();", "");
    assert_eq!(verify("rust", "").exits(0).json()["locks"], json!(["Cargo.lock"]));

    mirror.files.write("a.test/left@v1.0.0/left.go", "package left");
    mirror.files.write("go/a.test/left/@v/v1.0.0.mod", "module a.test/left\n");
    mirror.files.sh("python3 -c \"import zipfile; zipfile.ZipFile('go/a.test/left/@v/v1.0.0.zip', 'w').write('a.test/left@v1.0.0/left.go')\"; echo '{\"Version\":\"v1.0.0\"}' > go/a.test/left/@v/v1.0.0.info");
    world.write("go/go.mod", "module app\ngo 1.22\nrequire a.test/left v1.0.0\n");
    world.write(
        "go/app_test.go",
        "package app\nimport (\"testing\"; _ \"a.test/left\")\nfunc TestIt(*testing.T) {}",
    );
    let proxy = format!("GOPROXY={}", mirror.server.url("go"));
    assert_eq!(verify("go", "").exits(1).findings(), ["3:stale-lock"]);
    in_folder("go", &format!("{proxy} GONOSUMDB=a.test go mod tidy"));
    assert_eq!(verify("go", &format!("--env {proxy}")).exits(0).json()["installed"], 1);

    let (folder, server) = (
        fetched("maven/root/usr/share/maven-repo"),
        Server::of_folder(fetched("maven/root/usr/share/maven-repo")),
    );
    let plugins = ["compiler", "resources", "surefire"].map(|name| {
        let version = world.sh(&format!(
            "ls {}/org/apache/maven/plugins/maven-{name}-plugin | grep -v x | head -n1",
            folder.display()
        ));
        format!("<plugin><artifactId>maven-{name}-plugin</artifactId><version>{version}</version></plugin>")
    });
    let central = format!("<id>central</id><url>{}</url>", server.url(""));
    world.write("java/pom.xml", format!("<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>app</artifactId><version>1</version>
        <properties><maven.compiler.source>21</maven.compiler.source><maven.compiler.target>21</maven.compiler.target></properties>
        <dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency></dependencies>
        <repositories><repository>{central}</repository></repositories><pluginRepositories><pluginRepository>{central}</pluginRepository></pluginRepositories>
        <build><plugins>{}</plugins></build></project>", plugins.concat()));
    world.write(
        "java/src/test/java/AppTest.java",
        "public class AppTest { @org.junit.Test public void runs() {} }",
    );
    verify("java", "").exits(0).tells("Tests run: 1, Failures: 0");
    world.write("java/src/main/java/App.java", "import com.google.gson.Gson; class App {}");
    assert_eq!(verify("java", "").exits(1).json()["undeclared"], json!(["com.google.gson"]));
}

fn conda_and_pipx_are_locked_and_vendored() {
    let mirror = Mirror::new();
    for (tool, version) in [("first", "1.0.0"), ("second", "2.0.0")] {
        mirror.wheel("helper", version, "");
        mirror.program(tool, &format!("Requires-Dist: helper~={version}\n"));
    }
    let world = World::with_class(
        &json!({ "from": with_python(), "env": { "PIP_INDEX_URL": mirror.server.url("simple/") }, "pipx": ["first==1.0.0", "second==1.0.0"] }),
    );
    world.run("add demo conda jq=1.8 libgomp=14.2.0").exits(0).prints("jq=1.8.");
    world.run("lock demo --network host").exits(0).prints("oniguruma");
    // It stays as a dependency, though there are newer ones.
    world.run("remove demo conda libgomp").exits(0);
    world.run("lock demo --network host").exits(0).prints(": 0 moved");
    world.run("vendor --network host").exits(0);
    let built = world.run("check-image --network host --json").exits(0).json()["images"][0].take();
    let script = "first; second; jq -n 1+1; ! python3 -c 'import helper' 2> /dev/null";
    assert_eq!(world.inside(text(&built["image"]), script), "helper 1.0.0\nhelper 2.0.0\n2");
    assert_eq!(
        items(&built["packages"])
            .iter()
            .filter(|one| one["name"] == "helper" && one["kind"] == "pip")
            .count(),
        2
    );
    world.run("why demo helper").exits(0).prints("first -> helper").prints("second -> helper");

    world.run(&format!("reproduce demo --offline --against {}", text(&built["image"]))).exits(0);

    // Only the environment with the flawed version moves.
    mirror.wheel("helper", "2.0.1", "");
    let mut flaw = advisory("PY-1", "PyPI", "helper", "2.0.1");
    flaw["affected"][0]["ranges"][0]["events"][0]["introduced"] = "2".into();
    publish(&world, "../db", &[flaw]);
    world.run("audit demo --fix --db ../db --network host").exits(0).prints("2.0.1").prints("conda");
}

fn a_companys_authority_is_trusted() {
    let (mirror, world) = (Mirror::new(), World::new());
    let (_server, secure) = mirror.over_https();
    let mut source = mirror.apt_source(&[mirror.deb("tool", "1", "")]);
    source["source"] = format!("deb {secure}/apt ./").into();
    mirror.wheel("helper", "1.0.0", "");
    mirror.files.sh("mv simple/helper/index simple/helper/index.html && git init -q --bare repository && git -C repository update-server-info");
    let (_, sha256) = mirror.download("file", "a");
    // As Windows saves it: indented, with words before it, and joined to another with no line between.
    let other =
        world.sh("openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=other 2>/dev/null");
    let saved = format!("\u{feff}Our authorities\n{other}{}", mirror.files.read("tls.crt"));
    world.write("deploy/demo/ca.pem", saved.trim_end().replace('\n', "\r\n    "));
    world.render("demo", &json!({
        "from": with_python(), "certificates": ["ca.pem"], "env": { "PIP_INDEX_URL": format!("{secure}/simple/") },
        "aptSources": [source], "apt": ["tool"], "pip": ["helper==1.0.0"],
        "binaries": [{ "name": "file", "url": format!("{secure}/file"), "sha256": sha256 }],
        "steps": [{ "run": "mkdir -p /jdk/lib/security && touch /jdk/lib/security/cacerts" }],
        "checks": [format!("node -e 'fetch(\"{secure}/file\")'")],
    }));
    let built = world.run("check-image --network host --json").exits(0).json()["images"][0].take();

    // The clients of another machine, which bring authorities of their own.
    world.write("Get.java", format!("class Get {{ public static void main(String[] all) throws Exception {{ new java.net.URL(\"{secure}/file\").openStream(); }} }}"));
    let script = format!(
        "GIT_EXEC_PATH=/c/libexec/git-core /c/bin/git ls-remote {secure}/repository && /c/bin/java -Djavax.net.ssl.trustStore=/jdk/lib/security/jssecacerts -Djavax.net.ssl.trustStorePassword=changeit /w/Get.java"
    );
    world.sh(&format!(
        "docker run --rm --network host -v {}:/c:ro -v $PWD:/w --entrypoint sh {} -ec '{script}'",
        fetched("clients/prefix").display(),
        text(&built["image"])
    ));

    world.write("deploy/demo/ca.pem", mirror.files.read("tls.key"));
    world.run("check").exits(2).tells("holds a private key");
}

fn verify_follows_the_locks_of_python_and_node() {
    let mirror = Mirror::new();
    let manifest = json!({ "from": with_python(), "conda": ["pnpm=10.33.0", "yarn=1.22.22"], "pipx": ["poetry==2.5.1"], "compression": 0 });
    let world = World::with_class(&manifest);

    let image = world.run("check-image --json").exits(0).json()["images"][0]["image"].take();
    let (image, index) = (text(&image), mirror.server.url("simple/"));
    mirror.wheel("helper", "1.0.0", "");
    mirror.npm("left", "1.0.0", json!({}));
    let project =
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3.9'\ndependencies = ['helper>=1']\n";
    world.write("uv/pyproject.toml", format!("{project}[[tool.uv.index]]\nurl = '{index}'\ndefault = true"));
    world.write(
        "poetry/pyproject.toml",
        format!("{project}[[tool.poetry.source]]\nname = 'own'\nurl = '{index}'"),
    );
    for tool in ["pnpm", "yarn"] {
        world.write(&format!("{tool}/.npmrc"), format!("registry={}", mirror.server.url("npm/")));
        world.write(
            &format!("{tool}/package.json"),
            r#"{ "dependencies": { "left": "^1" }, "scripts": { "test": "left" } }"#,
        );
    }
    world.sh(&format!("docker run --rm --network host -v {}/bin/uv:/bin/uv -v $PWD:/w --entrypoint sh {image} -ec '
        cd /w/uv; uv lock; cd ../poetry; poetry lock; cd ../pnpm; pnpm install; cd ../yarn; yarn install --registry {}; rm -r ../*/node_modules'", fetched("clients").display(), mirror.server.url("npm/")));
    // Only an install that passes the lock over would take this.
    mirror.wheel("helper", "2.0.0", "");

    for (tool, lock, printed) in [
        ("uv", "uv.lock", "helper 1.0.0"),
        ("poetry", "poetry.lock", "helper 1.0.0"),
        ("pnpm", "pnpm-lock.yaml", "1.0.0"),
        ("yarn", "yarn.lock", "1.0.0"),
    ] {
        if printed.starts_with("helper") {
            world.write(
                &format!("{tool}/test_app.py"),
                "import helper, unittest\nclass Test(unittest.TestCase):\n  def test(self): pass\n",
            );
        }
        let verified = world
            .run(&format!("verify {tool} --image {image} --network host --json"))
            .exits(0)
            .tells(printed)
            .json();
        assert_eq!((&verified["locks"], &verified["installed"]), (&json!([lock]), &json!(1)));
    }
    world.edit("pnpm/package.json", "^1", "^2");
    assert_eq!(
        world.run(&format!("verify pnpm --image {image} --network host --json")).exits(1).findings(),
        ["null:stale-lock"]
    );
}

fn conda_chooses_for_any_machine_and_names_what_activation_would_set() {
    let conda = ["proj=6.3.1", "nodejs=22.12.0", "_x86_64-microarch-level==1"];
    let world = World::with_class(&json!({ "from": debian(), "conda": conda, "compression": 0 }));

    let built = world.run("check-image --json").exits(0).prints("proj (PROJ_LIB)").json();

    let inside = |script: &str| {
        world.sh(&format!("docker run --rm {} sh -c '{script}'", text(&built["images"][0]["image"])))
    };
    assert_eq!(inside("npm prefix -g"), "/usr/local");
    // That package has a build for each processor, and the solver takes the one for what it believes it runs on.
    assert!(inside("ls /opt/conda-forge/conda-meta/_x86_64*").ends_with("_x86_64.json"));
}
