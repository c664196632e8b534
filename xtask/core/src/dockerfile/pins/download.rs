//! `unchecked-download` and `floating-git`: bytes from the network that nothing vouches for.
//!
//! A file that is downloaded waits here until a checksum or signature covers it. It becomes a
//! finding when something uses it first, or when its stage ends.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::{Certainty, Observation};
use crate::dockerfile::parse::arguments::{Arguments, is_among};
use crate::dockerfile::parse::calls::Call;
use crate::dockerfile::parse::scope::Scope;
use crate::dockerfile::parse::shell::Joint;
use crate::dockerfile::parse::{Instruction, Word, fetch};
use crate::manifest::requirement::{is_commit, is_git_url, is_revision};
use crate::manifest::url_file_name;
use crate::support::Code;

const HASHERS: &str = "sha256sum sha384sum sha512sum sha224sum b2sum shasum sha3sum";
/// Programs that can name a file without acting on its content.
const HARMLESS: &str =
    "echo printf ls rm chmod chown stat test [ [[ touch mkdir cd du wc file grep awk cut sed cat export";

#[derive(Default)]
pub struct Downloads {
    /// By file name without its folder, since `cd` is not followed.
    waiting: HashMap<String, Download>,
    /// The words written to each file in this stage, for when it turns out to be a list of sums.
    written: HashMap<String, HashSet<String>>,
    /// The files that have begun to wait since the last `RUN` ended. Only these can be on a list of sums that is out of sight.
    recent: Vec<String>,
    pub seen: Vec<Observation>,
}

struct Download {
    url: String,
    span: Range<usize>,
    /// An earlier download to the same name: another architecture's, or a mirror that may have failed.
    alternative: Option<Box<Download>>,
}

impl Downloads {
    pub fn observe_add(&mut self, add: &Instruction, scope: &Scope) {
        let words: Vec<Word> = add.list().iter().map(|word| scope.expand(word)).collect();
        let (Some((destination, sources)), None) = (words.split_last(), add.flag("checksum")) else { return };
        for source in sources {
            let (address, revision) = source.text.split_once('#').unwrap_or((&source.text, ""));
            if is_git_url(address) {
                self.seen.extend(
                    (!is_commit(revision.split(':').next().unwrap_or_default()))
                        .then(|| floating_git(source)),
                );
            } else if address.starts_with("http://") || address.starts_with("https://") {
                let is_folder = destination.text.ends_with(['/', '.']);
                let file = if is_folder { url_file_name(address) } else { &destination.text };
                self.wait(
                    file,
                    Download { url: source.text.clone(), span: source.span(), alternative: None },
                );
            }
        }
    }

    pub fn observe_run(&mut self, calls: &[Call]) {
        let mut pipelines = calls.split_inclusive(|call| call.command.joint != Joint::Pipe).peekable();
        let compares = calls
            .iter()
            .any(|call| is_among(call.program(), "test [ [[ grep cmp diff") || is_sum_check(call));
        while let Some(pipeline) = pipelines.next() {
            let next = pipelines.peek().and_then(|next| next.first());
            let is_tested =
                pipeline[0].is_substituted && next.is_some_and(|consumer| tests_value(consumer, compares));
            let is_ignored = pipeline.last().is_some_and(|last| last.command.joint == Joint::Or)
                && next.is_some_and(|next| is_among(next.program(), "true :"));
            let words = words_of(pipeline);
            if !self.fetches(pipeline, is_ignored)
                && (is_ignored || !self.verifies(pipeline, is_tested, &words))
            {
                self.uses(pipeline, words);
            }
        }
        self.recent.clear();
        self.clones(calls);
    }

    /// Ends a stage: what still waits was never checked.
    pub fn settle(&mut self) {
        self.written.clear();
        for (_, download) in std::mem::take(&mut self.waiting) {
            self.report(download, "is never checked against a checksum");
        }
    }

    fn fetches(&mut self, pipeline: &[Call], is_ignored: bool) -> bool {
        let mut any = false;
        for (index, call) in pipeline.iter().enumerate() {
            let readers = &pipeline[index + 1..];
            for fetch in fetch::recognize(&call.command) {
                any = true;
                let download =
                    Download { url: fetch.url.text, span: call.command.words[0].span(), alternative: None };
                let saved = match readers {
                    [reader, ..] if reader.program() == "tee" => {
                        reader.arguments().iter().find(|word| !word.text.starts_with('-'))
                    }
                    _ => None,
                };
                let is_captured =
                    call.is_substituted || pipeline[pipeline.len() - 1].command.is_piped_with_block;
                let is_check = readers.iter().any(is_sum_check);
                match (fetch.file, saved) {
                    (Some(file), _) => self.wait(&file, download),
                    (None, Some(_)) if is_check && !is_ignored => {}
                    (None, Some(file)) if readers.len() == 1 => self.wait(&file.text, download),
                    // A list of sums, fetched for the files that wait.
                    (None, None) if is_check => self.vouch_from_network(),
                    // Only the log sees it, as with a health check.
                    (None, None) if !is_captured && readers.iter().all(only_prints) => {}
                    (None, _) => self.report(download, "is used without a check of its checksum"),
                }
            }
        }
        any
    }

    /// Whether the pipeline checks sums or a signature; if so, what it covers stops waiting.
    fn verifies(&mut self, pipeline: &[Call], is_tested: bool, words: &HashSet<String>) -> bool {
        let is_signature = pipeline.iter().any(is_signature_check);
        let is_compared = is_hasher(&pipeline[0])
            && (is_tested || pipeline.iter().any(|call| is_among(call.program(), "grep cmp diff")));
        let check = pipeline.iter().find(|call| is_sum_check(call));
        if !is_signature && !is_compared && check.is_none() {
            return false;
        }
        let listed: Vec<String> =
            words.iter().filter_map(|word| self.written.get(word)).flatten().cloned().collect();
        let reads_list = check.is_some()
            && !is_among(pipeline[0].program(), "echo printf")
            && pipeline[0].command.input().is_none();
        let mut covered = 0;
        let list_was_fetched =
            reads_list && words.iter().any(|word| self.waiting.contains_key(word) && is_sum_list(word));
        for name in words.iter().chain(&listed) {
            let Some(download) = self.waiting.remove(name) else { continue };
            covered += 1;
            if list_was_fetched {
                self.seen.push(vouched_by_network(download));
            }
        }
        match () {
            () if list_was_fetched => self.vouch_from_network(),
            // A list from the build context, or one that a signature covered: its names are not in sight.
            () if reads_list && listed.is_empty() => drop(self.take_recent()),
            () if is_signature && covered == 0 => return false,
            () => {}
        }
        true
    }

    fn uses(&mut self, pipeline: &[Call], words: HashSet<String>) {
        if let [call] = pipeline
            && is_among(call.program(), "mv cp")
            && let [from, to] = &Arguments::parse(call.arguments(), "").operands[..]
            && let Some(download) = self.waiting.remove(file_name(&from.text))
        {
            return self.wait(
                if to.text.ends_with('/') || to.text.ends_with("/bin") { &from.text } else { &to.text },
                download,
            );
        }
        if pipeline
            .iter()
            .any(|call| !is_among(call.program(), HARMLESS) && !is_hasher(call) && !call.program().is_empty())
        {
            for name in &words {
                if let Some(download) = self.waiting.remove(name) {
                    self.report(download, "is used without a check of its checksum");
                }
            }
        }
        if let Some(output) = pipeline.last().and_then(|last| last.command.output()) {
            let sums = if pipeline.iter().any(is_hasher) { HashSet::new() } else { words };
            self.written.entry(file_name(&output.target.text).to_owned()).or_default().extend(sums);
        }
    }

    fn clones(&mut self, calls: &[Call]) {
        let gits = calls.iter().filter(|call| call.program() == "git");
        let gits: Vec<Arguments> = gits
            .map(|git| Arguments::parse(git.arguments(), "-b --branch --depth -C -c -o --filter -j"))
            .collect();
        let names_commit = |word: &Word| word.is_partial || is_revision(&word.text);
        let is_pinned = gits.iter().any(|git| {
            git.has("--revision")
                || (is_among(git.operand(0), "checkout reset switch")
                    && git.operands.iter().any(names_commit))
        });
        let cloned = gits
            .iter()
            .filter(|git| git.operand(0) == "clone" && !is_pinned)
            .filter_map(|git| git.operands.get(1));
        self.seen.extend(cloned.filter(|url| url.text.contains(':')).map(floating_git));
    }

    fn wait(&mut self, file: &str, download: Download) {
        self.recent.push(file_name(file).to_owned());
        let earlier = self
            .waiting
            .remove(file_name(file))
            .map(|earlier| Box::new(Download { alternative: None, ..earlier }));
        self.waiting.insert(
            file_name(file).to_owned(),
            Download { alternative: earlier.or(download.alternative), ..download },
        );
    }

    fn vouch_from_network(&mut self) {
        let vouched = self.take_recent();
        self.seen.extend(vouched.into_iter().map(vouched_by_network));
    }

    fn take_recent(&mut self) -> Vec<Download> {
        self.recent.drain(..).filter_map(|name| self.waiting.remove(&name)).collect()
    }

    fn report(&mut self, download: Download, what: &str) {
        download.alternative.into_iter().for_each(|earlier| self.report(*earlier, what));
        let rule = Code::UncheckedDownload;
        let message = format!("the download of `{}` {what}", download.url);
        let hint = "save it to a file and run `echo \"SUM  FILE\" | sha256sum -c` first; a manifest's `binaries` does that";
        self.seen.push(Observation::new(rule, Certainty::Finding, download.span, message, hint));
    }
}

fn vouched_by_network(download: Download) -> Observation {
    let message = format!("`{}` is checked only against sums that are downloaded too", download.url);
    let hint = "write the sum into the Dockerfile";
    Observation::new(Code::UncheckedDownload, Certainty::Unknown, download.span, message, hint)
}

fn floating_git(url: &Word) -> Observation {
    let message = format!("`{}` is cloned at a branch or tag, which can move", url.text);
    Observation::new(Code::FloatingGit, Certainty::Note, url.span(), message, "check out a commit")
}

/// The file names that a pipeline mentions, also inside text such as `"SUM  FILE"`.
fn words_of(pipeline: &[Call]) -> HashSet<String> {
    let words = pipeline.iter().flat_map(|call| {
        call.command.words.iter().chain(call.command.redirects.iter().map(|redirect| &redirect.target))
    });
    let parts =
        words.flat_map(|word| word.text.split([' ', '\t', '\n', '*', '=']).chain([word.text.as_str()]));
    parts.map(|part| file_name(part.trim_end_matches("\\n").trim_end_matches('$')).to_owned()).collect()
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn is_sum_list(name: &str) -> bool {
    ["sha", "sum", "digest"].iter().any(|part| name.to_lowercase().contains(part))
}

fn is_hasher(call: &Call) -> bool {
    is_among(call.program(), HASHERS)
        || (call.program() == "openssl"
            && call.arguments().first().is_some_and(|verb| is_among(&verb.text, "dgst sha256 sha512")))
}

fn is_sum_check(call: &Call) -> bool {
    is_among(call.program(), HASHERS) && Arguments::parse(call.arguments(), "-a").has("-c --check")
}

fn is_signature_check(call: &Call) -> bool {
    let has = |names| call.arguments().iter().any(|word| is_among(&word.text, names));
    match call.program() {
        "gpg" | "gpg2" => has("--verify --decrypt"),
        "cosign" | "slsa-verifier" => has("verify-blob verify-artifact"),
        program => is_among(program, "gpgv minisign signify sqv"),
    }
}

/// Whether a call that is given `$(…)` tests it. One that only stores it does, if anything in its `RUN` `compares`.
fn tests_value(consumer: &Call, compares: bool) -> bool {
    let stores = match consumer.program() {
        // With no assignment either, it is what is left of `case "$(…)" in`.
        "" => !consumer.command.assignments.is_empty(),
        program => program == "export",
    };
    if stores { compares } else { !is_among(consumer.program(), "echo printf") }
}

fn only_prints(call: &Call) -> bool {
    is_among(call.program(), "grep head tail wc jq cat")
        && call.command.output().is_none_or(|output| output.target.text == "/dev/null")
}
