//! What a command hands back: one result in two forms, and its diagnostics.

use serde::Serialize;
use serde_json::{Value, json};

use crate::inventory::Inspection;
use crate::support::diagnostic::{Diagnostic, Exit, Failure, Verdict};
use crate::support::generated::Generated;
use crate::support::json;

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

    /// Which of the generated files had to be written.
    pub fn written(wanted: &[Generated], written: &[String]) -> Self {
        let state = |file: &Generated| if written.contains(&file.path) { "wrote" } else { "unchanged" };
        Self::new(
            &json!({ "written": written }),
            wanted.iter().map(|file| format!("{} {}\n", state(file), file.path)).collect(),
        )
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
