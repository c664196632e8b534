//! `replay`: from a past run's record to a job, with a note on all that is not as it was.

use std::path::{Path, PathBuf};

use sandcast_core::host::{self, Scratch, git, terminal};
use sandcast_core::support::{Code, Diagnostic, Result, diagnostic, printable, problem, quote, usage};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::Context;

use super::Caller;
use super::job::{Files, Job, Workspace};
use crate::sandbox::record::Checkout;
use crate::sandbox::{Conditions, Record, Spec, WORKSPACE, secret};
use crate::service::Service;
use crate::service::shelf::Shelf;
use crate::workspace::{self, Copy, Origin, Selection};

/// What `sandcast replay` was asked to do.
pub struct Request<'a> {
    pub id: String,
    /// In place of the recorded command.
    pub command: Option<Vec<String>>,
    /// Another repository that may have the recorded digest.
    pub from: Option<String>,
    /// A checkout of the recorded commit.
    pub workspace: Option<PathBuf>,
    /// The caller's own flags, which go on top of what the record may grant.
    pub conditions: Conditions,
    /// Whether the caller agrees to give these flags again, which open a way to this machine.
    pub agrees: &'a dyn Fn(&str) -> Result<bool>,
}

impl Request<'_> {
    /// Boots the recorded image again, and gives the new run's record.
    pub fn replay(&self, context: &Context, caller: &Caller) -> Result<Record> {
        let asked_at = host::now();
        let service = Service::open(context)?;
        let shelf = &service.shelf(context);
        let past = service.store.get(&self.id)?;
        let image = exact_image(shelf, &past, self.from.as_deref())?;
        let is_own = service.store.is_own(&past.id)?;
        let mut lost = Vec::new();
        let mut conditions = if is_own {
            self.own_conditions(shelf, &past, &mut lost)?
        } else {
            self.foreign_conditions(&past, &mut lost)
        };
        conditions.secret = self.secrets(&past, is_own, &mut lost)?;
        let spec = Spec::new(conditions, &caller.variables)?;
        let (folder, checkout) = self.folder(context, &past, is_own, &mut lost)?;
        let mut start = image.clone();
        let mut booted = past.digest.as_ref().unwrap_or(&image.id).to_string();
        if let Some(id) = &past.snapshot {
            match shelf.find(id)? {
                Some(snapshot) => {
                    booted += &format!(", from the snapshot {}", id.short());
                    start = snapshot;
                }
                None => lost.push(format!("the snapshot {} that it started from", id.short())),
            }
        }
        let selection =
            if service.store.is_unignored(&past.id)? { Selection::Unignored } else { Selection::All };
        let workspace = match folder {
            Some(folder) => Some(Workspace::Copied(Copy::of(folder, selection)?)),
            None if start.id != image.id && start.config.config.working_dir == WORKSPACE => {
                Some(Workspace::InSnapshot(None))
            }
            None => None,
        };
        context.note_all(
            lost.iter().map(|what| problem!(NotRestored: "condition", "not restored: {}", printable(what))),
        );
        terminal::progress("Booting", booted);
        shelf.keep(&image)?;

        let mut record = Record {
            digest: past.digest.clone(),
            agent: past.agent.clone(),
            is_unlocked: past.is_unlocked,
            replay_of: Some(past.id.clone()),
            ..Record::new(&past.image, &image, asked_at)?
        };
        if checkout.is_some() {
            record.workspace = past.workspace.map(|recorded| Checkout { dirty: Some(false), ..recorded });
        }
        let mut command = self.command.clone().unwrap_or(past.command);
        if command.is_empty() {
            command.push("sh".into());
        }
        let secrets = secret::read(&spec.conditions().secret, &caller.variables)?;
        let files = Files::Work { branch: None, task: None };
        Job { start, spec, secrets, command, workspace, record: Some(record), files }.run(
            context,
            &service,
            caller.console,
        )
    }

    /// The recorded conditions of a run that this store started. Those that open a way to this machine need consent.
    fn own_conditions(&self, shelf: &Shelf, past: &Record, lost: &mut Vec<String>) -> Result<Conditions> {
        let mut recorded = past.conditions.clone();
        if let Some(runtime) = &recorded.runtime
            && !shelf.site.is_cluster()
            && shelf.context.engine.lacks_runtime(runtime)?
        {
            lost.push(format!("the runtime `{runtime}`, which this engine lacks"));
            recorded.runtime = None;
        }
        let mut closed = Conditions {
            allow: Vec::new(),
            add_host: Vec::new(),
            publish: Vec::new(),
            sudo: false,
            ..recorded.clone()
        };
        // A name alone passes on a variable of the caller's.
        closed.env.retain(|given| given.contains('='));
        let with_flags =
            |conditions: &Conditions| self.conditions.over(&conditions.over(&Conditions::defaults()));
        let wanted = with_flags(&recorded).flags_beyond(&with_flags(&closed)).join(" ");
        if wanted.is_empty() || (self.agrees)(&printable(&wanted))? {
            return Ok(with_flags(&recorded));
        }
        lost.push(format!("`{wanted}`; `--yes` gives them again"));
        Ok(with_flags(&closed))
    }

    /// The conditions for replaying a run that this store did not start. A record from elsewhere grants nothing, so
    /// its replay has the defaults and the caller's own flags.
    fn foreign_conditions(&self, past: &Record, lost: &mut Vec<String>) -> Conditions {
        let conditions = self.conditions.over(&Conditions::defaults());
        let wanted = past.conditions.flags_beyond(&conditions).join(" ");
        if past.conditions.network.is_empty() && self.conditions.network.is_empty() {
            lost.push("its network and limits, which were not recorded; it gets no network".into());
        }
        if !wanted.is_empty() {
            lost.push(format!(
                "`{wanted}`; this store did not start the run, so only your own flags grant anything"
            ));
        }
        conditions
    }

    /// The secrets that the caller names. If the recorded run bound one to a host, the replay does too.
    fn secrets(&self, past: &Record, is_own: bool, lost: &mut Vec<String>) -> Result<Vec<String>> {
        let mut secrets = self.conditions.secret.clone();
        for name in &past.secrets {
            let is_of_it = |given: &&String| given.split('@').next() == Some(name);
            let bound: Vec<String> = past.conditions.bound_secrets().filter(is_of_it).cloned().collect();
            if !secrets.iter().any(|given| is_of_it(&given)) {
                let flag = quote::shell(bound.first().unwrap_or(name));
                lost.push(format!("the secret `{name}`; `--secret {flag}` passes yours"));
            } else if secrets.contains(name) && !bound.is_empty() {
                if !is_own {
                    let message = format!(
                        "this store did not start the run, so its record cannot say who gets `{name}`"
                    );
                    return Err(usage(message, "write `--secret NAME@HOST`"));
                }
                secrets.retain(|given| given != name);
                secrets.extend(bound);
            }
        }
        Ok(secrets)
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
        let candidate = if given.is_none() && is_own && own.is_dir() { Some(own) } else { given.clone() };
        if let Some(folder) = candidate.clone()
            && recorded.dirty == Some(false)
            && (Checkout { path: recorded.path.clone(), ..Origin::of(context, &folder).checkout })
                == *recorded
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
                if recorded.dirty != Some(false) {
                    lost.push("the workspace's changes that were not committed".into());
                }
                if scratch.path.join(".gitmodules").exists() {
                    lost.push("the workspace's submodules".into());
                }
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

/// Finds a record's image by id or by digest, and never by tag.
fn exact_image(shelf: &Shelf, record: &Record, other_repository: Option<&str>) -> Result<EngineImage> {
    for id in record.image_id.iter().chain(&record.digest) {
        if let Some(image) = shelf.find(id)? {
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
    let pulls = places.map(|reference| shelf.obtain(&reference, record.platform.as_deref()));
    diagnostic::first(pulls, gone(format!("neither the engine nor a registry gave {digest}")))
}
