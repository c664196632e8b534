//! A sandbox with its lock. Only the holder moves it from one state to the next.

use sandcast_core::host;
use sandcast_core::host::undo::{self, OnSignal};
use sandcast_core::support::{Failure, Result, quote};
use std::sync::Arc;

use super::{SaveError, Service, log};
use crate::backend::{self, Backend, Guest};
use crate::sandbox::record::Ending;
use crate::sandbox::{Record, Sandbox, State};
use crate::store::{Lock, Subject};
use crate::workspace::Baseline;

/// After this many failures a sandbox is held, and no longer tried by every call.
pub const MAX_FAILED_SAVES: u32 = 5;

pub struct Claim<'a> {
    pub service: &'a Service<'a>,
    pub sandbox: Sandbox,
    pub lock: Lock,
    /// Whether its holder is in the middle of using it. If it is dropped so, it is settled as if abandoned.
    pub is_in_use: bool,
    /// Until the command starts the container holds no work, so Ctrl-C removes it.
    pub on_signal: Option<OnSignal>,
}

impl Service<'_> {
    /// Takes the sandbox as it now is. `None` if another call has it, or it is gone.
    pub(super) fn claim(&self, name: &str) -> Result<Option<Claim<'_>>> {
        self.store.transaction(|| match self.store.sandbox(name)? {
            Some(sandbox) => self.lock(sandbox),
            None => Ok(None),
        })
    }

    /// Claims a sandbox, unless another has it. Call it only inside a transaction, so that the sandbox is still as it
    /// was read.
    pub(super) fn lock(&self, sandbox: Sandbox) -> Result<Option<Claim<'_>>> {
        let lock = self.store.try_lock(Subject::Container, &sandbox.name)?;
        Ok(lock.map(|lock| Claim { service: self, sandbox, lock, is_in_use: false, on_signal: None }))
    }
}

impl Claim<'_> {
    pub fn backend(&self) -> Result<Arc<dyn Backend>> {
        self.service.backend_of(&self.sandbox)
    }

    pub fn begin_use(&mut self) -> Result<()> {
        let backend = self.backend()?;
        let name = self.sandbox.name.clone();
        self.on_signal = Some(undo::on_signal(move || drop(backend.remove(&name))));
        self.is_in_use = true;
        Ok(())
    }

    pub fn move_to(&mut self, state: State) -> Result<()> {
        let moved = Sandbox { state, ..self.sandbox.clone() };
        self.service.store.update_sandbox(&moved)?;
        self.sandbox = moved;
        Ok(())
    }

    /// Changes the run's record, if the sandbox has one. That of a named sandbox does not follow any one container.
    pub fn update_record(&self, change: impl FnOnce(Record) -> Record) -> Result<()> {
        if self.sandbox.keep.is_named {
            return Ok(());
        }
        self.service.store.change_record(&self.sandbox.run, change)
    }

    /// Connects to the guest, and starts the container again if that is what it takes.
    pub fn reach(&self) -> Result<Guest, backend::Error> {
        let backend = self.backend()?;
        match backend.connect(&self.sandbox.name) {
            Ok(guest) if guest.status().is_ok() => Ok(guest),
            Err(error @ backend::Error::Unreachable(_)) => Err(error),
            _ => backend.restart(&self.sandbox.name),
        }
    }

    /// Takes the step that follows a try at saving, and gives what the caller must be told.
    pub fn after_save(&mut self, saved: Result<(), SaveError>) -> Result<()> {
        let (failure, next) = match saved {
            Ok(()) => return self.release(),
            Err(SaveError::Incomplete(failure)) => return self.release().and(Err(failure)),
            Err(SaveError::Refused(failure)) => return Err(self.hold(failure, "")),
            Err(SaveError::Postponed(failure)) => (failure, "the next call tries again; "),
            Err(SaveError::Failed(failure)) => {
                self.sandbox.failed_saves += 1;
                if self.sandbox.failed_saves >= MAX_FAILED_SAVES {
                    let retry =
                        format!("`sandcast stop {}` tries once more; ", quote::shell(&self.sandbox.run));
                    return Err(self.hold(failure, &retry));
                }
                self.service.or_note(self.move_to(State::Saving));
                (failure, "the next call tries again; ")
            }
        };
        Err(self.with_rescue_hint(failure, next))
    }

    /// Leaves the stopped container to the user, and says so in the failure. `next` starts the hint.
    pub fn hold(&mut self, failure: Failure, next: &str) -> Failure {
        self.service.or_note(self.backend().and_then(|backend| Ok(backend.stop(&self.sandbox.name)?)));
        self.service.or_note(self.move_to(State::Held));
        self.with_rescue_hint(failure, next)
    }

    /// Lets go of a sandbox whose work is safe. One from a pool is removed by the refill, so that nobody waits for it.
    fn release(&mut self) -> Result<()> {
        if self.sandbox.pool.is_some() && self.is_in_use {
            return self.move_to(State::Removing);
        }
        self.service.or_note(self.remove());
        Ok(())
    }

    /// Removes the container, and then all that is stored of the sandbox.
    pub fn remove(&mut self) -> Result<()> {
        let service = self.service;
        // On a full disk the move may fail, and removing the container is what makes room.
        let moved = self.move_to(State::Removing);
        self.backend()?.remove(&self.sandbox.name)?;
        if !self.sandbox.keep.is_named {
            Baseline::discard(&log::folder_of(&service.home, &self.sandbox.run)?)?;
        }
        moved?;
        service.store.remove_sandbox(&self.sandbox.name)
    }

    fn with_rescue_hint(&self, mut failure: Failure, next: &str) -> Failure {
        let rescue =
            self.backend().map(|backend| backend.rescue_hint(&self.sandbox.name)).unwrap_or_default();
        for finding in &mut failure.findings {
            finding.hint = Some(format!("{next}the work is in the stopped container: {rescue}"));
        }
        failure
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        // A panic is left to the next call, like a kill.
        if self.is_in_use && !std::thread::panicking() {
            self.is_in_use = false;
            let fail = |record: Record| match record.outcome {
                Ending::Running => Record { outcome: Ending::Failed, ended_at: Some(host::now()), ..record },
                _ => record,
            };
            let has_started = self.on_signal.is_none();
            if !has_started {
                self.service.or_note(self.update_record(fail));
            }
            self.service.or_note(self.take_over());
            self.service.or_note(self.settle());
        }
    }
}
