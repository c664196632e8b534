//! `env`: variables, set before anything is installed.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Definition, Stack};
use crate::manifest::instructions::{Rendering, pairs, run};
use crate::manifest::validate::{Rules, made_of};
use crate::manifest::{Rendered, is_default};
use crate::support::{Code, quote};

/// Literal text, or a table with `prepend` or `append` to extend a `:` list.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(deny_unknown_fields)]
pub enum EnvValue {
    Literal(String),
    Extend {
        /// Goes before the value that the base has.
        #[serde(default, skip_serializing_if = "is_default")]
        prepend: Option<String>,
        /// Goes after the value that the base has.
        #[serde(default, skip_serializing_if = "is_default")]
        append: Option<String>,
    },
}

impl EnvValue {
    /// The value once `later` has been set on top of it.
    pub fn then(self, later: Self) -> Self {
        let Self::Extend { prepend: first, append: last } = later else { return later };
        let joined = |parts: &[Option<String>]| {
            parts.iter().flatten().cloned().reduce(|list, part| format!("{list}:{part}"))
        };
        match self {
            Self::Literal(text) => Self::Literal(joined(&[first, Some(text), last]).unwrap_or_default()),
            Self::Extend { prepend, append } => {
                Self::Extend { prepend: joined(&[first, prepend]), append: joined(&[append, last]) }
            }
        }
    }
}

impl Stack for BTreeMap<String, EnvValue> {
    fn stack(&mut self, more: &Self) {
        for (name, later) in more.clone() {
            let value = self.remove(&name).into_iter().fold(later, |later, earlier| earlier.then(later));
            self.insert(name, value);
        }
    }
}

pub const KIND: Definition = Definition {
    validate: |rules, manifest| {
        manifest.env.iter().for_each(|(name, value)| validate(rules, &format!("env/{name}"), name, value))
    },
    install,
    ..Definition::PLAIN
};

fn validate(rules: &mut Rules, at: &str, name: &str, value: &EnvValue) {
    rules.require(
        is_variable_name(name),
        at,
        name,
        "a variable's name",
        "use letters, digits and `_`, with no digit first",
    );
    match value {
        EnvValue::Literal(text) => rules.line(at, text),
        EnvValue::Extend { prepend: None, append: None } => {
            let hint = "give `prepend` or `append`";
            rules.report(Code::MissingKey, at, format!("`{name}` extends nothing"), hint);
        }
        EnvValue::Extend { prepend, append } => {
            prepend.iter().chain(append).for_each(|text| rules.line(at, text))
        }
    }
}

/// Whether a shell would take this as a variable's name.
pub fn is_variable_name(name: &str) -> bool {
    made_of(name, "_") && !name.starts_with(|c: char| c.is_ascii_digit())
}

fn install(out: &mut Rendered, Rendering { manifest, .. }: &Rendering) {
    if manifest.env.is_empty() {
        return;
    }
    let values = manifest.env.iter().map(|(name, value)| match value {
        EnvValue::Literal(text) => (name, quote::value(text)),
        // The colon goes only with a value: an empty part of a search path means "here".
        EnvValue::Extend { prepend, append } => {
            let escaped = |part: &Option<String>| part.as_deref().map(quote::within_quotes);
            let value = match (escaped(prepend), escaped(append)) {
                (Some(first), Some(last)) => format!("{first}${{{name}:+:${name}}}:{last}"),
                (Some(first), None) => format!("{first}${{{name}:+:${name}}}"),
                (None, last) => format!("${{{name}:+${name}:}}{}", last.unwrap_or_default()),
            };
            (name, format!("\"{value}\""))
        }
    });
    out.paragraph(pairs("ENV", values)).blame_key("env");
    if manifest.env.contains_key("PATH") {
        keep_path(out, "env/PATH");
    }
}

/// Has `su` and login shells keep the path that an `ENV PATH` has set. That came of the manifest's `key`.
pub fn keep_path(out: &mut Rendered, key: &'static str) {
    out.paragraph(run(&[
        "mkdir -p /etc/profile.d",
        "export -p | grep '^export PATH=' > /etc/profile.d/sandcast-path.sh",
        "touch /etc/environment",
        "sed -i '/^PATH=/d' /etc/environment",
        r#"printf 'PATH="%s"\n' "$PATH" >> /etc/environment"#,
    ]))
    .comment("su and login shells reset PATH from these files.")
    .blame_key(key);
}

/// Variables that the kind `key` needs, also in a login shell. Their values are sandcast's own.
pub fn export(out: &mut Rendered, key: &'static str, variables: &[(&str, String)]) {
    if !variables.is_empty() {
        let names = Vec::from_iter(variables.iter().map(|(name, _)| *name)).join("|");
        out.paragraph(pairs("ENV", variables.iter().cloned())).blame_key(key);
        out.line(run(&[
            "mkdir -p /etc/profile.d",
            &format!("export -p | grep -E '^export ({names})=' > /etc/profile.d/sandcast-{key}.sh"),
        ]))
        .blame_key(key);
    }
}
