//! Measuring cold starts: from the request for an image until its first command answers.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use sandcast_core::host::{Undo, parallel, terminal, undo};
use sandcast_core::manifest::{Class, LayerFormat};
use sandcast_core::oci::Reference;
use sandcast_core::project::receipt::Sample;
use sandcast_core::project::{Project, Series};
use sandcast_core::support::{Code, Result, count, problem, units, usage};
use sandcast_images::engine::temporary::SAMPLES;
use sandcast_images::engine::{Container, Engine, temporary};
use sandcast_images::image::push::push;
use sandcast_images::image::{Artifact, Context, parse_reference};

use super::node::Nodes;
use super::server::{Link, Server};
use super::unique;

const PULL_ATTEMPTS: usize = 3;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Measuring options")]
pub struct Sampler {
    /// How many samples to take of each image
    #[arg(long, default_value_t = 20, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub runs: u32,
    /// Serve no faster than this link, such as 200Mbit or 25MB (a second)
    #[arg(long, value_name = "RATE", value_parser = units::parse_rate, conflicts_with = "registry")]
    bandwidth: Option<f64>,
    /// Wait this long before each answer, such as 20ms
    #[arg(long, value_name = "TIME", value_parser = sandcast_core::support::units::parse_duration, conflicts_with = "registry")]
    latency: Option<Duration>,
    /// Time this format, on a containerd node that is started for each sample; by default, any that the budget names
    #[arg(long, value_enum, conflicts_with = "registry")]
    pub format: Option<LayerFormat>,
    /// A first task, timed after the first command; by default, a class's `typical`
    #[arg(long, value_name = "SHELL")]
    pub task: Option<String>,
    /// Pull from this registry, for an engine that cannot reach this machine's loopback
    #[arg(long)]
    registry: Option<String>,
    /// The first command, which is repeated until it succeeds
    #[arg(long, default_value = "true", value_name = "SHELL")]
    pub command: String,
    /// How long the first command may take to succeed
    #[arg(long, default_value = "30s", value_parser = sandcast_core::support::units::parse_duration)]
    pub timeout: Duration,
}

/// An image whose blobs are at hand.
pub struct Subject {
    pub artifact: Artifact,
    pub series: Series,
    pub task: Option<String>,
}

impl Subject {
    pub fn into_baseline(self) -> Self {
        Self { series: Series { is_baseline: true, ..self.series }, ..self }
    }
}

impl Sampler {
    /// One sample of each subject in turn, so that the machine's noise hits all alike.
    /// `held` is what the node holds before each sample.
    pub fn measure(
        &self,
        context: &Context,
        subjects: &[&Subject],
        held: Option<&Artifact>,
    ) -> Result<Vec<Series>> {
        if (held.is_some() || self.registry.is_some())
            && subjects.iter().any(|subject| subject.series.format.is_some())
        {
            return Err(usage(
                "a format is timed on an empty node, which pulls from loopback",
                "leave out `--upgrade-from` and `--registry`",
            ));
        }
        let link = Link { bandwidth: self.bandwidth, latency: self.latency.unwrap_or_default() };
        let server = Server::start(link, None)?;
        let nodes = Nodes::new(link)?;
        // Now, or it would count against the first sample.
        context.engine.reclaim_unrecorded()?;
        let mut samples = vec![Vec::new(); subjects.len()];
        for run in 1..=self.runs {
            for (subject, samples) in subjects.iter().zip(&mut samples) {
                let held = if subject.series.is_baseline { None } else { held };
                let sample = match subject.series.format {
                    Some(format) => nodes.sample(self, subject, format)?,
                    None => self.sample(context, &server, subject, held)?,
                };
                terminal::progress(
                    "Sampled",
                    format!("{run}/{} {}: {} ms", self.runs, subject.series.image, sample.total_ms()),
                );
                samples.push(sample);
            }
        }
        let series = subjects
            .iter()
            .zip(samples)
            .map(|(subject, samples)| subject.series.clone().with_samples(samples));
        Ok(series.collect())
    }

    /// What a sample times, in words.
    pub fn describe(&self, held: Option<&str>, results: &[Series]) -> String {
        let source = match (&self.registry, self.bandwidth) {
            (Some(registry), _) => registry.clone(),
            (None, Some(rate)) => format!("loopback at {} Mbit/s", rate * 8.0 / 1e6),
            (None, None) => "loopback, with no limit on bandwidth".to_owned(),
        };
        let source = self.latency.map_or(source.clone(), |latency| {
            format!("{source} with {} ms before each answer", latency.as_millis())
        });
        let engine = if results.iter().any(|series| series.format.is_some()) {
            "a containerd node"
        } else {
            "an engine"
        };
        let node = held.map_or("holds none of its layers".to_owned(), |held| format!("holds {held}"));
        let samples = count(self.runs as usize, "sample");
        let command = &self.command;
        format!(
            "{samples} each of: pull from {source}, onto {engine} that {node}; create and start; run `{command}` until it succeeds"
        )
    }

    /// The format to time a class in, if that is done on a node.
    pub fn format_of(&self, project: &Project, class: &Class) -> Result<Option<LayerFormat>> {
        let Some(format) = self.format.or(project.settings.budget(&class.name).format) else {
            return Ok(None);
        };
        if format != LayerFormat::Gzip && !class.manifest.formats.contains(&format) {
            let problem = problem!(InvalidValue, "`{}` is not published as {}", class.name, format.name())
                .at(class.locate("formats"));
            return Err(problem.hint(format!("add `\"formats\": [\"{}\"]`", format.name())).invalid());
        }
        Nodes::require(format).map(|()| Some(format))
    }

    fn sample(
        &self,
        context: &Context,
        server: &Server,
        Subject { artifact, task, .. }: &Subject,
        held: Option<&Artifact>,
    ) -> Result<Sample> {
        let engine = &context.engine;
        let nonce = temporary::fresh_tag();
        let held = held.map(|held| unique::unique_copy(held, &nonce)).transpose()?;
        let fresh = unique::unique_copy(artifact, &nonce)?;
        let _held = held.as_ref().map(|held| {
            let (name, cleanup) = self.offer(context, server, held, &format!("{nonce}-held"))?;
            self.pull(engine, server, &name).map(|_| cleanup)
        });
        let _held = _held.transpose()?;
        let (name, _cleanup) = self.offer(context, server, &fresh, &nonce)?;

        let began = Instant::now();
        let said = self.pull(engine, server, &name)?;
        let pulled = began.elapsed();
        let container = engine.start_idle(&name.to_string(), &[])?;
        let started = began.elapsed();
        self.first_command(&container)?;
        let answered = began.elapsed();
        let task_ms = task.as_ref().map(|task| {
            let output = container.exec(&["sh", "-c", task]).output()?;
            let failed = || {
                output
                    .failure(Code::CheckFailed, "the first task")
                    .hint("check `--task`, or the manifest's `typical`")
                    .refused()
            };
            if output.succeeded { Ok((began.elapsed() - answered).as_millis() as u64) } else { Err(failed()) }
        });
        let task_ms = task_ms.transpose()?;

        let had: HashSet<_> =
            held.iter().flat_map(|held| &held.manifest.parsed.layers).map(|layer| &layer.digest).collect();
        let served = if self.registry.is_none() { Some(server.served()) } else { None };
        let is_cached =
            fresh.manifest.parsed.layers.iter().filter(|layer| !had.contains(&layer.digest)).any(|layer| {
                match &served {
                    Some(served) => served.get(&layer.digest).is_none_or(|bytes| *bytes < layer.size),
                    None => said.contains(&format!("{}: Already exists", layer.digest.short())),
                }
            });
        if is_cached {
            let problem =
                problem!(NotCold, "the engine did not fetch every layer, so the sample was not cold");
            let hint = "turn off lazy pulling, or any cache between the engine and the registry";
            return Err(problem.hint(hint).outside());
        }
        let [pulled, started, answered] =
            [pulled, started, answered].map(|elapsed| elapsed.as_millis() as u64);
        let bytes_served = served.map(|served| served.values().sum());
        let start_ms = started - pulled;
        let first_command_ms = answered - started;
        Ok(Sample { pull_ms: pulled, start_ms, first_command_ms, bytes_served, task_ms })
    }

    /// Makes the image pullable under a name of its own, until the guards are dropped.
    fn offer(
        &self,
        context: &Context,
        server: &Server,
        artifact: &Artifact,
        tag: &str,
    ) -> Result<(Reference, Vec<Undo>)> {
        let name = parse_reference(&format!(
            "{}/{SAMPLES}:{tag}",
            self.registry.as_deref().unwrap_or(&server.host).trim_end_matches('/')
        ))?;
        let mut cleanup = vec![context.engine.remove_later(&name.to_string())];
        if self.registry.is_some() {
            let repository = context.registries.repository(&name);
            let digest = artifact.manifest.digest.clone();
            push(artifact, &repository)?;
            cleanup.push(undo::later(move || drop(repository.delete_manifest(&digest))));
        } else {
            server.offer(artifact)?;
        }
        Ok((name, cleanup))
    }

    fn pull(&self, engine: &Engine, server: &Server, name: &Reference) -> Result<String> {
        let mut attempts = 0;
        loop {
            let output = engine.command(["pull", &name.to_string()]).output()?;
            attempts += 1;
            if output.succeeded {
                return Ok(output.stdout);
            } else if attempts == PULL_ATTEMPTS {
                let hint = if self.registry.is_none() && server.served().is_empty() {
                    "the engine cannot reach this machine's loopback: name a registry that both reach, with `--registry`"
                } else {
                    "see the engine's log"
                };
                return Err(output.failure(Code::Engine, "the pull").hint(hint).outside());
            }
        }
    }

    fn first_command(&self, container: &Container) -> Result<()> {
        let began = Instant::now();
        loop {
            let output = container.exec(&["sh", "-c", &self.command]).output()?;
            if output.succeeded {
                return Ok(());
            } else if began.elapsed() > self.timeout {
                // An engine that has stopped is not the command's fault.
                container.require_present()?;
                let hint = "check `--command`, or raise `--timeout`";
                return Err(output.failure(Code::CheckFailed, "the first command").hint(hint).refused());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// Describes this machine for the receipt, with no host's name.
pub fn machine(engine: &Engine) -> Result<String> {
    let system = rustix::system::uname();
    // Docker's words, and then Podman's.
    let ask = |format| engine.read(&["info", "--format", format]);
    let engine = ask("engine {{.ServerVersion}} on {{.Driver}}")
        .or_else(|_| ask("engine {{.Version.Version}} on {{.Store.GraphDriverName}}"))?;
    let kernel = system.sysname().to_string_lossy();
    let architecture = system.machine().to_string_lossy();
    Ok(format!("{kernel} {architecture}, {}, {engine}", count(parallel::cores(), "core")))
}
