//! A hand-written Dockerfile, carried over into a manifest.
//!
//! Instructions are taken in order. Each becomes declared entries where that builds the same
//! thing, and otherwise a step. [`draft`] knows when an entry may move ahead of earlier steps.

mod apply;
mod apt_sources;
mod copy;
mod downloads;
mod draft;
mod exports;
mod lift;
mod order;
mod run;
mod settings;

use std::collections::{BTreeMap, HashSet};

use draft::{Draft, MAX_BYTES, MAX_ENTRIES};
use sandcast_core::dockerfile::parse;
use sandcast_core::dockerfile::parse::scope::Scope;
use sandcast_core::dockerfile::parse::{Instruction, Text};
use sandcast_core::manifest::{Foundation, Manifest};
use sandcast_core::oci::paths;
use sandcast_core::support::{Code, Diagnostic, Result, Source, Verdict, problem, units};
use serde::Serialize;

/// The Dockerfile's build context. Importing reaches the disk only through this.
pub trait BuildContext {
    /// What a source of `COPY`, which may be a pattern, names.
    fn find(&self, pattern: &str) -> Vec<ContextFile>;

    /// The content of a small file, such as a key. `None` for any other, which is then copied unread.
    fn read(&self, file: &ContextFile) -> Option<Vec<u8>>;
}

/// A file or folder of the build context that a Dockerfile copies.
pub struct ContextFile {
    /// Relative to the context; `.` for all of it.
    pub path: String,
    pub is_folder: bool,
    pub mode: u32,
    /// Set for a file that `ADD` unpacks.
    pub archive: Option<super::archive::Archive>,
}

#[derive(Debug)]
pub struct Imported {
    pub manifest: Manifest,
    /// What the class's folder needs: each new `source`, and the path in the context that it is.
    pub files: BTreeMap<String, String>,
    pub fates: Vec<Fate>,
    /// The findings are what could not be carried over.
    pub verdict: Verdict,
}

/// Where one instruction went.
#[derive(Debug, Serialize)]
pub struct Fate {
    pub line: usize,
    pub instruction: String,
    pub became: Vec<String>,
    /// Why an install in it has stayed a step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

struct Importer<'a> {
    source: &'a Source,
    context: &'a dyn BuildContext,
    scope: Scope,
    /// The variables that the Dockerfile reads anywhere.
    named: HashSet<String>,
    /// The stages that have ended: by name and by number, the image that each is, if it added nothing.
    stages: BTreeMap<String, Option<String>>,
    copied_keys: apt_sources::CopiedKeys,
    draft: Draft,
    files: BTreeMap<String, String>,
    verdict: Verdict,
}

/// Turns a Dockerfile into a manifest, and says where each instruction went.
pub fn import(source: &Source, context: &dyn BuildContext) -> Result<Imported> {
    if source.text.len() > MAX_BYTES {
        let problem =
            problem!(Limit, "{} is larger than the {MAX_BYTES} bytes that a manifest can hold", source.name);
        return Err(problem.hint("move long scripts and heredocs into files").invalid());
    }
    let file = parse::parse(source)?;
    let kept = kept_stages(&file);
    if kept.is_empty() {
        let problem = problem!(Syntax, "there is no `FROM`");
        return Err(problem.at(source.locate(0..0)).hint("name a Dockerfile").invalid());
    }
    let (stages, draft, files, verdict) = Default::default();
    let scope = Scope::new(file.escape);
    let named = exports::names_in(&source.text);
    let copied_keys = apt_sources::keys_of_copied_lists(&file, context);
    let mut importer = Importer { source, context, scope, named, stages, copied_keys, draft, files, verdict };
    let mut fates = Vec::new();
    let mut stage = None::<usize>;
    for (index, instruction) in file.instructions.iter().enumerate() {
        if instruction.keyword == "FROM" {
            stage = Some(stage.map_or(0, |stage| stage + 1));
            let is_empty = file.instructions.get(index + 1).is_none_or(|next| next.keyword == "FROM");
            importer.note_stage(instruction, stage.unwrap_or(0), is_empty);
        }
        match stage {
            Some(stage) if !kept.contains(&stage) => importer.draft.record("another stage"),
            _ => importer.instruction(instruction),
        }
        importer.scope.apply(instruction);
        importer.scope.within_limit(source, instruction)?;
        if importer.draft.is_overfull() {
            let message =
                format!("the manifest would have over {MAX_ENTRIES} entries, or {MAX_BYTES} bytes of steps");
            let problem = Diagnostic::new(Code::Limit, message).at(source.locate(instruction.span.clone()));
            let hint = "move long runs of commands into a script, and copy folders whole";
            return Err(problem.hint(hint).invalid());
        }
        let words = format!("{} {}", instruction.keyword, instruction.arguments);
        let words = units::shortened(&words.split_whitespace().collect::<Vec<_>>().join(" "), 60);
        let line = source.line_of(instruction.span.start);
        fates.push(Fate {
            line,
            instruction: words,
            became: importer.draft.take_record(),
            reason: importer.draft.take_reasons(),
        });
    }
    let Importer { draft, files, verdict, .. } = importer;
    Ok(Imported { manifest: draft.finish(), files, fates, verdict })
}

/// The last stage, and those that it is built on.
fn kept_stages(file: &parse::Dockerfile) -> Vec<usize> {
    let mut scope = Scope::new(file.escape);
    let mut stages = Vec::new();
    for instruction in &file.instructions {
        if instruction.keyword == "FROM" {
            stages.push(scope.from(instruction));
        }
        scope.apply(instruction);
    }
    let parent = |stage: &usize| {
        stages[..*stage]
            .iter()
            .rposition(|other| other.name == Some(stages[*stage].image.text.to_lowercase()))
    };
    std::iter::successors(stages.len().checked_sub(1), parent).collect()
}

impl Importer<'_> {
    fn instruction(&mut self, instruction: &Instruction) {
        match instruction.keyword {
            _ if instruction.is_onbuild => {
                self.leave_out(instruction, "`ONBUILD` acts only on images that are built on this one")
            }
            "FROM" => self.from(instruction),
            "ARG" => self.draft.record("its value, where it is used"),
            "RUN" => self.run(instruction),
            "COPY" | "ADD" => self.copy(instruction),
            _ => self.setting(instruction),
        }
    }

    fn note_stage(&mut self, from: &Instruction, number: usize, is_empty: bool) {
        let stage = self.scope.from(from);
        let earlier = self.stages.get(&stage.image.text.to_lowercase()).cloned();
        let image = if is_empty { earlier.unwrap_or(Some(stage.image.text)) } else { None };
        self.stages
            .extend(stage.name.into_iter().chain([number.to_string()]).map(|name| (name, image.clone())));
    }

    fn from(&mut self, instruction: &Instruction) {
        if !self.draft.manifest.from.image().is_empty() {
            self.draft.is_cmd_inherited = true;
            return self.draft.record("joined to the stage that it builds on");
        }
        let image = self.scope.from(instruction).image;
        if image.is_partial {
            let message = format!("the base `{}` depends on a build argument with no default", image.text);
            self.gap(instruction, message, "write the image in `from`");
        }
        let platform = instruction.flag("platform").map(|platform| self.scope.expand_global(platform));
        self.draft.manifest.platform =
            platform.filter(|platform| !platform.is_partial).map(|platform| platform.text);
        self.draft.manifest.from = Foundation::Image(image.text);
        self.draft.record("from");
    }

    /// The text with its variables filled in. One that only the base sets is a gap.
    fn known(&mut self, instruction: &Instruction, text: &Text) -> String {
        let word = self.scope.expand(text);
        if word.is_partial {
            let message = format!("`{}` depends on a value from outside the Dockerfile", word.text);
            self.gap(instruction, message, "write the value out in the manifest");
        }
        word.text
    }

    fn gap(&mut self, instruction: &Instruction, message: String, hint: &str) {
        let gap = self.remark(instruction, "gap", message);
        self.verdict.findings.push(gap.hint(hint));
    }

    fn leave_out(&mut self, instruction: &Instruction, why: &str) {
        let note = self.remark(instruction, "left out", format!("left out: {why}"));
        // The table shows every place, so one note of each kind is enough.
        if !self.verdict.notes.iter().any(|earlier| earlier.message == note.message) {
            self.verdict.notes.push(note.hint("check that the image can do without it"));
        }
    }

    fn move_up(&mut self, instruction: &Instruction, why: &str) {
        let note = self.remark(instruction, "moved up", format!("moved up: {why}"));
        self.verdict.notes.push(note.hint("check that the order does not matter"));
    }

    fn remark(&mut self, instruction: &Instruction, fate: &str, message: String) -> Diagnostic {
        self.draft.record(fate);
        Diagnostic::new(Code::NotImported, message).at(self.source.locate(instruction.span.clone()))
    }
}

/// Resolves a path from the folder `base`, and leaves no `.`, `..` or slash at the end.
fn absolute(base: &str, path: &str) -> String {
    format!("/{}", paths::clean(&paths::join(if path.starts_with('/') { "" } else { base }, path)))
}

#[cfg(test)]
mod tests;
