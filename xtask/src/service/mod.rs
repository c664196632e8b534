//! The life of a sandbox: it is created, gets its files, runs its command, has its work saved, and is removed.
//!
//! Each step is stored before it is taken. Whoever works on a sandbox holds its lock, which the system lets go
//! however a process ends. So [`Service::reconcile`] can finish what a killed call has left.

mod claim;
mod client;
mod console;
mod create;
mod journal;
mod legacy;
mod live;
pub mod log;
pub mod named;
mod network;
mod pool;
mod reconcile;
mod running;
mod save;
mod services;
pub mod shelf;
pub mod sites;
pub mod snapshot;
pub mod tasks;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::sync::Arc;

pub use console::Console;
pub use create::{Order, new_run_id};
use journal::Journal;
pub use live::Live;
use named::Keeper;
pub use network::raise_file_limit;
pub use running::secrets_of;
use sandcast_core::host::Home;
use sandcast_core::host::site::Site;
use sandcast_core::support::{Diagnostic, Failure, Result};
use sandcast_images::image::Context;
use shelf::Shelf;

use crate::backend::{Backend, Guest, kubernetes};
use crate::sandbox::{Sandbox, Secret};
use crate::store::Store;

/// The life cycle of sandboxes, on one store and whichever back ends they live on.
pub struct Service<'a> {
    pub store: Store,
    /// Set in a process that supervises sandboxes itself. Any other starts a process for each.
    pub keeper: Option<Arc<Keeper>>,
    /// Where it makes new sandboxes. One that exists is found at its own.
    pub site: Site,
    open_backend: Box<OpenBackend<'a>>,
    journal: OnceCell<Journal>,
    home: Home,
    saver: Box<dyn Saver + 'a>,
    note: Box<dyn Fn(Diagnostic) + 'a>,
}

type OpenBackend<'a> = dyn Fn(&Service, &Site) -> Result<Arc<dyn Backend>> + 'a;

/// Keeps what [`Sandbox::keep`] asks for. After a kill it is asked again, so it must be safe to repeat.
trait Saver {
    fn save(
        &self,
        store: &Store,
        sandbox: &Sandbox,
        guest: &Guest,
        secrets: &[Secret],
    ) -> Result<(), SaveError>;
}

enum SaveError {
    /// The work is safe, but something else that was asked for is not done.
    Incomplete(Failure),
    /// The work is still only in the container, and another try may save it.
    Failed(Failure),
    /// Another try would end the same way.
    Refused(Failure),
    /// The back end is out of reach, so no try was made.
    Postponed(Failure),
}

impl<'a> Service<'a> {
    /// The service, after it has finished what killed calls have left.
    pub fn open(context: &'a Context) -> Result<Self> {
        let service = Self::new(context)?;
        service.reconcile()?;
        legacy::retire(context, &service.store)?;
        Ok(service)
    }

    /// The service as it is. Nothing is reconciled, so it suits a call whose notes nobody reads.
    pub fn new(context: &'a Context) -> Result<Self> {
        context.engine.prefer_socket();
        let site = context.site.get().cloned().unwrap_or_default();
        Ok(Self {
            site: if site.is_cluster() { kubernetes::settle(&site)? } else { site },
            store: Store::open(&context.home)?,
            open_backend: Box::new(|service, site| sites::open(context, service, site)),
            keeper: None,
            journal: OnceCell::new(),
            home: context.home.clone(),
            saver: Box::new(save::ToEngine(context)),
            note: Box::new(|note| context.note(note)),
        })
    }

    /// The images of the site where it makes new sandboxes.
    pub fn shelf<'s>(&'s self, context: &'s Context) -> Shelf<'s> {
        Shelf { context, store: &self.store, site: self.site.clone() }
    }

    fn journal(&self) -> &Journal {
        match &self.keeper {
            Some(keeper) => &keeper.journal,
            None => self.journal.get_or_init(|| Journal::start(&self.home)),
        }
    }

    /// Turns a failure into a note, for what must not fail the call at hand.
    fn or_note(&self, result: Result<()>) {
        if let Err(failure) = result {
            failure.findings.into_iter().for_each(&self.note);
        }
    }
}
