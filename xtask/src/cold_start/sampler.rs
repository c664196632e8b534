//! Measuring cold starts: from the request for an image until its first command answers.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::server::Server;
use super::unique;
use crate::engine::temporary::{self, SAMPLES};
use crate::engine::{Container, Engine};
use crate::host::undo::{self, Undo};
use crate::host::{parallel, terminal};
use crate::image::artifact::Parcel;
use crate::image::parse_reference;
use crate::image::push::send;
use crate::image::registry::Repository;
use crate::oci::Reference;
use crate::project::receipt::{Sample, Series};
use crate::support::diagnostic::{Code, Diagnostic, Result};
use crate::support::units::{self, count};

const PULL_ATTEMPTS: usize = 3;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Measuring options")]
pub struct Instrument {
    /// How many samples to take of each image
    #[arg(long, default_value_t = 20, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub runs: u32,
    /// Serve no faster than this link, such as 200Mbit or 25MB (a second)
    #[arg(long, value_name = "RATE", value_parser = units::parse_rate, conflicts_with = "registry")]
    bandwidth: Option<f64>,
    /// Pull from this registry, for an engine that cannot reach this machine's loopback
    #[arg(long)]
    registry: Option<String>,
    /// The first command, which is repeated until it succeeds
    #[arg(long, default_value = "true", value_name = "SHELL")]
    pub command: String,
    /// How long the first command may take to succeed
    #[arg(long, default_value = "30s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

/// An image whose gzip layers are at hand.
pub struct Subject {
    pub parcel: Parcel,
    pub series: Series,
}

impl Instrument {
    /// One sample of each subject in turn, so that the machine's noise hits all alike.
    /// `held` is what the node holds before each sample.
    pub fn measure(&self, subjects: &[&Subject], held: Option<&Parcel>) -> Result<Vec<Series>> {
        let (engine, server) = (Engine::new(), Server::start(self.bandwidth)?);
        // Now, or it would count against the first sample.
        engine.reclaim_unrecorded()?;
        let mut samples = vec![Vec::new(); subjects.len()];
        for run in 1..=self.runs {
            for (subject, samples) in subjects.iter().zip(&mut samples) {
                let sample = self.sample(
                    &engine,
                    &server,
                    &subject.parcel,
                    held.filter(|_| !subject.series.is_baseline),
                )?;
                terminal::progress(
                    "Sampled",
                    format!("{run}/{} {}: {} ms", self.runs, subject.series.image, sample.total_ms()),
                );
                samples.push(sample);
            }
        }
        let series = subjects.iter().zip(samples).map(|(subject, samples)| {
            let totals = samples.iter().map(Sample::total_ms).collect();
            Series { samples, ..subject.series.clone() }.with_totals(totals)
        });
        Ok(series.collect())
    }

    /// What a sample times, in words.
    pub fn describe(&self, held: Option<&str>) -> String {
        let source = match (&self.registry, self.bandwidth) {
            (Some(registry), _) => registry.clone(),
            (None, Some(rate)) => format!("loopback at {} Mbit/s", rate * 8.0 / 1e6),
            (None, None) => "loopback, with no limit on bandwidth".to_owned(),
        };
        let node = held.map_or("holds none of its layers".to_owned(), |held| format!("holds {held}"));
        let (samples, command) = (count(self.runs as usize, "sample"), &self.command);
        format!(
            "{samples} each of: pull from {source}, onto an engine that {node}; create and start; run `{command}` until it succeeds"
        )
    }

    fn sample(
        &self,
        engine: &Engine,
        server: &Server,
        parcel: &Parcel,
        held: Option<&Parcel>,
    ) -> Result<Sample> {
        let nonce = temporary::fresh_tag();
        let (held, fresh) = (
            held.map(|held| unique::unique_copy(held, &nonce)).transpose()?,
            unique::unique_copy(parcel, &nonce)?,
        );
        let _held = held.as_ref().map(|held| {
            let (name, cleanup) = self.offer(engine, server, held, &format!("{nonce}-held"))?;
            self.pull(engine, server, &name).map(|_| cleanup)
        });
        let _held = _held.transpose()?;
        let (name, _cleanup) = self.offer(engine, server, &fresh, &nonce)?;

        let began = Instant::now();
        let said = self.pull(engine, server, &name)?;
        let pulled = began.elapsed();
        // A shell that waits on its open input keeps any image alive, whatever its entrypoint.
        let container = engine.create(&["--interactive", "--entrypoint=sh", &name.to_string()])?;
        engine.read(&["start", &container.id])?;
        let started = began.elapsed();
        self.first_command(engine, &container)?;
        let answered = began.elapsed();

        let had: HashSet<_> =
            held.iter().flat_map(|held| &held.manifest.parsed.layers).map(|layer| &layer.digest).collect();
        let served = self.registry.is_none().then(|| server.served());
        let is_cached =
            fresh.manifest.parsed.layers.iter().filter(|layer| !had.contains(&layer.digest)).any(|layer| {
                match &served {
                    Some(served) => served.get(&layer.digest).is_none_or(|bytes| *bytes < layer.size),
                    None => said.contains(&format!("{}: Already exists", layer.digest.short())),
                }
            });
        if is_cached {
            let problem = Diagnostic::new(
                Code::NotCold,
                "the engine did not fetch every layer, so the sample was not cold",
            );
            return Err(problem
                .hint("turn off lazy pulling, or any cache between the engine and the registry")
                .outside());
        }
        let [pulled, started, answered] =
            [pulled, started, answered].map(|elapsed| elapsed.as_millis() as u64);
        let bytes_served = served.map(|served| served.values().sum());
        Ok(Sample {
            pull_ms: pulled,
            start_ms: started - pulled,
            first_command_ms: answered - started,
            bytes_served,
        })
    }

    /// Makes the image pullable under a name of its own, until the guards are dropped.
    fn offer(
        &self,
        engine: &Engine,
        server: &Server,
        parcel: &Parcel,
        tag: &str,
    ) -> Result<(Reference, Vec<Undo>)> {
        let name = parse_reference(&format!(
            "{}/{SAMPLES}:{tag}",
            self.registry.as_deref().unwrap_or(&server.host).trim_end_matches('/')
        ))?;
        let mut cleanup = vec![engine.remove_later(&name.to_string())];
        if self.registry.is_some() {
            let (repository, digest) = (Repository::new(&name), parcel.manifest.digest.clone());
            send(parcel, &repository)?;
            cleanup.push(undo::later(move || drop(repository.delete_manifest(&digest))));
        } else {
            server.offer(parcel);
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
                let hint = match self.registry.is_none() && server.served().is_empty() {
                    true => {
                        "the engine cannot reach this machine's loopback: name a registry that both reach, with `--registry`"
                    }
                    false => "see the engine's log",
                };
                return Err(output.failure(Code::Engine, "the pull").hint(hint).outside());
            }
        }
    }

    fn first_command(&self, engine: &Engine, container: &Container) -> Result<()> {
        let began = Instant::now();
        loop {
            let output = engine.command(["exec", &container.id, "sh", "-c", &self.command]).output()?;
            if output.succeeded {
                return Ok(());
            } else if began.elapsed() > self.timeout {
                // An engine that has stopped is not the command's fault.
                container.state()?;
                return Err(output
                    .failure(Code::CheckFailed, "the first command")
                    .hint("check `--command`, or raise `--timeout`")
                    .refused());
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

/// For the receipt. It names no host.
pub fn machine() -> String {
    let system = rustix::system::uname();
    let engine = Engine::new()
        .read(&["info", "--format", "engine {{.ServerVersion}} on {{.Driver}}"])
        .unwrap_or("an engine".into());
    let (kernel, architecture) = (system.sysname().to_string_lossy(), system.machine().to_string_lossy());
    format!("{kernel} {architecture}, {}, {engine}", count(parallel::cores(), "core"))
}
