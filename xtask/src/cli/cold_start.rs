use serde_json::json;
use url::Url;

use super::outcome::Outcome;
use crate::build::{self, BuildOptions};
use crate::cold_start::sampler::{Instrument, Subject};
use crate::cold_start::{self, plot, worker};
use crate::host::{files, terminal};
use crate::inventory::Inspection;
use crate::manifest::Class;
use crate::project::budget::Gate;
use crate::project::context::{Context, ImageOptions, names_class};
use crate::project::receipt::{Receipt, Series};
use crate::project::settings::ProjectFile;
use crate::support::diagnostic::{Code, Diagnostic, Result, Verdict};
use crate::support::json;

/// Measure cold starts, and hold each class to its budget
#[derive(clap::Args)]
#[command(after_help = format!("Example: sandcast cold-start workstation --bandwidth 500Mbit\n\nA budget is any of these keys, in {}:\n{}", ProjectFile::PATH, ProjectFile::budget_example("workstation")))]
pub struct ColdStart {
    /// A word with no `/`, `:` or `@` is a class, which is built first
    #[arg(value_name = "CLASS|IMAGE", required = true)]
    subjects: Vec<String>,
    /// Compare with this image instead of each class's base
    #[arg(long, value_name = "IMAGE")]
    baseline: Option<String>,
    /// Measure a node that already holds this image; no budget applies to that
    #[arg(long, value_name = "IMAGE")]
    upgrade_from: Option<String>,
    /// Measure the Worker at this address instead, with the token in EXEC_TOKEN
    #[arg(long, conflicts_with_all = ["baseline", "upgrade_from", "bandwidth", "registry", "base"])]
    url: Option<Url>,
    #[command(flatten)]
    instrument: Instrument,
    #[command(flatten)]
    build: BuildOptions,
}

struct Candidate {
    subject: Subject,
    inspection: Inspection,
    /// For a class, also the index of its baseline.
    class: Option<(Class, usize)>,
}

impl ColdStart {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        if let Some(url) = &self.url {
            return self.measure_worker(context, url);
        }
        let mut verdict = Verdict::default();
        let (baselines, candidates) = self.prepare(context, &mut verdict)?;
        let held = self
            .upgrade_from
            .as_ref()
            .map(|name| cold_start::subject(name, &context.image(name, &ImageOptions::default())?, false));
        let held = held.transpose()?.map(|(subject, _)| subject.parcel);
        let subjects: Vec<&Subject> =
            baselines.iter().chain(candidates.iter().map(|candidate| &candidate.subject)).collect();
        let mut results = self.instrument.measure(&subjects, held.as_ref())?;
        let timed = self.instrument.describe(self.upgrade_from.as_deref());

        let (bases, rest) = results.split_at_mut(baselines.len());
        for (Candidate { inspection, class, .. }, result) in
            candidates.iter().zip(rest).filter(|_| held.is_none())
        {
            let Some((class, baseline)) = class else { continue };
            let (project, baseline) = (context.project()?, Some(&bases[*baseline]));
            let gate = Gate::new(&project.settings, class);
            result.budget_ms = gate.limit_ms(baseline);
            let mut over = gate.time(result, baseline, Some(&inspection.inventory));
            over.extend(gate.size(&inspection.inventory));
            match (over.is_empty(), gate.has_time_budget()) {
                (true, true) => terminal::progress("Passed", format!("{} is within its budget", class.name)),
                (true, false) => terminal::progress(
                    "Measured",
                    format!("{}, which has no time budget; `--help` shows how to set one", class.name),
                ),
                (false, _) => verdict.findings.extend(over),
            }
            let base = inspection.recipe.as_ref().map(|recipe| recipe.base.clone());
            let path = Receipt::path(&class.name);
            files::write(
                &project.root.join(&path),
                json::pretty(&cold_start::receipt(class, base, timed.clone(), baseline, result)),
            )?;
            terminal::progress("Wrote", format!("{path}; commit it"));
        }
        if held.is_none() {
            cold_start::remember(
                &candidates.iter().map(|candidate| &candidate.inspection).collect::<Vec<_>>(),
                &results,
            )?;
        }
        Ok(outcome(&results, &timed).with(verdict))
    }

    /// Classes on one base share one baseline.
    fn prepare(&self, context: &Context, verdict: &mut Verdict) -> Result<(Vec<Subject>, Vec<Candidate>)> {
        let open = |name: &str, is_baseline| {
            cold_start::subject(name, &context.image(name, &ImageOptions::default())?, is_baseline)
        };
        let mut baselines = Vec::from_iter(
            self.baseline.as_ref().map(|name| open(name, true)).transpose()?.map(|(subject, _)| subject),
        );
        let mut candidates = Vec::new();
        for name in &self.subjects {
            if !names_class(name) {
                let (subject, inspection) = open(name, false)?;
                candidates.push(Candidate { subject, inspection, class: None });
                continue;
            }
            let project = context.project()?;
            let class = project.class(name)?;
            let built = build::build_checked(context, &project, &class, &self.build)?;
            verdict.notes.extend(built.notes);
            let known = baselines.iter().position(|baseline: &Subject| {
                self.baseline.is_some() || baseline.series.image == built.base.name
            });
            let baseline = known.unwrap_or(baselines.len());
            if known.is_none() {
                baselines.push(cold_start::subject(&built.base.name, &built.base, true)?.0);
            }
            let (subject, inspection) = cold_start::subject(name, &built.image, false)?;
            candidates.push(Candidate { subject, inspection, class: Some((class, baseline)) });
        }
        Ok((baselines, candidates))
    }

    fn measure_worker(&self, context: &Context, url: &Url) -> Result<Outcome> {
        let [name] = &self.subjects[..] else {
            return Err(Diagnostic::new(Code::Usage, "a Worker runs one class")
                .hint("name only that class")
                .invalid());
        };
        let project = context.project()?;
        let class = project.class(name)?;
        let gate = Gate::new(&project.settings, &class);
        let result = Series {
            budget_ms: gate.limit_ms(None),
            ..worker::measure(url, self.instrument.runs, &self.instrument.command)?
        };
        let timed = format!(
            "the first command of {} fresh threads, as the Worker at {} timed it",
            self.instrument.runs,
            url.host_str().unwrap_or_default()
        );
        // Apart from the class's own receipt: nothing shows that the Worker runs this manifest.
        let path = project.context(name).join("cold-start.worker.json");
        files::write(&path, json::pretty(&cold_start::receipt(&class, None, timed.clone(), None, &result)))?;
        let findings = gate.time(&result, None, None);
        Ok(outcome(&[result], &timed).with_findings(findings))
    }
}

fn outcome(results: &[Series], timed: &str) -> Outcome {
    Outcome::new(
        &json!({ "results": results, "timed": timed }),
        format!("{}\nTimed: {timed}.\n", plot::terminal(results)),
    )
}
