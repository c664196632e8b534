//! Snapshots and prepared starts: freezing a container, who may resume it, and the hooks.

use super::kept::keep;
use super::record::Frozen;
use super::secret_values;
use super::store::{Shelf, Store};
use crate::build::unpacked::Clean;
use crate::engine::{Container, Engine, EngineImage};
use crate::host::home::Home;
use crate::host::process::Command;
use crate::host::{self, terminal};
use crate::image::pack::Packer;
use crate::oci::Digest;
use crate::support::diagnostic::{Code, Diagnostic, Exit, Result};
use crate::support::json;

/// Makes an image of the container's files, `image` plus one layer, and has `shelve` list it.
/// If either fails, the container stays, since it holds the work.
pub fn freeze<T>(
    container: Container,
    image: &EngineImage,
    secret_names: &[String],
    shelve: impl FnOnce(Digest) -> Result<T>,
) -> Result<T> {
    frozen_copy(&container, image, secret_names).and_then(shelve).map_err(|mut failure| {
        let hint = format!("the work is in the stopped container: `docker cp {0:.12}:/workspace .`, then `docker rm {0:.12}`", container.id);
        failure.findings.iter_mut().for_each(|finding| finding.hint = Some(hint.clone()));
        container.abandon();
        failure
    })
}

fn frozen_copy(container: &Container, image: &EngineImage, secret_names: &[String]) -> Result<Digest> {
    let engine = Engine::new();
    let blanks: Vec<String> = secret_names.iter().map(|name| format!("ENV {name}=\"\"")).collect();
    let (committed, _remove) = container.commit(&blanks)?;
    // The config is the image's own, so that nothing of the run's environment is in it.
    let mut config = json::value(&image.config.platform);
    config["config"] = image.raw_settings.clone();
    if committed.config.config.working_dir == "/workspace" {
        config["config"]["WorkingDir"] = "/workspace".into();
    }
    let committed = crate::image::Image::from_engine(&engine, "the container", committed);
    let (clean, left_out) = Clean::of_container(&committed, image.config.rootfs.diff_ids.len(), config)?;
    left_out.iter().for_each(|path| terminal::progress("Leaving out", crate::support::text::printable(path)));

    let mut findings = Vec::new();
    for (name, value) in secret_names.iter().zip(secret_values(secret_names)?) {
        let finding = |path| {
            Diagnostic::new(
                Code::SecretFound,
                format!("nothing was saved: {path} holds the value of `{name}`"),
            )
        };
        findings.extend(clean.holders_of(value.as_bytes())?.into_iter().map(finding));
    }
    Exit::Refused.unless_empty(findings)?;
    let frozen = clean.full(Packer::new(0)?)?.any_image()?.load_into(&engine)?;
    keep(&engine, &frozen).map(|()| frozen.id)
}

pub fn resumable(store: &Store, task: &str, owner: Option<&str>) -> Result<Option<Frozen>> {
    let snapshot = owned(store, task, owner)?;
    match snapshot
        .as_ref()
        .and_then(|snapshot| snapshot.expires_at.as_ref())
        .filter(|time| **time <= host::now())
    {
        Some(time) => {
            let flag = owner.map(|owner| format!(" --owner {owner}")).unwrap_or_default();
            let problem =
                Diagnostic::new(Code::Snapshot, format!("the snapshot of `{task}` expired at {time}"));
            Err(problem.hint(format!("to start afresh: `sandcast snapshots drop {task}{flag}`")).refused())
        }
        None => Ok(snapshot),
    }
}

pub fn owned(store: &Store, task: &str, owner: Option<&str>) -> Result<Option<Frozen>> {
    match store.frozen(Shelf::Snapshots, task)? {
        Some(snapshot) if snapshot.owner.as_deref() != owner => {
            Err(Diagnostic::new(Code::Snapshot, format!("the snapshot of `{task}` belongs to another owner"))
                .hint(if snapshot.owner.is_some() {
                    "use another task, or the right `--owner`"
                } else {
                    "it was saved with no `--owner`, and no USER"
                })
                .refused())
        }
        snapshot => Ok(snapshot),
    }
}

pub fn discard(store: &Store, shelf: Shelf, frozen: &Frozen) -> Result<()> {
    store.unshelve(shelf, &frozen.name)?;
    if shelf == Shelf::Snapshots { Hook::Delete.run(frozen) } else { Ok(()) }
}

#[derive(Debug, Clone, Copy)]
pub enum Hook {
    Create,
    Pause,
    Resume,
    Delete,
}

impl Hook {
    /// Runs the program of that name in the hooks folder, if there is one.
    pub fn run(self, snapshot: &Frozen) -> Result<()> {
        let event = format!("{self:?}").to_lowercase();
        let program = Home::find()?.hooks.join(&event);
        if !program.exists() {
            return Ok(());
        }
        let settings = [
            ("EVENT", event.as_str()),
            ("TASK", &snapshot.name),
            ("OWNER", snapshot.owner.as_deref().unwrap_or_default()),
            ("SNAPSHOT", snapshot.id.as_str()),
        ];
        let hook = settings.iter().fold(Command::new(&program, [""; 0]), |hook, (name, value)| {
            hook.with(|run| run.env(format!("SANDCAST_{name}"), value))
        });
        let output = hook.show()?;
        if output.succeeded {
            Ok(())
        } else {
            Err(output
                .failure(Code::Tool, &format!("the {event} hook"))
                .hint(format!("see {}", program.display()))
                .outside())
        }
    }
}
