//! `verify`: a project installed in one container, and tested in another that has no network.

use std::path::PathBuf;

use sandcast_core::host::{Output, Root, git, terminal};
use sandcast_core::project::Project;
use sandcast_core::support::{Code, Diagnostic, Failure, Result, problem, usage};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::Context;
use serde::Serialize;

use super::Source as ImageSource;
use super::clean_room::{self, Declared, output};
use super::job::{Files, Job, Workspace};
use super::transcript::{Ended, Transcript};
use crate::sandbox::conditions::NO_NETWORK;
use crate::sandbox::{Conditions, Spec, Variables, secret};
use crate::service::{Service, snapshot};
use crate::workspace::{self, Copy};

/// What `sandcast verify` was asked to do.
pub struct Request {
    pub project: PathBuf,
    /// By default, the project's only class.
    pub image: Option<String>,
    pub base: Option<String>,
    /// A line of shell in place of the install that the project's files call for.
    pub install: Option<String>,
    /// A line of shell in place of the usual test command.
    pub test: Option<String>,
    pub conditions: Conditions,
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
    /// Installs and tests a project in a fresh sandbox.
    pub fn verify(&self, context: &Context, variables: &Variables) -> Result<Verified> {
        let root = Root(workspace::find(context, &self.project)?);
        let files = git::unignored_files(&root.0)?;
        let absent =
            files.iter().filter(|path| root.join(path).symlink_metadata().is_ok_and(|about| about.is_dir()));
        context.note_all(absent.map(|path| {
            problem!(NotRestored: "file", "the submodule {path} is not checked out")
                .hint("run `git submodule update --init --recursive`")
        }));
        let read = |name: &str| clean_room::read(&root, name);
        let mut declared = clean_room::declared(&clean_room::Files { paths: &files, read: &read })?;
        if self.install.is_some() {
            declared.locks.clear();
        } else if !declared.unlocked.is_empty() {
            let findings = declared.unlocked.clone();
            return Ok(Verified::of(declared, findings));
        }
        let or =
            |given: &Option<String>, own: &[String]| given.clone().map_or(own.to_vec(), |given| vec![given]);
        let install = or(&self.install, &declared.install);
        let tests = or(&self.test, &declared.tests);
        if tests.is_empty() {
            let hint = "give `--install` and `--test`";
            return Err(usage("this is no project of Python, Node, Cargo, Go or Maven", hint));
        }
        let source =
            ImageSource { base: self.base.clone(), ..ImageSource::named(&self.image_name(context)?) };
        let (online, offline) = self.specs(context, &source, variables)?;
        let service = Service::open(context)?;
        let shelf = service.shelf(context);
        let (_, image) = source.obtain(&shelf, &online)?;
        let job = |start: EngineImage, spec: Spec, script: String, copied: &[String], files: Files| {
            let secrets = secret::read(&spec.conditions().secret, variables)?;
            let command = vec!["sh".into(), "-c".into(), script];
            let workspace = Some(Workspace::Copied(Copy::of_files(root.0.clone(), copied)));
            Ok::<_, Failure>(Job { start, spec, secrets, command, workspace, record: None, files })
        };

        terminal::progress("Installing", "what the project declares");
        let listings: String = declared.listings.iter().map(|listing| format!("{listing}; ")).collect();
        let listing = format!("{{ {listings}true; }} 2> /dev/null | wc -l | sed 's/^ */installed: /'");
        let script = clean_room::script(&[install, vec![listing]].concat());
        let installing = job(image, online, script, &files, Files::Captured)?;
        let mut installer = installing.start(context, &service)?.live;
        let ended = Transcript::of(&mut installer, &installing.command)?;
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
        // This snapshot is not screened: the tests may need all of it, and it is gone when they end.
        let (name, _remove) = context.engine.temporary_name();
        let layer = snapshot::capture(context, &installer.guest)?;
        let ready = shelf.stack_in_engine(&installing.start, &layer, true, Some(&name))?;
        installer.finish()?;

        terminal::progress("Testing", "with no network");
        let testing = job(ready, offline, clean_room::with_environment(&tests), &[], Files::Discarded)?;
        let mut tester = testing.start(context, &service)?.live;
        let tested = Transcript::of(&mut tester, &testing.command)?;
        tester.finish()?;
        let mut findings = Vec::new();
        let mut undeclared = Vec::new();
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

    /// The specs of the install and of the tests.
    fn specs(&self, context: &Context, source: &ImageSource, variables: &Variables) -> Result<(Spec, Spec)> {
        let mut online = source.conditions(context, &self.conditions)?;
        online.services.clear();
        if self.conditions.network.is_empty() && !online.has_allowed() {
            online.deny.clear();
            online.network = "bridge".into();
        }
        let offline = Conditions {
            allow: Vec::new(),
            deny: Vec::new(),
            secret: Vec::new(),
            publish: Vec::new(),
            network: NO_NETWORK.into(),
            ..online.clone()
        };
        Ok((Spec::new(online, variables)?, Spec::new(offline, variables)?))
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
