//! Whom a sandbox may reach. All of it is decided here, with no network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use sandcast_core::host::address::{Pattern, Target};
use sandcast_core::host::proxy::is_in_range;
use sandcast_core::support::quote;

use super::spec::Published;

/// This machine, its own networks, and what no public server has.
const PRIVATE: [&str; 15] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "224.0.0.0/3",
    "::/96",
    "64:ff9b:1::/48",
    "2002::/16",
    "fc00::/7",
    "fe80::/9",
    "ff00::/8",
];
const NAT64: &str = "64:ff9b::/96";

/// The hosts that a sandbox may reach.
#[derive(Debug, Clone, Default)]
pub struct Policy {
    pub allowed: Vec<Pattern>,
    /// These win over what is allowed. One with no port denies every port.
    pub denied: Vec<Pattern>,
    /// From `--add-host`.
    pub addresses: Vec<(String, IpAddr)>,
}

/// Why the proxy refuses a connection.
#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    NotAllowed,
    Denied,
    Private(IpAddr),
    /// The TLS hello or the `Host` header names another host than the connection is to.
    OtherName,
    NotWeb,
    Reflecting,
}

impl Policy {
    /// The address, if it is known without asking the DNS. The caller named it, so it may be private.
    pub fn admit(&self, target: &Target) -> Result<Option<IpAddr>, Refusal> {
        if self.denies(target) {
            return Err(Refusal::Denied);
        }
        let covering: Vec<&Pattern> = self.allowed.iter().filter(|pattern| pattern.covers(target)).collect();
        if covering.is_empty() {
            return Err(Refusal::NotAllowed);
        }
        if let Some((_, address)) = self.addresses.iter().rfind(|(name, _)| *name == target.host) {
            return Ok(Some(*address));
        }
        match target.address() {
            // `*` stands for public hosts, so it names no private address.
            Some(address) if is_private(address) && covering.iter().all(|pattern| pattern.is_any()) => {
                Err(Refusal::NotAllowed)
            }
            address => Ok(address),
        }
    }

    /// Whether `--deny` closes this host and port.
    pub fn denies(&self, target: &Target) -> bool {
        let covers = |pattern: &Pattern| pattern.port.is_none_or(|port| port == target.port);
        self.denied.iter().any(|pattern| pattern.names(&target.host) && covers(pattern))
    }

    /// The ports that are allowed on a host.
    pub fn ports_of(&self, host: &str) -> Vec<u16> {
        let patterns = self.allowed.iter().filter(|pattern| pattern.names(host));
        let mut ports: Vec<u16> = patterns.flat_map(Pattern::ports).collect();
        ports.retain(|port| !self.denies(&Target { host: host.to_owned(), port: *port }));
        ports
    }

    /// The allowed ports of this machine's loopback, each with its host. Clients never send those to a proxy.
    pub fn loopback_ports(&self) -> Vec<(String, u16)> {
        let mut ports = Vec::new();
        for pattern in &self.allowed {
            if let Some(host) = pattern.loopback_host() {
                ports.extend(pattern.ports().into_iter().map(|port| (host.to_owned(), port)));
            }
        }
        ports
    }

    /// Whether a secret for `pattern` may go to `target` unencrypted. Otherwise a command could choose to have it overheard.
    pub fn may_go_in_clear(&self, pattern: &Pattern, target: &Target) -> bool {
        pattern.port.is_some_and(|port| port != 443)
            || matches!(self.admit(target), Ok(Some(address)) if address.is_loopback())
    }
}

/// What may be used of the DNS's answer.
pub fn public(mut answer: Vec<IpAddr>) -> Result<Vec<IpAddr>, Refusal> {
    let first = answer.first().copied();
    answer.retain(|address| !is_private(*address));
    match first {
        Some(first) if answer.is_empty() => Err(Refusal::Private(first)),
        _ => Ok(answer),
    }
}

fn is_private(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V6(inner) if is_in_range(address, NAT64) => {
            is_private(Ipv4Addr::from_bits(inner.to_bits() as u32).into())
        }
        address => PRIVATE.iter().any(|range| is_in_range(address, range)),
    }
}

impl Refusal {
    /// The reason in words, for the answer that the sandbox gets.
    pub fn reason(&self, target: &Target) -> String {
        match self {
            Self::NotAllowed => format!("{target} is not allowed"),
            Self::Denied => format!("{target} is denied"),
            Self::Private(address) => format!("{} has the private address {address}", target.host),
            Self::OtherName => format!("the connection is to {target}, but names another host"),
            Self::NotWeb => format!("{target} takes only TLS and HTTP"),
            Self::Reflecting => format!("TRACE would show the secret for {target}"),
        }
    }

    /// What would let it through.
    pub fn flag(&self, target: &Target) -> Option<String> {
        match self {
            Self::NotAllowed if target.is_web() || target.port == 0 => {
                Some(format!("--allow {}", target.host))
            }
            Self::NotAllowed => Some(format!("--allow {target}")),
            Self::Private(address) => Some(format!("--add-host {}:{address}", target.host)),
            _ => None,
        }
    }
}

/// The command that does for a named sandbox what a run's `--allow HOST` flags do. `None` if there is no such flag.
pub fn allow_command<'a>(sandbox: &str, flags: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let hosts: Vec<&str> = flags.into_iter().filter_map(|flag| flag.strip_prefix("--allow ")).collect();
    if hosts.is_empty() {
        return None;
    }
    Some(format!("sandcast sandbox allow {sandbox} {}", quote::words(&hosts)))
}

/// Reads `NAME:ADDRESS` or `NAME=ADDRESS`. For the proxy, Docker's `host-gateway` is this machine.
pub fn parse_address(text: &str) -> Result<(String, IpAddr), &'static str> {
    let parse = |(name, address): (&str, &str)| {
        let address = address.replace("host-gateway", "127.0.0.1").trim_matches(['[', ']']).parse().ok()?;
        Some((Target::parse(name, 1)?.host, address))
    };
    text.split_once([':', '=']).and_then(parse).ok_or("write NAME:ADDRESS, as in model.internal:10.0.0.5")
}

/// Reads `[ADDRESS:]PORT:PORT`: where to listen, and the port inside.
pub fn parse_publish(text: &str) -> Result<Published, &'static str> {
    let hint = "write PORT:PORT or ADDRESS:PORT:PORT, the host's first";
    let (outside, inside) = text.trim_end_matches("/tcp").rsplit_once(':').ok_or(hint)?;
    let outside = match outside.parse() {
        Ok(port) => SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port),
        Err(_) => outside.parse().map_err(|_| hint)?,
    };
    let inside = inside.parse().map_err(|_| hint)?;
    if outside.port() == 0 || inside == 0 {
        return Err(hint);
    }
    Ok(Published { outside, inside })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(text: &str) -> Target {
        Target::parse(text, 443).unwrap()
    }

    #[test]
    fn a_private_address_needs_the_callers_word() {
        let parse = |list: &str| Vec::from_iter(list.split(' ').map(|text| text.parse::<IpAddr>().unwrap()));
        let private = parse(
            "127.0.0.2 0.0.0.0 10.1.1.1 172.31.0.1 192.168.0.1 169.254.169.254 100.100.100.200 ::1 :: fd00::1 fe80::1 ::ffff:10.0.0.1 64:ff9b::a00:1",
        );
        let open = parse("172.32.0.1 198.51.100.7 2001:db8::1 64:ff9b::c633:6407");
        assert_eq!(public([private.clone(), open.clone()].concat()), Ok(open));
        assert_eq!(public(private.clone()), Err(Refusal::Private(private[0])));

        let allowed = ["a.test", "b.test", "c.test:8000"].map(|text| Pattern::parse(text).unwrap()).to_vec();
        let policy = Policy {
            allowed,
            addresses: ["a.test:host-gateway", "d.test=[::1]"]
                .map(|text| parse_address(text).unwrap())
                .to_vec(),
            ..Policy::default()
        };
        let answers = ["a.test", "b.test", "d.test"].map(|host| policy.admit(&target(host)));
        assert_eq!(answers, [Ok(Some(Ipv4Addr::LOCALHOST.into())), Ok(None), Err(Refusal::NotAllowed)]);
        let in_clear = policy
            .allowed
            .iter()
            .zip(["a.test:80", "b.test:80", "c.test:8000"])
            .map(|(pattern, to)| policy.may_go_in_clear(pattern, &target(to)));
        assert!(in_clear.eq([true, false, true]));
    }

    #[test]
    fn any_host_is_any_public_one_that_is_not_denied() {
        let policy = Policy {
            allowed: ["*", "10.0.0.2", "a.test:22"].map(|text| Pattern::parse_or_any(text).unwrap()).to_vec(),
            denied: ["a.test", "*.b.test:80"].map(|text| Pattern::parse(text).unwrap()).to_vec(),
            ..Policy::default()
        };
        for open in ["c.test", "x.b.test:443", "198.51.100.7", "10.0.0.2"] {
            assert!(policy.admit(&target(open)).is_ok(), "{open}");
        }
        for denied in ["a.test", "A.test.:22", "x.b.test:80"] {
            assert_eq!(policy.admit(&target(denied)), Err(Refusal::Denied), "{denied}");
        }
        for closed in ["c.test:22", "10.0.0.1", "0x7f.1", "[::1]", "169.254.169.254:80"] {
            assert_eq!(policy.admit(&target(closed)), Err(Refusal::NotAllowed), "{closed}");
        }
        assert_eq!((policy.ports_of("a.test"), policy.ports_of("x.b.test")), (vec![], vec![443]));
    }

    #[test]
    fn a_secret_goes_in_clear_only_to_a_port_that_was_named_for_that() {
        let may = |text: &str| {
            let pattern = Pattern::parse(text).unwrap();
            Policy { allowed: vec![pattern.clone()], ..Policy::default() }
                .may_go_in_clear(&pattern, &target(text))
        };
        assert_eq!(["a.test", "a.test:443", "a.test:8000", "127.0.0.1"].map(may), [false, false, true, true]);
    }
}
