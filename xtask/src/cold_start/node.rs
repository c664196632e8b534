//! A sample on a containerd node that is started for it, in a folder and namespaces of its own.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use sandcast_core::host::process::Process;
use sandcast_core::host::{Scratch, files, process, terminal};
use sandcast_core::manifest::LayerFormat;
use sandcast_core::project::receipt::Sample;
use sandcast_core::support::diagnostic::Code;
use sandcast_core::support::{Diagnostic, Result, problem};
use sandcast_images::image::{Place, Stored, formats};

use super::sampler::{Sampler, Subject};
use super::server::{Link, Server};
use crate::egress::authority::Authority;

const LONGEST_STEP: Duration = Duration::from_secs(1800);

/// The registry that the nodes pull from.
pub struct Nodes {
    server: Server,
    authority: String,
}

impl Nodes {
    /// Fails unless this machine can start a node for the format. It is asked before anything is built.
    pub fn require(format: LayerFormat) -> Result<()> {
        let own: &[&str] = match format {
            LayerFormat::Soci => &["soci", "soci-snapshotter-grpc"],
            LayerFormat::Erofs => &["mkfs.erofs"],
            _ => &[],
        };
        let programs = ["unshare", "containerd", "ctr", "runc"].iter().chain(own).copied();
        let mut lacking = Vec::from_iter(programs.filter(|program| process::find(program).is_none()));
        if !rustix::process::geteuid().is_root() {
            lacking.push("root");
        }
        match lacking.join(", ") {
            none if none.is_empty() => Ok(()),
            lacking => Err(problem!(Tool, "a node for {} needs {lacking}", format.name())
                .hint("docs/cold-start.md says how to get containerd 2 and the rest")
                .outside()),
        }
    }

    pub fn new(link: Link) -> Result<Self> {
        let authority = Authority::new()?;
        let tls = authority.server("127.0.0.1").map_err(std::io::Error::other)?;
        Ok(Self { server: Server::start(link, Some(tls))?, authority: authority.certificate() })
    }

    pub fn sample(&self, sampler: &Sampler, subject: &Subject, format: LayerFormat) -> Result<Sample> {
        let (Subject { artifact, task, .. }, server, folder) = (subject, &self.server, Scratch::new()?);
        let image = artifact.any_image()?;
        // A snapshotter finds its index from the tag. The other formats are named by digest.
        let entry = formats::entry(artifact.manifest.parsed.children(), format, &image.config.platform)
            .filter(|_| format != LayerFormat::Soci);
        let name = format!(
            "{}/sample{}",
            server.host,
            entry.map_or(":cold".to_owned(), |entry| format!("@{}", entry.digest))
        );
        let snapshotter = if matches!(format, LayerFormat::Soci | LayerFormat::Erofs) {
            format.name()
        } else {
            "overlayfs".to_owned()
        };
        server.offer(artifact)?;
        files::write(&folder.path.join("authority.pem"), &self.authority)?;

        let script =
            ["--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c", include_str!("node.sh"), "node"];
        let own = [
            &*folder.path.to_string_lossy(),
            &snapshotter,
            &name,
            &sampler.command,
            task.as_deref().unwrap_or_default(),
        ];
        let (lines, _stop) =
            Process::new("unshare", script.into_iter().chain(own)).stream(Code::Tool)?.into_lines();
        let reach = |mark: &str, patience: Duration, code: Code, what: &str| {
            let deadline = Instant::now() + patience;
            let mut last = String::new();
            while let Some(line) =
                deadline.checked_duration_since(Instant::now()).and_then(|left| lines.recv_timeout(left).ok())
            {
                if line == mark {
                    return Ok(Instant::now());
                } else if !line.is_empty() {
                    if terminal::VERBOSE.load(Ordering::Relaxed) {
                        terminal::relay(&line);
                    }
                    last = line;
                }
            }
            let problem = Diagnostic::new(code, format!("{what} failed on the {} node", format.name()))
                .because(last)
                .hint("`--verbose` shows all that it printed");
            Err(if code == Code::CheckFailed { problem.refused() } else { problem.outside() })
        };
        let began = reach("@ ready", Duration::from_secs(60), Code::Tool, "starting containerd")?;
        let pulled = reach("@ pulled", LONGEST_STEP, Code::Tool, "the pull")?;
        let answered = reach("@ answered", sampler.timeout, Code::CheckFailed, "the first command")?;
        let bytes_served = Some(server.served().values().sum());
        let done = reach("@ done", LONGEST_STEP, Code::CheckFailed, "the first task")?;
        // Its mounts must be gone before its folder is.
        lines.iter().for_each(drop);

        let is_pulled_whole =
            |stored: &Stored| stored.layers.iter().any(|layer| server.was_asked_whole(&layer.digest));
        if format == LayerFormat::Soci
            && matches!(&image.place, Place::Stored(stored) if is_pulled_whole(stored))
        {
            let log = fs_err::read_to_string(folder.path.join("soci.log"))?;
            let problem = problem!(NotCold, "the node pulled a whole layer, so the sample was not lazy");
            let why = log
                .lines()
                .find(|line| line.contains("\"error\""))
                .unwrap_or("the snapshotter gave no reason");
            return Err(problem
                .because(why)
                .hint("check that this machine has /dev/fuse and `fusermount`")
                .outside());
        }
        let ms = |from: Instant, to: Instant| (to - from).as_millis() as u64;
        let task_ms = task.as_ref().map(|_| ms(answered, done));
        Ok(Sample {
            pull_ms: ms(began, pulled),
            start_ms: 0,
            first_command_ms: ms(pulled, answered),
            bytes_served,
            task_ms,
        })
    }
}
