//! A proxy in front of a real registry that misbehaves on cue.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

pub enum Fault {
    None,
    /// Answers by itself: a status line, then any headers.
    Answer(String),
    /// Closes the connection without an answer.
    Drop,
    /// Passes on only half of the answer.
    Cut,
}

/// `decide` sees each request's line and headers. Gives the proxy's host.
pub fn start(registry: &str, decide: impl Fn(&str) -> Fault + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (host, shared) =
        (listener.local_addr().unwrap().to_string(), Arc::new((registry.to_owned(), decide)));
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let shared = shared.clone();
            std::thread::spawn(move || relay(client, &shared.0, &shared.1));
        }
    });
    host
}

fn relay(mut client: TcpStream, registry: &str, decide: impl Fn(&str) -> Fault) -> std::io::Result<()> {
    let mut reader = BufReader::new(client.try_clone()?);
    // An engine tries TLS first, and would wait for an answer.
    if reader.fill_buf()?.first() == Some(&0x16) {
        return Ok(());
    }
    let head: Vec<String> =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length =
        head.iter().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = Vec::new();
    reader.take(length.unwrap_or(0)).read_to_end(&mut body)?;
    let share = match decide(&head.join("\n")) {
        Fault::Drop => return Ok(()),
        Fault::Answer(answer) => {
            return write!(client, "HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
        }
        Fault::Cut => 2,
        Fault::None => 1,
    };
    let (mut upstream, mut answer) = (TcpStream::connect(registry)?, Vec::new());
    upstream.write_all(
        &[format!("{}\r\nConnection: close\r\n\r\n", head.join("\r\n")).as_bytes(), &body].concat(),
    )?;
    upstream.read_to_end(&mut answer)?;
    client.write_all(&answer[..answer.len() / share])
}

/// A proxy that joins every tunnel to one port of loopback, whichever host it is for. It ends with the tests.
pub fn to_one_port(own: u16, target: u16) {
    let listener = std::net::TcpListener::bind(("127.0.0.1", own)).unwrap();
    let tunnel = move |mut client: std::net::TcpStream| {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            std::io::Read::read_exact(&mut client, &mut byte)?;
            head.extend(byte);
        }
        let mut server = std::net::TcpStream::connect(("127.0.0.1", target))?;
        std::io::Write::write_all(&mut client, b"HTTP/1.1 200 OK\r\n\r\n")?;
        let (mut from_client, mut to_server) = (client.try_clone()?, server.try_clone()?);
        std::thread::spawn(move || std::io::copy(&mut from_client, &mut to_server));
        std::io::copy(&mut server, &mut client)
    };
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|client| drop(std::thread::spawn(move || tunnel(client))))
    });
}
