//! The one way to get a sandbox: from a pool if one has it, and otherwise from the back end.

use sandcast_core::host;
use sandcast_core::host::site::Site;
use sandcast_core::oci::Digest;
use sandcast_core::support::{Result, problem};
use sandcast_images::engine::EngineImage;

use super::claim::Claim;
use super::network::Network;
use super::{Live, Service, shelf, tasks};
use crate::backend::{Guest, Kubernetes, Launch, not_started};
use crate::sandbox::environment::{self, WorkspaceKind};
use crate::sandbox::spec::{Life, Mount};
use crate::sandbox::state::Keep;
use crate::sandbox::{Record, Sandbox, Secret, Spec, State};
use crate::store::Purpose;

/// A sandbox that is wanted.
pub struct Order<'a> {
    pub site: &'a Site,
    /// An image, or a snapshot on top of one.
    pub start: &'a EngineImage,
    pub spec: &'a Spec,
    pub secrets: &'a [Secret],
    pub workspace: WorkspaceKind,
    pub mounts: &'a [Mount],
    /// The run's record, if it is to have one. A record with no id gets one.
    pub record: Option<Record>,
    pub keep: Keep,
}

/// An id that no other run has.
pub fn new_run_id() -> String {
    host::unique_id()[..12].to_owned()
}

impl Service<'_> {
    /// Makes a sandbox that is ready for its files. Its record is written before its container is made.
    pub fn create(&self, order: &Order) -> Result<Live<'_>> {
        if order.site.is_cluster() {
            Kubernetes::vet(order.spec, !order.mounts.is_empty())?.into_iter().for_each(&self.note);
        }
        let mut network = match order.spec.life {
            Life::Run => Network::for_run(order.spec, order.secrets)?,
            // Its supervisor carries its connections.
            Life::Named(_) => Network::closed(),
        };
        let (claim, guest) = match self.take_from_pool(order)? {
            Some(taken) => taken,
            None => self.start_new(order)?,
        };
        let config = environment::config(order.start, order.spec, order.secrets, order.workspace);
        guest.configure(config).map_err(not_started)?;
        if order.record.is_some() {
            network.record(self, &claim.sandbox.run)?;
        }
        network.open(&guest, order.spec, || Ok(environment::certificate_files(order.start, order.spec)))?;
        Ok(Live::new(claim, guest, network, order))
    }

    fn start_new(&self, order: &Order) -> Result<(Claim<'_>, Guest)> {
        let mut claim = self.store.transaction(|| {
            let mut claim = self.register(order.site, order.start.id.clone(), None)?;
            self.assign(&mut claim, order, State::Creating)?;
            Ok(claim)
        })?;
        claim.begin_use()?;
        let guest = claim.start(order.spec, order.mounts)?;
        claim.move_to(State::Preparing)?;
        Ok((claim, guest))
    }

    /// Stores a new sandbox, whose container is still to be made. Only inside a transaction.
    pub(super) fn register(&self, site: &Site, start: Digest, pool: Option<String>) -> Result<Claim<'_>> {
        let sandbox = Sandbox {
            name: format!("sandcast-{}", host::unique_id()),
            run: new_run_id(),
            backend: self.backend_at(site)?.identity(),
            site: site.clone(),
            start,
            pool,
            state: State::Creating,
            deadline: None,
            keep: Keep::default(),
            failed_saves: 0,
        };
        self.store.add_sandbox(&sandbox)?;
        let claim = self.lock(sandbox)?;
        claim.ok_or_else(|| {
            problem!(Store, "a new sandbox's lock is held already").hint("run this again").outside()
        })
    }

    /// Makes a sandbox the order's, and writes the order's record. Only inside a transaction.
    pub(super) fn assign(&self, claim: &mut Claim, order: &Order, state: State) -> Result<()> {
        if let Some(task) = &order.keep.task {
            // The task may also have been saved since this run chose where to start.
            let latest = self.store.snapshot(Purpose::Task, &task.name)?;
            let is_behind = latest.is_some_and(|latest| task.is_first || latest.id != order.start.id);
            if is_behind || self.store.unsettled_sandboxes()?.iter().any(|other| other.will_save(&task.name))
            {
                return Err(tasks::busy(&task.name));
            }
        }
        if let Some(record) = &order.record {
            if !record.id.is_empty() {
                claim.sandbox.run = record.id.clone();
            }
            self.store.begin(&Record { id: claim.sandbox.run.clone(), ..record.clone() })?;
        }
        claim.sandbox.start = order.start.id.clone();
        claim.sandbox.keep = order.keep.clone();
        if let Life::Named(name) = &order.spec.life {
            claim.sandbox.run = name.clone();
            claim.sandbox.keep.is_named = true;
        }
        claim.move_to(state)
    }
}

impl Claim<'_> {
    pub fn start(&self, spec: &Spec, mounts: &[Mount]) -> Result<Guest> {
        let Sandbox { name, run, start, site, .. } = &self.sandbox;
        let place =
            if site.is_cluster() { shelf::place_for(&self.service.store, site, start)? } else { None };
        let launch =
            Launch { name, run, image: start, place: place.as_deref(), spec, mounts, lock: self.lock.file() };
        Ok(self.backend()?.start(&launch)?)
    }
}
