//! Signed URLs, which let their holder read or write one file. The SDK signs them itself, with the sandbox's token.

use base64::prelude::*;
use http::{Method, Uri};
use ring::digest::{SHA256, digest};
use serde::Deserialize;

use crate::serve::error::{Answer, Error};
use crate::serve::gate::unauthorized;
use crate::serve::keys::{Grant, Keys};
use crate::serve::{Server, limits};

const GUESSES: &str = "signatures";

#[derive(Deserialize)]
struct Signed {
    #[serde(default)]
    path: String,
    #[serde(default)]
    username: String,
    signature: String,
    signature_expiration: Option<i64>,
}

pub fn is_signed(uri: &Uri) -> bool {
    limits::query::<Signed>(uri).is_ok()
}

/// The sandbox whose token has signed the URL. Where the request names none, each is tried.
pub async fn signer(
    server: &'static Server,
    method: &Method,
    uri: &Uri,
    named: Option<String>,
) -> Answer<String> {
    let signed: Signed = limits::query(uri)?;
    let operation = if method == Method::POST { "write" } else { "read" };
    if signed.signature_expiration.is_some_and(|time| time < jiff::Timestamp::now().as_second()) {
        return Err(Error { message: "signature is already expired".into(), ..unauthorized() });
    }
    if let Some(name) = named {
        return if signed.is_by(&server.keys, &name, operation) { Ok(name) } else { Err(unauthorized()) };
    }
    server.rates.spend(GUESSES, limits::GUESSES_PER_SECOND)?;
    let search = server.lanes.quick.run(move |work| {
        Ok(work.store().served_names()?.into_iter().find(|name| signed.is_by(&server.keys, name, operation)))
    });
    let name = search.await?.ok_or_else(unauthorized)?;
    server.rates.refund(GUESSES, limits::GUESSES_PER_SECOND);
    Ok(name)
}

impl Signed {
    fn is_by(&self, keys: &Keys, sandbox: &str, operation: &str) -> bool {
        let expiry = self.signature_expiration.map(|time| format!(":{time}")).unwrap_or_default();
        let text = format!(
            "{}:{operation}:{}:{}{expiry}",
            self.path,
            self.username,
            keys.token(Grant::Envd, sandbox)
        );
        let expected = format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(digest(&SHA256, text.as_bytes())));
        // Some SDKs leave a `+` in the query as it is, which reads as a space.
        keys.is_same(expected.as_bytes(), self.signature.replace(' ', "+").as_bytes())
    }
}
