//! `conda`: packages of conda-forge. One environment is made in a stage, so that the installer stays out of the image.
//!
//! Only the named packages' commands go into `/usr/local/bin`. Those of their dependencies come last on the path, where
//! they shadow nothing.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use super::{Claim, Definition, claims, env};
use crate::manifest::instructions::{Rendering, run};
use crate::manifest::locked::{KEPT, Mode, VENDOR};
use crate::manifest::requirement::has_three_numbers;
use crate::manifest::validate::{Rules, made_of, quoted};
use crate::manifest::{EnvValue, Kind, Manifest, Rendered, downloads};
use crate::oci::Platform;
use crate::support::quote::list;
use crate::support::{Code, json, quote};

pub const CHANNEL: &str = "conda-forge";
/// conda's own setting for where its channels are. The build gets it as an argument, so that no file names a mirror.
pub const ALIAS: &str = "CONDA_CHANNEL_ALIAS";
const STAGE: &str = "conda";
const INSTALLER: &str = "micromamba-2.9.0-0.tar.bz2";
/// Each architecture, conda's name for it, and the sum of its installer.
const SUBDIRS: [(&str, &str, &str); 2] = [
    ("amd64", "linux-64", "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd"),
    ("arm64", "linux-aarch64", "e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f"),
];
const BRING_JAVA: [&str; 6] = ["ant", "gradle", "kotlin", "maven", "openjdk", "sbt"];

/// One package of a lock.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Archive {
    pub version: String,
    /// Relative to the channel alias.
    pub url: String,
    pub sha256: String,
    /// The names of what must be installed before it.
    pub needs: Vec<String>,
}

impl Archive {
    /// The build string in the archive's name.
    pub fn build(&self) -> &str {
        self.url
            .rsplit('-')
            .next()
            .unwrap_or_default()
            .trim_end_matches(".conda")
            .trim_end_matches(".tar.bz2")
    }
}

pub const KIND: Definition = Definition {
    noun: Some("conda"),
    validate,
    claims: |class| claims(&class.manifest.conda, |spec| [Claim::named("the conda package", name(spec))]),
    stages,
    install,
    names: |manifest| manifest.conda.iter().map(String::as_str).collect(),
    identity: |spec| name(spec).to_owned(),
    related: &["conda", "mamba"],
};

/// The package's name in a requirement such as `nodejs=22`.
pub fn name(spec: &str) -> &str {
    spec.split(['=', '<', '>', '!', '~', ' ', '[']).next().unwrap_or(spec)
}

/// Whether a requirement means one version. `a=1.2` means any `1.2.*`, but `a==1.2` and `a=1.2=build` mean one.
pub fn is_exact(spec: &str) -> bool {
    match spec.split('=').collect::<Vec<_>>()[..] {
        _ if spec.contains(['<', '>', '*', '!', '~', '|', ',']) => false,
        [_, version] => has_three_numbers(version),
        [_, version, last] => {
            !last.is_empty() && [version, last].concat().starts_with(|c: char| c.is_ascii_digit())
        }
        _ => false,
    }
}

/// conda's name for a platform of this architecture, such as `linux-64`.
pub fn subdir(architecture: &str) -> Option<&'static str> {
    SUBDIRS.iter().find(|known| known.0 == architecture).map(|known| known.1)
}

/// The pinned micromamba for an architecture: its URL below the mirror, and its checksum.
pub fn installer(architecture: &str) -> Option<(String, String)> {
    SUBDIRS
        .iter()
        .find(|known| known.0 == architecture)
        .map(|(_, subdir, sum)| (format!("{CHANNEL}/{subdir}/{INSTALLER}"), sum.to_string()))
}

/// The folder of the manifest's conda environment.
pub fn prefix(manifest: &Manifest) -> String {
    format!("/opt/conda-{}", manifest.storey().unwrap_or("forge".into()))
}

/// Whether one of the manifest's conda packages brings a JDK.
pub fn brings_java(manifest: &Manifest) -> bool {
    manifest.conda.iter().any(|spec| BRING_JAVA.contains(&name(spec)))
}

/// What `conda.txt` holds: each sum and URL, after those that the package needs. To resolve, it is settings that prefer them.
pub fn lock_text(packages: &BTreeMap<String, Archive>, mode: Mode) -> String {
    if mode == Mode::Resolve {
        let pin = |(name, archive): (&String, &Archive)| {
            format!("{name} =={} {}", archive.version, archive.build())
        };
        return format!("pinned_packages: {}\n", json::compact(&Vec::from_iter(packages.iter().map(pin))));
    }
    let mut seen = HashSet::new();
    let mut text = String::new();
    let mut waiting = Vec::from_iter(packages.keys().rev().map(|name| (name, false)));
    while let Some((name, is_ready)) = waiting.pop() {
        let Some(archive) = packages.get(name) else { continue };
        if is_ready {
            text += &format!("{}  {}\n", archive.sha256, archive.url);
        } else if seen.insert(name) {
            waiting.push((name, true));
            waiting.extend(archive.needs.iter().map(|needed| (needed, false)));
        }
    }
    text
}

fn validate(rules: &mut Rules, manifest: &Manifest) {
    rules.each("conda", &manifest.conda, |rules, at, spec| validate_spec(rules, at, spec));
    for platform in manifest
        .named_platforms()
        .iter()
        .filter(|one| !manifest.conda.is_empty() && subdir(&one.architecture).is_none())
    {
        rules.report(
            Code::Conflict,
            "conda",
            format!("`conda` cannot install for {platform}"),
            "it works on amd64 and arm64",
        );
    }
    if matches!(manifest.env.get(ALIAS), Some(EnvValue::Literal(address)) if !is_plain_alias(address)) {
        rules.report(
            Code::InvalidValue,
            &format!("env/{ALIAS}"),
            "this is not an http URL without a credential".into(),
            "an image keeps all of `env`",
        );
    }
}

/// Whether a mirror's address is HTTP with no login in it. conda writes a token as `/t/TOKEN`.
pub fn is_plain_alias(address: &str) -> bool {
    (address.starts_with("https://") || address.starts_with("http://"))
        && !address.contains('@')
        && !address.contains("/t/")
}

fn validate_spec(rules: &mut Rules, at: &str, spec: &str) {
    let name = name(spec);
    let class = &rules.class.name;
    if !made_of(name, "-_.")
        || name.starts_with(['-', '.'])
        || name != name.to_lowercase()
        || !made_of(spec, "-_.+=<>!~*,| ")
    {
        rules.require(
            false,
            at,
            spec,
            "a package of conda-forge",
            "write `name=version` in lower case, with no channel",
        );
    } else if !is_exact(spec) || spec.contains(' ') {
        let hint = format!(
            "write `{name}=X.Y.Z`, or `{name}==X.Y`; `sandcast add {class} conda {}` finds it",
            quoted(spec)
        );
        rules.report(Code::FloatingTool, at, format!("`{spec}` is not an exact version"), &hint);
    }
}

fn stages(out: &mut Rendered, rendering @ Rendering { manifest, from_base, locked, .. }: &Rendering) {
    if manifest.conda.is_empty() {
        return;
    }
    out.paragraph(format!("{from_base} AS {STAGE}"))
        .comment("The environment is made here, so that the installer and its downloads stay behind.")
        .blame_key("from");
    out.line("USER root".into());
    downloads::equip(out, rendering, &downloads::tools_for([CHANNEL].into_iter()));
    out.line(match manifest.env.get(ALIAS) {
        Some(EnvValue::Literal(address)) => format!("ENV {ALIAS}={}", quote::value(address)),
        _ => format!("ARG {ALIAS}"),
    });
    out.line(run(&fetch_installer(*locked == Some(Mode::Offline)))).blame_key("conda");
    if locked.is_some() {
        // micromamba passes over a file of settings with another ending, in silence.
        let name = if *locked == Some(Mode::Resolve) { "pins.yaml" } else { "conda.txt" };
        out.line(format!("COPY --from=lock /lock/conda.txt /tmp/{name}"));
    }
    // In one step, since a later one would copy each file that it touches.
    out.line(run(&[create(manifest, *locked), link(manifest), slim()].concat()))
        .blame(Kind::Conda.all(&manifest.conda));
}

fn fetch_installer(is_offline: bool) -> Vec<String> {
    let choices = SUBDIRS.map(|(architecture, subdir, sum)| {
        format!("{}) subdir={subdir} sha256={sum} ;;", Platform::linux(architecture).machine())
    });
    let other = "*) echo \"conda: sandcast has no installer for $(uname -m)\" >&2; exit 1 ;;".to_owned();
    let url = format!("\"${ALIAS}/{CHANNEL}/$subdir/{INSTALLER}\"");
    let has_alias = format!(
        "{{ test -n \"${ALIAS}\" || {{ echo 'conda: give the build the argument {ALIAS}, as sandcast does' >&2; exit 1; }}; }}"
    );
    [
        Vec::from_iter((!is_offline).then_some(has_alias)),
        vec![list("case \"$(uname -m)\" in", choices.into_iter().chain([other])) + " \\\n    esac"],
        downloads::fetch(Some(&url), "$sha256", &format!("/tmp/{INSTALLER}"), is_offline),
        // A slim base has no bzip2, but its apt reads that.
        vec![format!(
            "/usr/lib/apt/apt-helper cat-file /tmp/{INSTALLER} | tar -x -C /usr/local bin/micromamba"
        )],
    ]
    .concat()
}

fn create(manifest: &Manifest, locked: Option<Mode>) -> Vec<String> {
    let prefix = prefix(manifest);
    let create = format!("micromamba create --yes --root-prefix /tmp/mamba --prefix {prefix}");
    // An option that takes a list would swallow the packages, so a flag comes last.
    let solve = |options: &str| {
        let specs = manifest.conda.iter().map(|spec| {
            quote::shell(&if spec.matches('=').count() == 1 { spec.replace('=', "==") } else { spec.clone() })
        });
        list(&format!("{create}{options} --channel \"${ALIAS}/{CHANNEL}\" --override-channels"), specs)
    };
    // From files, whatever the mirror, so that the environment's records are the same.
    let from_files = |fetch: String| {
        vec![
            "mkdir -p /tmp/channel && cd /tmp/channel".into(),
            fetch,
            "sha256sum -c --quiet /tmp/conda.txt".into(),
            "{ echo @EXPLICIT; sed 's|.*  |file:///tmp/channel/|' /tmp/conda.txt; } > explicit.txt".into(),
            format!("{create} --offline --file explicit.txt"),
        ]
    };
    let commands = match locked {
        None => vec![solve("")],
        Some(Mode::Resolve) => {
            vec![format!("{{ {} \\\n      || {}; }}", solve(" --rc-file /tmp/pins.yaml"), solve(""))]
        }
        Some(Mode::Offline) => from_files(format!(
            "while read -r sum url; do install -D /{VENDOR}/$sum $url || exit 1; done < /tmp/conda.txt"
        )),
        Some(Mode::Install | Mode::Vendor) => from_files(format!(
            "while read -r sum url; do echo \"url = ${ALIAS}/$url\"; echo \"output = $url\"; done < /tmp/conda.txt \\\n      | {} --parallel --parallel-max 6 --create-dirs --config -",
            downloads::CURL
        )),
    };
    // The seed makes Python compile the same bytes each time. The history has the time in it.
    [
        vec![format!("rm -rf {prefix} && export PYTHONHASHSEED=0"), target_machine(manifest)],
        commands,
        vec![format!(": > {prefix}/conda-meta/history")],
    ]
    .concat()
}

/// The command that has the solver choose for any machine of this architecture, unless the manifest's `env` says
/// otherwise. Left alone, it chooses for the processor and the graphics card that it finds.
fn target_machine(manifest: &Manifest) -> String {
    let mut overrides = BTreeMap::from([
        ("CONDA_OVERRIDE_ARCHSPEC", "$(uname -m)".to_owned()),
        ("CONDA_OVERRIDE_CUDA", String::new()),
    ]);
    for (name, value) in manifest.env.iter().filter(|(name, _)| name.starts_with("CONDA_OVERRIDE_")) {
        if let EnvValue::Literal(value) = value {
            overrides.insert(name, quote::shell(value));
        }
    }
    let assignments = Vec::from_iter(overrides.iter().map(|(name, value)| format!("{name}={value}")));
    format!("export {}", assignments.join(" "))
}

/// Makes two folders of links: `named`, and `fallback` for the rest. A Python that was not named stays off the path, or
/// `pip` would install into it.
fn link(manifest: &Manifest) -> Vec<String> {
    let prefix = prefix(manifest);
    let names = Vec::from_iter(manifest.conda.iter().map(|spec| name(spec))).join(" ");
    vec![
        format!("cd {prefix} && mkdir -p bin named fallback"),
        format!("for name in {names}; do \\\n      grep -ls \"^    \\\"name\\\": \\\"$name\\\"\" conda-meta/*.json | xargs -r grep -ho '\"bin/[^\"/]*\"' | tr -d '\"' | sort -u \\\n      | xargs -r -I{{}} ln -sf {prefix}/{{}} named/ || exit 1; \\\n    done"),
        format!("find {prefix}/bin -mindepth 1 -maxdepth 1 ! -name 'python*' ! -name 'pip*' -exec ln -s {{}} fallback/ ';'"),
        // Rust and Go call the C compiler by its plain name.
        "for tool in cc gcc c++ g++ ar; do test ! -e bin/*-conda-linux-gnu-$tool || ln -sf ../bin/$(uname -m)-conda-linux-gnu-$tool fallback/$tool; done".into(),
        // Java 8 has no folder of its own.
        "{ test ! -e bin/java -o -e lib/jvm || ln -s .. lib/jvm; }".into(),
        // npm would install commands beside its own Node, off the path.
        "{ test ! -d lib/node_modules/npm || printf '\\nprefix=/usr/local\\n' >> lib/node_modules/npm/npmrc; }".into(),
        "chmod -R go+rX,go-w .".into(),
    ]
}

/// The C compiler's sysroot has 450 MB of locales, which no link reads. Rust has its 200 MB of LLVM twice.
fn slim() -> Vec<String> {
    vec![
"rm -f ./*/sysroot/usr/lib*/locale/locale-archive*".into(),
"for copy in lib/rustlib/*/lib/libLLVM.so.*; do ! cmp -s $copy lib/${copy##*/} || ln -sf ../../../${copy##*/} $copy; done".into(),
]
}

fn install(out: &mut Rendered, Rendering { manifest, locked, .. }: &Rendering) {
    if manifest.conda.is_empty() {
        return;
    }
    let prefix = prefix(manifest);
    out.paragraph(format!("COPY --from={STAGE} {prefix} {prefix}")).blame_key("conda");
    let mut commands = vec![
        format!("find {prefix}/named -type l -exec cp -P --remove-destination -t /usr/local/bin {{}} +"),
        format!("rm -r {prefix}/named"),
    ];
    if *locked == Some(Mode::Resolve) {
        commands.push(format!("cp -R {prefix}/conda-meta {KEPT}/conda"));
    }
    out.line(run(&commands)).blame_key("conda");
    if *locked == Some(Mode::Vendor) {
        out.line(format!("COPY --from={STAGE} /tmp/channel /tmp/{INSTALLER} {KEPT}/conda/"));
    }
    // A later `pip install` puts its commands beside its Python.
    let names_python = manifest.conda.iter().any(|spec| ["python", "pip"].contains(&name(spec)));
    let for_pip = if names_python { format!(":{prefix}/bin") } else { String::new() };
    out.line(format!("ENV PATH=$PATH:{prefix}/fallback{for_pip}"));
    env::keep_path(out, "conda");
    if brings_java(manifest) && !manifest.env.contains_key("JAVA_HOME") {
        // The JDK that an overlay's Maven brings does not replace the class's.
        let is_second =
            manifest.storey().is_some() && manifest.conda.iter().all(|spec| name(spec) != "openjdk");
        let home =
            if is_second { format!("${{JAVA_HOME:-{prefix}/lib/jvm}}") } else { format!("{prefix}/lib/jvm") };
        env::export(out, "conda", &[("JAVA_HOME", home)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_version_is_exact() {
        for spec in ["a=1.2.3", "a==1.2", "a=1.2=h0_1", "a=2024.1.0a"] {
            assert!(is_exact(spec), "{spec}");
        }
        for spec in ["a", "a=22", "a=1.2", "a>=1.2.3", "a==1.*", "a==", "a==1,2", "a=1.2="] {
            assert!(!is_exact(spec), "{spec}");
        }
    }

    #[test]
    fn a_package_comes_after_what_it_needs_even_in_a_cycle() {
        let archive = |(name, needs): (&str, &str)| {
            (
                name.to_owned(),
                Archive {
                    version: "1".into(),
                    url: name.into(),
                    sha256: String::new(),
                    needs: needs.split(' ').map(Into::into).collect(),
                },
            )
        };
        let packages = BTreeMap::from([("a", "z __glibc"), ("b", "a"), ("y", "z"), ("z", "y")].map(archive));
        assert_eq!(lock_text(&packages, Mode::Install).replace([' ', '\n'], ""), "yzab");
    }

    #[test]
    fn a_mirror_with_a_credential_is_refused() {
        let is_taken = |address: &str| {
            let manifest = serde_json::json!({ "from": "a:1", "env": { ALIAS: address } }).to_string();
            crate::manifest::load::fixture::class(&[("demo.json", &manifest)]).is_ok()
        };
        assert_eq!(
            ["https://a.test/conda", "https://:key@a.test", "https://a.test/t/key", "a.test"].map(is_taken),
            [true, false, false, false]
        );
    }
}
