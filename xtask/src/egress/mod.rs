//! The proxy that is a sandbox's only way out: any stream of bytes and a policy go in, and events come out.
//!
//! It tunnels what is allowed, and ends TLS only where it has a secret to put in.

pub mod authority;
mod forward;
mod inject;
mod ledger;
mod outbound;
mod proxy;
pub mod sniff;
pub mod trust;
mod tunnel;
mod upstream;

use std::io;

pub use proxy::Proxy;
use tokio::io::{AsyncRead, AsyncWrite};

const UPLOAD_BYTES: usize = 1 << 14;
const DOWNLOAD_BYTES: usize = 1 << 18;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

/// A connection of any kind.
pub type Wire = Box<dyn Duplex>;

/// Copies both ways until both sides have ended.
pub async fn join(mut client: Wire, mut server: Wire) -> io::Result<()> {
    tokio::io::copy_bidirectional_with_sizes(&mut client, &mut server, UPLOAD_BYTES, DOWNLOAD_BYTES)
        .await
        .map(drop)
}
