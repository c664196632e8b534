use serde::Serialize;
use serde_json::json;

use super::outcome::Outcome;
use crate::inventory::{Inspection, Origin, Package, chains};
use crate::project::context::{Context, ImageOptions};
use crate::support::diagnostic::{Code, Diagnostic, Result};
use crate::support::document::did_you_mean;
use crate::support::text::{heading, printable};
use crate::support::units::size;

/// Show the chain from a line of the manifest to a package
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast why workstation libperl5.36")]
pub struct Why {
    /// An image, a class for its last build, or run:ID for what a run started from
    image: String,
    /// An apt, pip or npm package, or a binary
    package: String,
    #[command(flatten)]
    options: ImageOptions,
}

#[derive(Serialize)]
struct Explained<'a> {
    #[serde(flatten)]
    package: &'a Package,
    chains: Vec<Chain<'a>>,
}

#[derive(Serialize)]
struct Chain<'a> {
    entry: Option<&'a str>,
    line: Option<&'a str>,
    packages: Vec<&'a str>,
}

impl Why {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let inspection = context.inspect(&self.image, &self.options)?;
        let packages = &inspection.inventory.packages;
        let named = (0..packages.len()).filter(|index| packages[*index].is_named(&self.package));
        let explained: Vec<Explained> = named.map(|index| explain(&inspection, index)).collect();
        if explained.is_empty() {
            let hint =
                Some(did_you_mean(&self.package, packages.iter().map(|package| package.name.as_str())));
            let hint = hint
                .filter(|hint| hint.starts_with("did"))
                .unwrap_or("`sandcast inspect` lists what it has".into());
            let absent = Diagnostic::new(
                Code::NoSuchPackage,
                format!("{} has no package `{}`", self.image, self.package),
            );
            return Ok(Outcome::from(absent.hint(hint).refused()).resting_on(&inspection));
        }
        let text = explained.iter().map(text).collect();
        Ok(Outcome::new(&json!({ "image": self.image, "packages": explained }), text)
            .with_notes(inspection.inventory.findings()))
    }
}

fn explain(inspection: &Inspection, index: usize) -> Explained<'_> {
    let inventory = &inspection.inventory;
    let chains = chains(inventory, index).into_iter().map(|(cost, links)| Chain {
        entry: cost.map(|cost| cost.entry.as_str()),
        line: cost.and_then(|cost| inspection.line_of(&cost.entry)),
        packages: links.iter().map(|link| inventory.packages[*link].name.as_str()).collect(),
    });
    Explained { package: &inventory.packages[index], chains: chains.collect() }
}

fn text(Explained { package, chains }: &Explained) -> String {
    let place = package.path.as_ref().map(|path| format!(", in {path}")).unwrap_or_default();
    let title = heading(&format!(
        "{} {} {} ({}{place})",
        package.kind.name(),
        package.name,
        package.version,
        size(package.size_bytes)
    ));
    let remark = match package.origin {
        Origin::Base => "  it came with the base\n",
        _ if chains.is_empty() => "  no entry needs it: a step or the tail installed it\n",
        _ => "",
    };
    let lines = chains.iter().map(|chain| {
        format!("  {}: {}\n", chain.line.unwrap_or("asked for by name"), chain.packages.join(" -> "))
    });
    title + remark + &printable(&lines.collect::<String>())
}
