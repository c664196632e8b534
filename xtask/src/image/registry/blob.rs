//! Blobs, streamed both ways.

use std::io::{self, Read};

use super::Repository;
use super::session::{Fault, MAX_RETRIES, Opener, Request, retry};
use crate::oci::{Descriptor, Digest};
use crate::support::Result;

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

    /// Makes the repository hold the blob, and gives the number of bytes that had to be sent.
    /// `neighbour` is a repository that holds it already.
    pub fn put_blob(&self, blob: &Descriptor, neighbour: Option<&Repository>, open: Opener) -> Result<u64> {
        let neighbour = neighbour.filter(|other| other.reference.registry() == self.reference.registry());
        if self.has_blob(&blob.digest)? || neighbour.is_some_and(|other| self.mount(&blob.digest, other)) {
            return Ok(0);
        }
        // A broken upload leaves its session in a state that registries disagree on: begin a new one.
        retry(|| {
            let started = self.session.fetch(Request::new("POST", "blobs/uploads/".into()))?.expect(202)?;
            let location = started.header("Location").and_then(|location| started.url.join(location).ok());
            let mut url = location.ok_or_else(|| self.session.trouble("it gave no place to upload to"))?;
            url.query_pairs_mut().append_pair("digest", blob.digest.as_str());
            let upload = Request::new("PUT", url.into()).header("Content-Type", "application/octet-stream");
            let answer = self.session.attempt(&upload.stream(blob.size, open))?.buffered()?;
            match answer.status {
                201 => Ok(blob.size),
                404 | 416 => Err(Fault::Transient(answer.unexpected(), None)),
                _ => Err(Fault::Permanent(answer.unexpected())),
            }
        })
    }

    /// Any answer but "mounted" means "upload it", since registries refuse in many ways.
    fn mount(&self, digest: &Digest, from: &Repository) -> bool {
        let path = format!("blobs/uploads/?mount={digest}&from={}", from.reference.repository());
        self.session.attempt(&Request::new("POST", path)).is_ok_and(|answer| answer.status == 201)
    }

    fn open_from(&self, digest: &Digest, offset: u64) -> Result<ureq::BodyReader<'static>> {
        retry(|| {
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
                Err(error) if self.breaks == MAX_RETRIES => {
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
