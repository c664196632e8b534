use serde_json::json;

use super::outcome::Outcome;
use crate::image::Context;
use crate::run::{Store, import, store::Filter, tables};
use crate::support::{Result, json};

/// List, show, add and export the records of runs
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast records list --package openssl=3.0.15-1~deb12u1")]
pub struct Records {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// The newest first
    List {
        #[command(flatten)]
        filter: Filter,
        /// The most to list
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// One record, whole
    Show { id: String },
    /// Take runs from elsewhere: an export, the Worker's answers, or pods as JSON
    #[command(alias = "import")]
    Add(import::Request),
    /// Every matching record, always as JSON Lines; snapshots stay behind
    #[command(after_help = "Example: sandcast records export --since 90d > runs.jsonl")]
    Export {
        #[command(flatten)]
        filter: Filter,
    },
}

impl Records {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        match &self.action {
            Action::Show { id } => {
                Store::open(context)?.get(id).map(|record| Outcome::new(&record, json::pretty(&record)))
            }
            Action::Add(request) => request.add(context).map(|ids| {
                Outcome::new(&json!({ "ids": ids }), ids.iter().map(|id| format!("{id}\n")).collect())
            }),
            Action::Export { filter } => filter.export(context).map(|()| Outcome::document(String::new())),
            Action::List { filter, limit } => filter
                .list(context, *limit)
                .map(|listing| Outcome::new(&listing, tables::table(&listing.records).to_string())),
        }
    }
}
