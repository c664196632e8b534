//! What is in an image, and what changed, as tables.

use super::diff::{Change, Diff};
use super::{Inspection, Origin, Package};
use crate::support::table::markdown_text;
use crate::support::text::heading;
use crate::support::units::size_change;
use crate::support::{Table, count, json, printable, size};

/// The long list comes first, so that a terminal is left showing the totals.
pub fn inspection(inspection: &Inspection) -> String {
    let inventory = &inspection.inventory;
    let packages = inventory.packages.iter().map(|package| {
        let shipper = package.shipped_by.as_ref().map(|name| format!(", in apt {name}")).unwrap_or_default();
        let origin = format!("{}{shipper}", json::word(&package.origin));
        let Package { kind, name, version, arch, size_bytes, .. } = package.clone();
        [json::word(&kind), name, version, arch, size(size_bytes), origin]
    });
    let layers = inventory.layers.iter().map(|layer| {
        let whose = if layer.is_base { "base" } else { "" };
        [layer.diff_id.short().into(), size(layer.size_bytes), layer.files.to_string(), whose.into()]
    });
    let sections = [
        ("Packages", Table::new(&["kind", "name", "version", "arch", ">size", "origin"], packages)),
        ("Layers", Table::new(&["layer", ">size", ">files", ""], layers)),
        ("Cost of each entry", costs(inspection, false)),
    ];
    let sections = sections
        .iter()
        .map(|(title, table)| (title, table.to_string()))
        .filter(|(_, table)| !table.is_empty());
    sections.map(|(title, table)| format!("{}{table}\n", heading(title))).collect::<String>()
        + &heading(&inspection.image)
        + &totals(inspection, "  ")
}

/// What `check-image` shows: the entries with what they cost, and the totals.
pub fn summary(inspection: &Inspection) -> String {
    format!("{}{}{}", heading(&inspection.image), costs(inspection, true), totals(inspection, "  "))
}

pub fn diff(diff: &Diff) -> String {
    format!("{}{}  {}\n", heading(&format!("Changes since {}", diff.from)), changes(diff), diff_totals(diff))
}

/// For a GitHub job summary.
pub fn markdown(inspection: &Inspection, diff: Option<&Diff>) -> String {
    let title = markdown_text(inspection.class.as_ref().unwrap_or(&inspection.image));
    let mut text = format!("## {title}\n\n{}\n", totals(inspection, "- "));
    if let Some(diff) = diff {
        text += &format!("### Changes since {}\n\n{}\n\n", markdown_text(&diff.from), diff_totals(diff));
        text += &diff.changes().next().map(|_| changes(diff).markdown() + "\n").unwrap_or_default();
    }
    text + &format!("### Cost of each entry\n\n{}\n", costs(inspection, true).markdown())
}

fn totals(inspection: &Inspection, bullet: &str) -> String {
    let inventory = &inspection.inventory;
    let of = |origin| inventory.packages.iter().filter(|package| package.origin == origin).count();
    let (base, layers) = (size(inventory.base_bytes()), count(inventory.layers.len(), "layer"));
    let [declared, needed, inherited] = [Origin::Declared, Origin::Dependency, Origin::Base].map(of);
    let (packages, unowned) = (count(inventory.packages.len(), "package"), size(inventory.unowned_bytes));
    let lines = [
        format!("{} in {layers}, of which {base} is the base", size(inventory.size_bytes)),
        format!("{packages}: {declared} declared, {needed} pulled in, {inherited} from the base"),
        format!("{unowned} owned by no package, {} wasted under later layers", size(inventory.wasted_bytes)),
        format!("{}, {}", printable(&inspection.platform), inspection.digest),
    ];
    lines.iter().map(|line| format!("{bullet}{line}\n")).collect()
}

fn costs(inspection: &Inspection, with_versions: bool) -> Table {
    let inventory = &inspection.inventory;
    let rows = inventory.entries_by_cost().into_iter().map(|cost| {
        let version = match cost.packages.first() {
            Some(index) if with_versions => inventory.packages[*index].version.clone(),
            _ => String::new(),
        };
        let line = inspection.line_of(&cost.entry).unwrap_or_default().into();
        [cost.entry.clone(), version, size(cost.own_bytes), size(cost.shared_bytes), line]
    });
    Table::new(&["entry", "version", ">its own", ">shared", "line"], rows)
}

fn changes(diff: &Diff) -> Table {
    let rows = diff.changes().map(|(what, change)| {
        let Change { kind, name, arch, origin, size_delta_bytes, .. } = change.clone();
        let (kind, origin) = (json::word(&kind), json::word(&origin));
        [what.into(), kind, name, change.versions(), arch, size_change(size_delta_bytes), origin]
    });
    Table::new(&["change", "kind", "name", "version", "arch", ">size", "origin"], rows)
}

pub fn diff_totals(diff: &Diff) -> String {
    let [added, removed, changed] = [&diff.added, &diff.removed, &diff.changed].map(Vec::len);
    let ([from, to], change) =
        ([diff.from_size_bytes, diff.to_size_bytes].map(size), size_change(diff.size_delta_bytes));
    format!("{added} added, {removed} removed, {changed} changed; {from} to {to} ({change})")
}
