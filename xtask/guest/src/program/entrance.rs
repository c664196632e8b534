//! Where sandcast's connections come in. No command in the sandbox can make one, whichever network it has.

use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use sandcast_guest::blocking::CHUNK_BYTES;
use sandcast_guest::protocol::{HANDOVER, SHARED};

use crate::{at, everyone, state};

const SOCKET: &str = "channel";
/// How often a bridge tries to reach a guest that is still starting, ten milliseconds apart.
const BRIDGE_ATTEMPTS: u32 = 1000;

pub enum Entrance {
    /// A listening socket of the host's, which has no path in the container.
    HandedOver(UnixListener),
    /// A socket in the private folder, for the bridges that the engine starts.
    Bridged(UnixListener),
}

impl Entrance {
    pub fn handed_over() -> io::Result<Self> {
        state::prepare()?;
        let path = Path::new(SHARED).join(HANDOVER);
        let host = UnixStream::connect(&path).map_err(at(&path))?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(host, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        if let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = control.drain().next()
            && let Some(socket) = sockets.next()
        {
            return Ok(Self::HandedOver(socket.into()));
        }
        Err(io::Error::other("the host handed over no socket"))
    }

    pub fn bridged() -> io::Result<Self> {
        state::prepare()?;
        let path = state::path(SOCKET);
        // An earlier start of the container leaves one.
        let _ = std::fs::remove_file(&path);
        Ok(Self::Bridged(UnixListener::bind(&path).map_err(at(&path))?))
    }

    pub fn listener(&self) -> io::Result<tokio::net::UnixListener> {
        let (Self::HandedOver(listener) | Self::Bridged(listener)) = self;
        listener.set_nonblocking(true)?;
        tokio::net::UnixListener::from_std(listener.try_clone()?)
    }

    /// Whether the peer is sandcast. A command that runs as root can open the private folder, but is no bridge.
    pub fn admits(&self, peer: &tokio::net::UnixStream) -> bool {
        match self {
            Self::HandedOver(_) => true,
            Self::Bridged(_) => match peer.peer_cred().map(|credentials| credentials.pid()) {
                Ok(Some(pid)) => everyone::is_started_by_engine(pid),
                _ => false,
            },
        }
    }
}

/// Joins this process's standard streams to the guest. The engine runs it, as in `docker exec -i`.
pub fn bridge() -> io::Result<()> {
    let from_guest = reach_guest()?;
    let mut to_guest = from_guest.try_clone()?;
    std::thread::spawn(move || {
        let _ = pass_on(io::stdin(), &mut to_guest);
        to_guest.shutdown(Shutdown::Both)
    });
    // The standard library's own handle would hold bytes back until a line ends.
    let mut output = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    pass_on(from_guest, &mut output)
}

/// Copies a stream to its end. `io::copy` would splice, and a splice that waits for a socket keeps the pipe's reader
/// from what is in the pipe.
fn pass_on(mut from: impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..count])?;
    }
    Ok(())
}

fn reach_guest() -> io::Result<UnixStream> {
    let path = state::path(SOCKET);
    for _ in 1..BRIDGE_ATTEMPTS {
        match UnixStream::connect(&path) {
            Ok(stream) => return Ok(stream),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
    UnixStream::connect(&path).map_err(at(&path))
}
