//! A spec as options of `docker create`. The commands' user, folder and variables are not among them: the guest
//! sets those, so `docker inspect` shows none of them.

use sandcast_core::support::{Result, usage};
use sandcast_guest::protocol::OWN;
use sandcast_images::engine::Engine;

use crate::backend::Launch;
use crate::sandbox::spec::{Access, Mount, Privileges, Published};

const RUN_LABEL: &str = "sandcast.run";
const STORE_LABEL: &str = "sandcast.store";
/// Docker's client sets these from `proxies` in its config, password and all, unless they are set already.
const PROXY_VARIABLES: [&str; 5] = ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"];

pub fn of(launch: &Launch, engine: &Engine, store: &str) -> Result<Vec<String>> {
    let spec = launch.spec;
    let mut flags = vec![
        format!("--name={}", launch.name),
        format!("--label={RUN_LABEL}={}", launch.run),
        format!("--label={STORE_LABEL}={store}"),
        // The guest is the first process, and root. Nothing else of the image's starts.
        "--init=false".into(),
        "--user=0:0".into(),
        "--no-healthcheck".into(),
        format!("--volume={OWN}"),
        format!("--network={}", spec.network()),
        format!("--memory={}", spec.limits.memory),
        format!("--pids-limit={}", spec.limits.pids),
    ];
    if let Some(cpus) = &spec.limits.cpus {
        flags.push(format!("--cpus={cpus}"));
    }
    if let Some(runtime) = &spec.runtime {
        flags.push(format!("--runtime={runtime}"));
    }
    match spec.privileges() {
        Privileges::None => flags.push("--security-opt=no-new-privileges".into()),
        Privileges::Sudo => {}
        Privileges::All => flags.push("--privileged".into()),
    }
    if let Access::Direct { hosts, .. } = &spec.access {
        flags.extend(hosts.iter().map(|pair| format!("--add-host={pair}")));
    }
    if spec.is_published_by_engine() {
        flags.extend(
            spec.published
                .iter()
                .map(|Published { outside, inside }| format!("--publish={outside}:{inside}")),
        );
    }
    if engine.is_podman() {
        flags.push("--http-proxy=false".into());
    } else {
        for name in PROXY_VARIABLES {
            flags.extend([format!("--env={name}="), format!("--env={}=", name.to_uppercase())]);
        }
    }
    for mount in launch.mounts {
        flags.push(if engine.has_selinux()? { relabelled(mount)? } else { bind(mount) });
    }
    Ok(flags)
}

/// The flag that shares a folder. It is `--mount`, since only that takes any path.
pub fn bind(mount: &Mount) -> String {
    let [source, target] =
        [&mount.source, &mount.target].map(|path| path.to_string_lossy().replace('"', "\"\""));
    let access = if mount.is_read_only { ",readonly" } else { "" };
    format!("--mount=type=bind,\"source={source}\",\"target={target}\"{access}")
}

/// The flag that shares a folder under SELinux. It is `--volume`, since only that can have the folder relabelled.
fn relabelled(mount: &Mount) -> Result<String> {
    let [source, target] = [&mount.source, &mount.target].map(|path| path.to_string_lossy());
    if source.contains(':') {
        let message = format!("under SELinux, {source} cannot be shared: it has a colon");
        return Err(usage(message, "rename it, or leave out `--mount`"));
    }
    Ok(format!("--volume={source}:{target}:{},z", if mount.is_read_only { "ro" } else { "rw" }))
}
