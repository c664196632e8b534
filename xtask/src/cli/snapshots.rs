use sandcast_core::cli::Outcome;
use sandcast_core::host::terminal;
use sandcast_core::support::Result;
use sandcast_images::image::Context;
use serde_json::json;

use super::tables;
use crate::service::{Service, tasks};
use crate::store::Purpose;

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
        let store = Service::open(context)?.store;
        if let Action::Drop { task, owner } = &self.action {
            tasks::drop_task(context, &store, task, owner.as_deref())?;
            return Ok(Outcome::new(&json!({ "dropped": task }), format!("dropped {task}\n")));
        }
        let snapshots = store.snapshots(Purpose::Task)?;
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
