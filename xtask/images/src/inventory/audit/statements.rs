//! An audit for other tools: SARIF 2.1.0, and OpenVEX for what is accepted.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Audit, Severity, Vulnerability};
use crate::inventory::Inspection;
use crate::inventory::sbom::{TOOL_VERSION, purl};

pub const OPENVEX: &str = "application/openvex+json";

/// The audit as a SARIF log, for code scanning.
pub fn sarif(inspection: &Inspection, audit: &Audit) -> Value {
    // GitHub shows only a result that has a place. The base is named in the manifest too.
    let manifest = inspection
        .recipe
        .iter()
        .flat_map(|recipe| recipe.lines.values())
        .filter_map(|line| Some(line.rsplit_once(':')?.0))
        .find(|file| {
            sandcast_core::support::document::stem(file.rsplit('/').next().unwrap_or(file))
                == inspection.class.as_deref()
        });
    let rule = |one: &Vulnerability| {
        let score = match one.severity {
            Severity::Critical => "9.5",
            Severity::High => "8.0",
            Severity::Medium | Severity::Unknown => "5.5",
            _ => "2.0",
        };
        let text = if one.summary.is_empty() { &one.id } else { &one.summary };
        json!({ "id": one.id, "shortDescription": { "text": text }, "properties": { "security-severity": score, "tags": ["security"] } })
    };
    let result = |one: &Vulnerability| {
        let (file, line) = one
            .location()
            .map_or((manifest.or(inspection.class.as_deref()).unwrap_or("image").to_owned(), 1), |at| {
                (at.file, at.line)
            });
        let fix = one.fixed.as_ref().map_or("it has no fix".into(), |fixed| format!("{fixed} fixes it"));
        let level = if one.fixed.is_none() && !one.malware {
            "note"
        } else if one.severity >= Severity::High {
            "error"
        } else {
            "warning"
        };
        json!({
            "ruleId": one.id,
            "level": level,
            "message": { "text": format!("{}; {fix}", one.headline()) },
            "locations": [{ "physicalLocation": { "artifactLocation": { "uri": file.replace('%', "%25").replace(' ', "%20") }, "region": { "startLine": line } } }],
            "partialFingerprints": { "package/v1": format!("{} {}", one.package, one.id) },
            "suppressions": Vec::from_iter(one.accepted.iter().map(|reason| json!({ "kind": "external", "justification": reason }))),
        })
    };
    let rules = BTreeMap::from_iter(audit.vulnerabilities.iter().rev().map(|one| (&one.id, rule(one))));
    let driver =
        json!({ "name": "sandcast", "version": TOOL_VERSION, "rules": Vec::from_iter(rules.into_values()) });
    json!({ "version": "2.1.0", "runs": [{ "tool": { "driver": driver }, "results": Vec::from_iter(audit.vulnerabilities.iter().map(result)) }] })
}

/// The accepted flaws as an OpenVEX document. With none there is no document, since one needs a statement.
pub fn openvex(inspection: &Inspection, audit: &Audit, author: &str, now: &str) -> Option<Value> {
    let name = inspection
        .image
        .split('@')
        .next()
        .and_then(|name| name.rsplit('/').next()?.split(':').next())
        .unwrap_or("image");
    let product = format!("pkg:oci/{name}@{}", inspection.digest.as_str().replace(':', "%3A"));
    let statement = |one: &Vulnerability| {
        let packages = inspection.inventory.packages.iter().filter(|own| {
            (own.kind, &own.name, &own.version, &own.path)
                == (one.kind, &one.package, &one.version, &one.path)
        });
        let parts =
            Vec::from_iter(packages.filter_map(|package| Some(json!({ "@id": purl(package, inspection)? }))));
        // Scanners look a statement up by the CVE.
        let name = one.names().find(|name| name.starts_with("CVE-")).unwrap_or(&one.id);
        Some(json!({
            "vulnerability": { "name": name, "aliases": Vec::from_iter(one.names().filter(|other| *other != name)) },
            "products": [{ "@id": product, "subcomponents": parts }],
            "status": "not_affected",
            "impact_statement": one.accepted.as_ref()?,
        }))
    };
    let statements: Value = audit.vulnerabilities.iter().filter_map(statement).collect();
    let id = format!("urn:sandcast:openvex:{}", sandcast_core::oci::sha256_hex(statements.to_string()));
    statements.get(0).map(|_| json!({ "@context": "https://openvex.dev/ns/v0.2.0", "@id": id, "author": author, "timestamp": now, "version": 1, "statements": statements }))
}
