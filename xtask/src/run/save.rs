//! Making an image of a stopped container's files.

use super::{kept, secrets, spec::RunSpec, upper};
use crate::engine::{Container, Engine, EngineImage};
use crate::image::{Image, Packer, layers::spool};
use crate::oci::tree::{self, File};
use crate::oci::{Digest, Layer, Tree};
use crate::support::Result;

/// Past this many layers of saves, the next one folds them into one.
const MAX_STACKED_LAYERS: usize = 32;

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
        let own_layers = self.image.diff_ids().len();
        if self.spec.start.diff_ids().len() < own_layers + MAX_STACKED_LAYERS
            && engine.is_classic()
            && let Some(upper) = container.upper_folder()?
            && let Some(layer) = upper::read(&upper)?
        {
            return Ok((&self.spec.start, layer));
        }
        let blanks: Vec<String> =
            self.spec.secrets.iter().map(|secret| format!("ENV {}=\"\"", secret.name)).collect();
        let (committed, _remove) = container.commit(&blanks)?;
        let (layers, _) = Image::from_engine(engine, "the container", committed).unpack(0, spool)?;
        let (of_image, of_runs) = layers.split_at(own_layers);
        let before = Tree::new().with(of_image)?;
        Ok((self.image, tree::difference(&before, &before.with(of_runs)?)))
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
