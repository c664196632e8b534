//! The back end of each site. A cluster's is made once in a process, so that all threads share its connections.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use sandcast_core::host::site::{BackendKind, Site};
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::Service;
use crate::backend::fake::Fake;
use crate::backend::{Backend, Docker, Kubernetes};
use crate::sandbox::Sandbox;

static CLUSTERS: LazyLock<Mutex<HashMap<Site, Arc<Kubernetes>>>> = LazyLock::new(Mutex::default);

pub(super) fn open(context: &Context, service: &Service, site: &Site) -> Result<Arc<dyn Backend>> {
    static FAKE: LazyLock<Fake> = LazyLock::new(Fake::default);
    Ok(match site.backend {
        BackendKind::Docker if service.store.is_shared() => {
            Arc::new(Docker::new(&context.engine, &context.home)?.for_shared_store())
        }
        BackendKind::Docker => Arc::new(Docker::new(&context.engine, &context.home)?),
        BackendKind::Kubernetes => cluster(context, service, site)?,
        BackendKind::Fake => Arc::new(FAKE.clone()),
    })
}

/// The back end of a site that is a cluster. One process makes only one for each site.
pub fn cluster(context: &Context, service: &Service, site: &Site) -> Result<Arc<Kubernetes>> {
    let clusters = || CLUSTERS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = clusters().get(site) {
        return Ok(known.clone());
    }
    let is_server = service.keeper.as_ref().is_some_and(|keeper| super::Keeper::is_server(&keeper.id));
    let cluster = Arc::new(Kubernetes::new(context, site, &service.store.shared_key("guests")?, is_server)?);
    Ok(clusters().entry(site.clone()).or_insert(cluster).clone())
}

/// Forgets every cluster, and deletes the pods that a server has kept there for itself.
pub fn leave_clusters() {
    let clusters = std::mem::take(&mut *CLUSTERS.lock().unwrap_or_else(PoisonError::into_inner));
    clusters.values().for_each(|cluster| cluster.forget_probes());
}

impl Service<'_> {
    pub(super) fn backend_at(&self, site: &Site) -> Result<Arc<dyn Backend>> {
        (self.open_backend)(self, site)
    }

    pub(super) fn backend_of(&self, sandbox: &Sandbox) -> Result<Arc<dyn Backend>> {
        self.backend_at(&sandbox.site)
    }

    /// Whether this machine reaches the very back end that the sandbox lives on.
    pub(super) fn is_here(&self, sandbox: &Sandbox) -> bool {
        self.backend_of(sandbox).is_ok_and(|backend| backend.identity() == sandbox.backend)
    }
}
