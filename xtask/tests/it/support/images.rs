//! Images made by hand, and the bases that real builds start from.

use std::io::Write;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::{World, fetched, sha256, text};

pub const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// Debian from this machine's mirror, with no curl.
pub fn debian() -> &'static str {
    static NAME: LazyLock<&str> = LazyLock::new(|| {
        // The node's network reaches no mirror, so the test that starts the node has made it.
        if super::cluster::is_around() {
            return "sandcast-test/debian:12";
        }
        let world = World::with_class(&json!({ "from": "debian:12" }));
        let digest = &world.run("check-image --base bootstrap --json").exits(0).json()["images"][0]["recipe"]
            ["base"]["digest"];
        let id = world.sh(&format!("docker images -q --no-trunc --digests --format '{{{{.ID}}}} {{{{.Digest}}}}' | grep -m1 {} | cut -d' ' -f1", text(digest)));
        world.sh(&format!("docker tag {id} sandcast-test/debian:12"));
        "sandcast-test/debian:12"
    });
    &NAME
}

/// Node 22, curl and an entrypoint of its own. No more, since some engines read the whole base at each step.
/// This Node looks for OpenSSL's settings where it was installed, and stops if that is a closed folder.
pub fn with_node() -> &'static str {
    static NAME: LazyLock<&str> = LazyLock::new(|| {
        let dockerfile = format!(
            "FROM {}\n{}COPY bin/node /opt/node/bin/\nCOPY lib /opt/node/lib\n\
             RUN chmod 0711 /root && ln -s /opt/node/bin/node /usr/local/bin/ && ln -s /opt/node/lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm\n\
             ENTRYPOINT [\"sleep\", \"infinity\"]\n",
            debian(),
            apt_step("curl")
        );
        build("sandcast-test/node:22", &dockerfile, &fetched("node/prefix").to_string_lossy())
    });
    &NAME
}

pub fn with_python() -> &'static str {
    static NAME: LazyLock<&str> = LazyLock::new(|| {
        build(
            "sandcast-test/python:3",
            &format!("FROM {}\n{}", with_node(), apt_step("python3-pip")),
            &World::new().path("").to_string_lossy(),
        )
    });
    &NAME
}

pub fn apt_step(packages: &str) -> String {
    format!(
        "RUN apt-get update && apt-get install -y --no-install-recommends {packages} && apt-get clean && rm -rf /var/lib/apt/lists/*\n"
    )
}

/// Two megabytes with a shell, for tests that need no package manager.
pub fn busybox() -> &'static str {
    static NAME: LazyLock<&str> = LazyLock::new(|| {
        let world = World::new();
        world.sh("mkdir -p bin etc root && mkdir -m 1777 tmp && cp \"$(command -v busybox)\" bin/ && for name in $(busybox --list | grep -vx busybox); do ln -s busybox bin/$name; done");
        world.write("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/tmp:/bin/sh\n");
        world.write("etc/group", "root:x:0:\napp:x:1000:\n");
        // Imported, since the builders disagree on how many layers a Dockerfile makes.
        let name = "sandcast-test/busybox:2";
        world.sh(&format!("docker inspect {name} || tar c --owner=0 --group=0 . | docker import -c 'ENV PATH=/usr/bin:/bin' - {name}"));
        name
    });
    &NAME
}

pub fn build<'a>(tag: &'a str, dockerfile: &str, context: &str) -> &'a str {
    duct::cmd!("docker", "build", "-q", "--force-rm", "-t", tag, "-f", "-", context)
        .stdin_bytes(dockerfile)
        .stderr_to_stdout()
        .read()
        .unwrap();
    tag
}

pub fn tar(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        archive.append_data(&mut header, path, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A layer in which dpkg lists these packages, each as `name=version`.
pub fn dpkg_layer(packages: &[&str]) -> Vec<u8> {
    let paragraph = |package: &&str| {
        format!(
            "Package: {}\nArchitecture: amd64\nStatus: install ok installed\n\n",
            package.replace('=', "\nVersion: ")
        )
    };
    tar(&[("var/lib/dpkg/status", &packages.iter().map(paragraph).collect::<String>())])
}

/// An OCI folder under construction.
pub struct Layout<'a>(pub &'a World, pub &'a str);

impl Layout<'_> {
    pub fn blob(&self, media_type: &str, bytes: impl AsRef<[u8]>) -> Value {
        let bytes = bytes.as_ref();
        self.0.write(&format!("{}/blobs/sha256/{}", self.1, sha256(bytes)), bytes);
        json!({ "mediaType": media_type, "digest": format!("sha256:{}", sha256(bytes)), "size": bytes.len() })
    }

    pub fn image(
        &self,
        architecture: &str,
        layers: &[Vec<u8>],
        labels: Value,
        compress: fn(&[u8]) -> Vec<u8>,
    ) -> Value {
        let diff_ids: Vec<String> = layers.iter().map(|layer| format!("sha256:{}", sha256(layer))).collect();
        let rootfs = json!({ "type": "layers", "diff_ids": diff_ids });
        let config = json!({ "architecture": architecture, "os": "linux", "config": { "Labels": labels }, "rootfs": rootfs });
        let layers: Vec<Value> = layers
            .iter()
            .map(|layer| self.blob("application/vnd.oci.image.layer.v1.tar+gzip", compress(layer)))
            .collect();
        let config = self.blob("application/vnd.oci.image.config.v1+json", config.to_string());
        // Indented, so that a copy that encodes it again gets another digest.
        let manifest =
            json!({ "schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config, "layers": layers });
        let mut descriptor = self.blob(OCI_MANIFEST, format!("{manifest:#}"));
        descriptor["platform"] = json!({ "os": "linux", "architecture": architecture });
        descriptor
    }

    pub fn index(&self, images: &[Value]) -> Value {
        let media_type = "application/vnd.oci.image.index.v1+json";
        self.blob(
            media_type,
            json!({ "schemaVersion": 2, "mediaType": media_type, "manifests": images }).to_string(),
        )
    }

    pub fn finish(&self, top: Value) {
        self.0.write(&format!("{}/oci-layout", self.1), r#"{"imageLayoutVersion":"1.0.0"}"#);
        self.0.write(
            &format!("{}/index.json", self.1),
            json!({ "schemaVersion": 2, "manifests": [top] }).to_string(),
        );
    }

    pub fn of_packages(&self, packages: &[&str]) {
        self.finish(self.image("amd64", &[dpkg_layer(packages)], Value::Null, gzip));
    }
}

/// Text that compresses only to about half.
pub fn noise(bytes: usize) -> String {
    (0..bytes / 64).map(|block| sha256(block.to_le_bytes())).collect()
}
