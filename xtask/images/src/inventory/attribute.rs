//! Who brought what: each package's origin, each entry's cost, and the chain between the two.

use std::collections::{BTreeMap, VecDeque};

use sandcast_core::manifest::kinds::{conda, pipx};
use sandcast_core::manifest::requirement::{apt_name, pip_name, split_npm};
use sandcast_core::manifest::{Binary, Format, Kind, Manifest, Recipe};

use super::{EntryCost, Found, Inventory, Origin, Package, PackageKind, Survey};

pub(super) fn attribute(
    survey: &mut Survey,
    recipe: Option<&Recipe>,
    base_layers: usize,
    architecture: &str,
) -> Vec<EntryCost> {
    let mut entries = recipe
        .map(|recipe| declared(survey, &recipe.manifest, base_layers, architecture))
        .unwrap_or_default();
    for file in survey.tree.files.values() {
        if let Some(owner) = file.owner.get().and_then(|owner| survey.found.get_mut(owner)) {
            owner.package.size_bytes += file.size;
            owner.added_bytes += if file.layer >= base_layers { file.size } else { 0 };
        }
    }
    let found = &mut survey.found;
    for one in found.iter_mut() {
        one.package.origin = match one {
            _ if one.first_layer < base_layers => Origin::Base,
            Found { is_requested: true, package: Package { shipped_by: None, .. }, .. }
                if recipe.is_none() =>
            {
                Origin::Declared
            }
            _ => Origin::Dependency,
        };
    }
    link_shipped(found);
    for (index, entry) in entries.iter().enumerate() {
        entry.packages.iter().for_each(|named| found[*named].package.origin = Origin::Declared);
        for reached in walk(&entry.packages, |package| &found[package].package.depends_on)
            .into_keys()
            .collect::<Vec<_>>()
        {
            if found[reached].package.origin != Origin::Base || found[reached].added_bytes > 0 {
                found[reached].package.needed_by.push(index);
            }
        }
    }
    for one in found {
        match one.package.needed_by[..] {
            [only] => entries[only].own_bytes += one.added_bytes,
            ref several => several.iter().for_each(|entry| entries[*entry].shared_bytes += one.added_bytes),
        }
    }
    entries
}

/// Finds, for each entry that needs the package, the shortest chain of packages that leads to it. With no recipe, the
/// chains start at the packages that were asked for by name.
pub fn chains(inventory: &Inventory, package: usize) -> Vec<(Option<&EntryCost>, Vec<usize>)> {
    let requested =
        (0..inventory.packages.len()).filter(|index| inventory.packages[*index].origin == Origin::Declared);
    let starts: Vec<(Option<&EntryCost>, Vec<usize>)> = match &inventory.entries[..] {
        [] => requested.map(|index| (None, vec![index])).collect(),
        entries => entries.iter().map(|entry| (Some(entry), entry.packages.clone())).collect(),
    };
    let chains = starts.into_iter().filter_map(|(entry, roots)| {
        let parents = walk(&roots, |index| &inventory.packages[index].depends_on);
        parents.get(&package)?;
        let mut chain: Vec<usize> = std::iter::successors(Some(package), |link| parents[link]).collect();
        chain.reverse();
        Some((entry, chain))
    });
    chains.collect()
}

/// Finds every package that the roots need, with the one through which it was first reached.
fn walk<'a>(roots: &[usize], needs: impl Fn(usize) -> &'a Vec<usize>) -> BTreeMap<usize, Option<usize>> {
    let mut parents: BTreeMap<usize, Option<usize>> = roots.iter().map(|root| (*root, None)).collect();
    let mut queue: VecDeque<usize> = roots.iter().copied().collect();
    while let Some(package) = queue.pop_front() {
        for needed in needs(package) {
            parents.entry(*needed).or_insert_with(|| {
                queue.push_back(*needed);
                Some(package)
            });
        }
    }
    parents
}

/// An apt package brings the Python and npm packages that it ships.
fn link_shipped(found: &mut [Found]) {
    for index in 0..found.len() {
        let Some(name) = found[index].package.shipped_by.clone() else { continue };
        if let Some(shipper) =
            found.iter_mut().find(|one| one.package.kind == PackageKind::Apt && one.package.name == name)
        {
            shipper.package.depends_on.push(index);
        }
    }
}

/// Pairs each entry with the packages that it names. Files and copies are no packages, and are costed here.
fn declared(
    survey: &mut Survey,
    manifest: &Manifest,
    base_layers: usize,
    architecture: &str,
) -> Vec<EntryCost> {
    let brought_pip = named(survey, PackageKind::Apt, "python3-pip").filter(|pip| {
        survey.found[*pip].first_layer >= base_layers
            && !manifest.apt.iter().any(|entry| apt_name(entry) == "python3-pip")
    });
    let mut entries = Vec::new();
    for (entry, name) in manifest.entries() {
        let mut cost = EntryCost { entry: entry.label(name), ..EntryCost::default() };
        let package = match entry.kind {
            Kind::Apt => named(survey, PackageKind::Apt, apt_name(name)),
            Kind::Npm => named(survey, PackageKind::Npm, split_npm(name).0),
            Kind::Conda => named(survey, PackageKind::Conda, conda::name(name)),
            Kind::Pipx => {
                named_in(survey, PackageKind::Pip, &pip_name(name), |path| pipx::holds(Some(name), path))
            }
            Kind::Pip => named_in(survey, PackageKind::Pip, &pip_name(name), |path| !pipx::holds(None, path)),
            Kind::Binaries => add_binary(survey, &manifest.binaries[entry.index], base_layers, architecture),
            _ => None,
        };
        // Such an entry brings pip, and with it Python, to an image that has none.
        if let (Kind::Pip | Kind::Pipx, Some(package)) = (entry.kind, package) {
            survey.found[package].package.depends_on.extend(brought_pip);
        }
        cost.packages.extend(package);
        entries.push((cost, name));
    }
    // Last, so that a copied folder is not charged for a package or a binary inside it.
    for (cost, name) in entries.iter_mut().filter(|(_, name)| name.starts_with('/')) {
        let files = placed_at(survey, name, base_layers);
        cost.own_bytes = files.iter().map(|file| file.size).sum();
    }
    entries.into_iter().map(|(cost, _)| cost).collect()
}

fn named(survey: &Survey, kind: PackageKind, name: &str) -> Option<usize> {
    named_in(survey, kind, name, |_| true)
}

/// The package that an entry means: by its own name before a virtual one, and the latest installed.
fn named_in(
    survey: &Survey,
    kind: PackageKind,
    name: &str,
    is_place: impl Fn(&str) -> bool,
) -> Option<usize> {
    let candidates = survey.found.iter().enumerate().filter(|(_, one)| {
        one.package.kind == kind && is_place(one.package.path.as_deref().unwrap_or_default())
    });
    let matching = candidates.filter(|(_, one)| {
        one.package.is_named(name) || one.provides.iter().any(|provided| provided == name)
    });
    matching
        .max_by_key(|(_, one)| (one.package.is_named(name), one.is_requested, one.last_layer))
        .map(|(index, _)| index)
}

fn add_binary(survey: &mut Survey, binary: &Binary, base_layers: usize, architecture: &str) -> Option<usize> {
    if binary.format() == Format::Deb {
        let file_name = sandcast_core::manifest::url_file_name(binary.url.get(architecture)?);
        return named(survey, PackageKind::Apt, &binary.name)
            .or_else(|| named(survey, PackageKind::Apt, file_name.split('_').next()?));
    }
    let index = survey.found.len();
    let path = binary.path();
    // A later step may have removed it.
    survey.tree.get(&path)?;
    placed_at(survey, &path, base_layers).into_iter().for_each(|file| file.claim(index));
    let url = binary.url.get(architecture)?;
    let sum = binary.sha256.get(architecture)?.to_ascii_lowercase();
    let version = binary.version.clone().or_else(|| version_in(url));
    let package = Package {
        kind: PackageKind::Binary,
        name: binary.name.clone(),
        version: version.unwrap_or_else(|| format!("sha256-{sum:.12}")),
        arch: architecture.to_owned(),
        path: Some(path),
        download: Some((url.to_owned(), sum)),
        ..Package::default()
    };
    survey.found.push(Found { package, first_layer: base_layers, ..Found::default() });
    Some(index)
}

/// The files above the base, at or below `path`, that no package has claimed.
fn placed_at<'a>(survey: &'a Survey, path: &str, base_layers: usize) -> Vec<&'a super::tree::File> {
    let Some(path) = survey.tree.real_path(path, false) else { return Vec::new() };
    let files =
        survey.tree.files.get(&path).into_iter().chain(survey.tree.below(&path).map(|(_, file)| file));
    files.filter(|file| file.layer >= base_layers && file.owner.get().is_none()).collect()
}

/// The first thing like `1.2` or `1.2.3` in a URL's path.
fn version_in(url: &str) -> Option<String> {
    let path = url.splitn(4, '/').nth(3)?;
    let mut numbers = path.split(|c: char| !c.is_ascii_digit() && c != '.').map(|run| run.trim_matches('.'));
    numbers.find(|run| run.contains('.')).map(str::to_owned)
}
