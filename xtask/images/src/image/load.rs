//! Streaming an image into the engine.

use std::io::{self, Read, Seek, Write};

use sandcast_core::host::terminal;
use sandcast_core::oci::{OWN_NAMES, sha256_hex};
use sandcast_core::support::{Result, problem};
use serde_json::json;
use tar::EntryType;

use super::{Image, Place, Stored, decompressed};
use crate::engine::{Engine, EngineImage};
use crate::layer::Facts;

impl Image {
    /// Makes the engine hold the image, with no tag, and gives its view of it.
    pub fn load_into(&self, engine: &Engine) -> Result<EngineImage> {
        match (engine.find_image(self.id.as_str())?, &self.place) {
            (Some(image), _) => Ok(image),
            (None, Place::Engine(..)) => engine.image(self.id.as_str()),
            (None, Place::Stored(stored)) => {
                terminal::progress("Loading", &self.name);
                load(engine, stored, 0, None)
            }
        }
    }

    /// Loads the image, and gives a name for it that `FROM` takes: BuildKit takes no id.
    pub fn name_in(&self, engine: &Engine) -> Result<String> {
        let id = self.load_into(engine)?.id;
        let tag = format!("{OWN_NAMES}/base:{}", id.short());
        engine.note_base(&tag);
        engine.tag(&id, &tag).map(|()| tag)
    }
}

/// Has the engine take in an image. `stored` lacks the first `held` layers of its config, which the engine has.
pub(super) fn load(engine: &Engine, stored: &Stored, held: usize, tag: Option<&str>) -> Result<EngineImage> {
    let names: Vec<String> = (0..held + stored.layers.len()).map(|index| format!("{index}.tar")).collect();
    let config = format!("{}.json", sha256_hex(&stored.raw_config));
    let listing = json!([{ "Config": config, "Layers": names, "RepoTags": Vec::from_iter(tag) }]).to_string();
    let write = |stream: &mut dyn Write| {
        let mut archive = tar::Builder::new(stream);
        let mut add = |name: &str, size: u64, content: &mut dyn Read| {
            let facts = Facts { size, ..Facts::new(EntryType::Regular, 0o644, (0, 0)) };
            archive.append_data(&mut facts.header(0), name, content)
        };
        for (name, layer) in names[held..].iter().zip(&stored.layers) {
            // Older engines cannot read zstd. gzip goes in as it is: an engine on containerd does not fetch a
            // layer that it has unpacked, and can export it later only if it has the registry's own blob.
            if layer.media_type.ends_with("gzip") {
                add(name, layer.size, &mut stored.store.blob(layer)?)?;
            } else {
                let mut plain = tempfile::tempfile()?;
                let size = io::copy(&mut decompressed(stored.store.blob(layer)?)?, &mut plain)?;
                plain.rewind()?;
                add(name, size, &mut plain)?;
            }
        }
        add(&config, stored.raw_config.len() as u64, &mut &stored.raw_config[..])?;
        add("manifest.json", listing.len() as u64, &mut listing.as_bytes())?;
        Ok(archive.finish()?)
    };
    // An engine on containerd gives the image an id of its own.
    engine.image(loaded_id(&engine.feed(&["load", "--quiet"], write)?)?)
}

/// An engine on containerd reports a failure to unpack after the id, and exits with 0.
fn loaded_id(said: &str) -> Result<&str> {
    let last = said.lines().next_back().filter(|line| line.starts_with("Loaded image"));
    let id = last.and_then(|line| line.rsplit([' ', '@']).next());
    id.ok_or_else(|| {
        let problem = problem!(Engine, "the engine did not load the image").because(said);
        problem.hint("check the room on the engine's disk").outside()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_failure_after_the_id_is_a_failure() {
        assert_eq!(super::loaded_id("Loaded image ID: sha256:ab").unwrap(), "sha256:ab");
        assert!(
            super::loaded_id("Loaded image ID: sha256:ab\nError unpacking image: no space left on device")
                .is_err()
        );
    }
}
