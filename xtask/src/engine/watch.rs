//! Attending a command: where its output goes, the signals that reach it, and its time limit.

use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use signal_hook::consts::{SIGKILL, SIGTERM};

use super::Engine;
use crate::host::{Command, terminal};
use crate::support::Result;

/// Between TERM and KILL.
pub const GRACE: Duration = Duration::from_secs(10);

/// Where a command's output goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Streams {
    /// It has this program's own.
    Shared,
    /// The same, but all of its output goes to standard error.
    Diverted,
    /// It gets no input, and its output is shown and kept.
    Logged,

    /// Its output goes only to the log.
    Detached,
}

/// Gives a writer for one of the two streams.
pub type Log<'a> = &'a (dyn Fn() -> Box<dyn Write + Send> + Sync);

#[derive(Clone, Copy)]
pub struct Watch<'a> {
    pub streams: Streams,
    pub timeout: Option<Duration>,
    pub log: Option<Log<'a>>,
}

/// The id of a container, once it has one.
pub(super) type Id = Arc<dyn Fn() -> Option<String> + Send + Sync>;

/// One of the command's streams, on its way to this program's and to the log.
pub(super) struct Sink([Box<dyn Write + Send>; 2]);

impl Streams {
    /// Whether the command gets this program's terminal. Nothing can then be copied to a log.
    pub fn is_terminal(self) -> bool {
        self == Self::Shared && io::stdin().is_terminal() && io::stdout().is_terminal()
    }
}

impl Watch<'_> {
    pub(super) fn sinks(&self) -> [Sink; 2] {
        [self.streams != Streams::Shared, true].map(|is_error| {
            let shown = if self.streams == Streams::Detached {
                Box::new(io::sink())
            } else {
                terminal::raw(is_error)
            };
            Sink([self.log.map_or(Box::new(io::sink()), |log| log()), shown])
        })
    }

    /// Runs the engine's client to its end, and gives its exit code.
    pub(super) fn attend(&self, engine: &Engine, client: Command, id: &Id) -> Result<i32> {
        let deliver = engine.signaller(id);
        if self.streams.is_terminal() {
            return client.hand_over(deliver);
        }
        let [(out, to_out), (error, to_error)] = [io::pipe()?, io::pipe()?];
        std::thread::scope(|scope| {
            // A reader that has had enough closes the pipe, which the client then finds as it would have.
            for (mut pipe, mut sink) in [out, error].into_iter().zip(self.sinks()) {
                scope.spawn(move || io::copy(&mut pipe, &mut sink));
            }
            client.with(|run| run.stdout_file(to_out).stderr_file(to_error)).hand_over(deliver)
        })
    }

    /// Also gives whether the time ran out.
    pub(super) fn in_time<T>(
        &self,
        engine: &Engine,
        id: &Id,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, bool)> {
        let Some(timeout) = self.timeout else { return Ok((work()?, false)) };
        let ((working, done), deliver) = (channel::<()>(), engine.signaller(id));
        let timer = std::thread::spawn(move || {
            let is_late = |wait| done.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            let ran_out = is_late(timeout);
            while ran_out && !deliver(SIGTERM) && is_late(Duration::from_millis(20)) {}
            if ran_out && is_late(GRACE) {
                deliver(SIGKILL);
            }
            ran_out
        });
        let result = work();
        drop(working);
        Ok((result?, timer.join().expect("the timer does not panic")))
    }
}

impl Engine {
    /// Gives whether the signal arrived.
    pub(super) fn signaller(&self, id: &Id) -> impl Fn(i32) -> bool + Send + 'static {
        let (engine, id) = (self.clone(), id.clone());
        move |signal| {
            id().is_some_and(|id| engine.read(&["kill", &format!("--signal={signal}"), &id]).is_ok())
        }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.iter_mut().try_for_each(|writer| writer.write_all(bytes))?;
        self.flush().map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0[1].flush()
    }
}
