//! Paths inside an image or an archive. They are bytes, since a file's name need not be text.

/// In a layer, a name with this before it deletes that name from the layers below.
pub const WHITEOUT: &[u8] = b".wh.";
/// In a layer, this name hides all that the layers below have in its folder.
const OPAQUE: &[u8] = b".wh..wh..opq";

/// What a marker in a layer takes from the layers below: all that is inside `path`, and perhaps `path` too.
pub struct Hidden {
    pub path: Vec<u8>,
    pub with_itself: bool,
}

/// A path as the engine would place it: relative to the root, and unable to leave it.
pub fn clean(path: &[u8]) -> Vec<u8> {
    let mut parts = Vec::new();
    for part in path.split(|byte| *byte == b'/') {
        match part {
            b"" | b"." => {}
            b".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join(&b'/')
}

pub fn clean_path(path: &[u8]) -> String {
    String::from_utf8_lossy(&clean(path)).into_owned()
}

pub fn parent(path: &[u8]) -> Option<&[u8]> {
    path.iter().rposition(|byte| *byte == b'/').map(|slash| &path[..slash])
}

/// The folder with its last slash, and the name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.split_at(parent(path).map_or(0, |folder| folder.len() + 1))
}

/// `None` unless the entry at this clean path is a marker.
pub fn hidden_by(path: &[u8]) -> Option<Hidden> {
    let (folder, name) = split(path);
    let gone = name.strip_prefix(WHITEOUT)?;
    Some(match name {
        OPAQUE => Hidden { path: clean(folder), with_itself: false },
        _ => Hidden { path: [folder, gone].concat(), with_itself: true },
    })
}
