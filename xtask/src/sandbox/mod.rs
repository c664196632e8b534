//! What a sandbox is, as plain data: its spec, its network policy, its states, its events and its record.

pub mod conditions;
pub mod environment;
pub mod event;
pub mod mask;
pub mod named;
pub mod policy;
pub mod record;
pub mod secret;
pub mod served;
pub mod snapshot;
pub mod spec;
pub mod state;
pub mod template;
pub mod terminal_mask;

pub use conditions::Conditions;
pub use event::Event;
pub use named::Named;
pub use record::Record;
pub use secret::Secret;
pub use spec::Spec;
pub use state::{Sandbox, State};

/// Where a sandbox has its workspace.
pub const WORKSPACE: &str = "/workspace";

/// The caller's environment variables.
pub type Variables = std::collections::BTreeMap<String, String>;
