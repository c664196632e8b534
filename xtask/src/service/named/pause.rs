//! Pausing a named sandbox: its work goes to its branch, its files become a snapshot, and its container is freed.

use sandcast_core::host::{self, terminal};
use sandcast_core::oci::Digest;
use sandcast_core::support::{Code, Diagnostic, Result};

use super::Turn;
use crate::backend::{self, Guest};
use crate::sandbox::environment::WorkspaceKind;
use crate::sandbox::{Event, Secret, State};
use crate::service::snapshot;
use crate::service::tasks::Hook;
use crate::workspace::{Baseline, Changes};

impl Turn<'_> {
    /// Syncs the sandbox, saves its files, and frees its container. After a failure it still has the container, with
    /// all of its files.
    ///
    /// Gives the reasons why the work is not on the branch, if it is not. It is in the snapshot all the same.
    pub fn pause(&self) -> Result<Vec<Diagnostic>> {
        let Some(guest) = self.reach()? else { return Ok(Vec::new()) };
        let secrets = self.secrets(&guest)?;
        self.end_processes(&guest, &secrets)?;
        let mut findings = Vec::new();
        let mut is_collected = false;
        if self.named()?.link.is_some() {
            match self.sync_with(&guest) {
                Ok(synced) => {
                    findings.extend(synced.finding);
                    is_collected = true;
                }
                Err(failure) => findings.extend(failure.findings),
            }
        }
        let snapshot = self.keep_changes(&guest, &secrets).and_then(|()| self.save_files(&guest, &secrets));
        let snapshot = snapshot.map_err(|mut failure| {
            for finding in &mut failure.findings {
                let way_out = if finding.code == Code::SecretFound {
                    "delete that file"
                } else {
                    "make room on the disk, or fix the cause"
                };
                finding.hint = Some(format!(
                    "`{}` is not paused, and has all its files; {way_out}, and pause it again",
                    self.name
                ));
            }
            failure
        })?;

        let mut claim = self.claim(&self.container()?.ok_or(backend::Error::Gone)?)?;
        let named = self.service.store.transaction(|| {
            self.add_event(Event::Pause { snapshot: snapshot.clone(), keeps_processes: false })?;
            claim.move_to(State::Removing)?;
            self.change(|named| {
                named.snapshots.push(snapshot);
                named.begin_pause(jiff::Timestamp::now());
                named.lose_container();
                if !named.has_expired(&host::now()) {
                    named.last_active = host::now();
                }
                if let Some(link) = &mut named.link {
                    link.saved_work = link.work.clone();
                    link.is_collected = is_collected;
                }
            })
        })?;
        self.service.or_note(claim.remove());
        self.service.dismiss_supervisor(&self.name)?;
        self.fire(Hook::Pause, &named)?;
        Ok(findings)
    }

    /// The changes of this moment. `None` while it is paused, when they are those that were kept.
    pub fn changes(&self) -> Result<Option<Changes>> {
        match self.reach()? {
            Some(guest) if self.named()?.keeps_changes => {
                Changes::of(&Baseline::load(&self.folder()?)?, &guest, &self.secrets(&guest)?).map(Some)
            }
            _ => Ok(None),
        }
    }

    pub(super) fn keep_changes(&self, guest: &Guest, secrets: &[Secret]) -> Result<()> {
        if !self.named()?.keeps_changes {
            return Ok(());
        }
        let folder = self.folder()?;
        let changes = Changes::of(&Baseline::load(&folder)?, guest, secrets)?;
        changes.keep(&folder)?;
        self.add_event(Event::Changes { files: changes.list.len() })
    }

    /// Makes a snapshot of the container's files.
    pub(super) fn save_files(&self, guest: &Guest, secrets: &[Secret]) -> Result<Digest> {
        terminal::progress("Saving", &self.name);
        let named = self.named()?;
        let container = self.container()?.ok_or(backend::Error::Gone)?;
        let has_workspace = named.workspace != WorkspaceKind::None;
        let snapshot =
            snapshot::save(&self.shelf()?, guest, secrets, [&named.image, &container.start], has_workspace)?;
        self.service.store.note_made(&snapshot)?;
        Ok(snapshot)
    }
}
