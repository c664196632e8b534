//! Whoever is at the other end of a command's streams.

use std::any::Any;
use std::io;

use sandcast_core::support::Result;
use sandcast_guest::protocol::{Output, Size};

use crate::backend::{Control, Input};

/// Where a command's input comes from, and where its output goes.
pub trait Console {
    /// The size of the terminal that the command is to get, if it is to get one.
    fn terminal(&self) -> Option<Size> {
        None
    }

    /// Takes the input and the signals of a command that has just started, until the guard is dropped.
    /// By default the command gets no input.
    fn attach(&self, _input: Input, _control: Control) -> Result<Box<dyn Any>> {
        Ok(Box::new(()))
    }

    /// Shows what a command has printed before this console joined it.
    fn redraw(&self, scrollback: &Output) -> io::Result<()> {
        self.show(scrollback)
    }

    /// Shows output. A failure means that nobody reads it any more, and ends the command.
    fn show(&self, output: &Output) -> io::Result<()>;
}
