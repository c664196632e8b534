//! `records list` and `records export`: from a filter to the runs that match it.

use std::collections::BTreeSet;

use sandcast_core::host::terminal;
use sandcast_core::support::{Result, printable, problem};
use sandcast_images::advisories::Advisories;
use sandcast_images::image::Context;
use sandcast_images::inventory::audit::Ecosystem;
use serde::Serialize;

use super::past_images;
use crate::sandbox::Record;
use crate::service::Service;
use crate::store::{Query, Store, Versions, decode};

/// A list is held in memory. `records export` has no limit.
const MAX_LISTED: u32 = 10_000;

/// Which records to list or export.
pub struct Filter<'a> {
    /// What the store can answer by itself. Its `starts` come from the other fields.
    pub query: Query,
    pub package: Option<(String, Versions)>,
    /// Any of an advisory's names.
    pub advisory: Option<String>,
    pub advisories: &'a Advisories,
}

#[derive(Serialize)]
pub struct Listing {
    pub records: Vec<Record>,
    /// Whether every run was searched, and every match is listed.
    pub complete: bool,
}

impl Filter<'_> {
    /// Gives the newest matching records, up to `limit`.
    pub fn list(&self, context: &Context, limit: u32) -> Result<Listing> {
        let store = Service::open(context)?.store;
        let limit = limit.min(MAX_LISTED);
        let (starts, is_searched) = self.starts(context, &store)?;
        let mut records = Vec::new();
        let query = Query { starts, ..self.query.clone() };
        store.search(&query, Some(limit + 1), |record| decode(record).map(|record| records.push(record)))?;
        let is_cut = records.len() > limit as usize;
        if records.is_empty() {
            let caveat = if is_searched { "" } else { ", but not every run could be searched" };
            terminal::progress("Found", printable(&self.explain_nothing(&store, caveat)?));
        } else if is_cut {
            records.pop();
            let note = problem!(Limit, "more runs match than the {limit} listed");
            context.note(note.hint(format!("raise `--limit`, up to {MAX_LISTED}, or use `records export`")));
        }
        Ok(Listing { records, complete: is_searched && !is_cut })
    }

    /// Prints every matching record as one line of JSON.
    pub fn export(&self, context: &Context) -> Result<()> {
        let store = Service::open(context)?.store;
        let (starts, _) = self.starts(context, &store)?;
        let query = Query { starts, ..self.query.clone() };
        store.search(&query, None, |record| Ok(terminal::result(&format!("{record}\n"))?))
    }

    /// The images and snapshots that a run must have started from, if the filter asks that. Also gives whether all could be read.
    fn starts(&self, context: &Context, store: &Store) -> Result<(Option<BTreeSet<String>>, bool)> {
        let is_searched = (self.package.is_none() && self.advisory.is_none())
            || past_images::list_packages(context, store, self.advisory.is_some())?;
        let exposed = self.advisory.as_ref().map(|id| {
            let used = store.ecosystems()?;
            let find = |ecosystems: &BTreeSet<Ecosystem>| self.advisories.named(context, id, ecosystems);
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

    /// Why nothing matched, as far as that can be told. Silence would read as "no run was affected".
    fn explain_nothing(&self, store: &Store, caveat: &str) -> Result<String> {
        if !store.has_runs()? {
            return Ok("no records here; `sandcast records add FILE` takes an export".into());
        }
        if let Some((name, _)) = &self.package {
            let versions: BTreeSet<String> =
                store.versions_of(name)?.into_iter().map(|(version, ..)| version).collect();
            if !versions.is_empty() {
                return Ok(format!(
                    "no matching run{caveat}; runs had {name} {}",
                    Vec::from_iter(versions).join(", ")
                ));
            }
        }
        Ok(format!("no matching run{caveat}"))
    }
}
