//! Changing what a named sandbox may reach, and what may reach it, with no restart.

use std::time::{Duration, Instant};

use sandcast_core::support::{Diagnostic, Result, problem, usage};

use super::Turn;
use crate::sandbox::spec::Life;
use crate::sandbox::{Conditions, Event, Named, Record, policy};
use crate::service::network;
use crate::service::reconcile::POLL;

/// How long the supervisor has to put a change into effect.
const PATIENCE: Duration = Duration::from_secs(60);

/// Whether a host is opened or closed.
#[derive(Clone, Copy)]
pub enum HostChange {
    Allow,
    Revoke,
}

impl Turn<'_> {
    /// Opens or closes hosts. A paused sandbox stays paused, and has the change when it resumes.
    pub fn change_hosts(&self, hosts: &[String], change: HostChange) -> Result<Named> {
        self.change_conditions(|named| {
            for host in hosts {
                let event = match change {
                    HostChange::Allow => named.allow(host).map(|()| Event::Allow { host: host.clone() }),
                    HostChange::Revoke => named.revoke(host).map(|()| Event::Revoke { host: host.clone() }),
                };
                self.add_event(event?)?;
            }
            Ok(())
        })
    }

    /// Makes one of the sandbox's ports reachable.
    pub fn publish(&self, ports: &str) -> Result<Named> {
        let published =
            policy::parse_publish(ports).map_err(|hint| usage(format!("{ports:?} names no ports"), hint))?;
        let is_published = |named: &Named| named.conditions.publish.iter().any(|known| known == ports);
        if !is_published(&self.named()?) {
            network::bind(&published)?;
        }
        let named = self.change_conditions(|named| {
            if !is_published(named) {
                named.conditions.publish.push(ports.to_owned());
                self.add_event(Event::Publish { ports: ports.to_owned() })?;
            }
            Ok(())
        })?;
        if !is_published(&named) {
            return Err(problem!(Io, "cannot publish on {}", published.outside)
                .hint("choose another port")
                .outside());
        }
        Ok(named)
    }

    /// Stores a change, and waits until it is in effect.
    pub fn change_conditions(&self, change: impl FnOnce(&mut Named) -> Result<()>) -> Result<Named> {
        let store = &self.service.store;
        let is_paused = self.container()?.is_none();
        if !is_paused {
            self.attend()?;
        }
        let mut named = store.transaction(|| {
            let named = store.change_named(&self.name, |named| {
                named.revision += 1;
                change(named)
            })?;
            let Conditions { allow, deny, publish, .. } = named.conditions.clone();
            store.change_record(&self.name, |record| Record {
                conditions: Conditions { allow, deny, publish, ..record.conditions.clone() },
                ..record
            })?;
            Ok(named)
        })?;
        if let Some(keeper) = &self.service.keeper {
            keeper.follow(self.context, self.service, self.variables, &named)?;
            named = self.named()?;
        }
        let deadline = Instant::now() + PATIENCE;
        while !is_paused && named.applied != named.revision {
            if Instant::now() > deadline {
                let problem = problem!(Guest, "the supervisor of `{}` does not answer", self.name);
                return Err(problem
                    .hint("the change is stored, and holds once the sandbox has been paused")
                    .outside());
            } else if !self.is_supervised()? {
                self.attend()?;
            }
            std::thread::sleep(POLL);
            named = self.named()?;
        }
        Ok(named)
    }
}

/// The note on the hosts that the sandbox was refused, and would be still.
pub fn refusals(named: &Named, record: &Record) -> Option<Diagnostic> {
    network::refusals(&named.open_refusals(&record.connections), &Life::Named(named.name.clone()))
}
