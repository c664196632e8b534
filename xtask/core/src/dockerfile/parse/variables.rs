//! What `ARG`, `ENV` and the shell have set, and a bound on how much text that can turn into.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

/// For a whole file. A variable can hold a command that runs it twice, and so on without end.
pub const MAX_EXPANDED_BYTES: usize = 2_000_000;

/// What is known of a variable's value before the build.
#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Known(String),
    /// Holds `${NAME}` or `$(…)` where a part cannot be told.
    Partial(String),
    /// A loop's variable: each of these in turn.
    Each(String),
    /// An `ARG` with no default.
    Unset,
    Unknown,
}

#[derive(Debug, Clone, Default)]
pub struct Variables {
    pub values: HashMap<String, Value>,
    /// Shared by all the stages of a file.
    expanded: Rc<Cell<usize>>,
}

impl Value {
    /// The length of the known text.
    pub fn bytes(&self) -> usize {
        if let Self::Known(text) | Self::Partial(text) | Self::Each(text) = self { text.len() } else { 0 }
    }
}

impl Variables {
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.values.get(name)
    }

    /// Other values, under the same bound.
    pub fn with(&self, values: HashMap<String, Value>) -> Self {
        Self { values, expanded: self.expanded.clone() }
    }

    /// Counts text that is read a second time, and says whether the bound still holds.
    pub fn afford(&self, bytes: usize) -> bool {
        self.expanded.set(self.expanded.get().saturating_add(bytes));
        self.expanded.get() <= MAX_EXPANDED_BYTES
    }
}
