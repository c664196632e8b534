//! A ready sandbox's supervisor: it carries the sandbox's connections, and records its terminals.
//!
//! It follows what the store says of the sandbox, and ends with the container. It alone has the hidden keys.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use base64::prelude::*;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::{Keeper, Turn, recording};
use crate::backend::{self, Guest};
use crate::egress::authority::Authority;
use crate::sandbox::named::Command;
use crate::sandbox::{Named, Sandbox, Secret, Spec, State, Variables, environment, policy, secret};
use crate::service::Service;
use crate::service::network::{self, Network};
use crate::service::shelf::Shelf;

pub struct Supervisor {
    name: String,
    container: Sandbox,
    network: Network,
    pub guest: Guest,
    secrets: Vec<Secret>,
    published: BTreeSet<String>,
    /// The terminals that have a thread which records them.
    recorded: BTreeSet<u32>,
    /// The terminal of the latest command whose end has been dealt with.
    last_ended: Option<u32>,
    /// When the guest was last given its deadlines.
    renewed_at: Instant,
}

impl Supervisor {
    /// Starts to supervise a sandbox. It connects to the guest, unless it is given a connection.
    pub fn begin(
        keeper: &Keeper,
        context: &Context,
        service: &Service,
        variables: &Variables,
        name: &str,
        connected: Option<&Guest>,
    ) -> Result<Self> {
        let named = service.store.named(name)?;
        let container = service.store.container_of(name)?.ok_or(backend::Error::Gone)?;
        let guest = match connected {
            Some(guest) => guest.clone(),
            None => service.backend_of(&container)?.connect(&container.name)?,
        };
        let spec = named.spec(variables)?;
        let mut secrets = secret::read(&named.conditions.secret, variables)?;
        secrets.extend(context.or_note((keeper.unseal)(&named)).unwrap_or_default().masked);
        let mut network = Network::with_proxy(&spec, &secrets, || authority(service, &named))?;
        network.record(service, name)?;
        network.open(&guest, &spec, || certificate_files(context, service, &container, &spec))?;
        // The container may have been made when the caller's variables had other values.
        secrets.extend(guest.config()?.unwrap_or_default().secrets.into_iter().map(Secret::shown));
        let mut supervisor = Self {
            name: name.to_owned(),
            container,
            network,
            guest,
            secrets,
            published: BTreeSet::new(),
            recorded: BTreeSet::new(),
            renewed_at: Instant::now(),
            last_ended: if named.is_command_running() {
                None
            } else {
                named.command.map(|command| command.terminal)
            },
        };
        supervisor.apply(keeper, context, service, variables, &named)?;
        Ok(supervisor)
    }

    /// Follows the store once. Gives whether there is still a container to supervise.
    pub fn follow(
        &mut self,
        keeper: &Keeper,
        context: &Context,
        service: &Service,
        variables: &Variables,
    ) -> Result<bool> {
        let container = service.store.sandbox(&self.container.name)?;
        let is_there = container.is_some_and(|container| container.state != State::Removing);
        let (true, Some(named)) = (is_there, service.store.find_named(&self.name)?) else { return Ok(false) };
        if named.keeper.as_ref() != Some(&keeper.id) {
            return Ok(false);
        }
        if named.applied != named.revision {
            self.apply(keeper, context, service, variables, &named)?;
        }
        if named.is_command_running()
            && self.renewed_at.elapsed() > (named.ttl / 4).min(Duration::from_secs(60))
        {
            self.renew_deadlines(&named)?;
        }
        for terminal in named.terminals.iter().copied() {
            if self.recorded.insert(terminal.number) {
                let home = context.home.clone();
                let named = named.clone();
                let guest = self.guest.clone();
                let secrets = self.secrets.clone();
                std::thread::spawn(move || {
                    recording::record(&home, &named, terminal, &guest, &secrets, None)
                });
            }
        }
        if named.agent.is_some()
            && let Some(Command { terminal, exit_code: Some(_) }) = named.command
            && self.last_ended != Some(terminal)
            && let Some(turn) = Turn::try_take(context, service, variables, &self.name)?
        {
            // Nobody may be attached, and the user expects the work on the branch. The next sync says what failed.
            self.last_ended = Some(terminal);
            turn.sync_with(&self.guest)?;
        }
        Ok(true)
    }

    fn renew_deadlines(&mut self, named: &Named) -> Result<()> {
        self.renewed_at = Instant::now();
        named
            .deadlines(jiff::Timestamp::now())
            .map_or(Ok(()), |deadlines| self.guest.set_deadlines(deadlines))
    }

    /// Puts the sandbox's hosts, rules, deadlines and ports into effect. A port that cannot be had is taken off its list.
    fn apply(
        &mut self,
        keeper: &Keeper,
        context: &Context,
        service: &Service,
        variables: &Variables,
        named: &Named,
    ) -> Result<()> {
        let spec = named.spec(variables)?;
        // A port of loopback that a server inside holds cannot also lead out, and all else holds without it.
        let _ = self.network.apply_policy(&self.guest, &spec);
        let rules = context.or_note((keeper.unseal)(named)).unwrap_or_default().rules;
        let trusted =
            || Ok((authority(service, named)?, certificate_files(context, service, &self.container, &spec)?));
        self.network.set_rules(&self.guest, rules, trusted)?;
        self.renew_deadlines(named)?;
        let mut refused = Vec::new();
        for text in &named.conditions.publish {
            if self.published.contains(text) {
                continue;
            }
            match policy::parse_publish(text).map(|ports| (network::bind(&ports), ports.inside)) {
                Ok((Ok(listener), port)) => {
                    self.network.publish(&self.guest, listener, port);
                    self.published.insert(text.clone());
                }
                _ => refused.push(text.clone()),
            }
        }
        service.store.change_named(&self.name, |stored| {
            stored.conditions.publish.retain(|text| !refused.contains(text));
            stored.applied = named.revision;
            stored.keeper = Some(keeper.id.clone());
            Ok(())
        })?;
        Ok(())
    }
}

fn certificate_files(
    context: &Context,
    service: &Service,
    container: &Sandbox,
    spec: &Spec,
) -> Result<Vec<String>> {
    let shelf = Shelf { context, store: &service.store, site: container.site.clone() };
    Ok(environment::certificate_files(&shelf.get(&container.start)?, spec))
}

/// The authority of the supervisor before, or else a new one.
fn authority(service: &Service, named: &Named) -> Result<Authority> {
    if let Some(Ok(key)) = named.authority.as_ref().map(|text| BASE64_STANDARD.decode(text)) {
        return Ok(Authority::with_key(&key)?);
    }
    let authority = Authority::new()?;
    service.store.change_named(&named.name, |named| {
        named.authority = Some(BASE64_STANDARD.encode(authority.key()));
        Ok(())
    })?;
    Ok(authority)
}
