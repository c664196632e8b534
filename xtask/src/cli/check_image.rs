use std::io::Write;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;

use super::outcome::Outcome;
use crate::build::{self, BuildOptions};
use crate::host::files;
use crate::host::home::Home;
use crate::image::registry::Repository;
use crate::inventory::diff::{Diff, diff};
use crate::inventory::{Inspection, Kind, sbom, text};
use crate::manifest::Class;
use crate::oci::Platform;
use crate::project::budget::Gate;
use crate::project::context::{Context, ImageOptions};
use crate::project::installation::previous_release;
use crate::project::site::{Site, SiteOptions};
use crate::project::{Project, check};
use crate::support::diagnostic::{Code, Diagnostic, Result, Verdict};
use crate::support::{json, units};

/// Check, build and prove each class, and show what is in it and what moved
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast check-image workstation --base bootstrap")]
pub struct CheckImage {
    /// By default, all
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
    /// Compare with an image or a saved report instead of the last build; `release` is the newest published version
    #[arg(long, value_name = "IMAGE|FILE|release")]
    against: Option<String>,
    /// Where `--against release` looks, instead of the project's `published`
    #[arg(long, requires = "against")]
    registry: Option<String>,
    #[command(flatten)]
    build: BuildOptions,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Checked {
    #[serde(flatten)]
    inspection: Inspection,
    stand_in_base: Option<String>,
    diff: Option<Diff>,
    sbom: PathBuf,
}

impl CheckImage {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let project = context.project()?;
        let classes = project.classes(&self.classes)?;
        let mut verdict = check::check(&project, &classes)?;
        let mut images = Vec::new();
        if verdict.findings.is_empty() {
            for class in &classes {
                match self.check_one(context, &project, class, &mut verdict) {
                    Ok(image) => images.push(image),
                    // A note may well say why the build failed.
                    Err(failure) => return Ok(Outcome::from(failure).with(verdict)),
                }
            }
        }
        let text: Vec<String> = images.iter().map(Checked::text).collect();
        Ok(Outcome::new(&json!({ "images": images }), text.join("\n")).with(verdict))
    }

    fn last_release(
        &self,
        context: &Context,
        class: &Class,
        verdict: &mut Verdict,
    ) -> Result<Option<Inspection>> {
        let site = Site::load(context, &SiteOptions { profile: None, registry: self.registry.clone() })?;
        let image = site.installation.base_image(&class.name);
        // Some registries answer "denied" for a repository that nothing was pushed to yet.
        let tags = Repository::new(&image)
            .tags()
            .or_else(|failure| if failure.is(Code::Unauthorized) { Ok(Vec::new()) } else { Err(failure) })?;
        let Some(tag) = previous_release(&tags, None) else {
            let note = Diagnostic::new(
                Code::NoSuchImage,
                format!("{} shows no release to compare with", image.name),
            );
            verdict.notes.push(note.hint("if there is one, `docker login` first"));
            return Ok(None);
        };
        let platform = class.manifest.platform.as_deref().and_then(Platform::parse);
        context
            .inspect(&format!("docker://{}", image.with_tag(tag)), &ImageOptions { platform, profile: None })
            .map(Some)
    }

    fn check_one(
        &self,
        context: &Context,
        project: &Project,
        class: &Class,
        verdict: &mut Verdict,
    ) -> Result<Checked> {
        let home = Home::find()?;
        let kept = home.state.join("builds").join(project.fingerprint());
        let (last_build, sbom) =
            (kept.join(format!("{}.json", class.name)), kept.join(format!("{}.cdx.json", class.name)));
        // Read before the build, which moves the class's tag.
        let earlier = match self.against.as_deref() {
            Some("release") => self.last_release(context, class, verdict)?,
            Some(name) => Some(context.inspect_or_read(name, Some(&class.name), &ImageOptions::default())?),
            None => std::fs::read(&last_build).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()),
        };

        let built = build::build_tagged(context, project, class, &self.build)?;
        let inspection = built.image.inspect(&home)?;
        verdict.notes.extend(
            [built.notes, skipped_scripts(class, &inspection), inspection.inventory.findings()].concat(),
        );
        verdict.findings.extend(Gate::new(&project.settings, class).size(&inspection.inventory));
        let diff = earlier.map(|earlier| diff(&earlier, &inspection));

        files::write(
            &last_build,
            json::compact(&Inspection { image: "the last build".into(), ..inspection.clone() }),
        )?;
        files::write(&sbom, json::pretty(&sbom::cyclonedx(&inspection)))?;
        if let Some(summary) = std::env::var_os("GITHUB_STEP_SUMMARY").filter(|path| !path.is_empty()) {
            let markdown = text::markdown(&inspection, diff.as_ref());
            fs_err::OpenOptions::new()
                .create(true)
                .append(true)
                .open(summary)?
                .write_all(markdown.as_bytes())?;
        }
        Ok(Checked { inspection, stand_in_base: self.build.base.clone(), diff, sbom })
    }
}

impl Checked {
    fn text(&self) -> String {
        let checks = self.inspection.recipe.as_ref().map_or(0, |recipe| recipe.manifest.checks.len());
        let stand_in = self
            .stand_in_base
            .as_ref()
            .map(|base| format!(", on the stand-in base `{base}`"))
            .unwrap_or_default();
        let changes = self.diff.as_ref().map(|diff| format!("\n{}", text::diff(diff))).unwrap_or_default();
        let contents = text::inspection(&self.inspection);
        let checks = if checks == 0 {
            "built, with no `checks` to run".into()
        } else {
            units::count(checks, "check") + " passed"
        };
        format!("{contents}  {checks}{stand_in}\n  SBOM: {}\n{changes}", self.sbom.display())
    }
}

fn skipped_scripts(class: &Class, inspection: &Inspection) -> Vec<Diagnostic> {
    let mut notes = Vec::new();
    for (index, entry) in class.manifest.npm.iter().enumerate().filter(|(_, entry)| !entry.runs_scripts()) {
        let folder = format!("/usr/local/lib/node_modules/{}", entry.name());
        let is_inside = |path: &String| std::path::Path::new(path).starts_with(&folder);
        let packages = inspection
            .inventory
            .packages
            .iter()
            .filter(|package| package.kind == Kind::Npm && package.has_install_script);
        for package in packages.filter(|package| package.path.as_ref().is_some_and(is_inside)) {
            let note = Diagnostic::new(
                Code::SkippedScript,
                format!("the install script of {}@{} was skipped", package.name, package.version),
            );
            let hint = format!(
                "if it is needed, write `{{ \"package\": \"{}\", \"scripts\": true }}`",
                entry.spec()
            );
            notes.push(note.at(class.locate(&format!("npm/{index}"))).hint(hint));
        }
    }
    notes
}
