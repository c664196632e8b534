//! Shell commands that say what a declared entry says.

use std::path::Path;

use super::draft::Draft;
use super::{absolute, downloads};
use crate::dockerfile::Word;
use crate::dockerfile::arguments::{Arguments, is_among};
use crate::dockerfile::calls::{self, program_of};
use crate::dockerfile::install::{self, Ecosystem};
use crate::dockerfile::shell::Command;
use crate::manifest::{AptSource, Binary, File, Kind, Npm, User};
use crate::requirement::{Requirement, apt_name};

const APT_WORDS: [&str; 7] = ["apt", "dpkg", "debconf", "keyrings", "/etc/", "/usr/share/man", "policy-rc.d"];
const CACHES: [&str; 6] =
    ["/var/lib/apt/lists", "/var/cache/apt", "/root/.npm", "~/.npm", "/root/.cache/pip", "~/.cache/pip"];

pub enum Lift {
    /// What sandcast does by itself, such as `apt-get update`.
    Implied,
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
    Pip(Vec<String>),
}

/// What the first of `rest` say, and how many pipelines that takes; at most `reach` may be taken.
pub fn recognize(rest: &[&[Command]], reach: usize, folder: &str, draft: &Draft) -> Option<(usize, Lift)> {
    let free = &rest[..reach];
    let single = || Some((1, simple(only(free.first()?)?, folder, draft)?));
    downloads::apt_source(free)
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
    (is_harmless && words.iter().all(|word| !word.is_partial)).then_some(words)
}

pub fn only(pipeline: &[Command]) -> Option<&Command> {
    if let [command] = pipeline { Some(command) } else { None }
}

fn simple(command: &Command, folder: &str, draft: &Draft) -> Option<Lift> {
    let words = words_of(command)?;
    let (program, rest) = (words[0].text.as_str(), &words[1..]);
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
        ("apt-get" | "apt", "update" | "clean" | "autoclean") => Some(Lift::Implied),
        ("apt-get" | "apt", "install") => apt(&arguments),
        ("npm" | "pip" | "pip3", "cache") if is_among(arguments.operand(1), "clean purge") => {
            Some(Lift::Implied)
        }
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
            let mode = arguments.value("-m").map(|mode| format!("{:0>4}", mode.text));
            Some(Lift::Files(
                paths(0)?
                    .into_iter()
                    .map(|path| File { path, mode: mode.clone(), ..File::default() })
                    .collect(),
            ))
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
            let mode = if is_among(mode, "+x a+x") { "755" } else { mode };
            u32::from_str_radix(mode, 8).ok()?;
            Some(Lift::Change {
                paths: paths(1)?,
                owner: None,
                mode: Some(format!("{mode:0>4}")),
                is_recursive,
            })
        }
        _ if program.contains('/') => None,
        _ => packages(&words, draft),
    }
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
    (is_plain && !packages.is_empty())
        .then(|| Lift::Apt { packages, recommends: !arguments.has("--no-install-recommends") })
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
            is_plain.then(|| Lift::Npm(specs.into_iter().map(entry).collect()))
        }
        (Ecosystem::Pip, "pip") => {
            let is_plain = install.arguments.has_only("--no-cache-dir --no-cache -U --upgrade --break-system-packages -q --quiet --disable-pip-version-check --root-user-action")
                && specs.iter().all(|spec| Requirement::pip(spec).name().is_some());
            is_plain.then_some(Lift::Pip(specs))
        }
        _ => None,
    }
}

/// `echo text > file`. With a backslash in the text, shells disagree on what `echo` prints.
fn text_file(
    program: &str,
    rest: &[Word],
    output: &crate::dockerfile::shell::Redirect,
    folder: &str,
) -> Option<Lift> {
    let text = rest.iter().map(|word| word.text.as_str()).collect::<Vec<_>>().join(" ");
    let target = &output.target;
    let is_plain = program == "echo"
        && output.operator == ">"
        && !text.contains(['\\', '*', '?', '~'])
        && !text.starts_with('-')
        && !target.is_partial
        && !target.text.starts_with('~')
        && !target.text.starts_with("/dev/");
    is_plain.then(|| {
        Lift::Files(vec![File {
            path: absolute(folder, &target.text),
            text: Some(text + "\n"),
            ..File::default()
        }])
    })
}

/// `useradd --create-home`, with the `groupadd` of the user's own group before it.
fn user(free: &[&[Command]]) -> Option<(usize, Lift)> {
    let call = |index: usize, program: &str| {
        let words = words_of(only(free.get(index)?)?).filter(|words| words[0].text == program)?;
        Some(Arguments::parse(&words[1..], "-u --uid -g --gid -s --shell -G --groups -d --home-dir"))
    };
    let group = call(0, "groupadd").filter(|group| group.has_only("-g --gid") && group.has("-g --gid"));
    let add = call(usize::from(group.is_some()), "useradd")?;
    let value = |arguments: &Arguments, names| arguments.value(names).map(|word| word.text.clone());
    let (name, gid) = (add.operand(0).to_owned(), group.as_ref().and_then(|group| value(group, "-g --gid")));
    let has_own_group = match (&group, value(&add, "-g --gid")) {
        (None, primary) => primary.is_none(),
        (Some(group), primary) => {
            group.operand(0) == name && (primary == gid || primary.as_ref() == Some(&name))
        }
    };
    let is_plain = add.has("-m --create-home") && add.has_only("-m --create-home -u --uid -g --gid -s --shell -G --groups -d --home-dir -l --no-log-init -U --user-group");
    let user = User {
        uid: value(&add, "-u --uid").map(|uid| uid.parse()).transpose().ok()?,
        gid: gid.map(|gid| gid.parse()).transpose().ok()?,
        shell: Some(value(&add, "-s --shell").unwrap_or("/bin/sh".into()))
            .filter(|shell| shell != "/bin/bash"),
        home: value(&add, "-d --home-dir"),
        groups: value(&add, "-G --groups")
            .iter()
            .flat_map(|groups| groups.split(','))
            .map(str::to_owned)
            .collect(),
        name,
    };
    (is_plain && has_own_group).then(|| (1 + usize::from(group.is_some()), Lift::User(user)))
}

impl Lift {
    /// Adds the entry, unless that would move it ahead of a step that it depends on.
    pub fn apply(self, draft: &mut Draft) -> bool {
        let kind = match self {
            Self::Implied => {
                draft.record("sandcast's own housekeeping");
                return true;
            }
            Self::Apt { packages, recommends } if draft.admits(Kind::Apt, &APT_WORDS) => {
                draft.manifest.recommends.extend(
                    packages.iter().filter(|_| recommends).map(|package| apt_name(package).to_owned()),
                );
                replace_by(&mut draft.manifest.apt, packages, |package| apt_name(package).to_owned());
                Kind::Apt
            }
            Self::AptSource(source) if draft.admits(Kind::AptSources, &["keyrings", "sources.list"]) => {
                draft.manifest.apt_sources.push(source);
                Kind::AptSources
            }
            Self::User(user)
                if draft.admits(
                    Kind::Users,
                    &["user", "group", "/etc/skel", "/etc/passwd", "apt", &user.home()],
                ) =>
            {
                draft.manifest.users.push(user);
                Kind::Users
            }
            Self::Binary(binary) if draft.admits_path(Kind::Binaries, &binary.path()) => {
                draft.manifest.binaries.push(binary);
                Kind::Binaries
            }
            Self::Files(files) if files.iter().all(|file| draft.admits_path(Kind::Files, &file.path)) => {
                files.into_iter().for_each(|file| draft.add_file(file));
                Kind::Files
            }
            Self::Change { paths, owner, mode, is_recursive }
                if paths.iter().all(|path| can_change(draft, path, is_recursive)) =>
            {
                let is_meant = |file: &&mut File| {
                    paths.iter().any(|path| {
                        file.path == *path || (is_recursive && Path::new(&file.path).starts_with(path))
                    })
                };
                for file in draft.manifest.files.iter_mut().filter(is_meant) {
                    (file.owner, file.mode) =
                        (owner.clone().or(file.owner.take()), mode.clone().or(file.mode.take()));
                }
                Kind::Files
            }
            Self::Remove(paths) if draft.is_untouched() => {
                draft.manifest.remove.extend(paths);
                Kind::Remove
            }
            Self::Npm(entries) if draft.admits(Kind::Npm, &["npm", "node", "apt"]) => {
                replace_by(&mut draft.manifest.npm, entries, |entry| entry.name().to_owned());
                Kind::Npm
            }
            Self::Pip(specs) if draft.admits(Kind::Pip, &["pip", "python", "venv", "apt"]) => {
                replace_by(&mut draft.manifest.pip, specs, |spec| {
                    Requirement::pip(spec).name().unwrap_or(spec).to_lowercase()
                });
                Kind::Pip
            }
            _ => return false,
        };
        draft.reach(kind);
        true
    }
}

/// Only for what one entry made, and nothing else has touched or filled.
fn can_change(draft: &Draft, path: &str, is_recursive: bool) -> bool {
    let manifest = &draft.manifest;
    let inside = manifest.files.iter().filter(|file| Path::new(&file.path).starts_with(path));
    let is_shallow = inside
        .clone()
        .all(|file| file.path == path || Path::new(&file.path).parent() == Some(Path::new(path)));
    let holds_others = manifest
        .binaries
        .iter()
        .map(Binary::path)
        .chain(manifest.copies.iter().map(|copy| copy.path.clone()))
        .any(|other| Path::new(&other).starts_with(path));
    // Packages fill these, and `chown -R` of an entry's folder would not reach what they put there.
    let is_shared = is_recursive
        && (path.starts_with("/usr")
            || path.starts_with("/var")
            || manifest.users.iter().any(|user| user.home() == path));
    inside.clone().any(|file| file.path == path && file.link.is_none())
        && (!is_recursive || is_shallow)
        && (is_recursive || !draft.copied_folders.contains(path))
        && !holds_others
        && !is_shared
        && !draft.is_touched(Kind::Env, path)
        && !draft.has_step_after(Kind::Files, &["useradd", "adduser", "groupadd"])
}

/// A later install of a package wins over an earlier one.
fn replace_by<T>(list: &mut Vec<T>, items: Vec<T>, name: impl Fn(&T) -> String) {
    for item in items {
        list.retain(|earlier| name(earlier) != name(&item));
        list.push(item);
    }
}
