//! A run's conditions as they were written, which is how a record keeps them. [`super::Spec`] is what they mean.

use sandcast_core::manifest::is_default;
use sandcast_core::project::settings::run::{RunSettings, ServiceSettings};
use sandcast_core::support::quote;
use serde::{Deserialize, Serialize};

pub const NO_NETWORK: &str = "none";
const DEFAULT_MEMORY: &str = "4g";
const DEFAULT_PIDS: u32 = 1024;

/// What a sandbox is allowed and limited to, as flags and records have it.
///
/// Each field is the flag of its name. What the caller did not say, or a run from elsewhere does not know, is empty.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Conditions {
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub deny: Vec<String>,
    #[serde(rename = "secretHosts", skip_serializing_if = "is_default")]
    pub secret: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub add_host: Vec<String>,
    pub network: String,
    #[serde(skip_serializing_if = "is_default")]
    pub publish: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub env: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub cpus: Option<String>,
    pub memory: String,
    pub pids: u32,
    pub runtime: Option<String>,
    pub user: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub sudo: bool,
    pub privileged: bool,
    /// These have no flag, and come from a class's settings.
    #[serde(skip_serializing_if = "is_default")]
    pub services: Vec<ServiceSettings>,
}

impl Conditions {
    /// The defaults, under a class's settings.
    pub fn of_settings(settings: &RunSettings) -> Self {
        Self {
            allow: settings.allow.clone(),
            deny: settings.deny.clone(),
            services: settings.services.clone(),
            secret: settings.secrets.clone(),
            env: settings.env(),
            timeout: settings.timeout.clone(),
            cpus: settings.cpus.map(|count| count.to_string()),
            network: NO_NETWORK.into(),
            memory: settings.memory.clone().unwrap_or(DEFAULT_MEMORY.into()),
            pids: settings.pids.unwrap_or(DEFAULT_PIDS),
            ..Self::default()
        }
    }

    /// What a run gets when nobody says anything.
    pub fn defaults() -> Self {
        Self::of_settings(&RunSettings::default())
    }

    /// Lays these flags on top of a class's settings.
    pub fn over_settings(&self, settings: &RunSettings) -> Self {
        self.over(&Self::of_settings(settings))
    }

    /// Lays these conditions on top of others. A list grows, and any other value is replaced.
    pub fn over(&self, below: &Self) -> Self {
        let text = |own: &String, other: &String| if own.is_empty() { other.clone() } else { own.clone() };
        Self {
            allow: joined(&below.allow, &self.allow),
            deny: joined(&below.deny, &self.deny),
            services: [&below.services[..], &self.services].concat(),
            secret: joined(&below.secret, &self.secret),
            add_host: joined(&below.add_host, &self.add_host),
            publish: joined(&below.publish, &self.publish),
            env: joined(&below.env, &self.env),
            network: text(&self.network, &below.network),
            memory: text(&self.memory, &below.memory),
            pids: if self.pids == 0 { below.pids } else { self.pids },
            timeout: self.timeout.clone().or(below.timeout.clone()),
            cpus: self.cpus.clone().or(below.cpus.clone()),
            runtime: self.runtime.clone().or(below.runtime.clone()),
            user: self.user.clone().or(below.user.clone()),
            sudo: self.sudo || below.sudo,
            privileged: self.privileged || below.privileged,
        }
    }

    /// The secrets that are written `NAME@HOST`.
    pub fn bound_secrets(&self) -> impl Iterator<Item = &String> {
        self.secret.iter().filter(|secret| secret.contains('@'))
    }

    /// Whether any host may be reached through the proxy.
    pub fn has_allowed(&self) -> bool {
        !self.allow.is_empty() || self.bound_secrets().next().is_some()
    }

    /// The flags that would give these conditions and that `other` lacks, as a shell takes them. Secrets are left out.
    pub fn flags_beyond(&self, other: &Self) -> Vec<String> {
        let had = other.flags();
        self.flags().into_iter().filter(|flag| !had.contains(flag)).collect()
    }

    fn flags(&self) -> Vec<String> {
        let pids = if self.pids == 0 { String::new() } else { self.pids.to_string() };
        let values = [
            ("allow", &self.allow[..]),
            ("deny", &self.deny),
            ("add-host", &self.add_host),
            ("publish", &self.publish),
            ("env", &self.env),
            ("network", std::slice::from_ref(&self.network)),
            ("memory", std::slice::from_ref(&self.memory)),
            ("pids", std::slice::from_ref(&pids)),
            ("timeout", self.timeout.as_slice()),
            ("cpus", self.cpus.as_slice()),
            ("runtime", self.runtime.as_slice()),
            ("user", self.user.as_slice()),
        ];
        let mut flags = Vec::new();
        for (flag, values) in values {
            let given = values.iter().filter(|value| !value.is_empty());
            flags.extend(given.map(|value| format!("--{flag} {}", quote::shell(value))));
        }
        for (flag, is_set) in [("--sudo", self.sudo), ("--privileged", self.privileged)] {
            if is_set {
                flags.push(flag.into());
            }
        }
        flags
    }
}

/// Joins two lists. An item that is repeated stays only at its last place.
fn joined(first: &[String], second: &[String]) -> Vec<String> {
    let mut all: Vec<String> = Vec::new();
    for item in first.iter().chain(second) {
        all.retain(|earlier| earlier != item);
        all.push(item.clone());
    }
    all
}
