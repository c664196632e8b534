//! A build as it is published: normalised, and either whole or as a delta on an earlier release.

use std::io::{BufReader, BufWriter, Seek, Write};

use serde_json::Value;

use crate::host::files::Scratch;
use crate::host::{parallel, terminal};
use crate::image::artifact::Parcel;
use crate::image::pack::Packer;
use crate::image::{Image, Stored, decompressed};
use crate::oci::document::{corrupt, parse_json};
use crate::oci::tree::{self, Difference, Tree};
use crate::oci::{Descriptor, Digest, config};
use crate::release::delta_limits;
use crate::support::diagnostic::Result;

pub struct Clean {
    tree: Tree,
    base: Tree,
    base_layers: Vec<Digest>,
    /// The bytes in the base's layers, those that it hides itself included.
    base_bytes: u64,
    config: Value,
    built: Stored,
    spool: std::fs::File,
    scratch: Scratch,
}

pub struct Delta {
    pub parcel: Parcel,
    /// Files that the earlier layers still hold.
    pub deleted: Vec<String>,
}

impl Clean {
    pub fn of(image: &Image, base_layers: usize) -> Result<Self> {
        let mut clean = Self::as_it_is(image, base_layers)?;
        clean.tree = tree::normalize(&clean.base, &clean.tree, &mut clean.spool)?;
        Ok(clean)
    }

    /// A committed container, with its times as they are and another config. Also gives the
    /// credential files that were left out.
    pub fn of_container(image: &Image, base_layers: usize, config: Value) -> Result<(Self, Vec<String>)> {
        let mut clean = Self { config, ..Self::as_it_is(image, base_layers)? };
        let left_out = clean.tree.leave_out_credentials(&clean.base);
        Ok((clean, left_out))
    }

    pub fn holders_of(&self, secret: &[u8]) -> Result<Vec<String>> {
        Ok(self.tree.holders_of(secret, &self.base, &mut &self.spool)?)
    }

    fn as_it_is(image: &Image, base_layers: usize) -> Result<Self> {
        let scratch = Scratch::new()?;
        let built = image.stored(&scratch)?;
        terminal::progress("Normalising", &image.name);
        let mut spool = tempfile::tempfile_in(&scratch.path)?;
        let (of_base, of_build) = built.layers.split_at(base_layers.min(built.layers.len()));
        let mut base = Tree::default();
        let base_bytes = lay(&mut base, &built, of_base, &mut BufWriter::new(&mut spool))?;
        let mut tree = base.clone();
        lay(&mut tree, &built, of_build, &mut BufWriter::new(&mut spool))?;
        let (base_layers, config) = (
            image.config.rootfs.diff_ids[..of_base.len()].to_vec(),
            parse_json("the image's config", &built.raw_config)?,
        );
        Ok(Self { tree, base, base_layers, base_bytes, config, built, spool, scratch })
    }

    /// The base's layers as they are, and one more.
    pub fn full(&self, mut packer: Packer) -> Result<Parcel> {
        let kept =
            self.base_layers.iter().enumerate().map(|(index, diff_id)| {
                Ok((diff_id.clone(), packer.keep_layer(&self.built, index, diff_id)?))
            });
        let mut layers = kept.collect::<Result<Vec<_>>>()?;
        layers.extend(self.layer_from(&self.base, &mut packer)?);
        self.finish(packer, layers)
    }

    /// The earlier release's layers and one more, or else the reason why that is a bad idea.
    pub fn delta(
        &self,
        earlier: &Image,
        earlier_base_layers: usize,
        mut packer: Packer,
    ) -> Result<Result<Delta, String>> {
        let diff_ids = &earlier.config.rootfs.diff_ids;
        if diff_ids.get(..earlier_base_layers) != Some(&self.base_layers[..]) {
            return Ok(Err("the base has changed".into()));
        }
        let stored = earlier.stored(&self.scratch)?;
        let mut old = self.base.clone();
        let mut bytes = lay(&mut old, &stored, &stored.layers[earlier_base_layers..], &mut std::io::empty())?;
        packer.reuse(earlier);
        let kept = diff_ids
            .iter()
            .enumerate()
            .map(|(index, diff_id)| Ok((diff_id.clone(), packer.keep_layer(&stored, index, diff_id)?)));
        let mut layers = kept.collect::<Result<Vec<_>>>()?;
        layers.extend(self.layer_from(&old, &mut packer)?);
        let parcel = self.finish(packer, layers)?;

        // The proof reads the bytes that will be pushed, not the plan that they were made from.
        let packed = parcel.any_image()?.stored(&self.scratch)?;
        let mut result = old.clone();
        bytes += lay(&mut result, &packed, &packed.layers[diff_ids.len()..], &mut std::io::empty())?;
        if let Some(difference) = self.differences(&result, &packed)?.first() {
            return Err(corrupt(format!(
                "the delta does not give the clean build: {} differs",
                difference.path
            )));
        }
        let changed = self.tree.0.iter().filter(|(path, node)| self.base.0.get(*path) != Some(node));
        let whole = Tree(changed.map(|(path, node)| (path.clone(), node.clone())).collect()).size();
        // The first layer above the base is the full release's own.
        let (deltas, wasted_bytes) =
            ((diff_ids.len() - earlier_base_layers) as u64, bytes.saturating_sub(whole));
        if let Some(why) = delta_limits::refusal(self.base_bytes + whole, wasted_bytes, deltas) {
            return Ok(Err(why));
        }
        let deleted = tree::difference(&old, &self.tree)
            .deleted
            .iter()
            .map(|path| format!("/{}", String::from_utf8_lossy(path)))
            .collect();
        Ok(Ok(Delta { parcel, deleted }))
    }

    /// How the files and settings of another image differ, however it is cut into layers.
    pub fn compare(&self, other: &Image) -> Result<Vec<Difference>> {
        let (stored, mut tree) = (other.stored(&self.scratch)?, Tree::default());
        lay(&mut tree, &stored, &stored.layers, &mut std::io::empty())?;
        self.differences(&tree, &stored)
    }

    fn differences(&self, tree: &Tree, stored: &Stored) -> Result<Vec<Difference>> {
        Ok([
            config::compare(&self.config, &parse_json("the image's config", &stored.raw_config)?),
            tree::compare(&self.tree, tree),
        ]
        .concat())
    }

    fn layer_from(&self, old: &Tree, packer: &mut Packer) -> Result<Option<(Digest, Descriptor)>> {
        let change = tree::difference(old, &self.tree);
        if change.is_empty() {
            return Ok(None);
        }
        let mut layer = tempfile::tempfile_in(&self.scratch.path)?;
        change.write(&mut &self.spool, BufWriter::with_capacity(1 << 18, &mut layer))?;
        layer.rewind()?;
        packer.add_layer(BufReader::new(layer)).map(Some)
    }

    fn finish(&self, packer: Packer, layers: Vec<(Digest, Descriptor)>) -> Result<Parcel> {
        let (diff_ids, layers): (Vec<_>, Vec<_>) = layers.into_iter().unzip();
        packer.finish(&config::normalized(&self.config, &diff_ids), layers)
    }
}

fn lay(
    tree: &mut Tree,
    stored: &Stored,
    layers: &[Descriptor],
    spool: &mut (impl Write + Seek),
) -> Result<u64> {
    let bytes = layers
        .iter()
        .map(|layer| tree.apply(parallel::read_ahead(decompressed(stored.store.blob(layer)?)?), spool))
        .sum();
    spool.flush()?;
    bytes
}
