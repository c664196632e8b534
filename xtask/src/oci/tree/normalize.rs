//! Takes out of a built tree what differs from one build to the next.

use std::io::{self, Read, Seek, SeekFrom, Write};

use super::{EPOCH, Node, Tree};
use crate::oci::Digest;

/// What a build's commands leave, or an engine mounts, at and below these stays as the base has it.
const VOLATILE: [&str; 22] = [
    ".dockerenv",
    "dev",
    "proc",
    "sys",
    "sandcast-vendor",
    "etc/hostname",
    "etc/hosts",
    "etc/mtab",
    "etc/resolv.conf",
    "etc/shadow-",
    "run/.containerenv",
    "root/.cache/pip",
    "root/.npm",
    "root/.wget-hsts",
    "tmp/node-compile-cache",
    "var/cache/apt",
    "var/cache/fontconfig",
    "var/cache/ldconfig/aux-cache",
    "var/cache/man",
    "var/lib/apt/lists",
    "var/lib/dbus/machine-id",
    "var/lib/systemd/random-seed",
];
/// One host key in every container would be no key at all.
const HOST_KEYS: &str = "etc/ssh/ssh_host_";
/// These keep their mode and owner, for whatever writes to them later.
const EMPTIED: [&str; 2] = ["var/log/", "etc/machine-id"];
const SECONDS_A_DAY: u64 = 86_400;

/// `spool` holds the contents of both trees, and takes those that are changed here.
pub fn normalize(base: &Tree, built: &Tree, spool: &mut (impl Read + Write + Seek)) -> io::Result<Tree> {
    let is_volatile = |path: &[u8]| {
        path.starts_with(HOST_KEYS.as_bytes())
            || VOLATILE.iter().any(|root| {
                path.strip_prefix(root.as_bytes()).is_some_and(|rest| matches!(rest, [] | [b'/', ..]))
            })
    };
    let kept = built.0.iter().filter(|(path, _)| !is_volatile(path));
    let has_home = |path: &[u8]| {
        crate::oci::paths::parent(path)
            .is_none_or(|folder| built.0.contains_key(folder) || is_volatile(folder))
    };
    let restored = base.0.iter().filter(|(path, _)| is_volatile(path) && has_home(path));
    let mut tree = Tree(kept.chain(restored).map(|(path, node)| (path.clone(), node.clone())).collect());
    tree.count_links();

    // Sources before their bytecode, which must record the time that the source ends up with.
    let (bytecode, others): (Vec<_>, Vec<_>) =
        tree.0.keys().cloned().partition(|path| path.ends_with(b".pyc"));
    for path in others.into_iter().chain(bytecode) {
        let mut node = tree.0[&path].clone();
        let is_plain = node.facts.content.is_some() && node.facts.names.is_none();
        let is_new = base.0.get(&path).is_none_or(|old| old.facts != node.facts);
        if is_plain && is_new && EMPTIED.iter().any(|prefix| path.starts_with(prefix.as_bytes())) {
            rewrite(&mut node, spool, Vec::clear)?;
        } else if is_plain && is_new && path == b"etc/shadow" {
            rewrite(&mut node, spool, |text| {
                *text = without_days(&String::from_utf8_lossy(text)).into_bytes()
            })?;
        } else if let Some((before, after)) = source_of(&path)
            .and_then(|source| Some((built.0.get(&source)?.mtime, tree.0.get(&source)?.mtime)))
            && is_plain
            && before != after
        {
            rewrite(&mut node, spool, |bytecode| restamp(bytecode, before, after))?;
        }
        node.mtime = base.0.get(&path).filter(|old| old.facts == node.facts).map_or(EPOCH, |old| old.mtime);
        tree.0.insert(path, node);
    }
    Ok(tree)
}

fn rewrite(
    node: &mut Node,
    spool: &mut (impl Read + Write + Seek),
    change: impl FnOnce(&mut Vec<u8>),
) -> io::Result<()> {
    let mut content = Vec::new();
    spool.seek(SeekFrom::Start(node.offset))?;
    spool.take(node.facts.size).read_to_end(&mut content)?;
    change(&mut content);
    node.offset = spool.seek(SeekFrom::End(0))?;
    (node.facts.size, node.facts.content) = (content.len() as u64, Some(Digest::of(&content)));
    spool.write_all(&content)
}

/// `a/__pycache__/b.cpython-311.pyc` is of `a/b.py`.
fn source_of(path: &[u8]) -> Option<Vec<u8>> {
    let (folder, name) = std::str::from_utf8(path).ok()?.strip_suffix(".pyc")?.rsplit_once("__pycache__/")?;
    let module = name.rsplit_once(".cpython-").or_else(|| name.split_once('.'))?.0;
    Some(format!("{folder}{module}.py").into_bytes())
}

/// Bytecode is valid while its header has the source's time (PEP 552). Stale bytecode stays stale.
fn restamp(bytecode: &mut [u8], before: u64, after: u64) {
    if let Some([0, 0, 0, 0, stamp @ ..]) = bytecode.get_mut(4..12) {
        // A builder may round the source's time up, where Python cut it off.
        let was_valid =
            [before, before.saturating_sub(1)].iter().any(|time| *stamp == (*time as u32).to_le_bytes());
        stamp.copy_from_slice(&if was_valid { after as u32 } else { 0 }.to_le_bytes());
    }
}

/// The third field is the day on which the account was made. Zero has a meaning, and stays.
fn without_days(shadow: &str) -> String {
    let lines = shadow.lines().map(|line| {
        let mut fields: Vec<String> = line.split(':').map(str::to_owned).collect();
        if let Some(day) = fields.get_mut(2).filter(|day| day.parse::<u64>().is_ok_and(|day| day > 0)) {
            *day = (EPOCH / SECONDS_A_DAY).to_string();
        }
        fields.join(":") + "\n"
    });
    lines.collect()
}
