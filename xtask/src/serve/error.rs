//! A request's failure, in the two forms that E2B's clients read.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode};
use sandcast_core::support::units::shortened;
use sandcast_core::support::{Code, Exit, Failure, printable};
use sandcast_guest::protocol::FaultKind;
use serde_json::{Value, json};

use crate::backend::calls;

const MAX_GUEST_COLUMNS: usize = 1000;

pub type Answer<T = Response> = Result<T, Error>;

#[derive(Debug)]
pub struct Error {
    pub status: StatusCode,
    pub message: String,
}

impl Error {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn too_many(message: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, message)
    }

    pub fn too_large(what: &str, limit: usize) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, format!("{what} has at most {limit} bytes"))
    }

    /// The error for a feature of E2B's that sandcast does not have.
    pub fn left_out(feature: &str) -> Self {
        Self::new(StatusCode::NOT_IMPLEMENTED, format!("sandcast does not serve {feature}"))
    }

    /// The error for a sandbox that takes no calls. The SDK looks for the words `was not found`.
    pub fn gone(why: &str) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, format!("The sandbox was not found: {why}"))
    }

    /// The error as the Connect protocol writes it.
    pub fn for_connect(&self) -> Value {
        let code = match self.status.as_u16() {
            400 => "invalid_argument",
            401 => "unauthenticated",
            403 => "permission_denied",
            404 => "not_found",
            409 => "already_exists",
            413 | 429 | 507 => "resource_exhausted",
            501 => "unimplemented",
            502 | 503 => "unavailable",
            504 => "deadline_exceeded",
            _ => "internal",
        };
        json!({ "code": code, "message": self.message })
    }

    pub fn into_connect_response(self) -> Response {
        (self.status, Json(self.for_connect())).into_response()
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let mut response =
            (self.status, Json(json!({ "code": self.status.as_u16(), "message": self.message })))
                .into_response();
        // The SDK would wait and try three times more, which only delays an answer that is meant to be quick.
        if matches!(self.status, StatusCode::TOO_MANY_REQUESTS | StatusCode::BAD_GATEWAY) {
            response.headers_mut().insert("should-retry", HeaderValue::from_static("false"));
        }
        response
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        let status = match failure.exit {
            _ if failure.is(Code::NoSuchSandbox) => StatusCode::NOT_FOUND,
            _ if failure.is(Code::Store) => StatusCode::SERVICE_UNAVAILABLE,
            _ if failure.is(Code::Limit) => StatusCode::TOO_MANY_REQUESTS,
            Exit::Invalid => StatusCode::BAD_REQUEST,
            // Not 409, which the SDK takes for a sandbox that is paused already.
            Exit::Refused => StatusCode::UNPROCESSABLE_ENTITY,
            Exit::Outside => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, failure.with_hints())
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Failure::from(error).into()
    }
}

impl From<calls::Error> for Error {
    fn from(error: calls::Error) -> Self {
        let calls::Error::Refused(fault) = error else {
            return Self::gone("it has ended, or its container is lost, in which case `connect` resumes it");
        };
        let status = match fault.kind {
            FaultKind::Held => return Self::gone("it is paused"),
            FaultKind::NotFound => StatusCode::NOT_FOUND,
            FaultKind::Exists => StatusCode::CONFLICT,
            FaultKind::Denied => StatusCode::FORBIDDEN,
            FaultKind::Invalid => StatusCode::BAD_REQUEST,
            FaultKind::Full => StatusCode::INSUFFICIENT_STORAGE,
            FaultKind::TooMany => StatusCode::TOO_MANY_REQUESTS,
            FaultKind::Other => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, printable(&shortened(&fault.message, MAX_GUEST_COLUMNS)))
    }
}
