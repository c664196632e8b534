//! What is particular to a guest in a pod, which is reached over the cluster's network.
//!
//! The guest begins each connection with a challenge. The caller signs that together with the pod's name, so a proof
//! that one pod has been given opens no other. The guest then says whether it is halted, and the channel begins.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::net::sockopt;

/// The guest's port. It is the one after the proxy's.
pub const PORT: u16 = 61081;
pub const CHALLENGE_BYTES: usize = 32;
pub const PROOF_BYTES: usize = 64;
/// The guest's answer to a proof, while it takes commands.
pub const RUNNING: u8 = b'r';
/// Its answer after [`Request::Restart`](crate::protocol::Request::Restart) has halted it.
pub const HALTED: u8 = b'h';

/// Where the init containers have the pod's one volume. Its folders `own`, `shared` and `workspace` are mounted apart.
pub const VOLUME: &str = "/.sandcast/volume";
/// The one mount that counts as part of the sandbox's files.
pub const WORKSPACE: &str = "/workspace";

/// What a caller signs.
pub fn statement(pod: &str, challenge: &[u8; CHALLENGE_BYTES]) -> Vec<u8> {
    [b"sandcast guest ", pod.as_bytes(), b" ", challenge].concat()
}

/// Has a connection fail within about ten seconds when the machine at its other end has gone.
pub fn keep_alive(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_tcp_nodelay(&socket, true)?;
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, Duration::from_secs(5))?;
    sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(2))?;
    Ok(sockopt::set_tcp_keepcnt(&socket, 3)?)
}
