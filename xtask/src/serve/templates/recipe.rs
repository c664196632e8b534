//! A template's steps as a manifest. This is pure, and a client's text only ever stands in it as an argument.

use std::collections::BTreeMap;

use sandcast_core::oci::{ImageConfig, paths};
use serde::Deserialize;
use serde_json::{Value, json};

/// Where the archives are while the steps run.
const ARCHIVES: &str = "/.template";
/// Runs `$1` with bash if the image has that. It starts in the folder `$0`, or in the user's home if that is empty.
const IN_FOLDER: &str = r#"if test -n "$0"; then cd "$0"; elif test -d "$HOME"; then cd; fi && "$(command -v bash || echo sh)" -c "$1""#;
const ADD_USER: &str = r#"case $NAME in *[!0-9]*) id "$NAME" > /dev/null 2>&1 || useradd --create-home "$NAME" || adduser -D "$NAME" ;; esac"#;
const ADD_FOLDER: &str = r#"test -d "$FOLDER" || { mkdir -p "$FOLDER" && chown "$OWNER" "$FOLDER"; }"#;
/// As a Dockerfile's COPY: a folder gives its content, and a file goes into a target that is a folder.
const COPY: &str = r#"set -e; IFS=; staged=$(mktemp -d); tar -xf "$ARCHIVE" -C "$staged"; cd "$staged"
chown -Rh "$OWNER" .; test -z "$MODE" || find . -type f -exec chmod "$MODE" {} +
set -- ./$SOURCE; test -e "./$SOURCE" && set -- "./$SOURCE"
for source; do
  if test -d "$source"; then
    test -d "$TARGET" || { mkdir -p "$TARGET"; chown "$OWNER" "$TARGET"; }
    find "$source" -mindepth 1 -maxdepth 1 -exec cp -a {} "$TARGET" ';'
  else
    if test $# -gt 1; then mkdir -p "$TARGET"; else mkdir -p "${TARGET%/*}/"; fi
    cp -a "$source" "$TARGET"
  fi
done
cd /; rm -rf "$staged""#;

/// The most that a path, or all variables together, may expand to. A manifest holds no more.
const MAX_EXPANDED_BYTES: usize = 130_000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    args: Vec<String>,
    files_hash: Option<String>,
}

pub struct Recipe {
    pub manifest: Value,
    /// The client's hash of each archive. The manifest wants it in the class's folder, named by its place in this list.
    pub archives: Vec<String>,
}

/// The image as it is after the steps so far.
struct Draft {
    user: String,
    /// Empty while no folder was chosen, which means the user's home.
    workdir: String,
    /// The number of the client's step that is being taken, from 1.
    number: usize,
    env: BTreeMap<String, String>,
    /// Each step with the variables that were set by then.
    steps: Vec<(Value, BTreeMap<String, String>)>,
    archives: Vec<String>,
}

/// Gives why, if a step cannot be taken.
pub fn recipe(from: &str, base: &ImageConfig, steps: &[Step]) -> Result<Recipe, String> {
    let pairs = base.config.env.iter().filter_map(|pair| pair.split_once('='));
    let of_base: BTreeMap<String, String> =
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
    let mut draft = Draft {
        user: if base.config.user.is_empty() { "root".to_owned() } else { base.config.user.clone() },
        workdir: base.config.working_dir.clone(),
        number: 0,
        env: of_base.clone(),
        steps: Vec::new(),
        archives: Vec::new(),
    };
    for step in steps {
        draft.number += 1;
        draft.take(step).ok_or_else(|| {
            format!("step {}, a {}, is none that sandcast knows, lacks something, or expands to over {MAX_EXPANDED_BYTES} bytes", draft.number, step.kind)
        })?;
    }
    if !draft.archives.is_empty() {
        draft.run(&format!("rm -rf {ARCHIVES}"), "root", "/", &[]);
    }
    let Draft { user, workdir, env, steps, archives, .. } = draft;
    let files = (0..archives.len())
        .map(|index| json!({ "source": index.to_string(), "path": format!("{ARCHIVES}/{index}") }));
    let steps = steps.into_iter().map(|(step, own)| as_of_then(step, &own, &env));
    let changed: BTreeMap<_, _> =
        env.iter().filter(|(name, value)| of_base.get(*name) != Some(value)).collect();
    let manifest = json!({
        "from": from,
        "compression": 1,
        "env": changed,
        "files": Value::from_iter(files),
        "steps": Value::from_iter(steps),
        "config": if workdir.is_empty() { json!({ "user": user }) } else { json!({ "user": user, "workdir": workdir }) },
    });
    Ok(Recipe { manifest, archives })
}

/// A manifest sets its variables before all steps. This gives a step those that it would have had in its place.
fn as_of_then(mut step: Value, own: &BTreeMap<String, String>, last: &BTreeMap<String, String>) -> Value {
    let later =
        last.keys().filter(|name| !own.contains_key(*name)).flat_map(|name| ["-u".to_owned(), name.clone()]);
    let earlier = own
        .iter()
        .filter(|(name, value)| last.get(*name) != Some(value))
        .map(|(name, value)| format!("{name}={value}"));
    let shell = step["shell"].as_array().cloned().unwrap_or_default();
    step["shell"] = ["/usr/bin/env".to_owned()]
        .into_iter()
        .chain(later)
        .chain(earlier)
        .map(Value::from)
        .chain(shell)
        .collect();
    step
}

impl Draft {
    fn take(&mut self, step: &Step) -> Option<()> {
        let arguments: Vec<&str> = step.args.iter().map(String::as_str).collect();
        let user = self.user.clone();
        let workdir = self.workdir.clone();
        match (step.kind.to_uppercase().as_str(), &arguments[..]) {
            ("RUN", [command] | [command, ""]) => self.run(command, &user, &workdir, &[]),
            ("RUN", [command, other]) => self.run(command, other, &workdir, &[]),
            ("USER", [name, ..]) => {
                if *name != "root" {
                    self.run(ADD_USER, "root", "/", &[("NAME", name.split(':').next()?)]);
                }
                self.user = (*name).to_owned();
            }
            ("WORKDIR", [folder]) => {
                self.workdir = self.absolute(folder)?;
                self.run(ADD_FOLDER, "root", "/", &[("FOLDER", &self.workdir.clone()), ("OWNER", &user)]);
            }
            ("ENV", pairs) if pairs.len() % 2 == 0 => {
                let mut bytes: usize = self.env.iter().map(|(name, value)| name.len() + value.len()).sum();
                let mut expanded = Vec::new();
                for pair in pairs.chunks(2) {
                    let value = self.expand(pair[1])?;
                    bytes += pair[0].len() + value.len();
                    if bytes > MAX_EXPANDED_BYTES {
                        return None;
                    }
                    expanded.push((pair[0].to_owned(), value));
                }
                self.env.extend(expanded);
            }
            ("COPY", [source, target, rest @ ..]) => {
                let archive = format!("{ARCHIVES}/{}", self.archives.len());
                self.archives.push(step.files_hash.clone()?);
                let owner =
                    rest.first().copied().and_then(|owner| if owner.is_empty() { None } else { Some(owner) });
                let is_into_folder = target.ends_with('/') || *target == ".";
                let target = self.absolute(target)? + if is_into_folder { "/" } else { "" };
                let mode = rest.get(1).copied().unwrap_or_default();
                let values = [
                    ("ARCHIVE", &*archive),
                    ("SOURCE", source),
                    ("TARGET", &target),
                    ("OWNER", owner.unwrap_or(&user)),
                    ("MODE", mode),
                ];
                self.run(COPY, "root", "/", &values);
            }
            _ => return None,
        }
        Some(())
    }

    fn run(&mut self, command: &str, user: &str, folder: &str, values: &[(&str, &str)]) {
        let values = values.iter().map(|(name, value)| format!("{name}={value}"));
        let number = self.number;
        let script = format!(
            r#"exec 2>&1; {IN_FOLDER} || {{ echo "step {number} failed with exit code: $?"; exit 1; }}"#
        );
        let shell: Vec<String> =
            values.chain(["/bin/sh", "-c", &script, folder].map(str::to_owned)).collect();
        self.steps.push((json!({ "run": command, "user": user, "shell": shell }), self.env.clone()));
    }

    fn absolute(&self, path: &str) -> Option<String> {
        let path = self.expand(path)?;
        let folder = match (self.workdir.as_str(), self.user.split(':').next()?) {
            ("", "root" | "0") => "/root".to_owned(),
            ("", name) => format!("/home/{name}"),
            (chosen, _) => chosen.to_owned(),
        };
        let whole = if path.starts_with('/') { path } else { paths::join(&folder, &path) };
        Some(format!("/{}", paths::clean(&whole)))
    }

    /// The text with the value of each `$NAME` and `${NAME}`, unless that is too long.
    fn expand(&self, text: &str) -> Option<String> {
        let mut pieces = text.split('$');
        let mut expanded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let bare = || {
                piece.split_at(
                    piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len()),
                )
            };
            match piece.strip_prefix('{').and_then(|inner| inner.split_once('}')).unwrap_or_else(bare) {
                ("", _) => expanded.extend(["$", piece]),
                (name, rest) => {
                    let (name, fallback) = name.split_once(":-").unwrap_or((name, ""));
                    expanded.extend([self.env.get(name).map_or(fallback, String::as_str), rest]);
                }
            }
            if expanded.len() > MAX_EXPANDED_BYTES {
                return None;
            }
        }
        Some(expanded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_cannot_double_for_ever() {
        let doubling = json!({ "type": "ENV", "args": ["A", "x$A$A"] });
        let steps: Vec<Step> = serde_json::from_value(Value::from(vec![doubling; 100])).unwrap();
        let refusal = recipe("base:1", &ImageConfig::default(), &steps).err().unwrap();
        assert!(refusal.starts_with("step 17, a ENV"), "{refusal}");
    }

    #[test]
    fn a_step_has_the_variables_and_the_user_of_its_place() {
        let steps = json!([
            { "type": "ENV", "args": ["A", "1"] },
            { "type": "RUN", "args": ["first"] },
            { "type": "ENV", "args": ["A", "${A}:$A-$", "B", "${C:-2}"] },
            { "type": "USER", "args": ["me"] },
            { "type": "WORKDIR", "args": ["app/$B"] },
        ]);
        let steps: Vec<Step> = serde_json::from_value(steps).unwrap();
        let manifest = recipe("base:1", &ImageConfig::default(), &steps).unwrap().manifest;
        assert_eq!(manifest["env"], json!({ "A": "1:1-$", "B": "2" }));
        assert_eq!(manifest["config"], json!({ "user": "me", "workdir": "/home/me/app/2" }));
        assert_eq!(
            manifest["steps"][0]["shell"].as_array().unwrap()[..4],
            ["/usr/bin/env", "-u", "B", "A=1"]
        );
        assert_eq!(manifest["steps"][0]["user"], "root");
    }
}
