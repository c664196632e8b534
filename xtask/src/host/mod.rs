//! The machine that sandcast runs on: its files, processes, threads and terminal.

pub mod files;
pub mod git;
pub mod home;
pub mod parallel;
pub mod process;
pub mod terminal;
pub mod undo;
