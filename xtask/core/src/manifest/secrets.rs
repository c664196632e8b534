//! `buildSecrets`: what installs and steps may read while they run, and no image keeps.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::downloads::CURL;
use super::kinds::env::is_variable_name;
use super::validate::{Rules, made_of};
use super::{Class, Instruction, Manifest, is_default};
use crate::oci::is_loopback;
use crate::support::document::Data;
use crate::support::{Location, Node, Verdict, problem, quote};

/// A user's name in a URL that is at least this long is taken for a token.
const TOKEN_LENGTH: usize = 20;

/// A table with `name`, and `path` or `env`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct BuildSecret {
    /// What `--build-secret` calls it.
    pub name: String,
    /// The file that holds it, such as `/etc/pip.conf`. By default `/run/secrets/<name>`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// A variable that holds it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub env: Option<String>,
}

impl BuildSecret {
    /// Where the secret is mounted during a build.
    pub fn path(&self) -> String {
        self.path.clone().unwrap_or_else(|| format!("/run/secrets/{}", self.name))
    }
}

pub(super) fn validate(rules: &mut Rules, manifest: &Manifest) {
    let mut seen = HashSet::new();
    for (index, secret) in manifest.build_secrets.iter().enumerate() {
        let at = format!("buildSecrets/{index}");
        rules.name(&format!("{at}/name"), &secret.name);
        if let Some(path) = &secret.path {
            rules.absolute(&format!("{at}/path"), path);
            rules.require(
                made_of(path, "/._+-@"),
                &at,
                path,
                "a path for a secret",
                "use letters, digits and `/._+-@`",
            );
        }
        if let Some(name) = &secret.env {
            rules.require(
                is_variable_name(name),
                &at,
                name,
                "a variable's name",
                "use letters, digits and `_`",
            );
        }
        let is_only = seen.insert(secret.name.clone()) && seen.insert(secret.path());
        rules.require(is_only, &at, &secret.name, "the only secret of its name and path", "keep one");
    }
}

/// Mounts the secrets in every `RUN` among these instructions. Unless they `are_required`, a build goes on without
/// them.
pub fn mount(instructions: &mut [Instruction], secrets: &[BuildSecret], are_required: bool) {
    // Every user may read them, since a step may run as any.
    let flag = |secret: &BuildSecret| {
        format!(
            "--mount=type=secret,id={},target={},mode=0444,required={are_required} \\\n    ",
            secret.name,
            secret.path()
        )
    };
    // A mount's own `env` option is newer than the builder of Docker 20.10.
    let export = |secret: &BuildSecret| {
        Some(format!("export {}=\"$(cat {} 2> /dev/null)\"; ", secret.env.as_ref()?, secret.path()))
    };
    let flags: String = secrets.iter().map(flag).collect();
    let exports: String = secrets.iter().filter_map(export).collect();
    for instruction in instructions.iter_mut().filter(|_| !secrets.is_empty()) {
        let Some(command) = instruction.text.strip_prefix("RUN ") else { continue };
        let command = match serde_json::from_str::<Vec<String>>(command) {
            Ok(_) if exports.is_empty() => command.to_owned(),
            Ok(words) => {
                let shell = ["/bin/sh".into(), "-c".into(), format!("{exports}exec \"$@\""), "sh".into()];
                quote::exec(&[&shell[..], &words].concat())
            }
            Err(_) => format!("{exports}{}", command.replace(CURL, &format!("{CURL} --netrc-optional"))),
        };
        instruction.text = format!("RUN {flags}{command}");
    }
}

/// A finding for each password in a URL, wherever the manifest has one. For a loopback host it is a note.
pub fn in_manifest(class: &Class) -> Verdict {
    let mut verdict = Verdict::default();
    let mut waiting: Vec<&Node> = vec![&class.tree];
    while let Some(node) = waiting.pop() {
        match &node.data {
            Data::Table(table) => waiting.extend(table.values().rev().map(|(_, value)| value)),
            Data::List(items) => waiting.extend(items.iter().rev()),
            Data::Scalar(_) => {}
        }
        for (_, host) in logins(node.as_str().unwrap_or_default()) {
            // With no excerpt, which would repeat it.
            let at = Location { excerpt: None, ..node.span.locate() };
            let problem = problem!(
                SecretInManifest,
                "a URL has a password for {host}, which the Dockerfile and the image would publish"
            );
            let list = if is_loopback(host) { &mut verdict.notes } else { &mut verdict.findings };
            list.push(
                problem
                    .at(at)
                    .hint("change the password, and give the new one to builds with `buildSecrets`"),
            );
        }
    }
    verdict
}

/// The password or token of each URL in a text that has one, with its host. A variable or a placeholder is none.
pub fn logins(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(|c: char| c.is_whitespace() || "/\"'".contains(c)).next()?;
        let (login, host) = authority.rsplit_once('@')?;
        let token = if login.len() >= TOKEN_LENGTH { login } else { "" };
        let password =
            login.split_once(':').map(|(_, password)| password).filter(|password| !password.is_empty());
        let password = password.unwrap_or(token);
        let is_literal =
            !password.is_empty() && !password.starts_with(['$', '{', '`', '<']) && password != "%s";
        if is_literal { Some((password, host)) } else { None }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_password_or_a_token_is_a_login_and_a_variable_is_not() {
        let text = "a https://me:p@ss@a.test/x ssh://git@b.test 'https://ghp_0123456789012345678@c.test' https://me:${KEY}@d.test https://e.test/a:b@c";
        assert_eq!(
            Vec::from_iter(super::logins(text)),
            [("p@ss", "a.test"), ("ghp_0123456789012345678", "c.test")]
        );
    }
}
