//! The two files of settings: the project's own, and an installation's profile.

mod audit;
pub mod cloudflare;
pub mod profile;
mod project_file;
pub mod run;

pub use audit::{Accepted, Policy, Severity};
pub use project_file::{Budget, Pair, ProjectFile};

use crate::oci::{is_namespace, is_repository, is_tag};
use crate::support::{Diagnostic, Node, problem};

/// Whether `name` can be a class's name or a project's: both become part of an image's name.
pub fn is_name(name: &str) -> bool {
    is_repository(name) && !name.contains('/') && name.len() <= 63
}

/// The rules for the keys that both files have.
fn check_release(tree: &Node, problems: &mut Vec<Diagnostic>) {
    let mut check = |key: &str, holds: fn(&str) -> bool, hint: &str| {
        if let Some(value) = tree.get(key).and_then(Node::as_str).filter(|value| !holds(value)) {
            let problem = problem!(InvalidValue, "{value:?} cannot be the `{key}`");
            problems.push(problem.at(tree.locate(key)).hint(hint));
        }
    };
    check("name", is_name, "it is part of an image's name: use lower-case letters, digits and `-`");
    let is_version = |version: &str| is_tag(version) && version != "latest" && version.len() <= 120;
    check("version", is_version, "it is an image's tag: use letters, digits, `.` and `-`, and not `latest`");
    for key in ["published", "registry"] {
        let hint = "write a host and a path in lower case, with no `https://`: `registry.example.com/team`";
        check(key, is_namespace, hint);
    }
}
