//! Keeping a copy of OSV's data fresh: its whole export at first, and then the records that have changed.

use std::io::{self, BufRead, BufReader, Read};
use std::time::Duration;

use super::index::{About, Index, MAX_ARCHIVE_BYTES, MAX_RECORD_BYTES};
use crate::host;
use crate::host::{files, parallel, terminal};
use crate::image::registry::http;
use crate::manifest::validate::made_of;
use crate::support::{Exit, Failure, Result, problem};

const SERVICE: &str = "https://storage.googleapis.com/osv-vulnerabilities";
const CHECKED_FOR: Duration = Duration::from_secs(3600);
/// Only a whole export shows which records were deleted.
const LOADED_FOR: Duration = Duration::from_secs(30 * 86_400);
/// Past this many, the whole export is quicker.
const MAX_CHANGES: usize = 2000;

/// OSV's own, or a mirror with its layout.
pub fn service() -> String {
    std::env::var("SANDCAST_OSV_URL")
        .ok()
        .filter(|url| !url.is_empty())
        .map_or(SERVICE.into(), |url| url.trim_end_matches('/').into())
}

pub fn update(index: &Index, folder: &str, is_forced: bool) -> Result<()> {
    let known = index.about()?.filter(|about| about.loaded_at >= host::time_from_now(LOADED_FOR, false));
    if let Some(about) = known {
        if !is_forced && about.checked_at >= host::time_from_now(CHECKED_FOR, false) {
            return Ok(());
        } else if let Some(ids) = changed(folder, &about)? {
            let read = |id: &String| {
                open(&format!("{folder}/{id}.json"))?
                    .map(|body| files::read_all(body, id, MAX_RECORD_BYTES))
                    .transpose()
                    .map(|text| (id.clone(), text))
            };
            return index.amend(about, &parallel::map(&ids, 8, read)?);
        }
    }
    let (url, mut archive) = (format!("{folder}/all.zip"), tempfile::tempfile()?);
    terminal::progress("Fetching", shown(&url));
    let body = open(&url)?.ok_or_else(|| unfetched(&url, "there is no such file"))?;
    let bytes = io::copy(&mut body.take(MAX_ARCHIVE_BYTES + 1), &mut archive)
        .map_err(|error| unfetched(&url, error))?;
    index
        .load(archive, (&shown(&url), bytes), String::new())
        .map_err(|failure| Failure { exit: Exit::Outside, ..failure })
}

/// The list has the newest first. `None` where it is too long, or not to be had.
fn changed(folder: &str, about: &About) -> Result<Option<Vec<String>>> {
    let (url, mut ids) = (format!("{folder}/modified_id.csv"), Vec::new());
    let Some(list) = open(&url)? else { return Ok(None) };
    for line in BufReader::new(list.take(MAX_RECORD_BYTES)).lines() {
        let line = line.map_err(|error| unfetched(&url, error))?;
        match line.split_once(',').and_then(|(time, id)| Some((time.parse().ok()?, id.trim()))) {
            // One of the very same time may have come since.
            Some((time, _)) if Some(time) < about.newest => break,
            Some((_, id)) if ids.len() < MAX_CHANGES && made_of(id, "-_.:") => ids.push(id.to_owned()),
            _ => return Ok(None),
        }
    }
    Ok(Some(ids))
}

/// `None` if the server has no such file.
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

/// A mirror's address may hold a login.
fn shown(url: &str) -> String {
    url.rsplit('@').next().unwrap_or(url).to_owned()
}

fn unfetched(url: &str, why: impl ToString) -> Failure {
    problem!(NoAdvisories, "cannot fetch {}", shown(url))
        .because(why.to_string())
        .hint("check the network; or name a mirror in SANDCAST_OSV_URL, or a folder with `--db`")
        .outside()
}
