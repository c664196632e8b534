use super::outcome::Outcome;
use crate::image::Context;
use crate::run::replay::Request;
use crate::support::Result;

/// Boot the exact image of a past run, under its recorded conditions
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast replay 3f9c2a61d0be --shell")]
pub struct Replay {
    #[command(flatten)]
    request: Request,
}

impl Replay {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Ok(Outcome::of_run(self.request.replay(context)))
    }
}
