use std::io::IsTerminal;
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::diagnostic::{Code, Diagnostic, Result, Verdict};
use crate::host::{self, files, terminal};
use crate::json;
use crate::oci::{Digest, Reference};
use crate::record::Record;
use crate::registry::Repository;
use crate::report;
use crate::store::{Filter, Store, decode};
use crate::units::count;
use crate::workflow::running::kept::list_packages;
use crate::workflow::{Context, Outcome};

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
        filter: Filter,
        /// The most to list
        #[arg(long, default_value_t = 100)]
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
            Action::Add { file, digest } => {
                add(context, &store, file.as_ref().filter(|file| file.as_os_str() != "-"), digest.as_ref())
            }
            Action::Export { filter } => {
                let verdict = prepare(filter)?;
                store.each(filter, None, |record| Ok(terminal::result(&format!("{record}\n"))?))?;
                Ok(Outcome::document(String::new()).with(verdict))
            }
            Action::List { filter, limit } => {
                let (verdict, mut records) = (prepare(filter)?, Vec::<Record>::new());
                store
                    .each(filter, Some(*limit), |record| decode(record).map(|record| records.push(record)))?;
                if records.is_empty() {
                    terminal::progress("Found", report::printable(&store.explain_nothing(filter)?));
                }
                let more = if records.len() == *limit as usize {
                    "there may be more: raise `--limit`, or use `records export`\n"
                } else {
                    ""
                };
                let text = format!("{}{more}", report::records::table(&records));
                Ok(Outcome::new(&json!({ "records": records }), text).with(verdict))
            }
        }
    }
}

fn add(context: &Context, store: &Store, file: Option<&PathBuf>, digest: Option<&Digest>) -> Result<Outcome> {
    let bytes = match file {
        Some(file) => {
            files::read_bytes(&context.folder.join(file), &file.to_string_lossy(), MAX_INPUT_BYTES)?
        }
        None if std::io::stdin().is_terminal() => {
            return Err(Diagnostic::new(Code::Usage, "there is nothing to add")
                .hint("name a file, or pipe one in")
                .invalid());
        }
        None => files::read_all(std::io::stdin(), "standard input", MAX_INPUT_BYTES)?,
    };
    let (mut records, mut verdict) = (Vec::new(), Verdict::default());
    let text = String::from_utf8_lossy(&bytes);
    for (number, document) in (1..)
        .zip(serde_json::Deserializer::from_str(text.trim_start_matches('\u{feff}')).into_iter::<Value>())
    {
        let unreadable = |why: String| {
            Diagnostic::new(Code::Syntax, format!("document {number} is not a run: {why}"))
                .hint("nothing was added")
                .invalid()
        };
        let document = document.map_err(|error| unreadable(error.to_string()))?;
        let list =
            [&document, &document["items"], &document["records"]].into_iter().find_map(Value::as_array);
        for one in list.map_or(std::slice::from_ref(&document), Vec::as_slice) {
            let mut record = Record::from_elsewhere(one).map_err(unreadable)?;
            record.digest =
                record.digest.or(digest.cloned()).or_else(|| digest_now(&record.image, &mut verdict));
            for (field, default) in
                [(&mut record.id, host::unique_id()[..12].to_owned()), (&mut record.started_at, host::now())]
            {
                *field = if field.is_empty() { default } else { std::mem::take(field) };
            }
            records.push(record);
        }
    }
    let added = store.add(&records)?;
    terminal::progress("Added", format!("{}; {} known already", count(added, "run"), records.len() - added));
    let ids: Vec<&String> = records.iter().map(|record| &record.id).collect();
    Ok(Outcome::new(&json!({ "ids": ids }), ids.iter().map(|id| format!("{id}\n")).collect()).with(verdict))
}

fn digest_now(image: &str, verdict: &mut Verdict) -> Option<Digest> {
    let reference =
        Reference::parse(image).filter(|reference| reference.name.starts_with(reference.registry()));
    let digest = reference
        .and_then(|reference| Some(Repository::new(&reference).manifest(reference.selector()).ok()?.digest));
    let what = if digest.is_some() {
        "its digest is the one that the tag has now"
    } else {
        "with no digest it cannot be replayed"
    };
    verdict.notes.push(
        Diagnostic::new(Code::NotRestored, format!("the run names only the tag {image}; {what}"))
            .hint("`--digest` gives the one that ran"),
    );
    digest
}
