//! Reading Dockerfiles and the shell inside them, with every word traced to its place in the file.
//!
//! The parsers are our own because the published ones lose that place: across continuations,
//! inside `sh -c "…"`, and in any heredoc but the first.

pub mod arguments;
pub mod calls;
pub mod fetch;
pub mod install;
mod instructions;
pub mod scope;
pub mod shell;
mod text;
mod variables;
mod word;

pub use instructions::{Comment, Dockerfile, Instruction, parse};
pub use text::Text;
pub use variables::{Value, Variables};
pub use word::Word;
