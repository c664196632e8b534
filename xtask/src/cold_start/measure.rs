//! `cold-start`: measuring classes and images side by side, and judging each class.

use sandcast_core::host::{files, terminal};
use sandcast_core::manifest::Class;
use sandcast_core::project::{Receipt, Series};
use sandcast_core::support::{Diagnostic, Result, json, usage};
use sandcast_images::build::{BuildOptions, Gate, Job};
use sandcast_images::deployment::lookup::names_class;
use sandcast_images::image::Context;
use sandcast_images::inventory::Inspection;
use serde::Serialize;
use url::Url;

use super::sampler::{Sampler, Subject};
use super::worker;

#[derive(clap::Args)]
pub struct Request {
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
    #[arg(long, conflicts_with_all = ["baseline", "upgrade_from", "bandwidth", "latency", "format", "task", "registry", "base"])]
    url: Option<Url>,
    #[command(flatten)]
    sampler: Sampler,
    #[command(flatten)]
    build: BuildOptions,
}

#[derive(Serialize)]
pub struct Measured {
    pub results: Vec<Series>,
    /// What a sample times, in words.
    pub timed: String,
    #[serde(skip)]
    pub findings: Vec<Diagnostic>,
}

struct Candidate {
    subject: Subject,
    inspection: Inspection,
    /// For a class, also the index of its baseline.
    class: Option<(Class, usize)>,
}

impl Request {
    /// Times the cold starts, and holds each class to its budget.
    pub fn measure(&self, context: &Context) -> Result<Measured> {
        if let Some(url) = &self.url {
            return self.measure_worker(context, url);
        }
        let (baselines, candidates) = self.prepare(context)?;
        let held = self
            .upgrade_from
            .as_ref()
            .map(|name| super::subject_of_image(context, name, &self.sampler))
            .transpose()?;
        let subjects: Vec<&Subject> =
            baselines.iter().chain(candidates.iter().map(|one| &one.subject)).collect();
        let results =
            self.sampler.measure(context, &subjects, held.as_ref().map(|(held, _)| &held.artifact))?;
        let timed = self.sampler.describe(self.upgrade_from.as_deref(), &results);
        let mut measured = Measured { results, timed, findings: Vec::new() };
        if held.is_none() {
            for (index, candidate) in (baselines.len()..).zip(&candidates) {
                measured.judge(context, candidate, index)?;
            }
            for candidate in &candidates {
                files::write(
                    &super::memory_of(context, &candidate.inspection)?,
                    json::compact(&measured.results),
                )?;
            }
        }
        Ok(measured)
    }

    /// Classes on one base share one baseline.
    fn prepare(&self, context: &Context) -> Result<(Vec<Subject>, Vec<Candidate>)> {
        let mut baselines = Vec::new();
        let mut candidates = Vec::new();
        if let Some(name) = &self.baseline {
            baselines.push(super::subject_of_image(context, name, &self.sampler)?.0.into_baseline());
        }
        for name in &self.subjects {
            if !names_class(name) {
                let (subject, inspection) = super::subject_of_image(context, name, &self.sampler)?;
                candidates.push(Candidate { subject, inspection, class: None });
                continue;
            }
            let project = context.project()?;
            let class = project.class(name)?;
            self.sampler.format_of(&project, &class)?;
            let job = Job { context, project: &project, class: &class, options: &self.build };
            let built = job.tagged()?;
            let (subject, inspection, base) = super::subjects_of_class(job, name, &built, &self.sampler)?;
            let known = baselines.iter().position(|known| {
                self.baseline.is_some()
                    || (&known.series.image, known.series.format) == (&base.series.image, base.series.format)
            });
            let baseline = known.unwrap_or(baselines.len());
            candidates.push(Candidate { subject, inspection, class: Some((class, baseline)) });
            if known.is_none() {
                baselines.push(base);
            }
        }
        Ok((baselines, candidates))
    }

    fn measure_worker(&self, context: &Context, url: &Url) -> Result<Measured> {
        let [name] = &self.subjects[..] else {
            return Err(usage("a Worker runs one class", "name only that class"));
        };
        let (project, Sampler { runs, command, .. }) = (context.project()?, &self.sampler);
        let class = project.class(name)?;
        let gate = Gate::new(&project.settings, &class);
        let result = Series { budget_ms: gate.limit_ms(None), ..worker::measure(url, *runs, command)? };
        let timed = format!(
            "the first command of {runs} fresh threads, as the Worker at {} timed it",
            url.host_str().unwrap_or_default()
        );
        let receipt = super::receipt(&context.engine, &class, None, &timed, None, &result)?;
        // Apart from the class's own receipt: nothing shows that the Worker runs this manifest.
        files::write(&project.context(name).join("cold-start.worker.json"), json::pretty(&receipt))?;
        Ok(Measured { findings: gate.time(&result, None, None), results: vec![result], timed })
    }
}

impl Measured {
    /// Holds a class's result to its budget, and writes its receipt.
    fn judge(&mut self, context: &Context, candidate: &Candidate, index: usize) -> Result<()> {
        let Candidate { inspection, class: Some((class, baseline)), .. } = candidate else { return Ok(()) };
        let project = context.project()?;
        let name = &class.name;
        if self.results[index].format != project.settings.budget(name).format {
            terminal::progress(
                "Measured",
                format!(
                    "{name} in a format that its budget does not name, so there is no verdict and no receipt"
                ),
            );
            return Ok(());
        }
        let gate = Gate::new(&project.settings, class);
        self.results[index].budget_ms = gate.limit_ms(self.results.get(*baseline));
        let result = &self.results[index];
        let baseline = self.results.get(*baseline);
        let mut over = gate.time(result, baseline, Some(&inspection.inventory));
        over.extend(gate.size(&inspection.inventory));
        match (over.is_empty(), gate.has_time_budget()) {
            (true, true) => terminal::progress("Passed", format!("{name} is within its budget")),
            (true, false) => terminal::progress(
                "Measured",
                format!("{name}, which has no time budget; `--help` shows how to set one"),
            ),
            (false, _) => self.findings.extend(over),
        }
        let receipt =
            super::receipt(&context.engine, class, Some(inspection), &self.timed, baseline, result)?;
        let path = Receipt::path(name, &class.manifest, &inspection.platform);
        files::write(&project.root.join(&path), json::pretty(&receipt))?;
        terminal::progress("Wrote", format!("{path}; commit it"));
        Ok(())
    }
}
