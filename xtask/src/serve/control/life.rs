//! A served sandbox's life: create, connect, pause, fork, expire and kill. All of this runs on a worker.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use http::StatusCode;
use jiff::Timestamp;
use sandcast_core::host;
use sandcast_core::support::{Result, json};

use super::network::{narrowed, resized};
use super::wire::{self, Network, NewSandbox};
use crate::sandbox::mask::Masker;
use crate::sandbox::record::Ending;
use crate::sandbox::served::{OnTimeout, Served, later};
use crate::sandbox::{Conditions, Event, Named, Record};
use crate::serve::error::{Answer, Error};
use crate::serve::keys::{Grant, Private};
use crate::serve::reached::Reached;
use crate::serve::workers::Work;
use crate::serve::{Server, limits};
use crate::service::named::{Removal, Turn};

const ID_LENGTH: usize = 20;

impl Work {
    /// Finds a served sandbox that is ready or paused. Another owner's is not found, and nor is one whose time is up.
    pub fn find(&self, owner: Option<&str>, id: &str) -> Answer<Named> {
        let is_an_id = id.len() == ID_LENGTH && id.chars().all(|c| c.is_ascii_alphanumeric());
        let is_visible = |named: &Named| {
            let is_theirs = owner.is_none() || named.owner.as_deref() == owner;
            is_theirs && named.served.is_some() && named.has_been_ready && !named.has_expired(&host::now())
        };
        match if is_an_id { self.store().find_named(id)? } else { None } {
            Some(named) if is_visible(&named) => Ok(named),
            _ => Err(Error::not_found(format!("the sandbox {id:?} was not found"))),
        }
    }

    pub fn turn(&self, owner: Option<&str>, id: &str) -> Answer<Turn<'_>> {
        self.find(owner, id)?;
        let turn = self.take(id)?;
        self.find(owner, id)?;
        Ok(turn)
    }

    fn take(&self, id: &str) -> Result<Turn<'_>> {
        Turn::take(self.server.context, &self.sandboxes.service, &self.server.variables, id)
    }

    /// Makes a sandbox from a template. `retry` has the idempotency key and the request. The key decides the id, so a
    /// second try finds the first's sandbox.
    pub fn create(&self, owner: &str, wanted: NewSandbox, retry: Option<(String, Bytes)>) -> Answer<Named> {
        let Server { keys, metrics, pools, .. } = self.server;
        let begun_at = Instant::now();
        wanted.refuse_left_out()?;
        let id = retry.as_ref().map_or_else(new_id, |(key, _)| {
            format!("{:.ID_LENGTH$}", keys.token(Grant::Request, &format!("{owner} {key}")))
        });
        let request = retry.map(|(_, bytes)| keys.token(Grant::Request, &String::from_utf8_lossy(&bytes)));
        let turn = self.take(&id)?;
        if request.is_some()
            && let Some(earlier) = self.earlier_try(&id, &request)?
        {
            return Ok(earlier);
        }

        let boot = self.boot(owner, wanted.template.as_deref().unwrap_or("base"))?;
        let network = wanted.network.clone().unwrap_or_default();
        let network = Network { has_internet: wanted.has_internet.or(network.has_internet), ..network };
        let wishes = network.wishes()?;
        let conditions = resized(&narrowed(&boot.conditions, &wishes)?, wanted.cpu_count, wanted.memory_mb)?;
        let private = Private {
            env: wanted.env_vars.clone().unwrap_or_default(),
            rules: network.header_rules(&conditions)?,
        };
        let metadata = wanted.metadata.clone().unwrap_or_default();
        check_settings(&metadata, &private, &conditions)?;
        let life = wire::life(wanted.timeout)?;
        let served = Served {
            template: boot.origin,
            metadata,
            started_at: host::now(),
            // Its own life counts from when it is ready.
            end_at: later(Timestamp::now(), life + limits::PATIENCE),
            timeout: life,
            on_timeout: wanted.on_timeout(),
            resumes_itself: wanted.resumes_itself(),
            paused_at: None,
            retention: wire::retention(wanted.paused_retention_seconds)?,
            wishes,
            ceiling: boot.conditions,
            sealed: keys.seal(owner, &private),
            request,
        };
        let image = boot.record.image_id.clone().unwrap_or(boot.start.id.clone());
        let named = Named {
            owner: Some(owner.to_owned()),
            served: Some(served),
            ..Named::new(&id, image, conditions, life, host::now())
        };
        let launched = self.sandboxes.launch(
            &turn,
            named,
            Record { started_at: host::now(), ..boot.record },
            boot.start,
            None,
        );
        pools.want_refill();
        let guest = launched?;
        let named = self.end_at(&turn, later(Timestamp::now(), life))?;
        self.remember(&named, guest)?;
        metrics.creates.fetch_add(1, Ordering::Relaxed);
        metrics.create_micros.fetch_add(begun_at.elapsed().as_micros() as u64, Ordering::Relaxed);
        Ok(named)
    }

    /// The sandbox that the same request has made. One whose making was cut short is forgotten.
    fn earlier_try(&self, id: &str, request: &Option<String>) -> Answer<Option<Named>> {
        let used =
            |why: &str| Error::new(StatusCode::CONFLICT, format!("this idempotency key was used {why}"));
        match self.store().find_named(id)? {
            Some(named) if named.served.as_ref().is_some_and(|served| served.request != *request) => {
                Err(used("for another request"))
            }
            Some(named) if named.has_been_ready => Ok(Some(named)),
            Some(_) => Ok(self.sandboxes.service.forget(id, Ending::Interrupted).map(|()| None)?),
            None if self.store().find_run(id)?.is_some_and(|record| record.outcome == Ending::Exited) => {
                Err(used("for a sandbox that has ended"))
            }
            None => Ok(None),
        }
    }

    /// Resumes it if need be, and gives whether it was paused. The life of one that runs only grows.
    pub fn connect(&self, owner: &str, id: &str, wanted: &wire::Connect) -> Answer<(Named, bool)> {
        let life = wire::life(wanted.timeout)?;
        let turn = self.turn(Some(owner), id)?;
        let before = turn.named()?;
        let was_paused = wire::is_paused(&before);
        let is_resized = wanted.cpu_count.is_some() || wanted.memory_mb.is_some();
        if is_resized && (!was_paused || before.is_held && wanted.memory != Some(false)) {
            return Err(Error::invalid(
                "a sandbox gets other cores or memory only as it resumes without its processes",
            ));
        }
        let Some(served) = &before.served else { return Err(Error::not_found("the sandbox was not found")) };
        let Conditions { cpus, memory, .. } = resized(&served.ceiling, wanted.cpu_count, wanted.memory_mb)?;
        if before.is_held && wanted.memory == Some(false) {
            turn.pause()?;
        }
        if is_resized {
            turn.change(|named| named.conditions = Conditions { cpus, memory, ..named.conditions.clone() })?;
        }
        self.wake(&turn)?;
        let end_at = later(Timestamp::now(), life);
        Ok((self.end_at(&turn, if was_paused { end_at } else { end_at.max(served.end_at) })?, was_paused))
    }

    /// Connects to a sandbox for a call. A paused one is resumed only if it was made to be.
    pub fn reach(&self, owner: Option<&str>, id: &str) -> Answer<Arc<Reached>> {
        let as_gone = |error: Error| {
            if error.status == StatusCode::NOT_FOUND {
                Error::gone("it has ended, or never was")
            } else {
                error
            }
        };
        let turn = self.turn(owner, id).map_err(as_gone)?;
        self.expire(&turn)?;
        let named = self.find(owner, id).map_err(as_gone)?;
        if named.served.as_ref().is_some_and(|served| served.paused_at.is_some() && !served.resumes_itself) {
            return Err(Error::gone("it is paused"));
        }
        Ok(self.wake(&turn)?)
    }

    fn wake(&self, turn: &Turn) -> Result<Arc<Reached>> {
        let guest = turn.bring_back()?;
        let named = turn.named()?;
        // Its guest holds it by itself when no server is there at its deadline.
        guest.release()?;
        self.remember(&named, guest)
    }

    pub fn set_timeout(&self, owner: &str, id: &str, life: Duration) -> Answer<()> {
        let turn = self.turn(Some(owner), id)?;
        if wire::is_paused(&turn.named()?) {
            return Err(Error::not_found(format!(
                "the sandbox {id} is paused, so it was not found among those that run"
            )));
        }
        Ok(self.end_at(&turn, later(Timestamp::now(), life)).map(drop)?)
    }

    pub fn set_retention(&self, owner: &str, id: &str, retention: Option<Duration>) -> Answer<()> {
        Ok(self.reschedule(&self.turn(Some(owner), id)?, |served| served.retention = retention).map(drop)?)
    }

    fn end_at(&self, turn: &Turn, time: Timestamp) -> Result<Named> {
        self.reschedule(turn, |served| served.end_at = time)
    }

    /// Stores a change of its deadlines. Its supervisor tells the guest.
    fn reschedule(&self, turn: &Turn, change: impl FnOnce(&mut Served)) -> Result<Named> {
        turn.change(|named| {
            named.revision += 1;
            named.served.as_mut().map(change);
        })
    }

    /// Replaces all that was asked of the network before.
    pub fn set_network(&self, owner: &str, id: &str, network: &Network) -> Answer<()> {
        let keys = &self.server.keys;
        let turn = self.turn(Some(owner), id)?;
        let before = turn.named()?;
        let Some(served) = &before.served else { return Ok(()) };
        let wishes = network.wishes()?;
        let conditions = narrowed(&served.ceiling, &wishes)?;
        if conditions.network != before.conditions.network {
            return Err(Error::invalid("a sandbox cannot join or leave a network of the engine's"));
        }
        let private = Private { rules: network.header_rules(&conditions)?, ..keys.open(&before)? };
        check_settings(&served.metadata, &private, &conditions)?;
        let served = Served { wishes, sealed: keys.seal(owner, &private), ..served.clone() };
        turn.change_conditions(|named| {
            named.conditions =
                Conditions { allow: conditions.allow, deny: conditions.deny, ..named.conditions.clone() };
            named.served = Some(served);
            Ok(())
        })?;
        self.server.reachable.forget(id);
        Ok(())
    }

    pub fn pause(&self, owner: &str, id: &str, keeps_processes: bool) -> Answer<()> {
        let turn = self.turn(Some(owner), id)?;
        if wire::is_paused(&turn.named()?) {
            return Err(Error::new(StatusCode::CONFLICT, "the sandbox is paused already"));
        }
        self.server.keeper.journal.flush();
        Ok(if keeps_processes { turn.hold() } else { turn.pause().map(drop) }?)
    }

    pub fn fork(&self, owner: &str, id: &str, count: u32, life: Duration) -> Answer<Vec<Answer<Named>>> {
        let first = self.turn(Some(owner), id)?;
        let fork = |_| {
            let turn = self.take(&new_id())?;
            let guest = turn.fork_from(&first, |fork| {
                if let Some(served) = &mut fork.served {
                    let end_at = later(Timestamp::now(), life + limits::PATIENCE);
                    *served = Served {
                        started_at: host::now(),
                        end_at,
                        timeout: life,
                        paused_at: None,
                        request: None,
                        ..served.clone()
                    };
                }
            })?;
            let named = self.end_at(&turn, later(Timestamp::now(), life))?;
            self.remember(&named, guest)?;
            Ok(named)
        };
        Ok((0..count).map(fork).collect())
    }

    /// Kills or pauses a sandbox whose time is up.
    pub fn expire(&self, turn: &Turn) -> Result<()> {
        let Some(served) = turn.named()?.served else { return Ok(()) };
        let paused = match served.on_timeout {
            _ if served.due_at() > Timestamp::now() => return Ok(()),
            _ if served.paused_at.is_some() => return self.kill(turn, Removal::Expire),
            OnTimeout::Kill => return self.kill(turn, Removal::Expire),
            OnTimeout::Hold => turn.hold(),
            OnTimeout::Pause => turn.pause().map(drop),
        };
        if let Err(failure) = &paused {
            // Its files could not be saved, so they stay in its container, whose guest stops the processes by itself.
            turn.change(|named| {
                named.is_held = named.has_container;
                named.served = Some(Served { paused_at: Some(Timestamp::now()), ..served });
            })?;
            let mut masker = Masker::of_secrets(&self.masked_values(&turn.named()?)?);
            let reason = masker.mask_start(&failure.with_hints(), limits::EVENT_TEXT_BYTES);
            turn.add_event(Event::SaveFailed { reason })?;
        }
        paused
    }

    pub fn kill(&self, turn: &Turn, removal: Removal) -> Result<()> {
        self.server.reachable.forget(&turn.named()?.name);
        self.server.keeper.journal.flush();
        turn.remove(removal)
    }
}

fn new_id() -> String {
    hex::encode(host::random::<{ ID_LENGTH / 2 }>())
}

fn check_settings(
    metadata: &BTreeMap<String, String>,
    private: &Private,
    conditions: &Conditions,
) -> Answer<()> {
    if json::compact(metadata).len().max(json::compact(private).len()) > limits::SETTINGS_BYTES {
        return Err(Error::too_large(
            "a sandbox's metadata, or its variables with its rules,",
            limits::SETTINGS_BYTES,
        ));
    }
    limits::check_variables(&private.env)?;
    let has_zero = |(key, value): (&String, &String)| key.contains('\0') || value.contains('\0');
    if metadata.iter().chain(&private.env).any(has_zero)
        || private.env.keys().any(|name| name.is_empty() || name.contains('='))
    {
        return Err(Error::invalid(
            "a variable's name is not empty and has no `=`, and no text has a zero byte",
        ));
    }
    let is_secret =
        |name: &&String| conditions.secret.iter().any(|secret| secret.split('@').next() == Some(name));
    match private.env.keys().find(is_secret) {
        Some(name) => {
            Err(Error::invalid(format!("`{name}` is a secret of the template's, which a request cannot set")))
        }
        None => Ok(()),
    }
}
