use std::io::Cursor;

use proptest::prelude::*;
use tar::EntryType;

use super::*;

#[derive(Debug, Clone)]
enum Thing {
    File(Vec<u8>),
    Folder,
    Link(String),
    /// Another name for the last file.
    HardLink,
}

/// Entries below something that is no folder are left out, and missing folders are made.
fn tree(things: &[(String, Thing, u32, u64)], spool: &mut Cursor<Vec<u8>>) -> Tree {
    let (mut archive, mut is_folder, mut last_file) =
        (tar::Builder::new(Vec::new()), BTreeMap::new(), None::<String>);
    for (path, thing, mode, mtime) in things {
        let above: Vec<&str> = path.match_indices('/').map(|(slash, _)| &path[..slash]).collect();
        if is_folder.contains_key(path.as_str())
            || above.iter().any(|folder| is_folder.get(*folder) == Some(&false))
        {
            continue;
        }
        for (path, thing) in
            above.into_iter().map(|folder| (folder, &Thing::Folder)).chain([(path.as_str(), thing)])
        {
            if is_folder.insert(path, matches!(thing, Thing::Folder)).is_some() {
                continue;
            }
            let mut header = tar::Header::new_gnu();
            header.set_mode(*mode);
            header.set_mtime(*mtime);
            header.set_uid(u64::from(mode & 1) * 3_000_000);
            header.set_size(0);
            let (kind, target) = match (thing, &last_file) {
                (Thing::Link(target), _) => (EntryType::Symlink, Some(target)),
                (Thing::HardLink, Some(file)) => (EntryType::Link, Some(file)),
                (Thing::Folder, _) => (EntryType::Directory, None),
                _ => (EntryType::Regular, None),
            };
            header.set_entry_type(kind);
            let content = if let Thing::File(content) = thing { &content[..] } else { &[] };
            archive
                .append_pax_extensions(
                    (mode & 0o4000 != 0).then_some(("SCHILY.xattr.security.capability", &b"\x01\x00"[..])),
                )
                .unwrap();
            match target {
                Some(target) => archive.append_link(&mut header, path, target).unwrap(),
                None => {
                    header.set_size(content.len() as u64);
                    archive.append_data(&mut header, path, content).unwrap();
                }
            }
            last_file = if kind == EntryType::Regular { Some(path.to_owned()) } else { last_file };
        }
    }
    let mut tree = Tree::default();
    tree.apply(&archive.into_inner().unwrap()[..], spool).unwrap();
    tree
}

fn things() -> impl Strategy<Value = Vec<(String, Thing, u32, u64)>> {
    let name =
        prop::sample::select(vec!["a".to_owned(), "a-b".to_owned(), "b".to_owned(), "long".repeat(30)]);
    let thing = prop_oneof![
        prop::collection::vec(0..2u8, 0..2).prop_map(Thing::File),
        Just(Thing::Folder),
        name.clone().prop_map(Thing::Link),
        Just(Thing::HardLink),
    ];
    let path = prop::collection::vec(name, 1..4).prop_map(|names| names.join("/"));
    prop::collection::vec((path, thing, prop::sample::select(&[0o644, 0o644, 0o4755][..]), 1..3u64), 0..12)
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    #[test]
    fn the_old_tree_plus_the_difference_is_the_new_tree(old in things(), new in things()) {
        let mut spool = Cursor::default();
        let (old, new) = (tree(&old, &mut spool), tree(&new, &mut spool));
        let (mut layer, mut result) = (Vec::new(), old.clone());
        difference(&old, &new).write(&mut spool, &mut layer).unwrap();
        result.apply(&layer[..], &mut spool).unwrap();
        prop_assert_eq!(&result, &new);
        prop_assert!(difference(&new, &result).is_empty());
    }
}

#[test]
fn builds_on_two_days_normalise_to_one_tree_with_valid_bytecode() {
    let mut spool = Cursor::default();
    let file =
        |path: &str, content: &[u8], mtime| (path.to_owned(), Thing::File(content.to_vec()), 0o644, mtime);
    let base = tree(&[file("etc/hosts", b"", 5), file("same", b"same", 5)], &mut spool);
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
        let built = tree(&files.map(|(path, content)| file(path, content, now)), &mut spool);
        normalize(&base, &built, &mut spool).unwrap()
    });
    assert_eq!(first, second);
    assert_eq!((first.0[&b"same"[..]].mtime, first.0[&b"m.py"[..]].mtime), (5, EPOCH));
    let stamp_at = first.0[&b"__pycache__/m.cpython-311.pyc"[..]].offset as usize + 8;
    assert_eq!(spool.get_ref()[stamp_at..stamp_at + 4], (EPOCH as u32).to_le_bytes());
}
