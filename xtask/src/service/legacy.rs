//! What releases up to store schema 3 leave in the state folder: leases of runs, and pools as folders.
//! Their containers have no guest, so they can only be removed or handed to the user.

use std::path::Path;

use sandcast_core::host::files;
use sandcast_core::support::{Result, problem};
use sandcast_images::engine::{Lease, noted_id};
use sandcast_images::image::Context;
use serde::Deserialize;

use crate::sandbox::Record;
use crate::sandbox::record::Ending;
use crate::store::{self, Store};

#[derive(Deserialize)]
struct PoolSettings {
    name: String,
    #[serde(default)]
    engine: Option<String>,
}

pub fn retire(context: &Context, store: &Store) -> Result<()> {
    for lease in Lease::abandoned(&context.home)? {
        context.or_note(retire_lease(context, store, &lease));
    }
    let pools = context.home.state("pools")?;
    for name in files::names_in(&pools)? {
        context.or_note(retire_pool(context, &pools.join(name)));
    }
    Ok(())
}

fn retire_lease(context: &Context, store: &Store, lease: &Lease) -> Result<()> {
    let run = lease.run.as_deref().unwrap_or_default();
    if let Some(record) = store.find_run(run)?
        && record.outcome == Ending::Running
    {
        store.complete(&Record { outcome: Ending::Interrupted, ..record })?;
    }
    let unsaved_mark = lease.id_file().with_extension("unsaved");
    if fs_err::exists(&unsaved_mark)? {
        if let Some(id) = noted_id(&lease.id_file()) {
            let note = problem!(NotRestored: "earlier-release", "an earlier release was cut short before it had saved the run `{run}`");
            context.note(note.hint(format!("the work is in its container: `docker cp {id:.12}:/workspace .`, then `docker rm -f {id:.12}` with `-v`")));
            fs_err::remove_file(lease.id_file())?;
        }
        fs_err::remove_file(unsaved_mark)?;
    }
    context.engine.reclaim(lease);
    Ok(())
}

fn retire_pool(context: &Context, folder: &Path) -> Result<()> {
    let settings = folder.join("pool.json");
    if fs_err::exists(&settings)? {
        let PoolSettings { name, engine } = store::decode(&fs_err::read_to_string(settings)?)?;
        if engine.is_some_and(|engine| engine != context.engine.identity()) {
            return Ok(());
        }
        for file in files::names_in(folder)?.iter().filter(|file| file.ends_with(".id")) {
            if let Some(id) = noted_id(&folder.join(file)) {
                context.engine.remove_container(&id)?;
            }
        }
        let note = problem!(NotRestored: "earlier-release", "an earlier release made the pool of `{name}`, so it was emptied");
        context.note(note.hint("run `sandcast pool` again"));
    }
    Ok(fs_err::remove_dir_all(folder)?)
}
