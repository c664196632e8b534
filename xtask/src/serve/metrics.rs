//! `/healthz`, and `/metrics` in Prometheus's text.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use serde_json::{Value, json};

use super::Server;
use super::error::Answer;

#[derive(Default)]
pub struct Metrics {
    /// By the first digit of the status.
    answers: [AtomicU64; 6],
    pub commands: AtomicU64,
    pub creates: AtomicU64,
    pub create_micros: AtomicU64,
}

impl Metrics {
    pub fn count_answer(&self, status: StatusCode) {
        if let Some(count) = self.answers.get(usize::from(status.as_u16() / 100)) {
            count.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// 200 while sandboxes can be created. It needs no key, so it does not say why they cannot.
pub async fn health(server: &'static Server) -> Response {
    let is_ready = server.is_store_up.load(Ordering::Relaxed) && !server.is_draining.load(Ordering::Relaxed);
    let describe =
        |class: &super::classes::Class| json!({ "image": class.record.image, "digest": class.record.digest });
    let templates: BTreeMap<&str, Value> =
        server.classes.all().map(|(name, class)| (name, describe(class))).collect();
    let status = if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(json!({ "ready": is_ready, "templates": templates }))).into_response()
}

pub async fn metrics(State(server): State<&'static Server>) -> Answer {
    let places = server.lanes.quick.run(|work| Ok(work.store().places_taken()?)).await?;
    let Metrics { answers, commands, creates, create_micros } = &server.metrics;
    let read = |count: &AtomicU64| count.load(Ordering::Relaxed) as f64;
    let one = |value: f64| vec![(String::new(), value)];
    let by_class = (1..6).map(|digit| (format!("{{status=\"{digit}xx\"}}"), read(&answers[digit])));
    let seconds = vec![("_sum".to_owned(), read(create_micros) / 1e6), ("_count".to_owned(), read(creates))];
    let families = [
        (
            "sandboxes",
            "gauge",
            "Sandboxes with a container, on all servers of the store.",
            one(places as f64),
        ),
        (
            "sandboxes_max",
            "gauge",
            "The most of those that this server allows.",
            one(server.options.max_sandboxes as f64),
        ),
        ("supervised", "gauge", "Sandboxes whose proxy this server is.", one(server.keeper.count() as f64)),
        ("commands_total", "counter", "Commands started.", one(read(commands))),
        ("requests_total", "counter", "Requests answered.", by_class.collect()),
        ("create_seconds", "summary", "The time that creating a sandbox took.", seconds),
    ];
    let mut text = String::new();
    for (name, kind, help, samples) in families {
        text += &format!("# HELP sandcast_{name} {help}\n# TYPE sandcast_{name} {kind}\n");
        text.extend(samples.iter().map(|(rest, value)| format!("sandcast_{name}{rest} {value}\n")));
    }
    Ok(([(http::header::CONTENT_TYPE, "text/plain; version=0.0.4")], text).into_response())
}
