use std::path::{Path, PathBuf};
use std::time::Duration;

use sandcast_core::cli::Outcome;
use sandcast_core::host::terminal;
use sandcast_core::project::settings::run;
use sandcast_core::support::{Result, json, units, usage};
use sandcast_images::image::Context;
use serde_json::json;

use super::flags::{self, ConditionFlags, OwnerFlag, SiteFlags, SourceFlags};
use super::{attach, outcome, tables};
use crate::run::sandbox::{Request, Sandboxes, new_name};
use crate::sandbox::named::parse_name;
use crate::sandbox::spec::Published;
use crate::sandbox::{Named, policy};
use crate::service::named::{HostChange, Keeper, Purpose, Removal};
use crate::workspace::{Selection, transfer};

/// Keep a container from one command to the next: create, attach, sync, pause and more
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast sandbox create dev --name fix --workspace . --branch fix")]
pub struct Sandbox {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    owner: OwnerFlag,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make one, and print its name once it is ready
    Create(Box<Create>),
    /// Show what each is doing
    List,
    /// Join its terminal, or start a command or a shell on a new one. Ctrl-P Ctrl-Q leaves, and all goes on
    Attach {
        name: String,
        /// The command, after `--`
        #[arg(last = true, value_name = "CMD")]
        command: Vec<String>,
    },
    /// Bring its work to its branch, and the branch's new commits to it
    Sync { name: String },
    /// Let it reach more hosts, with no restart
    Allow {
        name: String,
        #[arg(required = true, value_name = "HOST[:PORT]", value_parser = run::allow)]
        hosts: Vec<String>,
        /// Close these hosts instead, and cut the connections to them
        #[arg(long)]
        revoke: bool,
    },
    /// Make one of its ports reachable, on loopback unless an address is given
    Publish {
        name: String,
        #[arg(value_name = "[ADDRESS:]PORT:PORT", value_parser = |text: &str| policy::parse_publish(text).map(|_| text.to_owned()))]
        ports: String,
    },
    /// Copy a file or a folder into it or out of it. One of the two paths is NAME:PATH
    Cp { from: String, to: String },
    /// Sync it, end its processes, keep its files as a snapshot, and free its container
    Pause { name: String },
    /// Give it a container again. `exec` and `attach` do that too. --backend moves it
    #[command(mut_arg("backend", |flag| flag.env(None).help("Move it to this back end")))]
    Resume {
        name: String,
        #[command(flatten)]
        site: SiteFlags,
    },
    /// Make a second sandbox with its files of this moment
    Fork {
        #[arg(value_name = "NAME")]
        first: String,
        /// The second one's name; by default, a random one
        #[arg(long, value_parser = parse_name)]
        name: Option<String>,
        /// The second one's branch [default: sandcast/NAME]
        #[arg(long)]
        branch: Option<String>,
    },
    /// Sync it, and remove it. Its record, events and changes stay
    Remove {
        name: String,
        /// Remove it although its work could not be synced
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
struct Create {
    #[command(flatten)]
    source: SourceFlags,
    /// A command, after `--`. It gets a terminal, and goes on with nobody attached
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
    /// Its name, which is also its record's id; by default, a random one
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Copy this folder to /workspace, and start there
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Copy the workspace without what git ignores
    #[arg(long, requires = "workspace")]
    no_ignored: bool,
    /// The new branch that gets its work. Implies --no-ignored
    #[arg(long, value_name = "NAME", requires = "workspace")]
    branch: Option<String>,
    /// How long it lasts after it was last used
    #[arg(long, default_value = "7d", value_parser = units::parse_duration)]
    ttl: Duration,
    #[command(flatten)]
    conditions: ConditionFlags,
    #[command(flatten)]
    site: SiteFlags,
}

/// Carry a sandbox's connections and record its terminals. Any call that finds it without this process starts one
#[derive(clap::Args)]
#[command(hide = true, after_help = "Example: sandcast supervise NAME")]
pub struct Supervise {
    name: String,
}

impl Sandbox {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        match &self.action {
            Action::Create(create) => create.site.choose(context),
            Action::Resume { site, .. } => site.choose(context),
            _ => {}
        }
        let sandboxes = &self.owner.sandboxes(context)?;
        match &self.action {
            Action::Create(create) => create.run(sandboxes),
            Action::List => list(sandboxes),
            Action::Attach { name, command } => attach::attach(sandboxes, name, command),
            Action::Sync { name } => {
                let turn = sandboxes.turn(name)?;
                turn.revive()?;
                Ok(outcome::of_sync(turn.sync()?, json!({ "name": name })))
            }
            Action::Allow { name, hosts, revoke } => {
                let change = if *revoke { HostChange::Revoke } else { HostChange::Allow };
                let conditions = sandboxes.turn(name)?.change_hosts(hosts, change)?.conditions;
                let may = if *revoke { "may no longer" } else { "may now" };
                let data = json!({ "name": name, "allow": conditions.allow, "deny": conditions.deny });
                Ok(Outcome::new(&data, format!("{name} {may} reach {}\n", hosts.join(", "))))
            }
            Action::Publish { name, ports } => {
                let published = sandboxes.turn(name)?.publish(ports)?.conditions.publish;
                let text = match policy::parse_publish(ports) {
                    Ok(Published { outside, inside }) => format!("port {inside} of {name} is at {outside}\n"),
                    Err(_) => String::new(),
                };
                Ok(Outcome::new(&json!({ "name": name, "publish": published }), text))
            }
            Action::Cp { from, to } => copy(sandboxes, from, to),
            Action::Pause { name } => {
                let turn = sandboxes.turn(name)?;
                let findings = turn.pause()?;
                Ok(state_of(sandboxes, &turn.named()?)?.with_findings(findings))
            }
            Action::Resume { name, site } => {
                let turn = sandboxes.turn(name)?;
                if site.backend.is_some() {
                    context.note_all(turn.move_to(sandboxes.service.site.clone())?);
                }
                turn.bring_back()?;
                state_of(sandboxes, &turn.named()?)
            }
            Action::Fork { first, name, branch } => {
                let name = name.clone().unwrap_or_else(|| new_name(first));
                name_of(sandboxes, &sandboxes.fork(first, &name, branch.as_deref())?)
            }
            Action::Remove { name, force } => {
                sandboxes.turn(name)?.remove(if *force { Removal::Force } else { Removal::Refuse })?;
                Ok(Outcome::new(&json!({ "name": name }), format!("removed {name}\n")))
            }
        }
    }
}

impl Create {
    fn run(&self, sandboxes: &Sandboxes) -> Result<Outcome> {
        let source = self.source.source();
        let selection =
            if self.no_ignored || self.branch.is_some() { Selection::Unignored } else { Selection::All };
        let (turn, guest) = sandboxes.create(&Request {
            settings: source.settings(sandboxes.context)?,
            source,
            conditions: self.conditions.conditions(),
            name: self.name.clone().unwrap_or_else(|| new_name("box")),
            ttl: self.ttl,
            workspace: self.workspace.clone().map(|folder| (folder, selection)),
            branch: self.branch.clone(),
            agent: None,
            group: None,
        })?;
        if !self.command.is_empty() {
            turn.start_terminal(&guest, &self.command, None, Purpose::Command)?;
        }
        name_of(sandboxes, &turn.named()?)
    }
}

impl Supervise {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Keeper::run_alone(context, &self.name, &flags::variables())?;
        Ok(Outcome::document(String::new()))
    }
}

fn list(sandboxes: &Sandboxes) -> Result<Outcome> {
    let service = &sandboxes.service;
    let all =
        service.store.all_named()?.iter().map(|named| service.overview(named)).collect::<Result<Vec<_>>>()?;
    if all.is_empty() {
        terminal::progress("Found", "no sandbox; `sandcast agent` or `sandcast sandbox create` makes one");
    }
    Ok(Outcome::new(&json!({ "sandboxes": all }), tables::sandboxes(&all).to_string()))
}

fn copy(sandboxes: &Sandboxes, from: &str, to: &str) -> Result<Outcome> {
    let context = sandboxes.context;
    match (inside(from), inside(to)) {
        (Some((name, path)), None) => {
            transfer::copy_out(context, &sandboxes.turn(name)?.bring_back()?, path, &context.cwd.join(to))?;
        }
        (None, Some((name, path))) => {
            transfer::copy_in(
                &sandboxes.turn(name)?.bring_back()?,
                &context.cwd.0.join(Path::new(from)),
                path,
            )?;
        }
        _ => {
            return Err(usage(
                "exactly one of the two paths must be NAME:PATH",
                "start a path of this machine's with `./` if it has a colon",
            ));
        }
    }
    Ok(Outcome::new(&json!({ "from": from, "to": to }), String::new()))
}

/// The two parts of `NAME:PATH`. `None` for a path of this machine's.
fn inside(text: &str) -> Option<(&str, &str)> {
    let (name, path) = text.split_once(':')?;
    parse_name(name).ok()?;
    Some((name, path))
}

/// Prints only the name, which a script can then use.
fn name_of(sandboxes: &Sandboxes, named: &Named) -> Result<Outcome> {
    Ok(Outcome::new(&sandboxes.service.overview(named)?, format!("{}\n", named.name)))
}

fn state_of(sandboxes: &Sandboxes, named: &Named) -> Result<Outcome> {
    let overview = sandboxes.service.overview(named)?;
    Ok(Outcome::new(&overview, format!("{} is {}\n", named.name, json::word(&overview.state))))
}
