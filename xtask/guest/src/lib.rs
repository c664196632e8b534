//! How sandcast and the guest, the first process of a sandbox, talk to each other.
//!
//! They share one HTTP/2 connection. sandcast opens a [`Stream`] for each [`protocol::Request`], and the guest never
//! opens one. A command can take the guest over, so every reader here has a limit.

pub mod blocking;
pub mod calls;
pub mod channel;
pub mod frame;
pub mod passwd;
pub mod pod;
pub mod protocol;
mod stream;

pub use stream::{Reader, Stream, Writer};
