//! `floating-npm` and `floating-pip`: global installs without an exact version.

use super::{Certainty, Observation};
use crate::dockerfile::parse::arguments::is_among;
use crate::dockerfile::parse::calls::Call;
use crate::dockerfile::parse::install::{self, Ecosystem};
use crate::dockerfile::parse::{Value, Variables, Word};
use crate::manifest::Requirement;
use crate::support::Code;

pub fn observe(call: &Call, variables: &Variables) -> Vec<Observation> {
    let Some(install) = install::recognize(&call.command.words, npm_is_global(call, variables)) else {
        return Vec::new();
    };
    if install.arguments.has("--dry-run --no-index --offline") {
        return Vec::new();
    }
    let (rule, separator, parse): (_, _, fn(&str) -> Requirement) = match install.ecosystem {
        Ecosystem::Npm => (Code::FloatingNpm, "@X.Y.Z", |spec| Requirement::npm(spec)),
        Ecosystem::Pip => (Code::FloatingPip, "==VERSION", |spec| Requirement::pip(spec)),
    };
    let update = install.arguments.operands.iter().find(|word| is_among(&word.text, "update up upgrade"));
    if let (Some(verb), []) = (update, &install.specs[..]) {
        let message = "this moves every global package to its newest version".to_owned();
        let hint = "install each at an exact version";
        return vec![Observation::new(rule, Certainty::Finding, verb.span(), message, hint)];
    }
    let is_constrained =
        install.ecosystem == Ecosystem::Pip && install.arguments.has("-c --constraint --constraints");
    let observations = install.specs.iter().filter(|spec| !spec.text.is_empty()).filter_map(|spec| {
        let text = &spec.text;
        let (certainty, message, hint) = match parse(text) {
            Requirement::Local if !spec.is_partial || text.starts_with(['.', '/']) => return None,
            // An argument that is empty by default is usually tested before it is used.
            _ if spec.is_partial || text.ends_with(['@', '=']) => {
                return Some(Observation::unknown(rule, spec));
            }
            Requirement::Floating { .. } if is_constrained => (
                Certainty::Unknown,
                format!("`{text}` is pinned only if the constraints file pins it"),
                "make sure that it does".to_owned(),
            ),
            Requirement::Floating { name } => (
                Certainty::Finding,
                format!("`{text}` has no exact version"),
                format!("write `{name}{separator}`"),
            ),
            Requirement::Remote { pinned: false } => {
                let hint = "name a commit of the repository, or download the archive and check its sha256";
                (Certainty::Finding, format!("`{text}` can change under the same name"), hint.to_owned())
            }
            _ => return None,
        };
        Some(Observation::new(rule, certainty, spec.span(), message, &hint))
    });
    observations.collect()
}

/// Whether a variable makes this call of npm a global install. npm takes any of its settings from the environment.
fn npm_is_global(call: &Call, variables: &Variables) -> bool {
    [("npm_config_global", "true"), ("npm_config_location", "global")].iter().any(|(name, value)| {
        let mut own = call.command.assignments.iter().filter_map(Word::assignment);
        let inherited = [name.to_string(), name.to_uppercase()].map(|name| variables.get(&name));
        own.any(|(set, to)| set.eq_ignore_ascii_case(name) && to.text == *value)
            || inherited.contains(&Some(&Value::Known(value.to_string())))
    })
}
