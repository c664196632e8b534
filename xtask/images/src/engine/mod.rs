//! The local container engine, through its own command-line client.

mod api;
pub mod bases;
mod build;
pub mod conda;
mod container;
mod emulation;
mod lease;
pub mod secrets;
pub mod temporary;

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

pub use build::{Build, Network, failed_check};
pub use container::{Container, noted_id};
pub use emulation::HOW_TO_EMULATE;
pub use lease::Lease;
use sandcast_core::host::{Echo, Home, Process, Undo, process, shell, terminal, undo};
use sandcast_core::manifest::recipe::RECIPE_LABEL;
use sandcast_core::oci::document::{RootFs, corrupt, null_as_default, parse_json};
use sandcast_core::oci::{Digest, ImageConfig, OWN_NAMES, Platform, Reference};
use sandcast_core::support::{Code, Failure, Result, problem};
use serde::Deserialize;
use serde_json::Value;
use xshell::cmd;

use crate::layer::config;

/// Docker or Podman, reached through its client.
#[derive(Debug, Clone)]
pub struct Engine {
    program: String,
    home: Home,
    about: Arc<OnceLock<Result<Value>>>,
    socket: Arc<OnceLock<Option<PathBuf>>>,
}

/// What the engine says of one of its images.
#[derive(Debug, Clone)]
pub struct EngineImage {
    pub id: Digest,
    /// Where the engine has pulled it from or pushed it to.
    pub repo_digests: Vec<Reference>,
    pub tags: Vec<String>,
    pub config: ImageConfig,
    /// The whole of `config.config`, of which sandcast reads only a part.
    pub raw_settings: serde_json::Value,
    pub size_bytes: u64,
    /// Whether `id` is of an index, of which this is not the engine's own platform.
    pub is_one_of_several: bool,
}

impl Engine {
    /// Chooses `SANDCAST_ENGINE`, or else docker, or else podman. Whether it runs shows at the first use.
    pub fn new(home: &Home) -> Self {
        let installed = || ["docker", "podman"].into_iter().find(|program| process::find(program).is_some());
        let program = std::env::var("SANDCAST_ENGINE").ok().filter(|name| !name.is_empty());
        let program = program.unwrap_or_else(|| installed().unwrap_or("docker").to_owned());
        Self { program, home: home.clone(), about: Arc::default(), socket: Arc::default() }
    }

    /// The engine's client with these arguments, for a call that is piped or may have to be killed.
    pub fn command(&self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Process {
        Process::new(&self.program, arguments)
    }

    /// What the engine's client prints for a short call.
    pub fn read(&self, arguments: &[&str]) -> Result<String> {
        let sh = shell::new()?;
        let client = &self.program;
        shell::read(cmd!(sh, "{client} {arguments...}"), Code::Engine)
    }

    /// Runs the client as [`Self::read`] does, with what `write` writes as its input.
    pub fn feed(
        &self,
        arguments: &[&str],
        write: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<String> {
        Ok(self.command(arguments).feed(write)?.checked(Code::Engine, &self.program)?.stdout)
    }

    /// Makes this call when the guard is dropped, or when a signal ends sandcast.
    pub fn later(&self, arguments: &[&str]) -> Undo {
        let client = self.command(arguments);
        undo::later(move || drop(client.shielded()))
    }

    /// Looks an image up. Gives `None` only if the engine answers that it has none.
    pub fn find_image(&self, name: &str) -> Result<Option<EngineImage>> {
        self.inspect(name, None)
    }

    /// Looks an image up for one platform. On containerd one name can stand for several, and the engine speaks of its
    /// own unless it is told.
    pub fn find_image_for(&self, name: &str, platform: Option<&Platform>) -> Result<Option<EngineImage>> {
        let Some(wanted) = platform else { return self.find_image(name) };
        Ok(self.find_image(name)?.map(|image| {
            if wanted.accepts(&image.config.platform) || self.is_classic() {
                return image;
            }
            // Before Docker 28.1 it cannot be told, and the caller refuses the image as one of another platform.
            match self.inspect(name, Some(wanted)) {
                Ok(Some(chosen)) => EngineImage { id: image.id, is_one_of_several: true, ..chosen },
                _ => image,
            }
        }))
    }

    fn inspect(&self, name: &str, platform: Option<&Platform>) -> Result<Option<EngineImage>> {
        // With a digest, the tag beside it is only a comment.
        let by_digest = Reference::parse(name)
            .and_then(|reference| Some(reference.with_digest(reference.digest.as_ref()?)));
        let name = by_digest.map_or(name.to_owned(), |reference| reference.to_string());
        let is_plain = platform.is_none() && Reference::parse(&name).is_some();
        if let Some(Ok(answer)) =
            is_plain.then(|| self.get(&format!("/images/{name}/json"))).flatten().map(serde_json::from_value)
        {
            return Inspected::into_image(answer).map(Some);
        }
        let unreachable = |cause: &str| {
            let problem = problem!(Engine, "no container engine").because(cause);
            problem.hint("install or start Docker, or name another client in SANDCAST_ENGINE").outside()
        };
        let platform = platform.map(|platform| format!("--platform={platform}"));
        let sh = shell::new()?;
        let client = &self.program;
        let output = shell::output(cmd!(sh, "{client} image inspect {platform...} -- {name}"))
            .map_err(|failure| unreachable(&failure.to_string()))?;
        if !output.succeeded {
            let complaint = output.stderr.to_lowercase();
            let is_absent = ["no such image", "not known", "invalid reference"]
                .iter()
                .any(|words| complaint.contains(words));
            return if is_absent { Ok(None) } else { Err(unreachable(output.last_words())) };
        }
        let inspected: Vec<Inspected> = parse_json("the engine's answer", output.stdout.as_bytes())?;
        inspected.into_iter().next().map(Inspected::into_image).transpose()
    }

    /// Looks up an image that must be there.
    pub fn image(&self, name: &str) -> Result<EngineImage> {
        self.find_image(name)?.ok_or_else(|| {
            let problem = problem!(NoSuchImage, "the engine has no image `{name}`");
            problem.hint("`docker images` lists what it has").outside()
        })
    }

    /// The image, pulled only if the engine lacks it for this platform.
    pub fn obtain(&self, name: &str, platform: Option<&str>) -> Result<EngineImage> {
        let wanted = platform.and_then(Platform::parse);
        let Some(held) = self.find_image_for(name, wanted.as_ref())? else {
            return self.pull(name, platform);
        };
        held.for_platform(name, wanted.as_ref()).or_else(|mismatch| {
            self.pull(name, platform).map_err(|failure| Failure {
                exit: mismatch.exit,
                findings: [mismatch.findings, failure.findings].concat(),
            })
        })
    }

    /// Has the engine pull an image.
    pub fn pull(&self, name: &str, platform: Option<&str>) -> Result<EngineImage> {
        terminal::progress("Pulling", name);
        let wanted = platform.and_then(Platform::parse);
        let platform = platform.map(|platform| format!("--platform={platform}"));
        let output = self
            .command(["pull"].into_iter().chain(platform.as_deref()).chain(["--", name]))
            .show(Echo::OnFailure)?;
        if !output.succeeded {
            let hint = "check the name, and `docker login`";
            return Err(output.failure(Code::Registry, &format!("pulling {name}")).hint(hint).outside());
        }
        // Of an image with one platform, an engine pulls that one whichever was asked for.
        self.find_image_for(name, wanted.as_ref())?
            .map_or_else(|| self.image(name), Ok)?
            .for_platform(name, wanted.as_ref())
    }

    /// Removes an image when the guard is dropped. The engine keeps one that has another tag or is in use.
    pub fn remove_later(&self, image: &str) -> Undo {
        self.later(&["rmi", image])
    }

    pub fn tags_in(&self, repository: &str) -> Result<Vec<String>> {
        Ok(self.read(&["images", "--format={{.Tag}}", repository])?.lines().map(str::to_owned).collect())
    }

    /// What the engine's `info` says. It is asked only once.
    pub fn about(&self) -> Result<&Value> {
        let ask =
            || parse_json("the engine's answer", self.read(&["info", "--format={{json .}}"])?.as_bytes());
        self.about.get_or_init(ask).as_ref().map_err(Clone::clone)
    }

    /// The name of the engine's client.
    pub fn program(&self) -> &str {
        &self.program
    }

    /// Whether the client is Podman's.
    pub fn is_podman(&self) -> bool {
        self.program.ends_with("podman")
    }

    /// Whether the engine says that it has no such runtime. Podman lists none, and so is left to refuse one itself.
    pub fn lacks_runtime(&self, name: &str) -> Result<bool> {
        Ok(self.about()?["Runtimes"].as_object().is_some_and(|runtimes| !runtimes.contains_key(name)))
    }

    /// Whether the engine labels containers for SELinux.
    pub fn has_selinux(&self) -> Result<bool> {
        let about = self.about()?;
        Ok(about["SecurityOptions"].to_string().contains("selinux")
            || about["host"]["security"]["selinuxEnabled"] == true)
    }

    /// Whether it is Docker on its own image store, which loads an image without the layers that it has.
    pub fn is_classic(&self) -> bool {
        self.about().is_ok_and(|about| {
            about.get("DriverStatus").is_some_and(|status| !status.to_string().contains("containerd"))
        })
    }

    /// Gives an image a tag.
    pub fn tag(&self, image: &Digest, tag: &str) -> Result<()> {
        self.read(&["tag", image.as_str(), tag]).map(drop)
    }
}

impl EngineImage {
    fn for_platform(self, name: &str, wanted: Option<&Platform>) -> Result<Self> {
        self.config.platform.require(name, wanted).map(|()| self)
    }

    /// The digests of its layers, uncompressed and lowest first.
    pub fn diff_ids(&self) -> &[Digest] {
        &self.config.rootfs.diff_ids
    }

    /// The image's config as sandcast would write it over these layers.
    pub fn normalized_config(&self, diff_ids: &[Digest]) -> Vec<u8> {
        config::normalized(&self.config.platform, &self.raw_settings, diff_ids)
    }

    /// The digest of what it holds: its layers and its config, less the commit that its recipe names.
    pub fn content_id(&self) -> Digest {
        let mut settings = self.raw_settings.clone();
        if let Some(label) = settings.get_mut("Labels").and_then(|labels| labels.get_mut(RECIPE_LABEL))
            && let Ok(Value::Object(mut recipe)) = serde_json::from_str(label.as_str().unwrap_or_default())
        {
            recipe.remove("commit");
            *label = recipe.into();
        }
        Digest::of(config::normalized(&self.config.platform, &settings, self.diff_ids()))
    }

    /// The digest that `name` has, or the one under which its repository or any other holds the image, or else the id.
    pub fn digest(&self, name: &str) -> Digest {
        let elsewhere = || self.repo_digests.first()?.digest.clone();
        self.digest_in(name).or_else(elsewhere).unwrap_or_else(|| self.id.clone())
    }

    /// The image's digest in the repository of `name`, if the engine has pulled it from there or pushed it there.
    pub fn digest_in(&self, name: &str) -> Option<Digest> {
        let known = self.digests_in(name).into_iter().next()?;
        Reference::parse(name)?.digest.or(Some(known))
    }

    /// All digests that the image has in the repository of `name`. Podman has two for an image that it pulled from an
    /// index: that of the index, and its own.
    pub fn digests_in(&self, name: &str) -> Vec<Digest> {
        let place = |reference: &Reference| (reference.registry().to_owned(), reference.repository());
        let wanted = Reference::parse(name).as_ref().map(place);
        let there = self.repo_digests.iter().filter(|known| Some(place(known)) == wanted);
        there.filter_map(|known| known.digest.clone()).collect()
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspected {
    id: String,
    #[serde(default, deserialize_with = "null_as_default")]
    repo_digests: Vec<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    repo_tags: Vec<String>,
    created: Option<String>,
    architecture: String,
    variant: Option<String>,
    os: String,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    config: serde_json::Value,
    #[serde(rename = "RootFS")]
    root_fs: RootFs,
}

impl Inspected {
    fn into_image(self) -> Result<EngineImage> {
        let variant = self.variant.filter(|variant| !variant.is_empty());
        let platform =
            Platform { architecture: self.architecture, os: self.os, variant, ..Platform::default() };
        // An engine on containerd lists a digest for every tag, pushed or not.
        let repo_digests = self.repo_digests.iter().filter_map(|text| Reference::parse(text));
        // Podman leaves out the `sha256:`.
        let id = format!("sha256:{}", self.id.trim_start_matches("sha256:"));
        let config = parse_json("the image's config", self.config.to_string().as_bytes())
            .map(Option::unwrap_or_default)?;
        Ok(EngineImage {
            id: Digest::try_from(id).map_err(corrupt)?,
            repo_digests: repo_digests.filter(|known| known.registry() != OWN_NAMES).collect(),
            config: ImageConfig { platform, created: self.created, config, rootfs: self.root_fs },
            size_bytes: self.size,
            is_one_of_several: false,
            tags: self.repo_tags,
            raw_settings: self.config,
        })
    }
}
