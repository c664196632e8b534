//! Removing a named sandbox. Its record, its events and its changes stay.

use sandcast_core::support::{Exit, Result};

use super::Turn;
use crate::sandbox::record::Ending;
use crate::sandbox::{Event, Named};
use crate::service::shelf;
use crate::service::tasks::Hook;
use crate::workspace::sync::Synced;

/// What a removal does about work that cannot be synced or kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Removal {
    Refuse,
    Force,
    /// As `Force`, because its time is up.
    Expire,
}

impl Turn<'_> {
    /// Syncs and removes the sandbox. `removal` says what happens if the sync fails.
    pub fn remove(&self, removal: Removal) -> Result<()> {
        if let Err(failure) = self.secure_work() {
            if removal == Removal::Refuse {
                return Err(self.not_removed(failure));
            }
            self.context.note_all(failure.findings);
        }
        if let Some(container) = self.container()? {
            self.claim(&container)?.remove()?;
        }
        let named = self.named()?;
        self.add_event(Event::Remove { timed_out: removal == Removal::Expire })?;
        self.service.forget(&self.name, Ending::Exited)?;
        self.service.or_note(self.release_snapshots(&named));
        self.fire(Hook::Delete, &named)
    }

    /// Has all work on the branch and in the changes. The commands are ended only once a sync has succeeded.
    fn secure_work(&self) -> Result<()> {
        let named = self.named()?;
        if named.link.is_none() && !named.keeps_changes && named.terminals.is_empty() {
            return Ok(());
        }
        let has_branch = named.link.is_some();
        let sync = || if has_branch { require_safe(self.sync()?) } else { Ok(()) };
        let refused = sync();
        let Some(guest) = self.reach()? else { return refused };
        let secrets = self.secrets(&guest)?;
        if refused.is_ok() {
            self.end_processes(&guest, &secrets)?;
        }
        let synced = refused.and_then(|()| sync());
        self.keep_changes(&guest, &secrets)?;
        synced
    }

    fn not_removed(&self, mut failure: sandcast_core::support::Failure) -> sandcast_core::support::Failure {
        for finding in &mut failure.findings {
            let own = finding.hint.take().map(|hint| hint + "\n").unwrap_or_default();
            finding.hint =
                Some(format!("{own}`{}` is not removed; `--force` removes it all the same", self.name));
        }
        failure
    }

    /// Lets the engine drop the snapshots that no record starts from.
    fn release_snapshots(&self, named: &Named) -> Result<()> {
        if named.snapshots.is_empty() || named.site.is_cluster() {
            return Ok(());
        }
        let others = self.service.store.all_named()?;
        let of_templates = self.service.store.needed_by_templates()?;
        for snapshot in named.snapshots.iter().rev() {
            let is_shared = others.iter().any(|other| other.snapshots.contains(snapshot))
                || of_templates.contains(snapshot);
            if !is_shared && *snapshot != named.image && !self.service.store.is_start(snapshot)? {
                // If the engine refuses, `prune` takes it later.
                let _ = self.context.engine.command(["rmi", &shelf::tag_of(snapshot)]).shielded();
            }
        }
        Ok(())
    }
}

fn require_safe(synced: Synced) -> Result<()> {
    if synced.is_safe { Ok(()) } else { Exit::Refused.unless_empty(Vec::from_iter(synced.finding)) }
}
