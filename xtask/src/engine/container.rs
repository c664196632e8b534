//! A container that is removed, by its id, when it is dropped or a signal ends the program.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use tar::EntryType;

use super::{Engine, EngineImage, Lease};
use crate::host::terminal::Ticker;
use crate::host::{Command, Undo, files, process::Stream, terminal, undo};
use crate::oci::{Facts, document::parse_json};
use crate::support::{Code, Failure, Result, count};

/// From this many files on, copying takes long enough to be announced.
const MANY_FILES: usize = 2000;
const MAX_FILE_BYTES: u64 = 4 << 20;

pub struct Container {
    pub id: String,
    pub(super) engine: Engine,
    pub id_file: PathBuf,
    _remove: Undo,
    _end_lease: Option<Undo>,
}

/// What goes into a container before it starts.
#[derive(Default)]
pub struct Upload<'a> {
    /// A folder, and the paths in it that go to `/workspace`, each after the folders above it.
    pub workspace: Option<(&'a Path, &'a [String])>,
    /// More for `/workspace`: each path there, and where it comes from.
    pub borrowed: &'a [(String, PathBuf)],
    /// More files, by their path in the container.
    pub texts: Vec<(String, Vec<u8>)>,
}

impl Engine {
    /// A container that no record knows of. `arguments` are those of `docker create`.
    pub fn create(&self, arguments: &[impl AsRef<str>]) -> Result<Container> {
        self.reclaim_unrecorded()?;
        let lease = Lease::take(&self.home, None)?;
        let (id_file, end_lease) = (lease.id_file(), undo::later(move || lease.end()));
        Ok(Container { _end_lease: Some(end_lease), ..self.create_noting_id(arguments, id_file)? })
    }

    /// A running container for [`Container::exec`]. A shell that waits on its open input keeps any image
    /// alive, whatever its entrypoint.
    pub fn start_idle(&self, image: &str, options: &[&str]) -> Result<Container> {
        let container = self.create(&[options, &["--interactive", "--entrypoint=sh", image]].concat())?;
        self.read(&["start", &container.id]).map(|_| container)
    }

    /// The engine writes the id to a file, so that it is known even if a signal comes during `create`.
    pub fn create_noting_id(&self, arguments: &[impl AsRef<str>], id_file: PathBuf) -> Result<Container> {
        let (_remove, option) =
            (self.remove_noted_later(id_file.clone()), format!("--cidfile={}", id_file.display()));
        let id = self
            .command(["create", &option].into_iter().chain(arguments.iter().map(AsRef::as_ref)))
            .read_undisturbed(Code::Engine)?;
        Ok(Container { id, engine: self.clone(), id_file, _remove, _end_lease: None })
    }

    /// The container whose id the lease has, if it has one.
    pub fn adopt(&self, lease: &Lease) -> Option<Container> {
        let (id, id_file) = (noted_id(&lease.id_file())?, lease.id_file());
        Some(Container {
            id,
            engine: self.clone(),
            _remove: self.remove_noted_later(id_file.clone()),
            id_file,
            _end_lease: None,
        })
    }

    /// Gives whether the engine still has the container.
    pub fn stop(&self, id: &str, grace: Duration) -> Result<bool> {
        match self.read(&["stop", &format!("-t{}", grace.as_secs()), id]) {
            Err(failure) if says_gone(&failure.to_string()) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    pub(super) fn remove_noted_later(&self, id_file: PathBuf) -> Undo {
        let engine = self.clone();
        undo::later(move || engine.remove_noted(&id_file))
    }

    /// The file goes with the container, and stays if the engine has stopped.
    pub(super) fn remove_noted(&self, id_file: &Path) {
        if unsaved_mark(id_file).exists() {
            return;
        }
        let output =
            noted_id(id_file).and_then(|id| self.command(["rm", "--force", "--volumes", &id]).run_quietly());
        if output.is_some_and(|output| output.succeeded || says_gone(&output.stderr)) {
            forget(id_file);
        }
    }
}

impl Container {
    /// Streams the files in, as `user`'s own.
    pub fn upload(&self, upload: &Upload, user: &str) -> Result<()> {
        let (uid, gid) = self.ids_of(user)?;
        let write = |stream: &mut dyn Write| {
            let mut archive = tar::Builder::new(stream);
            if let Some((folder, paths)) = upload.workspace {
                let ticker = (paths.len() >= MANY_FILES)
                    .then(|| terminal::progress("Copying", count(paths.len(), "file")))
                    .and_then(|()| Ticker::new());
                for (index, path) in std::iter::once(&String::new()).chain(paths).enumerate() {
                    ticker
                        .iter()
                        .filter(|_| index % 100 == 0)
                        .for_each(|ticker| ticker.show(&format!("{index} of {}", paths.len())));
                    append(&mut archive, &folder.join(files::os_path(path)), path, (uid, gid))?;
                }
            }
            upload
                .borrowed
                .iter()
                .try_for_each(|(path, source)| append(&mut archive, source, path, (uid, gid)))?;
            for (path, text) in &upload.texts {
                let facts =
                    Facts { size: text.len() as u64, ..Facts::new(EntryType::Regular, 0o600, (uid, gid)) };
                archive.append_data(&mut facts.header(0), path, &text[..])?;
            }
            Ok(archive.finish()?)
        };
        self.engine.command(["cp", "-", &format!("{}:/", self.id)]).feed(Code::Engine, write).map(drop)
    }

    /// The folder in which an overlay driver keeps what the container changed.
    pub fn upper_folder(&self) -> Result<Option<PathBuf>> {
        let about =
            self.engine.read(&["container", "inspect", "--format={{json .GraphDriver}}", &self.id])?;
        let about: Value = parse_json("the engine's answer", about.as_bytes())?;
        Ok(about["Data"]["UpperDir"].as_str().map(PathBuf::from))
    }

    /// The start of a file in it, as text, if there is such a file.
    pub fn file(&self, path: &str) -> Result<Option<String>> {
        let (mut archive, mut bytes) = (tar::Archive::new(self.download(path, true)?), Vec::new());
        let read = archive.entries()?.next().map(|entry| entry?.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
        match read.transpose().map_err(Failure::from) {
            Err(failure) if self.lacks(&failure, path) => Ok(None),
            read => Ok(read?.map(|_| String::from_utf8_lossy(&bytes).into_owned())),
        }
    }

    pub fn exec(&self, arguments: &[impl AsRef<str>]) -> Command {
        self.engine.command(["exec", &self.id].into_iter().chain(arguments.iter().map(AsRef::as_ref)))
    }

    /// An image of it, until the guard is dropped.
    pub fn commit(&self) -> Result<(EngineImage, Undo)> {
        let (tag, remove) = self.engine.temporary_name();
        self.engine.read(&["commit", &self.id, &tag])?;
        Ok((self.engine.image(&tag)?, remove))
    }

    /// All its files, as a tar.
    pub fn export(&self) -> Result<Stream> {
        self.engine.command(["export", &self.id]).stream(Code::Engine)
    }

    /// Leaves the container in the engine, for the user to get their work out of.
    pub fn abandon(&self) {
        forget(&self.id_file);
    }

    /// Leaves it to whichever call finds its lease abandoned.
    pub fn leave(self) {
        self._remove.cancel();
    }

    /// A file or a folder in it, as a tar. Reading fails with words that [`Self::lacks`] knows if there is none.
    pub fn download(&self, path: &str, follows_link: bool) -> Result<Stream> {
        // Podman always follows links, and has no flag for it.
        let follow = (follows_link && !self.engine.is_podman()).then_some("--follow-link");
        self.engine
            .command(["cp"].into_iter().chain(follow).chain([&format!("{}:{path}", self.id)[..], "-"]))
            .stream(Code::Engine)
    }

    /// Whether a download failed because nothing is at `path`. Docker says the same when it can read nothing at all.
    pub fn lacks(&self, failure: &Failure, path: &str) -> bool {
        let words = failure.to_string().to_lowercase();
        let is_readable = || {
            self.download("/etc/hostname", false)
                .is_ok_and(|mut tar| std::io::copy(&mut tar, &mut std::io::sink()).is_ok())
        };
        words.contains(path)
            && ["could not find", "no such", "not be found"].iter().any(|phrase| words.contains(phrase))
            && (self.engine.is_podman() || is_readable())
    }

    fn ids_of(&self, user: &str) -> Result<(u64, u64)> {
        let (name, group) = user.split_once(':').unwrap_or((user, ""));
        if matches!(name, "" | "root") {
            return Ok((0, 0));
        }
        // A number needs no account.
        let archive = self.file("/etc/passwd")?.unwrap_or_default();
        let mut accounts = archive.lines().map(|line| line.split(':').collect::<Vec<_>>());
        let listed = accounts.find_map(|fields| match fields[..] {
            [login, _, uid, gid, ..] if [login, uid].contains(&name) => {
                uid.parse().ok().zip(gid.parse().ok())
            }
            _ => None,
        });
        let (uid, gid) = listed.unwrap_or((name.parse().unwrap_or(0), 0));
        Ok((uid, group.parse().unwrap_or(gid)))
    }
}

/// The id in a `--cidfile`, once the engine's client has written it.
pub fn noted_id(id_file: &Path) -> Option<String> {
    std::fs::read_to_string(id_file).ok().map(|id| id.trim().to_owned()).filter(|id| !id.is_empty())
}

pub(super) fn says_gone(complaint: &str) -> bool {
    complaint.to_lowercase().contains("no such container")
}

pub(super) fn forget(id_file: &Path) {
    let _ = std::fs::remove_file(id_file);
}

/// One file, link or folder of a workspace. Sockets and devices stay behind.
fn append(
    archive: &mut tar::Builder<impl Write>,
    source: &Path,
    path: &str,
    (uid, gid): (u64, u64),
) -> io::Result<()> {
    let (name, metadata) =
        (Path::new("workspace").join(files::os_path(path)), fs_err::symlink_metadata(source)?);
    let mut header = tar::Header::new_gnu();
    header.set_metadata(&metadata);
    header.set_uid(uid);
    header.set_gid(gid);
    match metadata.file_type() {
        kind if kind.is_symlink() => archive.append_link(&mut header, name, fs_err::read_link(source)?),
        kind if kind.is_file() => {
            archive.append_data(&mut header, name, fs_err::File::open(source)?.take(metadata.len()))
        }
        kind if kind.is_dir() => archive.append_data(&mut header, name, io::empty()),
        _ => Ok(()),
    }
}

/// While this file is there, the container holds work, and nothing removes it.
pub(super) fn unsaved_mark(id_file: &Path) -> PathBuf {
    id_file.with_extension("unsaved")
}
