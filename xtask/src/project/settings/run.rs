//! `[classes.NAME.run]`: the conditions that a class's runs have without any flag.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::host::address::Pattern;
use crate::manifest::kinds::env::is_variable_name;
use crate::manifest::validate::made_of;
use crate::support::{Diagnostic, Node, problem};

/// Each key takes what the flag of `run` takes.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct RunSettings {
    /// A list of `HOST[:PORT]`.
    pub allow: Vec<String>,
    /// A list of `NAME@HOST[:PORT]` or `NAME`.
    pub secrets: Vec<String>,
    /// A list of `NAME=VALUE` or `NAME`, or a table of values.
    env: Variables,
    /// Such as `30m`.
    pub timeout: Option<String>,
    /// A number.
    pub cpus: Option<f64>,
    /// Such as `4g`.
    pub memory: Option<String>,
    /// A number.
    #[schemars(range(min = 1))]
    pub pids: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Variables {
    List(Vec<String>),
    Table(BTreeMap<String, String>),
}

impl Default for Variables {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl RunSettings {
    /// As `--env` takes them.
    pub fn env(&self) -> Vec<String> {
        match &self.env {
            Variables::List(list) => list.clone(),
            Variables::Table(table) => table.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        }
    }

    /// Lists are joined, and a later value replaces an earlier one.
    pub fn then(&self, later: &Self) -> Self {
        Self {
            allow: [&self.allow[..], &later.allow].concat(),
            secrets: [&self.secrets[..], &later.secrets].concat(),
            env: Variables::List([self.env(), later.env()].concat()),
            timeout: later.timeout.clone().or(self.timeout.clone()),
            cpus: later.cpus.or(self.cpus),
            memory: later.memory.clone().or(self.memory.clone()),
            pids: later.pids.or(self.pids),
        }
    }

    /// The keys that are set.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        let lists = [("allow", &self.allow), ("secrets", &self.secrets), ("env", &self.env())]
            .map(|(key, list)| (key, !list.is_empty()));
        let values = [
            ("timeout", self.timeout.is_some()),
            ("cpus", self.cpus.is_some()),
            ("memory", self.memory.is_some()),
            ("pids", self.pids.is_some()),
        ];
        lists.into_iter().chain(values).filter(|(_, is_set)| *is_set).map(|(key, _)| key)
    }

    pub fn validate(&self, class: &str, tree: &Node, problems: &mut Vec<Diagnostic>) {
        let mut check = |key: &str, values: &[String], parse: fn(&str) -> Result<String, &'static str>| {
            for (index, why) in
                values.iter().enumerate().filter_map(|(index, value)| Some((index, parse(value).err()?)))
            {
                // The value is not repeated: it may be a secret that was written in place of its name.
                let problem = problem!(InvalidValue, "this cannot be in `{key}`").hint(why);
                problems.push(problem.at(tree.locate(&format!("classes/{class}/run/{key}/{index}"))));
            }
        };
        check("allow", &self.allow, allow);
        check("secrets", &self.secrets, secret);
        check("env", &self.env(), variable);
        check("timeout", self.timeout.as_slice(), timeout);
        check("cpus", self.cpus.map(|count| count.to_string()).as_slice(), cpus);
        check("memory", self.memory.as_slice(), |text| {
            memory_bytes(text).map(|_| text.into()).ok_or("write a size such as 512m or 4g")
        });
    }
}

pub fn allow(text: &str) -> Result<String, &'static str> {
    Pattern::parse(text).map(|_| text.into())
}

fn secret(text: &str) -> Result<String, &'static str> {
    let (name, host) = text.split_once('@').map_or((text, None), |(name, host)| (name, Some(host)));
    host.map(Pattern::parse).transpose()?;
    is_variable_name(name).then(|| text.into()).ok_or("write NAME@HOST or NAME, with the name of a variable")
}

pub fn variable(text: &str) -> Result<String, &'static str> {
    let is_sound = !text.contains('\0') && text.split('=').next().is_some_and(|name| made_of(name, "_.-"));
    is_sound.then(|| text.into()).ok_or("write NAME=VALUE, or NAME to pass on your own")
}

pub fn timeout(text: &str) -> Result<String, &'static str> {
    humantime::parse_duration(text)
        .ok()
        .filter(|time| !time.is_zero())
        .map(|_| text.into())
        .ok_or("write a time such as 90s or 30m")
}

pub fn cpus(text: &str) -> Result<String, &'static str> {
    text.parse()
        .ok()
        .filter(|count: &f64| (0.01..=1024.0).contains(count))
        .map(|_| text.into())
        .ok_or("write a number such as 2 or 0.5")
}

/// As Docker reads a size.
pub fn memory_bytes(text: &str) -> Option<u64> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit.trim_end_matches('b').trim_end_matches('i'))?;
    Some((number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32)) as u64).filter(|bytes| *bytes > 0)
}
