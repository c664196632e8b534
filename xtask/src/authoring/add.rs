//! Adding an entry, with its version or checksum looked up.

use std::path::{Path, PathBuf};

use sandcast_core::manifest::edit::{edit, replace_image};
use sandcast_core::manifest::{Binary, ByArch, Edit, Npm, Requirement, url_file_name};
use sandcast_core::support::{Result, json, problem, usage};
use sandcast_images::image::Context;
use serde_json::{Value, json};

use super::resolve::{self, Download, Indexes};
use super::{Editable, python};

#[derive(clap::Subcommand)]
pub enum Addition {
    /// Debian packages, unpinned; only a build shows whether the names exist
    Apt {
        #[arg(required = true)]
        packages: Vec<String>,
    },
    /// npm packages: the newest, or the newest in a range such as pnpm@10
    Npm {
        #[arg(required = true)]
        packages: Vec<String>,
        /// Run their install scripts
        #[arg(long)]
        scripts: bool,
    },
    /// Python packages: the newest, or the newest in a range such as 'ruff<1'
    Pip(PythonPackages),
    /// Python tools, each in an environment of its own; versions as for pip
    Pipx(PythonPackages),
    /// Packages of conda-forge: the newest, or the newest in a series such as nodejs=22
    Conda {
        #[arg(required = true)]
        packages: Vec<String>,
    },
    /// A certificate authority's PEM file, relative to deploy/CLASS or to the overlay
    Certificate { file: String },
    /// A file, an archive or a .deb, with the sum that it has now
    Binary {
        url: String,
        #[command(flatten)]
        options: BinaryOptions,
    },
    /// A signed apt source, with the sum that its key has now; NAME alone renews the sum
    AptSource {
        name: String,
        /// The signing key's URL
        #[arg(long, value_name = "URL", requires = "source")]
        keyring: Option<String>,
        /// Such as 'deb https://example.com/apt stable main'
        #[arg(long, value_name = "LINE", requires = "keyring")]
        source: Option<String>,
    },
    /// Pin an image that `from` or `copies` names to the digest that it has now
    Digest { image: String },
}

#[derive(clap::Args)]
pub struct PythonPackages {
    #[arg(required = true)]
    pub packages: Vec<String>,
    /// The image's Python. By default, that of the last build or of the base
    #[arg(long, value_name = "VERSION", value_parser = python::parse)]
    pub python: Option<String>,
}

#[derive(clap::Args, Default)]
pub struct BinaryOptions {
    /// By default, from the URL
    #[arg(long)]
    name: Option<String>,
    /// The one file to take from an archive; found by itself if the archive has one program
    #[arg(long)]
    member: Option<String>,
    /// Where it goes
    #[arg(long)]
    path: Option<String>,
}

impl Addition {
    /// Adds the entries to the file. An entry of the same name is replaced where it stands.
    pub fn apply(&self, context: &Context, file: &mut Editable) -> Result<Vec<String>> {
        let manifest = file.manifest()?;
        let indexes = Indexes::of(context, file.whole()?)?;
        match self {
            Self::Apt { packages } => {
                packages.iter().map(|package| put(file, "apt", package, json!(package))).collect()
            }
            Self::Certificate { file: path } => Ok(vec![put(file, "certificates", path, json!(path))?]),
            Self::Conda { packages } => resolve::conda(packages, &indexes)?
                .iter()
                .map(|exact| put(file, "conda", exact, json!(exact)))
                .collect(),
            Self::Pip(PythonPackages { packages, python })
            | Self::Pipx(PythonPackages { packages, python }) => {
                let key = if matches!(self, Self::Pip(_)) { "pip" } else { "pipx" };
                let is_needed = python.is_none()
                    && packages
                        .iter()
                        .any(|spec| matches!(Requirement::pip(spec), Requirement::Floating { .. }));
                let python = if is_needed {
                    python::version(context, file)?
                } else {
                    python.clone().unwrap_or_default()
                };
                let add = |spec: &String| {
                    resolve::pip(spec, &indexes, &python)
                        .and_then(|exact| put(file, key, &exact, json!(exact)))
                };
                packages.iter().map(add).collect()
            }
            Self::Npm { packages, scripts } => {
                let add = |spec: &String| {
                    let package = resolve::npm(spec, &indexes)?;
                    let had_scripts =
                        file.position("npm", spec)?.is_some_and(|(_, old)| old["scripts"] == true);
                    let entry = if *scripts || had_scripts {
                        Npm::Table { package: package.clone(), scripts: true }
                    } else {
                        Npm::Plain(package.clone())
                    };
                    put(file, "npm", &package, json::value(&entry))
                };
                packages.iter().map(add).collect()
            }
            Self::Binary { url, options } => {
                let download = resolve::download(url, &indexes.secrets)?;
                let is_wanted = |binary: &&Binary| {
                    binary.url.values() == [url]
                        && options.name.as_ref().is_none_or(|name| *name == binary.name)
                };
                let mut binaries: Vec<Binary> = manifest.binaries.iter().filter(is_wanted).cloned().collect();
                if binaries.is_empty() {
                    binaries.push(upgraded(options.new_binary(url, &download), &manifest.binaries)?);
                }
                let mut changes = Vec::new();
                for binary in binaries.into_iter().map(|binary| options.fill(binary, &download)) {
                    changes.push(put(file, "binaries", &binary.name, json::value(&binary))?);
                    changes.extend(link_commands(context, file, &binary, &download)?);
                }
                Ok(changes)
            }
            Self::AptSource { name, keyring, source } => {
                let known = manifest.apt_sources.into_iter().find(|known| known.name == *name);
                let known = known.map(|known| (known.keyring, known.source));
                let (keyring, source) = keyring.clone().zip(source.clone()).or(known).ok_or_else(|| {
                    usage(format!("there is no apt source `{name}` yet"), "give `--keyring` and `--source`")
                })?;
                let entry = json!({ "name": name, "sha256": resolve::download(&keyring, &indexes.secrets)?.sha256, "keyring": keyring, "source": source });
                Ok(vec![put(file, "aptSources", name, entry)?])
            }
            Self::Digest { image } => {
                let pinned = resolve::image(context, image.split('@').next().unwrap_or(image))?;
                file.source = replace_image(&file.source, image, &pinned)?;
                Ok(vec![format!("pinned {pinned}")])
            }
        }
    }
}

impl BinaryOptions {
    /// An archive with one program gives that program, under the program's own name.
    fn new_binary(&self, url: &str, download: &Download) -> Binary {
        let member = match &download.programs[..] {
            [only] => self.member.as_ref().or(Some(only)),
            _ => self.member.as_ref(),
        };
        let plain = Binary::named_after(url, "");
        let name = self.name.clone().or(member.map(|member| url_file_name(member).to_owned()));
        Binary { name: name.unwrap_or(plain.name.clone()), member: member.cloned().map(ByArch::Any), ..plain }
    }

    fn fill(&self, binary: Binary, download: &Download) -> Binary {
        let member = self.member.clone().map(ByArch::Any).or(binary.member);
        let path = self.path.clone().or(binary.path);
        Binary { sha256: ByArch::Any(download.sha256.clone()), member, path, ..binary }
    }
}

/// Puts on the path what a whole archive has in its topmost `bin`, or says how.
fn link_commands(
    context: &Context,
    file: &mut Editable,
    binary: &Binary,
    download: &Download,
) -> Result<Vec<String>> {
    let folder = binary.path();
    if !binary.is_whole_archive() || ["/", "/usr", "/usr/local"].contains(&folder.as_str()) {
        return Ok(Vec::new());
    }
    let unpacked = download.programs.iter().map(|path| {
        PathBuf::from_iter(Path::new(path).iter().skip(binary.strip as usize).filter(|part| *part != "."))
    });
    let commands =
        Vec::from_iter(unpacked.filter(|path| path.parent().is_some_and(|parent| parent.ends_with("bin"))));
    let Some(top) =
        commands.iter().filter_map(|path| path.parent()).min_by_key(|parent| parent.iter().count())
    else {
        let note =
            problem!(Unresolved, "`{}` is unpacked into {folder}, which is not on the path", binary.name);
        context.note(note.hint(format!(
            r#"take one program with `--member`, or add `"env": {{ "PATH": {{ "prepend": "{folder}/…" }} }}`"#
        )));
        return Ok(Vec::new());
    };
    let link = |command: &PathBuf| {
        let path = format!("/usr/local/bin/{}", command.file_name().unwrap_or_default().display());
        put(file, "files", &path, json!({ "path": path, "link": format!("{folder}/{}", command.display()) }))
    };
    commands.iter().filter(|path| path.parent() == Some(top)).map(link).collect()
}

/// Fills in a binary from the entry that it replaces. A new download of a binary that is there already goes where the
/// old one went.
fn upgraded(new: Binary, present: &[Binary]) -> Result<Binary> {
    let Some(old) = present.iter().find(|old| old.name == new.name).cloned() else { return Ok(new) };
    if matches!(old.url, ByArch::Table(_)) {
        let problem = problem!(Usage, "`{}` has a URL for each architecture", old.name);
        let hint = "change those in the manifest, or give this one another `--name`";
        return Err(problem.hint(hint).invalid());
    }
    let member = match (old.is_whole_archive(), new.is_whole_archive()) {
        // It stays whole, also if the new one has only one program.
        (true, _) => None,
        (false, true) => old.member,
        (false, false) => new.member.clone(),
    };
    Ok(Binary { member, strip: old.strip, path: old.path, format: old.format, ..new })
}

fn put(file: &mut Editable, key: &str, name: &str, entry: Value) -> Result<String> {
    let (said, change) = match file.position(key, name)? {
        // A bare name does not undo a pin.
        Some((_, old)) if old == entry || (key == "apt" && !name.contains(['=', '/'])) => {
            return Ok(format!("{key} has {name} already"));
        }
        Some((index, _)) => (format!("updated {name} in {key}"), Edit::Replace(index, entry)),
        None => (format!("added {name} to {key}"), Edit::Append(entry)),
    };
    file.source = edit(&file.source, key, &change)?;
    Ok(said)
}
