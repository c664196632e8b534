//! The calls to the API server. None waits for longer than a stated time.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt};
use k8s_openapi::api::authorization::v1::SelfSubjectAccessReview;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, WatchEvent, WatchParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use sandcast_core::host::site::Site;
use sandcast_core::oci::sha256_hex;
use sandcast_core::support::{Failure, Result, printable, problem};
use sandcast_images::release::targets::server::{GUEST_PORT, POLICY, sandbox_policy};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{client, pod};
use crate::backend::{Error, runtime};

const _: () = assert!(GUEST_PORT == sandcast_guest::pod::PORT, "the policy must open the port of the guest");

/// How long one call may take.
const PATIENCE: Duration = Duration::from_secs(20);
/// What sandcast does from outside the cluster: each verb, group, resource and part of it.
const RIGHTS: [[&str; 4]; 7] = [
    ["create", "", "pods", ""],
    ["get", "", "pods", ""],
    ["watch", "", "pods", ""],
    ["patch", "", "pods", ""],
    ["delete", "", "pods", ""],
    ["get", "", "pods", "portforward"],
    ["get", "networking.k8s.io", "networkpolicies", ""],
];

#[derive(Clone)]
pub struct Api {
    client: Client,
    pub pods: kube::Api<Pod>,
    pub namespace: String,
    /// The same from every machine, whichever address it has for the cluster.
    pub identity: String,
    /// Whether this program runs in the cluster, and so reaches pods by their addresses.
    pub is_inside: bool,
}

/// The site with the context and the namespace that it has now, so that it means the same after those have changed.
pub fn settle(site: &Site) -> Result<Site> {
    let (config, context) = config(site)?;
    Ok(Site { context, namespace: site.namespace.clone().or(Some(config.default_namespace)), ..site.clone() })
}

/// Finds the cluster as kubectl does. Also gives the name of the context, which there is none of inside a pod.
fn config(site: &Site) -> Result<(Config, Option<String>)> {
    let unknown = |error: String| {
        let problem = problem!(Cluster, "there is no Kubernetes cluster to reach").because(error);
        problem.hint("make `kubectl get pods` work, or leave out `--backend kubernetes`").outside()
    };
    match Kubeconfig::read() {
        Ok(file) => {
            let is_known = |name: &String| file.contexts.iter().any(|context| context.name == *name);
            let context =
                site.context.iter().find(|name| is_known(name)).or(file.current_context.as_ref()).cloned();
            let options = KubeConfigOptions { context: context.clone(), ..KubeConfigOptions::default() };
            let config = runtime().block_on(Config::from_custom_kubeconfig(file, &options));
            Ok((config.map_err(|error| unknown(error.to_string()))?, context))
        }
        // The parser's own words could quote a line with a token.
        Err(_) => Ok((
            Config::incluster()
                .map_err(|_| unknown("no kubeconfig can be read, and this is no pod".into()))?,
            None,
        )),
    }
}

impl Api {
    pub fn new(site: &Site) -> Result<Self> {
        let (config, context) = config(site)?;
        let namespace = site.namespace.clone().unwrap_or(config.default_namespace.clone());
        let authority = match (&config.root_cert, &config.root_cert_file) {
            (Some(certificates), _) => certificates.first().cloned(),
            (None, Some(file)) => first_certificate(&fs_err::read(file)?),
            (None, None) => None,
        };
        let cluster =
            authority.map_or(config.cluster_url.to_string(), |der| format!("{:.12}", sha256_hex(der)));
        let _entered = runtime().enter();
        let client = client::of(config).map_err(|error| Failure::from(failed(error)))?;
        Ok(Self {
            pods: kube::Api::namespaced(client.clone(), &namespace),
            identity: format!("the namespace {namespace} of the cluster {cluster}"),
            is_inside: context.is_none(),
            client,
            namespace,
        })
    }

    pub fn pod(&self, name: &str) -> Result<Option<Pod>, Error> {
        call(self.pods.get_opt(name))
    }

    pub fn create(&self, pod: &Value) -> Result<Pod, Error> {
        call(self.pods.create(&PostParams::default(), &typed(pod)?))
    }

    /// The pod's processes are killed at once. One that is gone stays so.
    pub fn delete(&self, name: &str) -> Result<(), Error> {
        call(async {
            match self.pods.delete(name, &DeleteParams::background().grace_period(0)).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
                deleted => deleted.map(drop),
            }
        })
    }

    pub fn set_labels(&self, name: &str, labels: &Value) -> Result<(), Error> {
        call(self.pods.patch(
            name,
            &PatchParams::default(),
            &Patch::Merge(json!({ "metadata": { "labels": labels } })),
        ))
        .map(drop)
    }

    /// Gives the pod once its container runs, or else why it never will.
    pub fn wait_until_running(&self, mut latest: Pod) -> Result<Pod, Error> {
        let name = pod::name_of(&latest).to_owned();
        let begun_at = Instant::now();
        let only_it = WatchParams::default().fields(&format!("metadata.name={name}"));
        loop {
            let version = latest.metadata.resource_version.clone().unwrap_or_default();
            let mut changes = call(self.pods.watch(&only_it, &version))?.boxed();
            loop {
                if pod::is_running(&latest, begun_at.elapsed()).map_err(|why| not_started(&why))? {
                    return Ok(latest);
                }
                match runtime().block_on(async {
                    tokio::time::timeout(Duration::from_secs(1), changes.try_next()).await
                }) {
                    Ok(Ok(Some(WatchEvent::Added(pod) | WatchEvent::Modified(pod)))) => latest = pod,
                    Err(_) | Ok(Ok(Some(WatchEvent::Bookmark(_)))) => {}
                    Ok(_) => break,
                }
            }
            std::thread::sleep(Duration::from_millis(100));
            latest = self.pod(&name)?.ok_or_else(|| not_started("it was deleted meanwhile"))?;
        }
    }

    /// Makes the policy that closes every sandbox's pod, unless the namespace has it.
    pub fn require_policy(&self) -> Result<(), Error> {
        let policies: kube::Api<NetworkPolicy> = kube::Api::namespaced(self.client.clone(), &self.namespace);
        if call(policies.get_opt(POLICY))?.is_some() {
            return Ok(());
        }
        let policy = typed(&sandbox_policy())?;
        call(async {
            match policies.create(&PostParams::default(), &policy).await {
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
                created => created.map(drop),
            }
        })
    }

    pub fn version(&self) -> Result<String> {
        Ok(call(self.client.apiserver_version())?.git_version)
    }

    /// The rights that sandcast needs and lacks, each as `VERB RESOURCE`.
    pub fn missing_rights(&self) -> Result<Vec<String>> {
        let reviews: kube::Api<SelfSubjectAccessReview> = kube::Api::all(self.client.clone());
        let mut missing = Vec::new();
        for [verb, group, resource, part] in RIGHTS {
            let wanted = json!({ "namespace": self.namespace, "verb": verb, "group": group, "resource": resource, "subresource": part });
            let review = call(reviews.create(
                &PostParams::default(),
                &typed(&json!({ "spec": { "resourceAttributes": wanted } }))?,
            ))?;
            let is_needed = part.is_empty() || !self.is_inside;
            if is_needed && !review.status.is_some_and(|status| status.allowed) {
                missing.push(format!("{verb} {resource}/{part}").trim_end_matches('/').to_owned());
            }
        }
        Ok(missing)
    }
}

fn first_certificate(pem: &[u8]) -> Option<Vec<u8>> {
    use rustls::pki_types::pem::PemObject;
    rustls::pki_types::CertificateDer::from_pem_slice(pem).ok().map(|der| der.to_vec())
}

fn typed<T: DeserializeOwned>(object: &Value) -> Result<T> {
    Ok(T::deserialize(object).map_err(std::io::Error::other)?)
}

fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Error> {
    match runtime().block_on(async { tokio::time::timeout(PATIENCE, request).await }) {
        Ok(answer) => answer.map_err(failed),
        Err(_) => Err(unreachable("it took too long")),
    }
}

fn failed(error: kube::Error) -> Error {
    match error {
        kube::Error::Api(status) if status.code < 500 => {
            let problem = problem!(Cluster, "the cluster refuses").because(printable(&status.message));
            Error::Failed(problem.hint("check the namespace, its quota, and your rights there; `sandcast doctor --backend kubernetes` does").outside())
        }
        other => unreachable(other),
    }
}

fn unreachable(cause: impl Into<Box<dyn std::error::Error>>) -> Error {
    Error::Unreachable(
        problem!(Cluster, "the cluster does not answer")
            .because(cause)
            .hint("make `kubectl get pods` work")
            .outside(),
    )
}

fn not_started(why: &str) -> Error {
    let problem = problem!(Cluster, "the pod did not start").because(printable(why));
    Error::Failed(problem.hint("the nodes must be able to pull from `--registry`, and have room for the pod; `kubectl get events` says more").outside())
}
