//! `run --detach`: another process of this program supervises the run, and says when its command has started.

use std::any::Any;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};

use sandcast_core::host::{process, terminal};
use sandcast_core::support::{Result, Verdict, problem};
use sandcast_guest::protocol::Output;
use sandcast_images::image::Context;

use super::console::forward_signals;
use crate::backend::{Control, Input};
use crate::sandbox::Record;
use crate::service::{Console, log};
use crate::store::Store;

/// The hidden flag by which the supervisor knows that it is one, and its run's id.
pub const FLAG: &str = "detached-as";
/// The supervisor's last line to the call that started it.
const STARTED: &str = "\0started";

/// Starts the supervisor, and shows what it says until the command has started.
pub fn start(context: &Context, id: &str) -> Result<Record> {
    let mut arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let before_command = arguments.iter().position(|word| word == "--").unwrap_or_default();
    arguments.insert(before_command, format!("--{FLAG}={id}").into());
    let (said, saying) = io::pipe()?;
    process::spawn_self(arguments, saying.into())?;
    for line in BufReader::new(said).split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        if line == STARTED {
            return Store::open(&context.home)?.get(id);
        }
        terminal::diagnostic(&line);
    }
    Err(problem!(Engine, "the run did not start").hint("the reason is above").outside())
}

/// The supervisor's console. The command gets no input, and its output goes only to the log.
pub struct Detached<'a> {
    context: &'a Context,
    run: &'a str,
}

impl<'a> Detached<'a> {
    pub fn new(context: &'a Context, run: &'a str) -> Self {
        Self { context, run }
    }
}

impl Console for Detached<'_> {
    fn attach(&self, _input: Input, control: Control) -> Result<Box<dyn Any>> {
        let signals = forward_signals(control);
        terminal::verdict(&Verdict { findings: Vec::new(), notes: self.context.take_notes() });
        // Whoever started this may have gone already.
        let _ = io::stderr().write_all(format!("{STARTED}\n").as_bytes());
        let log = log::append_to(&log::folder_of(&self.context.home, self.run)?)?;
        rustix::stdio::dup2_stderr(log).map_err(io::Error::from)?;
        Ok(Box::new(signals))
    }

    fn show(&self, _: &Output) -> io::Result<()> {
        Ok(())
    }
}
