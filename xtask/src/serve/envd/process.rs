//! The service `process.Process`: commands and terminals.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Extension;
use axum::body::Body;
use axum::extract::Path;
use axum::response::Response;
use base64::prelude::*;
use http::{HeaderMap, StatusCode};
use sandcast_core::support::json;
use sandcast_core::support::units::shortened;
use sandcast_guest::calls::{CALLED, Call};
use sandcast_guest::protocol::{Exit, Output, Request, Role, Size, Spawn};
use sandcast_guest::{Stream, frame};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use signal_hook::consts::{SIGKILL, SIGTERM};
use tokio::io::AsyncWriteExt;

use super::connect::{self, Incoming, Outgoing};
use super::{Visit, for_event};
use crate::backend::calls;
use crate::sandbox::Event;
use crate::sandbox::mask::Masker;
use crate::sandbox::record::exit_code;
use crate::serve::error::{Answer, Error};
use crate::serve::{limits, reached};

/// The longest label that the guest keeps for the list of commands.
const MAX_LABEL_BYTES: usize = 8 << 10;

#[derive(Deserialize)]
struct Start {
    process: Config,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

/// What the guest keeps of a command, so that any server can list it.
#[derive(Default, Serialize, Deserialize)]
struct Label {
    config: Config,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
    #[serde(default)]
    has_terminal: bool,
}

#[derive(Deserialize)]
struct Pty {
    size: Option<Dimensions>,
}

#[derive(Deserialize)]
struct Dimensions {
    #[serde(default)]
    cols: u16,
    #[serde(default)]
    rows: u16,
}

/// The request of every call that is about one command.
#[derive(Deserialize)]
struct About {
    process: Selector,
    input: Option<Input>,
    signal: Option<Value>,
    pty: Option<Pty>,
}

#[derive(Deserialize)]
struct Selector {
    pid: Option<u32>,
    tag: Option<String>,
}

#[derive(Deserialize)]
struct Input {
    stdin: Option<String>,
    pty: Option<String>,
}

#[derive(Deserialize)]
struct InputEvent {
    start: Option<About>,
    data: Option<Data>,
}

#[derive(Deserialize)]
struct Data {
    input: Input,
}

pub async fn call(
    Extension(visit): Extension<Visit>,
    Path(method): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Response {
    match method.as_str() {
        "Start" => {
            let start = Incoming::only(body).await;
            connect::stream(async move |out| visit.start(&headers, start?, out).await)
        }
        "Connect" => {
            let about = Incoming::only(body).await;
            connect::stream(async move |out| visit.rejoin(&headers, about?, out).await)
        }
        "StreamInput" => {
            let taken = visit.stream_input(Incoming::new(body)).await;
            connect::stream(async move |out: Outgoing| out.send(taken.map(|()| json!({}))?).await)
        }
        "List" => connect::unary(visit.list().await),
        _ => connect::unary(async { visit.control(&method, limits::json(body).await?).await }.await),
    }
}

impl Visit {
    async fn start(&self, headers: &HeaderMap, start: Start, out: Outgoing) -> Answer<()> {
        let Start { process: config, pty, tag, stdin } = start;
        limits::check_variables(&config.envs)?;
        let command = [vec![config.cmd.clone()], config.args.clone()].concat();
        let mut hidden = self.sandbox.masked.clone();
        hidden.extend(reached::maskable(config.envs.clone()));
        let recorded = words_for_event(&command, Masker::of_secrets(&hidden));
        let has_terminal = pty.is_some();
        let spawn = Spawn {
            role: Role::Called,
            command,
            workdir: config.cwd.clone(),
            env: self.sandbox.env.iter().cloned().chain(config.envs.clone()).collect(),
            terminal: pty.map(|pty| pty.size()),
            timeout: connect::timeout(headers).into_iter().chain(self.sandbox.timeout).min(),
            call: Some(Call {
                caller: self.caller_in(headers),
                label: Label { config, tag, has_terminal }.text(),
                has_input: stdin != Some(false),
            }),
            user: None,
        };
        let (id, stream) = self.guest().begin(&Request::Spawn(spawn)).await?;
        self.server.metrics.commands.fetch_add(1, Ordering::Relaxed);
        self.add_event(Event::Exec { process: pid_of(id), command: recorded });

        let relayed = relay(id, has_terminal, stream, connect::keepalive(headers), &out).await;
        let exit = match relayed {
            Ok(exit) => exit,
            Err(error) => {
                self.record_exit_later(id);
                return Err(error);
            }
        };
        self.add_event(exit_event(id, exit));
        end(exit, &out).await
    }

    /// Records the end of a command whose client has gone. That takes no place among the calls.
    fn record_exit_later(&self, id: u32) {
        let server = self.server;
        let sandbox = self.sandbox.clone();
        tokio::spawn(async move {
            let exit = calls::answer(&mut sandbox.guest.send(&Request::Wait { process: id }).await?).await?;
            server.keeper.journal.add(&sandbox.name, exit_event(id, exit));
            Ok::<_, calls::Error>(())
        });
    }

    /// Gives the output that nobody has taken, and all that follows. A command that has lately ended can be joined too.
    async fn rejoin(&self, headers: &HeaderMap, about: About, out: Outgoing) -> Answer<()> {
        let running = self.select(&about.process).await;
        let (id, has_terminal) = match (running, about.process.pid) {
            (Err(error), Some(pid)) if error.status == StatusCode::NOT_FOUND => {
                (CALLED.saturating_add(pid), false)
            }
            (running, _) => running.map(|(id, label)| (id, label.has_terminal))?,
        };
        let (id, stream) = self.guest().begin(&Request::Follow { process: id }).await?;
        end(relay(id, has_terminal, stream, connect::keepalive(headers), &out).await?, &out).await
    }

    async fn running(&self) -> Answer<Vec<(u32, Label)>> {
        let called: Vec<(u32, String)> = self.guest().request(&Request::Called).await?;
        Ok(called
            .into_iter()
            .map(|(id, label)| (id, serde_json::from_str(&label).unwrap_or_default()))
            .collect())
    }

    async fn select(&self, selector: &Selector) -> Answer<(u32, Label)> {
        let is_it = |(id, label): &(u32, Label)| {
            selector.pid == Some(pid_of(*id)) || selector.tag.is_some() && selector.tag == label.tag
        };
        self.running()
            .await?
            .into_iter()
            .find(is_it)
            .ok_or_else(|| Error::not_found("no such process is running"))
    }

    async fn list(&self) -> Answer<Value> {
        let describe = |(id, label): (u32, Label)| {
            json::without_nulls(json!({ "pid": pid_of(id), "config": label.config, "tag": label.tag }))
        };
        Ok(json!({ "processes": Value::from_iter(self.running().await?.into_iter().map(describe)) }))
    }

    async fn control(&self, method: &str, about: About) -> Answer<Value> {
        let (process, _) = self.select(&about.process).await?;
        let request = match (method, about.input, about.pty, about.signal) {
            ("SendInput", Some(input), ..) => {
                let mut stream = self.guest().send(&Request::Input { process }).await?;
                calls::in_time(stream.write_all(&input.bytes()?)).await?;
                return end_input(stream).await.map(|()| json!({}));
            }
            ("CloseStdin", ..) => Request::CloseInput { process },
            ("Update", _, Some(pty), _) => Request::Resize { process, size: pty.size() },
            ("SendSignal", .., Some(signal)) if signal == "SIGNAL_SIGKILL" || signal == SIGKILL => {
                Request::Signal { process, signal: SIGKILL }
            }
            ("SendSignal", .., Some(signal)) if signal == "SIGNAL_SIGTERM" || signal == SIGTERM => {
                Request::Signal { process, signal: SIGTERM }
            }
            _ => {
                return Err(Error::invalid(format!(
                    "{method:?} is no call on a process, or its request lacks something"
                )));
            }
        };
        self.guest().request::<()>(&request).await?;
        Ok(json!({}))
    }

    async fn stream_input(&self, mut events: Incoming) -> Answer<()> {
        let first: Option<InputEvent> = events.next().await?;
        let about = first
            .and_then(|event| event.start)
            .ok_or_else(|| Error::invalid("a stream of input begins with `start`"))?;
        let (process, _) = self.select(&about.process).await?;
        let mut stream = self.guest().send(&Request::Input { process }).await?;
        while let Some(InputEvent { data, .. }) = events.next().await? {
            if let Some(data) = data {
                calls::in_time(stream.write_all(&data.input.bytes()?)).await?;
            }
        }
        end_input(stream).await
    }
}

/// Passes on the command's output until it ends.
async fn relay(
    id: u32,
    has_terminal: bool,
    mut stream: Stream,
    keepalive: Duration,
    out: &Outgoing,
) -> Answer<Exit> {
    out.send(json!({ "event": { "start": { "pid": pid_of(id) } } })).await?;
    loop {
        let mut reading = pin!(frame::read(&mut stream));
        let read = loop {
            tokio::select! {
                read = &mut reading => break read,
                () = out.closed() => return Err(Error::invalid("the client has gone")),
                () = tokio::time::sleep(keepalive) => out.send(json!({ "event": { "keepalive": {} } })).await?,
            }
        };
        let (key, bytes) =
            match read.and_then(|bytes| Output::from_frame(&bytes)).map_err(calls::Error::from)? {
                Output::Exit(exit) => return Ok(exit),
                Output::Stdout(bytes) => (if has_terminal { "pty" } else { "stdout" }, bytes),
                Output::Stderr(bytes) => ("stderr", bytes),
            };
        out.send(json!({ "event": { "data": { key: BASE64_STANDARD.encode(bytes) } } })).await?;
    }
}

async fn end(exit: Exit, out: &Outgoing) -> Answer<()> {
    if exit.timed_out {
        return Err(Error::new(StatusCode::GATEWAY_TIMEOUT, "the command has run past its time limit"));
    }
    let status = format!("exit status {}", exit.code);
    let error = if exit.code == 0 { None } else { Some(&status) };
    out.send(json::without_nulls(json!({ "event": { "end": { "exitCode": exit.code, "exited": true, "status": status, "error": error } } }))).await
}

async fn end_input(mut stream: Stream) -> Answer<()> {
    calls::in_time(stream.shutdown()).await?;
    Ok(calls::in_time(calls::answer(&mut stream)).await?)
}

/// A command's first words, as its event keeps them.
fn words_for_event(command: &[String], mut masker: Masker) -> Vec<String> {
    let mut words = Vec::new();
    let mut bytes = 0;
    for word in command {
        if words.len() == limits::EVENT_WORDS || bytes > 10 * limits::EVENT_TEXT_BYTES {
            words.push("…".to_owned());
            break;
        }
        bytes += word.len().min(limits::EVENT_TEXT_BYTES);
        words.push(for_event(word, &mut masker));
    }
    words
}

fn exit_event(id: u32, exit: Exit) -> Event {
    Event::Exit { process: pid_of(id), exit_code: exit_code(exit), timed_out: exit.timed_out }
}

fn pid_of(id: u32) -> u32 {
    id.saturating_sub(CALLED)
}

impl Label {
    /// The label as JSON. Of a very long command, the list has only the program.
    fn text(self) -> String {
        let whole = json::compact(&self);
        if whole.len() <= MAX_LABEL_BYTES {
            return whole;
        }
        let short = |text: &str| shortened(text, limits::EVENT_TEXT_BYTES);
        let config = Config { cmd: short(&self.config.cmd), ..Config::default() };
        json::compact(&Self { config, tag: self.tag.as_deref().map(short), ..self })
    }
}

impl Pty {
    fn size(&self) -> Size {
        self.size
            .as_ref()
            .map_or(Size { rows: 24, columns: 80 }, |size| Size { rows: size.rows, columns: size.cols })
    }
}

impl Input {
    fn bytes(&self) -> Answer<Vec<u8>> {
        connect::bytes_of(self.stdin.as_deref().or(self.pty.as_deref()).unwrap_or_default())
    }
}
