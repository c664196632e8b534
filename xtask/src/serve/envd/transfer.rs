//! `/files`: a file's bytes out of a sandbox, and into it. Neither way holds more than a piece in memory.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::{Body, Bytes};
use axum::extract::multipart::MultipartError;
use axum::extract::{FromRequest, Multipart, Request};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use flate2::write::GzDecoder;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderMap, Uri};
use sandcast_core::oci::paths;
use sandcast_guest::calls::{Access, Caller, Entry};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Visit;
use crate::backend::calls::Transfer;
use crate::serve::error::{Answer, Error};
use crate::serve::limits;

/// How much compressed input is unpacked at once. It can grow a thousandfold.
const GZIP_PIECE_BYTES: usize = 4096;

#[derive(Deserialize)]
struct Wanted {
    path: Option<String>,
    username: Option<String>,
}

/// What all files of one request share.
struct Upload<'a> {
    visit: &'a Visit,
    caller: Caller,
    metadata: BTreeMap<String, String>,
}

pub async fn download(Extension(visit): Extension<Visit>, uri: Uri) -> Answer {
    let Wanted { path, username } = limits::query(&uri)?;
    let path = path.ok_or_else(no_path)?;
    let mut transfer =
        visit.guest().access(&visit.caller(username), Access::Read { path: path.clone() }).await?;
    transfer.end_input().await?;
    let first = transfer.next().await?;
    visit.note_file("read", &path);
    let rest = stream::try_unfold((transfer, visit), async |(mut transfer, visit)| {
        let piece = transfer.next().await.map_err(|_| io::Error::from(io::ErrorKind::UnexpectedEof))?;
        Ok::<_, io::Error>(piece.map(|piece| (piece, (transfer, visit))))
    });
    let body =
        first.map_or_else(Body::empty, |first| Body::from_stream(stream::iter([Ok(first)]).chain(rest)));
    // A browser must never show a sandbox's file as a page of this server's.
    Ok(([(CONTENT_TYPE, "application/octet-stream"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], body)
        .into_response())
}

pub async fn upload(Extension(visit): Extension<Visit>, request: Request) -> Answer {
    let Wanted { path, username } = limits::query(request.uri())?;
    if hyper::body::Body::size_hint(request.body()).lower() > limits::FILE_BYTES as u64 {
        return Err(too_large());
    }
    let upload =
        Upload { visit: &visit, caller: visit.caller(username), metadata: metadata_in(request.headers()) };
    let is_multipart =
        request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"multipart/"));
    if !is_multipart {
        let is_gzip = request.headers().get(CONTENT_ENCODING).is_some_and(|encoding| encoding == "gzip");
        let pieces =
            request.into_body().into_data_stream().map_err(|_| Error::invalid("the upload was cut short"));
        return Ok(Json([upload.write(path.ok_or_else(no_path)?, pieces, is_gzip).await?]).into_response());
    }
    Ok(Json(upload.write_parts(path, request).await?).into_response())
}

impl Upload<'_> {
    /// Writes each file of a multipart body, under `path` or else under its own name.
    async fn write_parts(&self, path: Option<String>, request: Request) -> Answer<Vec<Value>> {
        let unparsed = Arc::new(AtomicUsize::new(0));
        let request = request.map(|body| counted(body, unparsed.clone()));
        let malformed = |error: MultipartError| {
            if unparsed.load(Relaxed) > limits::MULTIPART_GAP_BYTES {
                return Error::too_large("what an upload has between its files", limits::MULTIPART_GAP_BYTES);
            }
            Error::new(error.status(), error.body_text())
        };
        let mut parts = Multipart::from_request(request, &())
            .await
            .map_err(|refusal| Error::invalid(refusal.body_text()))?;
        let mut written = Vec::new();
        while let Some(part) = parts.next_field().await.map_err(malformed)? {
            if part.name() != Some("file") {
                continue;
            } else if path.is_some() && !written.is_empty() {
                return Err(Error::invalid("the request names one path, and so takes one file"));
            }
            let own = part.file_name().map(|name| name.replace("%22", "\""));
            let target = path.clone().or(own).ok_or_else(no_path)?;
            let pieces = part.map_err(malformed).inspect_ok(|_| unparsed.store(0, Relaxed));
            written.push(self.write(target, pieces, false).await?);
        }
        Ok(written)
    }

    async fn write(
        &self,
        path: String,
        pieces: impl Stream<Item = Answer<Bytes>>,
        is_gzip: bool,
    ) -> Answer<Value> {
        let access = Access::Write { path, metadata: self.metadata.clone() };
        let mut sink = Sink { transfer: self.visit.guest().access(&self.caller, access).await?, bytes: 0 };
        let mut pieces = std::pin::pin!(pieces);
        let mut gzip = GzDecoder::new(Vec::new());
        let damaged = |_| Error::invalid("the upload is not whole gzip");
        while let Some(piece) = pieces.try_next().await? {
            if !is_gzip {
                sink.write(&piece).await?;
                continue;
            }
            for packed in piece.chunks(GZIP_PIECE_BYTES) {
                gzip.write_all(packed).map_err(damaged)?;
                sink.write(&std::mem::take(gzip.get_mut())).await?;
            }
        }
        if is_gzip {
            sink.write(&gzip.finish().map_err(damaged)?).await?;
        }
        let entry: Entry = sink.transfer.finish().await?;
        self.visit.note_file("write", &entry.path);
        let mut written = json!({ "name": paths::split(&entry.path).1, "type": "file", "path": entry.path });
        // SDK 2.20 takes no key that it does not know.
        if !entry.metadata.is_empty() {
            written["metadata"] = json!(entry.metadata);
        }
        Ok(written)
    }
}

/// A file that is being written, up to the limit.
struct Sink {
    transfer: Transfer,
    bytes: usize,
}

impl Sink {
    async fn write(&mut self, piece: &[u8]) -> Answer<()> {
        self.bytes += piece.len();
        if self.bytes > limits::FILE_BYTES {
            return Err(too_large());
        }
        Ok(self.transfer.write(piece).await?)
    }
}

/// Adds a body's bytes to `unparsed` as they come, and fails once that is past its limit.
fn counted(body: Body, unparsed: Arc<AtomicUsize>) -> Body {
    Body::from_stream(body.into_data_stream().map(move |piece| {
        let piece = piece.map_err(io::Error::other)?;
        if unparsed.fetch_add(piece.len(), Relaxed) + piece.len() > limits::MULTIPART_GAP_BYTES {
            return Err(io::Error::from(io::ErrorKind::FileTooLarge));
        }
        Ok(piece)
    }))
}

fn metadata_in(headers: &HeaderMap) -> BTreeMap<String, String> {
    let pairs = headers
        .iter()
        .filter_map(|(name, value)| Some((name.as_str().strip_prefix("x-metadata-")?, value.to_str().ok()?)));
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
}

fn no_path() -> Error {
    Error::invalid("the request names no path")
}

fn too_large() -> Error {
    Error::too_large("a file", limits::FILE_BYTES)
}
