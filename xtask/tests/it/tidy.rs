//! Rules about the repository itself.

use crate::support::{SANDCAST, World, repository};

crate::tests! {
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

/// Each source file's path and text, and the place of its folder in `lib.rs`.
fn sources() -> (Vec<String>, Vec<(String, String, usize)>) {
    let order: Vec<String> = read("xtask/src/lib.rs")
        .lines()
        .filter_map(|line| Some(line.strip_prefix("mod ")?.strip_suffix(';')?.to_owned()))
        .collect();
    let root = repository().join("xtask/src");
    let files = glob::glob(&format!("{}/*/**/*.rs", root.display())).unwrap().map(|file| {
        let path = file.unwrap().strip_prefix(&root).unwrap().to_string_lossy().into_owned();
        let place = order.iter().position(|folder| path.starts_with(&format!("{folder}/"))).expect(&path);
        (path.clone(), read(&format!("xtask/src/{path}")), place)
    });
    (order.clone(), files.collect())
}

fn imports_point_one_way() {
    let (order, files) = sources();
    let drawn = read("docs/architecture.md");
    let drawn: Vec<&str> = drawn
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.split_once("/ "))
        .map(|(folder, _)| folder)
        .collect();
    assert_eq!(order, drawn);
    assert_eq!(order.len(), 14);
    for (path, source, place) in files {
        for later in &order[place + 1..] {
            assert!(
                !source.contains(&format!("crate::{later}")),
                "{path} imports {later}, which stands after it"
            );
        }
        assert!(
            !source.contains("crate::{") && !source.contains("super::super"),
            "{path} hides where an import is from"
        );
    }
}

fn effects_stay_in_their_place() {
    let (order, files) = sources();
    let first_impure = order.iter().position(|folder| folder == "host").unwrap();
    for (path, source, place) in files {
        let effects =
            ["fs::", "fs_err", "process::", "env::var", "Tcp", "ureq", "duct::", "xshell", "::now()"];
        let effect = effects.iter().find(|effect| source.contains(*effect));
        assert!(
            place >= first_impure || path.ends_with("/tests.rs") || effect.is_none(),
            "{path} is pure, but uses {effect:?}"
        );
        assert!(!source.contains("println!"), "{path} prints");
        for maker in ["Engine::new(", "Home::find(", "Registries::default("] {
            assert!(
                !source.contains(maker) || path == "cli/mod.rs",
                "{path} calls {maker}), which is for `main`"
            );
        }
    }
}

fn every_code_is_documented() {
    let (source, page) = (read("xtask/src/support/diagnostic/code.rs"), read("docs/codes.md"));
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
    let listed = help
        .lines()
        .take_while(|line| *line != "Options:")
        .filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let (examples, commands): (Vec<&str>, Vec<&str>) = listed.partition(|word| *word == "Example:");
    assert_eq!(examples.len(), 6);
    for command in commands {
        world.run(&format!("{command} --help")).exits(0).says(&format!("Example: sandcast {command}"));
    }
    world.run("completions zsh").exits(0).says("check-image");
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
