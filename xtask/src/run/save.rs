//! Making an image of a stopped container's files.

use std::path::Path;

use super::{kept, launch, secrets, secrets::Secret, upper};
use crate::engine::{Container, Engine, EngineImage};
use crate::host::parallel;
use crate::image::layers::{outline, spool};
use crate::image::{Image, Packer};
use crate::oci::tree::{self, File};
use crate::oci::{Digest, Layer, Tree};
use crate::support::{Failure, Result};

/// Past this many layers of saves, the next one folds them into one.
const MAX_STACKED_LAYERS: usize = 32;
/// What an engine puts into every container.
const MOUNTED: [&str; 8] =
    [".dockerenv", "dev", "proc", "sys", "etc/hostname", "etc/hosts", "etc/mtab", "etc/resolv.conf"];

/// How a container was started, and the image under whatever it started from.
pub struct Save<'a> {
    pub start: &'a EngineImage,
    pub image: &'a EngineImage,
    pub secrets: &'a [Secret],
    pub has_workspace: bool,
}

impl Save<'_> {
    /// The new image's id and its last layer, which lacks the files that `is_left_out`.
    pub fn save(
        &self,
        engine: &Engine,
        container: &Container,
        is_left_out: impl Fn(&str) -> bool,
    ) -> Result<(Digest, Layer<File>)> {
        let (below, mut layer) = self.changes(engine, container)?;
        layer.entries.retain(|(path, _)| !Path::new(path).starts_with(launch::FOLDER));
        secrets::screen(&mut layer, self.secrets, is_left_out)?;
        Ok((stack(engine, below, &layer, self.has_workspace)?.id, layer))
    }

    /// A layer, and the image that it goes on.
    fn changes(&self, engine: &Engine, container: &Container) -> Result<(&EngineImage, Layer<File>)> {
        if self.start.diff_ids().len() < self.image.diff_ids().len() + MAX_STACKED_LAYERS
            && engine.is_classic()
            && let Some(upper) = container.upper_folder()?
            && let Some(layer) = upper::read(&upper)?
        {
            return Ok((self.start, layer));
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

/// Tells the user where the work of a failed save is.
pub fn pointing_to(container: &Container, mut failure: Failure, is_tried_again: bool) -> Failure {
    let again = if is_tried_again { "the next call tries again; " } else { "" };
    let hint = format!(
        "{again}the work is in the stopped container: `docker cp {0:.12}:/workspace .`, then `docker rm {0:.12}` with `-v`",
        container.id
    );
    failure.findings.iter_mut().for_each(|finding| finding.hint = Some(hint.clone()));
    failure
}
