//! `docker build`, and tracing its failure back to a line of the manifest.

use std::path::Path;

use sandcast_core::host::{Echo, Output, Scratch, Undo, files};
use sandcast_core::manifest::kinds::conda::ALIAS;
use sandcast_core::manifest::kinds::{Definition, Entry};
use sandcast_core::manifest::recipe::RECIPE_LABEL;
use sandcast_core::manifest::{Class, Instruction, Part, Recipe, Rendered, Step};
use sandcast_core::oci::OWN_NAMES;
use sandcast_core::support::units::shortened;
use sandcast_core::support::{Code, Diagnostic, Failure, Result, json, problem};

use super::secrets::Given;
use super::{Engine, EngineImage};
use crate::engine::conda::channel_alias;

/// How much of a failed step's output its diagnostic keeps.
const SHOWN_LINES: usize = 30;
const SHOWN_COLUMNS: usize = 500;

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

/// All that the engine needs for one build.
pub struct Build<'a> {
    pub class: &'a Class,
    pub rendered: &'a Rendered,
    pub context: &'a Path,
    pub recipe: &'a Recipe,
    pub network: Network,
    pub no_cache: bool,
    pub secrets: &'a [Given],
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
        let variable = |index: usize| format!("SANDCAST_BUILD_SECRET_{index}");
        for (index, secret) in build.secrets.iter().enumerate() {
            arguments.push(format!("--secret=id={},env={}", secret.entry.name, variable(index)));
        }
        if build.no_cache {
            arguments.push("--no-cache".to_owned());
        }
        arguments.extend(build.network.flag().map(str::to_owned));
        let context = if build.context.is_dir() { build.context } else { &scratch.path };
        arguments.push(context.to_string_lossy().into_owned());

        // buildx's own attestations would make every build a different index.
        let run = |arguments: &[String]| {
            let mut command =
                self.command(arguments).with(|docker| docker.env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1"));
            for (index, secret) in build.secrets.iter().enumerate() {
                command = command.with(|docker| docker.env(variable(index), &secret.value));
            }
            let command = command.hiding(build.secrets.iter().flat_map(Given::parts).collect());
            // A builder in a container cannot see a base that only the engine has.
            let is_local = build.recipe.base.stand_in || build.rendered.text().contains(OWN_NAMES);
            let output = command
                .with(|docker| if is_local { docker.env_remove("BUILDX_BUILDER") } else { docker.clone() })
                .show(Echo::OnFailure)?;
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
    /// The builder's flag for this network.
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
    let is_legacy =
        ["requires BuildKit", "supported with BuildKit", "unknown flag: --secret", "Unknown flag: mount"];
    if !class.manifest.build_secrets.is_empty() && is_legacy.iter().any(|words| output.stderr.contains(words))
    {
        let problem = problem!(
            Engine,
            "`{}` has build secrets, which the legacy builder cannot keep out of an image",
            class.name
        );
        return problem
            .at(class.locate("buildSecrets"))
            .hint("install buildx, or set DOCKER_BUILDKIT=1")
            .outside();
    }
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
        () if ["127.0.0.1", "localhost"].iter().any(|host| cause.contains(host))
            || ["Connection refused", "ECONNREFUSED"].iter().any(|words| output.stderr.contains(words)) =>
        {
            "a server on this machine needs `--network host`"
        }
        () if cause.contains("Unable to locate package") => {
            "check the name in the base's release; `sandcast remove` takes an entry out"
        }
        () => "its output is above",
    };
    let problem = problem!(BuildFailed, "building `{}` failed", class.name).because(cause);
    Diagnostic { output: last_lines_of_failed_step(&output.stderr), ..problem }
        .at(location)
        .hint(hint)
        .outside()
}

/// The end of what the failed step has printed, without the builder's own words. `None` if it printed nothing.
fn last_lines_of_failed_step(printed: &str) -> Option<String> {
    let all = Vec::from_iter(printed.lines());
    let failed_step = |line: &&str| line.strip_prefix('#')?.split_once(" ERROR")?.0.parse::<u32>().ok();
    let own: Vec<&str> = match all.iter().find_map(failed_step) {
        Some(step) => {
            let numbered = all.iter().filter(|line| line.starts_with(&format!("#{step} ")));
            let timed = numbered.filter(|line| without_progress_prefix(line) != **line);
            timed.map(|line| without_progress_prefix(line)).collect()
        }
        None => {
            // After much output, the step's first line is no longer among those that were kept.
            let heading = all.iter().rposition(|line| line.starts_with("Step ") || line.starts_with("STEP "));
            let start = heading.map_or(0, |index| index + 1);
            let of_builder = [" --->", "Removing intermediate", "The command ", "Error: building at"];
            let is_own = |line: &&str| !of_builder.iter().any(|words| line.starts_with(words));
            all[start..].iter().copied().filter(is_own).collect()
        }
    };
    let last = own[own.len().saturating_sub(SHOWN_LINES)..].iter().map(|line| shortened(line, SHOWN_COLUMNS));
    if own.is_empty() { None } else { Some(Vec::from_iter(last).join("\n")) }
}

/// Finds the instruction that failed. Every builder repeats the failed command in its last words, each with its own
/// quoting.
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
            .filter_map(|instruction| Some((instruction, squeeze(command_of(instruction)?))));
        runs.filter(|(_, command)| repeated.contains(command)).max_by_key(|(_, command)| command.len())
    });
    let by_step = || {
        let (number, _) = lines.iter().rev().find_map(|line| line.strip_prefix("Step ")?.split_once('/'))?;
        rendered.instructions.get(number.parse::<usize>().ok()?.checked_sub(1)?)
    };
    // The legacy builder counts its steps, which is exact.
    by_step().or(by_command.map(|(instruction, _)| instruction))
}

/// What a `RUN` runs, without its mounts, each of which has a line of its own.
fn command_of(instruction: &Instruction) -> Option<&str> {
    let mut command = instruction.text.strip_prefix("RUN ")?;
    while command.starts_with("--mount") {
        command = command.split_once('\n')?.1.trim_start();
    }
    Some(command)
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

/// The finding for a class's check that failed.
pub fn failed_check(class: &Class, index: usize, when: &str) -> Diagnostic {
    let Step { run, user, .. } = class.manifest.checks[index].as_step();
    let message = format!("the check `{run}` failed as {}{when}", user.as_deref().unwrap_or("root"));
    Diagnostic::new(Code::CheckFailed, message).at(class.locate(Part::Check(index)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_steps_output_is_found_with_either_builder() {
        let buildkit = "#5 0.1 ERROR: earlier\n#6 [2/2] RUN b\n#6 0.2 no such file\n#6 ERROR: exit code: 1\nERROR: failed";
        let legacy = "Step 1/2 : RUN a\nearlier\nStep 2/2 : RUN b\n ---> Running\nno such file\nThe command 'b' returned";
        for printed in [buildkit, legacy, "no such file\nThe command 'b' returned"] {
            assert_eq!(last_lines_of_failed_step(printed).unwrap(), "no such file");
        }
        assert_eq!(last_lines_of_failed_step("#5 0.1 earlier\n#6 ERROR: exit code: 1"), None);
    }
}
