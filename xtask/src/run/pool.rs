//! Containers that are started ahead of their runs. Each is used once.
//!
//! A pool is a folder, named by the sum of all that makes its containers what they are. It holds one file with the id
//! of each. A run takes a container by moving that file to its own lease, which only one can do.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::conditions::Conditions;
use super::record::new_id;
use super::spec::{RUN_LABEL, RunSpec, base_flags};
use super::subject::Subject;
use super::{Store, kept, launch};
use crate::engine::{Container, EngineImage, Lease};
use crate::host::{files, process};
use crate::image::Context;
use crate::manifest::kinds::env::is_variable_name;
use crate::oci::{Digest, sha256_hex};
use crate::support::{Result, json, problem, usage};

const SETTINGS: &str = "pool.json";
/// A run that lasts longer than this has its container replaced before it ends. A shorter one is not slowed by that.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    subject: Subject,
    /// How many unused containers to keep ready; 0 empties the pool
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=100))]
    size: u16,
    #[command(flatten)]
    conditions: Conditions,
}

#[derive(Clone)]
pub struct Pool(PathBuf);

#[derive(Serialize, Deserialize)]
struct Settings {
    /// As it was asked for. A pool of the same name and conditions on another image is outdated.
    name: String,
    flags: Vec<String>,
    image: Digest,
    size: usize,
    #[serde(default)]
    engine: Option<String>,
}

impl Request {
    /// Gives how many are ready.
    pub fn resize(&self, context: &Context) -> Result<usize> {
        // Opening it removes the containers that runs have left.
        Store::open(context)?;
        let conditions = self.subject.conditions(context, &self.conditions)?;
        if !conditions.publish.is_empty() && !conditions.has_gate() {
            return Err(usage(
                "only one container can publish a port",
                "leave out `--publish`, or `--network`",
            ));
        }
        let named = Pool::named(context, &self.subject.name)?;
        if self.size == 0 && !named.is_empty() {
            return named.iter().try_for_each(|pool| pool.empty(context)).map(|()| 0);
        }
        let (_, image) = self.subject.obtain(context, &conditions.network)?;
        let pool = Pool::of(context, &image, &conditions)?;
        let settings = Settings {
            name: self.subject.name.clone(),
            flags: flags(&conditions),
            image: image.id.clone(),
            size: self.size.into(),
            engine: Some(context.engine.identity()),
        };
        for other in named {
            if other.0 != pool.0 && other.settings()?.is_some_and(|old| old.flags == settings.flags) {
                other.empty(context)?;
            }
        }
        kept::keep(&context.engine, &image)?;
        files::write(&pool.0.join(SETTINGS), json::compact(&settings))?;
        pool.tend(context)
    }
}

impl Pool {
    /// Those of this engine.
    pub fn all(Context { home, engine, .. }: &Context) -> Result<Vec<Self>> {
        let (top, mut own) = (home.state("pools")?, Vec::new());
        for pool in files::names_in(&top)?.into_iter().map(|name| Self(top.join(name))) {
            if pool
                .settings()?
                .and_then(|settings| settings.engine)
                .is_none_or(|its| its == engine.identity())
            {
                own.push(pool);
            }
        }
        Ok(own)
    }

    fn named(context: &Context, name: &str) -> Result<Vec<Self>> {
        let mut named = Vec::new();
        for pool in Self::all(context)? {
            if pool.settings()?.is_some_and(|settings| settings.name == name) {
                named.push(pool);
            }
        }
        Ok(named)
    }

    /// Each commit makes a class a new image, which would otherwise miss its pool in silence.
    pub fn note_if_outdated(context: &Context, name: &str, image: &Digest) -> Result<()> {
        let images = Self::named(context, name)?.iter().map(Self::image).collect::<Result<Vec<_>>>()?;
        if !images.is_empty() && !images.contains(&Some(image.clone())) {
            context.note(
                problem!(
                    NotRestored,
                    "the pool of `{name}` is of an earlier image, so this run did not use it"
                )
                .hint("run `pool` again, or name the image in both commands"),
            );
        }
        Ok(())
    }

    pub fn at(folder: &Path) -> Self {
        Self(folder.into())
    }

    /// The one that has containers for this run, if there is one.
    pub fn serving(context: &Context, spec: &RunSpec) -> Result<Option<Self>> {
        let is_mounted = spec.workspace.as_ref().is_some_and(|workspace| workspace.copied.is_none());
        let suits = !is_mounted && spec.shown_secrets().all(|secret| is_variable_name(&secret.name));
        Ok(Some(Self::of(context, &spec.start, &spec.conditions)?).filter(|pool| suits && pool.0.is_dir()))
    }

    /// A run's id and lease, and a running container if there is a pool and it has one. With an empty `id`, the run
    /// takes the one in its container's label.
    pub fn take(
        pool: Option<&Self>,
        context: &Context,
        id: &str,
    ) -> Result<(String, Lease, Option<Container>)> {
        let or = |other: String| if id.is_empty() { other } else { id.to_owned() };
        for (name, file) in pool.map_or(Ok(Vec::new()), Self::ready)? {
            let (id, lease) = (or(name.clone()), Lease::take(&context.home, Some(&or(name)))?);
            // One that has stopped, as after a reboot, goes with its guard.
            let container =
                std::fs::rename(file, lease.id_file()).ok().and_then(|()| context.engine.adopt(&lease));
            if let Some(container) = container.filter(|container| context.engine.is_running(&container.id)) {
                let pool = pool.cloned();
                std::thread::spawn(move || {
                    (std::thread::sleep(PATIENCE), pool.iter().for_each(Self::tend_later))
                });
                return Ok((id, lease, Some(container)));
            }
            lease.end();
        }
        let id = or(new_id());
        Lease::take(&context.home, Some(&id)).map(|lease| (id, lease, None))
    }

    /// In a process that outlives this one. If that fails, the next run starts its own container and tries again.
    pub fn tend_later(&self) {
        let _ = process::spawn_self(["tend".as_ref(), self.0.as_os_str()], Stdio::null());
    }

    /// Brings it to its size, and gives that.
    pub fn tend(&self, context: &Context) -> Result<usize> {
        let turn = fs_err::File::open(&self.0)?;
        turn.file().lock()?;
        let (engine, Some(settings)) = (&context.engine, self.settings()?) else { return Ok(0) };
        for (_, file) in self.ready()?.into_iter().skip(settings.size) {
            let lease = Lease::take(&context.home, None)?;
            if std::fs::rename(file, lease.id_file()).is_ok() {
                engine.reclaim(&lease);
            }
            lease.end();
        }
        while self.ready()?.len() < settings.size {
            let run = new_id();
            let own = [format!("--label={RUN_LABEL}={run}"), settings.image.to_string()];
            let container = engine.create(&[&settings.flags[..], &own, &launch::idle()].concat())?;
            engine.read(&["start", &container.id])?;
            if !engine.is_running(&container.id) {
                return Err(problem!(Engine, "a container of the pool ended at once")
                    .hint("the image needs /bin/sh and sleep")
                    .outside());
            }
            fs_err::rename(&container.id_file, self.0.join(format!("{run}.id")))?;
        }
        if settings.size == 0 {
            fs_err::remove_dir_all(&self.0)?;
        }
        Ok(settings.size)
    }

    pub fn empty(&self, context: &Context) -> Result<()> {
        self.settings()?.into_iter().try_for_each(|old| {
            files::write(&self.0.join(SETTINGS), json::compact(&Settings { size: 0, ..old }))
        })?;
        self.tend(context).map(drop)
    }

    pub fn image(&self) -> Result<Option<Digest>> {
        Ok(self.settings()?.map(|settings| settings.image))
    }

    /// Its folder changes whenever a run takes a container.
    pub fn name_if_idle(&self, longer_than: Duration) -> Result<Option<String>> {
        let is_idle = fs_err::metadata(&self.0)?.modified()?.elapsed().is_ok_and(|idle| idle >= longer_than);
        Ok(self.settings()?.filter(|_| is_idle).map(|settings| settings.name))
    }

    fn of(context: &Context, image: &EngineImage, conditions: &Conditions) -> Result<Self> {
        let passed_on =
            Vec::from_iter(conditions.env.iter().filter(|given| !given.contains('=')).map(std::env::var_os));
        let key = json::compact(&(context.engine.identity(), &image.id, flags(conditions), passed_on));
        context.home.state(&format!("pools/{:.24}", sha256_hex(key))).map(Self)
    }

    fn settings(&self) -> Result<Option<Settings>> {
        let path = self.0.join(SETTINGS);
        fs_err::exists(&path)?.then(|| super::store::decode(&fs_err::read_to_string(path)?)).transpose()
    }

    /// Each by the run id in its label.
    fn ready(&self) -> Result<Vec<(String, PathBuf)>> {
        Ok(files::names_in(&self.0)?
            .iter()
            .filter_map(|name| Some((name.strip_suffix(".id")?.to_owned(), self.0.join(name))))
            .collect())
    }
}

/// What is allowed is no part of a container, but it is of the pool's name: no run gets one that was meant for others.
fn flags(conditions: &Conditions) -> Vec<String> {
    let mut hosts = [conditions.allow.clone(), conditions.bound_secrets().cloned().collect()].concat();
    hosts.sort();
    [
        base_flags(conditions),
        vec![
            launch::own_flag(),
            launch::volume_flag(),
            format!("--label=sandcast.pool={:.12}", sha256_hex(hosts.join(" "))),
        ],
    ]
    .concat()
}
