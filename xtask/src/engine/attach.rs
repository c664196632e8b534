//! A container's command, run to its end on this program's streams and with its signals.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::container::{forget, noted_id, says_gone};
use super::{Container, Engine};
use crate::host::Command;
use crate::oci::document::parse_json;
use crate::support::{Failure, Result, problem};

/// The client's own failure, unless the container has started.
const CLIENT_FAILED: i32 = 125;
const KILLED: i32 = 137;
/// How long the last event may lag behind the client. After that, the engine is asked.
const PATIENCE: Duration = Duration::from_secs(1);
/// Events are asked for from this long ago, for a remote engine's clock, and until this much later, so
/// that the watcher ends even if sandcast is killed.
const WATCHED_SECONDS: i64 = 600;

/// Where a command's output goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Streams {
    /// It has this program's own.
    Shared,
    /// The same, but all of its output goes to standard error.
    Diverted,
    /// It gets no input, and its output is shown and kept.
    Logged,
}

pub struct Ended {
    /// With [`Streams::Logged`], its last lines.
    pub log: String,
    pub exit_code: i32,
    pub started_at: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct State {
    exit_code: i32,
    started_at: String,
    running: bool,
    /// Why it could not start.
    #[serde(default)]
    error: String,
}

impl Engine {
    /// `docker run --rm`, for a container that nothing goes into or comes out of. Each further start of
    /// the client would add a twentieth to a short run, so the start time comes from events, read beside it.
    pub fn run_once(&self, arguments: &[String], id_file: &Path, streams: Streams) -> Result<Ended> {
        let (label, now) =
            (format!("label=sandcast.run={}", crate::host::unique_id()), Timestamp::now().as_second());
        let window =
            [format!("--since={}", now - WATCHED_SECONDS), format!("--until={}", now + WATCHED_SECONDS)];
        let (events, _stop) = self
            .command(["events", "--format={{json .}}", "--filter", &label, &window[0], &window[1]])
            .follow()?;

        let _remove = self.remove_noted_later(id_file.to_owned());
        let own =
            ["run".into(), "--rm".into(), format!("--{label}"), format!("--cidfile={}", id_file.display())];
        let run = self.command(own.iter().chain(arguments));
        let noted = id_file.to_owned();
        let mut exit_code = self.attend(run, streams, move || noted_id(&noted))?;

        let mut started_at = None;
        while let Ok(line) = events.recv_timeout(PATIENCE) {
            let event: Value = serde_json::from_str(&line).unwrap_or_default();
            // Docker's words come first, and Podman's second.
            match event["Action"].as_str().or(event["Status"].as_str()) {
                Some("start") => started_at = time_of(&event),
                // The client's own is another if it has lost its streams.
                Some("die" | "died") => exit_code = exit_code_of(&event).unwrap_or(exit_code),
                Some("destroy" | "remove") => {
                    forget(id_file);
                    return started_at
                        .map(|_| Ended { exit_code, started_at, log: String::new() })
                        .ok_or_else(|| not_started("see above"));
                }
                _ => {}
            }
        }
        let state = noted_id(id_file).map_or(Ok(None), |id| self.state_of(&id))?;
        let is_running = state.is_some_and(|state| state.running);
        match exit_code {
            _ if is_running => Ok(Ended { exit_code: KILLED, started_at, log: String::new() }),
            CLIENT_FAILED if started_at.is_none() => Err(not_started("see above")),
            _ => Ok(Ended { exit_code, started_at, log: String::new() }),
        }
    }

    fn attend(
        &self,
        client: Command,
        streams: Streams,
        id: impl Fn() -> Option<String> + Send + 'static,
    ) -> Result<i32> {
        let engine = self.clone();
        let client =
            if streams == Streams::Shared { client } else { client.with(|run| run.stdout_to_stderr()) };
        client.hand_over(move |signal| {
            id().is_some_and(|id| engine.read(&["kill", &format!("--signal={signal}"), &id]).is_ok())
        })
    }

    /// `None` if the engine answers, and has no such container.
    fn state_of(&self, id: &str) -> Result<Option<State>> {
        match self.read(&["container", "inspect", "--format={{json .State}}", id]) {
            Err(failure) if says_gone(&failure.to_string()) => Ok(None),
            answer => parse_json("the engine's answer", answer?.as_bytes()).map(Some),
        }
    }
}

impl State {
    pub fn has_started(&self) -> bool {
        self.started_at.parse().is_ok_and(|time: Timestamp| time.as_second() > 0)
    }
}

impl Container {
    /// Leaves the container stopped, with its files.
    pub fn run(&self, streams: Streams) -> Result<Ended> {
        let (engine, id) = (&self.engine, self.id.clone());
        let client = engine.command(["start", "--attach", "--interactive", &id]);
        let log = match streams {
            Streams::Logged => client.show()?.stderr,
            _ => engine.attend(client, streams, move || Some(id.clone())).map(|_| String::new())?,
        };
        let mut state = self.state()?;
        // The client has lost its streams, as when its output goes to `head`.
        if state.running {
            engine.read(&["stop", "-t0", &self.id])?;
            state = self.state()?;
        }
        match state.error.is_empty() {
            true => Ok(Ended { exit_code: state.exit_code, started_at: state.started_at.parse().ok(), log }),
            false => Err(not_started(&state.error)),
        }
    }

    pub fn state(&self) -> Result<State> {
        self.engine.state_of(&self.id)?.ok_or_else(|| not_started("something else removed it"))
    }
}

fn time_of(event: &Value) -> Option<Timestamp> {
    let exact = event["timeNano"]
        .as_i64()
        .and_then(|nanoseconds| Timestamp::from_nanosecond(nanoseconds.into()).ok());
    exact.or_else(|| event["Time"].as_str()?.parse().ok())
}

fn exit_code_of(event: &Value) -> Option<i32> {
    let as_text = event["Actor"]["Attributes"]["exitCode"].as_str().and_then(|code| code.parse().ok());
    as_text.or_else(|| event["ContainerExitCode"].as_i64()?.try_into().ok())
}

fn not_started(why: &str) -> Failure {
    let problem = problem!(Engine, "the container did not start");
    problem.because(why).hint("check the runtime, network and user").outside()
}
