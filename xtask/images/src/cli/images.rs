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
        let digest = step.digest.as_ref().map(|digest| digest.short().to_owned()).unwrap_or_default();
        let size = step.size_bytes.map(size).unwrap_or_default();
        [step.class.clone(), json::word(&step.source), step.target.to_string(), state(step), digest, size]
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

/// What was done about an image or, in a dry run, what would be.
fn state(step: &Step) -> String {
    if step.present {
        return "present".to_owned();
    }
    if !step.waits_for.is_empty() {
        return format!("waits for {}", step.waits_for.join(" and "));
    }
    let reused = step.reused.as_ref().and_then(|release| release.tag.as_deref());
    let parent = step.parent.as_ref().and_then(|release| release.tag.as_deref());
    match (step.is_done, reused, parent) {
        (true, Some(reused), _) => format!("reused {reused}"),
        (true, None, Some(parent)) => format!("pushed {} on {parent}", size(step.pushed_bytes)),
        (true, None, None) if step.pushed_bytes == 0 => "tagged; its layers were there".to_owned(),
        (true, None, None) => format!("pushed {}", size(step.pushed_bytes)),
        (false, Some(reused), _) => format!("absent; would try to reuse {reused}"),
        (false, None, Some(parent)) => format!("absent; would try a delta on {parent}"),
        (false, None, None) => "absent".to_owned(),
    }
}
