use sandcast_core::cli::Outcome;
use sandcast_core::support::{Result, size, usage};
use sandcast_images::deployment::ImageOptions;
use sandcast_images::image::push::copy;
use sandcast_images::image::{Context, parse_reference};
use serde_json::json;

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
            let hint = "name one, such as :1.0.0; it will never move";
            return Err(usage(format!("{target} has no tag"), hint));
        } else if self.image.starts_with("docker://") && self.options.platform.is_some() {
            let hint = "leave out `--platform`, or name that platform's digest";
            return Err(usage("`docker://` copies every platform", hint));
        }
        let (digest, bytes) =
            copy(context, &self.image, &target, || context.image(&self.image, &self.options))?;
        let text = format!("{target} is {digest}; {} pushed\n", size(bytes));
        Ok(Outcome::new(&json!({ "target": target, "digest": digest, "pushedBytes": bytes }), text))
    }
}
