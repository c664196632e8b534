//! The deploy configs. Each starts from the class's own template, or from the one beside this file.

mod conditions;
pub mod github;
pub mod server;
pub mod wrangler;

use std::sync::Arc;

use jsonc_parser::cst::{CstInputValue, CstObject, CstRootNode};
use sandcast_core::manifest::LayerFormat;
use sandcast_core::manifest::edit::set;
use sandcast_core::oci::sha256_hex;
use sandcast_core::project::settings::profile::Target;
use sandcast_core::project::settings::run::RunSettings;
use sandcast_core::support::document::JSON_OPTIONS;
use sandcast_core::support::generated::header;
use sandcast_core::support::{Failure, Generated, Result, Source, document, problem};
use serde_json::Value;

use super::cloudflare::Deployed;

const WORKER: &str = "worker.js";

/// One class of one installation.
pub struct Workload<'a> {
    pub name: &'a str,
    pub version: &'a str,
    pub class: &'a str,
    /// The reference to deploy. In build mode it is only a name for the build.
    pub image: String,
    pub is_built_by_target: bool,
    pub run: &'a RunSettings,
    /// As far as a checkout tells.
    pub formats: &'a [LayerFormat],
    pub pulls_ahead: bool,
    /// For the `wrangler` target under SDK 1.0.
    pub deployed: Option<&'a Deployed>,
    /// The file that says so, and the command that renders from it.
    pub origin: &'a str,
    pub remake: &'a str,
}

/// The file name of a target's template in `deploy/<class>/`, and the text used without one.
pub fn template(target: Target, is_sdk_one: bool) -> (&'static str, &'static str) {
    match target {
        Target::Wrangler if is_sdk_one => {
            ("wrangler.template.jsonc", include_str!("wrangler-1.template.jsonc"))
        }
        Target::Wrangler => ("wrangler.template.jsonc", include_str!("wrangler.template.jsonc")),
        Target::Kubernetes => ("kubernetes.template.yaml", include_str!("kubernetes.template.yaml")),
        Target::Devcontainer => ("devcontainer.template.json", "{\n  \"overrideCommand\": true\n}\n"),
        Target::Server => ("server.template.yaml", server::TEMPLATE),
        Target::Github => ("github.template.yml", github::SET_UP),
    }
}

pub fn config_path(target: Target, class: &str) -> String {
    match target {
        Target::Wrangler => format!("deploy/{class}/wrangler.jsonc"),
        Target::Kubernetes => format!("deploy/{class}/kubernetes.yaml"),
        Target::Devcontainer => format!(".devcontainer/{class}/devcontainer.json"),
        Target::Server => server::PATH.to_owned(),
        Target::Github => github::FOLDER.to_owned(),
    }
}

impl Workload<'_> {
    pub fn render(&self, target: Target, template: &Arc<Source>) -> Result<Vec<Generated>> {
        let class = self.class;
        let file = |path: String, comment: &str, body: &str| Generated {
            path,
            text: format!("{}{}\n", header(comment, self.origin, self.remake), body.trim_end()),
            remake: self.remake.to_owned(),
        };
        let (comment, body) = match target {
            Target::Wrangler => ("//", self.wrangler(template)?),
            Target::Kubernetes => ("#", self.kubernetes(template)?),
            Target::Devcontainer => ("//", self.devcontainer(template)?),
            // These are of the whole installation.
            Target::Server | Target::Github => return Ok(Vec::new()),
        };
        let mut files = vec![file(config_path(target, class), comment, &body)];
        if target == Target::Wrangler && json_of(template)?["main"] == WORKER {
            files.push(file(format!("deploy/{class}/{WORKER}"), "//", &self.worker()));
        }
        Ok(files)
    }

    /// Keeps what belongs to one installation out of git, itself included.
    pub fn gitignore(&self, has_package: bool) -> Generated {
        let more = if has_package { "/.wrangler\n/node_modules\n/package.json\n" } else { "" };
        let text = format!(
            "{}/.gitignore\n/kubernetes.yaml\n/{WORKER}\n/wrangler.jsonc\n{more}",
            header("#", "its own list", "init")
        );
        Generated { path: format!("deploy/{}/.gitignore", self.class), text, remake: self.remake.to_owned() }
    }

    /// A name that both a Worker and a Kubernetes object may have.
    fn label(&self) -> String {
        format!("{:.48}", format!("{}-{}", self.name, self.class).replace(['.', '_'], "-"))
            .trim_end_matches('-')
            .to_owned()
    }

    fn kubernetes(&self, template: &Source) -> Result<String> {
        if !template.text.contains("{{image}}") {
            let hint = "write `image: \"{{image}}\"`";
            return Err(unusable(template, "does not say where the image goes", hint));
        }
        let revision = format!("{:.8}", sha256_hex(&self.image));
        let needs = self.formats.iter().map(|format| {
            format!("# For {}, a node needs {}. Any other gets gzip.\n", format.name(), format.node_needs())
        });
        let holder = if self.pulls_ahead { include_str!("pull-ahead.yaml") } else { "" };
        let named = format!("{}{}\n{holder}", String::from_iter(needs), template.text.trim_end())
            .replace("{{name}}", &self.label());
        Ok(self.in_kubernetes(&named.replace("{{revision}}", &revision).replace("{{image}}", &self.image)))
    }

    fn devcontainer(&self, template: &Arc<Source>) -> Result<String> {
        let (root, config) = editable(template)?;
        if config.get("name").is_none() {
            config.insert(0, "name", self.label().into());
        }
        let context = format!("../../deploy/{}", self.class);
        let build = CstInputValue::Object(vec![
            ("dockerfile".into(), format!("{context}/Dockerfile").into()),
            ("context".into(), context.into()),
        ]);
        let (key, value, other) = if self.is_built_by_target {
            ("build", build, "image")
        } else {
            ("image", self.image.as_str().into(), "build")
        };
        config.get(other).into_iter().for_each(|stale| stale.remove());
        set(&config, key, value);
        self.in_devcontainer(&config);
        Ok(root.to_string())
    }
}

fn json_of(template: &Arc<Source>) -> Result<Value> {
    Ok(document::parse(template, &mut Vec::new())?.to_value())
}

/// A tree that keeps the template's comments and layout.
fn editable(template: &Arc<Source>) -> Result<(CstRootNode, CstObject)> {
    json_of(template)?;
    let root = CstRootNode::parse(&template.text, &JSON_OPTIONS).ok();
    root.and_then(|root| root.object_value().map(|object| (root, object)))
        .ok_or_else(|| unusable(template, "is not a JSON object", "start it with `{`"))
}

fn unusable(template: &Source, why: &str, hint: &str) -> Failure {
    problem!(InvalidValue, "{} {why}", template.name).at(template.locate(0..0)).hint(hint).invalid()
}
