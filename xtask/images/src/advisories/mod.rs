//! Where advisories come from, and an image held against them.

mod fetch;
mod index;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use index::Index;
use sandcast_core::host;
use sandcast_core::oci::sha256_hex;
use sandcast_core::project::settings::Policy;
use sandcast_core::support::{Code, Result, json, printable, problem};

use crate::image::Context;
use crate::inventory::Inspection;
use crate::inventory::audit::{self, Advisory, Audit, Ecosystem, Subject};

pub const STALE_AFTER: Duration = Duration::from_secs(7 * 86_400);
/// In the files' names: raised when a record would be indexed differently.
const INDEX_VERSION: u32 = 2;

#[derive(clap::Args, Default, Clone)]
#[command(next_help_heading = "Advisory options")]
pub struct Advisories {
    /// A folder with OSV's exports as <ecosystem>/all.zip, instead of sandcast's own copy
    #[arg(long, value_name = "DIR", env = "SANDCAST_OSV_DB", hide_env_values = true)]
    pub db: Option<PathBuf>,
    /// Look for new advisories, though that was done in the last hour
    #[arg(long)]
    refresh: bool,
}

impl Advisories {
    /// Uses the data in this folder or, with none, fetches it.
    pub fn in_folder(db: Option<PathBuf>) -> Self {
        Self { db, refresh: false }
    }

    /// Matches an image's packages against the advisories.
    pub fn audit(&self, context: &Context, inspection: &Inspection) -> Result<Audit> {
        let subjects = audit::audited(&inspection.inventory)
            .filter_map(|package| Subject::of(package, &inspection.inventory));
        let mut indexes = BTreeMap::new();
        let mut data = BTreeMap::new();
        for (ecosystem, release) in
            BTreeSet::from_iter(subjects.map(|subject| (subject.ecosystem, subject.release)))
        {
            let (index, time) = self.open(context, ecosystem, Some(&release))?;
            indexes.insert(ecosystem, index);
            data.insert(ecosystem, time);
        }
        Ok(Audit {
            data,
            ..audit::audit(inspection, |subject| indexes[&subject.ecosystem].of_package(subject))?
        })
    }

    /// Audits an image for a report, if there is a policy or `--db`. It marks what is accepted, and refuses nothing.
    pub fn if_wanted(
        &self,
        context: &Context,
        policy: Option<&Policy>,
        inspection: &Inspection,
    ) -> Result<Option<Audit>> {
        if policy.is_none() && self.db.is_none() {
            return Ok(None);
        }
        let mut audit = self.audit(context, inspection)?;
        if let Some(policy) = policy {
            audit.judge(policy, &inspection.image, &host::now());
        }
        Ok(Some(audit))
    }

    /// The release, the package and the advisory, of every record with this name in these ecosystems.
    pub fn named(
        &self,
        context: &Context,
        name: &str,
        ecosystems: &BTreeSet<Ecosystem>,
    ) -> Result<Vec<(String, String, Advisory)>> {
        let of_each =
            ecosystems.iter().map(|ecosystem| self.open(context, *ecosystem, None)?.0.of_name(name));
        Ok(of_each.collect::<Result<Vec<_>>>()?.concat())
    }

    /// The ecosystems that there is data for, each with the time at which it was last renewed. Nothing is fetched.
    pub fn held(&self, context: &Context) -> Result<Vec<(Ecosystem, String)>> {
        let mut held = Vec::new();
        for ecosystem in Ecosystem::ALL {
            let own = index_path(context, &fetch::service(), ecosystem)?;
            let time = match self
                .db
                .as_ref()
                .map(|folder| context.cwd.join(folder).join(ecosystem.name()).join("all.zip"))
            {
                Some(archive) if fs_err::exists(&archive)? => {
                    jiff::Timestamp::from_second(fs_err::metadata(archive)?.mtime())
                        .ok()
                        .map(|time| format!("{time:.3}"))
                }
                None if fs_err::exists(&own)? => Index::open(&own)?.about()?.map(|about| about.checked_at),
                _ => None,
            };
            held.extend(time.map(|time| (ecosystem, time)));
        }
        Ok(held)
    }

    /// Opens the index of one ecosystem, and gives the time of its data.
    fn open(
        &self,
        context: &Context,
        ecosystem: Ecosystem,
        release: Option<&str>,
    ) -> Result<(Index, String)> {
        let name = ecosystem.name();
        let mut written = None;
        let index = match &self.db {
            Some(folder) => {
                let path = context.cwd.join(folder).join(&name).join("all.zip");
                let shown = format!("{}/{name}/all.zip", folder.display());
                let missing = |error| {
                    problem!(NoAdvisories, "there is no data for {name}")
                        .because(error)
                        .hint(format!("put OSV's export at {shown}"))
                        .invalid()
                };
                let archive = fs_err::File::open(&path).map_err(missing)?;
                let file = archive.metadata()?;
                let index = Index::open(&index_path(context, &path.to_string_lossy(), ecosystem)?)?;
                let stamp = json::compact(&(file.len(), file.ino(), file.ctime(), file.ctime_nsec()));
                if index.about()?.is_none_or(|about| about.stamp != stamp) {
                    index.load(archive, (&shown, file.len()), stamp)?;
                }
                written = jiff::Timestamp::from_second(file.mtime()).ok();
                index
            }
            None => {
                let index = Index::open(&index_path(context, &fetch::service(), ecosystem)?)?;
                match fetch::update(&index, &format!("{}/{name}", fetch::service()), self.refresh) {
                    Err(failure) if index.about()?.is_some() => context.note_all(
                        failure.advising(Code::NoAdvisories, "the copy from before is used").findings,
                    ),
                    updated => updated?,
                }
                index
            }
        };
        let about = index.about()?.unwrap_or_default();
        // A copied export has a new time on disk, but no newer record.
        let time = written.map_or(about.checked_at, |written| {
            format!("{:.3}", about.newest.unwrap_or(written).min(written))
        });
        if time < host::time_ago(STALE_AFTER) {
            context.note(
                problem!(StaleAdvisories, "the advisories for {name} are from {time:.10}")
                    .hint("anything newer is missed: update them"),
            );
        }
        if let Some(release) =
            release.filter(|release| !about.releases.contains(*release) && !about.releases.contains(&name))
        {
            context.note(
                problem!(NoAdvisories, "the data has no advisory at all for {release}")
                    .hint("a release that is too new or too old is not covered"),
            );
        }
        context.note_all(about.skipped.iter().map(|file| {
            problem!(NoAdvisories, "the record {name}/{} cannot be read, and was skipped", printable(file))
        }));
        Ok((index, time))
    }
}

fn index_path(context: &Context, source: &str, ecosystem: Ecosystem) -> Result<PathBuf> {
    context.home.cache(&format!(
        "advisories/{INDEX_VERSION}-{}-{:.16}.sqlite",
        ecosystem.name(),
        sha256_hex(source)
    ))
}
