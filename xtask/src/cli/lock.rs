use sandcast_core::cli::Outcome;
use sandcast_core::manifest::lock::Move;
use sandcast_core::support::{Result, Table};
use sandcast_images::build::BuildOptions;
use sandcast_images::build::lock::{Locked, Locker};
use sandcast_images::image::Context;
use serde_json::json;

/// Pin the base and every apt, conda, npm and Python package, with checksums
#[derive(clap::Args)]
#[command(name = "lock", after_help = "Example: sandcast lock workstation --update openssl")]
pub struct LockCommand {
    /// By default, every class or, with --update, every class that has a lock
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
    /// Move these packages or images to the newest, or with no name, everything
    #[arg(long, value_name = "NAME", num_args = 0..)]
    update: Option<Vec<String>>,
    #[command(flatten)]
    build: BuildOptions,
}

impl LockCommand {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let locks = Locker { context, update: self.update.as_deref(), options: &self.build, wheels: &[] }
            .lock(&self.classes)?;
        let texts = locks.iter().map(|Locked { lock, moved, .. }| {
            let verb = if !moved.is_empty() && moved.iter().all(|one| one.from.is_none()) {
                "added"
            } else {
                "moved"
            };
            format!("{}wrote {lock} and its Dockerfile: {} {verb}\n", table(moved), moved.len())
        });
        Ok(Outcome::new(&json!({ "locks": locks }), texts.collect()))
    }
}

pub fn table(moved: &[Move]) -> Table {
    let version = |version: &Option<String>| version.clone().unwrap_or("-".into());
    Table::new(
        &["kind", "name", "from", "to"],
        moved.iter().map(|one| [one.kind.into(), one.name.clone(), version(&one.from), version(&one.to)]),
    )
}
