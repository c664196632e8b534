//! What a test can need, whether this machine has it, and how to get it.

use std::collections::BTreeMap;
use std::sync::Mutex;

use super::{World, fetched, which};

/// Set by `.ci/tools`, to its folder.
pub const TOOLS: &str = "SANDCAST_TEST_TOOLS";
/// Each need that is no program on the path, and its place in that folder.
const FETCHED: [(&str, &str); 10] = [
    ("kubelet", "kubelet"),
    ("arm64-debian", "arm64"),
    ("maven-repo", "maven"),
    ("schemas", "schemas"),
    ("node22", "node"),
    ("cosign2", "cosign2"),
    ("clients", "clients"),
    ("harnesses", "harnesses"),
    ("docker28", "forky"),
    ("podman5", "forky"),
];

pub fn is_available(need: &'static str) -> bool {
    static KNOWN: Mutex<BTreeMap<&str, bool>> = Mutex::new(BTreeMap::new());
    let works = |script: &str| duct::cmd!("sh", "-c", script).stdout_null().stderr_null().run().is_ok();
    let ask = || match need {
        "docker" => works("docker version"),
        "mount-namespace" => works("unshare --mount true"),
        "postgresql" => super::postgres::programs().is_some(),
        "buildx" => works("docker buildx version") || which("docker-buildx").is_some(),
        "arm64" => World::new().run("doctor").stdout.contains("runs linux/amd64 and linux/arm64"),
        _ => FETCHED
            .iter()
            .find(|(name, _)| *name == need)
            .map_or_else(|| which(need).is_some(), |(_, place)| fetched(place).exists()),
    };
    *KNOWN.lock().unwrap().entry(need).or_insert_with(ask)
}

pub fn how_to_get(need: &str) -> &'static str {
    match need {
        "docker" => "install and start Docker",
        "mount-namespace" => "run the tests as root",
        "arm64" => "install qemu-user-static and binfmt-support, or as root run `.ci/emulate cargo test`",
        "schemas" => "they are fetched from GitHub with curl",
        "check-jsonschema" | "pyspdxtools" => "install python3-venv; they are then fetched",
        "node22" | "cosign2" | "clients" | "harnesses" | "cosign" | "grype" | "trivy" | "osv-scanner"
        | "syft" | "etcd" | "kubectl" | "kubelet" | "kube-apiserver" => {
            "install micromamba; it is then fetched from conda-forge"
        }
        "nft" => "install nftables",
        "postgresql" => "install Debian's postgresql",
        "dpkg-scanpackages" => "install dpkg-dev",
        _ => "install it; on Debian, most are fetched from its mirror",
    }
}
