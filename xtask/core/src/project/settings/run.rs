//! `[classes.NAME.run]`: the conditions that a class's runs have without any flag.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::host::address::Pattern;
use crate::manifest::kinds::env::is_variable_name;
use crate::manifest::validate::made_of;
use crate::support::{Diagnostic, Node, problem, units};

/// Docker refuses a lower limit.
const LEAST_MEMORY: u64 = 6 << 20;

/// Each key takes what the flag of `run` takes.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct RunSettings {
    /// A list of `HOST[:PORT]`. `*` is any public host.
    pub allow: Vec<String>,
    /// A list of `HOST[:PORT]` that stay closed whatever is allowed, and get no hint.
    pub deny: Vec<String>,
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
    /// A line of shell that runs once for each image and set of lock files, with no secret. Runs start from its result.
    pub setup: Option<String>,
    /// A list of `HOST[:PORT]` that the set-up may reach, in place of `allow`.
    pub setup_allow: Option<Vec<String>>,
    /// Such as `30m`. An older set-up is made again.
    pub max_age: Option<String>,
    /// A list of tables with `name`, `run` and `ready`. They start before the command.
    pub services: Vec<ServiceSettings>,
}

/// A program that runs beside a sandbox's commands, such as a database.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct ServiceSettings {
    /// What messages call it.
    pub name: String,
    /// A line of shell that starts it.
    pub run: String,
    /// A line of shell that succeeds once it is ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    /// The variables, in the form that `--env` takes.
    pub fn env(&self) -> Vec<String> {
        match &self.env {
            Variables::List(list) => list.clone(),
            Variables::Table(table) => table.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        }
    }

    /// Lists are joined, and a later value replaces an earlier one.
    pub fn then(&self, later: &Self) -> Self {
        let mut services = self.services.clone();
        services.retain(|own| later.services.iter().all(|other| other.name != own.name));
        services.extend(later.services.clone());
        Self {
            services,
            setup: later.setup.clone().or(self.setup.clone()),
            setup_allow: later.setup_allow.clone().or(self.setup_allow.clone()),
            max_age: later.max_age.clone().or(self.max_age.clone()),
            deny: [&self.deny[..], &later.deny].concat(),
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
        let lists =
            [("allow", &self.allow), ("deny", &self.deny), ("secrets", &self.secrets), ("env", &self.env())]
                .map(|(key, list)| (key, !list.is_empty()));
        let values = [
            ("timeout", self.timeout.is_some()),
            ("cpus", self.cpus.is_some()),
            ("memory", self.memory.is_some()),
            ("pids", self.pids.is_some()),
            ("setup", self.setup.is_some()),
            ("services", !self.services.is_empty()),
        ];
        lists.into_iter().chain(values).filter(|(_, is_set)| *is_set).map(|(key, _)| key)
    }

    /// Adds a problem for each value that its flag would not take.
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
        check("memory", self.memory.as_slice(), memory);
        check("deny", &self.deny, deny);
        check("setup", self.setup.as_slice(), script);
        check("setupAllow", self.setup_allow.as_deref().unwrap_or_default(), allow);
        check("maxAge", self.max_age.as_slice(), |text| units::parse_duration(text).map(|_| text.into()));
        for (index, service) in self.services.iter().enumerate() {
            let at = |key: &str| tree.locate(&format!("classes/{class}/run/services/{index}/{key}"));
            let is_repeated = self.services[..index].iter().any(|earlier| earlier.name == service.name);
            if is_repeated || !made_of(&service.name, "_.-") {
                let problem = problem!(InvalidValue, "{:?} cannot be this service's name", service.name);
                problems.push(problem.at(at("name")).hint("give each its own, of letters, digits and `-`"));
            }
            for (key, line) in [("run", Some(&service.run)), ("ready", service.ready.as_ref())] {
                if let Some(Err(hint)) = line.map(|line| script(line)) {
                    problems.push(problem!(InvalidValue, "this cannot be in `{key}`").at(at(key)).hint(hint));
                }
            }
        }
    }
}

/// Checks a value of `--allow`. The error is a hint, as for the checks below.
pub fn allow(text: &str) -> Result<String, &'static str> {
    Pattern::parse_or_any(text).map(|_| text.into())
}

/// Checks a value of `--deny`.
pub fn deny(text: &str) -> Result<String, &'static str> {
    Pattern::parse(text).map(|_| text.into())
}

fn script(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() || text.contains('\0') {
        return Err("write a line of shell");
    }
    Ok(text.into())
}

fn secret(text: &str) -> Result<String, &'static str> {
    let (name, host) = text.split_once('@').map_or((text, None), |(name, host)| (name, Some(host)));
    host.map(Pattern::parse).transpose()?;
    is_variable_name(name).then(|| text.into()).ok_or("write NAME@HOST or NAME, with the name of a variable")
}

/// Checks a value of `--env`.
pub fn variable(text: &str) -> Result<String, &'static str> {
    let is_sound = !text.contains('\0') && text.split('=').next().is_some_and(|name| made_of(name, "_.-"));
    is_sound.then(|| text.into()).ok_or("write NAME=VALUE, or NAME to pass on your own")
}

/// Checks a value of `--timeout`.
pub fn timeout(text: &str) -> Result<String, &'static str> {
    if units::parse_duration(text)?.is_zero() {
        return Err("write a time such as 90s or 30m");
    }
    Ok(text.into())
}

fn memory(text: &str) -> Result<String, &'static str> {
    match memory_bytes(text) {
        Some(LEAST_MEMORY..) => Ok(text.into()),
        Some(_) => Err("an engine needs at least 6m, and a number with no unit is bytes"),
        None => Err("write a size such as 512m or 4g"),
    }
}

/// Checks a value of `--cpus`.
pub fn cpus(text: &str) -> Result<String, &'static str> {
    text.parse()
        .ok()
        .filter(|count: &f64| (0.01..=1024.0).contains(count))
        .map(|_| text.into())
        .ok_or("write a number such as 2 or 0.5")
}

/// Reads a size such as `4g` as Docker does.
pub fn memory_bytes(text: &str) -> Option<u64> {
    let text = text.to_lowercase();
    let (number, unit) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit.trim_end_matches('b').trim_end_matches('i'))?;
    Some((number.trim().parse::<f64>().ok()? * 1024f64.powi(power as i32)) as u64).filter(|bytes| *bytes > 0)
}
