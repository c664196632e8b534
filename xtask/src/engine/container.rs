//! A container that is removed, by its id, when it is dropped or a signal ends the program.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::Engine;
use crate::diagnostic::{Code, Result};
use crate::host::files::Scratch;
use crate::host::process::Command;
use crate::host::undo::{self, Undo};
use crate::oci::document::parse_json;

pub struct Container {
    pub id: String,
    engine: Engine,
    remove: Undo,
    _scratch: Option<Scratch>,
}

#[derive(serde::Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct State {
    pub exit_code: i32,
    pub started_at: String,
    pub running: bool,
    /// Why it could not start.
    pub error: String,
}

impl Engine {
    /// `arguments` are those of `docker create`.
    pub fn create(&self, arguments: &[&str]) -> Result<Container> {
        let scratch = Scratch::new()?;
        let mut container = self.create_noting_id(arguments, scratch.path.join("id"))?;
        container._scratch = Some(scratch);
        Ok(container)
    }

    /// The engine writes the id to a file, so that it is known even if a signal comes during `create`.
    pub fn create_noting_id(&self, arguments: &[&str], id_file: PathBuf) -> Result<Container> {
        let (engine, option) = (self.clone(), format!("--cidfile={}", id_file.display()));
        let remove = undo::later(move || {
            if let Ok(id) = std::fs::read_to_string(id_file) {
                engine.remove_container(id.trim());
            }
        });
        let id = self.command([&["create", &option], arguments].concat()).read(Code::Engine)?;
        Ok(Container { id, engine: self.clone(), remove, _scratch: None })
    }

    pub fn remove_container(&self, id: &str) {
        self.command(["rm", "--force", "--volumes", id]).run_quietly();
    }
}

impl Container {
    pub fn attached(&self) -> Command {
        self.engine.command(["start", "--attach", "--interactive", &self.id])
    }

    pub fn state(&self) -> Result<State> {
        parse_json(
            "the engine's answer",
            self.engine.read(&["container", "inspect", "--format={{json .State}}", &self.id])?.as_bytes(),
        )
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

    /// Leaves the container in the engine, for the user to get their work out of.
    pub fn abandon(self) {
        self.remove.cancel();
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
