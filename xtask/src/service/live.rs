//! A sandbox in the hands of the call that asked for it: put files, exec, finish.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sandcast_core::host;
use sandcast_core::project::settings::run::ServiceSettings;
use sandcast_core::support::{Failure, Result, printable, problem};
use sandcast_guest::calls::Deadlines;
use sandcast_guest::protocol::{Exit, GRACE, MAIN, Output, Phase, Role, Spawn};
use signal_hook::consts::SIGKILL;

use super::claim::Claim;
use super::log::{self, Log};
use super::network::{self, Network};
use super::{Console, Order, services, snapshot};
use crate::backend::{self, Guest, Outputs, Process, not_started};
use crate::sandbox::record::{Ending, exit_code};
use crate::sandbox::spec::Life;
use crate::sandbox::{Event, Record, Secret, State};

/// How long the guest has to end a command after the grace, before the whole container is stopped.
pub const SLACK: Duration = Duration::from_secs(3);
/// How long a pod outlasts its command's time limit, so that its work can still be saved.
const TIME_TO_SAVE: Duration = Duration::from_secs(600);
/// How long a pod lasts whose command has no time limit.
const LONGEST_RUN: Duration = Duration::from_secs(7 * 86_400);
/// How often a command may cut the connection to its guest, as by killing every process, before it is stopped.
const MAX_RECONNECTIONS: usize = 100;

/// A sandbox that this process has made, and works on.
///
/// Dropping it before [`Self::finish`] ends the run as a failure, and still saves what its command has done.
pub struct Live<'a> {
    // The guest's connection closes first, so that the claim finds the sandbox as a later call would.
    network: Network,
    pub guest: Guest,
    claim: Claim<'a>,
    secrets: Vec<Secret>,
    timeout: Option<Duration>,
    is_recorded: bool,
    /// Whether its files are wanted after its command.
    is_captured: bool,
}

impl<'a> Live<'a> {
    pub(super) fn new(claim: Claim<'a>, guest: Guest, network: Network, order: &Order) -> Self {
        let secrets = order.secrets.to_vec();
        Self {
            network,
            guest,
            claim,
            secrets,
            timeout: order.spec.timeout,
            is_captured: false,
            is_recorded: order.record.is_some(),
        }
    }

    /// The id of its run's record.
    pub fn run_id(&self) -> &str {
        &self.claim.sandbox.run
    }

    /// The folder for what is kept beside the run's record.
    pub fn run_folder(&self) -> Result<PathBuf> {
        log::create_folder(&self.claim.service.home, self.run_id())
    }

    /// Has the guest note the state of all files, for a later snapshot. One from a pool has done that already.
    pub fn begin_snapshot(&mut self) -> Result<()> {
        self.is_captured = true;
        if self.claim.sandbox.pool.is_some() { Ok(()) } else { snapshot::begin(&self.guest) }
    }

    /// Has the workspace's changes kept, now that there is a baseline.
    pub fn keep_changes(&mut self) {
        self.claim.sandbox.keep.changes = true;
    }

    /// Notes that the sandbox has been given the values of these secrets too.
    pub fn add_known_secrets(&mut self, names: Vec<String>) {
        self.claim.sandbox.keep.secrets.extend(names);
    }

    /// Adds an event to its run, if that is recorded.
    pub fn add_event(&self, event: Event) -> Result<()> {
        if !self.is_recorded {
            return Ok(());
        }
        self.claim.service.store.add_event(self.run_id(), event)
    }

    /// Starts the services, and waits until each is ready.
    pub fn start_services(&self, settings: &[ServiceSettings]) -> Result<()> {
        services::start(&self.guest, settings, &self.secrets)
    }

    /// Hands the container over to a named sandbox.
    pub(super) fn into_parts(self) -> (Claim<'a>, Guest) {
        (self.claim, self.guest)
    }

    /// Runs the sandbox's command to its end, and completes the record. The guest can then still read its files.
    pub fn exec(&mut self, command: &[String], console: &dyn Console) -> Result<Exit> {
        let terminal = console.terminal();
        let mut log = Log::none();
        if self.is_recorded {
            log = Log::open(&self.run_folder()?, &self.secrets, terminal)?;
        }
        self.claim.sandbox.deadline = self.timeout.map(host::time_from_now);
        if self.claim.sandbox.site.is_cluster() {
            let for_saving =
                if self.claim.sandbox.keep.is_nothing() && !self.is_captured { SLACK } else { TIME_TO_SAVE };
            let end_after = self.timeout.unwrap_or(LONGEST_RUN).saturating_add(GRACE + for_saving);
            self.guest.set_deadlines(Deadlines { hold_after: None, end_after: Some(end_after) })?;
        }
        self.claim.move_to(State::Running)?;
        self.add_event(Event::Exec { process: MAIN, command: command.to_vec() })?;

        let spawn = Spawn {
            role: Role::Main,
            command: command.to_vec(),
            terminal,
            timeout: self.timeout,
            ..Spawn::default()
        };
        let process = self.guest.spawn(spawn).map_err(not_started)?;
        let started_at = Timestamp::now();
        let exit = self.supervise(process, console, &mut log)?;
        drop(log);
        // Without the store the work can still be saved, so its failure must not end the run here.
        let recorded = self.record_end(exit, started_at);
        self.claim.service.or_note(recorded);
        Ok(exit)
    }

    /// Saves what is to be kept, and removes the sandbox.
    pub fn finish(mut self) -> Result<()> {
        let service = self.claim.service;
        let sandbox = &self.claim.sandbox;
        let mut saved = Ok(());
        if !sandbox.keep.is_nothing() {
            saved = service.saver.save(&service.store, sandbox, &self.guest, &self.secrets);
        }
        let finished = self.claim.after_save(saved);
        self.claim.is_in_use = false;
        finished
    }

    /// Ends a sandbox whose work the caller could not save. The failure then says where the work is.
    pub fn hold(mut self, failure: Failure) -> Failure {
        self.claim.is_in_use = false;
        self.claim.hold(failure, "")
    }

    fn supervise(&mut self, process: Process, console: &dyn Console, log: &mut Log) -> Result<Exit> {
        let Process { input, mut outputs, control } = process;
        let _attached = console.attach(input, control.clone())?;
        self.claim.on_signal = None;
        // The guest enforces the time limit, but a command may have taken the guest over.
        let deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout + GRACE + SLACK));
        let mut reconnections = 0;
        loop {
            match outputs.next(deadline) {
                Ok(Some(Output::Exit(exit))) => return Ok(exit),
                Ok(Some(output)) => {
                    log.write(&output);
                    if console.show(&output).is_err() {
                        let _ = control.signal(SIGKILL);
                    }
                }
                Ok(None) => return self.kill(Exit { timed_out: true, ..Exit::KILLED }),
                Err(_) if reconnections == MAX_RECONNECTIONS => return self.kill(Exit::KILLED),
                Err(_) => {
                    reconnections += 1;
                    match self.reattach()? {
                        Reattached::Running(newer) => outputs = newer,
                        Reattached::Ended(exit) => return Ok(exit),
                    }
                }
            }
        }
    }

    /// Finds the command again after the connection was lost, as when the container was killed.
    fn reattach(&self) -> Result<Reattached> {
        match self.claim.reach() {
            Err(backend::Error::Gone) => {
                let reason = self.claim.backend()?.cause_of_loss(&self.claim.sandbox.name);
                (self.claim.service.note)(problem!(
                    NotRestored: "work-lost",
                    "the command was cut short: {}",
                    printable(&reason)
                ));
                self.add_event(Event::Lost { reason, snapshot: None })?;
                return Ok(Reattached::Ended(Exit::KILLED));
            }
            reached => self.guest.reconnect(&reached?),
        }
        if let Ok(process) = self.guest.attach(MAIN) {
            return Ok(Reattached::Running(process.outputs));
        }
        match self.guest.status()?.phase {
            Phase::Finished(exit) => Ok(Reattached::Ended(exit.unwrap_or(Exit::KILLED))),
            Phase::Waiting | Phase::Running => self.kill(Exit::KILLED).map(Reattached::Ended),
        }
    }

    /// Ends every process by starting the container again, with a fresh guest.
    fn kill(&self, exit: Exit) -> Result<Exit> {
        self.guest.reconnect(&self.claim.backend()?.restart(&self.claim.sandbox.name)?);
        Ok(exit)
    }

    fn record_end(&mut self, exit: Exit, started_at: Timestamp) -> Result<()> {
        let service = self.claim.service;
        let connections = self.network.close();
        if let Some(note) = network::refusals(&connections, &Life::Run) {
            (service.note)(note);
        }
        let ended = |record: Record| {
            let waited = record.started_at.parse().map(|asked_at| started_at.duration_since(asked_at));
            Record {
                cold_start_ms: waited.ok().and_then(|waited| waited.as_millis().try_into().ok()),
                outcome: Ending::Exited,
                ended_at: Some(host::now()),
                connections,
                ..record.with_exit(exit)
            }
        };
        service.store.transaction(|| {
            self.add_event(Event::Exit {
                process: MAIN,
                exit_code: exit_code(exit),
                timed_out: exit.timed_out,
            })?;
            self.claim.update_record(ended)?;
            self.claim.move_to(State::Saving)
        })
    }
}

enum Reattached {
    Running(Outputs),
    Ended(Exit),
}
