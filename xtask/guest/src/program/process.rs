//! One command while it runs: its output, its input, its signals and its time limit.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use sandcast_guest::protocol::{Exit, GRACE, Output, Reply, Role, Size, Spawn};
use sandcast_guest::{Reader, Stream, Writer, frame};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, broadcast, mpsc, watch};
use tokio::task::spawn_local;

use crate::stdio::{Ends, Sink, Source};

const READ_BYTES: usize = 1 << 16;
/// How much of its latest output is kept for a command that nobody is attached to.
const BACKLOG_BYTES: usize = 1 << 18;
/// The most that a pipe holds. What comes after that, once a command has ended, is from a background process.
const PIPE_BYTES: usize = 1 << 20;
/// How many frames an onlooker may fall behind.
const ONLOOKER_FRAMES: usize = 512;
/// How long a new background command with a full backlog waits to be attached to, before its oldest output is dropped.
const FIRST_ATTACH: Duration = Duration::from_secs(2);

/// How long one stream may keep another waiting.
const STALL: Duration = Duration::from_secs(2);

pub struct Process {
    pub id: u32,
    pid: Pid,
    pub role: Role,
    /// What the list of a program's commands says of it.
    pub label: String,
    /// Closed at the end of the input, unless it is a terminal.
    input: RefCell<Option<Rc<Sink>>>,
    has_terminal: bool,
    timed_out: Cell<bool>,
    exit: watch::Sender<Option<Exit>>,
    /// One queue of frames for each attached stream.
    attached: RefCell<Vec<mpsc::Sender<Vec<u8>>>>,
    backlog: RefCell<Backlog>,
    /// Whether it is a background command that sandcast may still be about to attach to.
    expects_attach: Cell<bool>,
    on_attach: Notify,
    /// Only a background command has onlookers.
    onlookers: Option<broadcast::Sender<Vec<u8>>>,
    /// A background command's latest output, whether or not anybody has taken it.
    scrollback: RefCell<VecDeque<u8>>,
    /// The frame with the exit, once all output has been published.
    last_frame: RefCell<Option<Vec<u8>>>,
}

#[derive(Default)]
struct Backlog {
    frames: VecDeque<Vec<u8>>,
    bytes: usize,
}

impl Process {
    /// Begins to read the output of a command that has just started, and to count its time.
    pub fn begin(id: u32, pid: Pid, ends: Ends, spawn: &Spawn) -> Rc<Self> {
        let is_background = spawn.role == Role::Background;
        let has_input = spawn.terminal.is_some() || spawn.call.as_ref().is_none_or(|call| call.has_input);
        let process = Rc::new(Self {
            id,
            pid,
            role: spawn.role,
            label: spawn.call.as_ref().map(|call| call.label.clone()).unwrap_or_default(),
            input: RefCell::new(if has_input { Some(Rc::new(ends.input)) } else { None }),
            has_terminal: spawn.terminal.is_some(),
            timed_out: Cell::new(false),
            exit: watch::Sender::new(None),
            attached: RefCell::default(),
            backlog: RefCell::default(),
            expects_attach: Cell::new(is_background),
            on_attach: Notify::new(),
            onlookers: if is_background { Some(broadcast::Sender::new(ONLOOKER_FRAMES)) } else { None },
            scrollback: RefCell::default(),
            last_frame: RefCell::default(),
        });
        spawn_local(process.clone().publish_all(ends.output, ends.errors));
        if let Some(timeout) = spawn.timeout {
            let process = process.clone();
            spawn_local(async move {
                if tokio::time::timeout(timeout, process.wait()).await.is_err() {
                    process.timed_out.set(true);
                    process.terminate(if process.role == Role::Called { Duration::ZERO } else { GRACE });
                }
            });
        }
        process
    }

    /// Serves one stream, until the command ends or sandcast goes away.
    pub async fn attach(self: Rc<Self>, stream: Stream) -> io::Result<()> {
        let (reader, writer) = stream.into_inner();
        let feeding = spawn_local(self.clone().feed(reader));
        let outcome = self.relay(writer).await;
        feeding.abort();
        self.close_input();
        if outcome.is_err() && self.role == Role::Side {
            self.hang_up();
            self.terminate(GRACE);
        }
        outcome
    }

    /// Serves a stream that only takes the output.
    pub async fn follow(self: Rc<Self>, stream: Stream) -> io::Result<()> {
        let (_open, writer) = stream.into_inner();
        self.relay(writer).await
    }

    /// Gives the command all that the reader has.
    pub async fn take_input(&self, reader: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        let closed = || io::Error::new(io::ErrorKind::InvalidInput, "the command's input is not open");
        let input = self.input.borrow().clone().ok_or_else(closed)?;
        let mut buffer = vec![0; READ_BYTES];
        while let count @ 1.. = reader.read(&mut buffer).await? {
            input.write_all(&buffer[..count]).await?;
        }
        Ok(())
    }

    /// Serves an onlooker's stream, until the command ends or sandcast goes away.
    pub async fn watch(self: Rc<Self>, stream: Stream) -> io::Result<()> {
        let (reader, writer) = stream.into_inner();
        let feeding = spawn_local(self.clone().feed(reader));
        let outcome = self.show(writer).await;
        feeding.abort();
        outcome
    }

    /// Tells a command on a terminal that the terminal is gone. An interactive shell ignores TERM, but not that.
    pub fn hang_up(&self) {
        if self.has_terminal {
            self.signal(Signal::HUP);
        }
    }

    pub fn exit(&self) -> Option<Exit> {
        *self.exit.borrow()
    }

    pub fn is_running_as(&self, pid: Pid) -> bool {
        self.pid == pid && self.exit.borrow().is_none()
    }

    pub fn exited(&self, code: u8) -> Exit {
        let exit = Exit { code, timed_out: self.timed_out.get() };
        self.exit.send_replace(Some(exit));
        exit
    }

    /// The main command gets a signal alone, as under an init. Any other gets it with its process group.
    pub fn signal(&self, signal: Signal) {
        // Once it has been reaped, its number may be another process's.
        if !self.is_running_as(self.pid) {
            return;
        }
        // A command that has only just started has no group yet.
        if self.role == Role::Main || kill_process_group(self.pid, signal).is_err() {
            let _ = kill_process(self.pid, signal);
        }
    }

    pub fn signal_by_number(&self, number: i32) -> io::Result<()> {
        self.signal(Signal::from_named_raw(number).ok_or(io::Error::other("there is no such signal"))?);
        Ok(())
    }

    pub fn terminate(self: &Rc<Self>, grace: Duration) {
        self.signal(Signal::TERM);
        let process = self.clone();
        spawn_local(async move {
            if tokio::time::timeout(grace, process.wait()).await.is_err() {
                process.signal(Signal::KILL);
            }
        });
    }

    pub fn resize(&self, size: Size) -> io::Result<()> {
        match &*self.input.borrow() {
            Some(terminal) if self.has_terminal => terminal.resize(size),
            _ => Err(io::Error::other("the command has no terminal")),
        }
    }

    pub async fn wait(&self) -> Exit {
        let mut exits = self.exit.subscribe();
        let exit = exits.wait_for(Option::is_some).await.map(|exit| *exit);
        exit.ok().flatten().unwrap_or(Exit::KILLED)
    }

    async fn feed(self: Rc<Self>, mut reader: Reader) {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(count @ 1..) = reader.read(&mut buffer).await {
            let Some(input) = self.input.borrow().clone() else { break };
            if input.write_all(&buffer[..count]).await.is_err() {
                break;
            }
        }
        self.close_input();
    }

    pub fn close_input(&self) {
        if !self.has_terminal {
            self.input.take();
        }
    }

    /// Sends the command's id, its backlog, and then its output as it comes.
    async fn relay(&self, mut writer: Writer) -> io::Result<()> {
        let (queue, mut frames) = mpsc::channel(2);
        self.attached.borrow_mut().push(queue);
        self.expects_attach.set(false);
        self.on_attach.notify_one();
        let mut backlog = self.backlog.take().frames;
        backlog.extend(self.last_frame.borrow().clone());
        frame::send(&mut writer, &Reply::Ok(self.id)).await?;
        loop {
            let next = match backlog.pop_front() {
                Some(earlier) => earlier,
                None => tokio::select! {
                    next = frames.recv() => next.ok_or(io::ErrorKind::TimedOut)?,
                    () = writer.closed() => return Err(io::ErrorKind::BrokenPipe.into()),
                },
            };
            frame::write(&mut writer, &next).await?;
            if matches!(Output::from_frame(&next), Ok(Output::Exit(_))) {
                return writer.shutdown().await;
            }
        }
    }

    /// Sends the command's id, its scrollback, and then as much of its output as the onlooker keeps up with.
    async fn show(&self, mut writer: Writer) -> io::Result<()> {
        let mut frames = self.onlookers.as_ref().ok_or(io::ErrorKind::Unsupported)?.subscribe();
        let scrollback = Output::Stdout(self.scrollback.borrow().iter().copied().collect());
        let last_frame = self.last_frame.borrow().clone();
        frame::send(&mut writer, &Reply::Ok(self.id)).await?;
        frame::write(&mut writer, &scrollback.to_frame()).await?;
        loop {
            let next = match &last_frame {
                Some(last) => last.clone(),
                None => tokio::select! {
                    received = frames.recv() => match received {
                        Ok(next) => next,
                        Err(_) => continue,
                    },
                    () = writer.closed() => return Err(io::ErrorKind::BrokenPipe.into()),
                },
            };
            frame::write(&mut writer, &next).await?;
            if matches!(Output::from_frame(&next), Ok(Output::Exit(_))) {
                return writer.shutdown().await;
            }
        }
    }

    async fn publish_all(self: Rc<Self>, output: Source, errors: Option<Source>) {
        let of_errors = async {
            if let Some(errors) = errors {
                self.publish_from(errors, Output::Stderr).await;
            }
        };
        tokio::join!(self.publish_from(output, Output::Stdout), of_errors);
        let exit = Output::Exit(self.wait().await);
        self.last_frame.replace(Some(exit.to_frame()));
        self.publish(exit).await;
        if self.role == Role::Called {
            self.input.take();
        }
    }

    /// Publishes what one of the command's streams has, up to the command's end.
    async fn publish_from(&self, mut source: Source, as_output: fn(Vec<u8>) -> Output) {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let read = tokio::select! {
                biased;
                _ = self.wait() => break,
                read = source.read(&mut buffer) => read,
            };
            let Ok(count @ 1..) = read else { return };
            self.publish(as_output(buffer[..count].to_vec())).await;
        }
        let mut left = PIPE_BYTES;
        while left > 0
            && let Ok(count @ 1..) = source.read_now(&mut buffer)
        {
            left = left.saturating_sub(count);
            self.publish(as_output(buffer[..count].to_vec())).await;
        }
        // A process that it left in the background would die of a closed pipe.
        spawn_local(async move { while let Ok(1..) = source.read(&mut buffer).await {} });
    }

    /// Waits for the attached streams to take the frame. With none, the frame goes to the backlog.
    async fn publish(&self, output: Output) {
        let frame = output.to_frame();
        if let Some(onlookers) = &self.onlookers {
            let _ = onlookers.send(frame.clone());
            if let Output::Stdout(bytes) | Output::Stderr(bytes) = &output {
                let mut scrollback = self.scrollback.borrow_mut();
                scrollback.extend(bytes);
                let surplus = scrollback.len().saturating_sub(BACKLOG_BYTES);
                scrollback.drain(..surplus);
            }
        }
        let is_full = self.backlog.borrow().bytes + frame.len() > BACKLOG_BYTES;
        if is_full && self.expects_attach.replace(false) {
            let _ = tokio::time::timeout(FIRST_ATTACH, self.on_attach.notified()).await;
        }
        self.attached.borrow_mut().retain(|queue| !queue.is_closed());
        let attached = self.attached.borrow().clone();
        let mut is_taken = false;
        for queue in attached {
            is_taken |= self.hand_to(&queue, &frame).await;
        }
        if !is_taken {
            self.backlog.borrow_mut().push(frame);
        }
    }

    /// Waits for one stream to take the frame. A stream that holds up another is dropped.
    async fn hand_to(&self, queue: &mpsc::Sender<Vec<u8>>, frame: &[u8]) -> bool {
        loop {
            if let Ok(place) = tokio::time::timeout(STALL, queue.reserve()).await {
                return place.map(|place| place.send(frame.to_vec())).is_ok();
            }
            let mut attached = self.attached.borrow_mut();
            if attached.iter().any(|other| !other.same_channel(queue) && !other.is_closed()) {
                attached.retain(|other| !other.same_channel(queue));
                return false;
            }
        }
    }
}

impl Backlog {
    fn push(&mut self, frame: Vec<u8>) {
        self.bytes += frame.len();
        self.frames.push_back(frame);
        while self.bytes > BACKLOG_BYTES
            && let Some(oldest) = self.frames.pop_front()
        {
            self.bytes -= oldest.len();
        }
    }
}
