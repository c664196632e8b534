//! Whether an install may go ahead of the steps that came before it in the Dockerfile, and if not, why.

use sandcast_core::manifest::requirement::apt_name;
use sandcast_core::manifest::{Kind, Step};

use super::draft::{Draft, OPAQUE};

/// In a step, each of these changes what apt offers, or how it installs.
const STEERS_APT: [&str; 19] = [
    "--add-architecture",
    "/etc/apt",
    "/etc/dpkg",
    "/etc/locale",
    "/etc/localtime",
    "/etc/timezone",
    "/usr/share/man",
    " purge",
    " remove",
    "add-apt-repository",
    "apt-add-repository",
    "apt-key",
    "apt-mark",
    "debconf",
    "dpkg -",
    "dpkg-divert",
    "extrepo",
    "keyrings",
    "policy-rc.d",
];
/// Those of them that a step has when it adds a source.
const ADDS_SOURCE: [&str; 5] =
    ["/etc/apt", "add-apt-repository", "apt-add-repository", "apt-key", "keyrings"];
/// The installers that fill a folder of their own, and touch neither apt nor the accounts.
const SELF_CONTAINED: [&str; 16] = [
    "astral.sh/",
    "bun.sh/",
    "claude.ai/install",
    "deno.land/",
    "fnm.vercel.app",
    "get.pnpm.io",
    "get.sdkman.io",
    "get.volta.sh",
    "install.python-poetry.org",
    "mise.run",
    "nvm-sh/nvm",
    "nvm.sh",
    "ohmyzsh",
    "pyenv.run",
    "sh.rustup.rs",
    "starship.rs",
];
/// Apt sources that have only a few packages: a word of the step that adds each, and how those packages' names start.
const NARROW_SOURCES: [(&str, &[&str]); 10] = [
    (
        "apt.llvm.org",
        &[
            "bolt",
            "clang",
            "flang",
            "libc++",
            "libclang",
            "libfuzzer",
            "liblld",
            "libllvm",
            "libmlir",
            "libomp",
            "libpolly",
            "libunwind",
            "lld",
            "llvm",
            "mlir",
            "python3-clang",
            "python3-lldb",
        ],
    ),
    ("cli.github.com", &["gh"]),
    ("deadsnakes", &["python3.", "libpython3."]),
    ("deb.nodesource.com", &["nodejs", "node-", "npm", "nsolid", "yarn"]),
    ("dl.google.com/linux", &["google-"]),
    ("dl.yarnpkg.com", &["yarn"]),
    ("download.docker.com", &["containerd", "docker"]),
    ("git-core/ppa", &["git"]),
    ("git-lfs", &["git-lfs"]),
    ("mozillateam", &["firefox", "thunderbird"]),
];

impl Draft {
    /// What stands in the way of an entry of this kind, in words that follow "an earlier step". For apt, of this package.
    pub fn obstacle(&self, kind: Kind, package: &str) -> Option<String> {
        self.manifest
            .steps
            .iter()
            .filter(|step| step.after >= kind)
            .find_map(|step| obstacle(step, kind, package))
    }
}

fn obstacle(step: &Step, kind: Kind, package: &str) -> Option<String> {
    let run = step.run.as_str();
    let is_apt = kind == Kind::Apt;
    if is_apt && step.user.is_some() && !run.contains("sudo") {
        return None;
    }
    // `unminimize` gives back the manuals of whatever is installed by then, but it also upgrades that.
    if is_apt && package.contains('=') && run.contains("unminimize") {
        return Some("has `unminimize`".to_owned());
    }
    let words = words_that_may_run(run);
    // Only a step that names nothing else is known for what it is.
    let places = Vec::from_iter(
        words
            .iter()
            .copied()
            .filter(|word| word.contains("://") || word.starts_with("ppa:") || word.ends_with(".sh")),
    );
    let narrow = |place: &str| NARROW_SOURCES.iter().find(|(word, _)| place.contains(word));
    let is_self_contained = |place: &&str| SELF_CONTAINED.iter().any(|word| place.contains(word));
    let is_known = !places.is_empty()
        && places.iter().all(|place| is_self_contained(place) || (is_apt && narrow(place).is_some()));
    let sources = Vec::from_iter(places.iter().filter_map(|place| narrow(place)));
    if is_apt && is_known && !sources.is_empty() && only_adds_sources(run) {
        let offers =
            |(_, names): &&&(&str, &[&str])| names.iter().any(|name| apt_name(package).starts_with(name));
        return sources.iter().find(offers).map(|(word, _)| format!("adds the source {word}"));
    }
    let related = if is_apt { &STEERS_APT[..] } else { kind.definition().related };
    if let Some(word) = related.iter().find(|word| run.contains(*word)) {
        return Some(format!("has `{}`", word.trim()));
    }
    // A toolchain that an installer has brought may be the one that npm or pip is to use.
    let is_harmless = is_known && kind <= Kind::Users;
    let runnable = words.join(" ");
    if is_harmless || !OPAQUE.iter().any(|word| runnable.contains(word)) {
        return None;
    }
    Some("runs a script".to_owned())
}

/// Whether a step does nothing to apt but add the sources that it names.
fn only_adds_sources(run: &str) -> bool {
    let run = run.replace("dpkg --print-architecture", "");
    let repositories = run.matches("add-apt-repository").count() + run.matches("apt-add-repository").count();
    let mut others = STEERS_APT.into_iter().filter(|word| !ADDS_SOURCE.contains(word)).chain(["apt.conf"]);
    repositories <= run.matches("ppa:").count() + run.matches("deb ").count()
        && !others.any(|word| run.contains(word))
}

/// A step's words, without the files that it only writes or makes executable.
fn words_that_may_run(run: &str) -> Vec<&str> {
    let words = Vec::from_iter(run.split_whitespace());
    let is_only_named = |index: usize| match words[..index] {
        [.., ">" | ">>"] | [.., "chmod", _] => words[index].ends_with(".sh"),
        _ => false,
    };
    (0..words.len()).filter(|index| !is_only_named(*index)).map(|index| words[index]).collect()
}
