//! Where sandcast keeps what is not in a project.

use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files;
use crate::oci::sha256_hex;
use crate::support::{Result, json, usage};

/// A user with no home folder can still run the commands that keep nothing.
#[derive(Debug, Clone)]
pub struct Home(Option<[PathBuf; 3]>);

impl Home {
    /// Finds the folders under `SANDCAST_HOME`, or else in the platform's usual places.
    pub fn find() -> Result<Self> {
        if let Some(home) = std::env::var_os("SANDCAST_HOME").filter(|home| !home.is_empty()) {
            return Ok(Self::at(&std::path::absolute(home)?));
        }
        let usual = directories::ProjectDirs::from("", "", "sandcast");
        Ok(Self(usual.map(|usual| {
            [usual.cache_dir().into(), usual.data_local_dir().into(), usual.config_dir().into()]
        })))
    }

    /// A home with all three of its folders in one.
    pub fn at(folder: &Path) -> Self {
        Self(Some([folder.join("cache"), folder.join("state"), folder.to_owned()]))
    }

    /// A path in the cache folder, which is safe to delete.
    pub fn cache(&self, path: &str) -> Result<PathBuf> {
        self.inside(0, path)
    }

    /// A path in the state folder, which has the last builds and the records of runs, and is not safe to delete.
    pub fn state(&self, path: &str) -> Result<PathBuf> {
        self.inside(1, path)
    }

    /// What the user writes: hooks, and the files of agents.
    pub fn settings(&self, path: &str) -> Result<PathBuf> {
        self.inside(2, path)
    }

    /// The value in the cache under `key`. A cache that is damaged or cannot be written only costs time.
    pub fn recall<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(&std::fs::read(self.cache(key).ok()?).ok()?).ok()
    }

    /// Gives the cached value, or else makes it and puts it into the cache.
    pub fn recall_or<T: Serialize + DeserializeOwned>(
        &self,
        key: &str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(value) = self.recall(key) {
            return Ok(value);
        }
        let value = make()?;
        self.remember(key, &value);
        Ok(value)
    }

    /// Puts a value into the cache. A failure is ignored, since the value can be made again.
    pub fn remember(&self, key: &str, value: &impl Serialize) {
        let _ = self.cache(key).and_then(|path| files::write(&path, json::compact(value)));
    }

    fn inside(&self, folder: usize, path: &str) -> Result<PathBuf> {
        self.0
            .as_ref()
            .map(|folders| folders[folder].join(path))
            .ok_or_else(|| usage("this user has no home folder", "set SANDCAST_HOME"))
    }
}

/// The cache's key for what follows from these inputs alone.
pub fn cache_key(folder: &str, inputs: &impl Serialize) -> String {
    format!("{folder}/{}.json", sha256_hex(json::compact(inputs)))
}

/// The user's own home folder, where other programs keep their settings.
pub fn of_user(path: &str) -> Option<PathBuf> {
    Some(directories::BaseDirs::new()?.home_dir().join(path))
}

/// A path under the folder that a variable names.
pub fn under_variable(name: &str, path: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|folder| !folder.is_empty()).map(|folder| PathBuf::from(folder).join(path))
}

/// A path in Docker's folder of settings.
pub fn of_docker(path: &str) -> Option<PathBuf> {
    under_variable("DOCKER_CONFIG", path).or_else(|| of_user(&format!(".docker/{path}")))
}

/// A path in the user's `.config`, as Podman and rootless Docker find it.
pub fn of_settings(path: &str) -> Option<PathBuf> {
    under_variable("XDG_CONFIG_HOME", path).or_else(|| of_user(&format!(".config/{path}")))
}
