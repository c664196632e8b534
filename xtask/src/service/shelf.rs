//! Where images and snapshots are kept: in the engine, in a registry, or in both. Each is known by its id.
//!
//! A cluster starts only what a registry has, and needs no engine. Docker starts only what the engine has. With a
//! registry it puts each snapshot there too, so that any machine can go on from it.

use sandcast_core::host::site::Site;
use sandcast_core::host::terminal;
use sandcast_core::oci::document::parse_json;
use sandcast_core::oci::{Digest, Reference, is_loopback};
use sandcast_core::support::{Result, diagnostic, problem};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::{Artifact, Context, Image, Packer, Packing, Place, parse_reference, push};
use sandcast_images::layer::Layer;
use sandcast_images::layer::tree::File;
use serde_json::Value;

use crate::backend::kubernetes::no_registry;
use crate::sandbox::WORKSPACE;
use crate::store::Store;

/// The engine's tags that keep `docker image prune` from taking what a record, a snapshot or a pool needs.
pub const KEPT: &str = "sandcast.local/kept";
/// A snapshot is pushed once and pulled about as often, so it is compressed quickly.
const LEVEL: u32 = 1;

/// Where recorded images and snapshots are kept: in the engine, and in the site's registry.
pub struct Shelf<'a> {
    pub context: &'a Context,
    pub store: &'a Store,
    pub site: Site,
}

/// The tag that keeps an image in the engine.
pub fn tag_of(id: &Digest) -> String {
    format!("{KEPT}:{}", id.hex())
}

/// The name of the repository that is this store's alone, so that its `prune` takes nothing of another's.
pub fn own_repository(store: &Store) -> Result<String> {
    Ok(format!("sandcast-{}", hex::encode(&store.shared_key("repository")?[..6])))
}

/// The reference by which a site's nodes can pull an image, if it has one. This machine's loopback is not theirs.
pub fn place_for(store: &Store, site: &Site, id: &Digest) -> Result<Option<String>> {
    let own = site.registry.as_deref().map(|registry| registry.split('/').next().unwrap_or(registry));
    let host_of = |text: &String| {
        Reference::parse(text).map(|reference| reference.registry().to_owned()).unwrap_or_default()
    };
    let mut places = store.places(id)?;
    places.retain(|text| own == Some(&host_of(text)) || !is_loopback(&host_of(text)));
    Ok(places.into_iter().min_by_key(|text| own != Some(&host_of(text))))
}

impl Shelf<'_> {
    /// The image, ready for this site to start it. `None` if nobody has it any more.
    pub fn find(&self, id: &Digest) -> Result<Option<EngineImage>> {
        let engine = &self.context.engine;
        if !self.site.is_cluster()
            && let Some(held) = engine.find_image(id.as_str())?
        {
            return Ok(Some(held));
        }
        let places = self.store.places(id)?;
        if places.is_empty() {
            // A machine that has no engine has no image either.
            return if self.site.is_cluster() {
                Ok(engine.find_image(id.as_str()).ok().flatten())
            } else {
                Ok(None)
            };
        }
        let opened = places.iter().map(|place| Ok((place, self.open_place(place)?)));
        let (place, image) = match diagnostic::first(opened, gone(id)) {
            Ok(found) => found,
            Err(failure) => return engine.find_image(id.as_str()).ok().flatten().map(Some).ok_or(failure),
        };
        if self.site.is_cluster() {
            return Ok(Some(EngineImage { id: id.clone(), ..described(&image, Vec::new())? }));
        }
        // An engine on containerd gives it an id of its own, so it is found again by its tag.
        let loaded = engine.find_image(&tag_of(id))?.map_or_else(|| image.load_into(engine), Ok)?;
        engine.tag(&loaded.id, &tag_of(id))?;
        self.store.note_place(&loaded.id, place)?;
        Ok(Some(loaded))
    }

    /// Finds an image that must still be kept.
    pub fn get(&self, id: &Digest) -> Result<EngineImage> {
        self.find(id)?.ok_or_else(|| gone(id).outside())
    }

    /// An image by its reference. For a cluster it is not pulled, since the nodes do that.
    pub fn obtain(&self, name: &str, platform: Option<&str>) -> Result<EngineImage> {
        let engine = &self.context.engine;
        if !self.site.is_cluster() {
            return name
                .strip_prefix("docker://")
                .map_or_else(|| engine.obtain(name, platform), |reference| engine.pull(reference, platform));
        }
        let image =
            Image::open(name, self.context, platform.and_then(sandcast_core::oci::Platform::parse).as_ref())?;
        match &image.place {
            Place::Engine(..) => engine.image(image.id.as_str()),
            Place::Stored(_) => described(
                &image,
                vec![parse_reference(name.trim_start_matches("docker://"))?.with_digest(&image.digest)],
            ),
        }
    }

    /// Keeps an image for as long as anything needs it, where this site starts from. For a cluster, gives its place.
    pub fn keep(&self, image: &EngineImage) -> Result<Option<String>> {
        if self.site.is_cluster() {
            return self.place(image).map(Some);
        }
        let tag = tag_of(&image.id);
        if !image.tags.contains(&tag) {
            self.context.engine.tag(&image.id, &tag)?;
        }
        Ok(None)
    }

    /// Makes and keeps `below` with one more layer. The config is that of `below`, so no run's variable is in it.
    pub fn stack(
        &self,
        below: &EngineImage,
        layer: &Layer<File>,
        has_workspace: bool,
    ) -> Result<EngineImage> {
        let held = if self.site.is_cluster() {
            None
        } else {
            Some(self.stack_in_engine(below, layer, has_workspace, None)?)
        };
        if let Some(held) = &held {
            self.keep(held)?;
            if self.site.registry.is_none() {
                return Ok(held.clone());
            }
        }
        let place = self.place(below)?;
        let mut packer = Packer::temporary(LEVEL)?;
        packer.reuse(&self.open_place(&place)?)?;
        let (image, config) = on_top(below, layer, has_workspace, &packer)?;
        let image = held.unwrap_or(EngineImage { id: Digest::of(&config), ..image.clone() });
        let neighbour = Some(self.context.registries.repository(&parse_reference(&place)?));
        self.push(&image.id, &Artifact { neighbour, ..packer.finish(&config, image.diff_ids())? })?;
        Ok(image)
    }

    /// Lays a layer on an image as [`Self::stack`] does, but only in the engine, and with no tag but this one.
    pub fn stack_in_engine(
        &self,
        below: &EngineImage,
        layer: &Layer<File>,
        has_workspace: bool,
        tag: Option<&str>,
    ) -> Result<EngineImage> {
        let engine = &self.context.engine;
        let packer = Packer::temporary(0)?;
        let (image, config) = on_top(below, layer, has_workspace, &packer)?;
        packer.load(
            engine,
            &Image::from_engine(engine, "the image", below.clone()),
            config,
            image.diff_ids(),
            tag,
        )
    }

    /// Opens an image, so that its layers can be read.
    pub fn open(&self, image: &EngineImage) -> Result<Image> {
        if self.site.is_cluster() {
            return self.open_place(&self.place(image)?);
        }
        Ok(Image::from_engine(&self.context.engine, "the snapshot", image.clone()))
    }

    /// Where a registry has the image. One that only the engine has is pushed first.
    fn place(&self, image: &EngineImage) -> Result<String> {
        if let Some(known) = place_for(self.store, &self.site, &image.id)? {
            return Ok(known);
        }
        for reference in &image.repo_digests {
            self.store.note_place(&image.id, &reference.to_string())?;
        }
        if let Some(known) = place_for(self.store, &self.site, &image.id)? {
            return Ok(known);
        }
        self.site.registry.as_ref().ok_or_else(no_registry)?;
        let readable = match self.store.places(&image.id)?.first().map(|place| self.open_place(place)) {
            Some(Ok(in_registry)) => in_registry,
            _ => Image::from_engine(&self.context.engine, image.id.short(), image.clone()),
        };
        self.push(&image.id, &Packer::cached(&self.context.home, Packing::plain(LEVEL))?.pack(&readable)?)
    }

    fn push(&self, id: &Digest, artifact: &Artifact) -> Result<String> {
        let registry = self.site.registry.as_ref().ok_or_else(no_registry)?;
        let target = parse_reference(&format!("{registry}/{}:{}", own_repository(self.store)?, id.hex()))?;
        let pushed = push::push(artifact, &self.context.registries.repository(&target).for_pushing())?;
        terminal::progress(
            "Pushed",
            format!("{} of {} to {registry}", sandcast_core::support::units::size(pushed.bytes), id.short()),
        );
        let place =
            target.with_digest(pushed.digest.as_ref().unwrap_or(&artifact.manifest.digest)).to_string();
        self.store.note_place(id, &place)?;
        Ok(place)
    }

    fn open_place(&self, place: &str) -> Result<Image> {
        let reference = parse_reference(place)?;
        Image::from_registry(&self.context.source(&reference), reference.selector(), None)
    }
}

/// Gives the packer the layer. Gives the image with that on top, but still with the id of `below`, and its config.
fn on_top(
    below: &EngineImage,
    layer: &Layer<File>,
    has_workspace: bool,
    packer: &Packer,
) -> Result<(EngineImage, Vec<u8>)> {
    let mut image = EngineImage { repo_digests: Vec::new(), tags: Vec::new(), ..below.clone() };
    if let Some((diff_id, ())) = packer.add_layer(layer, |_| Ok(()))? {
        image.config.rootfs.diff_ids.push(diff_id);
    }
    if has_workspace {
        image.raw_settings["WorkingDir"] = WORKSPACE.into();
        image.config.config.working_dir = WORKSPACE.into();
    }
    let config = image.normalized_config(image.diff_ids());
    Ok((image, config))
}

/// An image of a registry's, as an engine would describe it.
fn described(image: &Image, repo_digests: Vec<Reference>) -> Result<EngineImage> {
    let raw_config = image.read_layers(&[], |_| Ok(()))?.raw_config;
    Ok(EngineImage {
        id: image.id.clone(),
        repo_digests,
        tags: Vec::new(),
        config: image.config.clone(),
        raw_settings: parse_json::<Value>("the image's config", &raw_config)?["config"].take(),
        size_bytes: 0,
        is_one_of_several: false,
    })
}

fn gone(id: &Digest) -> sandcast_core::support::Diagnostic {
    problem!(NoSuchImage, "neither the engine nor a registry has the image {id}")
        .hint("a snapshot stays on its machine unless it was saved with `--registry`")
}
