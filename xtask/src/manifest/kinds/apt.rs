//! The apt layer: sources, packages, and no lists or archives left behind.

use std::collections::HashSet;

use crate::manifest::instructions::{Rendered, paths_of, run};
use crate::manifest::locked::{self, Mode};
use crate::manifest::requirement::apt_name;
use crate::manifest::{AptSource, Manifest, downloads};
use crate::support::quote::{self, list};

pub const UPDATE: &str = "apt-get update";
pub const INSTALL: &str = "DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends";
/// Into the current folder, which apt's own user may not write to.
pub const DOWNLOAD: &str = "apt-get -o APT::Sandbox::User=root download";
pub const HAS_AUTHORITIES: &str = "test -s /etc/ssl/certs/ca-certificates.crt";
/// Not every base has the hook that deletes the `.deb` files.
pub const CLEAN: &str =
    "apt-get clean && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old /var/lib/dpkg/*-old";

/// Brings in the keyrings. The source lines wait for the packages' layer, unless a step comes between.
pub fn sources(out: &mut Rendered, manifest: &Manifest, stand_alone: bool, locked: Option<Mode>) {
    if manifest.apt_sources.is_empty() {
        return;
    }
    let entries = paths_of("aptSources", &manifest.apt_sources);
    out.paragraph(format!("COPY --from={} /keyrings/ /etc/apt/keyrings/", downloads::STAGE))
        .blame(entries.clone());
    if stand_alone {
        out.line(run(&[add_sources(&manifest.apt_sources, locked), vec![CLEAN.to_owned()]].concat()))
            .blame(entries);
    }
}

pub fn packages(out: &mut Rendered, manifest: &Manifest, sources_are_added: bool, locked: Option<Mode>) {
    let sources = if sources_are_added { &[][..] } else { &manifest.apt_sources };
    let mut commands = [Vec::from_iter(omissions(&manifest.omit)), add_sources(sources, locked)].concat();
    if let Some(mode) = locked.filter(|mode| *mode != Mode::Resolve) {
        return locked::apt(out, manifest, commands, mode);
    }
    let mut names: Vec<&String> = manifest.apt.iter().collect();
    names.sort();
    commands.extend(names.first().into_iter().flat_map(|_| update(manifest)));
    let recommends: HashSet<&str> = manifest.recommends.iter().map(String::as_str).collect();
    let (generous, plain): (Vec<_>, Vec<_>) =
        names.into_iter().partition(|entry| recommends.contains(apt_name(entry)));
    // The generous ones first: apt skips what a package recommends if it has that package already.
    for (mut install, names) in
        [(INSTALL.replace("--no-install", "--install"), generous), (INSTALL.to_owned(), plain)]
    {
        if names.iter().any(|entry| entry.contains('=')) {
            install += " --allow-downgrades";
        }
        // Otherwise apt takes a name that it does not know for a regular expression, and installs every match.
        if names.iter().any(|entry| apt_name(entry).contains(['.', '+'])) {
            install += " -o APT::Cmd::Pattern-Only=true";
        }
        commands.extend(
            (!names.is_empty()).then(|| list(&install, names.into_iter().map(|name| quote::shell(name)))),
        );
    }
    if !commands.is_empty() {
        commands.push(clean(manifest));
        out.paragraph(run(&commands))
            .blame(paths_of("apt", &manifest.apt))
            .blame(paths_of("aptSources", sources));
    }
}

/// With a snapshot, apt reads only that and the manifest's own sources, for the rest of the `RUN`.
pub fn update(manifest: &Manifest) -> Vec<String> {
    if manifest.snapshot.is_empty() {
        return vec![UPDATE.to_owned()];
    }
    let settings = "Dir::Etc::SourceList \"/tmp/sandcast-apt.list\";\nDir::Etc::SourceParts \"-\";\nAcquire::Check-Valid-Until \"false\";\n";
    let mut commands =
        vec![format!("{} > /tmp/sandcast-apt.list", quote::printf(&(manifest.snapshot.join("\n") + "\n")))];
    commands.extend(
        manifest.apt_sources.iter().map(|source| {
            format!("cat /etc/apt/sources.list.d/{}.list >> /tmp/sandcast-apt.list", source.name)
        }),
    );
    commands.push(format!("{} > /tmp/sandcast-apt.conf", quote::printf(settings)));
    commands.extend(manifest.snapshot.iter().any(|line| line.contains("https://")).then(borrow_authorities));
    commands.extend(["export APT_CONFIG=/tmp/sandcast-apt.conf".to_owned(), UPDATE.to_owned()]);
    commands
}

/// A slim base trusts no `https` server. The package is only unpacked, so that nothing from outside the snapshot stays.
fn borrow_authorities() -> String {
    let borrow = [
        &format!("{UPDATE} && mkdir /tmp/sandcast-apt.ca && cd /tmp/sandcast-apt.ca"),
        &format!("{DOWNLOAD} ca-certificates && dpkg-deb -x *.deb ."),
        "cat usr/share/ca-certificates/*/*.crt > bundle",
        r#"echo 'Acquire::https::CAInfo "/tmp/sandcast-apt.ca/bundle";' >> /tmp/sandcast-apt.conf"#,
    ];
    format!("{{ {HAS_AUTHORITIES} \\\n      || ({}); }}", borrow.join(" \\\n      && "))
}

/// What ends a `RUN` that began with [`update`].
pub fn clean(manifest: &Manifest) -> String {
    format!("{CLEAN}{}", if manifest.snapshot.is_empty() { "" } else { " /tmp/sandcast-apt.*" })
}

fn add_sources(sources: &[AptSource], locked: Option<Mode>) -> Vec<String> {
    let mut commands = Vec::new();
    if locked != Some(Mode::Offline) && sources.iter().any(|source| source.source.contains("https://")) {
        commands.push(format!(
            "{{ {HAS_AUTHORITIES} \\\n      || {{ {UPDATE} && {INSTALL} ca-certificates; }}; }}"
        ));
    }
    for source in sources {
        let Some((kind, options, rest)) = source.parts() else { continue };
        let (name, opening) = (&source.name, format!("{kind} [{options}"));
        let opening =
            quote::shell(&format!("{opening}{}signed-by=", if options.is_empty() { "" } else { " " }));
        // The keyring ends in `.asc` or `.gpg`, according to what was served.
        commands.push(format!(
            "printf '%s%s] %s\\n' {opening} /etc/apt/keyrings/{name}.[ag][sp][cg] \\\n      {} > /etc/apt/sources.list.d/{name}.list",
            quote::shell(rest),
        ));
    }
    commands
}

/// dpkg never unpacks these, here or in an overlay. Licences and the folders that installers expect stay.
fn omissions(omit: &[String]) -> Option<String> {
    let rules = omit.iter().map(|what| match what.as_str() {
        "docs" => "path-exclude=/usr/share/doc/*\npath-include=/usr/share/doc/*/copyright\n\
                   path-exclude=/usr/share/man/*/*\npath-exclude=/usr/share/info/*\npath-exclude=/usr/share/perl*.pod\n"
            .to_owned(),
        "locales" => "path-exclude=/usr/share/locale/*/*\n".to_owned(),
        pattern => format!("path-exclude={pattern}\n"),
    });
    (!omit.is_empty()).then(|| {
        format!("{} >> /etc/dpkg/dpkg.cfg.d/sandcast-omit", quote::printf(&rules.collect::<String>()))
    })
}
