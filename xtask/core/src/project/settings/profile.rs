//! A profile: one installation, and where its images come from.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::cloudflare::CloudflareSettings;
use super::run::RunSettings;
use crate::oci::{Platform, Reference};
use crate::project::settings::Policy;
use crate::support::{Exit, Location, Node, Result, Source, document, problem};

/// For help texts and hints.
pub const EXAMPLE: &str = r#"A profile is a TOML or JSON file that you write:
  name = "acme"                            # the project's: its images are <name>-<class>
  version = "1.13.0"
  published = "ghcr.io/acme"               # where the project publishes
  classes = ["sandbox"]
  registry = "registry.example.com/team"   # your own, or "cloudflare"
  targets = ["kubernetes"]                 # optional: wrangler, kubernetes, devcontainer, server, github
  images = { overlay = "overlay.json" }    # optional: see `sandcast add`"#;

/// One installation. In a checkout, the project file fills in what is left out.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, title = "sandcast profile")]
pub struct Profile {
    /// Where an editor finds this schema. sandcast ignores it.
    #[serde(rename = "$schema")]
    _schema: Option<String>,
    /// Images are named `<name>-<class>`.
    pub name: Option<String>,
    /// The release to run, as a string.
    pub version: Option<String>,
    /// Where the project publishes its releases.
    pub published: Option<String>,
    /// The classes to run, as a list. Or a table of them, each of which may have the conditions of its runs under `run`.
    classes: Option<Classes>,
    /// This installation's own registry, such as `registry.example.com/team`, or `cloudflare`.
    pub registry: Option<String>,
    /// The configs that `init` writes, as a list. By default, all that the mode allows but `server` and `github`.
    pub targets: Option<Vec<Target>>,
    /// `build`, `registry`, or a table with `mode`, `base` and `overlay`.
    images: Option<ImagesSpec>,
    /// For the `wrangler` target: a table with `sdk`, and for 1.0 `instance`, `internet`, `inactivity` and `timeout`.
    pub cloudflare: CloudflareSettings,
    /// What `images` holds each image to: a table with `failOn` and `accept`.
    pub audit: Option<Policy>,
    /// For the `kubernetes` target: whether every node pulls the images before a sandbox asks.
    #[serde(rename = "pullAhead")]
    pub pull_ahead: Option<bool>,
    /// For the `server` target: the image with sandcast in it. By default, that of the class `server`.
    #[serde(rename = "serverImage")]
    pub server_image: Option<String>,
    /// For the `github` target: sandcast's action, as `OWNER/REPOSITORY@COMMIT`.
    pub action: Option<String>,
    /// Of a class's `platforms`, the only ones to build an overlay for, such as `["linux/amd64"]`. By default, all.
    pub platforms: Vec<String>,
    /// The file with cosign's public key, relative to the profile. A release that it did not sign is refused.
    pub trust: Option<String>,
    #[serde(skip)]
    tree: Option<Node>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
enum Classes {
    List(Vec<String>),
    Table(BTreeMap<String, ProfileClass>),
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
struct ProfileClass {
    /// As in the project file, to which it adds.
    run: RunSettings,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    Wrangler,
    Kubernetes,
    Devcontainer,
    /// `sandcast serve` on a cluster, with every class as a template.
    Server,
    /// Workflows that check each pull request, release each tag, and propose the week's updates.
    Github,
}

impl Target {
    /// Those that give each class a config of its own. A profile that names no target has these.
    pub const OF_A_CLASS: [Self; 3] = [Self::Wrangler, Self::Kubernetes, Self::Devcontainer];
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
enum ImagesSpec {
    Mode(Mode),
    Table(Images),
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Images {
    /// `registry`: the configs name tags. `build`: the deploy tool builds the committed Dockerfile.
    pub mode: Mode,
    /// `published`: copy the project's release. `built`: build it from a checkout.
    pub base: Origin,
    /// A path relative to the profile, or a table of paths by class.
    pub overlay: Option<Overlays>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Registry,
    Build,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    #[default]
    Published,
    Built,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Overlays {
    ForAll(String),
    ByClass(BTreeMap<String, String>),
}

impl Profile {
    /// Reads and validates a profile.
    pub fn parse(source: &Arc<Source>) -> Result<Self> {
        let mut problems = Vec::new();
        let (mut profile, tree): (Self, _) = document::decode(source, &mut problems)?;
        super::check_release(&tree, &mut problems);
        profile.audit.iter_mut().for_each(|policy| policy.validate(&tree, &mut problems));
        profile.cloudflare.validate(&tree, &mut problems);
        for (index, class) in
            profile.classes().iter().flatten().enumerate().filter(|(_, class)| !super::is_name(class))
        {
            let problem = problem!(InvalidValue, "{class:?} cannot be the name of a class");
            let hint = "use lower-case letters, digits and `-`";
            problems.push(problem.at(tree.locate(&format!("classes/{index}"))).hint(hint));
        }
        profile
            .classes()
            .iter()
            .flatten()
            .for_each(|class| profile.run(class).validate(class, &tree, &mut problems));
        for (index, text) in profile.platforms.iter().enumerate() {
            if let Err(hint) = Platform::argument(text) {
                problems.push(
                    problem!(InvalidValue, "{text:?} is not a platform")
                        .at(tree.locate(&format!("platforms/{index}")))
                        .hint(hint),
                );
            }
        }
        if let Some(text) = &profile.server_image
            && Reference::parse(text).is_none()
        {
            let problem = problem!(InvalidValue, "{text:?} is not an image");
            problems.push(problem.at(tree.locate("serverImage")).hint("write it as `docker pull` takes it"));
        }
        let images = profile.images();
        if images.mode == Mode::Build {
            let mut refuse = |path: &str, what: &str, why: &str| {
                let problem = problem!(Conflict, "build mode cannot have {what}: {why}");
                let hint = "use `mode = \"registry\"`, with `base = \"built\"` to build from the checkout";
                problems.push(problem.at(tree.locate(path)).hint(hint));
            };
            if profile.trust.is_some() {
                refuse("trust", "`trust`", "it uses no release");
            }
            if images.overlay.is_some() {
                let hint = "the deploy tool builds the committed Dockerfile, which no profile changes";
                refuse("images/overlay", "an overlay", hint);
            }
            for (target, name) in [(Target::Kubernetes, "kubernetes"), (Target::Server, "server")] {
                if profile.targets.as_ref().is_some_and(|targets| targets.contains(&target)) {
                    refuse("targets", &format!("the {name} target"), "a cluster only pulls images");
                }
            }
        }
        Exit::Invalid.unless_empty(problems).map(|()| Self { tree: Some(tree), ..profile })
    }

    /// What `images`, `init` and `plan` mean with no profile: the project's own release.
    pub fn release() -> Self {
        Self {
            images: Some(ImagesSpec::Table(Images { base: Origin::Built, ..Images::default() })),
            ..Self::default()
        }
    }

    /// Whether no profile was given, which means the project's own release.
    pub fn is_release(&self) -> bool {
        self.tree.is_none()
    }

    /// The names of the classes, if the profile lists any.
    pub fn classes(&self) -> Option<Vec<String>> {
        self.classes.as_ref().map(|classes| match classes {
            Classes::List(names) => names.clone(),
            Classes::Table(table) => table.keys().cloned().collect(),
        })
    }

    /// The conditions that the profile gives a class's runs.
    pub fn run(&self, class: &str) -> RunSettings {
        let Some(Classes::Table(table)) = &self.classes else { return RunSettings::default() };
        table.get(class).map(|own| own.run.clone()).unwrap_or_default()
    }

    /// The table `images`, whether it was written in full or as a mode alone.
    pub fn images(&self) -> Images {
        match self.images.clone() {
            None => Images::default(),
            Some(ImagesSpec::Mode(mode)) => Images { mode, ..Images::default() },
            Some(ImagesSpec::Table(images)) => images,
        }
    }

    /// Where a key stands in the profile's file.
    pub fn locate(&self, path: &str) -> Option<Location> {
        self.tree.as_ref().map(|tree| tree.locate(path))
    }
}
