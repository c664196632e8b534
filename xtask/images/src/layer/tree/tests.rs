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
fn tree(things: &[(String, Thing, u32, u64)]) -> Tree<File> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut is_folder = BTreeMap::new();
    let mut last_file = None::<String>;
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
    Tree::default()
        .with(&[Layer::of_files(&archive.into_inner().unwrap()[..], Content::in_memory).unwrap()])
        .unwrap()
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
    #![proptest_config(sandcast_core::seeded!(1500))]

    #[test]
    fn the_old_tree_plus_the_difference_is_the_new_tree(old in things(), new in things()) {
let old = tree(&old);
let new = tree(&new);
let mut layer = Vec::new();
        difference(&old, &new).write(&mut layer).unwrap();
        let result = old.with(&[Layer::of_files(&layer[..], Content::in_memory).unwrap()]).unwrap();
        prop_assert!(result == new, "{:?}", compare(&result, &new));
        let again = difference(&new, &result);
        prop_assert!(again.entries.is_empty() && again.hidden.is_empty());
    }

    #[test]
    fn a_name_that_is_no_text_keeps_its_bytes(name in prop::collection::vec(prop::sample::select(&b"a\xe9\xf4\x8f\xbf"[..]), 0..6)) {
        prop_assert_eq!(paths::encode(&paths::decode(&name)), name);
    }
}
