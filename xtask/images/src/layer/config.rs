//! An image's config without what each builder adds of its own.

use sandcast_core::oci::{Digest, Platform};
use sandcast_core::support::json;
use serde_json::{Map, Value, json};

use super::tree::{Difference, EPOCH};

const SETTINGS: [&str; 12] = [
    "Cmd",
    "Entrypoint",
    "Env",
    "ExposedPorts",
    "Healthcheck",
    "Labels",
    "OnBuild",
    "Shell",
    "StopSignal",
    "User",
    "Volumes",
    "WorkingDir",
];

/// Writes an image's config with fixed times and history. `built` is the whole of the built config's `config`.
pub fn normalized(platform: &Platform, built: &Value, diff_ids: &[Digest]) -> Vec<u8> {
    let created = jiff::Timestamp::from_second(EPOCH as i64).unwrap_or_default().to_string();
    let history: Vec<Value> = diff_ids
        .iter()
        .map(|_| json!({ "created": created, "created_by": "see the label sandcast.recipe" }))
        .collect();
    let mut config = json::value(platform);
    (config["config"], config["created"], config["history"]) =
        (settings(built).into(), created.into(), history.into());
    config["rootfs"] = json!({ "type": "layers", "diff_ids": diff_ids });
    config.to_string().into_bytes()
}

/// The settings in which two configs differ.
pub fn compare(first: &Value, second: &Value) -> Vec<Difference> {
    let first = Value::from(settings(first));
    let second = Value::from(settings(second));
    let differing = SETTINGS.into_iter().filter(|key| first[key] != second[key]);
    differing
        .map(|key| Difference {
            path: format!("config.{key}"),
            what: "content",
            cause: "it was built from another commit, manifest or base",
        })
        .collect()
}

fn settings(config: &Value) -> Map<String, Value> {
    let is_unset = |value: &Value| [Value::Null, json!(""), json!([]), json!({})].contains(value);
    let all = SETTINGS.iter().map(|key| (key.to_string(), config[key].clone()));
    let mut settings: Map<String, Value> = all.filter(|(_, value)| !is_unset(value)).collect();
    // The builders differ in where a variable that is set again goes.
    if let Some(Value::Array(env)) = settings.get_mut("Env") {
        env.sort_by_key(Value::to_string);
    }
    settings
}
