//! `replay`: from a past run's record to a `RunSpec`, with a note on all that is not as it was.

use std::path::PathBuf;

use super::spec::{RunSpec, own_streams};
use super::workspace::{self, Workspace};
use super::{Record, Store, conditions::Conditions, kept, record::Checkout, secrets};
use crate::engine::{Engine, EngineImage};
use crate::host::{self, terminal};
use crate::image::Context;
use crate::support::{Code, Diagnostic, Result, Verdict, diagnostic, problem, quote};

#[derive(clap::Args)]
pub struct Request {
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
    /// Give it every privilege, which a record from elsewhere cannot grant
    #[arg(long)]
    privileged: bool,
    /// Instead of the recorded network. A record from elsewhere can grant only none or bridge
    #[arg(long)]
    network: Option<String>,
}

impl Request {
    pub fn replay(&self, context: &Context) -> Result<Record> {
        let (asked_at, store, engine) = (host::now(), Store::open(context)?, &context.engine);
        let past = store.get(&self.id)?;
        let (image, is_own) = (exact_image(engine, &past, self.from.as_deref())?, store.is_own(&past)?);
        let withheld = past.secrets.iter().filter(|name| !self.secret.contains(name));
        let mut lost: Vec<String> =
            withheld.map(|name| format!("the secret `{name}`; `--secret {name}` passes yours")).collect();
        let snapshot = past.snapshot.as_ref().map_or(Ok(None), |id| engine.find_image(id.as_str()))?;
        if let (Some(id), None) = (&past.snapshot, &snapshot) {
            lost.push(format!("the snapshot {} that it started from", id.short()));
        }
        let origin =
            snapshot.iter().map(|one| format!(", from the snapshot {}", one.id.short())).collect::<String>();
        let command =
            [&self.command, &past.command].into_iter().find(|words| !words.is_empty() && !self.shell);
        let spec = RunSpec {
            start: snapshot.unwrap_or(image.clone()),
            command: command.cloned().unwrap_or(vec!["sh".into()]),
            conditions: self.conditions(engine, &past, is_own, &mut lost)?,
            secrets: secrets::read(&self.secret)?,
            workspace: self.folder(context, &past, is_own, &mut lost)?.map(Workspace::copy_of).transpose()?,
            streams: own_streams(context),
        };

        context.note_all(lost.iter().map(|what| problem!(NotRestored, "not restored: {what}")));
        if !context.is_json {
            // A person must be able to read them before the command runs.
            terminal::verdict(&Verdict { findings: Vec::new(), notes: context.take_notes() });
        }
        terminal::progress("Booting", format!("{}{origin}", past.digest.as_ref().unwrap_or(&image.id)));
        let record = Record::new(&past.image, &image, asked_at)?;
        kept::keep(engine, &image)?;
        let record = Record { digest: past.digest, agent: past.agent, replay_of: Some(past.id), ..record };
        spec.record(context, &store, record)
    }

    fn conditions(
        &self,
        engine: &Engine,
        past: &Record,
        is_own: bool,
        lost: &mut Vec<String>,
    ) -> Result<Conditions> {
        let mut conditions = past.conditions.clone();
        if let Some(runtime) = &conditions.runtime
            && engine.lacks_runtime(runtime)?
        {
            lost.push(format!("the runtime `{runtime}`, which this engine lacks"));
            conditions.runtime = None;
        }
        let untrusted = "since this store did not start the run";
        if conditions.privileged && !is_own && !self.privileged {
            lost.push(format!("its privileges, {untrusted}; `--privileged` grants them"));
        }
        conditions.privileged = self.privileged || (conditions.privileged && is_own);
        match (&self.network, conditions.network.as_str()) {
            (Some(given), _) => conditions.network = given.clone(),
            (None, "") => {
                lost.push("its network and limits, which were not recorded; it gets no network".into())
            }
            (None, network) if is_own || ["none", "bridge"].contains(&network) => {}
            (None, network) => {
                lost.push(format!(
                    "the network `{network}`, {untrusted}; `--network {}` grants it",
                    quote::shell(network)
                ));
                conditions.network = "none".into();
            }
        }
        Ok(conditions)
    }

    /// The recorded folder is used only if this store recorded it, and it provably holds what it held then.
    fn folder(
        &self,
        context: &Context,
        past: &Record,
        is_own: bool,
        lost: &mut Vec<String>,
    ) -> Result<Option<PathBuf>> {
        let given = self.workspace.as_ref().map(|given| workspace::find(context, given)).transpose()?;
        let Some(recorded) = &past.workspace else { return Ok(given) };
        let own = PathBuf::from(&recorded.path);
        let candidate = given.clone().or((is_own && own.is_dir()).then_some(own));
        if let Some(folder) = candidate
            && recorded.dirty == Some(false)
            && (Checkout { path: recorded.path.clone(), ..Checkout::of(context, &folder) }) == *recorded
        {
            return Ok(Some(folder));
        }
        let state = match (&recorded.commit, recorded.dirty) {
            (Some(commit), Some(false)) => {
                format!("at commit {commit}; `--workspace` takes a checkout of it")
            }
            (Some(commit), _) => format!("at commit {commit} with changes that were not committed"),
            (None, _) => "not in git".to_owned(),
        };
        lost.push(format!("the workspace {}, which was {state}", recorded.path));
        Ok(given)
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
    let unknown = gone(format!("the record of {} has no digest", record.image));
    let digest = record.digest.as_ref().ok_or(unknown.outside())?;
    // The id is not compared: one engine's is the digest of the config, and another's that of the manifest.
    let places = record.places(other_repository).into_iter();
    let pulls = places.map(|reference| engine.obtain(&reference, record.platform.as_deref()));
    diagnostic::first(pulls, gone(format!("neither the engine nor a registry gave {digest}")))
}
