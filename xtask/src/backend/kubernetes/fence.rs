//! Proving that a pod is closed, before any command starts in it.
//!
//! Many clusters accept a network policy and ignore it, and others apply one only after a pod has started. So two pods
//! that no policy selects stand beside each new sandbox. One reaches the other, which shows that a probe can succeed.
//! Then the sandbox must fail to reach that one, and must not be reached by the first.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use sandcast_core::host::{self, undo};
use sandcast_core::support::{Result, problem};
use sandcast_guest::calls::Deadlines;
use sandcast_guest::protocol::Request;

use super::api::Api;
use super::{Kubernetes, pod};
use crate::backend::{Error, Guest};

/// How long a policy may take to hold.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long a connection is tried. The control must succeed in half of that.
const ONE_TRY: Duration = Duration::from_millis(400);
/// How long the two pods last after they were last used.
const LIFE: Duration = Duration::from_secs(900);

/// The two pods. They are deleted when the last clone is dropped, or a signal ends this program.
#[derive(Clone)]
pub struct Probes(Arc<Pair>);

struct Pair {
    created: [Pod; 2],
    /// Once both run: the guest of each, and the address of the second.
    running: OnceLock<([Guest; 2], SocketAddr)>,
    _delete: [undo::Undo; 2],
}

impl Kubernetes {
    /// Asks for the two pods, unless this server has a pair that still runs.
    pub(super) fn begin_probes(&self, guest_image: &str, architecture: &str) -> Result<Probes, Error> {
        let create = || {
            let [first, second] =
                [(); 2].map(|()| create_probe(&self.api, guest_image, architecture, &self.public_key()));
            let ((first, delete_first), (second, delete_second)) = (first?, second?);
            Ok::<_, Error>(Probes(Arc::new(Pair {
                created: [first, second],
                running: OnceLock::new(),
                _delete: [delete_first, delete_second],
            })))
        };
        let Some(kept) = &self.kept_probes else { return create() };
        let mut kept = kept.lock().unwrap_or_else(PoisonError::into_inner);
        let is_lost = |probes: &Probes| {
            probes.0.running.get().is_some_and(|(guests, _)| guests.iter().any(Guest::is_lost))
        };
        if kept.get(architecture).is_none_or(is_lost) {
            kept.insert(architecture.to_owned(), create()?);
        }
        Ok(kept[architecture].clone())
    }

    pub(super) fn prove_fence(&self, probes: Probes, sandbox: &Guest, pod: &Pod) -> Result<(), Error> {
        let proved = self.try_fence(&probes.0, sandbox, pod);
        if proved.is_err() {
            self.forget_probes();
        }
        proved
    }

    /// Deletes the pods that a server has kept.
    pub fn forget_probes(&self) {
        if let Some(kept) = &self.kept_probes {
            kept.lock().unwrap_or_else(PoisonError::into_inner).clear();
        }
    }

    fn try_fence(&self, pair: &Pair, sandbox: &Guest, pod: &Pod) -> Result<(), Error> {
        let ([control, witness], of_witness) = self.await_probes(pair)?;
        for guest in [control, witness] {
            guest.set_deadlines(Deadlines { hold_after: None, end_after: Some(LIFE) })?;
        }
        let of_sandbox = pod::address_of(pod).ok_or(Error::Gone)?;
        let reaches =
            |guest: &Guest, address, patience| guest.call::<bool>(&Request::Probe { address, patience });
        let deadline = Instant::now() + PATIENCE;
        loop {
            let (gets_out, gets_in) = std::thread::scope(|scope| {
                let inward = scope.spawn(|| reaches(control, of_sandbox, ONE_TRY));
                (reaches(sandbox, *of_witness, ONE_TRY), inward.join().unwrap_or(Ok(true)))
            });
            // The control comes last, so the witness was there all the while.
            let fault = match (gets_out?, gets_in?, reaches(control, *of_witness, ONE_TRY / 2)?) {
                (false, false, true) => return Ok(()),
                (true, ..) => {
                    "the cluster does not enforce network policies: a sandbox's pod has reached another pod"
                }
                (_, true, _) => {
                    "the cluster does not enforce network policies: another pod has reached a sandbox's"
                }
                _ => {
                    "it cannot be shown that the cluster enforces network policies: two pods with none do not reach each other"
                }
            };
            if Instant::now() > deadline {
                let hint = "its network plugin must enforce them, and no other policy may open a sandbox or close a probe; `--unfenced` goes on with no such guard";
                return Err(problem!(PolicyNotEnforced, "{fault}").hint(hint).refused().into());
            }
            std::thread::sleep(ONE_TRY / 4);
        }
    }

    fn await_probes<'a>(&self, pair: &'a Pair) -> Result<&'a ([Guest; 2], SocketAddr), Error> {
        if let Some(running) = pair.running.get() {
            return Ok(running);
        }
        let first = self.api.wait_until_running(pair.created[0].clone())?;
        let second = self.api.wait_until_running(pair.created[1].clone())?;
        let running = (
            [self.reach_new(&first)?, self.reach_new(&second)?],
            pod::address_of(&second).ok_or(Error::Gone)?,
        );
        Ok(pair.running.get_or_init(|| running))
    }
}

fn create_probe(
    api: &Api,
    guest_image: &str,
    architecture: &str,
    key: &str,
) -> Result<(Pod, undo::Undo), Error> {
    let name = format!("sandcast-probe-{}", host::unique_id());
    let probe = pod::probe(&name, guest_image, architecture, key, LIFE);
    let deleting = api.clone();
    let delete = undo::later(move || drop(deleting.delete(&name)));
    Ok((api.create(&probe)?, delete))
}
