//! A class held to its budget.

use sandcast_core::manifest::Class;
use sandcast_core::project::settings::Budget;
use sandcast_core::project::{ProjectFile, Receipt, Series};
use sandcast_core::support::units::MB;
use sandcast_core::support::{Code, Diagnostic, size};

use crate::inventory::Inventory;

const NAMED_ENTRIES: usize = 3;

/// Holds a class to its budget.
pub struct Gate<'a> {
    class: &'a Class,
    settings: &'a ProjectFile,
    budget: Budget,
}

impl<'a> Gate<'a> {
    /// The gate for the budget that the project file gives this class.
    pub fn new(settings: &'a ProjectFile, class: &'a Class) -> Self {
        Self { class, settings, budget: settings.budget(&class.name) }
    }

    /// Whether the budget limits the cold start.
    pub fn has_time_budget(&self) -> bool {
        self.budget.cold_start_p95_ms.is_some() || self.budget.cold_start_ratio.is_some()
    }

    /// The finding for an image that is too large.
    pub fn size(&self, inventory: &Inventory) -> Option<Diagnostic> {
        let limit = self.budget.size_mb.filter(|mb| inventory.size_bytes as f64 > mb * MB)?;
        let message =
            format!("`{}` is {}, over its budget of {limit} MB", self.class.name, size(inventory.size_bytes));
        let hint = match inventory.base_bytes() {
            base if base as f64 > limit * MB => {
                format!("the base alone is {}, so no set of entries fits", size(base))
            }
            _ => dearest(inventory, None),
        };
        Some(self.over("sizeMb", message).hint(hint))
    }

    /// The tightest limit on the p95, given the baseline's times.
    pub fn limit_ms(&self, baseline: Option<&Series>) -> Option<u64> {
        self.limits(baseline).into_iter().map(|(_, limit, _)| limit as u64).min()
    }

    /// The findings for a cold start that is too slow, with the entries that cost most.
    pub fn time(
        &self,
        result: &Series,
        baseline: Option<&Series>,
        inventory: Option<&Inventory>,
    ) -> Vec<Diagnostic> {
        // The time above the baseline, spread evenly over the bytes above it.
        let (base_ms, base_bytes) =
            baseline.map_or((0, 0), |baseline| (baseline.p50_ms, baseline.size_bytes));
        let ms_per_byte = result.p50_ms.saturating_sub(base_ms) as f64
            / result.size_bytes.saturating_sub(base_bytes).max(1) as f64;
        let hint = inventory
            .map_or("`sandcast cold-start` names the entries that cost most".into(), |inventory| {
                dearest(inventory, Some(ms_per_byte))
            });
        let broken = self.limits(baseline).into_iter().filter(|(_, limit, _)| result.p95_ms as f64 > *limit);
        let finding = |(key, limit, words): (&str, f64, String)| {
            let too_slow = baseline.filter(|baseline| baseline.p95_ms as f64 > limit).map(|baseline| {
                format!("; but the baseline alone takes {} ms, so no set of entries fits", baseline.p95_ms)
            });
            let name = &self.class.name;
            let p95_ms = result.p95_ms;
            self.over(key, format!("`{name}` starts cold in {p95_ms} ms (p95), over its budget of {words}"))
                .hint(format!("{hint}{}", too_slow.unwrap_or_default()))
        };
        broken.map(finding).collect()
    }

    /// Why the receipt does not admit a release.
    pub fn release(&self, path: &str, receipt: Option<&Receipt>) -> Vec<Diagnostic> {
        let is_on_stand_in =
            |receipt: &Receipt| receipt.base.as_ref().is_none_or(|base| base.reference != self.class.base());
        match receipt {
            _ if !self.has_time_budget() => Vec::new(),
            None => vec![Receipt::unproven(self.class, path, "is missing, and the class has a time budget")],
            Some(receipt) if is_on_stand_in(receipt) => {
                vec![Receipt::unproven(self.class, path, "was measured on a stand-in base")]
            }
            Some(receipt) if receipt.result.format != self.budget.format => {
                vec![Receipt::unproven(self.class, path, "is of another format than the budget names")]
            }
            Some(receipt) => receipt.staleness(self.class, path).map_or_else(
                || self.time(&receipt.result, receipt.baseline.as_ref(), None),
                |stale| vec![stale],
            ),
        }
    }

    fn limits(&self, baseline: Option<&Series>) -> Vec<(&'static str, f64, String)> {
        let absolute = self.budget.cold_start_p95_ms.map(|ms| ("coldStartP95Ms", ms, format!("{ms} ms")));
        let relative = self.budget.cold_start_ratio.zip(baseline).map(|(ratio, baseline)| {
            let ms = baseline.p95_ms;
            ("coldStartRatio", ratio * ms as f64, format!("{ratio} times the baseline's {ms} ms"))
        });
        absolute.into_iter().chain(relative).collect()
    }

    fn over(&self, key: &str, message: String) -> Diagnostic {
        Diagnostic::new(Code::OverBudget, message)
            .at(self.settings.locate(&self.class.name, &format!("budget/{key}")))
    }
}

fn dearest(inventory: &Inventory, ms_per_byte: Option<f64>) -> String {
    let costs =
        inventory.entries_by_cost().into_iter().filter(|cost| cost.own_bytes > 0).take(NAMED_ENTRIES).map(
            |cost| {
                let time = ms_per_byte
                    .map(|rate| format!(", about {:.0} ms", cost.own_bytes as f64 * rate))
                    .unwrap_or_default();
                format!("{} ({:.1} MB{time})", cost.entry, cost.own_bytes as f64 / MB)
            },
        );
    match costs.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => format!("the base alone is {}", size(inventory.base_bytes())),
        costs => format!("these cost most: {costs}"),
    }
}

#[cfg(test)]
mod tests {
    use sandcast_core::manifest::formats::LayerFormat;
    use sandcast_core::manifest::load::fixture;
    use sandcast_core::oci::Digest;
    use sandcast_core::support::Source;
    use serde_json::json;

    use super::*;

    fn judged<T>(budget: &str, judge: impl Fn(&Gate, &Class) -> T) -> T {
        let settings = ProjectFile::parse(
            &Source::new("images.toml", &format!("classes.demo.budget = {{ {budget} }}")),
            &["demo"],
        );
        let class = fixture::class(&[("demo.json", r#"{ "from": "debian:12" }"#)]).unwrap();
        judge(&Gate::new(&settings.unwrap(), &class), &class)
    }

    fn series(p95_ms: u64) -> Series {
        Series { p95_ms, ..Series::default() }
    }

    #[test]
    fn a_budget_may_be_met_exactly() {
        let is_over = |size_bytes| {
            judged("sizeMb = 2", |gate, _| {
                gate.size(&Inventory { size_bytes, ..Inventory::default() }).is_some()
            })
        };
        assert_eq!([2_000_000, 2_000_001].map(is_over), [false, true]);
        let broken = |ms| {
            judged("coldStartP95Ms = 400, coldStartRatio = 3", |gate, _| {
                gate.time(&series(ms), Some(&series(100)), None).len()
            })
        };
        assert_eq!([300, 301, 400, 401].map(broken), [0, 1, 1, 2]);
    }

    #[test]
    fn only_a_receipt_of_this_manifest_base_and_format_admits_a_release() {
        let refusal = |change: fn(&mut Receipt)| {
            judged("coldStartP95Ms = 400", |gate, class| {
                let receipt = json!({
                    "version": 1, "class": "demo", "manifest": class.manifest.digest(), "base": { "reference": "debian:12" },
                    "instrument": "", "machine": "", "measuredAt": "", "result": series(400),
                });
                let mut receipt = serde_json::from_value(receipt).unwrap();
                change(&mut receipt);
                String::from_iter(gate.release("", Some(&receipt)).into_iter().map(|finding| finding.message))
            })
        };
        assert_eq!(refusal(|_| {}), "");
        assert!(refusal(|receipt| receipt.result.p95_ms += 1).contains("over its budget"));
        assert!(refusal(|receipt| receipt.manifest = Digest::of("")).contains("stale"));
        assert!(
            refusal(|receipt| receipt.base.as_mut().unwrap().reference = "bootstrap".into())
                .contains("stand-in")
        );
        assert!(
            refusal(|receipt| receipt.result.format = Some(LayerFormat::Soci)).contains("another format")
        );
        assert_eq!(
            ["coldStartRatio = 2", "sizeMb = 1"]
                .map(|budget| judged(budget, |gate, _| gate.release("", None).len())),
            [1, 0]
        );
    }
}
