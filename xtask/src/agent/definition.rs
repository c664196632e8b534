//! An agent's data file: what it needs in an image, its key and host, and how to start and resume it.
//!
//! The user's own file is `agents/NAME.toml` among sandcast's settings. Its keys replace those of a shipped one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sandcast_core::host::{Home, files};
use sandcast_core::manifest::Manifest;
use sandcast_core::manifest::kinds::env::is_variable_name;
use sandcast_core::project::settings::{self, run};
use sandcast_core::support::{
    Diagnostic, Exit, Node, Result, Source, did_you_mean, document, problem, usage,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::sandbox::Variables;

const SHIPPED: [(&str, &str); 4] = [
    ("aider", include_str!("shipped/aider.toml")),
    ("claude", include_str!("shipped/claude.toml")),
    ("codex", include_str!("shipped/codex.toml")),
    ("gemini", include_str!("shipped/gemini.toml")),
];
const FOLDER: &str = "agents";

/// In a command's words, `{prompt}` is the prompt, `{url}` the model's address, and `{arguments}` what follows `--`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(deny_unknown_fields)]
pub struct Definition {
    /// The variable that has the model's key. The agent gets only a placeholder.
    pub key: Option<String>,
    /// The model's address. The key goes to its host alone.
    pub url: Option<String>,
    /// A variable of the caller's that names another address.
    pub url_variable: Option<String>,
    /// A list of `HOST[:PORT]` that it may reach besides.
    pub allow: Vec<String>,
    /// A list of `HOST[:PORT]`: its background traffic, which is refused with no hint.
    pub deny: Vec<String>,
    /// A list of `NAME=VALUE` or `NAME`.
    pub env: Vec<String>,
    /// Patterns, as in `.gitignore`, of the files that it keeps in the workspace.
    pub ignore: Vec<String>,
    /// The words that all four of its commands begin with.
    pub command: Vec<String>,
    /// The words that have it work on a prompt, and end.
    pub start: Vec<String>,
    /// As `start`, but going on with the last conversation.
    pub resume: Option<Vec<String>>,
    /// The words that have it talk to the user.
    pub chat: Vec<String>,
    /// As `chat`, but going on with the last conversation.
    pub resume_chat: Option<Vec<String>>,
    /// What a manifest needs for it, by the manifest's own keys.
    pub entries: BTreeMap<String, Value>,
}

/// Whether the agent has worked in the sandbox before.
#[derive(Clone, Copy, PartialEq)]
pub enum Conversation {
    New,
    Continued,
}

impl Definition {
    pub fn load(home: &Home, name: &str) -> Result<Self> {
        let mut sources = Vec::new();
        if let Some((_, text)) = SHIPPED.iter().find(|(shipped, _)| *shipped == name) {
            sources.push(Source::new(format!("{name}.toml"), text));
        }
        let own = home.settings(&format!("{FOLDER}/{name}.toml"))?;
        if settings::is_name(name) && fs_err::exists(&own)? {
            sources.push(files::read_source(&own, &own.to_string_lossy())?);
        }
        if sources.is_empty() {
            return Err(unknown(home, name)?.invalid());
        }
        Self::of_sources(&sources)
    }

    fn of_sources(sources: &[Arc<Source>]) -> Result<Self> {
        let mut keys = serde_json::Map::new();
        let mut problems = Vec::new();
        for source in sources {
            let mut tree = document::parse(source, &mut problems)?;
            if let Some(mut entries) = tree.take("entries") {
                document::conform(&mut entries, &document::schema_of::<Manifest>(), &mut problems)?;
                keys.insert("entries".into(), entries.to_value());
            }
            document::conform(&mut tree, &document::schema_of::<Self>(), &mut problems)?;
            tree.to_typed::<Self>()?.validate(&tree, &mut problems);
            keys.extend(tree.to_value().as_object().cloned().unwrap_or_default());
            if !["command", "start"]
                .iter()
                .any(|key| keys.get(*key).is_some_and(|words| words[0].is_string()))
            {
                let problem = problem!(InvalidValue, "this does not say how to start the agent")
                    .at(tree.locate("start"));
                problems.push(problem.hint(r#"write, for example, `start = ["my-agent", "{prompt}"]`"#));
            }
        }
        Exit::Invalid.unless_empty(problems)?;
        serde_json::from_value(keys.into()).map_err(|error| problem!(InvalidValue, "{error}").invalid())
    }

    fn validate(&self, tree: &Node, problems: &mut Vec<Diagnostic>) {
        let mut check = |key: &str, values: &[String], parse: fn(&str) -> Result<String, &'static str>| {
            for (index, value) in values.iter().enumerate() {
                if let Err(hint) = parse(value) {
                    // The value is not repeated: it may be a key that was written in place of its name.
                    let problem = problem!(InvalidValue, "this cannot be in `{key}`").hint(hint);
                    problems.push(problem.at(tree.locate(&format!("{key}/{index}"))));
                }
            }
        };
        check("key", self.key.as_slice(), variable_name);
        check("urlVariable", self.url_variable.as_slice(), variable_name);
        check("url", self.url.as_slice(), host_of);
        check("allow", &self.allow, run::allow);
        check("deny", &self.deny, run::deny);
        check("env", &self.env, run::variable);
    }

    /// The model's address: the caller's, or else the file's.
    pub fn url(&self, variables: &Variables) -> Result<Option<String>> {
        if let Some(name) = &self.url_variable
            && let Some(url) = variables.get(name)
            && !url.is_empty()
        {
            host_of(url).map_err(|hint| usage(format!("`{name}` is not the address of a model"), hint))?;
            return Ok(Some(url.clone()));
        }
        Ok(self.url.clone())
    }

    /// The words to run. A prompt stays one word, whatever is in it.
    pub fn command(
        &self,
        conversation: Conversation,
        url: &str,
        prompt: Option<&str>,
        arguments: &[String],
    ) -> Vec<String> {
        let (first, later) =
            if prompt.is_some() { (&self.start, &self.resume) } else { (&self.chat, &self.resume_chat) };
        let own = match later {
            Some(words) if conversation == Conversation::Continued => words,
            _ => first,
        };
        let mut command = Vec::new();
        for word in self.command.iter().chain(own) {
            if word == "{arguments}" {
                command.extend_from_slice(arguments);
            } else {
                command.push(word.replace("{url}", url).replace("{prompt}", prompt.unwrap_or_default()));
            }
        }
        if !self.command.iter().chain(own).any(|word| word == "{arguments}") {
            command.extend_from_slice(arguments);
        }
        command
    }
}

/// The `HOST[:PORT]` of a model's address. Its port is named unless it is that of HTTPS.
pub fn host_of(text: &str) -> Result<String, &'static str> {
    const HINT: &str = "write it as `https://HOST/PATH`, with no login or query";
    let url = Url::parse(text).map_err(|_| HINT)?;
    let is_plain = text.chars().all(|c| c.is_ascii_graphic() && !"\"'\\{}@?#".contains(c));
    let host = match (url.scheme(), url.host_str(), url.port_or_known_default()) {
        ("https", Some(host), Some(443)) if is_plain => host.to_owned(),
        ("https" | "http", Some(host), Some(port)) if is_plain => format!("{host}:{port}"),
        _ => return Err(HINT),
    };
    run::deny(&host)
}

fn variable_name(text: &str) -> Result<String, &'static str> {
    if is_variable_name(text) {
        Ok(text.into())
    } else {
        Err("write the name of a variable, and not its value")
    }
}

fn unknown(home: &Home, name: &str) -> Result<Diagnostic> {
    let folder = home.settings(FOLDER)?;
    let own = files::names_in(&folder)?;
    let mut known: BTreeSet<&str> = own.iter().filter_map(|file| file.strip_suffix(".toml")).collect();
    known.extend(SHIPPED.map(|(name, _)| name));
    let hint = format!("{}\na file NAME.toml in {} adds one", did_you_mean(name, known), folder.display());
    Ok(problem!(Usage, "there is no agent {name:?}").hint(hint))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shipped(name: &str, own: &str) -> Result<Definition> {
        let (_, text) = SHIPPED.iter().find(|(shipped, _)| *shipped == name).unwrap();
        Definition::of_sources(&[Source::new("shipped.toml", text), Source::new("own.toml", own)])
    }

    #[test]
    fn a_prompt_is_never_read_as_a_flag_or_a_placeholder() {
        let prompt = "--help {url} {arguments}";
        for (name, _) in SHIPPED {
            for conversation in [Conversation::New, Conversation::Continued] {
                let command =
                    shipped(name, "").unwrap().command(conversation, "https://m", Some(prompt), &[]);
                let [.., before, last] = &command[..] else { panic!("{command:?}") };
                assert!(
                    before == "--" && last == prompt || last.ends_with(&format!("={prompt}")),
                    "{command:?}"
                );
            }
        }
    }

    #[test]
    fn a_users_file_replaces_only_the_keys_that_it_has() {
        let changed = shipped("codex", "url = 'http://127.0.0.1:8000/v1'").unwrap();
        assert_eq!(changed.key.as_deref(), Some("OPENAI_API_KEY"));
        assert_eq!(host_of(&changed.url.unwrap()), Ok("127.0.0.1:8000".into()));
        let failure = shipped("codex", "key = 'sk-123'\nurl = 'https://me:pw@m'\nhots = []").unwrap_err();
        assert_eq!(failure.findings.len(), 3);
        assert!(!failure.to_string().contains("sk-123"));
    }
}
