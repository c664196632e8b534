//! The only code that prints. Colour is dropped where the stream is no terminal.

use std::fmt::Display;
use std::io::{self, Write};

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
