//! A container that is removed, by its id, when it is dropped or a signal ends the program.

use super::Engine;
use crate::diagnostic::{Code, Result};
use crate::host::files::Scratch;
use crate::host::process::Command;
use crate::host::undo::{self, Undo};

pub struct Container {
    pub id: String,
    _remove: Undo,
    _scratch: Scratch,
}

impl Engine {
    /// `arguments` are those of `docker create`.
    pub fn create(&self, arguments: &[&str]) -> Result<Container> {
        self.create_with(arguments, |create| create)
    }

    pub fn create_with(
        &self,
        arguments: &[&str],
        prepare: impl FnOnce(Command) -> Command,
    ) -> Result<Container> {
        // The id is read from a file, so that it is known even if the signal comes during `create`.
        let scratch = Scratch::new()?;
        let (engine, id_file) = (self.clone(), scratch.path.join("id"));
        let option = format!("--cidfile={}", id_file.display());
        let remove = undo::later(move || {
            if let Ok(id) = std::fs::read_to_string(id_file) {
                engine.remove_container(id.trim());
            }
        });
        let id = prepare(self.command([&["create", &option], arguments].concat())).read(Code::Engine)?;
        Ok(Container { id, _remove: remove, _scratch: scratch })
    }

    pub fn remove_container(&self, id: &str) {
        self.command(["rm", "--force", "--volumes", id]).run_quietly();
    }
}
