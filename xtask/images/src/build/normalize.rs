//! Takes out of a built tree what differs from one build to the next.

use std::collections::HashSet;
use std::io::{self, Read};

use sandcast_core::oci::{Digest, paths};

use crate::layer::Tree;
use crate::layer::tree::{Content, EPOCH, File};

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

/// Takes out of a built tree all that differs from one build to the next. What matches a pattern in `keep` loses only
/// its time.
///
/// Also gives each file that the build made or changed, and that is no longer as the build left it.
pub fn normalize(
    base: &Tree<File>,
    built: &Tree<File>,
    keep: &[String],
) -> io::Result<(Tree<File>, Vec<String>)> {
    let patterns: Vec<_> = keep.iter().flat_map(|path| glob::Pattern::new(&paths::clean(path))).collect();
    let is_named =
        |path: &str| patterns.iter().any(|pattern| paths::ancestors(path).any(|part| pattern.matches(part)));
    let kept: HashSet<&str> =
        built.files.keys().filter(|path| is_named(path)).flat_map(|path| paths::ancestors(path)).collect();
    let is_volatile = |path: &str| {
        let is_below = |root: &&str| {
            path.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        (path.starts_with(HOST_KEYS) || VOLATILE.iter().any(is_below)) && !kept.contains(path)
    };
    let has_home =
        |folder: &str| folder.is_empty() || built.files.contains_key(folder) || is_volatile(folder);
    let steady = built.files.iter().filter(|(path, _)| !is_volatile(path));
    let restored = base.files.iter().filter(|(path, _)| is_volatile(path) && has_home(paths::split(path).0));
    let mut tree =
        Tree { files: steady.chain(restored).map(|(path, file)| (path.clone(), file.clone())).collect() };
    tree.count_links();

    // Sources before their bytecode, which must record the time that the source ends up with.
    let (bytecode, others): (Vec<_>, Vec<_>) =
        tree.files.keys().cloned().partition(|path| path.ends_with(".pyc"));
    for path in others.into_iter().chain(bytecode) {
        let mut file = tree.files[&path].clone();
        let old = base.files.get(&path);
        let is_plain = file.facts.digest.is_some() && file.facts.names.is_none();
        let is_new = is_plain && !kept.contains(&*path) && old.is_none_or(|old| old.facts != file.facts);
        if is_new && EMPTIED.iter().any(|prefix| path.starts_with(prefix)) {
            rewrite(&mut file, Vec::clear)?;
        } else if is_new && path == "etc/shadow" {
            rewrite(&mut file, |text| *text = paths::encode(&without_days(&paths::decode(text))))?;
        } else if is_plain
            && let Some(source) = source_of(&path)
            && let (Some(before), Some(after)) = (built.files.get(&source), tree.files.get(&source))
            && before.mtime != after.mtime
        {
            rewrite(&mut file, |bytecode| restamp(bytecode, before.mtime, after.mtime))?;
        }
        file.mtime = old.filter(|old| old.facts == file.facts).map_or(EPOCH, |old| old.mtime);
        tree.files.insert(path, file);
    }
    let is_lost = |(path, file): &(&String, &File)| {
        !path.ends_with(".pyc")
            && tree.files.get(*path).is_none_or(|now| now.facts.digest != file.facts.digest)
    };
    let lost = built.files.iter().filter(is_lost).map(|(path, _)| format!("/{path}")).collect();
    Ok((tree, lost))
}

fn rewrite(file: &mut File, change: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
    let mut content = Vec::new();
    file.content.open()?.read_to_end(&mut content)?;
    change(&mut content);
    (file.facts.size, file.facts.digest) = (content.len() as u64, Some(Digest::of(&content)));
    file.content = Content::of(content);
    Ok(())
}

/// The source of a bytecode file: `a/b.py` for `a/__pycache__/b.cpython-311.pyc`.
fn source_of(path: &str) -> Option<String> {
    let (folder, name) = path.strip_suffix(".pyc")?.rsplit_once("__pycache__/")?;
    let module = name.rsplit_once(".cpython-").or_else(|| name.split_once('.'))?.0;
    Some(format!("{folder}{module}.py"))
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

#[cfg(test)]
mod tests {
    use tar::EntryType;

    use super::*;
    use crate::layer::tree::Facts;

    fn tree(files: &[(&str, &[u8])], mtime: u64) -> Tree<File> {
        let file = |(path, bytes): &(&str, &[u8])| {
            let facts = Facts::new(EntryType::Regular, 0o644, (0, 0));
            let mut file = File { facts, mtime, content: Content::of(Vec::new()) };
            rewrite(&mut file, |content| content.extend(*bytes)).unwrap();
            (path.to_string(), file)
        };
        Tree { files: files.iter().map(file).collect() }
    }

    #[test]
    fn builds_on_two_days_normalise_to_one_tree_with_valid_bytecode() {
        let base = tree(&[("etc/hosts", b""), ("same", b"same")], 5);
        let [first, second] = [1_800_000_000u64, 1_900_000_000].map(|now| {
            let bytecode = [&b"\xa7\r\r\n\0\0\0\0"[..], &(now as u32).to_le_bytes()].concat();
            let shadow = format!("agent:!:{}:0\n", now / 86_400);
            let stamp = now.to_string().into_bytes();
            let files = [
                ("m.py", &b""[..]),
                ("__pycache__/m.cpython-311.pyc", &bytecode),
                ("etc/shadow", shadow.as_bytes()),
                ("var/log/dpkg.log", &stamp),
                ("etc/hosts", &stamp),
                ("same", b"same"),
            ];
            normalize(&base, &tree(&files, now), &[]).unwrap().0
        });
        assert!(first == second);
        assert_eq!((first.files["same"].mtime, first.files["m.py"].mtime), (5, EPOCH));
        let mut bytecode = first.files["__pycache__/m.cpython-311.pyc"].clone();
        rewrite(&mut bytecode, |bytes| assert_eq!(bytes[8..], (EPOCH as u32).to_le_bytes())).unwrap();
    }
}
