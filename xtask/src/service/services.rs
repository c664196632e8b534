//! The programs that run beside a sandbox's commands, such as a database. A sandbox is ready when they are.

use std::io;
use std::time::{Duration, Instant};

use sandcast_core::host::terminal;
use sandcast_core::project::settings::run::ServiceSettings;
use sandcast_core::support::{Failure, Result, printable, problem};
use sandcast_guest::protocol::{Output, Spawn};
use signal_hook::consts::SIGKILL;

use crate::backend::Guest;
use crate::sandbox::Secret;
use crate::sandbox::mask::Masker;

/// How long each service has to become ready.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);
/// How long a failed service's output is waited for.
const LAST_WORDS: Duration = Duration::from_secs(2);
const MAX_LOG_BYTES: usize = 1 << 20;
const SHOWN_LINES: usize = 30;

/// Starts each service once the one before it is ready.
pub fn start(guest: &Guest, services: &[ServiceSettings], secrets: &[Secret]) -> Result<()> {
    for service in services {
        terminal::progress("Starting", &service.name);
        let command = vec!["sh".into(), "-c".into(), service.run.clone()];
        let process = guest.spawn_in_background(Spawn { command, ..Spawn::default() })?;
        if let Some(fault) = wait_until_ready(guest, service, process)? {
            return Err(explain(guest, service, process, &fault, secrets));
        }
    }
    Ok(())
}

/// Gives what went wrong, if anything did. A service may exit with 0, as one does that goes into the background.
fn wait_until_ready(guest: &Guest, service: &ServiceSettings, process: u32) -> Result<Option<String>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let left = deadline.saturating_duration_since(Instant::now()).max(POLL);
        let is_ready = match &service.ready {
            Some(check) => {
                guest.run(&["sh", "-c", check], left, io::empty(), &mut io::sink())?.exit.code == 0
            }
            None => {
                // A command that is not there fails within this time.
                std::thread::sleep(POLL);
                true
            }
        };
        match guest.exit_of(process)? {
            Some(exit) if exit.code != 0 => return Ok(Some(format!("exited with {}", exit.code))),
            _ if is_ready => return Ok(None),
            _ if Instant::now() > deadline => {
                return Ok(Some(format!("was not ready after {} s", PATIENCE.as_secs())));
            }
            _ => std::thread::sleep(POLL),
        }
    }
}

/// Ends the service, and gives a failure with the end of its output.
fn explain(
    guest: &Guest,
    service: &ServiceSettings,
    process: u32,
    fault: &str,
    secrets: &[Secret],
) -> Failure {
    let mut log = Vec::new();
    if let Ok(mut process) = guest.attach(process) {
        let _ = process.control.signal(SIGKILL);
        let deadline = Some(Instant::now() + LAST_WORDS);
        while log.len() < MAX_LOG_BYTES
            && let Ok(Some(Output::Stdout(bytes) | Output::Stderr(bytes))) = process.outputs.next(deadline)
        {
            log.extend(bytes);
        }
    }
    let log = Masker::of_secrets(secrets).mask(&log);
    let lines: Vec<String> =
        log.trim_ascii().split(|byte| *byte == b'\n').map(terminal::plain_line).collect();
    let last_lines = printable(&lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n"));
    let said =
        if last_lines.is_empty() { ", and printed nothing".to_owned() } else { format!(":\n{last_lines}") };
    let problem = problem!(ServiceFailed, "the service `{}` {fault}{said}", service.name);
    problem.hint("its `run` and `ready` are lines of shell, which run as the sandbox's user").refused()
}
