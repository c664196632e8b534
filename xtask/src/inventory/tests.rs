use serde_json::json;

use super::{Allowance, scan::scan, *};

/// A path that ends in `/` is a folder, and a content that starts with `->` a link.
fn layer(files: &[(&str, &str)]) -> Layer<Entry> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        if let Some(target) = content.strip_prefix("->") {
            header.set_entry_type(tar::EntryType::Symlink);
            archive.append_link(&mut header, path, target).unwrap();
        } else {
            header.set_entry_type(if path.ends_with('/') {
                tar::EntryType::Directory
            } else {
                tar::EntryType::Regular
            });
            header.set_size(content.len() as u64);
            archive.append_data(&mut header, path, content.as_bytes()).unwrap();
        }
    }
    scan(&archive.into_inner().unwrap()[..], &Allowance::default()).unwrap()
}

fn take(layers: Vec<Layer<Entry>>, recipe: Option<&Recipe>) -> Inventory {
    let mut config = ImageConfig::default();
    config.rootfs.diff_ids = vec![Digest::of(""); layers.len()];
    super::take(layers, &config, recipe)
}

fn status(packages: &[(&str, &str)]) -> String {
    let paragraph = |(name, fields): &(&str, &str)| {
        format!("Package: {name}\nStatus: install ok installed\nVersion: 1\nArchitecture: amd64\n{fields}\n")
    };
    packages.iter().map(paragraph).collect()
}

#[test]
fn whiteouts_and_opaque_folders_hide_only_lower_layers() {
    let layers = vec![
        layer(&[
            ("a/old", "1"),
            ("a-b", "1"),
            ("gone/deep/file", "22"),
            ("kept", "1"),
            ("folder/inner", "4444"),
        ]),
        layer(&[
            ("a/new", "1"),
            ("a/.wh..wh..opq", ""),
            (".wh.gone", ""),
            ("./kept", "88888888"),
            ("folder", "1"),
        ]),
    ];
    assert_eq!(
        Tree::flatten(layers.clone()).files.keys().collect::<Vec<_>>(),
        ["a-b", "a/new", "folder", "kept"]
    );
    assert_eq!(take(layers, None).wasted_bytes, 1 + 2 + 1 + 4);
}

#[test]
fn entries_share_what_both_need_and_a_virtual_name_is_satisfied() {
    let base = [("libc", "")];
    let all = [
        ("libc", ""),
        ("impl", "Provides: other, api (= 2)\nDepends: libc, missing | common:any (>= 1)\n"),
        ("tool", "Depends: common, helper\n"),
        ("common", ""),
        ("helper", ""),
    ];
    let removed = "Package: old\nStatus: deinstall ok config-files\nVersion: 1\n";
    let layers = vec![
        layer(&[
            ("bin", "->usr/bin"),
            ("usr/bin/c", "1"),
            ("var/lib/dpkg/status", &status(&base)),
            ("var/lib/dpkg/info/libc:amd64.list", "/bin/c\n"),
        ]),
        layer(&[
            ("var/lib/dpkg/status", &(status(&all) + removed)),
            ("var/lib/dpkg/info/impl.list", "/bin/impl\n"),
            ("var/lib/dpkg/info/common.list", "/common\n"),
            ("var/lib/dpkg/info/helper.list", "/helper\n"),
            ("usr/bin/impl", "22"),
            ("common", "4444"),
            ("helper", "88888888"),
        ]),
    ];
    let recipe: Recipe =
        serde_json::from_value(json!({ "manifest": { "apt": ["api", "tool"] }, "base": { "layers": 1 } }))
            .unwrap();
    let inventory = take(layers, Some(&recipe));

    let listed =
        Vec::from_iter(inventory.packages.iter().map(|one| (&*one.name, one.origin, one.size_bytes)));
    assert_eq!(
        listed,
        [
            ("common", Origin::Dependency, 4),
            ("helper", Origin::Dependency, 8),
            ("impl", Origin::Declared, 2),
            ("libc", Origin::Base, 1),
            ("tool", Origin::Declared, 0)
        ]
    );
    let costs =
        Vec::from_iter(inventory.entries.iter().map(|one| (&*one.entry, one.own_bytes, one.shared_bytes)));
    assert_eq!(costs, [("apt api", 2, 4), ("apt tool", 8, 4)]);
    assert_eq!(chains(&inventory, 1).into_iter().map(|(_, chain)| chain).collect::<Vec<_>>(), [[4, 1]]);
    assert_eq!(15 + inventory.unowned_bytes + inventory.wasted_bytes, inventory.size_bytes);
}

#[test]
fn python_and_npm_packages_are_found_at_any_depth() {
    let layers = vec![
        layer(&[]),
        layer(&[
            (
                "v/site-packages/A_b-1.4.0+cpu.dist-info/METADATA",
                "Name: A_b\nVersion: 1.4.0+cpu\nRequires-Dist: c>=1\n\nName: prose",
            ),
            ("v/site-packages/c-2024.3.7.dist-info/METADATA", "Name: c\nVersion: 2024.3.7\nLicense: MIT\n"),
            ("v/site-packages/c/_vendor/d-1.dist-info/METADATA", "Name: d\nVersion: 1\n"),
            (
                "lib/node_modules/@acme/cli/package.json",
                r#"{"name": "@acme/cli", "version": "1.0.0", "dependencies": {"deep": "2"}}"#,
            ),
            (
                "lib/node_modules/@acme/cli/dist/package.json",
                r#"{"name": "not-a-package", "version": "1.0.0"}"#,
            ),
            (
                "lib/node_modules/@acme/cli/node_modules/deep/package.json",
                r#"{"name": "deep", "version": "2.0.0"}"#,
            ),
        ]),
    ];
    let manifest = json!({ "pip": ["a-B[x]==1.4.0"], "npm": ["@acme/cli@1.0.0"] });
    let recipe: Recipe =
        serde_json::from_value(json!({ "manifest": manifest, "base": { "layers": 1 } })).unwrap();
    let inventory = take(layers, Some(&recipe));
    let listed =
        Vec::from_iter(inventory.packages.iter().map(|one| (&*one.name, one.origin, one.needed_by.clone())));
    assert_eq!(
        listed,
        [
            ("A_b", Origin::Declared, vec![1]),
            ("c", Origin::Dependency, vec![1]),
            ("@acme/cli", Origin::Declared, vec![0]),
            ("deep", Origin::Dependency, vec![0])
        ]
    );
}

#[test]
fn a_database_that_cannot_be_read_is_reported() {
    for file in [
        ("var/lib/dpkg/status", "\u{1}not a status file"),
        ("lib/apk/db/installed", "P:musl\n"),
        ("var/lib/dpkg/info/a.list", "/a\n"),
    ] {
        assert_eq!(take(vec![layer(&[file])], None).findings().len(), 1, "{file:?}");
    }
}
