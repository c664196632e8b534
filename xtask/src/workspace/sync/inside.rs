//! The sandbox's own checkout, through the git that its image has. All that this says is untrusted.

use std::io::{self, Read, Write};
use std::time::Duration;

use sandcast_core::support::{Failure, Result, problem};

use crate::backend::{Finished, Frozen, Guest};
use crate::sandbox::WORKSPACE;
use crate::sandbox::named::Link;

const TIME_LIMIT: Duration = Duration::from_secs(600);
const NOT_FOUND: u8 = 127;
/// While one of these is in the git folder, the files are not anybody's work yet.
const UNFINISHED: [(&str, &str); 4] = [
    ("MERGE_HEAD", "a merge"),
    ("CHERRY_PICK_HEAD", "a cherry-pick"),
    ("rebase-merge/head-name", "a rebase"),
    ("rebase-apply/next", "a rebase"),
];
const BUSY_TRIES: usize = 30;
const BUSY_PAUSE: Duration = Duration::from_millis(100);

pub struct Inside<'a> {
    pub guest: &'a Guest,
    /// A subfolder of a repository is copied without a git folder.
    is_checkout: bool,
}

impl<'a> Inside<'a> {
    pub fn new(guest: &'a Guest, link: &Link) -> Self {
        Self { guest, is_checkout: link.prefix.is_empty() }
    }

    /// Stops the sandbox's processes at a moment when none of them is changing the checkout with git.
    pub fn freeze_when_idle(&self, sandbox: &str) -> Result<Frozen> {
        for _ in 0..BUSY_TRIES {
            let frozen = self.guest.freeze()?;
            if self.has("index.lock")? {
                drop(frozen);
                std::thread::sleep(BUSY_PAUSE);
                continue;
            }
            for (file, what) in UNFINISHED {
                if self.has(file)? {
                    let problem = problem!(NotSynced, "git in the sandbox is in the middle of {what}");
                    return Err(problem
                        .hint(format!("finish or abort it: `sandcast sandbox attach {sandbox}`"))
                        .refused());
                }
            }
            return Ok(frozen);
        }
        let hint =
            format!("try again; if no git runs there: `sandcast exec {sandbox} -- rm .git/index.lock`");
        Err(problem!(NotSynced, "git in the sandbox has locked its index").hint(hint).refused())
    }

    /// The commit that is checked out. `None` where there is no git, so that nothing can have been committed.
    pub fn head(&self) -> Result<Option<String>> {
        if !self.has("HEAD")? {
            return Ok(None);
        }
        let mut answer = [0; 65];
        let mut room = &mut answer[..];
        let finished = self.try_git(&["rev-parse", "--verify", "HEAD^{commit}"], io::empty(), &mut room)?;
        let head = String::from_utf8_lossy(&answer).trim_end_matches(['\0', '\n']).to_owned();
        let is_id = [40, 64].contains(&head.len()) && head.bytes().all(|byte| byte.is_ascii_hexdigit());
        match finished.exit.code {
            0 if is_id => Ok(Some(head)),
            NOT_FOUND => Ok(None),
            _ => Err(failed("rev-parse", &finished)),
        }
    }

    /// Has the checked-out commit go by this branch.
    pub fn name_branch(&self, branch: &str) -> Result<()> {
        if let Some(head) = self.head()? {
            let reference = format!("refs/heads/{branch}");
            self.git(&["update-ref", &reference, &head], io::empty(), &mut io::sink())?;
            self.git(&["symbolic-ref", "HEAD", &reference], io::empty(), &mut io::sink())?;
        }
        Ok(())
    }

    pub fn has_commit(&self, commit: &str) -> Result<bool> {
        Ok(self.try_git(&["cat-file", "-e", commit], io::empty(), &mut io::sink())?.exit.code == 0)
    }

    pub fn git(&self, arguments: &[&str], input: impl Read + Send, output: &mut dyn Write) -> Result<()> {
        let finished = self.try_git(arguments, input, output)?;
        if finished.exit.code != 0 {
            return Err(failed(arguments[0], &finished));
        }
        Ok(())
    }

    fn try_git(
        &self,
        arguments: &[&str],
        input: impl Read + Send,
        output: &mut dyn Write,
    ) -> Result<Finished> {
        // A hook or a monitor could wait for a process that stands still.
        let git = ["git", "-C", WORKSPACE, "-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor="];
        self.guest.run(&[&git, arguments].concat(), TIME_LIMIT, input, output)
    }

    fn has(&self, file: &str) -> Result<bool> {
        Ok(self.is_checkout && self.guest.read_file(&format!("{WORKSPACE}/.git/{file}"))?.is_some())
    }
}

fn failed(command: &str, finished: &Finished) -> Failure {
    let problem =
        problem!(NotSynced, "`git {command}` failed in the sandbox").because(finished.errors.as_str());
    problem.hint("make `git status` work there; `sandcast changes` gives the files as a patch").refused()
}
