//! Newer downloads, where the URL is that of a release as GitHub, Gitea and Forgejo publish one.

use sandcast_core::manifest::{Binary, Class};
use sandcast_core::support::{Result, problem};
use sandcast_images::build::download;
use sandcast_images::engine::secrets::Given;

use super::{Asked, Edit, Newer};

const MARK: &str = "/releases/download/";

pub fn ask(class: &Class, secrets: &[Given]) -> Vec<Asked> {
    let ask = |(index, binary): (usize, &Binary)| {
        let release = binary.url.values().first().and_then(|url| release_of(url));
        let unknown = || problem!(Unresolved, "its URL does not show how to ask for a newer one").outside();
        let newer = release.ok_or_else(unknown).and_then(|(project, tag)| {
            let latest = latest_tag(project, secrets)?;
            if numbers_in(&latest) <= numbers_in(tag) {
                return Ok(None);
            }
            Ok(Some(Newer { version: latest, edit: Some(Edit::Binary(index)) }))
        });
        Asked {
            kind: "binary",
            name: binary.name.clone(),
            current: release.map_or("", |(_, tag)| tag).to_owned(),
            newer,
        }
    };
    class.manifest.binaries.iter().enumerate().map(ask).collect()
}

/// A URL, a member's path or a version as it is in the newer release. The version is the tag from its first digit on.
pub fn moved(text: &str, old_tag: &str, new_tag: &str) -> String {
    let [old, new] = [old_tag, new_tag].map(|tag| tag.trim_start_matches(|c: char| !c.is_ascii_digit()));
    match text.split_once(&format!("{MARK}{old_tag}/")) {
        Some((project, file)) => format!("{project}{MARK}{new_tag}/{}", file.replace(old, new)),
        None => text.replace(old, new),
    }
}

/// The project's address, and the release's tag.
fn release_of(url: &str) -> Option<(&str, &str)> {
    let (project, rest) = url.split_once(MARK)?;
    Some((project, rest.rsplit_once('/')?.0)).filter(|(_, tag)| !numbers_in(tag).is_empty())
}

/// The page of the latest release redirects to that of its tag.
fn latest_tag(project: &str, secrets: &[Given]) -> Result<String> {
    let url = format!("{project}/releases/latest");
    let answer = download::get(&url, secrets, 0)?;
    let location = answer.headers().get("location").and_then(|value| value.to_str().ok());
    let tag =
        location.and_then(|location| location.split_once("/releases/tag/")).map(|(_, tag)| tag.to_owned());
    tag.ok_or_else(|| {
        download::unfetched(&url, format!("the answer is {}, and names no release", answer.status()))
    })
}

fn numbers_in(tag: &str) -> Vec<u64> {
    tag.split(|c: char| !c.is_ascii_digit()).filter_map(|run| run.parse().ok()).collect()
}
