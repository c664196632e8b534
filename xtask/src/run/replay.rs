//! `replay`: from a past run's record to a `RunSpec`, with a note on all that is not as it was.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use super::spec::{RunSpec, own_streams};
use super::unsaved::Keep;
use super::workspace::{self, Workspace};
use super::{Record, Store, conditions::Conditions, kept, record::Checkout, secrets};
use crate::engine::{Engine, EngineImage};
use crate::host::{self, Scratch, git, terminal};
use crate::image::Context;
use crate::project::settings::run::RunSettings;
use crate::support::{Code, Diagnostic, Result, Verdict, diagnostic, printable, problem, quote, usage};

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
    /// Give the command this variable of yours. One that was for a host is so again
    #[arg(long, value_name = "NAME[@HOST]")]
    secret: Vec<String>,
    /// Let it reach this host
    #[arg(long, value_name = "HOST[:PORT]", value_parser = crate::project::settings::run::allow)]
    allow: Vec<String>,
    /// The address of a name
    #[arg(long, value_name = "NAME:ADDRESS", value_parser = |text: &str| super::network::rules::parse_address(text).map(|_| text.to_owned()))]
    add_host: Vec<String>,
    /// Give it again the hosts, ports, sudo and variables of yours that it had, if this store started it
    #[arg(long, short)]
    yes: bool,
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
        let mut lost = Vec::new();
        let conditions = self.conditions(engine, &past, is_own, &mut lost)?;
        let (workspace, checkout) = self.folder(context, &past, is_own, &mut lost)?;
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
            secrets: secrets::read(&conditions.secret)?,
            conditions,
            workspace: workspace.map(Workspace::copy_of).transpose()?,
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
        let record = Record {
            digest: past.digest,
            agent: past.agent,
            replay_of: Some(past.id),
            workspace: checkout
                .as_ref()
                .and(past.workspace)
                .map(|recorded| Checkout { dirty: Some(false), ..recorded }),
            ..record
        };
        spec.record(context, &store, record, Keep { changes: true, ..Keep::default() }, None)
    }

    fn conditions(
        &self,
        engine: &Engine,
        past: &Record,
        is_own: bool,
        lost: &mut Vec<String>,
    ) -> Result<Conditions> {
        let mut conditions = self.granted(past, is_own, lost)?;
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
        conditions.over(&RunSettings::default())
    }

    /// The recorded conditions, but of those that open a way to this machine only what the caller agrees to.
    fn granted(&self, past: &Record, is_own: bool, lost: &mut Vec<String>) -> Result<Conditions> {
        let mut granted = past.conditions.clone();
        let (values, passed_on): (Vec<_>, Vec<_>) =
            past.conditions.env.iter().cloned().partition(|given| given.contains('='));
        let is_given = |flag: &str, value: &String| match flag {
            "allow" => self.allow.contains(value),
            "add-host" => self.add_host.contains(value),
            _ => false,
        };
        let lists = [
            ("allow", &granted.allow),
            ("add-host", &granted.add_host),
            ("publish", &granted.publish),
            ("env", &passed_on),
        ];
        let flags = lists.iter().flat_map(|(flag, values)| {
            values
                .iter()
                .filter(|value| !is_given(flag, value))
                .map(move |value| format!("--{flag} {}", quote::shell(value)))
        });
        let wanted = printable(&Vec::from_iter(flags.chain(granted.sudo.then(|| "--sudo".into()))).join(" "));
        let is_asked = !wanted.is_empty() && is_own && std::io::stdin().is_terminal();
        if !(wanted.is_empty()
            || (is_own && self.yes)
            || (is_asked && terminal::agrees(&format!("Give it again: {wanted}?"))?))
        {
            lost.push(format!(
                "`{wanted}`; {}",
                if is_own {
                    "`--yes` gives them again"
                } else {
                    "this store did not start the run, so only your own flags grant anything"
                }
            ));
            granted = Conditions {
                allow: Vec::new(),
                add_host: Vec::new(),
                publish: Vec::new(),
                env: values,
                sudo: false,
                ..granted
            };
        }
        granted.allow.extend(self.allow.clone());
        granted.add_host.extend(self.add_host.clone());

        granted.secret = self.secret.clone();
        for name in &past.secrets {
            let bound = Vec::from_iter(
                past.conditions.secret.iter().filter(|given| given.starts_with(&format!("{name}@"))).cloned(),
            );
            if self.secret.contains(name) && !bound.is_empty() {
                if !is_own {
                    return Err(usage(
                        format!(
                            "this store did not start the run, so its record cannot say who gets `{name}`"
                        ),
                        "write `--secret NAME@HOST`",
                    ));
                }
                granted.secret.retain(|given| given != name);
                granted.secret.extend(bound);
            } else if self.secret.iter().all(|given| given.split('@').next() != Some(name)) {
                lost.push(format!(
                    "the secret `{name}`; `--secret {}` passes yours",
                    quote::shell(bound.first().unwrap_or(name))
                ));
            }
        }
        Ok(granted)
    }

    /// The recorded folder is used only if this store recorded it, and it provably holds what it held then.
    /// Otherwise its commit is checked out into a folder that goes with the guard.
    fn folder(
        &self,
        context: &Context,
        past: &Record,
        is_own: bool,
        lost: &mut Vec<String>,
    ) -> Result<(Option<PathBuf>, Option<Scratch>)> {
        let given = self.workspace.as_ref().map(|given| workspace::find(context, given)).transpose()?;
        let Some(recorded) = &past.workspace else { return Ok((given, None)) };
        let own = PathBuf::from(&recorded.path);
        let candidate = given.clone().or((is_own && own.is_dir()).then_some(own));
        if let Some(folder) = candidate.clone()
            && recorded.dirty == Some(false)
            && (Checkout { path: recorded.path.clone(), ..Checkout::of(context, &folder) }) == *recorded
        {
            return Ok((Some(folder), None));
        }
        if let (Some(folder), Some(commit), None) = (&candidate, &recorded.commit, &given)
            && let Some(top) = git::top_of(folder)
        {
            let scratch = Scratch::new()?;
            let inside = scratch.path.join(folder.strip_prefix(top).unwrap_or(Path::new("")));
            if context.or_note(git::check_out(folder, commit, &scratch.path)).is_some()
                && inside
                    .canonicalize()
                    .is_ok_and(|real| real.starts_with(scratch.path.canonicalize().unwrap_or_default()))
            {
                terminal::progress("Checking out", format!("{commit:.12} of {}", printable(&recorded.path)));
                lost.extend(
                    (recorded.dirty != Some(false))
                        .then(|| "the workspace's changes that were not committed".into()),
                );
                lost.extend(
                    scratch.path.join(".gitmodules").exists().then(|| "the workspace's submodules".into()),
                );
                return Ok((Some(inside.canonicalize()?), Some(scratch)));
            }
        }
        let state = match (&recorded.commit, recorded.dirty) {
            (Some(commit), Some(false)) => {
                format!("at commit {commit}; `--workspace` takes a checkout of it")
            }
            (Some(commit), _) => format!("at commit {commit} with changes that were not committed"),
            (None, _) => "not in git".to_owned(),
        };
        lost.push(format!("the workspace {}, which was {state}", recorded.path));
        Ok((given, None))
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
