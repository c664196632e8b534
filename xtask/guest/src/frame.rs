//! Frames on a stream: four bytes of length, and that many bytes.

use std::io;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// The largest frame. It has room for the longest command line and environment that Linux takes.
pub const MAX_BYTES: usize = 4 << 20;

/// Sends bytes with their length before them.
pub async fn write(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    check_length(bytes.len())?;
    let length = (bytes.len() as u32).to_be_bytes();
    stream.write_all(&[&length, bytes].concat()).await
}

/// Receives one frame, and refuses one that is too long.
pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
    let length = stream.read_u32().await? as usize;
    check_length(length)?;
    let mut bytes = vec![0; length];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

/// Writes a value as one frame of JSON.
pub async fn send(stream: &mut (impl AsyncWrite + Unpin), value: &impl Serialize) -> io::Result<()> {
    write(stream, &serde_json::to_vec(value)?).await
}

/// Reads what [`send`] wrote.
pub async fn receive<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let bytes = read(stream).await?;
    // serde's own message would quote the frame, which may hold a secret.
    serde_json::from_slice(&bytes)
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "a frame cannot be read"))
}

fn check_length(length: usize) -> io::Result<()> {
    if length > MAX_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("a frame is over {MAX_BYTES} bytes")));
    }
    Ok(())
}
