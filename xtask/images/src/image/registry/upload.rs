//! Sending a blob: in one request where the registry takes that, else in chunks, and on from where it broke.

use std::io::{self, Read};
use std::sync::{Arc, Mutex, MutexGuard};

use sandcast_core::oci::{Descriptor, Digest};
use sandcast_core::support::Result;
use url::Url;

use super::Repository;
use super::retry::Fault;
use super::session::{Answer, Opener, Request};
use crate::image::Blob;

/// For a registry that refuses a request as too large, and does not say what it takes: halved from the one to the other.
const LARGEST_GUESS: u64 = 64 << 20;
const SMALLEST_GUESS: u64 = 64 << 10;

impl Repository {
    /// Makes the repository hold the blob, and gives the number of bytes that had to be sent.
    /// `neighbour` is a repository that holds it already.
    pub fn put_blob(&self, blob: &Descriptor, neighbour: Option<&Repository>, open: Opener) -> Result<u64> {
        let neighbour = neighbour.filter(|other| other.reference.registry() == self.reference.registry());
        let source = neighbour.map(|other| other.reference.repository());
        source.iter().for_each(|source| self.session.expect_mount(source.clone()));
        if self.has_blob(&blob.digest)? || source.is_some_and(|source| self.mount(&blob.digest, &source)) {
            return Ok(0);
        }
        let cursor = Cursor { open, reader: Shared::default() };
        let mut upload = Upload {
            to: self,
            blob,
            cursor,
            place: None,
            chunk_bytes: (SMALLEST_GUESS, u64::MAX),
            furthest: 0,
            breaks: 0,
        };
        while !self.session.health.retry(|| upload.advance())? {}
        Ok(blob.size)
    }

    /// Any answer but "mounted" means "upload it", since registries refuse in many ways.
    fn mount(&self, digest: &Digest, source: &str) -> bool {
        let request = Request::new("POST", format!("blobs/uploads/?mount={digest}&from={source}"));
        self.session.attempt(&request).is_ok_and(|answer| answer.status == 201)
    }
}

struct Upload<'a> {
    to: &'a Repository,
    blob: &'a Descriptor,
    cursor: Cursor<'a>,
    /// Where the next bytes go, and how many the registry has.
    place: Option<(Url, u64)>,
    /// The least and the most for one request.
    chunk_bytes: (u64, u64),
    /// The most that the registry has held, and how many requests have failed since it got there.
    furthest: u64,
    breaks: u32,
}

impl Upload<'_> {
    /// Gives whether the blob is whole. It comes back once the registry holds more than ever, so that only
    /// failures in a row count against the retries.
    fn advance(&mut self) -> Result<bool, Fault> {
        loop {
            let sent = self.send();
            let held = self.place.as_ref().map_or(0, |(_, held)| *held);
            match sent {
                Ok(true) | Err(Fault::Permanent(_)) => return sent,
                _ if held > self.furthest => {
                    (self.furthest, self.breaks) = (held, 0);
                    return Ok(false);
                }
                Err(_) => return sent,
                Ok(false) => {}
            }
        }
    }

    fn send(&mut self) -> Result<bool, Fault> {
        let (mut url, offset) = match self.place.take() {
            Some(place) => place,
            None => self.begin()?,
        };
        let place = url.clone();
        let length = (self.blob.size - offset).min(self.chunk_bytes.1);
        let is_last = length == 0 || length == self.blob.size;
        let request = if is_last {
            url.query_pairs_mut().append_pair("digest", self.blob.digest.as_str());
            Request::new("PUT", url.into())
        } else {
            Request::new("PATCH", url.into())
                .header("Content-Range", format!("{offset}-{}", offset + length - 1))
        };
        let open = || self.cursor.part(offset, length);
        let request = request.header("Content-Type", "application/octet-stream");
        let request = if length == 0 { request } else { request.stream(length, &open) };
        let fault = match self.to.session.attempt(&request).and_then(Answer::buffered) {
            // ECR also answers a chunk with 201.
            Ok(answer) if matches!((is_last, answer.status), (_, 201) | (false, 202 | 204)) => {
                self.place = Some((location(&answer).unwrap_or(place), offset + length));
                return Ok(is_last);
            }
            Ok(answer) if answer.status == 413 && length > self.chunk_bytes.0 => {
                self.shrink(length);
                return Ok(false);
            }
            // The registry has lost the upload, or holds other bytes than it was thought to.
            Ok(answer) if matches!(answer.status, 404 | 416) => Fault::Transient(answer.unexpected(), None),
            Ok(answer) => return Err(Fault::Permanent(answer.unexpected())),
            Err(fault @ Fault::Permanent(_)) => return Err(fault),
            Err(fault) => fault,
        };
        self.place = self.ask_progress(place);
        self.breaks += u32::from(matches!(fault, Fault::Transient(_, None)));
        // A proxy may hang up on a large request before its 413 can be read.
        if self.breaks > 1 && length > self.chunk_bytes.0 {
            self.shrink(length);
        }
        Err(fault)
    }

    fn begin(&mut self) -> Result<(Url, u64), Fault> {
        let session = &self.to.session;
        let started =
            session.attempt(&Request::new("POST", "blobs/uploads/".into()))?.buffered()?.expect(202)?;
        let stated = |name| {
            started.header(name).and_then(|bytes| bytes.parse::<u64>().ok()).filter(|bytes| *bytes > 0)
        };
        let (least, most) = self.chunk_bytes;
        let least = stated("OCI-Chunk-Min-Length").unwrap_or(least);
        self.chunk_bytes = (least, stated("OCI-Chunk-Max-Length").map_or(most, |stated| stated.min(most)));
        Ok((location(&started).ok_or_else(|| session.trouble("it gave no place to upload to"))?, 0))
    }

    /// Asks how much of an upload has arrived. Gives `None` where it must begin again.
    fn ask_progress(&self, url: Url) -> Option<(Url, u64)> {
        let answer = self.to.session.fetch(Request::new("GET", url.to_string())).ok()?;
        let last: u64 = answer.header("Range")?.rsplit('-').next()?.parse().ok()?;
        // `0-0` is also how an empty upload is written.
        let held = if last == 0 { 0 } else { last.checked_add(1)? };
        if answer.status == 204 && held <= self.blob.size {
            Some((location(&answer).unwrap_or(url), held))
        } else {
            None
        }
    }

    fn shrink(&mut self, refused: u64) {
        self.chunk_bytes.1 = (refused / 2).next_power_of_two().min(LARGEST_GUESS).max(self.chunk_bytes.0);
    }
}

fn location<B>(answer: &Answer<B>) -> Option<Url> {
    answer.url.join(answer.header("Location")?).ok()
}

/// One reader for all the chunks, since the blob may itself be arriving from a registry.
struct Cursor<'a> {
    open: Opener<'a>,
    reader: Shared,
}

/// The reader, and how far it has come.
#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Option<(Blob, u64)>>>);

impl Cursor<'_> {
    fn part(&self, offset: u64, length: u64) -> Result<Blob> {
        let kept = self.reader.lock().take().filter(|(_, position)| *position <= offset);
        let (mut reader, position) = kept.map_or_else(|| (self.open)().map(|reader| (reader, 0)), Ok)?;
        io::copy(&mut (&mut reader).take(offset - position), &mut io::sink())?;
        *self.reader.lock() = Some((reader, offset));
        Ok(Box::new(self.reader.clone().take(length)))
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Option<(Blob, u64)>> {
        self.0.lock().expect("no thread panics with the lock")
    }
}

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut shared = self.lock();
        let Some((reader, position)) = shared.as_mut() else { return Ok(0) };
        reader.read(buffer).inspect(|count| *position += *count as u64)
    }
}
