use std::path::PathBuf;

use super::outcome::Outcome;
use crate::engine::{Engine, EngineImage};
use crate::host::{self, terminal};
use crate::project::context::Context;
use crate::run::record::Record;
use crate::run::store::Store;
use crate::run::{self, Launch};
use crate::support::diagnostic::{self, Code, Diagnostic, Result, Verdict, print};

/// Boot the exact image of a past run, under its recorded conditions
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast replay 3f9c2a61d0be --shell")]
pub struct Replay {
    /// The run's id, as `sandcast records list` shows it
    id: String,
    /// Instead of the recorded command
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    /// Run a shell instead of the recorded command
    #[arg(long, conflicts_with = "command")]
    shell: bool,
    /// Another repository that may have the recorded digest
    #[arg(long, value_name = "REPOSITORY")]
    from: Option<String>,
    /// A checkout of the recorded commit, to copy to /workspace
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Give the command this variable of yours
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
}

impl Replay {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let mut lost = Vec::new();
        let outcome = run::outcome(self.attempt(context, &mut lost));

        // A person has read them before the command ran.
        Ok(outcome
            .with_notes(lost.iter().filter(|_| context.is_json).map(|what| not_restored(what)).collect()))
    }

    /// `lost` gets each condition that cannot be restored.
    fn attempt(&self, context: &Context, lost: &mut Vec<String>) -> Result<Record> {
        let (asked_at, store, engine) = (host::now(), Store::open()?, Engine::new());
        let past = store.get(&self.id)?;
        let image = exact_image(&engine, &past, self.from.as_deref())?;
        let command = [&self.command, &past.command]
            .into_iter()
            .find(|words| !words.is_empty() && !self.shell)
            .cloned()
            .unwrap_or(vec!["sh".into()]);
        let mut record = run::new_record(&past.image, &image, &command, &past.conditions, asked_at)?;
        (record.digest, record.agent, record.replay_of, record.secrets) =
            (past.digest.clone(), past.agent.clone(), Some(past.id.clone()), self.secret.clone());

        let withheld = past.secrets.iter().filter(|name| !self.secret.contains(name));
        lost.extend(withheld.map(|name| format!("the secret `{name}`; `--secret {name}` passes yours")));
        match &past.snapshot {
            Some(id) if engine.find_image(id.as_str())?.is_none() => {
                lost.push(format!("the snapshot {} that it started from", id.short()))
            }
            snapshot => record.snapshot = snapshot.clone(),
        }
        if let Some(runtime) = record.conditions.runtime.take_if(|runtime| !engine.has_runtime(runtime)) {
            lost.push(format!("the runtime `{runtime}`, which this engine lacks"));
        }
        if past.conditions.network.is_empty() {
            lost.push("its network and limits, which were not recorded; it gets no network".into());
        }
        let workspace = self.workspace_of(context, &past, lost)?;
        if !context.is_json {
            let notes = lost.iter().map(|what| not_restored(what)).collect();
            print::human(&Verdict { findings: Vec::new(), notes })
                .iter()
                .for_each(|text| terminal::diagnostic(text));
        }
        let snapshot = record
            .snapshot
            .as_ref()
            .map(|id| format!(", from the snapshot {}", id.short()))
            .unwrap_or_default();
        terminal::progress("Booting", format!("{}{snapshot}", past.digest.as_ref().unwrap_or(&image.id)));
        Launch { record, image: &image, workspace, is_mounted: false, owns_stdout: !context.is_json }
            .run(&store)
    }

    /// The recorded folder is used only if it provably holds what it held then.
    fn workspace_of(
        &self,
        context: &Context,
        past: &Record,
        lost: &mut Vec<String>,
    ) -> Result<Option<PathBuf>> {
        let given = run::workspace_folder(context, self.workspace.as_ref())?;
        let Some(recorded) = &past.workspace else { return Ok(given) };
        let is_as_it_was = |folder: &PathBuf| {
            recorded.dirty == Some(false)
                && host::git::commit(folder, "HEAD") == recorded.commit
                && host::git::changes(folder).is_some_and(|changes| changes.is_empty())
        };
        let folder = given.or(Some(PathBuf::from(&recorded.path)).filter(is_as_it_was));
        if !folder.as_ref().is_some_and(is_as_it_was) {
            let state = match (&recorded.commit, recorded.dirty) {
                (Some(commit), Some(false)) => {
                    format!("at commit {commit}; `--workspace` takes a checkout of it")
                }
                (Some(commit), _) => format!("at commit {commit} with changes that were not committed"),
                (None, _) => "not in git".to_owned(),
            };
            lost.push(format!("the workspace {}, which was {state}", recorded.path));
        }
        Ok(folder)
    }
}

/// By id or by digest, and never by tag.
fn exact_image(engine: &Engine, record: &Record, other_repository: Option<&str>) -> Result<EngineImage> {
    for id in record.image_id.iter().chain(&record.digest) {
        if let Some(image) = engine.find_image(id.as_str())? {
            return Ok(image);
        }
    }
    let gone = |why: String| {
        Diagnostic::new(Code::NoSuchImage, why)
            .hint("`--from REPOSITORY` names another place; no other image will be used")
    };
    let digest = record
        .digest
        .as_ref()
        .ok_or_else(|| gone(format!("the record of {} has no digest", record.image)).outside())?;
    // The id is not compared: one engine's is the digest of the config, and another's that of the manifest.
    let places = record.places(other_repository).into_iter();
    let pulls = places.map(|reference| engine.obtain(&reference, record.platform.as_deref()));
    diagnostic::first(pulls, gone(format!("neither the engine nor a registry gave {digest}")))
}

fn not_restored(what: &str) -> Diagnostic {
    Diagnostic::new(Code::NotRestored, format!("not restored: {what}"))
}
