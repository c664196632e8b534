//! What sandcast says when something is wrong, and the exit code that goes with it.

mod code;
pub mod print;

use std::error::Error;
use std::fmt;
use std::ops::Range;

pub use code::Code;
use serde::Serialize;

use super::json;

/// A result whose error is by default a [`Failure`].
pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// A [`Diagnostic`] of this code, with a message as `format!` takes it. A reason goes after the code and a colon.
#[macro_export]
macro_rules! problem {
    ($code:ident: $reason:literal, $($message:tt)+) => {
        $crate::support::Diagnostic { reason: Some($reason), ..$crate::problem!($code, $($message)+) }
    };
    ($code:ident, $($message:tt)+) => {
        $crate::support::Diagnostic::new($crate::support::Code::$code, format!($($message)+))
    };
}

/// Why a command stopped early.
#[derive(Debug, Clone)]
pub struct Failure {
    pub exit: Exit,
    pub findings: Vec<Diagnostic>,
}

/// The exit code of a command that failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    /// A check or a gate said no.
    Refused = 1,
    /// The input or the usage is wrong.
    Invalid = 2,
    /// The engine, a registry, a package manager or the disk failed.
    Outside = 3,
}

/// One finding or note.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Diagnostic {
    pub code: Code,
    /// For a code that stands for several things, which of them it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<&'static str>,
    #[serde(flatten)]
    pub location: Option<Location>,
    /// With each of `causes` after a colon, since scripts read it alone.
    pub message: String,
    /// What led to it, the nearest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    /// The last lines of the program that failed. They have been shown already, so only a server passes them on.
    #[serde(skip)]
    pub output: Option<String>,
}

/// A line of a file that a diagnostic points to.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Location {
    pub file: String,
    pub line: usize,
    /// The text of the line, and the bytes of it to underline.
    #[serde(skip)]
    pub excerpt: Option<(String, Range<usize>)>,
}

/// What one pass had to say. Findings fail a command; notes do not.
#[derive(Debug, Default, Clone, Serialize)]
pub struct Verdict {
    pub findings: Vec<Diagnostic>,
    pub notes: Vec<Diagnostic>,
}

impl Diagnostic {
    /// A diagnostic with no place or hint yet.
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            reason: None,
            location: None,
            message: message.into(),
            causes: Vec::new(),
            hint: None,
            diff: None,
            output: None,
        }
    }

    /// Sets the place that it points to.
    pub fn at(self, location: impl Into<Option<Location>>) -> Self {
        Self { location: location.into(), ..self }
    }

    /// Sets the advice on what to do.
    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Keeps an error, and all that led to it.
    pub fn because<'a>(mut self, error: impl Into<Box<dyn Error + 'a>>) -> Self {
        let error = error.into();
        for cause in std::iter::successors(Some(&*error), |&error| error.source()) {
            // Some errors also print their source.
            let cause = cause.to_string();
            if !self.message.ends_with(&cause) {
                self.message += &format!(": {cause}");
                self.causes.push(cause);
            }
        }
        self
    }

    /// The message without its causes.
    pub fn headline(&self) -> &str {
        &self.message[..self.message.len() - self.causes.iter().map(|cause| cause.len() + 2).sum::<usize>()]
    }

    /// Fails with exit code 1: a check or a gate said no.
    pub fn refused(self) -> Failure {
        Failure { exit: Exit::Refused, findings: vec![self] }
    }

    /// Fails with exit code 2: the input or the usage is wrong.
    pub fn invalid(self) -> Failure {
        Failure { exit: Exit::Invalid, findings: vec![self] }
    }

    /// Fails with exit code 3: something outside sandcast failed.
    pub fn outside(self) -> Failure {
        Failure { exit: Exit::Outside, findings: vec![self] }
    }
}

impl Location {
    /// A line with no excerpt.
    pub fn new(file: impl Into<String>, line: usize) -> Self {
        Self { file: file.into(), line, excerpt: None }
    }
}

impl Verdict {
    /// Adds another verdict's findings and notes.
    pub fn extend(&mut self, other: Verdict) {
        self.findings.extend(other.findings);
        self.notes.extend(other.notes);
    }
}

impl Exit {
    /// Fails with this exit code if there is any finding.
    pub fn unless_empty(self, findings: Vec<Diagnostic>) -> Result<()> {
        if findings.is_empty() { Ok(()) } else { Err(Failure { exit: self, findings }) }
    }
}

impl Failure {
    /// Adds a cause to the last finding.
    pub fn because(mut self, error: impl Error) -> Self {
        let last = self.findings.pop().map(|last| last.because(error));
        self.findings.extend(last);
        self
    }

    /// Adds another finding.
    pub fn and(mut self, finding: Diagnostic) -> Self {
        self.findings.push(finding);
        self
    }

    /// Replaces the hint of each finding of this code, for a caller that knows more.
    pub fn advising(mut self, code: Code, hint: &str) -> Self {
        self.findings
            .iter_mut()
            .filter(|finding| finding.code == code)
            .for_each(|finding| finding.hint = Some(hint.to_owned()));
        self
    }

    /// Writes each finding's message and hint as plain text, for a program to pass on.
    pub fn with_hints(&self) -> String {
        let in_words = |finding: &Diagnostic| match &finding.hint {
            Some(hint) => format!("{}; {hint}", finding.message),
            None => finding.message.clone(),
        };
        Vec::from_iter(self.findings.iter().map(in_words)).join("\n")
    }

    /// Whether any finding has this code.
    pub fn is(&self, code: Code) -> bool {
        self.findings.iter().any(|finding| finding.code == code)
    }
}

/// Collects every value, or every finding, so that one pass reports all problems.
pub fn all<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let mut findings = Vec::new();
    let mut exit = Exit::Invalid;
    let mut seen = std::collections::HashSet::new();
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(failure) => {
                exit = failure.exit;
                // Classes that share a group would each report its faults.
                findings.extend(failure.findings.into_iter().filter(|new| seen.insert(json::compact(new))));
            }
        }
    }
    exit.unless_empty(findings).map(|()| values)
}

/// The first that succeeds, or else what each that failed had to say, and then `verdict`.
pub fn first<T>(attempts: impl IntoIterator<Item = Result<T>>, verdict: Diagnostic) -> Result<T> {
    let mut findings = Vec::new();
    for attempt in attempts {
        match attempt {
            Ok(value) => return Ok(value),
            Err(failure) => findings.extend(failure.findings),
        }
    }
    findings.push(verdict);
    Err(Failure { exit: Exit::Outside, findings })
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let messages: Vec<&str> = self.findings.iter().map(|finding| finding.message.as_str()).collect();
        f.write_str(&messages.join("; "))
    }
}

impl Error for Failure {}

impl From<std::io::Error> for Failure {
    /// A failure that crossed a `Read` or a `Write` comes back out as itself.
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| {
            let hint = match error.kind() {
                std::io::ErrorKind::StorageFull | std::io::ErrorKind::QuotaExceeded => {
                    "make room, or point TMPDIR and SANDCAST_HOME at a disk that has some"
                }
                _ => "check the path and its permissions",
            };
            Diagnostic::new(Code::Io, error.to_string()).hint(hint).outside()
        })
    }
}

impl From<Failure> for std::io::Error {
    fn from(failure: Failure) -> Self {
        Self::other(failure)
    }
}

impl From<Failure> for Verdict {
    fn from(failure: Failure) -> Self {
        Self { findings: failure.findings, notes: Vec::new() }
    }
}

/// The command line asks for something that cannot be done.
pub fn usage(message: impl Into<String>, hint: impl Into<String>) -> Failure {
    Diagnostic::new(Code::Usage, message).hint(hint).invalid()
}
