//! Moving an image into the engine and out of it.

use std::io::Read;

use super::{Image, Place, Stored, decompressed, on_disk};
use crate::engine::{Engine, EngineImage};
use crate::host::files::Scratch;
use crate::host::terminal;
use crate::oci::OWN_NAMES;
use crate::support::diagnostic::{Code, Diagnostic, Result};

impl Image {
    /// Makes the engine hold the image, with no tag, and gives its view of it.
    pub fn load_into(&self, engine: &Engine) -> Result<EngineImage> {
        let (None, Place::Stored(stored)) = (engine.find_image(self.id.as_str())?, &self.place) else {
            return engine.image(self.id.as_str());
        };
        terminal::progress("Loading", &self.name);
        let scratch = Scratch::new()?;
        let path = scratch.path.join("image.tar");
        let mut archive = tar::Builder::new(fs_err::File::create(&path)?);
        let mut add = |name: &str, content: &mut dyn Read| {
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            let mut member = archive.append_writer(&mut header, name)?;
            std::io::copy(content, &mut member).and_then(|_| member.finish())
        };
        let names: Vec<String> = (0..stored.layers.len()).map(|index| format!("{index}.tar")).collect();
        for (name, layer) in names.iter().zip(&stored.layers) {
            // Older engines cannot read zstd. Any other blob goes in as it is: an engine on containerd does not
            // fetch a layer that it has unpacked, and can export it later only if it has the registry's own blob.
            let mut blob = stored.store.blob(layer)?;
            if layer.media_type.ends_with("gzip") {
                add(name, &mut blob)?
            } else {
                add(name, &mut decompressed(blob)?)?
            }
        }
        let config = format!("{}.json", self.id.hex());
        add(&config, &mut &stored.raw_config[..])?;
        add(
            "manifest.json",
            &mut serde_json::json!([{ "Config": config, "Layers": names }]).to_string().as_bytes(),
        )?;
        archive.finish()?;
        // An engine on containerd gives the image an id of its own.
        let said = engine.read(&["load", "--quiet", "--input", &path.to_string_lossy()])?;
        engine.image(loaded_id(&said)?)
    }

    /// Loads the image, and gives a name for it that `FROM` takes: BuildKit takes no id.
    pub fn name_in(&self, engine: &Engine) -> Result<String> {
        let id = self.load_into(engine)?.id;
        let tag = format!("{OWN_NAMES}/base:{}", id.short());
        engine.tag(&id, &tag).map(|()| tag)
    }

    /// The image with its layers at hand. One that is in the engine is saved into `scratch`.
    pub fn stored(&self, scratch: &Scratch) -> Result<Stored> {
        let engine = match &self.place {
            Place::Stored(stored) => return Ok(stored.clone()),
            Place::Engine(engine) => engine,
        };
        terminal::progress("Exporting", &self.name);
        let name = format!("{}.tar", self.id.hex());
        engine
            .command(["save", self.id.as_str()])
            .with(|save| save.stdout_path(scratch.path.join(&name)))
            .read(Code::Engine)?;
        on_disk::open(&scratch.path, &name, Some(&self.config.platform))?.stored(scratch)
    }
}

/// An engine on containerd reports a failure to unpack after the id, and exits with 0.
fn loaded_id(said: &str) -> Result<&str> {
    let id = said
        .lines()
        .next_back()
        .filter(|line| line.starts_with("Loaded image"))
        .and_then(|line| line.rsplit([' ', '@']).next());
    id.ok_or_else(|| {
        let problem = Diagnostic::new(Code::Engine, format!("the engine did not load the image: {said}"));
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
