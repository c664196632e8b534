//! What `check-image` learns of each class: what its image holds, what that costs, and what moved.

use std::{io::Write, path::PathBuf};

use serde::Serialize;

use super::platforms;
use super::{BuildOptions, Job};
use crate::host::files;
use crate::image::Context;
use crate::inventory::audit::Audit;
use crate::inventory::diff::{Diff, diff};
use crate::inventory::{Inspection, Package, sbom, text};
use crate::manifest::{Class, Kind, kinds::Entry};
use crate::project::advisories::Advisories;
use crate::project::installation::previous_release;
use crate::project::{Deployment, DeploymentOptions, Gate, ImageOptions, check};
use crate::support::{Code, Diagnostic, Failure, Result, json, problem};

#[derive(clap::Args)]
pub struct Against {
    /// Compare with an image or a saved report instead of the last build; `release` is the newest published version
    #[arg(long, value_name = "IMAGE|FILE|release")]
    against: Option<String>,
    /// Where `--against release` looks, instead of the project's `published`
    #[arg(long, requires = "against")]
    registry: Option<String>,
    #[command(flatten)]
    advisories: Advisories,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Examined {
    #[serde(flatten)]
    pub inspection: Inspection,
    pub stand_in_base: Option<String>,
    pub diff: Option<Diff>,
    pub sbom: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<Audit>,
}

/// Builds nothing unless `check` passes. Also gives the findings.
pub fn examine(
    context: &Context,
    names: &[String],
    against: &Against,
    options: &BuildOptions,
) -> Result<(Vec<Examined>, Vec<Diagnostic>)> {
    let project = context.project()?;
    let classes = project.classes(names)?;
    let (mut images, mut findings) = (Vec::new(), context.findings_of(check::check(&project, &classes)?));
    if findings.is_empty() {
        for class in &classes {
            for options in &platforms::runnable(context, class, options)? {
                let image = examine_one(Job { context, project: &project, class, options }, against)
                    .map_err(|failure| findings.drain(..).fold(failure, Failure::and))?;
                findings.extend(Gate::new(&project.settings, class).size(&image.inspection.inventory));
                images.push(image);
            }
        }
    }
    Ok((images, findings))
}

fn examine_one(job @ Job { context, project, class, .. }: Job, against: &Against) -> Result<Examined> {
    let (tag, options) = (job.tag()?, ImageOptions { platform: job.platform()?, profile: None });
    let other = tag.trim_start_matches(&project.tag_of(&class.name));
    let kept = |ending: &str| {
        context.home.state(&format!("builds/{}/{}{other}.{ending}", project.fingerprint(), class.name))
    };
    let (last_build, sbom) = (kept("json")?, kept("cdx.json")?);
    let saved = |name: &str| context.inspect_or_read(name, Some(&class.name), &options);
    // Read before the build, which moves the class's tag.
    let earlier = match against.against.as_deref() {
        Some("release") => last_release(context, class, against.registry.clone(), &options)?,
        Some(name) => Some(saved(name)?),
        None if fs_err::exists(&last_build)? => {
            let last = context.or_note(saved(&last_build.to_string_lossy()));
            last.map(|last| Inspection { image: "the last build".into(), ..last })
        }
        None => None,
    };

    let built = job.image(Some(&tag))?;
    let inspection = built.inspect(context, &tag)?;
    context.note_all([skipped_scripts(class, &inspection), inspection.inventory.findings()].concat());
    let diff = earlier.as_ref().map(|earlier| diff(earlier, &inspection));
    let audit_of =
        |image: &Inspection| against.advisories.if_wanted(context, project.settings.audit.as_ref(), image);
    let (audit, earlier_audit) = (
        audit_of(&inspection)?,
        earlier.as_ref().and_then(|earlier| context.or_note(audit_of(earlier))).flatten(),
    );

    files::write(&last_build, json::compact(&inspection))?;
    files::write(&sbom, json::pretty(&sbom::cyclonedx(&inspection)))?;
    if let Some(summary) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        let mut summary = fs_err::OpenOptions::new().create(true).append(true).open(summary)?;
        summary.write_all(text::markdown(&inspection, diff.as_ref()).as_bytes())?;
        audit
            .iter()
            .try_for_each(|audit| summary.write_all(audit.markdown(earlier_audit.as_ref()).as_bytes()))?;
    }
    Ok(Examined { inspection, stand_in_base: built.base.stand_in.clone(), diff, sbom, audit })
}

fn last_release(
    context: &Context,
    class: &Class,
    registry: Option<String>,
    options: &ImageOptions,
) -> Result<Option<Inspection>> {
    let image = Deployment::load(context, &DeploymentOptions { profile: None, registry })?
        .installation
        .base_image(&class.name);
    let tags = match context.registries.repository(&image).tags() {
        // Some registries answer "denied" for a repository that nothing was pushed to yet.
        Err(failure) if failure.is(Code::Unauthorized) => Vec::new(),
        tags => tags?,
    };
    let Some(tag) = previous_release(&tags, None) else {
        let note = problem!(NoSuchImage, "{} shows no release to compare with", image.name);
        context.note(note.hint("if there is one, `docker login` first"));
        return Ok(None);
    };

    context.inspect(&format!("docker://{}", image.with_tag(tag)), options).map(Some)
}

fn skipped_scripts(class: &Class, inspection: &Inspection) -> Vec<Diagnostic> {
    let mut notes = Vec::new();
    for (index, entry) in class.manifest.npm.iter().enumerate().filter(|(_, entry)| !entry.runs_scripts()) {
        let folder = format!("/usr/local/lib/node_modules/{}", entry.name());
        let is_inside = |path: &String| std::path::Path::new(path).starts_with(&folder);
        let packages = inspection.inventory.packages.iter().filter(|package| package.has_install_script);
        for package in packages.filter(|package| package.path.as_ref().is_some_and(is_inside)) {
            let Package { name, version, .. } = package;
            let note = problem!(SkippedScript, "the install script of {name}@{version} was skipped");
            notes.push(note.at(class.locate(Entry { kind: Kind::Npm, index })).hint(format!(
                "if it is needed, write `{{ \"package\": \"{}\", \"scripts\": true }}`",
                entry.spec()
            )));
        }
    }
    notes
}
