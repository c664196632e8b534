//! Whom a run may reach. All of it is decided here, with no network.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::host::address::{Pattern, Target};
use crate::host::proxy::is_in_range;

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

#[derive(Debug, Default)]
pub struct Rules {
    pub allowed: Vec<Pattern>,
    /// From `--add-host`.
    pub addresses: Vec<(String, IpAddr)>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Refusal {
    NotAllowed,
    Private(IpAddr),
    /// In the TLS greeting or the `Host` header.
    OtherName,
    NotWeb,
    Reflecting,
}

impl Rules {
    /// The address, if it is known without asking the DNS. The caller named it, so it may be private.
    pub fn admit(&self, target: &Target) -> Result<Option<IpAddr>, Refusal> {
        if !self.allowed.iter().any(|pattern| pattern.covers(target)) {
            return Err(Refusal::NotAllowed);
        }
        Ok(self
            .addresses
            .iter()
            .rfind(|(name, _)| *name == target.host)
            .map(|(_, address)| *address)
            .or(target.address()))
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
    first.filter(|_| answer.is_empty()).map_or(Ok(answer), |first| Err(Refusal::Private(first)))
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
    pub fn reason(&self, target: &Target) -> String {
        match self {
            Self::NotAllowed => format!("{target} is not allowed"),
            Self::Private(address) => format!("{} has the private address {address}", target.host),
            Self::OtherName => format!("the connection is to {target}, but names another host"),
            Self::NotWeb => format!("{target} takes only TLS and HTTP"),
            Self::Reflecting => format!("TRACE would show the secret for {target}"),
        }
    }

    /// What would let it through.
    pub fn flag(&self, target: &Target) -> Option<String> {
        match self {
            Self::NotAllowed if target.is_web() => Some(format!("--allow {}", target.host)),
            Self::NotAllowed => Some(format!("--allow {target}")),
            Self::Private(address) => Some(format!("--add-host {}:{address}", target.host)),
            _ => None,
        }
    }
}

/// `NAME:ADDRESS` or `NAME=ADDRESS`. For the proxy, Docker's `host-gateway` is this machine.
pub fn parse_address(text: &str) -> Result<(String, IpAddr), &'static str> {
    let parse = |(name, address): (&str, &str)| {
        let address = address.replace("host-gateway", "127.0.0.1").trim_matches(['[', ']']).parse().ok()?;
        Some((Target::parse(name, 1)?.host, address))
    };
    text.split_once([':', '=']).and_then(parse).ok_or("write NAME:ADDRESS, as in model.internal:10.0.0.5")
}

/// `[ADDRESS:]PORT:PORT`: where to listen, and the port inside.
pub fn parse_publish(text: &str) -> Result<(SocketAddr, u16), &'static str> {
    let parse = |(outside, inside): (&str, &str)| {
        let on_loopback = outside.parse().ok().map(|port| SocketAddr::new(Ipv4Addr::LOCALHOST.into(), port));
        on_loopback
            .or(outside.parse().ok())
            .zip(inside.parse().ok())
            .filter(|(outside, inside)| outside.port() != 0 && *inside != 0)
    };
    text.trim_end_matches("/tcp")
        .rsplit_once(':')
        .and_then(parse)
        .ok_or("write PORT:PORT or ADDRESS:PORT:PORT, the host's first")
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
        let rules = Rules {
            allowed,
            addresses: ["a.test:host-gateway", "d.test=[::1]"]
                .map(|text| parse_address(text).unwrap())
                .to_vec(),
        };
        let answers = ["a.test", "b.test", "d.test"].map(|host| rules.admit(&target(host)));
        assert_eq!(answers, [Ok(Some(Ipv4Addr::LOCALHOST.into())), Ok(None), Err(Refusal::NotAllowed)]);
        let in_clear = rules
            .allowed
            .iter()
            .zip(["a.test:80", "b.test:80", "c.test:8000"])
            .map(|(pattern, to)| rules.may_go_in_clear(pattern, &target(to)));
        assert!(in_clear.eq([true, false, true]));
    }

    #[test]
    fn a_secret_goes_in_clear_only_to_a_port_that_was_named_for_that() {
        let may = |text: &str| {
            let pattern = Pattern::parse(text).unwrap();
            Rules { allowed: vec![pattern.clone()], addresses: Vec::new() }
                .may_go_in_clear(&pattern, &target(text))
        };
        assert_eq!(["a.test", "a.test:443", "a.test:8000", "127.0.0.1"].map(may), [false, false, true, true]);
    }
}
