//! The Connect protocol with JSON: a call with one message each way, or a stream of them in frames.

use std::convert::Infallible;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use bytes::{Buf, BytesMut};
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::serve::error::{Answer, Error};
use crate::serve::limits;

const HEAD_BYTES: usize = 5;
/// The flag of a stream's last frame.
const END: u8 = 2;
const USUAL_KEEPALIVE: Duration = Duration::from_secs(90);

/// The messages of a request's stream.
pub struct Incoming {
    body: Body,
    unread: BytesMut,
}

/// The messages of an answer's stream. It holds two, so a slow reader slows only its own call.
pub struct Outgoing(mpsc::Sender<Bytes>);

pub fn unary(answer: Answer<Value>) -> Response {
    answer.map_or_else(Error::into_connect_response, |message| Json(message).into_response())
}

/// Answers with what `produce` sends, and then with how that has ended.
/// The request must have been read by then, since a client of HTTP/1.1 may stop sending once it has an answer.
pub fn stream<F>(produce: impl FnOnce(Outgoing) -> F) -> Response
where
    F: Future<Output = Answer<()>> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(2);
    let producing = produce(Outgoing(sender.clone()));
    tokio::spawn(async move {
        let end =
            producing.await.map_or_else(|error| json!({ "error": error.for_connect() }), |()| json!({}));
        sender.send(frame(END, &end)).await
    });
    let frames = futures_util::stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|frame| frame.map(Ok::<_, Infallible>))
    });
    ([(CONTENT_TYPE, "application/connect+json")], Body::from_stream(frames)).into_response()
}

/// How long the client waits for the whole call, if it says.
pub fn timeout(headers: &HeaderMap) -> Option<Duration> {
    positive(headers, "connect-timeout-ms").map(Duration::from_millis)
}

/// How long a stream may be silent.
pub fn keepalive(headers: &HeaderMap) -> Duration {
    positive(headers, "keepalive-ping-interval")
        .map_or(USUAL_KEEPALIVE, Duration::from_secs)
        .min(USUAL_KEEPALIVE)
}

/// Bytes, which JSON has in either alphabet of base64.
pub fn bytes_of(text: &str) -> Answer<Vec<u8>> {
    let plain = text.trim_end_matches('=').replace('-', "+").replace('_', "/");
    BASE64_STANDARD_NO_PAD.decode(plain).map_err(|_| Error::invalid("the input is not base64"))
}

fn positive(headers: &HeaderMap, name: &str) -> Option<u64> {
    headers.get(name)?.to_str().ok()?.parse().ok().map(std::num::NonZeroU64::get)
}

fn frame(flag: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    [&[flag][..], &(text.len() as u32).to_be_bytes(), text.as_bytes()].concat().into()
}

impl Outgoing {
    /// Fails once the client has gone.
    pub async fn send(&self, message: Value) -> Answer<()> {
        self.0.send(frame(0, &message)).await.map_err(|_| Error::invalid("the client has gone"))
    }

    pub async fn closed(&self) {
        self.0.closed().await
    }
}

impl Incoming {
    pub fn new(body: Body) -> Self {
        Self { body, unread: BytesMut::new() }
    }

    /// The one message of a call whose answer alone is a stream.
    pub async fn only<T: DeserializeOwned>(body: Body) -> Answer<T> {
        let mut incoming = Self::new(limits::read(body).await?.into());
        incoming.next().await?.ok_or_else(|| Error::invalid("the request has no message"))
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Answer<Option<T>> {
        loop {
            if let Some(&[flag, a, b, c, d]) = self.unread.first_chunk() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if flag != 0 {
                    return Err(Error::invalid("a message is JSON in a frame, and not compressed"));
                } else if length > limits::MESSAGE_BYTES {
                    return Err(Error::too_large("a message", limits::MESSAGE_BYTES));
                } else if self.unread.len() >= HEAD_BYTES + length {
                    self.unread.advance(HEAD_BYTES);
                    return limits::decode(&self.unread.split_to(length)).map(Some);
                }
            }
            match self.body.frame().await {
                Some(Ok(frame)) => self.unread.extend_from_slice(&frame.into_data().unwrap_or_default()),
                None if self.unread.is_empty() => return Ok(None),
                _ => return Err(Error::invalid("the request ends in the middle of a message")),
            }
        }
    }
}
