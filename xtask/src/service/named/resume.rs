//! Bringing a named sandbox back: its container after a pause or a reboot, its supervisor, and its services.

use crate::backend::Kubernetes;
use crate::sandbox::environment::WorkspaceKind;
use crate::sandbox::{Record, served};
use crate::service::shelf::Shelf;
use sandcast_core::host::site::Site;
use sandcast_core::host::{self, terminal};
use sandcast_core::oci::Digest;
use sandcast_core::support::{Diagnostic, Result, printable, problem, usage};
use sandcast_guest::protocol::Exit;

use super::{Turn, terminals};
use crate::backend::{self, Guest};
use crate::sandbox::state::Keep;
use crate::sandbox::{Event, Named, Sandbox, Secret, State, WORKSPACE, secret};
use crate::service::claim::Claim;
use crate::service::reconcile::{POLL, elsewhere};
use crate::service::tasks::Hook;
use crate::service::{Order, services};
use crate::workspace::sync;

impl<'a> Turn<'a> {
    /// Makes the sandbox ready for a command, whatever has happened to it, and gives its guest.
    pub fn bring_back(&self) -> Result<Guest> {
        self.usable()?;
        let guest = self.attend()?;
        let named = self.named()?;
        if named.is_held {
            self.release(&guest)?;
        }
        let named = self.change(|named| named.last_active = host::now())?;
        if let Some(deadlines) = named.deadlines(jiff::Timestamp::now()) {
            guest.set_deadlines(deadlines)?;
        }
        if !named.has_services {
            self.start_services(&guest)?;
        }
        Ok(guest)
    }

    /// Gives the sandbox a running container and a supervisor. Processes that are held stay so.
    pub(super) fn attend(&self) -> Result<Guest> {
        let guest = match self.reach()? {
            Some(guest) => guest,
            None => self.resume()?,
        };
        if !self.is_supervised()? {
            self.supervise(None)?;
        }
        Ok(guest)
    }

    /// Brings back a sandbox that has lost its supervisor, for a call that can do without. A paused one stays paused.
    pub fn revive(&self) -> Result<()> {
        if self.container()?.is_some() && !self.is_supervised()? {
            self.context.or_note(if self.named()?.is_held { self.attend() } else { self.bring_back() });
        }
        Ok(())
    }

    /// As [`Self::revive`], for a call that only reads. A sandbox whose container is lost gets no new one.
    pub fn revive_unless_lost(&self) -> Result<()> {
        let is_orphaned = self.container()?.is_some() && !self.is_supervised()?;
        let has_expired = self.named()?.has_expired(&host::now());
        if is_orphaned && !has_expired && self.context.or_note(self.reach()).flatten().is_some() {
            self.revive()?;
        }
        Ok(())
    }

    /// The sandbox, unless it has expired.
    pub(super) fn usable(&self) -> Result<Named> {
        let named = self.named()?;
        if named.has_expired(&host::now()) {
            let problem = problem!(Snapshot, "the sandbox `{}` expired at {}", self.name, named.expires_at());
            return Err(problem
                .hint(format!("`sandcast sandbox remove {}` keeps its changes", self.name))
                .refused());
        }
        Ok(named)
    }

    /// The guest of the sandbox's container, which is started again if it has stopped. `None` while it is paused.
    pub fn reach(&self) -> Result<Option<Guest>> {
        let Some(container) = self.container()? else { return Ok(None) };
        let backend = self.service.backend_of(&container)?;
        let known = self.service.keeper.as_ref().and_then(|keeper| keeper.guest_of(&self.name));
        match known.map_or_else(|| backend.connect(&container.name), Ok) {
            Ok(guest) if guest.status().is_ok() => return Ok(Some(guest)),
            Err(error @ backend::Error::Unreachable(_)) => return Err(error.into()),
            _ => {}
        }
        let named = self.change(|named| named.has_services = false)?;
        for terminal in named.terminals {
            terminals::end(&self.service.store, &self.name, terminal, Exit::KILLED)?;
        }
        match backend.restart(&container.name) {
            Err(backend::Error::Gone) => {
                self.accept_loss(&container, backend.cause_of_loss(&container.name)).map(|()| None)
            }
            restarted => {
                let guest = restarted?;
                terminal::progress(
                    "Restarted",
                    format!("{}, which had stopped; its files are as they were", self.name),
                );
                if named.is_held {
                    guest.hold()?;
                } else {
                    self.add_event(Event::Resume { keeps_processes: false })?;
                }
                self.service.dismiss_supervisor(&self.name)?;
                Ok(Some(guest))
            }
        }
    }

    /// Has a sandbox whose container is gone stand as paused, at its latest snapshot. One with none goes back to how it
    /// began, unless that took a copy of a workspace.
    fn accept_loss(&self, container: &Sandbox, reason: String) -> Result<()> {
        let named = self.named()?;
        let problem = problem!(
            NotRestored: "work-lost",
            "`{}` has lost its work since it was last saved: {}",
            self.name,
            printable(&reason)
        );
        if named.snapshots.is_empty() && named.workspace != WorkspaceKind::None {
            let hint = format!(
                "what was synced is on its branch; `sandcast sandbox remove {} --force` frees the name",
                self.name
            );
            return Err(problem.hint(hint).outside());
        }
        self.context
            .note(problem.hint("it goes on with the files of its last snapshot, and what is on its branch"));
        let mut claim = self.claim(container)?;
        self.service.store.transaction(|| {
            self.add_event(Event::Lost { reason, snapshot: named.snapshots.last().cloned() })?;
            claim.move_to(State::Removing)?;
            self.change(|named| {
                if named.snapshots.is_empty() {
                    named.snapshots.push(container.start.clone());
                }
                rewind(named);
            })
        })?;
        self.service.or_note(claim.remove());
        self.service.dismiss_supervisor(&self.name)
    }

    /// Has the sandbox's next container made at another site. It is paused for that, and leaves any server that it
    /// had.
    pub fn move_to(&self, site: Site) -> Result<Vec<Diagnostic>> {
        let before = self.named()?;
        let site = Site { registry: site.registry.or(before.site.registry.clone()), ..site };
        if (site.backend, &site.namespace) == (before.site.backend, &before.site.namespace) {
            return Ok(Vec::new());
        }
        if site.is_cluster() {
            self.context.note_all(Kubernetes::vet(&before.spec(self.variables)?, false)?);
        }
        self.values_of_secrets(&before)?;
        let findings = self.pause()?;
        if before.served.is_some() {
            let note = problem!(NotRestored: "condition", "`{}` has left its server, so E2B's SDK no longer finds it", self.name);
            self.context.note(note.hint(
                "it is now a sandbox of the command line, without the variables and rules of its request",
            ));
        }
        let shelf = Shelf { site: site.clone(), ..self.shelf()? };
        shelf.keep(&shelf.get(&self.latest_snapshot(&self.named()?)?)?)?;
        self.service.store.change_record(&self.name, |record| Record {
            is_unfenced: record.is_unfenced || site.is_unfenced,
            ..record
        })?;
        self.change(|named| {
            named.site = site;
            named.last_active = host::now();
            if named.served.take().is_some() {
                named.ttl = served::RETENTION;
            }
        })?;
        Ok(findings)
    }

    /// The container that the sandbox has. One that a killed call was still making is removed.
    pub(super) fn container(&self) -> Result<Option<Sandbox>> {
        let Some(container) = self.service.store.container_of(&self.name)? else { return Ok(None) };
        if !self.service.is_here(&container) {
            return Err(elsewhere(&container));
        }
        if container.state == State::Ready {
            return Ok(Some(container));
        }
        self.service.settle(&container.name)?;
        std::thread::sleep(POLL);
        self.container()
    }

    /// Takes a ready container, which another call can have only for a moment.
    pub(super) fn claim(&self, container: &Sandbox) -> Result<Claim<'a>> {
        loop {
            if let Some(claim) = self.service.claim(&container.name)? {
                return Ok(claim);
            }
            if self.service.store.sandbox(&container.name)?.is_none() {
                return Err(backend::Error::Gone.into());
            }
            std::thread::sleep(POLL);
        }
    }

    /// Gives a paused sandbox a container, and then the commits that its branch has got meanwhile.
    pub(super) fn resume(&self) -> Result<Guest> {
        let named = self.named()?;
        self.values_of_secrets(&named)?;
        terminal::progress("Resuming", &self.name);
        self.fire(Hook::Resume, &named)?;
        self.service.dismiss_supervisor(&self.name)?;
        self.service.store.transaction(|| {
            if !named.has_container {
                self.refuse_if_full(&named)?;
            }
            self.change(|named| named.has_container = true)
        })?;
        let (claim, guest) = self
            .start_container(&named)
            .inspect_err(|_| drop(self.change(|named| named.has_container = false)))?;
        self.declare_ready(claim)?;
        self.change(|named| named.end_pause(jiff::Timestamp::now()))?;
        self.add_event(Event::Resume { keeps_processes: false })?;
        if let Some(link) = &named.link
            && self.context.or_note(sync::has_news(link)) == Some(true)
            && let Some(synced) = self.context.or_note(self.sync_with(&guest))
        {
            self.context.note_all(synced.finding);
        }
        Ok(guest)
    }

    /// Starts a container from the latest snapshot.
    pub(super) fn start_container(&self, named: &Named) -> Result<(Claim<'a>, Guest)> {
        let order = Order {
            site: &named.site,
            start: &self.shelf()?.get(&self.latest_snapshot(named)?)?,
            spec: &named.spec(self.variables)?,
            secrets: &self.values_of_secrets(named)?,
            workspace: named.workspace,
            mounts: &[],
            record: None,
            keep: Keep::default(),
        };
        let mut live = self.service.create(&order)?;
        live.begin_snapshot()?;
        let (claim, guest) = live.into_parts();
        if named.keeps_changes {
            guest.index(WORKSPACE)?;
        }
        Ok((claim, guest))
    }

    /// Stores that the sandbox is ready. From here on the container holds work, and stays whatever becomes of this
    /// call.
    pub(super) fn declare_ready(&self, mut claim: Claim) -> Result<()> {
        claim.on_signal = None;
        self.service.store.transaction(|| {
            self.change(|named| named.has_been_ready = true)?;
            claim.move_to(State::Ready)
        })?;
        claim.is_in_use = false;
        Ok(())
    }

    /// They are tried only once in each container, so that a service which fails does not keep the user out.
    pub(super) fn start_services(&self, guest: &Guest) -> Result<()> {
        let services = self.change(|named| named.has_services = true)?.conditions.services;
        if services.is_empty() {
            return Ok(());
        }
        services::start(guest, &services, &self.secrets(guest)?)
    }

    /// The values of the sandbox's secrets, from the caller's variables. They are stored nowhere.
    pub(super) fn values_of_secrets(&self, named: &Named) -> Result<Vec<Secret>> {
        for given in &named.conditions.secret {
            let name = given.split('@').next().unwrap_or(given);
            if self.variables.get(name).is_none_or(String::is_empty) {
                let message = format!(
                    "the sandbox `{}` needs the secret `{name}`, which is not in the environment",
                    self.name
                );
                return Err(usage(message, "export it, and run this again; nothing is lost meanwhile"));
            }
        }
        secret::read(&named.conditions.secret, self.variables)
    }

    pub(super) fn latest_snapshot(&self, named: &Named) -> Result<Digest> {
        named.snapshots.last().cloned().ok_or_else(|| {
            let hint = format!("`sandcast sandbox remove {} --force` frees the name", self.name);
            problem!(Snapshot, "the sandbox `{}` has neither a container nor a snapshot", self.name)
                .hint(hint)
                .outside()
        })
    }
}

/// Takes back what the sandbox has had since its latest snapshot, so that the next sync gives it that again.
fn rewind(named: &mut Named) {
    named.begin_pause(jiff::Timestamp::now());
    named.lose_container();
    if let Some(link) = &mut named.link {
        link.work = link.saved_work.clone();
    }
}
