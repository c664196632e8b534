//! What each value must be, beyond its type. The renderer relies on every rule here.

use super::load::{CLASS_ONLY_KEYS, Found, Role, Surroundings};
use super::{AptSource, Binary, Class, Config, EnvValue, File, Format, Step, User};
use crate::diagnostic::{Code, Diagnostic};
use crate::document::did_you_mean;
use crate::oci::{ARCHITECTURES, Platform, Reference, is_sha256_hex};
use crate::requirement::{Requirement, apt_name};

/// A Dockerfile line holds 64 KiB and one shell argument 128 KiB; quoting can multiply a value.
const MAX_VALUE_BYTES: usize = 30_000;

const EXEMPTABLE: [Code; 4] =
    [Code::FloatingNpm, Code::FloatingPip, Code::UncheckedDownload, Code::FloatingGit];

pub fn validate(class: &Class, role: Role, around: &dyn Surroundings) -> Vec<Diagnostic> {
    let mut rules = Rules { class, around, problems: Vec::new() };
    let manifest = &class.manifest;
    match role {
        Role::Class => rules.identity(),
        Role::Overlay => rules.overlay_keys(),
    }
    for (name, value) in &manifest.env {
        rules.env(&format!("env/{name}"), name, value);
    }
    rules.each("remove", &manifest.remove, |rules, at, path| rules.absolute(at, path));
    rules.each("aptSources", &manifest.apt_sources, Rules::apt_source);
    rules.each("apt", &manifest.apt, |rules, at, entry| rules.apt(at, entry));
    rules.each("snapshot", &manifest.snapshot, |rules, at, line| {
        rules.require(
            line.starts_with("deb ") && is_line(line),
            at,
            line,
            "an apt source",
            "write `deb URL SUITE COMPONENT…`, with the snapshot's time in the URL",
        );
    });
    rules.each("recommends", &manifest.recommends, |rules, at, name| {
        rules.require(
            manifest.apt.iter().any(|entry| apt_name(entry) == name),
            at,
            name,
            "in `apt`",
            "list the package there too",
        );
    });
    rules.each("omit", &manifest.omit, |rules, at, what| {
        let is_known =
            ["docs", "locales"].contains(&what.as_str()) || (what.starts_with('/') && is_line(what));
        rules.require(
            is_known,
            at,
            what,
            "something to omit",
            "write `docs`, `locales`, or a pattern that starts with `/`",
        );
    });
    rules.each("users", &manifest.users, Rules::user);
    rules.each("copies", &manifest.copies, |rules, at, copy| {
        rules.image(&format!("{at}/image"), &copy.image);
        rules.folder(&format!("{at}/source"), &copy.source);
        rules.folder(&format!("{at}/path"), &copy.path);
        rules.platform(&format!("{at}/platform"), copy.platform.as_deref());
    });
    rules.each("binaries", &manifest.binaries, Rules::binary);
    rules.each("files", &manifest.files, Rules::file);
    rules.each("npm", &manifest.npm, |rules, at, entry| rules.npm(&format!("{at}/package"), entry.spec()));
    rules.each("pip", &manifest.pip, |rules, at, spec| rules.pip(at, spec));
    rules.each("steps", &manifest.steps, Rules::step);
    rules.each("checks", &manifest.checks, |rules, at, check| {
        let step = check.as_step();
        rules.step(at, &step);
        for user in step.user.iter().filter(|user| user.contains(':') || user.parse::<u32>().is_ok()) {
            rules.require(
                false,
                &format!("{at}/user"),
                user,
                "a login name",
                "a check runs through `su`, which takes a name",
            );
        }
    });
    rules.config(&manifest.config);
    for (list, items) in manifest.agent.lists() {
        rules.each(&format!("agent/{list}"), items, |rules, at, item| {
            if !item.is_pinned(list) {
                let hint = "write `name@version` with one exact version, date or commit";
                rules.report(
                    Code::FloatingAgent,
                    at,
                    format!("`{item}` is not pinned to an exact version"),
                    hint,
                );
            }
        });
    }
    rules.problems
}

struct Rules<'a> {
    class: &'a Class,
    around: &'a dyn Surroundings,
    problems: Vec<Diagnostic>,
}

impl Rules<'_> {
    fn identity(&mut self) {
        let manifest = &self.class.manifest;
        if self.class.tree.get("from").is_some() {
            self.image("from", &manifest.from);
        } else {
            let hint = "name the base image, such as `\"from\": \"debian:12-slim\"`";
            self.report(Code::MissingKey, "", "the manifest has no `from`".into(), hint);
        }
        self.platform("platform", manifest.platform.as_deref());
        let Some(spec) = &manifest.tail else { return };
        let tail = spec.resolve();
        for key in spec.foreign_options() {
            let message = format!("the `{}` tail takes no `{key}`", tail.name);
            self.report(
                Code::UnknownKey,
                &format!("tail/{key}"),
                message,
                "it is an option of the other tail",
            );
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

    fn env(&mut self, at: &str, name: &str, value: &EnvValue) {
        let is_name = made_of(name, "_") && !name.starts_with(|c: char| c.is_ascii_digit());
        self.require(
            is_name,
            at,
            name,
            "a variable's name",
            "use letters, digits and `_`, with no digit first",
        );
        match value {
            EnvValue::Literal(text) => self.line(at, text),
            EnvValue::Extend { prepend: None, append: None } => {
                self.report(
                    Code::MissingKey,
                    at,
                    format!("`{name}` extends nothing"),
                    "give `prepend` or `append`",
                );
            }
            EnvValue::Extend { prepend, append } => {
                prepend.iter().chain(append).for_each(|text| self.line(at, text))
            }
        }
    }

    fn apt_source(&mut self, at: &str, source: &AptSource) {
        self.name(&format!("{at}/name"), &source.name);
        self.sha256(&format!("{at}/sha256"), &source.sha256, &format!("apt-source {}", source.name));
        let keyring_at = format!("{at}/keyring");
        if source.keyring_is_url() {
            self.url(&keyring_at, &source.keyring);
        } else {
            self.context_path(&keyring_at, &source.keyring);
        }
        let at = format!("{at}/source");
        self.line(&at, &source.source);
        match source.parts() {
            None => {
                self.require(false, &at, &source.source, "an apt source", "write `deb URL SUITE COMPONENT…`")
            }
            Some((_, options, _)) => {
                for option in ["signed-by", "trusted"].into_iter().filter(|option| options.contains(option)) {
                    let hint = format!(
                        "drop `{option}`: sandcast adds a `signed-by` that names the checked keyring"
                    );
                    self.report(Code::InvalidValue, &at, format!("the source line sets `{option}`"), &hint);
                }
            }
        }
    }

    fn apt(&mut self, at: &str, entry: &str) {
        let name = apt_name(entry);
        // apt reads a trailing `-` as "remove".
        let is_package = made_of(entry, "+-.:=~/*")
            && made_of(name, "+-.")
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !entry.ends_with(['-', '=', '/', ':']);
        self.require(
            is_package,
            at,
            entry,
            "an apt package",
            "write one `name` or `name=version` to an entry",
        );
    }

    fn user(&mut self, at: &str, user: &User) {
        for name in std::iter::once(&user.name).chain(&user.groups) {
            let is_name = is_account(name) && !name.starts_with(|c: char| c.is_ascii_digit());
            self.require(
                is_name,
                at,
                name,
                "a user or group name",
                "use up to 32 letters, digits, `-` and `_`",
            );
        }
        self.require(user.name != "root", at, &user.name, "a new user", "every base has root already");
        user.shell.iter().chain(&user.home).for_each(|path| self.absolute(at, path));
    }

    fn binary(&mut self, at: &str, binary: &Binary) {
        self.name(&format!("{at}/name"), &binary.name);
        binary.url.values().into_iter().for_each(|url| self.url(&format!("{at}/url"), url));
        let fill = format!("binary {}", quoted(binary.url.values().first().unwrap_or(&"URL")));
        binary.sha256.values().into_iter().for_each(|sum| self.sha256(&format!("{at}/sha256"), sum, &fill));
        for member in binary.member.iter().flat_map(|member| member.values()) {
            let is_inside = is_line(member) && is_relative(member) && !member.starts_with('-');
            self.require(
                is_inside,
                &format!("{at}/member"),
                member,
                "a path in an archive",
                "write it as `tar -t` lists it",
            );
        }
        if let Some(path) = &binary.path {
            let rule = if binary.is_whole_archive() { Self::folder } else { Self::absolute };
            rule(self, &format!("{at}/path"), path);
        }
        let format = binary.format();
        for (key, is_idle) in [
            ("member", binary.member.is_some() && matches!(format, Format::Deb | Format::File)),
            ("strip", binary.strip > 0 && !(format == Format::Tar && binary.is_whole_archive())),
        ] {
            if is_idle {
                let hint = "`member` is for an archive, and `strip` for a whole tar archive; `format` overrides the URL's ending";
                self.report(
                    Code::Conflict,
                    &format!("{at}/{key}"),
                    format!("`{key}` does nothing here"),
                    hint,
                );
            }
        }
        self.architectures(at, binary);
    }

    fn architectures(&mut self, at: &str, binary: &Binary) {
        let known = ARCHITECTURES.map(|(name, _)| name);
        let platform = self.class.manifest.platform.as_deref().and_then(Platform::parse);
        let tables: Vec<_> =
            binary.by_arch().into_iter().filter_map(|(key, value)| Some((key, value.table()?))).collect();
        let mut needed: Vec<&str> =
            tables.iter().flat_map(|(_, table)| table.keys()).map(String::as_str).collect();
        needed.extend(platform.as_ref().map(|platform| platform.architecture.as_str()));
        for (key, table) in &tables {
            let at = format!("{at}/{key}");
            for name in table.keys().filter(|name| !known.contains(&name.as_str())) {
                let renamed = ARCHITECTURES
                    .iter()
                    .find(|(_, uname)| uname == name)
                    .map_or(name.as_str(), |(oci, _)| oci);
                self.report(
                    Code::UnknownKey,
                    &at,
                    format!("unknown architecture `{name}`"),
                    &did_you_mean(renamed, known),
                );
            }
            let lacking = needed.iter().find(|name| !table.contains_key(**name));
            if let Some(name) = lacking.or(table.is_empty().then_some(&"any architecture")) {
                let hint =
                    "the tables of a binary list the same architectures, the manifest's platform among them";
                self.report(Code::MissingKey, &at, format!("`{key}` has nothing for {name}"), hint);
            }
        }
    }

    fn file(&mut self, at: &str, file: &File) {
        let is_folder = file.source.as_ref().is_some_and(|source| self.class.folders.contains(source));
        let rule = if is_folder { Self::folder } else { Self::absolute };
        rule(self, &format!("{at}/path"), &file.path);
        let contents = [&file.source, &file.text, &file.link].into_iter().flatten().count();
        if contents > 1 {
            self.report(
                Code::Conflict,
                at,
                format!("`{}` has two contents", file.path),
                "keep one of `source`, `text` and `link`",
            );
        }
        if contents == 1 && !is_folder && file.path.ends_with('/') {
            self.require(
                false,
                &format!("{at}/path"),
                &file.path,
                "a file's path",
                "end it with the file's own name",
            );
        }
        file.source.iter().for_each(|source| self.context_path(&format!("{at}/source"), source));
        file.text.iter().for_each(|text| self.text(&format!("{at}/text"), text));
        file.owner.iter().for_each(|owner| self.owner(&format!("{at}/owner"), owner));
        if let Some(link) = &file.link {
            self.require(
                is_line(link) && !link.is_empty(),
                at,
                link,
                "a link's target",
                "write a path on one line",
            );
        }
        if let Some(mode) = &file.mode {
            let at = format!("{at}/mode");
            self.require(
                file.mode_bits().is_some(),
                &at,
                mode,
                "a mode",
                "write three or four octal digits, such as \"0755\"",
            );
            self.require(
                file.link.is_none(),
                &at,
                mode,
                "something that a link has",
                "set the mode on its target",
            );
        }
    }

    fn npm(&mut self, at: &str, spec: &str) {
        let requirement = Requirement::npm(spec);
        if !matches!(requirement, Requirement::Exact { name, .. } if spec.starts_with(&format!("{name}@")) && !spec.contains(':'))
        {
            let name = requirement.name().unwrap_or("NAME");
            let hint = format!(
                "write `{name}@X.Y.Z`; `sandcast add {} npm {}` finds it",
                self.class.name,
                quoted(spec)
            );
            self.report(
                Code::FloatingNpm,
                at,
                format!("`{spec}` is not an exact version from the registry"),
                &hint,
            );
        }
    }

    fn pip(&mut self, at: &str, spec: &str) {
        let requirement = Requirement::pip(spec);
        if !matches!(requirement, Requirement::Exact { .. }) {
            let name = requirement.name().unwrap_or("NAME");
            let hint = format!(
                "write `{name}==VERSION`; `sandcast add {} pip {}` finds it",
                self.class.name,
                quoted(spec)
            );
            self.report(
                Code::FloatingPip,
                at,
                format!("`{spec}` is not an exact version from the index"),
                &hint,
            );
        }
        self.line(at, spec);
    }

    fn step(&mut self, at: &str, step: &Step) {
        self.require(!step.run.trim().is_empty(), at, &step.run, "a command", "write a shell command");
        self.text(at, &step.run);
        step.shell.iter().for_each(|word| self.line(&format!("{at}/shell"), word));
        if let Some(user) = &step.user {
            self.owner(&format!("{at}/user"), user);
        }
        for (code, reason) in &step.allow {
            let at = format!("{at}/allow/{code}");
            if !Code::parse(code).is_some_and(|code| EXEMPTABLE.contains(&code)) {
                let hint = did_you_mean(code, EXEMPTABLE.map(Code::name));
                self.report(
                    Code::BadExemption,
                    &at,
                    format!("`{code}` is not a rule that a command can break"),
                    &hint,
                );
            } else if reason.trim().is_empty() {
                self.report(
                    Code::BadExemption,
                    &at,
                    "the exemption gives no reason".into(),
                    "say why this is safe",
                );
            }
            self.line(&at, reason);
        }
    }

    fn config(&mut self, config: &Config) {
        config.user.iter().for_each(|user| self.owner("config/user", user));
        config.workdir.iter().for_each(|path| self.folder("config/workdir", path));
        for (key, words) in [("config/entrypoint", &config.entrypoint), ("config/cmd", &config.cmd)] {
            words.iter().for_each(|words| self.text(key, &words.concat()));
        }
        self.each("config/volumes", &config.volumes, |rules, at, path| rules.absolute(at, path));
        self.each("config/expose", &config.expose, |rules, at, port| {
            let text = port.to_string();
            let (range, protocol) = text.split_once('/').unwrap_or((&text, "tcp"));
            let is_port = ["tcp", "udp", "sctp"].contains(&protocol)
                && range.splitn(2, '-').all(|number| {
                    made_of(number, "") && number.parse::<u16>().is_ok_and(|number| number > 0)
                });
            rules.require(is_port, at, &text, "a port", "write `3000`, `\"53/udp\"` or `\"8000-8010\"`");
        });
        for (name, value) in &config.labels {
            let at = format!("config/labels/{name}");
            self.require(
                made_of(name, "._-/:") && !name.starts_with('-'),
                &at,
                name,
                "a label's name",
                "use letters, digits and `._-/:`",
            );
            self.require(
                !name.starts_with("sandcast."),
                &at,
                name,
                "a label that a manifest sets",
                "sandcast writes its own labels",
            );
            self.line(&at, value);
        }
    }

    fn image(&mut self, at: &str, text: &str) {
        match Reference::parse(text) {
            None => self.require(
                false,
                at,
                text,
                "an image reference",
                "write `name:tag` or `name@sha256:…`, with the name in lower case",
            ),
            Some(reference) if reference.floats() => {
                let hint = &format!(
                    "give a tag other than `latest`; `sandcast add {} digest {text}` pins today's",
                    self.class.name
                );
                self.report(
                    Code::FloatingBase,
                    at,
                    format!("`{text}` means whatever is `latest` on the day of the build"),
                    hint,
                );
            }
            Some(_) => {}
        }
    }

    fn platform(&mut self, at: &str, text: Option<&str>) {
        if let Some(text) = text {
            self.require(
                Platform::parse(text).is_some(),
                at,
                text,
                "a platform",
                "write `linux/amd64` or `linux/arm64`",
            );
        }
    }

    fn url(&mut self, at: &str, text: &str) {
        let url = url::Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https") && is_line(text));
        match url {
            None => self.require(false, at, text, "a URL", "write one that starts with `https://`"),
            Some(url) if url.password().is_some() || !url.username().is_empty() => {
                let hint = "it would be stored in the image's history; serve the file without one";
                self.report(Code::InvalidValue, at, "the URL holds a credential".into(), hint);
            }
            Some(_) => self.text(at, text),
        }
    }

    fn context_path(&mut self, at: &str, path: &str) {
        let found = if is_relative(path) { self.around.probe(path) } else { Found::Outside };
        let hint =
            "a source is relative to `deploy/<class>/` (in an overlay, to the overlay), and stays inside it";
        match found {
            Found::Outside => {
                self.report(Code::OutsideContext, at, format!("`{path}` is outside the build context"), hint)
            }
            Found::Nothing => {
                self.report(Code::Unreadable, at, format!("the build context has no `{path}`"), hint)
            }
            Found::File | Found::Folder => {
                self.require(
                    is_line(path) && !path.contains(['\\', '*', '?', '[']),
                    at,
                    path,
                    "a name that every builder can copy",
                    "rename it, or name the folder that holds it",
                );
            }
        }
    }

    /// An absolute path other than `/` itself.
    fn absolute(&mut self, at: &str, path: &str) {
        let is_root = path.starts_with('/') && path.split('/').all(|part| part.is_empty() || part == ".");
        self.require(!is_root, at, path, "a path that an entry can have", "name something below `/`");
        self.folder(at, path);
    }

    fn folder(&mut self, at: &str, path: &str) {
        let is_absolute = path.starts_with('/') && !path.split('/').any(|part| part == "..");
        self.require(is_absolute, at, path, "an absolute path", "start it with `/`, and use no `..`");
        self.line(at, path);
    }

    /// `fill` is what `add` must be told to record the sum.
    fn sha256(&mut self, at: &str, sum: &str, fill: &str) {
        if sum.is_empty() {
            let hint = format!("`sandcast add {} {fill}` records the sum that it has now", self.class.name);
            return self.report(Code::UncheckedDownload, at, "the download has no sha256".into(), &hint);
        }
        self.require(
            is_sha256_hex(&sum.to_ascii_lowercase()),
            at,
            sum,
            "a sha256",
            "write the 64 hex digits that `sha256sum` prints",
        );
    }

    fn name(&mut self, at: &str, name: &str) {
        let is_name = made_of(name, "._+-")
            && name.len() <= 100
            && name.starts_with(|c: char| c.is_ascii_alphanumeric());
        self.require(
            is_name,
            at,
            name,
            "a name",
            "use letters, digits and `._+-`, with a letter or digit first",
        );
    }

    fn owner(&mut self, at: &str, owner: &str) {
        self.require(
            owner.splitn(2, ':').all(is_account),
            at,
            owner,
            "a user",
            "write `user` or `user:group`, by name or number",
        );
    }

    fn line(&mut self, at: &str, text: &str) {
        if is_line(text) {
            self.text(at, text);
        } else {
            let hint = "a Dockerfile cannot hold one here; text of several lines can go in a `files` entry";
            self.report(
                Code::InvalidValue,
                at,
                "the value holds a newline or another control character".into(),
                hint,
            );
        }
    }

    fn text(&mut self, at: &str, text: &str) {
        let hint = "put it in a file, and bring that in with `files` and `source`";
        if text.len() > MAX_VALUE_BYTES {
            self.report(Code::Limit, at, format!("the value is longer than {MAX_VALUE_BYTES} bytes"), hint);
        } else if text.contains('\0') {
            self.report(Code::InvalidValue, at, "the value holds a NUL character".into(), hint);
        }
    }

    fn each<T>(&mut self, key: &str, items: &[T], rule: impl Fn(&mut Self, &str, &T)) {
        for (index, item) in items.iter().enumerate() {
            rule(self, &format!("{key}/{index}"), item);
        }
    }

    fn require(&mut self, holds: bool, at: &str, value: &str, wanted: &str, hint: &str) {
        if !holds {
            self.report(Code::InvalidValue, at, format!("{value:?} is not {wanted}"), hint);
        }
    }

    fn report(&mut self, code: Code, at: &str, message: String, hint: &str) {
        self.problems.push(Diagnostic::new(code, message).at(self.class.locate(at)).hint(hint));
    }
}

fn made_of(text: &str, punctuation: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn is_account(name: &str) -> bool {
    made_of(name, "_-.") && name.len() <= 32 && !name.starts_with(['-', '.'])
}

fn is_line(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() && c != '\t')
}

fn is_relative(path: &str) -> bool {
    !path.is_empty() && !path.starts_with('/') && !path.split('/').any(|part| part == "..")
}

/// For a command in a hint.
fn quoted(word: &str) -> String {
    if made_of(word, "@/:._-") {
        word.to_owned()
    } else {
        shlex::try_quote(word).unwrap_or_default().into_owned()
    }
}
