//! What a client's first bytes in a tunnel show it to be.

use rustls::server::Acceptor;

const TLS_HANDSHAKE: u8 = 0x16;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
const MAX_BYTES: usize = 1 << 16;

#[derive(Debug, PartialEq)]
pub enum Protocol {
    Tls(Hello),
    Http1,
    /// HTTP/2 with no TLS, as gRPC uses it on a private network.
    Http2,
    /// Such as SSH.
    Other,
    Damaged,
}

/// What a TLS client asks for.
#[derive(Debug, PartialEq)]
pub struct Hello {
    pub name: Option<String>,
    /// The application protocols that it offers.
    pub alpn: Vec<Vec<u8>>,
}

pub fn may_be_tls(bytes: &[u8]) -> bool {
    bytes.first() == Some(&TLS_HANDSHAKE)
}

/// The protocol that starts with these bytes. `None` while more bytes may still change the answer.
pub fn protocol(bytes: &[u8]) -> Option<Protocol> {
    if bytes.len() > MAX_BYTES {
        Some(Protocol::Damaged)
    } else if may_be_tls(bytes) {
        hello(bytes)
    } else if bytes.starts_with(HTTP2_PREFACE) {
        Some(Protocol::Http2)
    } else if HTTP2_PREFACE.starts_with(bytes) {
        None
    } else {
        let mut request = httparse::Request::new(&mut []);
        let parsed = request.parse(bytes);
        match (request.version, parsed) {
            (Some(_), _) => Some(Protocol::Http1),
            (None, Err(_)) => Some(Protocol::Other),
            (None, Ok(_)) => None,
        }
    }
}

fn hello(mut bytes: &[u8]) -> Option<Protocol> {
    let mut acceptor = Acceptor::default();
    while !bytes.is_empty() {
        match acceptor.read_tls(&mut bytes).map(|_| acceptor.accept()) {
            Ok(Ok(None)) => {}
            Ok(Ok(Some(hello))) => {
                let hello = hello.client_hello();
                let name = hello.server_name().map(str::to_owned);
                let alpn = hello.alpn().into_iter().flatten().map(<[u8]>::to_vec).collect();
                return Some(Protocol::Tls(Hello { name, alpn }));
            }
            _ => return Some(Protocol::Damaged),
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_protocol_is_the_same_however_it_is_cut() {
        let config = rustls::ClientConfig::builder_with_provider(
            sandcast_images::image::registry::http::cryptography(),
        )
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
            (&hello[..], Protocol::Tls(Hello { name: Some("a.test".into()), alpn: Vec::new() })),
            (b"GET /a HTTP/1.1\r\nHost: b\r\n\r\n", Protocol::Http1),
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", Protocol::Http2),
            (b"SSH-2.0-OpenSSH_9.2p1 Debian-2\r\n", Protocol::Other),
            (b"\x16\x03\x01\x00\x04\x02\x00\x00\x00", Protocol::Damaged),
        ] {
            let answers: Vec<_> = (0..=bytes.len()).filter_map(|end| protocol(&bytes[..end])).collect();
            assert!(!answers.is_empty() && answers.iter().all(|answer| *answer == expected), "{answers:?}");
        }
    }
}
