//! What each command of `cargo xtask` has cargo compile.

use std::collections::BTreeSet;

use crate::support::repository;

crate::tests! {
    the_quick_commands_need_no_c_compiler "",
    making_images_compiles_nothing_of_sandboxes "",
    the_core_is_compiled_once_for_both "",
}

/// What is compiled for a package: for each crate its name, version and features.
fn compiled_for(package: &str) -> BTreeSet<String> {
    let arguments =
        ["tree", "--locked", "--edges=no-dev", "--prefix=none", "--format={p} {f}", "--package", package];
    let tree = duct::cmd(env!("CARGO"), arguments).dir(repository()).read().unwrap();
    tree.lines().map(|line| line.trim_end_matches(" (*)").to_owned()).collect()
}

fn has(compiled: &BTreeSet<String>, name: &str) -> bool {
    compiled.iter().any(|line| line.starts_with(&format!("{name} v")))
}

fn the_quick_commands_need_no_c_compiler() {
    assert!(!has(&compiled_for("sandcast-core"), "cc"));
    assert!(has(&compiled_for("xtask"), "cc"));
}

fn making_images_compiles_nothing_of_sandboxes() {
    let images = compiled_for("sandcast-images");
    let whole = compiled_for("xtask");
    for name in ["tokio", "hyper", "rcgen", "rattler_conda_types"] {
        assert!(has(&whole, name), "{name}");
        assert!(!has(&images, name), "{name}");
    }
}

/// Cargo compiles a crate again when it has other features, and with it every crate that uses it.
fn the_core_is_compiled_once_for_both() {
    let core = compiled_for("sandcast-core");
    let images = compiled_for("sandcast-images");
    let twice = Vec::from_iter(core.difference(&images));
    assert!(twice.is_empty(), "give these their features in xtask/core/Cargo.toml: {twice:#?}");
}
