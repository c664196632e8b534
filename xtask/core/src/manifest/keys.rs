//! The keys of a manifest. Their doc comments are the schema that editors show.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::config::Config;
use super::formats::LayerFormat;
use super::kinds::{self, Definition, Stack};
use super::{
    Agent, AptSource, Binary, BuildSecret, Check, CopiedPath, EnvValue, File, Foundation, Npm, Step,
    TailSpec, User, is_default,
};

/// Makes [`Manifest`] and [`Kind`] of one list. A key that is not set is not written, so that adding one
/// changes no manifest's digest.
macro_rules! manifest {
    (
        before { $($(#[$about_before:meta])* $before:ident: $before_type:ty,)* }
        $($(#[$about_kind:meta])* kind $kind:ident in $module:ident { $($(#[$about:meta])* $key:ident: $type:ty,)* })*
        after { $($(#[$about_after:meta])* $after:ident: $after_type:ty,)* }
    ) => {
        /// What an image holds.
        #[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", default)]
        #[schemars(deny_unknown_fields, title = "sandcast manifest")]
        pub struct Manifest {
            $($(#[$about_before])* #[serde(skip_serializing_if = "is_default")] pub $before: $before_type,)*
            $($($(#[$about])* #[serde(skip_serializing_if = "is_default")] pub $key: $type,)*)*
            $($(#[$about_after])* #[serde(skip_serializing_if = "is_default")] pub $after: $after_type,)*
        }

        /// The kinds of entry, in the order in which they are installed.
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub enum Kind { $($(#[$about_kind])* $kind,)* }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind,)*];

            /// How entries of this kind are validated and rendered.
            pub fn definition(self) -> Definition {
                match self { $(Self::$kind => kinds::$module::KIND,)* }
            }
        }

        impl Manifest {
            pub(super) fn stack_entries(&mut self, overlay: &Self) {
                $($(self.$key.stack(&overlay.$key);)*)*
            }
        }
    };
}

manifest! {
    before {
        /// Where an editor finds this schema. sandcast ignores it.
        #[serde(rename = "$schema")]
        schema: Option<String>,
        /// The base image, with a tag other than `latest`, a digest, or both. Or `{ "class": "base" }`, for another class.
        from: Foundation,
        /// The platform to build for, such as `linux/amd64`. By default, the engine's own.
        platform: Option<String>,
        /// Instead of `platform`: several, such as `["linux/amd64", "linux/arm64"]`. The release is then an index.
        platforms: Vec<String>,
        /// `sandbox`, `resident`, or a table with `name` and options.
        tail: Option<TailSpec>,
        /// Groups whose entries come before this file's own, as paths relative to this file.
        include: Vec<String>,
    }
    kind Env in env {
        /// Environment variables, set before anything is installed.
        env: BTreeMap<String, EnvValue>,
    }
    kind Certificates in certificate {
        /// PEM files of certificate authorities, relative to `deploy/<class>/`. Every later install trusts them, and so does the image.
        certificates: Vec<String>,
    }
    kind Remove in remove {
        /// Absolute paths to delete from the base before anything is installed.
        remove: Vec<String>,
    }
    kind AptSources in apt_source {
        /// Signed third-party apt sources.
        apt_sources: Vec<AptSource>,
    }
    kind Apt in apt {
        /// Debian packages, such as `["git"]`. Unpinned by design; `name=version` is allowed.
        apt: Vec<String>,
        /// apt source lines of an archive snapshot, which installs use instead of the base's own sources.
        snapshot: Vec<String>,
        /// Those of the `apt` packages that bring what they recommend, as with a plain `apt-get install`.
        recommends: Vec<String>,
        /// What apt leaves out of the packages that it installs: `docs`, `locales`, or absolute path patterns.
        omit: Vec<String>,
    }
    kind Users in user {
        /// Users to create.
        users: Vec<User>,
    }
    kind Copies in copy {
        /// Paths to copy out of other images.
        copies: Vec<CopiedPath>,
    }
    kind Binaries in binary {
        /// Downloads: a bare file, an archive or a `.deb`.
        binaries: Vec<Binary>,
    }
    kind Files in file {
        /// Files, links and folders.
        files: Vec<File>,
    }
    kind Conda in conda {
        /// Packages of conda-forge at exact versions, such as `["nodejs=22.11.0"]`.
        conda: Vec<String>,
    }
    kind Npm in npm {
        /// Global npm packages at exact versions, such as `["pnpm@10.34.5"]`.
        npm: Vec<Npm>,
    }
    kind Pipx in pipx {
        /// Python tools at exact versions, each in an environment of its own. Only their commands are on the path.
        pipx: Vec<String>,
    }
    #[default]
    kind Pip in pip {
        /// Python packages at exact versions, such as `["requests==2.32.3"]`.
        pip: Vec<String>,
    }
    after {
        /// Shell commands for what no other kind can say.
        steps: Vec<Step>,
        /// What `--build-secret` gives to installs and steps. Each is there only while they run.
        build_secrets: Vec<BuildSecret>,
        /// Shell commands that must succeed for the build to succeed.
        checks: Vec<Check>,
        /// Absolute paths or patterns that stay as the build left them, though normalising would drop or empty them.
        keep: Vec<String>,
        /// How a container of the image starts.
        config: Config,
        /// The gzip level of the published layers, from 0 (none, for fast links) to 9. By default 5.
        #[schemars(range(max = 9))]
        compression: Option<u32>,
        /// Forms to publish beside gzip, under the same tag: any of `soci`, `zstd` and `erofs`.
        formats: Vec<LayerFormat>,
        /// Shell commands that stand for a first task. `hot` records what they read, and `cold-start` times them.
        typical: Vec<String>,
        /// What the agent is made of. Recorded and listed; installs nothing.
        agent: Agent,
    }
}
