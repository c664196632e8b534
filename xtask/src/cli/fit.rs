use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::outcome::Outcome;
use crate::build::{self, BuildOptions};
use crate::cold_start::sampler::{Instrument, Subject};
use crate::cold_start::{self, plot};
use crate::host::home::Home;
use crate::manifest::Class;
use crate::manifest::edit::{Edit, edit};
use crate::manifest::load::{self, Role};
use crate::project::budget::Gate;
use crate::project::context::Context;
use crate::project::receipt::{Receipt, Series};
use crate::project::settings::{Budget, ProjectFile};
use crate::project::{OnDisk, Project, check};
use crate::support::diagnostic::{self, Code, Diagnostic, Result};
use crate::support::generated::{Generated, header};
use crate::support::source::Source;
use crate::support::table::Table;
use crate::support::text::wrote;
use crate::support::{document, json, units};

/// Admit groups to a class, in order of priority, as far as its budget allows
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast fit workstation toolchain browser --write")]
pub struct Fit {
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
    instrument: Instrument,
    #[command(flatten)]
    build: BuildOptions,
}

/// The class with what has been admitted so far, and one candidate more.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Trial {
    candidate: String,
    fits: bool,
    size_bytes: u64,
    /// Only what passes the size is timed.
    result: Option<Series>,
    reasons: Vec<String>,
    #[serde(skip)]
    receipt: Option<Receipt>,
}

impl Fit {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let project = context.project()?;
        let mut source = project.root.read(project.manifest_path(&self.class)?)?;
        if project.settings.budget(&self.class) == Budget::default() {
            let hint = format!(
                "give it one in {}:\n{}",
                ProjectFile::PATH,
                ProjectFile::budget_example(&self.class)
            );
            return Err(Diagnostic::new(Code::Usage, format!("`{}` has no budget to fit", self.class))
                .hint(hint)
                .invalid());
        }
        let groups =
            diagnostic::all(self.candidates.iter().map(|candidate| locate(context, &project, candidate)))?;
        // Every candidate is validated before the first, slow, build.
        diagnostic::all(groups.iter().map(|group| project.load(&self.class, &including(&source, group)?)))?;

        let (mut trials, mut baseline, mut notes) = (Vec::new(), None, Vec::new());
        for group in groups {
            let extended = including(&source, &group)?;
            if Arc::ptr_eq(&extended, &source) {
                return Err(Diagnostic::new(
                    Code::Usage,
                    format!("`{}` includes {group} already", self.class),
                )
                .hint("take it out, to let `fit` decide")
                .invalid());
            }
            let trial = self.try_out(
                context,
                &project,
                &project.load(&self.class, &extended)?,
                group,
                &mut baseline,
                &mut notes,
            )?;
            source = if trial.fits { extended } else { source };
            trials.push(trial);
        }
        let written = if self.write { self.write_out(&project, &source, &trials)? } else { Vec::new() };
        let [admitted, rejected] = [true, false].map(|fits| {
            trials.iter().filter(|trial| trial.fits == fits).map(|trial| &trial.candidate).collect::<Vec<_>>()
        });
        if self.write && rejected.is_empty() && project.root.is_generated(&self.overlay_path()) {
            let note =
                Diagnostic::new(Code::Orphan, format!("{} is from an earlier fit", self.overlay_path()));
            notes.push(note.hint("delete it, if the class now has all that it holds"));
        }
        let data =
            json!({ "admitted": admitted, "rejected": rejected, "candidates": trials, "written": written });
        let text = text(&trials) + &wrote(&written);
        Ok(Outcome::new(&data, text).with_notes(notes))
    }

    fn try_out(
        &self,
        context: &Context,
        project: &Project,
        class: &Class,
        candidate: String,
        baseline: &mut Option<Subject>,
        notes: &mut Vec<Diagnostic>,
    ) -> Result<Trial> {
        let gate = Gate::new(&project.settings, class);
        let built = build::build(context, project, class, &self.build)?;
        *notes = built.notes;
        let inspection = built.image.inspect(&Home::find()?)?;
        let (mut findings, mut result, mut receipt) =
            (Vec::from_iter(gate.size(&inspection.inventory)), None, None);
        if findings.is_empty() && gate.has_time_budget() {
            let base = match baseline {
                Some(base) => base,
                None => baseline.insert(cold_start::subject(&built.base.name, &built.base, true)?.0),
            };
            let (subject, _) = cold_start::subject(&format!("+ {candidate}"), &built.image, false)?;
            let results = self.instrument.measure(&[base, &subject], None)?;
            let series = Series { budget_ms: gate.limit_ms(results.first()), ..results[1].clone() };
            findings = gate.time(&series, results.first(), Some(&inspection.inventory));
            let (base, whole) = (
                inspection.recipe.as_ref().map(|recipe| recipe.base.clone()),
                Series { image: class.name.clone(), ..series.clone() },
            );
            (receipt, result) = (
                Some(cold_start::receipt(
                    class,
                    base,
                    self.instrument.describe(None),
                    results.first(),
                    &whole,
                )),
                Some(series),
            );
        }
        let reasons: Vec<String> = findings.into_iter().map(|finding| finding.message).collect();
        Ok(Trial {
            candidate,
            fits: reasons.is_empty(),
            size_bytes: inspection.inventory.size_bytes,
            result,
            reasons,
            receipt,
        })
    }

    fn overlay_path(&self) -> String {
        format!("deploy/{}/overlay.json", self.class)
    }

    fn write_out(&self, project: &Project, source: &Arc<Source>, trials: &[Trial]) -> Result<Vec<String>> {
        let mut generated = check::generated(&project.load(&self.class, source)?)?;
        let rejected: Vec<&str> =
            trials.iter().filter(|trial| !trial.fits).map(|trial| trial.candidate.as_str()).collect();
        if !rejected.is_empty() {
            // The entries themselves, since an operator has no checkout to include them from.
            let listing = Source::new("manifests/overlay.json", &json!({ "include": rejected }).to_string());
            let around = OnDisk { root: &project.root, context: project.context(&self.class), edited: None };
            let (overlay, _) = load::load(&self.class, Role::Overlay, &listing, &around)?;
            let remake = format!("fit {} {} --write", self.class, rejected.join(" "));
            let text =
                header("//", "the groups that did not fit", &remake) + &json::pretty(&overlay.manifest);
            generated.push(Generated { path: self.overlay_path(), text, remake });
        }
        let last_admitted = trials.iter().rfind(|trial| trial.fits);
        let mut own = Vec::from_iter(last_admitted.map(|_| (source.name.clone(), source.as_saved())));
        own.extend(
            last_admitted
                .and_then(|trial| trial.receipt.as_ref())
                .map(|receipt| (Receipt::path(&self.class), json::pretty(receipt))),
        );
        project.root.write(&generated, &own, self.force)
    }
}

/// The path by which a manifest includes the candidate.
fn locate(context: &Context, project: &Project, candidate: &str) -> Result<String> {
    let manifests = project.root.join("manifests");
    let in_groups = document::ENDINGS.map(|ending| manifests.join(format!("groups/{candidate}.{ending}")));
    let places = [&context.folder.0, &project.root.0, &manifests, &manifests.join("groups")]
        .map(|folder| folder.join(candidate));
    let found = places
        .iter()
        .chain(&in_groups)
        .find(|path| path.is_file())
        .map(|path| project.root.show(path))
        .filter(|path| !path.starts_with('/'));
    found.map(|path| path.strip_prefix("manifests/").map_or(format!("../{path}"), str::to_owned)).ok_or_else(
        || {
            Diagnostic::new(Code::Unreadable, format!("the project has no group `{candidate}`"))
                .hint("put it in manifests/groups")
                .invalid()
        },
    )
}

/// The same source, if it includes the group already.
fn including(source: &Arc<Source>, group: &str) -> Result<Arc<Source>> {
    let tree = document::parse(source, &mut Vec::new())?;
    let is_included =
        tree.get("include").is_some_and(|list| list.items().iter().any(|item| item.as_str() == Some(group)));
    if is_included { Ok(source.clone()) } else { edit(source, "include", &Edit::Append(group.into())) }
}

fn text(trials: &[Trial]) -> String {
    let rows = trials.iter().map(|trial| {
        let verdict = if trial.fits {
            "fits".to_owned()
        } else {
            format!("does not fit: {}", trial.reasons.join("; "))
        };
        [trial.candidate.clone(), units::size(trial.size_bytes), verdict]
    });
    let receipts = || trials.iter().filter_map(|trial| trial.receipt.as_ref());
    let baseline = receipts().find_map(|receipt| receipt.baseline.clone());
    let timed: Vec<Series> =
        baseline.into_iter().chain(trials.iter().filter_map(|trial| trial.result.clone())).collect();
    let plot = if timed.is_empty() { String::new() } else { plot::terminal(&timed) + "\n" };
    format!("{plot}{}", Table::new(&["candidate", ">size with it", "verdict"], rows))
}
