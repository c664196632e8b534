//! The templates that a server's clients have built or saved.

use sandcast_core::oci::Digest;
use sandcast_core::support::{Result, json};

use super::{NONE, Store};
use crate::sandbox::template::Template;

impl Store {
    /// Adds a template, or replaces it.
    pub fn put_template(&self, template: &Template) -> Result<()> {
        let statement =
            "INSERT INTO templates VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET entry = excluded.entry";
        self.change(statement, [&template.id, &template.owner, &json::compact(template)])
    }

    pub fn remove_template(&self, id: &str) -> Result<()> {
        self.change("DELETE FROM templates WHERE id = ?", [id])
    }

    /// One owner's template with this id, if there is one.
    pub fn template(&self, owner: &str, id: &str) -> Result<Option<Template>> {
        self.find("SELECT entry FROM templates WHERE id = ? AND owner = ?", [id, owner])
    }

    /// All templates of one owner.
    pub fn templates(&self, owner: &str) -> Result<Vec<Template>> {
        self.all("SELECT entry FROM templates WHERE owner = ? ORDER BY id", [owner])
    }

    /// The images and snapshots that anybody's templates need.
    pub fn needed_by_templates(&self) -> Result<Vec<Digest>> {
        let all: Vec<Template> = self.all("SELECT entry FROM templates", NONE)?;
        let made = all.into_iter().flat_map(|template| template.builds).filter_map(|build| build.made);
        Ok(made.flat_map(|made| made.record.image_id.into_iter().chain([made.files])).collect())
    }
}
