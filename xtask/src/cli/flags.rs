//! The flags that several commands of sandboxes share, and the caller's environment.

use std::path::PathBuf;

use sandcast_core::host::site::{BackendKind, Site};
use sandcast_core::oci::is_namespace;
use sandcast_core::project::settings::run;
use sandcast_core::support::Result;
use sandcast_images::image::Context;

use crate::run::Source;
use crate::run::sandbox::Sandboxes;
use crate::sandbox::{Conditions, Variables, policy};

#[derive(clap::Args)]
pub struct SourceFlags {
    /// A word with no `/`, `:` or `@` is a class, which is built first
    #[arg(value_name = "CLASS|IMAGE")]
    image: String,
    /// Run this installation's tag of the class instead of building it
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Build the class on this base
    #[arg(long, value_name = "IMAGE|bootstrap", conflicts_with = "profile")]
    base: Option<String>,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Conditions")]
pub struct ConditionFlags {
    /// Let it reach this host, and nothing else. *.example.com covers subdomains, and * is any public host; with no port, 443 and 80
    #[arg(long, value_name = "HOST[:PORT]", value_parser = run::allow)]
    allow: Vec<String>,
    /// Keep this host closed whatever is allowed, and give no hint to open it
    #[arg(long, value_name = "HOST[:PORT]", value_parser = run::deny)]
    deny: Vec<String>,
    /// A variable of yours, kept out of all that is stored. With @HOST the command has only a placeholder, and that host gets the value
    #[arg(long, value_name = "NAME[@HOST]")]
    secret: Vec<String>,
    /// The address of a name, which may then be a private one
    #[arg(long, value_name = "NAME:ADDRESS", value_parser = |text: &str| policy::parse_address(text).map(|_| text.to_owned()))]
    add_host: Vec<String>,
    /// none, bridge, host, or a network of the engine's [default: none]
    #[arg(long, default_value = "", hide_default_value = true)]
    network: String,
    /// Make a port inside reachable, on loopback unless an address is given
    #[arg(long, value_name = "[ADDRESS:]PORT:PORT", value_parser = |text: &str| policy::parse_publish(text).map(|_| text.to_owned()))]
    publish: Vec<String>,
    /// A variable that is no secret. A NAME alone passes on yours
    #[arg(long, value_name = "NAME[=VALUE]", value_parser = run::variable)]
    env: Vec<String>,
    /// End it after this long, with the exit code 124
    #[arg(long, value_name = "DURATION", value_parser = run::timeout)]
    timeout: Option<String>,
    /// The most processor time, in cores
    #[arg(long, value_name = "N", value_parser = run::cpus)]
    cpus: Option<String>,
    /// The most memory [default: 4g]
    #[arg(long, default_value = "", hide_default_value = true)]
    memory: String,
    /// The most processes at once [default: 1024]
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    pids: u32,
    /// An OCI runtime that the engine knows, such as runsc
    #[arg(long)]
    runtime: Option<String>,
    /// Instead of the image's user
    #[arg(long)]
    user: Option<String>,
    /// Let the image's sudo work. Its root has no more rights than any container's
    #[arg(long)]
    sudo: bool,
    /// Give it every privilege, as Docker in Docker needs
    #[arg(long)]
    privileged: bool,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Where it runs")]
pub struct SiteFlags {
    /// Kubernetes is reached as kubectl reaches it [default: docker]
    #[arg(long, value_enum, env = "SANDCAST_BACKEND", hide_env_values = true)]
    pub backend: Option<BackendKind>,
    /// The cluster's namespace; by default, the context's
    #[arg(long, value_name = "NS", env = "SANDCAST_NAMESPACE", hide_env_values = true)]
    namespace: Option<String>,
    /// Where snapshots, and images that only this machine has, are put, so that any node or machine can start them
    #[arg(long, value_name = "HOST/PATH", env = "SANDCAST_REGISTRY", hide_env_values = true, value_parser = registry)]
    registry: Option<String>,
    /// Go on although the cluster does not enforce network policies
    #[arg(long)]
    unfenced: bool,
}

impl SiteFlags {
    /// Has the command make its sandboxes there.
    pub fn choose(&self, context: &Context) {
        let backend = self.backend.unwrap_or_default();
        let is_cluster = backend == BackendKind::Kubernetes;
        let namespace = if is_cluster { self.namespace.clone() } else { None };
        let is_unfenced = is_cluster && self.unfenced;
        context.site.get_or_init(|| Site {
            backend,
            context: None,
            namespace,
            registry: self.registry.clone(),
            is_unfenced,
        });
    }
}

fn registry(text: &str) -> Result<String, &'static str> {
    let text = text.trim_end_matches('/');
    if is_namespace(text) {
        Ok(text.to_owned())
    } else {
        Err("write a host and a path in lower case, with no `https://`")
    }
}

#[derive(clap::Args)]
pub struct OwnerFlag {
    /// Whose sandbox it is
    #[arg(long, env = "USER", hide_env_values = true, global = true)]
    owner: Option<String>,
}

impl OwnerFlag {
    pub fn sandboxes<'a>(&self, context: &'a Context) -> Result<Sandboxes<'a>> {
        Sandboxes::open(context, variables(), self.owner.clone())
    }
}

/// The sandboxes, for a command that only reads, and so needs no owner.
pub fn sandboxes(context: &Context) -> Result<Sandboxes<'_>> {
    Sandboxes::open(context, variables(), None)
}

impl SourceFlags {
    pub fn source(&self) -> Source {
        Source { profile: self.profile.clone(), base: self.base.clone(), ..Source::named(&self.image) }
    }
}

impl ConditionFlags {
    pub fn conditions(&self) -> Conditions {
        let Self {
            allow,
            deny,
            secret,
            add_host,
            network,
            publish,
            env,
            timeout,
            cpus,
            memory,
            pids,
            runtime,
            user,
            sudo,
            privileged,
        } = self.clone();
        Conditions {
            allow,
            deny,
            secret,
            add_host,
            network,
            publish,
            env,
            timeout,
            cpus,
            memory,
            pids,
            runtime,
            user,
            sudo,
            privileged,
            services: Vec::new(),
        }
    }
}

/// The environment's variables that are text.
pub fn variables() -> Variables {
    let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    std::env::vars_os().filter_map(as_text).collect()
}
