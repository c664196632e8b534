//! What a request makes of its template's conditions. It may narrow them, and never widen them. All of this is pure.

use http::{HeaderName, HeaderValue, StatusCode};
use sandcast_core::host::address::{Pattern, Target};

use super::wire::{self, Network};
use crate::sandbox::conditions::NO_NETWORK;
use crate::sandbox::policy::Policy;
use crate::sandbox::served::{HeaderRule, Wishes};
use crate::sandbox::spec::Access;
use crate::sandbox::{Conditions, Spec, Variables};
use crate::serve::error::{Answer, Error};

/// How E2B writes every address.
const EVERYWHERE: [&str; 3] = ["0.0.0.0/0", "::/0", "*"];
const MAX_HOSTS: usize = 1000;
/// The headers that say where a request goes and where it ends, which no rule may set.
const FRAMING: [&str; 8] =
    ["connection", "content-length", "host", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"];

impl Network {
    pub fn wishes(&self) -> Answer<Wishes> {
        if self.egress_proxy.is_some() || self.dns_servers.as_ref().is_some_and(|servers| !servers.is_empty())
        {
            return Err(Error::left_out(
                "a proxy or name servers of the client's choice, which would be a way round the allowed hosts",
            ));
        }
        let wishes = Wishes {
            has_internet: self.has_internet,
            allow: self.allow_out.clone(),
            deny: self.deny_out.clone().unwrap_or_default(),
        };
        if wishes.allow.iter().flatten().chain(&wishes.deny).count() > MAX_HOSTS {
            return Err(Error::invalid(format!("a sandbox's network has at most {MAX_HOSTS} hosts")));
        }
        Ok(wishes)
    }

    /// A message never repeats a header's value.
    pub fn header_rules(&self, conditions: &Conditions) -> Answer<Vec<HeaderRule>> {
        let mut rules = Vec::new();
        let hosts = self.rules.iter().flatten().count();
        if hosts > MAX_HOSTS {
            return Err(Error::invalid(format!("a sandbox has rules for at most {MAX_HOSTS} hosts")));
        } else if hosts > 0 {
            policy_of(conditions)?;
        }
        for (host, own) in self.rules.iter().flatten() {
            Pattern::parse(host)
                .map_err(|hint| Error::invalid(format!("a rule's host {host:?} is none: {hint}")))?;
            for headers in own.iter().filter_map(|rule| rule.transform.as_ref()?.headers.clone()) {
                for (name, value) in &headers {
                    if value.contains("${e2b.") {
                        return Err(Error::left_out("the secrets API"));
                    }
                    let is_free =
                        HeaderName::try_from(name).is_ok_and(|name| !FRAMING.contains(&name.as_str()));
                    if !is_free || HeaderValue::try_from(value).is_err() {
                        return Err(Error::invalid(format!(
                            "a rule for {host} cannot set the header {name:?} to that value"
                        )));
                    }
                }
                rules.push(HeaderRule { host: host.clone(), headers });
            }
        }
        Ok(rules)
    }
}

/// The template's conditions with only the hosts that are wished for.
pub fn narrowed(ceiling: &Conditions, wishes: &Wishes) -> Answer<Conditions> {
    let is_everywhere = |text: &String| EVERYWHERE.contains(&text.as_str());
    let is_closed = wishes.has_internet == Some(false) || wishes.deny.iter().any(is_everywhere);
    let only: Option<&[String]> = match &wishes.allow {
        Some(hosts) if hosts.iter().any(is_everywhere) => None,
        Some(hosts) if !hosts.is_empty() => Some(hosts),
        _ if is_closed => Some(&[]),
        _ => None,
    };
    let mut conditions = ceiling.clone();
    if only == Some(&[]) && !ceiling.privileged {
        conditions.network = NO_NETWORK.into();
    }
    let denied: Vec<&String> = wishes.deny.iter().filter(|text| !is_everywhere(text)).collect();
    if only.is_none() && denied.is_empty() {
        return Ok(conditions);
    }
    let policy = policy_of(&conditions)?;
    if let Some(hosts) = only {
        conditions.allow =
            hosts.iter().map(|host| within(&policy, host)).collect::<Answer<Vec<_>>>()?.concat();
        deny_hosts_of_secrets(&mut conditions);
    }
    for text in denied {
        let host = one_host(text)?;
        // As at E2B, what is allowed by name wins.
        if !only
            .unwrap_or_default()
            .iter()
            .any(|allowed| one_host(allowed).is_ok_and(|allowed| allowed == host))
        {
            conditions.deny.push(host.to_owned());
        }
    }
    Ok(conditions)
}

/// The conditions with fewer cores or less memory.
pub fn resized(ceiling: &Conditions, cpus: Option<u32>, memory_mb: Option<u64>) -> Answer<Conditions> {
    let mut conditions = ceiling.clone();
    let most_cpus: Option<f64> = ceiling.cpus.as_ref().and_then(|text| text.parse().ok());
    if let Some(count) = cpus {
        if count == 0 || most_cpus.is_some_and(|most| f64::from(count) > most.ceil()) {
            return Err(too_wide(format!("{count} cores")));
        }
        let usable = most_cpus.unwrap_or(wire::cpu_count(ceiling).into());
        conditions.cpus = Some(usable.min(count.into()).to_string());
    }
    if let Some(size) = memory_mb {
        if !(6..=wire::memory_mb(ceiling)).contains(&size) {
            return Err(too_wide(format!("{size} MB of memory")));
        }
        conditions.memory = format!("{size}m");
    }
    Ok(conditions)
}

/// The entries of `allow` that open a host on those ports on which the policy has it open.
fn within(policy: &Policy, text: &str) -> Answer<Vec<String>> {
    let written = one_host(text)?;
    // A wildcard is covered if a name is that nobody would list.
    let example = written.replacen("*.", "any-name-at-all.", 1);
    let Target { host, port } = Target::parse(&example, 0).ok_or_else(|| too_wide(text))?;
    let mut ports = if port == 0 { policy.ports_of(&host) } else { vec![port] };
    let is_named = |pattern: &Pattern| !pattern.is_any() && pattern.names(&host);
    let is_local = Pattern::parse(written).is_ok_and(|pattern| pattern.loopback_host().is_some());
    ports.retain(|port| {
        let target = Target { host: host.clone(), port: *port };
        // Naming loopback opens this machine's own port, which `*` never does.
        let is_open =
            !is_local || policy.allowed.iter().any(|pattern| is_named(pattern) && pattern.covers(&target));
        is_open && policy.admit(&target).is_ok()
    });
    ports.sort();
    ports.dedup();
    match ports[..] {
        [] => Err(too_wide(text)),
        _ if port != 0 => Ok(vec![written.to_owned()]),
        [80, 443] => Ok(vec![written.to_owned()]),
        _ => Ok(ports.iter().map(|port| format!("{written}:{port}")).collect()),
    }
}

/// Closes each secret's host that is no longer allowed. A secret's host is allowed by the secret itself, so it is
/// closed by denying it.
fn deny_hosts_of_secrets(conditions: &mut Conditions) {
    let allowed: Vec<Pattern> =
        conditions.allow.iter().filter_map(|text| Pattern::parse(text).ok()).collect();
    let hosts: Vec<String> =
        conditions.bound_secrets().filter_map(|secret| Some(secret.split_once('@')?.1.to_owned())).collect();
    for host in hosts {
        let target = Target::parse(&host.replacen("*.", "any-name-at-all.", 1), 443);
        if !target.is_some_and(|target| allowed.iter().any(|pattern| pattern.covers(&target))) {
            conditions.deny.push(host);
        }
    }
}

fn one_host(text: &str) -> Answer<&str> {
    let host = text.strip_suffix("/32").unwrap_or(text);
    Pattern::parse(host).map(|_| host).map_err(|_| {
        Error::invalid(format!(
            "{text:?} is no host, address or *.DOMAIN; sandcast takes no range but 0.0.0.0/0"
        ))
    })
}

fn policy_of(conditions: &Conditions) -> Answer<Policy> {
    match Spec::named("", conditions.clone(), &Variables::new())?.access {
        Access::Proxied { policy, .. } => Ok(policy),
        Access::Direct { .. } => Err(Error::invalid(
            "this template has a network of the engine's, and so no proxy for hosts or rules",
        )),
    }
}

fn too_wide(what: impl std::fmt::Display) -> Error {
    Error::new(
        StatusCode::FORBIDDEN,
        format!("the template does not allow {what}, and a request can only narrow its conditions"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    /// The allowed and the denied hosts that a wish comes to.
    fn narrow(template: &str, allow: &str, deny: &str) -> Option<String> {
        let ceiling =
            Conditions { allow: list(template), secret: list("KEY@model.test"), ..Conditions::defaults() };
        let conditions =
            narrowed(&ceiling, &Wishes { has_internet: None, allow: Some(list(allow)), deny: list(deny) })
                .ok()?;
        Some(format!("{} | {}", conditions.allow.join(" "), conditions.deny.join(" ")))
    }

    #[test]
    fn a_request_narrows() {
        for (template, allow, deny, expected) in [
            ("*.a.test b.test:22", "", "", "*.a.test b.test:22 | "),
            ("*.a.test b.test:22", "0.0.0.0/0", "", "*.a.test b.test:22 | "),
            ("*.a.test b.test:22", "x.a.test b.test", "", "x.a.test b.test:22 | model.test"),
            ("*", "*.a.test model.test 192.0.2.1/32", "0.0.0.0/0", "*.a.test model.test 192.0.2.1 | "),
            ("*", "", "0.0.0.0/0", " | model.test"),
            ("*", "", "192.0.2.1", "* | 192.0.2.1"),
        ] {
            assert_eq!(narrow(template, allow, deny).as_deref(), Some(expected));
        }
    }

    #[test]
    fn a_request_never_widens() {
        for (template, allow) in [
            ("a.test", "b.test"),
            ("a.test", "a.test:22"),
            ("x.a.test", "*.a.test"),
            ("*.x.a.test", "*.a.test"),
            ("*", "a.test:22"),
            ("*", "10.0.0.1"),
            ("*", "127.0.0.1"),
            ("*", "0x7f000001"),
            ("*", "localhost"),
            ("*", "[::1]"),
            ("*", "10.0.0.0/8"),
        ] {
            assert_eq!(narrow(template, allow, ""), None, "{allow}");
        }
        let ceiling = Conditions { cpus: Some("1.5".into()), ..Conditions::defaults() };
        assert!(resized(&ceiling, Some(3), None).is_err() && resized(&ceiling, None, Some(4097)).is_err());
        assert_eq!(resized(&ceiling, Some(2), Some(512)).unwrap().flags_beyond(&ceiling), ["--memory 512m"]);
    }
}
