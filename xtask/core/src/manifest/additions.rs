//! What a manifest has gained since an earlier one, where installing only that gives the same image.

use serde_json::Value;

use super::requirement::apt_name;
use super::{Class, Manifest};
use crate::support::document::Data;
use crate::support::json;

/// Lists whose new entries can go on top of a finished image.
const GROWING: [&str; 11] = [
    "aptSources",
    "apt",
    "recommends",
    "users",
    "copies",
    "binaries",
    "files",
    "npm",
    "pipx",
    "pip",
    "steps",
];
/// These install nothing.
const HARMLESS: [&str; 6] = ["checks", "agent", "compression", "formats", "typical", "keep"];

/// The new entries and all the checks, as an overlay; or else why that would not be right.
pub fn since(class: &Class, earlier: &Manifest) -> Result<Class, String> {
    if class.parent.is_some() {
        return Err("it stands on a class".into());
    }
    let old = json::value(earlier);
    let new = json::value(&class.manifest);
    let manifest = &class.manifest;
    let list = |manifest: &Value, key: &str| manifest[key].as_array().cloned().unwrap_or_default();
    let keys = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(|manifest| manifest.keys());
    for key in keys.filter(|key| old[key] != new[key] && !HARMLESS.contains(&key.as_str())) {
        let before = list(&old, key);
        let now = list(&new, key);
        if !GROWING.contains(&key.as_str()) || (key == "steps" && !now.starts_with(&before)) {
            return Err(format!("`{key}` has changed"));
        } else if before.iter().any(|entry| !now.contains(entry)) {
            return Err(format!("an entry of `{key}` has gone or changed"));
        }
    }
    if manifest.recommends.iter().any(|name| {
        !earlier.recommends.contains(name) && earlier.apt.iter().any(|entry| apt_name(entry) == name)
    }) {
        return Err("an installed package now brings what it recommends".into());
    } else if class.lock.is_some() {
        return Err("the class has a lock".into());
    } else if !earlier.steps.is_empty() && earlier.context_paths().next().is_some() {
        return Err("a step may read a file of the build context, which may have changed".into());
    }

    let mut tree = class.tree.clone();
    if let Data::Table(table) = &mut tree.data {
        table.retain(|key, _| {
            GROWING.contains(&key.as_str())
                || ["buildSecrets", "certificates", "checks", "snapshot"].contains(&key.as_str())
        });
        for (key, (_, node)) in table.iter_mut().filter(|(key, _)| GROWING.contains(&key.as_str())) {
            let (Data::List(items), before) = (&mut node.data, list(&old, key)) else { continue };
            // A file from the context goes in again, since the manifest does not show that it has changed.
            let mut is_new =
                list(&new, key).into_iter().enumerate().map(|(index, entry)| match key.as_str() {
                    "steps" => index >= before.len(),
                    _ => !before.contains(&entry) || (key == "files" && entry["source"].is_string()),
                });
            items.retain(|_| is_new.next().unwrap_or(true));
        }
    }
    Ok(Class { manifest: tree.to_typed().map_err(|failure| failure.to_string())?, tree, ..class.clone() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::load::fixture;

    fn gained(old: &str, new: &str) -> Result<String, String> {
        let class =
            |keys: &str| fixture::class(&[("a.json", &format!(r#"{{ "from": "a:1", {keys} }}"#))]).unwrap();
        since(&class(new), &class(old).manifest).map(|added| json::compact(&added.manifest))
    }

    #[test]
    fn only_what_is_new_is_installed() {
        let old = r#""apt": ["a"], "steps": [{ "run": "x" }], "checks": ["c"]"#;
        let new = r#""apt": ["b", "a"], "steps": [{ "run": "x" }, { "run": "x" }], "checks": ["c", "d"]"#;
        assert_eq!(gained(old, new).unwrap(), r#"{"apt":["b"],"steps":[{"run":"x"}],"checks":["c","d"]}"#);
    }

    #[test]
    fn what_cannot_go_on_top_is_named() {
        for (old, new, why) in [
            (r#""apt": ["a", "b"]"#, r#""apt": ["a"]"#, "gone"),
            (r#""pip": ["a==1"]"#, r#""pip": ["a==2"]"#, "changed"),
            (r#""apt": ["a"]"#, r#""apt": ["a"], "env": { "A": "b" }"#, "`env`"),
            (r#""apt": ["a"]"#, r#""apt": ["a"], "recommends": ["a"]"#, "recommends"),
            (r#""steps": [{ "run": "x" }]"#, r#""steps": [{ "run": "y" }, { "run": "x" }]"#, "`steps`"),
        ] {
            assert!(gained(old, new).unwrap_err().contains(why), "{new}");
        }
    }
}
