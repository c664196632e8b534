//! The archives that a build copies from. The SDK puts each to a signed URL, with no key. None is unpacked on this machine.

use std::io::Write;
use std::path::PathBuf;

use axum::extract::{Path, Request, State};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use futures_util::TryStreamExt;
use http::StatusCode;
use sandcast_core::oci::sha256_hex;
use sandcast_core::support::Result;
use serde::Deserialize;
use serde_json::json;

use super::{Shared, build};
use crate::serve::error::{Answer, Error};
use crate::serve::gate::{self, Owner};
use crate::serve::keys::Grant;
use crate::serve::{Server, limits};

pub const UPLOADS: &str = "/uploads/";
const VALID_SECONDS: i64 = 3600;

#[derive(Deserialize)]
struct Signed {
    expires: i64,
    signature: String,
}

/// Where an owner's archive is kept. The client's hash is only its name, since it is not of the archive's bytes.
pub fn path_of(server: &Server, owner: &str, hash: &str) -> Result<PathBuf> {
    place(server, &name_of(owner, hash))
}

pub async fn link(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path((_, hash)): Path<(String, String)>,
    request: Request,
) -> Answer {
    build::refuse_unless_allowed(server)?;
    let name = name_of(&owner, &hash);
    let expires = jiff::Timestamp::now().as_second() + VALID_SECONDS;
    let signature = server.keys.token(Grant::Upload, &format!("{name} {expires}"));
    let url = format!(
        "{}://{}{UPLOADS}{name}?expires={expires}&signature={signature}",
        server.scheme(),
        gate::authority_of(&request)
    );
    Ok((StatusCode::CREATED, Json(json!({ "present": place(server, &name)?.exists(), "url": url })))
        .into_response())
}

pub async fn upload(server: &Server, request: Request) -> Answer {
    let name = request.uri().path().trim_start_matches(UPLOADS).to_owned();
    let Signed { expires, signature } = limits::query(request.uri()).map_err(|_| gate::unauthorized())?;
    if !server.keys.grants(signature.as_bytes(), Grant::Upload, &format!("{name} {expires}"))
        || expires < jiff::Timestamp::now().as_second()
    {
        return Err(gate::unauthorized());
    }
    let folder = place(server, "")?;
    fs_err::create_dir_all(&folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    let mut size = hyper::body::Body::size_hint(request.body()).lower() as usize;
    let mut written = 0;
    let mut pieces = request.into_body().into_data_stream();
    while size <= limits::UPLOAD_BYTES {
        let Some(piece) = pieces.try_next().await.map_err(|_| Error::invalid("the upload was cut short"))?
        else {
            file.persist(place(server, &name)?).map_err(|failure| failure.error)?;
            return Ok(StatusCode::OK.into_response());
        };
        tokio::task::block_in_place(|| file.write_all(&piece))?;
        written += piece.len();
        size = size.max(written);
    }
    Err(Error::too_large("an archive", limits::UPLOAD_BYTES))
}

fn name_of(owner: &str, hash: &str) -> String {
    sha256_hex(format!("{owner} {hash}"))
}

fn place(server: &Server, name: &str) -> Result<PathBuf> {
    server.context.home.cache(&format!("uploads/{name}"))
}
