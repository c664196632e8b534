//! The ways in which Dockerfiles add an apt source: by commands, or by copying a key and a list.

use std::collections::BTreeMap;

use sandcast_core::dockerfile::parse::Dockerfile;
use sandcast_core::dockerfile::parse::arguments::{Arguments, is_among};
use sandcast_core::dockerfile::parse::calls::program_of;
use sandcast_core::dockerfile::parse::shell::Command;
use sandcast_core::manifest::{AptSource, File, Kind};
use sandcast_core::oci::sha256_hex;

use super::downloads::one_fetch;
use super::draft::Draft;
use super::lift::{Lift, only, words_of};
use super::{BuildContext, ContextFile, Importer};

const LISTS: &str = "/etc/apt/sources.list.d/";
/// What a word has in place of a command's output.
const SUBSTITUTION: &str = "$(…)";
/// The official images whose tag is a number, and the codename of each release.
const RELEASES: [(&str, &str); 7] = [
    ("debian:11", "bullseye"),
    ("debian:12", "bookworm"),
    ("debian:13", "trixie"),
    ("ubuntu:20.04", "focal"),
    ("ubuntu:22.04", "jammy"),
    ("ubuntu:24.04", "noble"),
    ("ubuntu:26.04", "resolute"),
];

/// The keys that the Dockerfile's copied lists name, by their paths in the image.
pub type CopiedKeys = BTreeMap<String, Option<CopiedKey>>;

/// A key that has been copied.
pub struct CopiedKey {
    /// Its place in the class's folder.
    source: String,
    sha256: String,
}

/// Lifts the commands that fetch a key and write a list, with the `mkdir` and `chmod` around them.
pub fn by_commands(free: &[&[Command]], draft: &Draft) -> Option<(usize, Lift)> {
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
    let fetch = if free.get(key)?[1..].iter().all(stores_key) { one_fetch(free[key])? } else { return None };
    let line = after_chores(key + 1);
    let echo = free.get(line)?.first()?;
    if program_of(&echo.words) != "echo" {
        return None;
    }
    let last = free[line].last()?;
    let mut named = last.words.iter().chain(last.output().map(|output| &output.target));
    let name = named.find_map(|word| name_of(&word.text))?;

    let text = Vec::from_iter(echo.words[1..].iter().map(|word| word.text.as_str())).join(" ");
    let codename = if asks_for_codename(echo) { codename(draft.manifest.from.image()) } else { None };
    let source = plain_line(&text, codename)?;
    let source = AptSource { name, keyring: fetch.url.text, sha256: String::new(), source };
    Some((after_chores(line + 1), Lift::AptSource(source)))
}

/// Whether `add-apt-repository` only turns on a component that is on already, as all are in Ubuntu's own image.
pub fn is_component_on(arguments: &Arguments, draft: &Draft) -> bool {
    draft.manifest.from.image().starts_with("ubuntu:")
        && !draft.has_step_after(Kind::Env, &["/etc/apt"])
        && arguments.has_only("-y --yes")
        && arguments.operands.len() == 1
        && is_among(arguments.operand(0), "main restricted universe multiverse")
}

/// Finds the keys that copied lists name. A key is usually copied before its list, so this looks ahead.
pub fn keys_of_copied_lists(file: &Dockerfile, context: &dyn BuildContext) -> CopiedKeys {
    let copies = file.instructions.iter().filter(|instruction| instruction.keyword == "COPY");
    let words = copies.flat_map(|copy| copy.list()).map(|word| word.to_string());
    let lists = words.filter(|word| word.ends_with(".list")).flat_map(|word| context.find(&word));
    lists.filter_map(|list| Some((key_of(&only_line(&list, context)?)?, None))).collect()
}

impl Importer<'_> {
    /// Declares a copied file that is the key or the list of an apt source. Gives whether it was one.
    pub(super) fn lift_source_file(&mut self, found: &ContextFile, file: &File) -> bool {
        if self.copied_keys.contains_key(&file.path) {
            return self.lift_key(found, file).is_some();
        }
        self.copied_list(found, file).is_some_and(|source| Lift::AptSource(source).apply(&mut self.draft))
    }

    /// The key also stays a file, since only the list that follows has apt read it there.
    fn lift_key(&mut self, found: &ContextFile, file: &File) -> Option<()> {
        self.copied_keys.insert(file.path.clone(), None);
        if self.draft.is_taken(&file.path) || self.draft.is_touched(Kind::Env, &file.path) {
            return None;
        }
        let sha256 = sha256_hex(self.context.read(found)?);
        self.copied_keys.insert(file.path.clone(), Some(CopiedKey { source: file.source.clone()?, sha256 }));
        self.draft.add_file(file.clone());
        Some(())
    }

    fn copied_list(&self, found: &ContextFile, file: &File) -> Option<AptSource> {
        let name = name_of(&file.path)?;
        let line = only_line(found, self.context)?;
        let key = self.copied_keys.get(&key_of(&line)?)?.as_ref()?;
        let source = plain_line(&line, None)?;
        Some(AptSource { name, keyring: key.source.clone(), sha256: key.sha256.clone(), source })
    }
}

/// The name of the source whose list is at this path.
fn name_of(path: &str) -> Option<String> {
    Some(path.strip_prefix(LISTS)?.strip_suffix(".list")?.to_owned())
}

/// A list's line, if it has only one besides comments.
fn only_line(list: &ContextFile, context: &dyn BuildContext) -> Option<String> {
    let text = String::from_utf8(context.read(list)?).ok()?;
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or_default().trim());
    let [line] = Vec::from_iter(lines.filter(|line| !line.is_empty()))[..] else { return None };
    Some(line.to_owned())
}

/// The path of the key that a list's line names.
fn key_of(line: &str) -> Option<String> {
    let mut words = line.split([' ', '\t', '[', ']']);
    Some(words.find_map(|word| word.strip_prefix("signed-by="))?.to_owned())
}

/// A list's line as an entry has it: with no key, and with the codename in place of a command's output.
fn plain_line(line: &str, codename: Option<&str>) -> Option<String> {
    let source = AptSource {
        name: String::new(),
        keyring: String::new(),
        sha256: String::new(),
        source: line.to_owned(),
    };
    let (kind, options, rest) = source.parts()?;
    let rest = Vec::from_iter(rest.split_whitespace()).join(" ");
    let rest = rest.replace(SUBSTITUTION, codename.unwrap_or(SUBSTITUTION));
    if rest.contains('$') {
        return None;
    }
    // apt's default is the architecture that `$(dpkg --print-architecture)` prints.
    let is_kept = |option: &&str| !option.starts_with("signed-by=") && !option.starts_with("arch=$");
    let options = Vec::from_iter(options.split_whitespace().filter(is_kept)).join(" ");
    Some(if options.is_empty() { format!("{kind} {rest}") } else { format!("{kind} [{options}] {rest}") })
}

/// Whether all that a command substitutes is the release's codename, and the architecture in its options.
fn asks_for_codename(echo: &Command) -> bool {
    let has_architecture_option = echo.words.iter().any(|word| word.text.contains("arch=$"));
    let mut architectures = 0;
    for command in &echo.substitutions {
        match Vec::from_iter(command.words.iter().map(|word| word.text.as_str()))[..] {
            ["dpkg", "--print-architecture"] => architectures += 1,
            ["lsb_release", "-cs" | "-sc"] | ["." | "source", "/etc/os-release"] => {}
            ["echo", "${VERSION_CODENAME}" | "${UBUNTU_CODENAME}"] => {}
            _ => return false,
        }
    }
    architectures == usize::from(has_architecture_option)
}

/// The codename of the release that an image's tag fixes, as `debian:12-slim` and `node:22-bookworm` do.
fn codename(image: &str) -> Option<&'static str> {
    let (_, tag) = image.split('@').next()?.rsplit_once(':')?;
    let is_of = |(numbered, codename): &(&str, &str)| {
        image.starts_with(numbered) || tag.split('-').any(|word| word == *codename)
    };
    RELEASES.into_iter().find(is_of).map(|(_, codename)| codename)
}
