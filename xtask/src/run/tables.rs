//! Runs and snapshots as tables.

use super::{Record, snapshot::Snapshot};
use crate::support::{Table, json, quote, units};

const COMMAND_COLUMNS: usize = 50;

pub fn table(records: &[Record]) -> Table {
    let rows = records.iter().map(|record| {
        let ending = || json::word(&record.outcome);
        let command = quote::words(&record.command);

        [
            record.id.clone(),
            to_the_second(&record.started_at),
            record.image.clone(),
            record.digest.as_ref().map(|digest| digest.short().to_owned()).unwrap_or_default(),
            record.task.clone().unwrap_or_default(),
            record.replay_of.clone().unwrap_or_default(),
            record.exit_code.map_or_else(ending, |code| format!("exit {code}")),
            units::shortened(&command, COMMAND_COLUMNS),
        ]
    });
    Table::new(&["id", "started", "image", "digest", "task", "replay of", "outcome", "command"], rows)
}

pub fn snapshots(snapshots: &[Snapshot]) -> Table {
    let rows = snapshots.iter().map(|one| {
        let expires = one.expires_at.as_deref().map(to_the_second).unwrap_or_default();
        let owner = one.owner.clone().unwrap_or_default();
        [one.name.clone(), owner, one.id.short().into(), to_the_second(&one.created_at), expires]
    });
    Table::new(&["task", "owner", "id", "saved", "expires"], rows)
}

fn to_the_second(time: &str) -> String {
    format!("{time:.19}Z")
}
