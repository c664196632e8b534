//! The runs of commands by which Dockerfiles fetch a binary, an archive, a `.deb` or an apt key.

use super::absolute;
use super::draft::Draft;
use super::lift::{Lift, only, words_of};
use crate::dockerfile::arguments::{Arguments, is_among};
use crate::dockerfile::calls::program_of;
use crate::dockerfile::fetch::{self, Fetch};
use crate::dockerfile::shell::Command;
use crate::manifest::{AptSource, Binary, ByArch, Format, url_file_name};
use crate::oci::is_sha256_hex;

/// An empty `sha256` is a gap for `add` to fill.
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
    Binary { name, path, ..plain }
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
    let file = absolute(folder, &written);
    let call = |index: usize| {
        let words = words_of(only(free.get(index)?)?)?;
        Some((program_of(&words).to_owned(), Arguments::parse(&words[1..], "-m -o -g -d")))
    };
    let names_file = |arguments: &Arguments, index: usize| absolute(folder, arguments.operand(index)) == file;
    let sum = free.get(1).and_then(|pipeline| checked_sum(pipeline));
    let mut binary = binary(draft, &fetch.url.text, sum.as_deref().unwrap_or_default(), Some(file.clone()));
    let (mut taken, mut is_executable) = (1 + usize::from(sum.is_some()), false);
    // Whether the file itself is what the image keeps.
    let mut stays = true;
    while let Some((program, arguments)) = call(taken) {
        let (kept, count) = (binary.path(), arguments.operands.len());
        match program.as_str() {
            "chmod"
                if is_among(arguments.operand(0), "+x a+x 755 0755")
                    && count == 2
                    && absolute(folder, arguments.operand(1)) == kept =>
            {
                is_executable = true
            }
            "mv" | "install"
                if stays
                    && count == 2
                    && names_file(&arguments, 0)
                    && arguments.has_only("-m -o -g -f -v")
                    && arguments.values("-m -o -g").all(|value| is_among(&value.text, "755 0755 root")) =>
            {
                let to = absolute(folder, arguments.operand(1));
                let path = if arguments.operand(1).ends_with('/') || to.ends_with("/bin") {
                    absolute(&to, url_file_name(&file))
                } else {
                    to
                };
                (binary, stays) = (
                    self::binary(draft, &fetch.url.text, sum.as_deref().unwrap_or_default(), Some(path)),
                    false,
                );
                is_executable |= program == "install";
            }
            "dpkg" | "apt-get" | "apt"
                if stays
                    && file.ends_with(".deb")
                    && count <= 2
                    && names_file(&arguments, count.saturating_sub(1)) =>
            {
                let format = (Format::of(&fetch.url.text) != Format::Deb).then_some(Format::Deb);
                (binary, stays, is_executable) = (
                    Binary { name: Binary::named_after(&file, "").name, path: None, format, ..binary },
                    false,
                    true,
                );
            }
            "tar" | "unzip" if stays => {
                let archive = Binary { name: Binary::named_after(&fetch.url.text, "").name, ..binary };
                (binary, stays, is_executable) =
                    (unpacked(only(free[taken])?, &written, archive, folder)?, false, true);
            }
            "mkdir" if stays && count == 1 && call(taken + 1).is_some_and(|(next, _)| next == "tar") => {}
            "rm" if !stays && count == 1 && names_file(&arguments, 0) => {}
            _ => break,
        }
        taken += 1;
    }
    let is_used_later = |name: &str| {
        rest[taken..]
            .iter()
            .copied()
            .flatten()
            .flat_map(|command| &command.words)
            .any(|word| word.text.contains(name))
    };
    // A script that is run and deleted is no binary, and neither is a file that a later command still wants.
    let is_whole = if stays {
        file.contains("/bin/")
    } else {
        !is_used_later(url_file_name(&file)) || binary.path().ends_with(url_file_name(&file))
    };
    (is_executable && is_whole).then_some((taken, Lift::Binary(binary)))
}

/// The key, then the `deb` line, with the `mkdir` and `chmod` that go with them.
pub fn apt_source(free: &[&[Command]]) -> Option<(usize, Lift)> {
    let is_chore = |pipeline: &&&[Command]| {
        let words = only(pipeline).and_then(words_of).unwrap_or_default();
        is_among(program_of(&words), "mkdir install chmod")
            && words
                .last()
                .is_some_and(|path| path.text.contains("keyrings") || path.text.starts_with("/etc/apt"))
    };
    let after_chores = |start: usize| start + free.iter().skip(start).take_while(is_chore).count();
    let key = after_chores(0);
    let stores_key = |reader: &Command| {
        words_of(reader).is_some_and(|words| is_among(program_of(&words), "gpg tee dd apt-key"))
    };
    let fetch = one_fetch(free.get(key)?).filter(|_| free[key][1..].iter().all(stores_key))?;
    let line = after_chores(key + 1);
    let (echo, last) = (free.get(line)?.first()?, free[line].last()?);
    let list = last
        .words
        .iter()
        .chain(last.output().map(|output| &output.target))
        .find_map(|word| word.text.strip_prefix("/etc/apt/sources.list.d/"))?;
    let text = echo.words.iter().skip(1).map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");

    let mut source = AptSource {
        name: list.strip_suffix(".list")?.to_owned(),
        keyring: fetch.url.text,
        sha256: String::new(),
        source: text,
    };
    let (kind, options, rest) =
        source.parts().filter(|(_, _, rest)| program_of(&echo.words) == "echo" && !rest.contains('$'))?;
    // apt's default is the architecture that `$(dpkg --print-architecture)` prints.
    let options: Vec<&str> = options
        .split_whitespace()
        .filter(|option| !option.starts_with("signed-by=") && !option.starts_with("arch=$"))
        .collect();
    let rest = rest.split_whitespace().collect::<Vec<_>>().join(" ");
    source.source = if options.is_empty() {
        format!("{kind} {rest}")
    } else {
        format!("{kind} [{}] {rest}", options.join(" "))
    };
    Some((after_chores(line + 1), Lift::AptSource(source)))
}

fn one_fetch(pipeline: &[Command]) -> Option<Fetch> {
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
    (program_of(&check.words) == "sha256sum" && is_sha256_hex(&sum)).then_some(sum)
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
    (is_plain && input.map_or("-".into(), |word| word.text) == archive).then_some(())?;

    let into = absolute(folder, arguments.value("-C --directory -d").map_or(".", |word| &word.text));
    let strip: usize =
        arguments.value("--strip-components").map_or(Some(0), |word| word.text.parse().ok())?;
    let format = binary.url.values().iter().any(|url| Format::of(url) != format).then_some(format);
    match &arguments.operands[..] {
        // What is unpacked in /tmp is only on its way to somewhere else.
        _ if into.starts_with("/tmp") => None,
        [] => Some(Binary { path: Some(into), strip: strip as u32, format, ..binary }),
        [member] if !member.text.contains('*') && !member.text.ends_with('/') => {
            let path = absolute(&into, &member.text.split('/').skip(strip).collect::<Vec<_>>().join("/"));
            Some(Binary {
                path: Some(path),
                member: Some(ByArch::Any(member.text.clone())),
                format,
                ..binary
            })
        }
        _ => None,
    }
}
