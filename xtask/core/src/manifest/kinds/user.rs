//! `users`: accounts, each with a home and a group of its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Claim, Definition, claims};
use crate::manifest::instructions::Rendering;
use crate::manifest::validate::{Rules, is_account};
use crate::manifest::{Kind, is_default};
use crate::support::quote;

/// A table with `name`, and usually `uid`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct User {
    /// The login name, which is also the name of the user's own group.
    pub name: String,
    /// The user's id, as a number. By default, the next free one.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 1))]
    pub uid: Option<u32>,
    /// The id of the user's own group. By default, the same as `uid` if that is free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gid: Option<u32>,
    /// By default `/bin/bash`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shell: Option<String>,
    /// By default `/home/<name>`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub home: Option<String>,
    /// Further groups, made if they are missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: Vec<String>,
}

impl User {
    /// The user's home folder.
    pub fn home(&self) -> String {
        self.home.clone().unwrap_or_else(|| format!("/home/{}", self.name))
    }
}

pub const KIND: Definition = Definition {
    noun: Some("user"),
    validate: |rules, manifest| rules.each("users", &manifest.users, validate),
    claims: |class| {
        claims(&class.manifest.users, |user| {
            [Claim::named("the user", &user.name)]
                .into_iter()
                .chain(user.uid.map(|uid| Claim::Name(format!("uid {uid}"))))
        })
    },
    install: |out, Rendering { manifest, .. }| {
        // An overlay or a child must leave the accounts below it alone.
        let commands = |user: &User| {
            user.uid
                .filter(|_| manifest.storey().is_none())
                .and_then(vacate)
                .into_iter()
                .chain(add_user(user))
                .collect()
        };
        out.run_entries(Kind::Users.numbered(&manifest.users).map(|(entry, user)| (entry, commands(user))))
    },
    related: &["user", "group", "/etc/skel", "/etc/passwd", "apt"],
    ..Definition::PLAIN
};

fn validate(rules: &mut Rules, at: &str, user: &User) {
    for name in std::iter::once(&user.name).chain(&user.groups) {
        let is_name = is_account(name) && !name.starts_with(|c: char| c.is_ascii_digit());
        rules.require(is_name, at, name, "a user or group name", "use up to 32 letters, digits, `-` and `_`");
    }
    rules.require(user.name != "root", at, &user.name, "a new user", "every base has root already");
    user.shell.iter().chain(&user.home).for_each(|path| rules.absolute(at, path));
}

fn add_user(user: &User) -> Vec<String> {
    let is_own = |group: &&String| **group == user.name;
    let others = user.groups.iter().filter(|group| !is_own(group) || user.gid.is_none());
    let mut commands: Vec<String> = others.map(|group| format!("groupadd --force {group}")).collect();
    // useradd fails if the group that it would make is there already.
    let has_group = user.gid.is_some() || user.groups.iter().any(|group| is_own(&group));
    commands.extend(user.gid.map(|gid| format!("groupadd --non-unique --gid {gid} {}", user.name)));
    // Without --no-log-init, a high uid makes a sparse log that fills gigabytes of a layer.
    let options = [
        Some(format!(
            "--create-home --no-log-init --shell {}",
            quote::shell(user.shell.as_deref().unwrap_or("/bin/bash"))
        )),
        user.uid.map(|uid| format!("--uid {uid}")),
        has_group.then(|| format!("--gid {}", user.name)),
        user.home.as_deref().map(|home| format!("--home-dir {}", quote::shell(home))),
        (!user.groups.is_empty()).then(|| format!("--groups {}", user.groups.join(","))),
    ];
    let options: Vec<String> = options.into_iter().flatten().collect();
    commands.push(format!("useradd {} {}", options.join(" "), user.name));
    commands
}

/// The Node and Ubuntu images have an account with uid 1000. It gets the next free one; a system's account is left to fail.
fn vacate(uid: u32) -> Option<String> {
    let next = "$(awk -F: '$3 < 60000 && $3 > last { last = $3 } END { print last + 1 }' /etc/passwd)";
    let command = format!(
        "if holder=$(id -nu {uid} 2> /dev/null); then \\\n      usermod --uid {next} \"$holder\"; \\\n    fi"
    );
    (1000..60000).contains(&uid).then_some(command)
}
