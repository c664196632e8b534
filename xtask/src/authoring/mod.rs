//! Writing manifests for the user: `new`, `add`, `remove`, `import`, `outdated` and `audit --fix`.

pub mod add;
pub mod adopt;
pub mod archive;
pub mod build_context;
mod declared;
pub mod edit;
pub mod fix;
pub mod import;
pub mod new;
pub mod outdated;
pub mod python;
pub mod resolve;

pub use edit::Editable;
