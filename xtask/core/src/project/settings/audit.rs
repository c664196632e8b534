//! `[audit]`: which vulnerabilities stop an image, and which are accepted for a time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::{Diagnostic, Location, Node, problem};

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    clap::ValueEnum,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Negligible,
    Low,
    /// Nobody has rated it. It ranks between low and medium.
    #[default]
    Unknown,
    Medium,
    High,
    Critical,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(deny_unknown_fields)]
pub struct Policy {
    /// The least severity at which a vulnerability with a fix stops an image. By default `high`.
    pub fail_on: Option<Severity>,
    /// A list of tables with `id`, `reason` and `until`.
    pub accept: Vec<Accepted>,
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Accepted {
    /// The advisory's id, or any alias.
    pub id: String,
    /// Why it does no harm here.
    pub reason: String,
    /// The last day on which this holds, such as `"2027-03-01"`.
    pub until: String,
    #[serde(skip)]
    pub at: Option<Location>,
}

impl Policy {
    /// Checks each acceptance, and notes where it is written.
    pub fn validate(&mut self, tree: &Node, problems: &mut Vec<Diagnostic>) {
        for (index, one) in self.accept.iter_mut().enumerate() {
            one.at = Some(tree.locate(&format!("audit/accept/{index}")));
            let is_a_day = humantime::parse_rfc3339(&format!("{}T00:00:00Z", one.until)).is_ok();
            if one.reason.trim().is_empty() || one.until.len() != "2027-03-01".len() || !is_a_day {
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
}
