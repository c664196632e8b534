//! The guest in a pod: its two init containers, its door, and starting again without losing the container.

use std::fs::File;
use std::io::{self, Read};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use ed25519_compact::{PublicKey, Signature};
use sandcast_guest::passwd::Account;
use sandcast_guest::pod::{self, CHALLENGE_BYTES, HALTED, PORT, PROOF_BYTES, RUNNING, VOLUME, WORKSPACE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::{archive, at, everyone, index};

/// How long a caller has for its proof.
const PATIENCE: Duration = Duration::from_secs(10);

static POD: OnceLock<Pod> = OnceLock::new();

pub struct Pod {
    name: String,
    /// Of the only key that may call, as hex digits.
    key: String,
    /// How long it lasts unless sandcast says otherwise.
    pub life: Duration,
    is_halted: bool,
}

/// This pod, if the guest is in one.
pub fn current() -> Option<&'static Pod> {
    POD.get()
}

pub fn begin(name: &str, key: &str, seconds: &str, state: &str) -> io::Result<&'static Pod> {
    let life = Duration::from_secs(seconds.parse().map_err(io::Error::other)?);
    Ok(POD.get_or_init(|| Pod {
        name: name.to_owned(),
        key: key.to_owned(),
        life,
        is_halted: state == "halted",
    }))
}

/// The first init container: it puts the guest on the volume, and makes the folders there as the pod's user's own.
pub fn install() -> io::Result<()> {
    for folder in ["own", "shared", "workspace"] {
        std::fs::create_dir_all(Path::new(VOLUME).join(folder))?;
    }
    std::fs::copy("/proc/self/exe", Path::new(VOLUME).join("shared/guest")).map(drop)
}

/// The second, in the sandbox's own image: it copies what that has at the place which the volume will hide.
pub fn fill() -> io::Result<()> {
    let workspace = Path::new(WORKSPACE);
    let mut listed = Vec::new();
    index::list(workspace, &mut listed)?;
    let mut names = Vec::new();
    for entry in listed.split_inclusive(|byte| *byte == 0) {
        names.extend(&entry[1..]);
    }
    let uid = rustix::process::geteuid().as_raw();
    let gid = rustix::process::getegid().as_raw();
    let owner = Account { uid, gid, groups: Vec::new(), home: String::new() };
    let (mut reader, writer) = io::pipe()?;
    std::thread::scope(|scope| {
        let packing = scope.spawn(|| archive::pack(&names[..], workspace, io::BufWriter::new(writer)));
        let unpacked =
            archive::unpack(io::BufReader::new(&mut reader), &Path::new(VOLUME).join("workspace"), &owner);
        io::copy(&mut reader, &mut io::sink())?;
        packing.join().map_err(|_| io::Error::other("copying failed"))?.and(unpacked).map_err(at(workspace))
    })
}

impl Pod {
    pub async fn listen(&self) -> io::Result<TcpListener> {
        let addresses: [SocketAddr; 2] =
            [(Ipv6Addr::UNSPECIFIED, PORT).into(), (Ipv4Addr::UNSPECIFIED, PORT).into()];
        TcpListener::bind(&addresses[..]).await
    }

    /// Fails unless the caller proves that it has the key.
    pub async fn admit(&self, caller: &mut TcpStream) -> io::Result<()> {
        pod::keep_alive(&*caller)?;
        let mut challenge = [0; CHALLENGE_BYTES];
        File::open("/dev/urandom")?.read_exact(&mut challenge)?;
        caller.write_all(&challenge).await?;
        let mut proof = [0; PROOF_BYTES];
        tokio::time::timeout(PATIENCE, caller.read_exact(&mut proof)).await??;
        let digits = self
            .key
            .as_bytes()
            .chunks(2)
            .filter_map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        let key = PublicKey::from_slice(&Vec::from_iter(digits));
        let verdict =
            key.and_then(|key| key.verify(pod::statement(&self.name, &challenge), &Signature::new(proof)));
        verdict.map_err(|_| io::ErrorKind::PermissionDenied)?;
        caller.write_all(&[if self.is_halted { HALTED } else { RUNNING }]).await
    }

    /// Ends every process, and becomes a new guest with the time that is left. It returns only if that fails.
    pub fn restart(&self, is_halted: bool, left: Duration) -> io::Error {
        everyone::kill();
        let state = if is_halted { "halted" } else { "running" };
        Command::new("/proc/self/exe")
            .args(["serve", "pod", &self.name, &self.key, &left.as_secs().to_string(), state])
            .exec()
    }
}
