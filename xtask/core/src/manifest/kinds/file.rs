//! `files`: copied, written, linked or made empty.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Claim, Definition, Entry, claims};
use crate::manifest::instructions::Rendering;
use crate::manifest::validate::{Rules, is_line};
use crate::manifest::{Class, Kind, Rendered, User, is_default};
use crate::support::{Code, quote};

const STAGE: &str = "files";

/// A table with `path`, and one of `source`, `text` and `link`. With none, an empty folder.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct File {
    /// A file or folder, relative to `deploy/<class>/` or to the overlay.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// The absolute path in the image. Parent folders are made.
    pub path: String,
    /// The whole content of the file.
    #[serde(default, skip_serializing_if = "is_default")]
    pub text: Option<String>,
    /// What a symbolic link at `path` points to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub link: Option<String>,
    /// Octal digits in a string, such as `"0755"`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Option<String>,
    /// `user` or `user:group`. By default root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<String>,
}

impl File {
    pub fn mode_bits(&self) -> Option<u32> {
        let digits =
            self.mode.as_deref().filter(|mode| (3..=4).contains(&mode.len()) && !mode.starts_with('+'))?;
        u32::from_str_radix(digits, 8).ok()
    }
}

pub const KIND: Definition = Definition {
    noun: Some("file"),
    validate: |rules, manifest| rules.each("files", &manifest.files, validate),
    claims: |class| {
        claims(&class.manifest.files, |file| [Claim::path(&file.path, class.copies_folder(file))])
    },
    stages,
    install,
    names: |manifest| manifest.files.iter().map(|file| file.path.as_str()).collect(),
    ..Definition::PLAIN
};

fn validate(rules: &mut Rules, at: &str, file: &File) {
    let is_folder = rules.class.copies_folder(file);
    let rule = if is_folder { Rules::folder } else { Rules::absolute };
    rule(rules, &format!("{at}/path"), &file.path);
    let contents = [&file.source, &file.text, &file.link].into_iter().flatten().count();
    if contents > 1 {
        let hint = "keep one of `source`, `text` and `link`";
        rules.report(Code::Conflict, at, format!("`{}` has two contents", file.path), hint);
    }
    if contents == 1 && !is_folder && file.path.ends_with('/') {
        let hint = "end it with the file's own name";
        rules.require(false, &format!("{at}/path"), &file.path, "a file's path", hint);
    }
    file.source.iter().for_each(|source| _ = rules.context_path(&format!("{at}/source"), source));
    file.text.iter().for_each(|text| rules.text(&format!("{at}/text"), text));
    file.owner.iter().for_each(|owner| rules.owner(&format!("{at}/owner"), owner));
    if let Some(link) = &file.link {
        let hint = "write a path on one line";
        rules.require(is_line(link) && !link.is_empty(), at, link, "a link's target", hint);
    }
    if let Some(mode) = &file.mode {
        let at = format!("{at}/mode");
        let hint = "write three or four octal digits, such as \"0755\"";
        rules.require(file.mode_bits().is_some(), &at, mode, "a mode", hint);
        let hint = "set the mode on its target";
        rules.require(file.link.is_none(), &at, mode, "something that a link has", hint);
    }
}

/// A `chmod` after `COPY` would store each file twice, and with none the modes would follow the
/// umask of whoever checked the project out. So modes are set in a stage.
fn stages(out: &mut Rendered, Rendering { class, from_base, .. }: &Rendering) {
    let copied: Vec<_> = Kind::Files
        .numbered(&class.manifest.files)
        .filter_map(|(at, file)| Some((at, file, file.source.as_ref()?)))
        .collect();
    if copied.is_empty() {
        return;
    }
    out.paragraph(format!("{from_base} AS {STAGE}"))
        .comment("Files get their modes here, so that the image stores each only once.")
        .blame_key("from");
    out.line("USER root".into());
    for (at, file, source) in copied.iter().copied() {
        out.line(format!("COPY {}", quote::copy(source, &staged(at, file, class)))).blame([at]);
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
            Some(mode) => vec![format!("chmod {mode:04o} {}", quote::shell(&staged(at, file, class)))],
        };
        (at, commands)
    }));
}

/// A file keeps its name, which it needs if its `path` turns out to be a folder.
fn staged(at: Entry, file: &File, class: &Class) -> String {
    let name = file
        .source
        .as_ref()
        .filter(|_| !class.copies_folder(file))
        .and_then(|source| Path::new(source).file_name());
    name.map_or(format!("/{at}"), |name| format!("/{at}/{}", name.display()))
}

fn install(out: &mut Rendered, Rendering { class, manifest, .. }: &Rendering) {
    for (at, file) in Kind::Files.numbered(&manifest.files).filter(|(_, file)| file.source.is_some()) {
        let owner = file.owner.as_ref().map(|owner| format!(" --chown={owner}")).unwrap_or_default();
        if class.copies_folder(file)
            && file.owner.is_some()
            && let Some(parent) = parent(file)
        {
            out.paragraph(format!("RUN mkdir -p {parent}"))
                .comment("The builders disagree on who owns the parents that COPY makes for a folder.")
                .blame([at]);
        }
        out.paragraph(format!(
            "COPY --from={STAGE}{owner} {}",
            quote::copy(&staged(at, file, class), &file.path)
        ))
        .blame([at]);
    }
    out.run_entries(Kind::Files.numbered(&manifest.files).map(|(at, file)| (at, commands(file, class))));
}

/// The folder that holds an entry, quoted, unless it is the root.
fn parent(file: &File) -> Option<String> {
    let parent = Path::new(&file.path).parent()?.to_string_lossy();
    if parent != "/" { Some(quote::shell(&parent)) } else { None }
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

/// The folders between a user's home and a file of theirs. A user who is given `~/.config/tool/settings` must be able
/// to write in `~/.config`.
fn folders_in_home(file: &File, users: &[User]) -> Vec<String> {
    let owner = file.owner.as_deref().and_then(|owner| owner.split(':').next()).unwrap_or_default();
    let declared =
        users.iter().find(|user| user.name == owner || user.uid.is_some_and(|uid| uid.to_string() == owner));
    let home = declared.map_or_else(|| format!("/home/{owner}"), User::home);
    let parents = Path::new(&file.path).ancestors().skip(1);
    let inside = parents.take_while(|folder| folder.starts_with(&home) && *folder != Path::new(&home));
    inside.map(|folder| quote::shell(&folder.to_string_lossy())).collect()
}

/// The mode of the folder for files of this mode. A folder can be entered by whoever may read its files.
fn searchable(mode: u32) -> u32 {
    mode | (mode & 0o444) >> 2
}
