//! What is in an image, and what changed, as tables.

use sandcast_core::support::table::markdown_text;
use sandcast_core::support::text::heading;
use sandcast_core::support::units::{shortened, size_change};
use sandcast_core::support::{Table, count, json, printable, size};

use super::diff::{Change, Diff, FileChange, Risk, Setting};
use super::{Inspection, Origin, Package};

const OWN_HEADINGS: [&str; 4] = ["risk", "change", "setting or file", ""];
/// How many changed settings and files are shown, and how many if all of them are risky.
const USUAL_ROWS: usize = 12;
const MAX_ROWS: usize = 100;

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

/// A diff for a terminal.
pub fn diff(diff: &Diff) -> String {
    let tables = [Table::new(&OWN_HEADINGS, own_changes(diff)), changes(diff)].map(|table| table.to_string());
    let tables = Vec::from_iter(tables.into_iter().filter(|table| !table.is_empty())).join("\n");
    format!("{}{tables}  {}\n", heading(&format!("Changes since {}", diff.from)), diff_totals(diff))
}

/// An inspection and its diff for a GitHub job summary.
pub fn markdown(inspection: &Inspection, diff: Option<&Diff>) -> String {
    let title = markdown_text(inspection.class.as_ref().unwrap_or(&inspection.image));
    if let Some(diff) = diff
        && diff.is_empty()
    {
        return format!("## {title}\n\nNothing has changed since {}.\n\n", markdown_text(&diff.from));
    }
    let mut text = format!("## {title}\n\n{}\n", totals(inspection, "- "));
    if let Some(diff) = diff {
        text += &format!("### Changes since {}\n\n{}\n\n", markdown_text(&diff.from), diff_totals(diff));
        let own = own_changes(diff);
        if !own.is_empty() {
            text += &(Table::new(&OWN_HEADINGS, own).markdown() + "\n");
        }
        text += &diff.changes().next().map(|_| changes(diff).markdown() + "\n").unwrap_or_default();
    }
    text + &format!("### Cost of each entry\n\n{}\n", costs(inspection, true).markdown())
}

fn totals(inspection: &Inspection, bullet: &str) -> String {
    let inventory = &inspection.inventory;
    let of = |origin| inventory.packages.iter().filter(|package| package.origin == origin).count();
    let base = size(inventory.base_bytes());
    let layers = count(inventory.layers.len(), "layer");
    let [declared, needed, inherited] = [Origin::Declared, Origin::Dependency, Origin::Base].map(of);
    let packages = count(inventory.packages.len(), "package");
    let unowned = size(inventory.unowned_bytes);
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
        let kind = json::word(&kind);
        let origin = json::word(&origin);
        [what.into(), kind, name, change.versions(), arch, size_change(size_delta_bytes), origin]
    });
    Table::new(&["change", "kind", "name", "version", "arch", ">size", "origin"], rows)
}

pub fn diff_totals(diff: &Diff) -> String {
    let [added, removed, changed] = [&diff.added, &diff.removed, &diff.changed].map(Vec::len);
    let ([from, to], change) =
        ([diff.from_size_bytes, diff.to_size_bytes].map(size), size_change(diff.size_delta_bytes));
    let own = match diff.settings.as_ref().zip(diff.files.as_ref()) {
        Some((settings, files)) if settings.is_empty() && files.is_empty() => String::new(),
        Some((settings, files)) => {
            format!("; also {} and {}", count(settings.len(), "setting"), count(files.len(), "file"))
        }
        None => "; settings and files were not compared".to_owned(),
    };
    let risky = match diff.high_risks() {
        0 => String::new(),
        number => format!("{} of high risk; ", count(number, "change")),
    };
    format!(
        "{risky}packages: {added} added, {removed} removed, {changed} changed; {from} to {to} ({change}){own}"
    )
}

/// A row for each changed setting and file, with the riskiest first. The last says how many were left out.
pub fn own_changes(diff: &Diff) -> Vec<[String; 4]> {
    let mut rows = Vec::new();
    for Setting { key, before, after, risk } in diff.settings.iter().flatten() {
        let change = if before.is_none() {
            "added"
        } else if after.is_none() {
            "removed"
        } else {
            "changed"
        };
        let values = Vec::from_iter(before.iter().chain(after).map(|value| shortened(value, 100)));
        rows.push((*risk, change, key, values.join(" -> ")));
    }
    let files = diff.files.iter().flatten();
    rows.extend(
        files.map(|FileChange { path, change, detail, risk }| (*risk, *change, path, detail.clone())),
    );
    rows.sort_by_key(|(risk, ..)| *risk);
    let risky = rows.iter().filter(|(risk, ..)| *risk == Risk::High).count();
    let left_out = rows.split_off(rows.len().min(risky.clamp(USUAL_ROWS, MAX_ROWS)));
    let more = left_out.first().map(|(risk, ..)| {
        [
            json::word(risk),
            String::new(),
            format!("and {} more", left_out.len()),
            "`--json` has them all".to_owned(),
        ]
    });
    let shown = rows
        .into_iter()
        .map(|(risk, change, what, detail)| [json::word(&risk), change.to_owned(), what.clone(), detail]);
    shown.chain(more).collect()
}
