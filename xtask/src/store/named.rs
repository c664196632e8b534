//! The sandboxes that last under a name.

use sandcast_core::support::{Failure, Result, json, problem};

use super::{NONE, Store, params};
use crate::sandbox::{Named, Sandbox};

impl Store {
    /// Adds a named sandbox, or replaces it.
    pub fn put_named(&self, named: &Named) -> Result<()> {
        let statement = "INSERT INTO named VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) ON CONFLICT (name) DO UPDATE SET
                         entry = excluded.entry, has_been_ready = excluded.has_been_ready, keeper = excluded.keeper,
                         has_news = excluded.has_news, due_at = excluded.due_at, takes_place = excluded.takes_place";
        let Named { name, has_been_ready, keeper, served, .. } = named;
        let owner = served.as_ref().and(named.owner.as_ref());
        let started_at = served.as_ref().map(|served| &served.started_at);
        let due_at = served.as_ref().map(|_| named.expires_at());
        let takes_place = served.is_some() && named.has_container;
        let entry = json::compact(named);
        self.change(
            statement,
            params![
                name,
                entry,
                has_been_ready,
                keeper,
                named.has_news(),
                owner,
                started_at,
                due_at,
                takes_place
            ],
        )
    }

    /// Changes the sandbox as it now is, with no other writer in between, and gives the result.
    pub fn change_named(&self, name: &str, change: impl FnOnce(&mut Named) -> Result<()>) -> Result<Named> {
        self.transaction(|| {
            let mut named = self.named(name)?;
            change(&mut named)?;
            self.put_named(&named)?;
            Ok(named)
        })
    }

    /// Forgets a named sandbox. Its record stays.
    pub fn remove_named(&self, name: &str) -> Result<()> {
        self.change("DELETE FROM named WHERE name = ?", [name])
    }

    /// The sandbox of this name, if there is one.
    pub fn find_named(&self, name: &str) -> Result<Option<Named>> {
        self.find("SELECT entry FROM named WHERE name = ?", [name])
    }

    /// The sandbox of this name, which must exist.
    pub fn named(&self, name: &str) -> Result<Named> {
        self.find_named(name)?.ok_or_else(|| no_such_sandbox(name))
    }

    /// All named sandboxes, sorted by name.
    pub fn all_named(&self) -> Result<Vec<Named>> {
        self.all("SELECT entry FROM named ORDER BY name", NONE)
    }

    /// The names of those that have never been ready.
    pub fn unfinished_named(&self) -> Result<Vec<String>> {
        self.all("SELECT json_quote(name) FROM named WHERE has_been_ready = 0", NONE)
    }

    /// The names of those that a keeper supervises.
    pub fn kept_by(&self, keeper: &str) -> Result<Vec<String>> {
        self.all("SELECT json_quote(name) FROM named WHERE keeper = ?", [keeper])
    }

    /// The sandboxes for which this keeper has something to do.
    pub fn news_for(&self, keeper: &str) -> Result<Vec<Named>> {
        self.all("SELECT entry FROM named WHERE keeper = ? AND has_news = 1", [keeper])
    }

    /// How many sandboxes of servers have a container.
    pub fn places_taken(&self) -> Result<usize> {
        Ok(self
            .find("SELECT CAST(count(*) AS TEXT) FROM named WHERE takes_place = 1", NONE)?
            .unwrap_or_default())
    }

    /// The keepers of those sandboxes.
    pub fn keepers_of_places(&self) -> Result<Vec<String>> {
        self.all("SELECT json_quote(keeper) FROM named WHERE takes_place = 1 AND keeper IS NOT NULL GROUP BY keeper", NONE)
    }

    /// The names of those of them that have this keeper, or none.
    pub fn places_of(&self, keeper: Option<&str>) -> Result<Vec<String>> {
        let all = "SELECT json_quote(name) FROM named WHERE takes_place = 1 AND has_been_ready = 1";
        match keeper {
            Some(keeper) => self.all(&format!("{all} AND keeper = ?"), [keeper]),
            None => self.all(&format!("{all} AND keeper IS NULL"), NONE),
        }
    }

    /// The names of the sandboxes of servers whose time is up.
    pub fn due_by(&self, time: &str) -> Result<Vec<String>> {
        self.all("SELECT json_quote(name) FROM named WHERE due_at <= ? AND has_been_ready = 1", [time])
    }

    /// The names of all sandboxes of servers.
    pub fn served_names(&self) -> Result<Vec<String>> {
        self.all("SELECT json_quote(name) FROM named WHERE owner IS NOT NULL", NONE)
    }

    /// The next of an owner's sandboxes on servers, by their start and name. `after` has those two of the last before them.
    pub fn served_page(
        &self,
        owner: &str,
        after: Option<(&str, &str)>,
        is_ascending: bool,
    ) -> Result<Vec<Named>> {
        let (beyond, order, first) = if is_ascending { (">", "ASC", "") } else { ("<", "DESC", "~") };
        let (time, name) = after.unwrap_or((first, ""));
        let query = format!(
            "SELECT entry FROM named WHERE owner = ? AND has_been_ready = 1 AND (started_at, name) {beyond} (?, ?)
             ORDER BY started_at {order}, name {order} LIMIT 200"
        );
        self.all(&query, [owner, time, name])
    }

    /// The container that a named sandbox has, or is getting.
    pub fn container_of(&self, name: &str) -> Result<Option<Sandbox>> {
        let query = "SELECT entry FROM sandboxes
                     WHERE entry ->> 'run' = ? AND entry ->> 'state' IN ('creating', 'preparing', 'ready')";
        self.find(query, [name])
    }
}

fn no_such_sandbox(name: &str) -> Failure {
    problem!(NoSuchSandbox, "there is no sandbox {name:?}")
        .hint("`sandcast sandbox list` shows them")
        .invalid()
}
