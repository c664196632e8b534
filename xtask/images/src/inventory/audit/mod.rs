//! An image's packages against advisories: what matches, which line brought it, and which version fixes it.

pub mod osv;
mod policy;
pub mod report;
pub mod statements;
pub mod version;

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet};

pub use osv::Advisory;
use sandcast_core::manifest::requirement::normalize_pip_name;
pub use sandcast_core::project::settings::Severity;
use sandcast_core::support::{Result, problem};
use serde::Serialize;
pub use version::Ecosystem;

use super::{Inspection, Inventory, Origin, Package, PackageKind};

/// For the releases whose `os-release` has no number yet.
const CODENAMES: [(&str, &str); 3] = [("trixie", "13"), ("forky", "14"), ("duke", "15")];

/// Sources whose names only look like a kernel's.
const NOT_KERNELS: [&str; 7] = [
    "linux-atm",
    "linux-base",
    "linux-entra-sso",
    "linux-firmware",
    "linux-ftpd",
    "linux-ftpd-ssl",
    "linux-show-player",
];

/// A package as advisories name it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject {
    pub ecosystem: Ecosystem,
    /// Such as `Debian:12` or `PyPI`.
    pub release: String,
    pub name: String,
    pub version: String,
}

/// The known flaws of one image.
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
    /// What advisories call this package. Gives `None` for a kind, or a system, that OSV has no data on.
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

/// The packages that are matched against advisories.
pub fn audited(inventory: &Inventory) -> impl Iterator<Item = &Package> {
    inventory.packages.iter().filter(|package| is_audited(package))
}

/// Whether advisories on a package's source speak of this package. A Python or npm package that apt ships is patched by
/// the distribution, and audited as that package.
pub fn is_audited(package: &Package) -> bool {
    package.shipped_by.is_none() && !is_beside_kernel(package)
}

/// Whether a package is built from a kernel's source and holds none of the kernel's code, as `linux-libc-dev` is.
fn is_beside_kernel(package: &Package) -> bool {
    let source = package.source.as_ref().map_or(&package.name, |source| &source.name);
    let is_of_kernel =
        source == "linux" || (source.starts_with("linux-") && !NOT_KERNELS.contains(&source.as_str()));
    let holds_kernel =
        ["-image", "-modules", "linux-binary", "linux-source"].iter().any(|part| package.name.contains(part));
    package.kind == PackageKind::Apt && is_of_kernel && !holds_kernel
}

/// Matches each package against the advisories that `look_up` gives for it.
pub fn audit(
    inspection: &Inspection,
    mut look_up: impl FnMut(&Subject) -> Result<Vec<Advisory>>,
) -> Result<Audit> {
    let inventory = &inspection.inventory;
    let mut audit = Audit::default();
    let mut known = BTreeMap::new();
    for Package { name, version, .. } in inventory.packages.iter().filter(|package| is_beside_kernel(package))
    {
        audit.unmatched.push(format!("apt {name} {version}, which holds no kernel"));
    }
    for package in audited(inventory) {
        let Package { kind, name, version, .. } = package;
        let label = format!("{} {name} {version}", sandcast_core::support::json::word(kind));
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

/// Lists each flaw once, however many records tell of it. Also gives the records that could not be decided.
fn flaws(subject: &Subject, advisories: &[Advisory]) -> (Vec<Vulnerability>, Vec<String>) {
    let affects = |advisory: &Advisory, version: &str| advisory.affects(subject.ecosystem, version);
    let order = |one: &&str, other: &&str| subject.ecosystem.compare(one, other).unwrap_or(Ordering::Equal);
    let mut groups = Vec::<(BTreeSet<&str>, Vec<&Advisory>)>::new();
    let mut undecided = Vec::new();
    for advisory in advisories {
        match affects(advisory, &subject.version) {
            Some(true) => {}
            answer => {
                if answer.is_none() {
                    undecided.push(advisory.id.clone());
                }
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
        let rated = members
            .iter()
            .map(|one| one.severity_of(&names))
            .filter(|severity| *severity != Severity::Unknown)
            .max();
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
    /// The flaws that `other` does not have in the same package.
    pub fn beyond(&self, other: &Self) -> Vec<Vulnerability> {
        let known = BTreeSet::from_iter(other.vulnerabilities.iter().map(|one| (&one.package, &one.id)));
        self.vulnerabilities.iter().filter(|one| !known.contains(&(&one.package, &one.id))).cloned().collect()
    }
}

#[cfg(test)]
mod tests;
