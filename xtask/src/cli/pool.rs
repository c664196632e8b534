use std::path::PathBuf;

use serde_json::json;

use super::outcome::Outcome;
use crate::image::Context;
use crate::run::{Store, pool};
use crate::support::{Result, count};

/// Keep containers started, for runs of this image with the same conditions
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast pool sandbox --size 2 --allow git.example.com")]
pub struct Pool {
    #[command(flatten)]
    request: pool::Request,
}

/// What a pooled run leaves behind it: removes the used container, and starts the next
#[derive(clap::Args)]
#[command(hide = true, after_help = "Example: sandcast tend FOLDER")]
pub struct Tend {
    folder: PathBuf,
}

impl Pool {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let ready = self.request.resize(context)?;
        Ok(Outcome::new(&json!({ "ready": ready }), format!("{} ready\n", count(ready, "container"))))
    }
}

impl Tend {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        Store::open(context)?;
        pool::Pool::at(&self.folder).tend(context).map(|_| Outcome::document(String::new()))
    }
}
