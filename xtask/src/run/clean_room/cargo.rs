//! Rust: `Cargo.toml`, with `Cargo.lock` if there is one.

use sandcast_core::manifest::requirement::is_exact_semver;
use sandcast_core::support::{Result, document, problem};

use super::{Declared, Files, locked_packages};

pub fn read(files: &Files, declared: &mut Declared) -> Result<()> {
    let Some(top) = files.get("Cargo.toml")? else { return Ok(()) };
    let lock = files.get("Cargo.lock")?;
    let locked = lock.as_deref().map(locked_packages).unwrap_or_default();
    let members =
        if top.text.contains("[workspace]") { files.named("Cargo.toml")? } else { vec![top.clone()] };
    for file in members {
        let tree = document::parse(&file, &mut Vec::new())?;
        for section in ["dependencies", "dev-dependencies", "build-dependencies", "workspace/dependencies"] {
            let Some(table) = tree.at(section) else { continue };
            for (key, wanted) in table
                .to_value()
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, wanted)| wanted["workspace"].is_null() && wanted["path"].is_null())
            {
                let name = wanted["package"].as_str().unwrap_or(key);
                let at = table.locate(key);
                let range = wanted.as_str().or(wanted["version"].as_str()).unwrap_or("*");
                let is_exact = wanted["rev"].is_string()
                    || range.strip_prefix('=').is_some_and(|version| is_exact_semver(version.trim()));
                declared.names.push(name.to_owned());
                // Elsewhere, only Cargo knows whether the workspace uses it.
                let is_used = file.name == top.name && !section.contains('/');
                match &lock {
                    Some(lock) if is_used && locked.iter().all(|(known, _)| *known != name) => {
                        declared.lacks(lock, name, at, "cargo fetch")
                    }
                    None if !is_exact => {
                        let problem =
                            problem!(FloatingDependency, "`{name}` is `{range}`, and there is no Cargo.lock");
                        declared.floating.push(problem.at(at).hint("commit the lock file"));
                    }
                    _ => {}
                }
            }
        }
    }
    declared.require("cargo", "rust");
    declared.install.push(format!("cargo fetch{}", if lock.is_some() { " --locked" } else { "" }));
    declared.locks.extend(lock.map(|lock| lock.name.clone()));
    declared.tests.push("cargo test --frozen --workspace".into());
    declared.listings.push("grep '^source = ' Cargo.lock".into());
    Ok(())
}
