//! `config`: how a container of the image starts.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;
use super::kinds::Stack;
use super::validate::{Rules, made_of};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Config {
    /// `user` or `user:group`. By default root, whatever the base's user.
    #[serde(skip_serializing_if = "is_default")]
    pub user: Option<String>,
    /// An absolute path. If it is missing, it is made and given to `user`.
    #[serde(skip_serializing_if = "is_default")]
    pub workdir: Option<String>,
    /// The program and its arguments, as a list of strings.
    #[serde(skip_serializing_if = "is_default")]
    pub entrypoint: Option<Vec<String>>,
    /// The default arguments, as a list of strings.
    #[serde(skip_serializing_if = "is_default")]
    pub cmd: Option<Vec<String>>,
    /// Ports, such as `[3000, "53/udp"]`.
    #[serde(skip_serializing_if = "is_default")]
    pub expose: Vec<Port>,
    /// Absolute paths.
    #[serde(skip_serializing_if = "is_default")]
    pub volumes: Vec<String>,
    /// Literal text by name. Names under `sandcast.` are reserved.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
}

impl Config {
    /// Takes a child's settings on top, as a Dockerfile's later instructions would.
    pub(super) fn extend(&mut self, later: Self) {
        self.user = later.user.or(self.user.take());
        self.workdir = later.workdir.or(self.workdir.take());
        // A new entrypoint drops the arguments of the old one.
        self.cmd = if later.entrypoint.is_some() { later.cmd } else { later.cmd.or(self.cmd.take()) };
        self.entrypoint = later.entrypoint.or(self.entrypoint.take());
        self.expose.stack(&later.expose);
        self.volumes.stack(&later.volumes);
        self.labels.extend(later.labels);
    }
}

/// A port number, or a string such as `"53/udp"` or `"8000-8010"`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Port {
    Number(u16),
    Text(String),
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

pub fn validate(rules: &mut Rules, config: &Config) {
    config.user.iter().for_each(|user| rules.owner("config/user", user));
    config.workdir.iter().for_each(|path| rules.folder("config/workdir", path));
    for (key, words) in [("config/entrypoint", &config.entrypoint), ("config/cmd", &config.cmd)] {
        words.iter().for_each(|words| rules.text(key, &words.concat()));
    }
    rules.each("config/volumes", &config.volumes, |rules, at, path| rules.absolute(at, path));
    rules.each("config/expose", &config.expose, |rules, at, port| {
        let text = port.to_string();
        let (range, protocol) = text.split_once('/').unwrap_or((&text, "tcp"));
        let is_port = ["tcp", "udp", "sctp"].contains(&protocol)
            && range
                .splitn(2, '-')
                .all(|number| made_of(number, "") && number.parse::<u16>().is_ok_and(|number| number > 0));
        rules.require(is_port, at, &text, "a port", "write `3000`, `\"53/udp\"` or `\"8000-8010\"`");
    });
    for (name, value) in &config.labels {
        let at = format!("config/labels/{name}");
        let hint = "use letters, digits and `._-/:`";
        rules.require(made_of(name, "._-/:") && !name.starts_with('-'), &at, name, "a label's name", hint);
        let hint = "sandcast writes its own labels";
        rules.require(!name.starts_with("sandcast."), &at, name, "a label that a manifest sets", hint);
        rules.line(&at, value);
    }
}
