use serde_json::json;

use super::outcome::Outcome;
use crate::host::terminal;
use crate::image::Context;
use crate::run::{Store, snapshot::drop_task, store::Purpose, tables};
use crate::support::Result;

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
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        if let Action::Drop { task, owner } = &self.action {
            drop_task(context, task, owner.as_deref())?;
            return Ok(Outcome::new(&json!({ "dropped": task }), format!("dropped {task}\n")));
        }
        let snapshots = Store::open(context)?.snapshots(Purpose::Task)?;
        if snapshots.is_empty() {
            terminal::progress("Found", "no snapshot; `sandcast run --task T --save` makes one");
        }
        let listed = snapshots.iter().map(|one| json!({ "task": one.name, "owner": one.owner, "id": one.id, "imageId": one.image_id, "createdAt": one.created_at, "expiresAt": one.expires_at }));
        Ok(Outcome::new(
            &json!({ "snapshots": listed.collect::<Vec<_>>() }),
            tables::snapshots(&snapshots).to_string(),
        ))
    }
}
