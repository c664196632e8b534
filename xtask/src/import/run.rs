//! A `RUN`, cut at the commands that can be declared. What lies between them stays as it was written.

use std::collections::BTreeMap;

use super::{Importer, absolute, lift};
use crate::dockerfile::arguments::is_among;
use crate::dockerfile::calls::{self, program_of};
use crate::dockerfile::shell::{self, Command, Joint};
use crate::dockerfile::{Instruction, Text, Value};
use crate::lint::split_exemption;
use crate::render::quote;

/// Build arguments that act on programs without being named in the command.
const AMBIENT: [&str; 6] = ["DEBIAN_", "DEBCONF_", "PIP_", "NPM_", "TZ", "HOME"];

/// The state of the shell, as far as a later step can be given it again.
#[derive(Default)]
struct Shell {
    prelude: Vec<String>,
    folder: String,
    /// Set once a command has changed the shell in a way that cannot be repeated.
    is_lost: bool,
}

impl Importer<'_> {
    pub(super) fn run(&mut self, run: &Instruction) {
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
        let script = match run.arguments.json_strings() {
            Some(words) => Text::at(
                &words.iter().map(|word| quote::shell(&word.to_string())).collect::<Vec<_>>().join(" "),
                0,
            ),
            None => run.script(),
        };
        if calls::names_other_interpreter(run) {
            let program = quote::shell(&script.to_string());
            return self.keep(run, &[], &format!("program=$(mktemp) && printf %s {program} > $program && chmod +x $program && $program && rm $program"));
        }
        let commands = shell::parse(&script, &self.scope.variables, 0).commands;
        let pipelines: Vec<&[Command]> =
            commands.split_inclusive(|command| command.joint != Joint::Pipe).collect();
        let free = unconditional(&pipelines, &script);
        let mut shell =
            Shell { folder: self.draft.workdir.clone().unwrap_or("/".into()), ..Shell::default() };
        // The characters of the script since the last command that was lifted, and the shell at their start.
        let (mut start, mut index, mut has_own_work, mut prelude) = (0, 0, false, Vec::new());
        while let Some(pipeline) = pipelines.get(index) {
            let reach = free[index..].iter().take_while(|is_free| **is_free).count();
            let lifted = (!shell.is_lost && self.draft.is_root())
                .then(|| lift::recognize(&pipelines[index..], reach, &shell.folder, &self.draft))
                .flatten();
            if let Some((length, lift)) = lifted {
                // The commands before it become a step first, since that decides whether it may move.
                let before = trim_joints(&script.slice(start..pipeline[0].range.start).to_string());
                if std::mem::take(&mut has_own_work) {
                    self.keep(run, &prelude, &before);
                }
                (start, prelude) = (pipeline[0].range.start, shell.prelude.clone());
                if lift.apply(&mut self.draft) {
                    index += length;
                    start = pipelines[index - 1].last().map_or(start, |last| last.range.end);
                    continue;
                }
            }
            has_own_work |= !shell.follow(pipeline, free[index], &script);
            index += 1;
        }
        if has_own_work {
            self.keep(run, &prelude, &trim_joints(&script.skip(start).to_string()));
        }
    }

    fn keep(&mut self, run: &Instruction, prelude: &[String], text: &str) {
        let mut text = prelude.iter().map(|command| format!("{command}; ")).collect::<String>() + text;
        // Its `apt-get update` may have gone with the packages that were lifted.
        let installs = ["apt-get", "apt "].iter().any(|apt| {
            text.split(apt)
                .skip(1)
                .any(|rest| ["install", "upgrade", "build-dep"].iter().any(|verb| rest.contains(verb)))
        });
        if installs && !text.split([' ', ';', '&']).any(|word| word == "update") {
            let sudo = if self.draft.is_root() { "" } else { "sudo " };
            text = format!("trap '{sudo}rm -rf /var/lib/apt/lists/*' EXIT; {sudo}apt-get update; {text}");
        }
        let allow = run
            .comments
            .iter()
            .filter_map(split_exemption)
            .map(|(code, reason)| (code.to_owned(), reason.to_owned()));
        let seen = self.variables_seen_by(&text);
        self.draft.add_step(&text, allow.collect(), seen);
    }

    fn variables_seen_by(&self, text: &str) -> BTreeMap<String, String> {
        let is_used = |name: &str| {
            let is_named_in =
                |text: &str| text.contains(&format!("${name}")) || text.contains(&format!("${{{name}"));
            // A variable that the Dockerfile never names is there for a program to read.
            is_named_in(text)
                || !is_named_in(&self.source.text)
                || AMBIENT.iter().any(|prefix| name.starts_with(prefix))
        };
        let seen = self.scope.variables.values.iter().filter(|(name, _)| is_used(name)).filter_map(
            |(name, value)| match (name.as_str(), value) {
                (_, Value::Known(value)) => Some((name.clone(), quote::shell(value))),
                ("TARGETARCH" | "BUILDARCH", Value::Unset) => {
                    Some((name.clone(), "$(dpkg --print-architecture)".into()))
                }
                ("TARGETPLATFORM" | "BUILDPLATFORM", Value::Unset) => {
                    Some((name.clone(), "linux/$(dpkg --print-architecture)".into()))
                }
                ("TARGETOS", Value::Unset) => Some((name.clone(), "linux".into())),
                _ => None,
            },
        );
        seen.collect()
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
            self.prelude.push(script.slice(command.range.clone()).to_string());
            self.folder = command
                .words
                .get(1)
                .filter(|_| program == "cd")
                .map_or(self.folder.clone(), |to| absolute(&self.folder, &to.text));
        }
        is_repeatable
    }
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
            let before = script.0[..pipeline[0].range.start]
                .iter()
                .rev()
                .map(|(c, _)| *c)
                .find(|c| !c.is_whitespace());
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
    let text = text
        .trim_start_matches(loose)
        .trim_start_matches("&&")
        .trim_start_matches(';')
        .trim_start_matches(loose);
    let text = text.trim_end().trim_end_matches('\\').trim_end();
    let text = text
        .strip_suffix("&&")
        .or_else(|| text.strip_suffix(';').filter(|rest| !rest.ends_with(['\\', ';'])))
        .unwrap_or(text)
        .trim_end();
    if text.contains(['\n', '#', '`']) || text.contains("\"$(") {
        return text.to_owned();
    }
    let text = Text::at(text, 0);
    text.word_ranges().into_iter().map(|range| text.slice(range).to_string()).collect::<Vec<_>>().join(" ")
}
