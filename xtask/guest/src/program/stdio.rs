//! A command's standard streams: three pipes, or a terminal.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::pty::OpenptFlags;
use rustix::termios::Winsize;
use sandcast_guest::protocol::Size;
use tokio::io::{AsyncReadExt, Interest};
use tokio::net::unix::pipe::{Receiver, Sender};

/// The guest's end of a command's input.
pub struct Sink(Sender);

/// The guest's end of a command's output.
pub struct Source(Receiver);

/// The guest's ends of one command's streams.
pub struct Ends {
    pub input: Sink,
    pub output: Source,
    /// On a terminal, errors are part of the output.
    pub errors: Option<Source>,
}

/// Gives the command three pipes. They are its user's own, or it could not open `/dev/stdout`.
pub fn pipes(command: &mut Command, uid: u32) -> io::Result<Ends> {
    let (stdin, input) = io::pipe()?;
    let (output, stdout) = io::pipe()?;
    let (errors, stderr) = io::pipe()?;
    command.stdin(owned_by(stdin.into(), uid));
    command.stdout(owned_by(stdout.into(), uid));
    command.stderr(owned_by(stderr.into(), uid));
    Ok(Ends {
        input: Sink::new(input.into())?,
        output: Source::new(output.into())?,
        errors: Some(Source::new(errors.into())?),
    })
}

pub fn terminal(command: &mut Command, uid: u32, size: Size) -> io::Result<Ends> {
    let master = rustix::pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    rustix::pty::unlockpt(&master)?;
    let name = rustix::pty::ptsname(&master, Vec::new())?;
    let device = rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?;
    let device = owned_by(device, uid);
    command.stdin(device.try_clone()?).stdout(device.try_clone()?).stderr(device);
    let input = Sink::new(master.try_clone()?)?;
    input.resize(size)?;
    Ok(Ends { input, output: Source::new(master)?, errors: None })
}

fn owned_by(stream: OwnedFd, uid: u32) -> OwnedFd {
    if rustix::process::geteuid().as_raw() != uid {
        // Some runtimes have no owners for pipes, and then no check of them either.
        let _ = std::os::unix::fs::fchown(&stream, Some(uid), None);
    }
    stream
}

impl Source {
    fn new(stream: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&stream, true)?;
        // The check is for a pipe, and a terminal works as well.
        Receiver::from_owned_fd_unchecked(stream).map(Self)
    }

    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).await
    }

    /// Fails if there is nothing to read yet.
    pub fn read_now(&self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(&self.0, buffer)?)
    }
}

impl Sink {
    fn new(stream: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&stream, true)?;
        Sender::from_owned_fd_unchecked(stream).map(Self)
    }

    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            // A terminal that every process has left stays ready, and never takes more.
            if self.0.ready(Interest::WRITABLE).await?.is_write_closed() {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            match self.0.try_write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => bytes = &bytes[written?..],
            }
        }
        Ok(())
    }

    pub fn resize(&self, size: Size) -> io::Result<()> {
        let size = Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 };
        Ok(rustix::termios::tcsetwinsize(&self.0, size)?)
    }
}
