//! A `RUN`, cut at the commands that can be declared. What lies between them stays as it was written.

use sandcast_core::dockerfile::parse::arguments::is_among;
use sandcast_core::dockerfile::parse::calls::program_of;
use sandcast_core::dockerfile::parse::shell::{Command, Joint};
use sandcast_core::dockerfile::parse::{Instruction, Text, Word, calls, shell};
use sandcast_core::dockerfile::pins::split_exemption;
use sandcast_core::manifest::{BuildSecret, Kind, url_file_name};
use sandcast_core::support::{problem, quote};

use super::exports::steers_installs;
use super::lift::{self, Lift};
use super::{Importer, absolute};

/// Besides apt itself, these need its lists of packages.
const CALLS_APT: [&str; 3] = ["rosdep ", "mk-build-deps", "gdebi "];

/// The programs whose installs an entry can stand for, and some whose installs it cannot.
const INSTALLERS: &str = "apt apt-get conda mamba micromamba npm pip pip3 pipx pnpm uv yarn";
const OTHER_INSTALLERS: &str =
    "asdf brew bun cargo fnm gem go mise nvm phpenv pyenv rbenv rustup sdk swiftly volta";

/// Words that show a toolchain being installed by hand, and its package on conda-forge.
const TOOLCHAINS: [(&[&str], &str); 4] = [
    (&["nvm install", "nvm-sh/nvm"], "nodejs"),
    (&["pyenv install"], "python"),
    (&["sh.rustup.rs", "rustup-init", "rustup toolchain install", "rustup install"], "rust"),
    (&["go.dev/dl/", "golang.org/dl/", "dl.google.com/go/"], "go"),
];
/// For one entry, such as a download with its check, its unpacking and its clean-up.
const MAX_LIFTED_COMMANDS: usize = 32;

/// The commands since the last that was lifted.
#[derive(Default)]
struct Waiting {
    /// Their first character in the script.
    start: usize,
    /// What gives a step the shell that they started in.
    prelude: Vec<String>,
    /// Whether any does more than change the shell.
    has_work: bool,
    needs_lists: bool,
}

/// The state of the shell, as far as a later step can be given it again.
#[derive(Default)]
struct Shell {
    prelude: Vec<String>,
    folder: String,
    /// Set once a command has changed the shell in a way that cannot be repeated.
    is_lost: bool,
    /// Set once it has a variable that an entry of `pip` or `npm` would not see.
    steers_installs: bool,
}

impl Importer<'_> {
    pub(super) fn run(&mut self, run: &Instruction) {
        self.flags(run);
        self.suggest_conda(run);
        let script = match run.arguments.json_strings() {
            Some(words) => Text::at(
                &words.iter().map(|word| quote::shell(&word.to_string())).collect::<Vec<_>>().join(" "),
                0,
            ),
            None => run.script(),
        };
        if calls::names_other_interpreter(run) {
            let program = quote::shell(&script.to_string());
            return self.keep(run, format!("program=$(mktemp) && printf %s {program} > $program && chmod +x $program && $program && rm $program"), false);
        }
        // A heredoc that names its own shell runs in that one.
        let usual = self.draft.shell.clone();
        if run.is_bare_heredoc()
            && let Some(shebang) = script.to_string().lines().next().and_then(|line| line.strip_prefix("#!"))
        {
            self.draft.shell = shebang.split_whitespace().chain(["-c"]).map(str::to_owned).collect();
        }
        self.cut(run, &script);
        self.draft.shell = usual;
    }

    fn suggest_conda(&mut self, run: &Instruction) {
        let text = run.script().to_string();
        for (_, package) in
            TOOLCHAINS.iter().filter(|(signs, _)| signs.iter().any(|sign| text.contains(sign)))
        {
            let note = problem!(NotImported, "this installs by hand what conda-forge has as `{package}`")
                .at(self.source.locate(run.span.clone()));
            self.verdict.notes.push(note.hint(format!(
                "`sandcast add CLASS conda {package}=VERSION` gives an entry that is locked and listed"
            )));
        }
    }

    fn flags(&mut self, run: &Instruction) {
        for (flag, value) in &run.flags {
            match value.to_string() {
                mount if mount.contains("type=cache") || mount.contains("type=tmpfs") => {
                    self.leave_out(run, "the mount, which only keeps a cache")
                }
                mount if mount.split(',').any(|option| option == "type=secret") => self.secret(run, &mount),
                _ if flag == "network" => {
                    self.leave_out(run, "`--network`, which `check-image` takes for the whole build")
                }
                value => self.gap(
                    run,
                    format!("a step cannot have `--{flag}={value}`"),
                    "bring in what it needs with `files` or `copies`",
                ),
            }
        }
    }

    /// The secret becomes one of the whole build, which only widens where it can be read.
    fn secret(&mut self, run: &Instruction, mount: &str) {
        let option = |names: &str| {
            mount
                .split(',')
                .filter_map(|option| option.split_once('='))
                .find(|(name, _)| is_among(name, names))
                .map(|(_, value)| value.to_owned())
        };
        let path = option("target dst destination")
            .map(|path| absolute(self.draft.workdir.as_deref().unwrap_or("/"), &path));
        let name = option("id").or(path
            .as_ref()
            .and_then(|path| Some(path.rsplit('/').next()?.trim_start_matches('.').to_owned())));
        let secret = BuildSecret { name: name.unwrap_or_default(), path, env: option("env") };
        let secrets = &mut self.draft.manifest.build_secrets;
        match secrets.iter().find(|known| known.name == secret.name) {
            None => secrets.push(secret),
            Some(known) if *known == secret => {}
            Some(_) => {
                return self.gap(
                    run,
                    format!("the secret `{}` is mounted in two ways", secret.name),
                    "give it a second entry in `buildSecrets`",
                );
            }
        }
        self.draft.record("buildSecrets");
    }

    fn cut(&mut self, run: &Instruction, script: &Text) {
        let commands = shell::parse(script, &self.scope.variables, 0).commands;
        let pipelines: Vec<&[Command]> =
            commands.split_inclusive(|command| command.joint != Joint::Pipe).collect();
        let free = unconditional(&pipelines, script);
        let mut shell =
            Shell { folder: self.draft.workdir.clone().unwrap_or("/".into()), ..Shell::default() };
        // An `apt-get update` with no install beside it is there for some other command.
        let is_update_for_steps = !installs_with_apt(&script.to_string());
        let mut index = 0;
        let mut waiting = Waiting::default();
        while index < pipelines.len() && !self.draft.is_overfull() {
            let pipeline = pipelines[index];
            let lifted = self.lift(&pipelines[index..], &free[index..], &shell);
            if lifted.is_none()
                && let Some(reason) = self.why_a_step(pipeline, free[index], &shell)
            {
                self.draft.explain(reason.to_owned());
            }
            if let Some((length, lift)) = lifted {
                // The commands before it become a step first, since that decides whether it may move.
                self.keep_waiting(run, &waiting, &script.slice(waiting.start..pipeline[0].range.start));
                waiting = Waiting {
                    start: pipeline[0].range.start,
                    prelude: shell.prelude.clone(),
                    has_work: false,
                    needs_lists: waiting.needs_lists
                        || (is_update_for_steps && matches!(lift, Lift::AptUpdate)),
                };
                // Of an apt install, the packages that no earlier step can affect go ahead, and the others stay.
                let (lift, rest) = self.split_apt(lift);
                let is_conda = matches!(lift, Lift::Conda(_));
                if lift.apply(&mut self.draft) {
                    if is_conda {
                        let note = problem!(
                            NotImported,
                            "these packages now have an environment of their own, from conda-forge"
                        )
                        .at(self.source.locate(run.span.clone()));
                        self.verdict
                            .notes
                            .push(note.hint("to import them in Python, list `python` in `conda` too"));
                    }
                    if let Some(rest) = rest {
                        self.keep_waiting(
                            run,
                            &Waiting { has_work: true, prelude: shell.prelude.clone(), ..Waiting::default() },
                            &Text::at(&rest, 0),
                        );
                    }
                    index += length;
                    waiting.start = pipelines[index - 1].last().map_or(waiting.start, |last| last.range.end);
                    continue;
                }
            }
            waiting.has_work |= !shell.follow(pipeline, free[index], script);
            index += 1;
        }
        self.keep_waiting(run, &waiting, &script.skip(waiting.start));
    }

    /// Splits an apt install into the packages that can be declared, and a command that installs the rest.
    fn split_apt(&mut self, lift: Lift) -> (Lift, Option<String>) {
        let Lift::Apt { packages, recommends } = lift else { return (lift, None) };
        let (free, held): (Vec<String>, Vec<String>) =
            packages.iter().cloned().partition(|package| self.draft.obstacle(Kind::Apt, package).is_none());
        let Some(first) = held.first().filter(|_| !free.is_empty()) else {
            return (Lift::Apt { packages, recommends }, None);
        };
        if let Some(what) = self.draft.obstacle(Kind::Apt, first) {
            self.draft.explain(format!("an earlier step {what}"));
        }
        let option = if recommends { "" } else { " --no-install-recommends" };
        (
            Lift::Apt { packages: free, recommends },
            Some(format!(
                "DEBIAN_FRONTEND=noninteractive apt-get install -y{option} {}",
                quote::words(&held)
            )),
        )
    }

    /// Says why a pipeline that installs, fetches or clones something is no entry. `None` for any other.
    fn why_a_step(&self, pipeline: &[Command], is_free: bool, shell: &Shell) -> Option<&'static str> {
        let commands = pipeline[0].substitutions.iter().chain([&pipeline[0]]);
        let words = commands.flat_map(|command| &command.words).flat_map(|word| word.text.split_whitespace());
        let words = Vec::from_iter(words);
        let has = |names: &str| words.iter().any(|word| is_among(url_file_name(word), names));
        let is_download =
            has("curl wget") && words.iter().any(|word| word.contains("://") || word.contains('$'));
        let is_install = has("install i add");
        if has("git") && has("clone") {
            return Some("no entry clones a repository");
        } else if has("add-apt-repository apt-add-repository") {
            return Some("an apt source needs the URL of its key");
        } else if is_download
            && pipeline.iter().any(|command| is_among(program_of(&command.words), "sh bash"))
        {
            return Some("it runs a downloaded script");
        } else if is_install && !has(INSTALLERS) && has(OTHER_INSTALLERS) {
            return Some("no entry has its installer");
        } else if !(is_download || is_install && has(INSTALLERS)) {
            return None;
        }
        Some(match () {
            () if !self.draft.is_root() || has("su runuser") => "it does not run as root",
            () if !is_free => "it does not always run, or may fail",
            () if shell.is_lost => "it needs what an earlier command did to the shell",
            () if !is_download && (shell.steers_installs || self.has_own_way_to_install()) => {
                "a variable or the shell gives it another index or environment"
            }
            () if pipeline[0].words.iter().any(|word| word.is_partial) => {
                "only the build knows one of its words"
            }
            () if is_download => "no entry does the same with its download",
            () => "no entry has its options or its source",
        })
    }

    /// What the first of these pipelines declare, if an entry would run as they do.
    fn lift(&self, rest: &[&[Command]], free: &[bool], shell: &Shell) -> Option<(usize, Lift)> {
        if shell.is_lost || !self.draft.is_root() {
            return None;
        }
        let reach = free.iter().take(MAX_LIFTED_COMMANDS).take_while(|is_free| **is_free).count();
        lift::recognize(rest, reach, &shell.folder, &self.draft).filter(|(_, lift)| match lift {
            Lift::Npm(_) | Lift::Pipx(_) | Lift::Pip(_) | Lift::Conda(_) => {
                !shell.steers_installs && !self.has_own_way_to_install()
            }
            _ => true,
        })
    }

    fn keep_waiting(&mut self, run: &Instruction, waiting: &Waiting, text: &Text) {
        if waiting.has_work {
            let prelude: String = waiting.prelude.iter().map(|command| format!("{command}; ")).collect();
            self.keep(run, prelude + &trim_joints(&text.to_string()), waiting.needs_lists);
        }
    }

    fn keep(&mut self, run: &Instruction, mut text: String, needs_lists: bool) {
        // Its `apt-get update` may have gone with the packages that were lifted.
        let needs_lists =
            needs_lists || installs_with_apt(&text) || CALLS_APT.iter().any(|program| text.contains(program));
        if needs_lists && !text.split([' ', ';', '&']).any(|word| word == "update") {
            let sudo = if self.draft.is_root() { "" } else { "sudo " };
            text = format!("trap '{sudo}rm -rf /var/lib/apt/lists/*' EXIT; {sudo}apt-get update; {text}");
        }
        let exemptions = run.comments.iter().filter_map(split_exemption);
        let allow = exemptions.map(|(code, reason)| (code.to_owned(), reason.to_owned()));
        let seen = self.variables_seen_by(run, &text);
        self.draft.add_step(&text, allow.collect(), seen);
    }
}

impl Shell {
    /// Whether the pipeline does nothing but change the shell, in a way that is now remembered.
    fn follow(&mut self, pipeline: &[Command], is_free: bool, script: &Text) -> bool {
        let command = &pipeline[0];
        let program = program_of(&command.words);
        if !program.is_empty()
            && !is_among(
                program,
                "cd set export unset umask . source eval trap pushd popd alias shopt exec exit read",
            )
        {
            return false;
        }
        let is_plain =
            command.substitutions.is_empty() && command.redirects.is_empty() && pipeline.len() == 1;
        let is_repeatable =
            is_free && is_plain && (program.is_empty() || is_among(program, "cd set export unset"));
        self.is_lost |= !is_repeatable
            || (program == "cd"
                && command.words.get(1).is_none_or(|to| to.is_partial || to.text.starts_with(['~', '-'])));
        if is_repeatable {
            let mut assigned = command.assignments.iter().chain(&command.words).filter_map(Word::assignment);
            self.steers_installs |= assigned.any(|(name, _)| steers_installs(name));
            self.prelude.push(script.slice(command.range.clone()).to_string());
            if let ("cd", Some(to)) = (program, command.words.get(1)) {
                self.folder = absolute(&self.folder, &to.text);
            }
        }
        is_repeatable
    }
}

fn installs_with_apt(text: &str) -> bool {
    let mut after_apt = ["apt-get", "apt "].into_iter().flat_map(|apt| text.split(apt).skip(1));
    after_apt.any(|rest| ["install", "upgrade", "build-dep"].iter().any(|verb| rest.contains(verb)))
}

/// Says for each pipeline whether it always runs, and its failure always counts.
fn unconditional(pipelines: &[&[Command]], script: &Text) -> Vec<bool> {
    let joint = |pipeline: &[Command]| pipeline.last().map(|last| last.joint);
    let lists = pipelines
        .split_inclusive(|pipeline| matches!(joint(pipeline), Some(Joint::Then | Joint::Background)));
    let each = lists.flat_map(|list| {
        let is_test = |pipeline: &&[Command]| {
            !pipeline[0].is_nested
                && is_among(program_of(&pipeline[0].words), "[ [[ test command which grep id getent")
        };
        let first_test = list.iter().position(is_test).unwrap_or(list.len());
        let last_or =
            list.iter().rposition(|pipeline| joint(pipeline) == Some(Joint::Or) && !pipeline[0].is_nested);
        list.iter().enumerate().map(move |(index, pipeline)| {
            let before =
                script.0[..pipeline[0].range.start].iter().map(|(c, _)| *c).rfind(|c| !c.is_whitespace());
            let has_heredoc = pipeline
                .iter()
                .any(|command| command.redirects.iter().any(|redirect| redirect.operator.starts_with("<<")));
            index < first_test
                && last_or.is_none_or(|or| index > or + 1)
                && before != Some('!')
                && !has_heredoc
                && matches!(joint(pipeline), Some(Joint::And | Joint::Then))
                && pipeline.iter().all(|command| !command.is_nested)
        })
    });
    each.collect()
}

/// Takes off the `&&` or `;` that joined a command to what was lifted, and a continuation's indent.
fn trim_joints(text: &str) -> String {
    let loose = |c: char| c.is_whitespace() || c == '\\';
    let text = text.trim_start_matches(loose).trim_start_matches("&&");
    let text = text.trim_start_matches(';').trim_start_matches(loose);
    let text = text.trim_end().trim_end_matches('\\').trim_end();
    let without_semicolon = text.strip_suffix(';').filter(|rest| !rest.ends_with(['\\', ';']));
    let text = text.strip_suffix("&&").or(without_semicolon).unwrap_or(text).trim_end();
    if text.contains(['\n', '#', '`']) || text.contains("\"$(") {
        return text.to_owned();
    }
    let text = Text::at(text, 0);
    text.word_ranges().into_iter().map(|range| text.slice(range).to_string()).collect::<Vec<_>>().join(" ")
}
