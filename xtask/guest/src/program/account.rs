//! Users and groups. A static program cannot ask the C library for them, so this reads the image's two files.

use std::io;

use rustix::process::{Gid, Uid};
use sandcast_guest::calls::Caller;
pub use sandcast_guest::passwd::Account;
use sandcast_guest::passwd::entry;
use sandcast_guest::protocol::Config;

use crate::at;

/// Looks up `USER` or `USER:GROUP`, each a name or a number.
pub fn find(given: &str) -> io::Result<Account> {
    let found = Account::resolve(given, &read("/etc/passwd")?, &read("/etc/group")?);
    found.ok_or_else(|| {
        io::Error::new(io::ErrorKind::InvalidInput, format!("the image has no user or group `{given}`"))
    })
}

/// The account that a program's call gets.
pub fn of(caller: &Caller, config: &Config) -> io::Result<Account> {
    let own = find(&config.user)?;
    let Some(user) = &caller.user else { return Ok(own) };
    let wanted = find(user)?;
    let is_root = wanted.uid == 0 || wanted.groups.contains(&0);
    if is_root && !caller.may_be_root && own.uid != 0 && wanted != own {
        let message = format!("`{user}` has root's rights, which this sandbox gives only with `--sudo`");
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, message));
    }
    Ok(wanted)
}

/// Has this thread alone act with the account's rights. It stays root's own, so no command can send it a signal.
pub fn act_as(account: &Account) -> io::Result<()> {
    refuse_unless_reachable(account)?;
    if rustix::process::geteuid().is_root() {
        let groups: Vec<Gid> = account.groups.iter().copied().map(Gid::from_raw).collect();
        rustix::thread::set_thread_groups(&groups)?;
        rustix::thread::set_thread_res_gid(Gid::ROOT, Gid::from_raw(account.gid), Gid::ROOT)?;
        rustix::thread::set_thread_res_uid(Uid::ROOT, Uid::from_raw(account.uid), Uid::ROOT)?;
    }
    Ok(())
}

/// Fails unless the guest can become this user. A guest that is not root has only its own user.
pub fn refuse_unless_reachable(account: &Account) -> io::Result<()> {
    let own = rustix::process::geteuid();
    if own.is_root() || own.as_raw() == account.uid {
        return Ok(());
    }
    let message = format!("this sandbox runs every command as the user {}", own.as_raw());
    Err(io::Error::new(io::ErrorKind::PermissionDenied, message))
}

/// The names of the image's users and groups.
pub struct Names {
    passwd: String,
    groups: String,
}

impl Names {
    pub fn load() -> io::Result<Self> {
        Ok(Self { passwd: read("/etc/passwd")?, groups: read("/etc/group")? })
    }

    pub fn user(&self, uid: u32) -> String {
        name_in(&self.passwd, uid)
    }

    pub fn group(&self, gid: u32) -> String {
        name_in(&self.groups, gid)
    }
}

/// The name of a user or a group. An id that has no name stands for itself.
fn name_in(file: &str, id: u32) -> String {
    let number = id.to_string();
    entry(file, &number).map_or(number, |fields| fields[0].to_owned())
}

/// An image need not have the file.
fn read(path: &str) -> io::Result<String> {
    match std::fs::metadata(path) {
        // Opening a pipe in its place would never return.
        Ok(about) if about.is_file() => {
            Ok(String::from_utf8_lossy(&std::fs::read(path).map_err(at(path))?).into())
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at(path)(error)),
        _ => Ok(String::new()),
    }
}
