//! Syncing a named sandbox with its branch, and storing each step of that.

use sandcast_core::support::{Result, usage};

use super::Turn;
use crate::backend::Guest;
use crate::sandbox::Event;
use crate::sandbox::named::Link;
use crate::workspace::Baseline;
use crate::workspace::sync::{Plan, Sync, Synced};

impl Turn<'_> {
    /// Exchanges work with the sandbox's branch. A paused sandbox is resumed only if it has work that was never
    /// collected.
    pub fn sync(&self) -> Result<Synced> {
        self.link()?;
        if let Some(guest) = self.reach()? {
            return self.sync_with(&guest);
        }
        let link = self.link()?;
        if !link.is_collected {
            return self.sync_with(&self.resume()?);
        }
        let sync = Sync::new(self.context, &self.name, link)?;
        let plan = sync.without_sandbox()?;
        self.land(sync, plan)
    }

    pub(super) fn sync_with(&self, guest: &Guest) -> Result<Synced> {
        let mut sync = Sync::new(self.context, &self.name, self.link()?)?;
        let plan = sync.exchange(guest, &Baseline::load(&self.folder()?)?, &self.secrets(guest)?)?;
        self.change(|named| named.link = Some(sync.link.clone()))?;
        self.land(sync, plan)
    }

    fn land(&self, mut sync: Sync, plan: Plan) -> Result<Synced> {
        let before = sync.link.tip.clone();
        let synced = sync.land(plan)?;
        if let Some(tip) = &sync.link.tip
            && before.as_ref() != Some(tip)
        {
            self.add_event(Event::Branch { branch: synced.branch.clone(), commit: tip.clone() })?;
        }
        self.change(|named| named.link = Some(sync.link))?;
        Ok(synced)
    }

    fn link(&self) -> Result<Link> {
        self.named()?.link.ok_or_else(|| {
            let hint = format!(
                "it was made without `--branch`; `sandcast changes {}` gives its work as a patch",
                self.name
            );
            usage(format!("the sandbox `{}` has no branch", self.name), hint)
        })
    }
}
