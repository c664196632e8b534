use super::outcome::Outcome;
use crate::image::Context;
use crate::run::prepared::Request;
use crate::support::Result;

/// Run a set-up command once, and print the key by which `run --prepared` starts from it
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast prepare resident --workspace . --network bridge --max-age 30m -- pnpm install"
)]
pub struct Prepare {
    #[command(flatten)]
    request: Request,
}

impl Prepare {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        self.request.prepare(context).map(|prepared| Outcome::new(&prepared, format!("{}\n", prepared.key)))
    }
}
