//! A pause that keeps the processes, and a snapshot of a sandbox that goes on.

use jiff::Timestamp;
use sandcast_core::oci::Digest;
use sandcast_core::support::Result;

use super::Turn;
use crate::backend::Guest;
use crate::sandbox::Event;
use crate::service::tasks::Hook;

impl Turn<'_> {
    /// Stops the processes and keeps the container. The files are saved too, so that losing it loses only the processes.
    pub fn hold(&self) -> Result<()> {
        let Some(guest) = self.reach()? else { return Ok(()) };
        let secrets = self.secrets(&guest)?;
        guest.hold()?;
        let named = self.save_files(&guest, &secrets).and_then(|snapshot| {
            self.service.store.transaction(|| {
                self.add_event(Event::Pause { snapshot: snapshot.clone(), keeps_processes: true })?;
                self.change(|named| {
                    named.snapshots.push(snapshot);
                    named.is_held = true;
                    named.begin_pause(Timestamp::now());
                })
            })
        });
        let named = named.inspect_err(|_| drop(guest.release()))?;
        self.fire(Hook::Pause, &named)
    }

    pub(super) fn release(&self, guest: &Guest) -> Result<()> {
        let named = self.named()?;
        self.fire(Hook::Resume, &named)?;
        self.change(|named| named.end_pause(Timestamp::now()))?;
        guest.release()?;
        // The services are gone exactly if the container has stopped meanwhile.
        self.add_event(Event::Resume { keeps_processes: named.has_services })
    }

    /// A snapshot of the files of this moment.
    pub fn snapshot(&self) -> Result<Digest> {
        let snapshot = match self.reach()? {
            Some(guest) => {
                let secrets = self.secrets(&guest)?;
                let _frozen = guest.freeze()?;
                self.save_files(&guest, &secrets)?
            }
            None => self.latest_snapshot(&self.named()?)?,
        };
        self.add_event(Event::Snapshot { snapshot: snapshot.clone(), keeps_processes: false })?;
        Ok(snapshot)
    }
}
