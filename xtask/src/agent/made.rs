//! The class that is made for a repository. It is pinned once, and kept as a project of its own in the state folder.

use std::path::{Path, PathBuf};

use sandcast_core::host::{Root, files, terminal};
use sandcast_core::manifest::Manifest;
use sandcast_core::oci::sha256_hex;
use sandcast_core::project::{Project, ProjectFile, check};
use sandcast_core::support::{Result, Source, json, usage};
use sandcast_images::image::Context;
use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table};

use super::needs::{BASE_PYTHON, Needs};
use crate::authoring::resolve::Indexes;
use crate::authoring::{new, resolve};

/// Gives the folder of a project whose class `name` holds what is needed. Repositories with the same needs share it.
pub fn project(context: &Context, name: &str, needs: &Needs) -> Result<PathBuf> {
    let root =
        context.home.state(&format!("agents/{name}-{:.12}", sha256_hex(json::compact(&needs.manifest))))?;
    if !fs_err::exists(root.join(manifest_path(name)))? {
        let text = json::pretty(&pinned(&needs.manifest)?);
        Project::empty(Root(root.clone())).load(name, &Source::new(manifest_path(name), &text))?;
        files::write(&root.join(manifest_path(name)), text)?;
        terminal::progress("Pinned", root.join(manifest_path(name)).display());
    }
    check::render_all(&Project::find(&root)?, &[], false, false)?;
    Ok(root)
}

/// Puts the class, its Dockerfile and its settings into the repository. Gives the files that it wrote.
pub fn write(context: &Context, repository: &Path, name: &str, needs: &Needs) -> Result<Vec<String>> {
    let made = Root(project(context, name, needs)?).read(&manifest_path(name))?;
    let (project, mut files) = new::project_in(&Root(repository.to_owned()), name, true)?;
    let mut settings = String::new();
    if let Some(at) = files.iter().position(|(path, _)| path == ProjectFile::PATH) {
        settings = files.remove(at).1;
    } else if project.root.has(ProjectFile::PATH)? {
        settings = project.root.read(ProjectFile::PATH)?.text.clone();
    }
    files.push((ProjectFile::PATH.to_owned(), with_run_settings(&settings, name, &needs.settings)?));
    files.push((made.name.clone(), made.text.clone()));
    project.root.write(&check::generated(&project.load(name, &made)?)?, &files, false)
}

fn manifest_path(name: &str) -> String {
    format!("manifests/{name}.json")
}

/// The manifest with an exact version for each package of a registry.
fn pinned(floating: &Value) -> Result<Value> {
    let mirrors = Indexes { manifest: Manifest::default(), secrets: Vec::new() };
    let python = BASE_PYTHON.map(|number| number.to_string()).join(".");
    let mut manifest = floating.clone();
    for kind in ["npm", "pip", "pipx"] {
        for entry in manifest.get_mut(kind).and_then(Value::as_array_mut).into_iter().flatten() {
            let spec = if entry.is_object() { &mut entry["package"] } else { entry };
            let Value::String(text) = spec else { continue };
            *text = if kind == "npm" {
                resolve::npm(text, &mirrors)?
            } else {
                resolve::pip(text, &mirrors, &python)?
            };
        }
    }
    if let Ok(specs) = serde_json::from_value::<Vec<String>>(floating["conda"].clone()) {
        manifest["conda"] = resolve::conda(&specs, &mirrors)?.into();
    }
    Ok(manifest)
}

/// The project file's text with the table `[classes.NAME.run]`.
fn with_run_settings(text: &str, name: &str, settings: &Value) -> Result<String> {
    let unfit = |why: String| {
        usage(format!("{} cannot take the settings: {why}", ProjectFile::PATH), "mend it, and run this again")
    };
    let mut document: DocumentMut = text.parse().map_err(|error| unfit(format!("{error}")))?;
    let mut run = Table::new();
    for (key, value) in settings.as_object().into_iter().flatten() {
        run[key] = Item::Value(to_toml(value));
    }
    let mut table = document.as_item_mut();
    for key in ["classes", name] {
        let mut between = Table::new();
        between.set_implicit(true);
        let above = table.as_table_like_mut().ok_or_else(|| unfit("`classes` is no table".into()))?;
        table = above.entry(key).or_insert(Item::Table(between));
    }
    table["run"] = Item::Table(run);
    Ok(document.to_string())
}

/// Settings have only text, lists and tables.
fn to_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(to_toml).collect(),
        Value::Object(keys) => keys.iter().map(|(key, value)| (key, to_toml(value))).collect(),
        _ => value.as_str().unwrap_or_default().into(),
    }
}
