//! What the store needs of a database. Statements are in the SQL that both take, with SQLite's names for JSON.

use sandcast_core::support::Result;

use super::{Lock, Subject};

/// A statement's values. Each travels as text, and the database makes of it what its column needs.
pub type Values = [Option<String>];

pub const NONE: [&str; 0] = [];

pub trait Database: Send {
    fn is_shared(&self) -> bool;

    /// Runs a statement, and gives how many rows it changed.
    fn execute(&self, statement: &str, values: &Values) -> Result<usize>;

    /// Gives `visit` the one column of each row, as the rows come.
    fn each(&self, query: &str, values: &Values, visit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()>;

    /// Waits until no other transaction is open, and begins one.
    fn begin(&self) -> Result<()>;

    fn commit(&self) -> Result<()>;

    fn roll_back(&self);

    fn is_in_transaction(&self) -> bool;

    /// Has every later commit outlast a power cut.
    fn make_durable(&self) -> Result<()>;

    /// Takes a lock. Gives `None` if it is held, also by this very connection.
    fn try_lock(&self, subject: Subject, name: &str) -> Result<Option<Lock>>;

    fn is_locked(&self, subject: Subject, name: &str) -> Result<bool>;

    /// Removes what the locks of killed calls have left. Only inside a transaction.
    fn sweep_locks(&self) -> Result<()>;
}

pub trait Param {
    fn text(&self) -> Option<String>;
}

/// Values of different types, as one list.
macro_rules! params {
    ($($value:expr),* $(,)?) => { [$($crate::store::Param::text(&$value)),*] };
}
pub(super) use params;

macro_rules! as_written {
    ($($kind:ty),*) => {$(
        impl Param for $kind {
            fn text(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )*};
}
as_written!(str, String, u8, i64);

impl Param for bool {
    fn text(&self) -> Option<String> {
        u8::from(*self).text()
    }
}

impl<T: Param> Param for Option<T> {
    fn text(&self) -> Option<String> {
        self.as_ref()?.text()
    }
}

impl<T: Param + ?Sized> Param for &T {
    fn text(&self) -> Option<String> {
        (**self).text()
    }
}
