//! Keeping a named sandbox and its one branch in step. The branch only moves forward.
//!
//! A sync collects the sandbox's work as a commit, plans the commit that has both that and the branch, delivers the
//! result to the sandbox, and then moves the branch. Only objects and references are written in the user's repository,
//! so the checkout and its index stay as they are.

mod collect;
mod deliver;
mod history;
mod inside;
mod land;

use std::path::Path;

use history::History;
use inside::Inside;
pub use land::{Plan, Synced};
use sandcast_core::host::git;
use sandcast_core::support::{Result, usage};
use sandcast_images::image::Context;

use super::folder::prefix_of;
use super::{Baseline, branch};
use crate::backend::Guest;
use crate::sandbox::Secret;
use crate::sandbox::named::Link;

/// One sync of one sandbox. The caller stores [`Self::link`] after each step.
pub struct Sync<'a> {
    context: &'a Context,
    name: &'a str,
    pub link: Link,
    history: History,
}

/// Ties a folder to a new branch, after checking that this can be made.
pub fn link(branch: &str, folder: &Path) -> Result<Link> {
    let top = branch::check_new(branch, folder)?;
    let Some(base) = git::commit(&top, "HEAD")? else {
        return Err(usage(
            format!("{} has no commit for a branch to start from", top.display()),
            "make a first commit",
        ));
    };
    Ok(Link {
        branch: branch.to_owned(),
        top,
        prefix: prefix_of(folder),
        work: base.clone(),
        saved_work: base.clone(),
        base,
        tip: None,
        is_collected: false,
    })
}

/// The link of a fork, whose own new branch starts with the work that was last synced.
pub fn fork(link: &Link, branch: &str) -> Result<Link> {
    branch::check_new(branch, &link.top)?;
    Ok(Link { branch: branch.to_owned(), tip: None, ..link.clone() })
}

/// A branch for the sandbox that the folder's repository does not have yet.
pub fn free_branch(sandbox: &str, folder: &Path) -> Result<String> {
    // git cannot have `sandcast/NAME` beside a branch `sandcast`.
    let separator = if git::commit(folder, "refs/heads/sandcast")?.is_some() { '-' } else { '/' };
    let first = format!("sandcast{separator}{sandbox}");
    let mut name = first.clone();
    let mut number = 1;
    while git::commit(folder, &format!("refs/heads/{name}"))?.is_some() {
        number += 1;
        name = format!("{first}-{number}");
    }
    Ok(name)
}

/// Makes the branch of a new sandbox, and has the sandbox's own checkout go by that name too.
pub fn begin(link: &mut Link, guest: &Guest) -> Result<()> {
    Inside::new(guest, link).name_branch(&link.branch)?;
    git::ask(
        &link.top,
        &["update-ref", "--no-deref", &format!("refs/heads/{}", link.branch), &link.work, ""],
    )?;
    link.tip = Some(link.work.clone());
    Ok(())
}

/// Whether the branch stands anywhere but at the sandbox's work.
pub fn has_news(link: &Link) -> Result<bool> {
    Ok(git::commit(&link.top, &format!("refs/heads/{}", link.branch))?.as_ref() != Some(&link.work))
}

impl<'a> Sync<'a> {
    /// Prepares to sync a sandbox with its repository, which must still be there.
    pub fn new(context: &'a Context, name: &'a str, link: Link) -> Result<Self> {
        if !link.top.join(".git").exists() {
            let message = format!("the repository of `{name}` is no longer at {}", link.top.display());
            let hint = format!("move it back; `sandcast changes {name}` gives the work as a patch");
            return Err(sandcast_core::support::problem!(NotSynced, "{message}").hint(hint).refused());
        }
        Ok(Self { context, name, history: History::of(&link.top)?, link })
    }

    /// Takes the sandbox's work, and gives it the branch's new commits. Its processes stand still meanwhile.
    pub fn exchange(&mut self, guest: &Guest, baseline: &Baseline, secrets: &[Secret]) -> Result<Plan> {
        let inside = Inside::new(guest, &self.link);
        let _frozen = inside.freeze_when_idle(self.name)?;
        let head = inside.head()?;
        let work = self.collect(&inside, head.as_deref(), baseline, secrets)?;
        let plan = self.plan(&work)?;
        self.history.publish(&plan.next, &self.link)?;
        self.deliver(&inside, head.as_deref(), &work, &plan.next)?;
        self.link.work = plan.next.clone();
        Ok(plan)
    }

    /// Plans for a paused sandbox whose work was all collected. It gets the branch's new commits when it resumes.
    pub fn without_sandbox(&self) -> Result<Plan> {
        let plan = self.plan(&self.link.work)?;
        self.history.publish(&plan.next, &self.link)?;
        Ok(plan)
    }
}
