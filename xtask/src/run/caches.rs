//! All that `prune` holds to one size: the cache folder's files, and the bases in the engine.

use std::path::PathBuf;

use sandcast_core::host::cache::Cached;
use sandcast_core::host::{cache, files};
use sandcast_core::support::Result;
use sandcast_images::engine::bases;
use sandcast_images::image::Context;

pub enum Piece {
    File(PathBuf),
    Base(String),
}

pub fn all(Context { home, engine, .. }: &Context) -> Result<Vec<Cached<Piece>>> {
    let mut all = Vec::from_iter(engine.noted_bases()?.into_iter().map(|one| one.map(Piece::Base)));
    for name in files::names_in(&home.cache("")?)?.iter().filter(|name| *name != bases::NOTES) {
        let folder = home.cache(name)?;
        if folder.is_dir() {
            all.extend(cache::files_in(&folder)?.into_iter().map(|one| one.map(Piece::File)));
        }
    }
    Ok(all)
}
