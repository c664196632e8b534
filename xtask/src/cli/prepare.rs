use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;

use super::outcome::Outcome;
use crate::engine::Engine;
use crate::host::folder::Folder;
use crate::host::{self, files};
use crate::oci::sha256_hex;
use crate::project::context::Context;
use crate::run::record::{Conditions, Frozen, Record};
use crate::run::store::{Shelf, Store};
use crate::run::{self, Launch, Subject, snapshot};
use crate::support::diagnostic::{Code, Diagnostic, Result};

const LOCKFILES: [&str; 14] = [
    "Cargo.lock",
    "Gemfile.lock",
    "bun.lock",
    "go.sum",
    "package-lock.json",
    "package.json",
    "pnpm-lock.yaml",
    "poetry.lock",
    "pyproject.toml",
    "requirements-dev.txt",
    "requirements-test.txt",
    "requirements.txt",
    "uv.lock",
    "yarn.lock",
];

/// Run a set-up command once, freeze the result, and print the key that `run --prepared` takes
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast prepare resident --workspace . --network bridge --max-age 30m -- pnpm install"
)]
pub struct Prepare {
    #[command(flatten)]
    subject: Subject,
    /// The command, after `--`
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
    /// Copy this folder to /workspace, and start there
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// A file whose content is part of the key. By default, the usual ones at the top of the workspace
    #[arg(long, value_name = "FILE")]
    lockfile: Vec<PathBuf>,
    /// Run it again if the frozen result is older than this
    #[arg(long, value_parser = humantime::parse_duration)]
    max_age: Option<Duration>,
    /// Only print the key
    #[arg(long)]
    key_only: bool,
    /// Give the command this variable of yours; it is kept out of the result
    #[arg(long, value_name = "NAME")]
    secret: Vec<String>,
    #[command(flatten)]
    conditions: Conditions,
}

impl Prepare {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (asked_at, store) = (host::now(), Store::open()?);
        let workspace = run::workspace_folder(context, self.workspace.as_ref())?;
        let (name, image) = self.subject.obtain(context, &self.conditions.network)?;
        let usual = workspace
            .iter()
            .filter(|_| self.lockfile.is_empty())
            .flat_map(|folder| LOCKFILES.map(|name| (name.to_owned(), folder.join(name))))
            .filter(|(_, path)| path.is_file());
        // One file gives one key, however its path is spelt.
        let root = workspace.clone().map_or(context.folder.clone(), Folder);
        let given =
            self.lockfile.iter().map(|path| context.folder.join(path)).map(|path| (root.show(&path), path));
        let sums = usual
            .chain(given)
            .map(|(name, path)| Ok((name, files::sha256_of(&path)?)))
            .collect::<Result<BTreeMap<_, _>>>()?;
        // The image comes first: dependencies that were built on one are never adopted on another.
        let key = sha256_hex(json!([image.id, self.command, sums]).to_string());

        let oldest = self.max_age.map(|age| host::time_from_now(age, false));
        let kept = store
            .frozen(Shelf::Prepared, &key)?
            .filter(|kept| oldest.as_ref().is_none_or(|oldest| kept.created_at >= *oldest));
        let is_reused =
            kept.map(|kept| Engine::new().find_image(kept.id.as_str())).transpose()?.flatten().is_some();
        if !is_reused && !self.key_only {
            let record = Record {
                secrets: self.secret.clone(),
                ..run::new_record(&name, &image, &self.command, &self.conditions, asked_at)?
            };
            let shelve = |id| {
                let (name, image_id) = (key.clone(), image.id.clone());
                store.shelve(
                    Shelf::Prepared,
                    &Frozen { name, owner: None, id, image_id, created_at: host::now(), expires_at: None },
                )
            };
            Launch { record, image: &image, workspace, is_mounted: false, owns_stdout: false }.run_then(
                &store,
                |container, code| match code {
                    0 => snapshot::freeze(container, &image, &self.secret, shelve),
                    _ => Err(Diagnostic::new(
                        Code::CheckFailed,
                        format!("the set-up command exited with {code}"),
                    )
                    .hint("if it downloads, it needs `--network bridge`")
                    .refused()),
                },
            )?;
        }
        Ok(Outcome::new(&json!({ "key": key, "reused": is_reused, "lockfiles": sums }), format!("{key}\n")))
    }
}
