//! An audit for people: what can be fixed, by the line that brought it.

use std::collections::BTreeSet;

use sandcast_core::support::text::heading;
use sandcast_core::support::{Location, Table, count, json, printable, units};

use super::{Audit, Vulnerability};

pub const HEADINGS: [&str; 7] =
    ["brought by", "package", "version", "fixed in", "severity", "advisory", "summary"];
const SUMMARY_COLUMNS: usize = 50;

impl Vulnerability {
    /// One line that names the package, the flaw and its severity.
    pub fn headline(&self) -> String {
        printable(&format!("{} {} has {} ({})", self.package, self.version, self.id, self.rating()))
    }

    fn is_actionable(&self) -> bool {
        self.fixed.is_some() || self.malware
    }

    fn rating(&self) -> String {
        if self.malware { "malware".into() } else { json::word(&self.severity) }
    }

    /// The line of the manifest that brought the package.
    pub fn location(&self) -> Option<Location> {
        let (file, line) = self.line.as_ref()?.rsplit_once(':')?;
        Some(Location::new(file, line.parse().ok()?))
    }

    fn bringer(&self) -> String {
        match (&self.entry, &self.line) {
            (Some(entry), Some(line)) => format!("{entry} ({line})"),
            (Some(entry), None) => entry.clone(),
            _ if self.origin == crate::inventory::Origin::Base => "the base".into(),
            _ => "no entry".into(),
        }
    }
}

/// The group with the worst comes first, and each is named once.
pub fn rows<'a>(listed: impl IntoIterator<Item = &'a Vulnerability>) -> Vec<[String; 7]> {
    let mut groups: Vec<(String, Vec<&Vulnerability>)> = Vec::new();
    for one in listed {
        match groups.iter_mut().find(|(name, _)| *name == one.bringer()) {
            Some((_, members)) => members.push(one),
            None => groups.push((one.bringer(), vec![one])),
        }
    }
    let row = |(index, one): (usize, &Vulnerability)| {
        let bringer = if index == 0 { one.bringer() } else { String::new() };
        let fixed = one.fixed.clone().unwrap_or("-".into());
        // People come with the CVE's name.
        let cve = one.aliases.iter().find(|alias| alias.starts_with("CVE-") && !one.id.contains(*alias));
        let summary =
            one.accepted.as_ref().map_or(one.summary.clone(), |reason| format!("accepted: {reason}"));
        [
            bringer,
            one.package.clone(),
            one.version.clone(),
            fixed,
            one.rating(),
            cve.map_or(one.id.clone(), |cve| format!("{} ({cve})", one.id)),
            units::shortened(&summary, SUMMARY_COLUMNS),
        ]
    };
    groups.into_iter().flat_map(|(_, members)| members.into_iter().enumerate().map(row)).collect()
}

impl Audit {
    /// The flaws that someone can act on: those with a fix, and malware.
    pub fn actionable(&self) -> impl Iterator<Item = &Vulnerability> {
        self.vulnerabilities.iter().filter(|one| one.is_actionable())
    }

    pub fn totals(&self) -> Vec<String> {
        let ids = |is_fixed: bool| {
            BTreeSet::from_iter(
                self.vulnerabilities
                    .iter()
                    .filter(|one| one.accepted.is_none() && one.is_actionable() == is_fixed)
                    .map(|one| &one.id),
            )
            .len()
        };
        let ages = Vec::from_iter(
            self.data.iter().map(|(ecosystem, time)| format!("{} of {time:.16}Z", ecosystem.name())),
        );
        let mut lines =
            vec![format!("{} to act on, and {} with no fix", count(ids(true), "flaw"), ids(false))];
        if !self.unmatched.is_empty() {
            lines.push(printable(&format!("not matched: {}", self.unmatched.join("; "))));
        }
        if !ages.is_empty() {
            lines.push(format!("data: {}", ages.join(", ")));
        }
        lines
    }

    /// The audit for a terminal.
    pub fn text(&self, image: &str) -> String {
        let totals: String = self.totals().iter().map(|line| format!("  {line}\n")).collect();
        format!("{}{}{totals}", heading(image), Table::new(&HEADINGS, rows(self.actionable())))
    }

    /// The audit for a job summary. With an earlier image's audit, it shows what a change adds and removes.
    pub fn markdown(&self, earlier: Option<&Self>) -> String {
        let section = |title: &str, listed: Vec<Vulnerability>| match &listed[..] {
            [] => format!("{title}: none.\n\n"),
            _ => format!("{title}:\n\n{}\n", Table::new(&HEADINGS, rows(&listed)).markdown()),
        };
        let changes = earlier.map(|earlier| {
            section("Added", self.beyond(earlier)) + &section("Removed", earlier.beyond(self))
        });
        let totals: String = self
            .totals()
            .iter()
            .map(|line| format!("- {}\n", sandcast_core::support::table::markdown_text(line)))
            .collect();
        format!(
            "### Vulnerabilities\n\n{totals}\n{}{}",
            changes.unwrap_or_default(),
            section("To act on", self.actionable().cloned().collect())
        )
    }
}
