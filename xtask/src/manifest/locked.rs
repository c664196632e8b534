//! The installs of a class that has a lock, and of the builds that make the lock and its vendored copy.

use super::Manifest;
use super::instructions::{Rendered, numbered, paths_of, run};
use super::kinds::{apt, pip};
use super::lock::{Closure, npm_version};
use crate::support::quote::{self, list};

/// In the class's build context.
pub const FOLDER: &str = "lock";
/// In the image, for the installs to read and as a record of them.
const LOCK: &str = "/usr/local/share/sandcast/lock";
/// Where a build that is only run for its downloads leaves them.
pub const KEPT: &str = "/sandcast-kept";
/// The vendored files, in the context and in the image of an offline build.
pub const VENDOR: &str = "sandcast-vendor";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    /// As the manifest says or, if the class has a lock, as that says.
    Install,
    /// As the lock says, from the vendored files.
    Offline,
    /// As the lock says, keeping every download.
    Vendor,
    /// As the manifest says, moving as little as possible from what the lock files hold.
    Resolve,
}

/// A stage undoes what a checkout may have done to the files: CRLF, and its umask.
pub fn stage(out: &mut Rendered, from_base: &str) {
    out.paragraph(format!("{from_base} AS lock"))
        .comment("What the lock holds for the platform that is being built.")
        .blame(["from".to_owned()]);
    out.line("USER root".into());
    out.line(format!("COPY {} /platforms", FOLDER));
    out.line(run(&[
        "{ mv \"/platforms/$(uname -m)\" /lock || { echo \"lock: it has nothing for $(uname -m)\" >&2; exit 1; }; }",
        r"find /lock -type f -exec sed -i 's/\r$//; /^#/d' {} +",
        "chmod -R u=rwX,go=rX /lock",
    ]));
}

pub fn prologue(out: &mut Rendered, mode: Mode) {
    out.paragraph(format!("COPY --from=lock /lock {LOCK}"));
    match mode {
        Mode::Install => {}
        Mode::Offline => drop(out.line(format!("COPY {VENDOR} /{VENDOR}"))),
        Mode::Vendor => drop(out.line(format!("RUN mkdir -p {KEPT}/apt {KEPT}/pip {KEPT}/npm"))),
        Mode::Resolve => {
            // apt hands this hook each file that it is about to install. A step's own installs are not kept.
            let hook = format!(
                "DPkg::Pre-Install-Pkgs {{ \"if test x$SANDCAST_KEEP = x1; then xargs -r cp -t {KEPT}/apt; else cat > /dev/null; fi\"; }};\n"
            );
            out.line(run(&[
                format!("mkdir -p {KEPT}/apt {KEPT}/pip {KEPT}/npm /etc/apt/apt.conf.d /etc/apt/preferences.d"),
                format!("{} > /etc/apt/apt.conf.d/sandcast-keep", quote::printf(&hook)),
                format!("while read -r sum name version mark; do printf 'Package: %s\\nPin: version %s\\nPin-Priority: 1001\\n\\n' \"${{name%:all}}\" \"$version\"; done \\\n      < {LOCK}/apt.txt > /etc/apt/preferences.d/sandcast"),
            ]));
        }
    }
}

/// Makes every declared install keep what apt gives it, and lists that at the end.
pub fn finish_resolving(out: &mut Rendered) {
    let installs_debs =
        |entry: &String| ["apt", "binaries/", "pip/"].iter().any(|kind| entry.starts_with(kind));
    for instruction in
        out.instructions.iter_mut().filter(|instruction| instruction.entries.iter().any(installs_debs))
    {
        if let Some(commands) = instruction.text.strip_prefix("RUN ") {
            instruction.text = format!("RUN export SANDCAST_KEEP=1 && {commands}");
        }
    }
    out.paragraph(run(&[
        format!("cd {KEPT}"),
        "for deb in apt/*.deb; do test ! -e \"$deb\" || echo $(sha256sum < \"$deb\" | cut -c-64) $(dpkg-deb -W --showformat='${Package}:${Architecture} ${Version}' \"$deb\"); done > debs".into(),
        "{ dpkg-query -Wf '${db:Status-Status} ${Package}:${Architecture} ${Version}\\n' > installed && apt-mark showauto > automatic || true; }".into(),
        "rm -r apt".into(),
    ]));
}

/// With the lists gone, apt can install nothing but the files that were checked.
pub fn apt(out: &mut Rendered, manifest: &Manifest, sources: Vec<String>, mode: Mode) {
    let column = |fields: &str| format!("cut -d' ' -f{fields} {LOCK}/apt.txt");
    let fetch = match mode {
        Mode::Offline => {
            vec![format!("for sum in $({}); do cp /{VENDOR}/$sum $sum.deb || exit 1; done", column("1"))]
        }
        _ => [apt::update(manifest), vec![format!("{} $({} | tr ' ' =)", apt::DOWNLOAD, column("2,3"))]]
            .concat(),
    };
    let install = [
        format!(
            "{{ test \"$(sha256sum *.deb | cut -c-64 | sort)\" = \"$({} | sort)\" \\\n      || {{ echo 'lock: a package does not match its checksum' >&2; exit 1; }}; }}",
            column("1")
        ),
        "rm -rf /var/lib/apt/lists/*".to_owned(),
        format!("{} --allow-downgrades ./*.deb", apt::INSTALL),
        format!(
            "sed -n 's/^[^ ]* \\([^ ]*\\) .* auto$/\\1/p' {LOCK}/apt.txt | sed 's/:all$//' | xargs -r apt-mark auto > /dev/null"
        ),
    ];
    let keep = (mode == Mode::Vendor).then(|| format!("cp *.deb {KEPT}/apt"));
    let commands = [
        sources,
        vec![
            format!("{{ test -s {LOCK}/apt.txt || exit 0; }}"),
            "mkdir /tmp/sandcast-debs && cd /tmp/sandcast-debs".to_owned(),
        ],
        fetch,
        install.to_vec(),
        Vec::from_iter(keep),
        vec!["cd / && rm -rf /tmp/sandcast-debs /tmp/sandcast-apt.*".to_owned(), apt::CLEAN.to_owned()],
    ];
    out.paragraph(run(&commands.concat()))
        .comment("Exactly the packages in the lock.")
        .blame(paths_of("apt", &manifest.apt));
}

/// `npm install --global` honours no lock file, so each entry is installed by `npm ci` and moved.
pub fn npm(out: &mut Rendered, manifest: &Manifest, closures: &[&Closure], mode: Mode) {
    for (index, (path, entry)) in numbered("npm", &manifest.npm).enumerate() {
        let (name, quiet) = (entry.name(), "--no-audit --no-fund --no-update-notifier");
        let home = format!("/usr/local/lib/node_modules/{name}");
        let mut commands = pip::npm_preamble();
        commands.push(format!("cp -R {LOCK}/npm-{index} /tmp/sandcast-ci && cd /tmp/sandcast-ci"));
        let downloads = || closures.iter().flat_map(|closure| closure.npm_downloads()).filter(|_| index == 0);
        match mode {
            Mode::Install => {}
            // As a global install lays it out: the dependencies inside the package. The two
            // settings are one, before and after npm 9; as flags, an unknown one would be an error.
            Mode::Resolve => commands.extend([
                format!("npm_config_install_strategy=shallow npm_config_global_style=true npm install --package-lock-only --lockfile-version 3 --ignore-scripts {quiet}"),
                format!("cp package-lock.json {KEPT}/npm/{index}.json"),
            ]),
            Mode::Vendor => {
                let specs: Vec<String> = downloads().map(|(name, package)| quote::shell(&format!("{name}@{}", npm_version(package)))).collect();
                commands.extend((!specs.is_empty()).then(|| list(&format!("npm pack --silent --pack-destination {KEPT}/npm"), specs)));
            }
            Mode::Offline => commands.push(format!("cp /{VENDOR}/npm-{index}.json package-lock.json")),
        }
        let scripts = if entry.runs_scripts() {
            format!("{} npm ci --ignore-scripts=false", pip::ALLOW_SCRIPTS)
        } else {
            "npm ci --ignore-scripts".to_owned()
        };
        commands.extend([
            format!("{scripts} {quiet}"),
            format!("rm -rf {home} node_modules/.bin node_modules/.package-lock.json && mkdir -p $(dirname {home}) && mv node_modules/{name} {home}"),
            // What is left are its peers.
            format!("find node_modules -depth -type d -empty -delete && {{ test ! -d node_modules || cp -a node_modules {home}; }}"),
            format!("cd / && npm rebuild --global --prefix /usr/local --ignore-scripts {name}"),
            format!("rm -rf /tmp/sandcast-ci {}", pip::SCRATCH),
        ]);
        out.paragraph(run(&commands)).blame([path]);
    }
}

/// Wheels only: building from source would fetch tools that no lock holds.
pub fn pip(manifest: &Manifest, mode: Mode) -> Vec<String> {
    let options = "--no-cache-dir --disable-pip-version-check --only-binary :all:";
    let download = format!("python3 -m pip download {options} --dest {KEPT}/pip");
    let pinned = format!("--no-deps --require-hashes --requirement {LOCK}/pip.txt");
    // The seed makes Python compile the same bytes each time.
    let install = format!("PYTHONHASHSEED=0 python3 -m pip install {options} --ignore-installed");
    match mode {
        Mode::Install => vec![format!("{install} \\\n      {pinned}")],
        Mode::Offline => vec![format!("{install} --no-index --find-links /{VENDOR} {pinned}")],
        Mode::Vendor => vec![format!("{download} {pinned}")],
        Mode::Resolve => vec![list(
            &format!("{download} --constraint {LOCK}/pip.txt"),
            manifest.pip.iter().map(|spec| quote::shell(spec)),
        )],
    }
}
