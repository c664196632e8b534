//! The values of a build's secrets. They reach the builder by its environment, and never by an argument.

use percent_encoding::percent_decode_str;
use sandcast_core::host::{Root, files};
use sandcast_core::manifest::{BuildSecret, secrets};
use sandcast_core::support::{Result, usage};

/// Anything shorter would be found by chance in the files of any package.
const SHORTEST: usize = 8;
/// In a file of settings, the value after a word with one of these in it is a secret by itself.
const TELLING_WORDS: [&str; 6] = ["_auth", "basic", "bearer", "passw", "secret", "token"];

/// A build secret that the command was given.
#[derive(Clone)]
pub struct Given {
    pub entry: BuildSecret,
    pub value: String,
}

/// Reads the value of each wanted secret that a `--build-secret` names.
pub fn read(here: &Root, flags: &[String], wanted: &[BuildSecret]) -> Result<Vec<Given>> {
    let mut given = Vec::new();
    for entry in wanted {
        let is_wanted = |flag: &&String| flag.split('=').next() == Some(&entry.name);
        let Some(flag) = flags.iter().rfind(is_wanted) else { continue };
        let file = flag.split_once('=').map(|(_, path)| here.join(path));
        let value = match &file {
            // The message does not repeat the path, in case that is the value itself.
            Some(path) if !path.exists() => {
                return Err(usage(
                    format!("the file of the build secret `{}` is not there", entry.name),
                    "write NAME=FILE, or NAME alone for a variable",
                ));
            }
            Some(path) => files::read_source(path, &entry.name)?.text.clone(),
            None => from_variable(entry)?,
        };
        given.push(Given { entry: entry.clone(), value });
    }
    Ok(given)
}

/// Reads a secret from the variable of its name, or else from the one that it is to become.
fn from_variable(entry: &BuildSecret) -> Result<String> {
    let names = Vec::from_iter(std::iter::once(&entry.name).chain(&entry.env).map(String::as_str));
    let value = names.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()));
    value.ok_or_else(|| {
        usage(
            format!("the build secret `{}` has no value", entry.name),
            format!("set the variable {}, or write {}=FILE", names.join(" or "), entry.name),
        )
    })
}

impl Given {
    /// The whole value, and each password or token inside it. The longest comes first.
    pub fn parts(&self) -> Vec<String> {
        let mut parts = vec![self.value.trim().to_owned()];
        for (password, _) in secrets::logins(&self.value) {
            parts.push(password.to_owned());
            parts.push(percent_decode_str(password).decode_utf8_lossy().into_owned());
        }
        for line in self.value.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
            let words =
                Vec::from_iter(line.split([' ', '\t', '=', '"', '\'']).filter(|word| !word.is_empty()));
            let is_telling =
                |word: &str| TELLING_WORDS.iter().any(|telling| word.to_lowercase().contains(telling));
            let values = words.windows(2).filter(|pair| is_telling(pair[0]) && !is_key_word(pair[1]));
            parts.extend(values.map(|pair| pair[1].to_owned()));
        }
        parts.retain(|part| part.len() >= SHORTEST && !part.starts_with("${"));
        parts.sort_by_key(|part| std::cmp::Reverse(part.len()));
        parts.dedup();
        parts
    }
}

/// Whether a word is netrc's own, as in `login token password …`, where the user is called `token`.
fn is_key_word(word: &str) -> bool {
    word == "password"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_passwords_inside_a_file_count_by_themselves() {
        let inner = |value: &str| {
            let entry = BuildSecret { name: "a".into(), path: None, env: None };
            Given { entry, value: value.into() }.parts().split_off(1)
        };
        assert_eq!(
            inner("[global]\nindex-url = https://me:open%20sesame@a.test/simple\n"),
            ["open%20sesame", "open sesame"]
        );
        assert_eq!(inner("machine a.test login token password 0123456789\n"), ["0123456789"]);
        assert_eq!(
            inner("registry=https://a.test/\n//a.test/:_authToken=\"npm_0123456789\"\n"),
            ["npm_0123456789"]
        );
        assert_eq!(inner("# the token expires-in-march\n//a.test/:_authToken=${NPM_TOKEN}\n"), [""; 0]);
    }
}
