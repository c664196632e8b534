//! Comments that exempt one instruction from one rule: `# sandcast: allow CODE: the reason`.

use super::Observation;
use crate::dockerfile::parse::{Comment, Dockerfile};
use crate::support::{Code, Diagnostic, Source, Verdict, did_you_mean, problem};

const RULES: [Code; 6] = [
    Code::FloatingBase,
    Code::FloatingNpm,
    Code::FloatingPip,
    Code::UncheckedDownload,
    Code::FloatingGit,
    Code::FloatingTool,
];

/// The text of the comment, without its `#`.
pub fn comment(code: &str, reason: &str) -> String {
    format!("sandcast: allow {code}: {reason}")
}

/// Drops what is exempt from `seen`, which is in the file's order, and reports on the exemptions.
pub(super) fn apply(source: &Source, file: &Dockerfile, seen: &mut Vec<Observation>) -> Verdict {
    let mut verdict = Verdict::default();
    let mut is_exempt = vec![false; seen.len()];
    let above = file.instructions.iter().map(|instruction| (&instruction.comments, instruction.span.clone()));
    for (comments, span) in above.chain([(&file.trailing_comments, 0..0)]) {
        let covered = seen.partition_point(|seen| seen.span.start < span.start)
            ..seen.partition_point(|seen| seen.span.start < span.end);
        for comment in comments {
            let location = || source.locate(comment.span.clone());
            match read(comment) {
                None => {}
                Some(Err(problem)) => verdict.findings.push(problem.at(location())),
                Some(Ok(rule)) => {
                    let matching: Vec<usize> =
                        covered.clone().filter(|&index| seen[index].rule == rule).collect();
                    if matching.is_empty() {
                        let note = problem!(UnusedExemption, "nothing here breaks `{rule}`");
                        let hint = "remove the exemption, or move it above the instruction that needs it";
                        verdict.notes.push(note.at(location()).hint(hint));
                    }
                    matching.into_iter().for_each(|index| is_exempt[index] = true);
                }
            }
        }
    }
    let mut is_exempt = is_exempt.into_iter();
    seen.retain(|_| is_exempt.next() != Some(true));
    verdict
}

/// The rule and the reason of an exemption.
pub fn split(comment: &Comment) -> Option<(&str, &str)> {
    let rest = comment.text.strip_prefix("sandcast:")?.trim_start().strip_prefix("allow")?.trim_start();
    let (name, reason) = rest.split_once([':', ' ']).unwrap_or((rest, ""));
    Some((name, reason.trim_matches([':', ' ', '-'])))
}

fn read(comment: &Comment) -> Option<Result<Code, Diagnostic>> {
    let (name, reason) = split(comment)?;
    Some(match Code::parse(name).filter(|code| RULES.contains(code)) {
        None => {
            Err(problem!(BadExemption, "`{name}` is not a rule")
                .hint(did_you_mean(name, RULES.map(Code::name))))
        }
        Some(_) if reason.is_empty() => Err(problem!(BadExemption, "the exemption gives no reason")
            .hint(format!("write `# {}`", self::comment(name, "why this is safe")))),
        Some(rule) => Ok(rule),
    })
}
