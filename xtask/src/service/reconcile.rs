//! Finishing what a killed call has left. A sandbox whose lock is free, and whose state needs somebody, is abandoned.

use std::time::{Duration, Instant};

use sandcast_core::host::Scratch;
use sandcast_core::support::{Failure, Result, problem};
use sandcast_guest::protocol::{Exit, MAIN, Phase};

use super::claim::Claim;
use super::live::SLACK;
use super::{SaveError, Service};
use crate::backend::{self, Guest};
use crate::sandbox::record::{Ending, exit_code};
use crate::sandbox::{Event, Record, Sandbox, Secret, State};

/// The time between TERM and KILL for a command that nobody looks after any more.
const GRACE: Duration = Duration::from_secs(1);
pub const POLL: Duration = Duration::from_millis(20);

impl Service<'_> {
    /// Ends, saves and removes every abandoned sandbox. What fails for one of them is a note.
    pub fn reconcile(&self) -> Result<()> {
        let pools = self.store.pools()?;
        let is_in_a_pool =
            |sandbox: &Sandbox| pools.iter().any(|pool| sandbox.pool.as_ref() == Some(&pool.key));
        for sandbox in self.store.unsettled_sandboxes()? {
            match sandbox.state {
                State::Held | State::Ready => {}
                // A pool's refill removes its used containers, so that the next run need not wait for that.
                State::Pooled | State::Removing if is_in_a_pool(&sandbox) => {}
                State::Pooled => self.or_note(self.remove_from_pool(&sandbox)),
                _ => self.or_note(self.settle(&sandbox.name)),
            }
        }
        self.or_note(self.forget_unfinished());
        self.store.sweep_locks()?;
        Scratch::remove_abandoned();
        Ok(())
    }

    /// Finishes one sandbox, if it is abandoned.
    pub(super) fn settle(&self, name: &str) -> Result<()> {
        // In one transaction, so that nobody finds it locked and still running, and takes it for supervised.
        let abandoned = self.store.transaction(|| {
            let Some(mut claim) = self.claim(name)? else { return Ok(None) };
            claim.take_over()?;
            Ok(Some(claim))
        })?;
        match abandoned {
            Some(mut claim) => claim.settle(),
            None => Ok(()),
        }
    }

    /// Forgets the held sandboxes whose containers the user has removed.
    pub fn forget_removed(&self) -> Result<()> {
        for sandbox in self.store.unsettled_sandboxes()? {
            if sandbox.state == State::Held
                && self.is_here(&sandbox)
                && !self.backend_of(&sandbox)?.exists(&sandbox.name)?
                && let Some(mut claim) = self.claim(&sandbox.name)?
            {
                claim.remove()?;
            }
        }
        Ok(())
    }
}

/// The failure of a call that needs a sandbox on another back end.
pub fn elsewhere(sandbox: &Sandbox) -> Failure {
    let problem = problem!(Engine, "the sandbox of `{}` lives elsewhere: {}", sandbox.run, sandbox.backend);
    problem
        .hint("run sandcast with that engine or cluster, which also saves the work that is left there")
        .outside()
}

impl Claim<'_> {
    /// Stores that the call which looked after it has ended.
    pub fn take_over(&mut self) -> Result<()> {
        let Some(state) = self.sandbox.state.when_abandoned() else { return Ok(()) };
        if state == self.sandbox.state {
            return Ok(());
        }
        self.update_record(|record| match record.outcome {
            Ending::Running => Record { outcome: Ending::Interrupted, ..record },
            _ => record,
        })?;
        self.move_to(state)
    }

    /// Takes an abandoned sandbox through the states that are left.
    pub fn settle(&mut self) -> Result<()> {
        let Sandbox { state, keep, deadline, .. } = &self.sandbox;
        if !self.service.is_here(&self.sandbox) {
            let has_work = *state == State::Saving && !keep.is_nothing();
            return if has_work { Err(elsewhere(&self.sandbox)) } else { Ok(()) };
        }
        match state.when_abandoned() {
            None => Ok(()),
            Some(State::Saving) if !keep.is_nothing() || deadline.is_some() => {
                let saved = self.save_abandoned();
                self.after_save(saved)
            }
            Some(_) => self.remove(),
        }
    }

    fn save_abandoned(&self) -> Result<(), SaveError> {
        let has_work = !self.sandbox.keep.is_nothing();
        let guest = match self.end_command() {
            Ok(Some(guest)) if has_work => guest,
            Err(backend::Error::Unreachable(failure)) if has_work => {
                return Err(SaveError::Postponed(failure));
            }
            Err(backend::Error::Gone) if has_work => {
                let problem = problem!(
                    NotRestored: "work-lost",
                    "the container of `{}` was removed before its work was saved",
                    self.sandbox.run
                );
                return Err(SaveError::Incomplete(
                    problem
                        .hint(
                            self.backend()
                                .map(|backend| backend.cause_of_loss(&self.sandbox.name))
                                .unwrap_or_default(),
                        )
                        .outside(),
                ));
            }
            Err(error) if has_work => return Err(SaveError::Failed(error.into())),
            _ => return Ok(()),
        };
        let secrets = self.secrets_in(&guest)?;
        self.service.saver.save(&self.service.store, &self.sandbox, &guest, &secrets)
    }

    /// Gives the guest once nothing else runs beside it. `None` if the command never started.
    fn end_command(&self) -> Result<Option<Guest>, backend::Error> {
        let guest = self.reach()?;
        match guest.status()?.phase {
            Phase::Waiting => return Ok(None),
            Phase::Finished(Some(exit)) => self.record_exit(exit)?,
            Phase::Finished(None) => {}
            Phase::Running => {
                guest.terminate(GRACE)?;
                let deadline = Instant::now() + GRACE + SLACK;
                while guest.status()?.phase == Phase::Running {
                    if Instant::now() > deadline {
                        return self.backend()?.restart(&self.sandbox.name).map(Some);
                    }
                    std::thread::sleep(POLL);
                }
            }
        }
        Ok(Some(guest))
    }

    /// Adds to an interrupted run's record how its command ended by itself.
    fn record_exit(&self, exit: Exit) -> Result<()> {
        let store = &self.service.store;
        store.transaction(|| match store.find_run(&self.sandbox.run)? {
            Some(record) if record.exit_code.is_none() => {
                let event =
                    Event::Exit { process: MAIN, exit_code: exit_code(exit), timed_out: exit.timed_out };
                store.add_event(&record.id, event)?;
                store.complete(&record.with_exit(exit))
            }
            _ => Ok(()),
        })
    }

    /// The values to search for. This call was never given them, so it asks the guest.
    fn secrets_in(&self, guest: &Guest) -> Result<Vec<Secret>, SaveError> {
        let config = guest.config().map_err(SaveError::Failed)?.unwrap_or_default();
        let secrets: Vec<Secret> = config.secrets.into_iter().map(Secret::shown).collect();
        let is_lost = |name: &&String| {
            secrets.iter().all(|secret| secret.name != **name || secret.trimmed().is_empty())
        };
        if let Some(name) = self.sandbox.keep.secrets.iter().find(is_lost) {
            let problem = problem!(
                SecretFound,
                "nothing was saved: the value of `{name}` is lost, and cannot be searched for"
            );
            return Err(SaveError::Refused(problem.refused()));
        }
        Ok(secrets)
    }
}
