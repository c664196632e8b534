//! A namespace on the node of `.ci/cluster`, for tests that run beside it.

use std::path::PathBuf;

use serde_json::Value;

use super::postgres::Postgres;
use super::servers::{Daemon, wait_until};
use super::{World, repository};

/// The node's address.
pub const NODE: &str = "10.88.0.1";
const FOLDER: &str = "SANDCAST_TEST_CLUSTER";

pub fn is_around() -> bool {
    std::env::var_os(FOLDER).is_some()
}

/// The node's folder, with `ca.crt`, and `tls.crt` and `tls.key` for its address.
pub fn folder() -> PathBuf {
    std::env::var_os(FOLDER).unwrap().into()
}

pub fn registry() -> String {
    std::env::var("SANDCAST_TEST_REGISTRY").unwrap()
}

pub fn postgres() -> Postgres {
    let mut postgres = Postgres::start(NODE, &folder());
    postgres.url += "?sslmode=verify-full";
    postgres
}

/// A new namespace. It admits only pods that meet the pod security standard of its level.
pub struct Namespace {
    pub name: String,
    _enforcer: Option<Daemon>,
}

impl Namespace {
    /// It accepts network policies and ignores them. The world's kubectl and sandcast work in it.
    pub fn bare(world: &mut World, level: &str) -> Self {
        let name = format!("n{}", sandcast_core::host::unique_id());
        world.sh(&format!(
            "cp \"$KUBECONFIG\" ../kubeconfig && cat '{}/ca.crt' ${{SSL_CERT_FILE:-}} > ../authorities.crt",
            folder().display()
        ));
        world.set("KUBECONFIG", &world.outside("kubeconfig").to_string_lossy());
        world.set("SSL_CERT_FILE", &world.outside("authorities.crt").to_string_lossy());
        world.sh(&format!(
            "kubectl create namespace {name} && kubectl label namespace {name} pod-security.kubernetes.io/enforce={level}
            kubectl config set-context --current --namespace {name} && kubectl wait --for create serviceaccount/default"
        ));
        world.set("SANDCAST_BACKEND", "kubernetes");
        world.set("SANDCAST_REGISTRY", &format!("{}/{name}", registry()));
        Self { name, _enforcer: None }
    }

    /// Its policies hold, by the stand-in.
    pub fn fenced(world: &mut World, level: &str) -> Self {
        let Self { name, .. } = Self::bare(world, level);
        let enforcer = duct::cmd!("python3", repository().join("xtask/tests/data/policies.py"), &name);
        Self { name, _enforcer: Some(Daemon::start(&enforcer)) }
    }
}

/// The pods in the world's namespace that have these labels.
pub fn pods(world: &World, labels: &str) -> Vec<Value> {
    let listed: Value =
        serde_json::from_str(&world.sh(&format!("kubectl get pods --selector '{labels}' --output json")))
            .unwrap();
    super::items(&listed["items"]).to_vec()
}

pub fn wait_until_empty(world: &World) {
    wait_until("no pod is left", || pods(world, "").is_empty());
}
