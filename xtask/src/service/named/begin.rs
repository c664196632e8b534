//! Making a named sandbox: a new one, or a fork of one. One that never gets ready leaves only a failed record.

use sandcast_core::host::{self, terminal};
use sandcast_core::support::{Result, problem, quote};

use super::Turn;
use crate::backend::Guest;
use crate::sandbox::record::Ending;
use crate::sandbox::{Conditions, Event, Named, Record};
use crate::service::claim::Claim;
use crate::service::tasks::Hook;
use crate::service::{Live, Service, log, network, new_run_id};
use crate::store::Subject;
use crate::workspace::{Baseline, Changes, sync};

impl<'a> Turn<'a> {
    /// Refuses a name that a sandbox has, or any record but that of a sandbox which was removed.
    pub fn refuse_if_taken(&self) -> Result<()> {
        let store = &self.service.store;
        let name = &self.name;
        if store.find_named(name)?.is_some() {
            let hint = format!("choose another name, or `sandcast sandbox remove {name}` first");
            return Err(problem!(Conflict, "there is a sandbox `{name}` already").hint(hint).invalid());
        }
        match store.find_run(name)? {
            Some(record) if !record.is_named || !store.is_own(name)? => {
                Err(problem!(Conflict, "there is a run `{name}` already")
                    .hint("choose another name")
                    .invalid())
            }
            _ => Ok(()),
        }
    }

    /// Makes the sandbox of the container that `start` gives, which has its files and its record by then.
    pub fn create(&self, named: &Named, start: impl FnOnce() -> Result<Live<'a>>) -> Result<Guest> {
        for published in &named.spec(self.variables)?.published {
            network::bind(published)?;
        }
        self.begin(named, || {
            let (claim, guest) = start()?.into_parts();
            let keep = &claim.sandbox.keep;
            if keep.changes || !keep.secrets.is_empty() {
                self.change(|named| {
                    named.keeps_changes = keep.changes;
                    named.known_secrets = keep.secrets.clone();
                })?;
            }
            Ok((claim, guest))
        })
    }

    /// Makes the sandbox of this turn from another's files of this moment. The other goes on.
    /// `adjust` gives it what it does not take over as it is: its branch, or its deadline.
    pub fn fork_from(&self, first: &Turn, adjust: impl FnOnce(&mut Named)) -> Result<Guest> {
        let store = &self.service.store;
        let original = first.usable()?;
        // Only one of the two could have a published port.
        let conditions = Conditions { publish: Vec::new(), ..original.conditions.clone() };
        let mut fork = Named {
            owner: original.owner.clone(),
            site: original.site.clone(),
            workspace: original.workspace,
            keeps_changes: original.keeps_changes,
            soft_denials: original.soft_denials.clone(),
            known_secrets: original.known_secrets.clone(),
            agent: original.agent.clone(),
            served: original.served.clone(),
            group: original.group.clone(),
            ..Named::new(&self.name, original.image.clone(), conditions, original.ttl, host::now())
        };
        adjust(&mut fork);
        self.values_of_secrets(&fork)?;
        let guest = self.begin(&fork, || {
            let snapshot = self.copy_files_of(first, &original)?;
            let past = store.get(&first.name)?;
            store.begin(&Record {
                id: self.name.clone(),
                command: Vec::new(),
                conditions: Conditions { publish: Vec::new(), ..past.conditions.clone() },
                snapshot: Some(snapshot.clone()),
                started_at: host::now(),
                cold_start_ms: None,
                exit_code: None,
                timed_out: false,
                connections: Vec::new(),
                ..past
            })?;
            self.start_container(&self.change(|fork| {
                fork.snapshots.push(snapshot);
                if let Some(link) = &mut fork.link {
                    link.saved_work = link.work.clone();
                }
            })?)
        })?;
        first.add_event(Event::Fork { name: self.name.clone(), keeps_processes: false })?;
        Ok(guest)
    }

    /// Gives a snapshot of the other sandbox's files, and takes over its baseline and its changes so far.
    fn copy_files_of(&self, first: &Turn, original: &Named) -> Result<sandcast_core::oci::Digest> {
        if original.keeps_changes {
            Baseline::share(&first.folder()?, &self.folder()?)?;
        }
        let Some(guest) = first.reach()? else {
            Changes::copy_kept(&first.folder()?, &self.folder()?)?;
            return first.latest_snapshot(original);
        };
        let secrets = first.secrets(&guest)?;
        let _frozen = guest.freeze()?;
        if original.keeps_changes {
            Changes::of(&Baseline::load(&first.folder()?)?, &guest, &secrets)?.keep(&self.folder()?)?;
        }
        first.save_files(&guest, &secrets)
    }

    fn begin(&self, named: &Named, start: impl FnOnce() -> Result<(Claim<'a>, Guest)>) -> Result<Guest> {
        self.refuse_if_taken()?;
        self.free_the_name()?;
        self.service.store.transaction(|| {
            self.refuse_if_full(named)?;
            self.service.store.put_named(named)
        })?;
        let made = start().and_then(|(claim, guest)| {
            self.supervise(Some(&guest))?;
            self.start_services(&guest)?;
            self.declare_ready(claim)?;
            Ok(guest)
        });
        let guest =
            made.inspect_err(|_| self.service.or_note(self.service.forget(&self.name, Ending::Failed)))?;
        self.service.store.change_record(&self.name, |record| {
            let waited =
                record.started_at.parse().map(|asked_at| jiff::Timestamp::now().duration_since(asked_at));
            Record {
                cold_start_ms: waited.ok().and_then(|waited| waited.as_millis().try_into().ok()),
                ..record
            }
        })?;
        if let Some(mut link) = self.named()?.link {
            // If this fails, the first sync tries again.
            self.service.or_note(sync::begin(&mut link, &guest));
            self.change(|named| named.link = Some(link))?;
        }
        self.fire(Hook::Create, &self.named()?)?;
        Ok(guest)
    }

    /// Refuses a container to a server's sandbox where they all have as many as they may. Only inside a transaction.
    pub(super) fn refuse_if_full(&self, named: &Named) -> Result<()> {
        if named.served.is_some()
            && let Some(keeper) = &self.service.keeper
            && self.service.store.places_taken()? >= keeper.places
        {
            let problem = problem!(Limit, "the maximum number of concurrent sandboxes is {}", keeper.places);
            return Err(problem.hint("kill one, or pause one without its memory").refused());
        }
        Ok(())
    }

    /// Gives the record of a removed sandbox of this name an id of its own.
    fn free_the_name(&self) -> Result<()> {
        let Service { store, home, .. } = self.service;
        let Some(record) = store.find_run(&self.name)? else { return Ok(()) };
        let id = format!("{}-{}", self.name, new_run_id());
        let folder = log::folder_of(home, &self.name)?;
        store.transaction(|| {
            store.rename_run(&record, &id)?;
            if fs_err::exists(&folder)? {
                fs_err::rename(&folder, log::folder_of(home, &id)?)?;
            }
            Ok(())
        })?;
        terminal::progress(
            "Renamed",
            format!("the record of the earlier {} to {id}", quote::shell(&self.name)),
        );
        Ok(())
    }
}

impl Service<'_> {
    /// Forgets the named sandboxes whose making was cut short.
    pub(in crate::service) fn forget_unfinished(&self) -> Result<()> {
        for name in self.store.unfinished_named()? {
            if let Some(_lock) = self.store.try_lock(Subject::Name, &name)?
                && self.store.find_named(&name)?.is_some_and(|named| !named.has_been_ready)
            {
                self.forget(&name, Ending::Interrupted)?;
            }
        }
        Ok(())
    }

    /// Removes a named sandbox that has no container from the store, and ends its record.
    pub fn forget(&self, name: &str, outcome: Ending) -> Result<()> {
        let folder = log::folder_of(&self.home, name)?;
        self.dismiss_supervisor(name)?;
        self.store.transaction(|| {
            self.store.change_record(name, |record| Record {
                outcome,
                ended_at: Some(host::now()),
                ..record
            })?;
            self.store.remove_named(name)
        })?;
        if self.store.find_run(name)?.is_none() && fs_err::exists(&folder)? {
            fs_err::remove_dir_all(&folder)?;
        }
        Baseline::discard(&folder)
    }
}
