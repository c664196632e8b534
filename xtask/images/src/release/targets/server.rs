//! The `server` target: one file that runs `sandcast serve` on a cluster, with each class as a template.

use std::collections::BTreeMap;

use sandcast_core::project::settings::profile::Target;
use sandcast_core::support::generated::header;
use sandcast_core::support::{Generated, Location, Result, problem};
use serde_json::{Value, json};

use crate::deployment::Deployment;
use crate::release::configs;

pub const PATH: &str = "deploy/server.yaml";
pub const TEMPLATE: &str = include_str!("server.template.yaml");
/// The class whose image has sandcast in it. It is no template.
const CLASS: &str = "server";
/// The name of the policy that closes every sandbox's pod.
pub const POLICY: &str = "sandcast-sandboxes";
/// The label that says what a pod is: `sandbox`, `server` or `probe`.
pub const ROLE_LABEL: &str = "sandcast.role";
/// Where a pod's guest listens.
pub const GUEST_PORT: u16 = 61_081;

/// The network policy of every sandbox's pod. It lets nothing out, and only a server in.
pub fn sandbox_policy() -> Value {
    let role = |name: &str| json!({ "matchLabels": { ROLE_LABEL: name } });
    json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": { "name": POLICY },
        "spec": {
            "podSelector": role("sandbox"),
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [{ "from": [{ "podSelector": role("server") }], "ports": [{ "port": GUEST_PORT }] }],
        },
    })
}

/// Renders `deploy/server.yaml`. `account` stands before each image's name, where the registry is Cloudflare's.
pub fn render(deployment: &Deployment, account: Option<&str>, remake: &str) -> Result<Generated> {
    let installation = &deployment.installation;
    let in_registry = |name: String| account.map_or(name.clone(), |account| format!("{account}/{name}"));
    let image_of = |class: &str| in_registry(installation.deployed_image(class).to_string());
    let registry = account.unwrap_or(&installation.registry);
    let mut runs = installation.runs.clone();
    let own_image = runs.remove(CLASS).map(|_| image_of(CLASS));
    let missing = |what: &str, hint: &str| {
        let problem = problem!(MissingKey, "the `server` target has {what}");
        problem.at(Location::new(deployment.origin.clone(), 1)).hint(hint).invalid()
    };
    let image = installation.server_image.clone().or(own_image).ok_or_else(|| {
        missing(
            "no image with sandcast in it",
            "add a class `server`, or name such an image in `serverImage`",
        )
    })?;
    if runs.is_empty() {
        return Err(missing("no class to serve", "add one to `classes`"));
    }

    let mut arguments = vec![format!("--registry={registry}")];
    arguments.extend(runs.keys().map(|class| format!("--template={class}={}", image_of(class))));
    let arguments = Vec::from_iter(arguments.iter().map(|text| format!("- {}", Value::from(text.as_str()))));
    let classes = BTreeMap::from_iter(
        runs.iter().map(|(class, run)| (class, json!({ "run": without_unset(json!(run)) }))),
    );
    let profile = json!({
        "name": installation.name,
        "version": installation.version,
        "published": registry,
        "registry": registry,
        "classes": classes,
    });

    // The profile has users' text, so it is filled in last.
    let body = configs::template(deployment, CLASS, Target::Server)?
        .text
        .replace("{{image}}", &image)
        .replace("{{policy}}", &sandbox_policy().to_string())
        .replace("{{arguments}}", &arguments.join("\n            "))
        .replace("{{revision}}", &format!("{:.12}", sandcast_core::oci::sha256_hex(profile.to_string())))
        .replace("{{profile}}", &Value::from(profile.to_string()).to_string());
    let text = format!("{}{}\n", header("#", &deployment.origin, remake), body.trim_end());
    Ok(Generated { path: PATH.to_owned(), text, remake: remake.to_owned() })
}

fn without_unset(mut settings: Value) -> Value {
    if let Some(table) = settings.as_object_mut() {
        // An empty `setupAllow` is not the same as none.
        table.retain(|key, value| !value.is_null() && (key == "setupAllow" || *value != json!([])));
    }
    settings
}
