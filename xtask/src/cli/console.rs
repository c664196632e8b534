//! This program's own streams, terminal and signals, lent to a command in a sandbox.

use std::any::Any;
use std::io::{self, IsTerminal, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use memchr::memmem;
use rustix::termios::{self, OptionalActions};
use sandcast_core::host::undo::{self, Diversion, Undo};
use sandcast_core::support::Result;
use sandcast_guest::protocol::{Output, Size};
use sandcast_images::image::Context;
use signal_hook::consts::{SIGKILL, SIGWINCH};
use signal_hook::iterator::Signals;

use crate::backend::{Control, Input};
use crate::service::Console;

const CTRL_P: u8 = 0x10;
const CTRL_Q: u8 = 0x11;
const ENTER_ALTERNATE_SCREEN: &[u8] = b"\x1b[?1049h";
const LEAVE_ALTERNATE_SCREEN: &[u8] = b"\x1b[?1049l";
/// Shows the cursor, and turns off colours, mouse and focus reports, and bracketed paste.
const RESET_MODES: &[u8] =
    b"\x1b[?25h\x1b[0m\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l";

pub struct Stdio {
    /// Whether all of the command's output goes to standard error, since standard output is for a result.
    is_diverted: bool,
    /// Whether a signal goes on to the command. Otherwise it ends this program, and the guest then ends the command.
    forwards_signals: bool,
    /// Whether the command goes on after Ctrl-P Ctrl-Q. Otherwise those keys kill it.
    is_visiting: bool,
    screen: Arc<Screen>,
}

/// What a command has done to the terminal, which it cannot undo if it is killed.
#[derive(Default)]
struct Screen {
    is_alternate: AtomicBool,
    was_left: AtomicBool,
}

impl Stdio {
    pub fn of(context: &Context) -> Self {
        Self { is_diverted: context.is_json, ..Self::diverted() }
    }

    pub fn diverted() -> Self {
        Self { is_diverted: true, forwards_signals: true, is_visiting: false, screen: Arc::default() }
    }

    pub fn ending_with_signals(self) -> Self {
        Self { forwards_signals: false, ..self }
    }

    /// Makes this the console of a named sandbox's terminal, whose command goes on however this program ends.
    pub fn visiting(self) -> Self {
        self.screen.was_left.store(true, Ordering::SeqCst);
        Self { is_visiting: true, ..self.ending_with_signals() }
    }
}

impl Console for Stdio {
    fn terminal(&self) -> Option<Size> {
        let is_interactive = !self.is_diverted && io::stdin().is_terminal() && io::stdout().is_terminal();
        if is_interactive { Some(size()) } else { None }
    }

    fn attach(&self, mut input: Input, control: Control) -> Result<Box<dyn Any>> {
        let signals = if self.forwards_signals { Some(forward_signals(control.clone())) } else { None };
        if self.terminal().is_none() {
            std::thread::spawn(move || io::copy(&mut io::stdin(), &mut input));
            return Ok(Box::new(signals));
        }
        let restore = enter_raw_mode(self.screen.clone())?;
        let mut resizes = Signals::new([SIGWINCH])?;
        let resized = control.clone();
        std::thread::spawn(move || resizes.forever().try_for_each(|_| resized.resize(size())));
        let screen = self.screen.clone();
        let is_visiting = self.is_visiting;
        std::thread::spawn(move || match type_into(&mut input) {
            Ok(Typed::LeaveKeys) if is_visiting => control.leave(),
            Ok(Typed::LeaveKeys) => {
                screen.was_left.store(true, Ordering::SeqCst);
                let _ = control.signal(SIGKILL);
            }
            _ => {}
        });
        Ok(Box::new((restore, signals)))
    }

    /// Shows what was printed before this console came. A terminal gets the screen as it now is. Replaying the bytes
    /// would have it answer old questions again.
    fn redraw(&self, scrollback: &Output) -> io::Result<()> {
        let (Some(size), Output::Stdout(bytes)) = (self.terminal(), scrollback) else {
            return self.show(scrollback);
        };
        let mut emulator = vt100::Parser::new(size.rows.max(2), size.columns.max(2), 0);
        emulator.process(bytes);
        let screen = emulator.screen();
        let entrance = if screen.alternate_screen() { ENTER_ALTERNATE_SCREEN } else { &[] };
        self.show(&Output::Stdout([entrance, &screen.state_formatted()].concat()))
    }

    fn show(&self, output: &Output) -> io::Result<()> {
        match output {
            Output::Stdout(bytes) if !self.is_diverted => {
                self.screen.watch(bytes);
                let mut stdout = io::stdout().lock();
                stdout.write_all(bytes)?;
                stdout.flush()
            }
            Output::Stdout(bytes) | Output::Stderr(bytes) => io::stderr().write_all(bytes),
            Output::Exit(_) => Ok(()),
        }
    }
}

/// Sends Ctrl-C and its kin to the command, until the guard is dropped.
pub fn forward_signals(control: Control) -> Diversion {
    undo::divert(move |signal| drop(control.signal(signal)))
}

impl Screen {
    fn watch(&self, output: &[u8]) {
        let entered = memmem::rfind(output, ENTER_ALTERNATE_SCREEN);
        let left = memmem::rfind(output, LEAVE_ALTERNATE_SCREEN);
        if entered != left {
            self.is_alternate.store(entered > left, Ordering::SeqCst);
        }
    }

    fn restore(&self) -> io::Result<()> {
        let is_alternate = self.is_alternate.load(Ordering::SeqCst);
        let mut stdout = io::stdout();
        if is_alternate {
            stdout.write_all(LEAVE_ALTERNATE_SCREEN)?;
        }
        if is_alternate || self.was_left.load(Ordering::SeqCst) {
            stdout.write_all(RESET_MODES)?;
        }
        stdout.flush()
    }
}

fn size() -> Size {
    match termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_row > 0 => Size { rows: size.ws_row, columns: size.ws_col },
        _ => Size { rows: 24, columns: 80 },
    }
}

/// Has every key go to the command as it is typed, until the guard is dropped.
fn enter_raw_mode(screen: Arc<Screen>) -> io::Result<Undo> {
    let before = termios::tcgetattr(io::stdin())?;
    let mut raw = before.clone();
    raw.make_raw();
    let restore = undo::later(move || {
        let _ = screen.restore();
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &before);
    });
    termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
    Ok(restore)
}

/// Why typing has ended.
enum Typed {
    EndOfInput,
    /// Ctrl-P Ctrl-Q.
    LeaveKeys,
}

fn type_into(input: &mut Input) -> io::Result<Typed> {
    let mut buffer = [0; 4096];
    let mut keys = Vec::new();
    while let count @ 1.. = io::stdin().read(&mut buffer)? {
        keys.extend(&buffer[..count]);
        if let Some(at) = memmem::find(&keys, &[CTRL_P, CTRL_Q]) {
            input.write_all(&keys[..at])?;
            return Ok(Typed::LeaveKeys);
        }
        // A Ctrl-P waits for the next key.
        let sure = keys.len() - usize::from(keys.ends_with(&[CTRL_P]));
        input.write_all(keys.drain(..sure).as_slice())?;
    }
    Ok(Typed::EndOfInput)
}
