use sandcast_core::cli::Outcome;
use sandcast_core::project::Series;
use sandcast_core::support::text::wrote;
use sandcast_core::support::{Result, Table, units};
use sandcast_images::image::Context;
use serde_json::json;

use crate::cold_start::fit::{Request, Trial, candidates};
use crate::cold_start::plot;

/// Admit groups to a class, in order of priority, as far as its budget allows
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast fit workstation toolchain browser --write")]
pub struct Fit {
    #[command(flatten)]
    request: Request,
}

impl Fit {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (trials, written) = self.request.fit(context)?;
        let [admitted, rejected] = [true, false].map(|fits| candidates(&trials, fits));
        let data =
            json!({ "admitted": admitted, "rejected": rejected, "candidates": trials, "written": written });
        Ok(Outcome::new(&data, text(&trials) + &wrote(&written)))
    }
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
