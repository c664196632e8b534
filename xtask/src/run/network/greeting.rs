//! What a client's first bytes in a tunnel show it to be.

use rustls::server::Acceptor;

const TLS_HANDSHAKE: u8 = 0x16;
const MAX_BYTES: usize = 1 << 16;

#[derive(Debug, PartialEq)]
pub enum Greeting {
    /// With the name that it asks for.
    Tls(Option<String>),
    Http,
    /// Such as SSH.
    Other,
    Damaged,
}

/// `None` while more bytes may still change the answer.
pub fn of(mut bytes: &[u8]) -> Option<Greeting> {
    if bytes.len() > MAX_BYTES {
        return Some(Greeting::Damaged);
    } else if *bytes.first()? != TLS_HANDSHAKE {
        let mut request = httparse::Request::new(&mut []);
        let parsed = request.parse(bytes);
        return if request.version.is_some() {
            Some(Greeting::Http)
        } else {
            parsed.is_err().then_some(Greeting::Other)
        };
    }
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).map(|_| acceptor.accept()) {
            Ok(Ok(None)) => {}
            Ok(Ok(Some(hello))) => {
                return Some(Greeting::Tls(hello.client_hello().server_name().map(str::to_owned)));
            }
            _ => return Some(Greeting::Damaged),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_is_the_same_however_it_is_cut() {
        let config =
            rustls::ClientConfig::builder_with_provider(crate::image::registry::http::cryptography())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(rustls::RootCertStore::empty())
                .with_no_client_auth();
        let mut hello = Vec::new();
        rustls::ClientConnection::new(config.into(), "a.test".try_into().unwrap())
            .unwrap()
            .write_tls(&mut hello)
            .unwrap();
        for (bytes, expected) in [
            (&hello[..], Greeting::Tls(Some("a.test".into()))),
            (b"GET /a HTTP/1.1\r\nHost: b\r\n\r\n", Greeting::Http),
            (b"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n", Greeting::Other),
            (b"\x16\x03\x01\x00\x04\x02\x00\x00\x00", Greeting::Damaged),
        ] {
            let answers: Vec<_> = (0..=bytes.len()).filter_map(|end| of(&bytes[..end])).collect();
            assert!(!answers.is_empty() && answers.iter().all(|answer| *answer == expected), "{answers:?}");
        }
    }
}
