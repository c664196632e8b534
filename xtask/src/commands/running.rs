//! One recorded run, as `run`, `replay` and `prepare` all make it.

use std::io::IsTerminal;
use std::path::PathBuf;

use super::Context;
use super::building::{self, BuildOptions};
use super::context::{ImageOptions, names_class};
use super::site::{Site, SiteOptions};
use crate::diagnostic::{Code, Diagnostic, Exit, Result};
use crate::engine::{Container, Engine, EngineImage, Network};
use crate::host::{self, git, terminal};
use crate::image::has_transport;
use crate::oci::Digest;
use crate::publish::{Clean, Packer};
use crate::recipe::{CLASS_LABEL, Recipe};
use crate::record::{Conditions, Ending, Record, Workspace};
use crate::store::Store;

/// The exit code of `run` and `replay` when the failure is theirs and not the command's.
pub const OWN_FAILURE: u8 = 125;
/// A tag here keeps `docker image prune` from taking an image that a record or a snapshot needs.
pub const KEPT: &str = "sandcast.local/kept";

#[derive(clap::Args)]
pub struct Subject {
    /// A word with no `/`, `:` or `@` is a class, which is built first
    #[arg(value_name = "CLASS|IMAGE")]
    pub name: String,
    /// Run this installation's tag of the class instead of building it
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Build the class on this base
    #[arg(long, value_name = "IMAGE|bootstrap", conflicts_with = "profile")]
    base: Option<String>,
}

impl Subject {
    pub fn new(name: String, base: Option<String>) -> Self {
        Self { name, profile: None, base }
    }

    /// The image in the engine, and what the record calls it. A class's build shares the host's network if the run does.
    pub fn obtain(&self, context: &Context, network: &str) -> Result<(String, EngineImage)> {
        let (engine, name) = (Engine::new(), &self.name);
        if names_class(name) && self.profile.is_some() {
            let site = Site::load(context, &SiteOptions { profile: self.profile.clone(), registry: None })?;
            let tag = site.installation.deployed_image(name);
            let repository = site.destination.direct(&tag)?;
            let tag = repository.reference.to_string();
            return engine.obtain(&tag, None).map(|image| (tag, image));
        } else if names_class(name) {
            let project = context.project()?;
            let options = BuildOptions {
                base: self.base.clone(),
                network: if network == "host" { Network::Host } else { Network::Default },
                ..BuildOptions::default()
            };
            let built = building::build_checked(context, &project, &project.class(name)?, &options)?;
            return Ok((built.image.name, engine.image(built.image.id.as_str())?));
        }
        let image = match name.strip_prefix("docker://") {
            Some(reference) => engine.pull(reference, None)?,
            None if has_transport(name) => {
                context.image(name, &ImageOptions::default())?.load_into(&engine)?
            }
            None => engine.obtain(name, None)?,
        };
        Ok((name.clone(), image))
    }
}

pub struct Launch<'a> {
    pub record: Record,
    pub image: &'a EngineImage,
    /// The folder to copy to `/workspace`, or with `is_mounted` to share.
    pub workspace: Option<PathBuf>,
    pub is_mounted: bool,
    /// Whether the command's output may go to standard output.
    pub owns_stdout: bool,
}

/// A record of this image that starts now.
pub fn new_record(
    name: &str,
    image: &EngineImage,
    command: &[String],
    conditions: &Conditions,
    started_at: String,
) -> Result<Record> {
    let recipe = Recipe::of(&image.config)?;
    Ok(Record {
        id: host::unique_id()[..12].to_owned(),
        image: name.to_owned(),
        digest: Some(image.digest(name.trim_start_matches("docker://"))),
        image_id: Some(image.id.clone()),
        pullable: image.repo_digests.iter().map(ToString::to_string).collect(),
        class: image.config.config.labels.get(CLASS_LABEL).cloned(),
        manifest_digest: recipe.as_ref().map(|recipe| recipe.manifest.digest()),
        lock_digest: recipe.as_ref().and_then(|recipe| recipe.lock.clone()),
        agent: recipe.map(|recipe| recipe.manifest.agent).unwrap_or_default(),
        command: command.to_vec(),
        conditions: conditions.clone(),
        started_at,
        outcome: Ending::Running,
        ..Record::default()
    })
}

pub fn workspace_folder(context: &Context, given: Option<&PathBuf>) -> Result<Option<PathBuf>> {
    let find = |given: &PathBuf| {
        let folder = context.folder.join(given).canonicalize().ok().filter(|folder| folder.is_dir());
        folder.ok_or_else(|| {
            Diagnostic::new(Code::Usage, format!("{} is not a folder", given.display()))
                .hint("check the path")
                .invalid()
        })
    };
    given.map(find).transpose()
}

/// The values of the caller's variables with these names.
pub fn secret_values(names: &[String]) -> Result<Vec<String>> {
    let value = |name: &String| {
        let shown = name.split('=').next().unwrap_or(name);
        let problem = Diagnostic::new(Code::Usage, format!("the secret `{shown}` is not in the environment"))
            .hint("export it, and pass only its name");
        std::env::var(shown).ok().filter(|value| !value.is_empty() && shown == name).ok_or(problem.invalid())
    };
    names.iter().map(value).collect()
}

impl Launch<'_> {
    /// Writes the record, runs the command to its end, and completes the record.
    /// `then` gets the stopped container and the command's exit code.
    pub fn run<T>(
        mut self,
        store: &Store,
        then: impl FnOnce(Container, u8) -> Result<T>,
    ) -> Result<(Record, T)> {
        let secrets = secret_values(&self.record.secrets)?;
        if secrets.iter().any(|secret| self.record.command.iter().any(|word| word.contains(secret))) {
            let problem = Diagnostic::new(
                Code::SecretFound,
                "the command holds the value of a secret, and would be recorded",
            );
            return Err(problem.hint("let the container's shell expand it: sh -c '… \"$NAME\"'").invalid());
        }
        self.record.workspace = self.workspace.as_ref().map(|folder| Workspace {
            path: folder.to_string_lossy().into_owned(),
            commit: git::commit(folder, "HEAD"),
            dirty: git::changes(folder).map(|changes| !changes.is_empty()),
        });
        let live = store.begin(&self.record)?;
        let ended = self.start(live.id_file());
        let record = &mut self.record;
        (record.outcome, record.ended_at) =
            (if ended.is_ok() { Ending::Exited } else { Ending::Failed }, Some(host::now()));
        store.complete(record)?;
        let result = ended.and_then(|container| then(container, record.exit_code.unwrap_or_default() as u8));
        live.end();
        result.map(|value| (self.record, value))
    }

    fn start(&mut self, id_file: PathBuf) -> Result<Container> {
        let (engine, record) = (Engine::new(), &mut self.record);
        keep(&engine, self.image)?;
        // The init process passes signals on, which a command that is process 1 would ignore.
        let mut arguments = [
            vec!["--init".to_owned(), "--interactive".into(), "--entrypoint=".into()],
            record.conditions.flags(),
        ]
        .concat();
        arguments.extend(
            (std::io::stdin().is_terminal() && std::io::stdout().is_terminal() && self.owns_stdout)
                .then(|| "--tty".to_owned()),
        );
        arguments.extend(record.secrets.iter().map(|name| format!("--env={name}")));
        arguments.extend(self.workspace.iter().map(|_| "--workdir=/workspace".to_owned()));
        arguments.extend(
            self.workspace
                .iter()
                .filter(|_| self.is_mounted)
                .map(|folder| format!("--volume={}:/workspace", folder.display())),
        );
        arguments.push(record.snapshot.as_ref().unwrap_or(&self.image.id).to_string());
        let container = engine.create_noting_id(
            &arguments.iter().chain(&record.command).map(String::as_str).collect::<Vec<_>>(),
            id_file,
        )?;

        if let Some(folder) = self.workspace.as_ref().filter(|_| !self.is_mounted) {
            let entries = walkdir::WalkDir::new(folder).min_depth(1).into_iter().map(|entry| {
                Ok(entry
                    .map_err(std::io::Error::from)?
                    .path()
                    .strip_prefix(folder)
                    .map(PathBuf::from)
                    .unwrap_or_default())
            });
            container.bring(
                folder,
                &entries.collect::<Result<Vec<_>>>()?,
                record.conditions.user.as_ref().unwrap_or(&self.image.config.config.user),
            )?;
        }
        let signalled = (engine.clone(), container.id.clone());
        let attached = container
            .attached()
            .with(|start| if self.owns_stdout { start.clone() } else { start.stdout_to_stderr() });
        attached.hand_over(move |signal| {
            signalled.0.command(["kill", &format!("--signal={signal}"), &signalled.1]).run_quietly()
        })?;

        let mut state = container.state()?;
        if state.running {
            engine.read(&["wait", &container.id])?;
            state = container.state()?;
        }
        if !state.error.is_empty() {
            return Err(Diagnostic::new(
                Code::Engine,
                format!("the container did not start: {}", state.error),
            )
            .hint("check the runtime, network and user")
            .outside());
        }
        let millisecond = |time: &str| time.parse::<jiff::Timestamp>().ok().map(|time| time.as_millisecond());
        record.cold_start_ms = millisecond(&state.started_at)
            .zip(millisecond(&record.started_at))
            .and_then(|(up, asked)| (up - asked).try_into().ok());
        record.exit_code = Some(state.exit_code);
        Ok(container)
    }
}

pub fn kept_tag(id: &Digest) -> String {
    format!("{KEPT}:{}", id.hex())
}

fn keep(engine: &Engine, image: &EngineImage) -> Result<()> {
    if image.tags.contains(&kept_tag(&image.id)) {
        Ok(())
    } else {
        engine.tag(&image.id, &kept_tag(&image.id))
    }
}

/// The container's file system as `image` plus one layer. The config is the image's own, so that
/// nothing of the run's environment is in it. If a file holds a secret, the container is left alone.
pub fn freeze(container: Container, image: &EngineImage, secret_names: &[String]) -> Result<Digest> {
    let engine = Engine::new();
    let committed = engine.image(&engine.read(&["commit", &container.id])?)?;
    let _remove = engine.remove_later(&committed.id);
    let mut config = crate::json::value(&image.config.platform);
    config["config"] = image.raw_settings.clone();
    if committed.config.config.working_dir == "/workspace" {
        config["config"]["WorkingDir"] = "/workspace".into();
    }
    let committed = crate::image::Image::from_engine(&engine, "the container", committed);
    let (clean, left_out) = Clean::of_container(&committed, image.config.rootfs.diff_ids.len(), config)?;
    left_out.iter().for_each(|path| terminal::progress("Leaving out", crate::report::printable(path)));

    let mut findings = Vec::new();
    for (name, value) in secret_names.iter().zip(secret_values(secret_names)?) {
        let hint = format!(
            "the work is in the stopped container: `docker cp {0:.12}:/workspace .`, then `docker rm {0:.12}`",
            container.id
        );
        let holders = clean.holders_of(value.as_bytes())?.into_iter();
        findings.extend(holders.map(|path| {
            Diagnostic::new(
                Code::SecretFound,
                format!("nothing was saved: {path} holds the value of `{name}`"),
            )
            .hint(&hint)
        }));
    }
    if !findings.is_empty() {
        container.abandon();
    }
    Exit::Refused.unless_empty(findings)?;
    let frozen = clean.full(Packer::new(0)?)?.any_image()?.load_into(&engine)?;
    keep(&engine, &frozen).map(|()| frozen.id)
}
