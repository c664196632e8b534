//! `agent`: a named sandbox on a repository, with an agent at work in it.
//!
//! An agent is a data file ([`definition`]). With what the repository [`needs`], that gives a [`plan`] to agree to,
//! and then a class that is [`made`] for it.

mod definition;
mod made;
mod needs;
mod plan;

use std::path::{Path, PathBuf};
use std::time::Duration;

use definition::{Conversation, Definition};
use needs::Needs;
pub use plan::Consent;
use plan::Plan;
use sandcast_core::host::{Root, git};
use sandcast_core::project::Project;
use sandcast_core::project::settings::run::RunSettings;
use sandcast_core::support::{Result, json, printable, problem, usage};
use sandcast_guest::protocol::Size;
use sandcast_images::image::Context;

use crate::backend::Guest;
use crate::run::sandbox::{self, Sandboxes};
use crate::run::{Source, clean_room};
use crate::sandbox::named::{AgentAtWork, Terminal};
use crate::sandbox::{Conditions, Named, Spec, secret};
use crate::service::named::{Arrival, HostChange, Purpose, Turn};
use crate::workspace::{Selection, sync};

/// What `sandcast agent` was asked to do.
pub struct Request {
    pub agent: String,
    pub prompt: Option<String>,
    /// More words for the agent's own command line.
    pub arguments: Vec<String>,
    /// The sandbox to make, or to go on in.
    pub name: String,
    /// The user's own class, in place of one that is made.
    pub class: Option<String>,
    pub base: Option<String>,
    pub branch: Option<String>,
    pub ttl: Duration,
    pub conditions: Conditions,
    pub consent: Consent,
}

/// An agent that runs on one of its sandbox's terminals.
pub struct AtWork {
    pub guest: Guest,
    pub terminal: Terminal,
    pub arrival: Arrival,
    pub branch: String,
}

impl Request {
    /// Puts the class that would be made into the repository, and gives the files that it wrote.
    pub fn write(&self, context: &Context) -> Result<Vec<String>> {
        let definition = Definition::load(&context.home, &self.agent)?;
        let repository = repository(context)?;
        made::write(context, &repository, &self.agent, &self.needs(context, &repository, &definition)?)
    }

    /// Starts the agent: in a new sandbox, or in the one of that name with the conversation that it has.
    pub fn start(&self, sandboxes: &Sandboxes, size: Option<Size>) -> Result<AtWork> {
        let definition = Definition::load(&sandboxes.context.home, &self.agent)?;
        if self.prompt.is_none() && definition.command.is_empty() && definition.chat.is_empty() {
            return Err(usage(
                format!("`{}` has no `chat`, so it needs a prompt", self.agent),
                "give one after the agent's name",
            ));
        }
        let (turn, guest) = if sandboxes.is_named(&self.name)? {
            self.go_on(sandboxes)?
        } else {
            self.create(sandboxes, &definition)?
        };
        let named = turn.named()?;
        let branch = named.link.as_ref().map(|link| link.branch.clone()).unwrap_or_default();
        if let (None, true, Some(terminal)) =
            (&self.prompt, named.is_command_running(), named.main_terminal())
        {
            return Ok(AtWork { guest, terminal, arrival: Arrival::Later, branch });
        }
        let conversation = if named.agent.as_ref().is_some_and(|agent| agent.has_begun) {
            Conversation::Continued
        } else {
            Conversation::New
        };
        let url = named.agent.map(|agent| agent.url).unwrap_or_default();
        let command = definition.command(conversation, &url, self.prompt.as_deref(), &self.arguments);
        let terminal = turn.start_terminal(&guest, &command, size, Purpose::Command)?;
        Ok(AtWork { guest, terminal, arrival: Arrival::AtTheStart, branch })
    }

    fn create<'a>(&self, sandboxes: &'a Sandboxes, definition: &Definition) -> Result<(Turn<'a>, Guest)> {
        let Sandboxes { context, variables, .. } = sandboxes;
        let repository = repository(context)?;
        let url = definition.url(variables)?;
        let flags = self.conditions_of(definition, url.as_deref());
        let branch = match &self.branch {
            Some(branch) => branch.clone(),
            None => sync::free_branch(&self.name, &repository)?,
        };
        sync::link(&branch, &repository)?;
        let approve = |manifest: &serde_json::Value, settings: &RunSettings| {
            let conditions = flags.over_settings(settings);
            Spec::named(&self.name, conditions.clone(), variables)?;
            // The key's absence is better told before the question than after the build.
            secret::read(&flags.secret, variables)?;
            let command = [&definition.command[..], &definition.start].concat();
            let mut manifest = manifest.clone();
            if let Some(base) = &self.base {
                manifest["from"] = base.as_str().into();
            }
            Plan::new(&repository, &manifest, settings, &conditions, &command)
                .approve(&context.home, self.consent)
        };

        let class = self.class.as_ref().unwrap_or(&self.agent);
        let own =
            if self.class.is_some() { Some(context.project()?) } else { own_project(&repository, class)? };
        let (project, settings) = match own {
            Some(project) => {
                let settings = project.settings.run(class);
                approve(&json::value(&project.class(class)?.manifest), &settings)?;
                (project.root.0, settings)
            }
            None => {
                let needs = self.needs(context, &repository, definition)?;
                let settings =
                    serde_json::from_value(needs.settings.clone()).map_err(std::io::Error::other)?;
                approve(&needs.manifest, &settings)?;
                (made::project(context, class, &needs)?, settings)
            }
        };
        sandboxes.create(&sandbox::Request {
            source: Source { base: self.base.clone(), project: Some(project), ..Source::named(class) },
            settings,
            conditions: flags,
            name: self.name.clone(),
            ttl: self.ttl,
            workspace: Some((repository, Selection::Unignored)),
            branch: Some(branch),
            group: None,
            agent: Some(sandbox::Agent {
                at_work: AgentAtWork {
                    name: self.agent.clone(),
                    url: url.unwrap_or_default(),
                    has_begun: false,
                },
                denied: definition.deny.clone(),
                ignored: definition.ignore.clone(),
            }),
        })
    }

    /// Brings the sandbox back, with the commits that its branch has got meanwhile.
    fn go_on<'a>(&self, sandboxes: &'a Sandboxes) -> Result<(Turn<'a>, Guest)> {
        let turn = sandboxes.turn(&self.name)?;
        let named = turn.named()?;
        self.refuse_another(sandboxes.context, &named)?;
        let guest = turn.bring_back()?;
        if !self.conditions.allow.is_empty() {
            turn.change_hosts(&self.conditions.allow, HostChange::Allow)?;
        }
        let mut unused =
            Conditions { allow: Vec::new(), ..self.conditions.clone() }.flags_beyond(&named.conditions);
        if let Some(branch) = &self.branch
            && named.link.as_ref().is_none_or(|link| link.branch != *branch)
        {
            unused.push(format!("--branch {branch}"));
        }
        if !unused.is_empty() {
            let note = problem!(
                NotRestored: "condition",
                "`{}` keeps its conditions, so this is not used: {}",
                self.name,
                unused.join(" ")
            );
            sandboxes.context.note(note.hint("another `--name` makes a new sandbox"));
        }
        if !turn.named()?.is_command_running()
            && let Some(finding) = turn.sync()?.finding
        {
            // Resuming it may have noted the same.
            let notes = sandboxes.context.take_notes();
            sandboxes.context.note_all(notes.into_iter().filter(|note| note.message != finding.message));
            let way_out = finding.hint.clone().unwrap_or_default();
            return Err(finding.hint(format!("the agent was not started; {way_out}")).refused());
        }
        Ok((turn, guest))
    }

    /// Refuses a sandbox that is not this agent's, or is of another repository than the current one.
    fn refuse_another(&self, context: &Context, named: &Named) -> Result<()> {
        let taken = |why: String| {
            problem!(Conflict, "the sandbox `{}` {why}", self.name).hint("choose another `--name`").invalid()
        };
        if named.agent.as_ref().is_none_or(|agent| agent.name != self.agent) {
            return Err(taken(format!("was not made for {}", self.agent)));
        }
        match (&named.link, repository(context)) {
            (Some(link), Ok(here)) if link.top != here => {
                Err(taken(format!("works on {}", link.top.display())))
            }
            _ => Ok(()),
        }
    }

    /// The caller's flags over what the agent asks for. A key that the caller binds themselves is left to them.
    fn conditions_of(&self, definition: &Definition, url: Option<&str>) -> Conditions {
        let mut own = Conditions {
            allow: definition.allow.clone(),
            env: definition.env.iter().map(|pair| pair.replace("{url}", url.unwrap_or_default())).collect(),
            ..Conditions::default()
        };
        let is_given =
            |key: &String| self.conditions.secret.iter().any(|given| given.split('@').next() == Some(key));
        match (&definition.key, url.and_then(|url| definition::host_of(url).ok())) {
            (Some(key), Some(host)) if !is_given(key) => own.secret.push(format!("{key}@{host}")),
            (Some(key), None) if !is_given(key) => own.secret.push(key.clone()),
            (_, host) => own.allow.extend(host),
        }
        self.conditions.over(&own)
    }

    fn needs(&self, context: &Context, repository: &Path, definition: &Definition) -> Result<Needs> {
        let root = Root(repository.to_owned());
        // A link could lead to any file of this machine's, whose lines a message would then show.
        let mut paths = git::unignored_files(repository)?;
        paths.retain(|path| path.contains('/') || !root.join(path).is_symlink());
        let files = clean_room::Files { paths: &paths, read: &|name| clean_room::read(&root, name) };
        let needs = Needs::of(&files, &self.agent, definition)?;
        if !needs.unknown.is_empty() {
            let note = problem!(
                UnknownPin,
                "the image will lack these tools of the repository's: {}",
                printable(&needs.unknown.join(", "))
            );
            context.note(note.hint("`--write` gives you the manifest, and `sandcast add` adds to it"));
        }
        Ok(needs)
    }
}

/// The top of the checkout that the current folder is in.
fn repository(context: &Context) -> Result<PathBuf> {
    let folder = fs_err::canonicalize(&context.cwd.0)?;
    git::top_of(&folder).ok_or_else(|| {
        usage(
            format!("{} is in no git repository", folder.display()),
            "run `git init`, and make a first commit",
        )
    })
}

/// The repository's own project, if it has this class. `--write` leaves one that is named as the agent is.
fn own_project(repository: &Path, class: &str) -> Result<Option<Project>> {
    if Project::root_above(repository) != Some(repository) {
        return Ok(None);
    }
    Project::with_class(repository, class)
}
