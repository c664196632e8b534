use clap::CommandFactory;
use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::Cli;

/// Print shell completions
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast completions bash > ~/.local/share/bash-completion/completions/sandcast"
)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(&self, _: &Context) -> Result<Outcome> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "sandcast", &mut script);
        Ok(Outcome::document(String::from_utf8_lossy(&script).into_owned()))
    }
}
