//! The control plane's routes for sandboxes. Each reads its request, has a worker act, and writes the answer.

mod life;
mod list;
mod network;
mod wire;

use std::time::Duration;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::{any, get, post, put};
use axum::{Extension, Json, Router};
use http::{HeaderMap, StatusCode, Uri};
pub use list::paged;
use sandcast_guest::calls::Usage;
use sandcast_guest::protocol::Request;
use serde_json::{Value, json};
pub use wire::{ENVD_VERSION, cpu_count, memory_mb};

use super::envd::Visit;
use super::error::{Answer, Error};
use super::gate::Owner;
use super::workers::Work;
use super::{Server, limits};
use crate::service::named::Removal;

type Shared = State<&'static Server>;

/// The life of a sandbox whose request names none.
const USUAL_LIFE: Duration = Duration::from_secs(300);

pub fn routes() -> Router<&'static Server> {
    let left_out = |feature: &'static str| any(async move || Error::left_out(feature));
    Router::new()
        .route("/sandboxes", post(create).get(list::list))
        .route("/v2/sandboxes", post(create).get(list::list))
        .route("/sandboxes/{id}", get(describe).delete(kill))
        .route("/sandboxes/{id}/connect", post(connect))
        .route("/v2/sandboxes/{id}/connect", post(connect))
        .route("/sandboxes/{id}/resume", post(connect))
        .route("/sandboxes/{id}/timeout", post(set_timeout))
        .route("/sandboxes/{id}/pause", post(pause))
        .route("/sandboxes/{id}/paused-retention", put(set_retention))
        .route("/sandboxes/{id}/snapshots", post(snapshot))
        .route("/sandboxes/{id}/fork", post(fork))
        .route("/sandboxes/{id}/network", put(set_network))
        .route("/sandboxes/{id}/metrics", get(usage))
        .route("/volumes", left_out("volumes"))
        .route("/volumes/{*rest}", left_out("volumes"))
        .route("/secrets", left_out("the secrets API"))
        .route("/secrets/{*rest}", left_out("the secrets API"))
}

async fn create(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    headers: HeaderMap,
    body: Body,
) -> Answer {
    let bytes = limits::read(body).await?;
    let wanted: wire::NewSandbox = limits::decode(&bytes)?;
    let key = headers.get("idempotency-key").map(|key| String::from_utf8_lossy(key.as_bytes()).into_owned());
    let named =
        server.lanes.slow.run(move |work| work.create(&owner, wanted, key.map(|key| (key, bytes)))).await?;
    Ok((StatusCode::CREATED, Json(wire::sandbox(server, &named))).into_response())
}

async fn describe(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(id): Path<String>,
) -> Answer {
    let named = server.lanes.quick.run(move |work| work.find(Some(&owner), &id)).await?;
    Ok(Json(wire::sandbox(server, &named)).into_response())
}

async fn connect(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(id): Path<String>,
    body: Body,
) -> Answer {
    let wanted: wire::Connect = limits::json(body).await?;
    let (named, was_paused) =
        server.lanes.run_for(id, move |work, id| work.connect(&owner, id, &wanted)).await?;
    Ok((if was_paused { StatusCode::CREATED } else { StatusCode::OK }, Json(wire::sandbox(server, &named)))
        .into_response())
}

async fn kill(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(id): Path<String>,
) -> Answer {
    act(server, id, move |work, id| Ok(work.kill(&work.turn(Some(&owner), id)?, Removal::Force)?)).await
}

async fn set_timeout(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(id): Path<String>,
    body: Body,
) -> Answer {
    let life = wire::life(Some(limits::json::<wire::Timeout>(body).await?.timeout))?;
    act(server, id, move |work, id| work.set_timeout(&owner, id, life)).await
}

async fn pause(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(id): Path<String>,
    body: Body,
) -> Answer {
    let wanted: wire::Pause = limits::json(body).await?;
    act(server, id, move |work, id| work.pause(&owner, id, wanted.memory != Some(false))).await
}

async fn set_retention(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(id): Path<String>,
    body: Body,
) -> Answer {
    let retention = wire::retention(limits::json::<wire::Retention>(body).await?.paused_retention_seconds)?;
    act(server, id, move |work, id| work.set_retention(&owner, id, retention)).await
}

async fn set_network(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(id): Path<String>,
    body: Body,
) -> Answer {
    let wanted: wire::Network = limits::json(body).await?;
    act(server, id, move |work, id| work.set_network(&owner, id, &wanted)).await
}

async fn snapshot(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(id): Path<String>,
    body: Body,
) -> Answer {
    let wanted: wire::Snapshot = limits::json(body).await?;
    let made = server
        .lanes
        .run_for(id, move |work, id| work.save_as_template(&owner, id, wanted.name.as_deref()))
        .await?;
    Ok((StatusCode::CREATED, Json(made)).into_response())
}

async fn fork(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(id): Path<String>,
    body: Body,
) -> Answer {
    let wanted: wire::Fork = limits::json(body).await?;
    let life = wire::life(wanted.timeout)?;
    let count = wanted.count.unwrap_or(1);
    if !(1..=limits::FORKS).contains(&count) {
        return Err(Error::invalid(format!("a fork's count is from 1 to {}", limits::FORKS)));
    }
    let forks = server.lanes.run_for(id, move |work, id| work.fork(&owner, id, count, life)).await?;
    let describe = |fork: &Answer<_>| match fork {
        Ok(named) => json!({ "sandbox": wire::sandbox(server, named) }),
        Err(error) => json!({ "error": { "code": error.status.as_u16(), "message": error.message } }),
    };
    Ok((StatusCode::CREATED, Json(Value::from_iter(forks.iter().map(describe)))).into_response())
}

/// Answers with a sandbox's metrics. A paused sandbox uses nothing, and has no samples.
async fn usage(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(id): Path<String>,
    uri: Uri,
) -> Answer {
    let range: wire::Range = limits::query(&uri)?;
    let named = server.lanes.quick.run(move |work| work.find(Some(&owner), &id)).await?;
    let mut samples: Vec<Usage> = Vec::new();
    if !wire::is_paused(&named) {
        samples = Visit::begin(server, &named.name, None).await?.guest().request(&Request::Usage).await?;
    }
    samples
        .retain(|sample| (range.start.unwrap_or(0)..=range.end.unwrap_or(i64::MAX)).contains(&sample.time));
    Ok(Json(Value::from_iter(samples.iter().map(|sample| wire::metric(&named, sample)))).into_response())
}

/// Has a worker do what needs no answer but that it is done.
async fn act(
    server: &Server,
    id: String,
    job: impl FnOnce(&Work, &str) -> Answer<()> + Send + 'static,
) -> Answer {
    server.lanes.run_for(id, job).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}
