//! Shell commands that say what a declared entry says.

use std::path::Path;

use sandcast_core::dockerfile::parse::arguments::{Arguments, is_among};
use sandcast_core::dockerfile::parse::calls::program_of;
use sandcast_core::dockerfile::parse::install::Ecosystem;
use sandcast_core::dockerfile::parse::shell::{Command, Redirect};
use sandcast_core::dockerfile::parse::{Word, calls, install};
use sandcast_core::manifest::kinds::conda::CHANNEL;
use sandcast_core::manifest::requirement::apt_name;
use sandcast_core::manifest::{AptSource, Binary, File, Kind, Npm, Requirement, User};

use super::draft::Draft;
use super::{absolute, apt_sources, downloads};

const CACHES: [&str; 6] =
    ["/var/lib/apt/lists", "/var/cache/apt", "/root/.npm", "~/.npm", "/root/.cache/pip", "~/.cache/pip"];

pub enum Lift {
    /// What sandcast does by itself, such as `apt-get clean`.
    Implied,
    AptUpdate,
    Apt {
        packages: Vec<String>,
        recommends: bool,
    },
    AptSource(AptSource),
    User(User),
    Binary(Binary),
    Files(Vec<File>),
    /// A new owner or mode for entries of `files`.
    Change {
        paths: Vec<String>,
        owner: Option<String>,
        mode: Option<String>,
        is_recursive: bool,
    },
    Remove(Vec<String>),
    Npm(Vec<Npm>),
    Pipx(Vec<String>),
    Pip(Vec<String>),
    Conda(Vec<String>),
}

/// What the first of `rest` say, and how many pipelines that takes; at most `reach` may be taken.
pub fn recognize(rest: &[&[Command]], reach: usize, folder: &str, draft: &Draft) -> Option<(usize, Lift)> {
    let free = &rest[..reach];
    let single = || Some((1, simple(only(free.first()?)?, folder, draft)?));
    apt_sources::by_commands(free, draft)
        .or_else(|| downloads::download(rest, reach, folder, draft))
        .or_else(|| user(free))
        .or_else(single)
}

/// The words of a command whose every word is known, without `sudo` or `python -m`.
pub fn words_of(command: &Command) -> Option<Vec<Word>> {
    let is_harmless = command
        .assignments
        .iter()
        .all(|word| word.text.starts_with("DEB") || word.text.starts_with("PIP_BREAK"));
    let mut words = command.words.clone();
    while (program_of(&words) == "sudo" && !words.get(1)?.text.starts_with('-'))
        || words.first()?.text.starts_with("python3")
        || words[0].text == "python"
    {
        words = calls::unwrap(&words)?;
    }
    if is_harmless && words.iter().all(|word| !word.is_partial) { Some(words) } else { None }
}

pub fn only(pipeline: &[Command]) -> Option<&Command> {
    if let [command] = pipeline { Some(command) } else { None }
}

fn simple(command: &Command, folder: &str, draft: &Draft) -> Option<Lift> {
    let words = words_of(command)?;
    let program = words[0].text.as_str();
    let rest = &words[1..];
    if let Some(output) = command.output().filter(|output| output.target.text != "/dev/null") {
        return text_file(program, rest, output, folder);
    }
    let arguments = Arguments::parse(rest, if program == "mkdir" { "-m" } else { "-o -t" });
    let is_literal = |word: &Word| !word.text.contains(['*', '?', '[', '{', '~']);
    let paths = |skip: usize| {
        let words = arguments
            .operands
            .get(skip..)
            .filter(|words| !words.is_empty() && words.iter().all(is_literal))?;
        Some(words.iter().map(|word| absolute(folder, &word.text)).collect::<Vec<_>>())
    };
    let is_recursive = arguments.has("-R");
    match (program, arguments.operand(0)) {
        ("apt-get" | "apt", "update") => Some(Lift::AptUpdate),
        ("add-apt-repository" | "apt-add-repository", _)
            if apt_sources::is_component_on(&arguments, draft) =>
        {
            Some(Lift::AptUpdate)
        }
        ("apt-get" | "apt", "clean" | "autoclean") => Some(Lift::Implied),
        ("apt-get" | "apt", "install") => apt(&arguments),
        ("npm" | "pip" | "pip3", "cache") if is_among(arguments.operand(1), "clean purge") => {
            Some(Lift::Implied)
        }
        ("pipx", "ensurepath") | ("conda" | "mamba" | "micromamba", "clean") => Some(Lift::Implied),
        ("conda" | "mamba" | "micromamba", "install") => conda(rest),
        ("rm", _)
            if arguments
                .operands
                .iter()
                .all(|word| CACHES.iter().any(|cache| Path::new(&word.text).starts_with(cache))) =>
        {
            Some(Lift::Implied)
        }
        ("rm", _) if draft.is_untouched() => paths(0).map(Lift::Remove),
        ("mkdir", _) if arguments.has_only("-p -m") => {
            let mode = arguments.value("-m").map_or(Some(None), |mode| octal(&mode.text).map(Some))?;
            let folder = |path| File { path, mode: mode.clone(), ..File::default() };
            Some(Lift::Files(paths(0)?.into_iter().map(folder).collect()))
        }
        ("ln", target)
            if arguments.has("-s")
                && arguments.has_only("-s -f -n")
                && arguments.operands.len() == 2
                && is_literal(&arguments.operands[0]) =>
        {
            let path = paths(1)?
                .pop()
                .filter(|path| !arguments.operand(1).ends_with(['/', '.']) && !draft.is_folder(path))?;
            Some(Lift::Files(vec![File { path, link: Some(target.to_owned()), ..File::default() }]))
        }
        ("chown", owner) if arguments.has_only("-R") && !owner.starts_with(':') => {
            let owner = if owner.contains(':') {
                owner.trim_end_matches(':').to_owned()
            } else {
                format!("{owner}:root")
            };
            Some(Lift::Change { paths: paths(1)?, owner: Some(owner), mode: None, is_recursive })
        }
        ("chmod", mode) if arguments.options.is_empty() => {
            Some(Lift::Change { paths: paths(1)?, owner: None, mode: Some(octal(mode)?), is_recursive })
        }
        _ if program.contains('/') => None,
        _ => packages(&words, draft),
    }
}

/// A mode as an entry has it.
pub fn octal(mode: &str) -> Option<String> {
    let digits = if is_among(mode, "+x a+x") { "755" } else { mode };
    let is_octal = digits.bytes().all(|digit| matches!(digit, b'0'..=b'7'));
    if is_octal { Some(format!("{digits:0>4}")) } else { None }
}

fn apt(arguments: &Arguments) -> Option<Lift> {
    let packages: Vec<String> = arguments.operands[1..].iter().map(|word| word.text.clone()).collect();
    let is_plain = arguments.has_only(
        "-y --yes --assume-yes -q --quiet --no-install-recommends --no-install-suggests --fix-missing",
    ) && packages.iter().all(|package| {
        package.starts_with(char::is_alphanumeric)
            && !package.ends_with(".deb")
            && !apt_name(package).contains('*')
    });
    if !is_plain || packages.is_empty() {
        return None;
    }
    Some(Lift::Apt { packages, recommends: !arguments.has("--no-install-recommends") })
}

/// Lifts a conda install, if that is into the base environment and from no other channel than conda-forge.
fn conda(words: &[Word]) -> Option<Lift> {
    let arguments = Arguments::parse(words, "-c --channel -n --name");
    let specs = Vec::from_iter(
        arguments.operands[1..].iter().map(|word| word.text.trim_start_matches("conda-forge::").to_owned()),
    );
    let is_plain = arguments
        .has_only("-y --yes -q --quiet -c --channel -n --name --override-channels --strict-channel-priority")
        && arguments.values("-c --channel").all(|channel| channel.text == CHANNEL)
        && arguments.values("-n --name").all(|name| name.text == "base")
        && specs.iter().all(|spec| !spec.contains([':', '/', '[']));
    if is_plain && !specs.is_empty() { Some(Lift::Conda(specs)) } else { None }
}

fn packages(words: &[Word], draft: &Draft) -> Option<Lift> {
    let install = install::recognize(words, false).filter(|install| !install.specs.is_empty())?;
    let specs: Vec<String> = install.specs.iter().map(|spec| spec.text.clone()).collect();
    let has_own_prefix = draft.manifest.env.keys().any(|name| name.eq_ignore_ascii_case("npm_config_prefix"))
        || draft.has_step_after(Kind::Env, &["config set prefix"]);
    match (install.ecosystem, install.tool.as_str()) {
        (Ecosystem::Npm, "npm") if !has_own_prefix => {
            let is_plain = install.arguments.has_only("-g --global --location --ignore-scripts --no-fund --no-audit --unsafe-perm --silent --quiet --loglevel --omit")
                && specs.iter().all(|spec| Requirement::npm(spec).name().is_some() && !spec.contains(':'));
            // npm ran the scripts unless it was told not to.
            let entry = |package| {
                if install.arguments.has("--ignore-scripts") {
                    Npm::Plain(package)
                } else {
                    Npm::Table { package, scripts: true }
                }
            };
            if is_plain { Some(Lift::Npm(specs.into_iter().map(entry).collect())) } else { None }
        }
        (Ecosystem::Pip, "pipx" | "uv tool") => {
            let is_plain = install.arguments.operand(0) != "inject"
                && install.arguments.has_only("--global --force -f --no-cache -q --quiet")
                && specs.iter().all(|spec| Requirement::pip(spec).name().is_some());
            let tools = specs.iter().map(|spec| spec.trim_end_matches("==latest").to_owned());
            if is_plain { Some(Lift::Pipx(tools.collect())) } else { None }
        }
        (Ecosystem::Pip, "pip") => {
            let is_plain = install.arguments.has_only("--no-cache-dir --no-cache -U --upgrade --break-system-packages -q --quiet --disable-pip-version-check --root-user-action")
                && specs.iter().all(|spec| Requirement::pip(spec).name().is_some());
            if is_plain { Some(Lift::Pip(specs)) } else { None }
        }
        _ => None,
    }
}

/// Lifts `echo text > file`, unless the text has a backslash. Shells disagree on what `echo` prints then.
fn text_file(program: &str, rest: &[Word], output: &Redirect, folder: &str) -> Option<Lift> {
    let text = rest.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
    let target = &output.target;
    let is_plain = program == "echo"
        && output.operator == ">"
        && !text.contains(['\\', '*', '?', '~'])
        && !text.starts_with('-')
        && !target.is_partial
        && !target.text.starts_with('~')
        && !target.text.starts_with("/dev/");
    if !is_plain {
        return None;
    }
    let path = absolute(folder, &target.text);
    Some(Lift::Files(vec![File { path, text: Some(text + "\n"), ..File::default() }]))
}

/// Lifts `useradd --create-home`, with the `groupadd` of the user's own group before it.
fn user(free: &[&[Command]]) -> Option<(usize, Lift)> {
    let call = |index: usize, program: &str| {
        let words = words_of(only(free.get(index)?)?).filter(|words| words[0].text == program)?;
        Some(Arguments::parse(&words[1..], "-u --uid -g --gid -s --shell -G --groups -d --home-dir"))
    };
    let group = call(0, "groupadd").filter(|group| group.has_only("-g --gid") && group.has("-g --gid"));
    let add = call(usize::from(group.is_some()), "useradd")?;
    let value = |arguments: &Arguments, names| arguments.value(names).map(|word| word.text.clone());
    let name = add.operand(0).to_owned();
    let gid = group.as_ref().and_then(|group| value(group, "-g --gid"));
    let has_own_group = match (&group, value(&add, "-g --gid")) {
        (None, primary) => primary.is_none(),
        (Some(group), primary) => {
            group.operand(0) == name && (primary == gid || primary.as_ref() == Some(&name))
        }
    };
    let is_plain = add.has("-m --create-home") && add.has_only("-m --create-home -u --uid -g --gid -s --shell -G --groups -d --home-dir -l --no-log-init -U --user-group");
    let shell = value(&add, "-s --shell").unwrap_or("/bin/sh".into());
    let groups = value(&add, "-G --groups");
    let user = User {
        uid: value(&add, "-u --uid").map(|uid| uid.parse()).transpose().ok()?,
        gid: gid.map(|gid| gid.parse()).transpose().ok()?,
        shell: if shell == "/bin/bash" { None } else { Some(shell) },
        home: value(&add, "-d --home-dir"),
        groups: groups.iter().flat_map(|groups| groups.split(',')).map(str::to_owned).collect(),
        name,
    };
    let commands = if group.is_some() { 2 } else { 1 };
    if is_plain && has_own_group { Some((commands, Lift::User(user))) } else { None }
}
