use sandcast_core::cli::Outcome;
use sandcast_core::project::ProjectFile;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use crate::cold_start::measure::Request;
use crate::cold_start::plot;

/// Measure cold starts, and hold each class to its budget
#[derive(clap::Args)]
#[command(after_help = format!("Example: sandcast cold-start workstation --bandwidth 500Mbit\n\nA budget is any of these keys, in {}:\n{}", ProjectFile::PATH, ProjectFile::budget_example("workstation")))]
pub struct ColdStart {
    #[command(flatten)]
    request: Request,
}

impl ColdStart {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let measured = self.request.measure(context)?;
        let text = format!("{}\nTimed: {}.\n", plot::terminal(&measured.results), measured.timed);
        Ok(Outcome::new(&measured, text).with_findings(measured.findings))
    }
}
