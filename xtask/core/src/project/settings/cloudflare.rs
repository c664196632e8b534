//! The `cloudflare` table: which Sandbox SDK the `wrangler` target writes for, and how 1.0 starts a container.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::{Diagnostic, Node, problem};

/// With the disk of each, in GB.
pub const INSTANCES: [(&str, u64); 5] =
    [("lite", 2), ("standard-1", 8), ("standard-2", 12), ("standard-3", 16), ("standard-4", 20)];
const LONGEST: Duration = Duration::from_secs(6 * 3600);

#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct CloudflareSettings {
    /// 1 for Sandbox SDK 1.0, which takes any image. By default 0, for 0.12.
    #[schemars(range(min = 0, max = 1))]
    pub sdk: Option<u8>,
    /// A name such as `standard-1`, which is the default, or a table with `vcpu`, `memoryMib` and `diskMb`.
    instance: Option<Instance>,
    /// Whether containers reach the internet. By default they do not.
    internet: Option<bool>,
    /// How long a container outlasts its last command. By default `10m`.
    inactivity: Option<String>,
    /// The longest that one command may take. By default `20m`.
    timeout: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, rename_all_fields = "camelCase")]
#[schemars(deny_unknown_fields)]
pub enum Instance {
    Named(String),
    Custom { vcpu: u64, memory_mib: u64, disk_mb: u64 },
}

/// The table with its defaults filled in, in the keys of the Worker.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SdkOne {
    pub instance: Instance,
    internet: bool,
    inactivity_ms: u128,
    timeout_seconds: u64,
}

impl CloudflareSettings {
    /// Adds a problem for each value that Cloudflare would not take.
    pub fn validate(&self, tree: &Node, problems: &mut Vec<Diagnostic>) {
        let mut refuse = |key: &str, problem: Diagnostic| {
            problems.push(problem.at(tree.locate(&format!("cloudflare/{key}"))))
        };
        match &self.instance {
            Some(Instance::Named(name)) if INSTANCES.iter().all(|(known, _)| known != name) => {
                let problem = problem!(CloudflareLimit, "Sandbox SDK 1.0 offers no instance `{name}`");
                refuse(
                    "instance",
                    problem.hint(format!("choose among {}", INSTANCES.map(|(name, _)| name).join(", "))),
                );
            }
            &Some(Instance::Custom { vcpu, memory_mib, disk_mb })
                if !((1..=4).contains(&vcpu)
                    && (3072 * vcpu..=12_288).contains(&memory_mib)
                    && (1..=20_000).contains(&disk_mb)) =>
            {
                let hint =
                    "take 1 to 4 vCPU, from 3072 MiB for each up to 12288 in all, and up to 20000 MB of disk";
                refuse(
                    "instance",
                    problem!(CloudflareLimit, "Cloudflare offers no instance of this size").hint(hint),
                );
            }
            _ => {}
        }
        for (key, text) in [("inactivity", &self.inactivity), ("timeout", &self.timeout)] {
            if let Some(text) = text.as_ref().filter(|_| duration(text).is_none()) {
                refuse(
                    key,
                    problem!(InvalidValue, "{text:?} is no time from 1s to 6h").hint("write it as in `10m`"),
                );
            }
        }
    }

    /// Merges a profile's keys over the project's. Gives `None` for SDK 0.12.
    pub fn resolve(profile: &Self, project: &Self) -> Result<Option<SdkOne>, Box<Diagnostic>> {
        let time = |own: &Option<String>, other: &Option<String>, minutes: u64| {
            duration(own).or(duration(other)).unwrap_or(Duration::from_secs(minutes * 60))
        };
        let is_unheeded = |table: &Self| *table != Self { sdk: table.sdk, ..Self::default() };
        match profile.sdk.or(project.sdk) {
            Some(1) => Ok(Some(SdkOne {
                instance: profile
                    .instance
                    .clone()
                    .or(project.instance.clone())
                    .unwrap_or(Instance::Named("standard-1".into())),
                internet: profile.internet.or(project.internet).unwrap_or(false),
                inactivity_ms: time(&profile.inactivity, &project.inactivity, 10).as_millis(),
                timeout_seconds: time(&profile.timeout, &project.timeout, 20).as_secs(),
            })),
            _ if is_unheeded(profile) || (project.sdk != Some(1) && is_unheeded(project)) => {
                let problem = problem!(Conflict, "the other keys of `cloudflare` are for Sandbox SDK 1.0");
                Err(problem
                    .hint("add `sdk = 1`; for 0.12, set the instance in wrangler.template.jsonc")
                    .into())
            }
            _ => Ok(None),
        }
    }
}

fn duration(text: &Option<String>) -> Option<Duration> {
    crate::support::units::parse_duration(text.as_ref()?)
        .ok()
        .filter(|time| (Duration::from_secs(1)..=LONGEST).contains(time))
}
