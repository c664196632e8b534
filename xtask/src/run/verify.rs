//! `verify`: a project installed in one container, and tested in another that has no network.

use std::path::PathBuf;

use serde::Serialize;

use super::clean_room::{Declared, Files, output};
use super::workspace::{self, Workspace};
use super::{clean_room, conditions::Conditions, secrets, spec::RunSpec, subject::Subject};
use crate::engine::{Ended, EngineImage, Streams};
use crate::host::files;
use crate::host::{Output, Root, git, terminal};
use crate::image::Context;
use crate::project::Project;
use crate::support::{Code, Diagnostic, Result, Source, problem, usage};

const MAX_LOCK_BYTES: u64 = 50_000_000;

#[derive(clap::Args)]
pub struct Request {
    /// The project to test
    #[arg(value_name = "DIR")]
    project: PathBuf,
    /// The image to test in. By default, the project's only class
    #[arg(long, value_name = "CLASS|IMAGE")]
    image: Option<String>,
    /// Build the class on this base
    #[arg(long, value_name = "IMAGE|bootstrap")]
    base: Option<String>,
    /// Instead of installing from the project's lock, or from what it declares
    #[arg(long, value_name = "SHELL")]
    install: Option<String>,
    /// Instead of the usual test command of the project's language
    #[arg(long, value_name = "SHELL")]
    test: Option<String>,
    #[command(flatten)]
    conditions: Conditions,
}

#[derive(Serialize)]
pub struct Verified {
    pub declared: usize,
    pub installed: usize,
    pub passed: bool,
    undeclared: Vec<String>,
    /// The lock files that the install follows.
    pub locks: Vec<String>,
    #[serde(skip)]
    pub findings: Vec<Diagnostic>,
}

impl Verified {
    fn of(Declared { names, floating, locks, .. }: Declared, findings: Vec<Diagnostic>) -> Self {
        Self {
            declared: names.len(),
            installed: 0,
            passed: findings.is_empty(),
            undeclared: Vec::new(),
            locks,
            findings: [floating, findings].concat(),
        }
    }
}

impl Request {
    pub fn verify(&self, context: &Context) -> Result<Verified> {
        let root = Root(workspace::find(context, &self.project)?);
        let files = git::unignored_files(&root.0)?;
        let absent =
            files.iter().filter(|path| root.join(path).symlink_metadata().is_ok_and(|about| about.is_dir()));
        context.note_all(absent.map(|path| {
            problem!(NotRestored, "the submodule {path} is not checked out")
                .hint("run `git submodule update --init --recursive`")
        }));
        let read =
            |name: &str| match name.contains("lock") || name.contains("shrinkwrap") || name.ends_with(".sum")
            {
                true => Ok(Source::new(
                    name,
                    &String::from_utf8_lossy(&files::read_bytes(&root.join(name), name, MAX_LOCK_BYTES)?),
                )),
                false => root.read(name),
            };
        let mut declared = clean_room::declared(&Files { paths: &files, read: &read })?;
        if self.install.is_some() {
            declared.locks.clear();
        } else if !declared.unlocked.is_empty() {
            let findings = declared.unlocked.clone();
            return Ok(Verified::of(declared, findings));
        }
        let or =
            |given: &Option<String>, own: &[String]| given.clone().map_or(own.to_vec(), |given| vec![given]);
        let (install, tests) = (or(&self.install, &declared.install), or(&self.test, &declared.tests));
        if tests.is_empty() {
            let hint = "give `--install` and `--test`";
            return Err(usage("this is no project of Python, Node, Cargo, Go or Maven", hint));
        }
        let subject = Subject::new(self.image_name(context)?, self.base.clone());
        let mut online = subject.conditions(context, &self.conditions)?;
        if self.conditions.network.is_empty() && !online.has_allowed() {
            online.network = "bridge".into();
        }
        let (allow, secret, publish, network) = (Vec::new(), Vec::new(), Vec::new(), "none".into());
        let offline = Conditions { allow, secret, publish, network, ..online.clone() };
        let (_, image) = subject.obtain(context, &online.network)?;
        let run = |start: EngineImage, conditions: Conditions, script: String, files: &[String]| {
            let secrets = secrets::read(&conditions.secret)?;
            let (command, workspace) =
                (vec!["sh".into(), "-c".into(), script], Some(Workspace::of_files(root.0.clone(), files)));
            RunSpec { start, command, conditions, secrets, workspace, streams: Streams::Logged }.run(context)
        };

        terminal::progress("Installing", "what the project declares");
        let listings: String = declared.listings.iter().map(|listing| format!("{listing}; ")).collect();
        let listing = format!("{{ {listings}true; }} 2> /dev/null | wc -l | sed 's/^ */installed: /'");
        let (ended, installer) =
            run(image, online, clean_room::script(&[install, vec![listing]].concat()), &files)?;
        let installed =
            ended.log.lines().rev().find_map(|line| line.rsplit_once("installed: ")?.1.parse().ok());
        if let Some(words) = output::stale_lock(&ended.log).filter(|_| ended.exit_code != 0) {
            let problem =
                problem!(StaleLock, "the lock is not of what the project declares").because(words.trim());
            return Ok(Verified::of(
                declared,
                vec![problem.hint("install once with the project's own tool, and commit the lock")],
            ));
        }
        let (0, Some(installed)) = (ended.exit_code, installed) else {
            let problem = failed(Code::BuildFailed, "the install", &ended);
            let lacks_pip =
                ended.log.contains("No module named pip") || ended.log.contains("python3: not found");
            return Err(if lacks_pip {
                problem.hint("`sandcast add CLASS apt python3-pip` gives the image what this takes")
            } else {
                problem
            }
            .outside());
        };
        let (ready, _remove) = installer.commit()?;

        terminal::progress("Testing", "with no network");
        let (tested, _) = run(ready, offline, clean_room::with_environment(&tests), &[])?;
        let (mut findings, mut undeclared) = (Vec::new(), Vec::new());
        if tested.exit_code != 0 {
            let missing = output::missing_modules(&tested.log).into_iter().map(str::to_owned);
            undeclared.extend(missing.filter(|_| declared.unread.is_empty()));
            let unread = declared.unread.iter().map(|name| {
                problem!(UnknownPin, "{name} declares dependencies in a way that sandcast does not read")
            });
            context.note_all(unread.map(|note| note.hint("say how to install them with `--install`")));
            findings.extend(undeclared.iter().map(|name| {
                problem!(
                    UndeclaredImport,
                    "`{name}` is imported, but nothing that the project declares has it"
                )
                .hint("declare it, or commit the file")
            }));
            findings.push(failed(Code::CheckFailed, "the tests", &tested));
        }
        if tested.exit_code != 1 && output::found_no_test(&tested.log) {
            findings.push(problem!(CheckFailed, "no test was found").hint(
                "declare the test framework, such as pytest in requirements-dev.txt, or give `--test`",
            ));
        }
        Ok(Verified { installed, undeclared, ..Verified::of(declared, findings) })
    }

    fn image_name(&self, context: &Context) -> Result<String> {
        if let Some(name) = &self.image {
            return Ok(name.clone());
        }
        let project = Project::find_optional(&context.cwd.0)?;
        match project.iter().flat_map(Project::class_names).collect::<Vec<_>>()[..] {
            [only] => Ok(only.to_owned()),
            _ => Err(usage("there is no one image to test in", "name it with `--image`")),
        }
    }
}

fn failed(code: Code, what: &str, ended: &Ended) -> Diagnostic {
    Output { succeeded: false, stdout: String::new(), stderr: ended.log.clone() }
        .failure(code, what)
        .hint("the output is above")
}
