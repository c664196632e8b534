//! `sandbox cp`: a file or a folder into a sandbox, or out of one.
//!
//! What comes out is unpacked beside its place first. Only files, folders and links that stay inside it are taken.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use sandcast_core::host::Scratch;
use sandcast_core::host::files::{self, os_path};
use sandcast_core::oci::paths;
use sandcast_core::support::{Result, printable, problem, usage};
use sandcast_guest::protocol::FileKind;
use sandcast_images::image::Context;
use sandcast_images::layer::entries::for_each_entry;
use tar::EntryType;

use super::folder::paths_below;
use super::upload::send_files;
use crate::backend::Guest;

/// Copies a file or a folder to a path in the sandbox, or into that path if it is a folder.
/// The copy belongs to the sandbox's user.
pub fn copy_in(guest: &Guest, source: &Path, path: &str) -> Result<()> {
    let unreadable = |error| {
        problem!(Unreadable, "cannot read {}", source.display())
            .because(error)
            .hint("check the path")
            .invalid()
    };
    let real = source.canonicalize().map_err(unreadable)?;
    let mut target = absolute(guest, path)?;
    if path.ends_with('/') || guest.kind_of(&format!("/{target}"))? == Some(FileKind::Folder) {
        target = paths::clean(&paths::join(&target, &name_of(source)));
    }
    if !real.is_dir() && guest.kind_of(&format!("/{target}"))? == Some(FileKind::Folder) {
        return Err(usage(
            format!("/{target} is a folder in the sandbox"),
            "a file does not replace one; name another path",
        ));
    }
    let (folder, name) = paths::split(&target);
    let mut files = vec![(real.clone(), name.to_owned())];
    for inner in if real.is_dir() { paths_below(&real, "")? } else { Vec::new() } {
        files.push((real.join(os_path(&inner)), paths::join(name, &inner)));
    }
    // The folders that are missing above it are sent too, so that they also belong to the user.
    let scratch = Scratch::new()?;
    fs_err::set_permissions(&scratch.path, PermissionsExt::from_mode(0o755))?;
    let mut root = folder;
    while !root.is_empty() && is_missing(guest, root)? {
        let (above, missing) = paths::split(root);
        for (_, path) in &mut files {
            *path = paths::join(missing, path);
        }
        files.insert(0, (scratch.path.clone(), missing.to_owned()));
        root = above;
    }
    send_files(guest, &format!("/{root}"), &files)
}

/// Whether nothing is at a path, not even a link that leads nowhere.
fn is_missing(guest: &Guest, path: &str) -> Result<bool> {
    if guest.kind_of(&format!("/{path}"))?.is_some() {
        return Ok(false);
    }
    let mut is_found = false;
    guest.pack("/", [path], |tar| {
        for_each_entry(tar, |_| {
            is_found = true;
            Ok(())
        })
    })?;
    Ok(!is_found)
}

/// Copies a file or a folder of the sandbox's to `target`, or into that if it is a folder.
pub fn copy_out(context: &Context, guest: &Guest, path: &str, target: &Path) -> Result<()> {
    let source = absolute(guest, path)?;
    let (folder, name) = paths::split(&source);
    let mut wanted = BTreeSet::from([name.to_owned()]);
    match guest.kind_of(&format!("/{source}"))? {
        Some(FileKind::File) => {}
        Some(FileKind::Folder) if !name.is_empty() => {
            let listed = guest.list(&format!("/{source}"))?;
            wanted.extend(listed.files.iter().chain(&listed.folders).map(|inner| paths::join(name, inner)));
        }
        _ => {
            let problem =
                problem!(Unreadable, "the sandbox has no file or folder to copy at /{}", printable(&source));
            return Err(problem.hint("a relative path counts from its working folder").invalid());
        }
    }
    let is_content_only = path.ends_with("/.") || path == ".";
    let target =
        if target.is_dir() && !is_content_only { target.join(os_path(name)) } else { target.to_owned() };
    let beside =
        if is_content_only && target.is_dir() { &target } else { target.parent().unwrap_or(&target) };
    let stage = Scratch::within(&files::real_folder(beside, beside, "make it first")?)?;
    guest.pack(&format!("/{folder}"), wanted.iter().map(String::as_str), |tar| {
        unpack(context, tar, &wanted, &stage.path)
    })?;
    let staged = stage.path.join(os_path(name));
    if !fs_err::exists(&staged)? {
        return Err(usage(format!("/{} is a link", printable(&source)), "name what it leads to"));
    }
    move_over(&staged, &target)
}

/// The path from the sandbox's root, with no first slash. A relative one counts from the commands' folder.
fn absolute(guest: &Guest, path: &str) -> Result<String> {
    if path.starts_with('/') {
        return Ok(paths::clean(path));
    } else if path == "~" || path.starts_with("~/") {
        return Err(usage("no shell expands `~` in a sandbox's path", "write the home's own path"));
    }
    Ok(paths::clean(&paths::join(&guest.config()?.unwrap_or_default().workdir, path)))
}

/// The name that a copy gets in a folder. As for `cp`, a path that ends in `/.` has none, and stands for its content.
fn name_of(source: &Path) -> String {
    let text = paths::decode(source.as_os_str().as_encoded_bytes());
    match paths::split(text.trim_end_matches('/')).1 {
        ".." => String::new(),
        name => name.to_owned(),
    }
}

/// The links are made last, so that nothing is written through one.
fn unpack(context: &Context, tar: &mut dyn Read, wanted: &BTreeSet<String>, into: &Path) -> Result<()> {
    let mut links = Vec::new();
    for_each_entry(tar, |entry| {
        let path = paths::decode(&entry.path_bytes());
        let path = path.trim_end_matches('/');
        if !wanted.contains(path) {
            return Ok(());
        }
        let place = into.join(os_path(path));
        let target = paths::decode(&entry.link_name_bytes().unwrap_or_default());
        match entry.header().entry_type() {
            EntryType::Directory => fs_err::create_dir_all(place)?,
            EntryType::Regular => {
                let mut file = fs_err::File::create_new(place)?;
                io::copy(entry, &mut file)?;
                file.set_permissions(PermissionsExt::from_mode(entry.header().mode()? & 0o755 | 0o600))?;
            }
            EntryType::Link if wanted.contains(&target) => {
                fs_err::copy(into.join(os_path(&target)), place)?;
            }
            EntryType::Symlink if stays_inside(path, &target) => links.push((os_path(&target), place)),
            _ => {
                let note = problem!(NotRestored: "file", "{} was not copied", printable(path));
                context.note(note.hint("it is a device, a pipe, or a link that leads out of the copy"));
            }
        }
        Ok(())
    })?;
    // Nor is a link made through another: its folder is a real one by now, and cannot be replaced.
    if let Some((_, place)) = links.iter().find(|(_, place)| !place.parent().is_some_and(Path::is_dir)) {
        return Err(io::Error::other(format!(
            "the sandbox sent no folder for {}",
            printable(&place.to_string_lossy())
        ))
        .into());
    }
    for (target, place) in links {
        fs_err::os::unix::fs::symlink(target, place)?;
    }
    Ok(())
}

/// Whether a link goes up no further than the copied folder, and after that only down.
fn stays_inside(link: &str, target: &str) -> bool {
    let parts: Vec<Component> =
        Path::new(target).components().filter(|part| *part != Component::CurDir).collect();
    let ups = parts.iter().take_while(|part| **part == Component::ParentDir).count();
    ups < link.matches('/').count() && parts[ups..].iter().all(|part| matches!(part, Component::Normal(_)))
}

/// Moves a file or a folder to its place. A folder that is there already gets the content, and no link is followed.
fn move_over(from: &Path, to: &Path) -> Result<()> {
    let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|about| about.is_dir());
    if !is_folder(from) || !is_folder(to) {
        return Ok(fs_err::rename(from, to)?);
    }
    for entry in fs_err::read_dir(from)? {
        let entry = entry?;
        move_over(&entry.path(), &to.join(entry.file_name()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::stays_inside;

    #[test]
    fn a_link_may_not_lead_out_of_the_copy() {
        assert!(["b", "./b/c", "../b"].iter().all(|target| stays_inside("top/in/link", target)));
        for target in ["/etc", "../../b", "b/../../..", "up/.."] {
            assert!(!stays_inside("top/in/link", target), "{target}");
        }
    }
}
