//! CRLF in the files that go into an image. Those go byte for byte, so sandcast cannot mend them.

use std::io::Read;
use std::path::Path;

use crate::host::{files, git};
use crate::manifest::{Class, Kind, borrowed};
use crate::support::{Result, Verdict, problem};

/// As much as git reads to tell text from binary.
const SNIFFED_BYTES: u64 = 8000;
/// For a new project.
pub const ATTRIBUTES: &str =
    "# These go into images byte for byte, so git must not change their line ends.\n";

/// Looks for CRLF in the files that go into an image. A script that cannot run is a finding. Another file that git has
/// converted is a note.
pub fn check(class: &Class, root: &Path, context: &Path) -> Result<Verdict> {
    let mut verdict = Verdict::default();
    for (entry, source) in Kind::Files
        .numbered(&class.manifest.files)
        .filter_map(|(entry, file)| Some((entry, file.source.as_ref()?)))
    {
        let mut script = None;
        let mut other = None;
        let original = borrowed::original(source).map_or(context.join(source), |path| root.join(path));
        for found in
            files::walk(&original, |_| false)?.into_iter().filter(|found| found.file_type().is_file())
        {
            let mut start = Vec::new();
            fs_err::File::open(found.path())?.take(SNIFFED_BYTES).read_to_end(&mut start)?;
            if start.split_inclusive(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r\n"))
                && !start.contains(&0)
            {
                if start.starts_with(b"#!") { &mut script } else { &mut other }
                    .get_or_insert(found.into_path());
            }
        }
        let Some(path) = script.as_ref().or(other.as_ref()) else { continue };
        let name = path.strip_prefix(context).or(path.strip_prefix(root)).unwrap_or(path).display();
        let (cause, hint) = match git::has_converted(path)? {
            true => (
                "git's `autocrlf` gave it CRLF line ends",
                "put `* -text` in a `.gitattributes` above it, delete the file, and `git checkout` it again",
            ),
            false if script.is_some() => (
                "it has CRLF line ends",
                "save it with LF; if git's `autocrlf` did this, put `* -text` in a `.gitattributes` above it",
            ),
            false => continue,
        };
        let (list, harm) = if script.is_some() {
            (&mut verdict.findings, "cannot run")
        } else {
            (&mut verdict.notes, "is not as it was committed")
        };
        list.push(problem!(LineEnds, "{name} {harm}").because(cause).at(class.locate(entry)).hint(hint));
    }
    Ok(verdict)
}
