//! The runs of commands by which Dockerfiles fetch a binary, an archive or a `.deb`.

use sandcast_core::dockerfile::parse::arguments::{Arguments, is_among};
use sandcast_core::dockerfile::parse::calls::program_of;
use sandcast_core::dockerfile::parse::fetch;
use sandcast_core::dockerfile::parse::fetch::Fetch;
use sandcast_core::dockerfile::parse::shell::Command;
use sandcast_core::manifest::{Binary, ByArch, Format, url_file_name};
use sandcast_core::oci::is_sha256_hex;

use super::absolute;
use super::draft::Draft;
use super::lift::{Lift, only, words_of};

/// Makes the entry for a download. An empty `sha256` is a gap for `add` to fill.
pub fn binary(draft: &Draft, url: &str, sha256: &str, path: Option<String>) -> Binary {
    let plain = Binary::named_after(url, sha256);
    let own_name = path
        .as_deref()
        .map(url_file_name)
        .filter(|name| name.starts_with(char::is_alphanumeric) && !is_among(name, "bin local opt usr"));
    let mut name = own_name.map_or(plain.name.clone(), |name| {
        name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._+-".contains(c), "-")
    });
    while draft.manifest.binaries.iter().any(|other| other.name == name) {
        name += "-2";
    }
    // A Dockerfile gets the bytes as they are served, unless a command unpacks them.
    let format = if Format::of(url) == Format::Compressed { Some(Format::File) } else { None };
    Binary { name, path, format, ..plain }
}

/// Fetch, perhaps check, and then unpack, install or make executable.
pub fn download(rest: &[&[Command]], reach: usize, folder: &str, draft: &Draft) -> Option<(usize, Lift)> {
    let free = &rest[..reach];
    let fetch = one_fetch(free.first()?)?;
    let Some(written) = fetch.file else {
        let [_, reader] = free[0] else { return None };
        return Some((
            1,
            Lift::Binary(unpacked(reader, "-", binary(draft, &fetch.url.text, "", None), folder)?),
        ));
    };
    let sum = free.get(1).and_then(|pipeline| checked_sum(pipeline));
    let mut taken = 1 + usize::from(sum.is_some());
    let file = absolute(folder, &written);
    let url = fetch.url.text;
    let sum = sum.unwrap_or_default();
    let binary = binary(draft, &url, &sum, Some(file.clone()));
    let mut download =
        Download { draft, folder, url, sum, written, file, binary, stays: true, is_executable: false };
    while download.follow(&free[taken..])? {
        taken += 1;
    }
    if !download.is_an_entry(&rest[taken..]) {
        return None;
    }
    Some((taken, Lift::Binary(download.binary)))
}

/// A fetched file, and what the commands after it have made of it so far.
struct Download<'a> {
    draft: &'a Draft,
    folder: &'a str,
    url: String,
    sum: String,
    /// Where it was saved: as the command has it, and as an absolute path.
    written: String,
    file: String,
    binary: Binary,
    /// Whether the file itself is what the image keeps.
    stays: bool,
    is_executable: bool,
}

impl Download<'_> {
    /// Whether the first of these commands belongs to the download. `None` if it does, but no entry can say it.
    fn follow(&mut self, next: &[&[Command]]) -> Option<bool> {
        let call = |index: usize| {
            let words = words_of(only(next.get(index)?)?)?;
            Some((program_of(&words).to_owned(), Arguments::parse(&words[1..], "-m -o -g -d")))
        };
        let Some((program, arguments)) = call(0) else { return Some(false) };
        let folder = self.folder;
        let count = arguments.operands.len();
        let path = |index: usize| absolute(folder, arguments.operand(index));
        match (program.as_str(), count) {
            ("chmod", 2)
                if is_among(arguments.operand(0), "+x a+x 755 0755") && path(1) == self.binary.path() =>
            {
                self.is_executable = true
            }
            ("rm", 1) if !self.stays && path(0) == self.file => {}
            _ if !self.stays => return Some(false),
            ("mv" | "install", 2) if path(0) == self.file && is_plain_move(&arguments) => {
                let is_folder = arguments.operand(1).ends_with('/') || path(1).ends_with("/bin");
                let to = if is_folder { absolute(&path(1), url_file_name(&self.file)) } else { path(1) };
                self.turn_into(binary(self.draft, &self.url, &self.sum, Some(to)), program == "install");
            }
            ("dpkg" | "apt-get" | "apt", 1 | 2)
                if self.file.ends_with(".deb") && path(count - 1) == self.file =>
            {
                let format = if Format::of(&self.url) == Format::Deb { None } else { Some(Format::Deb) };
                let name = Binary::named_after(&self.file, "").name;
                self.turn_into(Binary { name, path: None, format, ..self.binary.clone() }, true);
            }
            ("tar" | "unzip", _) => {
                let archive = Binary { name: Binary::named_after(&self.url, "").name, ..self.binary.clone() };
                self.turn_into(unpacked(only(next[0])?, &self.written, archive, folder)?, true);
            }
            ("mkdir", 1) if call(1).is_some_and(|(program, _)| program == "tar") => {}
            _ => return Some(false),
        }
        Some(true)
    }

    fn turn_into(&mut self, binary: Binary, is_executable: bool) {
        (self.binary, self.stays) = (binary, false);
        self.is_executable |= is_executable;
    }

    /// Whether the download can become an entry of `binaries`. A script that is run and deleted is no binary, and
    /// neither is a file that a later command still wants.
    fn is_an_entry(&self, later: &[&[Command]]) -> bool {
        let name = url_file_name(&self.file);
        let mut words = later.iter().copied().flatten().flat_map(|command| &command.words);
        let is_whole = if self.stays {
            self.file.contains("/bin/")
        } else {
            self.binary.path().ends_with(name) || !words.any(|word| word.text.contains(name))
        };
        self.is_executable && is_whole
    }
}

/// Whether a move leaves the file as an entry would: root's, with the mode 0755.
fn is_plain_move(arguments: &Arguments) -> bool {
    arguments.has_only("-m -o -g -f -v")
        && arguments.values("-m -o -g").all(|value| is_among(&value.text, "755 0755 root"))
}

/// The download that a pipeline starts with, if it is of one plain URL.
pub fn one_fetch(pipeline: &[Command]) -> Option<Fetch> {
    let command = Command { words: words_of(pipeline.first()?)?, ..pipeline[0].clone() };
    let mut fetches = fetch::recognize(&command);
    fetches
        .pop()
        .filter(|fetch| fetches.is_empty() && !fetch.has_headers && fetch.url.text.starts_with("http"))
}

/// The sum in `echo "SUM  FILE" | sha256sum -c`.
fn checked_sum(pipeline: &[Command]) -> Option<String> {
    let [echo, check] = pipeline else { return None };
    let sum = echo.words.get(1)?.text.split_whitespace().next()?.to_lowercase();
    if program_of(&check.words) == "sha256sum" && is_sha256_hex(&sum) { Some(sum) } else { None }
}

/// The entry for an archive that `command` unpacks whole, or takes one file from.
fn unpacked(command: &Command, archive: &str, binary: Binary, folder: &str) -> Option<Binary> {
    let mut words = words_of(command)?;
    let format = [("tar", Format::Tar), ("unzip", Format::Zip)]
        .into_iter()
        .find(|(program, _)| *program == words[0].text)?
        .1;
    if format == Format::Tar && !words.get(1)?.text.starts_with('-') {
        words[1].text.insert(0, '-');
        words[1].located.0.insert(0, ('-', 0));
    }
    let mut arguments = Arguments::parse(&words[1..], "-f --file -C --directory --strip-components -d");
    let input = if format == Format::Zip && !arguments.operands.is_empty() {
        Some(arguments.operands.remove(0))
    } else {
        arguments.value("-f --file").cloned()
    };
    let is_plain = arguments.has_only(
        "-x --extract -z -J -j -v -q -o -f --file -C --directory --strip-components --no-same-owner -d",
    );
    if !is_plain || input.map_or("-".into(), |word| word.text) != archive {
        return None;
    }

    let into = absolute(folder, arguments.value("-C --directory -d").map_or(".", |word| &word.text));
    let strip: usize =
        arguments.value("--strip-components").map_or(Some(0), |word| word.text.parse().ok())?;
    let is_plain_from_url = binary.url.values().iter().all(|url| Format::of(url) == format);
    let format = if is_plain_from_url { None } else { Some(format) };
    match &arguments.operands[..] {
        // What is unpacked in /tmp is only on its way to somewhere else.
        _ if into.starts_with("/tmp") => None,
        [] => Some(Binary { path: Some(into), strip: strip as u32, format, ..binary }),
        [member] if !member.text.contains('*') && !member.text.ends_with('/') => {
            let path = absolute(&into, &member.text.split('/').skip(strip).collect::<Vec<_>>().join("/"));
            let member = Some(ByArch::Any(member.text.clone()));
            Some(Binary { path: Some(path), member, format, ..binary })
        }
        _ => None,
    }
}
