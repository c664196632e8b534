//! Work that is still only in a container. A mark on disk says what is to become of it. While the mark is there
//! nothing removes the container, and any later call can finish what a killed one began.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::save::Save;
use super::secrets::Secret;
use super::snapshot::{Hook, Snapshot};
use super::store::{self, Purpose};
use super::{Store, launch, save};
use crate::engine::{Container, Engine, Lease};
use crate::host;
use crate::host::{files, terminal};
use crate::image::Context;
use crate::oci::Digest;
use crate::support::{Exit, Result, json};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unsaved {
    pub task: String,
    pub owner: Option<String>,
    pub ttl: Duration,
    pub image: Digest,
    /// The image, or the snapshot on it, that the container started from.
    pub start: Digest,
    pub has_workspace: bool,
    pub is_first: bool,
    /// Only their names.
    pub secrets: Vec<String>,
}

impl Unsaved {
    pub fn mark(&self, lease: &Lease) -> Result<()> {
        files::write(&lease.unsaved_mark(), json::compact(self))
    }

    pub fn of(lease: &Lease) -> Result<Option<Self>> {
        let mark = lease.unsaved_mark();
        fs_err::exists(&mark)?.then(|| store::decode(&fs_err::read_to_string(mark)?)).transpose()
    }

    /// For a container whose own call has ended.
    pub fn finish(&self, context: &Context, store: &Store, lease: &Lease) -> Result<()> {
        match context.engine.adopt(lease)? {
            Some(container) if container.state()?.has_started() => {
                let secrets = launch::secrets_of(&container, &self.secrets);
                self.save(context, store, lease, &container, secrets.as_deref().map_err(Clone::clone))
            }
            _ => Ok(fs_err::remove_file(lease.unsaved_mark())?),
        }
    }

    /// After a refusal the container is the user's. After any other failure the next call tries again.
    pub fn save(
        &self,
        context: &Context,
        store: &Store,
        lease: &Lease,
        container: &Container,
        secrets: Result<&[Secret]>,
    ) -> Result<()> {
        terminal::progress("Saving", &self.task);
        let saved = secrets.and_then(|secrets| self.snapshot(&context.engine, store, container, secrets));
        let is_refused = saved.as_ref().is_err_and(|failure| failure.exit == Exit::Refused);
        if is_refused {
            container.abandon();
        }
        if is_refused || saved.is_ok() {
            fs_err::remove_file(lease.unsaved_mark())?;
        }
        let saved = saved.map_err(|failure| save::pointing_to(container, failure, !is_refused))?;
        if self.is_first {
            Hook::Create.run(&context.home, &saved)?;
        }
        Hook::Pause.run(&context.home, &saved)
    }

    fn snapshot(
        &self,
        engine: &Engine,
        store: &Store,
        container: &Container,
        secrets: &[Secret],
    ) -> Result<Snapshot> {
        let image = engine.image(self.image.as_str())?;
        let start =
            if self.start == self.image { image.clone() } else { engine.image(self.start.as_str())? };
        let save = Save { start: &start, image: &image, secrets, has_workspace: self.has_workspace };
        let (id, _) = save.save(engine, container, |_| false)?;
        let saved = Snapshot {
            owner: self.owner.clone(),
            expires_at: Some(host::time_from_now(self.ttl, true)),
            has_workspace: Some(self.has_workspace),
            ..Snapshot::new(&self.task, id, &image)
        };
        store.put_snapshot(Purpose::Task, &saved).map(|()| saved)
    }
}
