//! Finding runs. Each filter has an index, so that a million records answer as quickly as ten.

use std::collections::BTreeSet;

use rusqlite::params;
use serde::Serialize;

use super::decode;
use super::packages::Versions;
use crate::host::terminal;
use crate::image::Context;
use crate::inventory::audit::Ecosystem;
use crate::inventory::audit::version::Bounds;
use crate::manifest::requirement::split_npm;
use crate::project::advisories::Advisories;
use crate::run::{Record, Store, kept};
use crate::support::{Result, json, printable, problem};

/// Of a digest, so that the name of a class is not taken for one.
const SHORTEST_PREFIX: usize = 8;
/// A list is held in memory. `records export` has no limit.
const MAX_LISTED: u32 = 10_000;

#[derive(clap::Args)]
pub struct Filter {
    /// Runs of this owner
    #[arg(long)]
    owner: Option<String>,
    /// Runs of this task
    #[arg(long)]
    task: Option<String>,
    /// A reference as it was given, a class, or the start of a digest
    #[arg(long)]
    image: Option<String>,
    /// Runs that started with this package or source: NAME, NAME=VERSION, or a range such as 'openssl<3.0.17'
    #[arg(long, value_parser = parse_package)]
    package: Option<(String, Versions)>,
    /// Runs that were exposed to this advisory, by any of its names
    #[arg(long, value_name = "ID")]
    advisory: Option<String>,
    /// Runs since a time such as 2026-12-01 or 2026-12-01T15:00 (UTC), or of the last while, such as 30d
    #[arg(long, value_name = "DATE|DURATION", value_parser = parse_since)]
    since: Option<String>,
    #[command(flatten)]
    advisories: Advisories,
}

#[derive(Serialize)]
pub struct Listing {
    pub records: Vec<Record>,
    /// Whether every run was searched, and every match is listed.
    pub complete: bool,
}

impl Filter {
    pub fn list(&self, context: &Context, limit: u32) -> Result<Listing> {
        let (store, mut records, limit) = (Store::open(context)?, Vec::new(), limit.min(MAX_LISTED));
        let (starts, is_searched) = self.starts(context, &store)?;
        store.each(self, starts, Some(limit.saturating_add(1)), |record| {
            decode(record).map(|record| records.push(record))
        })?;
        let is_cut = records.len() > limit as usize;
        if records.is_empty() {
            let caveat = if is_searched { "" } else { ", but not every run could be searched" };
            terminal::progress("Found", printable(&store.explain_nothing(self, caveat)?));
        } else if is_cut {
            records.pop();
            let note = problem!(Limit, "more runs match than the {limit} listed");
            context.note(note.hint(format!("raise `--limit`, up to {MAX_LISTED}, or use `records export`")));
        }
        Ok(Listing { records, complete: is_searched && !is_cut })
    }

    pub fn export(&self, context: &Context) -> Result<()> {
        let store = Store::open(context)?;
        store.each(self, self.starts(context, &store)?.0, None, |record| {
            Ok(terminal::result(&format!("{record}\n"))?)
        })
    }

    /// The images and snapshots that a run must have started from, if the filter asks that. Also gives whether all could be read.
    fn starts(&self, context: &Context, store: &Store) -> Result<(Option<BTreeSet<String>>, bool)> {
        let is_searched = (self.package.is_none() && self.advisory.is_none())
            || kept::list_packages(context, store, self.advisory.is_some())?;
        let exposed = self.advisory.as_ref().map(|id| {
            let (used, find) = (store.ecosystems()?, |ecosystems: &BTreeSet<Ecosystem>| {
                self.advisories.named(context, id, ecosystems)
            });
            let advisories = find(&used)?;
            // A misspelt name must not pass for one that no run met.
            let is_at_hand = |other: &Ecosystem| {
                self.advisories.db.as_ref().is_none_or(|db| context.cwd.join(db).join(other.name()).exists())
            };
            if advisories.is_empty()
                && find(
                    &Ecosystem::ALL
                        .into_iter()
                        .filter(|other| !used.contains(other) && is_at_hand(other))
                        .collect(),
                )?
                .is_empty()
            {
                return Err(problem!(
                    NoAdvisories,
                    "no advisory for Debian, Ubuntu, PyPI or npm is called `{id}`"
                )
                .hint("check the name; if it is new, add `--refresh`")
                .invalid());
            }
            store.exposed_to(&advisories)
        });
        let having = self.package.as_ref().map(|(name, versions)| store.having(name, versions));
        let both = having.into_iter().chain(exposed).collect::<Result<Vec<_>>>()?;
        Ok((both.into_iter().reduce(|one, other| &one & &other), is_searched))
    }
}

impl Store {
    /// Newest first, one at a time, since there may be millions.
    fn each(
        &self,
        filter: &Filter,
        starts: Option<BTreeSet<String>>,
        limit: Option<u32>,
        mut visit: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let Filter { owner, task, image, since, .. } = filter;
        let digest = image.as_ref().map(|text| format!("sha256:{}", text.trim_start_matches("sha256:")));
        let digest = digest.filter(|digest| digest.len() >= "sha256:".len() + SHORTEST_PREFIX);
        let tests = [
            ("owner = ?1", owner.is_some()),
            ("task = ?2", task.is_some()),
            ("(image = ?3 OR class = ?3 OR digest BETWEEN ?4 AND ?4 || 'g')", image.is_some()),
            ("start IN (SELECT value FROM json_each(?5))", starts.is_some()),
            ("started_at >= ?6", since.is_some()),
        ];
        let tests: String =
            tests.iter().filter(|(_, applies)| *applies).map(|(test, _)| format!(" AND {test}")).collect();
        let mut query = self.connection.prepare(&format!(
            "SELECT record FROM runs WHERE true{tests} ORDER BY started_at DESC LIMIT ?7"
        ))?;
        let (starts, limit) = (json::compact(&starts), limit.map_or(-1, i64::from));
        let mut rows = query.query(params![owner, task, image, digest, starts, since, limit])?;
        while let Some(row) = rows.next()? {
            visit(&row.get::<_, String>(0)?)?;
        }
        Ok(())
    }

    /// Why nothing matched, as far as that can be told. Silence would read as "no run was affected".
    fn explain_nothing(&self, filter: &Filter, caveat: &str) -> Result<String> {
        let name = filter.package.as_ref().map(|(name, _)| name);
        let versions = name.map_or(Ok(Vec::new()), |name| self.versions_of(name))?;
        let versions = Vec::from_iter(BTreeSet::from_iter(versions.into_iter().map(|(version, ..)| version)));
        Ok(match (self.find::<u8>("SELECT '1' FROM runs LIMIT 1", [])?, name) {
            (None, _) => "no records here; `sandcast records add FILE` takes an export".into(),
            (_, Some(name)) if !versions.is_empty() => {
                format!("no matching run{caveat}; runs had {name} {}", versions.join(", "))
            }
            _ => format!("no matching run{caveat}"),
        })
    }
}

fn parse_package(text: &str) -> Result<(String, Versions), &'static str> {
    let why = "it takes one name, with one version or a range such as 'openssl>=3,<3.0.17', and no pattern";
    if let Some((name, range)) = text.find(['<', '>']).map(|at| text.split_at(at)) {
        return Ok((name.trim().to_owned(), Versions::Within(Bounds::parse(range).ok_or(why)?)));
    }
    let (name, version) = text
        .split_once('=')
        .map_or(split_npm(text), |(name, version)| (name, Some(version.trim_start_matches('='))));
    let versions = version.map_or(Versions::Any, |version| Versions::Exactly(version.into()));
    if text.contains(['*', '?', '^']) { Err(why) } else { Ok((name.to_owned(), versions)) }
}

fn parse_since(text: &str) -> Result<String, &'static str> {
    let in_utc = || jiff::tz::Offset::UTC.to_timestamp(text.parse().ok()?).ok();
    let by_date = || text.parse().ok().or_else(in_utc).map(|time: jiff::Timestamp| format!("{time:.3}"));
    let by_age = humantime::parse_duration(text).ok().map(|age| crate::host::time_from_now(age, false));
    by_age.or_else(by_date).ok_or("write a date such as 2026-12-01, or a duration such as 30d")
}
