//! What the package managers and test runners mean by what they print.

use std::collections::BTreeSet;

/// What stands before and after the name of something that could not be found.
const MISSING: [(&str, &str); 11] = [
    ("No module named '", "'"),
    ("Cannot find module '", "'"),
    ("Cannot find package '", "'"),
    ("tried to access ", ", but it isn't declared"),
    ("use of unresolved module or unlinked crate `", "`"),
    ("use of undeclared crate or module `", "`"),
    ("can't find crate for `", "`"),
    ("no required module provides package ", ";"),
    ("cannot find module providing package ", ":"),
    (" package ", " does not exist"),
    ("the artifact ", " has not been downloaded"),
];
const STALE: [&str; 6] = [
    "are in sync",
    "ERR_PNPM_OUTDATED_LOCKFILE",
    "Your lockfile needs to be updated",
    "YN0028",
    "changed significantly since poetry.lock",
    "--locked was passed",
];

pub fn missing_modules(output: &str) -> Vec<&str> {
    let named = MISSING.iter().flat_map(|(before, after)| {
        output.split(before).skip(1).filter_map(move |rest| Some(rest.split_once(after)?.0))
    });
    let names = named.filter(|name| !name.starts_with(['.', '/']) && !name.contains(char::is_whitespace));
    BTreeSet::from_iter(names).into_iter().collect()
}

/// The line in which an install refuses the project's lock.
pub fn stale_lock(output: &str) -> Option<&str> {
    output.lines().find(|line| STALE.iter().any(|words| line.contains(words)))
}

pub fn found_no_test(output: &str) -> bool {
    let counts = output
        .split("test result: ok. ")
        .skip(1)
        .chain(output.split("Tests run: ").skip(1))
        .chain(output.split("\nRan ").skip(1));
    let has_run = counts.into_iter().any(|rest| !rest.starts_with('0'))
        || output.contains(" passed in ")
        || output.lines().any(|line| line.starts_with("ok  ") && !line.contains("[no tests to run]"));
    !has_run
        && ["Ran 0 tests", "No tests to run", "[no test files]", "running 0 tests"]
            .iter()
            .any(|words| output.contains(words))
}
