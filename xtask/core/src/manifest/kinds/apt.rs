//! `apt`, with `snapshot`, `recommends` and `omit`: Debian packages, and no lists or archives left behind.

use std::collections::HashSet;

use super::apt_source::add_sources;
use super::{Claim, Definition, certificate, claims};
use crate::manifest::instructions::{Rendering, run};
use crate::manifest::locked::{KEPT, LOCK, Mode, VENDOR};
use crate::manifest::requirement::{apt_name, apt_package};
use crate::manifest::validate::{Rules, is_line, made_of};
use crate::manifest::{AptSource, Kind, Manifest, Rendered};
use crate::support::quote::{self, list};

pub const UPDATE: &str = "apt-get update";
pub const INSTALL: &str = "DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends";
/// Into the current folder, which apt's own user may not write to.
pub const DOWNLOAD: &str = "apt-get -o APT::Sandbox::User=root download";
pub const HAS_AUTHORITIES: &str = "test -s /etc/ssl/certs/ca-certificates.crt";
/// Not every base has the hook that deletes the `.deb` files.
pub const CLEAN: &str =
    "apt-get clean && rm -rf /var/lib/apt/lists/* /var/cache/debconf/*-old /var/lib/dpkg/*-old";

pub const KIND: Definition = Definition {
    noun: Some("apt"),
    validate,
    claims: |class| {
        claims(&class.manifest.apt, |entry| [Claim::named("the apt package", apt_package(entry))])
    },
    install,
    names: |manifest| manifest.apt.iter().map(String::as_str).collect(),
    identity: |entry| apt_package(entry).to_owned(),
    ..Definition::PLAIN
};

fn validate(rules: &mut Rules, manifest: &Manifest) {
    rules.each("apt", &manifest.apt, |rules, at, entry| {
        let name = apt_name(entry);
        // apt reads a trailing `-` as "remove".
        let is_package = made_of(entry, "+-.:=~/*")
            && made_of(name, "+-.")
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !entry.ends_with(['-', '=', '/', ':']);
        let hint = "write one `name` or `name=version` to an entry";
        rules.require(is_package, at, entry, "an apt package", hint);
    });
    rules.each("snapshot", &manifest.snapshot, |rules, at, line| {
        let hint = "write `deb URL SUITE COMPONENT…`, with the snapshot's time in the URL";
        rules.require(line.starts_with("deb ") && is_line(line), at, line, "an apt source", hint);
    });
    let names: HashSet<&str> = manifest.apt.iter().map(|entry| apt_name(entry)).collect();
    rules.each("recommends", &manifest.recommends, |rules, at, name| {
        rules.require(names.contains(name.as_str()), at, name, "in `apt`", "list the package there too");
    });
    rules.each("omit", &manifest.omit, |rules, at, what| {
        let is_known =
            ["docs", "locales"].contains(&what.as_str()) || (what.starts_with('/') && is_line(what));
        let hint = "write `docs`, `locales`, or a pattern that starts with `/`";
        rules.require(is_known, at, what, "something to omit", hint);
    });
}

fn install(out: &mut Rendered, Rendering { manifest, locked, .. }: &Rendering) {
    let sources = if manifest.has_step_after(Kind::AptSources) { &[][..] } else { &manifest.apt_sources };
    let mut commands = [Vec::from_iter(omissions(&manifest.omit)), add_sources(sources, *locked)].concat();
    if let Some(mode) = locked.filter(|mode| *mode != Mode::Resolve) {
        return install_locked(out, manifest, commands, mode);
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
        if !names.is_empty() {
            commands.push(list(&install, names.into_iter().map(|name| quote::shell(name))));
        }
    }
    if !commands.is_empty() {
        commands.push(clean(manifest));
        out.paragraph(run(&commands))
            .blame(Kind::Apt.all(&manifest.apt))
            .blame(Kind::AptSources.all(sources));
    }
    if *locked == Some(Mode::Resolve) {
        out.paragraph(run(&upgrade_base(manifest)));
    }
}

/// The commands that move the base's own packages to their locked versions. Nothing that the manifest asks for would
/// move a package that the base has.
fn upgrade_base(manifest: &Manifest) -> Vec<String> {
    let is_behind = r#"held=$(dpkg-query -Wf '${db:Status-Status} ${Version}' "$name" 2> /dev/null) && test "${held% *}" = installed && dpkg --compare-versions "${held#* }" lt-nl "$version""#;
    let choose = format!(
        "names=$(while read -r name version; do {is_behind} && echo \"$name\"; done < {LOCK}/upgrades.txt; true)"
    );
    let upgrade = format!("SANDCAST_KEEP=1 {INSTALL} --only-upgrade $names");
    [
        vec![choose, "{ test -n \"$names\" || exit 0; }".into()],
        update(manifest),
        vec![upgrade, clean(manifest)],
    ]
    .concat()
}

/// The commands that fetch apt's lists. With a snapshot, apt reads only that and the manifest's own sources, for the
/// rest of the `RUN`.
pub fn update(manifest: &Manifest) -> Vec<String> {
    if manifest.snapshot.is_empty() {
        return vec![UPDATE.to_owned()];
    }
    let settings = "Dir::Etc::SourceList \"/tmp/sandcast-apt.list\";\nDir::Etc::SourceParts \"-\";\nAcquire::Check-Valid-Until \"false\";\n";
    let mut commands =
        vec![format!("{} > /tmp/sandcast-apt.list", quote::printf(&(manifest.snapshot.join("\n") + "\n")))];
    let own = |source: &AptSource| {
        format!("cat /etc/apt/sources.list.d/{}.list >> /tmp/sandcast-apt.list", source.name)
    };
    commands.extend(manifest.apt_sources.iter().map(own));
    commands.push(format!("{} > /tmp/sandcast-apt.conf", quote::printf(settings)));
    commands.extend(
        manifest.snapshot.iter().any(|line| line.contains("https://")).then(|| borrow_authorities(manifest)),
    );
    commands.extend(["export APT_CONFIG=/tmp/sandcast-apt.conf".to_owned(), UPDATE.to_owned()]);
    commands
}

/// A slim base trusts no `https` server. The package is only unpacked, so that nothing from outside the snapshot stays.
fn borrow_authorities(manifest: &Manifest) -> String {
    let also_for_apt = if manifest.certificates.is_empty() {
        String::new()
    } else {
        format!(" && cat bundle >> {}", certificate::FOR_APT)
    };
    let borrow = [
        &format!("{UPDATE} && mkdir /tmp/sandcast-apt.ca && cd /tmp/sandcast-apt.ca"),
        &format!("{DOWNLOAD} ca-certificates && dpkg-deb -x *.deb ."),
        &format!("cat usr/share/ca-certificates/*/*.crt > bundle{also_for_apt}"),
        r#"echo 'Acquire::https::CAInfo "/tmp/sandcast-apt.ca/bundle";' >> /tmp/sandcast-apt.conf"#,
    ];
    format!("{{ {HAS_AUTHORITIES} \\\n      || ({}); }}", borrow.join(" \\\n      && "))
}

/// What ends a `RUN` that began with [`update`].
pub fn clean(manifest: &Manifest) -> String {
    format!("{CLEAN}{}", if manifest.snapshot.is_empty() { "" } else { " /tmp/sandcast-apt.*" })
}

/// The command that has dpkg leave files out. dpkg never unpacks these, here or in an overlay. Licences and the
/// folders that installers expect stay.
fn omissions(omit: &[String]) -> Option<String> {
    let rules = omit.iter().map(|what| match what.as_str() {
        "docs" => "path-exclude=/usr/share/doc/*\npath-include=/usr/share/doc/*/copyright\n\
                   path-exclude=/usr/share/man/*/*\npath-exclude=/usr/share/info/*\npath-exclude=/usr/share/perl*.pod\n"
            .to_owned(),
        "locales" => "path-exclude=/usr/share/locale/*/*\n".to_owned(),
        pattern => format!("path-exclude={pattern}\n"),
    });
    if omit.is_empty() {
        None
    } else {
        Some(format!("{} >> /etc/dpkg/dpkg.cfg.d/sandcast-omit", quote::printf(&rules.collect::<String>())))
    }
}

/// Renders the install of the locked packages. With the lists gone, apt can install nothing but the files that were
/// checked.
fn install_locked(out: &mut Rendered, manifest: &Manifest, sources: Vec<String>, mode: Mode) {
    let column = |fields: &str| format!("cut -d' ' -f{fields} {LOCK}/apt.txt");
    let fetch = match mode {
        Mode::Offline => {
            vec![format!("for sum in $({}); do cp /{VENDOR}/$sum $sum.deb || exit 1; done", column("1"))]
        }
        _ => [update(manifest), vec![format!("{} $({} | tr ' ' =)", DOWNLOAD, column("2,3"))]].concat(),
    };
    let install = [
        format!(
            "{{ test \"$(sha256sum *.deb | cut -c-64 | sort)\" = \"$({} | sort)\" \\\n      || {{ echo 'lock: a package does not match its checksum' >&2; exit 1; }}; }}",
            column("1")
        ),
        "rm -rf /var/lib/apt/lists/*".to_owned(),
        format!("{} --allow-downgrades ./*.deb", INSTALL),
        format!(
            "sed -n 's/^[^ ]* \\([^ ]*\\) .* auto$/\\1/p' {LOCK}/apt.txt | sed 's/:all$//' | xargs -r apt-mark auto > /dev/null"
        ),
    ];
    let keep = if mode == Mode::Vendor { Some(format!("cp *.deb {KEPT}/apt")) } else { None };
    let commands = [
        sources,
        vec![
            format!("{{ test -s {LOCK}/apt.txt || exit 0; }}"),
            "mkdir /tmp/sandcast-debs && cd /tmp/sandcast-debs".to_owned(),
        ],
        fetch,
        install.to_vec(),
        Vec::from_iter(keep),
        vec!["cd / && rm -rf /tmp/sandcast-debs /tmp/sandcast-apt.*".to_owned(), CLEAN.to_owned()],
    ];
    out.paragraph(run(&commands.concat()))
        .comment("Exactly the packages in the lock.")
        .blame(Kind::Apt.all(&manifest.apt));
}
