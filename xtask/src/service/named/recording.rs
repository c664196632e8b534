//! A terminal's output with its times, as asciicast v2, and with the secrets masked.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use sandcast_core::host::{self, Home};
use sandcast_core::support::Result;
use sandcast_guest::protocol::{Exit, Output};
use serde_json::json;

use super::terminals;
use crate::backend::Guest;
use crate::sandbox::named::Terminal;
use crate::sandbox::terminal_mask::TerminalMasker;
use crate::sandbox::{Named, Secret};
use crate::service::log::{self, Bounded};
use crate::store::Store;

/// Past this size, a recording takes no more.
const MAX_BYTES: u64 = 100_000_000;
/// How often output is stored as activity.
const ACTIVITY: Duration = Duration::from_secs(10);

struct Recording {
    file: fs_err::File,
    /// The sandbox's log, which gets the output of its own command.
    log: Option<Bounded>,
    started_at: Timestamp,
    masker: TerminalMasker,
    /// The first bytes of a character whose rest is still to come.
    partial: Vec<u8>,
}

/// The file with the recording of a terminal, by its number.
pub fn recording_of(run_folder: &Path, terminal: u32) -> PathBuf {
    run_folder.join(format!("terminal-{terminal}.cast"))
}

/// Records a terminal until its command ends, and then stores the exit. It goes on where an earlier call has stopped.
pub(super) fn record(
    home: &Home,
    named: &Named,
    terminal: Terminal,
    guest: &Guest,
    secrets: &[Secret],
    deadline: Option<Instant>,
) -> Result<()> {
    let store = Store::open(home)?;
    let mut outputs = match guest.attach(terminal.process) {
        Ok(process) => process.outputs,
        // The guest answers, so it does not know the command any more.
        Err(_) if guest.status().is_ok() => {
            return terminals::end(&store, &named.name, terminal, Exit::KILLED);
        }
        Err(failure) => return Err(failure),
    };
    // A full disk must not end the command, so a failure only loses the text.
    let mut recording =
        Recording::open(&log::create_folder(home, &named.name)?, named, terminal, secrets).ok();
    let mut noted_at = Instant::now();
    while let Some(output) = outputs.next(deadline)? {
        if let Some(recording) = &mut recording {
            let _ = recording.add(&output);
        }
        if let Output::Exit(exit) = output {
            return terminals::end(&store, &named.name, terminal, exit);
        }
        if noted_at.elapsed() > ACTIVITY {
            noted_at = Instant::now();
            let _ = store.change_named(&named.name, |named| {
                named.last_active = host::now();
                Ok(())
            });
        }
    }
    Ok(())
}

impl Recording {
    fn open(run_folder: &Path, named: &Named, terminal: Terminal, secrets: &[Secret]) -> Result<Self> {
        let Terminal { number, size, started_at, .. } = terminal;
        let mut file =
            fs_err::OpenOptions::new().create(true).append(true).open(recording_of(run_folder, number))?;
        if file.metadata()?.len() == 0 {
            let header = json!({ "version": 2, "width": size.columns, "height": size.rows, "timestamp": started_at.as_second() });
            file.write_all(format!("{header}\n").as_bytes())?;
        }
        let mut log = None;
        if named.command.is_some_and(|command| command.terminal == number) {
            log = Some(Bounded(Arc::new(log::append_to(run_folder)?)));
        }
        Ok(Self { file, log, started_at, masker: TerminalMasker::new(secrets), partial: Vec::new() })
    }

    fn add(&mut self, output: &Output) -> io::Result<()> {
        let masked = match output {
            Output::Stdout(bytes) | Output::Stderr(bytes) => self.masker.push(bytes),
            Output::Exit(_) => self.masker.finish(),
        };
        if let Some(log) = &mut self.log {
            log.write_all(&masked)?;
        }
        self.partial.extend(masked);
        let last = self.partial.utf8_chunks().last();
        let unfinished = last.map_or(0, |chunk| chunk.invalid().len());
        let whole: Vec<u8> = self.partial.drain(..self.partial.len() - unfinished).collect();
        if whole.is_empty() || self.file.metadata()?.len() > MAX_BYTES {
            return Ok(());
        }
        let milliseconds = Timestamp::now().duration_since(self.started_at).as_millis().max(0);
        let event = json!([milliseconds as f64 / 1000.0, "o", String::from_utf8_lossy(&whole)]);
        self.file.write_all(format!("{event}\n").as_bytes())
    }
}
