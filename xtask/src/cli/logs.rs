use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::flags;
use crate::run::observe::{self, Format, Until};

/// Print the output of a run or a sandbox, going on or ended
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast logs fix-42 --follow")]
pub struct Logs {
    #[command(flatten)]
    flags: Flags,
    /// Print the recording of a sandbox's terminal, with its times
    #[arg(long)]
    asciicast: bool,
    /// Which terminal, counting from 1; by default, that of the sandbox's command
    #[arg(long, value_name = "N", requires = "asciicast")]
    terminal: Option<u32>,
}

/// Print a run's commands, connections and saves, always as JSON Lines
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast events fix-42 --follow")]
pub struct Events {
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
struct Flags {
    /// The run's id, or the sandbox's name
    id: String,
    /// Go on printing until the run ends
    #[arg(long, short)]
    follow: bool,
}

impl Flags {
    fn until(&self) -> Until {
        if self.follow { Until::End } else { Until::Now }
    }
}

impl Logs {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let format = if self.asciicast { Format::Asciicast(self.terminal) } else { Format::Plain };
        observe::logs(
            &flags::sandboxes(context)?,
            &self.flags.id,
            format,
            self.flags.until(),
            &mut std::io::stdout(),
        )?;
        Ok(Outcome::document(String::new()))
    }
}

impl Events {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        observe::events(
            &flags::sandboxes(context)?,
            &self.flags.id,
            self.flags.until(),
            &mut std::io::stdout(),
        )?;
        Ok(Outcome::document(String::new()))
    }
}
