use super::outcome::Outcome;
use crate::image::Context;
use crate::run::start::Request;
use crate::support::Result;

/// Run one command in a fresh container, and keep a record of it
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast run sandbox --workspace . --task fix-42 --save -- make test")]
pub struct Run {
    #[command(flatten)]
    request: Request,
}

impl Run {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Ok(Outcome::of_run(self.request.run(context)))
    }
}
