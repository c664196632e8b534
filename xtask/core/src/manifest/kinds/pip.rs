//! `pip`: Python packages. They go under `/usr/local`, whose `bin` is on the path that `su` sets too.

use super::{Claim, Definition, apt, claims};
use crate::manifest::instructions::{Rendering, run};
use crate::manifest::locked::{KEPT, LOCK, Mode, VENDOR};
use crate::manifest::requirement::{normalize_pip_name, pip_name};
use crate::manifest::validate::{Rules, quoted};
use crate::manifest::{Kind, Manifest, Rendered, Requirement};
use crate::support::Code;
use crate::support::quote::{self, list};

/// A file whose time tells what the install has written.
const BEFORE: &str = "/tmp/sandcast-pip";

pub const KIND: Definition = Definition {
    noun: Some("pip"),
    validate: |rules, manifest| {
        rules.each("pip", &manifest.pip, |rules, at, spec| validate(rules, "pip", at, spec))
    },
    claims: |class| {
        claims(&class.manifest.pip, |spec| {
            Requirement::pip(spec)
                .name()
                .map(|name| Claim::named("the pip package", &normalize_pip_name(name)))
        })
    },
    install,
    names: |manifest| manifest.pip.iter().map(String::as_str).collect(),
    identity: pip_name,
    related: &["pip", "python", "venv", "apt"],
    ..Definition::PLAIN
};

pub fn validate(rules: &mut Rules, key: &str, at: &str, spec: &str) {
    let requirement = Requirement::pip(spec);
    if !matches!(requirement, Requirement::Exact { .. }) {
        let name = requirement.name().unwrap_or("NAME");
        let class = &rules.class.name;
        let hint = format!("write `{name}==VERSION`; `sandcast add {class} {key} {}` finds it", quoted(spec));
        let message = format!("`{spec}` is not an exact version from the index");
        rules.report(Code::FloatingPip, at, message, &hint);
    }
    rules.line(at, spec);
}

fn install(out: &mut Rendered, Rendering { manifest, locked, .. }: &Rendering) {
    let specs = &manifest.pip;
    if specs.is_empty() {
        return;
    }
    let installs = installs("python3", "pip", specs, *locked);
    let commands = [python_environment(manifest), with_commands_linked(installs)].concat();
    out.paragraph(run(&commands))
        .comment(
            "Where Python is the distribution's, /usr/local becomes a virtual environment on top of it:\n\
             plain `python3` sees these packages, and /usr/bin/python3, which apt's tools use, does not.",
        )
        .blame(Kind::Pip.all(specs));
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
        obtain(manifest),
        format!(
            "if python3 -c 'import sys; sys.exit(sys.prefix != \"/usr\")'; then \\\n      {}; \\\n    fi",
            make.join(" \\\n      && "),
        ),
    ]
}

/// Installs pip, and with it Python, if the image has none.
pub fn obtain(manifest: &Manifest) -> String {
    format!(
        "if ! python3 -m pip --version 2>/dev/null; then \\\n      {} && {} python3-pip \\\n      && {}; \\\n    fi",
        apt::update(manifest).join(" && "),
        apt::INSTALL,
        apt::clean(manifest),
    )
}

/// Adds the commands that link what pip installs into `/usr/local/bin`. A Python under a prefix of its own puts a
/// package's commands there, which may be off the path.
fn with_commands_linked(installs: Vec<String>) -> Vec<String> {
    let link = [
        r#"commands=$(python3 -c 'import sysconfig; print(sysconfig.get_path("scripts"))')"#.to_owned(),
        format!(
            "{{ test \"$commands\" -ef /usr/local/bin \\\n      || find \"$commands/\" -type f -newer {BEFORE} -exec ln -sf {{}} /usr/local/bin/ ';'; }}"
        ),
        format!("rm {BEFORE}"),
    ];
    [vec![format!("touch {BEFORE}")], installs, link.into()].concat()
}

/// The commands that install these Python packages. `part` names their part of a lock. A lock takes only wheels, since
/// building from source would fetch tools that it does not hold.
pub fn installs(python: &str, part: &str, specs: &[String], locked: Option<Mode>) -> Vec<String> {
    let plain = "--no-cache-dir --disable-pip-version-check";
    let specs = specs.iter().map(|spec| quote::shell(spec));
    let download = format!("{python} -m pip download {plain} --only-binary :all: --dest {KEPT}/{part}");
    let pinned = format!("--no-deps --require-hashes --requirement {LOCK}/{part}.txt");
    // The seed makes Python compile the same bytes each time.
    let install =
        format!("PYTHONHASHSEED=0 {python} -m pip install {plain} --only-binary :all: --force-reinstall");
    vec![match locked {
        None => list(&format!("{python} -m pip install {plain}"), specs),
        Some(Mode::Install) => format!("{install} \\\n      {pinned}"),
        Some(Mode::Offline) => format!("{install} --no-index --find-links /{VENDOR} {pinned}"),
        Some(Mode::Vendor) => format!("{download} {pinned}"),
        Some(Mode::Resolve) => list(&format!("{download} --constraint {LOCK}/{part}.txt"), specs),
    }]
}
