//! Starting a command as its user, in a session of its own.
//!
//! The guest starts itself again as a launcher, which gives up root and then becomes the command. That takes the place
//! of code between `fork` and `exec`, which Rust allows only as unsafe.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Gid, Pid, Uid};
use sandcast_guest::protocol::{Config, Spawn};
use serde::{Deserialize, Serialize};

use crate::account::{self, Account, Names};
use crate::stdio::{self, Ends};
use crate::{at, complain};

/// What the engines give a container whose image sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// What the launcher does before it becomes the command.
#[derive(Serialize, Deserialize)]
struct Plan {
    account: Account,
    workdir: PathBuf,
    /// Whether a program has chosen the folder. Then the user must be able to enter it by themselves.
    is_workdir_untrusted: bool,
    has_terminal: bool,
}

pub fn start(spawn: &Spawn, config: &Config) -> io::Result<(Pid, Ends)> {
    let account = match &spawn.call {
        Some(call) => account::of(&call.caller, config)?,
        None => account::find(spawn.user.as_ref().unwrap_or(&config.user))?,
    };
    account::refuse_unless_reachable(&account)?;
    let starts_at_home =
        spawn.call.is_some() && config.workdir.is_empty() && Path::new(&account.home).is_dir();
    let usual = if starts_at_home { &account.home } else { &config.workdir };
    let workdir = Path::new("/").join(usual).join(spawn.workdir.as_deref().unwrap_or(""));
    if !workdir.is_dir() {
        let message = format!("{} is not a folder in the sandbox", workdir.display());
        return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
    }
    let mut launcher = Command::new("/proc/self/exe");
    launcher.env_clear();
    if spawn.call.is_some() {
        let name = Names::load()?.user(account.uid);
        launcher.envs([("USER", &name), ("LOGNAME", &name)]);
    }
    launcher.envs(environment(spawn, config, &account));
    let ends = match spawn.terminal {
        Some(size) => stdio::terminal(&mut launcher, account.uid, size)?,
        None => stdio::pipes(&mut launcher, account.uid)?,
    };
    let is_workdir_untrusted = spawn.call.is_some() && spawn.workdir.is_some();
    let plan = Plan { account, workdir, is_workdir_untrusted, has_terminal: spawn.terminal.is_some() };
    launcher.arg("launch").arg(serde_json::to_string(&plan)?).args(&spawn.command);
    // The supervisor reaps it.
    let child = launcher.spawn()?;
    Ok((Pid::from_child(&child), ends))
}

/// What an engine would give the command, under what sandcast says.
fn environment(spawn: &Spawn, config: &Config, account: &Account) -> BTreeMap<String, String> {
    let hostname = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let mut variables = BTreeMap::from([
        ("PATH".to_owned(), DEFAULT_PATH.to_owned()),
        ("HOME".to_owned(), account.home.clone()),
        ("HOSTNAME".to_owned(), hostname),
    ]);
    if spawn.terminal.is_some() {
        variables.insert("TERM".to_owned(), "xterm".to_owned());
    }
    variables.extend(config.env.iter().chain(&config.secrets).chain(&spawn.env).cloned());
    variables
}

/// Runs in the launcher. It returns only if the command could not be started, with the exit code that a shell has for that.
pub fn become_command(plan: &str, command: &[&str]) -> io::Result<u8> {
    let Plan { account, workdir, is_workdir_untrusted, has_terminal } = serde_json::from_str(plan)?;
    let [program, arguments @ ..] = command else { return Err(io::Error::other("the command is empty")) };
    rustix::process::setsid()?;
    if has_terminal {
        rustix::process::ioctl_tiocsctty(io::stdin())?;
    }
    // The image's own folder is entered as root, as an engine does it.
    if !is_workdir_untrusted {
        std::env::set_current_dir(&workdir).map_err(at(&workdir))?;
    }
    switch_to(&account)?;
    if is_workdir_untrusted {
        std::env::set_current_dir(&workdir).map_err(at(&workdir))?;
    }
    let error = Command::new(program).args(arguments).exec();
    complain(format!("cannot run {program}: {error}"));
    Ok(if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { NOT_EXECUTABLE })
}

/// Leaving uid 0 also drops every capability.
fn switch_to(account: &Account) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        let groups: Vec<Gid> = account.groups.iter().copied().map(Gid::from_raw).collect();
        rustix::thread::set_thread_groups(&groups)?;
        rustix::thread::set_thread_gid(Gid::from_raw(account.gid))?;
        rustix::thread::set_thread_uid(Uid::from_raw(account.uid))?;
    }
    Ok(())
}
