//! What a container is allowed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::network::rules;
use crate::manifest::is_default;
use crate::project::settings::run::{self, RunSettings};
use crate::support::{Result, usage};

const NO_NETWORK: &str = "none";
const MEMORY: &str = "4g";
const PIDS: u32 = 1024;

/// What the caller did not say, or a run from elsewhere does not know, is empty.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(rename_all = "camelCase", default)]
#[command(next_help_heading = "Conditions")]
pub struct Conditions {
    /// Let it reach this host, and nothing else. *.example.com covers subdomains; with no port, 443 and 80
    #[arg(long, value_name = "HOST[:PORT]", value_parser = run::allow)]
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
    /// A variable of yours, kept out of all that is stored. With @HOST the command has only a placeholder, and that host gets the value
    #[arg(long, value_name = "NAME[@HOST]")]
    #[serde(rename = "secretHosts", skip_serializing_if = "is_default")]
    pub secret: Vec<String>,
    /// The address of a name, which may then be a private one
    #[arg(long, value_name = "NAME:ADDRESS", value_parser = |text: &str| rules::parse_address(text).map(|_| text.to_owned()))]
    #[serde(skip_serializing_if = "is_default")]
    pub add_host: Vec<String>,
    /// none, bridge, host, or a network of the engine's [default: none]
    #[arg(long, default_value = "", hide_default_value = true)]
    pub network: String,
    /// Make a port inside reachable, on loopback unless an address is given
    #[arg(long, value_name = "[ADDRESS:]PORT:PORT", value_parser = |text: &str| rules::parse_publish(text).map(|_| text.to_owned()))]
    #[serde(skip_serializing_if = "is_default")]
    pub publish: Vec<String>,
    /// A variable that is no secret. A NAME alone passes on yours
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = run::variable)]
    #[serde(skip_serializing_if = "is_default")]
    pub env: Vec<String>,
    /// End it after this long, with the exit code 124
    #[arg(long, value_name = "DURATION", value_parser = run::timeout)]
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<String>,
    /// The most processor time, in cores
    #[arg(long, value_name = "N", value_parser = run::cpus)]
    #[serde(skip_serializing_if = "is_default")]
    pub cpus: Option<String>,
    /// The most memory [default: 4g]
    #[arg(long, default_value = "", hide_default_value = true)]
    pub memory: String,
    /// The most processes at once [default: 1024]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pub pids: u32,
    /// An OCI runtime that the engine knows, such as runsc
    #[arg(long)]
    pub runtime: Option<String>,
    /// Instead of the image's user
    #[arg(long)]
    pub user: Option<String>,
    /// Let the image's sudo work. Its root has no more rights than any container's
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub sudo: bool,
    /// Give it every privilege, as Docker in Docker needs
    #[arg(long)]
    pub privileged: bool,
}

impl Conditions {
    /// These flags on top of a class's settings, and the defaults for the rest.
    pub fn over(&self, settings: &RunSettings) -> Result<Self> {
        let joined = |first: &[String], then: &[String]| {
            let all = [first, then].concat();
            all.iter()
                .enumerate()
                .filter(|(index, item)| !all[index + 1..].contains(item))
                .map(|(_, item)| item.clone())
                .collect()
        };
        let or = |own: &str, other: Option<&str>, default: &str| {
            Some(own).filter(|own| !own.is_empty()).or(other).unwrap_or(default).to_owned()
        };
        let whole = Self {
            allow: joined(&settings.allow, &self.allow),
            secret: joined(&settings.secrets, &self.secret),
            env: joined(&settings.env(), &self.env),
            timeout: self.timeout.clone().or(settings.timeout.clone()),
            cpus: self.cpus.clone().or(settings.cpus.map(|count| count.to_string())),
            network: or(&self.network, None, NO_NETWORK),
            memory: or(&self.memory, settings.memory.as_deref(), MEMORY),
            pids: Some(self.pids).filter(|pids| *pids > 0).or(settings.pids).unwrap_or(PIDS),
            ..self.clone()
        };
        let secret_names = Vec::from_iter(whole.secret.iter().filter_map(|secret| secret.split('@').next()));
        let mut variables = whole.env.iter().filter_map(|pair| pair.split('=').next());
        let is_also_plain = |name: &&str| {
            whole.secret.iter().any(|given| given == name)
                && whole.bound_secrets().any(|given| given.starts_with(&format!("{name}@")))
        };
        if whole.has_allowed() && (whole.network != NO_NETWORK || whole.privileged) {
            let other =
                if whole.privileged { "--privileged".into() } else { format!("--network {}", whole.network) };
            Err(usage(
                format!("`{other}` would be a way round the allowed hosts"),
                "leave out one of the two; `--sudo` gives root with no such way",
            ))
        } else if let Some(name) = variables
            .find(|name| secret_names.contains(name))
            .or(secret_names.iter().copied().find(is_also_plain))
        {
            Err(usage(format!("`{name}` is given in two ways, of which one would show it"), "keep only one"))
        } else {
            Ok(whole)
        }
    }

    pub fn bound_secrets(&self) -> impl Iterator<Item = &String> {
        self.secret.iter().filter(|secret| secret.contains('@'))
    }

    pub fn has_allowed(&self) -> bool {
        !self.allow.is_empty() || self.bound_secrets().next().is_some()
    }

    /// Whether sandcast itself carries its connections.
    pub fn has_gate(&self) -> bool {
        self.has_allowed() || (self.network == NO_NETWORK && !self.publish.is_empty())
    }

    pub fn time_limit(&self) -> Option<Duration> {
        humantime::parse_duration(self.timeout.as_ref()?).ok()
    }

    /// The options of `docker create`, once [`Self::over`] has filled these in.
    pub fn flags(&self) -> Vec<String> {
        let mut flags = vec![
            format!("--network={}", self.network),
            format!("--memory={}", self.memory),
            format!("--pids-limit={}", self.pids),
        ];
        flags.extend(self.privileged.then(|| "--privileged".into()));
        flags.extend((!self.privileged && !self.sudo).then(|| "--security-opt=no-new-privileges".into()));
        for (flag, values) in [
            ("runtime", self.runtime.as_slice()),
            ("user", self.user.as_slice()),
            ("cpus", self.cpus.as_slice()),
            ("env", &self.env),
        ] {
            flags.extend(values.iter().map(|value| format!("--{flag}={value}")));
        }
        if !self.has_gate() {
            flags.extend(self.add_host.iter().map(|pair| format!("--add-host={pair}")));
            flags.extend(
                self.publish
                    .iter()
                    .flat_map(|text| rules::parse_publish(text))
                    .map(|(outside, inside)| format!("--publish={outside}:{inside}")),
            );
        }
        flags
    }
}
