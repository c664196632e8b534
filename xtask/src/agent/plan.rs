//! The one plan that a user agrees to before an agent starts: its image, its set-up, its hosts and its key.
//!
//! Much of it comes from the repository, which is not trusted. So nothing is built or run before the user has agreed.

use std::io::{self, IsTerminal};
use std::path::Path;

use sandcast_core::host::{Home, files, terminal};
use sandcast_core::oci::sha256_hex;
use sandcast_core::project::settings::run::RunSettings;
use sandcast_core::support::{Result, json, printable, problem, quote};
use serde_json::Value;

use crate::sandbox::Conditions;

/// The manifest's keys that bring no program, and that a plan does not list.
const UNLISTED: [&str; 8] = ["from", "agent", "compression", "config", "env", "files", "formats", "users"];

pub struct Plan {
    lines: Vec<(&'static str, String)>,
    /// Changes with anything that the user has agreed to, also with what the lines leave out.
    digest: String,
}

/// How the user's answer is to be had.
#[derive(Clone, Copy, PartialEq)]
pub enum Consent {
    Ask,
    Given,
}

impl Plan {
    /// Lays out the plan that the user must agree to. `conditions` are the sandbox's whole ones, and `command` is the
    /// agent's with no prompt in it.
    pub fn new(
        repository: &Path,
        manifest: &Value,
        settings: &RunSettings,
        conditions: &Conditions,
        command: &[String],
    ) -> Self {
        let mut lines = vec![("Image", manifest["from"].as_str().unwrap_or_default().to_owned())];
        for (kind, entries) in manifest.as_object().into_iter().flatten() {
            if let Some(entries) = entries.as_array()
                && !entries.is_empty()
                && !UNLISTED.contains(&kind.as_str())
            {
                lines.push((
                    "",
                    format!("{kind}: {}", Vec::from_iter(entries.iter().map(entry_name)).join(", ")),
                ));
            }
        }
        if let Some(setup) = &settings.setup {
            let hosts = settings.setup_allow.as_ref().unwrap_or(&conditions.allow);
            lines.push(("Set-up", format!("runs with no key, and may reach {}", hosts_in_words(hosts))));
            lines.extend(setup.lines().map(|line| ("", line.to_owned())));
        }
        for service in &conditions.services {
            lines.push(("Service", format!("{}: {}", service.name, service.run)));
        }
        let bound = conditions.secret.iter().filter_map(|secret| Some(secret.split_once('@')?.1.to_owned()));
        lines.push(("Hosts", hosts_in_words(&Vec::from_iter(bound.chain(conditions.allow.clone())))));
        for secret in &conditions.secret {
            lines.push(match secret.split_once('@') {
                Some((name, host)) => {
                    ("Key", format!("{name}, hidden from the agent, and sent only to {host}"))
                }
                None => ("Key", format!("{secret}, which the agent can read")),
            });
        }
        let others = Conditions { allow: Vec::new(), deny: Vec::new(), ..conditions.clone() }
            .flags_beyond(&Conditions::defaults());
        if !others.is_empty() {
            lines.push(("With", others.join(" ")));
        }
        let all = (repository.to_string_lossy(), manifest, &lines, conditions, quote::words(command));
        Self { digest: sha256_hex(json::compact(&all)), lines }
    }

    /// Shows the plan and asks, unless the user has agreed to this very plan before.
    pub fn approve(&self, home: &Home, consent: Consent) -> Result<()> {
        let mark = home.state(&format!("approved/{}", self.digest))?;
        if fs_err::exists(&mark)? {
            return Ok(());
        }
        for (label, text) in &self.lines {
            terminal::progress(label, printable(&text.replace('\n', " ")));
        }
        if consent == Consent::Ask {
            if !io::stdin().is_terminal() {
                let problem =
                    problem!(NotApproved, "this plan needs your yes, and there is no terminal to ask at");
                return Err(problem.hint("read it, and add `--yes`").invalid());
            } else if !terminal::agrees("Go ahead?")? {
                let problem = problem!(NotApproved, "nothing was built or started");
                return Err(problem.hint("`--write` puts the plan into files that you can change").refused());
            }
        }
        files::write(&mark, "")
    }
}

fn entry_name(entry: &Value) -> String {
    let name = ["package", "run", "url", "image", "source"].iter().find_map(|key| entry[key].as_str());
    entry.as_str().or(name).map_or_else(|| json::compact(entry), str::to_owned)
}

fn hosts_in_words(hosts: &[String]) -> String {
    let words: Vec<&str> =
        hosts.iter().map(|host| if host == "*" { "any public host" } else { host }).collect();
    if words.is_empty() { "no host".to_owned() } else { words.join(", ") }
}
