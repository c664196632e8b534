//! Admitting groups to a class, one trial build at a time, as far as its budget allows.

use std::sync::Arc;

use sandcast_core::manifest::edit::edit;
use sandcast_core::manifest::{Edit, Role, load};
use sandcast_core::project::settings::Budget;
use sandcast_core::project::{OnDisk, Project, ProjectFile, Receipt, Series, check};
use sandcast_core::support::generated::header;
use sandcast_core::support::{Generated, Result, Source, diagnostic, document, json, problem, usage};
use sandcast_images::build::{BuildOptions, Gate, Job};
use sandcast_images::image::Context;
use serde::Serialize;
use serde_json::json;

use super::sampler::Sampler;

#[derive(clap::Args)]
pub struct Request {
    /// The class to build
    class: String,
    /// A group's path, or its name in manifests/groups; the most wanted first
    #[arg(value_name = "CANDIDATE", required = true)]
    candidates: Vec<String>,
    /// Include what fits in the manifest, and write the rest as deploy/CLASS/overlay.json
    #[arg(long)]
    write: bool,
    /// Replace an overlay or a Dockerfile that sandcast did not write
    #[arg(long, requires = "write")]
    force: bool,
    #[command(flatten)]
    sampler: Sampler,
    #[command(flatten)]
    build: BuildOptions,
}

/// The class with what has been admitted so far, and one candidate more.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trial {
    pub candidate: String,
    pub fits: bool,
    pub size_bytes: u64,
    /// Only what passes the size is timed.
    pub result: Option<Series>,
    pub reasons: Vec<String>,
    #[serde(skip)]
    pub receipt: Option<Receipt>,
    #[serde(skip)]
    receipt_path: String,
}

impl Request {
    /// Tries each group in turn, and admits those that fit the budget. Also gives the files that it wrote.
    pub fn fit(&self, context: &Context) -> Result<(Vec<Trial>, Vec<String>)> {
        let project = context.project()?;
        let class = &self.class;
        let mut source = project.root.read(project.manifest_path(class)?)?;
        if project.settings.budget(class) == Budget::default() {
            let hint =
                format!("give it one in {}:\n{}", ProjectFile::PATH, ProjectFile::budget_example(class));
            return Err(usage(format!("`{class}` has no budget to fit"), hint));
        }
        if self.sampler.format_of(&project, &project.load(class, &source)?)?
            != project.settings.budget(class).format
        {
            return Err(usage(
                "`--format` is not the one that the budget is for",
                "name it in the budget, as `format = \"soci\"`",
            ));
        }
        let groups =
            diagnostic::all(self.candidates.iter().map(|candidate| locate(context, &project, candidate)))?;
        // Every candidate is validated before the first, slow, build.
        diagnostic::all(groups.iter().map(|group| project.load(class, &self.including(&source, group)?)))?;

        let mut trials = Vec::new();
        for group in groups {
            let extended = self.including(&source, &group)?;
            let class = &project.load(class, &extended)?;
            let trial =
                self.try_out(Job { context, project: &project, class, options: &self.build }, group)?;
            source = if trial.fits { extended } else { source };
            trials.push(trial);
        }
        let written =
            if self.write { self.write_out(context, &project, &source, &trials)? } else { Vec::new() };
        Ok((trials, written))
    }

    fn including(&self, source: &Arc<Source>, group: &str) -> Result<Arc<Source>> {
        let tree = document::parse(source, &mut Vec::new())?;
        if tree
            .get("include")
            .is_some_and(|list| list.items().iter().any(|item| item.as_str() == Some(group)))
        {
            let hint = "take it out, to let `fit` decide";
            return Err(usage(format!("`{}` includes {group} already", self.class), hint));
        }
        edit(source, "include", &Edit::Append(group.into()))
    }

    fn try_out(&self, job @ Job { context, project, class, .. }: Job, candidate: String) -> Result<Trial> {
        let gate = Gate::new(&project.settings, class);
        let built = job.image(None)?;
        let inspection = built.inspect(context, &class.name)?;
        let mut findings = Vec::from_iter(gate.size(&inspection.inventory));
        let mut result = None;
        let mut receipt = None;
        if findings.is_empty() && gate.has_time_budget() {
            let (subject, _, base) =
                super::subjects_of_class(job, &format!("+ {candidate}"), &built, &self.sampler)?;
            let results = self.sampler.measure(context, &[&base, &subject], None)?;
            let baseline = results.first();
            let method = self.sampler.describe(None, &results);
            let series = Series { budget_ms: gate.limit_ms(baseline), ..results[1].clone() };
            findings = gate.time(&series, baseline, Some(&inspection.inventory));
            let whole = Series { image: class.name.clone(), ..series.clone() };
            receipt =
                Some(super::receipt(&context.engine, class, Some(&inspection), &method, baseline, &whole)?);
            result = Some(series);
        }
        let reasons: Vec<String> = findings.into_iter().map(|finding| finding.message).collect();
        let size_bytes = inspection.inventory.size_bytes;
        let receipt_path = Receipt::path(&class.name, &class.manifest, &inspection.platform);
        Ok(Trial { candidate, fits: reasons.is_empty(), size_bytes, result, reasons, receipt, receipt_path })
    }

    fn write_out(
        &self,
        context: &Context,
        project: &Project,
        source: &Arc<Source>,
        trials: &[Trial],
    ) -> Result<Vec<String>> {
        let class = &self.class;
        let path = format!("deploy/{}/overlay.json", self.class);
        let mut generated = check::generated_with_descendants(project, &project.load(class, source)?)?;
        let rejected = candidates(trials, false);
        if !rejected.is_empty() {
            // The entries themselves, since an operator has no checkout to include them from.
            let listing = Source::new("manifests/overlay.json", &json!({ "include": rejected }).to_string());
            let around =
                OnDisk { root: &project.root, context: project.context(class), edited: None, family: None };
            let (overlay, _) = load::load(class, Role::Overlay, &listing, &around)?;
            let remake = format!("fit {class} {} --write", rejected.join(" "));
            let text =
                header("//", "the groups that did not fit", &remake) + &json::pretty(&overlay.manifest);
            generated.push(Generated { path, text, remake });
        } else if project.root.is_generated(&path)? {
            let note = problem!(Orphan, "{path} is from an earlier fit");
            context.note(note.hint("delete it, if the class now has all that it holds"));
        }
        let mut own = Vec::new();
        if let Some(last_admitted) = trials.iter().rfind(|trial| trial.fits) {
            own.push((source.name.clone(), source.as_saved()));
            own.extend(
                last_admitted
                    .receipt
                    .iter()
                    .map(|receipt| (last_admitted.receipt_path.clone(), json::pretty(receipt))),
            );
        }
        project.root.write(&generated, &own, self.force)
    }
}

/// The groups that fit, or those that do not.
pub fn candidates(trials: &[Trial], fits: bool) -> Vec<&str> {
    trials.iter().filter(|trial| trial.fits == fits).map(|trial| trial.candidate.as_str()).collect()
}

/// The path by which a manifest includes the candidate.
fn locate(context: &Context, project: &Project, candidate: &str) -> Result<String> {
    let manifests = project.root.join("manifests");
    let in_groups = document::ENDINGS.map(|ending| manifests.join(format!("groups/{candidate}.{ending}")));
    let places = [&context.cwd.0, &project.root.0, &manifests, &manifests.join("groups")]
        .map(|folder| folder.join(candidate));
    let found =
        places.iter().chain(&in_groups).find(|path| path.is_file()).map(|path| project.root.show(path));
    let Some(path) = found.filter(|path| !path.starts_with('/')) else {
        let problem = problem!(Unreadable, "the project has no group `{candidate}`");
        return Err(problem.hint("put it in manifests/groups").invalid());
    };
    Ok(path.strip_prefix("manifests/").map_or(format!("../{path}"), str::to_owned))
}
