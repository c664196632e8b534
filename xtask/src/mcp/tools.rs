//! What each tool does. A hint here is for a model, so it names tools, and what only the user can do.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use sandcast_core::host::{git, terminal};
use sandcast_core::oci::sha256_hex;
use sandcast_core::project::settings::run::RunSettings;
use sandcast_core::support::{Exit, Result, Verdict, json, problem, usage};
use sandcast_guest::protocol::{Output, Spawn};
use sandcast_images::image::Context;
use serde_json::{Value, json};

use super::Settings;
use super::clip::Clip;
use crate::backend::Guest;
use crate::run::observe;
use crate::run::sandbox::{Request, Sandboxes, new_name};
use crate::sandbox::mask::masked;
use crate::sandbox::record::exit_code;
use crate::sandbox::{Event, Named, Spec, secret};
use crate::service::named::{self, Removal, Turn};
use crate::service::{Console, secrets_of};
use crate::workspace::{self, Selection, sync};

const MAX_SANDBOXES: usize = 20;
const USUAL_SECONDS: u64 = 120;
const FILE_PATIENCE: Duration = Duration::from_secs(60);
const TTL: Duration = Duration::from_secs(7 * 86_400);
const SHELL: &str = r#"if command -v bash > /dev/null; then exec bash -c "$0"; fi; exec sh -c "$0""#;
/// Sets `$file` to the path in `$1`, with the user's home in place of `~`.
const FIND_FILE: &str = r#"case $1 in '~/'*) file=$HOME${1#?} ;; *) file=$1 ;; esac"#;
const READ: &str = r#"test -f "$file" || { echo 'there is no plain file' >&2; exit 1; }; cat < "$file""#;
const WRITE: &str = r#"mkdir -p -- "$(dirname -- "$file")" && cat > "$file""#;

pub struct Toolbox {
    context: Context,
    settings: Settings,
    of_class: RunSettings,
    /// Stands for the settings, so that a later server with the same ones finds this one's sandboxes.
    group: String,
    /// The names of the sandboxes that this server has made.
    made: Mutex<Vec<String>>,
}

/// A console that keeps both streams.
#[derive(Default)]
struct Captured {
    stdout: RefCell<Clip>,
    stderr: RefCell<Clip>,
}

impl Toolbox {
    /// Checks the settings, so that a mistake in them is told to the user and not to the model.
    pub fn new(context: Context, mut settings: Settings) -> Result<Self> {
        let of_class = settings.source.settings(&context)?;
        let conditions = settings.conditions.over_settings(&of_class);
        Spec::new(conditions.clone(), &settings.variables)?;
        secret::read(&conditions.secret, &settings.variables)?;
        settings.workspace = settings.workspace.map(|given| workspace::find(&context, &given)).transpose()?;
        let folder = settings.workspace.as_ref().map(|folder| folder.to_string_lossy());
        let group = sha256_hex(json::compact(&(&settings.source.name, folder, conditions, &settings.owner)));
        Ok(Self { context, settings, of_class, group, made: Mutex::default() })
    }

    /// Runs a tool, and adds to its result the notes that it has left.
    pub fn with_sandboxes(&self, tool: impl FnOnce(&Self, &Sandboxes) -> Result<Value>) -> Result<Value> {
        let context = self.context.for_another_thread();
        let sandboxes =
            Sandboxes::open(&context, self.settings.variables.clone(), self.settings.owner.clone())?;
        // These are of other people's sandboxes, so they are not for the model.
        terminal::verdict(&Verdict { findings: Vec::new(), notes: context.take_notes() });
        let mut result = tool(self, &sandboxes)?;
        let notes = context.take_notes();
        if !notes.is_empty() {
            result["notes"] = Exit::Refused.unless_empty(notes).err().map(|notes| notes.with_hints()).into();
        }
        Ok(result)
    }

    pub fn create(&self, sandboxes: &Sandboxes) -> Result<Value> {
        self.refuse_if_full(sandboxes)?;
        let name = new_name("mcp");
        let mut branch = None;
        if let Some(folder) = &self.settings.workspace
            && git::commit(folder, "HEAD")?.is_some()
        {
            branch = Some(sync::free_branch(&name, folder)?);
        }
        let (turn, _) = sandboxes.create(&Request {
            source: self.settings.source.clone(),
            settings: self.of_class.clone(),
            conditions: self.settings.conditions.clone(),
            name,
            ttl: TTL,
            workspace: self.settings.workspace.clone().map(|folder| (folder, Selection::Unignored)),
            branch,
            agent: None,
            group: Some(self.group.clone()),
        })?;
        self.welcome(sandboxes, &turn.named()?)
    }

    pub fn exec(
        &self,
        sandboxes: &Sandboxes,
        name: &str,
        command: &str,
        seconds: Option<u32>,
    ) -> Result<Value> {
        let Sandboxes { service, variables, .. } = sandboxes;
        let guest = self.guest(sandboxes, name)?;
        let named = service.store.named(name)?;
        let wanted = match seconds {
            None | Some(0) => Duration::from_secs(USUAL_SECONDS),
            Some(seconds) => Duration::from_secs(seconds.into()),
        };
        let timeout = named.spec(variables)?.timeout.map_or(wanted, |most| most.min(wanted));
        let spawn = Spawn {
            command: ["sh", "-c", SHELL, command].map(str::to_owned).into(),
            timeout: Some(timeout),
            ..Spawn::default()
        };
        let before = service.store.get(name)?;
        let output = Captured::default();
        let exit = service.exec(&before, &guest, spawn, variables, &output)?;
        if exit.timed_out {
            let note = problem!(Limit, "the command was ended after {} seconds", timeout.as_secs());
            sandboxes.context.note(
                note.hint("give a longer `timeout`, or start it with `&` and send its output to a file"),
            );
        }
        let after = service.store.get(name)?;
        if exit.code != 0 && after.connections != before.connections {
            let refusals = named::refusals(&named, &after);
            sandboxes.context.note_all(refusals.map(|note| {
                note.clone().hint(format!("only the user can {}", note.hint.unwrap_or_default()))
            }));
        }
        let secrets = secrets_of(&before, &guest, variables)?;
        let text = |clip: RefCell<Clip>| {
            masked(&clip.into_inner().text("send the output to a file, and search that"), &secrets)
        };
        Ok(
            json!({ "exitCode": exit_code(exit), "stdout": text(output.stdout), "stderr": text(output.stderr) }),
        )
    }

    pub fn read_file(&self, sandboxes: &Sandboxes, name: &str, path: &str) -> Result<Value> {
        let content = self.on_file(sandboxes, name, "read", READ, path, "")?;
        Ok(json!({ "content": content }))
    }

    pub fn write_file(&self, sandboxes: &Sandboxes, name: &str, path: &str, content: &str) -> Result<Value> {
        self.on_file(sandboxes, name, "write", WRITE, path, content)?;
        Ok(json!({ "path": path, "bytes": content.len() }))
    }

    /// Runs a script on a path as the sandbox's user, and gives its output.
    fn on_file(
        &self,
        sandboxes: &Sandboxes,
        name: &str,
        action: &str,
        script: &str,
        path: &str,
        input: &str,
    ) -> Result<String> {
        let guest = self.guest(sandboxes, name)?;
        let store = &sandboxes.service.store;
        let secrets = secrets_of(&store.get(name)?, &guest, &sandboxes.variables)?;
        let mut output = Clip::default();
        let script = format!("{FIND_FILE}; {script}");
        let finished =
            guest.run(&["sh", "-c", &script, "sh", path], FILE_PATIENCE, input.as_bytes(), &mut output)?;
        if finished.exit.code != 0 {
            return Err(usage(
                format!("cannot {action} {path}: {}", finished.errors),
                "look at its folder with `exec` and `ls -l`",
            ));
        }
        store.add_event(name, Event::File { action: action.to_owned(), path: masked(path, &secrets) })?;
        Ok(masked(&output.text("read a part with `exec` and `sed -n`"), &secrets))
    }

    pub fn changes(&self, sandboxes: &Sandboxes, name: &str) -> Result<Value> {
        drop(self.turn(sandboxes, name)?);
        if self.settings.workspace.is_none() {
            return Err(usage(
                "these sandboxes have no workspace",
                "read the files that you need with `read_file`",
            ));
        }
        let (files, mut patch) = observe::changes(sandboxes, name)?;
        let mut clip = Clip::default();
        io::copy(&mut patch, &mut clip)?;
        Ok(json!({ "files": files, "patch": clip.text("read single files with `read_file`") }))
    }

    pub fn sync(&self, sandboxes: &Sandboxes, name: &str) -> Result<Value> {
        let synced = self.turn(sandboxes, name)?.sync()?;
        Exit::Refused.unless_empty(Vec::from_iter(synced.finding.clone()))?;
        Ok(json::value(&synced))
    }

    pub fn fork(&self, sandboxes: &Sandboxes, name: &str) -> Result<Value> {
        drop(self.turn(sandboxes, name)?);
        self.refuse_if_full(sandboxes)?;
        self.welcome(sandboxes, &sandboxes.fork(name, &new_name("mcp"), None)?)
    }

    pub fn list(&self, sandboxes: &Sandboxes) -> Result<Value> {
        let all: Result<Vec<_>> =
            self.own(sandboxes)?.iter().map(|named| sandboxes.service.overview(named)).collect();
        Ok(json!({ "sandboxes": all? }))
    }

    pub fn remove(&self, sandboxes: &Sandboxes, name: &str) -> Result<Value> {
        self.turn(sandboxes, name)?.remove(Removal::Refuse)?;
        Ok(json!({ "name": name }))
    }

    /// Frees the containers of the sandboxes that this server has made. Their work goes to their branches.
    pub fn pause_own(&self) -> Result<()> {
        let made = std::mem::take(&mut *self.made.lock().unwrap_or_else(PoisonError::into_inner));
        for name in made {
            self.with_sandboxes(|_, sandboxes| {
                if sandboxes.is_named(&name)? {
                    sandboxes.turn(&name)?.pause()?;
                }
                Ok(json!({}))
            })?;
        }
        Ok(())
    }

    fn welcome(&self, sandboxes: &Sandboxes, named: &Named) -> Result<Value> {
        self.made.lock().unwrap_or_else(PoisonError::into_inner).push(named.name.clone());
        Ok(json::value(&sandboxes.service.overview(named)?))
    }

    fn own(&self, sandboxes: &Sandboxes) -> Result<Vec<Named>> {
        let mut all = sandboxes.service.store.all_named()?;
        all.retain(|named| named.group.as_ref() == Some(&self.group));
        Ok(all)
    }

    fn turn<'a>(&self, sandboxes: &'a Sandboxes, name: &str) -> Result<Turn<'a>> {
        match sandboxes.service.store.find_named(name)? {
            Some(named) if named.group.as_ref() == Some(&self.group) => sandboxes.turn(name),
            _ => Err(problem!(NoSuchSandbox, "there is no sandbox {name:?}")
                .hint("call `list` for the names, or `create` for a new one")
                .invalid()),
        }
    }

    fn guest(&self, sandboxes: &Sandboxes, name: &str) -> Result<Guest> {
        self.turn(sandboxes, name)?.bring_back()
    }

    fn refuse_if_full(&self, sandboxes: &Sandboxes) -> Result<()> {
        if self.own(sandboxes)?.len() < MAX_SANDBOXES {
            return Ok(());
        }
        Err(problem!(Limit, "there are {MAX_SANDBOXES} sandboxes already")
            .hint("call `list`, and `remove` one")
            .refused())
    }
}

impl Console for Captured {
    fn show(&self, output: &Output) -> io::Result<()> {
        match output {
            Output::Stdout(bytes) => self.stdout.borrow_mut().write_all(bytes),
            Output::Stderr(bytes) => self.stderr.borrow_mut().write_all(bytes),
            Output::Exit(_) => Ok(()),
        }
    }
}
