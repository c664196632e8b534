//! Keeping a copy of OSV's data fresh: its whole export at first, and then the records that have changed.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use sandcast_core::host;
use sandcast_core::host::{files, parallel, terminal};
use sandcast_core::manifest::validate::made_of;
use sandcast_core::support::{Exit, Failure, Result, problem};

use super::index::{About, Index, MAX_ARCHIVE_BYTES, MAX_RECORD_BYTES};
use crate::image::registry::http;

const SERVICE: &str = "https://storage.googleapis.com/osv-vulnerabilities";
const CHECKED_FOR: Duration = Duration::from_secs(3600);
/// Only a whole export shows which records were deleted.
const LOADED_FOR: Duration = Duration::from_secs(30 * 86_400);
/// Past this many, the whole export is quicker.
const MAX_CHANGES: usize = 2000;

/// How far before the last list's top a list is read again. OSV lists some records well after their time.
const OVERLAP: SignedDuration = SignedDuration::from_hours(6);

/// What a list of changes says.
struct Changes {
    /// The records that the copy lacks, or has an older form of.
    ids: Vec<String>,
    /// The time on its first line.
    top: Option<Timestamp>,
}

/// OSV's own, or a mirror with its layout.
pub fn service() -> String {
    std::env::var("SANDCAST_OSV_URL")
        .ok()
        .filter(|url| !url.is_empty())
        .map_or(SERVICE.into(), |url| url.trim_end_matches('/').into())
}

pub fn update(index: &Index, folder: &str, is_forced: bool) -> Result<()> {
    let known = index.about()?.filter(|about| about.loaded_at >= host::time_ago(LOADED_FOR));
    if let Some(about) = known {
        if !is_forced && about.checked_at >= host::time_ago(CHECKED_FOR) {
            return Ok(());
        } else if let Some(Changes { ids, top }) = changed(index, folder, &about)? {
            let read = |id: &String| {
                open(&format!("{folder}/{id}.json"))?
                    .map(|body| files::read_all(body, id, MAX_RECORD_BYTES))
                    .transpose()
                    .map(|text| (id.clone(), text))
            };
            let about = About { listed_until: top.or(about.listed_until), ..about };
            return index.amend(about, &parallel::map(&ids, 8, read)?);
        }
    }
    let url = format!("{folder}/all.zip");
    let mut archive = tempfile::tempfile()?;
    terminal::progress("Fetching", shown(&url));
    let body = open(&url)?.ok_or_else(|| unfetched(&url, "there is no such file"))?;
    let bytes = io::copy(&mut body.take(MAX_ARCHIVE_BYTES + 1), &mut archive)
        .map_err(|error| unfetched(&url, error))?;
    index
        .load(archive, (&shown(&url), bytes), String::new())
        .map_err(|failure| Failure { exit: Exit::Outside, ..failure })
}

/// The list has the newest first. `None` where it is too long, or not to be had.
fn changed(index: &Index, folder: &str, about: &About) -> Result<Option<Changes>> {
    let url = format!("{folder}/modified_id.csv");
    let Some(list) = open(&url)? else { return Ok(None) };
    // A time in the future must not hide what comes before it.
    let now = Timestamp::now();
    let mark = about.listed_until.or(about.newest).unwrap_or(Timestamp::UNIX_EPOCH).min(now);
    let mut changes = Changes { ids: Vec::new(), top: None };
    for line in BufReader::new(list.take(MAX_RECORD_BYTES)).lines() {
        let line = line.map_err(|error| unfetched(&url, error))?;
        let Some((listed, id)) = parse_change(&line) else { return Ok(None) };
        changes.top = changes.top.max(Some(listed.min(now)));
        if mark.duration_since(listed) > OVERLAP {
            break;
        }
        // A record may have changed twice at the time of the mark itself.
        let is_current =
            index.modified(id)?.is_some_and(|held| held > listed || (held == listed && listed < mark));
        if !is_current {
            changes.ids.push(id.to_owned());
        }
        if changes.ids.len() > MAX_CHANGES {
            return Ok(None);
        }
    }
    Ok(Some(changes))
}

/// The time and the id on one line of the list.
fn parse_change(line: &str) -> Option<(Timestamp, &str)> {
    let (time, id) = line.trim().split_once(',')?;
    if made_of(id, "-_.:") { Some((time.parse().ok()?, id)) } else { None }
}

/// Starts a download. Gives `None` if the server has no such file.
fn open(url: &str) -> Result<Option<impl Read + use<>>> {
    let agent = http::agent(&url.parse().map_err(|error| unfetched(url, error))?)?;
    let answer =
        agent.get(url).config().max_redirects(10).build().call().map_err(|error| unfetched(url, error))?;
    match answer.status().as_u16() {
        200 => Ok(Some(answer.into_body().into_reader())),
        404 => Ok(None),
        status => Err(unfetched(url, format!("the server answered {status}"))),
    }
}

/// A URL without its login, which a mirror's address may hold.
fn shown(url: &str) -> String {
    url.rsplit('@').next().unwrap_or(url).to_owned()
}

fn unfetched(url: &str, why: impl ToString) -> Failure {
    problem!(NoAdvisories, "cannot fetch {}", shown(url))
        .because(why.to_string())
        .hint("check the network; or name a mirror in SANDCAST_OSV_URL, or a folder with `--db`")
        .outside()
}
