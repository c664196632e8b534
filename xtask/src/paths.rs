//! Paths inside an image or an archive.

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
