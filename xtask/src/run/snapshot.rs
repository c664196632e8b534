//! Snapshots: who may resume one, dropping one, and the hooks.

use serde::{Deserialize, Serialize};

use super::{Store, kept, prepared::Inputs, store::Purpose};
use crate::engine::EngineImage;
use crate::host::{self, Command, Home};
use crate::image::Context;
use crate::oci::Digest;
use crate::support::{Code, Result, problem};

/// A task's saved file system, or a prepared start.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// The task, or the prepared start's key.
    pub name: String,
    pub owner: Option<String>,
    pub id: Digest,
    /// The id of the image that it is on top of.
    pub image_id: Digest,
    pub created_at: String,
    pub expires_at: Option<String>,
    /// Of a prepared start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Inputs>,
    /// Of a task's snapshot. The first release did not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has_workspace: Option<bool>,
}

impl Snapshot {
    pub fn new(name: &str, id: Digest, image: &EngineImage) -> Self {
        let (name, image_id) = (name.to_owned(), image.id.clone());
        Self {
            name,
            owner: None,
            id,
            image_id,
            created_at: host::now(),
            expires_at: None,
            inputs: None,
            has_workspace: None,
        }
    }
}

pub fn resumable(store: &Store, task: &str, owner: Option<&str>) -> Result<Option<Snapshot>> {
    let snapshot = owned(store, task, owner)?;
    let expiry = snapshot.as_ref().and_then(|snapshot| snapshot.expires_at.as_ref());
    match expiry.filter(|time| **time <= host::now()) {
        Some(time) => {
            let flag = owner.map(|owner| format!(" --owner {owner}")).unwrap_or_default();
            let problem = problem!(Snapshot, "the snapshot of `{task}` expired at {time}");
            Err(problem.hint(format!("to start afresh: `sandcast snapshots drop {task}{flag}`")).refused())
        }
        None => Ok(snapshot),
    }
}

pub fn owned(store: &Store, task: &str, owner: Option<&str>) -> Result<Option<Snapshot>> {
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

/// The task's next run starts afresh.
pub fn drop_task(context: &Context, task: &str, owner: Option<&str>) -> Result<()> {
    let store = Store::open(context)?;
    let snapshot = owned(&store, task, owner)?.ok_or_else(|| {
        let problem = problem!(Snapshot, "the task `{task}` has no snapshot");
        problem.hint("`sandcast snapshots list` shows them").invalid()
    })?;
    discard(context, &store, Purpose::Task, &snapshot)?;
    // Two that hold the same files are one image.
    let others = [store.snapshots(Purpose::Task)?, store.snapshots(Purpose::Prepared)?].concat();
    if others.iter().all(|other| other.id != snapshot.id) {
        context.engine.command(["rmi", &kept::kept_tag(&snapshot.id)]).run_quietly();
    }
    Ok(())
}

pub fn discard(context: &Context, store: &Store, purpose: Purpose, snapshot: &Snapshot) -> Result<()> {
    store.remove_snapshot(purpose, &snapshot.name)?;
    if purpose == Purpose::Task { Hook::Delete.run(&context.home, snapshot) } else { Ok(()) }
}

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
        let program = home.hook(&event)?;
        if !fs_err::exists(&program)? {
            return Ok(());
        }
        let settings = [
            ("EVENT", event.as_str()),
            ("TASK", &snapshot.name),
            ("OWNER", snapshot.owner.as_deref().unwrap_or_default()),
            ("SNAPSHOT", snapshot.id.as_str()),
        ];
        let hook = settings.iter().fold(Command::new(&program, [""; 0]), |hook, (name, value)| {
            hook.with(|run| run.env(format!("SANDCAST_{name}"), value))
        });
        let output = hook.show()?;
        if output.succeeded {
            Ok(())
        } else {
            let hint = format!("see {}", program.display());
            Err(output.failure(Code::Tool, &format!("the {event} hook")).hint(hint).outside())
        }
    }
}
