//! sandcast's side of the channel to a guest. A command may have taken the guest over, so every answer is bounded, in
//! its size and in the time that it may take.

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sandcast_core::oci::paths;
use sandcast_core::support::units::shortened;
use sandcast_core::support::{Failure, Result, printable, problem};
use sandcast_guest::blocking::{Blocking, CHUNK_BYTES, FrameReader};
use sandcast_guest::calls::Deadlines;
use sandcast_guest::channel::{self, Client};
use sandcast_guest::protocol::{
    About, CHANGED_FILE, CHANGED_FOLDER, Config, Exit, Fault, FaultKind, FileKind, FileOperation, Incoming,
    Listen, REMOVED, Reply, Request, Role, Spawn, Status,
};
use sandcast_guest::{Stream, frame};
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;

use super::Process;

/// How long the guest may take over a request that needs no work.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);
/// How long a file operation may stay silent, as while it walks a large image.
pub(super) const FILE_PATIENCE: Duration = Duration::from_secs(600);
const MAX_FILE_BYTES: u64 = 16_000_000;
/// The most bytes that the paths of one list of changes may have together.
const MAX_LIST_BYTES: u64 = 256_000_000;
const MAX_LIST_ENTRIES: usize = 3_000_000;
const MAX_MESSAGE_COLUMNS: usize = 500;

/// A connection to a guest. It closes when the last clone is dropped.
#[derive(Clone)]
pub struct Guest(Arc<Mutex<Arc<Connection>>>);

struct Connection {
    client: Client,
    driver: AbortHandle,
}

/// A guard during whose life the sandbox's processes stand still.
pub struct Frozen(Stream);

/// What differs below a folder, by paths from there. Each is clean, and none is empty.
#[derive(Debug, Default, PartialEq)]
pub struct Touched {
    /// Everything but folders that is new or was touched.
    pub files: Vec<String>,
    pub folders: Vec<String>,
    /// Each is gone with all below it.
    pub removed: Vec<String>,
}

static THREADS: AtomicUsize = AtomicUsize::new(1);

/// Gives the [`runtime`] a thread for each core, up to eight. Only before its first use.
pub fn use_all_cores() {
    THREADS
        .store(std::thread::available_parallelism().map_or(1, |cores| cores.get().min(8)), Ordering::Relaxed);
}

/// The threads that move the bytes of every sandbox of this process.
pub fn runtime() -> &'static Runtime {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
        let threads = THREADS.load(Ordering::Relaxed);
        let built = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
        built.expect("the system can start a thread")
    });
    &RUNTIME
}

impl Guest {
    pub fn over_socket(socket: std::os::unix::net::UnixStream) -> Result<Self> {
        socket.set_nonblocking(true)?;
        let _entered = runtime().enter();
        Self::over(tokio::net::UnixStream::from_std(socket)?)
    }

    pub fn over(wire: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Result<Self> {
        Self::over_network(wire, None)
    }

    /// Speaks to the guest at the other end of this wire. With a `heartbeat`, a guest that is silent for that long
    /// counts as lost.
    pub fn over_network(
        wire: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        heartbeat: Option<Duration>,
    ) -> Result<Self> {
        let (client, driver) = wait(channel::connect(wire, heartbeat))?;
        let connection = Connection { client, driver: runtime().spawn(driver).abort_handle() };
        Ok(Self(Arc::new(Mutex::new(Arc::new(connection)))))
    }

    /// Has this handle and all its clones use a newer connection to the same guest.
    pub fn reconnect(&self, newer: &Self) {
        let connection = newer.connection().clone();
        *self.connection() = connection;
    }

    /// Asks how far the main command is.
    pub fn status(&self) -> Result<Status> {
        self.call(&Request::Status)
    }

    /// Sets what every command starts with.
    pub fn configure(&self, config: Config) -> Result<()> {
        self.call(&Request::Configure(config))
    }

    /// Asks for the config that was set, if any.
    pub fn config(&self) -> Result<Option<Config>> {
        self.call(&Request::Config)
    }

    /// Starts a command.
    pub fn spawn(&self, spawn: Spawn) -> Result<Process> {
        self.process(&Request::Spawn(spawn))
    }

    /// Joins the streams of a command that was started earlier.
    pub fn attach(&self, process: u32) -> Result<Process> {
        self.process(&Request::Attach { process })
    }

    /// Starts a command that goes on with nobody attached, and gives its id.
    pub fn spawn_in_background(&self, spawn: Spawn) -> Result<u32> {
        self.call(&Request::Spawn(Spawn { role: Role::Background, ..spawn }))
    }

    /// Joins a background command without ever holding it up. The first output is its scrollback.
    pub fn watch(&self, process: u32) -> Result<Process> {
        self.process(&Request::Watch { process })
    }

    /// How a background command has ended. `None` while it runs.
    pub fn exit_of(&self, process: u32) -> Result<Option<Exit>> {
        self.call(&Request::Exit { process })
    }

    /// Asks every process to end, kills those that are left after `grace`, and waits for that.
    pub fn terminate_all(&self, grace: Duration) -> Result<()> {
        self.call(&Request::TerminateAll { grace })
    }

    /// Stops every process until the guard is dropped, or this program ends.
    pub fn freeze(&self) -> Result<Frozen> {
        let ((), stream) = self.ask(&Request::Freeze)?;
        Ok(Frozen(stream))
    }

    /// Stops every process until [`Self::release`], whatever becomes of this program.
    pub fn hold(&self) -> Result<()> {
        self.call(&Request::Hold)
    }

    /// Lets the processes of a held sandbox go on.
    pub fn release(&self) -> Result<()> {
        self.call(&Request::Release)
    }

    /// Sets when the guest holds or ends the sandbox by itself.
    pub fn set_deadlines(&self, deadlines: Deadlines) -> Result<()> {
        self.call(&Request::Deadlines(deadlines))
    }

    /// Whether the connection has ended, as it does when the container stops.
    pub fn is_lost(&self) -> bool {
        self.connection().driver.is_finished()
    }

    /// Asks the main command to end, and has it killed after `grace`. It does not wait for that.
    pub fn terminate(&self, grace: Duration) -> Result<()> {
        self.call(&Request::Terminate { grace })
    }

    /// Has the guest listen for connections out of the sandbox.
    pub fn listen(&self, listen: Listen) -> Result<()> {
        self.call(&Request::Listen(listen))
    }

    /// Waits for the sandbox's next connection or look-up.
    pub async fn accept(&self) -> io::Result<(Incoming, Stream)> {
        self.exchange(&Request::Accept).await
    }

    /// Connects to a port inside the sandbox.
    pub async fn connect(&self, port: u16) -> io::Result<Stream> {
        let ((), stream) = self.exchange(&Request::Connect { port }).await?;
        Ok(stream)
    }

    /// Reads a small file. Gives `None` if there is no such file.
    pub fn read_file(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let read = |output: &mut dyn Read| sandcast_core::host::files::read_all(output, path, MAX_FILE_BYTES);
        match self.operate(FileOperation::Read { path: path.into() }, |_| Ok(()), read)? {
            Err(Fault { kind: FaultKind::NotFound, .. }) => Ok(None),
            answer => answer.map(Some).map_err(refusal),
        }
    }

    /// What is at a path, after any link. `None` if nothing is.
    pub fn kind_of(&self, path: &str) -> Result<Option<FileKind>> {
        let read = |output: &mut dyn Read| {
            let about: serde_json::Result<About> = serde_json::from_reader(output.take(MAX_FILE_BYTES));
            about.map_err(|_| nonsense("it did not say what a file is"))
        };
        match self.operate(FileOperation::Stat { path: path.into() }, |_| Ok(()), read)? {
            Err(Fault { kind: FaultKind::NotFound, .. }) => Ok(None),
            answer => Ok(Some(answer.map_err(refusal)?.kind)),
        }
    }

    /// Writes a file that every user may read.
    pub fn write_file(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let write = |input: &mut dyn Write| Ok(input.write_all(bytes)?);
        self.operate(FileOperation::Write { path: path.into() }, write, |_| Ok(()))?.map_err(refusal)
    }

    /// Puts the tar that `write` writes below `root`, as the files of the commands' user.
    pub fn unpack(&self, root: &str, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        self.operate(FileOperation::Unpack { root: root.into() }, write, |_| Ok(()))?.map_err(refusal)
    }

    /// Gives `read` a tar of those of the paths below `root` that exist.
    pub fn pack<'a, T>(
        &self,
        root: &str,
        names: impl IntoIterator<Item = &'a str>,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<T> {
        self.operate(FileOperation::Pack { root: root.into() }, |input| write_names(input, names), read)?
            .map_err(refusal)
    }

    /// Deletes these files below `root`, and the folders that this empties.
    pub fn remove<'a>(&self, root: &str, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        self.operate(
            FileOperation::Remove { root: root.into() },
            |input| write_names(input, names),
            |_| Ok(()),
        )?
        .map_err(refusal)
    }

    /// Lists every path below `root`.
    pub fn list(&self, root: &str) -> Result<Touched> {
        self.operate(FileOperation::List { root: root.into() }, |_| Ok(()), Touched::read)?.map_err(refusal)
    }

    /// Notes the state of the files below `root`, for [`Self::changes`].
    pub fn index(&self, root: &str) -> Result<()> {
        self.operate(FileOperation::Index { root: root.into() }, |_| Ok(()), |_| Ok(()))?.map_err(refusal)
    }

    /// What differs from the index of `root`. With no index, that is everything.
    pub fn changes(&self, root: &str) -> Result<Touched> {
        self.operate(FileOperation::Changes { root: root.into() }, |_| Ok(()), Touched::read)?
            .map_err(refusal)
    }

    pub(super) fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let (answer, _) = self.ask(request)?;
        Ok(answer)
    }

    fn process(&self, request: &Request) -> Result<Process> {
        let (id, stream) = self.ask(request)?;
        Ok(Process::new(self.clone(), id, stream))
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, Stream)> {
        wait(self.exchange(request))
    }

    /// Sends a request, and gives its answer and the rest of its stream.
    async fn exchange<T: DeserializeOwned>(&self, request: &Request) -> io::Result<(T, Stream)> {
        let mut stream = self.open(request).await?;
        let reply: Reply<T> = frame::receive(&mut stream).await?;
        Ok((reply.map_err(refusal)?, stream))
    }

    pub(super) async fn open(&self, request: &Request) -> io::Result<Stream> {
        let client = self.connection().client.clone();
        client.open(request).await
    }

    fn operate<T>(
        &self,
        operation: FileOperation,
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Result<Reply<T>> {
        let stream = wait(self.open(&Request::Files(operation)))?;
        let mut stream = Blocking::new(stream, runtime().handle().clone(), FILE_PATIENCE);
        let mut input = BufWriter::with_capacity(CHUNK_BYTES, Explained(&mut stream));
        write(&mut input)?;
        input.flush()?;
        drop(input);
        stream.wait(async |stream| stream.shutdown().await).map_err(lost)?;

        let mut output = FrameReader::new(stream);
        let value = read(&mut Explained(&mut output));
        // Where the output ends too soon for `read`, the guest's answer has the cause.
        if output.read(&mut [0]).map_err(lost)? > 0 {
            return Err(value.err().unwrap_or(nonsense("it sent more than was asked for")));
        }
        match output.inner.wait(async |stream| frame::receive::<Reply<()>>(stream).await).map_err(lost)? {
            Ok(()) => value.map(Ok),
            Err(fault) => Ok(Err(fault)),
        }
    }

    fn connection(&self) -> MutexGuard<'_, Arc<Connection>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Frozen {
    /// Returns once the processes go on.
    fn drop(&mut self) {
        let _ = wait(async {
            self.0.shutdown().await?;
            self.0.read(&mut [0]).await
        });
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

impl Touched {
    pub fn read(output: &mut dyn Read) -> Result<Self> {
        let mut limited = BufReader::new(output.take(MAX_LIST_BYTES));
        let mut touched = Self::default();
        let too_many = || {
            let problem = problem!(
                Limit,
                "the sandbox has more than {MAX_LIST_ENTRIES} changed files, or their paths over {MAX_LIST_BYTES} bytes"
            );
            problem.hint("remove what need not be kept before the command ends").refused()
        };
        for (index, entry) in (&mut limited).split(0).enumerate() {
            let entry = entry?;
            let (kind, name) = entry.split_first().unwrap_or((&0, &[]));
            let path = paths::decode(name);
            if index >= MAX_LIST_ENTRIES {
                return Err(too_many());
            }
            if path.is_empty() || paths::clean(&path) != path {
                return Err(nonsense("it named a path that is not clean"));
            }
            match *kind {
                CHANGED_FILE => touched.files.push(path),
                CHANGED_FOLDER => touched.folders.push(path),
                REMOVED => touched.removed.push(path),
                _ => return Err(nonsense("it named a change of no known kind")),
            }
        }
        if limited.get_ref().limit() == 0 {
            return Err(too_many());
        }
        Ok(touched)
    }
}

/// A stream whose errors say that the guest was lost, where they would otherwise pass for a file's.
struct Explained<S>(S);

impl<S: Read> Read for Explained<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(self.0.read(buffer).map_err(lost)?)
    }
}

impl<S: Write> Write for Explained<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.0.write(bytes).map_err(lost)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn write_names<'a>(input: &mut dyn Write, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    for name in names {
        input.write_all(&paths::encode(name))?;
        input.write_all(&[0])?;
    }
    Ok(())
}

fn wait<T>(step: impl Future<Output = io::Result<T>>) -> Result<T> {
    runtime().block_on(async { tokio::time::timeout(PATIENCE, step).await? }).map_err(lost)
}

pub(super) fn lost(error: io::Error) -> Failure {
    error.downcast().unwrap_or_else(|error| {
        let problem = problem!(Guest, "the sandbox does not answer").because(error);
        problem.hint("check that the engine runs, and that nothing else has stopped the container").outside()
    })
}

fn refusal(fault: Fault) -> Failure {
    let message = printable(&shortened(&fault.message, MAX_MESSAGE_COLUMNS));
    problem!(Guest, "{message}")
        .hint("this happened in the sandbox; check its image, and the room on the engine's disk")
        .outside()
}

fn nonsense(why: &str) -> Failure {
    let problem = problem!(Guest, "the sandbox's answer makes no sense").because(why);
    problem.hint("a command may have taken the guest over, so trust nothing in this sandbox").refused()
}
