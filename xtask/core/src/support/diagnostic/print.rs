//! Findings and notes for people, for GitHub's annotations, and as SARIF.

use std::collections::BTreeSet;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use anstyle::{AnsiColor, Style};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use crate::support::{Code, Diagnostic, Verdict, printable};

/// What is escaped in one part of a file's URI.
const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');

const MAX_SHOWN: usize = 500;

/// Notes first, so that what fails the command is nearest the prompt.
pub fn human(verdict: &Verdict) -> Vec<String> {
    let levels = [(&verdict.notes, Level::NOTE), (&verdict.findings, Level::ERROR)];
    let texts = levels.into_iter().flat_map(|(list, level)| {
        let more = if list.len() > MAX_SHOWN {
            Some(format!("and {} more, which `--json` lists", list.len() - MAX_SHOWN))
        } else {
            None
        };
        list.iter().take(MAX_SHOWN).map(move |diagnostic| one(diagnostic, level.clone())).chain(more)
    });
    texts.collect()
}

fn one(diagnostic: &Diagnostic, level: Level) -> String {
    let mut group =
        Group::with_title(level.secondary_title(printable(diagnostic.headline())).id(diagnostic.code.name()));
    if let Some(at) = &diagnostic.location {
        group = match &at.excerpt {
            Some((line, span)) => {
                let snippet = Snippet::source(line).line_start(at.line).path(&at.file);
                group.element(snippet.annotation(AnnotationKind::Primary.span(span.clone())))
            }
            None => group.element(Origin::path(&at.file).line(at.line)),
        };
    }
    let causes =
        diagnostic.causes.iter().map(|cause| Level::NOTE.with_name("cause").message(printable(cause)));
    let hint = diagnostic.hint.iter().map(|hint| Level::HELP.with_name("hint").message(printable(hint)));
    let text = Renderer::styled().render(&[group.elements(causes.chain(hint))]);
    format!("{text}\n{}", diagnostic.diff.as_deref().map(coloured_diff).unwrap_or_default())
}

fn coloured_diff(diff: &str) -> String {
    let coloured = |line: &str| {
        let style = match line.chars().next() {
            Some('+') => AnsiColor::Green.on_default(),
            Some('-') => AnsiColor::Red.on_default(),
            Some('@') => AnsiColor::Cyan.on_default(),
            _ => Style::new(),
        };
        format!("{style}{line}{style:#}\n")
    };
    printable(diff).lines().map(coloured).collect()
}

/// Writes diagnostics as workflow commands, which GitHub shows on the lines of a pull request.
pub fn github(verdict: &Verdict) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let lines = levelled(verdict, "notice").map(|(level, diagnostic)| {
        let place = diagnostic.location.iter().map(|at| {
            format!("file={},line={},", data(&at.file).replace(':', "%3A").replace(',', "%2C"), at.line)
        });
        let place: String = place.collect();
        format!("::{level} {place}title={}::{}\n", diagnostic.code, data(&with_hint(diagnostic)))
    });
    lines.collect()
}

/// Writes diagnostics as a SARIF log.
pub fn sarif(verdict: &Verdict) -> Value {
    let codes: BTreeSet<Code> = levelled(verdict, "note").map(|(_, diagnostic)| diagnostic.code).collect();
    let rules: Vec<Value> = codes
        .iter()
        .map(|code| json!({ "id": code, "shortDescription": { "text": code.summary() } }))
        .collect();
    let results = levelled(verdict, "note").map(|(level, diagnostic)| {
        let locations = diagnostic.location.iter().map(|at| {
            let encode = |part: &str| utf8_percent_encode(part, IN_PATH).to_string();
            let uri = at.file.split('/').map(encode).collect::<Vec<_>>().join("/");
            json!({ "physicalLocation": { "artifactLocation": { "uri": uri }, "region": { "startLine": at.line } } })
        });
        let locations: Vec<Value> = locations.collect();
        json!({ "ruleId": diagnostic.code, "level": level, "message": { "text": with_hint(diagnostic) }, "locations": locations })
    });
    let driver = json!({ "name": "sandcast", "version": env!("CARGO_PKG_VERSION"), "rules": rules });
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{ "tool": { "driver": driver }, "results": results.collect::<Vec<_>>() }],
    })
}

fn levelled<'a>(
    verdict: &'a Verdict,
    note_level: &'static str,
) -> impl Iterator<Item = (&'static str, &'a Diagnostic)> {
    let findings = verdict.findings.iter().map(|finding| ("error", finding));
    findings.chain(verdict.notes.iter().map(move |note| (note_level, note)))
}

fn with_hint(diagnostic: &Diagnostic) -> String {
    diagnostic
        .hint
        .as_ref()
        .map_or(diagnostic.message.clone(), |hint| format!("{}\nhint: {hint}", diagnostic.message))
}
