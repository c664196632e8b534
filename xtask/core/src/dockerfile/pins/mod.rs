//! `pins`: what in a Dockerfile can change without the file changing.

pub mod actions;
mod base;
mod download;
mod exemption;
pub mod literal;
mod packages;
mod tools;

use std::ops::Range;

pub use exemption::{comment as exemption_comment, split as split_exemption};

use super::parse::scope::Scope;
use super::parse::{self, calls};
use crate::support::{Code, Diagnostic, Result, Source, Verdict};

/// Something that a rule saw, before exemptions are applied.
struct Observation {
    /// The rule that it concerns, and that an exemption names.
    rule: Code,
    certainty: Certainty,
    /// Bytes of the file.
    span: Range<usize>,
    message: String,
    hint: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Certainty {
    Finding,
    /// Worth saying, but no reason to fail.
    Note,
    /// It depends on something that the text does not show.
    Unknown,
}

impl Observation {
    fn new(rule: Code, certainty: Certainty, span: Range<usize>, message: String, hint: &str) -> Self {
        Self { rule, certainty, span, message, hint: hint.into() }
    }

    fn unknown(rule: Code, word: &parse::Word) -> Self {
        let message = format!("whether `{}` is pinned depends on a value from outside the file", word.text);
        let hint = "give the variable a default, or write the version out";
        Self::new(rule, Certainty::Unknown, word.span(), message, hint)
    }
}

/// Finds all that floats in a Dockerfile. With `strict`, an image needs a digest as well as a tag.
pub fn pins(source: &Source, strict: bool) -> Result<Verdict> {
    let file = parse::parse(source)?;
    let mut scope = Scope::new(file.escape);
    let images = base::Images::new(&file, strict);
    let mut downloads = download::Downloads::default();
    let mut seen = Vec::new();
    for instruction in &file.instructions {
        seen.extend(images.observe(instruction, &scope));
        match instruction.keyword {
            "FROM" => downloads.settle(),
            "ADD" => downloads.observe_add(instruction, &scope),
            "RUN" => {
                let calls = calls::of_run(instruction, &scope.variables);
                seen.extend(calls.list.iter().flat_map(|call| packages::observe(call, &scope.variables)));
                seen.extend(calls.list.iter().flat_map(tools::observe));
                downloads.observe_run(&calls.list);
                seen.extend(unread_parts(source, instruction, &calls));
            }
            _ => {}
        }
        scope.apply(instruction);
        scope.within_limit(source, instruction)?;
    }
    downloads.settle();
    seen.extend(downloads.seen);
    seen.sort_by_key(|observation| observation.span.start);

    let mut verdict = exemption::apply(source, &file, &mut seen);
    for Observation { rule, certainty, span, message, hint } in seen {
        let code = if certainty == Certainty::Unknown { Code::UnknownPin } else { rule };
        let list = if certainty == Certainty::Finding { &mut verdict.findings } else { &mut verdict.notes };
        list.push(Diagnostic::new(code, message).at(source.locate(span)).hint(hint));
    }
    Ok(verdict)
}

/// Shell that never runs, or that could not be read.
fn unread_parts(source: &Source, run: &parse::Instruction, calls: &calls::Calls) -> Vec<Observation> {
    let swallowing = calls
        .comments
        .iter()
        .filter(|span| source.line_of(span.start) < source.line_of(span.end.saturating_sub(1)));
    let mut seen: Vec<Observation> = swallowing
        .map(|span| {
            let message =
                "Docker joins these lines first, so this comment hides the rest of the `RUN`".to_owned();
            let hint = "put the comment on a line of its own";
            Observation::new(Code::CommentedOut, Certainty::Note, span.clone(), message, hint)
        })
        .collect();
    if calls.is_too_deep {
        let message = "this command nests too deeply to be read to its end".to_owned();
        let hint = "move it into a script";
        seen.push(Observation::new(Code::UnknownPin, Certainty::Unknown, run.span.clone(), message, hint));
    }
    seen
}

#[cfg(test)]
mod tests;
