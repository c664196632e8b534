//! npm and pip. Both install under `/usr/local`, whose `bin` is on the path that `su` sets too.

use super::apt;
use crate::manifest::instructions::{Rendered, paths_of, run};
use crate::manifest::locked::{self, Mode};
use crate::manifest::{Manifest, Npm};
use crate::support::quote::{self, list};

/// npm's cache and logs, and Node's compile cache.
pub const SCRATCH: &str = "/tmp/sandcast-npm";
/// npm 12 runs no install script unless it is also told this. Older releases ignore it.
pub const ALLOW_SCRIPTS: &str = "npm_config_dangerously_allow_all_scripts=true";

pub fn npm(out: &mut Rendered, entries: &[Npm]) {
    if entries.is_empty() {
        return;
    }
    let mut commands = npm_preamble();
    let install = "npm install --global --prefix /usr/local --no-audit --no-fund --no-update-notifier";
    for (scripts, command) in [
        (false, format!("{install} --ignore-scripts")),
        (true, format!("{ALLOW_SCRIPTS} \\\n    {install} --ignore-scripts=false")),
    ] {
        let specs: Vec<String> = entries
            .iter()
            .filter(|entry| entry.runs_scripts() == scripts)
            .map(|entry| quote::shell(entry.spec()))
            .collect();
        commands.extend((!specs.is_empty()).then(|| list(&command, specs)));
    }
    commands.push(format!("rm -rf {SCRATCH}"));
    out.paragraph(run(&commands)).blame(paths_of("npm", entries));
}

pub fn npm_preamble() -> Vec<String> {
    vec![
        "{ command -v npm || { echo 'npm is missing: get Node from the base, apt, copies or binaries' >&2; exit 1; }; }".to_owned(),
        format!("export npm_config_cache={SCRATCH} npm_config_devdir={SCRATCH} NODE_COMPILE_CACHE={SCRATCH}"),
        // `--prefix` alone would also move the file from which npm reads the base's mirror.
        "export npm_config_globalconfig=\"$(npm config get globalconfig)\"".to_owned(),
    ]
}

pub fn pip(out: &mut Rendered, manifest: &Manifest, locked: Option<Mode>) {
    let specs = &manifest.pip;
    if specs.is_empty() {
        return;
    }
    let install = "python3 -m pip install --no-cache-dir --disable-pip-version-check";
    let plain = || vec![list(install, specs.iter().map(|spec| quote::shell(spec)))];
    let commands =
        [python_environment(manifest), locked.map_or_else(plain, |mode| locked::pip(manifest, mode))]
            .concat();
    out.paragraph(run(&commands))
        .comment(
            "Where Python is the distribution's, /usr/local becomes a virtual environment on top of it:\n\
             plain `python3` sees these packages, and /usr/bin/python3, which apt's tools use, does not.",
        )
        .blame(paths_of("pip", specs));
}

/// The environment borrows the distribution's pip, so it needs no `python3-venv` and no second copy.
fn python_environment(manifest: &Manifest) -> Vec<String> {
    let make = [
        "python3 -m venv --system-site-packages --without-pip /usr/local",
        "rm -f /usr/local/bin/[Aa]ctivate /usr/local/bin/[Aa]ctivate.* /usr/local/.gitignore",
        r#"printf '#!/bin/sh\nexec /usr/local/bin/python3 -m pip "$@"\n' > /usr/local/bin/pip"#,
        "chmod 0755 /usr/local/bin/pip && ln -sf pip /usr/local/bin/pip3 && hash -r",
    ];
    vec![
        format!(
            "if ! python3 -m pip --version 2>/dev/null; then \\\n      {} && {} python3-pip \\\n      && {}; \\\n    fi",
            apt::update(manifest).join(" && "),
            apt::INSTALL,
            apt::clean(manifest),
        ),
        format!(
            "if python3 -c 'import sys; sys.exit(sys.prefix != \"/usr\")'; then \\\n      {}; \\\n    fi",
            make.join(" \\\n      && "),
        ),
    ]
}
