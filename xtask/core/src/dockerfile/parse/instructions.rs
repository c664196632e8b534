//! A Dockerfile split into instructions, as BuildKit splits it.

use std::ops::Range;

use super::Text;
use crate::support::{Code, Diagnostic, Failure, Result, Source, did_you_mean, problem};

/// Twice what Linux takes as the one argument that a `RUN` becomes.
const MAX_INSTRUCTION_BYTES: usize = 262_144;
const KEYWORDS: [&str; 18] = [
    "ADD",
    "ARG",
    "CMD",
    "COPY",
    "ENTRYPOINT",
    "ENV",
    "EXPOSE",
    "FROM",
    "HEALTHCHECK",
    "LABEL",
    "MAINTAINER",
    "ONBUILD",
    "RUN",
    "SHELL",
    "STOPSIGNAL",
    "USER",
    "VOLUME",
    "WORKDIR",
];

/// A parsed Dockerfile.
#[derive(Debug)]
pub struct Dockerfile {
    pub escape: char,
    pub instructions: Vec<Instruction>,
    pub trailing_comments: Vec<Comment>,
}

/// One instruction of a Dockerfile, with its place in the file.
#[derive(Debug)]
pub struct Instruction {
    /// In upper case. For `ONBUILD RUN …` this is `RUN`.
    pub keyword: &'static str,
    pub is_onbuild: bool,
    pub flags: Vec<(String, Text)>,
    /// With continuations joined, and the comment lines among them gone.
    pub arguments: Text,
    pub heredocs: Vec<Heredoc>,
    /// Those above it and those among its lines.
    pub comments: Vec<Comment>,
    /// The bytes of the file that it covers.
    pub span: Range<usize>,
}

#[derive(Debug)]
pub struct Heredoc {
    pub name: String,
    pub is_quoted: bool,
    pub body: Text,
}

#[derive(Debug)]
pub struct Comment {
    /// Without the `#`.
    pub text: String,
    pub span: Range<usize>,
}

/// Splits a Dockerfile into its instructions.
pub fn parse(source: &Source) -> Result<Dockerfile> {
    let escape = escape_directive(&source.text);
    let mut lines = source.text.split('\n').scan(0, |offset, line| {
        let start = std::mem::replace(offset, *offset + line.len() + 1);
        Some((start, line))
    });
    let mut instructions = Vec::new();
    let mut comments = Vec::new();
    let mut joined = Text::default();
    while let Some((offset, line)) = lines.next() {
        if let Some(comment) = line.trim().strip_prefix('#') {
            let start = offset + line.len() - line.trim_start().len();
            comments.push(Comment { text: comment.trim().to_owned(), span: start..offset + line.len() });
            continue;
        }
        let continued = line
            .trim_end_matches([' ', '\t', '\r'])
            .strip_suffix(escape)
            .filter(|rest| !rest.ends_with(escape));
        joined.0.extend(Text::at(continued.unwrap_or(line), offset).0);
        if continued.is_none() && !line.trim().is_empty() {
            let text = std::mem::take(&mut joined).trim();
            instructions.push(instruction(source, &text, std::mem::take(&mut comments), &mut lines)?);
        }
    }
    let unfinished = joined.trim();
    if !unfinished.0.is_empty() {
        instructions.push(instruction(source, &unfinished, std::mem::take(&mut comments), &mut lines)?);
    }
    Ok(Dockerfile { escape, instructions, trailing_comments: comments })
}

impl Instruction {
    /// The value of a flag such as `--from`.
    pub fn flag(&self, name: &str) -> Option<&Text> {
        self.flags.iter().find(|(flag, _)| flag == name).map(|(_, value)| value)
    }

    /// The arguments of `COPY`, `ADD` or `VOLUME` in either form, before expansion.
    pub fn list(&self) -> Vec<Text> {
        let words =
            || self.arguments.word_ranges().into_iter().map(|range| self.arguments.slice(range)).collect();
        self.arguments.json_strings().unwrap_or_else(words)
    }

    /// What the shell is given by a `RUN` in shell form.
    pub fn script(&self) -> Text {
        if let ([heredoc], true) = (&self.heredocs[..], self.is_bare_heredoc()) {
            return heredoc.body.clone();
        }
        let mut script = self.arguments.clone();
        for heredoc in &self.heredocs {
            script.push_str("\n", self.span.start as u32);
            script.0.extend(&heredoc.body.0);
            script.push_str(&heredoc.name, self.span.start as u32);
        }
        script
    }

    /// Whether it is `RUN <<END` and nothing more, so that the body is the program.
    pub fn is_bare_heredoc(&self) -> bool {
        let line = self.arguments.to_string();
        let rest = line.strip_prefix("<<").map(|rest| rest.trim_start_matches(['-', ' ']));
        self.heredocs.len() == 1 && rest.is_some_and(|name| !name.contains(char::is_whitespace))
    }
}

/// Directives count only at the very top, before any other line.
fn escape_directive(text: &str) -> char {
    let mut directives = text.lines().map_while(|line| {
        let (key, value) = line.trim().strip_prefix('#')?.split_once('=')?;
        let key = key.trim().to_ascii_lowercase();
        ["syntax", "escape", "check"].contains(&key.as_str()).then(|| (key, value.trim()))
    });
    if directives.any(|(key, value)| key == "escape" && value == "`") { '`' } else { '\\' }
}

fn instruction<'a>(
    source: &Source,
    text: &Text,
    comments: Vec<Comment>,
    lines: &mut impl Iterator<Item = (usize, &'a str)>,
) -> Result<Instruction> {
    let syntax = |message: String, at: &Text, hint: String| {
        Diagnostic::new(Code::Syntax, message).at(source.locate(at.span())).hint(hint).invalid()
    };
    if text.0.len() > MAX_INSTRUCTION_BYTES {
        return Err(too_long(source, text.span()));
    }
    let ranges = text.word_ranges();
    let mut words = ranges.iter().map(|range| (range.start, text.slice(range.clone()))).peekable();
    let is_onbuild = words.next_if(|(_, word)| word.to_string().eq_ignore_ascii_case("ONBUILD")).is_some();
    let written = words.next().map_or_else(|| text.clone(), |(_, word)| word);
    let name: String = written.to_string().chars().take(40).collect();
    let Some(keyword) = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(&name)) else {
        return Err(syntax(format!("unknown instruction {name:?}"), &written, did_you_mean(&name, KEYWORDS)));
    };

    let mut flags = Vec::new();
    while let Some((_, flag)) = words.next_if(|(_, word)| matches!(word.0[..], [('-', _), ('-', _), ..])) {
        let equals = flag.0.iter().position(|(c, _)| *c == '=').unwrap_or(flag.0.len());
        flags.push((flag.slice(2..equals).to_string(), flag.skip(equals + 1)));
    }
    let arguments = text.skip(words.peek().map_or(text.0.len(), |(start, _)| *start));

    let mut heredocs = Vec::new();
    let mut span = text.span();
    let takes_heredocs = matches!(keyword, "RUN" | "COPY" | "ADD") && arguments.json_strings().is_none();
    while takes_heredocs && let Some((_, word)) = words.next() {
        let next = || words.peek().map(|(_, word)| word.to_string()).unwrap_or_default();
        let Some((mut heredoc, strips_tabs)) = heredoc_opened_by(&word.to_string(), next) else { continue };
        loop {
            let Some((offset, line)) = lines.next() else {
                let hint = format!("end it with a line that holds only `{}`", heredoc.name);
                return Err(syntax("this heredoc never ends".into(), &word, hint));
            };
            let kept = if strips_tabs { line.trim_start_matches('\t') } else { line };
            span.end = offset + line.len();
            if kept == heredoc.name {
                break;
            }
            heredoc.body.0.extend(Text::at(kept, span.end - kept.len()).0);
            heredoc.body.push_str("\n", span.end as u32);
        }
        heredocs.push(heredoc);
    }
    if heredocs.iter().map(|heredoc| heredoc.body.0.len()).sum::<usize>() > MAX_INSTRUCTION_BYTES {
        return Err(too_long(source, span));
    }
    Ok(Instruction { keyword, is_onbuild, flags, arguments, heredocs, comments, span })
}

fn heredoc_opened_by(word: &str, next_word: impl FnOnce() -> String) -> Option<(Heredoc, bool)> {
    let rest = word.trim_start_matches(|c: char| c.is_ascii_digit()).strip_prefix("<<")?;
    let (strips_tabs, rest) = rest.strip_prefix('-').map_or((false, rest), |rest| (true, rest));
    // After a space, a number or a variable is arithmetic: `$(( 1 << 4 ))`.
    let written = match rest {
        "" => Some(next_word())
            .filter(|word| word.starts_with(|c: char| c.is_alphabetic() || "_'\"".contains(c)))?,
        _ => rest.to_owned(),
    };
    let name = written.replace(['"', '\'', '\\'], "");
    let heredoc = Heredoc { is_quoted: name != written, name, body: Text::default() };
    if !heredoc.name.is_empty() && !heredoc.name.contains('<') { Some((heredoc, strips_tabs)) } else { None }
}

fn too_long(source: &Source, span: Range<usize>) -> Failure {
    let problem = problem!(Limit, "this instruction is longer than {MAX_INSTRUCTION_BYTES} characters");
    problem.at(source.locate(span)).hint("move it into a file, and copy that in").invalid()
}
