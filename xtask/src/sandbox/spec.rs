//! What a sandbox may do, checked. Conditions that contradict each other have no spec.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use sandcast_core::host::address::Pattern;
use sandcast_core::support::units::parse_duration;
use sandcast_core::support::{Failure, Result, printable, usage};

use super::conditions::NO_NETWORK;
use super::policy::{self, Policy};
use super::{Conditions, Variables};

/// A sandbox's conditions after validation, in which a wrong combination cannot be written.
#[derive(Debug, Clone)]
pub struct Spec {
    pub access: Access,
    pub published: Vec<Published>,
    pub limits: Limits,
    /// An OCI runtime in place of the engine's own.
    pub runtime: Option<String>,
    /// In place of the image's user.
    pub user: Option<String>,
    /// The variables that are no secrets.
    pub env: Vec<(String, String)>,
    pub timeout: Option<Duration>,
    pub life: Life,
    written: Conditions,
}

/// How long a sandbox lasts.
#[derive(Debug, Clone, PartialEq)]
pub enum Life {
    /// It ends with its one command.
    Run,
    /// It lasts under this name from one command to the next, and its hosts and ports may change meanwhile.
    Named(String),
}

/// What the sandbox can reach, with the privileges that may go with that.
#[derive(Debug, Clone)]
pub enum Access {
    /// It has no network device, and reaches what the policy allows through sandcast's proxy.
    /// It cannot be privileged, since it could then make a device of its own.
    Proxied { policy: Policy, has_sudo: bool },
    /// It has one of the engine's networks, which may be `none`.
    Direct { network: String, hosts: Vec<String>, privileges: Privileges },
}

/// The rights that a sandbox's processes can gain.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Privileges {
    /// No process can gain a right that the command does not have.
    None,
    /// The image's setuid programs work.
    Sudo,
    All,
}

#[derive(Debug, Clone)]
pub struct Limits {
    /// In the engine's own notation, such as `4g`.
    pub memory: String,
    pub pids: u32,
    pub cpus: Option<String>,
}

/// A port of the sandbox's, and where it is reached on this machine.
#[derive(Debug, Clone, Copy)]
pub struct Published {
    pub outside: SocketAddr,
    pub inside: u16,
}

/// A file or folder of this machine's that the sandbox shares.
#[derive(Debug, Clone)]
pub struct Mount {
    pub source: PathBuf,
    pub target: PathBuf,
    pub is_read_only: bool,
}

impl Spec {
    /// Validates the conditions of a run. `variables` gives the value of each `--env NAME` that has none of its own.
    pub fn new(conditions: Conditions, variables: &Variables) -> Result<Self> {
        Self::of(Life::Run, conditions, variables)
    }

    /// Validates the conditions of a named sandbox.
    pub fn named(name: &str, conditions: Conditions, variables: &Variables) -> Result<Self> {
        Self::of(Life::Named(name.to_owned()), conditions, variables)
    }

    fn of(life: Life, conditions: Conditions, variables: &Variables) -> Result<Self> {
        refuse_shown_secret(&conditions)?;
        let mut published = Vec::new();
        for text in &conditions.publish {
            published.push(policy::parse_publish(text).map_err(malformed(text))?);
        }
        let mut timeout = None;
        if let Some(text) = &conditions.timeout {
            timeout = Some(parse_duration(text).map_err(malformed(text))?);
        }
        Ok(Self {
            access: Access::of(&conditions, &life)?,
            published,
            limits: Limits {
                memory: conditions.memory.clone(),
                pids: conditions.pids,
                cpus: conditions.cpus.clone(),
            },
            runtime: conditions.runtime.clone(),
            user: conditions.user.clone(),
            env: resolve_variables(&conditions.env, variables),
            timeout,
            life,
            written: conditions,
        })
    }

    /// The conditions that it was made of.
    pub fn conditions(&self) -> &Conditions {
        &self.written
    }

    /// The engine's network that the container is on.
    pub fn network(&self) -> &str {
        match &self.access {
            Access::Proxied { .. } => NO_NETWORK,
            Access::Direct { network, .. } => network,
        }
    }

    /// Whether the engine publishes its ports. On no network it cannot, nor can it add any later. Then sandcast carries
    /// them itself.
    pub fn is_published_by_engine(&self) -> bool {
        self.network() != NO_NETWORK && self.life == Life::Run
    }

    /// The rights that its processes can gain.
    pub fn privileges(&self) -> Privileges {
        match self.access {
            Access::Proxied { has_sudo: true, .. } => Privileges::Sudo,
            Access::Proxied { has_sudo: false, .. } => Privileges::None,
            Access::Direct { privileges, .. } => privileges,
        }
    }
}

impl Access {
    fn of(conditions: &Conditions, life: &Life) -> Result<Self> {
        let way_round = |flag: &str| {
            let hint = "leave out one of the two; `--sudo` gives root with no such way";
            usage(format!("`{flag}` would be a way round the allowed hosts"), hint)
        };
        let is_closed = conditions.network == NO_NETWORK;
        if !is_closed && !conditions.deny.is_empty() && !conditions.has_allowed() {
            let message = format!("on `--network {}` no host can be denied", conditions.network);
            return Err(usage(message, "use `--allow '*'` in place of the network"));
        }
        let may_get_hosts = *life != Life::Run && is_closed && !conditions.privileged;
        if !conditions.has_allowed() && !may_get_hosts {
            let privileges = match conditions {
                Conditions { privileged: true, .. } => Privileges::All,
                Conditions { sudo: true, .. } => Privileges::Sudo,
                _ => Privileges::None,
            };
            let network = conditions.network.clone();
            return Ok(Self::Direct { network, hosts: conditions.add_host.clone(), privileges });
        }
        if conditions.privileged {
            return Err(way_round("--privileged"));
        }
        if conditions.network != NO_NETWORK {
            return Err(way_round(&format!("--network {}", conditions.network)));
        }
        let mut policy = Policy::default();
        for text in &conditions.allow {
            policy.allowed.push(Pattern::parse_or_any(text).map_err(malformed(text))?);
        }
        for text in &conditions.deny {
            policy.denied.push(Pattern::parse(text).map_err(malformed(text))?);
        }
        for (name, host) in conditions.secret.iter().filter_map(|given| given.split_once('@')) {
            // What stands before the `@` may be a value that was given by mistake.
            let name = name.split('=').next().unwrap_or(name);
            let no_host = |hint| usage(format!("the secret `{name}` names no host"), hint);
            policy.allowed.push(Pattern::parse(host).map_err(no_host)?);
        }
        for text in &conditions.add_host {
            policy.addresses.push(policy::parse_address(text).map_err(malformed(text))?);
        }
        Ok(Self::Proxied { policy, has_sudo: conditions.sudo })
    }
}

/// Gives each `NAME=VALUE` as a pair, and each `NAME` with the caller's value if there is one.
pub fn resolve_variables(given: &[String], variables: &Variables) -> Vec<(String, String)> {
    let resolve = |text: &String| match text.split_once('=') {
        Some((name, value)) => Some((name.to_owned(), value.to_owned())),
        None => Some((text.clone(), variables.get(text)?.clone())),
    };
    given.iter().filter_map(resolve).collect()
}

/// Refuses conditions that would show a secret. A secret must not also be a plain variable, and one that is bound to a
/// host must not also be shown.
fn refuse_shown_secret(conditions: &Conditions) -> Result<()> {
    for given in &conditions.secret {
        let name = given.split('@').next().unwrap_or(given);
        let is_variable = conditions.env.iter().any(|pair| pair.split('=').next() == Some(name));
        let is_also_shown = given != name && conditions.secret.iter().any(|other| other == name);
        if is_variable || is_also_shown {
            return Err(usage(
                format!("`{name}` is given in two ways, of which one would show it"),
                "keep only one",
            ));
        }
    }
    Ok(())
}

fn malformed<Hint: ToString>(text: &str) -> impl Fn(Hint) -> Failure {
    move |hint| usage(format!("`{}` is not a valid condition", printable(text)), hint.to_string())
}
