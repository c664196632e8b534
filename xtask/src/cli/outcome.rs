//! What a command hands back: one result in two forms, and its diagnostics.

use serde::Serialize;
use serde_json::{Value, json};

use crate::host::{Synced, terminal};
use crate::inventory::Inspection;
use crate::project::edit::Saved;
use crate::run::Record;
use crate::support::{Diagnostic, Exit, Failure, Result, Verdict, json, text::wrote};

/// The exit code of `run` and `replay` when the failure is theirs and not the command's.
pub const OWN_FAILURE: u8 = 125;

pub struct Outcome {
    pub text: String,
    /// `None` when the text is a document in a format of its own.
    data: Option<Value>,
    pub verdict: Verdict,
    exit_code: Option<u8>,
}

impl Outcome {
    /// `data` must encode as a JSON object.
    pub fn new(data: &impl Serialize, text: String) -> Self {
        Self { data: Some(json::value(data)), ..Self::document(text) }
    }

    pub fn document(text: String) -> Self {
        Self { text, data: None, verdict: Verdict::default(), exit_code: None }
    }

    /// Only diagnostics, and a line to print when there is no finding.
    pub fn judged(verdict: Verdict, all_clear: String) -> Self {
        let text = if verdict.findings.is_empty() { all_clear + "\n" } else { String::new() };
        Self::new(&json!({}), text).with(verdict)
    }

    /// `noun` says what the generated files are.
    pub fn synced(synced: Synced, noun: &str) -> Self {
        let files = match synced {
            Synced::Checked(findings) => {
                return Self::judged(
                    Verdict { findings, notes: Vec::new() },
                    format!("every {noun} is up to date"),
                );
            }
            Synced::Written(files) => files,
        };
        let lines = files.iter().map(|(path, is_written)| {
            format!("{} {path}\n", if *is_written { "wrote" } else { "unchanged" })
        });
        let written: Vec<_> =
            files.iter().filter(|(_, is_written)| *is_written).map(|(path, _)| path).collect();
        Self::new(&json!({ "written": written }), lines.collect())
    }

    /// For `run` and `replay`, which exit as the command did.
    pub fn of_run(ran: Result<Record>) -> Self {
        match ran {
            Ok(record) => {
                terminal::progress("Recorded", &record.id);
                Self::new(&record, String::new()).exiting(record.exit_code.unwrap_or_default() as u8)
            }
            Err(failure) => Self::from(failure).exiting(OWN_FAILURE),
        }
    }

    /// Fails a command whose answer rests on a list of packages that is not whole.
    pub fn resting_on(self, inspection: &Inspection) -> Self {
        self.with_findings(inspection.inventory.findings())
    }

    pub fn with_findings(self, findings: Vec<Diagnostic>) -> Self {
        self.with(Verdict { findings, notes: Vec::new() })
    }

    pub fn with_notes(self, notes: Vec<Diagnostic>) -> Self {
        self.with(Verdict { findings: Vec::new(), notes })
    }

    pub fn with(mut self, verdict: Verdict) -> Self {
        self.verdict.extend(verdict);
        self
    }

    pub fn exiting(self, code: u8) -> Self {
        Self { exit_code: Some(code), ..self }
    }

    pub fn exit_code(&self) -> u8 {
        self.exit_code.unwrap_or(if self.verdict.findings.is_empty() { 0 } else { Exit::Refused as u8 })
    }

    pub fn to_json(&self) -> Option<String> {
        let mut data = self.data.clone()?;
        data["findings"] = json!(self.verdict.findings);
        data["notes"] = json!(self.verdict.notes);
        Some(json::pretty(&data))
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        let code = failure.exit as u8;
        Self::judged(failure.into(), String::new()).exiting(code)
    }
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
