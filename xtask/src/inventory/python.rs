//! Python distributions, from their `.dist-info` and `.egg-info` folders.

use std::collections::{HashMap, HashSet};

use super::tree::{File, Tree};
use super::{Found, Package, PackageKind, Survey};
use crate::manifest::{Requirement, requirement::normalize_pip_name};
use crate::oci::paths::{join, split};
use crate::oci::tree::Node;

const KEPT_HEADERS: [&str; 6] =
    ["Name:", "Version:", "License:", "License-Expression:", "Classifier: License ::", "Requires-Dist:"];

pub fn is_metadata(path: &str) -> bool {
    [".dist-info/METADATA", ".egg-info/PKG-INFO", ".egg-info"].iter().any(|ending| path.ends_with(ending))
}

pub fn is_file_list(path: &str) -> bool {
    [".dist-info/RECORD", ".egg-info/installed-files.txt"].iter().any(|ending| path.ends_with(ending))
}

/// The few headers that matter, without the description that follows them.
pub fn headers(metadata: &str) -> String {
    let lines = metadata.lines().take_while(|line| !line.is_empty());
    lines
        .filter(|line| KEPT_HEADERS.iter().any(|header| line.starts_with(header)))
        .collect::<Vec<_>>()
        .join("\n")
}

/// The first column of `RECORD`.
pub fn listed_files(record: &str) -> String {
    let paths = record.lines().map(|line| line.rsplitn(3, ',').last().unwrap_or(line).trim_matches('"'));
    paths.collect::<Vec<_>>().join("\n")
}

pub(super) fn read(survey: &mut Survey) {
    let mut distributions = Vec::new();
    for (path, file) in survey.tree.files.iter().filter(|(path, _)| is_metadata(path)) {
        let info = if path.ends_with(".egg-info") { path } else { split(path).0 };
        let file = survey.tree.followed(path).unwrap_or(file);
        if !is_installed(info) || file.is_folder() {
            continue;
        }
        let Some(headers) = file.text() else {
            survey.unreadable.push(format!("/{path} cannot be read: {}", file.why_unread()));
            continue;
        };
        match describe(&survey.tree, info, headers, file) {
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

/// Copies that a package vendors, and those in a cache, are not installed as far as pip is concerned.
fn is_installed(info: &str) -> bool {
    let folder = split(info).0;
    folder.ends_with("-packages")
        || (info.ends_with(".dist-info") && !folder.contains("-packages/") && !folder.contains("cache/"))
}

fn describe(tree: &Tree, info: &str, headers: &str, file: &File) -> Option<Found> {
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
        path: Some(format!("/{}", split(info).0)),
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
    tree.below(info).for_each(|(_, file)| file.claim(package));
}

/// Nothing records which extras were asked for. An extra's requirement counts when it came in the
/// same layer and nothing else explains it.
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
