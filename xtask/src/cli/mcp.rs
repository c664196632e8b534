use std::path::PathBuf;

use sandcast_core::cli::Outcome;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::flags::SiteFlags;
use super::flags::{self, ConditionFlags, SourceFlags};
use crate::mcp::{self, Settings};

/// Give a model sandboxes as tools: an MCP server on standard input and output
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast mcp dev --workspace . --allow git.example.com")]
pub struct Mcp {
    #[command(flatten)]
    source: SourceFlags,
    /// Copy this folder into each sandbox, without what git ignores. In a repository, each gets a branch
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// Whose sandboxes they are
    #[arg(long, env = "USER", hide_env_values = true)]
    owner: Option<String>,
    #[command(flatten)]
    conditions: ConditionFlags,
    #[command(flatten)]
    site: SiteFlags,
}

impl Mcp {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        self.site.choose(context);
        let settings = Settings {
            source: self.source.source(),
            conditions: self.conditions.conditions(),
            workspace: self.workspace.clone(),
            owner: self.owner.clone(),
            variables: flags::variables(),
        };
        mcp::serve(context, settings)?;
        Ok(Outcome::document(String::new()))
    }
}
