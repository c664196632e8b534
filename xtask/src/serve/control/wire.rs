//! The control plane's JSON. A key that no SDK needs answered is left out, and an unknown key of a request is ignored.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use sandcast_core::project::settings::run::memory_bytes;
use sandcast_guest::calls::Usage;
use serde::Deserialize;
use serde_json::{Value, json};

use super::USUAL_LIFE;
use crate::sandbox::served::OnTimeout;
use crate::sandbox::{Conditions, Named};
use crate::serve::error::{Answer, Error};
use crate::serve::keys::Grant;
use crate::serve::{Server, limits};

/// The version of E2B's daemon whose features the guest has.
pub const ENVD_VERSION: &str = "0.6.4";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NewSandbox {
    #[serde(rename = "templateID")]
    pub template: Option<String>,
    pub timeout: Option<u64>,
    pub metadata: Option<BTreeMap<String, String>>,
    pub env_vars: Option<BTreeMap<String, String>>,
    pub cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    pub memory_mb: Option<u64>,
    #[serde(rename = "allow_internet_access")]
    pub has_internet: Option<bool>,
    pub network: Option<Network>,
    auto_pause: Option<bool>,
    auto_pause_memory: Option<bool>,
    auto_resume: Option<Value>,
    pub paused_retention_seconds: Option<u64>,
    volume_mounts: Option<Vec<Value>>,
    mcp: Option<Value>,
    iam: Option<Value>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    pub allow_out: Option<Vec<String>>,
    pub deny_out: Option<Vec<String>>,
    pub rules: Option<BTreeMap<String, Vec<Rule>>>,
    #[serde(rename = "allow_internet_access")]
    pub has_internet: Option<bool>,
    pub egress_proxy: Option<Value>,
    pub dns_servers: Option<Vec<Value>>,
}

#[derive(Clone, Deserialize)]
pub struct Rule {
    pub transform: Option<Transform>,
}

#[derive(Clone, Deserialize)]
pub struct Transform {
    pub headers: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
pub struct Connect {
    pub timeout: Option<u64>,
    pub memory: Option<bool>,
    #[serde(rename = "cpuCount")]
    pub cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    pub memory_mb: Option<u64>,
}

#[derive(Deserialize)]
pub struct Timeout {
    pub timeout: u64,
}

#[derive(Deserialize)]
pub struct Pause {
    pub memory: Option<bool>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retention {
    pub paused_retention_seconds: Option<u64>,
}

#[derive(Deserialize)]
pub struct Snapshot {
    pub name: Option<String>,
}

#[derive(Deserialize)]
pub struct Fork {
    pub count: Option<u32>,
    pub timeout: Option<u64>,
}

/// In seconds since 1970.
#[derive(Deserialize)]
pub struct Range {
    pub start: Option<i64>,
    pub end: Option<i64>,
}

impl NewSandbox {
    pub fn refuse_left_out(&self) -> Answer<()> {
        if self.volume_mounts.as_ref().is_some_and(|mounts| !mounts.is_empty()) {
            return Err(Error::left_out("volumes"));
        } else if self.mcp.is_some() {
            return Err(Error::left_out("E2B's gateway for MCP servers"));
        } else if self.iam.is_some() {
            return Err(Error::left_out("identity tokens"));
        }
        Ok(())
    }

    pub fn on_timeout(&self) -> OnTimeout {
        match (self.auto_pause, self.auto_pause_memory) {
            (Some(true), Some(false)) => OnTimeout::Pause,
            (Some(true), _) => OnTimeout::Hold,
            _ => OnTimeout::Kill,
        }
    }

    pub fn resumes_itself(&self) -> bool {
        self.auto_resume.as_ref().is_some_and(|setting| setting["enabled"] == true)
    }
}

pub fn life(seconds: Option<u64>) -> Answer<Duration> {
    Ok(retention(seconds)?.unwrap_or(USUAL_LIFE))
}

pub fn retention(seconds: Option<u64>) -> Answer<Option<Duration>> {
    if seconds > Some(limits::LIFE.as_secs()) {
        return Err(Error::invalid(format!(
            "a timeout or a retention is at most {} seconds",
            limits::LIFE.as_secs()
        )));
    }
    Ok(seconds.map(Duration::from_secs))
}

pub fn is_paused(named: &Named) -> bool {
    named.served.as_ref().is_some_and(|served| served.paused_at.is_some())
}

/// How many cores a sandbox has. With no limit, it has this machine's cores.
pub fn cpu_count(conditions: &Conditions) -> u32 {
    let of_machine = || std::thread::available_parallelism().map_or(1.0, |cores| cores.get() as f64);
    conditions.cpus.as_ref().and_then(|cpus| cpus.parse().ok()).unwrap_or_else(of_machine).ceil() as u32
}

pub fn memory_mb(conditions: &Conditions) -> u64 {
    memory_bytes(&conditions.memory).unwrap_or_default() >> 20
}

/// All that any answer says of a sandbox, with its tokens.
pub fn sandbox(server: &Server, named: &Named) -> Value {
    let mut described = listed(named);
    described["envdAccessToken"] = server.keys.token(Grant::Envd, &named.name).into();
    described["trafficAccessToken"] = server.keys.token(Grant::Traffic, &named.name).into();
    described
}

pub fn listed(named: &Named) -> Value {
    let Some(served) = &named.served else { return Value::Null };
    let mut network = json!({ "allowPublicTraffic": false, "denyOut": served.wishes.deny });
    if let Some(hosts) = &served.wishes.allow {
        network["allowOut"] = json!(hosts);
    }
    let mut listed = json!({
        "sandboxID": named.name,
        "templateID": served.template.id,
        "alias": served.template.name,
        "clientID": "sandcast",
        "envdVersion": ENVD_VERSION,
        "state": if is_paused(named) { "paused" } else { "running" },
        "startedAt": served.started_at,
        "endAt": format!("{:.3}", served.paused_at.unwrap_or(served.end_at)),
        "pausedRetentionSeconds": served.retention.map(|retention| retention.as_secs()),
        "expiresAt": served.paused_at.map(|_| named.expires_at()),
        "cpuCount": cpu_count(&named.conditions),
        "memoryMB": memory_mb(&named.conditions),
        "diskSizeMB": 0,
        "metadata": served.metadata,
        "allowInternetAccess": served.wishes.has_internet,
        "network": network,
        "lifecycle": {
            "autoResume": served.resumes_itself,
            "onTimeout": if served.on_timeout == OnTimeout::Kill { "kill" } else { "pause" },
        },
    });
    if is_paused(named) {
        listed["pauseMode"] = if named.is_held { "full" } else { "filesystem" }.into();
    }
    listed
}

pub fn metric(named: &Named, usage: &Usage) -> Value {
    let cpu_count = cpu_count(&named.conditions);
    json!({
        "timestamp": Timestamp::from_second(usage.time).unwrap_or_default(),
        "timestampUnix": usage.time,
        "cpuCount": cpu_count,
        "cpuUsedPct": 100.0 * usage.cores / f64::from(cpu_count),
        "memUsed": usage.memory.saturating_sub(usage.cache),
        "memCache": usage.cache,
        "memTotal": memory_mb(&named.conditions) << 20,
        "diskUsed": usage.disk_used,
        "diskTotal": usage.disk_total,
    })
}
