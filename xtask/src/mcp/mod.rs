//! `mcp`: named sandboxes as tools for a model, on standard input and output.
//!
//! The user's flags decide the image, the workspace and the conditions. No tool takes any of those, and none reaches a
//! sandbox that was made with other settings.

mod clip;
mod tools;

use std::path::PathBuf;
use std::sync::Arc;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::model::{CallToolResult, ContentBlock};
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use sandcast_core::support::{Result, problem};
use sandcast_images::image::Context;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use tools::Toolbox;

use crate::backend::runtime;
use crate::run::Source;
use crate::run::sandbox::Sandboxes;
use crate::sandbox::{Conditions, Variables};

/// What every sandbox of one MCP server is made with.
pub struct Settings {
    pub source: Source,
    pub conditions: Conditions,
    pub workspace: Option<PathBuf>,
    pub owner: Option<String>,
    pub variables: Variables,
}

#[derive(Clone)]
struct Server(Arc<Toolbox>);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct One {
    /// The name that `create` or `fork` gave.
    sandbox: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Exec {
    /// The name that `create` or `fork` gave.
    sandbox: String,
    /// A line of shell. It starts in the workspace, and has no input.
    command: String,
    /// Seconds after which it is ended. The default is 120.
    timeout: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ReadFile {
    /// The name that `create` or `fork` gave.
    sandbox: String,
    /// A relative path counts from the workspace.
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct WriteFile {
    /// The name that `create` or `fork` gave.
    sandbox: String,
    /// A relative path counts from the workspace. Missing folders are made.
    path: String,
    /// The file's whole text.
    content: String,
}

/// Serves until the input ends. The sandboxes that it has made are then paused.
pub fn serve(context: &Context, settings: Settings) -> Result<()> {
    let toolbox = Arc::new(Toolbox::new(context.for_another_thread(), settings)?);
    let served = runtime().block_on(async {
        let running = Server(toolbox.clone())
            .serve(rmcp::transport::stdio())
            .await
            .map_err(|error| error.to_string())?;
        running.waiting().await.map_err(|error| error.to_string())
    });
    toolbox.pause_own()?;
    served.map(drop).map_err(|error| {
        let problem = problem!(Usage, "no MCP client spoke on standard input").because(error);
        problem.hint("name this command in your editor's settings, as docs/mcp.md shows").invalid()
    })
}

#[tool_handler(
    name = "sandcast",
    instructions = "Call `create` once, and then work in that sandbox. Its files last from call to call."
)]
impl ServerHandler for Server {}

#[tool_router]
impl Server {
    /// Make a new sandbox, with a copy of the workspace if there is one. Gives its `name`, which the other tools take as `sandbox`.
    #[tool]
    async fn create(&self, _: Parameters<Nothing>) -> CallToolResult {
        self.run(Toolbox::create).await
    }

    /// Run a line of shell in a sandbox. Gives `exitCode`, `stdout` and `stderr`. The middle of long output is cut.
    #[tool]
    async fn exec(&self, Parameters(wanted): Parameters<Exec>) -> CallToolResult {
        self.run(move |toolbox, sandboxes| {
            toolbox.exec(sandboxes, &wanted.sandbox, &wanted.command, wanted.timeout)
        })
        .await
    }

    /// Read a text file in a sandbox.
    #[tool(annotations(read_only_hint = true))]
    async fn read_file(&self, Parameters(wanted): Parameters<ReadFile>) -> CallToolResult {
        self.run(move |toolbox, sandboxes| toolbox.read_file(sandboxes, &wanted.sandbox, &wanted.path)).await
    }

    /// Write a text file in a sandbox, in place of any that is there.
    #[tool]
    async fn write_file(&self, Parameters(wanted): Parameters<WriteFile>) -> CallToolResult {
        self.run(move |toolbox, sandboxes| {
            toolbox.write_file(sandboxes, &wanted.sandbox, &wanted.path, &wanted.content)
        })
        .await
    }

    /// Show what has changed in a sandbox's workspace, as a list of files and a patch.
    #[tool(annotations(read_only_hint = true))]
    async fn changes(&self, Parameters(wanted): Parameters<One>) -> CallToolResult {
        self.run(move |toolbox, sandboxes| toolbox.changes(sandboxes, &wanted.sandbox)).await
    }

    /// Bring a sandbox's work to its branch in the user's repository, and that branch's new commits to the sandbox.
    #[tool]
    async fn sync(&self, Parameters(wanted): Parameters<One>) -> CallToolResult {
        self.run(move |toolbox, sandboxes| toolbox.sync(sandboxes, &wanted.sandbox)).await
    }

    /// Make a second sandbox with the files that this one has now, to try something else. Processes are not copied.
    #[tool]
    async fn fork(&self, Parameters(wanted): Parameters<One>) -> CallToolResult {
        self.run(move |toolbox, sandboxes| toolbox.fork(sandboxes, &wanted.sandbox)).await
    }

    /// List the sandboxes that these tools can use, also those of earlier conversations.
    #[tool(annotations(read_only_hint = true))]
    async fn list(&self, _: Parameters<Nothing>) -> CallToolResult {
        self.run(Toolbox::list).await
    }

    /// Remove a sandbox. Its work is brought to its branch first.
    #[tool]
    async fn remove(&self, Parameters(wanted): Parameters<One>) -> CallToolResult {
        self.run(move |toolbox, sandboxes| toolbox.remove(sandboxes, &wanted.sandbox)).await
    }

    /// Runs a tool on a thread of its own. Its failure is the tool's error, with the hint that says what to do.
    async fn run(
        &self,
        tool: impl FnOnce(&Toolbox, &Sandboxes) -> Result<Value> + Send + 'static,
    ) -> CallToolResult {
        let toolbox = self.0.clone();
        match tokio::task::spawn_blocking(move || toolbox.with_sandboxes(tool)).await {
            Ok(Ok(result)) => CallToolResult::structured(result),
            Ok(Err(failure)) => CallToolResult::error(vec![ContentBlock::text(failure.with_hints())]),
            Err(panic) => CallToolResult::error(vec![ContentBlock::text(format!(
                "sandcast has a fault: {panic}; tell the user"
            ))]),
        }
    }
}
