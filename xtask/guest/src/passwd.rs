//! Users and groups, as an image's two files have them.

use serde::{Deserialize, Serialize};

/// The highest id that the engines take.
const MAX_ID: u32 = i32::MAX as u32;

/// A user of the container, with their groups and home.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
    /// The main group, and those that list the user.
    pub groups: Vec<u32>,
    pub home: String,
}

impl Account {
    /// Looks up `USER` or `USER:GROUP`, each a name or a number.
    ///
    /// This follows runc: a number needs no account, and naming a group leaves out the user's others.
    pub fn resolve(given: &str, passwd: &str, groups: &str) -> Option<Self> {
        let (user, group) = given.split_once(':').unwrap_or((given, ""));
        let user = if user.is_empty() { "0" } else { user };
        let listed = entry(passwd, user);
        let mut account = match listed.as_deref() {
            Some([_, _, uid, gid, _, home, ..]) => Self::new(id(uid)?, id(gid)?, home),
            Some([_, _, uid, gid, ..]) => Self::new(id(uid)?, id(gid)?, "/"),
            _ => Self::new(id(user)?, 0, "/"),
        };
        if !group.is_empty() {
            let gid = id(entry(groups, group).map_or(group, |fields| fields[2]))?;
            return Some(Self::new(account.uid, gid, &account.home));
        }
        let Some(listed) = listed else { return Some(account) };
        for fields in entries(groups) {
            let is_member =
                fields.get(3).is_some_and(|members| members.split(',').any(|name| name == listed[0]));
            if is_member && let Some(gid) = id(fields[2]) {
                account.groups.push(gid);
            }
        }
        Some(account)
    }

    fn new(uid: u32, gid: u32, home: &str) -> Self {
        Self { uid, gid, groups: vec![gid], home: home.to_owned() }
    }
}

/// The fields of each line that has a name and an id.
fn entries(file: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = file.lines().map(|line| Vec::from_iter(line.trim().split(':')));
    lines.filter(|fields| fields.len() > 2)
}

/// The fields of the line in `passwd` or `group` that has this name or number.
pub fn entry<'a>(file: &'a str, name_or_id: &str) -> Option<Vec<&'a str>> {
    let column = if name_or_id.parse::<u32>().is_ok() { 2 } else { 0 };
    entries(file).find(|fields| fields[column] == name_or_id)
}

fn id(word: &str) -> Option<u32> {
    match word.parse() {
        Ok(number @ ..=MAX_ID) => Some(number),
        _ if word == "root" => Some(0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_gets_what_runc_gives() {
        let passwd = "root:x:0:0::/root:/bin/sh\r\nagent:x:1000:1001::/home/agent:/bin/sh";
        let resolve = |given| {
            let account = Account::resolve(given, passwd, "staff:x:50:other,agent\nwheel:x:10:agents\n")?;
            Some(format!("{}:{} {:?} {}", account.uid, account.gid, account.groups, account.home))
        };
        for (given, expected) in [
            ("", "0:0 [0] /root"),
            ("agent", "1000:1001 [1001, 50] /home/agent"),
            ("1000", "1000:1001 [1001, 50] /home/agent"),
            ("agent:wheel", "1000:10 [10] /home/agent"),
            ("7", "7:0 [0] /"),
            ("7:8", "7:8 [8] /"),
        ] {
            assert_eq!(resolve(given).unwrap(), expected);
        }
        // To the kernel, the highest number means "leave it as it is", which would be root.
        for given in ["nobody", "agent:none", "4294967295", "-1", "7:4294967295"] {
            assert_eq!(resolve(given), None, "{given}");
        }
    }
}
