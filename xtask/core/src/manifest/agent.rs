//! The `agent` block: models, MCP servers and tools, for bills of materials and run records.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use super::requirement::{is_commit, is_exact_semver, split_npm};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(deny_unknown_fields)]
pub struct Agent {
    /// Each names one version: `name@version`, or an id with its version or date in it.
    #[serde(skip_serializing_if = "is_default")]
    pub models: Vec<AgentItem>,
    /// Each is `name@version`, with an exact version.
    #[serde(skip_serializing_if = "is_default")]
    pub mcp_servers: Vec<AgentItem>,
    /// What the agent may use: `name@version`, or a bare permission such as `Bash(git:*)`.
    #[serde(skip_serializing_if = "is_default")]
    pub tools: Vec<AgentItem>,
}

/// `name@version`, or a table with `name` and `version`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(deny_unknown_fields)]
pub enum AgentItem {
    Plain(String),
    Table {
        /// What its maker calls it.
        name: String,
        /// An exact version, a date, a commit or a digest.
        #[serde(default, skip_serializing_if = "is_default")]
        version: Option<String>,
    },
}

impl Agent {
    /// The three lists, each with its key.
    pub fn lists(&self) -> [(&'static str, &[AgentItem]); 3] {
        [("models", &self.models), ("mcpServers", &self.mcp_servers), ("tools", &self.tools)]
    }
}

impl AgentItem {
    /// The item's name, and its version if it has one.
    pub fn parts(&self) -> (&str, Option<&str>) {
        match self {
            Self::Table { name, version: Some(version) } => (name, Some(version)),
            Self::Plain(text) | Self::Table { name: text, .. } => match text.split_once("==") {
                _ if text.contains('(') => (text, None),
                Some((name, version)) => (name, Some(version)),
                None => split_npm(text),
            },
        }
    }

    /// Whether the item, standing in the list called `list`, names exactly one thing.
    pub fn is_pinned(&self, list: &str) -> bool {
        let names_one_release = |text: &str| {
            text.contains(|c: char| c.is_ascii_digit())
                && !text.contains(['^', '~', '*', '<', '>', '|', ' '])
                && !text.ends_with(".x")
                && !text.contains("latest")
        };
        match (list, self.parts()) {
            ("models", (name, version)) => names_one_release(version.unwrap_or(name)),
            ("tools", (name, None)) => !name.is_empty(),
            (_, (_, None)) => false,
            (_, (_, Some(version))) => {
                // To npm, `1.2` is a range.
                let is_partial = version.len() < 8 && version.matches('.').count() < 2;
                is_exact_semver(version) || is_commit(version) || (names_one_release(version) && !is_partial)
            }
        }
    }
}

impl std::fmt::Display for AgentItem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (name, version) = self.parts();
        f.write_str(name)?;
        version.iter().try_for_each(|version| write!(f, "@{version}"))
    }
}
