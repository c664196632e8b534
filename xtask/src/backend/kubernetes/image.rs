//! What a pod needs from a registry: the guest's own image, and the numbers of the sandbox's user.

use std::collections::HashMap;
use std::io::Read;
use std::sync::{Mutex, PoisonError};

use sandcast_core::host::site::Site;
use sandcast_core::host::{Home, files, home};
use sandcast_core::oci::{Digest, Platform, paths, sha256_hex};
use sandcast_core::support::{Result, problem, usage};
use sandcast_guest::passwd::Account;
use sandcast_images::image::layers::spool;
use sandcast_images::image::{Context, Image, Packer, Registries, parse_reference, push};
use sandcast_images::layer::entries::for_each_entry;
use sandcast_images::layer::{Facts, config};
use serde_json::json;

use crate::backend::{Launch, program};

const ACCOUNT_FILES: [&str; 2] = ["etc/passwd", "etc/group"];
const MAX_ACCOUNT_BYTES: u64 = 10_000_000;

pub struct Images {
    home: Home,
    registries: Registries,
    registry: Option<String>,
    /// The guest's reference for each architecture, once the registry is known to have it.
    guests: Mutex<HashMap<String, String>>,
}

/// A sandbox's image, as a pod names it.
pub struct Described {
    /// By digest.
    pub reference: String,
    pub architecture: String,
    pub account: Account,
}

impl Images {
    pub fn new(context: &Context, site: &Site) -> Self {
        Self {
            home: context.home.clone(),
            registries: context.registries.clone(),
            registry: site.registry.clone(),
            guests: Mutex::default(),
        }
    }

    pub fn describe(&self, launch: &Launch) -> Result<Described> {
        let reference = launch.place.ok_or_else(super::no_registry)?;
        let parsed = parse_reference(reference)?;
        let image = Image::from_registry(&self.registries.repository(&parsed), parsed.selector(), None)?;
        let user = launch.spec.user.as_ref().unwrap_or(&image.config.config.user);
        // Root with no name, and two numbers, mean the same in every image.
        let is_known = user.is_empty()
            || user
                .split_once(':')
                .is_some_and(|(uid, gid)| [uid, gid].iter().all(|id| id.parse::<u32>().is_ok()));
        let [passwd, groups] = if is_known { Default::default() } else { self.account_files(&image)? };
        let unknown = || {
            usage(
                format!("the image has no user or group `{user}`"),
                "check `--user`, and the image's own user",
            )
        };
        let account = Account::resolve(user, &passwd, &groups).ok_or_else(unknown)?;
        Ok(Described {
            reference: reference.to_owned(),
            architecture: image.config.platform.architecture.clone(),
            account,
        })
    }

    /// Reads layers from the top until it has both files. What each layer has of them is remembered.
    fn account_files(&self, image: &Image) -> Result<[String; 2]> {
        let mut found: [Option<String>; 2] = Default::default();
        for diff_id in image.diff_ids().iter().rev() {
            let key = home::cache_key("accounts", diff_id);
            let own: [Option<String>; 2] = match self.home.recall(&key) {
                Some(known) => known,
                None => {
                    image.read_layers(&[diff_id], accounts_in)?.layers.remove(diff_id).unwrap_or_default()
                }
            };
            self.home.remember(&key, &own);
            for (topmost, own) in found.iter_mut().zip(own) {
                *topmost = topmost.take().or(own);
            }
            if found.iter().all(Option::is_some) {
                break;
            }
        }
        Ok(found.map(Option::unwrap_or_default))
    }

    /// The reference by digest of an image that has only the guest, which is pushed if the registry lacks it.
    pub fn guest(&self, architecture: &str) -> Result<String> {
        let mut guests = self.guests.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = guests.get(architecture) {
            return Ok(known.clone());
        }
        let program = program::for_architecture(architecture)?;
        let registry = self.registry.as_ref().ok_or_else(super::no_registry)?;
        let target = parse_reference(&format!("{registry}/sandcast-guest:{:.24}", sha256_hex(program)))?;
        let repository = self.registries.repository(&target).for_pushing();
        let digest = match repository.find_manifest(target.selector())? {
            Some(manifest) => manifest.digest,
            None => {
                let (packer, diff_id) = packed(program)?;
                let platform = Platform {
                    os: "linux".into(),
                    architecture: architecture.to_owned(),
                    ..Platform::default()
                };
                let layers = [diff_id];
                let artifact = packer.finish(&config::normalized(&platform, &json!({}), &layers), &layers)?;
                push::push(&artifact, &repository)?.digest.unwrap_or(artifact.manifest.digest)
            }
        };
        let reference = target.with_digest(&digest).to_string();
        guests.insert(architecture.to_owned(), reference.clone());
        Ok(reference)
    }
}

fn accounts_in(tar: &mut dyn Read) -> Result<[Option<String>; 2]> {
    let mut found: [Option<String>; 2] = Default::default();
    for_each_entry(tar, |entry| {
        let path = paths::clean(&paths::decode(&entry.path_bytes()));
        if let Some(index) = ACCOUNT_FILES.iter().position(|name| *name == path) {
            found[index] = Some(
                String::from_utf8_lossy(&files::read_all(entry, &path, MAX_ACCOUNT_BYTES)?).into_owned(),
            );
        }
        Ok(())
    })?;
    Ok(found)
}

/// A packer with one layer, which has the program as `/guest`.
fn packed(program: &[u8]) -> Result<(Packer, Digest)> {
    let facts = Facts::new(tar::EntryType::Regular, 0o755, (0, 0));
    let mut header = Facts { size: program.len() as u64, ..facts }.header(0);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "guest", program)?;
    let layer = spool(&mut &archive.into_inner()?[..])?;
    let packer = Packer::temporary(1)?;
    let (diff_id, ()) = packer
        .add_layer(&layer, |_| Ok(()))?
        .ok_or_else(|| problem!(Io, "the guest's layer is empty").outside())?;
    Ok((packer, diff_id))
}
