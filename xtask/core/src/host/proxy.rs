//! Which proxy the caller's environment names for a connection.

use std::net::IpAddr;

use crate::oci::is_loopback;

/// The proxy's URL as it was written. `None` for a connection that goes direct.
pub fn for_host(scheme: &str, host: &str, port: u16) -> Option<String> {
    let variable = |name: &str| {
        let spellings = [format!("{name}_proxy"), format!("{}_PROXY", name.to_uppercase())];
        spellings.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.trim().is_empty()))
    };
    let is_direct = is_loopback(host) || variable("no").is_some_and(|list| is_exempt(&list, host, port));
    if is_direct { None } else { [scheme, "all", "https", "http"].into_iter().find_map(variable) }
}

/// Whether `NO_PROXY` covers a host, as curl and Go read it. A name covers its subdomains, and an address may be a
/// range.
fn is_exempt(list: &str, host: &str, port: u16) -> bool {
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
    list.to_lowercase().split([',', ' ', '\t']).filter(|entry| !entry.is_empty()).any(|entry| {
        let name = entry.strip_suffix(&format!(":{port}")).unwrap_or(entry).trim_matches(['[', ']']);
        match host.parse::<IpAddr>() {
            _ if entry == "*" => true,
            Ok(address) => is_in_range(address, name),
            Err(_) => format!(".{host}").ends_with(&format!(".{}", name.trim_matches(['*', '.']))),
        }
    })
}

/// Whether an address is in `range`, which is an address with or without a length such as `/8`.
pub fn is_in_range(address: IpAddr, range: &str) -> bool {
    let (start, length) = range.split_once('/').unwrap_or((range, "128"));
    let shared_bits = match (address, start.parse()) {
        (_, Ok(start)) if address == start => return true,
        (IpAddr::V4(address), Ok(IpAddr::V4(start))) => (address.to_bits() ^ start.to_bits()).leading_zeros(),
        (IpAddr::V6(address), Ok(IpAddr::V6(start))) => (address.to_bits() ^ start.to_bits()).leading_zeros(),
        _ => return false,
    };
    length.parse().is_ok_and(|length: u32| shared_bits >= length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exemptions() {
        let list = "Example.com, .corp.test  *.lab.test,db.test:5000,10.0.0.0/8,fd00::/8,192.168.1.1";
        for (host, port, expected) in [
            ("example.com", 443, true),
            ("registry.example.com", 443, true),
            ("badexample.com", 443, false),
            ("a.corp.test", 443, true),
            ("a.b.lab.test", 443, true),
            ("db.test", 5000, true),
            ("db.test", 443, false),
            ("10.200.0.1", 443, true),
            ("11.0.0.1", 443, false),
            ("[fd12::1]", 443, true),
            ("192.168.1.1", 443, true),
            ("192.168.1.2", 443, false),
        ] {
            assert_eq!(is_exempt(list, host, port), expected, "{host}:{port}");
        }
        assert!(is_exempt("*", "anything.test", 1));
    }
}
