use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::json;

use super::outcome::Outcome;
use crate::engine::Engine;
use crate::host::folder::Folder;
use crate::host::{git, terminal};
use crate::project::context::Context;
use crate::run::record::Conditions;
use crate::run::{self, Subject, clean_room};
use crate::support::diagnostic::{Code, Diagnostic, Result};

/// Test a project in a clean room: only its own files, only what it declares, and no network
#[derive(clap::Args)]
#[command(after_help = "Example: sandcast verify ./app --image workstation")]
pub struct Verify {
    /// The project to test
    #[arg(value_name = "DIR")]
    project: PathBuf,
    /// The image to test in. By default, the project's only class
    #[arg(long, value_name = "CLASS|IMAGE")]
    image: Option<String>,
    /// Build the class on this base
    #[arg(long, value_name = "IMAGE|bootstrap")]
    base: Option<String>,
    /// Instead of installing from requirements.txt, pyproject.toml or package.json
    #[arg(long, value_name = "SHELL")]
    install: Option<String>,
    /// Instead of pytest, unittest or npm test
    #[arg(long, value_name = "SHELL")]
    test: Option<String>,
    /// The network of the install. The tests never have one
    #[arg(long, default_value = "bridge")]
    network: String,
}

impl Verify {
    pub fn run(&self, context: &Context) -> Result<Outcome> {
        let folder = Folder(run::workspace_folder(context, Some(&self.project))?.unwrap_or_default());
        let files = git::unignored_files(&folder.0)?;
        let read = |name: &str| files.contains(&PathBuf::from(name)).then(|| folder.read(name)).transpose();
        let declared = clean_room::declared(
            read,
            files.iter().any(|file| file.extension().is_some_and(|ending| ending == "py")),
        )?;
        let or =
            |given: &Option<String>, own: &[String]| given.clone().map_or(own.to_vec(), |given| vec![given]);
        let (install, tests) = (or(&self.install, &declared.install), or(&self.test, &declared.tests));
        if tests.is_empty() {
            return Err(Diagnostic::new(Code::Usage, "this is neither a Python nor a Node project")
                .hint("give `--install` and `--test`")
                .invalid());
        }
        let (_, image) =
            Subject::new(self.image_name(context)?, self.base.clone()).obtain(context, &self.network)?;
        let engine = Engine::new();
        let create = |image: &str, network: &str, script: &str| {
            let flags = Conditions { network: network.to_owned(), ..Conditions::default() }.flags();
            let fixed = ["--init", "--workdir=/workspace", "--entrypoint=sh", image, "-c", script];
            engine.create(&flags.iter().map(String::as_str).chain(fixed).collect::<Vec<_>>())
        };

        terminal::progress("Installing", "what the project declares");
        let listing = format!(
            "{{ {}; true; }} 2> /dev/null | wc -l | sed 's/^/installed: /'",
            [&declared.listings[..], &["true".into()]].concat().join("; ")
        );
        let installer = create(
            image.id.as_str(),
            &self.network,
            &clean_room::script(&[install, vec![listing]].concat()),
        )?;
        let with_folders: BTreeSet<PathBuf> = files
            .iter()
            .flat_map(|file| file.ancestors())
            .filter(|path| !path.as_os_str().is_empty())
            .map(PathBuf::from)
            .collect();
        installer.bring(&folder.0, &Vec::from_iter(with_folders), &image.config.config.user)?;
        let installed = installer.attached().show()?;
        if !installed.succeeded {
            return Err(installed
                .failure(Code::BuildFailed, "the install")
                .hint("its output is above")
                .outside());
        }
        let count: usize =
            installed.last_words().trim_start_matches("installed:").trim().parse().unwrap_or(0);
        let (ready, _remove) = installer.commit(&[])?;

        terminal::progress("Testing", "with no network");
        let tested =
            create(ready.id.as_str(), "none", &clean_room::with_environment(&tests))?.attached().show()?;
        let missing = if tested.succeeded { Vec::new() } else { clean_room::missing_modules(&tested.stderr) };
        let mut findings = declared.floating;
        findings.extend(missing.iter().map(|name| {
            Diagnostic::new(
                Code::UndeclaredImport,
                format!("`{name}` is imported, but nothing that the project declares has it"),
            )
            .hint("declare it, or commit the file")
        }));
        findings.extend(
            (!tested.succeeded)
                .then(|| tested.failure(Code::CheckFailed, "the tests").hint("their output is above")),
        );
        findings.extend(tested.stderr.contains("Ran 0 tests").then(|| {
            Diagnostic::new(Code::CheckFailed, "no test was found").hint("declare pytest, or give `--test`")
        }));
        let passed = tested.succeeded && !tested.stderr.contains("Ran 0 tests");
        let text = format!(
            "{} declared, {count} installed; the tests {}\n",
            declared.names.len(),
            if passed { "passed" } else { "failed" }
        );
        let data = json!({ "declared": declared.names.len(), "installed": count, "passed": passed, "undeclared": missing });
        Ok(Outcome::new(&data, text).with_findings(findings))
    }

    fn image_name(&self, context: &Context) -> Result<String> {
        let only_class = || {
            context
                .project()
                .ok()
                .filter(|project| project.class_names().count() == 1)?
                .class_names()
                .next()
                .map(str::to_owned)
        };
        self.image.clone().or_else(only_class).ok_or_else(|| {
            Diagnostic::new(Code::Usage, "there is no one image to test in")
                .hint("name it with `--image`")
                .invalid()
        })
    }
}
