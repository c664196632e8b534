use std::path::{Path, PathBuf};

use serde_json::json;

use super::add::{BinaryOptions, Entry};
use super::outcome::Outcome;
use crate::dockerfile::import::{Imported, import};
use crate::host::files;
use crate::manifest::{ByArch, Manifest};
use crate::oci::Reference;
use crate::project::build_context::ContextFolder;
use crate::project::context::Context;
use crate::project::edit::{self, Editable};
use crate::project::{Project, check};
use crate::support::diagnostic::{Code, Diagnostic, Result};
use crate::support::json;
use crate::support::source::Source;
use crate::support::table::Table;
use crate::support::text::wrote;

/// Carry a hand-written Dockerfile over into a manifest
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast import .devcontainer/Dockerfile --class dev --resolve")]
pub struct Import {
    /// The Dockerfile; it is left as it is
    file: PathBuf,
    /// The name of the new class
    #[arg(long)]
    class: String,
    /// The Dockerfile's build context. By default, its folder
    #[arg(long, value_name = "DIR")]
    context: Option<PathBuf>,
    /// Fill in missing versions, checksums and digests with what the network has now
    #[arg(long)]
    resolve: bool,
}

impl Import {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (project, mut texts) = edit::project_for_new_class(context, &self.class)?;
        let dockerfile = context.folder.join(&self.file);
        let source = files::read_source_lossy(&dockerfile, &self.file.to_string_lossy())?;
        let rendered = project.context(&self.class).join("Dockerfile");
        if rendered.exists() {
            let problem = Diagnostic::new(
                Code::NotGenerated,
                format!("the class would be rendered over {}", project.root.show(&rendered)),
            );
            return Err(problem.hint("rename that file first, or choose another class").invalid());
        }
        let folder = self
            .context
            .as_ref()
            .map_or_else(|| dockerfile.with_file_name(""), |folder| context.folder.join(folder));
        let build_context = ContextFolder::new(fs_err::canonicalize(folder)?, &dockerfile)?;
        let imported = import(&source, &build_context)?;
        let copies = self.files_to_copy(&project, &build_context, &imported)?;
        let Imported { manifest, fates, mut verdict, files: sources } = imported;

        let source = Source::new(format!("manifests/{}.json", self.class), &json::pretty(&manifest));
        let mut file = Editable::of_class(source, project.clone(), &self.class);
        for gap in gaps(&manifest).iter().filter(|_| self.resolve) {
            verdict.notes.extend(gap.apply(&mut file).err().into_iter().flat_map(|failure| failure.findings));
        }
        let take_back = files::copy_new(&copies)?;
        let mut generated = Vec::new();
        match project.load(&self.class, &file.source) {
            Err(failure) => verdict.findings.extend(failure.findings),
            Ok(class) => generated = check::generated(&class)?,
        }
        // Also with entries still open, so that one pass lists every gap.
        verdict.findings.extend(check::pins_of_steps(&self.class, &file.tree()?, &manifest)?);
        generated.retain(|_| verdict.findings.is_empty());
        texts.push((file.source.name.clone(), file.source.text.clone()));
        let written = project.root.write(&generated, &texts, false)?;
        take_back.cancel();

        let rows = fates
            .iter()
            .map(|fate| [fate.line.to_string(), fate.instruction.clone(), fate.became.join(", ")]);
        let mut text = format!("{}\n", Table::new(&[">line", "instruction", "became"], rows));
        for (source, original) in &sources {
            text +=
                &format!("copied {original} to deploy/{}/{source}; from now on, edit it there\n", self.class);
        }
        text += &wrote(&written);
        text += &match generated.is_empty() {
            true => format!("not rendered: fill the gaps, then run `sandcast render {}`\n", self.class),
            false => format!("next: `sandcast check-image {}`\n", self.class),
        };
        Ok(Outcome::new(&json!({ "instructions": fates, "written": written }), text).with(verdict))
    }

    /// Every file, link and folder with its new place. Fails before anything is written if one is taken.
    fn files_to_copy(
        &self,
        project: &Project,
        context: &ContextFolder,
        imported: &Imported,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        let (folder, mut copies) = (project.context(&self.class), Vec::new());
        for (source, original) in &imported.files {
            for (path, entry) in context
                .walk(original)
                .filter(|(_, entry)| entry.depth() == 0 || !entry.path().starts_with(&folder))
            {
                let inside = path.strip_prefix(Path::new(original)).unwrap_or(&path);
                let to: PathBuf = folder.join(source).components().chain(inside.components()).collect();
                let from =
                    if entry.depth() == 0 { fs_err::canonicalize(entry.path())? } else { entry.into_path() };
                if !to.exists() && !to.is_symlink() {
                    copies.push((from, to));
                } else if std::fs::read(&from).ok() != std::fs::read(&to).ok() {
                    let problem = Diagnostic::new(
                        Code::NotGenerated,
                        format!("{} exists, and is another file than {original}", project.root.show(&to)),
                    );
                    return Err(problem.hint("move it away, or choose another class").invalid());
                }
            }
        }
        Ok(copies)
    }
}

/// What `add` would be told, to fill each gap.
fn gaps(manifest: &Manifest) -> Vec<Entry> {
    let mut images: Vec<&String> =
        std::iter::once(&manifest.from).chain(manifest.copies.iter().map(|copy| &copy.image)).collect();
    images.retain(|image| Reference::parse(image).is_some_and(|reference| reference.floats()));
    images.sort();
    images.dedup();
    let sources = manifest.apt_sources.iter().filter(|source| source.sha256.is_empty());
    let binaries = manifest
        .binaries
        .iter()
        .filter(|binary| binary.sha256 == ByArch::Any(String::new()))
        .flat_map(|binary| binary.url.values());
    (images.into_iter().map(|image| Entry::Digest { image: image.clone() }))
        .chain(sources.map(|source| Entry::AptSource {
            name: source.name.clone(),
            keyring: None,
            source: None,
        }))
        .chain(binaries.map(|url| Entry::Binary { url: url.to_owned(), options: BinaryOptions::default() }))
        .chain(
            manifest
                .npm
                .iter()
                .map(|entry| Entry::Npm { packages: vec![entry.spec().to_owned()], scripts: false }),
        )
        .chain(manifest.pip.iter().map(|spec| Entry::Pip { packages: vec![spec.clone()] }))
        .collect()
}
