//! Pools: containers that are started ahead of their runs. Each is used once.

use sandcast_core::host;
use sandcast_core::host::site::Site;
use sandcast_core::oci::sha256_hex;
use sandcast_core::support::{Result, json};
use sandcast_guest::protocol::{Phase, Status, VERSION};
use sandcast_images::engine::EngineImage;

use super::claim::Claim;
use super::reconcile::POLL;
use super::{Order, Service, snapshot};
use crate::backend::Guest;
use crate::sandbox::spec::Access;
use crate::sandbox::{Conditions, Sandbox, Spec, State, Variables};
use crate::store::Pool;

impl Service<'_> {
    /// The pool for runs of this image and spec, with no size yet. It need not exist.
    pub fn describe_pool(&self, site: &Site, name: &str, image: &EngineImage, spec: &Spec) -> Result<Pool> {
        let backend = self.backend_at(site)?.identity();
        let content = image.content_id();
        let conditions = shared_conditions(spec);
        Ok(Pool {
            key: format!(
                "{:.24}",
                sha256_hex(json::compact(&(&backend, site.is_unfenced, &content, &conditions)))
            ),
            name: name.to_owned(),
            backend,
            site: site.clone(),
            image: image.id.clone(),
            content,
            conditions,
            size: 0,
            used_at: host::now(),
        })
    }

    /// The pools on the back ends that this machine reaches.
    pub fn pools(&self) -> Result<Vec<Pool>> {
        let mut pools = self.store.pools()?;
        pools.retain(|pool| {
            self.backend_at(&pool.site).is_ok_and(|backend| backend.identity() == pool.backend)
        });
        Ok(pools)
    }

    /// The pool that has containers for this order, if there is one.
    pub fn pool_for(&self, order: &Order) -> Result<Option<Pool>> {
        if !order.mounts.is_empty() {
            return Ok(None);
        }
        self.store.pool(&self.describe_pool(order.site, "", order.start, order.spec)?.key)
    }

    /// Sets a pool's size, and fills or drains it. A pool of size zero is gone.
    pub fn resize_pool(&self, pool: &Pool, size: usize) -> Result<()> {
        match size {
            0 => self.store.remove_pool(&pool.key)?,
            _ => self.store.put_pool(&Pool { size, ..pool.clone() })?,
        }
        self.refill(&pool.key)
    }

    /// Removes a pool's used containers, and returns once it has as many unused ones as its size says.
    /// Any number of calls may do this at once.
    pub fn refill(&self, key: &str) -> Result<()> {
        loop {
            let size = self.store.pool(key)?.map_or(0, |pool| pool.size);
            let mut ready = Vec::new();
            let mut is_changing = false;
            for sandbox in self.members(key)? {
                match sandbox.state {
                    State::Pooled => ready.push(sandbox),
                    State::Creating | State::Removing => {
                        is_changing = true;
                        self.settle(&sandbox.name)?;
                    }
                    _ => {}
                }
            }
            if ready.len() == size && !is_changing {
                return Ok(());
            }
            if let Some(surplus) = ready.get(size) {
                self.remove_from_pool(surplus)?;
            } else if !self.add_to_pool(key)? {
                std::thread::sleep(POLL);
            }
        }
    }

    /// Takes a running container for the order, if a pool has one.
    pub(super) fn take_from_pool(&self, order: &Order) -> Result<Option<(Claim<'_>, Guest)>> {
        let Some(pool) = self.pool_for(order)? else { return Ok(None) };
        for sandbox in self.members(&pool.key)? {
            let Some(mut claim) = self.claim_pooled(&sandbox)? else { continue };
            let is_fresh = |guest: &Guest| {
                guest
                    .status()
                    .is_ok_and(|status| status == Status { version: VERSION, phase: Phase::Waiting })
            };
            match claim.backend()?.connect(&sandbox.name) {
                Ok(guest) if is_fresh(&guest) => {
                    self.store.transaction(|| {
                        if let Some(pool) = self.store.pool(&pool.key)? {
                            self.store.put_pool(&Pool { used_at: host::now(), ..pool })?;
                        }
                        self.assign(&mut claim, order, State::Preparing)
                    })?;
                    claim.begin_use()?;
                    if claim.sandbox.run != sandbox.run {
                        claim.backend()?.relabel(&sandbox.name, &claim.sandbox.run)?;
                    }
                    return Ok(Some((claim, guest)));
                }
                // It has stopped, as after a reboot, or an earlier release made it.
                _ => claim.move_to(State::Removing)?,
            }
        }
        Ok(None)
    }

    pub(super) fn remove_from_pool(&self, sandbox: &Sandbox) -> Result<()> {
        match self.claim_pooled(sandbox)? {
            Some(mut claim) if self.is_here(sandbox) => claim.remove(),
            _ => Ok(()),
        }
    }

    fn claim_pooled(&self, sandbox: &Sandbox) -> Result<Option<Claim<'_>>> {
        self.store.transaction(|| match self.store.sandbox(&sandbox.name)? {
            Some(current) if current.state == State::Pooled => self.lock(current),
            _ => Ok(None),
        })
    }

    /// Starts one more container, unless enough are there or on their way. Gives whether it did.
    fn add_to_pool(&self, key: &str) -> Result<bool> {
        let registered = self.store.transaction(|| {
            let members = self.members(key)?;
            let count = members
                .iter()
                .filter(|member| matches!(member.state, State::Creating | State::Pooled))
                .count();
            match self.store.pool(key)? {
                Some(pool) if count < pool.size => {
                    Ok(Some((self.register(&pool.site, pool.image, Some(pool.key))?, pool.conditions)))
                }
                _ => Ok(None),
            }
        })?;
        let Some((mut claim, conditions)) = registered else { return Ok(false) };
        claim.begin_use()?;
        snapshot::begin(&claim.start(&Spec::new(conditions, &Variables::new())?, &[])?)?;
        claim.on_signal = None;
        claim.move_to(State::Pooled)?;
        claim.is_in_use = false;
        Ok(true)
    }

    fn members(&self, key: &str) -> Result<Vec<Sandbox>> {
        let mut sandboxes = self.store.unsettled_sandboxes()?;
        sandboxes.retain(|sandbox| sandbox.pool.as_deref() == Some(key));
        Ok(sandboxes)
    }
}

/// The conditions that a run must share with a pool. The allowed hosts are no part of a container, but they count:
/// no run gets one that was meant for others.
fn shared_conditions(spec: &Spec) -> Conditions {
    let mut conditions = spec.conditions().clone();
    conditions.timeout = None;
    conditions.services.clear();
    conditions.deny.sort();
    conditions.secret.retain(|secret| secret.contains('@'));
    conditions.secret.sort();
    conditions.allow.sort();
    if let Access::Proxied { .. } = spec.access {
        conditions.add_host.clear();
    }
    if !spec.is_published_by_engine() {
        conditions.publish.clear();
    }
    conditions
}
