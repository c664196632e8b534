//! From a raw build to the image that is checked, timed and shipped. No step is taken twice for one build.

use std::io::Read;
use std::path::Path;

use glob::Pattern;
use sandcast_core::host::home::cache_key;
use sandcast_core::host::{Echo, Undo, parallel, terminal};
use sandcast_core::manifest::{Check, Class};
use sandcast_core::oci::Digest;
use sandcast_core::support::{Diagnostic, Result};
use serde::{Deserialize, Serialize};

use super::Raw;
use super::base::BaseImage;
use super::normalize::normalize;
use crate::engine::{Engine, EngineImage, failed_check};
use crate::image::inspect::scan_key;
use crate::image::layers::spool;
use crate::image::{Context, Image, Packer};
use crate::inventory::scan::scan_with_marks;
use crate::inventory::{Allowance, Inspection};
use crate::layer::{Tree, tree};

/// Part of the cache's keys: raised when the same build would be normalised differently.
pub(super) const NORMALIZER_VERSION: u32 = 1;
const NAMED_LOSSES: usize = 5;

/// A normalised image in which the manifest's checks have passed.
pub struct Proved {
    pub image: EngineImage,
    /// The digest of its config. An engine on containerd knows it by another id.
    pub id: Digest,
    pub base: BaseImage,
    packer: Packer,
    _remove: (Raw, Option<Undo>),
}

/// What normalising made of a build.
#[derive(Serialize, Deserialize)]
struct Normalized {
    /// The one layer above the base, unless nothing differs from that.
    layer: Option<Digest>,
    /// The files that were dropped or emptied.
    lost: Vec<String>,
}

/// The tag moves only once the checks have passed.
pub fn prove(context: &Context, class: &Class, raw: Raw, tag: Option<&str>) -> Result<Proved> {
    let (Context { engine, home, .. }, base) = (context, raw.base.clone());
    let packer = Packer::cached(home, raw.packing.clone())?;
    let key = cache_key(
        "normalized",
        &(
            NORMALIZER_VERSION,
            raw.image.diff_ids(),
            base.image.diff_ids(),
            &class.manifest.keep,
            &raw.packing.hot,
        ),
    );
    let normalized = match home.recall::<Normalized>(&key) {
        Some(known) if known.layer.iter().all(|layer| packer.find(layer).is_some()) => known,
        _ => normalized(context, class, &raw, &packer).inspect(|made| home.remember(&key, made))?,
    };
    let diff_ids = [base.image.diff_ids(), normalized.layer.as_slice()].concat();
    let config = raw.image.normalized_config(&diff_ids);
    let id = Digest::of(&config);

    let held = engine
        .find_image(tag.unwrap_or(id.as_str()))?
        .filter(|held| held.normalized_config(held.diff_ids()) == config);
    let (image, remove) = match held {
        Some(image) => (image, None),
        None => {
            let (name, remove) = engine.temporary_name();
            let below = Image::from_engine(engine, &base.name, base.image.clone());
            (packer.load(engine, &below, config, &diff_ids, Some(&name))?, Some(remove))
        }
    };
    let proof = cache_key("proofs", &id);
    if !class.manifest.checks.is_empty() && home.recall(&proof) != Some(true) {
        run_checks(engine, class, &image, &raw, &normalized.lost)?;
        home.remember(&proof, &true);
    }
    tag.iter().try_for_each(|tag| engine.tag(&image.id, tag))?;
    Ok(Proved { image, id, base, packer, _remove: (raw, remove) })
}

/// Reads the build once and writes its layer once. The inventory reads each as it passes.
fn normalized(context: &Context, class: &Class, raw: &Raw, packer: &Packer) -> Result<Normalized> {
    terminal::progress("Normalising", &class.name);
    // A layer that it cannot read is reported by whoever asks for the inventory.
    let scan = |tar: &mut dyn Read| Ok(scan_with_marks(tar, &Allowance::default()).ok());
    let built = Image::from_engine(&context.engine, &class.name, raw.image.clone());
    let read =
        built.read_layers(&Vec::from_iter(built.diff_ids()), |tar| parallel::tee(tar, spool, scan))?.layers;
    let layers: Vec<_> = built.diff_ids().iter().map(|diff_id| read[diff_id].0.clone()).collect();
    let (of_base, of_build) = layers.split_at(raw.base.image.diff_ids().len().min(layers.len()));
    let base = Tree::default().with(of_base)?;
    let (tree, lost) = normalize(&base, &base.with(of_build)?, &class.manifest.keep)?;
    packer.make_room()?;
    let layer = packer.add_layer(&tree::difference(&base, &tree), scan)?;

    let of_base = built.diff_ids()[..of_base.len()].iter().map(|diff_id| (diff_id, &read[diff_id].1));
    for (diff_id, scanned) in of_base.chain(layer.iter().map(|(diff_id, scanned)| (diff_id, scanned))) {
        scanned.iter().for_each(|scanned| context.home.remember(&scan_key(diff_id), scanned));
    }
    Ok(Normalized { layer: layer.map(|(diff_id, _)| diff_id), lost })
}

/// Runs the checks as the Dockerfile does: in turn, as root, in the base's folder and on the build's network.
fn run_checks(engine: &Engine, class: &Class, image: &EngineImage, raw: &Raw, lost: &[String]) -> Result<()> {
    terminal::progress("Checking", format!("{} as it would be published", class.name));
    let folder = format!("--workdir=/{}", raw.base.image.config.config.working_dir.trim_start_matches('/'));
    let options: Vec<&str> = ["--user=0", &folder].into_iter().chain(raw.network.flag()).collect();
    let container = engine.start_idle(image.id.as_str(), &options)?;
    for (index, check) in class.manifest.checks.iter().map(Check::as_root).enumerate() {
        let output = container.exec(&check.arguments(&image.config.config.shell)).show(Echo::OnFailure)?;
        if !output.succeeded {
            // An engine that has stopped is not the check's fault.
            container.require_present()?;
            let problem =
                failed_check(class, index, " in the normalised image, though it passed in the build");
            return Err(blame(problem, &format!("{} {}", check.run, output.stderr), lost).refused());
        }
    }
    Ok(())
}

/// Names the lost files that the check or its output mentions, or else those likeliest to be missed.
fn blame(problem: Diagnostic, mentions: &str, lost: &[String]) -> Diagnostic {
    let words: Vec<&str> =
        mentions.split(|c: char| c.is_whitespace() || "'\"`:;,()<>|&=".contains(c)).collect();
    let is_wanted = |path: &str, word: &str| {
        Path::new(path).ends_with(word)
            || Pattern::new(word).is_ok_and(|pattern| word.starts_with('/') && pattern.matches(path))
    };
    let is_inside = |path: &str, word: &str| word.len() > 1 && Path::new(path).starts_with(word);
    let rank = |path: &str| {
        let [by_name, by_folder] =
            [is_wanted, is_inside].map(|test| words.iter().any(|word| !word.is_empty() && test(path, word)));
        (by_name, by_name || by_folder)
    };
    let best = lost.iter().map(|path| rank(path)).max();
    let mut suspects: Vec<&str> =
        lost.iter().map(String::as_str).filter(|path| Some(rank(path)) == best).collect();
    suspects.sort_by_key(|path| !path.starts_with("/etc/ssh/"));
    let Some(first) = suspects.first() else {
        return problem
            .hint("no file was dropped: it may depend on a file's time, or be unable to run twice");
    };
    let rest = suspects.len().saturating_sub(NAMED_LOSSES);
    let more = if rest > 0 { format!(" and {rest} more") } else { String::new() };
    let named = suspects[..suspects.len().min(NAMED_LOSSES)].join(", ");
    let problem = problem.because(format!("normalising dropped or emptied {named}{more}"));
    problem.hint(format!(
        "if every container may have the same one, list it in the manifest: `\"keep\": [{first:?}]`"
    ))
}

impl Proved {
    /// Takes the image's inventory, with the footprint that a diff needs.
    pub fn inspect(&self, context: &Context, name: &str) -> Result<Inspection> {
        let inspection =
            Image::from_engine(&context.engine, name, self.image.clone()).inspect_closely(&context.home)?;
        Ok(Inspection { digest: self.id.clone(), image_id: self.id.clone(), ..inspection })
    }

    /// A packer with every layer of the image. The base's are taken as `published` has them, or else compressed here.
    pub fn packer(&self, engine: &Engine, published: Option<&Image>) -> Result<Packer> {
        let mut packer = self.packer.clone();
        published.into_iter().try_for_each(|base| packer.reuse(base))?;
        packer
            .add_layers_of(&Image::from_engine(engine, &self.base.name, self.base.image.clone()))
            .map(|_| packer)
    }
}
