//! Runs, sandboxes and snapshots as tables.

use sandcast_core::support::{Table, json, quote, units};

use crate::sandbox::Record;
use crate::sandbox::snapshot::Snapshot;
use crate::service::named::Overview;

const COMMAND_COLUMNS: usize = 50;
const HOST_COLUMNS: usize = 60;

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

pub fn sandboxes(all: &[Overview]) -> Table {
    let rows = all.iter().map(|one| {
        let doing = match one.exit_code {
            Some(code) => format!("exit {code}"),
            None if one.running => "running".to_owned(),
            None => String::new(),
        };
        [
            one.name.clone(),
            json::word(&one.state),
            one.agent.clone().unwrap_or(one.image.clone()),
            doing,
            one.branch.clone().unwrap_or_default(),
            one.owner.clone().unwrap_or_default(),
            to_the_second(&one.last_active),
            units::shortened(&one.refused.join(" "), HOST_COLUMNS),
        ]
    });
    Table::new(&["name", "state", "of", "command", "branch", "owner", "last active", "refused"], rows)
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
