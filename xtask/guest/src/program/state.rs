//! What the guest keeps on its volume, so that it still knows it after the container was stopped and started again.

use std::io;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sandcast_guest::protocol::OWN;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::at;

pub const CONFIG: &str = "config.json";
/// How the main command ended.
pub const EXIT: &str = "exit.json";

/// A path in the folder that only the guest's own user can read.
pub fn path(name: &str) -> PathBuf {
    Path::new(OWN).join("private").join(name)
}

pub fn prepare() -> io::Result<()> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(path("")).map_err(at(path("")))?;
    std::fs::set_permissions(OWN, PermissionsExt::from_mode(0o755))
}

pub fn save(name: &str, value: &impl Serialize) -> io::Result<()> {
    let draft = path("draft");
    std::fs::write(&draft, serde_json::to_vec(value)?).map_err(at(&draft))?;
    std::fs::rename(draft, path(name))
}

pub fn load<T: DeserializeOwned>(name: &str) -> io::Result<Option<T>> {
    match std::fs::read(path(name)) {
        Ok(bytes) => Ok(Some(serde_json::from_slice(&bytes)?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(at(path(name))(error)),
    }
}
