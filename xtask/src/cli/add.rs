use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use crate::authoring::Editable;
use crate::authoring::add::Addition;

/// Add an entry, look up its version or checksum, and render again
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast add sandbox npm pnpm",
    override_usage = "sandcast add <CLASS|FILE> <KIND> <WHAT>...",
    subcommand_value_name = "KIND",
    subcommand_help_heading = "Kinds"
)]
pub struct Add {
    /// A class, or an overlay or a group by its path, which ends in .json or .toml
    #[arg(value_name = "CLASS|FILE")]
    target: String,
    #[command(subcommand)]
    entry: Addition,
}

impl Add {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let mut file = Editable::open(context, &self.target)?;
        let changes = self.entry.apply(context, &mut file)?;
        file.save(changes).map(Outcome::from)
    }
}
