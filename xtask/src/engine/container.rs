//! A container that is removed, by its id, when it is dropped or a signal ends the program.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::{Engine, EngineImage, Lease};
use crate::host::files::Scratch;
use crate::host::process::Command;
use crate::host::undo::{self, Undo};
use crate::support::diagnostic::{Code, Result};

pub struct Container {
    pub id: String,
    pub(super) engine: Engine,
    id_file: PathBuf,
    _remove: Undo,
    _end_lease: Option<Undo>,
}

impl Engine {
    /// A container that no record knows of. `arguments` are those of `docker create`.
    pub fn create(&self, arguments: &[&str]) -> Result<Container> {
        self.reclaim_unrecorded()?;
        let lease = Lease::take(None)?;
        let (id_file, end_lease) = (lease.id_file(), undo::later(move || lease.end()));
        Ok(Container { _end_lease: Some(end_lease), ..self.create_noting_id(arguments, id_file)? })
    }

    /// The engine writes the id to a file, so that it is known even if a signal comes during `create`.
    pub fn create_noting_id(&self, arguments: &[&str], id_file: PathBuf) -> Result<Container> {
        let (_remove, option) =
            (self.remove_noted_later(id_file.clone()), format!("--cidfile={}", id_file.display()));
        let id = self.command([&["create", &option], arguments].concat()).read_undisturbed(Code::Engine)?;
        Ok(Container { id, engine: self.clone(), id_file, _remove, _end_lease: None })
    }

    pub(super) fn remove_noted_later(&self, id_file: PathBuf) -> Undo {
        let engine = self.clone();
        undo::later(move || engine.remove_noted(&id_file))
    }

    /// The file goes with the container, and stays if the engine has stopped.
    pub(super) fn remove_noted(&self, id_file: &Path) {
        let output =
            noted_id(id_file).and_then(|id| self.command(["rm", "--force", "--volumes", &id]).run_quietly());
        if output.is_some_and(|output| output.succeeded || says_gone(&output.stderr)) {
            forget(id_file);
        }
    }
}

impl Container {
    pub fn attached(&self) -> Command {
        self.engine.command(["start", "--attach", "--interactive", &self.id])
    }

    /// Copies these paths of `folder` to `/workspace`, as `user`'s own.
    pub fn bring(&self, folder: &Path, paths: &[PathBuf], user: &str) -> Result<()> {
        let (scratch, (uid, gid)) = (Scratch::new()?, self.ids_of(user));
        let path = scratch.path.join("workspace.tar");
        let mut archive = tar::Builder::new(std::io::BufWriter::new(fs_err::File::create(&path)?));
        for inside in std::iter::once(&PathBuf::new()).chain(paths) {
            let (source, name) = (folder.join(inside), Path::new("workspace").join(inside));
            let (metadata, mut header) = (fs_err::symlink_metadata(&source)?, tar::Header::new_gnu());
            header.set_metadata(&metadata);
            header.set_uid(uid);
            header.set_gid(gid);
            match metadata.file_type() {
                kind if kind.is_symlink() => {
                    archive.append_link(&mut header, name, fs_err::read_link(source)?)?
                }
                kind if kind.is_file() => archive.append_data(
                    &mut header,
                    name,
                    fs_err::File::open(source)?.take(metadata.len()),
                )?,
                kind if kind.is_dir() => archive.append_data(&mut header, name, std::io::empty())?,
                _ => {}
            }
        }
        std::io::Write::flush(&mut archive.into_inner()?)?;
        self.engine
            .command(["cp", "-", &format!("{}:/", self.id)])
            .with(|copy| copy.stdin_path(path))
            .read(Code::Engine)
            .map(drop)
    }

    /// An image of it with these Dockerfile instructions applied, until the guard is dropped.
    pub fn commit(&self, changes: &[String]) -> Result<(EngineImage, Undo)> {
        let (tag, remove) = self.engine.passing_name();
        let changes = changes.iter().flat_map(|change| ["--change", change]);
        self.engine
            .read(&["commit"].into_iter().chain(changes).chain([&*self.id, &tag]).collect::<Vec<_>>())?;
        Ok((self.engine.image(&tag)?, remove))
    }

    /// Leaves the container in the engine, for the user to get their work out of.
    pub fn abandon(self) {
        forget(&self.id_file);
    }

    fn ids_of(&self, user: &str) -> (u64, u64) {
        let (name, group) = user.split_once(':').unwrap_or((user, ""));
        if matches!(name, "" | "root") {
            return (0, 0);
        }
        let archive = self.engine.read(&["cp", &format!("{}:/etc/passwd", self.id), "-"]).unwrap_or_default();
        let mut accounts = archive.split(['\n', '\0']).map(|line| line.split(':').collect::<Vec<_>>());
        let listed = accounts.find_map(|fields| match fields[..] {
            [login, _, uid, gid, ..] if [login, uid].contains(&name) => {
                uid.parse().ok().zip(gid.parse().ok())
            }
            _ => None,
        });
        let (uid, gid) = listed.unwrap_or((name.parse().unwrap_or(0), 0));
        (uid, group.parse().unwrap_or(gid))
    }
}

/// The id in a `--cidfile`, once the engine's client has written it.
pub(super) fn noted_id(id_file: &Path) -> Option<String> {
    std::fs::read_to_string(id_file).ok().map(|id| id.trim().to_owned()).filter(|id| !id.is_empty())
}

pub(super) fn says_gone(complaint: &str) -> bool {
    complaint.to_lowercase().contains("no such container")
}

pub(super) fn forget(id_file: &Path) {
    let _ = std::fs::remove_file(id_file);
}
