//! `deploy/images.toml`: the project's name and version, and what each class is held to.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cloudflare::CloudflareSettings;
use super::profile::Target;
use super::run::RunSettings;
use crate::manifest::LayerFormat;
use crate::project::settings::Policy;
use crate::support::{Exit, Location, Node, Result, Source, did_you_mean, document, problem};

/// A project's name, version, pairs and budgets.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields, title = "sandcast project file")]
pub struct ProjectFile {
    /// Images are named `<name>-<class>`.
    pub name: Option<String>,
    /// The images' tag, as a string. The release commit is the git tag `v<version>`.
    pub version: Option<String>,
    /// Where the release goes, such as `ghcr.io/acme`.
    pub published: Option<String>,
    /// Settings by class.
    pub classes: BTreeMap<String, ClassSettings>,
    /// For the `wrangler` target: a table with `sdk`, and for 1.0 `instance`, `internet`, `inactivity` and `timeout`.
    pub cloudflare: CloudflareSettings,
    /// What `images` holds each image to: a table with `failOn` and `accept`.
    pub audit: Option<Policy>,
    /// For the `kubernetes` target: whether every node pulls the images before a sandbox asks.
    #[serde(rename = "pullAhead")]
    pub pull_ahead: bool,
    /// The configs that `init` writes with no profile, as a list. By default, all but `server` and `github`.
    pub targets: Option<Vec<Target>>,
    /// For the `github` target: sandcast's action, as `OWNER/REPOSITORY@COMMIT`.
    pub action: Option<String>,
    #[serde(skip)]
    tree: Option<Node>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct ClassSettings {
    /// Holds the base's tag to a dependency's version: a table with `file` and `package`.
    pub pair: Option<Pair>,
    /// A table with any of `sizeMb`, `coldStartP95Ms`, `coldStartRatio` and `format`.
    pub budget: Budget,
    /// The conditions of its runs: a table with any of `allow`, `deny`, `secrets`, `env`, `timeout`, `cpus`, `memory`, `pids`, `setup`, `setupAllow`, `maxAge` and `services`.
    pub run: RunSettings,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Pair {
    /// A `package.json`, relative to the project.
    pub file: String,
    /// The dependency whose version the base's tag must equal.
    pub package: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(deny_unknown_fields)]
pub struct Budget {
    /// The most that the unpacked layers may hold, as a number of MB.
    pub size_mb: Option<f64>,
    /// The most that the p95 of a cold start may be, as a number of milliseconds.
    pub cold_start_p95_ms: Option<f64>,
    /// The most that the p95 may be, as a multiple of the baseline's.
    pub cold_start_ratio: Option<f64>,
    /// The format that the times are for, which are then taken on a containerd node.
    pub format: Option<LayerFormat>,
}

impl ProjectFile {
    pub const PATH: &str = "deploy/images.toml";

    /// Reads and validates the project file.
    pub fn parse(source: &Arc<Source>, known_classes: &[&str]) -> Result<Self> {
        let mut problems = Vec::new();
        let (mut file, tree): (Self, _) = document::decode(source, &mut problems)?;
        super::check_release(&tree, &mut problems);
        file.audit.iter_mut().for_each(|policy| policy.validate(&tree, &mut problems));
        file.cloudflare.validate(&tree, &mut problems);
        file.classes.iter().for_each(|(class, settings)| settings.run.validate(class, &tree, &mut problems));
        // A misspelt class would lose its pair and its budget in silence.
        for name in file.classes.keys().filter(|name| !known_classes.contains(&name.as_str())) {
            let problem = problem!(UnknownClass, "there is no class `{name}`")
                .at(tree.locate(&format!("classes/{name}")));
            problems.push(problem.hint(did_you_mean(name, known_classes.iter().copied())));
        }
        Exit::Invalid.unless_empty(problems).map(|()| Self { tree: Some(tree), ..file })
    }

    /// How a class is given a budget.
    pub fn budget_example(class: &str) -> String {
        format!(
            "[classes.{}]\nbudget = {{ sizeMb = 1000, coldStartP95Ms = 15000, coldStartRatio = 3.0 }}",
            if class.contains('.') { format!("{class:?}") } else { class.into() }
        )
    }

    /// The library whose version a class's base must match.
    pub fn pair(&self, class: &str) -> Option<&Pair> {
        self.classes.get(class)?.pair.as_ref()
    }

    /// A class's budget, which is empty if none is written.
    pub fn budget(&self, class: &str) -> Budget {
        self.classes.get(class).map(|settings| settings.budget).unwrap_or_default()
    }

    /// The conditions that the project gives a class's runs.
    pub fn run(&self, class: &str) -> RunSettings {
        self.classes.get(class).map(|settings| settings.run.clone()).unwrap_or_default()
    }

    /// Where a class's setting, such as `budget/sizeMb`, is written.
    pub fn locate(&self, class: &str, path: &str) -> Option<Location> {
        self.tree.as_ref().map(|tree| tree.locate(&format!("classes/{class}/{path}")))
    }
}
