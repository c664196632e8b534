//! All that reaches outside the program, made once in `main` and handed down.

use std::sync::Mutex;

use super::{Image, Registries};
use crate::engine::Engine;
use crate::host::{Home, Root};
use crate::support::{Diagnostic, Result, Verdict};

pub struct Context {
    /// Where the command starts from.
    pub cwd: Root,
    pub home: Home,
    pub engine: Engine,
    pub registries: Registries,
    /// Whether standard output is kept for one JSON document.
    pub is_json: bool,
    /// What `run:ID` names. The records stand after most of those who ask.
    pub image_of_run: fn(&Context, &str) -> Result<Image>,
    /// Printed after the command's result, also when it fails.
    pub notes: Mutex<Vec<Diagnostic>>,
}

impl Context {
    pub fn note(&self, note: Diagnostic) {
        let mut notes = self.notes.lock().expect("no thread panics with the lock");
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn note_all(&self, notes: impl IntoIterator<Item = Diagnostic>) {
        notes.into_iter().for_each(|note| self.note(note));
    }

    pub fn take_notes(&self) -> Vec<Diagnostic> {
        std::mem::take(&mut self.notes.lock().expect("no thread panics with the lock"))
    }

    /// Keeps the notes, and gives the findings.
    pub fn findings_of(&self, verdict: Verdict) -> Vec<Diagnostic> {
        self.note_all(verdict.notes);
        verdict.findings
    }

    /// For what a command can do without: its failure becomes a note.
    pub fn or_note<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|failure| self.note_all(failure.findings)).ok()
    }
}
