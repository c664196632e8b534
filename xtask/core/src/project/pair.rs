//! `pair-mismatch`: a base image and the library that talks to it must be the same release.

use super::Project;
use super::settings::Pair;
use crate::manifest::requirement::is_exact_semver;
use crate::manifest::{Class, sandbox_sdk};
use crate::oci::Reference;
use crate::support::{Code, Diagnostic, Node, Result, document};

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
    let (what, at, tag) = match sandbox_sdk::shim(&class.manifest).filter(|_| package == sandbox_sdk::PACKAGE)
    {
        Some((index, tag)) => ("shim", format!("copies/{index}/image"), tag),
        None => (
            "base",
            "from".into(),
            Reference::parse(class.base()).and_then(|base| base.tag).unwrap_or_default(),
        ),
    };
    if !is_exact_semver(version) {
        let message =
            format!("`{package}` is `{version}`, which can move away from the {what}'s tag `{tag}`");
        return Some(mismatch(message).at(dependency.span.locate()).hint("give it one exact version"));
    }
    (tag != version).then(|| {
        mismatch(format!("the {what}'s tag is `{tag}`, but `{package}` is {version}"))
            .at(class.locate(at))
            .hint(format!("move the two together; the dependency is at {}", dependency.span.locate()))
    })
}

/// The pair in the project file or, for a class with the shim, the `package.json` beside its Dockerfile.
pub fn of_class(project: &Project, class: &Class) -> Result<Option<Diagnostic>> {
    let beside =
        Pair { file: format!("deploy/{}/package.json", class.name), package: sandbox_sdk::PACKAGE.into() };
    let is_implied = sandbox_sdk::shim(&class.manifest).is_some()
        && project.root.has(&beside.file)?
        && !project.root.is_generated(&beside.file)?;
    let Some(pair) = project.settings.pair(&class.name).or(is_implied.then_some(&beside)) else {
        return Ok(None);
    };
    Ok(check(class, pair, &document::parse(&project.root.read(&pair.file)?, &mut Vec::new())?))
}
