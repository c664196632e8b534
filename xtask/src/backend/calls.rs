//! A program's calls to a guest. They wait without a thread, since a server has thousands at once.

use std::io;

use sandcast_guest::calls::{Access, Caller};
use sandcast_guest::protocol::{Fault, FileOperation, Reply, Request};
use sandcast_guest::{Stream, frame};
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;

use super::Guest;
use super::guest::{FILE_PATIENCE, PATIENCE};

/// The most that an operation may say about files.
const MAX_OUTPUT_BYTES: usize = 32 << 20;

/// Why a program's call into a sandbox failed.
pub enum Error {
    /// The guest could not do it. Its message is the sandbox's own text.
    Refused(Fault),
    /// The guest does not answer, or makes no sense.
    Lost,
}

/// An operation on files. All of its input is written, and then its output is read.
pub struct Transfer(Stream);

impl From<io::Error> for Error {
    fn from(_: io::Error) -> Self {
        Self::Lost
    }
}

impl Guest {
    /// Sends a request, and gives its answer.
    pub async fn request<T: DeserializeOwned>(&self, request: &Request) -> Result<T, Error> {
        Ok(self.begin(request).await?.0)
    }

    /// Sends a request, and gives its answer and the rest of its stream.
    pub async fn begin<T: DeserializeOwned>(&self, request: &Request) -> Result<(T, Stream), Error> {
        let exchange = async {
            let mut stream = self.open(request).await?;
            Ok((answer(&mut stream).await?, stream))
        };
        tokio::time::timeout(PATIENCE, exchange).await.unwrap_or(Err(Error::Lost))
    }

    /// Sends a request that is answered only after more has happened on its stream.
    pub async fn send(&self, request: &Request) -> Result<Stream, Error> {
        Ok(tokio::time::timeout(PATIENCE, self.open(request)).await.map_err(|_| Error::Lost)??)
    }

    /// Begins a call on a file, as the caller's user.
    pub async fn access(&self, caller: &Caller, access: Access) -> Result<Transfer, Error> {
        self.send(&Request::Files(FileOperation::For(caller.clone(), access))).await.map(Transfer)
    }
}

/// Reads the answer to a request.
pub async fn answer<T: DeserializeOwned>(stream: &mut Stream) -> Result<T, Error> {
    frame::receive::<Reply<T>>(stream).await?.map_err(Error::Refused)
}

/// Waits for one step of a transfer. A guest that takes too long over it counts as lost.
pub async fn in_time<T>(step: impl Future<Output = Result<T, impl Into<Error>>>) -> Result<T, Error> {
    tokio::time::timeout(FILE_PATIENCE, step).await.map_err(|_| Error::Lost)?.map_err(Into::into)
}

impl Transfer {
    /// Sends the next bytes of the input.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        in_time(self.0.write_all(bytes)).await
    }

    /// Says that the input has ended.
    pub async fn end_input(&mut self) -> Result<(), Error> {
        in_time(self.0.shutdown()).await
    }

    /// The next piece of the output. `None` once the operation has succeeded.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let piece = in_time(frame::read(&mut self.0)).await?;
        if piece.is_empty() {
            in_time(answer::<()>(&mut self.0)).await.map(|()| None)
        } else {
            Ok(Some(piece))
        }
    }

    /// Ends the input, and gives the output as JSON. No output is `null`.
    pub async fn finish<T: DeserializeOwned>(mut self) -> Result<T, Error> {
        self.end_input().await?;
        let mut output = Vec::new();
        while let Some(piece) = self.next().await? {
            output.extend(piece);
            if output.len() > MAX_OUTPUT_BYTES {
                return Err(Error::Lost);
            }
        }
        serde_json::from_slice(if output.is_empty() { b"null" } else { &output }).map_err(|_| Error::Lost)
    }
}
