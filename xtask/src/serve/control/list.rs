//! The list of an owner's sandboxes, with filters and pages.

use axum::extract::State;
use axum::response::IntoResponse;
use axum::{Extension, Json};
use base64::prelude::*;
use http::{HeaderMap, HeaderValue, Uri};
use jiff::Timestamp;
use percent_encoding::percent_decode_str;
use sandcast_core::host;
use serde::Deserialize;
use serde_json::Value;

use super::{Shared, wire};
use crate::sandbox::Named;
use crate::serve::error::{Answer, Error};
use crate::serve::gate::Owner;
use crate::serve::limits;
use crate::store::Store;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    /// A query of its own, whose keys and values are escaped once more.
    metadata: Option<String>,
    template: Option<String>,
    order: Option<String>,
    started_after: Option<Timestamp>,
    limit: Option<usize>,
    next_token: Option<String>,
    /// It may be given many times, or once as a list with commas.
    #[serde(skip)]
    states: Vec<String>,
}

pub async fn list(State(server): Shared, Extension(Owner(owner)): Extension<Owner>, uri: Uri) -> Answer {
    let mut filter: Filter = limits::query(&uri)?;
    for (_, states) in url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
        .filter(|(key, _)| key == "state")
    {
        filter.states.extend(states.split(',').map(str::to_owned));
    }
    let (page, next) = server.lanes.quick.run(move |work| filter.page(work.store(), &owner)).await?;
    Ok(paged(page.iter().map(wire::listed).collect(), next))
}

/// A page of any list, with the token of the next.
pub fn paged(items: Value, next: Option<String>) -> axum::response::Response {
    let mut headers = HeaderMap::new();
    if let Some(Ok(token)) = next.map(HeaderValue::try_from) {
        headers.insert("x-next-token", token);
    }
    (headers, Json(items)).into_response()
}

impl Filter {
    fn page(&self, store: &Store, owner: &str) -> Answer<(Vec<Named>, Option<String>)> {
        let limit = self.limit.unwrap_or(limits::PAGE).clamp(1, limits::PAGE);
        let mut after = self.next_token.as_deref().map(place_in).transpose()?;
        let mut page: Vec<Named> = Vec::new();
        loop {
            let place = after.as_ref().map(|(time, name)| (time.as_str(), name.as_str()));
            let batch = store.served_page(owner, place, self.order.as_deref() == Some("asc"))?;
            let Some(last) = batch.last() else { return Ok((page, None)) };
            after = Some(place_of(last));
            page.extend(batch.into_iter().filter(|named| self.admits(named)));
            if page.len() > limit {
                page.truncate(limit);
                let (time, name) = place_of(&page[limit - 1]);
                return Ok((page, Some(BASE64_URL_SAFE_NO_PAD.encode(format!("{time} {name}")))));
            }
        }
    }

    fn admits(&self, named: &Named) -> bool {
        let Some(served) = &named.served else { return false };
        let state = if wire::is_paused(named) { "paused" } else { "running" };
        let unescaped = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut wanted = url::form_urlencoded::parse(self.metadata.as_deref().unwrap_or_default().as_bytes());
        !named.has_expired(&host::now())
            && (self.states.is_empty() || self.states.iter().any(|wanted| wanted == state))
            && self
                .template
                .as_ref()
                .is_none_or(|name| [&served.template.id, &served.template.name].contains(&name))
            && self
                .started_after
                .is_none_or(|time| served.started_at.parse().is_ok_and(|started: Timestamp| started > time))
            && wanted.all(|(key, value)| served.metadata.get(&unescaped(&key)) == Some(&unescaped(&value)))
    }
}

fn place_of(named: &Named) -> (String, String) {
    (named.served.as_ref().map(|served| served.started_at.clone()).unwrap_or_default(), named.name.clone())
}

fn place_in(token: &str) -> Answer<(String, String)> {
    let text = BASE64_URL_SAFE_NO_PAD
        .decode(token)
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok())
        .unwrap_or_default();
    match text.split_once(' ') {
        Some((time, name)) if !text.contains('\0') => Ok((time.to_owned(), name.to_owned())),
        _ => Err(Error::invalid("the `nextToken` is none that this server has given")),
    }
}
