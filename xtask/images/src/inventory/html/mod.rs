//! One self-contained page. All of it is drawn here; the script only filters the table.

mod treemap;

use std::collections::BTreeMap;

use sandcast_core::support::units::size_change;
use sandcast_core::support::{json, size};
use treemap::Rectangle;

use super::audit::{Audit, report};
use super::diff::{Change, Diff};
use super::{Inspection, Origin, Package, text};

const DATA_OPENING: &str = r#"<script type="application/json" id="inspection">"#;

/// The report as one HTML page. `plot` is a further section, already as HTML.
pub fn page(inspection: &Inspection, diff: Option<&Diff>, plot: &str) -> String {
    let inventory = &inspection.inventory;
    let figures = [
        (size(inventory.size_bytes), "unpacked"),
        (size(inventory.base_bytes()), "from the base"),
        (inventory.packages.len().to_string(), "packages"),
        (size(inventory.unowned_bytes), "owned by no package"),
        (size(inventory.wasted_bytes), "wasted under later layers"),
    ];
    let figures: String =
        figures.iter().map(|(value, label)| format!("<li><b>{value}</b> {label}</li>")).collect();
    let unreadable: String =
        inventory.unreadable.iter().map(|what| format!(r#"<p class="alarm">{}</p>"#, escape(what))).collect();
    // In a script element, `<` is all that could end it.
    let data = json::compact(inspection).replace('<', "\\u003c");
    format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title} · sandcast</title>
<style>{style}</style>
<h1>{title}</h1>
<p class="dim">{image} · {platform} · {digest}</p>
<ul class="figures">{figures}</ul>
{unreadable}
<h2>Where the bytes are</h2>
<div id="treemap">{treemap}</div>
{plot}{changes}
<h2>Packages</h2>
<p><input id="search" type="search" aria-label="Search" placeholder="Search by name, version, licence or entry"> <output id="shown" class="dim"></output></p>
{packages}
{DATA_OPENING}{data}</script>
<script>{script}</script>
</html>
"#,
        title = escape(inspection.class.as_ref().unwrap_or(&inspection.image)),
        image = escape(&inspection.image),
        platform = escape(&inspection.platform),
        digest = inspection.digest,
        style = include_str!("page.css"),
        script = include_str!("page.js"),
        treemap = tiles(inspection),
        changes = diff.map(changes).unwrap_or_default(),
        packages = packages(inspection),
    )
}

/// The inspection that a page carries, as JSON.
pub fn embedded_data(page: &str) -> Option<&str> {
    page.split_once(DATA_OPENING)?.1.split("</script>").next()
}

/// Escapes text for HTML, also inside an attribute.
pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// The entry that brings a package or, if there is not just one, a word for its situation.
fn group_of<'a>(package: &Package, inspection: &'a Inspection) -> &'a str {
    match (&package.needed_by[..], package.origin) {
        (_, Origin::Base) => "base",
        ([only], _) => inspection.inventory.entries.get(*only).map_or("", |cost| &cost.entry),
        ([], _) => "other packages",
        _ => "shared by entries",
    }
}

fn tiles(inspection: &Inspection) -> String {
    let inventory = &inspection.inventory;
    let mut groups: BTreeMap<&str, Vec<(u64, &str)>> = BTreeMap::new();
    for package in &inventory.packages {
        groups.entry(group_of(package, inspection)).or_default().push((package.size_bytes, &package.name));
    }
    let mut unowned = inventory.unowned_bytes;
    for cost in inventory.entries.iter().filter(|cost| cost.packages.is_empty()) {
        unowned = unowned.saturating_sub(cost.own_bytes);
        groups.insert(&cost.entry, vec![(cost.own_bytes, "")]);
    }
    groups.insert("no package", vec![(unowned, "")]);
    groups.insert("wasted", vec![(inventory.wasted_bytes, "")]);

    let whole = Rectangle { x: 0.0, y: 0.0, width: 1200.0, height: 520.0 };
    let sized = groups
        .into_iter()
        .map(|(name, members)| (members.iter().map(|(bytes, _)| bytes).sum(), (name, members)));
    let drawn = treemap::lay_out(sized.collect(), whole).into_iter().enumerate().map(|(index, (place, bytes, (name, members)))| {
        let inner = treemap::lay_out(members, place).into_iter().map(|(tile, bytes, member)| {
            let label = if tile.width > 56.0 && tile.height > 22.0 { escape(member) } else { String::new() };
let style = tile.style_within(place);
let name = escape(if member.is_empty() { name } else { member });
let bytes = size(bytes);
            format!(r#"<button style="{style}" title="{name}: {bytes}" data-search="{}" tabindex="-1">{label}</button>"#, escape(member))
        });
        let is_entry = inventory.entries.iter().any(|cost| cost.entry == name) || name == "shared by entries";
        let colour = if is_entry { format!("--hue:{};--tint:55%", (205 + index * 67) % 360) } else { "--hue:220;--tint:8%".to_owned() };
let style = place.style_within(whole);
let name = escape(name);
let bytes = size(bytes);
let inner = inner.collect::<String>();
        format!(r#"<section style="{style};{colour}"><button title="{name}: {bytes}" data-search="{name}"><b>{name}</b> {bytes}</button><div>{inner}</div></section>"#)
    });
    drawn.collect()
}

fn packages(inspection: &Inspection) -> String {
    let mut packages: Vec<&Package> = inspection.inventory.packages.iter().collect();
    packages.sort_by_key(|package| std::cmp::Reverse(package.size_bytes));
    let rows = packages.into_iter().map(|package| {
        let Package { name, version, arch, license, .. } = package.clone();
        let kind = json::word(&package.kind);
        let origin = json::word(&package.origin);
        let group = group_of(package, inspection).into();
        vec![name, size(package.size_bytes), version, kind, arch, origin, group, license.unwrap_or_default()]
    });
    let headings = ["Name", "Size", "Version", "Kind", "Architecture", "Origin", "Entry", "Licence"];
    table("packages", &headings, rows)
}

fn changes(diff: &Diff) -> String {
    let rows = diff.changes().map(|(what, change)| {
        let Change { name, kind, arch, size_delta_bytes, .. } = change.clone();
        vec![name, size_change(size_delta_bytes), what.into(), change.versions(), json::word(&kind), arch]
    });
    let own = text::own_changes(diff);
    let own = if own.is_empty() {
        String::new()
    } else {
        table("own", &["Risk", "Change", "Setting or file", "Detail"], own.into_iter().map(Vec::from))
    };
    let table = table("changes", &["Name", "Size", "Change", "Version", "Kind", "Architecture"], rows);
    format!("<h2>Changes since {}</h2>\n<p>{}</p>\n{own}{table}", escape(&diff.from), text::diff_totals(diff))
}

/// A further section for [`page`].
pub fn vulnerabilities(audit: &Audit) -> String {
    let totals: String = audit.totals().iter().map(|line| format!("<p>{}</p>\n", escape(line))).collect();
    let rows = report::rows(audit.actionable()).into_iter().map(Vec::from);
    format!("<h2>Vulnerabilities</h2>\n{totals}{}", table("vulnerabilities", &report::HEADINGS, rows))
}

fn table(id: &str, headings: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let head: String = headings.iter().map(|heading| format!("<th>{heading}</th>")).collect();
    let cells =
        |row: Vec<String>| row.iter().map(|cell| format!("<td>{}</td>", escape(cell))).collect::<String>();
    let body: String = rows.map(|row| format!("<tr>{}</tr>\n", cells(row))).collect();
    format!("<table id=\"{id}\"><thead><tr>{head}</tr></thead><tbody>\n{body}</tbody></table>")
}
