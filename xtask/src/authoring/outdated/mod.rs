//! `outdated`: what a class pins or locks that has a newer version. It asks no engine for more than a base that it has.

mod apt;
mod binaries;
mod images;
mod packages;
pub mod write;

use sandcast_core::manifest::Class;
use sandcast_core::support::Result;
use sandcast_images::image::Context;
use serde::Serialize;

use super::resolve::Indexes;

/// What `outdated` has found.
#[derive(Default, Serialize)]
pub struct Survey {
    pub outdated: Vec<Outdated>,
    /// What could not be asked about.
    pub unknown: Vec<Unknown>,
}

/// A pin or a locked package that has a newer version.
#[derive(Serialize)]
pub struct Outdated {
    pub class: String,
    pub kind: &'static str,
    pub name: String,
    pub current: String,
    pub latest: String,
    /// Whether only the lock holds it, and no entry of the manifest.
    pub locked: bool,
    #[serde(skip)]
    edit: Option<Edit>,
}

/// A pin whose newest version could not be asked for.
#[derive(Serialize)]
pub struct Unknown {
    pub class: String,
    pub kind: &'static str,
    pub name: String,
    pub reason: String,
}

/// What moves an entry in its manifest.
enum Edit {
    /// The value at this path, such as `pip/2`, gets this text.
    Text(String, String),
    /// The entry of `binaries` at this index goes to the newer release.
    Binary(usize),
}

/// One thing that a class holds, and the answer to what its newest version is.
struct Asked {
    kind: &'static str,
    name: String,
    current: String,
    /// `None` if there is no newer one.
    newer: Result<Option<Newer>>,
}

struct Newer {
    version: String,
    edit: Option<Edit>,
}

/// Asks for the newest version of all that these classes pin or lock.
pub fn survey(context: &Context, classes: &[Class]) -> Result<Survey> {
    let mut survey = Survey::default();
    let mut lists = apt::Lists::default();
    for class in classes {
        let indexes = Indexes::of(context, class.whole())?;
        let mut asked = images::ask(context, class);
        asked.extend(packages::ask(class, &indexes)?);
        asked.extend(binaries::ask(class, &indexes.secrets));
        asked.extend(lists.ask(context, class, &indexes));
        for Asked { kind, name, current, newer } in asked {
            let class = class.name.clone();
            match newer {
                Ok(None) => {}
                Ok(Some(Newer { version, edit })) => {
                    survey.outdated.push(Outdated {
                        class,
                        kind,
                        name,
                        current,
                        latest: version,
                        locked: edit.is_none(),
                        edit,
                    });
                }
                Err(failure) => {
                    survey.unknown.push(Unknown { class, kind, name, reason: failure.to_string() })
                }
            }
        }
    }
    Ok(survey)
}
