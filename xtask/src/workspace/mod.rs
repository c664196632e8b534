//! A folder goes into a sandbox, and a patch or commits come out.
//!
//! Nothing in a workspace runs on this machine, and nothing that comes out of a sandbox becomes a file here, except for
//! its lists of what to ignore.

mod baseline;
mod branch;
mod changes;
mod clean;
mod commit;
mod files;
mod folder;
mod git_folder;
mod ignore;
mod mounts;
pub mod sync;
pub mod transfer;
mod upload;

pub use baseline::Baseline;
pub use branch::Branch;
pub use changes::{Change, Changes};
pub use folder::{Copy, Origin, Selection, find};
pub use mounts::mounts;
pub use upload::upload;

/// Whether no part of a path leads out of the workspace, or is `.git` on any file system.
fn is_safe(path: &str) -> bool {
    let is_invisible = |c: char| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    path.split(['/', '\\']).all(|part| {
        let seen = part.split(':').next().unwrap_or(part).replace(is_invisible, "").to_lowercase();
        part != ".." && !matches!(seen.trim_end_matches(['.', ' ']), ".git" | "git~1")
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_path_leaves_the_workspace_or_enters_git() {
        for path in [
            "../a",
            "a/../../b",
            ".git/config",
            "a/.GIT/hooks/x",
            ".git",
            "GIT~1/x",
            ".git. /x",
            ".g\u{200c}it/x",
            "a\\.git\\x",
            ".git::$INDEX/x",
        ] {
            assert!(!super::is_safe(path), "{path}");
        }
        assert!([".gitignore", "a..b/.github/c", "git/a:b"].into_iter().all(super::is_safe));
    }
}
