//! The variables that a `RUN` saw, as words of shell that give its step the same values.

use std::collections::{BTreeMap, HashSet};

use sandcast_core::dockerfile::parse::{Instruction, Value};
use sandcast_core::support::quote;

use super::Importer;

/// Build arguments that act on programs without being named in the command.
const AMBIENT: [&str; 6] = ["DEBIAN_", "DEBCONF_", "PIP_", "NPM_", "TZ", "HOME"];
/// These of pip's settings change neither what is installed nor where.
const IDLE: [&str; 5] = ["PIP_BREAK", "PIP_DEFAULT_TIMEOUT", "PIP_DISABLE", "PIP_NO_CACHE", "PIP_ROOT_USER"];

impl Importer<'_> {
    pub(super) fn variables_seen_by(&mut self, run: &Instruction, text: &str) -> BTreeMap<String, String> {
        let variables = &self.scope.variables;
        let named = names_in(text);
        let is_used = |name: &str| {
            // A variable that the Dockerfile never names is there for a program to read.
            named.contains(name)
                || !self.named.contains(name)
                || AMBIENT.iter().any(|prefix| name.to_uppercase().starts_with(prefix))
        };
        let affordable = variables.values.iter().take_while(|(name, _)| variables.afford(name.len()));
        let mut seen = BTreeMap::new();
        let mut lost = Vec::new();
        for (name, value) in affordable.filter(|(name, _)| is_used(name)) {
            let word = match value {
                Value::Known(text) => Some(quote::shell(text)),
                Value::Unset if platform_word(name).is_some() => platform_word(name).map(str::to_owned),
                Value::Unset => continue,
                _ if self.draft.manifest.env.contains_key(name) => continue,
                Value::Partial(text) => self.completed(text),
                _ => None,
            };
            match word.filter(|word| variables.afford(word.len())) {
                Some(word) => drop(seen.insert(name.clone(), word)),
                None if named.contains(name) => lost.push(name.clone()),
                None => {}
            }
        }
        lost.sort();
        for name in lost {
            let hint = "set it in the step";
            self.gap(run, format!("the value of the argument `{name}` cannot be worked out"), hint);
        }
        seen
    }

    /// Whether pip and npm see a build argument or a shell that their entries would not have.
    pub(super) fn has_own_way_to_install(&self) -> bool {
        let is_argument = |name: &String| !self.draft.manifest.env.contains_key(name);
        let mut set = self.scope.variables.values.iter().filter(|(_, value)| **value != Value::Unset);
        let is_plain = |word: &String| {
            ["env", "sh", "bash", "dash", "pipefail", "errexit", "nounset"]
                .contains(&word.rsplit('/').next().unwrap_or(word))
                || (word.starts_with('-') && !word.contains(['l', 'i']))
        };
        !self.draft.shell.iter().all(is_plain)
            || set.any(|(name, _)| steers_installs(name) && is_argument(name))
    }

    /// A value with each `${NAME}` left to the build. `None` if one stands for an edit such as `${V%.*}`.
    fn completed(&self, partial: &str) -> Option<String> {
        let quoted = |text: &str| if text.is_empty() { String::new() } else { quote::shell(text) };
        let mut pieces = partial.split("${");
        let mut word = quoted(pieces.next()?);
        for piece in pieces {
            let (name, rest) = piece.split_once('}').filter(|(name, _)| name.chars().all(is_name))?;
            word += &match self.scope.variables.get(name) {
                Some(Value::Unset) => platform_word(name).unwrap_or("''").to_owned(),
                Some(Value::Known(_)) => return None,
                Some(_) if !self.draft.manifest.env.contains_key(name) => return None,
                _ => format!("\"${{{name}}}\""),
            };
            word += &quoted(rest);
        }
        Some(word)
    }
}

/// Whether a variable decides which pip or npm runs, where it installs, or what from.
pub fn steers_installs(name: &str) -> bool {
    let name = name.to_uppercase();
    let is_setting = name.starts_with("NPM_CONFIG_") || (name.starts_with("PIP_") && name != "PIP_VERSION");
    ["PATH", "VIRTUAL_ENV", "PYTHONHOME"].contains(&name.as_str())
        || (is_setting && !IDLE.iter().any(|prefix| name.starts_with(prefix)))
}

/// What the shell can put for an argument that the builder sets by itself.
pub fn platform_word(name: &str) -> Option<&'static str> {
    match name.strip_prefix("TARGET").or(name.strip_prefix("BUILD"))? {
        "ARCH" => Some("$(dpkg --print-architecture)"),
        "PLATFORM" => Some("linux/$(dpkg --print-architecture)"),
        "OS" => Some("linux"),
        _ => None,
    }
}

/// The variables that a text reads.
pub fn names_in(text: &str) -> HashSet<String> {
    let name = |rest: &str| rest.trim_start_matches('{').chars().take_while(|c| is_name(*c)).collect();
    text.split('$').skip(1).map(name).collect()
}

fn is_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
