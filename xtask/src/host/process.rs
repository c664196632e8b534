//! Running other programs. None is given to a shell, and each is stopped when sandcast ends in any way
//! but `kill -9`.

use std::io::{self, BufRead, BufReader, IsTerminal, PipeReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, channel};
use std::{collections::VecDeque, ffi::OsStr, path::PathBuf, sync::Arc, time::Duration};

use duct::Expression;
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::{consts::SIGINT, iterator::exfiltrator::origin::Origin};

use super::terminal::{self, Ticker};
use super::{Undo, parallel, undo};
use crate::support::{Code, Diagnostic, Failure, Result, problem};

const KEPT_LINES: usize = 400;

#[derive(Clone)]
pub struct Command {
    program: String,
    expression: Expression,
}

pub struct Output {
    pub succeeded: bool,
    pub stdout: String,
    /// For a program whose output was shown live, its last lines from both streams.
    pub stderr: String,
}

impl Command {
    pub fn new(program: impl AsRef<OsStr>, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        let arguments = arguments.into_iter().map(|argument| argument.as_ref().to_owned());
        let expression = duct::cmd(program.as_ref(), arguments).unchecked();
        Self { program: program.as_ref().to_string_lossy().into_owned(), expression }
    }

    /// Changes its input, folder or environment.
    pub fn with(self, change: impl FnOnce(&Expression) -> Expression) -> Self {
        Self { expression: change(&self.expression), ..self }
    }

    pub fn output(&self) -> Result<Output> {
        let running = captured(&self.expression).start().map_err(|error| self.unstarted(&error))?;
        let stop = stop_on_exit(running.pids());
        let output = running.wait()?;
        stop.cancel();
        Ok(Output::of(output))
    }

    /// For output that need not be text.
    pub fn bytes(&self) -> Result<std::process::Output> {
        self.expression.stdout_capture().stderr_capture().run().map_err(|error| self.unstarted(&error))
    }

    /// Its standard output, or else a failure with its own last words.
    pub fn read(&self, code: Code) -> Result<String> {
        self.output()?.stdout_or_failure(code, &self.program)
    }

    /// As [`Self::read`], with what `write` writes as its input.
    pub fn feed(self, code: Code, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<String> {
        let read = |input: &mut PipeReader| {
            let input = input.try_clone()?;
            self.with(|run| run.stdin_file(input)).read(code)
        };
        parallel::pipe(write, read).map(|((), said)| said)
    }

    /// Shows what it prints as it goes, on standard error.
    pub fn show(&self) -> Result<Output> {
        self.each_line(terminal::relay)
    }

    /// For output that matters only if it fails. A terminal shows the latest line, and then the last ones or none.
    pub fn show_briefly(&self) -> Result<Output> {
        if terminal::VERBOSE.load(Ordering::Relaxed) {
            return self.show();
        }
        let ticker = Ticker::new();
        let output = self.each_line(|line| ticker.iter().for_each(|ticker| ticker.show(line)))?;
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
            let line = anstream::adapter::strip_str(&String::from_utf8_lossy(&line?)).to_string();
            let line = line.trim_end().rsplit('\r').next().unwrap_or_default().to_owned();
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

    /// Its standard output as a stream, which fails at its end if the program did.
    pub fn stream(&self, code: Code) -> Result<Stream> {
        let reader = Arc::new(
            self.expression.stdin_null().stderr_capture().reader().map_err(|error| self.unstarted(&error))?,
        );
        let doomed = reader.clone();
        let _stop = undo::later(move || drop(doomed.kill()));
        Ok(Stream { reader, program: self.program.clone(), code, _stop })
    }

    /// Its lines as they come, until the guard is dropped.
    pub fn follow(&self) -> Result<(Receiver<String>, Undo)> {
        let (Stream { reader, _stop: stop, .. }, (sender, lines)) = (self.stream(Code::Tool)?, channel());
        std::thread::spawn(move || {
            BufReader::new(&*reader).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok((lines, stop))
    }

    /// Gives it this program's streams until it ends, and gives its exit code. A signal that comes
    /// meanwhile, and has not reached it too, goes to `deliver` until that succeeds.
    pub fn hand_over(&self, deliver: impl Fn(i32) -> bool + Send + 'static) -> Result<i32> {
        // Only the foreground group may read a terminal. Otherwise a group of its own keeps a signal from coming twice.
        let shares_group = io::stdin().is_terminal();
        let expression = if shares_group { self.expression.clone() } else { self.in_own_group() };
        let is_over = Arc::new(AtomicBool::new(false));
        let has_ended = is_over.clone();
        let on_signal = move |origin: &Origin| {
            let came_to_both = shares_group && origin.signal == SIGINT && origin.process.is_none();
            while !came_to_both && !has_ended.load(Ordering::SeqCst) && !deliver(origin.signal) {
                std::thread::sleep(Duration::from_millis(20));
            }
        };
        let ended = undo::diverting(on_signal, || {
            let ended = expression.run();
            is_over.store(true, Ordering::SeqCst);
            ended
        });
        let status = ended.map_err(|error| self.unstarted(&error))?.status;
        Ok(code_of(status))
    }

    /// Gives it this program's streams until it ends, and gives its exit code.
    pub fn attached(&self) -> Result<i32> {
        let running = self.expression.start().map_err(|error| self.unstarted(&error))?;
        let stop = stop_on_exit(running.pids());
        let status = running.wait()?.status;
        stop.cancel();
        Ok(code_of(status))
    }

    /// With no guard of its own, so that a clean-up action can call it, and out of the reach of Ctrl-C.
    pub fn run_quietly(&self) -> Option<Output> {
        self.capture().ok()
    }

    /// Runs it when the guard is dropped.
    pub fn later(self) -> Undo {
        undo::later(move || drop(self.run_quietly()))
    }

    /// As [`Self::read`], but a signal waits until it has ended, so that a guard finds what it has made.
    pub fn read_undisturbed(&self, code: Code) -> Result<String> {
        let output = undo::undisturbed(|| self.capture()).map_err(|error| self.unstarted(&error))?;
        output.stdout_or_failure(code, &self.program)
    }

    fn capture(&self) -> io::Result<Output> {
        captured(&self.in_own_group()).run().map(|output| Output::of(&output))
    }

    fn in_own_group(&self) -> Expression {
        self.expression.before_spawn(|command| {
            command.process_group(0);
            Ok(())
        })
    }

    fn unstarted(&self, error: &io::Error) -> Failure {
        let hint = format!("install `{}`, and put it on PATH", self.program);
        problem!(Tool, "cannot run `{}`", self.program).because(error).hint(hint).outside()
    }
}

impl Output {
    fn of(output: &std::process::Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
        let succeeded = output.status.success();
        Self { succeeded, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    pub fn last_words(&self) -> &str {
        let is_telling = |line: &&str| !line.trim().is_empty() && !line.contains("--help");
        self.stdout.lines().chain(self.stderr.lines()).rfind(is_telling).unwrap_or("it gave no reason").trim()
    }

    fn stdout_or_failure(self, code: Code, program: &str) -> Result<String> {
        if self.succeeded { Ok(self.stdout) } else { Err(self.unexpected(code, program)) }
    }

    fn unexpected(&self, code: Code, program: &str) -> Failure {
        let hint = format!("check that `{program}` works by itself, and has room on its disk");
        self.failure(code, program).hint(hint).outside()
    }

    pub fn failure(&self, code: Code, what: &str) -> Diagnostic {
        Diagnostic::new(code, format!("{what} failed")).because(self.last_words())
    }
}

pub struct Stream {
    reader: Arc<duct::ReaderHandle>,
    program: String,
    code: Code,
    _stop: Undo,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = (&*self.reader).read(buffer)?;
        let ended = if count == 0 && !buffer.is_empty() { self.reader.try_wait()? } else { None };
        match ended.filter(|output| !output.status.success()) {
            None => Ok(count),
            Some(output) => Err(Output::of(output).unexpected(self.code, &self.program).into()),
        }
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
    log: impl Into<Stdio>,
) -> Result<std::process::Child> {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    Ok(command
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(log)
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

fn code_of(status: std::process::ExitStatus) -> i32 {
    status.code().unwrap_or(128 + status.signal().unwrap_or(0))
}
