//! The committed Dockerfile of a class. That of a child has its ancestors as stages, so that it needs no image of theirs.

use super::{dockerfile, lock_files};
use crate::manifest::{Class, Instruction, Rendered, locked};
use crate::support::Generated;

/// The Dockerfile that is committed for a class. Its ancestors are stages in it, so that it builds by itself.
pub fn committed(class: &Class) -> Rendered {
    let mut ancestors = Vec::new();
    let mut base = class.base().to_owned();
    for ancestor in Vec::from_iter(class.lineage().skip(1)).into_iter().rev() {
        ancestors.extend(as_stages(ancestor, &base));
        base = stage_of(ancestor);
    }
    let mut rendered = dockerfile(class, &base);
    rendered.instructions.splice(..0, ancestors);
    rendered
}

/// What the locks of its ancestors render to, in the class's own build context.
pub fn ancestors_lock_files(class: &Class) -> Vec<Generated> {
    let mut files = Vec::new();
    for ancestor in class.lineage().skip(1) {
        let Some(lock) = &ancestor.lock else { continue };
        let theirs = format!("deploy/{}/{}", ancestor.name, locked::FOLDER);
        let ours = format!("deploy/{}/{}", class.name, lock_folder_of(ancestor));
        for file in lock_files::generated(&ancestor.name, &ancestor.manifest, lock, locked::Mode::Install) {
            files.push(Generated { path: file.path.replacen(&theirs, &ours, 1), ..file });
        }
    }
    files
}

/// An ancestor's instructions, with names for its stages that no other class of the family has.
fn as_stages(ancestor: &Class, base: &str) -> Vec<Instruction> {
    let stage = stage_of(ancestor);
    let mut instructions = dockerfile(&ancestor.as_ancestor(), base).instructions;
    for instruction in &mut instructions {
        let text = &instruction.text;
        instruction.text = if let Some(rest) = text.strip_prefix("COPY --from=") {
            format!("COPY --from={stage}.{rest}")
        } else if *text == locked::COPY {
            text.replacen(locked::FOLDER, &lock_folder_of(ancestor), 1)
        } else if !text.starts_with("FROM ") {
            continue;
        } else if let Some((image, name)) = text.rsplit_once(" AS ") {
            format!("{image} AS {stage}.{name}")
        } else {
            instruction.comments.insert(0, format!("The class {}, from {}.", ancestor.name, ancestor.file()));
            format!("{text} AS {stage}")
        };
    }
    instructions
}

fn stage_of(ancestor: &Class) -> String {
    format!("class-{}", ancestor.name)
}

fn lock_folder_of(ancestor: &Class) -> String {
    format!("{}/{}", locked::FOLDER, stage_of(ancestor))
}
