//! `pair-mismatch`: a base image and the library that talks to it must be the same release.

use super::settings::Pair;
use crate::manifest::{Class, requirement::is_exact_semver};
use crate::oci::Reference;
use crate::support::{Code, Diagnostic, Node};

const SECTIONS: [&str; 4] = ["dependencies", "devDependencies", "optionalDependencies", "peerDependencies"];

pub fn check(class: &Class, pair: &Pair, package_json: &Node) -> Option<Diagnostic> {
    let Pair { file, package } = pair;
    let mismatch = |message: String| Diagnostic::new(Code::PairMismatch, message);
    let Some(dependency) = SECTIONS.iter().find_map(|section| package_json.get(section)?.get(package)) else {
        let hint = format!("add it, or drop the pair of `{}`", class.name);
        let problem = mismatch(format!("{file} does not depend on `{package}`"));
        return Some(problem.at(package_json.span.locate()).hint(hint));
    };
    let version = dependency.as_str().unwrap_or_default();
    let tag = Reference::parse(&class.manifest.from).and_then(|base| base.tag).unwrap_or_default();
    if !is_exact_semver(version) {
        let message = format!("`{package}` is `{version}`, which can move away from the base's tag `{tag}`");
        return Some(mismatch(message).at(dependency.span.locate()).hint("give it one exact version"));
    }
    (tag != version).then(|| {
        mismatch(format!("the base's tag is `{tag}`, but `{package}` is {version}"))
            .at(class.locate("from"))
            .hint(format!("move the two together; the dependency is at {}", dependency.span.locate()))
    })
}
