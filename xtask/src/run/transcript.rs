//! A console for a command that nobody types into. It shows each line as it comes, and keeps the last of them.

use std::cell::RefCell;
use std::io;

use sandcast_core::host::terminal;
use sandcast_core::support::Result;
use sandcast_guest::protocol::Output;

use crate::sandbox::record::exit_code;
use crate::service::{Console, Live};

/// How much of a command's latest output is kept.
const KEPT_BYTES: usize = 100_000;

#[derive(Default)]
pub struct Transcript {
    partial_line: RefCell<Vec<u8>>,
    log: RefCell<String>,
}

/// How a command has ended.
pub struct Ended {
    pub exit_code: i32,
    /// The end of its output.
    pub log: String,
}

impl Transcript {
    /// Runs the sandbox's command to its end.
    pub fn of(live: &mut Live, command: &[String]) -> Result<Ended> {
        let transcript = Self::default();
        let exit = live.exec(command, &transcript)?;
        Ok(Ended { exit_code: exit_code(exit), log: transcript.finish() })
    }

    /// Shows a last line that has no end, and gives what was kept.
    pub fn finish(self) -> String {
        self.add_line(&self.partial_line.take());
        self.log.take()
    }

    fn add_line(&self, line: &[u8]) {
        let line = terminal::plain_line(line);
        terminal::relay(&line);
        let mut log = self.log.borrow_mut();
        log.extend([&line, "\n"]);
        if log.len() > 2 * KEPT_BYTES {
            let start = log.ceil_char_boundary(log.len() - KEPT_BYTES);
            log.drain(..start);
        }
    }
}

impl Console for Transcript {
    fn show(&self, output: &Output) -> io::Result<()> {
        let (Output::Stdout(bytes) | Output::Stderr(bytes)) = output else { return Ok(()) };
        let mut line = self.partial_line.borrow_mut();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            line.extend(piece);
            if line.ends_with(b"\n") || line.len() > KEPT_BYTES {
                self.add_line(&std::mem::take(&mut *line));
            }
        }
        Ok(())
    }
}
