//! `npm`: global packages. They go under `/usr/local`, whose `bin` is on the path that `su` sets too.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Claim, Definition, claims};
use crate::manifest::instructions::{Rendering, run};
use crate::manifest::lock::npm_version;
use crate::manifest::locked::{KEPT, LOCK, Mode, VENDOR};
use crate::manifest::requirement::split_npm;
use crate::manifest::validate::{Rules, quoted};
use crate::manifest::{Closure, Kind, Manifest, Rendered, Requirement};
use crate::support::Code;
use crate::support::quote::{self, list};

/// npm's cache and logs, and Node's compile cache.
const SCRATCH: &str = "/tmp/sandcast-npm";
/// npm 12 runs no install script unless it is also told this. Older releases ignore it.
const ALLOW_SCRIPTS: &str = "npm_config_dangerously_allow_all_scripts=true";

/// `name@version`, or a table with `package` and `scripts`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(deny_unknown_fields)]
pub enum Npm {
    Plain(String),
    Table {
        /// `name@version`, with an exact version.
        package: String,
        /// Whether the install scripts of the package and of its dependencies run.
        #[serde(default)]
        scripts: bool,
    },
}

impl Npm {
    /// The package as `name@version`.
    pub fn spec(&self) -> &str {
        let (Self::Plain(package) | Self::Table { package, .. }) = self;
        package
    }

    /// The package's name.
    pub fn name(&self) -> &str {
        split_npm(self.spec()).0
    }

    /// Whether its install scripts may run.
    pub fn runs_scripts(&self) -> bool {
        matches!(self, Self::Table { scripts: true, .. })
    }
}

pub const KIND: Definition = Definition {
    noun: Some("npm"),
    validate: |rules, manifest| {
        rules.each("npm", &manifest.npm, |rules, at, entry| {
            validate(rules, &format!("{at}/package"), entry.spec())
        })
    },
    claims: |class| claims(&class.manifest.npm, |entry| [Claim::named("the npm package", entry.name())]),
    install: |out, Rendering { class, manifest, locked, .. }| match class.lock.as_ref().zip(*locked) {
        Some((lock, mode)) => install_locked(out, manifest, &Vec::from_iter(lock.platforms.values()), mode),
        None => install(out, &manifest.npm),
    },
    names: |manifest| manifest.npm.iter().map(Npm::spec).collect(),
    identity: |spec| split_npm(spec).0.to_owned(),
    related: &["npm", "node", "apt"],
    ..Definition::PLAIN
};

fn validate(rules: &mut Rules, at: &str, spec: &str) {
    let requirement = Requirement::npm(spec);
    let name = requirement.name().unwrap_or("NAME");
    if !matches!(requirement, Requirement::Exact { .. })
        || !spec.starts_with(&format!("{name}@"))
        || spec.contains(':')
    {
        let class = &rules.class.name;
        let hint = format!("write `{name}@X.Y.Z`; `sandcast add {class} npm {}` finds it", quoted(spec));
        let message = format!("`{spec}` is not an exact version from the registry");
        rules.report(Code::FloatingNpm, at, message, &hint);
    }
}

fn install(out: &mut Rendered, entries: &[Npm]) {
    if entries.is_empty() {
        return;
    }
    let mut commands = preamble();
    // Without `--force`, a command that the base has linked there, such as yarn, is in the way.
    let install =
        "npm install --global --force --prefix /usr/local --no-audit --no-fund --no-update-notifier";
    for (scripts, command) in [
        (false, format!("{install} --ignore-scripts")),
        (true, format!("{ALLOW_SCRIPTS} \\\n    {install} --ignore-scripts=false")),
    ] {
        let wanted = entries.iter().filter(|entry| entry.runs_scripts() == scripts);
        let specs: Vec<String> = wanted.map(|entry| quote::shell(entry.spec())).collect();
        if !specs.is_empty() {
            commands.push(list(&command, specs));
        }
    }
    commands.push(format!("rm -rf {SCRATCH}"));
    out.paragraph(run(&commands)).blame(Kind::Npm.all(entries));
}

fn preamble() -> Vec<String> {
    vec![
        "{ command -v npm || { echo 'npm is missing: get Node from the base, apt, copies or binaries' >&2; exit 1; }; }".to_owned(),
        format!("export npm_config_cache={SCRATCH} npm_config_devdir={SCRATCH} NODE_COMPILE_CACHE={SCRATCH}"),
        // `--prefix` alone would also move the file from which npm reads the base's mirror.
        "export npm_config_globalconfig=\"$(npm config get globalconfig)\"".to_owned(),
    ]
}

/// Renders the install of the locked packages. `npm install --global` honours no lock file, so each entry is installed
/// by `npm ci` and moved.
fn install_locked(out: &mut Rendered, manifest: &Manifest, closures: &[&Closure], mode: Mode) {
    for (index, (at, entry)) in Kind::Npm.numbered(&manifest.npm).enumerate() {
        let name = entry.name();
        let quiet = "--no-audit --no-fund --no-update-notifier";
        let home = format!("/usr/local/lib/node_modules/{name}");
        let mut commands = preamble();
        commands.push(format!("cp -R {LOCK}/npm-{index} /tmp/sandcast-ci && cd /tmp/sandcast-ci"));

        match mode {
            Mode::Install => {}
            Mode::Vendor if index > 0 => {}
            // As a global install lays it out: the dependencies inside the package. The two
            // settings are one, before and after npm 9; as flags, an unknown one would be an error.
            Mode::Resolve => commands.extend([
                format!("npm_config_install_strategy=shallow npm_config_global_style=true npm install --package-lock-only --lockfile-version 3 --ignore-scripts {quiet}"),
                format!("cp package-lock.json {KEPT}/npm/{index}.json"),
            ]),
            Mode::Vendor => {
                let downloads = closures.iter().flat_map(|closure| closure.npm_downloads());
                let specs: Vec<String> = downloads.map(|(name, package)| quote::shell(&format!("{name}@{}", npm_version(package)))).collect();
                if !specs.is_empty() { commands.push(list(&format!("npm pack --silent --pack-destination {KEPT}/npm"), specs)); }
            }
            Mode::Offline => commands.push(format!("cp /{VENDOR}/npm-{index}.json package-lock.json")),
        }
        let scripts = if entry.runs_scripts() {
            format!("{} npm ci --ignore-scripts=false", ALLOW_SCRIPTS)
        } else {
            "npm ci --ignore-scripts".to_owned()
        };
        commands.extend([
            format!("{scripts} {quiet}"),
            format!("rm -rf {home} node_modules/.bin node_modules/.package-lock.json && mkdir -p $(dirname {home}) && mv node_modules/{name} {home}"),
            // What is left are its peers.
            format!("find node_modules -depth -type d -empty -delete && {{ test ! -d node_modules || cp -a node_modules {home}; }}"),
            format!("cd / && npm rebuild --global --force --prefix /usr/local --ignore-scripts {name}"),
            format!("rm -rf /tmp/sandcast-ci {}", SCRATCH),
        ]);
        out.paragraph(run(&commands)).blame([at]);
    }
}
