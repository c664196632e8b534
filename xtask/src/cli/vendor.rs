use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::json;
use sha2::{Digest, Sha512};

use super::outcome::Outcome;
use crate::build::closure::{self, VENDOR_FOLDER};
use crate::build::{self, BuildOptions};
use crate::dockerfile::render::lock_files;
use crate::engine::Engine;
use crate::host::files;
use crate::manifest::lock::npm_file;
use crate::manifest::locked::Mode;
use crate::oci::sha256_hex;
use crate::project::context::Context;
use crate::project::resolve;
use crate::support::diagnostic::{Code, Diagnostic, Exit, Result};
use crate::support::units::count;

/// Save every file that a locked class downloads, so that `--offline` can build it
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast vendor workstation && sandcast check-image workstation --offline")]
pub struct Vendor {
    /// By default, every class that has a lock
    #[arg(value_name = "CLASS")]
    classes: Vec<String>,
    #[command(flatten)]
    build: BuildOptions,
}

impl Vendor {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let (project, engine) = (context.project()?, Engine::new());
        let folder = project.root.join(VENDOR_FOLDER);
        let mut total = 0;
        let mut classes = project.classes(&self.classes)?;
        classes.retain(|class| class.lock.is_some() || !self.classes.is_empty());
        for class in &classes {
            closure::current(class)?;
            let platform = build::base_image(context, &engine, class, &self.build)?.1.config.platform;
            let wanted = lock_files::vendored(
                &class.manifest,
                closure::closure(class, &platform)?,
                &platform.architecture,
            );
            let missing = || wanted.iter().filter(|(stored, _)| !folder.join(stored).exists());
            // A file is stored under the sum that it really has, and only if the lock has that sum.
            let store = |bytes: Vec<u8>| {
                let integrity = json!({ "integrity": format!("sha512-{}", BASE64_STANDARD.encode(Sha512::digest(&bytes))) });
                let names = [sha256_hex(&bytes), npm_file(&integrity)];
                missing()
                    .filter(|(stored, _)| names.contains(stored))
                    .try_for_each(|(stored, _)| files::write(&folder.join(stored), &bytes))
            };
            for (url, _) in class
                .manifest
                .downloads(&platform.architecture)
                .iter()
                .filter(|(_, sum)| !folder.join(sum).exists())
            {
                store(resolve::bytes(url)?)?;
            }
            if missing().next().is_some() {
                let built = build::build_in(
                    context,
                    &project,
                    class,
                    &BuildOptions { fresh: true, ..self.build.clone() },
                    Mode::Vendor,
                )?;

                let kept = closure::kept_by(&built.image)?;
                for file in walkdir::WalkDir::new(&kept.path)
                    .into_iter()
                    .flatten()
                    .filter(|entry| entry.file_type().is_file())
                {
                    store(fs_err::read(file.path())?)?;
                }
            }
            let unmatched = missing().map(|(_, name)| {
                Diagnostic::new(Code::Unresolved, format!("nothing that was downloaded matches {name}"))
                    .hint("the source no longer serves what was locked")
            });
            Exit::Outside.unless_empty(unmatched.collect())?;
            total += wanted.len();
        }
        Ok(Outcome::new(
            &json!({ "folder": VENDOR_FOLDER, "files": total }),
            format!("{VENDOR_FOLDER} holds all {}\n", count(total, "file")),
        )
        .with_notes(Vec::from_iter(classes.is_empty().then(closure::none_is_locked))))
    }
}
