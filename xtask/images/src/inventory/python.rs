//! Python distributions, from their `.dist-info` and `.egg-info` folders and their eggs.

use std::collections::{HashMap, HashSet};
use std::io::{self, Cursor, Read};

use sandcast_core::manifest::Requirement;
use sandcast_core::manifest::requirement::normalize_pip_name;
use sandcast_core::oci::paths::{clean, join, split};

use super::tree::{File, Tree};
use super::{Found, Package, PackageKind, Survey};
use crate::layer::tree::Node;

const KEPT_HEADERS: [&str; 6] =
    ["Name:", "Version:", "License:", "License-Expression:", "Classifier: License ::", "Requires-Dist:"];

/// The endings that importlib takes for a distribution's information, in any case.
const INFO_ENDINGS: [&str; 3] = [".dist-info", ".egg-info", ".egg/EGG-INFO"];
const MAX_EGG_METADATA_BYTES: u64 = 1_000_000;

/// What describes the distribution whose metadata is at `path`: a folder, or the file itself.
fn info_of(path: &str) -> Option<&str> {
    let (folder, name) = split(path);
    if ["METADATA", "PKG-INFO"].contains(&name) && INFO_ENDINGS.iter().any(|ending| ends_like(folder, ending))
    {
        Some(folder)
    } else if ends_like(path, ".egg-info") || is_egg(path) {
        Some(path)
    } else {
        None
    }
}

fn ends_like(text: &str, ending: &str) -> bool {
    let start = text.len().saturating_sub(ending.len());
    text.as_bytes()[start..].eq_ignore_ascii_case(ending.as_bytes())
}

pub fn is_metadata(path: &str) -> bool {
    info_of(path).is_some()
}

/// Whether a path is that of an egg, which is a folder or a zip archive of one.
pub fn is_egg(path: &str) -> bool {
    ends_like(path, ".egg")
}

/// The metadata in a zipped egg.
pub fn unzip_metadata(egg: &[u8]) -> io::Result<String> {
    let mut archive = zip::ZipArchive::new(Cursor::new(egg))?;
    let mut bytes = Vec::new();
    archive.by_name("EGG-INFO/PKG-INFO")?.take(MAX_EGG_METADATA_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// A file that names more folders for Python to look in.
pub fn is_path_list(path: &str) -> bool {
    (path.ends_with(".pth") || path.ends_with(".egg-link")) && split(path).0.ends_with("-packages")
}

pub fn is_file_list(path: &str) -> bool {
    [".dist-info/RECORD", ".egg-info/installed-files.txt"].iter().any(|ending| path.ends_with(ending))
}

/// The few headers that matter, without the description that follows them.
pub fn headers(metadata: &str) -> String {
    let lines = metadata.lines().take_while(|line| !line.is_empty());
    let kept = |line: &str| {
        let header = KEPT_HEADERS.iter().find(|header| {
            line.get(..header.len()).is_some_and(|start| start.eq_ignore_ascii_case(header))
        })?;
        Some(format!("{header}{}", &line[header.len()..]))
    };
    lines.filter_map(kept).collect::<Vec<_>>().join("\n")
}

/// The first column of `RECORD`.
pub fn listed_files(record: &str) -> String {
    let paths = record.lines().map(|line| line.rsplitn(3, ',').last().unwrap_or(line).trim_matches('"'));
    paths.collect::<Vec<_>>().join("\n")
}

pub(super) fn read(survey: &mut Survey) {
    let mut distributions = Vec::new();
    let added = added_folders(&survey.tree);
    for (path, file) in &survey.tree.files {
        let Some(info) = info_of(path) else { continue };
        let Some(site) = site_of(info, &added) else { continue };
        let file = survey.tree.followed(path).unwrap_or(file);
        let is_second =
            path.ends_with("/PKG-INFO") && survey.tree.files.contains_key(&join(info, "METADATA"));
        if file.is_folder() || is_second {
            continue;
        }
        let Some(headers) = file.text() else {
            survey.unreadable.push(format!("/{path} cannot be read: {}", file.why_unread()));
            continue;
        };
        match describe(&survey.tree, info, site, headers, file) {
            Some(found) => distributions.push((
                info,
                headers,
                Found { package: Package { shipped_by: survey.shipper(path), ..found.package }, ..found },
            )),
            None => survey.unreadable.push(format!("/{path} cannot be read: it has no name or no version")),
        }
    }
    distributions
        .sort_by_key(|(_, _, found)| (normalize_pip_name(&found.package.name), found.package.path.clone()));
    // Debian ships some distributions with both kinds of folder.
    distributions.dedup_by_key(|(_, _, found)| {
        (normalize_pip_name(&found.package.name), found.package.version.clone(), found.package.path.clone())
    });

    let first = survey.found.len();
    let mut requirements = Vec::new();
    for (info, headers, found) in distributions {
        claim(&survey.tree, info, survey.found.len());
        survey.found.push(found);
        requirements.push(values(headers, "Requires-Dist:").collect());
    }
    link(&mut survey.found, first, &requirements);
}

/// Finds each folder or egg that a path list names, with the site folder that holds the list.
fn added_folders(tree: &Tree) -> HashMap<String, &str> {
    let mut added = HashMap::new();
    for path in tree.files.keys().filter(|path| is_path_list(path)) {
        let site = split(path).0;
        for line in tree.text(path).unwrap_or_default().lines().map(str::trim_end) {
            if line.is_empty() || line.starts_with('#') || line.starts_with("import ") {
                continue;
            }
            let named = if line.starts_with('/') { clean(line) } else { clean(&join(site, line)) };
            added.insert(tree.real_path(&named, true).unwrap_or(named), site);
        }
    }
    added
}

/// The folder that a distribution is installed in. Copies that a package vendors, and those in a cache, are not
/// installed as far as pip is concerned.
fn site_of<'a>(info: &'a str, added: &HashMap<String, &'a str>) -> Option<&'a str> {
    let unit = egg_of(info).unwrap_or(info);
    let folder = split(unit).0;
    if folder.ends_with("-packages") {
        return Some(folder);
    }
    if let Some(site) = added.get(egg_of(info).unwrap_or(folder)) {
        return Some(site);
    }
    let is_target =
        ends_like(info, ".dist-info") && !folder.contains("-packages/") && !folder.contains("cache/");
    if is_target { Some(folder) } else { None }
}

fn egg_of(info: &str) -> Option<&str> {
    [info, split(info).0].into_iter().find(|path| is_egg(path))
}

fn describe(tree: &Tree, info: &str, site: &str, headers: &str, file: &File) -> Option<Found> {
    let first = |header| values(headers, header).next();
    let classified = || first("Classifier: License ::")?.rsplit(":: ").next();
    // Some put the licence's whole text there, which opens with a copyright line.
    let is_name = |text: &&str| {
        (1..60).contains(&text.len())
            && *text != "UNKNOWN"
            && !text.to_lowercase().contains("copyright")
            && !text.contains('©')
            && !text.contains("(c)")
    };
    let stated = first("License:").filter(is_name);
    let package = Package {
        kind: PackageKind::Pip,
        name: first("Name:")?.to_owned(),
        version: first("Version:")?.to_owned(),
        arch: "all".to_owned(),
        license: first("License-Expression:").or(stated).or_else(classified).map(str::to_owned),
        path: Some(format!("/{site}")),
        ..Package::default()
    };
    let is_requested = tree.files.contains_key(&join(info, "REQUESTED"));
    Some(Found::new(package, file, is_requested))
}

fn claim(tree: &Tree, info: &str, package: usize) {
    for (list, start) in [("RECORD", split(info).0), ("installed-files.txt", info)] {
        for path in tree.text(&join(info, list)).unwrap_or_default().lines() {
            tree.claim(&if path.starts_with('/') { path.to_owned() } else { join(start, path) }, package);
        }
    }
    let own = egg_of(info).unwrap_or(info);
    tree.claim(own, package);
    tree.below(own).for_each(|(_, file)| file.claim(package));
}

/// Notes which packages each one needs. Nothing records which extras were asked for. An extra's requirement counts
/// when it came in the same layer and nothing else explains it.
fn link(found: &mut [Found], first: usize, requirements: &[Vec<&str>]) {
    let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, one) in found.iter().enumerate().skip(first) {
        by_name.entry(normalize_pip_name(&one.package.name)).or_default().push(index);
    }
    let mut edges = Vec::new();
    for (index, requirements) in (first..).zip(requirements) {
        for requirement in requirements {
            let Some(candidates) =
                Requirement::pip(requirement).name().and_then(|name| by_name.get(&normalize_pip_name(name)))
            else {
                continue;
            };
            let beside =
                candidates.iter().find(|other| found[**other].package.path == found[index].package.path);
            let is_extra = requirement.contains("extra ==") || requirement.contains("extra==");
            edges.push((index, *beside.unwrap_or(&candidates[0]), is_extra));
        }
    }
    let explained: HashSet<usize> =
        edges.iter().filter(|(_, _, is_extra)| !is_extra).map(|(_, needed, _)| *needed).collect();
    for (index, needed, is_extra) in edges {
        let came_for_it = !explained.contains(&needed)
            && !found[needed].is_requested
            && found[needed].last_layer == found[index].last_layer;
        if needed != index && (!is_extra || came_for_it) && !found[index].package.depends_on.contains(&needed)
        {
            found[index].package.depends_on.push(needed);
        }
    }
}

fn values<'a>(headers: &'a str, header: &'a str) -> impl Iterator<Item = &'a str> {
    headers.lines().filter_map(move |line| line.strip_prefix(header)).map(str::trim)
}
