//! Making an image of a stopped container's files.

use std::path::Path;

use super::{kept, secrets, spec::RunSpec, upper};
use crate::engine::{Container, Engine, EngineImage};
use crate::host::parallel;
use crate::image::layers::{outline, spool};
use crate::image::{Image, Packer};
use crate::oci::tree::{self, File};
use crate::oci::{Digest, Layer, Tree};
use crate::support::Result;

/// Past this many layers of saves, the next one folds them into one.
const MAX_STACKED_LAYERS: usize = 32;
/// What an engine puts into every container.
const MOUNTED: [&str; 8] =
    [".dockerenv", "dev", "proc", "sys", "etc/hostname", "etc/hosts", "etc/mtab", "etc/resolv.conf"];

/// How a container was started, and the image under whatever it started from.
pub struct Save<'a> {
    pub spec: &'a RunSpec,
    pub image: &'a EngineImage,
}

impl Save<'_> {
    /// `list` gets the new image's id and its last layer. If anything fails, the container stays, since it holds the work.
    pub fn save<T>(
        &self,
        engine: &Engine,
        container: Container,
        list: impl FnOnce(Digest, &Layer<File>) -> Result<T>,
    ) -> Result<T> {
        let saved = self.changes(engine, &container).and_then(|(below, mut layer)| {
            secrets::screen(&mut layer, &self.spec.secrets)?;
            list(stack(engine, below, &layer, self.spec.workspace.is_some())?.id, &layer)
        });
        saved.map_err(|mut failure| {
            let hint = format!("the work is in the stopped container: `docker cp {0:.12}:/workspace .`, then `docker rm {0:.12}`", container.id);
            failure.findings.iter_mut().for_each(|finding| finding.hint = Some(hint.clone()));
            container.abandon();
            failure
        })
    }

    /// A layer, and the image that it goes on.
    fn changes(&self, engine: &Engine, container: &Container) -> Result<(&EngineImage, Layer<File>)> {
        if self.spec.start.diff_ids().len() < self.image.diff_ids().len() + MAX_STACKED_LAYERS
            && engine.is_classic()
            && let Some(upper) = container.upper_folder()?
            && let Some(layer) = upper::read(&upper)?
        {
            return Ok((&self.spec.start, layer));
        }
        // Not `commit`: on fuse-overlayfs it misses some deletions, and its image would hold the secrets.
        let (of_image, _) = Image::from_engine(engine, "the image", self.image.clone()).unpack(0, outline)?;
        let exported = spool(&mut parallel::read_ahead(container.export()?))?;
        let (mut before, mut after) = (Tree::new().with(&of_image)?, Tree::new().with(&[exported])?);
        for tree in [&mut before, &mut after] {
            tree.files.retain(|path, _| !MOUNTED.iter().any(|mounted| Path::new(path).starts_with(mounted)));
        }
        Ok((self.image, tree::difference(&before, &after)))
    }
}

/// Has the engine keep `below` with one more layer. The config is that of `below`, so nothing of a run's environment is in it.
pub fn stack(
    engine: &Engine,
    below: &EngineImage,
    layer: &Layer<File>,
    has_workspace: bool,
) -> Result<EngineImage> {
    let (packer, mut image) = (Packer::temporary(0)?, below.clone());
    let added = packer.add_layer(layer, |_| Ok(()))?;
    let diff_ids: Vec<Digest> =
        below.diff_ids().iter().cloned().chain(added.map(|(diff_id, ())| diff_id)).collect();
    if has_workspace {
        image.raw_settings["WorkingDir"] = "/workspace".into();
    }
    let config = image.normalized_config(&diff_ids);
    let stacked =
        packer.load(engine, &Image::from_engine(engine, "the image", image), config, &diff_ids, None)?;
    kept::keep(engine, &stacked).map(|()| stacked)
}
