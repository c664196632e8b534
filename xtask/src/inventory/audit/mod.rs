//! An image's packages against advisories: what matches, which line brought it, and which version fixes it.

pub mod osv;
pub mod policy;
pub mod report;
pub mod statements;
pub mod version;

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{Inspection, Inventory, Origin, Package, PackageKind};
use crate::manifest::requirement::normalize_pip_name;
use crate::support::{Result, problem};
pub use osv::{Advisory, Severity};
pub use version::Ecosystem;

/// For the releases whose `os-release` has no number yet.
const CODENAMES: [(&str, &str); 3] = [("trixie", "13"), ("forky", "14"), ("duke", "15")];

/// A package as advisories name it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub ecosystem: Ecosystem,
    /// Such as `Debian:12` or `PyPI`.
    pub release: String,
    pub name: String,
    pub version: String,
}

#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Audit {
    /// What can be fixed first, and the worst first.
    pub vulnerabilities: Vec<Vulnerability>,
    /// The packages that no advisory could be held against.
    pub unmatched: Vec<String>,
    /// The time of each ecosystem's data.
    pub data: BTreeMap<Ecosystem, String>,
}

/// One flaw in one installed package.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Vulnerability {
    pub id: String,
    pub aliases: BTreeSet<String>,
    pub kind: PackageKind,
    pub package: String,
    pub version: String,
    pub source: Option<String>,
    pub path: Option<String>,
    pub fixed: Option<String>,
    pub severity: Severity,
    pub malware: bool,
    pub summary: String,
    /// The manifest's entry that brings it, and its line. The base's packages have none.
    pub entry: Option<String>,
    pub line: Option<String>,
    pub origin: Origin,
    /// The reason, if the policy accepts it.
    pub accepted: Option<String>,
}

impl Subject {
    /// `None` for a kind, or a system, that OSV has no data on.
    pub fn of(package: &Package, inventory: &Inventory) -> Option<Self> {
        let (name, version) = package
            .source
            .as_ref()
            .map_or((&package.name, &package.version), |source| (&source.name, &source.version));
        let (ecosystem, number, name) = match (package.kind, &inventory.distribution) {
            (PackageKind::Apt, Some((id, release))) => {
                let ecosystem = [Ecosystem::Debian, Ecosystem::Ubuntu]
                    .into_iter()
                    .find(|known| known.name().to_lowercase() == *id)?;
                let number = CODENAMES
                    .iter()
                    .find(|(codename, _)| codename == release)
                    .map_or(&release[..], |(_, number)| number);
                (ecosystem, format!(":{}", Some(number).filter(|number| !number.is_empty())?), name.clone())
            }
            (PackageKind::Pip, _) => (Ecosystem::PyPI, String::new(), normalize_pip_name(name)),
            (PackageKind::Npm, _) => (Ecosystem::Npm, String::new(), name.clone()),
            _ => return None,
        };
        Some(Self { ecosystem, release: ecosystem.name() + &number, name, version: version.clone() })
    }
}

/// A Python or npm package that apt ships is patched by the distribution, and audited as that package.
pub fn audited(inventory: &Inventory) -> impl Iterator<Item = &Package> {
    inventory.packages.iter().filter(|package| package.shipped_by.is_none())
}

pub fn audit(
    inspection: &Inspection,
    mut look_up: impl FnMut(&Subject) -> Result<Vec<Advisory>>,
) -> Result<Audit> {
    let (inventory, mut audit, mut known) = (&inspection.inventory, Audit::default(), BTreeMap::new());
    for package in audited(inventory) {
        let Package { kind, name, version, .. } = package;
        let label = format!("{} {name} {version}", crate::support::json::word(kind));
        let Some(subject) = Subject::of(package, inventory) else {
            if *kind == PackageKind::Apt {
                let problem = problem!(
                    NoAdvisories,
                    "{} has apt packages, but its os-release names no release of Debian or Ubuntu",
                    inspection.image
                );
                return Err(problem.hint("OSV has advisories only for those").invalid());
            }
            audit.unmatched.push(label);
            continue;
        };
        if !known.contains_key(&subject) {
            known.insert(subject.clone(), flaws(&subject, &look_up(&subject)?));
        }
        let (found, undecided) = &known[&subject];
        audit
            .unmatched
            .extend((!undecided.is_empty()).then(|| format!("{label}, against {}", undecided.join(", "))));
        let needs = package.needed_by.iter().filter_map(|index| inventory.entries.get(*index));
        let is_named = |cost: &&super::EntryCost| {
            cost.packages
                .iter()
                .any(|index| inventory.packages.get(*index).is_some_and(|own| std::ptr::eq(own, package)))
        };
        let entry = inventory
            .entries
            .iter()
            .find(is_named)
            .or(needs.filter(|_| package.origin != Origin::Base).min_by_key(|cost| &cost.entry));
        audit.vulnerabilities.extend(found.iter().map(|flaw| Vulnerability {
            kind: *kind,
            package: name.clone(),
            version: version.clone(),
            source: package.source.as_ref().map(|source| source.name.clone()),
            path: package.path.clone(),
            entry: entry.map(|cost| cost.entry.clone()),
            line: entry.and_then(|cost| inspection.line_of(&cost.entry)).map(str::to_owned),
            origin: package.origin,
            ..flaw.clone()
        }));
    }
    audit.vulnerabilities.sort_by_key(|one| {
        (Reverse((one.malware, one.fixed.is_some(), one.severity)), one.package.clone(), one.id.clone())
    });
    Ok(audit)
}

/// Each flaw once, however many records tell of it. Also gives the records that could not be decided.
fn flaws(subject: &Subject, advisories: &[Advisory]) -> (Vec<Vulnerability>, Vec<String>) {
    let affects = |advisory: &Advisory, version: &str| advisory.affects(subject.ecosystem, version);
    let order = |one: &&str, other: &&str| subject.ecosystem.compare(one, other).unwrap_or(Ordering::Equal);
    let (mut groups, mut undecided) = (Vec::<(BTreeSet<&str>, Vec<&Advisory>)>::new(), Vec::new());
    for advisory in advisories {
        match affects(advisory, &subject.version) {
            Some(true) => {}
            answer => {
                undecided.extend(answer.is_none().then(|| advisory.id.clone()));
                continue;
            }
        }
        for mut names in identities(advisory) {
            let mut members = vec![advisory];
            for (more, others) in
                groups.extract_if(.., |(known, _)| !known.is_disjoint(&names)).collect::<Vec<_>>()
            {
                names.extend(more);
                members.extend(others);
            }
            groups.push((names, members));
        }
    }
    let describe = |(names, mut members): (BTreeSet<&str>, Vec<&Advisory>)| {
        members.sort_by_key(|one| (!one.is_malware(), !names.contains(one.id.as_str()), &one.id));
        // Of one record, the lowest fix that none of its ranges holds.
        let fix = |member: &&Advisory| {
            let parts = || advisories.iter().filter(|part| part.id == member.id && !part.is_paid);
            let later =
                parts().flat_map(Advisory::fixes).filter(|fix| order(fix, &subject.version.as_str()).is_gt());
            later.filter(|fix| parts().all(|part| affects(part, fix) != Some(true))).min_by(order)
        };
        let id = names.get(members[0].id.as_str()).or(names.first()).copied().unwrap_or_default();
        let all = members.iter().map(|one| one.id.as_str()).chain(names.iter().copied());
        let rated =
            members.iter().map(|one| one.severity).filter(|severity| *severity != Severity::Unknown).max();
        Vulnerability {
            id: id.to_owned(),
            aliases: all.filter(|name| *name != id).map(str::to_owned).collect(),
            fixed: members.iter().filter_map(fix).max_by(order).map(str::to_owned),
            severity: if members[0].is_malware() { Severity::Critical } else { rated.unwrap_or_default() },
            malware: members[0].is_malware(),
            summary: members
                .iter()
                .map(|one| &one.summary)
                .find(|text| !text.is_empty())
                .cloned()
                .unwrap_or_default(),
            ..Vulnerability::default()
        }
    };
    (groups.into_iter().map(describe).collect(), undecided)
}

/// The names of each flaw that a record tells of. A distribution's notice may tell of several.
fn identities(advisory: &Advisory) -> Vec<BTreeSet<&str>> {
    let cves =
        Vec::from_iter(advisory.upstream.iter().map(String::as_str).filter(|name| name.starts_with("CVE-")));
    match cves.len() {
        2.. => cves.into_iter().map(|cve| [cve].into()).collect(),
        _ => vec![advisory.aliases.iter().chain([&advisory.id]).map(String::as_str).chain(cves).collect()],
    }
}

impl Vulnerability {
    pub fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.id).chain(&self.aliases)
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.names().any(|own| own.eq_ignore_ascii_case(name))
    }
}

impl Audit {
    /// Those that `other` does not have in the same package.
    pub fn beyond(&self, other: &Self) -> Vec<Vulnerability> {
        let known = BTreeSet::from_iter(other.vulnerabilities.iter().map(|one| (&one.package, &one.id)));
        self.vulnerabilities.iter().filter(|one| !known.contains(&(&one.package, &one.id))).cloned().collect()
    }
}

#[cfg(test)]
mod tests;
