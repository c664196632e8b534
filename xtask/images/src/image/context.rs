//! All that reaches outside the program, made once in `main` and handed down.

use sandcast_core::host::site::Site;
use std::collections::HashSet;
use std::sync::{Mutex, OnceLock};

use sandcast_core::host::{Home, Root};
use sandcast_core::support::{Diagnostic, Result, Verdict};

use super::{Image, Registries};
use crate::engine::Engine;

/// Resolves `run:ID`. It is a function pointer because the store of runs is in a later crate.
pub type ImageOfRun = fn(&Context, &str) -> Result<Image>;

/// What every command is handed: the engine, the home folder, the registries, and a place for notes.
pub struct Context {
    /// Where the command starts from.
    pub cwd: Root,
    pub home: Home,
    pub engine: Engine,
    pub registries: Registries,
    /// Whether standard output is kept for one JSON document.
    pub is_json: bool,
    pub image_of_run: ImageOfRun,
    /// Where the command makes sandboxes, once its flags have said so.
    pub site: OnceLock<Site>,
    /// The values of `--build-secret`.
    pub build_secrets: Vec<String>,
    /// The tags under which this command has built a class, so that it builds a parent once.
    pub built: Mutex<HashSet<String>>,
    /// Printed after the command's result, also when it fails.
    pub notes: Mutex<Vec<Diagnostic>>,
}

impl AsRef<Root> for Context {
    fn as_ref(&self) -> &Root {
        &self.cwd
    }
}

impl Context {
    /// The context of a command in this folder, with the home and the engine that the environment names.
    pub fn new(cwd: Root, is_json: bool, image_of_run: ImageOfRun) -> Result<Self> {
        let home = Home::find()?;
        Ok(Self {
            cwd,
            engine: Engine::new(&home),
            home,
            registries: Registries::default(),
            is_json,
            image_of_run,
            site: OnceLock::new(),
            build_secrets: Vec::new(),
            built: Mutex::default(),
            notes: Mutex::default(),
        })
    }

    /// A context of the same command that owns all its parts, and has notes of its own.
    pub fn for_another_thread(&self) -> Self {
        Self {
            cwd: self.cwd.clone(),
            home: self.home.clone(),
            engine: self.engine.clone(),
            registries: self.registries.clone(),
            is_json: self.is_json,
            image_of_run: self.image_of_run,
            site: self.site.clone(),
            build_secrets: self.build_secrets.clone(),
            built: Mutex::default(),
            notes: Mutex::default(),
        }
    }

    /// Keeps a note for the end of the command, unless it has that one already.
    pub fn note(&self, note: Diagnostic) {
        let mut notes = self.notes.lock().expect("no thread panics with the lock");
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Keeps each of these notes.
    pub fn note_all(&self, notes: impl IntoIterator<Item = Diagnostic>) {
        notes.into_iter().for_each(|note| self.note(note));
    }

    /// Takes out the notes that were kept so far.
    pub fn take_notes(&self) -> Vec<Diagnostic> {
        std::mem::take(&mut self.notes.lock().expect("no thread panics with the lock"))
    }

    /// Keeps the notes, and gives the findings.
    pub fn findings_of(&self, verdict: Verdict) -> Vec<Diagnostic> {
        self.note_all(verdict.notes);
        verdict.findings
    }

    /// Turns a failure into a note, for what a command can do without.
    pub fn or_note<T>(&self, result: Result<T>) -> Option<T> {
        result.map_err(|failure| self.note_all(failure.findings)).ok()
    }
}
