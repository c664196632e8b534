//! Rules about the repository itself.

use crate::support::{SANDCAST, World, repository};

crate::tests! {
    imports_point_one_way "",
    every_code_is_documented "",
    every_command_shows_an_example "",
    the_repository_passes_its_own_checks "",
    the_action_installs_the_release "check-jsonschema",
}

fn read(path: &str) -> String {
    fs_err::read_to_string(repository().join(path)).unwrap()
}

fn imports_point_one_way() {
    let lib = read("xtask/src/lib.rs");
    let order: Vec<&str> =
        lib.lines().filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';')).collect();
    let rank = |module: &str| order.iter().position(|name| *name == module);
    let root = repository().join("xtask/src");
    for entry in walkdir::WalkDir::new(&root)
        .into_iter()
        .flatten()
        .filter(|entry| entry.path().extension().is_some_and(|ending| ending == "rs"))
    {
        let path = entry.path().strip_prefix(&root).unwrap().to_string_lossy();
        let Some(own) = rank(path.split(['/', '.']).next().unwrap()) else { continue };
        let source = fs_err::read_to_string(entry.path()).unwrap();
        for rest in source.split("crate::").skip(1) {
            let end = if rest.starts_with('{') {
                rest.find('}')
            } else {
                rest.find(|c: char| !c.is_alphanumeric() && c != '_')
            };
            for module in rest[..end.unwrap()].split(['{', ',', ' ']) {
                assert!(
                    rank(module).is_none_or(|used| used <= own),
                    "{path} imports {module}, which stands after it"
                );
            }
        }
        let effects = [
            "std::fs",
            "fs_err",
            "std::process",
            "std::env::var",
            "std::net::Tcp",
            "ureq",
            "duct",
            "xshell",
            "::now()",
        ];
        for effect in effects.iter().filter(|_| Some(own) < rank("host")) {
            assert!(
                !source.contains(&format!("{effect}{}", if effect.len() == 4 { "::" } else { "" })),
                "{path} is pure, but uses {effect}"
            );
        }
        assert!(!source.contains("println!") || path == "host/terminal.rs", "{path} prints");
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
    let listed =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for command in
        listed.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name))
    {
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
