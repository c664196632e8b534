//! The only code that prints. Colour is dropped where the stream is no terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};

pub fn result(text: &str) -> io::Result<()> {
    match anstream::stdout().write_all(text.as_bytes()) {
        // The reader, such as `head`, has what it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

pub fn diagnostic(text: &str) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

/// One line about what is happening, laid out as cargo does it.
pub fn progress(verb: &str, what: impl Display) {
    let style = AnsiColor::Green.on_default().bold();
    diagnostic(&format!("{style}{verb:>12}{style:#} {what}"));
}

/// A line from a program that sandcast runs.
pub fn relay(line: &str) {
    let style = Style::new().dimmed();
    if !line.is_empty() {
        diagnostic(&format!("{style}{:>12} {line}{style:#}", "|"));
    }
}

/// Asks a person. With none at the terminal, the answer is yes.
pub fn agrees(question: &str) -> io::Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(true);
    }
    write!(anstream::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
