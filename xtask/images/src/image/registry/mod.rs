//! The OCI distribution API: one repository of one registry.

pub mod auth;
mod blob;
pub mod cloudflare;
pub mod destination;
pub mod http;
pub mod login;
mod mirrors;
mod referrers;
mod retry;
mod session;
mod upload;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};

pub use auth::Credentials;
pub use login::Credential;
pub use referrers::fallback_tag;
use retry::{Fault, Health};
use sandcast_core::oci::document::{
    DOCKER_INDEX, DOCKER_MANIFEST, INDEX, MANIFEST, corrupt, null_as_default, parse_json,
};
use sandcast_core::oci::{Digest, RawManifest, Reference};
use sandcast_core::support::{Code, Diagnostic, Result};
use serde::Deserialize;
use session::{Request, Session};

/// One repository of a registry, with its login.
#[derive(Clone)]
pub struct Repository {
    pub reference: Reference,
    session: Arc<Session>,
    registries: Registries,
}

/// One session for each repository, so that a login is asked for once.
#[derive(Clone, Default)]
pub struct Registries(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    sessions: HashMap<String, Arc<Session>>,
    health: HashMap<String, Arc<Health>>,
    /// By registry and digest, the repository to which this command has pushed a blob.
    pushed: HashMap<(String, Digest), Reference>,
}

impl Registries {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().expect("no thread panics with the lock")
    }

    /// Opens a repository with the engines' own logins. Nothing is sent until something is asked.
    pub fn repository(&self, reference: &Reference) -> Repository {
        let own = reference.clone();
        self.with_credentials(reference, Arc::new(move || login::find(&own)))
    }

    pub fn with_credentials(&self, reference: &Reference, credentials: Credentials) -> Repository {
        let mut known = self.known();
        let health = known.health.entry(reference.registry().to_owned()).or_default().clone();
        let start = || Arc::new(Session::new(reference, credentials, health));
        let session = known.sessions.entry(reference.name.clone()).or_insert_with(start).clone();
        Repository { reference: reference.clone(), session, registries: self.clone() }
    }
}

impl Repository {
    pub fn note_blob(&self, blob: &Digest) {
        let key = (self.reference.registry().to_owned(), blob.clone());
        self.registries.known().pushed.insert(key, self.reference.clone());
    }

    /// A repository of the same registry to which this command has pushed the blob.
    pub fn has_had(&self, blob: &Digest) -> Option<Self> {
        let reference = self
            .registries
            .known()
            .pushed
            .get(&(self.reference.registry().to_owned(), blob.clone()))?
            .clone();
        Some(self.registries.repository(&reference))
    }

    /// Lets a look-up that is refused be repeated with the right to push. On Quay, that makes the repository.
    pub fn for_pushing(self) -> Self {
        self.session.expect_push();
        self
    }

    /// Fetches a manifest by tag or digest. Gives `None` only when the registry says that it has none.
    pub fn find_manifest(&self, selector: &str) -> Result<Option<RawManifest>> {
        let accepted = [MANIFEST, INDEX, DOCKER_MANIFEST, DOCKER_INDEX].join(", ");
        let answer = self
            .session
            .fetch(Request::new("GET", format!("manifests/{selector}")).header("Accept", accepted))?;
        if answer.status == 404 && answer.is_from_registry() {
            return Ok(None);
        }
        let manifest = RawManifest::parse(answer.expect(200)?.body)?;
        match Digest::parse(selector) {
            Some(wanted) if wanted != manifest.digest => {
                Err(corrupt(format!("the manifest {wanted} arrived as {}", manifest.digest)))
            }
            _ => Ok(Some(manifest)),
        }
    }

    /// Fetches a manifest that must be there.
    pub fn manifest(&self, selector: &str) -> Result<RawManifest> {
        self.find_manifest(selector)?.ok_or_else(|| {
            let message = format!("the registry has no `{selector}` in {}", self.reference.name);
            Diagnostic::new(Code::NoSuchImage, message).hint("check the name and the tag").outside()
        })
    }

    /// Gives whether the registry has indexed the manifest under its `subject`.
    pub fn put_manifest(&self, selector: &str, manifest: &RawManifest) -> Result<bool> {
        let request = Request::new("PUT", format!("manifests/{selector}"))
            .header("Content-Type", &manifest.parsed.media_type)
            .bytes(&manifest.bytes);
        self.session.health.retry(|| {
            let answer = self.session.attempt(&request)?.buffered()?;
            match (answer.status, answer.error("code").as_deref()) {
                (201, _) => Ok(answer.header("OCI-Subject").is_some()),
                // Distribution 2 cannot read its link to a blob while another push writes it again.
                (400, Some("DIGEST_INVALID" | "MANIFEST_BLOB_UNKNOWN")) => {
                    Err(Fault::Transient(answer.unexpected(), None))
                }
                _ => Err(Fault::Permanent(answer.unexpected())),
            }
        })
    }

    /// Deletes a manifest, and with it every tag that names it.
    pub fn delete_manifest(&self, digest: &Digest) -> Result<()> {
        let answer = self.session.fetch(Request::new("DELETE", format!("manifests/{digest}")))?;
        let hint = match (answer.status, answer.error("code").as_deref()) {
            (200 | 202 | 204, _) => return Ok(()),
            (405, _) | (_, Some("UNSUPPORTED")) => {
                "this registry deletes nothing through the registry API, as GHCR does not: delete what `prune` lists without `--yes` in its own console or API"
            }
            (401 | 403, _) => {
                "the login needs the right to delete; Docker Hub deletes only in its own console or API, so there use the list that `prune` gives without `--yes`"
            }
            _ => return Err(answer.unexpected()),
        };
        Err(answer.unexpected().advising(Code::Registry, hint).advising(Code::Unauthorized, hint))
    }

    /// Lists all tags. A repository that does not exist has none.
    pub fn tags(&self) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Page {
            #[serde(default, deserialize_with = "null_as_default")]
            tags: Vec<String>,
        }
        let pages = self.pages("tags/list".to_owned(), "application/json", &[404])?.unwrap_or_default();
        let pages: Vec<Page> =
            pages.iter().map(|page| parse_json("a list of tags", page)).collect::<Result<_>>()?;
        Ok(pages.into_iter().flat_map(|page| page.tags).collect())
    }

    /// The bodies of a listing that continues through `Link` headers; `None` if the first answer is one of `absent`.
    fn pages(&self, first: String, media_type: &str, absent: &[u16]) -> Result<Option<Vec<Vec<u8>>>> {
        const MAX_PAGES: usize = 10_000;
        let mut pages = Vec::new();
        let mut visited = HashSet::new();
        let mut next = Some(first);
        while let Some(path) = next {
            if !visited.insert(path.clone()) || visited.len() > MAX_PAGES {
                let message = format!("the pages of a listing in {} never end", self.reference.name);
                let hint = "the registry repeats its `Link` header";
                return Err(Diagnostic::new(Code::Registry, message).hint(hint).outside());
            }
            let answer = self.session.fetch(Request::new("GET", path).header("Accept", media_type))?;
            if absent.contains(&answer.status) && pages.is_empty() {
                return Ok(None);
            }
            let answer = answer.expect(200)?;
            let target = answer.header("Link").and_then(next_link).map(|target| answer.url.join(target));
            next = target.transpose().map_err(|error| self.session.trouble(error))?.map(String::from);
            pages.push(answer.body);
        }
        Ok(Some(pages))
    }
}

/// The next page that a `Link` header names. Not every registry writes the angle brackets.
fn next_link(header: &str) -> Option<&str> {
    let mut links = header.split(',').map(|link| link.split_once(';').unwrap_or((link, "")));
    links
        .find(|(_, relation)| relation.contains("next"))
        .map(|(target, _)| target.trim().trim_matches(['<', '>']))
        .filter(|target| !target.is_empty())
}
