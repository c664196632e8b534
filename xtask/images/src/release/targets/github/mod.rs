//! The `github` target: a project's own workflows, on sandcast's action.

use std::collections::BTreeSet;

use sandcast_core::manifest::requirement::is_commit;
use sandcast_core::manifest::validate::made_of;
use sandcast_core::support::generated::header;
use sandcast_core::support::{Diagnostic, Generated, Location, Result, problem, quote};

use crate::deployment::Deployment;
use crate::image::Context;
use crate::inventory::sbom::TOOL_VERSION;

pub const FOLDER: &str = ".github/workflows";
/// The steps that every workflow has after its checkout.
pub const SET_UP: &str = include_str!("set-up.yml");
const WORKFLOWS: [(&str, &str); 3] = [
    ("check", include_str!("check.yml")),
    ("release", include_str!("release.yml")),
    ("upkeep", include_str!("upkeep.yml")),
];

pub fn render(context: &Context, deployment: &Deployment, remake: &str) -> Result<Vec<Generated>> {
    let installation = &deployment.installation;
    let invalid = |message: &str, hint: &str| {
        problem!(InvalidValue, "{message}").at(Location::new(&deployment.origin, 1)).hint(hint).invalid()
    };
    let action = action(context, deployment);
    if !made_of(&action, "/@._-") || !action.contains('@') {
        return Err(invalid("`action` is not the name of an action", "write OWNER/REPOSITORY@COMMIT"));
    } else if !installation.is_release && !made_of(&deployment.origin, "._-") {
        return Err(invalid(
            "a workflow cannot name this profile",
            "give it a name of letters, digits and `._-`",
        ));
    }
    let classes = deployment.checkout()?.classes(&[])?;
    let secrets = BTreeSet::from_iter(
        classes.iter().flat_map(|class| &class.manifest.build_secrets).map(|secret| &secret.name),
    );
    let flags: String = secrets.iter().map(|name| format!(" --build-secret {name}")).collect();
    let stored_as = |name: &str| {
        format!("BUILD_{}", name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
    };
    let env: String = secrets
        .iter()
        .map(|name| format!("\n          \"{name}\": ${{{{ secrets.{} }}}}", stored_as(name)))
        .collect();
    let host = installation.registry.split('/').next().unwrap_or_default();
    let [user, password] = if host == "ghcr.io" {
        ["github.actor", "github.token"]
    } else {
        ["secrets.REGISTRY_USER", "secrets.REGISTRY_PASSWORD"]
    };
    let profile =
        if installation.is_release { String::new() } else { format!(" --profile {}", deployment.origin) };

    let fields = [
        ("SET_UP", SET_UP.trim_end()),
        ("ACTION", &action),
        ("HOST", &quote::shell(host)),
        ("USER", user),
        ("PASSWORD", password),
        ("REGISTRY", &quote::shell(&installation.registry)),
        ("PROFILE", &profile),
        ("SECRET_FLAGS", &flags),
        ("SECRET_ENV", &env),
    ];
    let workflow = |(name, template): (&str, &str)| {
        let body = fields
            .iter()
            .fold(template.to_owned(), |text, (field, value)| text.replace(&format!("@{field}@"), value));
        Generated {
            path: format!("{FOLDER}/sandcast-{name}.yml"),
            text: header("#", &deployment.origin, remake) + &body,
            remake: remake.to_owned(),
        }
    };
    Ok(WORKFLOWS.map(workflow).into())
}

/// The action that the settings name, or else the commit that this program was released from.
fn action(context: &Context, deployment: &Deployment) -> String {
    let advise = |note: Diagnostic| {
        let note = note.at(Location::new(&deployment.origin, 1));
        context.note(note.hint("set `action = \"OWNER/REPOSITORY@COMMIT\"`"));
    };
    let released = option_env!("SANDCAST_ACTION").map(str::to_owned);
    let Some(action) = deployment.installation.action.clone().or(released) else {
        advise(problem!(
            Unresolved,
            "this sandcast was not built by a release, so the workflows do not name its action"
        ));
        return format!("OWNER/sandcast@v{TOOL_VERSION}");
    };
    if action.rsplit_once('@').is_some_and(|(_, revision)| !is_commit(revision)) {
        advise(problem!(FloatingAction, "`action` is not pinned to a commit"));
    }
    action
}
