//! Many connections over one stream of the engine's. `relay.pl` is the other end.
//!
//! A frame is a kind, the number of a link, a length, and that many bytes. Each side may have a window of bytes on its way
//! for each link, and gets credit as they are passed on, so a slow reader holds up nobody else. The other end is untrusted.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{Mutex, Semaphore, mpsc};
use tokio::task::AbortHandle;

use super::{BUFFER_BYTES, MAX_CONNECTIONS, Wire};

pub const WINDOW: usize = 1 << 18;

/// From the relay, a client of the proxy. To the relay, a client of the port that follows.
const OPEN: u8 = b'o';
const DATA: u8 = b'd';
const CREDIT: u8 = b'c';
/// The sender has no more to say.
const END: u8 = b'e';
/// The sender takes no more.
const CLOSE: u8 = b'x';

pub struct Links {
    out: mpsc::Sender<Vec<u8>>,
    open: Mutex<HashMap<u32, Link>>,
    /// The relay's numbers are odd, and these even.
    last: AtomicU32,
}

struct Link {
    inbox: Option<DuplexStream>,
    credit: Arc<Semaphore>,
    task: AbortHandle,
}

impl Links {
    pub fn new(mut to_relay: impl tokio::io::AsyncWrite + Unpin + Send + 'static) -> Arc<Self> {
        let (out, mut frames) = mpsc::channel::<Vec<u8>>(16);
        tokio::spawn(async move {
            while let Some(frame) = frames.recv().await
                && to_relay.write_all(&frame).await.is_ok()
            {}
        });
        Arc::new(Self { out, open: Mutex::default(), last: AtomicU32::new(0) })
    }

    /// Until the relay ends, or says what it may not.
    pub async fn listen(self: &Arc<Self>, from_relay: impl AsyncRead + Unpin, accept: impl Fn(Wire)) {
        let _ = self.read_frames(tokio::io::BufReader::with_capacity(BUFFER_BYTES, from_relay), accept).await;
        self.open.lock().await.drain().for_each(|(_, link)| link.task.abort());
    }

    /// Joins `wire` to a port inside.
    pub async fn connect(self: &Arc<Self>, port: u16, wire: Wire) {
        let number = self.last.fetch_add(2, Ordering::Relaxed);
        let mut open = self.open.lock().await;
        if open.len() < MAX_CONNECTIONS {
            self.send(OPEN, number, &port.to_be_bytes()).await;
            open.insert(number, self.link(number, wire));
        }
    }

    async fn read_frames(
        self: &Arc<Self>,
        mut input: impl AsyncRead + Unpin,
        accept: impl Fn(Wire),
    ) -> io::Result<()> {
        loop {
            let (kind, number, length) =
                (input.read_u8().await?, input.read_u32().await?, input.read_u32().await? as usize);
            if length > WINDOW {
                return Ok(());
            }
            let mut bytes = vec![0; length];
            input.read_exact(&mut bytes).await?;
            let mut open = self.open.lock().await;
            let is_full = open.len() >= MAX_CONNECTIONS;
            match (kind, open.get_mut(&number)) {
                (OPEN, None) if is_full => self.send(CLOSE, number, &[]).await,
                (OPEN, None) => {
                    let (ours, theirs) = tokio::io::duplex(BUFFER_BYTES);
                    open.insert(number, self.link(number, Box::new(ours)));
                    accept(Box::new(theirs));
                }
                // Within its window this never waits.
                (DATA, Some(Link { inbox: Some(inbox), .. })) => _ = inbox.write_all(&bytes).await,
                (CREDIT, Some(link)) => {
                    let granted = bytes.try_into().map_or(0, u32::from_be_bytes) as usize;
                    link.credit
                        .add_permits(granted.min(WINDOW - link.credit.available_permits().min(WINDOW)));
                }
                (END, Some(link)) => link.inbox = None,
                (CLOSE, _) => open.remove(&number).into_iter().for_each(|link| link.task.abort()),
                _ => {}
            }
        }
    }

    fn link(self: &Arc<Self>, number: u32, wire: Wire) -> Link {
        let ((inbox, mut arrived), credit) = (tokio::io::duplex(WINDOW), Arc::new(Semaphore::new(WINDOW)));
        let ((mut reader, mut writer), links, room) = (tokio::io::split(wire), self.clone(), credit.clone());
        let task = tokio::spawn(async move {
            let inward = async {
                let mut buffer = vec![0; BUFFER_BYTES];
                while let Ok(count @ 1..) = reader.read(&mut buffer).await
                    && let Ok(used) = room.acquire_many(count as u32).await
                {
                    used.forget();
                    links.send(DATA, number, &buffer[..count]).await;
                }
                links.send(END, number, &[]).await;
            };
            let outward = async {
                let mut buffer = vec![0; BUFFER_BYTES];
                while let Ok(count @ 1..) = arrived.read(&mut buffer).await
                    && writer.write_all(&buffer[..count]).await.is_ok()
                {
                    links.send(CREDIT, number, &(count as u32).to_be_bytes()).await;
                }
                let _ = writer.shutdown().await;
            };
            tokio::join!(inward, outward);
            drop(arrived);
            links.send(CLOSE, number, &[]).await;
            links.open.lock().await.remove(&number);
        });
        Link { inbox: Some(inbox), credit, task: task.abort_handle() }
    }

    async fn send(&self, kind: u8, number: u32, bytes: &[u8]) {
        let _ = self
            .out
            .send([&[kind][..], &number.to_be_bytes(), &(bytes.len() as u32).to_be_bytes(), bytes].concat())
            .await;
    }
}
