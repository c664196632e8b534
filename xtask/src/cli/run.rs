use super::outcome::Outcome;
use crate::image::Context;
use crate::run::start::Request;
use crate::support::Result;

/// Run one command in a fresh container, and keep a record of it
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast run sandbox --workspace . --branch fix --secret API_KEY@api.example.com -- agent"
)]
pub struct Run {
    #[command(flatten)]
    request: Request,
}

impl Run {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Ok(match self.request.run(context) {
            Ok(record) if self.request.detaches() => Outcome::new(&record, format!("{}\n", record.id)),
            ran => Outcome::of_run(ran),
        })
    }
}
