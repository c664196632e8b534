//! A connection to a pod's guest: straight to its address inside the cluster, and through the API server from outside.

use std::io;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use ring::signature::Ed25519KeyPair;
use sandcast_guest::pod::{CHALLENGE_BYTES, HALTED, PORT, keep_alive, statement};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::api::Api;
use super::pod;
use crate::backend::{Guest, runtime};
use crate::egress::Wire;

const PATIENCE: Duration = Duration::from_secs(10);
/// How long a guest may be silent before it counts as lost.
const HEARTBEAT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Running,
    /// It stands for a container that has stopped.
    Halted,
}

pub fn connect(api: &Api, key: &Ed25519KeyPair, pod: &Pod) -> io::Result<(Guest, Standing)> {
    let proving = async {
        let mut wire = open(api, pod).await?;
        let mut challenge = [0; CHALLENGE_BYTES];
        wire.read_exact(&mut challenge).await?;
        wire.write_all(key.sign(&statement(pod::name_of(pod), &challenge)).as_ref()).await?;
        let standing = if wire.read_u8().await? == HALTED { Standing::Halted } else { Standing::Running };
        io::Result::Ok((wire, standing))
    };
    let (wire, standing) = runtime().block_on(async { tokio::time::timeout(PATIENCE, proving).await })??;
    Ok((Guest::over_network(wire, Some(HEARTBEAT))?, standing))
}

async fn open(api: &Api, pod: &Pod) -> io::Result<Wire> {
    if api.is_inside {
        let stream = TcpStream::connect(pod::address_of(pod).ok_or(io::ErrorKind::AddrNotAvailable)?).await?;
        keep_alive(&stream)?;
        return Ok(Box::new(stream));
    }
    let mut forwarder =
        api.pods.portforward(pod::name_of(pod), &[PORT]).await.map_err(|error| match error {
            kube::Error::Api(status) if status.code == 403 => {
                io::Error::new(io::ErrorKind::PermissionDenied, status.message)
            }
            kube::Error::Api(status) => io::Error::other(status.message),
            other => io::Error::other(other),
        })?;
    let stream = forwarder.take_stream(PORT).ok_or(io::ErrorKind::NotConnected)?;
    tokio::spawn(forwarder.join());
    Ok(Box::new(stream))
}
