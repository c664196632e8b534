use serde_json::json;

use super::scan::scan;
use super::{Allowance, *};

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

#[test]
fn python_distributions_are_found_in_every_form_that_pip_lists() {
    let metadata = |name: &str| format!("Metadata-Version: 1.1\nname: {name}\nVERSION: 1.4.0\n");
    let paths = [
        ("site-packages/two-1.4.0-py3.11.egg-info/METADATA", "two"),
        ("site-packages/two-1.4.0-py3.11.egg-info/PKG-INFO", "stale"),
        ("site-packages/three-1.4.0-py3.11.egg/EGG-INFO/PKG-INFO", "three"),
        ("site-packages/Four-1.4.0.DIST-INFO/PKG-INFO", "four"),
        ("src/five/five.egg-info/PKG-INFO", "five"),
        ("eggs/six.egg/EGG-INFO/PKG-INFO", "six"),
        ("src/checkout/idle.egg-info/PKG-INFO", "idle"),
        ("site-packages/tool/_vendor/hidden.egg/EGG-INFO/PKG-INFO", "hidden"),
    ]
    .map(|(path, name)| (path, metadata(name)));
    let mut files = Vec::from_iter(paths.iter().map(|(path, text)| (*path, text.as_str())));
    files.push(("site-packages/five.egg-link", "/src/five\n."));
    files.push(("site-packages/easy-install.pth", "import sys\n# /src/checkout\n../eggs/six.egg\n"));

    let mut egg = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    egg.start_file("EGG-INFO/PKG-INFO", zip::write::SimpleFileOptions::default()).unwrap();
    std::io::Write::write_all(&mut egg, metadata("zipped").as_bytes()).unwrap();
    let egg = egg.finish().unwrap().into_inner();
    let mut header = tar::Header::new_gnu();
    header.set_size(egg.len() as u64);
    let mut archive = tar::Builder::new(Vec::new());
    archive.append_data(&mut header, "site-packages/zipped-1.4.0-py3.11.egg", &egg[..]).unwrap();
    let zipped = scan(&archive.into_inner().unwrap()[..], &Allowance::default()).unwrap();

    let inventory = take(vec![layer(&files), zipped], None);

    let names = Vec::from_iter(inventory.packages.iter().map(|package| package.name.as_str()));
    assert_eq!(names, ["five", "four", "six", "three", "two", "zipped"]);
    assert!(inventory.packages.iter().all(|package| package.path.as_deref() == Some("/site-packages")));
    assert_eq!(inventory.unreadable, [""; 0]);
}

#[test]
fn a_conda_package_tells_what_its_activation_sets() {
    let files =
        ["etc/conda/activate.d/proj.sh", "etc/conda/activate.d/proj.fish", "etc/conda/env_vars.d/proj.json"];
    let record = json!({ "name": "proj", "version": "6.3.1", "files": files }).to_string();
    let script = "# export OLD=1\nif true; then export _SAVED=$PROJ_LIB; fi\n  export PROJ_LIB=\"$CONDA_PREFIX/a b\"\nexport A B=1";

    let inventory = take(
        vec![layer(&[
            ("env/conda-meta/proj.json", &record),
            ("env/etc/conda/activate.d/proj.sh", script),
            ("env/etc/conda/activate.d/proj.fish", "export FISH=1"),
            ("env/etc/conda/env_vars.d/proj.json", r#"{ "PROJ_NETWORK": "ON" }"#),
        ])],
        None,
    );

    assert_eq!(inventory.packages[0].activation, ["A", "B", "PROJ_LIB", "PROJ_NETWORK"]);
}
