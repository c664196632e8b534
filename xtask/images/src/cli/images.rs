use sandcast_core::cli::Outcome;
use sandcast_core::project::settings::profile::EXAMPLE;
use sandcast_core::support::{Result, Table, json, size};
use serde_json::json;

use crate::image::Context;
use crate::release::plan::Step;
use crate::release::publish::Request;

const RELEASE: &str = "With no profile, it releases the `version` in deploy/images.toml to `published`. That needs a clean tree at \
    the git tag v<version>, and each class within its budget.";

/// Publish the project's release, or an operator's images: whatever the registry lacks
#[derive(clap::Args)]
#[command(aliases = ["publish", "release"], after_help = format!("Example: sandcast images --profile acme.toml --dry-run\n\n{RELEASE}\n\n{EXAMPLE}"))]
pub struct Images {
    #[command(flatten)]
    request: Request,
}

impl Images {
    /// Makes the registry hold every image.
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (steps, findings) = self.request.publish(context)?;
        Ok(Outcome::new(&json!({ "images": steps }), table(&steps)).with_findings(findings))
    }
}

fn table(steps: &[Step]) -> String {
    let rows = steps.iter().map(|step| {
        let parent = step.parent.as_ref().and_then(|parent| parent.tag.as_deref());
        let state = match (step.is_done, parent) {
            _ if step.present => "present".to_owned(),
            _ if !step.waits_for.is_empty() => format!("waits for {}", step.waits_for.join(" and ")),
            (true, _) if step.reused.is_some() => {
                format!(
                    "reused {}",
                    step.reused.iter().filter_map(|release| release.tag.clone()).collect::<String>()
                )
            }
            (true, Some(parent)) => format!("pushed {} on {parent}", size(step.pushed_bytes)),
            (true, None) if step.pushed_bytes == 0 => "tagged; its layers were there".to_owned(),
            (true, None) => format!("pushed {}", size(step.pushed_bytes)),
            (false, Some(parent)) => format!("absent; would try a delta on {parent}"),
            (false, None) => "absent".to_owned(),
        };
        let digest = step.digest.as_ref().map(|digest| digest.short().to_owned()).unwrap_or_default();
        let size = step.size_bytes.map(size).unwrap_or_default();
        [step.class.clone(), json::word(&step.source), step.target.to_string(), state, digest, size]
    });
    let formats = steps.iter().flat_map(|step| {
        step.formats.iter().map(|(format, digest)| format!("{format}: {}\n", step.target.with_digest(digest)))
    });
    match steps {
        [] => "nothing to do: in build mode, the deploy tool builds the committed Dockerfile\n".to_owned(),
        _ => format!(
            "{}{}",
            Table::new(&["class", "source", "target", "state", "digest", ">size"], rows),
            String::from_iter(formats)
        ),
    }
}
