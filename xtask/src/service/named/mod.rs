//! Named sandboxes, which last from one command to the next.
//!
//! One has a container while it is ready, and only a snapshot while it is paused. Its supervisor, which lives in a
//! [`Keeper`], carries its connections and records its terminals, but holds nothing that is not also stored. So any
//! call can take a [`Turn`] with the sandbox, and bring back whatever has gone.

mod access;
mod begin;
mod hold;
mod keeper;
mod overview;
mod pause;
mod recording;
mod remove;
mod resume;
mod supervisor;
mod sync;
mod terminals;

use std::path::PathBuf;

pub use access::{HostChange, refusals};
pub use keeper::{Keeper, Unsealed};
pub use overview::Overview;
pub use recording::recording_of;
pub use remove::Removal;
use sandcast_core::host;
use sandcast_core::support::{Result, problem, usage};
use sandcast_images::image::Context;
pub use terminals::{Arrival, Purpose, join_terminal};

use super::shelf::Shelf;
use super::tasks::Hook;
use super::{Service, log, secrets_of};
use crate::backend::Guest;
use crate::sandbox::snapshot::Snapshot;
use crate::sandbox::{Event, Named, Secret, Variables};
use crate::store::{Lock, Subject};

/// One call's exclusive use of a sandbox's name. Whoever else wants it waits.
pub struct Turn<'a> {
    context: &'a Context,
    service: &'a Service<'a>,
    /// The caller's variables, which have the values of the sandbox's secrets.
    variables: &'a Variables,
    name: String,
    _lock: Lock,
}

impl<'a> Turn<'a> {
    /// Waits for the turn with a name, whether or not a sandbox has it.
    pub fn take(
        context: &'a Context,
        service: &'a Service<'a>,
        variables: &'a Variables,
        name: &str,
    ) -> Result<Self> {
        Ok(Self {
            context,
            service,
            variables,
            name: name.to_owned(),
            _lock: service.store.lock(Subject::Name, name)?,
        })
    }

    /// Takes the turn as [`Self::take`] does, but gives `None` in place of waiting.
    pub fn try_take(
        context: &'a Context,
        service: &'a Service<'a>,
        variables: &'a Variables,
        name: &str,
    ) -> Result<Option<Self>> {
        let lock = service.store.try_lock(Subject::Name, name)?;
        Ok(lock.map(|lock| Self { context, service, variables, name: name.to_owned(), _lock: lock }))
    }

    /// Refuses unless there is such a sandbox, and it is this owner's.
    pub fn of_owner(self, owner: Option<&str>) -> Result<Self> {
        let named = self.named()?;
        if named.owner.as_deref() != owner {
            let hint = match named.owner {
                Some(_) => "use another name, or the right `--owner`",
                None => "it was made with no `--owner`, and no USER",
            };
            return Err(problem!(Snapshot, "the sandbox `{}` belongs to another owner", self.name)
                .hint(hint)
                .refused());
        }
        Ok(self)
    }

    /// The sandbox as it now is.
    pub fn named(&self) -> Result<Named> {
        self.service.store.named(&self.name)
    }

    /// Changes the stored sandbox, and gives it as it then is.
    pub fn change(&self, change: impl FnOnce(&mut Named)) -> Result<Named> {
        self.service.store.change_named(&self.name, |named| {
            change(named);
            Ok(())
        })
    }

    /// Adds an event to the sandbox's run.
    pub fn add_event(&self, event: Event) -> Result<()> {
        self.service.store.add_event(&self.name, event)
    }

    /// The images of the sandbox's own site.
    fn shelf(&self) -> Result<Shelf<'a>> {
        Ok(Shelf { context: self.context, store: &self.service.store, site: self.named()?.site })
    }

    fn is_supervised(&self) -> Result<bool> {
        self.service.is_supervised(&self.named()?)
    }

    fn folder(&self) -> Result<PathBuf> {
        log::create_folder(&self.context.home, &self.name)
    }

    /// The values to search for and to mask. It fails if one that the sandbox has had is not to be had.
    fn secrets(&self, guest: &Guest) -> Result<Vec<Secret>> {
        let secrets = secrets_of(&self.service.store.get(&self.name)?, guest, self.variables)?;
        let is_lost = |name: &&String| {
            secrets.iter().all(|secret| secret.name != **name || secret.trimmed().is_empty())
        };
        if let Some(name) = self.named()?.known_secrets.iter().find(is_lost) {
            let message =
                format!("`{}` has had the value of `{name}`, which this call cannot search for", self.name);
            return Err(usage(message, "export it, and run this again"));
        }
        Ok(secrets)
    }

    /// Runs a hook as for a task of the sandbox's name.
    fn fire(&self, hook: Hook, named: &Named) -> Result<()> {
        let files = named.snapshots.last().unwrap_or(&named.image).clone();
        let snapshot = Snapshot::new(&self.name, files, named.image.clone(), host::now());
        hook.run(&self.context.home, &Snapshot { owner: named.owner.clone(), ..snapshot })
    }
}
