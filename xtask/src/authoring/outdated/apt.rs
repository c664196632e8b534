//! Newer apt packages, from the lists of the sources that a build would read.
//!
//! The lists' signatures are not checked, since nothing is installed by them: `--write` has apt itself lock again.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Read};
use std::rc::Rc;

use sandcast_core::host::files;
use sandcast_core::manifest::Class;
use sandcast_core::manifest::requirement::apt_name;
use sandcast_core::oci::{Platform, paths};
use sandcast_core::support::{Result, diagnostic, problem};
use sandcast_images::build::download;
use sandcast_images::engine::secrets::Given;
use sandcast_images::image::{Context, Image, decompressed};
use sandcast_images::inventory::audit::Ecosystem;
use sandcast_images::layer::entries::for_each_entry;

use super::{Asked, Edit, Newer};
use crate::authoring::resolve::Indexes;

const MAX_LIST_BYTES: u64 = 1_000_000_000;

/// The highest version of each package in one list.
type Versions = HashMap<String, String>;

/// What has been read so far, since the classes of a project mostly share their sources.
#[derive(Default)]
pub struct Lists {
    by_url: HashMap<String, Rc<Versions>>,
    sources_by_base: HashMap<String, Vec<String>>,
}

impl Lists {
    pub fn ask(&mut self, context: &Context, class: &Class, indexes: &Indexes) -> Vec<Asked> {
        let named = class.manifest.named_platforms().into_iter().next();
        let locked = class.lock.as_ref().and_then(|lock| lock.platforms.iter().next());
        let platform = locked
            .and_then(|(platform, _)| Platform::parse(platform))
            .or(named)
            .unwrap_or_else(Platform::native);
        let pins = class.manifest.apt.iter().enumerate().filter_map(|(index, entry)| {
            Some((apt_name(entry), entry.split_once('=')?.1, Some((index, entry))))
        });
        let mut held = Vec::from_iter(pins);
        for (name, deb) in locked.iter().flat_map(|(_, closure)| &closure.apt) {
            if held.iter().all(|(pinned, ..)| *pinned != apt_name(name)) {
                held.push((apt_name(name), &deb.version, None));
            }
        }
        if held.is_empty() {
            return Vec::new();
        }
        let lists = match self.of_class(context, class, indexes, &platform) {
            Ok(lists) => lists,
            Err(failure) => {
                return vec![Asked {
                    kind: "apt",
                    name: "all".into(),
                    current: String::new(),
                    newer: Err(failure),
                }];
            }
        };
        let ask = |(name, version, entry): (&str, &str, Option<(usize, &String)>)| {
            let newest = lists
                .iter()
                .filter_map(|list| list.get(name))
                .reduce(|one, other| if is_higher(other, one) { other } else { one });
            let newer = newest
                .ok_or_else(|| problem!(Unresolved, "no source lists it any more").outside())
                .map(|newest| {
                    let edit = entry.map(|(index, entry)| {
                        Edit::Text(
                            format!("apt/{index}"),
                            entry.replace(&format!("={version}"), &format!("={newest}")),
                        )
                    });
                    if is_higher(newest, version) {
                        Some(Newer { version: newest.clone(), edit })
                    } else {
                        None
                    }
                });
            Asked { kind: "apt", name: name.to_owned(), current: version.to_owned(), newer }
        };
        held.into_iter().map(ask).collect()
    }

    fn of_class(
        &mut self,
        context: &Context,
        class: &Class,
        indexes: &Indexes,
        platform: &Platform,
    ) -> Result<Vec<Rc<Versions>>> {
        let mut sources = class.manifest.snapshot.clone();
        if sources.is_empty() {
            let base = class.pinned_base();
            if !self.sources_by_base.contains_key(&base) {
                self.sources_by_base
                    .insert(base.clone(), sources_in(&Image::open(&base, context, Some(platform))?)?);
            }
            sources.clone_from(&self.sources_by_base[&base]);
        }
        sources.extend(indexes.manifest.apt_sources.iter().map(|source| source.source.clone()));
        let mut lists = Vec::new();
        for url in sources.iter().flat_map(|line| lists_of(line, &platform.architecture)) {
            if !self.by_url.contains_key(&url) {
                self.by_url.insert(url.clone(), read_list(&url, &indexes.secrets)?.into());
            }
            lists.push(self.by_url[&url].clone());
        }
        Ok(lists)
    }
}

fn is_higher(one: &str, other: &str) -> bool {
    Ecosystem::Debian.compare(one, other).is_some_and(std::cmp::Ordering::is_gt)
}

/// An image's own sources, each in the form of one line.
fn sources_in(image: &Image) -> Result<Vec<String>> {
    let read = |tar: &mut dyn Read| {
        let mut texts = Vec::new();
        for_each_entry(tar, |entry| {
            let path = paths::clean(&paths::decode(&entry.path_bytes()));
            if path.starts_with("etc/apt/") && path.contains("sources.list") {
                texts.push((
                    path.clone(),
                    String::from_utf8_lossy(&files::read_all(entry, &path, 1 << 20)?).into_owned(),
                ));
            }
            Ok(())
        })?;
        Ok(texts)
    };
    let layers = image.read_layers(&Vec::from_iter(image.diff_ids()), read)?.layers;
    let mut texts = BTreeMap::new();
    for (path, text) in image.diff_ids().iter().flat_map(|diff_id| &layers[diff_id]) {
        match path.split_once(".wh.") {
            Some((folder, deleted)) => drop(texts.remove(&format!("{folder}{deleted}"))),
            None => drop(texts.insert(path.clone(), text)),
        }
    }
    let lines = texts.into_iter().flat_map(|(path, text)| match path.rsplit('.').next() {
        Some("list") => text.lines().map(str::to_owned).collect(),
        Some("sources") => as_lines(text),
        _ => Vec::new(),
    });
    Ok(lines.collect())
}

/// The sources of a file in deb822's form.
fn as_lines(text: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in text.split("\n\n") {
        let field = |name: &str| {
            paragraph.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap_or_default()
        };
        if field("Types").split_whitespace().any(|kind| kind == "deb") && field("Enabled").trim() != "no" {
            for uri in field("URIs").split_whitespace() {
                lines.extend(
                    field("Suites")
                        .split_whitespace()
                        .map(|suite| format!("deb {uri} {suite} {}", field("Components"))),
                );
            }
        }
    }
    lines
}

/// The address of each list of a source line, without an ending. apt takes nothing from backports unasked.
fn lists_of(line: &str, architecture: &str) -> Vec<String> {
    let Some(rest) = line.split('#').next().unwrap_or_default().trim().strip_prefix("deb ") else {
        return Vec::new();
    };
    let rest = rest
        .trim_start()
        .strip_prefix('[')
        .and_then(|options| options.split_once(']'))
        .map_or(rest, |(_, rest)| rest);
    let words = Vec::from_iter(rest.split_whitespace().map(|word| word.trim_end_matches('/')));
    match words[..] {
        [_, suite, ..] if suite.ends_with("-backports") => Vec::new(),
        [uri, "." | ""] => vec![format!("{uri}/Packages")],
        [uri, folder] => vec![format!("{uri}/{folder}/Packages")],
        [uri, suite, ref components @ ..] => components
            .iter()
            .map(|part| format!("{uri}/dists/{suite}/{part}/binary-{architecture}/Packages"))
            .collect(),
        _ => Vec::new(),
    }
}

fn read_list(url: &str, secrets: &[Given]) -> Result<Versions> {
    let open = |ending: &str| -> Result<Box<dyn Read>> {
        let body = download::open(&format!("{url}{ending}"), secrets)?;
        Ok(if ending == ".xz" {
            Box::new(lzma_rust2::XzReader::new(body, true))
        } else {
            Box::new(decompressed(body)?)
        })
    };
    let list = diagnostic::first(
        [".gz", ".xz", ""].into_iter().map(open),
        problem!(Unresolved, "an apt source has no list of packages"),
    )?;
    let mut versions = Versions::new();
    let mut name = String::new();
    for line in BufReader::new(list.take(MAX_LIST_BYTES)).split(b'\n') {
        let line = line.map_err(|error| download::unfetched(url, error))?;
        if let Some(package) = line.strip_prefix(b"Package: ") {
            name = String::from_utf8_lossy(package).into_owned();
        } else if let Some(version) = line.strip_prefix(b"Version: ").map(String::from_utf8_lossy)
            && versions.get(&name).is_none_or(|known| is_higher(&version, known))
        {
            versions.insert(name.clone(), version.into_owned());
        }
    }
    Ok(versions)
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_forms_of_a_source_lead_to_its_lists() {
        let deb822 = "# own\nTypes: deb deb-src\nURIs: http://a.test/debian/\nSuites: one one-backports\nComponents: main\n\nTypes: deb\nEnabled: no\nURIs: http://b.test\nSuites: ./";
        let mut lines = super::as_lines(deb822);
        lines.extend(
            [
                "deb [arch=amd64 trusted=yes] http://c.test ./ # flat",
                "# deb http://d.test a b",
                "deb-src http://e.test a b",
            ]
            .map(String::from),
        );
        let lists = Vec::from_iter(lines.iter().flat_map(|line| super::lists_of(line, "arm64")));
        assert_eq!(
            lists,
            ["http://a.test/debian/dists/one/main/binary-arm64/Packages", "http://c.test/Packages"]
        );
    }
}
