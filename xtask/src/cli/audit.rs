use std::path::PathBuf;

use sandcast_core::cli::Outcome;
use sandcast_core::host;
use sandcast_core::manifest::lock::Move;
use sandcast_core::project::Project;
use sandcast_core::project::settings::Policy;
use sandcast_core::support::{Code, Result, Verdict, json, usage};
use sandcast_images::advisories::Advisories;
use sandcast_images::build::{BuildOptions, Job};
use sandcast_images::deployment::lookup::names_class;
use sandcast_images::deployment::{Deployment, DeploymentOptions, ImageOptions};
use sandcast_images::image::Context;
use sandcast_images::inventory::audit::{Severity, statements};
use sandcast_images::inventory::{Inspection, audit};

use crate::authoring::fix;

/// Find an image's known vulnerabilities and malware, and the lines that brought them
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast audit sandbox --fix")]
pub struct Audit {
    /// An image, a class for its last build, or run:ID for what a run started from
    #[arg(value_name = "CLASS|IMAGE|run:ID")]
    image: String,
    /// Exit 1 for one that has a fix and is at least this severe [default: that of `[audit]`, or high]
    #[arg(long, value_name = "SEVERITY")]
    fail_on: Option<Severity>,
    /// Move what has a fix in the class's lock and manifest, and nothing else; then build and audit again
    #[arg(long, conflicts_with = "profile")]
    fix: bool,
    /// Print a document for other tools instead
    #[arg(long)]
    format: Option<Format>,
    /// Take a class to mean this installation's tag of it
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    #[command(flatten)]
    advisories: Advisories,
    #[command(flatten)]
    build: BuildOptions,
}

#[derive(Clone, clap::ValueEnum)]
enum Format {
    Sarif,
    /// What `[audit]` accepts
    Openvex,
}

impl Audit {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let mut policy = match &self.profile {
            Some(path) => {
                Deployment::load(context, &DeploymentOptions { profile: Some(path.clone()), registry: None })?
                    .installation
                    .audit
            }
            None => Project::find_optional(&context.cwd.0)?.and_then(|project| project.settings.audit),
        }
        .unwrap_or_default();
        policy.fail_on = self.fail_on.or(policy.fail_on);
        let (inspection, moved) = if self.fix {
            self.fix(context, &policy)?
        } else {
            let options =
                ImageOptions { platform: self.build.platform.clone(), profile: self.profile.clone() };
            match context.inspect(&self.image, &options) {
                Err(failure)
                    if failure.is(Code::NoSuchImage)
                        && names_class(&self.image)
                        && self.profile.is_none() =>
                {
                    (self.build(context)?, Vec::new())
                }
                inspection => (inspection?, Vec::new()),
            }
        };
        let (audit, mut verdict) = self.judged(context, &policy, &inspection)?;
        if self.fix {
            verdict.findings.iter_mut().for_each(|finding| {
                finding.hint = Some("the notes say why it is left; `[audit]` can accept it".into())
            });
            let class = context.project()?.class(&self.image)?;
            context.note_all(
                audit.actionable().filter(|one| one.accepted.is_none()).map(|one| fix::unfixed(&class, one)),
            );
        }
        let outcome = match self.format {
            Some(Format::Sarif) => Outcome::document(json::pretty(&statements::sarif(&inspection, &audit))),
            Some(Format::Openvex) => {
                let document = statements::openvex(&inspection, &audit, "sandcast", &host::now());
                Outcome::document(json::pretty(&document.ok_or_else(|| {
                    usage("nothing in this image is accepted", "see `accept` under `[audit]`")
                })?))
            }
            None => {
                let mut data = json::value(&audit);
                (data["image"], data["digest"], data["moved"]) =
                    (json::value(&inspection.image), json::value(&inspection.digest), json::value(&moved));
                Outcome::new(
                    &data,
                    format!("{}{}", super::lock::table(&moved), audit.text(&inspection.image)),
                )
            }
        };
        Ok(outcome.with(verdict).with_findings(inspection.inventory.findings()))
    }

    fn judged(
        &self,
        context: &Context,
        policy: &Policy,
        inspection: &Inspection,
    ) -> Result<(audit::Audit, Verdict)> {
        let mut audit = self.advisories.audit(context, inspection)?;
        let verdict = audit.judge(policy, &inspection.image, &host::now());
        Ok((audit, verdict))
    }

    fn build(&self, context: &Context) -> Result<Inspection> {
        let project = context.project()?;
        Job { context, project: &project, class: &project.class(&self.image)?, options: &self.build }
            .tagged()?
            .inspect(context, &self.image)
    }

    /// Gives the image as it is afterwards.
    fn fix(&self, context: &Context, policy: &Policy) -> Result<(Inspection, Vec<Move>)> {
        if !names_class(&self.image) {
            return Err(usage(
                "`--fix` changes a class, and this is an image",
                "name the class, in its checkout",
            ));
        }
        let project = context.project()?;
        let class = project.class(&self.image)?;
        let before = self.build(context)?;
        let moved = fix::fix(
            Job { context, project: &project, class: &class, options: &self.build },
            &self.judged(context, policy, &before)?.0,
        )?;
        Ok((if moved.is_empty() { before } else { self.build(context)? }, moved))
    }
}
