use serde_json::json;

use super::outcome::Outcome;
use crate::image::artifact::Parcel;
use crate::image::pack::Packer;
use crate::image::push::send;
use crate::image::registry::Repository;
use crate::image::{gzip, parse_reference};
use crate::project::context::{Context, ImageOptions};
use crate::support::diagnostic::{Code, Diagnostic, Result};
use crate::support::units::size;

/// Put any image into a registry, without moving a tag that exists
#[derive(clap::Args)]
#[command(
    after_help = "Example: sandcast copy docker://ghcr.io/acme/acme-sandbox:1.13.0 localhost:5000/sandbox:1.13.0"
)]
pub struct Copy {
    /// With `docker://`, it is copied byte for byte with every platform and attachment
    image: String,
    /// A reference with a tag
    target: String,
    #[command(flatten)]
    options: ImageOptions,
}

impl Copy {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let target = parse_reference(self.target.trim_start_matches("docker://"))?;
        let usage =
            |message: String, hint: &str| Err(Diagnostic::new(Code::Usage, message).hint(hint).invalid());
        if target.tag.is_none() && target.digest.is_none() {
            return usage(format!("{target} has no tag"), "name one, such as :1.0.0; it will never move");
        }
        let parcel = match self.image.strip_prefix("docker://") {
            Some(_) if self.options.platform.is_some() => {
                return usage(
                    "`docker://` copies every platform".into(),
                    "leave out `--platform`, or name that platform's digest",
                );
            }
            Some(source) => Parcel::with_attachments(&Repository::new(&parse_reference(source)?))?,
            None => Packer::new(gzip::DEFAULT_LEVEL)?.pack(&context.image(&self.image, &self.options)?)?,
        };
        let (sent, digest) = (send(&parcel, &Repository::new(&target))?, &parcel.manifest.digest);
        if sent.digest.as_ref() != Some(digest) {
            let problem = Diagnostic::new(
                Code::TagMismatch,
                format!("{target} exists, and names another image than {digest}"),
            );
            return Err(problem.hint("sandcast never moves a tag: choose another").refused());
        }
        let text = format!("{target} is {digest}; {} pushed\n", size(sent.bytes));
        Ok(Outcome::new(&json!({ "target": target, "digest": digest, "pushedBytes": sent.bytes }), text))
    }
}
