//! `pool`: giving a pool its size, and refilling it after a run has used it.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use sandcast_core::host::process;
use sandcast_core::support::{Result, problem, usage};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::Context;

use super::Source;
use super::setup::Setup;
use crate::sandbox::{Conditions, Spec, Variables};
use crate::service::Service;
use crate::store::Pool;
use crate::workspace;

/// A run that lasts longer than this has its container replaced before it ends. A shorter one is not slowed by that.
const PATIENCE: Duration = Duration::from_secs(1);

/// A guard that refills a pool when it is dropped.
pub struct Refill(String);

/// Returns once that many containers are ready.
/// They start from the class's set-up for `workspace`, if it has one.
pub fn resize(
    context: &Context,
    source: &Source,
    flags: &Conditions,
    variables: &Variables,
    workspace: Option<&Path>,
    size: usize,
) -> Result<()> {
    let service = Service::open(context)?;
    let settings = source.settings(context)?;
    let spec = Spec::new(flags.over_settings(&settings), &Variables::new())?;
    if !spec.published.is_empty() && spec.is_published_by_engine() {
        return Err(usage("only one container can publish a port", "leave out `--publish`, or `--network`"));
    }
    let of_that_name = named(&service, &source.name)?;
    if size == 0 && !of_that_name.is_empty() {
        return of_that_name.iter().try_for_each(|pool| service.resize_pool(pool, 0));
    }
    let (name, image) = source.obtain(&service.shelf(context), &spec)?;
    let folder = workspace.map(|given| workspace::find(context, given)).transpose()?;
    let setup = Setup {
        settings: &settings,
        conditions: spec.conditions(),
        variables,
        name: &name,
        image: &image,
        workspace: folder.as_deref(),
    };
    let image = setup.start(context, &service)?;
    let pool = service.describe_pool(&service.site, &source.name, &image, &spec)?;
    for other in of_that_name {
        let is_of_earlier_image = other.key != pool.key && other.conditions == pool.conditions;
        if is_of_earlier_image {
            service.resize_pool(&other, 0)?;
        }
    }
    service.shelf(context).keep(&image)?;
    service.resize_pool(&pool, size)
}

/// Says so where a run misses its pool because the image has changed.
pub fn note_if_outdated(context: &Context, service: &Service, name: &str, image: &EngineImage) -> Result<()> {
    let pools = named(service, name)?;
    if !pools.is_empty() && pools.iter().all(|pool| pool.content != image.content_id()) {
        let note = problem!(NotRestored: "stale-pool", "the pool of `{name}` is of an earlier image, so this run did not use it");
        context.note(note.hint("run `pool` again, or name the image in both commands"));
    }
    Ok(())
}

fn named(service: &Service, name: &str) -> Result<Vec<Pool>> {
    Ok(service
        .pools()?
        .into_iter()
        .filter(|pool| pool.name == name && pool.site.backend == service.site.backend)
        .collect())
}

impl Refill {
    pub fn after_use(key: String) -> Self {
        let early = Self(key.clone());
        std::thread::spawn(move || {
            std::thread::sleep(PATIENCE);
            drop(early);
        });
        Self(key)
    }
}

impl Drop for Refill {
    /// Starts a process that refills the pool, and outlives this one. If that fails, the next run starts its own
    /// container and tries again.
    fn drop(&mut self) {
        let _ = process::spawn_self(["refill", &self.0], Stdio::null());
    }
}
