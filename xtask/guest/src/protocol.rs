//! The requests that the guest takes, and its answers.
//!
//! A request is the first frame of a stream. Each says below what follows it. An answer is a frame with a [`Reply`].

use std::io;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::calls::{Access, Call, Caller, Deadlines, Watch};

/// Raised when an older guest would misread a request. A pool's containers of another version are replaced.
pub const VERSION: u32 = 1;

/// The parent of sandcast's own folders in a container. Snapshots leave it out.
pub const FOLDER: &str = "/.sandcast";
/// A volume that outlasts a stop of the container. Commands can read it, except for its folder `private`.
pub const OWN: &str = "/.sandcast/own";
/// A read-only mount of a folder of the host's, where the engine shares the host's kernel.
pub const SHARED: &str = "/.sandcast/shared";
/// The socket in [`SHARED`] over which the guest gets its channel. It is gone before any command starts.
pub const HANDOVER: &str = "handover";

/// Where the guest answers for names.
pub const NAME_SERVER: std::net::Ipv4Addr = std::net::Ipv4Addr::new(127, 0, 0, 53);

/// The time between TERM and KILL.
pub const GRACE: Duration = Duration::from_secs(10);
/// The id of the main command. Other commands get higher ones.
pub const MAIN: u32 = 0;

/// The guest's answer to a request.
pub type Reply<T> = Result<T, Fault>;

/// All that sandcast can ask of a guest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Request {
    /// Answered with a [`Status`].
    Status,
    /// Sets what every command starts with, and makes its working folder. It outlasts a stop of the container.
    Configure(Config),
    /// Answered with the [`Config`], if there is one.
    Config,
    /// Starts a command, and is answered with its id. Unless it is in the background, the stream then goes on as for
    /// [`Self::Attach`].
    Spawn(Spawn),
    /// Joins a command. What sandcast sends is its input, and each frame of the guest's is an [`Output`].
    Attach {
        process: u32,
    },
    /// Joins a background command as one of any number of onlookers. The first frame of output is its latest output.
    /// An onlooker that falls behind misses some, so that it never holds the command up.
    Watch {
        process: u32,
    },
    /// Answered with the command's [`Exit`], if it has ended.
    Exit {
        process: u32,
    },
    Signal {
        process: u32,
        signal: i32,
    },
    Resize {
        process: u32,
        size: Size,
    },
    /// Sends the main command TERM, and KILL after `grace`.
    Terminate {
        grace: Duration,
    },
    /// Sends every process TERM, and KILL after `grace`. Answered when none is left.
    TerminateAll {
        grace: Duration,
    },
    /// Stops every process until the stream ends. A command that is started meanwhile runs.
    Freeze,
    /// What sandcast sends is the input of the operation. Its output comes in frames up to an empty one, and then the
    /// answer.
    Files(FileOperation),
    /// Opens the proxy's port and a name server on loopback. sandcast takes their clients with [`Self::Accept`].
    Listen(Listen),
    /// Answered with an [`Incoming`] when a command next makes a connection or looks up a name.
    Accept,
    /// Connects to a port on the sandbox's loopback. After the answer, the stream is that connection.
    Connect {
        port: u16,
    },
    /// As [`Self::Attach`], but the command gets no input from this stream.
    Follow {
        process: u32,
    },
    /// What sandcast sends is more input for the command. Answered once it has taken all of that.
    Input {
        process: u32,
    },
    CloseInput {
        process: u32,
    },
    /// Answered with the command's [`Exit`], once it has ended.
    Wait {
        process: u32,
    },
    /// Refused if a program's call would be.
    Admit,
    /// Answered with the id and the label of each command of a program's that runs.
    Called,
    /// Stops every process, and refuses a program's calls, until [`Self::Release`].
    Hold,
    Release,
    /// Replaces the deadlines.
    Deadlines(Deadlines),
    /// Answered with the latest samples of [`Usage`](crate::calls::Usage), the oldest first.
    Usage,
    /// Only in a pod, whose container would lose its files if it stopped. Ends every process and every connection,
    /// and starts the guest again, as if the container had been.
    Restart {
        is_halted: bool,
    },
    /// Answered with whether a connection to this address can be made within that time.
    Probe {
        address: std::net::SocketAddr,
        patience: Duration,
    },
    /// Begins to watch a folder, and is answered with the watcher's id.
    WatchFolder(Watch),
    /// Answered with each [`Happening`](crate::calls::Happening) since the last time. It waits this long for a first one.
    Happenings {
        watcher: u32,
        patience: Duration,
    },
    Unwatch {
        watcher: u32,
    },
}

/// The guest's version, and how far its main command is.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub version: u32,
    pub phase: Phase,
}

/// How far the main command has come.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    Waiting,
    Running,
    /// Nothing more will run. The exit is unknown if no command ran, or the container was killed.
    Finished(Option<Exit>),
}

/// What every command starts with.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Config {
    /// `USER` or `USER:GROUP`, each a name or a number. Empty means root.
    pub user: String,
    pub workdir: String,
    pub env: Vec<(String, String)>,
    /// The variables that are secrets which the command may see. A secret that is bound to a host is never here.
    pub secrets: Vec<(String, String)>,
    /// Whether the sandbox has no main command, and takes commands again after its container was stopped.
    pub is_lasting: bool,
}

/// A command to start.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Spawn {
    pub role: Role,
    pub command: Vec<String>,
    /// In place of the config's.
    pub user: Option<String>,
    /// In place of the config's.
    pub workdir: Option<String>,
    /// On top of the config's.
    pub env: Vec<(String, String)>,
    /// With a size, the command gets a terminal in place of three pipes.
    pub terminal: Option<Size>,
    pub timeout: Option<Duration>,
    /// Set exactly if the role is [`Role::Called`].
    pub call: Option<Call>,
}

/// What a command is to its sandbox, which decides when it ends.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Role {
    /// The sandbox's one command. It goes on with nobody attached, and its end ends every other process.
    Main,
    /// A command beside the main one. It is ended when its caller goes away.
    #[default]
    Side,
    /// A command that goes on with nobody attached, and can still be attached to after its end.
    Background,
    /// A program's command. It goes on as one in the background does, and its stream is as for [`Request::Follow`].
    Called,
}

/// The size of a terminal.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Size {
    pub rows: u16,
    pub columns: u16,
}

/// How a command has ended.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Exit {
    /// The exit status, or 128 plus the signal that ended the command.
    pub code: u8,
    pub timed_out: bool,
}

/// One frame from a command.
#[derive(Debug, Clone, PartialEq)]
pub enum Output {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// Always the last frame.
    Exit(Exit),
}

/// A job on files. Its input and output follow the request on the same stream.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum FileOperation {
    /// The output is the file.
    Read { path: String },
    /// The output is the path's [`About`] as JSON. A link is followed.
    Stat { path: String },
    /// The input becomes the file, which every user may read.
    Write { path: String },
    /// The input is a tar, whose files go into `root` as the config's user's own.
    Unpack { root: String },
    /// The input is paths below `root`, each ended by a zero byte. The output is a tar of those that exist.
    Pack { root: String },
    /// The input is paths below `root`, each ended by a zero byte. Each file is deleted, and the folders that this empties.
    Remove { root: String },
    /// The output is every path below `root`, as for [`Self::Changes`].
    List { root: String },
    /// Notes the state of every file below `root`. Mounts are left out.
    Index { root: String },
    /// The output is what differs from the last index of `root`, or every path if there is none. Each entry is
    /// [`CHANGED_FILE`], [`CHANGED_FOLDER`] or [`REMOVED`], a path, and a zero byte.
    Changes { root: String },
    /// An operation of a program's.
    For(Caller, Access),
}

/// What is at a path.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct About {
    pub kind: FileKind,
}

/// What a path leads to.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FileKind {
    File,
    Folder,
    Other,
}

/// Marks anything but a folder that is new or was touched.
pub const CHANGED_FILE: u8 = b'f';
pub const CHANGED_FOLDER: u8 = b'd';
/// Marks a path that is gone with all below it.
pub const REMOVED: u8 = b'x';

/// Where the guest is to listen for connections out of the sandbox.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listen {
    pub proxy_port: u16,
    /// Loopback addresses and `localhost`, each with a port, that stand for the host's own.
    pub forwarded: Vec<(String, u16)>,
}

/// A connection or a question from inside, which the guest passes to sandcast.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Incoming {
    /// A client of the proxy. The stream is its connection.
    Proxy,
    /// A client that knows no proxy. The stream is its connection.
    Direct { host: String, port: u16 },
    /// A command asks for a name's address. sandcast answers with the ports that are allowed on it.
    Lookup { name: String },
}

/// Why the guest could not do what it was asked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

/// Why the guest could not do something.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum FaultKind {
    NotFound,
    Exists,
    Denied,
    /// What was asked for makes no sense, such as reading a folder.
    Invalid,
    /// The disk is full.
    Full,
    /// A limit of the guest's own is reached.
    TooMany,
    /// The sandbox is held.
    Held,
    Other,
}

impl Exit {
    pub const KILLED: Self = Self { code: 137, timed_out: false };
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind as Kind;
        let kind = match error.kind() {
            Kind::NotFound => FaultKind::NotFound,
            Kind::AlreadyExists => FaultKind::Exists,
            Kind::PermissionDenied | Kind::ReadOnlyFilesystem => FaultKind::Denied,
            Kind::InvalidInput | Kind::InvalidFilename | Kind::IsADirectory | Kind::NotADirectory => {
                FaultKind::Invalid
            }
            Kind::StorageFull => FaultKind::Full,
            Kind::QuotaExceeded => FaultKind::TooMany,
            Kind::HostUnreachable => FaultKind::Held,
            _ => FaultKind::Other,
        };
        Self { kind, message: error.to_string() }
    }
}

impl Output {
    /// Encodes the output as one frame, whose first byte says what it is.
    pub fn to_frame(&self) -> Vec<u8> {
        match self {
            Self::Stdout(bytes) => [b"o", &bytes[..]].concat(),
            Self::Stderr(bytes) => [b"e", &bytes[..]].concat(),
            Self::Exit(exit) => vec![b'x', exit.code, exit.timed_out.into()],
        }
    }

    /// Decodes what [`Self::to_frame`] has made.
    pub fn from_frame(frame: &[u8]) -> io::Result<Self> {
        match frame {
            [b'o', bytes @ ..] => Ok(Self::Stdout(bytes.to_vec())),
            [b'e', bytes @ ..] => Ok(Self::Stderr(bytes.to_vec())),
            [b'x', code, timed_out] => Ok(Self::Exit(Exit { code: *code, timed_out: *timed_out != 0 })),
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, "a frame is no output of a command")),
        }
    }
}
