//! `COPY` and `ADD`.

use sandcast_core::dockerfile::parse::Instruction;
use sandcast_core::dockerfile::parse::arguments::is_among;
use sandcast_core::manifest::requirement::is_git_url;
use sandcast_core::manifest::{CopiedPath, File, Format, Kind, url_file_name};
use sandcast_core::support::quote;

use super::draft::MAX_ENTRIES;
use super::{Importer, absolute, downloads, lift};
use crate::authoring::archive::Archive;
use crate::authoring::import::ContextFile;

/// Where a file waits for its turn, when a step must come before it. That step may well empty `/tmp`.
const STAGING: &str = "/imported";
/// What sandcast itself writes in a class's folder, and what would hide files from the build.
const RESERVED: &str = "Dockerfile .dockerignore .gitignore cold-start.json kubernetes.yaml lock overlay.json worker.js wrangler.jsonc";

impl Importer<'_> {
    pub(super) fn copy(&mut self, instruction: &Instruction) {
        let words: Vec<String> =
            instruction.list().iter().map(|word| self.known(instruction, word)).collect();
        let Some((destination, sources)) = words.split_last().filter(|(_, sources)| !sources.is_empty())
        else {
            let hint = "mend the Dockerfile";
            return self.gap(instruction, "this has no source or no destination".into(), hint);
        };
        let [from, owner, mode, checksum] = ["from", "chown", "chmod", "checksum"]
            .map(|flag| instruction.flag(flag).map(|value| self.known(instruction, value)));
        if let Some((flag, _)) = instruction
            .flags
            .iter()
            .find(|(flag, _)| !["from", "chown", "chmod", "checksum", "link"].contains(&flag.as_str()))
        {
            let hint = "write the `files` entries by hand";
            return self.gap(instruction, format!("a manifest has nothing like `--{flag}`"), hint);
        }
        let folder = absolute(self.draft.workdir.as_deref().unwrap_or("/"), destination);
        let is_into_folder =
            destination.ends_with(['/', '.']) || sources.len() > 1 || self.draft.is_folder(&folder);
        let place =
            |name: &str| if is_into_folder { absolute(&folder, url_file_name(name)) } else { folder.clone() };
        let octal = mode.as_deref().and_then(lift::octal);
        if let (Some(mode), None) = (mode, &octal) {
            let hint = "write the entry's `mode` in octal";
            self.gap(instruction, format!("a manifest has no mode like `{mode}`"), hint);
        }
        let template = File { mode: octal, owner, ..File::default() };

        let mut heredocs = instruction.heredocs.iter();
        for source in sources {
            if self.draft.is_overfull() {
                return;
            }
            if let Some(from) = &from {
                let path = if is_into_folder {
                    format!("{}/", folder.trim_end_matches('/'))
                } else {
                    folder.clone()
                };
                self.copy_from_image(instruction, from, source, path, &template);
            } else if source.starts_with("<<")
                && let Some(heredoc) = heredocs.next()
            {
                let text = if heredoc.is_quoted {
                    heredoc.body.to_string()
                } else {
                    self.scope.expand_body(&heredoc.body).text
                };
                self.place(File { path: place(&heredoc.name), text: Some(text), ..template.clone() }, false);
            } else if is_git_url(source) {
                let hint = "clone it in a step, at a commit";
                self.gap(instruction, format!("a manifest cannot add the repository {source}"), hint);
            } else if source.contains("://") {
                let sum = checksum.as_deref().and_then(|sum| sum.strip_prefix("sha256:")).unwrap_or_default();
                let mut binary = downloads::binary(&self.draft, source, sum, Some(place(source)));
                binary.format = if Format::of(source) == Format::File { None } else { Some(Format::File) };
                self.draft.manifest.binaries.push(binary);
                self.draft.reach(Kind::Binaries);
                self.adjust(
                    &place(source),
                    &File { mode: template.mode.clone().filter(|mode| mode != "0755"), ..template.clone() },
                );
            } else {
                let found = self.context.find(source);
                if found.is_empty() && !source.contains(['*', '?', '[']) {
                    let hint = "delete the new manifest and import again, with that file or with `--context`";
                    self.gap(instruction, format!("the build context has no `{source}`"), hint);
                }
                for file in found.into_iter().take(MAX_ENTRIES + 1) {
                    let archive = if instruction.keyword == "ADD" { file.archive } else { None };
                    let path =
                        if file.is_folder || archive.is_some() { folder.clone() } else { place(&file.path) };
                    self.copy_from_context(&file, path, &template, archive);
                }
            }
        }
    }

    fn copy_from_image(
        &mut self,
        instruction: &Instruction,
        from: &str,
        source: &str,
        path: String,
        template: &File,
    ) {
        let Some(image) = self.stages.get(&from.to_lowercase()).cloned().unwrap_or(Some(from.to_owned()))
        else {
            let hint =
                "a manifest has no build stages: publish that stage as an image, and name it in `copies`";
            let message = format!("`{source}` comes from the stage `{from}`, which builds something");
            return self.gap(instruction, message, hint);
        };
        if source.contains(['*', '?', '[']) {
            let hint = "write one entry for each path";
            return self.gap(instruction, format!("`copies` takes no pattern such as `{source}`"), hint);
        }
        if self.draft.is_touched(Kind::Copies, path.trim_end_matches('/')) {
            self.move_up(instruction, "`copies` come before steps that name this path");
        }
        let copy = CopiedPath { image, source: absolute("/", source), path: path.clone(), platform: None };
        self.draft.manifest.copies.push(copy);
        self.draft.reach(Kind::Copies);
        self.adjust(
            &if path.ends_with('/') { absolute(&path, url_file_name(source)) } else { path },
            template,
        );
    }

    fn copy_from_context(
        &mut self,
        found: &ContextFile,
        path: String,
        template: &File,
        archive: Option<Archive>,
    ) {
        let source = match found.path.split('/').next().unwrap_or_default() {
            "." => "context".to_owned(),
            // Also what looks renamed already, so that no two get one name.
            top if is_among(top, RESERVED) || top.starts_with("context") => format!("context-{}", found.path),
            _ => found.path.clone(),
        };
        self.files.insert(source.clone(), found.path.clone());
        // Git keeps only the executable bit, so any mode but the plainest is written down.
        let mode = found.mode & 0o755;
        let own_mode = if found.is_folder || mode == 0o644 { None } else { Some(format!("{mode:04o}")) };
        let file =
            File { source: Some(source), path, mode: template.mode.clone().or(own_mode), ..template.clone() };
        if let Some(archive) = archive {
            let staged = self.stage(file.clone());
            let folder = quote::shell(&file.path);
            self.draft
                .add_root_step(format!("mkdir -p {folder} && {}", archive.unpack_command(&staged, &folder)));
        } else if !self.lift_source_file(found, &file) {
            self.place(file, found.is_folder);
        }
    }

    fn place(&mut self, file: File, is_folder: bool) {
        if is_folder {
            self.draft.copied_folders.insert(file.path.clone());
        }
        let is_free = if is_folder {
            !self.draft.may_be_undone(Kind::Files, &file.path) && !file.path.starts_with("/etc/apt")
        } else {
            self.draft.admits_path(Kind::Files, &file.path)
        };
        // An owner that a later step makes is not there yet when the files are copied.
        let has_owner = file.owner.is_none()
            || !self.draft.has_step_after(Kind::Files, &["useradd", "adduser", "usermod", "groupadd"]);
        if is_free && has_owner {
            return self.draft.add_file(file);
        }
        let staged = self.stage(File { owner: None, ..file.clone() });
        let path = quote::shell(&file.path);
        let chown = file.owner.as_ref().map(|owner| format!("chown -R {} {staged} && ", quote::owner(owner)));
        let chown = chown.unwrap_or_default();
        let make_parent = format!("mkdir -p \"$(dirname {path})\"");
        let move_in = if is_folder {
            // A folder that is there already keeps its own mode and owner.
            let merge = format!(
                "find {staged} -mindepth 1 -maxdepth 1 -exec cp -a -t {path} {{}} + && rm -r {staged}"
            );
            format!("if test -d {path}; then {merge}; else {make_parent} && mv {staged} {path}; fi")
        } else {
            // If the path turns out to be a folder, the file goes into it by its own name.
            let name = url_file_name(file.source.as_ref().unwrap_or(&file.path));
            let inside = format!("$(test ! -d {path} || echo /{})", quote::shell(name));
            let rest =
                if name == url_file_name(&file.path) { String::new() } else { format!("\"{inside}\"") };
            format!("{make_parent} && mv {staged} {path}{rest}")
        };
        self.draft.add_root_step(chown + &move_in);
    }

    fn stage(&mut self, file: File) -> String {
        let path = format!("{STAGING}-{}", self.draft.manifest.files.len());
        self.draft.add_file(File { path: path.clone(), ..file });
        path
    }

    /// Adds steps that set an owner and a mode, for the kinds that have no such keys of their own.
    fn adjust(&mut self, path: &str, template: &File) {
        let chown = template
            .owner
            .iter()
            .map(|owner| format!("chown -R {} {}", quote::owner(owner), quote::shell(path)));
        let chmod = template
            .mode
            .iter()
            .map(|mode| format!("chmod -R {} {}", quote::shell(mode), quote::shell(path)));
        chown.chain(chmod).for_each(|command| self.draft.add_root_step(command));
    }
}
