//! What `check-image` learns of each class: what its image holds, what that costs, and what moved.

use std::io::Write;
use std::path::PathBuf;

use sandcast_core::host::files;
use sandcast_core::manifest::kinds::{Entry, conda};
use sandcast_core::manifest::{Class, Kind};
use sandcast_core::oci::Reference;
use sandcast_core::project::check;
use sandcast_core::support::{Diagnostic, Failure, Result, json, problem};
use serde::Serialize;

use super::reuse::{Releases, Reusable, last_release};
use super::{BuildOptions, Job, platforms};
use crate::advisories::Advisories;
use crate::build::Gate;
use crate::deployment::{Deployment, DeploymentOptions, ImageOptions};
use crate::image::Context;
use crate::inventory::audit::Audit;
use crate::inventory::diff::{Diff, diff};
use crate::inventory::{Inspection, Origin, Package, sbom, text};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("published").multiple(true))]
pub struct Against {
    /// Compare with an image or a saved report instead of the last build; `release` is the newest published version
    #[arg(long, value_name = "IMAGE|FILE|release", group = "published")]
    against: Option<String>,
    /// Do not build a locked class whose inputs are those of its last release, but show that release
    #[arg(long, conflicts_with_all = ["fresh", "quick"], group = "published")]
    reuse: bool,
    /// Where `--against release` and `--reuse` look, instead of the project's `published`
    #[arg(long, requires = "published")]
    registry: Option<String>,
    /// Also show the known vulnerabilities, as with an `[audit]` table
    #[arg(long)]
    audit: bool,
    #[command(flatten)]
    advisories: Advisories,
}

/// What `check-image` reports of one image.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Examined {
    #[serde(flatten)]
    pub inspection: Inspection,
    pub stand_in_base: Option<String>,
    pub diff: Option<Diff>,
    pub sbom: PathBuf,
    /// With `--reuse`, the release that it is, so that it was not built.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reused: Option<Reference>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<Audit>,
}

/// Builds and examines the named classes, unless `check` fails. Also gives the findings.
pub fn examine(
    context: &Context,
    names: &[String],
    against: &Against,
    options: &BuildOptions,
) -> Result<(Vec<Examined>, Vec<Diagnostic>)> {
    let project = context.project()?;
    let classes = project.classes(names)?;
    let mut findings = context.findings_of(check::check(&project, &classes)?);
    if !findings.is_empty() {
        return Ok((Vec::new(), findings));
    }
    let deployment = against.deployment(context)?;
    let mut images = Vec::new();
    for class in &classes {
        for options in &platforms::runnable(context, class, options)? {
            let job = Job { context, project: &project, class, options };
            let image = examine_one(job, against, deployment.as_ref())
                .map_err(|failure| findings.drain(..).fold(failure, Failure::and))?;
            findings.extend(Gate::new(&project.settings, class).size(&image.inspection.inventory));
            images.push(image);
        }
    }
    Ok((images, findings))
}

fn examine_one(job: Job, against: &Against, deployment: Option<&Deployment>) -> Result<Examined> {
    let Job { context, project, class, .. } = job;
    let tag = job.tag()?;
    let options = ImageOptions { platform: job.platform()?, profile: None };
    let other = tag.trim_start_matches(&project.tag_of(&class.name));
    let kept = |ending: &str| {
        context.home.state(&format!("builds/{}/{}{other}.{ending}", project.fingerprint(), class.name))
    };
    let last_build = kept("json")?;
    let sbom = kept("cdx.json")?;
    let saved = |name: &str| context.inspect_or_read(name, Some(&class.name), &options);
    // Read before the build, which moves the class's tag.
    let earlier = match (against.against.as_deref(), deployment) {
        (Some("release"), Some(deployment)) => inspect_last_release(context, deployment, class, &options)?,
        (Some(name), _) => Some(saved(name)?),
        _ if fs_err::exists(&last_build)? => {
            let last = context.or_note(saved(&last_build.to_string_lossy()));
            last.map(|last| Inspection { image: "the last build".into(), ..last })
        }
        _ => None,
    };

    let reusable = |class: &Class| match deployment {
        Some(deployment) if against.reuse => {
            Releases { context, deployment, below: None }.find(class, options.platform.as_ref(), None)
        }
        _ => Ok(None),
    };
    let (inspection, reused) = match reusable(class)? {
        Some(Reusable { image, reference, .. }) => (image.inspect_closely(&context.home)?, Some(reference)),
        None => {
            let parent = class.parent.as_deref().map_or(Ok(None), reusable)?;
            let options =
                &BuildOptions { parent: parent.map(|parent| parent.image.into()), ..job.options.clone() };
            (Job { options, ..job }.image(Some(&tag))?.inspect(context, &tag)?, None)
        }
    };
    let base = inspection.recipe.as_ref().map(|recipe| &recipe.base);
    let stand_in_base = base.filter(|base| base.stand_in).map(|base| base.reference.clone());
    context.note_all(skipped_scripts(class, &inspection));
    context.note_all(skipped_activation(class, &inspection));
    context.note_all(inspection.inventory.findings());
    let diff = earlier.as_ref().map(|earlier| diff(earlier, &inspection));
    let policy =
        project.settings.audit.clone().or(if against.audit { Some(Default::default()) } else { None });
    let audit_of = |image: &Inspection| against.advisories.if_wanted(context, policy.as_ref(), image);
    let audit = audit_of(&inspection)?;
    let earlier_audit = earlier.as_ref().and_then(|earlier| context.or_note(audit_of(earlier))).flatten();

    files::write(&last_build, json::compact(&inspection))?;
    files::write(&sbom, json::pretty(&sbom::cyclonedx(&inspection)))?;
    if let Some(summary) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
        let mut summary = fs_err::OpenOptions::new().create(true).append(true).open(summary)?;
        summary.write_all(text::markdown(&inspection, diff.as_ref()).as_bytes())?;
        if let Some(audit) = &audit {
            summary.write_all(audit.markdown(earlier_audit.as_ref()).as_bytes())?;
        }
    }
    Ok(Examined { inspection, stand_in_base, diff, sbom, reused, audit })
}

impl Against {
    /// The project's own releases, if a flag asks for them.
    fn deployment(&self, context: &Context) -> Result<Option<Deployment>> {
        if !self.reuse && self.against.as_deref() != Some("release") {
            return Ok(None);
        }
        Deployment::load(context, &DeploymentOptions { profile: None, registry: self.registry.clone() })
            .map(Some)
    }
}

/// The class's newest release, or a note if there is none.
fn inspect_last_release(
    context: &Context,
    deployment: &Deployment,
    class: &Class,
    options: &ImageOptions,
) -> Result<Option<Inspection>> {
    let image = deployment.installation.base_image(&class.name);
    let Some(tag) = &last_release(&context.registries.repository(&image), None)? else {
        let note = problem!(NoSuchImage, "{} shows no release to compare with", image.name);
        context.note(note.hint("if there is one, `docker login` first"));
        return Ok(None);
    };

    context.inspect_or_read(&format!("docker://{}", image.with_tag(tag)), None, options).map(Some)
}

/// A note that names each conda package whose activation would set a variable that the manifest does not.
fn skipped_activation(class: &Class, inspection: &Inspection) -> Option<Diagnostic> {
    let manifest = &class.manifest;
    let is_set = |name: &str| {
        manifest.env.contains_key(name)
            || name == "PATH"
            || (name == "JAVA_HOME" && conda::brings_java(manifest))
    };
    let mut skipped = Vec::new();
    for package in inspection.inventory.packages.iter().filter(|package| package.origin != Origin::Base) {
        let unset =
            Vec::from_iter(package.activation.iter().map(String::as_str).filter(|name| !is_set(name)));
        if !unset.is_empty() {
            skipped.push(format!("{} ({})", package.name, unset.join(", ")));
        }
    }
    if skipped.is_empty() {
        return None;
    }
    let note =
        problem!(SkippedActivation, "conda's activation would set variables for {}", skipped.join(", "));
    let folder = format!("{}/etc/conda/activate.d", conda::prefix(manifest));
    Some(note.hint(format!("if a tool needs one, set it in `env`; the image's {folder} shows the values")))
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
