//! Reading what a run leaves, while it goes on or afterwards: its output, its events and its changes.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use sandcast_core::support::{Result, problem, quote, usage};

use super::sandbox::Sandboxes;
use crate::sandbox::State;
use crate::service::named::{self, Turn};
use crate::service::{self, log};
use crate::workspace::{Baseline, Change, Changes};

const POLL: Duration = Duration::from_millis(40);

/// Whether to stop at what there is now, or go on until the run has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    Now,
    End,
}

/// Which output of a run is wanted.
#[derive(Clone, Copy)]
pub enum Format {
    Plain,
    /// The recording of a named sandbox's terminal: the one of this number, or else that of its latest command.
    Asciicast(Option<u32>),
}

/// Writes the output. Following it ends with the command.
pub fn logs(
    sandboxes: &Sandboxes,
    id: &str,
    format: Format,
    until: Until,
    out: &mut dyn Write,
) -> Result<()> {
    let Sandboxes { context, service, .. } = sandboxes;
    let run = service.store.get(id)?.id;
    sandboxes.revive(&run)?;
    let path = match format {
        Format::Plain => log::path_of(&context.home, &run)?,
        Format::Asciicast(terminal) => recording(sandboxes, &run, terminal)?,
    };
    let goes_on = || match service.store.find_named(&run)? {
        Some(named) => Ok(!named.has_been_ready || service.overview(&named)?.running),
        None => service.is_active(&run),
    };
    if !fs_err::exists(&path)? && !goes_on()? && !sandboxes.is_named(&run)? {
        let problem = problem!(NoSuchRun, "the output of `{run}` is not kept");
        return Err(problem.hint("it stays on the machine that ran it, until `prune`").invalid());
    }
    let mut file = None;
    follow(until, goes_on, || {
        // The file comes when the command starts.
        if file.is_none() && fs_err::exists(&path)? {
            file = Some(fs_err::File::open(&path)?);
        }
        if let Some(file) = &mut file {
            io::copy(file, out)?;
        }
        out.flush()
    })
}

fn recording(sandboxes: &Sandboxes, run: &str, terminal: Option<u32>) -> Result<PathBuf> {
    let folder = log::folder_of(&sandboxes.context.home, run)?;
    let named = sandboxes.service.store.find_named(run)?;
    let own = named.as_ref().and_then(|named| named.command).map(|command| command.terminal);
    let number = terminal.or(own).unwrap_or(1);
    let path = named::recording_of(&folder, number);
    let is_coming = named.is_some_and(|named| named.terminals.iter().any(|one| one.number == number));
    if !is_coming && !fs_err::exists(&path)? {
        let problem = problem!(NoSuchRun, "`{run}` has no recording of terminal {number}");
        return Err(problem.hint("a sandbox's terminals count from 1, and a run has none").invalid());
    }
    Ok(path)
}

/// Writes the events as JSON Lines. Following those of a named sandbox ends with its removal.
pub fn events(sandboxes: &Sandboxes, id: &str, until: Until, out: &mut dyn Write) -> Result<()> {
    let Sandboxes { context, service, .. } = sandboxes;
    let run = service.store.get(id)?.id;
    sandboxes.revive(&run)?;
    let goes_on = || Ok(sandboxes.is_named(&run)? || service.is_active(&run)?);
    let mut last = 0;
    follow(until, goes_on, || {
        for (number, event) in service.store.events(&run, last)? {
            writeln!(out, "{event}")?;
            last = number;
        }
        out.flush()
    })?;
    if last == 0 && !sandboxes.is_named(&run)? {
        let note = problem!(NotRestored: "not-kept", "no events of `{run}` are kept");
        context.note(
            note.hint("they begin with its command, and stay on the machine that ran it until `prune`"),
        );
    }
    Ok(())
}

/// The changed files, and the patch. For a run that goes on, they are those of this moment.
pub fn changes(sandboxes: &Sandboxes, id: &str) -> Result<(Vec<Change>, fs_err::File)> {
    let Sandboxes { context, service, variables, .. } = sandboxes;
    let record = service.store.get(id)?;
    if sandboxes.is_named(id)? {
        let turn = Turn::take(context, service, variables, id)?;
        turn.revive()?;
        if let Some(changes) = turn.changes()? {
            let patch = fs_err::File::open(changes.patch())?;
            return Ok((changes.list, patch));
        }
    }
    let folder = log::folder_of(&context.home, &record.id)?;
    let is_running = || {
        Ok::<_, io::Error>(
            service.store.sandbox_of(&record.id)?.is_some_and(|sandbox| sandbox.state == State::Running),
        )
    };
    if let Some(sandbox) = service.store.sandbox_of(&record.id)?
        && sandbox.state == State::Running
    {
        if !sandbox.keep.changes {
            return Err(none_kept(id));
        }
        let take = || {
            let guest = service.join(&record.id)?;
            let secrets = service::secrets_of(&record, &guest, variables)?;
            if let Some(name) =
                sandbox.keep.secrets.iter().find(|name| secrets.iter().all(|secret| secret.name != **name))
            {
                let hint = format!("export it, or `sandcast stop {}` first", quote::shell(id));
                return Err(usage(
                    format!("the workspace holds the value of `{name}`, which this call cannot mask"),
                    hint,
                ));
            }
            let changes = Changes::of(&Baseline::load(&folder)?, &guest, &secrets)?;
            let patch = fs_err::File::open(changes.patch())?;
            Ok((changes.list, patch))
        };
        match take() {
            // The run has ended meanwhile, and its final changes are on their way.
            Err(_) if !is_running()? => {}
            taken => return taken,
        }
    }
    while service.store.sandbox_of(&record.id)?.is_some_and(|sandbox| sandbox.state == State::Saving)
        && service.is_active(&record.id)?
    {
        std::thread::sleep(POLL);
    }
    let (list, patch) = Changes::of_ended_run(&folder)?.ok_or_else(|| none_kept(id))?;
    Ok((list, fs_err::File::open(patch)?))
}

fn none_kept(id: &str) -> sandcast_core::support::Failure {
    let hint = "a run with a copied `--workspace` has them from the start of its command, on the machine that ran it, until `prune`";
    problem!(NoSuchRun, "no changes of `{id}` are kept").hint(hint).invalid()
}

/// Calls `print` once, or again and again until nothing goes on or nobody reads any more.
fn follow(
    until: Until,
    goes_on: impl Fn() -> Result<bool>,
    mut print: impl FnMut() -> io::Result<()>,
) -> Result<()> {
    loop {
        let goes_on = until == Until::End && goes_on()?;
        match print() {
            Ok(()) if goes_on => std::thread::sleep(POLL),
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
            _ => return Ok(()),
        }
    }
}
