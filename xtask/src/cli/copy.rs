use serde_json::json;

use super::outcome::Outcome;
use crate::image::push::copy;
use crate::image::{Context, parse_reference};
use crate::project::lookup::ImageOptions;
use crate::support::diagnostic::{Result, usage};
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
        if target.tag.is_none() && target.digest.is_none() {
            return Err(usage(
                format!("{target} has no tag"),
                "name one, such as :1.0.0; it will never move",
            ));
        } else if self.image.starts_with("docker://") && self.options.platform.is_some() {
            return Err(usage(
                "`docker://` copies every platform",
                "leave out `--platform`, or name that platform's digest",
            ));
        }
        let (digest, bytes) =
            copy(context, &self.image, &target, || context.image(&self.image, &self.options))?;
        let text = format!("{target} is {digest}; {} pushed\n", size(bytes));
        Ok(Outcome::new(&json!({ "target": target, "digest": digest, "pushedBytes": bytes }), text))
    }
}
