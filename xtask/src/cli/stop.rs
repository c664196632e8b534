use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::flags::OwnerFlag;

/// End a run: TERM, and after ten seconds KILL. Its changes are kept. A sandbox is paused
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast stop fix-42")]
pub struct Stop {
    /// The run's id, or the sandbox's name
    id: String,
    #[command(flatten)]
    owner: OwnerFlag,
}

impl Stop {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let sandboxes = self.owner.sandboxes(context)?;
        let service = &sandboxes.service;
        let run = service.store.get(&self.id)?.id;
        if sandboxes.is_named(&run)? {
            let findings = sandboxes.turn(&run)?.pause()?;
            return Ok(
                Outcome::new(&service.store.get(&run)?, format!("{run} is paused\n")).with_findings(findings)
            );
        }
        service.stop(&run)?;
        Ok(Outcome::new(&service.store.get(&run)?, format!("{run} has ended\n")))
    }
}
