use serde_json::json;

use super::outcome::Outcome;
use crate::engine::Engine;
use crate::host::terminal;
use crate::project::context::Context;
use crate::run::kept::kept_tag;
use crate::run::snapshot::{discard, owned};
use crate::run::store::{Shelf, Store};
use crate::run::tables;
use crate::support::diagnostic::{Code, Diagnostic, Result};

/// List and drop the snapshots of tasks
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast snapshots drop fix-42")]
pub struct Snapshots {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Each with its owner, and when it expires
    List,
    /// Delete a task's snapshot, so that its next run starts afresh
    Drop {
        task: String,
        /// Whose it is
        #[arg(long, env = "USER", hide_env_values = true)]
        owner: Option<String>,
    },
}

impl Snapshots {
    pub fn run(&self, _: &Context) -> Result<Outcome> {
        let store = Store::open()?;
        let Action::Drop { task, owner } = &self.action else {
            let snapshots = store.all_frozen(Shelf::Snapshots)?;
            if snapshots.is_empty() {
                terminal::progress("Found", "no snapshot; `sandcast run --task T --save` makes one");
            }
            let text = tables::snapshots(&snapshots).to_string();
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
        // Two that hold the same files are one image.
        let others = [store.all_frozen(Shelf::Snapshots)?, store.all_frozen(Shelf::Prepared)?].concat();
        if others.iter().all(|other| other.id != snapshot.id) {
            Engine::new().command(["rmi", &kept_tag(&snapshot.id)]).run_quietly();
        }
        Ok(Outcome::new(&json!({ "dropped": task }), format!("dropped {task}\n")))
    }
}
