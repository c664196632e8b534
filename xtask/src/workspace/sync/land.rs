//! Deciding what becomes of the branch, and moving it. Work that cannot go there goes to `refs/sandcast/NAME`.

use sandcast_core::host::{files, git};
use sandcast_core::support::{Diagnostic, Result, printable, problem, quote};
use serde::Serialize;

use super::Sync;
use super::history::Merge;
use crate::workspace::branch;

const SHOWN_COMMITS: &str = "--max-count=20";
const SHOWN_PATHS: usize = 10;

/// Where a sync leaves the sandbox and its branch.
pub struct Plan {
    /// The commit that the sandbox is to have. It has the branch's commits too, unless there is an obstacle.
    pub(super) next: String,
    /// Where the branch stands now.
    tip: Option<String>,
    obstacle: Option<Obstacle>,
}

enum Obstacle {
    Deleted,
    Rewritten,
    Conflict(Vec<String>),
}

/// What a sync reports.
#[derive(Serialize)]
pub struct Synced {
    pub branch: String,
    /// The commit that has the sandbox's work.
    pub commit: String,
    /// The reference that leads to it: the branch, or else the sandbox's own.
    pub reference: String,
    /// The latest commits since the sandbox began, each as its id and subject, the newest first.
    pub commits: Vec<String>,
    /// Why the work could not go to the branch.
    #[serde(skip)]
    pub finding: Option<Diagnostic>,
    /// Whether the work is safe without the sandbox. It also is if the branch was merged and then deleted.
    #[serde(skip)]
    pub is_safe: bool,
}

impl Sync<'_> {
    pub(super) fn plan(&self, work: &str) -> Result<Plan> {
        let history = &self.history;
        let tip = git::commit(&self.link.top, &self.branch_reference())?;
        let plan = |next: &str, obstacle| Ok(Plan { next: next.to_owned(), tip: tip.clone(), obstacle });
        let Some(now) = &tip else {
            return plan(work, if self.link.tip.is_some() { Some(Obstacle::Deleted) } else { None });
        };
        let before = self.link.tip.as_ref().unwrap_or(&self.link.base);
        if !history.contains(now, before)? && !history.contains(now, &self.link.work)? {
            return plan(work, Some(Obstacle::Rewritten));
        } else if history.contains(work, now)? {
            return plan(work, None);
        } else if history.contains(now, work)? {
            return plan(now, None);
        }
        match history.merge(now, work)? {
            Merge::Conflict(paths) => plan(work, Some(Obstacle::Conflict(paths))),
            Merge::Tree(tree) => {
                let message =
                    format!("Merge the work of the sandbox {} into {}", self.name, self.link.branch);
                plan(&history.write_commit(&tree, &[now, work], &message)?, None)
            }
        }
    }

    /// Moves the branch, if the plan has no obstacle and nobody has it checked out.
    pub fn land(&mut self, plan: Plan) -> Result<Synced> {
        let Plan { next, tip, obstacle } = plan;
        let top = self.link.top.clone();
        let range = format!("{}..{next}", self.link.base);
        let commits =
            printable(&self.history.ask(&["log", SHOWN_COMMITS, "--format=%h %s", &range, "--"])?);
        let mut synced = Synced {
            branch: self.link.branch.clone(),
            commit: next.clone(),
            reference: self.own_reference(),
            commits: commits.lines().map(str::to_owned).collect(),
            finding: None,
            is_safe: true,
        };
        if let Some(obstacle) = obstacle {
            let holders = git::ask(&top, &["for-each-ref", "--count=1", "--contains", &next, "refs/heads"])?;
            synced.is_safe = matches!(obstacle, Obstacle::Deleted) && !holders.is_empty();
            synced.finding = Some(self.explain(obstacle));
            self.park(&next)?;
            return Ok(synced);
        }
        if tip.as_ref() != Some(&next) {
            if self.is_checked_out()? {
                self.park(&next)?;
                self.link.tip = tip;
                let note = problem!(
                    NotSynced,
                    "you have `{}` checked out, so the work is at {}",
                    synced.branch,
                    synced.reference
                );
                self.context.note(note.hint(format!("take it with `git merge {}`", synced.reference)));
                return Ok(synced);
            }
            // With the old value, git refuses if somebody else has moved the branch meanwhile.
            let old = tip.unwrap_or_default();
            git::ask(
                &top,
                &["update-ref", "--no-deref", "-m", "sandcast sync", &self.branch_reference(), &next, &old],
            )?;
        }
        if let Some(parked) = git::commit(&top, &synced.reference)?
            && self.history.contains(&next, &parked)?
        {
            git::ask(&top, &["update-ref", "--no-deref", "-d", &synced.reference, &parked])?;
        }
        self.link.tip = Some(next);
        Ok(Synced { reference: self.branch_reference(), ..synced })
    }

    /// Points the sandbox's own reference at its work. What an earlier sandbox of that name left there moves aside.
    fn park(&self, commit: &str) -> Result<()> {
        let top = &self.link.top;
        let reference = self.own_reference();
        branch::refuse_links(top, &reference)?;
        if let Some(earlier) = git::commit(top, &reference)? {
            let only_there =
                ["rev-list", "--max-count=1", "--no-merges", &earlier, "--not", commit, "--branches", "--"];
            if !git::ask(top, &only_there)?.is_empty() {
                let aside = format!("{reference}-{earlier:.7}");
                git::ask(top, &["update-ref", "--no-deref", &aside, &earlier])?;
                self.context.note(problem!(NotSynced, "what {reference} had before is now at {aside}"));
            }
        }
        git::ask(top, &["update-ref", "--no-deref", &reference, commit]).map(drop)
    }

    fn explain(&self, obstacle: Obstacle) -> Diagnostic {
        let branch = &self.link.branch;
        let reference = self.own_reference();
        let merge = format!("on `{branch}`, run `git merge {reference}`, and then sync again");
        let (cause, way_out) = match obstacle {
            Obstacle::Deleted => (
                format!("the branch `{branch}` was deleted"),
                format!("`git branch {} {:.12}` makes it again", quote::shell(branch), self.link.work),
            ),
            Obstacle::Rewritten => (format!("the branch `{branch}` was rewritten"), merge),
            Obstacle::Conflict(paths) => {
                let shown = printable(&paths[..paths.len().min(SHOWN_PATHS)].join(", "));
                (format!("the sandbox's work and `{branch}` conflict in {shown}"), merge)
            }
        };
        problem!(NotSynced, "{cause}")
            .hint(format!("nothing is lost, and the work is at {reference}; {way_out}"))
    }

    /// Whether any worktree has the branch checked out, or is rebasing it.
    fn is_checked_out(&self) -> Result<bool> {
        let reference = self.branch_reference();
        let worktrees = git::ask(&self.link.top, &["worktree", "list", "--porcelain"])?;
        let [_, shared] = git::folders(&self.link.top)?;
        let others = files::names_in(&shared.join("worktrees"))?;
        let mut git_folders = Vec::from_iter(others.iter().map(|name| shared.join("worktrees").join(name)));
        git_folders.push(shared);
        let rebases = git_folders
            .iter()
            .flat_map(|folder| ["rebase-merge", "rebase-apply"].map(|name| folder.join(name)));
        let mut rebased = rebases.filter_map(|folder| std::fs::read_to_string(folder.join("head-name")).ok());
        Ok(worktrees.lines().any(|line| line.strip_prefix("branch ") == Some(&reference))
            || rebased.any(|name| name.trim() == reference))
    }

    fn branch_reference(&self) -> String {
        format!("refs/heads/{}", self.link.branch)
    }

    fn own_reference(&self) -> String {
        format!("refs/sandcast/{}", self.name)
    }
}
