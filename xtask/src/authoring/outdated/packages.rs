//! Newer releases on npm, on a Python index and on conda-forge, of what a manifest pins and of what its lock adds.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::str::FromStr;

use sandcast_core::host::parallel;
use sandcast_core::manifest::Class;
use sandcast_core::manifest::kinds::conda;
use sandcast_core::manifest::requirement::{pip_name, split_npm};
use sandcast_core::support::Result;
use sandcast_images::inventory::audit::Ecosystem;

use super::{Asked, Edit, Newer};
use crate::authoring::python;
use crate::authoring::resolve::{self, Indexes};

const AT_ONCE: usize = 8;

struct Held {
    kind: &'static str,
    name: String,
    version: String,
    /// Its path in the manifest, unless only the lock has it.
    at: Option<String>,
    /// The requirement that any version of it meets.
    any: String,
}

pub fn ask(class: &Class, indexes: &Indexes) -> Result<Vec<Asked>> {
    let (of_conda, others): (Vec<Held>, Vec<Held>) =
        held(class).into_iter().partition(|one| one.kind == "conda");
    let from_conda = indexes
        .manifest
        .conda
        .iter()
        .rfind(|spec| conda::name(spec) == "python")
        .map(|spec| version_in("conda", spec));
    let python = from_conda
        .map(str::to_owned)
        .or_else(|| python::by_name(class.base()))
        .unwrap_or(python::ASSUMED.into());
    let mut asked = parallel::map(&others, AT_ONCE, |one| {
        Ok(one.judge(if one.kind == "npm" {
            resolve::npm(&one.any, indexes)
        } else {
            resolve::pip(&one.any, indexes, &python)
        }))
    })?;
    let names = Vec::from_iter(of_conda.iter().map(|one| one.any.clone()));
    let answers =
        resolve::each_conda(&names, indexes).unwrap_or_else(|failure| vec![Err(failure); names.len()]);
    asked.extend(of_conda.iter().zip(answers).map(|(one, newest)| one.judge(newest)));
    Ok(asked)
}

fn held(class: &Class) -> Vec<Held> {
    let manifest = &class.manifest;
    let mut held = Vec::new();
    let mut pin = |kind, index: usize, spec: &str, name: String, any: String| {
        held.push(Held {
            kind,
            name,
            version: version_in(kind, spec).to_owned(),
            at: Some(format!("{kind}/{index}")),
            any,
        });
    };
    for (index, entry) in manifest.npm.iter().enumerate() {
        pin("npm", index, entry.spec(), entry.name().into(), entry.name().into());
    }
    for (kind, specs) in [("pip", &manifest.pip), ("pipx", &manifest.pipx)] {
        for (index, spec) in specs.iter().enumerate() {
            let marker = spec.find(';').map_or("", |start| &spec[start..]);
            pin(
                kind,
                index,
                spec,
                pip_name(spec),
                format!("{}{marker}", spec.split("==").next().unwrap_or(spec).trim()),
            );
        }
    }
    for (index, spec) in manifest.conda.iter().enumerate() {
        pin("conda", index, spec, conda::name(spec).into(), conda::name(spec).into());
    }

    let locked = class
        .lock
        .iter()
        .flat_map(|lock| lock.moves_since(None))
        .filter(|one| ["npm", "pip", "conda"].contains(&one.kind));
    for (kind, name, version) in
        BTreeSet::from_iter(locked.map(|one| (one.kind, one.name, one.to.unwrap_or_default())))
    {
        // Of conda's, the lock also has the build.
        let version = version.split('=').next().unwrap_or_default().to_owned();
        if !held.iter().any(|pin| pin.kind.starts_with(kind) && pin.name == name && pin.version == version) {
            held.push(Held { kind, any: name.clone(), name, version, at: None });
        }
    }
    held
}

impl Held {
    /// Compares this version with the newest, which is given as an exact requirement.
    fn judge(&self, newest: Result<String>) -> Asked {
        let newer = newest.map(|spec| {
            let version = version_in(self.kind, &spec).to_owned();
            let order = match self.kind {
                "npm" => Ecosystem::Npm.compare(&version, &self.version),
                "conda" => {
                    let [new, old] = [&version, &self.version]
                        .map(|text| rattler_conda_version::Version::from_str(text).ok());
                    Some(new.cmp(&old))
                }
                _ => Ecosystem::PyPI.compare(&version, &self.version),
            };
            if order != Some(Ordering::Greater) {
                return None;
            }
            Some(Newer { version, edit: self.at.clone().map(|at| Edit::Text(at, spec)) })
        });
        Asked { kind: self.kind, name: self.name.clone(), current: self.version.clone(), newer }
    }
}

fn version_in<'a>(kind: &str, spec: &'a str) -> &'a str {
    if kind == "npm" {
        return split_npm(spec).1.unwrap_or_default();
    }
    spec.split(['=', ';']).skip(1).find(|part| !part.is_empty()).unwrap_or_default().trim()
}
