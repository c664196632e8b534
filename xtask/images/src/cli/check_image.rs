use std::sync::atomic::Ordering;

use sandcast_core::cli::Outcome;
use sandcast_core::host::terminal;
use sandcast_core::support::{Result, units};
use serde_json::json;

use crate::build::BuildOptions;
use crate::build::examine::{Against, Examined, examine};
use crate::build::quick::{Tried, try_all};
use crate::image::Context;
use crate::inventory::text;

/// Check, build and prove each class, and show what is in it and what moved
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast check-image workstation --base bootstrap")]
pub struct CheckImage {
    /// By default, all
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
    /// Install only what was added, on top of the last build, and run the checks
    #[arg(long, conflicts_with_all = ["against", "fresh", "offline"])]
    quick: bool,
    #[command(flatten)]
    against: Against,
    #[command(flatten)]
    build: BuildOptions,
}

impl CheckImage {
    /// Builds and examines the named classes, or all of them.
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (tried, left) = if self.quick {
            try_all(context, &self.classes, &self.build)?
        } else {
            (Vec::new(), self.classes.clone())
        };
        let (images, findings) = if self.quick && left.is_empty() {
            Default::default()
        } else {
            examine(context, &left, &self.against, &self.build)?
        };
        let texts: Vec<String> = tried.iter().map(describe_try).chain(images.iter().map(describe)).collect();
        let data = if self.quick {
            json!({ "images": images, "tried": tried })
        } else {
            json!({ "images": images })
        };
        Ok(Outcome::new(&data, texts.join("\n")).with_findings(findings))
    }
}

fn describe(Examined { inspection, stand_in_base, diff, sbom, reused, audit }: &Examined) -> String {
    let contents = if terminal::VERBOSE.load(Ordering::Relaxed) {
        text::inspection(inspection)
    } else {
        text::summary(inspection)
    };
    let checks = match inspection.recipe.as_ref().map_or(0, |recipe| recipe.manifest.checks.len()) {
        _ if reused.is_some() => "not built, since its inputs are those of this release".into(),
        0 => "built, with no `checks` to run".into(),
        checks => units::count(checks, "check") + " passed",
    };
    let stand_in =
        stand_in_base.as_ref().map(|base| format!(", on the stand-in base `{base}`")).unwrap_or_default();
    let changes = diff.as_ref().map(|diff| format!("\n{}", text::diff(diff))).unwrap_or_default();
    let flaws: String = audit.iter().map(|audit| format!("\n{}", audit.text("Vulnerabilities"))).collect();
    format!("{contents}  {checks}{stand_in}\n  SBOM: {}\n{changes}{flaws}", sbom.display())
}

fn describe_try(Tried { image, added, checks, .. }: &Tried) -> String {
    let added = if added.is_empty() { "no new package or file".into() } else { added.join(", ") };
    format!(
        "{image}: the last build with {added}\n  {} passed; sizes and the budget need a full `check-image`\n",
        units::count(*checks, "check")
    )
}
