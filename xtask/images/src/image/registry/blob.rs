//! Reading blobs.

use std::io::{self, Read};

use sandcast_core::oci::Digest;
use sandcast_core::support::Result;

use super::Repository;
use super::retry::{FEW_RETRIES, Fault};
use super::session::Request;

impl Repository {
    /// The bytes as stored, unverified. A dropped connection is picked up where it broke.
    pub fn open_blob(&self, digest: &Digest) -> Result<impl Read + Send + use<>> {
        let body = self.open_from(digest, 0)?;
        Ok(Resuming { repository: self.clone(), digest: digest.clone(), body, offset: 0, breaks: 0 })
    }

    pub fn has_blob(&self, digest: &Digest) -> Result<bool> {
        let answer = self.session.fetch(Request::new("HEAD", format!("blobs/{digest}")))?;
        if answer.status == 404 { Ok(false) } else { answer.expect(200).map(|_| true) }
    }

    fn open_from(&self, digest: &Digest, offset: u64) -> Result<ureq::BodyReader<'static>> {
        self.session.health.retry(|| {
            let request = Request::new("GET", format!("blobs/{digest}"));
            let answer = self.session.attempt(&if offset > 0 {
                request.header("Range", format!("bytes={offset}-"))
            } else {
                request
            })?;
            let repeated = match answer.status {
                200 => offset,
                206 => 0,
                _ => return Err(Fault::Permanent(answer.buffered()?.unexpected())),
            };
            let mut body = answer.body.into_reader();
            let skipped = io::copy(&mut (&mut body).take(repeated), &mut io::sink());
            skipped.map(|_| body).map_err(|error| Fault::Transient(self.session.trouble(error), None))
        })
    }
}

struct Resuming {
    repository: Repository,
    digest: Digest,
    body: ureq::BodyReader<'static>,
    offset: u64,
    breaks: u32,
}

impl Read for Resuming {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.body.read(buffer) {
                Ok(count) => {
                    self.offset += count as u64;
                    return Ok(count);
                }
                Err(error) if self.breaks == FEW_RETRIES => {
                    let why = format!("the blob {} keeps breaking off: {error}", self.digest);
                    return Err(self.repository.session.trouble(why).into());
                }
                Err(_) => {
                    self.breaks += 1;
                    self.body = self.repository.open_from(&self.digest, self.offset)?;
                }
            }
        }
    }
}
