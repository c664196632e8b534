//! Cloudflare's registry, reached through wrangler.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use sandcast_core::host::{Echo, Process, parallel, shell};
use sandcast_core::oci::{Platform, Reference, is_namespace};
use sandcast_core::support::{Code, Result, problem, usage};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use xshell::cmd;

use super::{Credential, Repository};
use crate::engine::Engine;
use crate::image::push::Pushed;
use crate::image::{Artifact, Registries};

const DEFAULT_HOST: &str = "registry.cloudflare.com";

/// Cloudflare's registry, as wrangler gives access to it.
#[derive(Default)]
pub struct Cloudflare {
    listing: OnceLock<Vec<Listed>>,
    /// `<host>/<account>`, if the registry can be spoken to directly.
    namespace: OnceLock<Option<String>>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    tags: Vec<String>,
}

#[derive(Deserialize)]
struct Grant {
    username: String,
    password: String,
    account_id: Option<String>,
    registry_host: Option<String>,
}

impl Cloudflare {
    /// Whether the account had this image when wrangler was first asked.
    pub fn has(&self, image: &Reference) -> Result<bool> {
        if self.listing.get().is_none() {
            let _ = self.listing.set(list()?);
        }
        Ok(self.listing.get().is_some_and(|listing| is_listed(listing, image)))
    }

    /// Opens the image's repository directly. Gives `None` where wrangler does not name the account, or the registry
    /// is out of reach.
    pub fn repository(&self, registries: &Registries, image: &Reference) -> Option<Repository> {
        let under = |namespace: &str| {
            // A credential lasts 15 minutes; the registry's next challenge fetches a new one.
            let credentials =
                || grant().map(|grant| Some(Credential::UsernamePassword(grant.username, grant.password)));
            let reference = Reference { name: format!("{namespace}/{}", image.name), ..image.clone() };
            registries.with_credentials(&reference, Arc::new(credentials))
        };
        let reachable =
            || namespace().ok().filter(|namespace| under(namespace).find_manifest(image.selector()).is_ok());
        self.namespace.get_or_init(reachable).as_deref().map(under)
    }

    /// Pushes by `wrangler containers push`, which takes an image from the engine and leaves attachments behind.
    pub fn push_through_engine(
        &self,
        engine: &Engine,
        artifact: &Artifact,
        target: &Reference,
    ) -> Result<Pushed> {
        let name = target.to_string();
        let image = artifact.image(&name, Platform::parse("linux/amd64").as_ref())?.load_into(engine)?;
        let _untag = match engine.find_image(&name)? {
            Some(other) if other.id != image.id => {
                let problem = problem!(
                    TagMismatch,
                    "wrangler needs the engine's tag {name}, which names another image"
                );
                return Err(problem.hint(format!("rename or remove it: `docker rmi {name}`")).refused());
            }
            Some(_) => None,
            None => {
                engine.tag(&image.id, &name)?;
                Some(engine.later(&["rmi", "--no-prune", &name]))
            }
        };
        let output = Process::new("wrangler", ["containers", "push", &name]).show(Echo::Always)?;
        if !output.succeeded {
            return Err(output.failure(Code::Registry, "wrangler containers push").outside());
        }
        Ok(Pushed { digest: None, bytes: artifact.manifest.parsed.blobs().map(|blob| blob.size).sum() })
    }

    /// Asks wrangler afresh.
    pub fn confirm(&self, image: &Reference) -> Result<()> {
        let problem =
            problem!(Registry, "wrangler does not list {image} after the push").hint("run this again");
        if is_listed(&list()?, image) { Ok(()) } else { Err(problem.outside()) }
    }

    /// The compressed bytes of every image in the account, each layer counted once.
    pub fn stored_bytes(&self, registries: &Registries) -> Result<u64> {
        let mut sizes = HashMap::new();
        for Listed { name, tags } in list()? {
            let Some(repository) = self.repository(registries, &Reference { name, tag: None, digest: None })
            else {
                continue;
            };
            let manifests = parallel::map(&tags, 8, |tag| {
                repository
                    .find_manifest(tag)?
                    .map_or(Ok(Vec::new()), |top| Artifact::of(&repository, top).manifests())
            })?;
            let blobs = manifests.iter().flatten().flat_map(|manifest| manifest.parsed.blobs());
            sizes.extend(blobs.map(|blob| (blob.digest.clone(), blob.size)));
        }
        Ok(sizes.values().fold(0, |sum, size| size.saturating_add(sum)))
    }
}

/// Gives `<host>/<account>`, which everything but wrangler needs before an image's name.
pub fn namespace() -> Result<String> {
    let (host, account) = match std::env::var("CLOUDFLARE_ACCOUNT_ID") {
        Ok(account) => (host(), Some(account)),
        Err(_) => grant().map(|grant| (grant.registry_host.unwrap_or_else(host), grant.account_id))?,
    };
    account
        .map(|account| format!("{host}/{account}"))
        .filter(|namespace| is_namespace(namespace))
        .ok_or_else(|| usage("the Cloudflare account is not known", "set CLOUDFLARE_ACCOUNT_ID"))
}

/// The registry's host. wrangler's own variable can name another.
pub fn host() -> String {
    std::env::var("CLOUDFLARE_CONTAINER_REGISTRY").unwrap_or(DEFAULT_HOST.to_owned())
}

fn is_listed(listing: &[Listed], image: &Reference) -> bool {
    listing
        .iter()
        .any(|listed| listed.name == image.name && listed.tags.iter().any(|tag| tag == image.selector()))
}

fn list() -> Result<Vec<Listed>> {
    ask(&["images", "list", "--json"])
}

/// Has wrangler give a login. With no host named, wrangler takes the account's own, and it refuses any other.
fn grant() -> Result<Grant> {
    ask(&["registries", "credentials", "--push", "--pull", "--json"])
}

/// Runs wrangler, and decodes its answer. Its output can hold a password, so no message repeats it.
fn ask<T: DeserializeOwned>(arguments: &[&str]) -> Result<T> {
    let sh = shell::new()?;
    let mut output = shell::output(cmd!(sh, "wrangler containers {arguments...}"))?;
    match serde_json::from_str(&std::mem::take(&mut output.stdout)) {
        Ok(answer) if output.succeeded => Ok(answer),
        _ => {
            let problem = output
                .failure(Code::Registry, &format!("wrangler containers {} {}", arguments[0], arguments[1]));
            let hint = "check `wrangler whoami`, and that wrangler is release 4.173 or later";
            Err(problem.hint(hint).outside())
        }
    }
}
