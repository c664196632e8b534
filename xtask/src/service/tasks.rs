//! The snapshots of tasks: who may resume one, dropping one, and the hooks.

use sandcast_core::host::{self, Echo, Home, Process};
use sandcast_core::support::{Code, Failure, Result, problem, quote};
use sandcast_images::image::Context;

use super::shelf;
use crate::sandbox::snapshot::Snapshot;
use crate::store::{Purpose, Store};

/// The refusal of a second run that would save the task.
pub fn busy(task: &str) -> Failure {
    problem!(Snapshot, "another run is going to save the task `{task}`").hint("wait for it to end").refused()
}

/// The refusal to resume a task whose latest work is still only in a container.
pub fn unsaved(task: &str, run: &str) -> Failure {
    let problem = problem!(Snapshot, "the run `{run}` has work of the task `{task}` that is not saved yet");
    problem
        .hint(format!("`sandcast stop {}` tries to save it, and says what is in the way", quote::shell(run)))
        .refused()
}

/// The task's snapshot, if it has one that this owner may resume.
pub fn resumable(store: &Store, task: &str, owner: Option<&str>) -> Result<Option<Snapshot>> {
    let snapshot = owned(store, task, owner)?;
    match snapshot.as_ref().and_then(|snapshot| snapshot.expires_at.as_ref()) {
        Some(time) if *time <= host::now() => {
            let flag = owner.map(|owner| format!(" --owner {owner}")).unwrap_or_default();
            let problem = problem!(Snapshot, "the snapshot of `{task}` expired at {time}");
            Err(problem.hint(format!("to start afresh: `sandcast snapshots drop {task}{flag}`")).refused())
        }
        _ => Ok(snapshot),
    }
}

fn owned(store: &Store, task: &str, owner: Option<&str>) -> Result<Option<Snapshot>> {
    match store.snapshot(Purpose::Task, task)? {
        Some(snapshot) if snapshot.owner.as_deref() != owner => {
            let hint = match snapshot.owner {
                Some(_) => "use another task, or the right `--owner`",
                None => "it was saved with no `--owner`, and no USER",
            };
            Err(problem!(Snapshot, "the snapshot of `{task}` belongs to another owner").hint(hint).refused())
        }
        snapshot => Ok(snapshot),
    }
}

/// Deletes the task's snapshot, so that its next run starts afresh.
pub fn drop_task(context: &Context, store: &Store, task: &str, owner: Option<&str>) -> Result<()> {
    let snapshot = owned(store, task, owner)?.ok_or_else(|| {
        let problem = problem!(Snapshot, "the task `{task}` has no snapshot");
        problem.hint("`sandcast snapshots list` shows them").invalid()
    })?;
    discard(context, store, Purpose::Task, &snapshot)?;
    // Two that hold the same files are one image.
    let others = [store.snapshots(Purpose::Task)?, store.snapshots(Purpose::Prepared)?].concat();
    if others.iter().all(|other| other.id != snapshot.id) {
        context.engine.command(["rmi", &shelf::tag_of(&snapshot.id)]).shielded().ok();
    }
    Ok(())
}

/// Forgets a snapshot, and runs the hook `delete` if it is a task's.
pub fn discard(context: &Context, store: &Store, purpose: Purpose, snapshot: &Snapshot) -> Result<()> {
    store.remove_snapshot(purpose, &snapshot.name)?;
    if purpose == Purpose::Task { Hook::Delete.run(&context.home, snapshot) } else { Ok(()) }
}

/// A program of the user's that runs when a snapshot is made, used or dropped.
#[derive(Debug, Clone, Copy)]
pub enum Hook {
    Create,
    Pause,
    Resume,
    Delete,
}

impl Hook {
    /// Runs the program of that name in the hooks folder, if there is one.
    pub fn run(self, home: &Home, snapshot: &Snapshot) -> Result<()> {
        let event = format!("{self:?}").to_lowercase();
        let program = home.settings(&format!("hooks/{event}"))?;
        if !fs_err::exists(&program)? {
            return Ok(());
        }
        let settings = [
            ("EVENT", event.as_str()),
            ("TASK", &snapshot.name),
            ("OWNER", snapshot.owner.as_deref().unwrap_or_default()),
            ("SNAPSHOT", snapshot.id.as_str()),
        ];
        let hook = settings.iter().fold(Process::new(&program, [""; 0]), |hook, (name, value)| {
            hook.with(|run| run.env(format!("SANDCAST_{name}"), value))
        });
        let output = hook.show(Echo::Always)?;
        if output.succeeded {
            Ok(())
        } else {
            let hint = format!("see {}", program.display());
            Err(output.failure(Code::Tool, &format!("the {event} hook")).hint(hint).outside())
        }
    }
}
