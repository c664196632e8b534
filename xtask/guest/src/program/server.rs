//! The guest's main loop: it takes connections and signals, and gives each request to the part that does it.

use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use crate::pod::{self, Pod};
use rustix::process::{DumpableBehavior, Signal};
use sandcast_guest::calls::Deadlines;
use sandcast_guest::protocol::{Config, Fault, FileOperation, Phase, Reply, Request, Role, Status, VERSION};
use sandcast_guest::{Stream, channel, frame};
use serde::Serialize;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio::task::{LocalSet, spawn_local};

use crate::account;
use crate::clock::Clock;
use crate::entrance::Entrance;
use crate::network::Network;
use crate::supervisor::Supervisor;
use crate::usage::Meter;
use crate::watchers::Watchers;
use crate::{at, everyone, files, state};

/// The signals that the engine may send to a container, which go on to the main command.
const FORWARDED: [Signal; 6] =
    [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM, Signal::USR1, Signal::USR2];

struct Server {
    supervisor: Rc<Supervisor>,
    network: Rc<Network>,
    clock: Rc<Clock>,
    meter: Rc<Meter>,
    watchers: Watchers,
    connections: Cell<usize>,
    disconnected: Notify,
}

/// Serves until the main command has ended and sandcast has gone. Gives the container's exit code.
pub fn run(entrance: Entrance) -> io::Result<u8> {
    block_on(serve(entrance))
}

/// Serves until its deadline. It takes no signal, since a command of the same user could send one, and a pod whose
/// container has ended has lost its files.
pub fn run_in_pod(pod: &'static Pod) -> io::Result<u8> {
    state::prepare()?;
    block_on(async {
        let server = Server::start()?;
        server.clock.set(Deadlines { hold_after: None, end_after: Some(pod.life) });
        let listener = pod.listen().await?;
        loop {
            let Ok((mut caller, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let server = server.clone();
            spawn_local(async move { pod.admit(&mut caller).await.map(|()| server.connect(caller)) });
        }
    })
}

fn block_on(serving: impl Future<Output = io::Result<u8>>) -> io::Result<u8> {
    // A command of the same user could otherwise read the guest's memory, and take its sockets.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let code = LocalSet::new().block_on(&runtime, serving);
    runtime.shutdown_background();
    code
}

async fn serve(entrance: Entrance) -> io::Result<u8> {
    let server = Server::start()?;
    for forwarded in FORWARDED {
        let mut received = signal(SignalKind::from_raw(forwarded.as_raw()))?;
        let supervisor = server.supervisor.clone();
        spawn_local(async move {
            while received.recv().await.is_some() {
                supervisor.forward(forwarded);
            }
        });
    }
    let listener = entrance.listener()?;
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((peer, _)) if entrance.admits(&peer) => server.connect(peer),
                Ok(_) => {}
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            },
            () = server.supervisor.finished() => {}
            () = server.disconnected.notified() => {}
        }
        if server.connections.get() == 0
            && let Phase::Finished(exit) = server.supervisor.phase()
        {
            return Ok(exit.map_or(0, |exit| exit.code));
        }
    }
}

impl Server {
    fn start() -> io::Result<Rc<Self>> {
        Ok(Rc::new(Self {
            supervisor: Supervisor::start()?,
            network: Rc::default(),
            clock: Rc::default(),
            meter: Rc::default(),
            watchers: Watchers::default(),
            connections: Cell::new(0),
            disconnected: Notify::new(),
        }))
    }

    fn connect(self: &Rc<Self>, peer: impl AsyncRead + AsyncWrite + Unpin + 'static) {
        let server = self.clone();
        server.connections.update(|count| count + 1);
        spawn_local(async move {
            let _ = channel::serve(peer, |stream| drop(spawn_local(server.clone().handle(stream)))).await;
            server.connections.update(|count| count - 1);
            server.disconnected.notify_one();
        });
    }

    async fn handle(self: Rc<Self>, mut stream: Stream) -> io::Result<()> {
        let supervisor = &self.supervisor;
        let request = frame::receive(&mut stream).await?;
        if self.clock.is_held() && is_of_a_program(&request) {
            let held = io::Error::new(io::ErrorKind::HostUnreachable, "the sandbox is paused");
            if matches!(request, Request::Files(_)) {
                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
                frame::write(&mut stream, &[]).await?;
            }
            return answer::<()>(stream, Err(held)).await;
        }
        match request {
            Request::Status => {
                answer(stream, Ok(Status { version: VERSION, phase: supervisor.phase() })).await
            }
            Request::Configure(config) => answer(stream, configure(&config)).await,
            Request::Config => answer(stream, state::load::<Config>(state::CONFIG)).await,
            Request::Spawn(spawn) => match supervisor.spawn(spawn) {
                Ok(process) if process.role == Role::Background => answer(stream, Ok(process.id)).await,
                Ok(process) if process.role == Role::Called => process.follow(stream).await,
                Ok(process) => process.attach(stream).await,
                Err(error) => answer::<()>(stream, Err(error)).await,
            },
            Request::Watch { process } => match supervisor.find(process) {
                Ok(process) => process.watch(stream).await,
                Err(error) => answer::<()>(stream, Err(error)).await,
            },
            Request::Exit { process } => {
                answer(stream, supervisor.find(process).map(|process| process.exit())).await
            }
            Request::Attach { process } => match supervisor.find(process) {
                Ok(process) => process.attach(stream).await,
                Err(error) => answer::<()>(stream, Err(error)).await,
            },
            Request::Signal { process, signal } => {
                answer(stream, supervisor.find(process).and_then(|process| process.signal_by_number(signal)))
                    .await
            }
            Request::Resize { process, size } => {
                answer(stream, supervisor.find(process).and_then(|process| process.resize(size))).await
            }
            Request::Terminate { grace } => {
                supervisor.terminate(grace);
                answer(stream, Ok(())).await
            }
            Request::TerminateAll { grace } => {
                self.clock.release();
                supervisor.terminate_all(grace).await;
                answer(stream, Ok(())).await
            }
            Request::Freeze => {
                let frozen = everyone::freeze().await;
                frame::send(&mut stream, &Reply::Ok(())).await?;
                let _ = stream.read_u8().await;
                drop(frozen);
                stream.shutdown().await
            }
            Request::Files(operation) => files::serve(operation, stream).await,
            Request::Listen(listen) => answer(stream, self.network.listen(listen).await).await,
            Request::Accept => {
                self.network.offer(stream);
                Ok(())
            }
            Request::Connect { port } => self.network.connect(port, stream).await,
            Request::Follow { process } => match supervisor.find(process) {
                Ok(process) => process.follow(stream).await,
                Err(error) => answer::<()>(stream, Err(error)).await,
            },
            Request::Input { process } => {
                let taken = async { supervisor.find(process)?.take_input(&mut stream).await }.await;
                tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
                answer(stream, taken).await
            }
            Request::CloseInput { process } => {
                answer(stream, supervisor.find(process).map(|process| process.close_input())).await
            }
            Request::Wait { process } => {
                let exit = async { Ok(supervisor.find(process)?.wait().await) }.await;
                answer(stream, exit).await
            }
            Request::Admit => answer(stream, Ok(())).await,
            Request::Called => answer(stream, Ok(supervisor.called())).await,
            Request::Hold => {
                self.clock.hold().await;
                answer(stream, Ok(())).await
            }
            Request::Release => {
                self.clock.release();
                answer(stream, Ok(())).await
            }
            Request::Deadlines(deadlines) => {
                self.clock.set(deadlines);
                self.meter.start();
                answer(stream, Ok(())).await
            }
            Request::Restart { is_halted } => {
                let refusal = pod::current().map(|pod| pod.restart(is_halted, self.clock.time_left()));
                answer::<()>(stream, Err(refusal.unwrap_or(io::ErrorKind::Unsupported.into()))).await
            }
            Request::Probe { address, patience } => {
                let connected = tokio::time::timeout(patience, tokio::net::TcpStream::connect(address)).await;
                answer(stream, Ok(matches!(connected, Ok(Ok(_))))).await
            }
            Request::Usage => answer(stream, self.meter.samples()).await,
            Request::WatchFolder(watch) => answer(stream, self.watchers.begin(watch).await).await,
            Request::Happenings { watcher, patience } => {
                answer(stream, self.watchers.take(watcher, patience).await).await
            }
            Request::Unwatch { watcher } => answer(stream, self.watchers.end(watcher)).await,
        }
    }
}

/// Whether a held sandbox refuses the request.
fn is_of_a_program(request: &Request) -> bool {
    match request {
        Request::Spawn(spawn) => spawn.call.is_some(),
        Request::Files(operation) => matches!(operation, FileOperation::For(..)),
        Request::Connect { .. }
        | Request::Follow { .. }
        | Request::Input { .. }
        | Request::Admit
        | Request::WatchFolder(_) => true,
        _ => false,
    }
}

fn configure(config: &Config) -> io::Result<()> {
    account::find(&config.user)?;
    let workdir = std::path::Path::new("/").join(&config.workdir);
    std::fs::create_dir_all(&workdir).map_err(at(&workdir))?;
    state::save(state::CONFIG, config)
}

/// Sends the last frame of a stream.
pub async fn answer<T: Serialize>(mut stream: Stream, result: io::Result<T>) -> io::Result<()> {
    let reply: Reply<T> = result.map_err(Fault::from);
    frame::send(&mut stream, &reply).await?;
    stream.shutdown().await
}
