//! What the outside world would serve: a signed apt source, an npm registry and downloads.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};
use sha2::Digest as _;

use super::images::{gzip, tar};
use super::servers::{Daemon, Server, free_port};
use super::{World, sha256};

pub struct Mirror {
    pub files: World,
    pub server: Server,
}

impl Mirror {
    pub fn new() -> Self {
        let files = World::new();
        Self { server: Server::of_folder(files.path("")), files }
    }

    /// One that asks for this `USER:PASSWORD`.
    pub fn private(login: &'static str) -> Self {
        let files = World::new();
        Self { server: Server::guarding(files.path(""), Some(login)), files }
    }

    /// The `url` and `sha256` of a file that is served from now on.
    pub fn download(&self, path: &str, bytes: impl AsRef<[u8]>) -> (String, String) {
        self.files.write(path, &bytes);
        (self.server.url(path), sha256(bytes))
    }

    /// Serves the same files at a second URL, under the self-signed certificate `tls.crt`.
    pub fn over_https(&self) -> (Daemon, String) {
        self.files.sh(
            "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=localhost -addext subjectAltName=DNS:localhost",
        );
        let port = free_port();
        let serve = format!(
            "import http.server as web, ssl\n\
             server = web.ThreadingHTTPServer(('127.0.0.1', {port}), web.SimpleHTTPRequestHandler)\n\
             tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)\n\
             tls.load_cert_chain('tls.crt', 'tls.key')\n\
             server.socket = tls.wrap_socket(server.socket, server_side=True)\n\
             server.serve_forever()"
        );
        let server = duct::cmd!("python3", "-c", serve).dir(self.files.path(""));
        (Daemon::listening(&server, port), format!("https://localhost:{port}"))
    }

    /// A package with one command, which prints the package's name and version.
    pub fn deb(&self, name: &str, version: &str, fields: &str) -> Vec<u8> {
        let root = format!("deb/{name}-{version}");
        // Builders take a file of the same size and time for unchanged.
        let time = 1_700_000_000 + version.bytes().map(u32::from).sum::<u32>();
        let control = format!(
            "Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: sandcast\nDescription: a test\n{fields}"
        );
        self.files.write(&format!("{root}/DEBIAN/control"), control);
        self.files.write(&format!("{root}/usr/bin/{name}"), format!("#!/bin/sh\necho {name} {version}\n"));
        self.files.sh(&format!(
            "chmod -R 0755 {root} && SOURCE_DATE_EPOCH={time} dpkg-deb --root-owner-group -Zgzip --build {root} {root}.deb"
        ));
        std::fs::read(self.files.path(&format!("{root}.deb"))).unwrap()
    }

    /// Publishes exactly these packages, and gives the manifest's entry for the source.
    /// The key is armored but named `.gpg`, as some real ones are.
    pub fn apt_source(&self, debs: &[Vec<u8>]) -> Value {
        self.files.sh("rm -rf apt");
        for deb in debs {
            self.files.write(&format!("apt/{}.deb", sha256(deb)), deb);
        }
        self.files.sh(
            "export GNUPGHOME=$PWD/gnupg
             if mkdir -m 0700 gnupg; then gpg --batch --passphrase '' --quick-gen-key sandcast ed25519 sign never; fi
             gpg --armor --export > key.gpg && cd apt && dpkg-scanpackages --multiversion . > Packages
             printf 'Date: %s\\nSHA256:\\n %s %s Packages\\n' \"$(date -Ru -d '1 hour ago')\" $(sha256sum < Packages | cut -c-64) $(wc -c < Packages) | gpg --clearsign > InRelease
             gpgconf --kill all",
        );
        let (keyring, source) =
            (self.server.url("key.gpg"), format!("deb [arch=amd64] {} ./", self.server.url("apt")));
        json!({ "name": "loopback", "keyring": keyring, "sha256": sha256(self.files.read("key.gpg")), "source": source })
    }

    /// Adds a release to the Python index. Importing it prints its name and version.
    pub fn wheel(&self, name: &str, version: &str, headers: &str) {
        let (root, info) = (format!("wheel/{name}-{version}"), format!("{name}-{version}.dist-info"));
        self.files.write(&format!("{root}/{name}.py"), format!("print('{name} {version}')\n"));
        self.files.write(
            &format!("{root}/{info}/METADATA"),
            format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{headers}"),
        );
        self.files.write(
            &format!("{root}/{info}/WHEEL"),
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        );
        self.files.write(&format!("{root}/{info}/RECORD"), "");
        self.files.sh(&format!(
            r#"mkdir -p simple/{name} && cd simple/{name} && python3 -m zipfile -c {name}-{version}-py3-none-any.whl ../../{root}/*
               (echo '<!DOCTYPE html>'; for file in *.whl; do echo "<a href='$file'>$file</a>"; done) > index"#
        ));
    }

    /// A Python tool at 1.0.0, whose command imports `helper`.
    pub fn program(&self, name: &str, headers: &str) {
        self.files.write(
            &format!("wheel/{name}-1.0.0/{name}-1.0.0.data/scripts/{name}"),
            "#!python\nimport helper\n",
        );
        self.files.sh(&format!("chmod +x wheel/{name}-1.0.0/*.data/scripts/*"));
        self.wheel(name, "1.0.0", headers);
    }

    /// Publishes one version, and drops any other. The package's command prints its version.
    pub fn npm(&self, name: &str, version: &str, mut package: Value) {
        let command = name.rsplit('/').next().unwrap();
        (package["name"], package["version"], package["bin"]) =
            (name.into(), version.into(), json!({ command: "cli.js" }));
        let script = format!("#!/usr/bin/env node\nconsole.log('{version}')\n");
        let archive =
            gzip(&tar(&[("package/package.json", &package.to_string()), ("package/cli.js", &script)]));
        self.files.sh(&format!("rm -rf npm/{name}"));
        let (url, _) = self.download(&format!("npm/{name}/-/{command}-{version}.tgz"), &archive);
        package["dist"] = json!({ "tarball": url, "integrity": format!("sha512-{}", BASE64_STANDARD.encode(sha2::Sha512::digest(&archive))) });
        let listing =
            json!({ "name": name, "dist-tags": { "latest": version }, "versions": { version: package } });
        self.files.write(&format!("npm/{name}/index"), listing.to_string());
    }
}
