//! The deploy configs of an installation, as `init` writes them and `plan` expects them.

use std::sync::Arc;

use sandcast_core::host::Synced;
use sandcast_core::project::check;
use sandcast_core::project::settings::profile::{Mode, Target};
use sandcast_core::support::{
    Code, Diagnostic, Exit, Failure, Generated, Location, Result, Source, Verdict, problem,
};

use super::cloudflare::{self, Deployed};
use super::targets::{self, Workload, config_path, github, server};
use crate::deployment::{Deployment, DeploymentOptions};
use crate::image::Context;
use crate::image::registry::cloudflare::namespace;
use crate::image::registry::destination::CLOUDFLARE;

/// Writes the deploy configs of an installation, or only checks them.
pub fn init(context: &Context, options: &DeploymentOptions, only_check: bool, force: bool) -> Result<Synced> {
    let deployment = Deployment::load(context, options)?;
    if let Some(project) = &deployment.project {
        for class in
            deployment.installation.classes.iter().filter(|class| project.manifest_path(class).is_ok())
        {
            Exit::Refused.unless_empty(project.root.drift(&check::generated(&project.class(class)?)?)?)?;
        }
    }
    let refusals = context.findings_of(cloudflare::vet(&deployment)?);
    if deployment.installation.sdk_one.is_some() {
        Exit::Refused.unless_empty(refusals)?;
    } else {
        context.note_all(refusals);
    }
    let mut wanted = generated(context, &deployment)?;
    // A header must read the same from any folder, but a hint must work from this one.
    wanted.iter_mut().for_each(|file| file.remake = format!("init{}", options.flags()));
    context.note_all(left_over(&deployment)?);
    deployment.root.sync(&wanted, only_check, force)
}

/// What `plan` holds against the deploy. A stale config is only a note: it may be written on another machine, or later.
pub fn vet(context: &Context, deployment: &Deployment, options: &DeploymentOptions) -> Result<Verdict> {
    let init = format!("run `sandcast init{}` before you deploy", options.flags());
    let is_here = |drift: &Diagnostic| {
        drift.location.as_ref().is_some_and(|at| deployment.root.join(&at.file).exists())
    };
    let mut verdict = cloudflare::vet(deployment)?;
    if deployment.installation.sdk_one.is_some() && !verdict.findings.is_empty() {
        return Ok(verdict);
    }
    match generated(context, deployment).and_then(|wanted| deployment.root.drift(&wanted)) {
        Ok(drifts) => verdict.notes.extend(
            drifts.into_iter().filter(is_here).map(|drift| Diagnostic { diff: None, ..drift.hint(&init) }),
        ),
        Err(failure) if failure.is(Code::MissingImage) => {}
        Err(failure) if failure.is(Code::CloudflareLimit) => verdict.findings.extend(failure.findings),
        Err(failure) if failure.exit == Exit::Outside && deployment.installation.sdk_one.is_some() => {
            return Err(failure);
        }
        Err(failure) => verdict.notes.extend(failure.findings),
    }
    Ok(verdict)
}

fn generated(context: &Context, deployment: &Deployment) -> Result<Vec<Generated>> {
    let installation = &deployment.installation;
    let remake = if installation.is_release {
        "init".to_owned()
    } else {
        format!("init --profile {}", deployment.origin.replace(char::is_control, "?"))
    };
    let is_built_by_target = installation.mode == Mode::Build;
    // Only wrangler knows by itself which account a bare name is under.
    let needs_account = installation.registry == CLOUDFLARE
        && !is_built_by_target
        && installation.targets.iter().any(|target| *target != Target::Wrangler);
    let account = needs_account.then(namespace).transpose()?;

    let mut files = Vec::new();
    if installation.targets.contains(&Target::Server) {
        files.push(server::render(deployment, account.as_deref(), &remake)?);
    }
    if installation.targets.contains(&Target::Github) {
        files.extend(github::render(context, deployment, &remake)?);
    }
    let mut targets = installation.targets.clone();
    targets.retain(|target| Target::OF_A_CLASS.contains(target));
    for class in &installation.classes {
        let image = installation.deployed_image(class);
        let is_wrangled = cloudflare::is_target(installation);
        let deployed = if is_wrangled { Deployed::of(context, deployment, class)? } else { None };
        let own = deployment
            .project
            .iter()
            .find(|project| project.manifest_path(class).is_ok())
            .map(|project| project.class(class))
            .transpose()?;
        let formats = own.map_or(Vec::new(), |own| own.manifest.formats);
        let workload = |image: String| Workload {
            formats: &formats,
            pulls_ahead: installation.pulls_ahead,
            deployed: deployed.as_ref(),
            run: &installation.runs[class],
            name: &installation.name,
            version: &installation.version,
            class,
            image,
            is_built_by_target,
            origin: &deployment.origin,
            remake: &remake,
        };
        for target in targets.iter().filter(|target| is_wrangled || **target != Target::Wrangler) {
            let image = match &account {
                Some(account) if *target != Target::Wrangler => format!("{account}/{image}"),
                _ => image.to_string(),
            };
            let workload = workload(image);
            let template = template(deployment, class, *target)?;
            context.note_all(workload.unenforced(*target, &template));
            context.note_all(workload.closed_egress(*target, &template));
            files.extend(workload.render(*target, &template)?);
        }
        let is_free = |file: &Generated| {
            Ok::<_, Failure>(!deployment.root.has(&file.path)? || deployment.root.is_generated(&file.path)?)
        };
        let mut package = workload(String::new()).package_json();
        if let Some(file) = &package
            && !is_free(file)?
        {
            package = None;
        }
        let gitignore = workload(String::new()).gitignore(package.is_some());
        files.extend(package);
        if is_free(&gitignore)? && targets.iter().any(|target| *target != Target::Devcontainer) {
            files.push(gitignore);
        }
    }
    Ok(files)
}

/// Notes on configs for a target that the profile does not name. Nothing renews the image that they deploy.
fn left_over(deployment: &Deployment) -> Result<Vec<Diagnostic>> {
    let installation = &deployment.installation;
    let dropped = Target::OF_A_CLASS.into_iter().filter(|target| !installation.targets.contains(target));
    let of_classes =
        dropped.flat_map(|target| installation.classes.iter().map(move |class| config_path(target, class)));
    let of_server =
        if !installation.targets.contains(&Target::Server) { Some(server::PATH.to_owned()) } else { None };
    let paths = of_classes.chain(of_server);
    let note = |path: String| {
        problem!(Orphan, "{path} is for a target that {} does not name", deployment.origin)
            .at(Location::new(path, 1))
            .hint("it keeps its old image: delete it, or add its target to `targets`")
    };
    Ok(deployment.root.generated_among(paths)?.into_iter().map(note).collect())
}

/// The class's own template for a target, or else the built-in one.
pub fn template(
    Deployment { root, installation, .. }: &Deployment,
    class: &str,
    target: Target,
) -> Result<Arc<Source>> {
    let (name, built_in) = targets::template(target, installation.sdk_one.is_some());
    let path = format!("deploy/{class}/{name}");
    let other_endings = [path.replace(".jsonc", ".json"), format!("{path}c"), path.replace(".yaml", ".yml")];
    for own in std::iter::once(&path).chain(&other_endings) {
        if root.has(own)? {
            return root.read(own);
        }
    }
    Ok(Source::new(name, built_in))
}
