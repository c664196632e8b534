//! The programs that a `RUN` really starts, found behind `sudo`, `env`, `sh -c`, `su -c` and the like.

use std::ops::Range;

use super::arguments::{Arguments, is_among};
use super::shell::{self, Command, Joint};
use super::word::MAX_NESTING;
use super::{Instruction, Text, Variables, Word};

const SHELLS: &str = "sh bash dash ash zsh ksh";

/// Programs that run their operands: the options that take a value, and how many operands come first.
const WRAPPERS: [(&str, &str, usize); 9] = [
    ("sudo doas", "-u --user -g --group -h -p -C -D --chdir -R -T", 0),
    ("env", "-u --unset -C --chdir", 0),
    ("command exec builtin time nohup setsid eatmydata busybox retry", "", 0),
    ("nice ionice stdbuf", "-n -c -i -o -e", 0),
    ("xargs", "-n -I -P -L -d -a -s", 0),
    ("timeout", "-s --signal -k --kill-after", 1),
    ("gosu su-exec chroot flock", "", 1),
    ("conda mamba micromamba poetry pipenv", "-n --name -p --prefix", 1),
    ("pyenv asdf fnm", "--using", 1),
];

#[derive(Debug, Default)]
pub struct Calls {
    /// In the order in which they run, each with no wrapper left.
    pub list: Vec<Call>,
    pub comments: Vec<Range<usize>>,
    pub is_too_deep: bool,
}

#[derive(Debug)]
pub struct Call {
    pub command: Command,
    /// Whether its output becomes a word of another command.
    pub is_substituted: bool,
}

impl Call {
    pub fn program(&self) -> &str {
        program_of(&self.command.words)
    }

    pub fn arguments(&self) -> &[Word] {
        self.command.words.get(1..).unwrap_or_default()
    }
}

/// The first word without its folder.
pub fn program_of(words: &[Word]) -> &str {
    words.first().and_then(|word| word.text.rsplit('/').next()).unwrap_or_default()
}

pub fn of_run(run: &Instruction, variables: &Variables) -> Calls {
    let mut finder = Finder { variables, calls: Calls::default() };
    match run.arguments.json_strings() {
        Some(words) => {
            let command =
                Command { words: words.into_iter().map(Word::literal).collect(), ..Command::default() };
            finder.command(command, false, 0);
        }
        None if names_other_interpreter(run) => {}
        None => finder.script(&run.script(), false, 0),
    }
    finder.calls
}

/// Whether a heredoc opens with a line such as `#!/usr/bin/env python3`.
pub fn names_other_interpreter(run: &Instruction) -> bool {
    let body = if run.is_bare_heredoc() { run.script().to_string() } else { String::new() };
    let shebang = body.lines().next().and_then(|line| line.strip_prefix("#!"));
    shebang.is_some_and(|line| !line.split([' ', '/']).any(|word| is_among(word, SHELLS)))
}

struct Finder<'a> {
    variables: &'a Variables,
    calls: Calls,
}

impl Finder<'_> {
    fn script(&mut self, text: &Text, is_substituted: bool, depth: usize) {
        let script = shell::parse(text, self.variables, depth);
        self.calls.is_too_deep |= script.is_too_deep;
        self.calls.comments.extend(script.comments);
        for command in script.commands {
            self.command(command, is_substituted, depth);
        }
    }

    fn command(&mut self, mut command: Command, is_substituted: bool, depth: usize) {
        for inner in std::mem::take(&mut command.substitutions) {
            self.command(inner, true, depth + 1);
        }
        for _ in 0..MAX_NESTING {
            let Some(words) = unwrap(&command.words).filter(|words| self.variables.afford(words.len()))
            else {
                break;
            };
            command.words = words;
        }
        let Some(script) = inner_script(&command).filter(|script| self.variables.afford(script.0.len()))
        else {
            return self.calls.list.push(Call { command, is_substituted });
        };
        let before = self.calls.list.len();
        self.script(&script, is_substituted, depth + 1);
        // What follows `sh -c '…'` follows the last command in it.
        if let Some(last) = self.calls.list[before..].last_mut() {
            last.command.redirects.extend(command.output().cloned());
            if last.command.joint == Joint::Then {
                last.command.joint = command.joint;
            }
        }
    }
}

/// The command that a wrapper runs.
pub fn unwrap(words: &[Word]) -> Option<Vec<Word>> {
    let program = program_of(words);
    let rest = words.get(1..)?;
    let (valued, skipped) = match program {
        "runuser" if rest.first()?.text == "-u" => ("-u", 0),
        "mise" => return Some(rest[rest.iter().position(|word| word.text == "--")? + 1..].to_vec()),
        _ if words[0].is_partial
            || program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python" =>
        {
            let module = rest.iter().position(|word| word.text.starts_with("-m"))?;
            let attached = Some(rest[module].skip(2)).filter(|name| !name.text.is_empty());
            let before = Arguments::parse(&rest[..module], "-W -X -c");
            return (before.operands.is_empty() && !before.has("-c"))
                .then(|| attached.into_iter().chain(rest[module + 1..].iter().cloned()).collect());
        }
        _ => WRAPPERS
            .iter()
            .find(|(names, ..)| is_among(program, names))
            .map(|&(_, valued, skipped)| (valued, skipped))?,
    };
    let mut arguments = Arguments::leading(rest, valued);
    let is_lookup = program == "command" && arguments.has("-v -V");
    let has_subcommands = is_among(program, "conda mamba micromamba poetry pipenv pyenv asdf fnm");
    if is_lookup || (has_subcommands && !is_among(arguments.operand(0), "run exec")) {
        return None;
    }
    if skipped > 0 {
        arguments = Arguments::leading(arguments.operands.get(skipped..)?, valued);
    }
    // xargs adds words that the text does not show.
    let added = if program == "xargs" {
        Some(Word { text: "$(…)".into(), is_partial: true, ..words[0].clone() })
    } else {
        None
    };
    Some(arguments.operands.into_iter().skip_while(|word| word.assignment().is_some()).chain(added).collect())
}

/// The script that a shell, `su` or `eval` is handed.
fn inner_script(command: &Command) -> Option<Text> {
    let program = program_of(&command.words);
    let rest = command.words.get(1..)?;
    let script = match program {
        "eval" => {
            let spaced = rest
                .iter()
                .flat_map(|word| word.located.0.iter().copied().chain([(' ', word.span().end as u32)]));
            return Some(Text(spaced.collect()));
        }
        "su" | "runuser" => {
            let arguments = Arguments::parse(rest, "-c --command -s --shell -g -G -w");
            arguments.value("-c --command").or(command.input())?.clone()
        }
        _ if is_among(program, SHELLS) => {
            let unset = rest.iter().take_while(|word| word.text.starts_with('+')).count();
            let arguments = Arguments::leading(&rest[unset..], "-o -O --rcfile");
            let operand = arguments.operands.first();
            match operand {
                _ if arguments.has("-c") => operand?.clone(),
                Some(_) if !arguments.has("-s") => return None,
                _ => command.input()?.clone(),
            }
        }
        _ => return None,
    };
    Some(script.located)
}
