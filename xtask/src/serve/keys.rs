//! Who may call: the owners' keys, and each sandbox's own tokens. Nothing here is ever logged, or stored in the clear.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use base64::prelude::*;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac::{self, HMAC_SHA256};
use sandcast_core::host::{self, Home, files};
use sandcast_core::support::{Exit, Location, Result, Source, json, problem, usage};
use sandcast_images::image::Context;
use serde::{Deserialize, Serialize};

use crate::sandbox::served::HeaderRule;
use crate::sandbox::{Named, Variables};
use crate::store::Store;

/// The file in the state folder with the key that is made where the operator gives none.
const MADE_KEY: &str = "serve.key";

pub struct Keys {
    /// Each owner with one of their keys.
    owners: Vec<(String, String)>,
    /// Signs tokens. Every server of the store has the same.
    signer: hmac::Key,
}

/// What a client has given a sandbox that may be secret.
#[derive(Default, Serialize, Deserialize)]
pub struct Private {
    pub env: BTreeMap<String, String>,
    pub rules: Vec<HeaderRule>,
}

/// What a token lets its holder do.
#[derive(Debug, Clone, Copy)]
pub enum Grant {
    /// Run commands in a sandbox, and use its files.
    Envd,
    /// Reach a sandbox's own ports.
    Traffic,
    /// Put one archive for a build.
    Upload,
    /// Nothing: the token only stands for a request.
    Request,
}

impl Keys {
    /// Reads the owners' keys from their file. With no file it makes one key, and gives that too.
    pub fn load(
        context: &Context,
        store: &Store,
        file: Option<&Path>,
        variables: &Variables,
    ) -> Result<(Self, Option<String>)> {
        let signer = hmac::Key::new(HMAC_SHA256, &store.shared_key("tokens")?);
        if let Some(file) = file {
            let source = files::read_source(&context.cwd.join(file), &file.to_string_lossy())?;
            return Ok((Self { owners: parse(&source)?, signer }, None));
        }
        let key = made_key(&context.home)?;
        let owner = variables.get("USER").map_or("default", String::as_str);
        Ok((Self { owners: vec![(owner.to_owned(), key.clone())], signer }, Some(key)))
    }

    /// The owner whose key this is. Every key is compared, each in constant time.
    pub fn owner_of(&self, given: &[u8]) -> Option<&str> {
        let matching = self.owners.iter().filter(|(_, key)| self.is_same(key.as_bytes(), given));
        matching.fold(None, |_, (owner, _)| Some(owner))
    }

    /// One for a sandbox's guest starts with the sandbox's name and a dot.
    pub fn token(&self, grant: Grant, subject: &str) -> String {
        let signature = hex::encode(hmac::sign(&self.signer, format!("{grant:?} {subject}").as_bytes()));
        if let Grant::Envd = grant { format!("{subject}.{signature}") } else { signature }
    }

    pub fn grants(&self, given: &[u8], grant: Grant, subject: &str) -> bool {
        self.is_same(self.token(grant, subject).as_bytes(), given)
    }

    /// Compares in constant time.
    pub fn is_same(&self, known: &[u8], given: &[u8]) -> bool {
        hmac::verify(&self.signer, given, hmac::sign(&self.signer, known).as_ref()).is_ok()
    }

    /// Encrypts with the owner's first key, which the store does not have. `None` if there is nothing to keep.
    pub fn seal(&self, owner: &str, private: &Private) -> Option<String> {
        if private.env.is_empty() && private.rules.is_empty() {
            return None;
        }
        let nonce: [u8; NONCE_LEN] = host::random();
        let mut bytes = json::compact(private).into_bytes();
        let cipher = self.ciphers(owner).next()?;
        cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
            .ok()?;
        Some(BASE64_STANDARD.encode([&nonce[..], &bytes].concat()))
    }

    /// What was sealed for a sandbox, with any of its owner's keys.
    pub fn open(&self, named: &Named) -> Result<Private> {
        let Some(sealed) = named.served.as_ref().and_then(|served| served.sealed.as_ref()) else {
            return Ok(Private::default());
        };
        let sealed = BASE64_STANDARD.decode(sealed).unwrap_or_default();
        let open_with = |cipher: LessSafeKey| {
            let (nonce, rest) = sealed.split_first_chunk()?;
            serde_json::from_slice(
                cipher
                    .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut rest.to_vec())
                    .ok()?,
            )
            .ok()
        };
        self.ciphers(named.owner.as_deref().unwrap_or_default()).find_map(open_with).ok_or_else(|| {
            let message = format!(
                "the variables and header rules of {} are encrypted with a key that this server lacks",
                named.name
            );
            usage(message, "list the owner's earlier key too, below the new one")
        })
    }

    fn ciphers(&self, owner: &str) -> impl Iterator<Item = LessSafeKey> {
        self.owners.iter().filter(move |(name, _)| name == owner).filter_map(|(_, key)| {
            let derived = hmac::sign(&hmac::Key::new(HMAC_SHA256, key.as_bytes()), b"sealing");
            UnboundKey::new(&CHACHA20_POLY1305, derived.as_ref()).ok().map(LessSafeKey::new)
        })
    }
}

/// A finding names its line, and never shows it.
fn parse(source: &Source) -> Result<Vec<(String, String)>> {
    let mut owners: Vec<(String, String)> = Vec::new();
    let mut problems = Vec::new();
    for (index, line) in source.text.lines().enumerate() {
        let words: Vec<&str> = line.split_whitespace().take_while(|word| !word.starts_with('#')).collect();
        let fault = match words[..] {
            [] => continue,
            [_, key] if owners.iter().any(|(_, known)| known == key) => "has the key of an earlier one",
            [owner, key]
                if key.chars().all(|c| c.is_ascii_graphic()) && !owner.contains(char::is_control) =>
            {
                owners.push((owner.to_owned(), key.to_owned()));
                continue;
            }
            _ => "is not `OWNER KEY`",
        };
        let problem = problem!(Syntax, "this line {fault}").at(Location::new(&source.name, index + 1));
        problems.push(
            problem.hint("a key that every SDK takes is `e2b_` and the output of `openssl rand -hex 20`"),
        );
    }
    Exit::Invalid.unless_empty(problems)?;
    if owners.is_empty() {
        return Err(usage(format!("{} has no key", source.name), "write one `OWNER KEY` on each line"));
    }
    Ok(owners)
}

fn made_key(home: &Home) -> Result<String> {
    let path = home.state(MADE_KEY)?;
    if !fs_err::exists(&path)? {
        fs_err::create_dir_all(home.state("")?)?;
        // A temporary file is its owner's alone.
        let mut file = tempfile::NamedTempFile::new_in(home.state("")?)?;
        writeln!(file, "e2b_{}", hex::encode(host::random::<20>()))?;
        // Where another server was quicker, its key is the one.
        let _ = file.persist_noclobber(&path);
    }
    Ok(fs_err::read_to_string(path)?.trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_keys_is_read_as_people_save_it() {
        let parsed = parse(&Source::new("keys", "# team\r\n\r\na  e2b_01 # laptop\r\nb\te2b_02")).unwrap();
        assert_eq!(parsed, [("a".into(), "e2b_01".into()), ("b".into(), "e2b_02".into())]);
        let failure = parse(&Source::new("keys", "sesame\na sesame\nb sesame\n")).unwrap_err();
        assert_eq!(failure.findings.len(), 2);
        assert!(!format!("{failure:?}").contains("sesame"));
    }
}
