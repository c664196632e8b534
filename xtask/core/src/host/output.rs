//! What a program that has ended printed, and the failures that are made of it.

use crate::support::{Code, Diagnostic, Failure, Result, problem};

/// What a finished program printed, and whether it succeeded.
pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    /// For a program whose output was shown live, its last lines from both streams.
    pub stderr: String,
}

impl Output {
    /// Turns both streams into text.
    pub fn of(output: &std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
        Self {
            succeeded: output.status.success(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }

    /// The last line that may say what went wrong.
    pub fn last_words(&self) -> &str {
        let is_telling = |line: &&str| !line.trim().is_empty() && !line.contains("--help");
        self.stdout.lines().chain(self.stderr.lines()).rfind(is_telling).unwrap_or("it gave no reason").trim()
    }

    /// Fails with the program's last words, unless the program succeeded.
    pub fn checked(self, code: Code, program: &str) -> Result<Self> {
        if self.succeeded {
            return Ok(self);
        }
        let hint = format!("check that `{program}` works by itself, and has room on its disk");
        Err(self.failure(code, program).hint(hint).outside())
    }

    /// A diagnostic that says "`what` failed", with the program's last words.
    pub fn failure(&self, code: Code, what: &str) -> Diagnostic {
        Diagnostic::new(code, format!("{what} failed")).because(self.last_words())
    }
}

/// The failure for a program that could not be started.
pub(super) fn unstarted(program: &str, error: impl std::error::Error) -> Failure {
    let hint = format!("install `{program}`, and put it on PATH");
    problem!(Tool, "cannot run `{program}`").because(error).hint(hint).outside()
}
