//! Sandboxes as plain pods. Kubernetes schedules them, and a registry has their images.
//!
//! A container that stops in a pod loses its files. So here the guest never ends before its deadline: to stop or restart
//! it is to have it end every process, and start again as itself.

mod api;
mod client;
mod fence;
mod image;
mod pod;
mod wire;

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use api::Api;
pub use api::settle;
use image::Images;
use k8s_openapi::api::core::v1::Pod;
use ring::signature::{Ed25519KeyPair, KeyPair};
use sandcast_core::host::site::Site;
use sandcast_core::support::{Diagnostic, Result, problem, usage};
use sandcast_guest::protocol::Request;
use sandcast_images::image::Context;
use wire::Standing;

use super::{Backend, Error, Guest, Launch};
use crate::sandbox::spec::Access;
use crate::sandbox::{Conditions, Spec, Variables};
use sandcast_core::host::{self, undo};
use sandcast_core::oci::{Digest, Platform};

/// How often a guest that starts again is tried, twenty milliseconds apart.
const RESTART_ATTEMPTS: usize = 250;

/// The back end for one namespace of a cluster.
pub struct Kubernetes {
    api: Api,
    site: Site,
    /// Each guest has its public half.
    key: Ed25519KeyPair,
    images: Images,
    /// In a server, the pods that prove the fence are kept from one sandbox to the next, by their architecture.
    kept_probes: Option<Mutex<HashMap<String, fence::Probes>>>,
}

impl Kubernetes {
    /// Makes the back end, and asks nothing of the cluster yet. `seed` is the private key by which every guest knows
    /// its callers.
    pub fn new(context: &Context, site: &Site, seed: &[u8; 32], is_server: bool) -> Result<Self> {
        Ok(Self {
            api: Api::new(site)?,
            site: site.clone(),
            key: Ed25519KeyPair::from_seed_unchecked(seed)
                .map_err(|error| std::io::Error::other(error.to_string()))?,
            images: Images::new(context, site),
            kept_probes: if is_server { Some(Mutex::default()) } else { None },
        })
    }

    /// Refuses what a cluster cannot do, and gives a note on what it leaves to others.
    pub fn vet(spec: &Spec, has_mounts: bool) -> Result<Option<Diagnostic>> {
        let refused = match &spec.access {
            _ if has_mounts => ("--mount", "copy the workspace in, and take `changes` or a `--branch` out"),
            _ if spec.conditions().privileged => {
                ("--privileged", "`--sudo` gives root with no way round the allowed hosts")
            }
            Access::Direct { network, .. } if network != "none" => {
                ("--network", "`--allow '*'` opens every public host")
            }
            _ if spec.limits.pids == Conditions::defaults().pids => return Ok(None),
            _ => {
                let note = problem!(NotRestored: "condition", "`--pids` does not hold on a cluster");
                return Ok(Some(note.hint("there the kubelet's `podPidsLimit` limits every pod")));
            }
        };
        Err(usage(format!("a cluster cannot do `{}`", refused.0), refused.1))
    }

    /// What `doctor` says of the cluster: its version, and the rights that are missing.
    pub fn examine(&self) -> Result<(String, Vec<String>)> {
        Ok((
            format!("Kubernetes {}, namespace {}", self.api.version()?, self.api.namespace),
            self.api.missing_rights()?,
        ))
    }

    /// Starts a sandbox's pod of the guest's own image, and removes it again. Gives what that has shown.
    pub fn rehearse(&self) -> Result<&'static str> {
        let place = self.images.guest(&Platform::native().architecture)?;
        let name = format!("sandcast-{}", host::unique_id());
        let spec = Spec::new(
            Conditions { user: Some("65534:65534".into()), ..Conditions::defaults() },
            &Variables::new(),
        )?;
        let api = self.api.clone();
        let doomed = name.clone();
        let _delete = undo::later(move || drop(api.delete(&doomed)));
        self.start(&Launch {
            name: &name,
            run: "doctor",
            image: &Digest::of(&place),
            place: Some(&place),
            spec: &spec,
            mounts: &[],
            lock: None,
        })?;
        Ok(if self.site.is_unfenced {
            "a pod starts; its fence was not tried"
        } else {
            "a pod starts, and its network policy holds"
        })
    }

    fn public_key(&self) -> String {
        hex::encode(self.key.public_key())
    }

    /// Connects to the guest of a pod that runs, whether or not it is halted.
    fn reach(&self, name: &str) -> Result<(Guest, Standing), Error> {
        match self.api.pod(name)? {
            Some(pod) if pod::end_of(&pod).is_none() => self.reach_pod(&pod),
            _ => Err(Error::Gone),
        }
    }

    fn reach_pod(&self, pod: &Pod) -> Result<(Guest, Standing), Error> {
        wire::connect(&self.api, &self.key, pod).map_err(|error| {
            let hint = match error.kind() {
                std::io::ErrorKind::PermissionDenied => {
                    "ask for the right to get `pods/portforward` in the namespace"
                }
                _ => "its node may be lost, which Kubernetes tells within a minute; run this again",
            };
            let problem = problem!(Cluster, "the pod {} cannot be reached", pod::name_of(pod)).because(error);
            Error::Unreachable(problem.hint(hint).outside())
        })
    }

    /// Connects to a new pod. It tries twice, since a container may count as running a moment before its guest
    /// listens.
    fn reach_new(&self, pod: &Pod) -> Result<Guest, Error> {
        let again = |_| {
            std::thread::sleep(Duration::from_millis(500));
            self.reach_pod(pod)
        };
        Ok(self.reach_pod(pod).or_else(again)?.0)
    }

    /// Has the guest end every process and start again, and connects to the new one.
    fn reset(&self, name: &str, wanted: Standing) -> Result<Guest, Error> {
        let (guest, _) = self.reach(name)?;
        // It never answers, unless it fails.
        let answer = guest.call::<()>(&Request::Restart { is_halted: wanted == Standing::Halted });
        let mut failure = Error::Failed(
            answer.err().unwrap_or_else(|| super::not_started("its guest did not start again")),
        );
        for _ in 0..RESTART_ATTEMPTS {
            match self.reach(name) {
                Ok((guest, standing)) if standing == wanted => return Ok(guest),
                Ok(_) => break,
                Err(Error::Gone) => return Err(Error::Gone),
                Err(other) => failure = other,
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Err(failure)
    }
}

impl Backend for Kubernetes {
    fn identity(&self) -> String {
        self.api.identity.clone()
    }

    fn start(&self, launch: &Launch) -> Result<Guest, Error> {
        Self::vet(launch.spec, !launch.mounts.is_empty())?;
        let image = self.images.describe(launch)?;
        let guest_image = self.images.guest(&image.architecture)?;
        self.api.require_policy()?;
        let key = self.public_key();
        let created = self.api.create(&pod::sandbox(launch, &image, &guest_image, &key))?;
        let probes = if self.site.is_unfenced {
            None
        } else {
            Some(self.begin_probes(&guest_image, &image.architecture)?)
        };
        let running = self.api.wait_until_running(created)?;
        let guest = self.reach_new(&running)?;
        if let Some(probes) = probes {
            self.prove_fence(probes, &guest, &running)?;
        }
        Ok(guest)
    }

    fn connect(&self, name: &str) -> Result<Guest, Error> {
        match self.reach(name) {
            Ok((guest, Standing::Running)) => Ok(guest),
            Ok((_, Standing::Halted)) | Err(Error::Gone) => Err(Error::NotRunning),
            Err(error) => Err(error),
        }
    }

    fn restart(&self, name: &str) -> Result<Guest, Error> {
        self.reset(name, Standing::Running)
    }

    fn stop(&self, name: &str) -> Result<(), Error> {
        match self.reset(name, Standing::Halted) {
            Err(Error::Gone) => Ok(()),
            stopped => stopped.map(drop),
        }
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        self.api.delete(name)
    }

    fn exists(&self, name: &str) -> Result<bool, Error> {
        Ok(self.api.pod(name)?.is_some_and(|pod| pod::end_of(&pod).is_none()))
    }

    fn relabel(&self, name: &str, run: &str) -> Result<(), Error> {
        self.api.set_labels(name, &pod::run_label(run))
    }

    fn cause_of_loss(&self, name: &str) -> String {
        self.api
            .pod(name)
            .ok()
            .flatten()
            .and_then(|pod| pod::end_of(&pod))
            .unwrap_or("its pod was deleted".to_owned())
    }

    fn rescue_hint(&self, name: &str) -> String {
        let kubectl = format!("kubectl --namespace {}", self.api.namespace);
        format!("`{kubectl} cp {name}:/workspace workspace`, then `{kubectl} delete pod {name}`")
    }
}

/// The failure for a cluster that was given no registry.
pub fn no_registry() -> sandcast_core::support::Failure {
    usage(
        "a cluster needs a registry, for the guest, for snapshots, and for images that only this machine has",
        "give `--registry`, or set SANDCAST_REGISTRY",
    )
}
