//! `doctor`: what this machine can do, and the command that mends each thing that it lacks.

mod cluster;

use sandcast_core::host::site::Site;
use std::path::{Path, PathBuf};

use sandcast_core::host;
use sandcast_core::host::{process, shell};
use sandcast_core::oci::{Platform, is_loopback};
use sandcast_core::project::Project;
use sandcast_core::support::{Code, Failure, Result, units};
use sandcast_images::advisories::{Advisories, STALE_AFTER};
use sandcast_images::deployment::{Deployment, DeploymentOptions};
use sandcast_images::engine::{Engine, HOW_TO_EMULATE};
use sandcast_images::image::Context;
use sandcast_images::image::registry::login;
use serde::Serialize;
use xshell::cmd;

/// A build holds a large image several times over.
const ROOM_BYTES: u64 = 10_000_000_000;

#[derive(clap::Args)]
pub struct Request {
    /// Try this installation's registry, instead of the project's
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// A folder with OSV's exports, instead of sandcast's own copy
    #[arg(long, value_name = "DIR", env = "SANDCAST_OSV_DB", hide_env_values = true)]
    db: Option<PathBuf>,
}

/// One thing that `doctor` has tried, and how to fix it if it fell short.
#[derive(Serialize)]
pub struct Check {
    pub name: &'static str,
    pub ok: bool,
    pub found: String,
    pub mend: Option<String>,
}

/// What was found and, if it falls short, what mends it.
type Seen = (String, Option<String>);

impl Request {
    /// Tries all that sandcast needs of this machine, or of the cluster.
    pub fn examine(&self, context: &Context) -> Vec<Check> {
        let is_for_cluster = context.site.get().is_some_and(Site::is_cluster);
        let mut seen = if is_for_cluster {
            cluster::examine(context)
        } else {
            vec![("engine", Ok(engine(&context.engine)))]
        };
        if !is_for_cluster && matches!(seen[0].1, Ok((_, None))) {
            seen.extend([
                ("builder", Ok(builder(&context.engine))),
                ("emulation", emulation(&context.engine)),
            ]);
        }
        seen.extend([
            ("git", Ok(git())),
            ("logins", self.logins(context)),
            ("advisories", self.advisories(context)),
            ("disk", disk(context)),
        ]);
        let of_failure = |failure: Failure| {
            (
                failure.to_string(),
                Some(failure.findings.iter().find_map(|one| one.hint.clone()).unwrap_or_default()),
            )
        };
        let check = |(name, seen): (_, Result<Seen>)| {
            let (found, mend) = seen.unwrap_or_else(of_failure);
            Check { name, ok: mend.is_none(), found, mend }
        };
        seen.into_iter().map(check).collect()
    }

    fn logins(&self, context: &Context) -> Result<Seen> {
        if self.profile.is_none()
            && Project::find_optional(&context.cwd.0)?
                .is_none_or(|project| project.settings.published.is_none())
        {
            let places = Vec::from_iter(login::places()?);
            let held = if places.is_empty() { "none".into() } else { places.join(", ") };
            return Ok((format!("{held}; no project or profile names a registry to try"), None));
        }
        let Deployment { installation, destination, .. } =
            Deployment::load(context, &DeploymentOptions { profile: self.profile.clone(), registry: None })?;
        let Some(class) = installation.classes.first().filter(|_| !installation.registry.is_empty()) else {
            return Ok(("this installation needs none".into(), None));
        };
        let repository = destination.direct(&installation.base_image(class))?;
        let host = repository.reference.registry();
        let log_in = Some(format!("{} login {host}", context.engine.program()));
        let has_login = destination.cloudflare.is_some() || login::find(&repository.reference)?.is_some();
        Ok(match repository.tags() {
            Err(failure) if !failure.is(Code::Unauthorized) => return Err(failure),
            Err(_) if has_login => (
                format!(
                    "{host} refuses the login, or hides {} until its first push",
                    repository.reference.repository()
                ),
                log_in,
            ),
            Ok(_) if has_login => (format!("{host} takes the login"), None),
            Ok(_) if is_loopback(host) => (format!("{host} needs none"), None),
            _ => (format!("there is none for {host}"), log_in),
        })
    }

    fn advisories(&self, context: &Context) -> Result<Seen> {
        let held = Advisories::in_folder(self.db.clone()).held(context)?;
        let mend = match &self.db {
            Some(folder) => format!("put OSV's exports at {}/<ecosystem>/all.zip", folder.display()),
            None => "sandcast audit CLASS --refresh".into(),
        };
        let Some(oldest) = held.iter().map(|(_, time)| time).min() else {
            return Ok(("no data yet".into(), Some(mend)));
        };
        let names = Vec::from_iter(held.iter().map(|(ecosystem, _)| ecosystem.name())).join(", ");
        Ok((
            format!("{names}, as of {oldest:.10}"),
            if *oldest < host::time_ago(STALE_AFTER) { Some(mend) } else { None },
        ))
    }
}

fn engine(engine: &Engine) -> Seen {
    let program = engine.program();
    // Some clients print a document, and exit with 0, though no engine answers.
    let answered = engine.read(&["version"]).and_then(|_| engine.about());
    match answered {
        Ok(about) => {
            let either = |of_docker: &str, of_podman: &str| {
                about
                    .pointer(of_docker)
                    .or(about.pointer(of_podman))
                    .and_then(|text| text.as_str())
                    .unwrap_or("?")
            };
            let store =
                if engine.is_podman() || engine.is_classic() { "" } else { ", with the containerd store" };
            (
                format!(
                    "{program} {} on {}{store}",
                    either("/ServerVersion", "/version/Version"),
                    either("/Driver", "/store/graphDriverName")
                ),
                None,
            )
        }
        Err(_) if process::find(program).is_none() => {
            (format!("`{program}` is not installed"), Some(install(&["docker.io"], "Docker or Podman")))
        }
        Err(failure) if failure.to_string().contains("permission denied") => (
            format!("this user may not use {program}"),
            Some("sudo usermod --append --groups docker $USER && newgrp docker".into()),
        ),
        Err(failure) => {
            let start = match (cfg!(target_os = "macos"), engine.is_podman()) {
                (true, true) => "podman machine start",
                (true, false) => "open -a Docker",
                (false, true) => "podman --log-level=debug info",
                (false, false) => "sudo systemctl start docker",
            };
            (failure.to_string(), Some(start.into()))
        }
    }
}

fn builder(engine: &Engine) -> Seen {
    let legacy = "the legacy builder, which is slower and builds for no other platform";
    match engine.read(&["buildx", "version"]) {
        _ if engine.is_podman() => ("Buildah".into(), None),
        Ok(_) if std::env::var("DOCKER_BUILDKIT").is_ok_and(|value| value == "0") => {
            (legacy.into(), Some("unset DOCKER_BUILDKIT".into()))
        }
        Ok(about) => {
            (format!("BuildKit, through buildx {}", about.split(' ').nth(1).unwrap_or_default()), None)
        }
        Err(_) => (
            legacy.into(),
            Some(install(&["docker-buildx-plugin", "docker-buildx"], "buildx into ~/.docker/cli-plugins")),
        ),
    }
}

fn emulation(engine: &Engine) -> Result<Seen> {
    let own = engine.platform()?;
    let other = Platform::linux(if own.architecture == "arm64" { "amd64" } else { "arm64" });
    Ok(if engine.runs(&other)? {
        (format!("runs {own} and {other}"), None)
    } else {
        (
            format!(
                "runs {own}, but not {other}, which a class with `platforms` then leaves to another machine"
            ),
            Some(HOW_TO_EMULATE.into()),
        )
    })
}

fn git() -> Seen {
    match shell::new().and_then(|sh| shell::read(cmd!(sh, "git --version"), Code::Tool)) {
        Ok(version) => (version.replace(" version", ""), None),
        Err(_) => ("none; releases and a run's changes need it".into(), Some(install(&["git"], "git"))),
    }
}

fn disk(Context { home, engine, .. }: &Context) -> Result<Seen> {
    let of_engine = engine
        .about()
        .ok()
        .and_then(|about| about["DockerRootDir"].as_str().or(about["store"]["graphRoot"].as_str()));
    // An engine in a virtual machine names a folder that is not here.
    let places = [home.cache("")?, std::env::temp_dir()]
        .into_iter()
        .chain(of_engine.map(PathBuf::from).filter(|folder| folder.exists()));
    let free = |place: PathBuf| {
        let about =
            rustix::fs::statvfs(place.ancestors().find(|above| above.exists()).unwrap_or(Path::new("/")))?;
        Ok((about.f_bavail * about.f_frsize, place))
    };
    let (bytes, place) =
        places.map(free).collect::<std::io::Result<Vec<_>>>()?.into_iter().min().unwrap_or_default();
    let found = format!("{} free at the tightest place, {}", units::size(bytes), place.display());
    let fix = if bytes < ROOM_BYTES { Some("sandcast prune --cache-size 0".into()) } else { None };
    Ok((found, fix))
}

/// The command that installs the first of these packages that this machine's apt knows.
fn install(packages: &[&str], otherwise: &str) -> String {
    let is_offered = |name: &&&str| {
        let about = shell::new().and_then(|sh| shell::read(cmd!(sh, "apt-cache show {name}"), Code::Tool));
        about.is_ok_and(|about| !about.is_empty())
    };
    packages
        .iter()
        .find(is_offered)
        .map_or(format!("install {otherwise}"), |name| format!("sudo apt-get install {name}"))
}
