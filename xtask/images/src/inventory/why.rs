//! The chain from each line of the manifest to a package.

use sandcast_core::support::text::heading;
use sandcast_core::support::{Exit, Result, did_you_mean, json, printable, problem, size};
use serde::Serialize;

use super::{Inspection, Origin, Package, chains};

#[derive(Serialize)]
pub struct Explained<'a> {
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

/// Explains why each package of this name is in the image.
pub fn why<'a>(inspection: &'a Inspection, name: &str) -> Result<Vec<Explained<'a>>> {
    let packages = &inspection.inventory.packages;
    let named = (0..packages.len()).filter(|index| packages[*index].is_named(name));
    let explained: Vec<Explained> = named.map(|index| explain(inspection, index)).collect();
    if explained.is_empty() {
        let hint = did_you_mean(name, packages.iter().map(|package| package.name.as_str()));
        let hint = if hint.starts_with("did") { &hint } else { "`sandcast inspect` lists what it has" };
        let absent = problem!(NoSuchPackage, "{} has no package `{name}`", inspection.image);
        Exit::Refused.unless_empty([vec![absent.hint(hint)], inspection.inventory.findings()].concat())?;
    }
    Ok(explained)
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

/// One explanation for a terminal.
pub fn text(Explained { package, chains }: &Explained) -> String {
    let place = package.path.as_ref().map(|path| format!(", in {path}")).unwrap_or_default();
    let Package { kind, name, version, size_bytes, .. } = package;
    let title = heading(&format!("{} {name} {version} ({}{place})", json::word(kind), size(*size_bytes)));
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
