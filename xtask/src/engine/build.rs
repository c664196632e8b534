//! `docker build`, and tracing its failure back to a line of the manifest.

use std::path::Path;

use super::{Engine, EngineImage};
use crate::host::conda::channel_alias;
use crate::host::{Output, Scratch, Undo, files};
use crate::manifest::kinds::conda::ALIAS;
use crate::manifest::kinds::{Definition, Entry};
use crate::manifest::{Class, Instruction, Part, Recipe, Rendered, Step, recipe::RECIPE_LABEL};
use crate::oci::OWN_NAMES;
use crate::support::{Code, Diagnostic, Failure, Result, json, problem};

#[derive(Debug, Clone, Copy, Default, PartialEq, clap::ValueEnum)]
pub enum Network {
    /// The engine's own network
    #[default]
    Default,
    /// This machine's network, loopback included
    Host,
    /// No network at all
    None,
}

pub struct Build<'a> {
    pub class: &'a Class,
    pub rendered: &'a Rendered,
    pub context: &'a Path,
    pub recipe: &'a Recipe,
    pub network: Network,
    pub no_cache: bool,
    /// By default, the engine's own.
    pub platform: Option<String>,
}

impl Engine {
    /// The image lasts until the guard is dropped, unless it is given a tag.
    pub fn build(&self, build: &Build) -> Result<(EngineImage, Undo)> {
        let label = format!("--label={RECIPE_LABEL}={}", json::compact(build.recipe));
        build.recipe.refuse_if_too_long(build.class, 0)?;
        let scratch = Scratch::new()?;
        // Not --iidfile: on containerd, buildx before 0.36 writes an id there that the engine does not know.
        let (dockerfile, (tag, remove)) = (scratch.path.join("Dockerfile"), self.temporary_name());
        files::write(&dockerfile, build.rendered.text())?;

        // Without --force-rm, a failed legacy build leaves a container that keeps its layers alive.
        let mut arguments = vec!["build".to_owned(), "--force-rm".into(), label];
        arguments.extend([format!("--file={}", dockerfile.display()), format!("--tag={tag}")]);
        arguments.extend(build.platform.iter().map(|platform| format!("--platform={platform}")));
        if !build.class.manifest.conda.is_empty() && build.network != Network::None {
            arguments.push(format!("--build-arg={ALIAS}={}", channel_alias(&build.class.manifest)?));
        }
        arguments.extend(build.no_cache.then(|| "--no-cache".to_owned()));
        arguments.extend(build.network.flag().map(str::to_owned));
        let context = if build.context.is_dir() { build.context } else { &scratch.path };
        arguments.push(context.to_string_lossy().into_owned());

        // buildx's own attestations would make every build a different index.
        let run = |arguments: &[String]| {
            let command =
                self.command(arguments).with(|docker| docker.env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1"));
            // A builder in a container cannot see a base that only the engine has.
            let is_local = build.recipe.base.stand_in || build.rendered.text().contains(OWN_NAMES);
            let output = command
                .with(|docker| if is_local { docker.env_remove("BUILDX_BUILDER") } else { docker.clone() })
                .show_briefly()?;
            if output.succeeded { Ok(()) } else { Err(explain(build, &output)) }
        };
        run(&arguments)?;
        if let Some(image) = self.find_image(&tag)? {
            return Ok((image, remove));
        }
        // buildx's container driver keeps the result in its cache. The legacy builder refuses the flag that fetches it.
        arguments.retain(|argument| argument != "--no-cache");
        arguments.insert(1, "--load".into());
        run(&arguments)?;
        Ok((self.image(&tag)?, remove))
    }
}

impl Network {
    pub fn flag(self) -> Option<&'static str> {
        match self {
            Self::Default => None,
            Self::Host => Some("--network=host"),
            Self::None => Some("--network=none"),
        }
    }
}

fn explain(build: &Build, output: &Output) -> Failure {
    let class = build.class;
    let lines: Vec<&str> = output.stderr.lines().map(without_progress_prefix).collect();
    let failed = failed_instruction(build.rendered, &lines);
    let complaints = complaints(&lines);
    let parts = failed.map_or(&[][..], |instruction| &instruction.parts);
    let part = parts.iter().find(|part| is_named_in(class, part, &complaints)).or(parts.first());
    let location = part.map(|part| class.locate(part));
    if let Some(Part::Check(index)) = part {
        return failed_check(class, *index, "").hint("its output is above").refused();
    }
    let cause =
        if complaints.is_empty() { format!("{:.300}", output.last_words()) } else { complaints.join("\n") };
    if cause.starts_with("tail: ") {
        let hint = "a tail asserts this of the finished image; the base, a package or a step has undone it";
        return Diagnostic::new(Code::TailConflict, cause).at(location).hint(hint).refused();
    }
    let hint = match () {
        () if cause.contains("did NOT match") => {
            "the download is not what its sha256 says; find out why before you change the sum"
        }
        () if cause.contains("127.0.0.1") || cause.contains("localhost") => {
            "a server on this machine needs `--network host`"
        }
        () if cause.contains("Unable to locate package") => {
            "check the name in the base's release; `sandcast remove` takes an entry out"
        }
        () => "its output is above",
    };
    problem!(BuildFailed, "building `{}` failed", class.name).because(cause).at(location).hint(hint).outside()
}

/// Every builder repeats the failed command in its last words, each with its own quoting.
fn failed_instruction<'a>(rendered: &'a Rendered, lines: &[&str]) -> Option<&'a Instruction> {
    let squeeze =
        |text: &str| text.replace("\\n", "").replace("\\t", "").replace(|c: char| !c.is_alphanumeric(), "");
    let is_verdict = |line: &&str| {
        ["The command ", "failed to solve", "executor failed", "at STEP"]
            .iter()
            .any(|words| line.contains(words))
    };
    let by_command = lines.iter().rposition(is_verdict).and_then(|verdict| {
        let repeated = squeeze(&lines[verdict..].join(""));
        let runs = rendered
            .instructions
            .iter()
            .filter_map(|instruction| Some((instruction, squeeze(instruction.text.strip_prefix("RUN")?))));
        runs.filter(|(_, command)| repeated.contains(command)).max_by_key(|(_, command)| command.len())
    });
    let by_step = || {
        let (number, _) = lines.iter().rev().find_map(|line| line.strip_prefix("Step ")?.split_once('/'))?;
        rendered.instructions.get(number.parse::<usize>().ok()?.checked_sub(1)?)
    };
    // The legacy builder counts its steps, which is exact.
    by_step().or(by_command.map(|(instruction, _)| instruction))
}

/// BuildKit puts `#7 1.234 ` before each line.
fn without_progress_prefix(line: &str) -> &str {
    let Some(numbered) = line.strip_prefix('#') else { return line };
    let mut words = numbered.splitn(3, ' ');
    match (words.next(), words.next().map(str::parse::<f64>), words.next()) {
        (_, Some(Ok(_)), Some(rest)) => rest,
        _ => line,
    }
}

/// What the package managers and our own commands said went wrong, in their words.
fn complaints<'a>(lines: &[&'a str]) -> Vec<&'a str> {
    let openings = [
        "E: ",
        "ERROR: Could",
        "ERROR: No m",
        "ERROR: Cannot",
        "ERROR: THESE",
        "npm error",
        "npm ERR!",
        "npm is missing",
        "curl: ",
        "sha256sum: ",
        "tail: ",
        "useradd: ",
        "lock: ",
        "conda: ",
        "pipx: ",
        "error    libmamba",
        "critical libmamba",
    ];
    let start = lines.iter().rposition(|line| line.starts_with("Step ")).unwrap_or(0);
    let mut found = Vec::new();
    for line in lines[start..].iter().filter(|line| openings.iter().any(|opening| line.starts_with(opening)))
    {
        if !found.contains(line) && found.len() < 6 {
            found.push(*line);
        }
    }
    found
}

fn is_named_in(class: &Class, part: &Part, complaints: &[&str]) -> bool {
    let Part::Entry(Entry { kind, index }) = part else { return false };
    let Definition { names, identity, .. } = kind.definition();
    let mut words = complaints.iter().flat_map(|line| line.split([' ', '\'', '=', '"']));
    names(&class.manifest).get(*index).is_some_and(|name| words.any(|word| identity(word) == identity(name)))
}

pub fn failed_check(class: &Class, index: usize, when: &str) -> Diagnostic {
    let Step { run, user, .. } = class.manifest.checks[index].as_step();
    let message = format!("the check `{run}` failed as {}{when}", user.as_deref().unwrap_or("root"));
    Diagnostic::new(Code::CheckFailed, message).at(class.locate(Part::Check(index)))
}
