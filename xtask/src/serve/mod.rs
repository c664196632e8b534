//! `serve`: E2B's protocol, as a thin layer on the service.
//!
//! A request passes the [`gate`], and goes either to the [`control`] plane, which works on the store, or to one
//! sandbox's guest through [`envd`]. The server holds nothing that is not also in the store or in a guest, so it can be
//! killed, and any number of servers can share a store.

mod classes;
mod control;
mod envd;
mod error;
mod gate;
mod keys;
mod limits;
mod listen;
mod metrics;
mod reached;
mod templates;
mod upkeep;
mod workers;

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use classes::Classes;
use keys::Keys;
use metrics::Metrics;
use reached::Reachable;
use sandcast_core::host::terminal;
use sandcast_core::support::{Result, problem, quote, usage};
use sandcast_images::image::Context;
use upkeep::Pools;
use workers::Lanes;

use crate::backend;
use crate::run::sandbox::Sandboxes;
use crate::sandbox::{Conditions, Variables};
use crate::service::named::{Keeper, Unsealed};
use crate::service::{self, Service};

/// What `sandcast serve` was asked to do.
pub struct Options {
    pub listen: SocketAddr,
    pub keys: Option<PathBuf>,
    /// Each name with its class or image.
    pub templates: Vec<(String, String)>,
    pub profile: Option<PathBuf>,
    pub base: Option<String>,
    pub pool: usize,
    pub max_sandboxes: usize,
    /// Set if clients may build templates: patterns of the images that they may start from.
    pub builds: Option<Vec<String>>,
    pub domain: Option<String>,
    /// The files with the certificates and their key.
    pub tls: Option<(PathBuf, PathBuf)>,
    pub is_behind_proxy: bool,
    pub conditions: Conditions,
}

/// All that the requests share. It lives as long as the program.
struct Server {
    context: &'static Context,
    options: Options,
    variables: Variables,
    keys: Arc<Keys>,
    keeper: Arc<Keeper>,
    classes: Classes,
    pools: Pools,
    lanes: Lanes,
    reachable: Reachable,
    rates: limits::Rates,
    metrics: Metrics,
    is_draining: AtomicBool,
    is_store_up: AtomicBool,
}

/// Serves until a signal comes, and then finishes the requests at hand. The sandboxes stay.
pub fn serve(context: &Context, options: Options, variables: Variables) -> Result<()> {
    if !options.listen.ip().is_loopback() && options.tls.is_none() && !options.is_behind_proxy {
        let hint = "give `--tls-cert` and `--tls-key`, or `--behind-proxy` if a proxy in front ends TLS";
        return Err(usage(format!("on {} the keys would travel unencrypted", options.listen), hint));
    }
    backend::use_all_cores();
    service::raise_file_limit();
    let context: &'static Context = Box::leak(Box::new(context.for_another_thread()));
    let tls = options
        .tls
        .as_ref()
        .map(|(chain, key)| listen::tls(&context.cwd.join(chain), &context.cwd.join(key)))
        .transpose()?;
    let service = Service::open(context)?;
    let (keys, made_key) = Keys::load(context, &service.store, options.keys.as_deref(), &variables)?;
    let listener = TcpListener::bind(options.listen).map_err(|error| {
        problem!(Io, "cannot listen on {}", options.listen)
            .because(error)
            .hint("choose another `--listen`")
            .outside()
    })?;
    let classes = Classes::load(context, &service, &options, &variables)?;
    drop(service);
    // From here on a cluster is reached as a server reaches it.
    service::sites::leave_clusters();

    let keys = Arc::new(keys);
    let opener = keys.clone();
    let unseal = Box::new(move |named: &_| {
        let private = opener.open(named)?;
        Ok(Unsealed { rules: private.rules, masked: reached::maskable(private.env).collect() })
    });
    let server: &'static Server = Box::leak(Box::new(Server {
        context,
        keeper: Keeper::of_server(&context.home, options.max_sandboxes, unseal)?,
        options,
        variables,
        keys,
        classes,
        pools: Pools::default(),
        lanes: Lanes::default(),
        reachable: Reachable::default(),
        rates: limits::Rates::default(),
        metrics: Metrics::default(),
        is_draining: AtomicBool::new(false),
        is_store_up: AtomicBool::new(true),
    }));
    server.lanes.start(server);
    upkeep::start(server)?;
    terminal::result(&server.exports(listener.local_addr()?, made_key))?;
    terminal::progress(
        "Serving",
        format!("{} on {}", server.classes.names().join(", "), listener.local_addr()?),
    );
    listen::serve(server, listener, tls)?;
    upkeep::finish(server)
}

impl Server {
    /// A new connection to the store, for one thread.
    fn open(&self) -> Result<Sandboxes<'static>> {
        let mut service = Service::new(self.context)?;
        service.keeper = Some(self.keeper.clone());
        Ok(Sandboxes { context: self.context, service, variables: self.variables.clone(), owner: None })
    }

    fn scheme(&self) -> &'static str {
        if self.options.tls.is_some() || self.options.is_behind_proxy { "https" } else { "http" }
    }

    /// The lines of shell that send E2B's SDK here.
    fn exports(&self, address: SocketAddr, made_key: Option<String>) -> String {
        let url = format!("{}://{address}", if self.options.tls.is_some() { "https" } else { "http" });
        // With no domain at all, the SDK would name a sandbox's ports under E2B's own.
        let domain = self.options.domain.clone().unwrap_or(format!("localhost:{}", address.port()));
        let mut variables = vec![("E2B_DOMAIN", domain)];
        // The SDK reaches a domain only by https.
        if self.options.domain.is_none() || self.scheme() == "http" {
            variables.extend([("E2B_API_URL", url.clone()), ("E2B_SANDBOX_URL", url.clone())]);
        }
        // The SDK would otherwise take its calls on volumes, and the key, to E2B's own host.
        variables.push(("E2B_VOLUME_API_URL", url));
        variables.extend(made_key.map(|key| ("E2B_API_KEY", key)));
        variables.iter().map(|(name, value)| format!("export {name}={}\n", quote::shell(value))).collect()
    }
}
