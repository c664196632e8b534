//! Which images and snapshots had a package. They are read at the first question, to keep `run` quick.

use std::collections::BTreeSet;

use sandcast_core::manifest::requirement::normalize_pip_name;
use sandcast_core::oci::Digest;
use sandcast_core::support::{Result, json};
use sandcast_images::inventory::Inventory;
use sandcast_images::inventory::audit::version::Bounds;
use sandcast_images::inventory::audit::{Advisory, Ecosystem, Subject, is_audited};

use super::{NONE, Store, params};
use crate::sandbox::Record;

/// An image's `is_listed`. The first release listed no sources, and wrote 1.
const WITH_SOURCES: u8 = 2;

/// Which versions of a package a search means.
#[derive(Debug, Clone)]
pub enum Versions {
    Any,
    Exactly(String),
    Within(Bounds),
}

impl Store {
    /// Gives a run of each image whose packages are not all known, and whether their own names are.
    pub fn unlisted_images(&self) -> Result<Vec<(Record, u8)>> {
        self.all("SELECT json_array(json(record), is_listed) FROM images JOIN runs ON runs.id = images.run WHERE is_listed < ?", [WITH_SOURCES])
    }

    /// Whether there is a run whose image is not known, and so cannot be searched.
    pub fn has_run_without_digest(&self) -> Result<bool> {
        self.has("FROM runs WHERE start IS NULL", NONE)
    }

    /// Stores an image's packages. A list that is not whole is looked for again at the next question.
    pub fn list_packages(&self, digest: &Digest, inventory: &Inventory, is_whole: bool) -> Result<()> {
        let mut rows = Vec::new();
        for package in &inventory.packages {
            let subject = Subject::of(package, inventory);
            let release = subject.as_ref().map(|subject| subject.release.clone()).unwrap_or_default();
            rows.push((normalize_pip_name(&package.name), package.version.clone(), release.clone(), 0));
            let source = subject
                .map(|subject| (subject.name, subject.version))
                .or(package.source.clone().map(|source| (source.name, source.version)));
            if let Some((name, version)) = source
                && is_audited(package)
            {
                rows.extend([
                    (normalize_pip_name(&name), version.clone(), release.clone(), 0),
                    (name, version, release, 1),
                ]);
            }
        }
        let insert = "INSERT INTO subjects
            SELECT json(value) ->> 0, json(value) ->> 1, ?, json(value) ->> 2, CAST(json(value) ->> 3 AS INTEGER) FROM json_each(?)
            WHERE true ON CONFLICT DO NOTHING";
        self.change(insert, params![digest.as_str(), json::compact(&rows)])?;
        self.change(
            "UPDATE images SET is_listed = ? WHERE digest = ?",
            params![if is_whole { WITH_SOURCES } else { 0 }, digest.as_str()],
        )
    }

    /// Lists each version of a package or a source, with its release and the image that had it.
    pub fn versions_of(&self, name: &str) -> Result<Vec<(String, String, String)>> {
        let query = "SELECT json_array(version, release, digest) FROM subjects WHERE name = ?1 AND is_audited = 0
            UNION ALL SELECT json_array(version, '', digest) FROM packages JOIN images USING (digest) WHERE name = ?1 AND is_listed < ?2";
        self.all(query, params![normalize_pip_name(name), WITH_SOURCES])
    }

    /// The images that have a package in one of these versions.
    pub fn having(&self, name: &str, versions: &Versions) -> Result<BTreeSet<String>> {
        let is_wanted = |(version, release, _): &(String, String, String)| match versions {
            Versions::Any => true,
            Versions::Exactly(wanted) => version == wanted,
            Versions::Within(bounds) => bounds.admit(Ecosystem::of(release), version),
        };
        Ok(self.versions_of(name)?.into_iter().filter(is_wanted).map(|(.., digest)| digest).collect())
    }

    /// The ecosystems of all packages that recorded images have.
    pub fn ecosystems(&self) -> Result<BTreeSet<Ecosystem>> {
        let releases: Vec<String> =
            self.all("SELECT json_quote(release) FROM subjects GROUP BY release", NONE)?;
        Ok(releases.iter().filter_map(|release| Ecosystem::of(release)).collect())
    }

    /// The images that have a package with one of these advisories. A version that cannot be compared counts as
    /// exposed, and so does a system of no known release.
    pub fn exposed_to(&self, advisories: &[(String, String, Advisory)]) -> Result<BTreeSet<String>> {
        let mut digests = BTreeSet::new();
        for (release, name, advisory) in advisories {
            let Some(ecosystem) = Ecosystem::of(release) else { continue };
            let query = "SELECT json_array(version, digest) FROM subjects WHERE name = ?1 AND is_audited = 1 AND (release = ?2 OR release LIKE ?2 || ':%' OR (release = '' AND ?3 = '1'))";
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
