//! The events of runs, in the order in which they were written.

use sandcast_core::host;
use sandcast_core::support::{Result, json};

use super::{Store, params};
use crate::sandbox::Event;
use crate::sandbox::event::Timed;

impl Store {
    /// Writes an event that happens now.
    pub fn add_event(&self, run: &str, event: Event) -> Result<()> {
        self.add_timed(run, &Timed { time: host::now(), event })
    }

    /// Adds an event that has its time already.
    pub fn add_timed(&self, run: &str, event: &Timed) -> Result<()> {
        self.change("INSERT INTO events (run, entry) VALUES (?, ?)", [run, &json::compact(event)])
    }

    /// The run's events whose number is above `after`, each with its number and as JSON.
    pub fn events(&self, run: &str, after: i64) -> Result<Vec<(i64, String)>> {
        let query =
            "SELECT json_array(number, entry) FROM events WHERE run = ? AND number > ? ORDER BY number";
        self.all(query, params![run, after])
    }

    /// Deletes the events of the runs that are over, and whose last event was before `time`.
    pub fn expire_events(&self, time: &str) -> Result<()> {
        let statement = "DELETE FROM events WHERE run IN (SELECT run FROM events GROUP BY run HAVING max(json(entry) ->> 'time') < ?)
                         AND run NOT IN (SELECT entry ->> 'run' FROM sandboxes UNION SELECT name FROM named)";
        self.change(statement, [time])
    }
}
