//! `[audit]`: which vulnerabilities stop an image, and which are accepted for a time.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Audit, Severity, Vulnerability};
use crate::support::{Diagnostic, Location, Node, Verdict, count, problem};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(deny_unknown_fields)]
pub struct Policy {
    /// The least severity at which a vulnerability with a fix stops an image. By default `high`.
    pub fail_on: Option<Severity>,
    /// A list of tables with `id`, `reason` and `until`.
    accept: Vec<Accepted>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
struct Accepted {
    /// The advisory's id, or any alias.
    id: String,
    /// Why it does no harm here.
    reason: String,
    /// The last day on which this holds, such as `"2027-03-01"`.
    until: String,
    #[serde(skip)]
    at: Option<Location>,
}

impl Policy {
    /// Also notes where each acceptance is written.
    pub fn validate(&mut self, tree: &Node, problems: &mut Vec<Diagnostic>) {
        for (index, one) in self.accept.iter_mut().enumerate() {
            one.at = Some(tree.locate(&format!("audit/accept/{index}")));
            if one.reason.trim().is_empty()
                || !one.until.parse().is_ok_and(|day: jiff::civil::Date| day.to_string() == one.until)
            {
                let problem = problem!(InvalidValue, "accepting {} takes a reason and a last day", one.id)
                    .at(one.at.clone());
                problems.push(problem.hint("write `reason = \"…\", until = \"2027-03-01\"`"));
            }
        }
    }

    /// A profile's on top of the project's.
    pub fn then(self, later: Self) -> Self {
        Self { fail_on: later.fail_on.or(self.fail_on), accept: [self.accept, later.accept].concat() }
    }

    /// Marks what is accepted. `now` starts with today's date.
    pub fn judge(&self, image: &str, audit: &mut Audit, now: &str) -> Verdict {
        let mut verdict = Verdict::default();
        for Accepted { id, reason, until, at } in &self.accept {
            let mut meant = audit.vulnerabilities.iter_mut().filter(|one| one.is_called(id)).peekable();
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
        let (least, open) = (self.fail_on.unwrap_or(Severity::High), || {
            audit.vulnerabilities.iter().filter(|one| one.accepted.is_none())
        });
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
    Diagnostic::new(crate::support::Code::Vulnerable, one.headline()).at(one.location()).hint(hint)
}
