//! The sandbox's processes: starting commands, reaping every child, and ending them all with the main command.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitOptions, WaitStatus};
use sandcast_guest::calls::CALLED;
use sandcast_guest::protocol::{Config, Exit, MAIN, Phase, Role, Spawn};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use crate::process::Process;
use crate::{everyone, launch, state};

/// How many background commands are remembered after their end.
const MAX_ENDED: usize = 32;

pub struct Supervisor {
    phase: Cell<Phase>,
    /// Whether the main command is to be ended as soon as it starts.
    is_cancelled: Cell<bool>,
    finished: Notify,
    /// The commands by their id. The main one and those in the background stay after their end.
    processes: RefCell<HashMap<u32, Rc<Process>>>,
    /// The background commands that have ended, the oldest first.
    ended: RefCell<VecDeque<u32>>,
    last_id: Cell<u32>,
}

impl Supervisor {
    /// Starts to reap processes. A container that was configured before is being started again. Unless it is lasting,
    /// that is only to have its files read.
    pub fn start() -> io::Result<Rc<Self>> {
        let is_lasting = matches!(state::load(state::CONFIG), Ok(Some(Config { is_lasting: true, .. })));
        let phase = if state::path(state::CONFIG).exists() && !is_lasting {
            Phase::Finished(state::load(state::EXIT).unwrap_or_default())
        } else {
            Phase::Waiting
        };
        let supervisor = Rc::new(Self {
            phase: Cell::new(phase),
            is_cancelled: Cell::new(false),
            finished: Notify::new(),
            processes: RefCell::default(),
            ended: RefCell::default(),
            last_id: Cell::new(MAIN),
        });
        let mut children = signal(SignalKind::child())?;
        let reaper = supervisor.clone();
        tokio::task::spawn_local(async move {
            while children.recv().await.is_some() {
                while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                    reaper.reaped(pid, status);
                }
            }
        });
        Ok(supervisor)
    }

    pub fn spawn(&self, spawn: Spawn) -> io::Result<Rc<Process>> {
        let id = match (spawn.role, self.phase.get()) {
            (_, Phase::Finished(_)) => return Err(io::Error::other("the sandbox's command has ended")),
            (Role::Main, Phase::Running) => {
                return Err(io::Error::other("the sandbox has a command already"));
            }
            (Role::Main, _) => MAIN,
            (Role::Side | Role::Background | Role::Called, _) => self.last_id.get() + 1,
        };
        let config: Config =
            state::load(state::CONFIG)?.ok_or(io::Error::other("the sandbox is not ready"))?;
        let (pid, ends) = launch::start(&spawn, &config)?;
        self.last_id.update(|last| last.max(id));
        let id = if spawn.role == Role::Called { CALLED + pid.as_raw_pid().unsigned_abs() } else { id };
        let process = Process::begin(id, pid, ends, &spawn);
        self.ended.borrow_mut().retain(|earlier| *earlier != id);
        self.processes.borrow_mut().insert(id, process.clone());
        if spawn.role == Role::Main {
            self.phase.set(Phase::Running);
            if self.is_cancelled.get() {
                process.signal(Signal::KILL);
            }
        }
        Ok(process)
    }

    pub fn find(&self, id: u32) -> io::Result<Rc<Process>> {
        let found = self.processes.borrow().get(&id).cloned();
        found.ok_or(io::Error::new(io::ErrorKind::NotFound, "there is no such command"))
    }

    /// The id and the label of each command of a program's that runs.
    pub fn called(&self) -> Vec<(u32, String)> {
        let processes = self.processes.borrow();
        let running =
            processes.values().filter(|process| process.role == Role::Called && process.exit().is_none());
        let mut listed: Vec<_> = running.map(|process| (process.id, process.label.clone())).collect();
        listed.sort();
        listed
    }

    pub fn terminate(&self, grace: Duration) {
        if let Ok(main) = self.find(MAIN) {
            main.terminate(grace);
        } else {
            self.is_cancelled.set(true);
        }
    }

    pub async fn terminate_all(&self, grace: Duration) {
        self.processes.borrow().values().for_each(|process| process.hang_up());
        everyone::terminate(grace).await
    }

    /// Passes on a signal that the container got. With no command to get it, TERM ends the guest.
    pub fn forward(&self, signal: Signal) {
        if let Ok(main) = self.find(MAIN) {
            main.signal(signal);
        } else if signal == Signal::TERM && self.phase() == Phase::Waiting {
            self.finish(None);
        } else if signal == Signal::TERM {
            self.finished.notify_one();
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase.get()
    }

    /// Waits until the phase becomes [`Phase::Finished`], or the guest is told to end in it.
    pub async fn finished(&self) {
        self.finished.notified().await
    }

    fn reaped(&self, pid: Pid, status: WaitStatus) {
        let command = self.processes.borrow().values().find(|process| process.is_running_as(pid)).cloned();
        // Any other child is an orphan that the guest has inherited.
        let Some(process) = command else { return };
        let code = status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or(0));
        let exit = process.exited(code as u8);
        if process.id == MAIN {
            everyone::kill();
            // On a full disk the exit is still told to whoever is attached.
            let _ = state::save(state::EXIT, &exit);
            self.finish(Some(exit));
        } else if process.role == Role::Side {
            self.processes.borrow_mut().remove(&process.id);
        } else {
            let mut ended = self.ended.borrow_mut();
            ended.push_back(process.id);
            if ended.len() > MAX_ENDED
                && let Some(oldest) = ended.pop_front()
            {
                self.processes.borrow_mut().remove(&oldest);
            }
        }
    }

    fn finish(&self, exit: Option<Exit>) {
        self.phase.set(Phase::Finished(exit));
        self.finished.notify_one();
    }
}
