//! `aptSources`: a signed source of a third party, and its keyring.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::apt::{CLEAN, HAS_AUTHORITIES, INSTALL, UPDATE};
use super::{Claim, Definition, claims};
use crate::manifest::downloads::{self, FILE, fetch};
use crate::manifest::instructions::{Rendering, run};
use crate::manifest::locked::Mode;
use crate::manifest::validate::Rules;
use crate::manifest::{Kind, Rendered};
use crate::support::{Code, quote};

/// A table with `name`, `keyring`, `sha256` and `source`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct AptSource {
    /// Names the source's files under `/etc/apt`.
    pub name: String,
    /// The signing key: a URL, or a file in the build context.
    pub keyring: String,
    /// The SHA-256 of the keyring's bytes as served; `sandcast add CLASS apt-source` records it.
    pub sha256: String,
    /// One line, such as `deb https://example.com/apt stable main`, without `signed-by`.
    pub source: String,
}

impl AptSource {
    pub fn keyring_is_url(&self) -> bool {
        self.keyring.contains("://")
    }

    /// The line's type, the options in its brackets, and the rest.
    pub fn parts(&self) -> Option<(&str, &str, &str)> {
        let (kind, rest) = self.source.trim().split_once(' ')?;
        let (options, rest) = match rest.trim_start().strip_prefix('[') {
            Some(bracketed) => bracketed.split_once(']')?,
            None => ("", rest),
        };
        let is_whole =
            matches!(kind, "deb" | "deb-src") && rest.contains(':') && rest.split_whitespace().count() >= 2;
        if is_whole { Some((kind, options.trim(), rest.trim())) } else { None }
    }
}

pub const KIND: Definition = Definition {
    noun: Some("apt-source"),
    validate: |rules, manifest| rules.each("aptSources", &manifest.apt_sources, validate),
    claims: |class| {
        claims(&class.manifest.apt_sources, |source| [Claim::named("the apt source", &source.name)])
    },
    install,
    related: &["keyrings", "sources.list"],
    ..Definition::PLAIN
};

fn validate(rules: &mut Rules, at: &str, source: &AptSource) {
    rules.name(&format!("{at}/name"), &source.name);
    rules.sha256(&format!("{at}/sha256"), &source.sha256, &format!("apt-source {}", source.name));
    let keyring_at = format!("{at}/keyring");
    if source.keyring_is_url() {
        rules.url(&keyring_at, &source.keyring);
    } else {
        rules.context_path(&keyring_at, &source.keyring);
    }
    let at = format!("{at}/source");
    rules.line(&at, &source.source);
    match source.parts() {
        None => {
            rules.require(false, &at, &source.source, "an apt source", "write `deb URL SUITE COMPONENT…`")
        }
        Some((_, options, _)) => {
            for option in ["signed-by", "trusted"].into_iter().filter(|option| options.contains(option)) {
                let hint =
                    format!("drop `{option}`: sandcast adds a `signed-by` that names the checked keyring");
                rules.report(Code::InvalidValue, &at, format!("the source line sets `{option}`"), &hint);
            }
        }
    }
}

/// Brings in the keyrings. The source lines wait for the packages' layer, unless a step comes between.
fn install(out: &mut Rendered, Rendering { manifest, locked, .. }: &Rendering) {
    if manifest.apt_sources.is_empty() {
        return;
    }
    let entries = || Kind::AptSources.all(&manifest.apt_sources);
    out.paragraph(format!("COPY --from={} /keyrings/ /etc/apt/keyrings/", downloads::STAGE)).blame(entries());
    if manifest.has_step_after(Kind::AptSources) {
        out.line(run(&[add_sources(&manifest.apt_sources, *locked), vec![CLEAN.to_owned()]].concat()))
            .blame(entries());
    }
}

pub fn add_sources(sources: &[AptSource], locked: Option<Mode>) -> Vec<String> {
    let mut commands = Vec::new();
    if locked != Some(Mode::Offline) && sources.iter().any(|source| source.source.contains("https://")) {
        commands.push(format!(
            "{{ {HAS_AUTHORITIES} \\\n      || {{ {UPDATE} && {INSTALL} ca-certificates; }}; }}"
        ));
    }
    for source in sources {
        let Some((kind, options, rest)) = source.parts() else { continue };
        let name = &source.name;
        let opening = format!("{kind} [{options}");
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

pub fn fetch_keyring(source: &AptSource, is_offline: bool) -> Vec<String> {
    let url = if source.keyring_is_url() { Some(quote::shell(&source.keyring)) } else { None };
    let mut commands = fetch(url.as_deref(), &source.sha256.to_ascii_lowercase(), FILE, is_offline);
    // apt goes by the ending, and servers often give an armored key a `.gpg` name.
    commands.push(format!("if grep -q 'BEGIN PGP' {FILE}; then ending=asc; else ending=gpg; fi"));
    commands.push(format!("install -D -m 0644 {FILE} \"/keyrings/{}.$ending\"", source.name));
    commands
}
