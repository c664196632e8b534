//! A class held to its budget.

use super::{ProjectFile, Receipt, Series, settings::Budget};
use crate::inventory::Inventory;
use crate::manifest::Class;
use crate::support::{Code, Diagnostic, Location, problem, size, units::MB};

const NAMED_ENTRIES: usize = 3;

pub struct Gate<'a> {
    class: &'a Class,
    settings: &'a ProjectFile,
    budget: Budget,
}

impl<'a> Gate<'a> {
    pub fn new(settings: &'a ProjectFile, class: &'a Class) -> Self {
        Self { class, settings, budget: settings.budget(&class.name) }
    }

    pub fn has_time_budget(&self) -> bool {
        self.budget.cold_start_p95_ms.is_some() || self.budget.cold_start_ratio.is_some()
    }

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

    pub fn limit_ms(&self, baseline: Option<&Series>) -> Option<u64> {
        self.limits(baseline).into_iter().map(|(_, limit, _)| limit as u64).min()
    }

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
            let (name, p95_ms) = (&self.class.name, result.p95_ms);
            self.over(key, format!("`{name}` starts cold in {p95_ms} ms (p95), over its budget of {words}"))
                .hint(format!("{hint}{}", too_slow.unwrap_or_default()))
        };
        broken.map(finding).collect()
    }

    pub fn staleness(&self, receipt: &Receipt) -> Option<Diagnostic> {
        (receipt.manifest != self.class.manifest.digest())
            .then(|| self.unproven("is stale: the manifest has changed since its cold start was measured"))
    }

    /// Why the receipt does not admit a release.
    pub fn release(&self, receipt: Option<&Receipt>) -> Vec<Diagnostic> {
        let is_on_stand_in = |receipt: &Receipt| {
            receipt.base.as_ref().is_none_or(|base| base.reference != self.class.manifest.from)
        };
        match receipt {
            _ if !self.has_time_budget() => Vec::new(),
            None => vec![self.unproven("is missing, and the class has a time budget")],
            Some(receipt) if is_on_stand_in(receipt) => {
                vec![self.unproven("was measured on a stand-in base")]
            }
            Some(receipt) if receipt.result.format != self.budget.format => {
                vec![self.unproven("is of another format than the budget names")]
            }
            Some(receipt) => self.staleness(receipt).map_or_else(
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

    fn unproven(&self, why: &str) -> Diagnostic {
        let name = &self.class.name;
        let problem =
            problem!(StaleReceipt, "the receipt of `{name}` {why}").at(Location::new(Receipt::path(name), 1));
        problem.hint(format!("run `sandcast cold-start {name}`, and commit the receipt"))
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
