//! `sandbox create` and `sandbox fork`, and finding the sandbox that any other command names.

use std::path::PathBuf;
use std::time::Duration;

use sandcast_core::host;
use sandcast_core::project::settings::run::RunSettings;
use sandcast_core::support::{Result, problem, usage};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::Context;

use super::Source;
use super::job::{Files, Job, Workspace};
use super::setup::Setup;
use crate::backend::Guest;
use crate::sandbox::named::AgentAtWork;
use crate::sandbox::{Conditions, Named, Record, Spec, Variables, secret};
use crate::service::named::Turn;
use crate::service::{Service, log, new_run_id};
use crate::workspace::{self, Baseline, Copy, Selection, sync};

/// One caller's way to their named sandboxes.
pub struct Sandboxes<'a> {
    pub context: &'a Context,
    pub service: Service<'a>,
    pub variables: Variables,
    pub owner: Option<String>,
}

/// A sandbox that is wanted.
pub struct Request {
    pub source: Source,
    pub settings: RunSettings,
    /// The caller's flags, which go on top of the settings.
    pub conditions: Conditions,
    pub name: String,
    pub ttl: Duration,
    pub workspace: Option<(PathBuf, Selection)>,
    pub branch: Option<String>,
    pub agent: Option<Agent>,
    /// See [`Named::group`].
    pub group: Option<String>,
}

/// What an agent brings to its sandbox.
pub struct Agent {
    pub at_work: AgentAtWork,
    /// The hosts of its background traffic.
    pub denied: Vec<String>,
    /// Patterns of its own files in the workspace, which are no part of the work.
    pub ignored: Vec<String>,
}

/// A name that no sandbox has.
pub fn new_name(stem: &str) -> String {
    format!("{stem:.50}-{:.6}", new_run_id())
}

impl<'a> Sandboxes<'a> {
    /// Opens the store, to act on this owner's sandboxes.
    pub fn open(context: &'a Context, variables: Variables, owner: Option<String>) -> Result<Self> {
        Ok(Self { context, service: Service::open(context)?, variables, owner })
    }

    /// Waits for the turn with one of the caller's sandboxes.
    pub fn turn(&self, name: &str) -> Result<Turn<'_>> {
        Turn::take(self.context, &self.service, &self.variables, name)?.of_owner(self.owner.as_deref())
    }

    /// Whether this id is that of a named sandbox, and not of a run.
    pub fn is_named(&self, id: &str) -> Result<bool> {
        Ok(self.service.store.find_named(id)?.is_some())
    }

    /// The guest of a run that is going on, or of a named sandbox, which is brought back for that.
    pub fn guest_of(&self, id: &str) -> Result<Guest> {
        if self.is_named(id)? { self.turn(id)?.bring_back() } else { self.service.join(id) }
    }

    /// Brings back a named sandbox that has lost its supervisor, whoever owns it, unless another call is at it.
    pub fn revive(&self, id: &str) -> Result<()> {
        if self.is_named(id)?
            && let Some(turn) = Turn::try_take(self.context, &self.service, &self.variables, id)?
            && self.is_named(id)?
        {
            turn.revive_unless_lost()?;
        }
        Ok(())
    }

    /// Makes a named sandbox. Gives it once it is ready, with its turn still taken.
    pub fn create(&self, request: &Request) -> Result<(Turn<'_>, Guest)> {
        let Self { context, service, variables, .. } = self;
        let asked_at = host::now();
        let mut conditions = request.conditions.over_settings(&request.settings);
        let setup_conditions = conditions.clone();
        let soft_denials = request.soft_denials(&conditions);
        conditions.deny.extend(soft_denials.clone());
        let spec = Spec::named(&request.name, conditions.clone(), variables)?;
        secret::read(&conditions.secret, variables)?;
        let turn = Turn::take(context, service, variables, &request.name)?;
        turn.refuse_if_taken()?;

        let folder =
            request.workspace.as_ref().map(|(given, _)| workspace::find(context, given)).transpose()?;
        let link = request
            .branch
            .as_ref()
            .zip(folder.as_ref())
            .map(|(branch, folder)| sync::link(branch, folder))
            .transpose()?;
        let (name, image) = request.source.obtain(&service.shelf(context), &spec)?;
        let setup = Setup {
            settings: &request.settings,
            conditions: &setup_conditions,
            variables,
            name: &name,
            image: &image,
            workspace: folder.as_deref(),
        };
        let start = setup.start(context, service)?;
        let copy = folder
            .zip(request.workspace.as_ref())
            .map(|(folder, (_, selection))| Copy::of(folder, *selection))
            .transpose()?;

        let named = Named {
            owner: self.owner.clone(),
            soft_denials,
            link,
            agent: request.agent.as_ref().map(|agent| agent.at_work.clone()),
            group: request.group.clone(),
            ..Named::new(&request.name, image.id.clone(), conditions, request.ttl, host::now())
        };
        let ignored = request.agent.as_ref().map_or(&[][..], |agent| &agent.ignored);
        let guest = self.launch(
            &turn,
            named,
            Record::new(&name, &image, asked_at)?,
            start,
            copy.map(|copy| (copy, ignored)),
        )?;
        let checkout = service.store.get(&request.name)?.workspace;
        if request.branch.is_some() && checkout.is_some_and(|checkout| checkout.dirty == Some(true)) {
            let note = problem!(NotRestored: "uncommitted", "what you have not committed is in the sandbox too, and will reach its branch");
            context.note(note.hint("commit or stash it before you merge that branch"));
        }
        Ok((turn, guest))
    }

    /// Makes a sandbox from these files. `workspace` has what is copied in, and patterns of new files that are no work.
    pub fn launch<'t>(
        &'t self,
        turn: &Turn<'t>,
        named: Named,
        record: Record,
        start: EngineImage,
        workspace: Option<(Copy, &[String])>,
    ) -> Result<Guest> {
        let Self { context, service, variables, .. } = self;
        let (copy, ignored) = workspace.unzip();
        let job = Job {
            start,
            spec: named.spec(variables)?,
            secrets: secret::read(&named.conditions.secret, variables)?,
            command: Vec::new(),
            workspace: copy.map(Workspace::Copied),
            record: Some(Record { id: named.name.clone(), owner: named.owner.clone(), ..record }),
            files: Files::Work { branch: None, task: None },
        };
        let named = Named { workspace: job.workspace_kind(), site: service.site.clone(), ..named };
        turn.create(&named, || {
            let live = job.start(context, service)?.live;
            if let Some(patterns @ [_, ..]) = ignored {
                Baseline::ignore(&log::folder_of(&context.home, &named.name)?, patterns)?;
            }
            Ok(live)
        })
    }

    /// Makes the sandbox `name` of the files that `first` has now. It has a branch if the first has one.
    pub fn fork(&self, first: &str, name: &str, branch: Option<&str>) -> Result<Named> {
        let Self { context, service, variables, .. } = self;
        let original = self.turn(first)?;
        let taken = || usage(format!("there is a sandbox `{name}` already"), "choose another name");
        // Two forks that waited for each other's names would never end.
        let turn = Turn::try_take(context, service, variables, name)?.ok_or_else(taken)?;
        turn.refuse_if_taken()?;
        original.revive()?;
        let link = match (original.named()?.link, branch) {
            (Some(link), Some(branch)) => Some(sync::fork(&link, branch)?),
            (Some(link), None) => Some(sync::fork(&link, &sync::free_branch(name, &link.top)?)?),
            (None, Some(_)) => {
                return Err(usage(
                    format!("`{first}` has no branch, so its fork can have none"),
                    "leave out `--branch`",
                ));
            }
            (None, None) => None,
        };
        turn.fork_from(&original, |fork| fork.link = link)?;
        turn.named()
    }
}

impl Request {
    /// The agent's denied hosts, but for those that the conditions name.
    fn soft_denials(&self, conditions: &Conditions) -> Vec<String> {
        let is_named = |host: &String| {
            let is_bound = conditions.bound_secrets().any(|secret| secret.ends_with(&format!("@{host}")));
            is_bound || conditions.allow.contains(host) || conditions.deny.contains(host)
        };
        match &self.agent {
            Some(agent) if conditions.has_allowed() => {
                agent.denied.iter().filter(|host| !is_named(host)).cloned().collect()
            }
            _ => Vec::new(),
        }
    }
}
