//! Node: `package.json`, installed by whichever of npm, pnpm and yarn wrote its lock.

use sandcast_core::manifest::Requirement;
use sandcast_core::support::{Result, Source, document, problem, quote};

use super::{Declared, Files, TOOLS};

pub fn read(files: &Files, declared: &mut Declared) -> Result<()> {
    let Some(file) = files.get("package.json")? else { return Ok(()) };
    let tree = document::parse(&file, &mut Vec::new())?;
    let (named, version) = tree
        .get("packageManager")
        .and_then(|name| name.as_str()?.split('+').next()?.split_once('@'))
        .unwrap_or_default();
    let mut locks = [
        ("npm", "package-lock.json"),
        ("npm", "npm-shrinkwrap.json"),
        ("pnpm", "pnpm-lock.yaml"),
        ("yarn", "yarn.lock"),
    ];
    locks.sort_by_key(|(tool, _)| *tool != named);
    let locked = locks
        .iter()
        .find_map(|(tool, name)| files.get(name).transpose().map(|lock| lock.map(|lock| (*tool, lock))))
        .transpose()?;
    for section in ["dependencies", "devDependencies"] {
        for (name, wanted) in tree.to_value()[section].as_object().into_iter().flatten() {
            declared.names.push(name.clone());
            let wanted = wanted.as_str().unwrap_or_default();
            let at = tree.locate(&format!("{section}/{name}"));
            match (&locked, Requirement::npm(&format!("{name}@{wanted}"))) {
                (Some((tool, lock)), Requirement::Exact { .. } | Requirement::Floating { .. })
                    if !mentions(lock, name) && tree.get("workspaces").is_none() =>
                {
                    declared.lacks(lock, name, at, &format!("{tool} install"))
                }
                (Some(_), _)
                | (
                    _,
                    Requirement::Local | Requirement::Exact { .. } | Requirement::Remote { pinned: true },
                ) => {}
                (None, _) => {
                    let problem = problem!(FloatingNpm, "`{name}` is `{wanted}`, and there is no lock file");
                    declared
                        .floating
                        .push(problem.at(at).hint("commit the lock file, or give an exact version"));
                }
            }
        }
    }
    let by_npm = "npm ls --all --parseable | grep node_modules";
    let (tool, package, install, listing) = match &locked {
        None => ("npm", "", "install --no-audit --no-fund", by_npm),
        Some(("npm", _)) => ("npm", "", "ci --no-audit --no-fund", by_npm),
        Some(("pnpm", _)) => ("pnpm", "pnpm", "install --frozen-lockfile", "ls node_modules/.pnpm | grep @"),
        Some((_, lock)) if lock.text.contains("\n__metadata:") => {
            ("yarn", "@yarnpkg/cli-dist", "install --immutable", "grep '^  checksum' yarn.lock")
        }
        Some(_) => ("yarn", "yarn", "install --frozen-lockfile --non-interactive", by_npm),
    };
    declared.require("node", "nodejs");
    if !package.is_empty() {
        // Yarn 1 cannot read the lock of a later one.
        let suits = if package == tool { "grep -q ." } else { "grep -q '^[2-9]'" };
        let spec = quote::shell(&format!("{package}@{}", if named == tool { version } else { "latest" }));
        declared.install.push(format!("{{ {tool} --version 2> /dev/null | {suits} || {{ npm install --no-audit --no-fund --prefix {TOOLS} -- {spec} && hash -r; }}; }}"));
    }
    declared.locks.extend(locked.map(|(_, lock)| lock.name.clone()));
    declared.install.push(format!("{tool} {install}"));
    declared.tests.push(format!("{tool} test"));
    declared.listings.push(listing.into());
    Ok(())
}

/// Whether a lock file, in any of the three formats, names a package. The tool itself then checks the versions.
fn mentions(lock: &Source, name: &str) -> bool {
    lock.text.match_indices(name).any(|(at, _)| {
        lock.text[..at].ends_with([' ', '\n', '"', '\'', '/'])
            && lock.text[at + name.len()..].starts_with(['@', ':', '"', '\''])
    })
}
