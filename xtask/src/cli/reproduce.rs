use sandcast_core::cli::Outcome;
use sandcast_core::support::{Result, Table, count, problem};
use sandcast_images::build::BuildOptions;
use sandcast_images::build::reproduce::{Comparison, reproduce};
use sandcast_images::image::Context;

const SHOWN_DIFFERENCES: usize = 40;

/// Build a class twice with no cache, and say whether the bytes are the same
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast reproduce sandbox --against ghcr.io/acme/acme-sandbox:1.13.0")]
pub struct Reproduce {
    /// The class to build
    class: String,
    /// Build once, and compare with this published image
    #[arg(long, value_name = "IMAGE")]
    against: Option<String>,
    #[command(flatten)]
    build: BuildOptions,
}

impl Reproduce {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let comparison = reproduce(context, &self.class, self.against.as_deref(), &self.build)?;
        let Comparison { reproducible, digests: [first, second], differences } = &comparison;
        let conclusion = match (reproducible, first == second) {
            (true, true) => "reproducible: the digests are the same\n",
            (true, false) => {
                "reproducible: every file and setting is the same, though the layers are cut or compressed differently\n"
            }
            (false, _) => "",
        };
        let rows = differences
            .iter()
            .take(SHOWN_DIFFERENCES)
            .map(|one| [one.path.clone(), one.what.into(), one.cause.into()]);
        let text = format!(
            "{first}\n{second}\n{}{conclusion}",
            Table::new(&["path", "differs in", "likely cause"], rows)
        );
        let problem = problem!(NotReproducible, "the images differ in {}", count(differences.len(), "place"));
        let findings = if *reproducible { Vec::new() } else { vec![problem.hint("`--json` lists them all")] };
        Ok(Outcome::new(&comparison, text).with_findings(findings))
    }
}
