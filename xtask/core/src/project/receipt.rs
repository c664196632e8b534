//! Cold starts that were measured, and the receipt that a class keeps of them.

use serde::{Deserialize, Serialize};

use crate::host::Root;
use crate::manifest::{Base, Class, LayerFormat, Manifest};
use crate::oci::{Digest, Platform};
use crate::support::{Diagnostic, Location, Result, problem};

pub const RECEIPT_VERSION: u32 = 1;

/// The samples of one image.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Series {
    pub image: String,
    pub is_baseline: bool,
    pub size_bytes: u64,
    pub compressed_bytes: u64,
    pub p50_ms: u64,
    pub p95_ms: u64,
    /// The lowest p95 that the class's budget allows.
    pub budget_ms: Option<u64>,
    /// For samples on a containerd node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<LayerFormat>,
    /// The median of what was served until the first command answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fetched_bytes: Option<u64>,
    /// The median time from the request for the image until a first task ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_ms: Option<u64>,
    pub samples_ms: Vec<u64>,
    /// The same samples, split up. A Worker reports only the whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<Sample>,
}

/// The times of one cold start.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub pull_ms: u64,
    pub start_ms: u64,
    pub first_command_ms: u64,
    /// Not known of a registry that sandcast does not serve itself.
    pub bytes_served: Option<u64>,
    /// What the first task took, after the first command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task_ms: Option<u64>,
}

/// A committed measurement of a class's cold start: `deploy/<class>/cold-start.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub version: u32,
    pub class: String,
    /// Of the merged manifest.
    pub manifest: Digest,
    pub base: Option<Base>,
    /// What was timed, in words.
    #[serde(rename = "instrument")]
    pub method: String,
    pub machine: String,
    pub measured_at: String,
    pub baseline: Option<Series>,
    pub result: Series,
}

impl Series {
    /// Takes in the total time of each sample, and works out the percentiles.
    pub fn with_totals(self, samples_ms: Vec<u64>) -> Self {
        Self { p50_ms: percentile(&samples_ms, 50), p95_ms: percentile(&samples_ms, 95), samples_ms, ..self }
    }

    /// Takes in the samples, and works out the percentiles and medians.
    pub fn with_samples(self, samples: Vec<Sample>) -> Self {
        let median = |of: fn(&Sample) -> Option<u64>| {
            Some(percentile(&samples.iter().map(of).collect::<Option<Vec<_>>>()?, 50))
        };
        let fetched_bytes = median(|sample| sample.bytes_served);
        let task_ms = median(|sample| Some(sample.total_ms() + sample.task_ms?));
        let totals = samples.iter().map(Sample::total_ms).collect();
        Self { samples, fetched_bytes, task_ms, ..self }.with_totals(totals)
    }

    /// The median of one phase over all samples.
    pub fn median_of(&self, phase: fn(&Sample) -> u64) -> u64 {
        percentile(&self.samples.iter().map(phase).collect::<Vec<_>>(), 50)
    }
}

impl Sample {
    /// The time from the request until the first command answered.
    pub fn total_ms(&self) -> u64 {
        self.pull_ms + self.start_ms + self.first_command_ms
    }
}

impl Receipt {
    /// The path of a receipt. A class with `platforms` has one for each.
    pub fn path(class: &str, manifest: &Manifest, platform: &str) -> String {
        match Platform::parse(platform).filter(|_| !manifest.platforms.is_empty()) {
            Some(platform) => format!("deploy/{class}/cold-start.{}.json", platform.architecture),
            None => format!("deploy/{class}/cold-start.json"),
        }
    }

    /// The path of each that the class should have, and what is there.
    pub fn all(root: &Root, Class { name, manifest, .. }: &Class) -> Result<Vec<(String, Option<Self>)>> {
        let platforms =
            if manifest.platforms.is_empty() { &[String::new()][..] } else { &manifest.platforms };
        let paths = platforms.iter().map(|platform| Self::path(name, manifest, platform));
        paths.map(|path| Self::read(root, name, &path).map(|receipt| (path, receipt))).collect()
    }

    /// Says so if the class's manifest has changed since this receipt, which is at `path`, was written.
    pub fn staleness(&self, class: &Class, path: &str) -> Option<Diagnostic> {
        if self.manifest == class.whole().digest() {
            return None;
        }
        Some(Self::unproven(
            class,
            path,
            "is stale: the manifest has changed since its cold start was measured",
        ))
    }

    /// The diagnostic for a receipt that does not prove the class's cold start.
    pub fn unproven(class: &Class, path: &str, why: &str) -> Diagnostic {
        let name = &class.name;
        let problem = problem!(StaleReceipt, "the receipt of `{name}` {why}").at(Location::new(path, 1));
        let place = if class.manifest.platforms.is_empty() { "" } else { " on that platform" };
        problem.hint(format!("run `sandcast cold-start {name}`{place}, and commit the receipt"))
    }

    /// Reads a receipt, if the file exists.
    pub fn read(root: &Root, class: &str, path: &str) -> Result<Option<Self>> {
        if !root.has(path)? {
            return Ok(None);
        }
        let problem = problem!(Unreadable, "{path} is not a receipt that can be read");
        let hint = format!("delete it, and run `sandcast cold-start {class}`");
        let problem = problem.at(Location::new(path, 1)).hint(hint);
        match serde_json::from_str::<Self>(&root.read(path)?.text) {
            Ok(receipt) if receipt.version <= RECEIPT_VERSION => Ok(Some(receipt)),
            Ok(_) => Err(problem.because("a newer sandcast wrote it").invalid()),
            Err(error) => Err(problem.because(error).invalid()),
        }
    }
}

/// A percentile by nearest rank, so that it is always a time that was measured.
fn percentile(values: &[u64], percent: usize) -> u64 {
    let mut sorted = values.to_vec();
    sorted.sort_unstable();
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn one_outlier_in_twenty_does_not_move_the_p95() {
        let series = super::Series::default().with_totals((1..=19).rev().chain([900]).collect());
        assert_eq!((series.p50_ms, series.p95_ms), (10, 19));
    }
}
