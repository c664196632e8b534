//! The sandboxes that exist. A state changes only by a move that [`State::next`] allows.

use sandcast_core::support::{Result, json, problem};

use super::{NONE, Store};
use crate::sandbox::{Sandbox, State};

impl Store {
    /// Adds a container's row, before that container is made.
    pub fn add_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        self.change(
            "INSERT INTO sandboxes (name, entry) VALUES (?, ?)",
            [&sandbox.name, &json::compact(sandbox)],
        )
    }

    /// Stores the sandbox as it now is. Its state is the stored one, or one that may follow that.
    pub fn update_sandbox(&self, sandbox: &Sandbox) -> Result<()> {
        let earlier = State::ALL
            .into_iter()
            .filter(|from| *from == sandbox.state || from.next().contains(&sandbox.state));
        let statement = "UPDATE sandboxes SET entry = ? WHERE name = ? AND entry ->> 'state' IN (SELECT value FROM json_each(?))";
        let values = [&json::compact(sandbox), &sandbox.name, &json::compact(&Vec::from_iter(earlier))];
        if self.count_changes(statement, values)? == 0 {
            let problem =
                problem!(Store, "the sandbox {} cannot move to {}", sandbox.name, json::word(&sandbox.state));
            return Err(problem.hint("the store was changed while the sandbox was in use").outside());
        }
        Ok(())
    }

    /// Forgets a container that is gone.
    pub fn remove_sandbox(&self, name: &str) -> Result<()> {
        self.change("DELETE FROM sandboxes WHERE name = ?", [name])
    }

    /// The row of the container with this name, if there is one.
    pub fn sandbox(&self, name: &str) -> Result<Option<Sandbox>> {
        self.find("SELECT entry FROM sandboxes WHERE name = ?", [name])
    }

    /// The sandbox that a run has, or still has.
    pub fn sandbox_of(&self, run: &str) -> Result<Option<Sandbox>> {
        self.find(
            "SELECT entry FROM sandboxes WHERE entry ->> 'run' = ? AND entry ->> 'state' != 'pooled' ORDER BY rowid",
            [run],
        )
    }

    /// Lists the containers that may need someone, oldest first. It leaves out those of named sandboxes that are
    /// ready, of which there may be thousands.
    pub fn unsettled_sandboxes(&self) -> Result<Vec<Sandbox>> {
        let query = "SELECT entry FROM sandboxes
                     WHERE entry ->> 'state' IN ('creating', 'pooled', 'preparing', 'running', 'saving', 'held', 'removing')
                     ORDER BY rowid";
        self.all(query, NONE)
    }

    /// The oldest first.
    pub fn sandboxes(&self) -> Result<Vec<Sandbox>> {
        self.all("SELECT entry FROM sandboxes ORDER BY rowid", NONE)
    }
}
