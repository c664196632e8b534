//! Where sandboxes are made. Each keeps its site, so that a later command finds it there.

use serde::{Deserialize, Serialize};

/// Where sandboxes are made: on which back end, in which namespace, and with which registry.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Site {
    pub backend: BackendKind,
    /// The context of the kubeconfig. It is not set inside a cluster.
    pub context: Option<String>,
    pub namespace: Option<String>,
    /// Where images and snapshots are put, so that any machine can start them.
    pub registry: Option<String>,
    /// Whether to go on although the cluster does not enforce network policies.
    pub is_unfenced: bool,
}

/// The kinds of back end that `--backend` takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum BackendKind {
    #[default]
    Docker,
    Kubernetes,
    /// Containers in memory that run nothing, to measure the store and the server alone.
    #[value(hide = true)]
    Fake,
}

impl Site {
    /// Whether sandboxes are pods here.
    pub fn is_cluster(&self) -> bool {
        self.backend == BackendKind::Kubernetes
    }
}
