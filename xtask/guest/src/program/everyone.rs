//! Every process in the container at once: ending them all, and stopping them for a moment.

use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep};

/// How often the list of processes is read, while those on it start others.
const ROUNDS: usize = 100;
const PAUSE: Duration = Duration::from_millis(1);
const POLL: Duration = Duration::from_millis(5);

/// The processes that [`freeze`] has stopped. They go on when this is dropped.
pub struct Frozen(Vec<Pid>);

/// Kills what the commands have left, so that the files stand still while they are saved.
pub fn kill() {
    for _ in 0..ROUNDS {
        let living = living();
        if living.is_empty() {
            return;
        }
        for (pid, _) in living {
            let _ = kill_process(pid, Signal::KILL);
        }
        std::thread::sleep(PAUSE);
    }
}

/// Asks every process to end, and kills those that are left after `grace`.
pub async fn terminate(grace: Duration) {
    for (pid, _) in living() {
        let _ = kill_process(pid, Signal::TERM);
        let _ = kill_process(pid, Signal::CONT);
    }
    let deadline = Instant::now() + grace;
    while !living().is_empty() && Instant::now() < deadline {
        sleep(POLL).await;
    }
    kill();
}

/// Stops every process. Parents stop first and go on last, so that a shell does not see its jobs stopped.
pub async fn freeze() -> Frozen {
    let mut frozen = Frozen(Vec::new());
    for _ in 0..ROUNDS {
        let mut running = living();
        running.retain(|(_, state)| !matches!(state, 'T' | 't'));
        if running.is_empty() {
            break;
        }
        for (pid, _) in running {
            if kill_process(pid, Signal::STOP).is_ok() && !frozen.0.contains(&pid) {
                frozen.0.push(pid);
            }
        }
        sleep(PAUSE).await;
    }
    frozen
}

impl Drop for Frozen {
    fn drop(&mut self) {
        for pid in self.0.iter().rev() {
            let _ = kill_process(*pid, Signal::CONT);
        }
    }
}

/// Whether the process's parent is outside the container, as that of a bridge is. No command can come by such a parent.
pub fn is_started_by_engine(pid: i32) -> bool {
    state_and_parent(pid).is_some_and(|(_, parent)| parent == 0)
}

/// Lists every process that descends from a command and is not yet dead, with its state, from the lowest id up.
fn living() -> Vec<(Pid, char)> {
    // Anywhere but as a container's first process, the other processes are not the guest's.
    if !rustix::process::getpid().is_init() {
        return Vec::new();
    }
    let mut living = Vec::new();
    for number in numbers_in("/proc") {
        if let Some((state, parent)) = state_and_parent(number)
            && parent != 0
            && let Some(state) = if state == 'Z' { state_of_a_thread(number) } else { Some(state) }
            && let Some(pid) = Pid::from_raw(number)
        {
            living.push((pid, state));
        }
    }
    living
}

/// The state of a living thread of the process. One whose first thread has ended looks dead while its others run.
fn state_of_a_thread(pid: i32) -> Option<char> {
    let threads = numbers_in(&format!("/proc/{pid}/task")).filter_map(state_and_parent);
    threads.map(|(state, _)| state).find(|state| !matches!(state, 'Z' | 'X'))
}

/// The ids that a folder of `/proc` lists.
fn numbers_in(folder: &str) -> impl Iterator<Item = i32> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

fn state_and_parent(pid: i32) -> Option<(char, i32)> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    // The program's name comes first, in brackets, and may hold anything.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    let state = fields.next()?.chars().next()?;
    Some((state, fields.next()?.parse().ok()?))
}
