//! A container's command, run to its end on this program's streams and with its signals.

use std::sync::Arc;
use std::{path::Path, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::container::{forget, noted_id, says_gone};
use super::watch::{Id, Streams, Watch};
use super::{Container, Engine};
use crate::host::{Command, undo};
use crate::oci::document::parse_json;
use crate::support::{Failure, Result, problem};

/// The client's own failure, unless the container has started.
const CLIENT_FAILED: i32 = 125;
const KILLED: i32 = 137;
const TIMED_OUT: i32 = 124;
/// How long the last event may lag behind the client. After that, the engine is asked.
const PATIENCE: Duration = Duration::from_secs(1);
/// Events are asked for from this long ago, for a remote engine's clock, and until this much later, so
/// that the watcher ends even if sandcast is killed.
const WATCHED_SECONDS: i64 = 600;

#[derive(Default)]
pub struct Ended {
    /// With [`Streams::Logged`], its last lines.
    pub log: String,
    pub exit_code: i32,
    pub started_at: Option<Timestamp>,
    pub is_timed_out: bool,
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
    pub fn run_once(&self, arguments: &[String], id_file: &Path, watch: Watch) -> Result<Ended> {
        let noted = id_file.to_owned();
        let id: Id = Arc::new(move || noted_id(&noted));
        watch
            .in_time(self, &id, || {
                self.run_watching_events(arguments, id_file, |run| watch.attend(self, run, &id))
            })
            .map(timed)
    }

    fn run_watching_events(
        &self,
        arguments: &[String],
        id_file: &Path,
        attend: impl FnOnce(Command) -> Result<i32>,
    ) -> Result<Ended> {
        let (label, now) =
            (format!("label=sandcast.call={}", crate::host::unique_id()), Timestamp::now().as_second());
        let window =
            [format!("--since={}", now - WATCHED_SECONDS), format!("--until={}", now + WATCHED_SECONDS)];
        let (events, _stop) = self
            .command(["events", "--format={{json .}}", "--filter", &label, &window[0], &window[1]])
            .follow()?;

        let _remove = self.remove_noted_later(id_file.to_owned());
        let own =
            ["run".into(), "--rm".into(), format!("--{label}"), format!("--cidfile={}", id_file.display())];
        let run = self.command(own.iter().chain(arguments));
        let mut exit_code = attend(run)?;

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
                        .map(|_| Ended { exit_code, started_at, ..Ended::default() })
                        .ok_or_else(|| not_started("see above"));
                }
                _ => {}
            }
        }
        let state = noted_id(id_file).map_or(Ok(None), |id| self.state_of(&id))?;
        let is_running = state.is_some_and(|state| state.running);
        match exit_code {
            _ if is_running => Ok(Ended { exit_code: KILLED, started_at, ..Ended::default() }),
            CLIENT_FAILED if started_at.is_none() => Err(not_started("see above")),
            _ => Ok(Ended { exit_code, started_at, ..Ended::default() }),
        }
    }

    pub fn exec_client(
        &self,
        id: &str,
        command: &[String],
        folder: Option<&str>,
        streams: Streams,
    ) -> Command {
        let options = streams
            .is_terminal()
            .then(|| "--tty".into())
            .into_iter()
            .chain(folder.map(|folder| format!("--workdir={folder}")));
        self.command(
            ["exec".into(), "--interactive".into()]
                .into_iter()
                .chain(options)
                .chain([id.to_owned()])
                .chain(command.iter().cloned()),
        )
    }

    pub fn is_running(&self, id: &str) -> bool {
        self.state_of(id).is_ok_and(|state| state.is_some_and(|state| state.running))
    }

    /// `None` if the engine answers, and has no such container.
    fn state_of(&self, id: &str) -> Result<Option<State>> {
        if let Some(mut answer) = self.call("GET", &format!("/containers/{id}/json"), &Value::Null)
            && let Ok(state) = serde_json::from_value(answer["State"].take())
        {
            return Ok(Some(state));
        }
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
    pub fn run(&self, watch: Watch) -> Result<Ended> {
        let (engine, id) = (&self.engine, self.known_id());
        let client = engine.command(["start", "--attach", "--interactive", &self.id]);
        let (log, is_timed_out) = watch.in_time(engine, &id, || match watch.streams {
            Streams::Logged => Ok(client.show()?.stderr),
            _ => watch.attend(engine, client, &id).map(|_| String::new()),
        })?;
        let mut state = self.state()?;
        // The client has lost its streams, as when its output goes to `head`.
        if state.running {
            engine.read(&["stop", "-t0", &self.id])?;
            state = self.state()?;
        }
        match state.error.is_empty() {
            true => Ok(timed((
                Ended {
                    exit_code: state.exit_code,
                    started_at: state.started_at.parse().ok(),
                    log,
                    ..Ended::default()
                },
                is_timed_out,
            ))),
            false => Err(not_started(&state.error)),
        }
    }

    /// Runs a command in it, which is running, and leaves it so.
    pub fn run_inside(&self, command: &[String], folder: Option<&str>, watch: Watch) -> Result<Ended> {
        let (engine, id, started_at) = (&self.engine, self.known_id(), Some(Timestamp::now()));
        let settings = json!({ "AttachStdin": true, "AttachStdout": true, "AttachStderr": true, "Cmd": command, "WorkingDir": folder });
        let made = (!watch.streams.is_terminal())
            .then(|| engine.call("POST", &format!("/containers/{}/exec", self.id), &settings))
            .flatten();
        let run = || match made.as_ref().and_then(|made| made["Id"].as_str()) {
            Some(exec) => self.finish_exec(exec, watch),
            None => watch.attend(engine, engine.exec_client(&self.id, command, folder, watch.streams), &id),
        };
        watch
            .in_time(engine, &id, run)
            .map(|(exit_code, is_late)| timed((Ended { exit_code, started_at, ..Ended::default() }, is_late)))
    }

    fn finish_exec(&self, exec: &str, watch: Watch) -> Result<i32> {
        let deliver = self.engine.signaller(&self.known_id());
        match undo::diverting(
            move |origin| _ = deliver(origin.signal),
            || self.engine.stream_exec(exec, &mut watch.sinks()),
        ) {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => return Ok(KILLED),
            streamed => streamed.map_err(|error| not_started(&error.to_string()))?,
        }
        loop {
            let about = self.engine.call("GET", &format!("/exec/{exec}/json"), &Value::Null);
            match about.map_or(Some(KILLED.into()), |about| {
                about["ExitCode"].as_i64().filter(|_| about["Running"] == false)
            }) {
                Some(code) => return Ok(code as i32),
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        }
    }

    fn known_id(&self) -> Id {
        let id = self.id.clone();
        Arc::new(move || Some(id.clone()))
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

fn timed((ended, is_timed_out): (Ended, bool)) -> Ended {
    Ended { exit_code: if is_timed_out { TIMED_OUT } else { ended.exit_code }, is_timed_out, ..ended }
}
