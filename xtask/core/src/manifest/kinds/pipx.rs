//! `pipx`: Python tools, each in an environment of its own, so that their dependencies cannot clash.

use std::path::Path;

use super::{Claim, Definition, claims, pip};
use crate::manifest::instructions::{Rendering, run};
use crate::manifest::locked::Mode;
use crate::manifest::requirement::pip_name;
use crate::manifest::{Kind, Rendered};

const FOLDER: &str = "/opt/pipx";
/// Holds only a link to the image's pip. The environments borrow that, and see nothing else of the image's.
const BORROWED: &str = "/tmp/sandcast-pipx";

pub const KIND: Definition = Definition {
    noun: Some("pipx"),
    validate: |rules, manifest| {
        rules.each("pipx", &manifest.pipx, |rules, at, spec| pip::validate(rules, "pipx", at, spec))
    },
    claims: |class| claims(&class.manifest.pipx, |spec| [Claim::named("the pipx tool", &pip_name(spec))]),
    install,
    names: |manifest| manifest.pipx.iter().map(String::as_str).collect(),
    identity: pip_name,
    related: &["pipx", "uv tool", "python", "apt"],
    ..Definition::PLAIN
};

/// Whether a package at this path is in a tool's environment: that of `spec`, or with none, any.
pub fn holds(spec: Option<&str>, path: &str) -> bool {
    Path::new(path).starts_with(Path::new(FOLDER).join(spec.map(pip_name).unwrap_or_default()))
}

/// What a tool's part of the lock is called.
pub fn list_name(spec: &str) -> String {
    format!("pipx-{}", pip_name(spec))
}

fn install(out: &mut Rendered, Rendering { manifest, locked, .. }: &Rendering) {
    for (at, spec) in Kind::Pipx.numbered(&manifest.pipx) {
        let name = pip_name(spec);
        let home = format!("{FOLDER}/{name}");
        let find_pip = "import pip; print(pip.__path__[0])";
        let mut commands = vec![
            pip::obtain(manifest),
            format!("hash -r && mkdir {BORROWED} && ln -s \"$(python3 -c '{find_pip}')\" {BORROWED}/pip"),
            format!("python3 -m venv --clear --without-pip {home} && export PYTHONPATH={BORROWED}"),
        ];
        commands.extend(pip::installs(
            &format!("{home}/bin/python"),
            &list_name(spec),
            std::slice::from_ref(spec),
            *locked,
        ));
        if !matches!(locked, Some(Mode::Resolve | Mode::Vendor)) {
            let own = format!(
                r#"import importlib.metadata as about; print(*(file.name for file in about.files("{name}") if file.match("../bin/*")))"#
            );
            commands.extend([
                format!("commands=$({home}/bin/python -B -c '{own}')"),
                format!("{{ test -n \"$commands\" || {{ echo 'pipx: {name} has no command; a library goes in `pip`' >&2; exit 1; }}; }}"),
                format!("for command in $commands; do ln -sf {home}/bin/$command /usr/local/bin/; done"),
            ]);
        }
        commands.push(format!("rm -r {BORROWED}"));
        out.paragraph(run(&commands)).blame([at]);
    }
}
