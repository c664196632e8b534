//! What every kind shares when a class has a lock, and in the builds that make the lock and its vendored copy.

use super::instructions::run;
use super::kinds::Entry;
use super::{Kind, Part, Rendered};
use crate::support::quote;

/// In the class's build context.
pub const FOLDER: &str = "lock";
/// The instruction that reads that folder.
pub const COPY: &str = "COPY lock /platforms";
/// In the project, what `vendor` has saved. Each file is named by its sum.
pub const VENDOR_FOLDER: &str = "vendor/sandcast";
/// In the image, for the installs to read and as a record of them.
pub const LOCK: &str = "/usr/local/share/sandcast/lock";
/// Where a build that is only run for its downloads leaves them.
pub const KEPT: &str = "/sandcast-kept";
/// The vendored files, in the context and in the image of an offline build.
pub const VENDOR: &str = "sandcast-vendor";

/// Where a build takes its packages from, and what it keeps of them.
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

/// Renders the stage that holds the lock's files. It undoes what a checkout may have done to them: CRLF, and its
/// umask.
pub fn stage(out: &mut Rendered, from_base: &str) {
    out.paragraph(format!("{from_base} AS lock"))
        .comment("What the lock holds for the platform that is being built.")
        .blame_key("from");
    out.line("USER root".into());
    out.line(COPY.into());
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
    let installs_debs = |part: &Part| {
        matches!(
            part,
            Part::Entry(Entry {
                kind: Kind::Certificates
                    | Kind::AptSources
                    | Kind::Apt
                    | Kind::Binaries
                    | Kind::Pipx
                    | Kind::Pip,
                ..
            })
        )
    };
    for instruction in
        out.instructions.iter_mut().filter(|instruction| instruction.parts.iter().any(installs_debs))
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
