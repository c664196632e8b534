//! Putting a secret's value in the place of its placeholder, and taking it out of an answer that may repeat it.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use base64::prelude::*;
use http_body_util::BodyExt;
use hyper::body::{Body, Bytes, Frame, Incoming};
use hyper::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH, HeaderMap, HeaderValue, RANGE};
use hyper::{Request, Response, Uri};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::forward::Answer;
use crate::sandbox::Secret;
use crate::sandbox::mask::Masker;

/// The parameters of a query whose whole value may be a placeholder. In any other, a search could send the key back.
const KEY_PARAMETERS: [&str; 3] = ["key", "api_key", "access_token"];
/// All but the characters that RFC 3986 calls unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Whether the request has the secret's placeholder where the value could take its place.
pub fn carries<B>(request: &Request<B>, secret: &Secret) -> bool {
    let in_header = |header: &HeaderValue| {
        let text = login_in(header).unwrap_or(header.as_bytes().to_vec());
        memmem::find(&text, secret.bare_placeholder().as_bytes()).is_some()
    };
    request.headers().values().any(in_header) || query_with(request.uri(), secret).is_some()
}

/// Puts the secrets in. Gives a masker for each that went into the query, which redirects and error pages repeat.
pub fn into_request<B>(request: &mut Request<B>, secrets: &[&Secret]) -> io::Result<Vec<Masker>> {
    let mut echoes = Vec::new();
    for secret in secrets {
        for header in request.headers_mut().values_mut() {
            into_header(header, secret);
        }
        if let Some(query) = query_with(request.uri(), secret) {
            let mut parts = request.uri().clone().into_parts();
            let path_and_query = format!("{}?{query}", request.uri().path());
            parts.path_and_query = Some(path_and_query.parse().map_err(io::Error::other)?);
            *request.uri_mut() = Uri::from_parts(parts).map_err(io::Error::other)?;
            echoes.push(Masker::new(spellings(secret), &secret.placeholder()));
        }
    }
    if !echoes.is_empty() {
        // The value cannot be found in an answer that is compressed, or that comes in parts.
        request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        request.headers_mut().remove(RANGE);
    }
    Ok(echoes)
}

/// Sets the headers of a rule, in place of any that the client has sent.
pub fn set_headers(headers: &mut HeaderMap, wanted: Vec<(String, String)>) -> io::Result<()> {
    for (name, value) in wanted {
        let mut value = HeaderValue::try_from(value).map_err(io::Error::other)?;
        value.set_sensitive(true);
        headers.insert(hyper::header::HeaderName::try_from(name).map_err(io::Error::other)?, value);
    }
    Ok(())
}

/// The answer with placeholders again, so that a redirect still works.
pub fn out_of_answer(mut answer: Response<Incoming>, mut echoes: Vec<Masker>) -> io::Result<Answer> {
    if echoes.is_empty() {
        return Ok(answer.map(BodyExt::boxed_unsync));
    }
    if answer.headers().get_all(CONTENT_ENCODING).iter().any(|encoding| encoding != "identity") {
        return Err(io::Error::other("it compressed an answer that may repeat the key"));
    }
    answer.extensions_mut().remove::<hyper::ext::ReasonPhrase>();
    answer.headers_mut().remove(CONTENT_LENGTH);
    mask_headers(answer.headers_mut(), &mut echoes);
    Ok(answer.map(|inner| MaskedBody { inner, echoes, trailers: None, has_ended: false }.boxed_unsync()))
}

fn into_header(header: &mut HeaderValue, secret: &Secret) {
    let placeholders = vec![secret.placeholder().into_bytes(), secret.bare_placeholder().into_bytes()];
    let mut replacer = Masker::new(placeholders, secret.trimmed());
    let new = match login_in(header) {
        Some(login) => format!("Basic {}", BASE64_STANDARD.encode(replacer.mask(&login))).into_bytes(),
        None => replacer.mask(header.as_bytes()),
    };
    if replacer.has_matched()
        && let Ok(new) = HeaderValue::from_bytes(&new)
    {
        *header = new;
        header.set_sensitive(true);
    }
}

/// The `USER:PASSWORD` that a Basic login hides in base64.
fn login_in(header: &HeaderValue) -> Option<Vec<u8>> {
    let (scheme, encoded) = header.as_bytes().split_at_checked("basic ".len())?;
    if !scheme.eq_ignore_ascii_case(b"basic ") {
        return None;
    }
    BASE64_STANDARD.decode(encoded.trim_ascii()).ok()
}

/// The query with the value in it, if it has the placeholder as a key.
fn query_with(uri: &Uri, secret: &Secret) -> Option<String> {
    let placeholders = [secret.placeholder(), secret.bare_placeholder()];
    let with_value = |pair: &str| match pair.split_once('=') {
        Some((name, value))
            if KEY_PARAMETERS.contains(&name) && placeholders.iter().any(|own| own == value) =>
        {
            format!("{name}={}", escaped(secret.trimmed()))
        }
        _ => pair.to_owned(),
    };
    let query = uri.query()?;
    let replaced = Vec::from_iter(query.split('&').map(with_value)).join("&");
    if replaced == query { None } else { Some(replaced) }
}

/// The value as it is, as a query has it, and as a query has it that is itself a parameter of another.
fn spellings(secret: &Secret) -> Vec<Vec<u8>> {
    let once = escaped(secret.trimmed());
    vec![secret.trimmed().into(), escaped(&once).into(), once.into()]
}

fn escaped(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

fn mask_headers(headers: &mut HeaderMap, echoes: &mut [Masker]) {
    for header in headers.values_mut() {
        let masked = echoes.iter_mut().fold(header.as_bytes().to_vec(), |text, masker| masker.mask(&text));
        *header = HeaderValue::from_bytes(&masked).unwrap_or(HeaderValue::from_static(""));
    }
}

struct MaskedBody {
    inner: Incoming,
    echoes: Vec<Masker>,
    /// The trailers wait here while the last data goes out.
    trailers: Option<HeaderMap>,
    has_ended: bool,
}

impl Body for MaskedBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let Self { inner, echoes, trailers, has_ended } = &mut *self;
        while !*has_ended {
            let frame = ready!(Pin::new(&mut *inner).poll_frame(context)).transpose()?;
            let data = match frame.map(Frame::into_data) {
                Some(Ok(data)) => echoes.iter_mut().fold(data.to_vec(), |data, masker| masker.push(&data)),
                last => {
                    *has_ended = true;
                    *trailers = last.and_then(|frame| frame.err()?.into_trailers().ok());
                    echoes.iter_mut().fold(Vec::new(), |data, masker| masker.mask(&data))
                }
            };
            if !data.is_empty() {
                return Poll::Ready(Some(Ok(Frame::data(data.into()))));
            }
        }
        let Some(mut trailers) = trailers.take() else { return Poll::Ready(None) };
        mask_headers(&mut trailers, echoes);
        Poll::Ready(Some(Ok(Frame::trailers(trailers))))
    }
}
