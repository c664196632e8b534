//! What one server takes at most. docs/serve.md states each of these.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use serde::de::DeserializeOwned;

use super::error::{Answer, Error};

pub const CONNECTIONS: usize = 4096;
/// Of a request's JSON, and of one message of a stream.
pub const MESSAGE_BYTES: usize = 2 << 20;
/// Of all of a sandbox's metadata, and as much for its variables and header rules.
pub const SETTINGS_BYTES: usize = 256 << 10;
/// Of a sandbox's variables, and as many for one command's.
pub const VARIABLES: usize = 1000;
/// What an event keeps of one word or path.
pub const EVENT_TEXT_BYTES: usize = 10_000;
/// How many words of a command its event keeps.
pub const EVENT_WORDS: usize = 1000;
/// Of a multipart upload, between one piece of a file and the next. The parser holds these in memory.
pub const MULTIPART_GAP_BYTES: usize = 16 << 20;
pub const FILE_BYTES: usize = 10 << 30;
/// Of one archive for a template's build.
pub const UPLOAD_BYTES: usize = 1 << 30;
pub const CALLS_PER_SANDBOX: usize = 256;
/// Each may hold a megabyte that its reader has not taken.
pub const CALLS: usize = 4096;
pub const FORKS: u32 = 20;
pub const PAGE: usize = 100;
pub const TEMPLATES_PER_OWNER: usize = 1000;
pub const BUILDS_PER_TEMPLATE: usize = 100;
pub const STEPS: usize = 100;
pub const LIFE: Duration = Duration::from_secs(30 * 86_400);
/// How long a client may take over a request's head, or its JSON.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Requests to the control plane in a second, for each owner.
pub const REQUESTS_PER_SECOND: f64 = 500.0;
/// Signed URLs in a second that name no sandbox and fit none. Each is tried against all.
pub const GUESSES_PER_SECOND: f64 = 10.0;
/// How many seconds' worth may come at once.
const BURST: f64 = 4.0;

/// For each client, when it last asked and how many requests it had left then.
#[derive(Default)]
pub struct Rates(Mutex<HashMap<String, (Instant, f64)>>);

impl Rates {
    /// Counts one request, or refuses it.
    pub fn spend(&self, client: &str, per_second: f64) -> Answer<()> {
        if self.add(client, per_second, -1.0) {
            return Ok(());
        }
        Err(Error::too_many(format!("at most {per_second} such requests are taken in a second")))
    }

    pub fn refund(&self, client: &str, per_second: f64) {
        self.add(client, per_second, 1.0);
    }

    fn add(&self, client: &str, per_second: f64, requests: f64) -> bool {
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (asked_at, left) = clients.entry(client.to_owned()).or_insert((Instant::now(), f64::MAX));
        *left = (*left + asked_at.elapsed().as_secs_f64() * per_second).min(BURST * per_second);
        *asked_at = Instant::now();
        let is_taken = *left + requests >= 0.0;
        if is_taken {
            *left += requests;
        }
        is_taken
    }
}

/// Refuses too many variables, or too large ones. Each event is searched for every value.
pub fn check_variables(variables: &BTreeMap<String, String>) -> Answer<()> {
    if variables.len() > VARIABLES {
        return Err(Error::invalid(format!("a sandbox or a command takes at most {VARIABLES} variables")));
    }
    if variables.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() > SETTINGS_BYTES {
        return Err(Error::too_large("the variables of a sandbox or a command", SETTINGS_BYTES));
    }
    Ok(())
}

/// Reads a whole body that is one message.
pub async fn read(body: Body) -> Answer<Bytes> {
    let too_large = || Error::too_large("a request", MESSAGE_BYTES);
    if hyper::body::Body::size_hint(&body).lower() > MESSAGE_BYTES as u64 {
        return Err(too_large());
    }
    let read = tokio::time::timeout(PATIENCE, axum::body::to_bytes(body, MESSAGE_BYTES)).await;
    read.map_err(|_| Error::new(http::StatusCode::REQUEST_TIMEOUT, "the request came too slowly"))?
        .map_err(|_| too_large())
}

/// A message as JSON. Nothing at all is an empty object.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Answer<T> {
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes }).map_err(|error| {
        // serde's own words for a wrong type would quote the value, which may be a secret.
        let text = error.to_string();
        let why = if text.starts_with("missing field") {
            text
        } else {
            format!("see line {}, column {}", error.line(), error.column())
        };
        Error::invalid(format!("the request's JSON is not what this call takes: {why}"))
    })
}

pub async fn json<T: DeserializeOwned>(body: Body) -> Answer<T> {
    decode(&read(body).await?)
}

/// The parameters of a request's query.
pub fn query<T: DeserializeOwned>(uri: &http::Uri) -> Answer<T> {
    let parsed = axum::extract::Query::try_from_uri(uri);
    parsed.map(|query| query.0).map_err(|refusal| Error::invalid(refusal.body_text()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_burst_is_taken_and_then_refused_for_that_client_alone() {
        let rates = super::Rates::default();
        let taken = (0..10).filter(|_| rates.spend("a", 1.0).is_ok()).count();
        assert_eq!(taken, 4);
        assert!(rates.spend("b", 1.0).is_ok());
        rates.refund("a", 1.0);
        assert!(rates.spend("a", 1.0).is_ok());
    }
}
