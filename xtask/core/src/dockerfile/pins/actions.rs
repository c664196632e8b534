//! `floating-action`: GitHub Actions that a workflow names by tag or branch.

use crate::manifest::requirement::is_commit;
use crate::support::{Diagnostic, Source, problem};

/// Finds each action of a workflow that is not pinned to a commit.
pub fn pins(workflow: &Source) -> Vec<Diagnostic> {
    let mut findings = Vec::new();
    let mut offset = 0;
    // The indent of a key whose value is a block of text, in which `uses:` is only a word.
    let mut text_block = None;
    for line in workflow.text.split_inclusive('\n') {
        let start = offset;
        offset += line.len();
        let entry = line.trim_start_matches([' ', '-']);
        let indent = line.len() - entry.len();
        if entry.trim().is_empty() || text_block.is_some_and(|key_indent| indent > key_indent) {
            continue;
        }
        let entry = entry.split(" #").next().unwrap_or(entry).trim_end();
        text_block = entry.trim_end_matches(['-', '+']).ends_with(['|', '>']).then_some(indent);
        let Some(value) = entry.trim_start_matches(['{', ' ']).strip_prefix("uses:") else { continue };
        let action = value.split(',').next().unwrap_or(value).trim_matches([' ', '"', '\'', '}']);
        let revision = action.rsplit_once('@').map(|(_, revision)| revision.trim_start_matches("sha256:"));
        if !action.starts_with("./") && !revision.is_some_and(is_commit) {
            let at = start + line.find(action).unwrap_or(0);
            let finding = problem!(FloatingAction, "`{action}` is not pinned to a commit");
            let hint = "write the full commit after `@`, and the tag in a comment";
            findings.push(finding.at(workflow.locate(at..at + action.len())).hint(hint));
        }
    }
    findings
}
