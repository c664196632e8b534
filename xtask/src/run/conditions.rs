//! What a container is allowed.

use serde::{Deserialize, Serialize};

const NETWORK: &str = "none";
const MEMORY: &str = "4g";
const PIDS: u32 = 1024;

/// A run from elsewhere leaves what it does not know empty.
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
