//! A command in a sandbox, in three parts that different threads can hold.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandcast_core::support::{Result, printable};
use sandcast_guest::blocking::Blocking;
use sandcast_guest::protocol::{Exit, GRACE, Output, Request, Size, Spawn};
use sandcast_guest::{Reader, Stream, Writer, frame};
use tokio::io::AsyncWriteExt;
use tokio::sync::Notify;

use super::guest::lost;
use super::{Guest, runtime};

/// A command need never read its input.
const FOREVER: Duration = Duration::from_secs(100 * 365 * 86_400);
/// How much of a helper command's errors is kept.
const MAX_ERROR_BYTES: usize = 2000;

/// A command in a sandbox: its input, its output, and a handle to signal it.
pub struct Process {
    pub input: Input,
    pub outputs: Outputs,
    pub control: Control,
}

/// The command's input. Dropping it ends the input.
pub struct Input(Blocking<Writer>);

/// The output of a command, which ends with its exit.
pub struct Outputs {
    reader: Reader,
    left: Arc<Notify>,
}

/// A handle by which a running command is signalled or resized.
#[derive(Clone)]
pub struct Control {
    pub id: u32,
    guest: Guest,
    left: Arc<Notify>,
}

/// How a command of sandcast's own has ended.
pub struct Finished {
    pub exit: Exit,
    /// The start of its standard error, safe to print.
    pub errors: String,
}

impl Guest {
    /// Runs a command of sandcast's own to its end. One that outlasts `limit` is ended, and counts as timed out.
    pub fn run(
        &self,
        command: &[&str],
        limit: Duration,
        mut stdin: impl io::Read + Send,
        stdout: &mut dyn Write,
    ) -> Result<Finished> {
        let command = command.iter().map(ToString::to_string).collect();
        let Process { mut input, outputs, .. } =
            self.spawn(Spawn { command, timeout: Some(limit), ..Spawn::default() })?;
        let deadline = Instant::now() + limit + GRACE;
        std::thread::scope(|scope| {
            // A guest that takes no input must not keep this thread.
            input.0.patience = limit;
            scope.spawn(move || io::copy(&mut stdin, &mut input));
            outputs.collect(deadline, stdout)
        })
    }
}

impl Process {
    pub(super) fn new(guest: Guest, id: u32, stream: Stream) -> Self {
        let (reader, writer) = stream.into_inner();
        let input = Input(Blocking::new(writer, runtime().handle().clone(), FOREVER));
        let left = Arc::new(Notify::new());
        Self { input, outputs: Outputs { reader, left: left.clone() }, control: Control { id, guest, left } }
    }
}

impl Outputs {
    fn collect(mut self, deadline: Instant, stdout: &mut dyn Write) -> Result<Finished> {
        let mut errors = Vec::new();
        let exit = loop {
            match self.next(Some(deadline))? {
                Some(Output::Stdout(bytes)) => stdout.write_all(&bytes)?,
                Some(Output::Stderr(bytes)) => {
                    errors.extend(bytes.iter().take(MAX_ERROR_BYTES - errors.len()))
                }
                Some(Output::Exit(exit)) => break exit,
                None => break Exit { timed_out: true, ..Exit::KILLED },
            }
        };
        Ok(Finished { exit, errors: printable(String::from_utf8_lossy(&errors).trim()) })
    }

    /// Waits for the next output. `None` if the deadline passes or the command is left first, after which nothing
    /// more can be read.
    pub fn next(&mut self, deadline: Option<Instant>) -> Result<Option<Output>> {
        let left = deadline.map_or(FOREVER, |deadline| deadline.saturating_duration_since(Instant::now()));
        if left.is_zero() {
            return Ok(None);
        }
        runtime().block_on(async {
            tokio::select! {
                biased;
                () = self.left.notified() => Ok(None),
                () = tokio::time::sleep(left) => Ok(None),
                read = frame::read(&mut self.reader) => read.and_then(|bytes| Output::from_frame(&bytes)).map(Some).map_err(lost),
            }
        })
    }
}

impl Control {
    /// The signal's number is Linux's.
    pub fn signal(&self, signal: i32) -> Result<()> {
        self.guest.call(&Request::Signal { process: self.id, signal })
    }

    /// Ends the wait for the command's output, and leaves the command running.
    pub fn leave(&self) {
        self.left.notify_one();
    }

    /// Sets the size of the command's terminal.
    pub fn resize(&self, size: Size) -> Result<()> {
        self.guest.call(&Request::Resize { process: self.id, size })
    }
}

impl Write for Input {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Input {
    fn drop(&mut self) {
        let _ = self.0.wait(async |stream| stream.shutdown().await);
    }
}
