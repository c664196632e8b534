//! The conditions of a class's runs, as far as each target can enforce them.

use std::collections::BTreeMap;

use jsonc_parser::cst::CstObject;
use sandcast_core::manifest::edit::set;
use sandcast_core::project::settings::profile::Target;
use sandcast_core::project::settings::run::memory_bytes;
use sandcast_core::support::{Diagnostic, Source, problem};
use serde_json::{Value, json};

use super::Workload;

/// The egress rule of a class that names no hosts. Templates that users copied from earlier releases spell it out.
const PUBLIC_EGRESS: &str = include_str!("public-egress.yaml");
const EGRESS_PLACEHOLDER: &str = "    egress: {{egress}}\n";

impl Workload<'_> {
    /// A note on the conditions that the target's config does not carry.
    pub fn unenforced(&self, target: Target, template: &Source) -> Option<Diagnostic> {
        let has_only_values = self.run.env().iter().all(|given| given.contains('='));
        let is_carried = |key: &&str| match (target, *key) {
            (Target::Devcontainer, "env" | "cpus" | "memory" | "pids") => true,
            (Target::Kubernetes, "cpus" | "memory") => template.text.contains("{{resources}}"),
            (Target::Kubernetes, "env") => has_only_values && template.text.contains("{{env}}"),
            (Target::Wrangler, "env") => has_only_values && self.deployed.is_some(),
            (Target::Wrangler, "timeout") => self.deployed.is_some(),
            _ => false,
        };
        let left =
            Vec::from_iter(self.run.keys().filter(|key| !is_carried(key)).map(|key| format!("`{key}`")));
        let note = problem!(
            NotEnforced,
            "{} does not enforce {} of the class's `run`",
            super::config_path(target, self.class),
            left.join(", ")
        );
        if left.is_empty() {
            None
        } else {
            Some(note.hint("those hold only under `sandcast run`; use the platform's own means for them"))
        }
    }

    /// Whether the class's runs may reach only the hosts that it names.
    fn names_hosts(&self) -> bool {
        !self.run.allow.is_empty() || self.run.secrets.iter().any(|secret| secret.contains('@'))
    }

    /// A note that a Kubernetes config lets nothing out, and how to reach the class's hosts.
    pub fn closed_egress(&self, target: Target, template: &Source) -> Option<Diagnostic> {
        let has_rule = template.text.contains("{{egress}}") || template.text.contains(PUBLIC_EGRESS);
        if target != Target::Kubernetes || !has_rule || !self.names_hosts() {
            return None;
        }
        let config = super::config_path(target, self.class);
        let note =
            problem!(NotEnforced, "{config} lets nothing out, since a NetworkPolicy cannot name a host");
        Some(note.hint("to reach the class's hosts, add a policy that opens a proxy, or your network plugin's rule by name"))
    }

    /// The run's variables, each with its value, or with none if that is the caller's own.
    pub(super) fn variables(&self) -> BTreeMap<String, Option<String>> {
        self.run
            .env()
            .into_iter()
            .map(|given| {
                given
                    .split_once('=')
                    .map_or((given.clone(), None), |(name, value)| (name.into(), Some(value.into())))
            })
            .collect()
    }

    /// JSON is YAML too, and keeps the user's text as text.
    pub(super) fn in_kubernetes(&self, template: &str) -> String {
        let cpus = self.run.cpus.unwrap_or(2.0);
        let bytes = self.run.memory.as_deref().and_then(memory_bytes).unwrap_or(4 << 30);
        let amounts = |cpus: f64, bytes: u64| json!({ "cpu": format!("{:.0}m", cpus * 1000.0), "memory": format!("{}Mi", bytes >> 20) });
        let mut resources =
            json!({ "requests": amounts(cpus.min(0.5), bytes.min(1 << 30)), "limits": amounts(cpus, bytes) });
        resources["limits"]["ephemeral-storage"] = "10Gi".into();
        // Kubernetes expands `$(NAME)` in a value.
        let env: Value = self
            .variables()
            .into_iter()
            .filter_map(|(name, value)| Some(json!({ "name": name, "value": value?.replace('$', "$$") })))
            .collect();
        let mut config = template.replace(PUBLIC_EGRESS, EGRESS_PLACEHOLDER);
        if self.names_hosts() {
            config = config.replace("{{egress}}", "[]");
        } else {
            config = config.replace(EGRESS_PLACEHOLDER, PUBLIC_EGRESS);
        }
        config.replace("{{resources}}", &resources.to_string()).replace("{{env}}", &env.to_string())
    }

    pub(super) fn in_devcontainer(&self, config: &CstObject) {
        let limits = [
            ("cpus", self.run.cpus.map(|count| count.to_string())),
            ("memory", self.run.memory.clone()),
            ("pids-limit", self.run.pids.map(|count| count.to_string())),
        ];
        for (flag, value) in limits.into_iter().filter_map(|(flag, value)| Some((flag, value?))) {
            config.array_value_or_set("runArgs").append(format!("--{flag}={value}").into());
        }
        for (name, value) in self.variables() {
            set(
                &config.object_value_or_set("containerEnv"),
                &name,
                value.unwrap_or(format!("${{localEnv:{name}}}")).into(),
            );
        }
    }
}
