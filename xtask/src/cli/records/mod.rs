mod add;

use serde_json::json;

use super::outcome::Outcome;
use crate::host::terminal;
use crate::project::context::Context;
use crate::run::kept::list_packages;
use crate::run::record::Record;
use crate::run::store::{Filter, Store, decode};
use crate::run::tables;
use crate::support::diagnostic::{Code, Diagnostic, Result, Verdict};
use crate::support::json;
use crate::support::text::printable;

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
    Add(add::Add),
    /// Every matching record, always as JSON Lines; snapshots stay behind
    #[command(after_help = "Example: sandcast records export --since 90d > runs.jsonl")]
    Export {
        #[command(flatten)]
        filter: Filter,
    },
}

impl Records {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let store = Store::open()?;
        let prepare = |filter: &Filter| {
            if filter.package.is_some() { list_packages(context, &store) } else { Ok(Verdict::default()) }
        };
        match &self.action {
            Action::Show { id } => store.get(id).map(|record| Outcome::new(&record, json::pretty(&record))),
            Action::Add(add) => add.run(context, &store),
            Action::Export { filter } => {
                let verdict = prepare(filter)?;
                store.each(filter, None, |record| Ok(terminal::result(&format!("{record}\n"))?))?;
                Ok(Outcome::document(String::new()).with(verdict))
            }
            Action::List { filter, limit } => {
                let (mut verdict, mut records) = (prepare(filter)?, Vec::<Record>::new());
                let one_more = Some(limit.saturating_add(1));
                store.each(filter, one_more, |record| decode(record).map(|record| records.push(record)))?;
                if records.is_empty() {
                    let caveat =
                        if verdict.notes.is_empty() { "" } else { ", but not every run could be searched" };
                    terminal::progress("Found", printable(&store.explain_nothing(filter, caveat)?));
                } else if records.len() > *limit as usize {
                    records.pop();
                    let note =
                        Diagnostic::new(Code::Limit, format!("more runs match than the {limit} listed"));
                    verdict.notes.push(note.hint("raise `--limit`, or use `records export`"));
                }
                let data = json!({ "records": records, "complete": verdict.notes.is_empty() });
                Ok(Outcome::new(&data, tables::table(&records).to_string()).with(verdict))
            }
        }
    }
}
