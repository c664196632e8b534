//! What another call can do with a run while it goes on: run a command in it, look at it, wait for it, stop it.

use std::time::Instant;

use sandcast_core::support::{Failure, Result, problem};
use sandcast_guest::protocol::{Exit, GRACE, Output, Spawn};
use signal_hook::consts::SIGKILL;

use super::live::SLACK;
use super::reconcile::{POLL, elsewhere};
use super::{Console, Service, tasks};
use crate::backend::{self, Guest, Process};
use crate::sandbox::mask::masked;
use crate::sandbox::record::exit_code;
use crate::sandbox::{Event, Record, Secret, State, Variables};

impl Service<'_> {
    /// Connects to the sandbox of a run whose command is running.
    pub fn join(&self, run: &str) -> Result<Guest> {
        let sandbox = match self.store.sandbox_of(run)? {
            Some(sandbox) if sandbox.state == State::Running => sandbox,
            _ => return Err(not_running(run)),
        };
        if !self.is_here(&sandbox) {
            return Err(elsewhere(&sandbox));
        }
        match self.backend_of(&sandbox)?.connect(&sandbox.name) {
            Err(backend::Error::NotRunning) => Err(not_running(run)),
            connected => Ok(connected?),
        }
    }

    /// Runs a command beside the run's own. It is ended if this call goes away.
    pub fn exec(
        &self,
        record: &Record,
        guest: &Guest,
        spawn: Spawn,
        variables: &Variables,
        console: &dyn Console,
    ) -> Result<Exit> {
        let secrets = secrets_of(record, guest, variables)?;
        let command = spawn.command.iter().map(|word| masked(word, &secrets)).collect();
        let Process { input, mut outputs, control } =
            guest.spawn(Spawn { terminal: console.terminal(), ..spawn })?;
        let _attached = console.attach(input, control.clone())?;
        self.store.add_event(&record.id, Event::Exec { process: control.id, command })?;
        let exit = loop {
            match outputs.next(None) {
                Ok(Some(Output::Exit(exit))) => break exit,
                Ok(Some(output)) if console.show(&output).is_err() => drop(control.signal(SIGKILL)),
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => {
                    let note = problem!(
                        Guest,
                        "the connection to `{}` ended under the command, which counts as killed",
                        record.id
                    );
                    (self.note)(note.hint("its container was stopped or paused, or its node is lost; `sandcast events` says which"));
                    break Exit::KILLED;
                }
            }
        };
        let event =
            Event::Exit { process: control.id, exit_code: exit_code(exit), timed_out: exit.timed_out };
        self.store.add_event(&record.id, event)?;
        Ok(exit)
    }

    /// Whether more can still happen in the run. If its own call was killed, this finishes it.
    pub fn is_active(&self, run: &str) -> Result<bool> {
        let Some(sandbox) = self.store.sandbox_of(run)? else { return Ok(false) };
        let is_left_to_refill = sandbox.state == State::Removing && sandbox.pool.is_some();
        if sandbox.state == State::Held || is_left_to_refill {
            return Ok(false);
        }
        let settled = self.settle(&sandbox.name);
        if sandbox.state != State::Removing {
            settled?;
        }
        Ok(self.claim(&sandbox.name)?.is_none() && self.store.sandbox(&sandbox.name)?.is_some())
    }

    /// Ends the run's command, and waits until its work is saved. For a held sandbox, it tries the save once more.
    pub fn stop(&self, run: &str) -> Result<()> {
        if let Some(sandbox) = self.store.sandbox_of(run)?
            && sandbox.state == State::Held
            && sandbox.failed_saves > 0
            && let Some(mut claim) = self.claim(&sandbox.name)?
        {
            claim.move_to(State::Saving)?;
            return claim.settle();
        }
        let mut deadline = None;
        while self.is_active(run)? {
            if let Some(sandbox) = self.store.sandbox_of(run)?
                && sandbox.state == State::Running
            {
                if !self.is_here(&sandbox) {
                    return Err(elsewhere(&sandbox));
                } else if deadline.is_none() {
                    // A guest that does not listen is stopped with its container.
                    let _ = self.join(run).and_then(|guest| guest.terminate(GRACE));
                    deadline = Some(Instant::now() + GRACE + SLACK);
                } else if deadline < Some(Instant::now()) {
                    self.backend_of(&sandbox)?.stop(&sandbox.name)?;
                    deadline = Some(Instant::now() + GRACE);
                }
            }
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    /// Waits while another call saves the task, so that its latest snapshot is the one to resume.
    pub fn wait_for_save(&self, task: &str) -> Result<()> {
        loop {
            let sandboxes = self.store.unsettled_sandboxes()?;
            let is_saving = |sandbox: &&crate::sandbox::Sandbox| {
                sandbox.will_save(task) && sandbox.state == State::Saving
            };
            let Some(saving) = sandboxes.iter().find(is_saving) else { return Ok(()) };
            if self.claim(&saving.name)?.is_some_and(|claim| claim.sandbox.will_save(task)) {
                return Err(tasks::unsaved(task, &saving.run));
            }
            std::thread::sleep(POLL);
        }
    }
}

/// The run's secrets as far as this call can know them: from the guest, and from its own variables of those names.
pub fn secrets_of(record: &Record, guest: &Guest, variables: &Variables) -> Result<Vec<Secret>> {
    if record.secrets.is_empty() {
        return Ok(Vec::new());
    }
    let of_guest = guest.config()?.unwrap_or_default().secrets;
    let own = record.secrets.iter().filter_map(|name| Some((name.clone(), variables.get(name)?.clone())));
    Ok(of_guest.into_iter().chain(own).map(Secret::shown).collect())
}

fn not_running(run: &str) -> Failure {
    problem!(NoSuchRun, "the run `{run}` is not going on")
        .hint("`sandcast replay` boots its image again")
        .invalid()
}
