use serde_json::json;

use super::running::kept_tag;
use super::{Context, Outcome};
use crate::diagnostic::{Code, Diagnostic, Result};
use crate::engine::Engine;
use crate::host;
use crate::host::home::Home;
use crate::host::process::Command;
use crate::record::Frozen;
use crate::report::Table;
use crate::store::{Shelf, Store};

/// List and drop the snapshots of tasks
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast snapshots drop fix-42")]
pub struct Snapshots {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    List,
    /// Delete a task's snapshot, so that its next run starts afresh
    Drop {
        task: String,
        #[arg(long, env = "USER", hide_env_values = true)]
        owner: Option<String>,
    },
}

#[derive(Debug, Clone, Copy)]
pub enum Hook {
    Create,
    Pause,
    Resume,
    Delete,
}

impl Snapshots {
    pub fn run(&self, _: &Context) -> Result<Outcome> {
        let store = Store::open()?;
        let Action::Drop { task, owner } = &self.action else {
            let snapshots = store.all_frozen(Shelf::Snapshots)?;
            let rows = snapshots.iter().map(|one| {
                [
                    one.name.clone(),
                    one.owner.clone().unwrap_or_default(),
                    one.id.short().into(),
                    one.created_at.clone(),
                    one.expires_at.clone().unwrap_or_default(),
                ]
            });
            let text = Table::new(&["task", "owner", "id", "saved", "expires"], rows).to_string();
            let listed = snapshots.iter().map(|one| json!({ "task": one.name, "owner": one.owner, "id": one.id, "imageId": one.image_id, "createdAt": one.created_at, "expiresAt": one.expires_at }));
            return Ok(Outcome::new(&json!({ "snapshots": listed.collect::<Vec<_>>() }), text));
        };
        let snapshot = owned(&store, task, owner.as_deref())?;
        let snapshot = snapshot.ok_or_else(|| {
            Diagnostic::new(Code::Snapshot, format!("the task `{task}` has no snapshot"))
                .hint("`sandcast snapshots list` shows them")
                .invalid()
        })?;
        discard(&store, Shelf::Snapshots, &snapshot)?;
        Engine::new().command(["rmi", &kept_tag(&snapshot.id)]).run_quietly();
        Ok(Outcome::new(&json!({ "dropped": task }), format!("dropped {task}\n")))
    }
}

pub fn resumable(store: &Store, task: &str, owner: Option<&str>) -> Result<Option<Frozen>> {
    let snapshot = owned(store, task, owner)?;
    match snapshot
        .as_ref()
        .and_then(|snapshot| snapshot.expires_at.as_ref())
        .filter(|time| **time <= host::now())
    {
        Some(time) => {
            let flag = owner.map(|owner| format!(" --owner {owner}")).unwrap_or_default();
            let problem =
                Diagnostic::new(Code::Snapshot, format!("the snapshot of `{task}` expired at {time}"));
            Err(problem.hint(format!("to start afresh: `sandcast snapshots drop {task}{flag}`")).refused())
        }
        None => Ok(snapshot),
    }
}

pub fn discard(store: &Store, shelf: Shelf, frozen: &Frozen) -> Result<()> {
    store.unshelve(shelf, &frozen.name)?;
    if shelf == Shelf::Snapshots { Hook::Delete.run(frozen) } else { Ok(()) }
}

fn owned(store: &Store, task: &str, owner: Option<&str>) -> Result<Option<Frozen>> {
    match store.frozen(Shelf::Snapshots, task)? {
        Some(snapshot) if snapshot.owner.as_deref() != owner => {
            Err(Diagnostic::new(Code::Snapshot, format!("the snapshot of `{task}` belongs to another owner"))
                .hint("use another task, or the right `--owner`")
                .refused())
        }
        snapshot => Ok(snapshot),
    }
}

impl Hook {
    /// Runs the program of that name in the hooks folder, if there is one.
    pub fn run(self, snapshot: &Frozen) -> Result<()> {
        let event = format!("{self:?}").to_lowercase();
        let program = Home::find()?.hooks.join(&event);
        if !program.exists() {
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
            Err(output
                .failure(Code::Tool, &format!("the {event} hook"))
                .hint(format!("see {}", program.display()))
                .outside())
        }
    }
}
