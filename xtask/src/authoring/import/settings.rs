//! Instructions that set something and install nothing.

use sandcast_core::dockerfile::parse::{Instruction, Value, Word};
use sandcast_core::manifest::{EnvValue, Port};

use super::exports::platform_word;
use super::{Importer, absolute};

impl Importer<'_> {
    pub(super) fn setting(&mut self, instruction: &Instruction) {
        let arguments = &instruction.arguments;
        let exec_form = || {
            arguments.json_strings().map(|words| words.iter().map(ToString::to_string).collect::<Vec<_>>())
        };
        match instruction.keyword {
            "ENV" => {
                for (name, value) in self.scope.pairs(instruction) {
                    self.env(instruction, name, &value.unwrap_or_default());
                }
                return self.draft.record("env");
            }
            "LABEL" => {
                let pairs = self.scope.pairs(instruction).into_iter();
                let pairs = pairs.filter(|(name, _)| !name.starts_with("sandcast."));
                let labels: Vec<_> = pairs
                    .map(|(name, value)| (name, self.without_unset(&value.unwrap_or_default())))
                    .collect();
                self.draft.manifest.config.labels.extend(labels);
            }
            "MAINTAINER" => {
                drop(self.draft.manifest.config.labels.insert("maintainer".into(), arguments.to_string()))
            }
            "USER" => self.draft.user = Some(self.known(instruction, arguments)),
            "WORKDIR" => {
                let path = self.known(instruction, arguments);
                let folder = absolute(self.draft.workdir.as_deref().unwrap_or("/"), &path);
                let manifest = &self.draft.manifest;
                let is_made =
                    manifest.files.iter().any(|file| std::path::Path::new(&file.path).starts_with(&folder))
                        || manifest.users.iter().any(|user| user.home() == folder);
                if !is_made && !["/", "/tmp", "/root"].contains(&folder.as_str()) {
                    self.draft.unmade.insert(folder.clone());
                }
                self.draft.workdir = Some(folder);
            }
            "SHELL" => {
                self.draft.shell = exec_form().unwrap_or_default();
                return self.draft.record("the shell of later steps");
            }
            "EXPOSE" | "VOLUME" => {
                let words: Vec<String> =
                    instruction.list().iter().map(|word| self.known(instruction, word)).collect();
                let config = &mut self.draft.manifest.config;
                match instruction.keyword {
                    "EXPOSE" => config.expose.extend(
                        words
                            .iter()
                            .flat_map(|ports| ports.split(' '))
                            .map(|port| port.parse().map_or(Port::Text(port.to_lowercase()), Port::Number)),
                    ),
                    _ => config.volumes.extend(words),
                }
            }
            "ENTRYPOINT" | "CMD" => {
                let shell = if self.draft.shell.is_empty() {
                    vec!["/bin/sh".into(), "-c".into()]
                } else {
                    self.draft.shell.clone()
                };
                let words =
                    Some(exec_form().unwrap_or_else(|| [shell, vec![arguments.to_string()]].concat()));
                let config = &mut self.draft.manifest.config;
                if std::mem::take(&mut self.draft.is_cmd_inherited) {
                    config.cmd = None;
                }
                *if instruction.keyword == "CMD" { &mut config.cmd } else { &mut config.entrypoint } = words;
            }
            keyword => {
                let why = format!("a manifest has no `{keyword}`; set it where the container is started");
                return self.leave_out(instruction, &why);
            }
        }
        self.draft.record("config");
    }

    /// The scope has worked every earlier `ENV` into the value, so only the base's part is unknown.
    fn env(&mut self, instruction: &Instruction, name: String, value: &Word) {
        let text = self.without_unset(value);
        let own = format!("${{{name}}}");
        let side = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let entry = match text.split_once(&own) {
            _ if !value.is_partial => EnvValue::Literal(text.clone()),
            Some(("", "")) => return,
            Some((before, after))
                if (before.is_empty() || before.ends_with(':'))
                    && (after.is_empty() || after.starts_with(':')) =>
            {
                EnvValue::Extend {
                    prepend: side(before.trim_end_matches(':')),
                    append: side(after.trim_start_matches(':')),
                }
            }
            _ => EnvValue::Literal(text.clone()),
        };
        let rest = if let EnvValue::Literal(_) = entry { text.clone() } else { text.replacen(&own, "", 1) };
        if value.is_partial && rest.contains("${") {
            let message = format!("`{name}` is `{text}`, which depends on the base or the platform");
            self.gap(instruction, message, "write the value out in `env`, where text is literal");
        }
        let acts_on_installs = [
            "HOME",
            "NODE_ENV",
            "NODE_EXTRA",
            "NODE_OPTIONS",
            "NODE_PATH",
            "LD_",
            "PYTHONPATH",
            "PYTHONHOME",
            "PROXY",
        ]
        .iter()
        .any(|part| name.to_uppercase().contains(part) && !name.ends_with("_HOME"));
        if acts_on_installs && !self.draft.is_untouched() {
            let why = format!("`env` comes first, so what was installed before `{name}` now sees it too");
            self.move_up(instruction, &why);
        }
        self.draft.manifest.env.insert(name, entry);
    }

    /// The word without its unset arguments. An argument with no default is empty in a build that is given none,
    /// unless the builder sets it.
    fn without_unset(&self, word: &Word) -> String {
        let unset = self.scope.variables.values.iter().filter(|(name, value)| {
            word.is_partial && **value == Value::Unset && platform_word(name).is_none()
        });
        unset.fold(word.text.clone(), |text, (name, _)| text.replace(&format!("${{{name}}}"), ""))
    }
}
