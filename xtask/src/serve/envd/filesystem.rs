//! The service `filesystem.Filesystem`: all that is done to files but reading and writing them.

use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::Path;
use axum::response::Response;
use http::HeaderMap;
use jiff::Timestamp;
use sandcast_core::oci::paths;
use sandcast_core::support::json;
use sandcast_guest::calls::{Access, Caller, Entry, Happening, Watch};
use sandcast_guest::protocol::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Visit;
use super::connect::{self, Incoming, Outgoing};
use crate::serve::error::{Answer, Error};
use crate::serve::limits;

/// The longest that the guest is asked to wait for a change. Any request must be answered within a minute.
const ONE_WAIT: Duration = Duration::from_secs(30);

/// The request of any of the calls.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Wanted {
    path: String,
    source: String,
    destination: String,
    depth: u32,
    recursive: bool,
    #[serde(alias = "include_entry")]
    include_entry: bool,
    #[serde(alias = "watcher_id")]
    watcher_id: String,
}

pub async fn call(
    Extension(visit): Extension<Visit>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    let caller = visit.caller_in(&headers);
    if method == "WatchDir" {
        let wanted = Incoming::only(body).await;
        return connect::stream(async move |out| {
            let watcher = visit.watch(caller, wanted?).await?;
            let reported = visit.report(watcher, connect::keepalive(&headers), &out).await;
            visit.guest().request::<()>(&Request::Unwatch { watcher }).await?;
            reported
        });
    }
    connect::unary(async { visit.perform(&method, caller, limits::json(body).await?).await }.await)
}

impl Visit {
    async fn perform(&self, method: &str, caller: Caller, wanted: Wanted) -> Answer<Value> {
        let guest = self.guest();
        let path = wanted.path.clone();
        let watcher = wanted.watcher_id.parse().unwrap_or_default();
        let (access, action) = match method {
            "Stat" => (Access::Stat { path }, None),
            "MakeDir" => (Access::MakeFolder { path }, Some("makeDir")),
            "Move" => (Access::Move { from: wanted.source, to: wanted.destination }, Some("move")),
            "ListDir" => {
                let entries: Vec<Entry> =
                    guest.access(&caller, Access::List { path, depth: wanted.depth }).await?.finish().await?;
                return Ok(json!({ "entries": Value::from_iter(entries.iter().map(describe)) }));
            }
            // An empty path would be the user's home.
            "Remove" if path.is_empty() => return Err(Error::invalid("the request names no path")),
            "Remove" => {
                guest.access(&caller, Access::Remove { path }).await?.finish::<()>().await?;
                self.note_file("remove", &wanted.path);
                return Ok(json!({}));
            }
            "CreateWatcher" => {
                return Ok(json!({ "watcherId": self.watch(caller, wanted).await?.to_string() }));
            }
            "GetWatcherEvents" => {
                return Ok(json!({ "events": self.happenings(watcher, Duration::ZERO).await? }));
            }
            "RemoveWatcher" => {
                return Ok(guest.request(&Request::Unwatch { watcher }).await.map(|()| json!({}))?);
            }
            _ => return Err(Error::left_out(&format!("the call {method:?}"))),
        };
        let entry: Entry = guest.access(&caller, access).await?.finish().await?;
        if let Some(action) = action {
            self.note_file(action, &entry.path);
        }
        Ok(json!({ "entry": describe(&entry) }))
    }

    async fn watch(&self, caller: Caller, wanted: Wanted) -> Answer<u32> {
        let watch = Watch {
            caller,
            path: wanted.path,
            is_recursive: wanted.recursive,
            has_entries: wanted.include_entry,
        };
        Ok(self.guest().request(&Request::WatchFolder(watch)).await?)
    }

    async fn happenings(&self, watcher: u32, patience: Duration) -> Answer<Vec<Value>> {
        let happenings: Vec<Happening> =
            self.guest().request(&Request::Happenings { watcher, patience }).await?;
        let as_event = |Happening { name, verb, entry }| {
            let kind = format!("EVENT_TYPE_{verb:?}").to_uppercase();
            json::without_nulls(json!({ "name": name, "type": kind, "entry": entry.as_ref().map(describe) }))
        };
        Ok(happenings.into_iter().map(as_event).collect())
    }

    /// Sends what happens, until the client goes.
    async fn report(&self, watcher: u32, keepalive: Duration, out: &Outgoing) -> Answer<()> {
        out.send(json!({ "start": {} })).await?;
        loop {
            let events = tokio::select! {
                events = self.happenings(watcher, keepalive.min(ONE_WAIT)) => events?,
                () = out.closed() => return Ok(()),
            };
            if events.is_empty() {
                out.send(json!({ "keepalive": {} })).await?;
            }
            for event in events {
                out.send(json!({ "filesystem": event })).await?;
            }
        }
    }
}

/// The keys that older SDKs do not know are there only when they say something.
fn describe(entry: &Entry) -> Value {
    let kind = match entry.is_folder {
        Some(true) => "FILE_TYPE_DIRECTORY",
        _ => "FILE_TYPE_FILE",
    };
    let (seconds, nanoseconds) = entry.modified;
    json::without_nulls(json!({
        "name": paths::split(&entry.path).1,
        "path": entry.path,
        "type": kind,
        "size": entry.size.to_string(),
        "mode": entry.mode & 0o777,
        "permissions": permissions(entry),
        "owner": entry.owner,
        "group": entry.group,
        "modifiedTime": Timestamp::new(seconds, nanoseconds).unwrap_or_default(),
        "isSymlink": entry.target.as_ref().map(|_| true),
        "symlinkTarget": entry.target,
        "metadata": if entry.metadata.is_empty() { None } else { Some(&entry.metadata) },
    }))
}

/// Writes a mode as Go does, such as `drwxr-xr-x`.
fn permissions(entry: &Entry) -> String {
    let kind = match (&entry.target, entry.is_folder) {
        (Some(_), _) => 'L',
        (None, Some(true)) => 'd',
        (None, _) => '-',
    };
    let rights = "rwxrwxrwx"
        .chars()
        .enumerate()
        .map(|(index, right)| if entry.mode & (0o400 >> index) == 0 { '-' } else { right });
    std::iter::once(kind).chain(rights).collect()
}
