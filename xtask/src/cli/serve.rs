use std::net::SocketAddr;
use std::path::PathBuf;

use sandcast_core::cli::Outcome;
use sandcast_core::manifest::validate::made_of;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use super::flags::SiteFlags;
use super::flags::{self, ConditionFlags};
use crate::serve::{self, Options};

/// Let programs drive sandboxes, by E2B's protocol. Each class is a template
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast serve --pool 2 --allow git.example.com")]
pub struct Serve {
    /// Where it listens. Off loopback it needs TLS, or --behind-proxy
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:3000")]
    listen: SocketAddr,
    /// A file with `OWNER KEY` on each line. With none, one key is made and printed
    #[arg(long, value_name = "FILE")]
    keys: Option<PathBuf>,
    /// One more template, or the one that is called `base`
    #[arg(long, value_name = "NAME=CLASS|IMAGE", value_parser = template)]
    template: Vec<(String, String)>,
    /// Serve this installation's classes instead of building the project's
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Build the classes on this base
    #[arg(long, value_name = "IMAGE|bootstrap", conflicts_with = "profile")]
    base: Option<String>,
    /// How many containers of each template to keep started
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=100))]
    pool: u16,
    /// How many sandboxes may have a container at once, on all servers of the store
    #[arg(long, value_name = "N", default_value_t = 256)]
    max_sandboxes: usize,
    /// Let clients build templates. A build runs outside the allowed hosts
    #[arg(long)]
    builds: bool,
    /// A registry's image that those builds may start from, besides those of --template. `*` stands for any text
    #[arg(long, value_name = "IMAGE", requires = "builds")]
    build_from: Vec<String>,
    /// Answer for api.DOMAIN and PORT-ID.DOMAIN, as the SDK's E2B_DOMAIN needs
    #[arg(long, value_name = "DOMAIN[:PORT]", value_parser = |text: &str| sandcast_core::project::settings::run::deny(&text.to_lowercase()))]
    domain: Option<String>,
    /// The server's certificates, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Their key, as PEM
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// A proxy in front ends TLS, so plain HTTP is fine off loopback
    #[arg(long)]
    behind_proxy: bool,
    #[command(flatten)]
    conditions: ConditionFlags,
    #[command(flatten)]
    site: SiteFlags,
}

impl Serve {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        self.site.choose(context);
        let options = Options {
            listen: self.listen,
            keys: self.keys.clone(),
            templates: self.template.clone(),
            profile: self.profile.clone(),
            base: self.base.clone(),
            pool: self.pool.into(),
            max_sandboxes: self.max_sandboxes,
            builds: if self.builds { Some(self.build_from.clone()) } else { None },
            domain: self.domain.clone(),
            tls: self.tls_cert.clone().zip(self.tls_key.clone()),
            is_behind_proxy: self.behind_proxy,
            conditions: self.conditions.conditions(),
        };
        serve::serve(context, options, flags::variables())?;
        Ok(Outcome::document(String::new()))
    }
}

fn template(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, source)) if made_of(name, "_.-") && !source.is_empty() => {
            Ok((name.to_owned(), source.to_owned()))
        }
        _ => Err("write NAME=CLASS or NAME=IMAGE, with a name of letters, digits and `-`"),
    }
}
