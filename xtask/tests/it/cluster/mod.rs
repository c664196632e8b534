//! The Kubernetes back end on a real node. One test starts the node, and runs those of [`beside`] in its network.

pub mod beside;
mod journey;

use crate::support::images::{busybox, debian};
use crate::support::{Run, own_tests, repository};

crate::tests! {
    everything_holds_on_a_real_node "docker apt-get buildx busybox git openssl python3 curl harnesses postgresql docker-registry crane containerd etcd kube-apiserver kubelet nft mount-namespace",
}

fn everything_holds_on_a_real_node() {
    // The node's network reaches no mirror.
    let _ = (busybox(), debian());
    let names = Vec::from_iter(beside::TESTS.iter().map(|test| test.name.trim_start_matches("it::")));
    let tests = own_tests(&[repository().join(".ci/cluster")], &names);
    Run::of(&tests).exits(0).prints(&format!("{} passed", names.len()));
}
