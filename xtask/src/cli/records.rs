use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use sandcast_core::cli::Outcome;
use sandcast_core::host::files;
use sandcast_core::oci::Digest;
use sandcast_core::support::{Exit, Result, json, usage};
use sandcast_images::image::Context;
use serde_json::json;

use super::record_filter::FilterFlags;
use super::tables;
use crate::run::import::{Import, Imported};
use crate::service::Service;

const MAX_INPUT_BYTES: u64 = 100_000_000;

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
        filter: FilterFlags,
        /// The most to list
        #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// One record, whole
    Show { id: String },
    /// Take runs from elsewhere: an export, the Worker's answers, or pods as JSON
    #[command(alias = "import")]
    Add {
        /// By default, standard input
        file: Option<PathBuf>,
        /// The digest of the image, for runs that name only a tag
        #[arg(long, value_parser = |text: &str| Digest::try_from(text.to_owned()))]
        digest: Option<Digest>,
    },
    /// Every matching record, always as JSON Lines; snapshots stay behind
    #[command(after_help = "Example: sandcast records export --since 90d > runs.jsonl")]
    Export {
        #[command(flatten)]
        filter: FilterFlags,
    },
}

impl Records {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        match &self.action {
            Action::Show { id } => {
                let record = Service::open(context)?.store.get(id)?;
                Ok(Outcome::new(&record, json::pretty(&record)))
            }
            Action::Add { file, digest } => {
                let documents = read(context, file.as_deref())?;
                let Imported { ids, findings } =
                    Import { digest: digest.clone() }.add(context, &documents)?;
                let outcome =
                    Outcome::new(&json!({ "ids": ids }), ids.iter().map(|id| format!("{id}\n")).collect());
                if findings.is_empty() {
                    return Ok(outcome);
                }
                Ok(outcome.with_findings(findings).exiting(Exit::Invalid as u8))
            }
            Action::Export { filter } => {
                filter.filter().export(context).map(|()| Outcome::document(String::new()))
            }
            Action::List { filter, limit } => {
                let listing = filter.filter().list(context, *limit)?;
                Ok(Outcome::new(&listing, tables::table(&listing.records).to_string()))
            }
        }
    }
}

fn read(context: &Context, file: Option<&Path>) -> Result<Vec<u8>> {
    match file {
        Some(file) if file != "-" => {
            files::read_bytes(&context.cwd.join(file), &file.to_string_lossy(), MAX_INPUT_BYTES)
        }
        _ if std::io::stdin().is_terminal() => {
            Err(usage("there is nothing to add", "name a file, or pipe one in"))
        }
        _ => files::read_all(std::io::stdin(), "standard input", MAX_INPUT_BYTES),
    }
}
