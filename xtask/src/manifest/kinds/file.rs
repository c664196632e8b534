//! The `files` entries: copied, written, linked or made empty.

use std::path::Path;

use crate::manifest::instructions::{Rendered, numbered};
use crate::manifest::{Class, File, User};
use crate::support::quote;

const STAGE: &str = "files";

/// A `chmod` after `COPY` would store each file twice, and with none the modes would follow the
/// umask of whoever checked the project out. So modes are set in a stage.
pub fn stage(out: &mut Rendered, class: &Class, from_base: &str) {
    let copied: Vec<_> = numbered("files", &class.manifest.files)
        .filter_map(|(at, file)| Some((at, file, file.source.as_ref()?)))
        .collect();
    if copied.is_empty() {
        return;
    }
    out.paragraph(format!("{from_base} AS {STAGE}"))
        .comment("Files get their modes here, so that the image stores each only once.")
        .blame(["from".to_owned()]);
    out.line("USER root".into());
    for (at, _, source) in &copied {
        out.line(format!("COPY {}", quote::copy(source, &format!("/{at}")))).blame([at.clone()]);
    }
    out.run_entries(copied.into_iter().map(|(at, file, _)| {
        let commands = match file.mode_bits() {
            None => vec![format!("chmod -R u=rwX,go=rX /{at}")],
            Some(mode) if class.copies_folder(file) => {
                vec![
                    format!("chmod -R {mode:04o} /{at}"),
                    format!("find /{at} -type d -exec chmod {:04o} {{}} +", searchable(mode)),
                ]
            }
            Some(mode) => vec![format!("chmod {mode:04o} /{at}")],
        };
        (at, commands)
    }));
}

pub fn install(out: &mut Rendered, class: &Class) {
    let manifest = &class.manifest;
    for (at, file) in numbered("files", &manifest.files).filter(|(_, file)| file.source.is_some()) {
        let owner = file.owner.as_ref().map(|owner| format!(" --chown={owner}")).unwrap_or_default();
        if let Some(parent) = parent(file).filter(|_| class.copies_folder(file) && file.owner.is_some()) {
            out.paragraph(format!("RUN mkdir -p {parent}"))
                .comment("The builders disagree on who owns the parents that COPY makes for a folder.")
                .blame([at.clone()]);
        }
        out.paragraph(format!("COPY --from={STAGE}{owner} {}", quote::copy(&format!("/{at}"), &file.path)))
            .blame([at]);
    }
    out.run_entries(numbered("files", &manifest.files).map(|(at, file)| (at, commands(file, class))));
}

/// The folder that holds an entry, quoted, unless it is the root.
fn parent(file: &File) -> Option<String> {
    let parent = Path::new(&file.path).parent()?.to_string_lossy();
    (parent != "/").then(|| quote::shell(&parent))
}

fn commands(file: &File, class: &Class) -> Vec<String> {
    let path = quote::shell(&file.path);
    let make_parent = parent(file).map(|parent| format!("mkdir -p {parent} && ")).unwrap_or_default();
    let mut mode = file.mode_bits();
    let mut commands = match (&file.source, &file.text, &file.link) {
        // COPY brings what is in a folder, but not the folder's own mode and owner.
        _ if class.copies_folder(file) => {
            mode = mode.map(searchable);
            Vec::new()
        }
        (Some(_), ..) => return Vec::new(),
        // Removed first, or the text would be written through a link that the base has there.
        (_, Some(text), _) => {
            vec![format!("{make_parent}rm -f {path}"), format!("{} > {path}", quote::printf(text))]
        }
        (_, _, Some(link)) => vec![format!("{make_parent}ln -sfT -- {} {path}", quote::shell(link))],
        _ => vec![format!("mkdir -p {path}")],
    };
    if let Some(owner) = &file.owner {
        let owned = folders_in_home(file, &class.manifest.users).into_iter().chain([path.clone()]);
        commands.push(format!("chown -h {} {}", quote::owner(owner), owned.collect::<Vec<_>>().join(" ")));
    }
    commands.extend(mode.map(|mode| format!("chmod {mode:04o} {path}")));
    commands
}

/// A user who is given `~/.config/tool/settings` must be able to write in `~/.config`.
fn folders_in_home(file: &File, users: &[User]) -> Vec<String> {
    let owner = file.owner.as_deref().and_then(|owner| owner.split(':').next()).unwrap_or_default();
    let declared =
        users.iter().find(|user| user.name == owner || user.uid.is_some_and(|uid| uid.to_string() == owner));
    let home = declared.map_or_else(|| format!("/home/{owner}"), User::home);
    let parents = Path::new(&file.path).ancestors().skip(1);
    let inside = parents.take_while(|folder| folder.starts_with(&home) && *folder != Path::new(&home));
    inside.map(|folder| quote::shell(&folder.to_string_lossy())).collect()
}

/// A folder can be entered by whoever may read its files.
fn searchable(mode: u32) -> u32 {
    mode | (mode & 0o444) >> 2
}
