//! One pass over an image's layers, each hashed as it passes.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use sandcast_core::host::{Process, parallel};
use sandcast_core::oci::document::{corrupt, parse_json};
use sandcast_core::oci::{Descriptor, Digest, paths};
use sandcast_core::support::{Code, Failure, Result};
use serde_json::Value;

use super::{Image, Place, Stored, decompressed, read_document};
use crate::layer::Hashing;
use crate::layer::Layer;
use crate::layer::entries::{damaged, past_limit};
use crate::layer::tree::{Content, File};

const SMALLEST_LAYER_BYTES: u64 = 20;
/// An image's layers may unpack to this many bytes, and to so many more for each of their own. gzip cannot go past that.
const FREE_BYTES: u64 = 1_000_000_000;
const MAX_EXPANSION: u64 = 1100;

/// What was made of some layers, by their diff ids, and the image's config as it is stored.
pub struct Pass<T> {
    pub layers: HashMap<Digest, T>,
    pub raw_config: Vec<u8>,
}

impl Image {
    /// Gives `read` each `wanted` layer once, uncompressed. An engine hands out the others too.
    pub fn read_layers<T: Send>(
        &self,
        wanted: &[&Digest],
        read: impl Fn(&mut dyn Read) -> Result<T> + Sync,
    ) -> Result<Pass<T>> {
        let pass = match &self.place {
            Place::Stored(stored) => read_stored(stored, self.diff_ids(), wanted, read)?,
            Place::Engine(engine, chosen) => {
                let platform = chosen.iter().map(|platform| format!("--platform={platform}"));
                read_saved(
                    &engine.command(["save".into()].into_iter().chain(platform).chain([self.id.to_string()])),
                    read,
                )?
            }
        };
        let is_missing = |diff_id: &&Digest| wanted.contains(diff_id) && !pass.layers.contains_key(diff_id);
        match (1..).zip(self.diff_ids()).find(|(_, diff_id)| is_missing(diff_id)) {
            Some((number, diff_id)) => Err(corrupt(format!(
                "layer {number} is truncated or corrupt: it does not match its digest {diff_id}"
            ))),
            None => Ok(pass),
        }
    }

    /// The layers after the first `skipped`, in order and as `read` takes them, and the settings in the image's config.
    pub fn unpack(
        &self,
        skipped: usize,
        read: fn(&mut dyn Read) -> Result<Layer<File>>,
    ) -> Result<(Vec<Layer<File>>, Value)> {
        let wanted: Vec<&Digest> = self.diff_ids().iter().skip(skipped).collect();
        let Pass { layers, raw_config } = self.read_layers(&wanted, read)?;
        let settings = parse_json::<Value>("the image's config", &raw_config)?["config"].take();
        Ok((wanted.iter().map(|diff_id| layers[diff_id].clone()).collect(), settings))
    }
}

/// A layer's files without their content, which is enough to compare them.
pub fn outline(tar: &mut dyn Read) -> Result<Layer<File>> {
    Layer::of_files(tar, |content| io::copy(content, &mut io::sink()).map(|_| Content::of(Vec::new())))
}

/// A layer's files, with their content in a temporary file.
pub fn spool(tar: &mut dyn Read) -> Result<Layer<File>> {
    let file = Arc::new(tempfile::tempfile()?);
    let mut writer = BufWriter::with_capacity(parallel::CHUNK_BYTES, &*file);
    let mut end = 0;
    let layer = Layer::of_files(tar, |content| {
        let file = file.clone();
        let start = end;
        end += io::copy(content, &mut writer)?;
        let size = end - start;
        Ok(Content::new(move || Ok(ReadAt(file.clone(), start).take(size))))
    })?;
    Ok(writer.flush().map(|()| layer)?)
}

struct ReadAt(Arc<std::fs::File>, u64);

impl Read for ReadAt {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|count| self.1 += *count as u64)
    }
}

fn hashing<T>(tar: impl Read, read: impl Fn(&mut dyn Read) -> Result<T>) -> Result<(Digest, T)> {
    let mut hashed = Hashing::new(tar);
    let made = read(&mut hashed)?;
    Ok((hashed.drain()?, made))
}

fn read_stored<T: Send>(
    stored: &Stored,
    diff_ids: &[Digest],
    wanted: &[&Digest],
    read: impl Fn(&mut dyn Read) -> Result<T> + Sync,
) -> Result<Pass<T>> {
    let by_diff_id: BTreeMap<_, _> =
        diff_ids.iter().zip(&stored.layers).filter(|(id, _)| wanted.contains(id)).collect();
    // The largest layer decides how long it takes, so it starts first.
    let mut blobs: Vec<&Descriptor> = by_diff_id.into_values().collect();
    blobs.sort_by_key(|layer| std::cmp::Reverse(layer.size));
    let room = Arc::new(AtomicU64::new(FREE_BYTES));
    let read_one = |layer: &Descriptor| {
        let blob = Counted(stored.store.blob(layer)?, room.clone(), earn);
        if layer.size > blobs[0].size / 2 {
            // Decompression cannot be split, so it gets a thread that does nothing else.
            let tar = Counted(decompressed(parallel::read_ahead(blob))?, room.clone(), spend);
            hashing(parallel::read_ahead(tar), &read)
        } else {
            // It ends in time on one thread, and more would take turns from the largest.
            let tar = Counted(decompressed(blob)?, room.clone(), spend);
            hashing(BufReader::with_capacity(parallel::CHUNK_BYTES, tar), &read)
        }
    };
    let layers = parallel::map(&blobs, parallel::cores().clamp(2, 8), |layer| {
        read_one(layer).map_err(|failure| in_layer(failure, layer.digest.as_str()))
    })?;
    Ok(Pass { layers: layers.into_iter().collect(), raw_config: stored.raw_config.clone() })
}

fn in_layer(mut failure: Failure, layer: &str) -> Failure {
    let limits = failure.findings.iter_mut().filter(|finding| finding.code == Code::Limit);
    limits.for_each(|finding| finding.message.insert_str(0, &format!("in the layer {layer}, ")));
    failure
}

/// Counts what passes for or against the room that an image has to unpack in.
struct Counted<R>(R, Arc<AtomicU64>, fn(u64, u64) -> Option<u64>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        let left =
            self.1.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |room| self.2(room, count as u64));
        left.map(|_| count).map_err(|_| {
            past_limit(format!("the image unpacks to over {MAX_EXPANSION} times its size")).into()
        })
    }
}

fn earn(room: u64, bytes: u64) -> Option<u64> {
    Some(room.saturating_add(bytes * MAX_EXPANSION))
}

fn spend(room: u64, bytes: u64) -> Option<u64> {
    room.checked_sub(bytes)
}

/// The stream names its layers only at the end, so whatever is no JSON or version file is taken for one.
fn read_saved<T>(save: &Process, read: impl Fn(&mut dyn Read) -> Result<T>) -> Result<Pass<T>> {
    let stream = save.stream(Code::Engine)?;
    let mut archive = tar::Archive::new(parallel::read_ahead(stream));
    let mut layers = HashMap::new();
    let mut documents = HashMap::new();
    for member in archive.entries().map_err(damaged)? {
        let member = member.map_err(damaged)?;
        let name = paths::decode(&member.path_bytes());
        let size = member.size();
        let mut content = BufReader::new(member);
        if !name.ends_with(".tar")
            && matches!(content.fill_buf()?, [b'{', b'"' | b'\n' | b'}', ..] | [b'[', b'{', ..])
        {
            documents.insert(name, read_document(content)?);
        } else if size >= SMALLEST_LAYER_BYTES {
            layers.extend([
                hashing(decompressed(content)?, &read).map_err(|failure| in_layer(failure, &name))?
            ]);
        }
    }
    let mut take = |name: &str| {
        documents.remove(name).ok_or_else(|| corrupt(format!("the engine's export lacks `{name}`")))
    };
    let listing: Value = parse_json("manifest.json", &take("manifest.json")?)?;
    Ok(Pass { layers, raw_config: take(listing[0]["Config"].as_str().unwrap_or("a config"))? })
}
