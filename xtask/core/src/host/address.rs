//! Hosts and ports, and the patterns by which a caller names them.

use std::fmt;
use std::net::IpAddr;

use url::Host;

const WEB_PORTS: [u16; 2] = [443, 80];

/// A host in its one spelling, and a port.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub host: String,
    pub port: u16,
}

/// A host to allow or deny, written as `HOST[:PORT]`. The host may start with `*.`.
#[derive(Debug, Clone, PartialEq)]
pub struct Pattern {
    host: String,
    is_wild: bool,
    pub port: Option<u16>,
}

impl Target {
    /// Reads `HOST[:PORT]`.
    pub fn parse(authority: &str, default_port: u16) -> Option<Self> {
        split(authority).map(|(host, port)| Self { host, port: port.unwrap_or(default_port) })
    }

    /// The host as an IP address, if it is one.
    pub fn address(&self) -> Option<IpAddr> {
        self.bare_host().parse().ok()
    }

    /// An IPv6 address without its brackets.
    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }

    /// Whether the port is that of HTTP or HTTPS.
    pub fn is_web(&self) -> bool {
        WEB_PORTS.contains(&self.port)
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl Pattern {
    /// Reads a pattern. The error is a hint.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let (is_wild, rest) = text.strip_prefix("*.").map_or((false, text), |rest| (true, rest));
        let is_name = |host: &str| matches!(Host::parse(host), Ok(Host::Domain(_)));
        let parts = split(rest).filter(|(host, _)| !is_wild || is_name(host));
        parts
            .map(|(host, port)| Self { host, is_wild, port })
            .ok_or("write HOST, HOST:PORT or *.DOMAIN, with no https:// and no path")
    }

    /// Reads a pattern as [`Self::parse`] does, and also `*` and `*:PORT`, which name every host.
    pub fn parse_or_any(text: &str) -> Result<Self, &'static str> {
        if text != "*" && !text.starts_with("*:") {
            return Self::parse(text);
        }
        Ok(Self { host: String::new(), is_wild: true, ..Self::parse(&text.replacen('*', "any", 1))? })
    }

    /// Whether it names every host.
    pub fn is_any(&self) -> bool {
        self.host.is_empty()
    }

    /// Whether the pattern matches this host and port. One with no port matches the web's two.
    pub fn covers(&self, target: &Target) -> bool {
        self.port.map_or(target.is_web(), |port| port == target.port) && self.names(&target.host)
    }

    /// Whether the pattern matches this host, on any port.
    pub fn names(&self, host: &str) -> bool {
        if self.is_any() {
            true
        } else if self.is_wild {
            host.strip_suffix(&self.host).is_some_and(|rest| rest.ends_with('.'))
        } else {
            host == self.host
        }
    }

    /// The ports that it covers.
    pub fn ports(&self) -> Vec<u16> {
        self.port.map_or(WEB_PORTS.to_vec(), |port| vec![port])
    }

    /// The pattern's host, if that is `localhost` or a loopback address.
    pub fn loopback_host(&self) -> Option<&str> {
        if !self.is_wild && crate::oci::is_loopback(&self.host) { Some(&self.host) } else { None }
    }
}

/// Numbers in any base become the address that a resolver would make of them.
fn split(authority: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
        None => (authority, None),
    };
    let host = Host::parse(host.strip_suffix('.').unwrap_or(host)).ok()?;
    let is_sound = |name: &str| {
        name.len() <= 253 && name.split('.').all(|label| crate::manifest::validate::made_of(label, "-_"))
    };
    if !matches!(&host, Host::Domain(name) if !is_sound(name)) {
        Some((host.to_string(), port))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn target(text: &str) -> Target {
        Target::parse(text, 443).unwrap()
    }

    #[test]
    fn a_pattern_covers_only_what_it_names() {
        for (pattern, yes, no) in [
            (
                "Example.com",
                "example.com EXAMPLE.com.:80",
                "example.com:22 a.example.com badexample.com example.com.evil.test",
            ),
            (
                "*.example.com",
                "a.example.com a.b.example.com:80",
                "example.com badexample.com a.example.com:8080",
            ),
            ("example.com:22", "example.com:22", "example.com example.com:80"),
            ("10.0.0.1:5", "10.0.0.1:5 0xa.0.0.1:5", "10.0.0.2:5"),
            ("[::1]", "[0::1]:80", "[::2]"),
        ] {
            let covers = |text: &str| Pattern::parse(pattern).unwrap().covers(&target(text));
            assert!(yes.split(' ').all(covers) && !no.split(' ').any(covers), "{pattern}");
        }
        for bad in [
            "",
            "*",
            "*.",
            "a.*.b",
            "*.0.0.1",
            "https://a.b",
            "a.b/c",
            "a.b:0",
            "a.b:x",
            "a b",
            "u@a.b",
            "a..b",
            "$(a)",
        ] {
            assert!(Pattern::parse(bad).is_err(), "{bad}");
        }
    }
}
