//! The kinds of entry in a manifest.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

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

/// A table with `name`, `keyring`, `sha256` and `source`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct AptSource {
    /// Names the source's files under `/etc/apt`.
    pub name: String,
    /// The signing key: a URL, or a file in the build context.
    pub keyring: String,
    /// The SHA-256 of the keyring's bytes as served; `sandcast add CLASS apt-source` records it.
    pub sha256: String,
    /// One line, such as `deb https://example.com/apt stable main`, without `signed-by`.
    pub source: String,
}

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

/// A table with `image`, `source` and `path`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct CopiedPath {
    /// The image to copy from, pinned like `from`.
    pub image: String,
    /// An absolute path in that image.
    pub source: String,
    /// The absolute path that it gets here.
    pub path: String,
    /// By default, the manifest's platform.
    #[serde(default, skip_serializing_if = "is_default")]
    pub platform: Option<String>,
}

/// A table with `path`, and one of `source`, `text` and `link`. With none, an empty folder.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct File {
    /// A file or folder, relative to `deploy/<class>/` or to the overlay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// The absolute path in the image. Parent folders are made.
    pub path: String,
    /// The whole content of the file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub text: Option<String>,
    /// What a symbolic link at `path` points to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub link: Option<String>,
    /// Octal digits in a string, such as `"0755"`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Option<String>,
    /// `user` or `user:group`. By default root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<String>,
}

/// `name@version`, or a table with `package` and `scripts`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(deny_unknown_fields)]
pub enum Npm {
    Plain(String),
    Table {
        /// `name@version`, with an exact version.
        package: String,
        /// Whether the install scripts of the package and of its dependencies run.
        #[serde(default)]
        scripts: bool,
    },
}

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

/// The kinds of entry, in the order in which they are installed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Kind {
    Env,
    Remove,
    AptSources,
    Apt,
    Users,
    Copies,
    Binaries,
    Files,
    Npm,
    #[default]
    Pip,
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

/// A port number, or a string such as `"53/udp"` or `"8000-8010"`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Port {
    Number(u16),
    Text(String),
}

impl AptSource {
    pub fn keyring_is_url(&self) -> bool {
        self.keyring.contains("://")
    }

    /// The line's type, the options in its brackets, and the rest.
    pub fn parts(&self) -> Option<(&str, &str, &str)> {
        let (kind, rest) = self.source.trim().split_once(' ')?;
        let (options, rest) = match rest.trim_start().strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?,
            None => ("", rest),
        };
        let is_whole =
            matches!(kind, "deb" | "deb-src") && rest.contains(':') && rest.split_whitespace().count() >= 2;
        is_whole.then(|| (kind, options.trim(), rest.trim()))
    }
}

impl User {
    pub fn home(&self) -> String {
        self.home.clone().unwrap_or_else(|| format!("/home/{}", self.name))
    }
}

impl File {
    pub fn mode_bits(&self) -> Option<u32> {
        let digits =
            self.mode.as_deref().filter(|mode| (3..=4).contains(&mode.len()) && !mode.starts_with('+'))?;
        u32::from_str_radix(digits, 8).ok()
    }
}

impl Npm {
    pub fn spec(&self) -> &str {
        let (Self::Plain(package) | Self::Table { package, .. }) = self;
        package
    }

    pub fn name(&self) -> &str {
        crate::manifest::requirement::split_npm(self.spec()).0
    }

    pub fn runs_scripts(&self) -> bool {
        matches!(self, Self::Table { scripts: true, .. })
    }
}

impl Check {
    /// A check is a step that stands after the tail.
    pub fn as_step(&self) -> Step {
        match self.clone() {
            Self::Plain(run) => Step { run, ..Step::default() },
            Self::Table { run, user, allow } => Step { run, user, allow, ..Step::default() },
        }
    }
}

impl std::fmt::Display for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

impl Kind {
    pub const ALL: [Self; 10] = [
        Self::Env,
        Self::Remove,
        Self::AptSources,
        Self::Apt,
        Self::Users,
        Self::Copies,
        Self::Binaries,
        Self::Files,
        Self::Npm,
        Self::Pip,
    ];
}
