//! Runs that go on by themselves: `--detach`, `exec`, `logs` and `stop`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use super::{Record, Store, launch, log, record::Ending};
use crate::engine::{GRACE, Lease, noted_id};
use crate::host::{process, terminal};
use crate::image::Context;
use crate::support::{Result, problem};

const POLL: Duration = Duration::from_millis(40);
/// The flag by which a detached run knows that it is one, and its id.
pub const DETACHED: &str = "detached-as";

/// Has another process of this program attend the run, and waits until its container has started.
pub fn detach(context: &Context, id: &str) -> Result<Record> {
    if Store::open(context)?.find_run(id)?.is_some() {
        return Err(problem!(Conflict, "there is a run `{id}` already").hint("choose another id").invalid());
    }
    let mut arguments: Vec<_> = std::env::args_os().skip(1).collect();
    arguments.insert(
        arguments.iter().position(|word| word == "--").unwrap_or_default(),
        format!("--{DETACHED}={id}").into(),
    );
    let (mut attendant, path) =
        (process::spawn_self(arguments, log::create(&context.home, id)?)?, log::path_of(&context.home, id)?);
    loop {
        let has_ended = attendant.try_wait()?.is_some();
        let container = id_file(context, id)?.as_deref().and_then(noted_id);
        let is_running = container.is_some_and(|container| context.engine.is_running(&container));
        match (has_ended || is_running).then(|| Store::open(context)?.find_run(id)).transpose()?.flatten() {
            Some(record) if record.outcome != Ending::Failed => return Ok(record),
            _ if has_ended => {
                terminal::diagnostic(fs_err::read_to_string(&path)?.trim_end());
                fs_err::remove_file(path)?;
                return Err(problem!(Engine, "the run did not start").hint("the reason is above").outside());
            }
            _ => std::thread::sleep(POLL),
        }
    }
}

/// Gives the command's exit code.
pub fn exec(context: &Context, id: &str, command: &[String]) -> Result<i32> {
    let (record, container) = going(context, id)?;
    let is_launched = !record.secrets.is_empty() || record.conditions.has_gate();
    let command = if is_launched { launch::later(command) } else { command.to_vec() };
    let streams = super::spec::own_streams(context);
    let client = context.engine.exec_client(
        &container,
        &command,
        record.workspace.as_ref().map(|_| "/workspace"),
        streams,
    );
    let client = if context.is_json { client.with(|run| run.stdout_to_stderr()) } else { client };
    client.attached()
}

/// Waits until what the run leaves has been kept.
pub fn stop(context: &Context, id: &str) -> Result<Record> {
    let store = Store::open(context)?;
    let record = store.get(id)?;
    if record.outcome != Ending::Running {
        return Ok(record);
    }
    let (_, container) = going(context, id)?;
    context.engine.stop(&container, GRACE)?;
    while is_attended(context, &record.id)? {
        std::thread::sleep(POLL);
    }
    Store::open(context)?.get(id)
}

pub fn logs(context: &Context, id: &str, follows: bool) -> Result<()> {
    let id = Store::open(context)?.get(id)?.id;
    let path = log::path_of(&context.home, &id)?;
    if !fs_err::exists(&path)? {
        let problem = problem!(NoSuchRun, "the output of `{id}` is not kept");
        return Err(problem.hint("it stays on the machine that ran it, until `prune`").invalid());
    }
    let (mut log, mut out) = (fs_err::File::open(path)?, terminal::raw(false));
    loop {
        let goes_on = follows && is_attended(context, &id)?;
        match io::copy(&mut log, &mut out).and_then(|_| out.flush()) {
            Ok(()) if goes_on => std::thread::sleep(POLL),
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
            _ => return Ok(()),
        }
    }
}

/// The record and the container's id.
fn going(context: &Context, id: &str) -> Result<(Record, String)> {
    let record = Store::open(context)?.get(id)?;
    match id_file(context, &record.id)?
        .as_deref()
        .and_then(noted_id)
        .filter(|_| record.outcome == Ending::Running)
    {
        Some(container) => Ok((record, container)),
        None => Err(problem!(NoSuchRun, "the run `{id}` is not going on")
            .hint("`sandcast replay` boots its image again")
            .invalid()),
    }
}

fn id_file(context: &Context, id: &str) -> Result<Option<PathBuf>> {
    Ok(Lease::of_runs(&context.home)?.into_iter().find(|(run, _)| run == id).map(|(_, file)| file))
}

fn is_attended(context: &Context, id: &str) -> Result<bool> {
    Ok(id_file(context, id)?.is_some_and(|file| Lease::is_held(&file)))
}
