//! Connections between the sandbox's loopback and sandcast. The guest only carries them: sandcast decides on each.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use sandcast_guest::blocking::CHUNK_BYTES;
use sandcast_guest::protocol::{Incoming, Listen, NAME_SERVER, Reply};
use sandcast_guest::{Stream, frame};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Notify;
use tokio::task::spawn_local;

use crate::dns::{Answer, Query};
use crate::{at, server};

/// Each allowed name gets a loopback address of its own, counted from this one.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 77, 0, 1);
const MAX_NAMES: usize = 10_000;
/// How long a client waits for sandcast to take it, before it is turned away.
const PATIENCE: Duration = Duration::from_secs(3);
/// What a client sends is mostly a short request.
const UPLOAD_BYTES: usize = 1 << 14;

#[derive(Default)]
pub struct Network {
    /// The streams on which sandcast waits for a client.
    offered: RefCell<VecDeque<Stream>>,
    on_offer: Notify,
    addresses: RefCell<HashMap<String, Ipv4Addr>>,
    bound: RefCell<HashSet<SocketAddr>>,
}

impl Network {
    /// May be called again, for more ports.
    pub async fn listen(self: &Rc<Self>, listen: Listen) -> io::Result<()> {
        self.bind((Ipv4Addr::LOCALHOST, listen.proxy_port).into(), Incoming::Proxy)?;
        for (host, port) in listen.forwarded {
            let address: Option<IpAddr> = host.trim_matches(['[', ']']).parse().ok();
            let incoming = Incoming::Direct { host, port };
            if address.is_none_or(|address| address.is_ipv6()) {
                // A sandbox need not have IPv6.
                let _ = self.bind((Ipv6Addr::LOCALHOST, port).into(), incoming.clone());
            }
            if address.is_none_or(|address| address.is_ipv4()) {
                self.bind((address.unwrap_or(Ipv4Addr::LOCALHOST.into()), port).into(), incoming)?;
            }
        }
        // A pod's own settings name this server, and let any user have its port. Elsewhere both take root.
        let is_in_pod = crate::pod::current().is_some();
        if (is_in_pod || rustix::process::geteuid().is_root())
            && self.bound.borrow_mut().insert((NAME_SERVER, 53).into())
        {
            let socket = UdpSocket::bind((NAME_SERVER, 53)).await?;
            if !is_in_pod {
                let settings = "/etc/resolv.conf";
                std::fs::create_dir_all("/etc")?;
                std::fs::write(settings, format!("nameserver {NAME_SERVER}\nsearch .\n"))
                    .map_err(at(settings))?;
            }
            spawn_local(self.clone().serve_names(Rc::new(socket)));
        }
        Ok(())
    }

    /// Joins a stream to a server in the sandbox. The guest's own ports are none, since they lead out of it.
    pub async fn connect(&self, port: u16, mut stream: Stream) -> io::Result<()> {
        let mut addresses: Vec<SocketAddr> =
            vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
        addresses.retain(|address| !self.bound.borrow().contains(address));
        match TcpStream::connect(&addresses[..]).await {
            Ok(socket) => {
                frame::send(&mut stream, &Reply::Ok(())).await?;
                join(socket, stream).await
            }
            Err(error) => server::answer::<()>(stream, Err(error)).await,
        }
    }

    pub fn offer(&self, stream: Stream) {
        self.offered.borrow_mut().push_back(stream);
        self.on_offer.notify_one();
    }

    fn bind(self: &Rc<Self>, address: SocketAddr, incoming: Incoming) -> io::Result<()> {
        if self.bound.borrow().contains(&address) {
            return Ok(());
        }
        let socket = if address.is_ipv4() {
            tokio::net::TcpSocket::new_v4()?
        } else {
            tokio::net::TcpSocket::new_v6()?
        };
        socket.set_reuseaddr(true)?;
        socket.bind(address).map_err(at(address.to_string()))?;
        spawn_local(self.clone().serve_port(socket.listen(4096)?, incoming));
        self.bound.borrow_mut().insert(address);
        Ok(())
    }

    async fn serve_port(self: Rc<Self>, listener: TcpListener, incoming: Incoming) {
        loop {
            let Ok((client, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(10)).await;
                continue;
            };
            let network = self.clone();
            let incoming = incoming.clone();
            spawn_local(async move { join(client, network.announce(&incoming).await?).await });
        }
    }

    /// Tells sandcast of a client, and gives the stream on which it listened.
    async fn announce(&self, incoming: &Incoming) -> io::Result<Stream> {
        let announce = async {
            loop {
                let offered = self.offered.borrow_mut().pop_front();
                match offered {
                    Some(mut stream) => {
                        // A stream of a sandcast that has gone fails here.
                        if frame::send(&mut stream, &Reply::Ok(incoming)).await.is_ok() {
                            return stream;
                        }
                    }
                    None => self.on_offer.notified().await,
                }
            }
        };
        Ok(tokio::time::timeout(PATIENCE, announce).await?)
    }

    async fn serve_names(self: Rc<Self>, socket: Rc<UdpSocket>) {
        let mut packet = [0; 512];
        loop {
            let Ok((length, client)) = socket.recv_from(&mut packet).await else { continue };
            let Some(query) = Query::parse(&packet[..length]) else { continue };
            let network = self.clone();
            let socket = socket.clone();
            spawn_local(async move {
                let answer = network.resolve(&query).await.unwrap_or(Answer::Failure);
                socket.send_to(&query.reply(answer), client).await
            });
        }
    }

    /// Answers a query for a name. No query leaves the sandbox. An allowed name gets an address on which its allowed
    /// ports lead to sandcast.
    async fn resolve(self: &Rc<Self>, query: &Query) -> io::Result<Answer> {
        let name = &query.name;
        if !query.wants_ipv4 {
            return Ok(Answer::NoRecord);
        }
        if name == "localhost" || name.as_bytes() == rustix::system::uname().nodename().to_bytes() {
            return Ok(Answer::Address(Ipv4Addr::LOCALHOST));
        }
        let mut stream = self.announce(&Incoming::Lookup { name: name.clone() }).await?;
        let ports: Vec<u16> = frame::receive(&mut stream).await?;
        if ports.is_empty() {
            return Ok(Answer::NoSuchName);
        }
        let address = self.address_of(name)?;
        let mut answer = Answer::Failure;
        for port in ports {
            // A server of the sandbox's own may hold the port on every address.
            if self.bind((address, port).into(), Incoming::Direct { host: name.clone(), port }).is_ok() {
                answer = Answer::Address(address);
            }
        }
        Ok(answer)
    }

    fn address_of(&self, name: &str) -> io::Result<Ipv4Addr> {
        let mut addresses = self.addresses.borrow_mut();
        if addresses.len() >= MAX_NAMES && !addresses.contains_key(name) {
            return Err(io::Error::other("too many names"));
        }
        let next = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + addresses.len() as u32);
        Ok(*addresses.entry(name.to_owned()).or_insert(next))
    }
}

async fn join(mut socket: TcpStream, mut stream: Stream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    tokio::io::copy_bidirectional_with_sizes(&mut socket, &mut stream, UPLOAD_BYTES, CHUNK_BYTES)
        .await
        .map(drop)
}
