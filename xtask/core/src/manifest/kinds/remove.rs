//! `remove`: paths that are deleted from the base.

use super::Definition;
use crate::manifest::instructions::{Rendering, run};
use crate::manifest::{Kind, Rendered};
use crate::support::quote::{self, list};

pub const KIND: Definition = Definition {
    validate: |rules, manifest| {
        rules.each("remove", &manifest.remove, |rules, at, path| rules.absolute(at, path))
    },
    install,
    ..Definition::PLAIN
};

fn install(out: &mut Rendered, Rendering { manifest, .. }: &Rendering) {
    if !manifest.remove.is_empty() {
        let command = list("rm -rf", manifest.remove.iter().map(|path| quote::shell(path)));
        out.paragraph(run(&[command])).blame(Kind::Remove.all(&manifest.remove));
    }
}
