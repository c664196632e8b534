//! A named sandbox's commands on terminals: starting one, joining one, and ending them all.

use std::time::{Duration, Instant};

use sandcast_core::host;
use sandcast_core::support::{Result, usage};
use sandcast_guest::protocol::{Exit, GRACE, Output, Size, Spawn};

use super::{Turn, recording};
use crate::backend::{Guest, Process};
use crate::sandbox::mask::masked;
use crate::sandbox::named::{Command, Terminal};
use crate::sandbox::record::exit_code;
use crate::sandbox::{Event, Record, Secret};
use crate::service::Console;
use crate::service::live::SLACK;
use crate::service::reconcile::POLL;
use crate::store::Store;

/// The size of a terminal that nobody has attached to.
const DEFAULT_SIZE: Size = Size { rows: 24, columns: 80 };
/// What nearly every terminal today can be taken for.
const TERM: &str = "xterm-256color";
/// How long a program has to notice the first of two sizes.
const NUDGE: Duration = Duration::from_millis(50);

/// What a command on a terminal is to the sandbox.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The sandbox's own command, which `wait` waits for and which has its time limit.
    Command,
    Extra,
}

/// Whether a console joins a terminal at its start, or later.
#[derive(Clone, Copy, PartialEq)]
pub enum Arrival {
    AtTheStart,
    /// The screen must then be drawn again.
    Later,
}

impl Turn<'_> {
    /// Starts a command on a new terminal, which goes on with nobody attached.
    pub fn start_terminal(
        &self,
        guest: &Guest,
        command: &[String],
        size: Option<Size>,
        purpose: Purpose,
    ) -> Result<Terminal> {
        let named = self.named()?;
        let secrets = self.secrets(guest)?;
        let mut timeout = None;
        if purpose == Purpose::Command {
            if named.is_command_running() {
                let hint = format!(
                    "`sandcast sandbox attach {0}` joins it, and `sandcast wait {0}` waits for it",
                    self.name
                );
                return Err(usage(format!("the command of `{}` is still running", self.name), hint));
            }
            timeout = named.spec(self.variables)?.timeout;
        }
        let size = size.unwrap_or(DEFAULT_SIZE);
        let mut env = Vec::new();
        if guest.config()?.unwrap_or_default().env.iter().all(|(name, _)| name != "TERM") {
            env.push(("TERM".to_owned(), TERM.to_owned()));
        }
        let spawn =
            Spawn { command: command.to_vec(), env, terminal: Some(size), timeout, ..Spawn::default() };
        let started_at = jiff::Timestamp::now();
        let process = guest.spawn_in_background(spawn)?;
        let terminal = Terminal { number: named.terminal_count + 1, process, size, started_at };
        let command: Vec<String> = command.iter().map(|word| masked(word, &secrets)).collect();
        self.service.store.transaction(|| {
            if purpose == Purpose::Command && named.command.is_none() {
                self.service
                    .store
                    .change_record(&self.name, |record| Record { command: command.clone(), ..record })?;
            }
            self.add_event(Event::Exec { process, command })?;
            self.change(|named| {
                named.terminal_count = terminal.number;
                named.terminals.push(terminal);
                if purpose == Purpose::Command {
                    named.command = Some(Command { terminal: terminal.number, exit_code: None });
                    if let Some(agent) = &mut named.agent {
                        agent.has_begun = true;
                    }
                }
            })
        })?;
        Ok(terminal)
    }

    /// Waits until the end of the sandbox's command is stored, once the guest has told of it.
    pub fn await_exit(&self) -> Result<()> {
        self.revive()?;
        let deadline = Instant::now() + SLACK;
        while self.named()?.is_command_running() && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
        Ok(())
    }

    /// Ends every process, and has the output and the exit of each terminal stored.
    pub(super) fn end_processes(&self, guest: &Guest, secrets: &[Secret]) -> Result<()> {
        let store = &self.service.store;
        self.change(|named| named.has_services = false)?;
        guest.terminate_all(GRACE)?;
        let deadline = Instant::now() + SLACK;
        while !self.named()?.terminals.is_empty() && self.is_supervised()? && Instant::now() < deadline {
            std::thread::sleep(POLL);
        }
        let named = self.named()?;
        for terminal in &named.terminals {
            if !self.is_supervised()? {
                let _ =
                    recording::record(&self.context.home, &named, *terminal, guest, secrets, Some(deadline));
            }
            end(store, &self.name, *terminal, Exit::KILLED)?;
        }
        Ok(())
    }
}

/// Stores how a terminal's command has ended, unless that is known already.
pub(super) fn end(store: &Store, name: &str, terminal: Terminal, exit: Exit) -> Result<()> {
    let code = exit_code(exit);
    store.change_named(name, |named| {
        if !named.terminals.contains(&terminal) {
            return Ok(());
        }
        named.terminals.retain(|other| *other != terminal);
        if let Some(command) = &mut named.command
            && command.terminal == terminal.number
        {
            command.exit_code = Some(code);
            named.last_active = host::now();
            store.change_record(name, |record| {
                if record.exit_code.is_none() { record.with_exit(exit) } else { record }
            })?;
        }
        store.add_event(
            name,
            Event::Exit { process: terminal.process, exit_code: code, timed_out: exit.timed_out },
        )
    })?;
    Ok(())
}

/// Lends a console to a terminal until its command ends. Gives `None` if the console leaves first.
pub fn join_terminal(
    guest: &Guest,
    terminal: Terminal,
    arrival: Arrival,
    console: &dyn Console,
) -> Result<Option<Exit>> {
    let Process { input, mut outputs, control } = guest.watch(terminal.process)?;
    let _attached = console.attach(input, control.clone())?;
    if arrival == Arrival::Later {
        if let Some(scrollback) = outputs.next(None)? {
            console.redraw(&scrollback)?;
        }
        if let Some(size) = console.terminal() {
            // A full-screen program draws itself again when its size changes. One that has just ended has no size.
            let _ = control.resize(Size { columns: size.columns.saturating_add(1), ..size });
            std::thread::sleep(NUDGE);
            let _ = control.resize(size);
        }
    }
    loop {
        match outputs.next(None) {
            Ok(Some(Output::Exit(exit))) => return Ok(Some(exit)),
            Ok(Some(output)) if console.show(&output).is_ok() => {}
            Ok(_) => return Ok(None),
            // The container has ended under it.
            Err(_) => return Ok(Some(Exit::KILLED)),
        }
    }
}
