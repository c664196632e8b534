//! Where sandcast keeps what is not in a project.

use std::path::PathBuf;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::support::diagnostic::{Code, Diagnostic, Result};
use crate::support::json;

#[derive(Debug, Clone)]
pub struct Home {
    /// Safe to delete.
    pub cache: PathBuf,
    /// Not safe to delete: the last builds and the records of runs.
    pub state: PathBuf,
    pub hooks: PathBuf,
}

impl Home {
    pub fn find() -> Result<Self> {
        if let Some(home) = std::env::var_os("SANDCAST_HOME").filter(|home| !home.is_empty()) {
            let home = std::path::absolute(home)?;
            return Ok(Self {
                cache: home.join("cache"),
                state: home.join("state"),
                hooks: home.join("hooks"),
            });
        }
        let folders = directories::ProjectDirs::from("", "", "sandcast").ok_or_else(|| {
            Diagnostic::new(Code::Usage, "this user has no home folder").hint("set SANDCAST_HOME").invalid()
        })?;
        Ok(Self {
            cache: folders.cache_dir().to_owned(),
            state: folders.data_local_dir().to_owned(),
            hooks: folders.config_dir().join("hooks"),
        })
    }

    /// The locks of what is going on now.
    pub fn running(&self) -> PathBuf {
        self.state.join("running")
    }

    /// The value kept under `key`, or else a new one. A cache that is damaged or cannot be written
    /// only costs time.
    pub fn cached<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let path = self.cache.join(key);
        if let Some(kept) = std::fs::read(&path).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            return Ok(kept);
        }
        let made = make()?;
        let _ = super::files::write(&path, json::compact(&made));
        Ok(made)
    }
}
