//! Processes that are piped, watched or killed, on duct. None is given to a shell, and each is stopped when sandcast
//! ends in any way but `kill -9`. A command that only runs and ends goes through [`super::shell`].

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, channel};

use duct::Expression;
use rustix::process::{Pid, Signal, kill_process};

use super::output::{Output, unstarted};
use super::terminal::{self, Ticker};
use super::{Undo, parallel, undo};
use crate::support::{Code, Failure, Result};

const KEPT_LINES: usize = 400;

/// Says when a process's output is shown.
#[derive(Clone, Copy, PartialEq)]
pub enum Echo {
    Always,
    /// A terminal shows only the latest line meanwhile. `--verbose` shows all.
    OnFailure,
}

/// A program and its arguments, ready to be started.
#[derive(Clone)]
pub struct Process {
    program: String,
    expression: Expression,
    /// The secrets that its output must not show.
    hidden: Vec<String>,
}

impl Process {
    /// Prepares to run a program with these arguments.
    pub fn new(program: impl AsRef<OsStr>, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let arguments = arguments.into_iter().map(|argument| argument.as_ref().to_owned());
        let expression = duct::cmd(program.as_ref(), arguments).unchecked();
        Self { program: program.as_ref().to_string_lossy().into_owned(), expression, hidden: Vec::new() }
    }

    /// Changes its input, folder or environment.
    pub fn with(self, change: impl FnOnce(&Expression) -> Expression) -> Self {
        Self { expression: change(&self.expression), ..self }
    }

    /// Runs it to its end, with no input, and gives what it printed.
    pub fn output(&self) -> Result<Output> {
        let running = captured(&self.expression).start().map_err(|error| self.unstarted(&error))?;
        let stop = stop_on_exit(running.pids());
        let output = running.wait()?;
        stop.cancel();
        Ok(Output::of(output))
    }

    /// Runs it with what `write` writes as its input, and gives what it printed.
    pub fn feed(self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Output> {
        let read = |input: &mut PipeReader| {
            let input = input.try_clone()?;
            self.with(|run| run.stdin_file(input)).output()
        };
        let ((), output) = parallel::pipe(write, read)?;
        Ok(output)
    }

    /// Has [`Self::show`] put `***` in place of these.
    pub fn hiding(self, hidden: Vec<String>) -> Self {
        Self { hidden, ..self }
    }

    /// Runs it, shows its lines on standard error, and keeps the last of them.
    pub fn show(&self, echo: Echo) -> Result<Output> {
        if echo == Echo::Always || terminal::VERBOSE.load(Ordering::Relaxed) {
            return self.each_line(terminal::relay);
        }
        let ticker = Ticker::new();
        let output = self.each_line(|line| {
            if let Some(ticker) = &ticker {
                ticker.show(line);
            }
        })?;
        drop(ticker);
        if !output.succeeded {
            output.stderr.lines().for_each(terminal::relay);
        }
        Ok(output)
    }

    fn each_line(&self, visit: impl Fn(&str)) -> Result<Output> {
        let merged = self.expression.stdin_null().stderr_to_stdout();
        let reader = merged.reader().map_err(|error| self.unstarted(&error))?;
        let stop = stop_on_exit(reader.pids());
        let mut last = VecDeque::new();
        for line in BufReader::new(&reader).split(b'\n') {
            let line = self
                .hidden
                .iter()
                .fold(terminal::plain_line(&line?), |line, secret| line.replace(secret, "***"));
            visit(&line);
            if last.len() == KEPT_LINES {
                last.pop_front();
            }
            last.push_back(line);
        }
        let succeeded = reader.try_wait()?.is_some_and(|output| output.status.success());
        stop.cancel();
        Ok(Output { succeeded, stdout: String::new(), stderr: Vec::from(last).join("\n") })
    }

    /// Starts the program, and gives its standard output as a stream. The stream fails at its end if the program did.
    pub fn stream(&self, code: Code) -> Result<Stream> {
        let reader = Arc::new(
            self.expression.stdin_null().stderr_capture().reader().map_err(|error| self.unstarted(&error))?,
        );
        let doomed = reader.clone();
        let _stop = undo::later(move || drop(doomed.kill()));
        Ok(Stream { reader, program: self.program.clone(), code, _stop })
    }

    /// Runs it out of the reach of Ctrl-C and with no guard of its own, so that a clean-up action can call it.
    pub fn shielded(&self) -> Result<Output> {
        let output = captured(&self.in_own_group()).run().map_err(|error| self.unstarted(&error))?;
        Ok(Output::of(&output))
    }

    fn in_own_group(&self) -> Expression {
        self.expression.before_spawn(|command| {
            command.process_group(0);
            Ok(())
        })
    }

    fn unstarted(&self, error: &io::Error) -> Failure {
        unstarted(&self.program, error)
    }
}

/// A process's standard output. The process is killed when this is dropped.
pub struct Stream {
    reader: Arc<duct::ReaderHandle>,
    program: String,
    code: Code,
    _stop: Undo,
}

impl Stream {
    /// Gives the lines as they come. Dropping the guard ends the program.
    pub fn into_lines(self) -> (Receiver<String>, Undo) {
        let Self { reader, _stop: stop, .. } = self;
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(&*reader).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        (lines, stop)
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&*self.reader).read(buffer)?;
        if count == 0
            && !buffer.is_empty()
            && let Some(output) = self.reader.try_wait()?
        {
            Output::of(output).checked(self.code, &self.program)?;
        }
        Ok(count)
    }
}

/// Where a program is on `PATH`.
pub fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

/// Starts this program again, out of the reach of this one's terminal and end.
pub fn spawn_self(
    arguments: impl IntoIterator<Item: AsRef<OsStr>>,
    errors: Stdio,
) -> Result<std::process::Child> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    Ok(command
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(errors)
        .process_group(0)
        .spawn()?)
}

/// Asks, not kills: a docker client that is asked cancels its build first.
fn stop_on_exit(pids: Vec<u32>) -> Undo {
    undo::later(move || {
        for pid in pids.into_iter().filter_map(|pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, Signal::TERM);
        }
    })
}

fn captured(expression: &Expression) -> Expression {
    expression.stdin_null().stdout_capture().stderr_capture()
}
