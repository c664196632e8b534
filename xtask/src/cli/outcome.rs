//! The outcomes that several commands share.

use sandcast_core::cli::Outcome;
use sandcast_core::host::terminal;
use sandcast_core::support::text::wrote;
use sandcast_core::support::{Result, json};
use serde_json::{Value, json};

use crate::authoring::edit::Saved;
use crate::sandbox::Record;
use crate::workspace::sync::Synced;

/// The exit code of `run` and `replay` when the failure is theirs and not the command's.
pub const OWN_FAILURE: u8 = 125;

/// The outcome of `run` and `replay`, which exit as the command did.
pub fn of_run(ran: Result<Record>) -> Outcome {
    match ran {
        Ok(record) => {
            terminal::progress("Recorded", &record.id);
            Outcome::new(&record, String::new()).exiting(record.exit_code.unwrap_or_default() as u8)
        }
        Err(failure) => Outcome::from(failure).exiting(OWN_FAILURE),
    }
}

/// The outcome of a call that only passes on a command's exit code.
pub fn of_command(ended: Result<i32>) -> Outcome {
    match ended {
        Ok(code) => Outcome::new(&json!({ "exitCode": code }), String::new()).exiting(code as u8),
        Err(failure) => Outcome::from(failure).exiting(OWN_FAILURE),
    }
}

/// Says where a sandbox's work is, and its commits. `data` is a JSON object, which gets the sync's own keys too.
pub fn of_sync(synced: Synced, mut data: Value) -> Outcome {
    let place = synced.reference.trim_start_matches("refs/heads/");
    let mut text = format!("{place} is at {:.12}", synced.commit);
    text += if synced.commits.is_empty() { ", with no new commit\n" } else { ":\n" };
    for commit in &synced.commits {
        text += &format!("  {commit}\n");
    }
    if let (Some(data), Value::Object(own)) = (data.as_object_mut(), json::value(&synced)) {
        data.extend(own);
    }
    Outcome::new(&data, text).with_findings(Vec::from_iter(synced.finding))
}

impl From<Saved> for Outcome {
    fn from(Saved { changes, written, new_overlay, verdict }: Saved) -> Self {
        let mut text = changes.iter().map(|line| format!("{line}\n")).collect::<String>() + &wrote(&written);
        text.extend(
            new_overlay.map(|path| format!("a profile names it with `images = {{ overlay = {path:?} }}`\n")),
        );
        Self::new(&json!({ "changes": changes, "written": written }), text).with(verdict)
    }
}
