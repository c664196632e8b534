//! A back end in memory, for tests of what stands on one. Its guests speak the real protocol.
//!
//! They have files but no archives, and know two commands: `sleep`, and `sh -c 'exit N'`.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use sandcast_core::support::problem;
use sandcast_guest::protocol::{
    Config, Exit, Fault, FileOperation, MAIN, Output, Phase, Reply, Request, Spawn, Status, VERSION,
};
use sandcast_guest::{Stream, channel, frame};
use serde::Serialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::{Backend, Error, Guest, Launch, runtime};

const TERMINATED: Exit = Exit { code: 143, timed_out: false };

/// Clones share their containers.
#[derive(Clone, Default)]
pub struct Fake(Arc<Mutex<World>>);

#[derive(Default)]
struct World {
    containers: BTreeMap<String, Arc<Container>>,
    /// How many more steps pass before the caller is killed.
    steps_left: Option<usize>,
    is_down: bool,
}

struct Container {
    phase: watch::Sender<Phase>,
    config: Mutex<Option<Config>>,
    files: Mutex<BTreeMap<String, Vec<u8>>>,
    /// `None` while it is stopped.
    connections: Mutex<Option<Vec<AbortHandle>>>,
}

/// What a thread unwinds with when [`Fake::kill_after`] has run out.
pub struct Killed;

impl Fake {
    /// Has the step after this many unwind, as if the process were killed there. `None` lets every step pass.
    pub fn kill_after(&self, steps: Option<usize>) {
        lock(&self.0).steps_left = steps;
    }

    /// Marks a place where a kill can come. Each call of the back end has one before and one after its effect.
    pub fn step(&self) {
        let mut world = lock(&self.0);
        let is_due = world.steps_left == Some(0);
        world.steps_left = world.steps_left.and_then(|left| left.checked_sub(1));
        drop(world);
        if is_due {
            std::panic::resume_unwind(Box::new(Killed));
        }
    }

    /// While it is down, every call fails.
    pub fn set_down(&self, is_down: bool) {
        lock(&self.0).is_down = is_down;
    }

    /// Stops every container, as a restart of the machine does.
    pub fn reboot(&self) {
        lock(&self.0).containers.values().for_each(|container| container.stop());
    }

    pub fn names(&self) -> Vec<String> {
        lock(&self.0).containers.keys().cloned().collect()
    }

    fn call<T>(
        &self,
        name: &str,
        effect: impl FnOnce(Option<Arc<Container>>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.step();
        if lock(&self.0).is_down {
            return Err(Error::Unreachable(problem!(Engine, "the fake back end is down").outside()));
        }
        let container = lock(&self.0).containers.get(name).cloned();
        let result = effect(container);
        self.step();
        result
    }
}

impl Backend for Fake {
    fn identity(&self) -> String {
        format!("fake {:p}", Arc::as_ptr(&self.0))
    }

    fn start(&self, launch: &Launch) -> Result<Guest, Error> {
        self.call(launch.name, |_| {
            let container = Arc::new(Container {
                phase: watch::Sender::new(Phase::Waiting),
                config: Mutex::default(),
                files: Mutex::default(),
                connections: Mutex::new(Some(Vec::new())),
            });
            lock(&self.0).containers.insert(launch.name.to_owned(), container.clone());
            container.connect()
        })
    }

    fn connect(&self, name: &str) -> Result<Guest, Error> {
        self.call(name, |container| container.ok_or(Error::NotRunning)?.connect())
    }

    fn restart(&self, name: &str) -> Result<Guest, Error> {
        self.call(name, |container| {
            let container = container.ok_or(Error::Gone)?;
            container.stop();
            *lock(&container.connections) = Some(Vec::new());
            container.connect()
        })
    }

    fn stop(&self, name: &str) -> Result<(), Error> {
        self.call(name, |container| {
            if let Some(container) = container {
                container.stop();
            }
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> Result<(), Error> {
        self.stop(name)?;
        self.call(name, |_| {
            lock(&self.0).containers.remove(name);
            Ok(())
        })
    }

    fn exists(&self, name: &str) -> Result<bool, Error> {
        self.call(name, |container| Ok(container.is_some()))
    }

    fn rescue_hint(&self, name: &str) -> String {
        format!("look into {name}")
    }
}

impl Container {
    fn connect(self: Arc<Self>) -> Result<Guest, Error> {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let container = self.clone();
        let serve =
            channel::serve(theirs, move |stream| drop(tokio::spawn(container.clone().handle(stream))));
        lock(&self.connections)
            .as_mut()
            .ok_or(Error::NotRunning)?
            .push(runtime().spawn(serve).abort_handle());
        Ok(Guest::over(ours)?)
    }

    fn stop(&self) {
        lock(&self.connections).take().unwrap_or_default().iter().for_each(AbortHandle::abort);
        self.finish(None);
    }

    fn finish(&self, exit: Option<Exit>) {
        if !matches!(*self.phase.borrow(), Phase::Finished(_)) {
            self.phase.send_replace(Phase::Finished(exit));
        }
    }

    async fn handle(self: Arc<Self>, mut stream: Stream) -> io::Result<()> {
        let phase = *self.phase.borrow();
        match frame::receive(&mut stream).await? {
            Request::Status => answer(stream, Ok(Status { version: VERSION, phase })).await,
            Request::Configure(config) => {
                *lock(&self.config) = Some(config);
                answer(stream, Ok(())).await
            }
            Request::Config => {
                let config = lock(&self.config).clone();
                answer(stream, Ok(config)).await
            }
            Request::Spawn(spawn) if phase == Phase::Waiting => {
                self.run(spawn);
                self.attach(stream).await
            }
            Request::Attach { process: MAIN } if phase == Phase::Running => self.attach(stream).await,
            Request::Terminate { .. } => {
                if phase == Phase::Running {
                    self.finish(Some(TERMINATED));
                }
                answer(stream, Ok(())).await
            }
            Request::Listen(_) | Request::Deadlines(_) | Request::Admit | Request::Release => {
                answer(stream, Ok(())).await
            }
            // Nothing here makes a connection, so this waits until sandcast has gone.
            Request::Accept => stream.read_u8().await.map(drop),
            Request::Files(operation) => self.operate(operation, stream).await,
            _ => answer::<()>(stream, Err(io::ErrorKind::Unsupported)).await,
        }
    }

    fn run(self: &Arc<Self>, spawn: Spawn) {
        self.phase.send_replace(Phase::Running);
        let code = spawn.command.last().and_then(|script| script.strip_prefix("exit ")?.parse().ok());
        if let Some(code) = code {
            self.finish(Some(Exit { code, timed_out: false }));
        } else if let Some(timeout) = spawn.timeout {
            let container = self.clone();
            tokio::spawn(async move {
                tokio::time::sleep(timeout).await;
                container.finish(Some(Exit { timed_out: true, ..TERMINATED }));
            });
        }
    }

    async fn attach(&self, mut stream: Stream) -> io::Result<()> {
        frame::send(&mut stream, &Reply::Ok(MAIN)).await?;
        let mut phases = self.phase.subscribe();
        let last = phases.wait_for(|phase| *phase != Phase::Running).await.map(|phase| *phase);
        if let Ok(Phase::Finished(Some(exit))) = last {
            frame::write(&mut stream, &Output::Exit(exit).to_frame()).await?;
        }
        stream.shutdown().await
    }

    async fn operate(&self, operation: FileOperation, mut stream: Stream) -> io::Result<()> {
        let mut input = Vec::new();
        stream.read_to_end(&mut input).await?;
        let output = match operation {
            FileOperation::Read { path } => {
                lock(&self.files).get(&path).cloned().ok_or(io::ErrorKind::NotFound)
            }
            FileOperation::Write { path } => {
                lock(&self.files).insert(path, input);
                Ok(Vec::new())
            }
            FileOperation::Index { .. } => Ok(Vec::new()),
            _ => Err(io::ErrorKind::Unsupported),
        };
        if let Ok(output @ [_, ..]) = output.as_deref() {
            frame::write(&mut stream, output).await?;
        }
        frame::write(&mut stream, &[]).await?;
        answer(stream, output.map(drop)).await
    }
}

async fn answer<T: Serialize>(mut stream: Stream, result: Result<T, io::ErrorKind>) -> io::Result<()> {
    let reply: Reply<T> = result.map_err(|kind| Fault::from(io::Error::from(kind)));
    frame::send(&mut stream, &reply).await?;
    stream.shutdown().await
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
