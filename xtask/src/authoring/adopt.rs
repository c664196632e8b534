//! A Dockerfile and the files that it copies, or a file that declares an environment, made into a class.

use std::path::{Path, PathBuf};

use sandcast_core::host::files;
use sandcast_core::manifest::{ByArch, Manifest};
use sandcast_core::oci::Reference;
use sandcast_core::project::{Project, check};
use sandcast_core::support::{Failure, Result, Source, json, problem};
use sandcast_images::image::Context;

use super::add::{Addition, BinaryOptions, PythonPackages};
use super::build_context::ContextFolder;
use super::declared::{self, Devcontainer, Format};
use super::import::{Imported, import};
use super::{Editable, new};

/// The result of importing a file as a class.
pub struct Adopted {
    pub imported: Imported,
    pub written: Vec<String>,
    /// Whether no gap was left, so that the class could be rendered.
    pub is_rendered: bool,
}

/// Imports a file as a new class. `folder` is a Dockerfile's build context. With `resolves`, the network fills what
/// gaps it can.
pub fn adopt(
    context: &Context,
    file: &Path,
    folder: Option<&Path>,
    class: &str,
    resolves: bool,
) -> Result<Adopted> {
    let (project, mut texts) = new::project_in(&context.cwd, class, false)?;
    let path = context.cwd.join(file);
    let name = file.to_string_lossy();
    let rendered = format!("deploy/{class}/Dockerfile");
    let of_dockerfile = |dockerfile: &Path, name: &str, usual_folder: PathBuf| {
        let source = files::read_source_lossy(dockerfile, name)?;
        let folder = folder.map_or(usual_folder, |folder| context.cwd.join(folder));
        let build_context = ContextFolder::new(fs_err::canonicalize(folder)?, dockerfile)?;
        let imported = import(&source, &build_context)?;
        Ok::<_, Failure>((files_to_copy(&project, class, &build_context, &imported)?, imported))
    };
    if project.root.has(&rendered)? {
        let problem = problem!(NotGenerated, "the class would be rendered over {rendered}");
        return Err(problem.hint("rename that file first, or choose another class").invalid());
    }
    let (copies, mut imported) = match Format::of(&path.file_name().unwrap_or_default().to_string_lossy()) {
        None => of_dockerfile(&path, &name, path.with_file_name(""))?,
        Some(Format::Versions(usual_name)) => {
            (Vec::new(), declared::versions(usual_name, &files::read_source(&path, &name)?)?)
        }
        Some(Format::Devcontainer) => {
            let config = Devcontainer::parse(&files::read_source(&path, &name)?)?;
            let (copies, mut imported) = match config.dockerfile() {
                Some((own, folder)) => of_dockerfile(
                    &path.with_file_name(own),
                    &file.with_file_name(own).to_string_lossy(),
                    path.with_file_name(folder),
                )?,
                None => (Vec::new(), declared::on(config.image().unwrap_or_default())),
            };
            config.add_to(&mut imported);
            (copies, imported)
        }
    };

    let Imported { manifest, verdict, .. } = &mut imported;
    let source = Source::new(format!("manifests/{class}.json"), &json::pretty(manifest));
    let mut file = Editable::of_class(source, project.clone(), class);
    if resolves {
        gaps(manifest).iter().for_each(|gap| drop(context.or_note(gap.apply(context, &mut file))));
    }
    let take_back = files::copy_new(&copies)?;
    let mut generated = Vec::new();
    match project.load(class, &file.source) {
        Err(failure) => verdict.findings.extend(failure.findings),
        Ok(class) => generated = check::generated(&class)?,
    }
    // Also with entries still open, so that one pass lists every gap.
    verdict.findings.extend(check::pins_of_steps(class, &file.tree()?, manifest)?);
    let is_rendered = verdict.findings.is_empty();
    texts.push((file.source.name.clone(), file.source.text.clone()));
    let written = project.root.write(if is_rendered { &generated } else { &[] }, &texts, false)?;
    take_back.cancel();
    Ok(Adopted { imported, written, is_rendered })
}

/// Lists every file, link and folder with its new place. Fails before anything is written if a place is taken.
fn files_to_copy(
    project: &Project,
    class: &str,
    context: &ContextFolder,
    imported: &Imported,
) -> Result<Vec<(PathBuf, PathBuf)>> {
    let folder = project.context(class);
    let mut copies = Vec::new();
    for (source, original) in &imported.files {
        for (path, entry) in context
            .walk(original)?
            .into_iter()
            .filter(|(_, entry)| entry.depth() == 0 || !entry.path().starts_with(&folder))
        {
            let inside = path.strip_prefix(Path::new(original)).unwrap_or(&path);
            let to: PathBuf = folder.join(source).components().chain(inside.components()).collect();
            let from =
                if entry.depth() == 0 { fs_err::canonicalize(entry.path())? } else { entry.into_path() };
            if !to.exists() && !to.is_symlink() {
                copies.push((from, to));
            } else if (from.is_file() || to.is_file())
                && !(from.is_file() && to.is_file() && fs_err::read(&from)? == fs_err::read(&to)?)
            {
                let taken = project.root.show(&to);
                let problem = problem!(NotGenerated, "{taken} exists, and is another file than {original}");
                return Err(problem.hint("move it away, or choose another class").invalid());
            }
        }
    }
    Ok(copies)
}

/// What `add` would be told, to fill each gap.
fn gaps(manifest: &Manifest) -> Vec<Addition> {
    let mut images: Vec<&str> = std::iter::once(manifest.from.image())
        .chain(manifest.copies.iter().map(|copy| &*copy.image))
        .collect();
    images.retain(|image| Reference::parse(image).is_some_and(|reference| reference.floats()));
    images.sort();
    images.dedup();
    let python = |spec: &String| PythonPackages { packages: vec![spec.clone()], python: None };
    let sources = manifest.apt_sources.iter().filter(|source| source.sha256.is_empty());
    let unsummed = manifest.binaries.iter().filter(|binary| binary.sha256 == ByArch::Any(String::new()));
    let binaries = unsummed.flat_map(|binary| binary.url.values());
    (images.into_iter().map(|image| Addition::Digest { image: image.to_owned() }))
        .chain(sources.map(|source| Addition::AptSource {
            name: source.name.clone(),
            keyring: None,
            source: None,
        }))
        .chain(
            binaries.map(|url| Addition::Binary { url: url.to_owned(), options: BinaryOptions::default() }),
        )
        .chain(
            manifest
                .npm
                .iter()
                .map(|entry| Addition::Npm { packages: vec![entry.spec().to_owned()], scripts: false }),
        )
        .chain(manifest.pip.iter().map(|spec| Addition::Pip(python(spec))))
        .chain(manifest.pipx.iter().map(|spec| Addition::Pipx(python(spec))))
        .chain([Addition::Conda { packages: manifest.conda.clone() }])
        .collect()
}
