//! Reaching a guest over a socket of this machine's, with the engine out of the way.
//!
//! A container's folder holds `channel`, the socket, and `shared`, which is mounted. The guest fetches the listening
//! end of `channel` through `shared` once, as it starts. So the socket has no path inside, and no command can reach it.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use sandcast_guest::protocol::{HANDOVER, SHARED};

use super::flags;
use crate::backend::{Error, Guest};
use crate::sandbox::spec::Mount;

const CHANNEL: &str = "channel";
const MOUNTED: &str = "shared";
/// How long one try waits for the guest, before the engine is asked whether it still runs.
const ONE_TRY: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
const PATIENCE: Duration = Duration::from_secs(60);

/// A socket that waits to be fetched by a guest that is starting.
pub struct Handover {
    channel: UnixListener,
    door: UnixListener,
    door_path: PathBuf,
    begun_at: Instant,
}

/// Makes a container's folder, with the guest program in it.
pub fn prepare(folder: &Path, guest: &[u8]) -> io::Result<()> {
    // The outer folder keeps this machine's other users out.
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mounted = folder.join(MOUNTED);
    fs_err::create_dir(&mounted)?;
    fs_err::write(mounted.join("guest"), guest)?;
    for path in [mounted.join("guest"), mounted] {
        fs_err::set_permissions(path, PermissionsExt::from_mode(0o755))?;
    }
    Ok(())
}

/// The last arguments of `docker run`.
pub fn arguments(folder: &Path, image: String) -> Vec<String> {
    let mount = Mount { source: folder.join(MOUNTED), target: SHARED.into(), is_read_only: true };
    vec![
        flags::bind(&mount),
        format!("--entrypoint={SHARED}/guest"),
        image,
        "serve".into(),
        "handover".into(),
    ]
}

pub fn connect(folder: &Path) -> Result<Guest, Error> {
    match by_short_path(folder, CHANNEL, UnixStream::connect) {
        Ok(socket) => Ok(Guest::over_socket(socket)?),
        Err(error) if matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound) => {
            Err(Error::NotRunning)
        }
        Err(error) => Err(error.into()),
    }
}

impl Handover {
    pub fn begin(folder: &Path) -> io::Result<Self> {
        let mounted = folder.join(MOUNTED);
        let door_path = mounted.join(HANDOVER);
        // An earlier start of the container leaves these.
        for path in [&folder.join(CHANNEL), &door_path] {
            let _ = std::fs::remove_file(path);
        }
        let channel = by_short_path(folder, CHANNEL, UnixListener::bind)?;
        let door = by_short_path(&mounted, HANDOVER, UnixListener::bind)?;
        Ok(Self { channel, door, door_path, begun_at: Instant::now() })
    }

    /// Waits a moment for the guest, and gives whether it came and has the socket.
    pub fn try_finish(&self) -> io::Result<bool> {
        let mut polled = [PollFd::new(&self.door, PollFlags::IN)];
        if rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, Some(&ONE_TRY)))? == 0 {
            return Ok(false);
        }
        let (guest, _) = self.door.accept()?;
        fs_err::remove_file(&self.door_path)?;
        let sockets = [self.channel.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sockets));
        rustix::net::sendmsg(guest, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
        Ok(true)
    }

    pub fn is_overdue(&self) -> bool {
        self.begun_at.elapsed() > PATIENCE
    }
}

/// Uses a socket through an open folder, since its own path may be longer than the 107 bytes that an address holds.
fn by_short_path<T>(
    folder: &Path,
    name: &str,
    use_it: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let opened = fs_err::File::open(folder)?;
    use_it(format!("/proc/self/fd/{}/{name}", opened.as_raw_fd()))
}
