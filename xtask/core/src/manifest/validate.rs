//! What each value must be, beyond its type. The renderer relies on every rule here and in `kinds`.

use super::load::{CLASS_ONLY_KEYS, Found, Surroundings};
use super::{Class, Kind, Role, config, sandbox_sdk, secrets, steps};
use crate::oci::{Platform, Reference, is_sha256_hex};
use crate::support::{Code, Diagnostic, Node};

/// A Dockerfile line holds 64 KiB and one shell argument 128 KiB; quoting can multiply a value.
const MAX_VALUE_BYTES: usize = 30_000;

pub struct Rules<'a> {
    pub class: &'a Class,
    pub around: &'a dyn Surroundings,
    problems: Vec<Diagnostic>,
}

/// Finds every fault of a manifest that its schema cannot show.
pub fn validate(class: &Class, role: Role, around: &dyn Surroundings) -> Vec<Diagnostic> {
    let mut rules = Rules { class, around, problems: Vec::new() };
    let manifest = &class.manifest;
    match role {
        Role::Class => rules.identity(),
        Role::Overlay => rules.overlay_keys(),
    }
    Kind::ALL.iter().for_each(|kind| (kind.definition().validate)(&mut rules, manifest));
    steps::validate(&mut rules, manifest);
    secrets::validate(&mut rules, manifest);
    config::validate(&mut rules, &manifest.config);
    rules.each("keep", &manifest.keep, |rules, at, path| {
        rules.absolute(at, path);
        rules.require(glob::Pattern::new(path).is_ok(), at, path, "a pattern", "close each `[`");
    });
    for (list, items) in manifest.agent.lists() {
        rules.each(&format!("agent/{list}"), items, |rules, at, item| {
            if !item.is_pinned(list) {
                let hint = "write `name@version` with one exact version, date or commit";
                let message = format!("`{item}` is not pinned to an exact version");
                rules.report(Code::FloatingAgent, at, message, hint);
            }
        });
    }
    rules.problems
}

impl Rules<'_> {
    fn identity(&mut self) {
        let manifest = &self.class.manifest;
        if let Some(image) = self.class.tree.get("from").and_then(Node::as_str) {
            self.image("from", image);
        }
        if sandbox_sdk::release_of(manifest.from.image()).is_some_and(|(major, _)| major > 0) {
            let message = format!("{} is no base: it holds only the SDK's shim", manifest.from.image());
            let hint = format!(
                "start from Debian or Ubuntu, and set `cloudflare = {{ sdk = 1 }}`; `copies` can bring {}",
                sandbox_sdk::SHIM
            );
            self.report(Code::InvalidValue, "from", message, &hint);
        }
        self.platform("platform", manifest.platform.as_deref());
        self.each("platforms", &manifest.platforms, |rules, at, text| {
            rules.platform(at, Some(text));
            if manifest.platforms.iter().filter(|other| *other == text).count() > 1 {
                rules.report(Code::Conflict, at, format!("{text} is listed twice"), "keep one");
            }
            rules.require(
                text.matches('/').count() < 2,
                at,
                text,
                "a platform without a variant",
                "a lock has one list for each architecture",
            );
        });
        if manifest.platform.is_some() && !manifest.platforms.is_empty() {
            self.report(
                Code::Conflict,
                "platforms",
                "both `platform` and `platforms` are set".into(),
                "keep one",
            );
        }
        let Some(spec) = &manifest.tail else { return };
        let tail = spec.resolve();
        for key in spec.foreign_options() {
            let message = format!("the `{}` tail takes no `{key}`", tail.name);
            let hint = "it is an option of the other tail";
            self.report(Code::UnknownKey, &format!("tail/{key}"), message, hint);
        }
        self.line("tail/gitName", &tail.git_name);
        self.line("tail/gitEmail", &tail.git_email);
    }

    fn overlay_keys(&mut self) {
        for key in CLASS_ONLY_KEYS.into_iter().filter(|key| self.class.tree.get(key).is_some()) {
            let hint = "an overlay only adds; it keeps the base, platform, tail and config of its class";
            self.report(Code::UnknownKey, key, format!("an overlay cannot have `{key}`"), hint);
        }
    }

    pub fn each<T>(&mut self, key: &str, items: &[T], rule: impl Fn(&mut Self, &str, &T)) {
        for (index, item) in items.iter().enumerate() {
            rule(self, &format!("{key}/{index}"), item);
        }
    }

    pub fn require(&mut self, holds: bool, at: &str, value: &str, wanted: &str, hint: &str) {
        if !holds {
            self.report(Code::InvalidValue, at, format!("{value:?} is not {wanted}"), hint);
        }
    }

    pub fn report(&mut self, code: Code, at: &str, message: String, hint: &str) {
        self.problems.push(Diagnostic::new(code, message).at(self.class.locate(at)).hint(hint));
    }

    pub fn image(&mut self, at: &str, text: &str) {
        match Reference::parse(text) {
            None => {
                let hint = "write `name:tag` or `name@sha256:…`, with the name in lower case";
                self.require(false, at, text, "an image reference", hint)
            }
            Some(reference) if reference.floats() => {
                let hint = &format!(
                    "give a tag other than `latest`; `sandcast add {} digest {text}` pins today's",
                    self.class.name
                );
                let message = format!("`{text}` means whatever is `latest` on the day of the build");
                self.report(Code::FloatingBase, at, message, hint);
            }
            Some(_) => {}
        }
    }

    pub fn platform(&mut self, at: &str, text: Option<&str>) {
        if let Some(text) = text {
            let hint = "write `linux/amd64` or `linux/arm64`";
            self.require(Platform::parse(text).is_some(), at, text, "a platform", hint);
        }
    }

    pub fn url(&mut self, at: &str, text: &str) {
        let url = url::Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && is_line(text));
        match url {
            None => self.require(false, at, text, "a URL", "write one that starts with `https://`"),
            Some(url) if url.password().is_some() || !url.username().is_empty() => {
                let hint = "it would be stored in the image's history; give the login as the build secret `/root/.netrc`";
                self.report(Code::InvalidValue, at, "the URL holds a credential".into(), hint);
            }
            Some(_) => self.text(at, text),
        }
    }

    /// Gives whether the build context has it.
    pub fn context_path(&mut self, at: &str, path: &str) -> bool {
        let found = if is_relative(path) { self.around.probe(path) } else { Found::Outside };
        let hint = "a source is relative to `deploy/<class>/`, to its group or to its overlay, and stays inside that folder";
        match found {
            Found::Outside => {
                self.report(Code::OutsideContext, at, format!("`{path}` is outside the build context"), hint)
            }
            Found::Nothing => {
                self.report(Code::Unreadable, at, format!("the build context has no `{path}`"), hint)
            }
            Found::File | Found::Folder => {
                let is_plain = is_line(path) && !path.contains(['\\', '*', '?', '[']);
                let hint = "rename it, or name the folder that holds it";
                self.require(is_plain, at, path, "a name that every builder can copy", hint);
            }
        }
        matches!(found, Found::File | Found::Folder)
    }

    /// An absolute path other than `/` itself.
    pub fn absolute(&mut self, at: &str, path: &str) {
        let is_root = path.starts_with('/') && path.split('/').all(|part| part.is_empty() || part == ".");
        self.require(!is_root, at, path, "a path that an entry can have", "name something below `/`");
        self.folder(at, path);
    }

    pub fn folder(&mut self, at: &str, path: &str) {
        let is_absolute = path.starts_with('/') && !path.split('/').any(|part| part == "..");
        self.require(is_absolute, at, path, "an absolute path", "start it with `/`, and use no `..`");
        self.line(at, path);
    }

    /// Checks a download's checksum. `fill` is what `add` must be told to record the sum.
    pub fn sha256(&mut self, at: &str, sum: &str, fill: &str) {
        if sum.is_empty() {
            let hint = format!("`sandcast add {} {fill}` records the sum that it has now", self.class.name);
            return self.report(Code::UncheckedDownload, at, "the download has no sha256".into(), &hint);
        }
        let hint = "write the 64 hex digits that `sha256sum` prints";
        self.require(is_sha256_hex(&sum.to_ascii_lowercase()), at, sum, "a sha256", hint);
    }

    pub fn name(&mut self, at: &str, name: &str) {
        let is_name = made_of(name, "._+-")
            && name.len() <= 100
            && name.starts_with(|c: char| c.is_ascii_alphanumeric());
        let hint = "use letters, digits and `._+-`, with a letter or digit first";
        self.require(is_name, at, name, "a name", hint);
    }

    pub fn owner(&mut self, at: &str, owner: &str) {
        let hint = "write `user` or `user:group`, by name or number";
        self.require(owner.splitn(2, ':').all(is_account), at, owner, "a user", hint);
    }

    pub fn line(&mut self, at: &str, text: &str) {
        if is_line(text) {
            self.text(at, text);
        } else {
            let hint = "a Dockerfile cannot hold one here; text of several lines can go in a `files` entry";
            let message = "the value holds a newline or another control character".into();
            self.report(Code::InvalidValue, at, message, hint);
        }
    }

    pub fn text(&mut self, at: &str, text: &str) {
        let hint = "put it in a file, and bring that in with `files` and `source`";
        if text.len() > MAX_VALUE_BYTES {
            self.report(Code::Limit, at, format!("the value is longer than {MAX_VALUE_BYTES} bytes"), hint);
        } else if text.contains('\0') {
            self.report(Code::InvalidValue, at, "the value holds a NUL character".into(), hint);
        }
    }
}

/// Whether the text is not empty, and has only ASCII letters, digits and this punctuation.
pub fn made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

pub fn is_account(name: &str) -> bool {
    made_of(name, "_-.") && name.len() <= 32 && !name.starts_with(['-', '.'])
}

pub fn is_line(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() && c != '\t')
}

pub fn is_relative(path: &str) -> bool {
    !path.is_empty() && !path.starts_with('/') && !path.split('/').any(|part| part == "..")
}

/// Quotes a word for a command in a hint.
pub fn quoted(word: &str) -> String {
    if made_of(word, "@/:._-") {
        word.to_owned()
    } else {
        shlex::try_quote(word).unwrap_or_default().into_owned()
    }
}
