//! A run's record: the conditions that it ran under, and how it ended.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::manifest::Agent;
use crate::oci::{Digest, Reference};

/// Before a run's id, it names the image of that run.
pub const RUN_PREFIX: &str = "run:";

const NETWORK: &str = "none";
const MEMORY: &str = "4g";
const PIDS: u32 = 1024;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    pub id: String,
    /// As it was asked for.
    pub image: String,
    pub digest: Option<Digest>,
    pub image_id: Option<Digest>,
    /// References by digest, under which a registry had the image.
    pub pullable: Vec<String>,
    /// Which image of an index it was.
    pub platform: Option<String>,
    pub class: Option<String>,
    pub manifest_digest: Option<Digest>,
    pub lock_digest: Option<Digest>,
    pub command: Vec<String>,
    pub workspace: Option<Workspace>,
    pub agent: Agent,
    #[serde(flatten)]
    pub conditions: Conditions,
    /// Only their names.
    pub secrets: Vec<String>,
    pub owner: Option<String>,
    pub task: Option<String>,
    /// The frozen file system that it started from: a task's snapshot, or a prepared start.
    pub snapshot: Option<Digest>,
    pub replay_of: Option<String>,
    pub started_at: String,
    pub ended_at: Option<String>,
    pub cold_start_ms: Option<u64>,
    pub outcome: Ending,
    pub exit_code: Option<i32>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Workspace {
    pub path: String,
    pub commit: Option<String>,
    pub dirty: Option<bool>,
}

/// What a container is allowed. A run from elsewhere leaves what it does not know empty.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(rename_all = "camelCase", default)]
#[command(next_help_heading = "Container options")]
pub struct Conditions {
    /// none, bridge, host, or a network of the engine's
    #[arg(long, default_value = NETWORK)]
    pub network: String,
    /// An OCI runtime that the engine knows, such as runsc
    #[arg(long)]
    pub runtime: Option<String>,
    #[arg(long, default_value = MEMORY)]
    pub memory: String,
    /// The most processes at once
    #[arg(long, default_value_t = PIDS)]
    pub pids: u32,
    /// Instead of the image's user
    #[arg(long)]
    pub user: Option<String>,
    /// Give it every privilege, as Docker in Docker needs
    #[arg(long)]
    pub privileged: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Running,
    Exited,
    /// sandcast ended before the command did.
    Interrupted,
    /// The container could not be started.
    Failed,
    #[default]
    Unknown,
}

/// A task's saved file system, or a prepared start.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Frozen {
    /// The task, or the prepared start's key.
    pub name: String,
    pub owner: Option<String>,
    pub id: Digest,
    /// The id of the image that it is on top of.
    pub image_id: Digest,
    pub created_at: String,
    pub expires_at: Option<String>,
}

impl Record {
    /// The files that it started from.
    pub fn start(&self) -> Option<&Digest> {
        self.snapshot.as_ref().or(self.digest.as_ref())
    }

    /// The references by digest under which a registry may have the image, `other` first.
    pub fn places(&self, other: Option<&str>) -> Vec<String> {
        // An image that was never pushed has its id as its digest, and no registry is asked for it unless one is named.
        let own = Some(self.image.trim_start_matches("docker://")).filter(|_| self.digest != self.image_id);
        let names = other.into_iter().chain(own).filter_map(Reference::parse);
        let named = names.filter_map(|name| Some(name.with_digest(self.digest.as_ref()?).to_string()));
        let mut seen = std::collections::HashSet::new();
        named.chain(self.pullable.clone()).filter(|place| seen.insert(place.clone())).collect()
    }

    /// Whether both are of one run, which may have ended in between.
    pub fn is_same_run(&self, other: &Self) -> bool {
        let at_start = |record: &Self| Self {
            ended_at: None,
            cold_start_ms: None,
            outcome: Ending::Unknown,
            exit_code: None,
            ..record.clone()
        };
        at_start(self) == at_start(other)
    }

    /// From an export, a pod as `kubectl get -o json` prints it, or the Worker's answer.
    /// `None` for a pod that has not started, since it has no image yet.
    pub fn from_elsewhere(document: &Value) -> Result<Option<Self>, String> {
        let mut record = match document["kind"] == "Pod" {
            true if document["status"]["phase"] == "Pending" => return Ok(None),
            true => Self::of_pod(document),
            false => Self::of_answer(document)?,
        };
        if record.image.is_empty() {
            return Err("it names no image".into());
        }
        if !record.started_at.is_empty() {
            let time = record.started_at.parse::<jiff::Timestamp>().map_err(|error| error.to_string())?;
            record.started_at = format!("{time:.3}");
        }
        record.digest = record.digest.or_else(|| Reference::parse(&record.image)?.digest);
        record.outcome = match (record.outcome, record.exit_code) {
            (Ending::Unknown | Ending::Running, Some(_)) => Ending::Exited,
            (Ending::Running, None) => Ending::Unknown,
            (outcome, _) => outcome,
        };
        Ok(Some(record))
    }

    fn of_pod(pod: &Value) -> Self {
        let (container, statuses) = (&pod["spec"]["containers"][0], &pod["status"]["containerStatuses"]);
        let status = statuses
            .as_array()
            .and_then(|all| all.iter().find(|status| status["name"] == container["name"]))
            .unwrap_or(&statuses[0]);
        // The pod's own word, since a warm pool can hand out an older image than its template names.
        let pulled = status["imageID"].as_str().and_then(|id| id.rsplit("://").next()).unwrap_or_default();
        let (ended, words) = (&status["state"]["terminated"], [&container["command"], &container["args"]]);
        Self {
            id: text(&pod["metadata"]["uid"]).or(text(&pod["metadata"]["name"])).unwrap_or_default(),
            image: text(&container["image"]).or(text(&status["image"])).unwrap_or_default(),
            digest: pulled.rsplit('@').next().and_then(Digest::parse),
            pullable: Vec::from_iter(pulled.contains('@').then(|| pulled.to_owned())),
            command: words.into_iter().filter_map(Value::as_array).flatten().filter_map(text).collect(),
            conditions: Conditions {
                runtime: text(&pod["spec"]["runtimeClassName"]),
                ..Conditions::default()
            },
            started_at: text(&pod["status"]["startTime"]).unwrap_or_default(),
            ended_at: text(&ended["finishedAt"]),
            exit_code: ended["exitCode"].as_i64().map(|code| code as i32),
            ..Self::default()
        }
    }

    /// The Worker answers in the keys of an export, but for `thread` and a `command` that is one string.
    fn of_answer(answer: &Value) -> Result<Self, String> {
        if let Some(error) = answer["error"].as_str() {
            return Err(format!("it is the Worker's refusal: {error}"));
        }
        let mut fields = answer.as_object().cloned().ok_or("it is not a JSON object")?;
        if let Some(command) = answer["command"].as_str() {
            fields.insert("command".into(), ["sh", "-c", command].to_vec().into());
        }
        let record: Self = serde_json::from_value(fields.into()).map_err(|error| error.to_string())?;
        Ok(Self { task: record.task.clone().or(text(&answer["thread"])), ..record })
    }
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}

impl Conditions {
    /// The options of `docker create`.
    pub fn flags(&self) -> Vec<String> {
        let or =
            |value: &str, default: &str| if value.is_empty() { default.to_owned() } else { value.to_owned() };
        let mut flags = vec![
            format!("--network={}", or(&self.network, NETWORK)),
            format!("--memory={}", or(&self.memory, MEMORY)),
            format!("--pids-limit={}", if self.pids == 0 { PIDS } else { self.pids }),
            if self.privileged { "--privileged" } else { "--security-opt=no-new-privileges" }.to_owned(),
        ];
        flags.extend(self.runtime.iter().map(|runtime| format!("--runtime={runtime}")));
        flags.extend(self.user.iter().map(|user| format!("--user={user}")));
        flags
    }
}
