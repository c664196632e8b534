//! Paths inside an image or an archive.

/// In a layer, a name with this before it deletes that name from the layers below.
pub const WHITEOUT: &str = ".wh.";
/// In a layer, this name hides all that the layers below have in its folder.
pub const OPAQUE: &str = ".wh..wh..opq";

/// A path as the engine would place it: relative to the root, and unable to leave it.
pub fn clean_path(path: &[u8]) -> String {
    let path = String::from_utf8_lossy(path);
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}
