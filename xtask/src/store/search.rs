//! Finding runs. Each test has an index, so that a million records answer as quickly as ten.

use std::collections::BTreeSet;

use sandcast_core::support::{Result, json};

use super::{NONE, Store, params};

/// The fewest digits that count as the start of a digest, so that the name of a class is not taken for one.
const SHORTEST_PREFIX: usize = 8;

/// The runs that pass every test that is given.
#[derive(Clone)]
pub struct Query {
    pub owner: Option<String>,
    pub task: Option<String>,
    /// A reference as it was given, a class, or the start of a digest.
    pub image: Option<String>,
    pub since: Option<String>,
    /// The images and snapshots of which a run must have started from one.
    pub starts: Option<BTreeSet<String>>,
}

impl Store {
    /// Gives `visit` each matching record as JSON: newest first, and one at a time, since there may be millions.
    pub fn search(
        &self,
        query: &Query,
        limit: Option<u32>,
        mut visit: impl FnMut(&str) -> Result<()>,
    ) -> Result<()> {
        let Query { owner, task, image, since, starts } = query;
        let digest = match image.as_ref().map(|text| text.trim_start_matches("sha256:")) {
            Some(digits) if digits.len() >= SHORTEST_PREFIX => Some(format!("sha256:{digits}")),
            _ => None,
        };
        let mut text = "SELECT record FROM runs WHERE true".to_owned();
        let mut values = Vec::new();
        let mut test = |condition: &str, own: &[Option<String>]| {
            if own[0].is_some() {
                text += &format!(" AND {condition}");
                values.extend_from_slice(own);
            }
        };
        test("owner = ?", &params![owner]);
        test("task = ?", &params![task]);
        let past_digest = digest.as_ref().map(|start| format!("{start}g"));
        test(
            "(image = ? OR class = ? OR digest BETWEEN ? AND ?)",
            &params![image, image, digest, past_digest],
        );
        test("start IN (SELECT value FROM json_each(?))", &[starts.as_ref().map(json::compact)]);
        test("started_at >= ?", &params![since]);
        text += &format!(" ORDER BY started_at DESC LIMIT {}", limit.map_or(i64::MAX, i64::from));
        self.0.each(&text, &values, &mut visit)
    }

    /// Whether there is any record.
    pub fn has_runs(&self) -> Result<bool> {
        self.has("FROM runs", NONE)
    }
}
