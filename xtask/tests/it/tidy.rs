//! Rules about the repository itself.

use std::path::PathBuf;

use crate::support::{SANDCAST, World, repository};

crate::tests! {
    the_drawing_has_every_folder "",
    imports_point_one_way "",
    effects_stay_in_their_place "",
    every_code_is_documented "",
    every_command_shows_an_example "",
    the_repository_passes_its_own_checks "",
    the_action_installs_the_release "check-jsonschema",
}

fn read(path: &str) -> String {
    fs_err::read_to_string(repository().join(path)).unwrap()
}

/// Each crate's `src` folder, and how many of its first folders are pure.
const CRATES: [(&str, usize); 3] = [("xtask/core/src", 4), ("xtask/images/src", 2), ("xtask/src", 1)];

struct Source {
    path: String,
    text: String,
    /// Where the file's folder stands in `lib.rs`.
    place: usize,
}

/// A crate's folders, in the order of its `lib.rs`.
fn folders(src: &str) -> Vec<String> {
    read(&format!("{src}/lib.rs"))
        .lines()
        .filter_map(|line| line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';'))
        .filter(|name| repository().join(src).join(name).is_dir())
        .map(str::to_owned)
        .collect()
}

/// The Rust files in a crate's folders.
fn sources(src: &str) -> Vec<Source> {
    let order = folders(src);
    let files = glob::glob(&format!("{}/{src}/*/**/*.rs", repository().display())).unwrap();
    let source = |file: PathBuf| {
        let path = file.strip_prefix(repository()).unwrap().to_string_lossy().into_owned();
        let place = order.iter().position(|folder| path.starts_with(&format!("{src}/{folder}/")));
        Source { text: read(&path), place: place.expect(&path), path }
    };
    files.map(Result::unwrap).map(source).collect()
}

fn the_drawing_has_every_folder() {
    let page = read("docs/architecture.md");
    let drawn: Vec<&str> = page
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split_once("/ "))
        .map(|(folder, _)| folder)
        .collect();
    assert_eq!(Vec::from_iter(CRATES.iter().flat_map(|(src, _)| folders(src))), drawn);
}

fn imports_point_one_way() {
    for (src, _) in CRATES {
        let order = folders(src);
        for Source { path, text, place } in sources(src) {
            for later in &order[place + 1..] {
                let import = format!("crate::{later}");
                assert!(!text.contains(&import), "{path} imports {later}, which stands after it");
            }
            let is_hidden = text.contains("crate::{") || text.contains("super::super::");
            assert!(!is_hidden, "{path} hides where an import is from");
        }
    }
}

fn effects_stay_in_their_place() {
    let effects = ["fs::", "fs_err", "process::", "env::var", "Tcp", "ureq", "duct::", "xshell", "::now()"];
    for (src, pure_folders) in CRATES {
        for Source { path, text, place } in sources(src) {
            if place < pure_folders && !path.ends_with("/tests.rs") {
                let effect = effects.iter().find(|effect| text.contains(*effect));
                assert_eq!(effect, None, "{path} must be pure");
            }
            assert!(!text.contains("println!"), "{path} prints");
            for maker in ["Engine::new(", "Home::find(", "Registries::default("] {
                let is_allowed = path == "xtask/images/src/image/context.rs";
                assert!(
                    is_allowed || !text.contains(maker),
                    "{path} calls {maker}), which is for `Context::new`"
                );
            }
        }
    }
}

fn every_code_is_documented() {
    let (source, page) = (read("xtask/core/src/support/diagnostic/code.rs"), read("docs/codes.md"));
    let rows = source.lines().filter_map(|line| match line.split('"').collect::<Vec<_>>()[..] {
        [_, code, " ", summary, ","] => Some(format!("| `{code}` | {summary} |")),
        _ => None,
    });
    assert_eq!(
        rows.collect::<Vec<_>>(),
        page.lines().filter(|line| line.starts_with("| `")).collect::<Vec<_>>()
    );
}

fn every_command_shows_an_example() {
    let world = World::new();
    let help = world.run("--help").stdout;
    assert_eq!(help.matches("\n  Example: ").count(), 6);
    for command in crate::transcripts::listed_in(&help) {
        world.run(&format!("{command} --help")).exits(0).prints(&format!("Example: sandcast {command}"));
    }
    world.run("completions zsh").exits(0).prints("check-image");
}

fn the_repository_passes_its_own_checks() {
    let (world, root) = (World::new(), repository().display());
    world.run(&format!("-C '{root}/xtask' check")).exits(0);
    world.run(&format!("-C '{root}' pins --strict .github action.yml")).exits(0);
}

/// With a script in place of gh, which serves this build as the release and knows only its sum.
fn the_action_installs_the_release() {
    let (mut world, root) = (World::new(), repository().display());
    world.sh(&format!("check-jsonschema --builtin-schema vendor.github-actions '{root}/action.yml'"));
    let version = env!("CARGO_PKG_VERSION");
    assert!(
        read("deploy/images.toml").contains(&format!("version = \"{version}\"")),
        "one tag releases both"
    );
    let gh = format!(
        r#"#!/bin/sh
        case "$*" in
          "release download v{version} --repo acme/sandcast --pattern sandcast-$(uname -s)-$(uname -m) --output "*) cp "$SERVED" "$9" ;;
          "attestation verify "*" --repo acme/sandcast") cmp "$3" '{SANDCAST}' ;;
          *) exit 1 ;;
        esac"#
    );
    world.write("bin/gh", gh);
    world.add_to_path("bin");
    let install =
        format!("RUNNER_TEMP=$PWD GITHUB_PATH=path REPOSITORY=acme/sandcast '{root}/.github/install'");
    world.sh(&format!("! SERVED=bin/gh {install} && test ! -e path"));
    assert_eq!(
        world.sh(&format!("SERVED='{SANDCAST}' {install} && $(cat path)/sandcast --version")),
        format!("sandcast {version}")
    );
}
