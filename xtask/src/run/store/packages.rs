//! Which images and snapshots had a package. They are read at the first question, to keep `run` quick.

use std::collections::BTreeSet;

use rusqlite::params;

use super::Store;
use crate::inventory::audit::{Advisory, Ecosystem, Subject};
use crate::inventory::{Inventory, audit::version::Bounds};
use crate::manifest::requirement::normalize_pip_name;
use crate::oci::Digest;
use crate::run::Record;
use crate::support::{Result, json};

/// An image's `is_listed`. The first release listed no sources, and wrote 1.
const WITH_SOURCES: u8 = 2;

#[derive(Debug, Clone)]
pub enum Versions {
    Any,
    Exactly(String),
    Within(Bounds),
}

impl Store {
    /// A run of each image whose packages are not all known, and whether their own names are.
    pub fn unlisted_images(&self) -> Result<Vec<(Record, u8)>> {
        self.all("SELECT json_array(json(record), is_listed) FROM images JOIN runs ON runs.id = images.run WHERE is_listed < ?", [WITH_SOURCES])
    }

    pub fn has_run_without_digest(&self) -> Result<bool> {
        Ok(self.find::<u8>("SELECT '1' FROM runs WHERE start IS NULL LIMIT 1", [])?.is_some())
    }

    /// A list that is not whole is looked for again at the next question.
    pub fn list_packages(&self, digest: &Digest, inventory: &Inventory, is_whole: bool) -> Result<()> {
        let mut rows = Vec::new();
        for package in &inventory.packages {
            let subject = Subject::of(package, inventory);
            let release = subject.as_ref().map(|subject| subject.release.clone()).unwrap_or_default();
            rows.push((normalize_pip_name(&package.name), package.version.clone(), release.clone(), false));
            let source = subject
                .map(|subject| (subject.name, subject.version))
                .or(package.source.clone().map(|source| (source.name, source.version)));
            if let Some((name, version)) = source.filter(|_| package.shipped_by.is_none()) {
                rows.extend([
                    (normalize_pip_name(&name), version.clone(), release.clone(), false),
                    (name, version, release, true),
                ]);
            }
        }
        let insert = "INSERT OR IGNORE INTO subjects SELECT value ->> 0, value ->> 1, ?, value ->> 2, value ->> 3 FROM json_each(?)";
        self.change(insert, params![digest.as_str(), json::compact(&rows)])?;
        self.change(
            "UPDATE images SET is_listed = ? WHERE digest = ?",
            params![if is_whole { WITH_SOURCES } else { 0 }, digest.as_str()],
        )
    }

    /// Each version of a package or a source, with its release and the image that had it.
    pub(super) fn versions_of(&self, name: &str) -> Result<Vec<(String, String, String)>> {
        let query = "SELECT json_array(version, release, digest) FROM subjects WHERE name = ?1 AND NOT is_audited
            UNION SELECT json_array(version, '', digest) FROM packages JOIN images USING (digest) WHERE name = ?1 AND is_listed < ?2";
        self.all(query, params![normalize_pip_name(name), WITH_SOURCES])
    }

    pub(super) fn having(&self, name: &str, versions: &Versions) -> Result<BTreeSet<String>> {
        let is_meant = |(version, release, _): &(String, String, String)| match versions {
            Versions::Any => true,
            Versions::Exactly(wanted) => version == wanted,
            Versions::Within(bounds) => bounds.admit(Ecosystem::of(release), version),
        };
        Ok(self.versions_of(name)?.into_iter().filter(is_meant).map(|(.., digest)| digest).collect())
    }

    pub(super) fn ecosystems(&self) -> Result<BTreeSet<Ecosystem>> {
        Ok(self
            .all::<String>("SELECT json_quote(release) FROM subjects GROUP BY release", [])?
            .iter()
            .filter_map(|release| Ecosystem::of(release))
            .collect())
    }

    /// A version that cannot be compared counts as exposed, and so does a system of no known release.
    pub(super) fn exposed_to(&self, advisories: &[(String, String, Advisory)]) -> Result<BTreeSet<String>> {
        let mut digests = BTreeSet::new();
        for (release, name, advisory) in advisories {
            let Some(ecosystem) = Ecosystem::of(release) else { continue };
            let query = "SELECT json_array(version, digest) FROM subjects WHERE name = ?1 AND is_audited AND (release = ?2 OR release LIKE ?2 || ':%' OR (release = '' AND ?3))";
            let held: Vec<(String, String)> = self.all(
                query,
                params![name, release, matches!(ecosystem, Ecosystem::Debian | Ecosystem::Ubuntu)],
            )?;
            digests.extend(
                held.into_iter()
                    .filter(|(version, _)| advisory.affects(ecosystem, version) != Some(false))
                    .map(|(_, digest)| digest),
            );
        }
        Ok(digests)
    }
}
