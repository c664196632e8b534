//! All that `prune` holds to one size: the cache folder's files, and the bases in the engine.

use std::path::PathBuf;

use crate::engine::bases;
use crate::host::cache::{self, Cached};
use crate::host::files;
use crate::image::Context;
use crate::support::Result;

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
