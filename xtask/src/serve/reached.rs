//! The sandboxes that this server has a connection to. A call to one of those needs no store.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sandcast_core::support::Result;
use tokio::sync::Semaphore;

use super::limits;
use super::workers::Work;
use crate::backend::Guest;
use crate::sandbox::spec::Privileges;
use crate::sandbox::{Named, Secret, secret};

/// A shorter value of a client's variable, such as `1`, is in a command by chance.
const SHORTEST_MASKED: usize = 6;

pub struct Reachable {
    sandboxes: Mutex<HashMap<String, Arc<Reached>>>,
    /// One place for each call to any of them.
    pub places: Arc<Semaphore>,
}

/// All that a call needs to know of its sandbox.
pub struct Reached {
    pub name: String,
    pub owner: String,
    pub guest: Guest,
    /// The client's own variables, which each command gets.
    pub env: Vec<(String, String)>,
    /// The values that no event may hold.
    pub masked: Vec<Secret>,
    pub may_be_root: bool,
    /// The longest that a command may run.
    pub timeout: Option<Duration>,
    pub places: Arc<Semaphore>,
}

impl Default for Reachable {
    fn default() -> Self {
        Self { sandboxes: Mutex::default(), places: Arc::new(Semaphore::new(limits::CALLS)) }
    }
}

impl Reachable {
    pub fn get(&self, name: &str) -> Option<Arc<Reached>> {
        self.sandboxes().get(name).cloned()
    }

    pub fn forget(&self, name: &str) {
        self.sandboxes().remove(name);
    }

    pub fn forget_lost(&self) {
        self.sandboxes().retain(|_, reached| !reached.guest.is_lost());
    }

    fn sandboxes(&self) -> MutexGuard<'_, HashMap<String, Arc<Reached>>> {
        self.sandboxes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Work {
    /// Keeps the connection to a sandbox that is ready.
    pub fn remember(&self, named: &Named, guest: Guest) -> Result<Arc<Reached>> {
        let server = self.server;
        let spec = named.spec(&server.variables)?;
        let private = server.keys.open(named)?;
        let reached = Arc::new(Reached {
            name: named.name.clone(),
            owner: named.owner.clone().unwrap_or_default(),
            // One connection serves both, where this server is the supervisor too.
            guest: server.keeper.guest_of(&named.name).unwrap_or(guest),
            env: private.env.into_iter().collect(),
            masked: self.masked_values(named)?,
            may_be_root: spec.privileges() != Privileges::None,
            timeout: spec.timeout,
            places: Arc::new(Semaphore::new(limits::CALLS_PER_SANDBOX)),
        });
        server.reachable.sandboxes().insert(named.name.clone(), reached.clone());
        Ok(reached)
    }

    /// The values that no event of a sandbox may hold: its template's secrets, and what its client has given it.
    pub fn masked_values(&self, named: &Named) -> Result<Vec<Secret>> {
        let private = self.server.keys.open(named)?;
        let headers = private.rules.into_iter().flat_map(|rule| rule.headers);
        let mut masked = secret::read(&named.conditions.secret, &self.server.variables)?;
        masked.extend(maskable(private.env.into_iter().chain(headers)));
        Ok(masked)
    }
}

/// The values of a client's that are kept out of events.
pub fn maskable(pairs: impl IntoIterator<Item = (String, String)>) -> impl Iterator<Item = Secret> {
    pairs.into_iter().filter(|(_, value)| value.trim().len() >= SHORTEST_MASKED).map(Secret::shown)
}
