//! The folder that wrangler deploys, for either Sandbox SDK.

use std::sync::Arc;

use jsonc_parser::cst::CstInputValue;
use sandcast_core::manifest::edit::set;
use sandcast_core::manifest::sandbox_sdk;
use sandcast_core::support::generated::header;
use sandcast_core::support::{Diagnostic, Generated, Result, Source, document, json, problem};
use serde_json::{Value, json};

use super::{Workload, editable, json_of, unusable};

/// The `durable_object` policy refuses these, each with what takes its place.
const REFUSED_KEYS: [(&str, &str); 3] = [
    ("image", "delete it; `init` fills in `images`"),
    ("instance_type", "delete it, and set `instance` under `cloudflare` in the project file or the profile"),
    ("max_instances", "delete it; only the account's limits apply"),
];
/// The oldest that has all that sandcast asks of it.
const WRANGLER: &str = "^4.173.0";

impl Workload<'_> {
    pub(super) fn wrangler(&self, template: &Arc<Source>) -> Result<String> {
        let (root, config) = editable(template)?;
        if config.get("name").is_none() {
            config.insert(0, "name", self.label().into());
        }
        let environments = config.object_value("env").map(|env| env.properties()).unwrap_or_default();
        let environments = environments
            .iter()
            .filter_map(|env| Some((format!("-{}", env.name()?.decoded_value().ok()?), env.object_value()?)));
        let mut found = false;
        // wrangler passes neither containers nor variables down to an environment.
        for (suffix, scope) in std::iter::once((String::new(), config.clone())).chain(environments) {
            let Some(container) =
                scope.array_value("containers").and_then(|list| list.elements().first()?.as_object())
            else {
                continue;
            };
            found = true;
            let pinned = self.deployed.and_then(|deployed| deployed.reference.as_deref());
            if self.deployed.is_some() {
                // A policy cannot be changed, so the name is not the one that wrangler gave under 0.12.
                if container.get("name").is_none() {
                    set(&container, "name", format!("{}{suffix}-sdk1", self.label()).into());
                }
                set(&container, "scheduling_policy", "durable_object".into());
                let (key, value) = pinned.map_or(("dockerfile", "./Dockerfile"), |pinned| ("image", pinned));
                set(
                    &container.object_value_or_set("images"),
                    "sandbox",
                    CstInputValue::Object(vec![(key.into(), value.into())]),
                );
            } else if container.get("images").is_some() {
                return Err(unusable(
                    template,
                    "has an `images` map, which is for SDK 1.0",
                    "set `cloudflare = { sdk = 1 }`, or use one `image`",
                ));
            } else {
                set(
                    &container,
                    "image",
                    if self.is_built_by_target { "./Dockerfile" } else { &self.image }.into(),
                );
            }
            let variables = scope.object_value_or_set("vars");
            set(&variables, "IMAGE_TAG", pinned.unwrap_or(&self.image).into());
            set(&variables, "BUILD", self.version.into());
        }
        let hint = "add one with a `class_name`; sandcast sets its image";
        found.then(|| root.to_string()).ok_or_else(|| unusable(template, "has no `containers` entry", hint))
    }

    /// One file. Its sources are modules, so that they can be checked.
    pub(super) fn worker(&self) -> String {
        let routes = format!("\n{}", include_str!("worker/routes.js").replace("\nexport ", "\n"));
        let own = if self.deployed.is_some() {
            include_str!("worker/sdk1.js")
        } else {
            include_str!("worker/sdk0.js")
        };
        let whole = own.replace("import { serve, whenReady } from \"./routes.js\";\n", &routes);
        let Some(deployed) = self.deployed else { return whole };
        let mut settings = json::value(&deployed.settings);
        settings["process"] = deployed.process.clone();
        if let Some(user) = &deployed.unresolved_user {
            settings["user"] = user.as_str().into();
        }
        for (name, value) in self.variables().into_iter().filter(|(_, value)| value.is_some()) {
            settings["process"]["env"][name] = value.into();
        }
        if let Some(Ok(limit)) =
            self.run.timeout.as_deref().map(sandcast_core::support::units::parse_duration)
        {
            settings["timeoutSeconds"] = limit.as_secs().max(1).into();
        }
        whole.replace(
            "import { SETTINGS } from \"sandcast:settings\";",
            &format!("\nconst SETTINGS = {settings:#};"),
        )
    }

    /// Under 1.0 the Worker needs no package. One's own code needs the SDK's to use the shim.
    pub fn package_json(&self) -> Option<Generated> {
        let dependencies =
            self.deployed?.shim.as_ref().map(|version| json!({ sandbox_sdk::PACKAGE: version }));
        let package = json::without_nulls(json!({
            "//": header("", self.origin, self.remake).replace('\n', "").trim(),
            "name": self.label(),
            "private": true,
            "type": "module",
            "scripts": { "deploy": "wrangler deploy" },
            "dependencies": dependencies,
            "devDependencies": { "wrangler": WRANGLER },
        }));
        Some(Generated {
            path: format!("deploy/{}/package.json", self.class),
            text: json::pretty(&package),
            remake: self.remake.to_owned(),
        })
    }
}

pub fn refused_keys(template: &Arc<Source>) -> Result<Vec<Diagnostic>> {
    let tree = document::parse(template, &mut Vec::new())?;
    let names =
        tree.to_value()["env"].as_object().map(|env| Vec::from_iter(env.keys().cloned())).unwrap_or_default();
    let scopes = names.iter().filter_map(|name| tree.get("env")?.get(name)).chain([&tree]);
    let containers = scopes.filter_map(|scope| scope.get("containers")?.items().first());
    let found = containers.flat_map(|container| {
        REFUSED_KEYS.iter().filter_map(|(key, hint)| Some((container.get(key)?, key, hint)))
    });
    Ok(found
        .map(|(node, key, hint)| {
            problem!(CloudflareLimit, "Sandbox SDK 1.0 refuses `{key}`").at(node.span.locate()).hint(*hint)
        })
        .collect())
}

/// The `instance_type` that a wrangler template asks for.
pub fn instance_type(template: &Arc<Source>) -> Result<Value> {
    Ok(json_of(template)?["containers"][0]["instance_type"].clone())
}
