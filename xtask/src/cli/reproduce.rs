use serde_json::json;

use super::outcome::Outcome;
use crate::build::{self, BuildOptions, closure};
use crate::project::check;
use crate::project::context::{Context, ImageOptions};
use crate::support::diagnostic::{Code, Diagnostic, Exit, Result, Verdict};
use crate::support::table::Table;
use crate::support::units::count;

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
        let project = context.project()?;
        let class = project.class(&self.class)?;
        Exit::Refused.unless_empty(check::check_class(&project, &class)?.findings)?;
        let published =
            self.against.as_ref().map(|name| context.image(name, &ImageOptions::default())).transpose()?;
        let build = || build::build_clean(context, &project, &class, &self.build);

        let first = build()?;
        let digest = first.clean.full(first.packer()?)?.manifest.digest;
        let other = published.map_or_else(
            || build().and_then(|second| second.clean.full(second.packer()?)?.any_image()),
            Ok,
        )?;
        let differences = if other.digest == digest { Vec::new() } else { first.clean.compare(&other)? };

        let mut verdict = Verdict { findings: Vec::new(), notes: first.notes };
        verdict.notes.extend(match class.lock {
            Some(_) => closure::steps_note(&class),
            None => Some(
                Diagnostic::new(
                    Code::OutsideLock,
                    format!(
                        "`{}` has no lock, so it reproduces only while the mirrors stand still",
                        class.name
                    ),
                )
                .hint(format!("run `sandcast lock {}`", class.name)),
            ),
        });
        let conclusion = match (differences.len(), other.digest == digest) {
            (0, true) => "reproducible: the digests are the same\n",
            (0, false) => {
                "reproducible: every file and setting is the same, though the layers are cut or compressed differently\n"
            }
            (number, _) => {
                verdict.findings.push(
                    Diagnostic::new(
                        Code::NotReproducible,
                        format!("the images differ in {}", count(number, "place")),
                    )
                    .hint("`--json` lists them all"),
                );
                ""
            }
        };
        let rows = differences
            .iter()
            .take(SHOWN_DIFFERENCES)
            .map(|difference| [difference.path.clone(), difference.what.into(), difference.cause.into()]);
        let text = format!(
            "{digest}\n{}\n{}{conclusion}",
            other.digest,
            Table::new(&["path", "differs in", "likely cause"], rows)
        );
        Ok(Outcome::new(&json!({ "reproducible": differences.is_empty(), "digests": [digest, other.digest], "differences": differences }), text).with(verdict))
    }
}
