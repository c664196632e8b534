//! The limits that Cloudflare puts on images, as wrangler applies them.

use sandcast_core::project::settings::cloudflare::INSTANCES;
use sandcast_core::support::{Code, Diagnostic, did_you_mean, size};

use crate::inventory::Inspection;

const GB: u64 = 1_000_000_000;
const ACCOUNT_BYTES: u64 = 50 * GB;
/// Those that only the default scheduling policy knows.
const OLDER_INSTANCES: [(&str, u64); 3] = [("dev", 2), ("basic", 4), ("standard", 8)];

/// Why Cloudflare would not run this image, if it would not. `instance_type` is a name, a table of sizes, or nothing.
/// `place` says where it is set.
pub fn refusal(image: &Inspection, instance_type: &serde_json::Value, place: &str) -> Option<Diagnostic> {
    let refuse =
        |message: String, hint: &str| Some(Diagnostic::new(Code::CloudflareLimit, message).hint(hint));
    if !image.platform.starts_with("linux/amd64") {
        return refuse(
            format!("{} is for {}, and Cloudflare runs only linux/amd64", image.image, image.platform),
            "set the manifest's `platform`",
        );
    }
    let name = instance_type.as_str().unwrap_or(if instance_type.is_object() { "custom" } else { "lite" });
    let known = INSTANCES.into_iter().chain(OLDER_INSTANCES);
    let named = known.clone().find(|(known, _)| *known == name).map(|(_, gb)| gb * GB);
    let Some(disk) = instance_type["disk_mb"]
        .as_u64()
        .or(instance_type["diskMb"].as_u64())
        .map(|mb| mb.saturating_mul(1_000_000))
        .or(named)
    else {
        return refuse(
            format!("unknown instance type `{name}`"),
            &did_you_mean(name, known.map(|(name, _)| name)),
        );
    };
    let needed = image.inventory.size_bytes * 11 / 10 + image.inventory.layers.len() as u64 * (16 << 20);
    if needed <= disk {
        return None;
    }
    let [needed, disk] = [needed, disk].map(size);
    let message =
        format!("{} needs {needed} of disk, and the instance type `{name}` has {disk}", image.image);
    refuse(message, &format!("set a larger {place}, or install less"))
}

pub fn storage_warning(stored_bytes: u64) -> Option<Diagnostic> {
    let [stored, limit] = [stored_bytes, ACCOUNT_BYTES].map(size);
    let message = format!("the account stores {stored} of images, and its limit is {limit}");
    let note = Diagnostic::new(Code::CloudflareLimit, message)
        .hint("`wrangler containers images delete NAME:TAG` frees what no run needs");
    if stored_bytes >= ACCOUNT_BYTES / 10 * 8 { Some(note) } else { None }
}
