//! The calls that E2B's own daemon takes inside a sandbox. Here the server takes them, and asks the guest.

mod connect;
mod filesystem;
pub mod ports;
mod process;
pub mod signature;
mod transfer;

use std::sync::Arc;

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use base64::prelude::*;
use http::{HeaderMap, StatusCode};
use sandcast_guest::calls::Caller;
use sandcast_guest::protocol::Request;
use tokio::sync::OwnedSemaphorePermit;

use super::error::{Answer, Error};
use super::reached::Reached;
use super::{Server, limits};
use crate::backend::Guest;
use crate::sandbox::Event;
use crate::sandbox::mask::Masker;

/// One request's way to its sandbox. It holds a place among the calls for as long as any clone lives.
#[derive(Clone)]
pub struct Visit {
    server: &'static Server,
    sandbox: Arc<Reached>,
    _places: Arc<[OwnedSemaphorePermit; 2]>,
}

pub fn routes() -> Router {
    Router::new()
        .route("/health", get(StatusCode::NO_CONTENT))
        .route("/files", get(transfer::download).post(transfer::upload))
        .route("/process.Process/{method}", post(process::call))
        .route("/filesystem.Filesystem/{method}", post(filesystem::call))
        .layer(DefaultBodyLimit::max(limits::FILE_BYTES))
}

impl Visit {
    /// Reaches a sandbox, and takes a place among the calls. `owner` is whose the sandbox must be, where no token has
    /// shown that it is the caller's.
    pub async fn begin(server: &'static Server, name: &str, owner: Option<&str>) -> Answer<Self> {
        let sandbox = match server.reachable.get(name) {
            Some(known) if owner.is_some_and(|owner| owner != known.owner) => {
                return Err(Error::gone("it has ended, or never was"));
            }
            // Another server may have paused or killed it, which its guest knows.
            Some(known) if known.guest.request::<()>(&Request::Admit).await.is_ok() => known,
            _ => {
                let owner = owner.map(str::to_owned);
                server
                    .lanes
                    .run_for(name.to_owned(), move |work, name| work.reach(owner.as_deref(), name))
                    .await?
            }
        };
        let busy = |whose: &str, limit: usize| {
            Error::too_many(format!("{whose} takes at most {limit} calls at once"))
        };
        let own = sandbox
            .places
            .clone()
            .try_acquire_owned()
            .map_err(|_| busy("a sandbox", limits::CALLS_PER_SANDBOX))?;
        let shared = server
            .reachable
            .places
            .clone()
            .try_acquire_owned()
            .map_err(|_| busy("this server", limits::CALLS))?;
        Ok(Self { server, sandbox, _places: Arc::new([own, shared]) })
    }

    pub fn guest(&self) -> &Guest {
        &self.sandbox.guest
    }

    fn caller(&self, user: Option<String>) -> Caller {
        Caller {
            user: user.and_then(|name| if name.is_empty() { None } else { Some(name) }),
            may_be_root: self.sandbox.may_be_root,
        }
    }

    /// The caller whom a Basic login names.
    fn caller_in(&self, headers: &HeaderMap) -> Caller {
        let login = || {
            BASE64_STANDARD
                .decode(headers.get(http::header::AUTHORIZATION)?.as_bytes().strip_prefix(b"Basic ")?)
                .ok()
        };
        self.caller(
            login().map(|login| {
                String::from_utf8_lossy(&login).split(':').next().unwrap_or_default().to_owned()
            }),
        )
    }

    fn add_event(&self, event: Event) {
        self.server.keeper.journal.add(&self.sandbox.name, event);
    }

    fn note_file(&self, action: &str, path: &str) {
        self.add_event(Event::File {
            action: action.to_owned(),
            path: for_event(path, &mut Masker::of_secrets(&self.sandbox.masked)),
        });
    }
}

/// A client's text as an event keeps it: masked, and cut short.
fn for_event(text: &str, masker: &mut Masker) -> String {
    masker.mask_start(text, limits::EVENT_TEXT_BYTES).replace('\0', "")
}
