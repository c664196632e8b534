//! An audit held against the `[audit]` table: what stops the image, and what is accepted.

use sandcast_core::project::settings::{Accepted, Policy};
use sandcast_core::support::{Diagnostic, Verdict, count, problem};

use super::{Audit, Severity, Vulnerability};

impl Audit {
    /// Marks what is accepted. `now` starts with today's date.
    pub fn judge(&mut self, policy: &Policy, image: &str, now: &str) -> Verdict {
        let mut verdict = Verdict::default();
        for Accepted { id, reason, until, at } in &policy.accept {
            let mut meant = self.vulnerabilities.iter_mut().filter(|one| one.is_called(id)).peekable();
            if **until < now[..until.len()] {
                verdict.notes.push(
                    problem!(Acceptance, "the acceptance of {id} ended on {until}")
                        .at(at.clone())
                        .hint("fix it, or decide again"),
                );
            } else if meant.peek().is_none() {
                verdict.notes.push(
                    problem!(Acceptance, "{id} is accepted, but matches nothing in {image}")
                        .at(at.clone())
                        .hint("delete it, unless another image has it"),
                );
            } else {
                meant.for_each(|one| one.accepted = Some(reason.clone()));
            }
        }
        let least = policy.fail_on.unwrap_or(Severity::High);
        let open = || self.vulnerabilities.iter().filter(|one| one.accepted.is_none());
        verdict.findings.extend(
            open().filter(|one| one.malware || (one.fixed.is_some() && one.severity >= least)).map(finding),
        );
        let unrated = open()
            .filter(|one| one.fixed.is_some() && one.severity == Severity::Unknown && one.severity < least)
            .count();
        verdict.notes.extend((unrated > 0).then(|| {
            problem!(Vulnerable, "{image} has {} with a fix and no rating", count(unrated, "flaw"))
                .hint("`--fail-on unknown` stops those too")
        }));
        verdict
    }
}

fn finding(one: &Vulnerability) -> Diagnostic {
    let hint = match &one.fixed {
        Some(fixed) if !one.malware => {
            format!("{fixed} fixes it; `sandcast audit CLASS --fix` moves it, and `[audit]` can accept it")
        }
        _ => "remove it, and replace every secret that a run of this image had".into(),
    };
    Diagnostic::new(sandcast_core::support::Code::Vulnerable, one.headline()).at(one.location()).hint(hint)
}
