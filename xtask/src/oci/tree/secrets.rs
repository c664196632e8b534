//! What a snapshot must not hold.

use std::io::{self, Read, Seek, SeekFrom};

use memchr::memmem::Finder;

use super::Tree;

/// Wherever these stand, they are credentials or a shell's memory of them.
const LEFT_OUT: [&str; 20] = [
    ".aws/credentials",
    ".bash_history",
    ".ash_history",
    ".sh_history",
    ".zsh_history",
    ".python_history",
    ".node_repl_history",
    "fish_history",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".config/gcloud/application_default_credentials.json",
    ".config/gcloud/credentials.db",
    ".config/gh/hosts.yml",
    ".config/git/credentials",
    ".docker/config.json",
    ".git-credentials",
    ".kube/config",
    ".netrc",
    ".pypirc",
    ".cargo/credentials.toml",
];
const CHUNK_BYTES: u64 = 1 << 20;

impl Tree {
    /// Puts credential files and histories back as `base` has them, and gives their paths.
    pub fn leave_out_credentials(&mut self, base: &Tree) -> Vec<String> {
        let is_credential = |path: &str| {
            // A project's own `.npmrc` is work, and is searched like any other file.
            let is_in_home =
                !path.starts_with("/workspace/") && (path.ends_with("/.npmrc") || path.contains("/.ssh/id_"));
            is_in_home
                || LEFT_OUT
                    .iter()
                    .any(|name| path.strip_suffix(name).is_some_and(|folder| folder.ends_with('/')))
        };
        let doomed = self.0.iter().filter(|(path, node)| {
            !node.facts.kind.is_dir() && base.0.get(*path) != Some(node) && is_credential(&shown(path))
        });
        let doomed: Vec<Vec<u8>> = doomed.map(|(path, _)| path.clone()).collect();
        for path in &doomed {
            self.0.remove(path);
            self.0.extend(base.0.get(path).map(|node| (path.clone(), node.clone())));
        }
        self.count_links();
        doomed.iter().map(|path| shown(path)).collect()
    }

    /// The paths, new since `base`, that have `secret` in their content, name, target or attributes.
    pub fn holders_of(
        &self,
        secret: &[u8],
        base: &Tree,
        spool: &mut (impl Read + Seek),
    ) -> io::Result<Vec<String>> {
        let (finder, mut holders) = (Finder::new(secret), Vec::new());
        for (path, node) in self.0.iter().filter(|(path, node)| base.0.get(*path) != Some(node)) {
            let mut is_held = [path, &node.facts.link]
                .into_iter()
                .chain(node.facts.attributes.values())
                .any(|bytes| finder.find(bytes).is_some());
            spool.seek(SeekFrom::Start(node.offset))?;
            let (mut content, mut window) = (spool.take(node.facts.size), Vec::new());
            while !is_held && (&mut content).take(CHUNK_BYTES).read_to_end(&mut window)? > 0 {
                is_held = finder.find(&window).is_some();
                window.drain(..window.len().saturating_sub(secret.len()));
            }
            holders.extend(is_held.then(|| shown(path).replace(&*String::from_utf8_lossy(secret), "***")));
        }
        Ok(holders)
    }
}

fn shown(path: &[u8]) -> String {
    format!("/{}", String::from_utf8_lossy(path))
}
