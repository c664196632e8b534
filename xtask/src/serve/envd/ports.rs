//! A sandbox's own ports: a request is passed on to the server inside, without the caller's key or token.

use axum::body::Body;
use axum::extract::Request;
use http::header::HOST;
use http::{HeaderValue, StatusCode, Uri, Version};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use sandcast_guest::protocol;

use super::Visit;
use crate::backend::calls;
use crate::egress;
use crate::serve::error::{Answer, Error};
use crate::serve::gate::{self, ACCESS_TOKEN, API_KEY, TRAFFIC_TOKEN};

/// The port on which E2B's template has its code interpreter.
const INTERPRETER_PORT: u16 = 49999;

pub async fn forward(visit: Visit, port: u16, mut request: Request) -> Answer {
    let closed = || {
        Error::new(
            StatusCode::BAD_GATEWAY,
            format!("the sandbox is running, but nothing answers on its port {port}"),
        )
    };
    let ((), stream) = match visit.guest().begin(&protocol::Request::Connect { port }).await {
        Err(calls::Error::Refused(_)) if port == INTERPRETER_PORT => {
            return Err(Error::left_out("the code interpreter"));
        }
        Err(calls::Error::Refused(_)) => return Err(closed()),
        connected => connected?,
    };
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(|_| closed())?;
    tokio::spawn(connection.with_upgrades());

    if let Ok(host) = HeaderValue::try_from(gate::authority_of(&request)) {
        request.headers_mut().insert(HOST, host);
    }
    for name in [ACCESS_TOKEN, API_KEY, TRAFFIC_TOKEN] {
        request.headers_mut().remove(name);
    }
    *request.version_mut() = Version::HTTP_11;
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let client = hyper::upgrade::on(&mut request);
    let mut answer = sender.send_request(request).await.map_err(|_| closed())?;
    if answer.status() == StatusCode::SWITCHING_PROTOCOLS {
        let server = hyper::upgrade::on(&mut answer);
        let visit = visit.clone();
        tokio::spawn(async move {
            let (client, server) = tokio::try_join!(client, server).map_err(std::io::Error::other)?;
            let _visiting = visit;
            egress::join(Box::new(TokioIo::new(client)), Box::new(TokioIo::new(server))).await
        });
    }
    // The call keeps its place for as long as the body lasts.
    Ok(answer.map(|body| {
        Body::new(body.map_frame(move |frame| {
            let _visiting = &visit;
            frame
        }))
    }))
}
