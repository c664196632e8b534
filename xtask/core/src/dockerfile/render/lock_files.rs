//! The files that a locked build reads: what `render` writes of the lock, and what `vendor` saved.

use serde_json::{Value, json};

use crate::manifest::kinds::{conda, pipx};
use crate::manifest::lock::{is_npm_download, npm_file};
use crate::manifest::locked::{FOLDER, Mode, VENDOR};
use crate::manifest::requirement::{pip_name, split_npm};
use crate::manifest::{Closure, Lock, Manifest, Npm};
use crate::oci::Platform;
use crate::support::generated::header;
use crate::support::{Generated, json};

/// What the build reads of the lock, in a folder for each `uname -m`.
pub fn generated(class: &str, manifest: &Manifest, lock: &Lock, mode: Mode) -> Vec<Generated> {
    let remake = format!("render {class}");
    let mark = header("#", &Lock::path(class), &remake);
    let mut files = Vec::new();
    for (platform, closure) in &lock.platforms {
        let machine = Platform::parse(platform).unwrap_or_default().machine();
        let mut add = |name: String, text: String| {
            let path = format!("deploy/{class}/{FOLDER}/{machine}/{name}");
            files.push(Generated { path, text, remake: remake.clone() })
        };
        let debs = closure.apt.iter().map(|(name, deb)| {
            let mark = if deb.automatic { "auto" } else { "manual" };
            format!("{} {name} {} {mark}\n", deb.sha256, deb.version)
        });
        add("apt.txt".into(), mark.clone() + &debs.collect::<String>());

        if mode == Mode::Resolve {
            add(
                "upgrades.txt".into(),
                closure
                    .upgrades
                    .iter()
                    .map(|(name, version)| format!("{name} {}\n", version.as_deref().unwrap_or_default()))
                    .collect(),
            );
        }
        let hash =
            |sum: &str| if mode == Mode::Resolve { String::new() } else { format!(" --hash=sha256:{sum}") };
        let tools =
            manifest.pipx.iter().map(|spec| (pipx::list_name(spec), closure.pipx.get(&pip_name(spec))));
        for (part, wheels) in [("pip".to_owned(), Some(&closure.pip))].into_iter().chain(tools) {
            let lines = wheels
                .into_iter()
                .flatten()
                .map(|(name, wheel)| format!("{name}=={}{}\n", wheel.version, hash(&wheel.sha256)));
            add(format!("{part}.txt"), mark.clone() + &lines.collect::<String>());
        }
        if !manifest.conda.is_empty() {
            add("conda.txt".into(), mark.clone() + &conda::lock_text(&closure.conda, mode));
        }

        for (index, entry) in manifest.npm.iter().enumerate() {
            for (name, mut document) in
                [("package", package_json(entry)), ("package-lock", package_lock(entry, closure))]
            {
                // JSON has no comments, so the header is a key.
                document["//"] = mark.lines().next().into();
                add(format!("npm-{index}/{name}.json"), json::pretty(&document));
            }
        }
    }
    files
}

/// Lists every file that an offline build needs, by its name in the vendor folder and its name in the build's context.
pub fn vendored(manifest: &Manifest, closure: &Closure, architecture: &str) -> Vec<(String, String)> {
    let debs = closure.apt.values().map(|deb| deb.sha256.clone());
    let downloads = manifest.downloads(architecture).into_iter().map(|(_, sum)| sum);
    let installer = conda::installer(architecture).filter(|_| !manifest.conda.is_empty()).map(|(_, sum)| sum);
    let archives = closure.conda.values().map(|archive| archive.sha256.clone()).chain(installer);
    let wheels = closure.wheels().map(|(.., wheel)| (wheel.sha256.clone(), wheel.file.clone()));
    let packages =
        closure.npm_downloads().map(|(_, package)| (npm_file(package), format!("{}.tgz", npm_file(package))));
    debs.chain(downloads)
        .chain(archives)
        .map(|sum| (sum.clone(), sum))
        .chain(wheels)
        .chain(packages)
        .collect()
}

/// Makes a lock file for each npm entry that takes every package from its vendored copy. Gives each one's name and
/// text.
pub fn vendored_npm_locks(manifest: &Manifest, closure: &Closure) -> Vec<(String, String)> {
    let locks = manifest.npm.iter().enumerate().map(|(index, entry)| {
        let mut lock = package_lock(entry, closure);
        let packages =
            lock["packages"].as_object_mut().into_iter().flat_map(|packages| packages.values_mut());
        for package in packages.filter(|package| is_npm_download(package)) {
            package["resolved"] = format!("file:/{VENDOR}/{}.tgz", npm_file(package)).into();
        }
        (format!("npm-{index}.json"), lock.to_string())
    });
    locks.collect()
}

fn package_json(entry: &Npm) -> Value {
    json!({ "dependencies": { entry.name(): split_npm(entry.spec()).1 } })
}

fn package_lock(entry: &Npm, closure: &Closure) -> Value {
    let mut packages = closure.npm.get(entry.spec()).cloned().unwrap_or_default();
    packages.insert(String::new(), package_json(entry));
    json!({ "lockfileVersion": 3, "packages": packages })
}
