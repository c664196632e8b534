//! The only code that prints. Colour is dropped where the stream is no terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::AtomicBool;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};

use crate::support::Verdict;
use crate::support::diagnostic::print;

const WIPE: &str = "\r\x1b[2K";

/// Whether the programs that sandcast runs are heard even when they succeed.
pub static VERBOSE: AtomicBool = AtomicBool::new(false);

/// Prints a command's result on standard output. A reader that has gone away is no error.
pub fn result(text: &str) -> io::Result<()> {
    unless_closed(anstream::stdout().write_all(text.as_bytes()))
}

/// The reader, such as `head`, has what it wanted.
fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// A result byte for byte or, for a person, with nothing in it that their terminal would act on.
pub fn untrusted(mut source: impl io::Read) -> io::Result<()> {
    if io::stdout().is_terminal() {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        return result(&crate::support::printable(&String::from_utf8_lossy(&bytes)));
    }
    unless_closed(io::copy(&mut source, &mut io::stdout()).and_then(|_| io::stdout().flush()))
}

/// Prints a line on standard error.
pub fn diagnostic(text: &str) {
    let _ = writeln!(anstream::stderr(), "{text}");
}

/// Prints findings and notes on standard error.
pub fn verdict(verdict: &Verdict) {
    print::human(verdict).iter().for_each(|text| diagnostic(text));
}

/// Prints one line about what is happening, laid out as cargo does it.
pub fn progress(verb: &str, what: impl Display) {
    let style = AnsiColor::Green.on_default().bold();
    diagnostic(&format!("{style}{verb:>12}{style:#} {what}"));
}

/// A program's line of output as a terminal would leave it: with no colours, and no text that was written over.
pub fn plain_line(bytes: &[u8]) -> String {
    let line = anstream::adapter::strip_str(&String::from_utf8_lossy(bytes)).to_string();
    line.trim_end().rsplit('\r').next().unwrap_or_default().to_owned()
}

/// A line from a program that sandcast runs.
pub fn relay(line: &str) {
    if !line.is_empty() {
        diagnostic(&relayed(line));
    }
}

fn relayed(line: &str) -> String {
    let style = Style::new().dimmed();
    format!("{style}{:>12} {line}{style:#}", "|")
}

/// One line of a terminal that is written over and over, and wiped when this is dropped.
pub struct Ticker(());

impl Ticker {
    /// Starts a status line, unless standard error is no terminal.
    pub fn new() -> Option<Self> {
        let stream = io::stderr();
        if stream.is_terminal() && AutoStream::choice(&stream) != ColorChoice::Never {
            Some(Self(()))
        } else {
            None
        }
    }

    /// Replaces the status line.
    pub fn show(&self, line: &str) {
        // With wrapping off, a long line takes one row.
        let _ = io::stderr().write_all(format!("{WIPE}\x1b[?7l{}\x1b[?7h", relayed(line)).as_bytes());
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        let _ = io::stderr().write_all(WIPE.as_bytes());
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
