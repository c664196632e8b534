//! The rules of each kind of entry.

use super::Rules;
use super::values::{is_account, is_line, made_of};
use crate::manifest::requirement::{Requirement, apt_name};
use crate::manifest::{AptSource, Config, EnvValue, File, Step, User};
use crate::support::diagnostic::Code;
use crate::support::document::did_you_mean;

const EXEMPTABLE: [Code; 4] =
    [Code::FloatingNpm, Code::FloatingPip, Code::UncheckedDownload, Code::FloatingGit];

impl Rules<'_> {
    pub fn env(&mut self, at: &str, name: &str, value: &EnvValue) {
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

    pub fn apt_source(&mut self, at: &str, source: &AptSource) {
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

    pub fn apt(&mut self, at: &str, entry: &str) {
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

    pub fn user(&mut self, at: &str, user: &User) {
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

    pub fn file(&mut self, at: &str, file: &File) {
        let is_folder = self.class.copies_folder(file);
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

    pub fn npm(&mut self, at: &str, spec: &str) {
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

    pub fn pip(&mut self, at: &str, spec: &str) {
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

    pub fn step(&mut self, at: &str, step: &Step) {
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

    pub fn config(&mut self, config: &Config) {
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
}

/// For a command in a hint.
pub fn quoted(word: &str) -> String {
    if made_of(word, "@/:._-") {
        word.to_owned()
    } else {
        shlex::try_quote(word).unwrap_or_default().into_owned()
    }
}
