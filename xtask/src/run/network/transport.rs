//! How connections get from the container's loopback to this process.
//!
//! Where the engine shares this machine's kernel, the container hands over its listening socket, and no byte is copied on
//! the way. Anywhere else a relay stays inside, and speaks over the streams of an `exec`.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use tokio::sync::watch;

use super::Wire;
use super::frames::{Links, WINDOW};
use super::inside::PORT;
use crate::engine;
use crate::engine::{Engine, EngineImage};
use crate::host::Scratch;
use crate::image::Context;
use crate::run::launch::OWN;
use crate::support::Result;

pub const SOCKET: &str = "socket";

pub enum Transport {
    Handover {
        /// Mounted in the container.
        folder: PathBuf,
        listener: UnixListener,
        /// The number of that system call, which Perl has no name for.
        sendmsg: u32,
        _scratch: Scratch,
    },
    Streams,
}

impl Transport {
    pub fn choose(context: &Context, image: &EngineImage, may_mount: bool) -> Result<Self> {
        let sendmsg = match (std::env::consts::ARCH, image.config.platform.architecture.as_str()) {
            ("x86_64", "amd64") => 46,
            ("aarch64", "arm64") => 211,
            _ => return Ok(Self::Streams),
        };
        if !may_mount
            || std::env::var("SANDCAST_RELAY").is_ok_and(|way| way == "streams")
            || !context.engine.shares_kernel()
        {
            return Ok(Self::Streams);
        }
        // The outer folder keeps this machine's other users out, so the inner can be open to the container's.
        let scratch = Scratch::within(&context.home.state("running")?)?;
        let folder = scratch.path.join("shared");
        fs_err::create_dir(&folder)?;
        // A socket's path holds only 107 bytes.
        let opened = fs_err::File::open(&folder)?;
        let listener = UnixListener::bind(format!("/proc/self/fd/{}/{SOCKET}", opened.as_raw_fd()))?;
        for (path, mode) in
            [(scratch.path.clone(), 0o700), (folder.clone(), 0o755), (folder.join(SOCKET), 0o666)]
        {
            fs_err::set_permissions(path, PermissionsExt::from_mode(mode))?;
        }
        Ok(Self::Handover { folder, listener, sendmsg, _scratch: scratch })
    }

    /// Needs a runtime, and lasts as long as that.
    pub fn start(
        &self,
        engine: &Engine,
        id_file: PathBuf,
        published: &[(TcpListener, u16)],
        accept: impl Fn(Wire) + Send + Sync + 'static,
    ) -> io::Result<()> {
        if let Self::Handover { listener, .. } = self {
            let listener = listener.try_clone()?;
            tokio::spawn(async move {
                accept_all(tokio::task::spawn_blocking(move || receive(listener)).await??, |wire| {
                    accept(wire);
                    async {}
                })
                .await
            });
            return Ok(());
        }
        let (current, links) = watch::channel(None::<Arc<Links>>);
        for (listener, port) in published {
            let (listener, links, port) = (listener.try_clone()?, links.clone(), *port);
            tokio::spawn(accept_all(listener, move |wire| {
                let links = links.borrow().clone();
                async move {
                    if let Some(links) = links {
                        links.connect(port, wire).await
                    }
                }
            }));
        }
        tokio::spawn(relay(engine.clone(), id_file, current, accept));
        Ok(())
    }
}

/// Starts the relay as soon as the container runs, and again if the command kills it.
async fn relay(
    engine: Engine,
    id_file: PathBuf,
    current: watch::Sender<Option<Arc<Links>>>,
    accept: impl Fn(Wire),
) -> io::Result<()> {
    for attempt in 1u64.. {
        tokio::time::sleep(Duration::from_millis(attempt.min(500))).await;
        let Some(id) = engine::noted_id(&id_file) else { continue };
        let (ours, theirs) = UnixStream::pair()?;
        let arguments = [PORT.to_string(), WINDOW.to_string(), format!("{OWN}/ready")];
        let words =
            ["exec", "--interactive", "--env=PERL_BADLANG=0", &id, "perl", "-e", include_str!("relay.pl")];
        let (input, output) = (theirs.try_clone()?, theirs);
        let exec = engine
            .command(words.into_iter().chain(arguments.iter().map(String::as_str)))
            .with(|run| run.stdin_file(input).stdout_file(output));
        std::thread::spawn(move || exec.run_quietly());
        ours.set_nonblocking(true)?;
        let (from_relay, to_relay) = tokio::net::UnixStream::from_std(ours)?.into_split();
        let links = Links::new(to_relay);
        current.send_replace(Some(links.clone()));
        links.listen(from_relay, &accept).await;
    }
    Ok(())
}

/// Only from the first to call, which is before the command starts.
fn receive(listener: UnixListener) -> io::Result<TcpListener> {
    let (mut space, mut byte) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [0]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        listener.accept()?.0,
        &mut [IoSliceMut::new(&mut byte)],
        &mut control,
        RecvFlags::empty(),
    )?;
    let socket: Option<OwnedFd> = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
        _ => None,
    });
    let socket = socket.ok_or(io::ErrorKind::InvalidData)?;
    // No program that sandcast starts may keep the way open.
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    Ok(socket.into())
}

async fn accept_all<F: Future<Output = ()>>(
    listener: TcpListener,
    accept: impl Fn(Wire) -> F,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        match listener.accept().await.and_then(|(client, _)| client.set_nodelay(true).map(|()| client)) {
            Ok(client) => accept(Box::new(client)).await,
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}
