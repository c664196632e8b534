//! Steps and checks: shell that the user wrote, handed to the shell unchanged.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::validate::Rules;
use super::{Kind, Manifest, is_default};
use crate::support::{Code, did_you_mean};

const EXEMPTABLE: [Code; 5] =
    [Code::FloatingNpm, Code::FloatingPip, Code::UncheckedDownload, Code::FloatingGit, Code::FloatingTool];

/// A table with `run`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Step {
    /// The shell command.
    pub run: String,
    /// The kind of entry that the step follows. By default `pip`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub after: Kind,
    /// Who runs it. By default root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub user: Option<String>,
    /// The command that takes `run` as its last argument. By default `["/bin/sh", "-c"]`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shell: Vec<String>,
    /// Codes of `pins` that this step is exempt from, each with the reason.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: BTreeMap<String, String>,
}

/// A shell command, or a table with `run` and `user`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(deny_unknown_fields)]
pub enum Check {
    Plain(String),
    Table {
        /// The shell command.
        run: String,
        /// Who runs it, through `su`. By default root.
        #[serde(default, skip_serializing_if = "is_default")]
        user: Option<String>,
        /// Codes of `pins` that this check is exempt from, each with the reason.
        #[serde(default, skip_serializing_if = "is_default")]
        allow: BTreeMap<String, String>,
    },
}

impl Check {
    /// The check as a step. A check is a step that stands after the tail.
    pub fn as_step(&self) -> Step {
        match self.clone() {
            Self::Plain(run) => Step { run, ..Step::default() },
            Self::Table { run, user, allow } => Step { run, user, allow, ..Step::default() },
        }
    }

    /// The check as a step that root starts. A check for a user goes through `su`, as an agent's commands do: `su`
    /// resets the path, so a tool that root finds can be missing there.
    pub fn as_root(&self) -> Step {
        let step = self.as_step();
        let shell = step.user.iter().flat_map(|user| ["su", user, "-s", "/bin/sh", "-c"]).map(str::to_owned);
        Step { shell: shell.collect(), user: None, ..step }
    }
}

impl Step {
    /// What runs it. `shell` is the image's, which the shell form of `RUN` uses.
    pub fn arguments(&self, shell: &[String]) -> Vec<String> {
        let shell = if self.is_plain() { shell } else { &self.shell };
        let shell = if shell.is_empty() { &["/bin/sh".into(), "-c".into()] } else { shell };
        [shell, std::slice::from_ref(&self.run)].concat()
    }

    /// Whether Docker would pass it on as it is in the shell form.
    pub fn is_plain(&self) -> bool {
        let run = self.run.as_str();
        self.shell.is_empty()
            && !run.contains(char::is_control)
            && !run.contains("<<")
            && !run.starts_with(['[', '-', '#'])
            && !run.ends_with('\\')
            && run.trim() == run
    }
}

pub fn validate(rules: &mut Rules, manifest: &Manifest) {
    rules.each("steps", &manifest.steps, validate_step);
    rules.each("checks", &manifest.checks, |rules, at, check| {
        let step = check.as_step();
        validate_step(rules, at, &step);
        if let Some(user) = &step.user {
            let is_name = !user.contains(':') && user.parse::<u32>().is_err();
            let hint = "a check runs through `su`, which takes a name";
            rules.require(is_name, &format!("{at}/user"), user, "a login name", hint);
        }
    });
}

fn validate_step(rules: &mut Rules, at: &str, step: &Step) {
    rules.require(!step.run.trim().is_empty(), at, &step.run, "a command", "write a shell command");
    rules.text(at, &step.run);
    step.shell.iter().for_each(|word| rules.line(&format!("{at}/shell"), word));
    if let Some(user) = &step.user {
        rules.owner(&format!("{at}/user"), user);
    }
    for (code, reason) in &step.allow {
        let at = format!("{at}/allow/{code}");
        if !Code::parse(code).is_some_and(|code| EXEMPTABLE.contains(&code)) {
            let hint = did_you_mean(code, EXEMPTABLE.map(Code::name));
            let message = format!("`{code}` is not a rule that a command can break");
            rules.report(Code::BadExemption, &at, message, &hint);
        } else if reason.trim().is_empty() {
            let hint = "say why this is safe";
            rules.report(Code::BadExemption, &at, "the exemption gives no reason".into(), hint);
        }
        rules.line(&at, reason);
    }
}
