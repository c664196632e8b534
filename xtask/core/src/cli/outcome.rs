//! What a command hands back: one result in two forms, and its diagnostics.

use serde::Serialize;
use serde_json::{Value, json};

use crate::host::Synced;
use crate::support::{Diagnostic, Exit, Failure, Verdict, json};

/// What a command has to report: its text, its JSON, its diagnostics and its exit code.
pub struct Outcome {
    pub text: String,
    /// `None` when the text is a document in a format of its own.
    data: Option<Value>,
    pub verdict: Verdict,
    exit_code: Option<u8>,
}

impl Outcome {
    /// A result for people as `text`, and for `--json` as `data`, which must encode as an object.
    pub fn new(data: &impl Serialize, text: String) -> Self {
        Self { data: Some(json::value(data)), ..Self::document(text) }
    }

    /// A result in a format of its own, such as SARIF, which `--json` does not wrap.
    pub fn document(text: String) -> Self {
        Self { text, data: None, verdict: Verdict::default(), exit_code: None }
    }

    /// A result that has only diagnostics, and a line to print when there is no finding.
    pub fn judged(verdict: Verdict, all_clear: String) -> Self {
        let text = if verdict.findings.is_empty() { all_clear + "\n" } else { String::new() };
        Self::new(&json!({}), text).with(verdict)
    }

    /// Reports which generated files were written, or have drifted. `noun` says what those files are.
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

    /// Adds findings, which make the command fail.
    pub fn with_findings(self, findings: Vec<Diagnostic>) -> Self {
        self.with(Verdict { findings, notes: Vec::new() })
    }

    /// Adds notes, which do not make the command fail.
    pub fn with_notes(self, notes: Vec<Diagnostic>) -> Self {
        self.with(Verdict { findings: Vec::new(), notes })
    }

    /// Adds a verdict's findings and notes.
    pub fn with(mut self, verdict: Verdict) -> Self {
        self.verdict.extend(verdict);
        self
    }

    /// Sets the exit code, as for a command that ran in a sandbox.
    pub fn exiting(self, code: u8) -> Self {
        Self { exit_code: Some(code), ..self }
    }

    /// The exit code that was set, or else 1 if there is a finding.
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
