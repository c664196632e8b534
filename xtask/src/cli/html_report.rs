use std::path::PathBuf;

use sandcast_core::cli::Outcome;
use sandcast_core::host::files;
use sandcast_core::project::Project;
use sandcast_core::support::{Result, problem};
use sandcast_images::advisories::Advisories;
use sandcast_images::deployment::ImageOptions;
use sandcast_images::image::Context;
use sandcast_images::inventory::diff::diff;
use sandcast_images::inventory::html;
use serde_json::json;

use crate::cold_start::{self, plot};

/// Write one HTML page with a treemap and a searchable table
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast report workstation --out workstation.html")]
pub struct Report {
    /// An image, a class for its last build, or run:ID for what a run started from
    image: String,
    /// The page to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Also show the changes since this image or saved report
    #[arg(long, value_name = "IMAGE|FILE")]
    against: Option<String>,
    /// Replace a file that is not one of sandcast's reports
    #[arg(long)]
    force: bool,
    /// Also show its vulnerabilities, as `--db` and a project's `[audit]` do
    #[arg(long)]
    audit: bool,
    #[command(flatten)]
    options: ImageOptions,
    #[command(flatten)]
    advisories: Advisories,
}

impl Report {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let out = context.cwd.join(&self.out);
        let found = if !self.force && fs_err::exists(&out)? { fs_err::read(&out)? } else { Vec::new() };
        if !found.is_empty() && html::embedded_data(&String::from_utf8_lossy(&found)).is_none() {
            let problem = problem!(NotGenerated, "{} was not written by sandcast", self.out.display());
            return Err(problem.hint("choose another name, or replace it with `--force`").refused());
        }
        let image = context.image(&self.image, &self.options)?;
        let inspection = if self.against.is_some() {
            image.inspect_closely(&context.home)?
        } else {
            image.inspect(&context.home)?
        };
        let earlier = self
            .against
            .as_ref()
            .map(|name| context.inspect_or_read(name, inspection.class.as_deref(), &self.options));
        let earlier = earlier.transpose()?;
        let changes = earlier.as_ref().map(|earlier| diff(earlier, &inspection));
        let cold_starts = context.or_note(cold_start::recall(context, &inspection)).unwrap_or_default();
        let policy =
            Project::find_optional(&context.cwd.0).ok().flatten().and_then(|project| project.settings.audit);
        let policy = if self.audit { Some(policy.unwrap_or_default()) } else { policy };
        let audit = self.advisories.if_wanted(context, policy.as_ref(), &inspection)?;
        let sections =
            audit.iter().map(html::vulnerabilities).collect::<String>() + &plot::html(&cold_starts);
        files::write(&out, html::page(&inspection, changes.as_ref(), &sections))?;
        let outcome =
            Outcome::new(&json!({ "written": [self.out] }), format!("wrote {}\n", self.out.display()));
        Ok(earlier
            .iter()
            .chain([&inspection])
            .fold(outcome, |outcome, one| outcome.with_findings(one.inventory.findings())))
    }
}
