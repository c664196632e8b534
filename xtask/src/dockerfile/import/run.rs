//! A `RUN`, cut at the commands that can be declared. What lies between them stays as it was written.

use super::lift::{self, Lift};
use super::{Importer, absolute, exports::steers_installs};
use crate::dockerfile::parse::calls::{self, program_of};
use crate::dockerfile::parse::shell::{self, Command, Joint};
use crate::dockerfile::parse::{Instruction, Text, Word};
use crate::dockerfile::{parse::arguments::is_among, pins::split_exemption};
use crate::support::{problem, quote};

/// Besides apt itself, these need its lists of packages.
const CALLS_APT: [&str; 3] = ["rosdep ", "mk-build-deps", "gdebi "];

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
        self.cut(run, &script);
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

    fn cut(&mut self, run: &Instruction, script: &Text) {
        let commands = shell::parse(script, &self.scope.variables, 0).commands;
        let pipelines: Vec<&[Command]> =
            commands.split_inclusive(|command| command.joint != Joint::Pipe).collect();
        let free = unconditional(&pipelines, script);
        let mut shell =
            Shell { folder: self.draft.workdir.clone().unwrap_or("/".into()), ..Shell::default() };
        // An `apt-get update` with no install beside it is there for some other command.
        let is_update_for_steps = !installs_with_apt(&script.to_string());
        let (mut index, mut waiting) = (0, Waiting::default());
        while index < pipelines.len() && !self.draft.is_overfull() {
            let pipeline = pipelines[index];
            if let Some((length, lift)) = self.lift(&pipelines[index..], &free[index..], &shell) {
                // The commands before it become a step first, since that decides whether it may move.
                self.keep_waiting(run, &waiting, &script.slice(waiting.start..pipeline[0].range.start));
                waiting = Waiting {
                    start: pipeline[0].range.start,
                    prelude: shell.prelude.clone(),
                    has_work: false,
                    needs_lists: waiting.needs_lists
                        || (is_update_for_steps && matches!(lift, Lift::AptUpdate)),
                };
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

/// For each pipeline, whether it always runs, and its failure always counts.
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

/// Without the `&&` or `;` that joined it to what was lifted, and without a continuation's indent.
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
