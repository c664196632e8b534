//! Files that a class's build needs, and that lie outside its build context: a parent's, and those beside a group.
//!
//! `render` copies each to `deploy/<class>/.sandcast/`, below its path in the project. So the Dockerfile builds by itself.

use std::collections::BTreeSet;

use super::Class;
use crate::support::Generated;
use crate::support::generated::header;

/// In a build context, what the paths of the copies start with.
pub const FOLDER: &str = ".sandcast/";
/// In a build context, the generated file that lists the originals.
pub const LIST: &str = ".sandcast/.originals";

/// The path in the project that a path in a build context is a copy of, if it is one.
pub fn original(path: &str) -> Option<&str> {
    path.strip_prefix(FOLDER)
}

/// Where a descendant's build context has a path of this class's own.
pub fn from_class(class: &str, path: &str) -> String {
    if original(path).is_some() {
        return path.to_owned();
    }
    format!("{FOLDER}deploy/{class}/{path}").trim_end_matches("/.").to_owned()
}

/// The list of all that the class borrows, if there is anything.
pub fn list(class: &Class) -> Option<Generated> {
    let ancestors = class.lineage().skip(1).map(Class::as_ancestor);
    let mut originals = BTreeSet::new();
    for one in ancestors.chain([class.clone()]) {
        originals
            .extend(one.manifest.context_paths().filter_map(|path| Some(format!("{}\n", original(path)?))));
    }
    let remake = format!("render {}", class.name);
    let text = header("#", class.file(), &remake) + &String::from_iter(originals.iter().cloned());
    if originals.is_empty() {
        None
    } else {
        Some(Generated { path: format!("deploy/{}/{LIST}", class.name), text, remake })
    }
}
