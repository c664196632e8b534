//! What sandcast reads of an OSV record, and whether a version falls under it.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use sandcast_core::manifest::requirement::normalize_pip_name;
use sandcast_core::oci::document::null_as_default;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Severity;
use super::version::Ecosystem;

const SUMMARY_CHARACTERS: usize = 200;

/// One record's word on one package of one release. The index holds these.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Advisory {
    pub id: String,
    pub aliases: Vec<String>,
    /// The flaws of other databases that this one repackages.
    pub upstream: Vec<String>,
    pub summary: String,
    pub severity: Severity,
    /// The flaws that an Ubuntu notice fixes in this release and package, each with its own priority.
    ratings: BTreeMap<String, Severity>,
    /// Whether its fix takes a subscription to Ubuntu Pro.
    pub is_paid: bool,
    versions: Vec<String>,
    ranges: Vec<Vec<Event>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    Introduced(String),
    Fixed(String),
    LastAffected(String),
    Limit(String),
}

/// One record of OSV's, as far as sandcast reads it.
#[derive(Deserialize)]
pub struct Record {
    pub id: String,
    #[serde(default)]
    pub modified: String,
    withdrawn: Option<String>,
    summary: Option<String>,
    details: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub aliases: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub upstream: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    severity: Vec<Rating>,
    #[serde(default, deserialize_with = "null_as_default")]
    affected: Vec<Affected>,
    #[serde(default, deserialize_with = "null_as_default")]
    database_specific: Words,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Affected {
    package: Named,
    #[serde(deserialize_with = "null_as_default")]
    severity: Vec<Rating>,
    #[serde(deserialize_with = "null_as_default")]
    versions: Vec<String>,
    #[serde(deserialize_with = "null_as_default")]
    ranges: Vec<Range>,
    #[serde(deserialize_with = "null_as_default")]
    ecosystem_specific: Words,
    database_specific: Value,
}

/// One entry of an Ubuntu notice's `cves_map`.
#[derive(Deserialize)]
struct MappedCve {
    id: String,
    #[serde(default, deserialize_with = "null_as_default")]
    severity: Vec<Rating>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    ecosystem: String,
    name: String,
}

#[derive(Deserialize)]
struct Range {
    r#type: String,
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Rating {
    score: String,
}

/// These parts of a record are free-form.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Words {
    severity: Value,
    urgency: Value,
    ubuntu_priority: Value,
}

impl Record {
    /// The record's advisories, each with its release, such as `Debian:12` or `PyPI`, and its package. A withdrawn
    /// record has none.
    pub fn advisories(&self) -> impl Iterator<Item = (String, String, Advisory)> {
        let text = self
            .summary
            .as_deref()
            .filter(|text| !text.is_empty())
            .or(self.details.as_deref())
            .unwrap_or_default();
        let summary: String =
            text.trim().lines().next().unwrap_or_default().chars().take(SUMMARY_CHARACTERS).collect();
        self.affected.iter().filter(|_| self.withdrawn.is_none()).filter_map(move |affected| {
            let Named { ecosystem, name } = &affected.package;
            let is_paid = ecosystem.starts_with("Ubuntu:Pro:");
            let ranges = affected.ranges.iter().filter(|range| range.r#type != "GIT");
            let ranges = Vec::from_iter(ranges.map(|range| range.events.clone()));
            // Ubuntu lists every version that a range holds, which is most of its export.
            let repeats_ranges = ecosystem.starts_with("Ubuntu") && !ranges.is_empty();
            let ratings = affected.ratings_by_cve();
            let advisory = Advisory {
                id: self.id.clone(),
                aliases: self.aliases.clone(),
                upstream: if ratings.is_empty() {
                    self.upstream.clone()
                } else {
                    ratings.keys().cloned().collect()
                },
                summary: summary.clone(),
                severity: self.severity_of(affected),
                ratings,
                is_paid,
                versions: if repeats_ranges { Vec::new() } else { affected.versions.clone() },
                ranges,
            };
            let name = if Ecosystem::of(ecosystem)? == Ecosystem::PyPI {
                normalize_pip_name(name)
            } else {
                name.clone()
            };
            Some((ecosystem.replacen(":Pro:", ":", 1).trim_end_matches(":LTS").to_owned(), name, advisory))
        })
    }

    /// A distribution knows best what a flaw means in its own build. Debian's other urgencies are no ratings.
    fn severity_of(&self, affected: &Affected) -> Severity {
        let own = &affected.ecosystem_specific;
        let ratings = if affected.severity.is_empty() { &self.severity } else { &affected.severity };
        let word = |value: &Value| of_word(value.as_str()?);
        let of_ubuntu =
            || ratings.iter().find_map(|rating| of_word(&rating.score)).or(word(&own.ubuntu_priority));
        let of_vectors = || ratings.iter().filter_map(|rating| of_vector(&rating.score)).max();
        let of_debian = word(&own.urgency);
        let first =
            of_debian.filter(|rated| *rated == Severity::Negligible).or_else(of_ubuntu).or_else(of_vectors);
        first
            .or(word(&self.database_specific.severity))
            .or(word(&own.severity))
            .or(of_debian)
            .unwrap_or_default()
    }
}

impl Affected {
    fn ratings_by_cve(&self) -> BTreeMap<String, Severity> {
        let cves =
            Vec::<MappedCve>::deserialize(&self.database_specific["cves_map"]["cves"]).unwrap_or_default();
        let rate = |MappedCve { id, severity }| {
            let priority = severity.iter().find_map(|rating| of_word(&rating.score));
            let of_vectors = severity.iter().filter_map(|rating| of_vector(&rating.score)).max();
            (id, priority.or(of_vectors).unwrap_or_default())
        };
        cves.into_iter().map(rate).collect()
    }
}

/// The severity that a database's word for one means.
fn of_word(word: &str) -> Option<Severity> {
    match word.trim_end_matches('*').to_lowercase().as_str() {
        "unimportant" | "none" => Some(Severity::Negligible),
        "moderate" => Some(Severity::Medium),
        word => serde_json::from_value(word.into()).ok(),
    }
}

/// The severity of a CVSS vector.
fn of_vector(vector: &str) -> Option<Severity> {
    of_word(vector.parse::<cvss::Cvss>().ok()?.severity().as_str())
}

impl Advisory {
    pub fn is_malware(&self) -> bool {
        self.id.starts_with("MAL-")
    }

    /// The severity of the one flaw that has these names.
    pub fn severity_of(&self, names: &BTreeSet<&str>) -> Severity {
        match names.iter().find_map(|name| self.ratings.get(*name)) {
            None | Some(Severity::Unknown) => self.severity,
            Some(own) => *own,
        }
    }

    /// Whether `name` is a CVE that this notice fixes only in other releases or packages.
    pub fn leaves_out(&self, name: &str) -> bool {
        let cve = name.to_uppercase();
        cve.starts_with("CVE-") && !self.ratings.is_empty() && !self.ratings.contains_key(&cve)
    }

    /// Whether this version has the flaw. Gives `None` if a version cannot be read, and the rest does not decide.
    pub fn affects(&self, ecosystem: Ecosystem, version: &str) -> Option<bool> {
        let is_listed = self.versions.iter().any(|listed| {
            listed == version
                || ecosystem.compare(ecosystem.as_seen_by(version, listed), listed) == Some(Ordering::Equal)
        });
        let is_wholly_bad = self.is_malware() && self.versions.is_empty() && self.ranges.is_empty();
        let answers = Vec::from_iter(self.ranges.iter().map(|events| is_within(events, ecosystem, version)));
        if is_listed || is_wholly_bad || answers.contains(&Some(true)) {
            Some(true)
        } else {
            if !answers.contains(&None) { Some(false) } else { None }
        }
    }

    pub fn fixes(&self) -> impl Iterator<Item = &str> {
        self.ranges.iter().flatten().filter_map(|event| match event {
            Event::Fixed(version) if !self.is_paid => Some(version.as_str()),
            _ => None,
        })
    }
}

/// The last event that the version has reached decides.
fn is_within(events: &[Event], ecosystem: Ecosystem, version: &str) -> Option<bool> {
    let order = |one: &str, other: &str| match (one, other) {
        _ if one == other => Some(Ordering::Equal),
        ("0", _) | (_, "*") => Some(Ordering::Less),
        (_, "0") => Some(Ordering::Greater),
        _ => ecosystem.compare(one, other),
    };
    let place = |bound: &str| order(ecosystem.as_seen_by(version, bound), bound);
    let mut last = None::<(&str, u8)>;
    let mut is_below_limit = None;
    for event in events {
        // At one version, a fix comes before a new start, and the last affected one ends after it.
        let (bound, rank, is_reached) = match event {
            Event::Fixed(bound) => (bound, 0, place(bound)?.is_ge()),
            Event::Introduced(bound) => (bound, 1, place(bound)?.is_ge()),
            Event::LastAffected(bound) => (bound, 2, place(bound)?.is_gt()),
            Event::Limit(bound) => {
                is_below_limit = is_below_limit.max(Some(place(bound)?.is_lt()));
                continue;
            }
        };
        if is_reached
            && last.map_or(Some(true), |(other, other_rank)| {
                Some(order(bound, other)?.then(rank.cmp(&other_rank)).is_gt())
            })?
        {
            last = Some((bound, rank));
        }
    }
    Some(last.is_some_and(|(_, rank)| rank == 1) && is_below_limit != Some(false))
}
