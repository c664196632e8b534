//! What a named sandbox is doing, found out without changing it.

use sandcast_core::host::site::BackendKind;
use sandcast_core::support::Result;
use sandcast_guest::protocol::Exit;
use serde::Serialize;

use crate::backend;
use crate::sandbox::record::{Connections, exit_code};
use crate::sandbox::{Named, State};
use crate::service::Service;

/// What `sandbox list` shows of one sandbox.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub name: String,
    pub state: Standing,
    pub backend: BackendKind,
    pub image: String,
    pub owner: Option<String>,
    pub branch: Option<String>,
    pub agent: Option<String>,
    /// Whether its own command runs.
    pub running: bool,
    pub exit_code: Option<i32>,
    /// The hosts that it asked for, and would still be refused, each as `sandbox allow` takes it.
    pub refused: Vec<String>,
    pub last_active: String,
    pub expires_at: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Starting,
    Ready,
    /// It has no container, or one that has stopped, as after a reboot, or its processes are held.
    Paused,
}

impl Service<'_> {
    /// Finds out what `sandbox list` shows of this sandbox.
    pub fn overview(&self, named: &Named) -> Result<Overview> {
        let record = self.store.find_run(&named.name)?.unwrap_or_default();
        let as_it_is_allowed = |line: Connections| {
            let pattern = line.flag.as_deref().and_then(|flag| flag.strip_prefix("--allow "));
            pattern.unwrap_or(&line.host).to_owned()
        };
        let mut refused =
            Vec::from_iter(named.open_refusals(&record.connections).into_iter().map(as_it_is_allowed));
        refused.sort();
        refused.dedup();
        let (state, exit) = self.standing(named)?;
        let exit_code = named.command.and_then(|command| command.exit_code.or(exit.map(exit_code)));
        Ok(Overview {
            name: named.name.clone(),
            state,
            backend: named.site.backend,
            image: record.image,
            owner: named.owner.clone(),
            branch: named.link.as_ref().map(|link| link.branch.clone()),
            agent: named.agent.as_ref().map(|agent| agent.name.clone()),
            running: named.command.is_some() && exit_code.is_none(),
            exit_code,
            refused,
            last_active: named.last_active.clone(),
            expires_at: named.expires_at(),
        })
    }

    /// Finds the sandbox's state, and how its command has ended if no supervisor was there to store that.
    fn standing(&self, named: &Named) -> Result<(Standing, Option<Exit>)> {
        if named.is_held {
            return Ok((Standing::Paused, None));
        }
        let container = match self.store.container_of(&named.name)? {
            Some(container) if container.state == State::Ready => container,
            None if named.has_been_ready => return Ok((Standing::Paused, None)),
            _ => return Ok((Standing::Starting, None)),
        };
        if !self.is_here(&container) || self.is_supervised(named)? {
            return Ok((Standing::Ready, None));
        }
        let guest = match self.backend_of(&container)?.connect(&container.name) {
            Ok(guest) if guest.status().is_ok() => guest,
            Err(error @ backend::Error::Unreachable(_)) => return Err(error.into()),
            _ => return Ok((Standing::Paused, Some(Exit::KILLED))),
        };
        match named.main_terminal() {
            Some(terminal) if named.is_command_running() => {
                Ok((Standing::Ready, guest.exit_of(terminal.process)?))
            }
            _ => Ok((Standing::Ready, None)),
        }
    }
}
