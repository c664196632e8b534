//! The pods that sandcast asks for, and what their status means. All of this is pure.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodCondition};
use sandcast_core::manifest::validate::made_of;
use sandcast_core::oci::sha256_hex;
use sandcast_core::project::settings::run::memory_bytes;
use sandcast_guest::passwd::Account;
use sandcast_guest::pod::{VOLUME, WORKSPACE};
use sandcast_guest::protocol::{NAME_SERVER, OWN, SHARED};
use sandcast_images::release::targets::server::ROLE_LABEL;
use serde_json::{Value, json};

use super::image::Described;
use crate::backend::Launch;
use crate::sandbox::spec::Privileges;

/// How long a pod lasts that is never given a deadline, as one in a pool.
const FIRST_LIFE: Duration = Duration::from_secs(86_400);
/// How long the scheduler may find no node. An autoscaler may be about to add one.
const UNPLACED: Duration = Duration::from_secs(30);
/// How long a node may take to give a pod its network.
const UNCONNECTED: Duration = Duration::from_secs(90);
/// How long all of it may take, with a large image.
const UNSTARTED: Duration = Duration::from_secs(600);
/// What a pod asks the scheduler for. Its limits are far higher, and asking for those would leave nodes idle.
const REQUESTED_BYTES: u64 = 64 << 20;
/// The reasons for which a container waits, and will go on waiting.
const HOPELESS: [&str; 7] = [
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];
const NOBODY: u32 = 65_534;

/// The pod of a sandbox. `key` is the public key by which its guest knows its callers.
pub fn sandbox(launch: &Launch, image: &Described, guest_image: &str, key: &str) -> Value {
    let spec = launch.spec;
    let memory = memory_bytes(&spec.limits.memory).unwrap_or(REQUESTED_BYTES);
    let mut resources = json!({
        "requests": { "cpu": "10m", "memory": memory.min(REQUESTED_BYTES).to_string() },
        "limits": { "memory": memory.to_string() },
    });
    if let Some(Ok(cores)) = spec.limits.cpus.as_ref().map(|text| text.parse::<f64>()) {
        resources["limits"]["cpu"] = format!("{:.0}m", cores * 1000.0).into();
    }
    let rights = rights(&image.account, spec.privileges());
    let container = |name: &str, image: &str, command: Value, mounts: Value| {
        json!({
            "name": name,
            "image": image,
            "command": command,
            "workingDir": "/",
            "volumeMounts": mounts,
            "resources": resources,
            "securityContext": rights,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        })
    };
    let whole = json!([{ "name": "files", "mountPath": VOLUME }]);
    let parts = json!([
        { "name": "files", "subPath": "shared", "mountPath": SHARED, "readOnly": true },
        { "name": "files", "subPath": "own", "mountPath": OWN },
        { "name": "files", "subPath": "workspace", "mountPath": WORKSPACE },
    ]);
    let mut pod = closed(launch.name, "sandbox", &image.account, &image.architecture);
    pod["metadata"]["labels"]["sandcast.run"] = run_label(launch.run)["sandcast.run"].take();
    pod["spec"]["runtimeClassName"] = json!(spec.runtime);
    pod["spec"]["initContainers"] = json!([
        container("guest", guest_image, json!(["/guest", "install"]), whole.clone()),
        container("workspace", &image.reference, json!([format!("{VOLUME}/shared/guest"), "fill"]), whole),
    ]);
    let serve = serve(&format!("{SHARED}/guest"), launch.name, key, FIRST_LIFE);
    pod["spec"]["containers"] = json!([container("sandbox", &image.reference, serve, parts)]);
    pod
}

/// A pod with only the guest in it, which no policy of sandcast's selects.
pub fn probe(name: &str, guest_image: &str, architecture: &str, key: &str, life: Duration) -> Value {
    let account = Account { uid: NOBODY, gid: NOBODY, groups: Vec::new(), home: String::new() };
    let mut pod = closed(name, "probe", &account, architecture);
    pod["spec"]["containers"] = json!([{
        "name": "probe",
        "image": guest_image,
        "command": serve("/guest", name, key, life),
        "volumeMounts": [{ "name": "files", "mountPath": sandcast_guest::protocol::FOLDER }],
        "resources": { "requests": { "cpu": "1m", "memory": "8Mi" }, "limits": { "memory": "32Mi" } },
        "securityContext": rights(&account, Privileges::None),
    }]);
    pod
}

/// What every pod has: no token, no service's address, and no name server but its guest.
fn closed(name: &str, role: &str, account: &Account, architecture: &str) -> Value {
    json!({
        "metadata": { "name": name, "labels": { ROLE_LABEL: role, "app.kubernetes.io/managed-by": "sandcast" } },
        "spec": {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "dnsPolicy": "None",
            "dnsConfig": { "nameservers": [NAME_SERVER] },
            "nodeSelector": { "kubernetes.io/arch": architecture },
            "volumes": [{ "name": "files", "emptyDir": {} }],
            "securityContext": {
                "runAsUser": account.uid,
                "runAsGroup": account.gid,
                "runAsNonRoot": account.uid != 0,
                "supplementalGroups": account.groups,
                "seccompProfile": { "type": "RuntimeDefault" },
                // This is of the pod's own network, and lets the guest answer for names and web ports.
                "sysctls": [{ "name": "net.ipv4.ip_unprivileged_port_start", "value": "0" }],
            },
        },
    })
}

/// Root, and sudo, keep what a container usually has, but for forging packets.
fn rights(account: &Account, privileges: Privileges) -> Value {
    let has_root = account.uid == 0 || privileges == Privileges::Sudo;
    json!({ "allowPrivilegeEscalation": privileges == Privileges::Sudo, "capabilities": { "drop": [if has_root { "NET_RAW" } else { "ALL" }] } })
}

fn serve(program: &str, name: &str, key: &str, life: Duration) -> Value {
    json!([program, "serve", "pod", name, key, life.as_secs().to_string(), "running"])
}

/// The label with a run's id. An id that no label can hold stands there as its checksum.
pub fn run_label(run: &str) -> Value {
    let is_plain_end = |c: char| c.is_ascii_alphanumeric();
    let fits = run.len() <= 63
        && made_of(run, "_.-")
        && run.starts_with(is_plain_end)
        && run.ends_with(is_plain_end);
    json!({ "sandcast.run": if fits { run.to_owned() } else { format!("{:.32}", sha256_hex(run)) } })
}

pub fn name_of(pod: &Pod) -> &str {
    pod.metadata.name.as_deref().unwrap_or_default()
}

pub fn address_of(pod: &Pod) -> Option<std::net::SocketAddr> {
    Some(
        (pod.status.as_ref()?.pod_ip.as_ref()?.parse::<std::net::IpAddr>().ok()?, sandcast_guest::pod::PORT)
            .into(),
    )
}

/// Whether a pod that was asked for this long ago runs. The error says why it never will.
pub fn is_running(pod: &Pod, waited: Duration) -> Result<bool, String> {
    for status in containers(pod) {
        let waiting = status.state.as_ref().and_then(|state| state.waiting.as_ref());
        if let Some(waiting) = waiting
            && let Some(reason) = &waiting.reason
            && HOPELESS.contains(&reason.as_str())
        {
            return Err(format!("{reason}: {}", waiting.message.as_deref().unwrap_or_default()));
        }
    }
    if let Some(end) = end_of(pod) {
        return Err(end);
    }
    let has_started =
        |status: &ContainerStatus| status.state.as_ref().is_some_and(|state| state.running.is_some());
    let own = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten()).next();
    if own.is_some_and(has_started) && address_of(pod).is_some() {
        return Ok(true);
    }
    match unmet(pod, "PodScheduled") {
        Some(unplaced) if waited > UNPLACED => {
            Err(format!("no node can take it: {}", unplaced.message.as_deref().unwrap_or_default()))
        }
        // The first image is the guest's, which is small, so by this time that is not what is being waited for.
        None if waited > UNCONNECTED && address_of(pod).is_none() => {
            Err("its node has not given it a network or its runtime".into())
        }
        _ if waited > UNSTARTED => Err(format!("it is not running after {} seconds", UNSTARTED.as_secs())),
        _ => Ok(false),
    }
}

/// Why the pod's container is lost, if it is.
pub fn end_of(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let disruption = status
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == "DisruptionTarget" && condition.status == "True");
    let is_over = matches!(status.phase.as_deref(), Some("Failed" | "Succeeded"));
    if let Some(reason) =
        disruption.and_then(|condition| condition.reason.as_ref()).or(status.reason.as_ref())
        && (is_over || pod.metadata.deletion_timestamp.is_some())
    {
        let message = disruption.and_then(|condition| condition.message.as_ref()).or(status.message.as_ref());
        return Some(format!("its pod was evicted ({reason}): {}", message.map_or("", String::as_str)));
    } else if pod.metadata.deletion_timestamp.is_some() {
        return Some("its pod was deleted".into());
    }
    for container in containers(pod) {
        if let Some(ended) = container.state.as_ref().and_then(|state| state.terminated.as_ref())
            && ended.exit_code != 0
        {
            let said = ended.message.as_ref().or(ended.reason.as_ref()).map_or("", |text| text.trim());
            return Some(format!(
                "its container `{}` has ended with {}: {said}",
                container.name, ended.exit_code
            ));
        }
    }
    // Only the controller of nodes says that a pod is not ready whose containers were last heard to be.
    let is_orphaned = status.phase.as_deref() == Some("Running")
        && unmet(pod, "Ready").is_some()
        && unmet(pod, "ContainersReady").is_none();
    match (is_over, is_orphaned) {
        (true, _) => Some("its pod has ended".into()),
        (_, true) => Some("its node is lost".into()),
        _ => None,
    }
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status
        .iter()
        .flat_map(|status| status.init_container_statuses.iter().chain(&status.container_statuses).flatten())
}

fn unmet<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .iter()
        .flatten()
        .find(|condition| condition.type_ == kind && condition.status != "True")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pod(status: Value) -> Pod {
        serde_json::from_value(json!({ "status": status })).unwrap()
    }

    #[test]
    fn no_status_has_sandcast_wait_for_ever() {
        let unplaced = pod(
            json!({ "conditions": [{ "type": "PodScheduled", "status": "False", "message": "0/1 nodes" }] }),
        );
        assert_eq!(is_running(&unplaced, Duration::ZERO), Ok(false));
        assert_eq!(is_running(&unplaced, UNCONNECTED), Err("no node can take it: 0/1 nodes".into()));
        assert!(is_running(&pod(json!({ "phase": "Pending" })), UNSTARTED * 2).is_err());
    }

    #[test]
    fn a_lost_node_and_an_eviction_are_told_apart() {
        let conditions = |ready: &str| json!([{ "type": "Ready", "status": ready }, { "type": "ContainersReady", "status": "True" }]);
        assert_eq!(end_of(&pod(json!({ "phase": "Running", "conditions": conditions("True") }))), None);
        assert_eq!(
            end_of(&pod(json!({ "phase": "Running", "conditions": conditions("False") }))).unwrap(),
            "its node is lost"
        );
        let evicted = pod(json!({ "phase": "Failed", "reason": "Evicted", "message": "low on memory" }));
        assert_eq!(end_of(&evicted).unwrap(), "its pod was evicted (Evicted): low on memory");
    }
}
