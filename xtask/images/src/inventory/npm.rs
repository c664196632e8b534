//! npm packages: every folder with a `package.json` directly inside a `node_modules`, at any depth.

use std::collections::{BTreeSet, HashMap};

use sandcast_core::oci::paths::{ancestors, join, split};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::scan::Content;
use super::{Found, Package, PackageKind, Survey};

#[derive(Debug, Serialize, Deserialize)]
pub struct PackageJson {
    name: String,
    version: String,
    license: Option<String>,
    dependencies: Vec<String>,
    has_install_script: bool,
}

pub fn is_package_json(path: &str) -> bool {
    let mut folders = path.rsplit('/').skip(1);
    match (folders.next(), folders.next(), folders.next()) {
        (Some(name), Some("node_modules"), _) => !name.starts_with(['.', '@']),
        (_, Some(scope), Some("node_modules")) => scope.starts_with('@'),
        _ => false,
    }
}

pub fn read_package_json(text: &str) -> Content {
    let json: Value = match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
        Ok(json) => json,
        Err(error) => return Content::Unreadable(error.to_string()),
    };
    let string = |value: &Value| value.as_str().map(str::to_owned);
    let sections =
        ["dependencies", "optionalDependencies", "peerDependencies"].map(|section| json[section].as_object());
    let licenses = [&json["license"], &json["license"]["type"], &json["licenses"][0]["type"]];
    let hooks = ["preinstall", "install", "postinstall"];
    Content::Npm(PackageJson {
        name: string(&json["name"]).unwrap_or_default(),
        version: string(&json["version"]).unwrap_or_default(),
        license: licenses.into_iter().find_map(string),
        dependencies: sections.into_iter().flatten().flat_map(|section| section.keys().cloned()).collect(),
        has_install_script: hooks.iter().any(|hook| json["scripts"][hook].is_string()),
    })
}

impl PackageJson {
    pub fn bytes(&self) -> usize {
        let strings = self.dependencies.iter().chain([&self.name, &self.version]).chain(&self.license);
        strings.map(|text| text.len() + size_of::<String>()).sum()
    }
}

pub(super) fn read(survey: &mut Survey) {
    let tree = &survey.tree;
    let mut packages = Vec::new();
    for (path, file) in
        tree.files.iter().filter(|(path, _)| path.ends_with("/package.json") && is_package_json(path))
    {
        let file = tree.followed(path).unwrap_or(file);
        match file.content.as_deref() {
            // A stub that only sets a module type is no package.
            Some(Content::Npm(json)) if !json.name.is_empty() && !json.version.is_empty() => {
                packages.push((split(path).0, json, file))
            }
            Some(Content::Npm(_)) => {}
            _ => survey.unreadable.push(format!("/{path} cannot be read: {}", file.why_unread())),
        }
    }
    packages.sort_by_key(|(folder, json, _)| (&json.name, *folder));
    let indexes: HashMap<&str, usize> =
        packages.iter().map(|(folder, ..)| *folder).zip(survey.found.len()..).collect();

    for (folder, json, file) in &packages {
        let package = Package {
            kind: PackageKind::Npm,
            name: json.name.clone(),
            version: json.version.clone(),
            arch: "all".to_owned(),
            license: json.license.clone(),
            path: Some(format!("/{folder}")),
            shipped_by: survey.shipper(&join(folder, "package.json")),
            has_install_script: json.has_install_script
                || tree.files.contains_key(&join(folder, "binding.gyp")),
            ..Package::default()
        };
        let is_requested =
            folder.matches("node_modules").count() == 1 && folder.contains("lib/node_modules/");
        survey.found.push(Found::new(package, file, is_requested));
    }

    let mut needs: HashMap<usize, BTreeSet<usize>> = HashMap::new();
    for (folder, json, _) in &packages {
        // As Node looks: in the nearest `node_modules` upward that has the name.
        let resolve = |name: &String| {
            let mut places = ancestors(folder)
                .filter_map(|above| tree.real_path(&join(above, &format!("node_modules/{name}")), true));
            places.find_map(|place| indexes.get(place.as_str()).copied())
        };
        needs.entry(indexes[folder]).or_default().extend(json.dependencies.iter().filter_map(resolve));
    }
    // What a package bundles comes with it, whether or not it is named as a dependency.
    let named: BTreeSet<usize> = needs.values().flatten().copied().collect();
    for (folder, index) in indexes.iter().filter(|(_, index)| !named.contains(index)) {
        if let Some(holder) = ancestors(folder).skip(1).find_map(|above| indexes.get(above)) {
            needs.entry(*holder).or_default().insert(*index);
        }
    }
    for (index, needed) in needs {
        survey.found[index].package.depends_on = needed.into_iter().filter(|other| *other != index).collect();
    }
    for (path, file) in tree.files.iter().filter(|(path, _)| path.contains("node_modules/")) {
        ancestors(path).find_map(|above| indexes.get(above)).into_iter().for_each(|index| file.claim(*index));
    }
}
