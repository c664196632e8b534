//! Debian packages, from dpkg's status file and file lists.

use std::collections::{BTreeSet, HashMap, HashSet};

use deb822_fast::{Deb822, Paragraph};
use sandcast_core::oci::paths::{join, split};

use super::tree::{File, Tree};
use super::{Found, Package, PackageKind, Source, Survey};

/// Any part of these paths may be a link.
const DATABASE: &str = "var/lib/dpkg";
/// Distroless images have one status file for each package here.
const STATUS_FOLDER: &str = "status.d";
const APT_STATES: &str = "var/lib/apt/extended_states";

/// Whether a file is part of dpkg's database. Only its name counts, since a link may lead to it from where dpkg looks.
pub fn is_database(path: &str) -> bool {
    let (folder, name) = split(path);
    matches!((split(folder).1, name), (_, "status" | "extended_states") | (STATUS_FOLDER, _))
        || (folder.ends_with("info") && name.ends_with(".list"))
}

/// Whether it has the sum of each file of one package.
pub fn is_list_of_sums(path: &str) -> bool {
    let (folder, name) = split(path);
    folder.ends_with("info") && name.ends_with(".md5sums")
}

/// The MD5 of each file as its package shipped it, by its real path. A conffile's is in the status.
pub(super) fn shipped_sums(tree: &Tree) -> HashMap<String, &str> {
    let real = |path: &str| tree.real_path(path, false);
    let info = tree.real_path(&join(DATABASE, "info"), true).unwrap_or_default();
    let lists =
        tree.below(&info).filter(|(path, _)| is_list_of_sums(path)).filter_map(|(_, file)| file.text());
    let listed =
        lists.flat_map(str::lines).filter_map(|line| line.split_once("  ")).map(|(sum, path)| (path, sum));
    let status = tree.text(&join(DATABASE, "status")).unwrap_or_default();
    let conffiles = status.lines().filter_map(|line| line.strip_prefix(" /")?.split_once(' '));
    let conffiles = conffiles
        .filter_map(|(path, rest)| Some((path, rest.split(' ').next().filter(|sum| sum.len() == 32)?)));
    listed.chain(conffiles).filter_map(|(path, sum)| Some((real(path)?, sum))).collect()
}

/// The licences that a `copyright` file names, in its fields or by pointing at a common text.
pub fn licenses(copyright: &str) -> String {
    let stated = copyright.lines().filter_map(|line| line.strip_prefix("License:")).map(str::trim);
    let mut names: BTreeSet<&str> = stated.filter(|name| (1..60).contains(&name.len())).collect();
    if names.is_empty() {
        let pointers = copyright.split("/usr/share/common-licenses/").skip(1);
        let pointed = pointers
            .filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c)).next());
        names.extend(pointed.map(|name| name.trim_end_matches('.')).filter(|name| !name.is_empty()));
    }
    let several = names.len() > 1;
    let terms = names
        .into_iter()
        .map(|name| if several && name.contains(' ') { format!("({name})") } else { name.to_owned() });
    terms.collect::<Vec<_>>().join(" AND ")
}

pub(super) fn read(survey: &mut Survey) {
    let Survey { tree, found, unreadable } = survey;
    let [status, status_folder, info] = ["status", STATUS_FOLDER, "info"]
        .map(|name| join(DATABASE, name))
        .map(|path| tree.real_path(&path, true).unwrap_or(path));
    let apart = tree.below(&status_folder).filter(|(path, _)| !path.ends_with(".md5sums"));
    let statuses = tree.files.get_key_value(&status).into_iter().chain(apart);
    let mut installed: Vec<(Paragraph, &File)> = Vec::new();
    for (path, file) in statuses {
        match file.text().map(paragraphs) {
            Some(Ok(paragraphs)) => installed
                .extend(paragraphs.into_iter().filter(is_installed).map(|paragraph| (paragraph, file))),
            Some(Err(reason)) => unreadable.push(format!("/{path} cannot be read: {reason}")),
            None => unreadable.push(format!("/{path} cannot be read: {}", file.why_unread())),
        }
    }
    if !tree.files.contains_key(&status) && tree.below(&info).any(|(path, _)| path.ends_with(".list")) {
        unreadable.push(format!("/{status} is missing, though dpkg has installed packages"));
    }
    installed.sort_by(|(a, _), (b, _)| a.get("Package").cmp(&b.get("Package")));
    let states = tree.text(APT_STATES).and_then(|text| text.parse::<Deb822>().ok());
    let automatic =
        states.iter().flat_map(Deb822::iter).filter(|state| state.get("Auto-Installed") == Some("1"));
    let automatic: HashSet<&str> = automatic.filter_map(|state| state.get("Package")).collect();

    for (paragraph, status) in &installed {
        let field = |name| paragraph.get(name).unwrap_or_default().to_owned();
        let name = field("Package");
        let arch = field("Architecture");
        let lists = [
            format!("{info}/{name}:{arch}.list"),
            format!("{info}/{name}.list"),
            format!("{status_folder}/{name}.md5sums"),
        ];
        let list = lists.iter().find_map(|path| tree.files.get(path));
        for line in list.and_then(File::text).unwrap_or_default().lines() {
            tree.claim(
                line.strip_prefix('/').or_else(|| Some(line.split_once("  ")?.1)).unwrap_or(line),
                found.len(),
            );
        }
        let license = tree
            .text(&format!("usr/share/doc/{name}/copyright"))
            .filter(|text| !text.is_empty())
            .map(str::to_owned);
        let is_requested = !automatic.contains(name.as_str());
        let version = field("Version");
        // `name (version)`, of which each part is left out if it is the package's own.
        let mut stated = paragraph
            .get("Source")
            .unwrap_or_default()
            .split([' ', '(', ')'])
            .filter(|part| !part.is_empty());
        let source = Some(Source {
            name: stated.next().unwrap_or(&name).into(),
            version: stated.next().unwrap_or(&version).into(),
        });
        let package =
            Package { kind: PackageKind::Apt, name, version, source, arch, license, ..Package::default() };
        let provides = relations(paragraph, "Provides").flatten().map(str::to_owned).collect();
        found.push(Found { provides, ..Found::new(package, list.unwrap_or(status), is_requested) });
    }
    link(found, &installed);
}

/// Notes which packages each one needs. Of a dependency's alternatives, the first that is installed is the one that
/// counts.
fn link(found: &mut [Found], installed: &[(Paragraph, &File)]) {
    let mut by_name: HashMap<String, Vec<usize>> = HashMap::new();
    let real = found.iter().enumerate().map(|(index, one)| (&one.package.name, index));
    let provided =
        found.iter().enumerate().flat_map(|(index, one)| one.provides.iter().map(move |name| (name, index)));
    real.chain(provided).for_each(|(name, index)| by_name.entry(name.clone()).or_default().push(index));
    for (index, (paragraph, _)) in installed.iter().enumerate() {
        let satisfier = |name: &str| {
            let candidates = by_name.get(name)?;
            let fits = |other: &&usize| {
                ["all", &found[index].package.arch].contains(&found[**other].package.arch.as_str())
            };
            candidates.iter().find(fits).or(candidates.first()).copied()
        };
        let needs = relations(paragraph, "Pre-Depends").chain(relations(paragraph, "Depends"));
        let needed: BTreeSet<usize> =
            needs.filter_map(|mut alternatives| alternatives.find_map(satisfier)).collect();
        found[index].package.depends_on = needed.into_iter().filter(|other| *other != index).collect();
    }
}

fn paragraphs(text: &str) -> Result<Vec<Paragraph>, String> {
    let parsed: Deb822 = text.parse().map_err(|_| "it is not in dpkg's format".to_owned())?;
    let is_whole = |paragraph: &Paragraph| {
        paragraph.get("Package").is_some() && (paragraph.get("Version").is_some() || !is_installed(paragraph))
    };
    if parsed.iter().all(is_whole) && (!parsed.is_empty() || text.trim().is_empty()) {
        Ok(parsed.iter().cloned().collect())
    } else {
        Err("an entry has no name or no version".to_owned())
    }
}

/// A removed package stays in the file for as long as its configuration does.
fn is_installed(paragraph: &Paragraph) -> bool {
    paragraph
        .get("Status")
        .is_none_or(|status| !status.ends_with("config-files") && !status.ends_with("not-installed"))
}

/// The names in a field such as `a (>= 1) | b:any, c`.
fn relations<'a>(
    paragraph: &'a Paragraph,
    field: &str,
) -> impl Iterator<Item = impl Iterator<Item = &'a str>> {
    let name =
        |relation: &'a str| relation.trim().split([' ', '(', ':']).next().filter(|name| !name.is_empty());
    let listed = paragraph.get(field).unwrap_or_default().split(',');
    listed.map(move |alternatives| alternatives.split('|').filter_map(name))
}
