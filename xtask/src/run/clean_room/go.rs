//! Go: `go.mod`, whose sums are in `go.sum`.

use sandcast_core::manifest::requirement::is_exact_semver;
use sandcast_core::support::{Result, Source, problem};

use super::{Declared, Files, lines};

pub fn read(files: &Files, declared: &mut Declared) -> Result<()> {
    let Some(file) = files.get("go.mod")? else { return Ok(()) };
    let sums = files.get("go.sum")?;
    let is_vendored = files.has("vendor/modules.txt");
    let mut block = None;
    let mut required = Vec::new();
    let mut replaced = Vec::new();
    for (line, at) in lines(&file) {
        let words = Vec::from_iter(
            block.into_iter().chain(line.split("//").next().unwrap_or(line).split_whitespace()),
        );
        match words[..] {
            [verb, "("] => block = Some(verb),
            [_, ")"] => block = None,
            ["require", module, version] => required.push((module, version, at)),
            ["replace", module, ..] => replaced.push(module),
            _ => {}
        }
    }
    declared.locks.extend(sums.iter().map(|sums| sums.name.clone()));
    let sums = sums.unwrap_or_else(|| Source::new("go.sum", ""));
    for (module, version, at) in required {
        declared.names.push(module.to_owned());
        if !version.strip_prefix('v').is_some_and(is_exact_semver) {
            let problem =
                problem!(FloatingDependency, "`{module}` is `{version}`, which is no exact version");
            declared.floating.push(problem.at(at).hint("run `go mod tidy`"));
        } else if !is_vendored
            && !replaced.contains(&module)
            && !sums.text.contains(&format!("{module} {version}"))
        {
            declared.lacks(&sums, &format!("{module} {version}"), at, "go mod tidy");
        }
    }
    declared.require("go", "go");
    if !is_vendored {
        declared.install.push("go mod download".into());
    }
    declared.tests.push("GOPROXY=off go test ./...".into());
    declared.listings.push("grep -v /go.mod go.sum".into());
    Ok(())
}
