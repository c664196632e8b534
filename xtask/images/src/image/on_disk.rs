//! OCI folders and `docker save` archives, read in place.

use std::collections::HashMap;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use sandcast_core::oci::document::{corrupt, null_as_default, parse_json};
use sandcast_core::oci::{Descriptor, Digest, ImageConfig, Platform, RawManifest, paths};
use sandcast_core::support::{Failure, Result, problem};
use serde::Deserialize;

use super::{Blob, Blobs, Image, Stored, read_document, verified};

const MAX_MEMBERS: usize = 100_000;

/// Opens an archive or an OCI folder. `spec` is a path, and perhaps a colon and the name of one of several images
/// there.
pub fn open(folder: &Path, spec: &str, platform: Option<&Platform>) -> Result<Image> {
    let (path, wanted) = match spec.split_once(':') {
        Some((path, name)) if !folder.join(spec).exists() => (path, Some(name)),
        _ => (spec, None),
    };
    let files = Files::open(folder.join(path))?;
    if files.has("manifest.json") {
        saved_image(files, wanted)
    } else {
        layout_image(files, wanted, platform)
    }
}

struct Files {
    path: PathBuf,
    /// For an archive, the offset and size of each member.
    members: Option<HashMap<String, (u64, u64)>>,
    /// Members that are not at `blobs/sha256/…`, by the digest that their content has once unpacked.
    unaddressed: HashMap<Digest, String>,
}

impl Files {
    fn open(path: PathBuf) -> Result<Self> {
        if !path.exists() {
            return Err(not_an_image(&path, "does not exist", "check the path"));
        }
        let members = (!path.is_dir()).then(|| list_members(&path)).transpose()?;
        Ok(Self { path, members, unaddressed: HashMap::new() })
    }

    fn has(&self, name: &str) -> bool {
        self.members
            .as_ref()
            .map_or_else(|| self.path.join(name).exists(), |members| members.contains_key(name))
    }

    fn member(&self, name: &str) -> Result<(Blob, u64)> {
        let name = paths::clean(name);
        if !self.has(&name) {
            return Err(corrupt(format!("{} lacks `{name}`", self.path.display())));
        }
        let Some(&(offset, size)) = self.members.as_ref().and_then(|members| members.get(&name)) else {
            let file = fs_err::File::open(self.path.join(name))?;
            let size = file.metadata()?.len();
            return Ok((Box::new(file), size));
        };
        let mut archive = fs_err::File::open(&self.path)?;
        archive.seek(SeekFrom::Start(offset))?;
        Ok((Box::new(archive.take(size)), size))
    }

    fn document(&self, name: &str) -> Result<Vec<u8>> {
        let bytes = read_document(self.member(name)?.0)?;
        match digest_in_name(name) {
            Some(digest) if digest != Digest::of(&bytes) => {
                Err(corrupt(format!("`{name}` does not match its digest")))
            }
            _ => Ok(bytes),
        }
    }
}

impl Blobs for Files {
    fn manifest(&self, digest: &Digest) -> Result<RawManifest> {
        RawManifest::parse(self.document(&blob_path(digest))?)
    }

    fn blob(&self, blob: &Descriptor) -> Result<Blob> {
        match self.unaddressed.get(&blob.digest) {
            // Whoever unpacks a layer holds it to this digest.
            Some(name) => Ok(self.member(name)?.0),
            None => Ok(verified(self.member(&blob_path(&blob.digest))?.0, blob)),
        }
    }
}

fn saved_image(mut files: Files, wanted: Option<&str>) -> Result<Image> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Saved {
        config: String,
        #[serde(default, deserialize_with = "null_as_default")]
        repo_tags: Vec<String>,
        #[serde(default, deserialize_with = "null_as_default")]
        layers: Vec<String>,
    }
    let images: Vec<Saved> = parse_json("manifest.json", &files.document("manifest.json")?)?;
    let saved =
        pick(&files.path, &images, wanted, |saved| saved.repo_tags.iter().map(String::as_str).collect())?;
    let raw_config = files.document(&saved.config)?;
    let config: ImageConfig = parse_json("the image's config", &raw_config)?;
    let mut layers = Vec::new();
    for (name, diff_id) in saved.layers.iter().zip(config.rootfs.diff_ids) {
        let addressed = digest_in_name(name).filter(|digest| *name == blob_path(digest));
        if addressed.is_none() {
            files.unaddressed.insert(diff_id.clone(), name.clone());
        }
        layers.push(Descriptor::new("", addressed.unwrap_or(diff_id), files.member(name)?.1));
    }
    Image::from_parts(None, Stored { store: Arc::new(files), raw_config, layers, siblings: Vec::new() })
}

fn layout_image(files: Files, wanted: Option<&str>, platform: Option<&Platform>) -> Result<Image> {
    if !files.has("index.json") {
        let hint = "make it with `docker save` or `skopeo copy`";
        return Err(not_an_image(&files.path, "has neither `index.json` nor `manifest.json`", hint));
    }
    let index = RawManifest::parse(files.document("index.json")?)?;
    let children = index.parsed.children();
    let names = |child: &Descriptor| -> Vec<String> {
        let keys = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];
        keys.iter().filter_map(|key| child.annotations.get(*key).cloned()).collect()
    };
    let is_by_platform = children.len() > 1
        && children.iter().all(|child| child.platform.is_some() && names(child).is_empty());
    let top = if is_by_platform {
        index
    } else {
        let named: Vec<(&Descriptor, Vec<String>)> =
            children.iter().map(|child| (child, names(child))).collect();
        let (child, _) =
            pick(&files.path, &named, wanted, |(_, names)| names.iter().map(String::as_str).collect())?;
        files.manifest(&child.digest)?
    };
    Image::from_manifest(Arc::new(files), top, platform)
}

fn pick<'a, T>(
    path: &Path,
    images: &'a [T],
    wanted: Option<&str>,
    names: impl Fn(&'a T) -> Vec<&'a str>,
) -> Result<&'a T> {
    let found = match (wanted, images) {
        (None, [only]) => Some(only),
        (None, _) => None,
        (Some(wanted), _) => images.iter().find(|image| names(image).contains(&wanted)),
    };
    found.ok_or_else(|| {
        let all: Vec<&str> = images.iter().flat_map(names).collect();
        let what = wanted
            .map_or(format!("holds {} images", images.len()), |wanted| format!("has no image `{wanted}`"));
        not_an_image(path, &what, &format!("add a colon and one of these names: {}", all.join(", ")))
    })
}

fn list_members(path: &Path) -> Result<HashMap<String, (u64, u64)>> {
    let unreadable = |_| {
        corrupt(format!(
            "{} is not a whole tar archive; if it is compressed, unpack it first",
            path.display()
        ))
    };
    let mut archive = tar::Archive::new(fs_err::File::open(path)?);
    let mut members = HashMap::new();
    let mut links = Vec::new();
    // Raw, so that no header is held in memory: the names in these archives are all short.
    for entry in archive.entries_with_seek().map_err(unreadable)?.raw(true).take(MAX_MEMBERS) {
        let entry = entry.map_err(unreadable)?;
        let name = paths::clean(&paths::decode(&entry.path_bytes()));
        match entry.link_name_bytes() {
            // A layer that an image has twice is stored once, and linked.
            Some(target) if entry.header().entry_type().is_symlink() => {
                links.push((paths::clean(&format!("{name}/../{}", paths::decode(&target))), name));
            }
            _ => drop(members.insert(name, (entry.raw_file_position(), entry.size()))),
        }
    }
    for (target, name) in links {
        members.extend(members.get(&target).copied().map(|place| (name, place)));
    }
    Ok(members)
}

fn blob_path(digest: &Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

fn digest_in_name(name: &str) -> Option<Digest> {
    Digest::parse(&format!("sha256:{}", name.rsplit(['/', ':']).next()?.trim_end_matches(".json")))
}

fn not_an_image(path: &Path, what: &str, hint: &str) -> Failure {
    problem!(NoSuchImage, "{} {what}", path.display()).hint(hint).invalid()
}
