//! An image's `User`, as the numbers that a runtime makes of it.

use std::fmt;

/// A user and a group, by number.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

/// The text of an image's `/etc/passwd` and `/etc/group`.
#[derive(Debug, Default)]
pub struct Accounts {
    pub passwd: String,
    pub group: String,
}

impl Ids {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
}

impl fmt::Display for Ids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}

impl Accounts {
    /// The ids of `USER` or `USER:GROUP`, each a name or a number. `None` if a name is not in the files.
    /// As under runc, a number with no account is in group 0.
    pub fn resolve(&self, given: &str) -> Option<Ids> {
        let (user, group) = given.split_once(':').unwrap_or((given, ""));
        let user = if user.is_empty() { "0" } else { user };
        let own = match find(&self.passwd, user) {
            Some(fields) => Ids { uid: fields[2].parse().ok()?, gid: fields.get(3)?.parse().ok()? },
            None => Ids { uid: number(user)?, gid: 0 },
        };
        let gid = match find(&self.group, group) {
            _ if group.is_empty() => own.gid,
            Some(fields) => fields[2].parse().ok()?,
            None => number(group)?,
        };
        Some(Ids { gid, ..own })
    }
}

/// The fields of the first line with this name or id.
fn find<'a>(file: &'a str, wanted: &str) -> Option<Vec<&'a str>> {
    let column = if wanted.parse::<u32>().is_ok() { 2 } else { 0 };
    file.lines()
        .map(|line| Vec::from_iter(line.trim().split(':')))
        .find(|fields| fields.len() > 2 && fields[column] == wanted)
}

fn number(word: &str) -> Option<u32> {
    if word == "root" { Some(0) } else { word.parse().ok() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_user_gets_both_numbers() {
        let accounts = Accounts {
            passwd: "# note\nroot:x:0:0::/root:/bin/sh\r\nagent:x:1000:1001::/home/agent:/bin/sh".into(),
            group: "staff:x:50:agent\n".into(),
        };
        for (given, ids) in [
            ("", "0:0"),
            ("root", "0:0"),
            ("agent", "1000:1001"),
            ("agent:", "1000:1001"),
            ("1000", "1000:1001"),
            ("7", "7:0"),
            ("7:8", "7:8"),
            ("agent:staff", "1000:50"),
            (":staff", "0:50"),
        ] {
            assert_eq!(accounts.resolve(given).unwrap().to_string(), ids, "{given}");
        }
        assert_eq!(accounts.resolve("nobody"), None);
        assert_eq!(accounts.resolve("agent:none"), None);
    }
}
