//! Every spelling of "install these packages for the whole image", for Node and for Python.

use super::Word;
use super::arguments::{Arguments, is_among};
use super::calls::program_of;

const NPM_VALUED: &str = "--registry --prefix -C --cache --location --loglevel --userconfig --globalconfig --tag \
    --before --omit --include --workspace -w --install-strategy --maxsockets --proxy --https-proxy --noproxy --cafile \
    --fetch-retries --fetch-timeout --fetch-retry-mintimeout --fetch-retry-maxtimeout --fetch-retry-factor --cpu --os \
    --libc --scope --script-shell --allow-scripts --min-release-age --audit-level --only --python --logs-dir \
    --global-dir --global-bin-dir --store-dir --dir --reporter --allow-build --filter --global-folder --cache-folder \
    --network-timeout --network-concurrency --modules-folder --mutex --cwd --cache-dir --backend --config \
    --install-directory --minimum-release-age";

const PIP_VALUED: &str = "-r --requirement --requirements -c --constraint --constraints -e --editable -i --index-url \
    --extra-index-url -f --find-links -t --target --prefix --root --src --platform --python-version --implementation \
    --abi --upgrade-strategy -C --config-settings --config-setting --global-option --install-option --no-binary \
    --only-binary --progress-bar --root-user-action --report --group --log --proxy --retries --timeout \
    --default-timeout --exists-action --trusted-host --cert --client-cert --cache-dir --use-feature --use-deprecated \
    --python -p --keyring-provider --resume-retries --build-constraint --uploaded-prior-to --requirements-from-script \
    --index --default-index --index-strategy --resolution --prerelease --exclude-newer --link-mode --override \
    --overrides --build-constraints -b --extra --python-platform --python-preference --torch-backend -P \
    --upgrade-package --reinstall-package --refresh-package --allow-insecure-host --directory --project --config-file \
    --color --no-build-isolation-package --from --with -w --with-requirements --with-editable --with-executables-from \
    --pip-args --suffix --preinstall --spec";

const NPM_INSTALLS: &str =
    "install add i in ins inst insta instal isnt isnta isntal isntall update up upgrade";

/// The registry that a package is installed from.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Ecosystem {
    Npm,
    Pip,
}

#[derive(Debug)]
pub struct Install {
    pub ecosystem: Ecosystem,
    /// The program, or for uv `uv pip` or `uv tool`.
    pub tool: String,
    pub specs: Vec<Word>,
    pub arguments: Arguments,
}

/// The install that a command makes, if any. `is_global` says that the environment makes every install of npm global.
pub fn recognize(words: &[Word], is_global: bool) -> Option<Install> {
    let program = program_of(words);
    let rest = words.get(1..)?;
    match program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
        "npm" | "pnpm" | "yarn" | "yarnpkg" | "bun" | "corepack" => node(program, rest, is_global),
        "npx" | "bunx" | "uvx" => run_once(program, rest),
        tool @ ("pip" | "pipx" | "uv") => python(tool, rest),
        _ => None,
    }
}

/// Recognises a program that is fetched and run. Without `--yes`, npx in a build runs the project's own copy.
fn run_once(program: &str, rest: &[Word]) -> Option<Install> {
    let (ecosystem, valued, named) = match program {
        "npx" | "bunx" => (Ecosystem::Npm, format!("{NPM_VALUED} -p --package"), "-p --package"),
        _ => (Ecosystem::Pip, PIP_VALUED.to_owned(), "--from --spec"),
    };
    let arguments = Arguments::leading(rest, &valued);
    let mut specs = Vec::from_iter(arguments.values(named).cloned());
    specs.extend(arguments.operands.first().filter(|_| !arguments.has(named)).cloned());
    if program == "uvx" {
        as_pip_writes(&mut specs);
    }
    let fetches = ecosystem == Ecosystem::Pip
        || arguments.has("-y --yes")
        || specs.iter().any(|spec| spec.text.ends_with("@latest"));
    if fetches { Some(Install { ecosystem, tool: program.to_owned(), specs, arguments }) } else { None }
}

fn node(program: &str, rest: &[Word], by_environment: bool) -> Option<Install> {
    let mut arguments = Arguments::parse(rest, NPM_VALUED);
    // npm reads `--flag false` as the flag's value.
    arguments.operands.retain(|word| !is_among(&word.text, "true false"));
    let is_global = ((arguments.has("-g --global") || (by_environment && program == "npm"))
        && arguments.value("--global").is_none_or(|word| word.text != "false"))
        || arguments.value("--location").is_some_and(|word| word.text == "global");
    let first_spec = match (program, arguments.operand(0), arguments.operand(1)) {
        ("corepack", "prepare" | "install" | "use" | "pack", _) => 1,
        ("corepack", "npm" | "pnpm" | "yarn", _) => return recognize(rest, by_environment),
        ("yarn" | "yarnpkg", "global", "add" | "upgrade") => 2,
        ("npm" | "pnpm" | "bun", verb, _) if is_global && (is_among(verb, NPM_INSTALLS) || verb == "a") => 1,
        _ => return None,
    };
    let specs = arguments.operands[first_spec..].to_vec();
    Some(Install { ecosystem: Ecosystem::Npm, tool: program.to_owned(), specs, arguments })
}

fn python(program: &str, rest: &[Word]) -> Option<Install> {
    let arguments = Arguments::parse(rest, PIP_VALUED);
    let (tool, first_spec) = match (program, arguments.operand(0), arguments.operand(1)) {
        ("pip" | "pipx", "install", _) => (program, 1),
        ("pipx", "inject", _) => (program, 2),
        ("pipx", "run", _) if rest[0].text == "run" => return run_once(program, &rest[1..]),
        ("uv", "tool", "run") if rest[1].text == "run" => return run_once("uvx", &rest[2..]),
        ("uv", "pip", "install") => ("uv pip", 2),
        ("uv", "tool", "install") => ("uv tool", 2),
        _ => return None,
    };
    // With `--from`, the operand is only the command's name.
    let operands = arguments.operands.iter().skip(first_spec).cloned().collect();
    let mut specs = if arguments.has("--from --spec") { Vec::new() } else { operands };
    specs.extend(arguments.values("--from --spec --with -w --preinstall").cloned());
    specs.extend(arguments.values("-e --editable").filter(|word| word.text.contains("://")).cloned());
    if tool == "uv tool" {
        as_pip_writes(&mut specs);
    }
    Some(Install { ecosystem: Ecosystem::Pip, tool: tool.to_owned(), specs, arguments })
}

/// Rewrites `name@version`, which uv's tools take, as pip writes it.
fn as_pip_writes(specs: &mut [Word]) {
    specs
        .iter_mut()
        .filter(|spec| !spec.text.contains("://"))
        .for_each(|spec| spec.text = spec.text.replacen('@', "==", 1));
}
