use clap::builder::PossibleValuesParser;
use sandcast_core::cli::Outcome;
use sandcast_core::manifest::Kind;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use crate::authoring::Editable;

/// Remove entries, and render again
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast remove sandbox apt ripgrep")]
pub struct Remove {
    /// A class, or an overlay or a group by its path, which ends in .json or .toml
    #[arg(value_name = "CLASS|FILE")]
    target: String,
    #[arg(value_parser = PossibleValuesParser::new(lists().map(|(noun, _)| noun)))]
    kind: String,
    /// Without versions; for a file or a copy, its path
    #[arg(value_name = "NAME", required = true)]
    names: Vec<String>,
}

impl Remove {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let key: String = lists().filter(|(noun, _)| *noun == self.kind).map(|(_, key)| key).collect();
        Editable::open(context, &self.target)?.remove(&key, &self.names).map(Outcome::from)
    }
}

/// Pairs the noun of each list with its key in a manifest.
fn lists() -> impl Iterator<Item = (&'static str, String)> {
    let kinds = Kind::ALL.iter().filter_map(|kind| Some((kind.definition().noun?, kind.key())));
    kinds.chain([("include", "include".to_owned())])
}
