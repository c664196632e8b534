//! A named sandbox as the store has it. It lasts from one command to the next, in one container after another.

use std::path::PathBuf;
use std::time::Duration;

use sandcast_core::host::address::{Pattern, Target};
use sandcast_core::host::site::Site;
use sandcast_core::oci::Digest;
use sandcast_core::support::{Result, usage};
use sandcast_guest::calls::Deadlines;
use sandcast_guest::protocol::{GRACE, Size};
use serde::{Deserialize, Serialize};

use super::environment::WorkspaceKind;
use super::policy::Policy;
use super::record::Connections;
use super::served::{self, OnTimeout, Served};
use super::spec::Access;
use super::{Conditions, Spec, Variables};

const MAX_NAME_BYTES: usize = 63;

/// What the store has of a named sandbox, which outlasts its containers.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Named {
    /// Also the id of its record.
    pub name: String,
    pub owner: Option<String>,
    /// How long it lasts after it was last active.
    pub ttl: Duration,
    pub last_active: String,
    /// Whether it has ever been ready. Until then it holds no work.
    pub has_been_ready: bool,
    /// Where its next container is made.
    pub site: Site,
    /// The image under all of its snapshots.
    pub image: Digest,
    /// The snapshots that hold its files, the latest last. Its next container starts from that one.
    pub snapshots: Vec<Digest>,
    pub workspace: WorkspaceKind,
    /// Whether the run's folder has a baseline of the workspace.
    pub keeps_changes: bool,
    pub conditions: Conditions,
    /// Counts the changes that its supervisor has to know of.
    pub revision: u64,
    /// The revision that its supervisor has last put into effect.
    pub applied: u64,
    /// The id of the process that supervises it, or that last did.
    pub keeper: Option<String>,
    /// The key of the authority that it trusts. A later supervisor takes it over, so that TLS inside still verifies.
    pub authority: Option<String>,
    /// Whether it has a container, or is getting one.
    pub has_container: bool,
    /// Whether its processes are stopped, and wait for it to be resumed.
    pub is_held: bool,
    /// The denied hosts that the user did not ask for, so that `sandbox allow` may open them.
    pub soft_denials: Vec<String>,
    /// The names of the secrets whose values it has had. Nothing is saved unless they can be searched for.
    pub known_secrets: Vec<String>,
    /// Whether its container has had its services started.
    pub has_services: bool,
    /// The commands on terminals that have not ended.
    pub terminals: Vec<Terminal>,
    /// How many terminals it has had.
    pub terminal_count: u32,
    /// Its own command, or the latest of them.
    pub command: Option<Command>,
    pub link: Option<Link>,
    pub agent: Option<AgentAtWork>,
    pub served: Option<Served>,
    /// Tells the sandboxes of one MCP server's settings from all others, which its model cannot reach.
    pub group: Option<String>,
}

/// A command on a terminal, which goes on with nobody attached.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terminal {
    /// Counts the sandbox's terminals from 1, and names the recording.
    pub number: u32,
    /// The guest's id of the command.
    pub process: u32,
    pub size: Size,
    pub started_at: jiff::Timestamp,
}

/// A named sandbox's own command.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    /// The number of its terminal.
    pub terminal: u32,
    /// `None` while it runs.
    pub exit_code: Option<i32>,
}

/// What ties a sandbox to its one branch.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Link {
    pub branch: String,
    /// The top of the user's checkout.
    pub top: PathBuf,
    /// The workspace's path from the top: empty, or with a last slash.
    pub prefix: String,
    /// The commit that was checked out when the workspace was copied.
    pub base: String,
    /// The commit that has the sandbox's work as of the last sync, and that the sandbox has checked out.
    pub work: String,
    /// Where the branch stood after the last sync. `None` until it has been made.
    pub tip: Option<String>,
    /// What `work` was when the latest snapshot was made.
    pub saved_work: String,
    /// Whether the latest snapshot has no work beyond `saved_work`.
    pub is_collected: bool,
}

/// The agent that `sandcast agent` has put to work in a sandbox.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AgentAtWork {
    pub name: String,
    /// The address of its model, to whose host its key is bound.
    pub url: String,
    /// Whether it has been started in this sandbox, or in the one that this is a fork of.
    pub has_begun: bool,
}

/// Checks that a sandbox can have this name. It has no `:`, so that `NAME:PATH` is clear, and git takes it in a reference.
pub fn parse_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if !is_plain || !text.starts_with(|c: char| c.is_ascii_alphanumeric()) || text.len() > MAX_NAME_BYTES {
        return Err("use up to 63 letters, digits, `-`, `_` and `.`, and start with a letter or a digit");
    }
    if text.contains("..") || text.ends_with('.') || text.ends_with(".lock") {
        return Err("a name has no `..`, and does not end in `.` or `.lock`");
    }
    Ok(text.to_owned())
}

impl Named {
    /// A sandbox that is about to be made.
    pub fn new(name: &str, image: Digest, conditions: Conditions, ttl: Duration, now: String) -> Self {
        Self {
            name: name.to_owned(),
            owner: None,
            ttl,
            last_active: now,
            has_been_ready: false,
            site: Site::default(),
            image,
            snapshots: Vec::new(),
            workspace: WorkspaceKind::None,
            keeps_changes: false,
            conditions,
            revision: 0,
            applied: 0,
            keeper: None,
            authority: None,
            has_container: true,
            is_held: false,
            soft_denials: Vec::new(),
            known_secrets: Vec::new(),
            has_services: false,
            terminals: Vec::new(),
            terminal_count: 0,
            command: None,
            link: None,
            agent: None,
            served: None,
            group: None,
        }
    }

    /// The spec of its next container.
    pub fn spec(&self, variables: &Variables) -> Result<Spec> {
        Spec::named(&self.name, self.conditions.clone(), variables)
    }

    /// The time at which it is removed, or at which its server next acts on it.
    pub fn expires_at(&self) -> String {
        let unused = served::later(self.last_active.parse().unwrap_or_default(), self.ttl);
        format!("{:.3}", self.served.as_ref().map_or(unused, Served::due_at))
    }

    /// Notes that a pause has begun.
    pub fn begin_pause(&mut self, now: jiff::Timestamp) {
        self.revision += 1;
        if let Some(served) = &mut self.served {
            served.paused_at.get_or_insert(now);
        }
    }

    /// Notes that a pause has ended. A server's sandbox gets the life again that it was first given.
    pub fn end_pause(&mut self, now: jiff::Timestamp) {
        self.revision += 1;
        self.is_held = false;
        if let Some(served) = &mut self.served
            && served.paused_at.take().is_some()
        {
            served.end_at = served::later(now, served.timeout);
        }
    }

    /// Notes that its container is gone.
    pub fn lose_container(&mut self) {
        self.has_container = false;
        self.is_held = false;
        self.authority = None;
    }

    /// What its guest does by itself from `now` on, if anything. A pod must never outlive its sandbox.
    pub fn deadlines(&self, now: jiff::Timestamp) -> Option<Deadlines> {
        match &self.served {
            Some(served) => Some(served.deadlines(now)),
            None if self.site.is_cluster() => {
                Some(Deadlines { hold_after: None, end_after: Some(self.ttl.saturating_add(GRACE)) })
            }
            None => None,
        }
    }

    /// Whether its supervisor has to look at it.
    pub fn has_news(&self) -> bool {
        self.applied != self.revision || !self.terminals.is_empty() || self.agent.is_some()
    }

    /// Whether its time is over. A sandbox whose command runs does not expire.
    pub fn has_expired(&self, now: &str) -> bool {
        let is_to_be_paused =
            |served: &Served| served.paused_at.is_none() && served.on_timeout != OnTimeout::Kill;
        !self.is_command_running()
            && !self.served.as_ref().is_some_and(is_to_be_paused)
            && self.expires_at().as_str() <= now
    }

    /// Whether its own command has started and has not ended.
    pub fn is_command_running(&self) -> bool {
        matches!(self.command, Some(Command { exit_code: None, .. }))
    }

    /// The terminal that `attach` joins: that of its own command, or else the newest.
    pub fn main_terminal(&self) -> Option<Terminal> {
        let own = self.command.map(|command| command.terminal);
        self.terminals.iter().find(|terminal| Some(terminal.number) == own).or(self.terminals.last()).copied()
    }

    /// The refused connections that would be refused still, and that are not to a denied host.
    pub fn open_refusals(&self, connections: &[Connections]) -> Vec<Connections> {
        let policy = self.policy().unwrap_or_default();
        let is_open = |line: &&Connections| {
            let target = Target { host: line.host.clone(), port: line.port };
            let is_allowed_now = if line.port == 0 {
                !policy.ports_of(&line.host).is_empty()
            } else {
                policy.admit(&target).is_ok()
            };
            let was_not_listed = line.flag.as_ref().is_some_and(|flag| flag.starts_with("--allow "));
            let is_settled = line.allowed || line.denied || policy.denies(&target);
            !(is_settled || is_allowed_now && was_not_listed)
        };
        connections.iter().filter(is_open).cloned().collect()
    }

    /// Opens a host for it.
    pub fn allow(&mut self, host: &str) -> Result<()> {
        self.policy()?;
        let pattern = parse_host(host)?;
        let is_same = |text: &String| Pattern::parse_or_any(text).as_ref() == Ok(&pattern);
        if self.soft_denials.iter().any(is_same) {
            self.soft_denials.retain(|text| !is_same(text));
            self.conditions.deny.retain(|text| !is_same(text));
        }
        if !self.conditions.allow.iter().any(is_same) {
            self.conditions.allow.push(host.to_owned());
        }
        let policy = self.policy()?;
        if targets_of(host).iter().any(|target| policy.denies(target)) {
            return Err(usage(
                format!("{host} is denied, which wins over allowing it"),
                "make a sandbox without that `--deny`",
            ));
        }
        Ok(())
    }

    /// Closes a host. One that a wider pattern or a secret would still allow is denied.
    pub fn revoke(&mut self, host: &str) -> Result<()> {
        let pattern = parse_host(host)?;
        let count = self.conditions.allow.len();
        self.conditions.allow.retain(|text| Pattern::parse_or_any(text).as_ref() != Ok(&pattern));
        let policy = self.policy()?;
        let has_other_ports = pattern.port.is_none()
            && Target::parse(host, 0).is_some_and(|target| !policy.ports_of(&target.host).is_empty());
        if has_other_ports || targets_of(host).iter().any(|target| policy.admit(target).is_ok()) {
            self.conditions.deny.push(host.to_owned());
            self.soft_denials.push(host.to_owned());
        } else if count == self.conditions.allow.len() {
            let hint = format!("`sandcast records show {}` lists what is", self.name);
            return Err(usage(format!("{host} is not allowed in `{}`", self.name), hint));
        }
        Ok(())
    }

    fn policy(&self) -> Result<Policy> {
        match self.spec(&Variables::new())?.access {
            Access::Proxied { policy, .. } => Ok(policy),
            Access::Direct { .. } => Err(usage(
                format!("`{}` has no list of allowed hosts", self.name),
                "it was made with `--network` or `--privileged`, which would be a way round one",
            )),
        }
    }
}

fn parse_host(text: &str) -> Result<Pattern> {
    Pattern::parse_or_any(text).map_err(|hint| usage(format!("{text:?} names no host"), hint))
}

/// One target on each port that a pattern covers. `*` has none.
fn targets_of(pattern: &str) -> Vec<Target> {
    let example = pattern.replacen("*.", "any.", 1);
    [443, 80].into_iter().filter_map(|port| Target::parse(&example, port)).collect()
}
