//! The proxy's three ways in, and what they share: deciding on a target, and connecting to it.

use std::io;
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use sandcast_core::host::address::{Pattern, Target};

use super::Wire;
use super::authority::Authority;
use super::forward::{Session, Version};
use super::ledger::{Ledger, Metered, OnEvent};
use super::outbound::{self, Route};
use crate::sandbox::Secret;
use crate::sandbox::policy::{self, Policy, Refusal};
use crate::sandbox::record::Connections;
use crate::sandbox::served::HeaderRule;

/// The proxy of one sandbox. It decides on each connection, and puts hidden keys into requests.
pub struct Proxy {
    policy: RwLock<Arc<Policy>>,
    /// The name of the sandbox, if it has one, for the hint in a refusal.
    pub(super) sandbox: Option<String>,
    /// Only the secrets that are bound to a host.
    pub(super) secrets: Vec<Secret>,
    rules: RwLock<Arc<Vec<HeaderRule>>>,
    /// Signs for the hosts of those secrets and rules.
    pub(super) authority: OnceLock<Authority>,
    pub(super) ledger: Ledger,
}

/// Why a client did not get through.
pub(super) enum Fault {
    Refused(Target, Refusal),
    Failed(io::Error),
    Malformed,
}

impl Proxy {
    /// Makes a proxy for this policy. It needs an authority if a secret is bound to a host.
    pub fn new(policy: Policy, secrets: &[Secret], authority: Option<Authority>) -> Self {
        Self {
            policy: RwLock::new(Arc::new(policy)),
            sandbox: None,
            secrets: secrets.iter().filter(|secret| secret.host.is_some()).cloned().collect(),
            rules: RwLock::default(),
            authority: authority.map_or_else(OnceLock::new, OnceLock::from),
            ledger: Ledger::new(secrets),
        }
    }

    /// Sends the proxy's events there from now on.
    pub fn report_to(&self, on_event: OnEvent) {
        let _ = self.ledger.on_event.set(on_event);
    }

    /// Names the proxy's sandbox, so that a refusal can say how to allow the host.
    pub fn of_sandbox(self, name: &str) -> Self {
        Self { sandbox: Some(name.to_owned()), ..self }
    }

    /// Replaces the policy. An open connection that the new one refuses carries no more.
    pub fn set_policy(&self, policy: Policy) {
        let policy = Arc::new(policy);
        *self.policy.write().unwrap_or_else(PoisonError::into_inner) = policy.clone();
        self.ledger.cut(|target| policy.admit(target).is_err());
    }

    /// Gives the proxy an authority, unless it has one.
    pub fn set_authority(&self, authority: Authority) {
        let _ = self.authority.set(authority);
    }

    /// Replaces the header rules, which need an authority. A tunnel that is open already stays as it is.
    pub fn set_rules(&self, rules: Vec<HeaderRule>) {
        *self.rules.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(rules);
    }

    /// The headers that the rules set for a target. Unencrypted, they go only to a port that is not the web's, or to loopback.
    pub(super) fn headers_for(&self, target: &Target, is_encrypted: bool) -> Vec<(String, String)> {
        let rules = self.rules.read().unwrap_or_else(PoisonError::into_inner).clone();
        let applies = |rule: &&HeaderRule| {
            Pattern::parse(&rule.host).is_ok_and(|host| {
                let is_its_port = host.port.is_none_or(|port| port == target.port);
                let is_safe =
                    is_encrypted || !target.is_web() || self.policy().may_go_in_clear(&host, target);
                host.names(&target.host) && is_its_port && is_safe
            })
        };
        rules.iter().filter(applies).flat_map(|rule| rule.headers.clone()).collect()
    }

    pub(super) fn policy(&self) -> Arc<Policy> {
        self.policy.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The certificate that the sandbox must trust, in PEM, if it has a bound secret.
    pub fn certificate(&self) -> Option<String> {
        self.authority.get().map(Authority::certificate)
    }

    /// The counts so far, for each host and port.
    pub fn connections(&self) -> Vec<Connections> {
        self.ledger.connections()
    }

    /// Serves a client that speaks to a proxy.
    pub async fn serve(self: Arc<Self>, client: Wire) {
        self.serve_http(client, Version::Http1, Session::default()).await
    }

    /// Serves a client that has connected to what it takes for the host itself.
    pub async fn serve_direct(self: Arc<Self>, host: &str, port: u16, client: Wire) {
        let Some(target) = Target::parse(&format!("{host}:{port}"), port) else { return };
        match self.open_tunnel(&target).await {
            Ok(server) => drop(self.tunnel(target, client, server).await),
            Err(Fault::Refused(target, refusal)) => {
                self.ledger.refused(&target, &refusal, refusal.flag(&target))
            }
            Err(_) => {}
        }
    }

    /// The ports that are allowed on a name that the sandbox looks up. A name with none is recorded as refused.
    pub fn look_up(&self, name: &str) -> Vec<u16> {
        let Some(Target { host, .. }) = Target::parse(name, 0) else { return Vec::new() };
        let policy = self.policy();
        let ports = policy.ports_of(&host);
        if ports.is_empty() {
            let target = Target { host, port: 0 };
            let refusal = if policy.denies(&target) { Refusal::Denied } else { Refusal::NotAllowed };
            self.ledger.refused(&target, &refusal, refusal.flag(&target));
        }
        ports
    }

    /// The secrets that are bound to this target.
    pub(super) fn secrets_for(&self, target: &Target) -> Vec<&Secret> {
        self.secrets
            .iter()
            .filter(|secret| secret.host.as_ref().is_some_and(|host| host.covers(target)))
            .collect()
    }

    pub(super) async fn open_tunnel(&self, target: &Target) -> Result<Wire, Fault> {
        let route = self.route(target, "https").await?;
        Ok(self.metered(target, route.tunnel()).await?)
    }

    /// Decides on a target. A name that is not allowed is never looked up, since a look-up can carry data out.
    pub(super) async fn route(&self, target: &Target, scheme: &str) -> Result<Route, Fault> {
        let refused = |refusal| Fault::Refused(target.clone(), refusal);
        let given = self.policy().admit(target).map_err(refused)?;
        let is_loopback = given.is_some_and(|address| address.is_loopback());
        let proxy = if is_loopback { None } else { outbound::proxy_for(scheme, target)? };
        let addresses = match given {
            Some(address) => vec![address],
            None => {
                // A name that this machine cannot look up may still be known to the caller's proxy.
                let answer = tokio::net::lookup_host((target.host.as_str(), target.port)).await;
                policy::public(answer.into_iter().flatten().map(|found| found.ip()).collect())
                    .map_err(refused)?
            }
        };
        Ok(Route { target: target.clone(), addresses, is_given: given.is_some(), proxy })
    }

    /// Records the attempt, and then makes it.
    pub(super) async fn metered(
        &self,
        target: &Target,
        connect: impl Future<Output = io::Result<Wire>>,
    ) -> io::Result<Wire> {
        let meter = self.ledger.allowed(target);
        // The policy may have changed since it was asked, and before the ledger knew of the connection.
        if self.policy().admit(target).is_err() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        Ok(Box::new(Metered { wire: connect.await?, meter }))
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}
