//! SPDX 2.3, as JSON.

use sandcast_core::support::json::without_nulls;
use serde_json::{Value, json};

use super::{TOOL_VERSION, agent_items, identifier, license_expression, purl, subject_name, timestamp};
use crate::inventory::{Inspection, Package, PackageKind};

const IMAGE: &str = "SPDXRef-image";
/// trivy knows the system by the start of this id.
const SYSTEM: &str = "SPDXRef-OperatingSystem-0";
const UNKNOWN: &str = "NOASSERTION";

/// The bill of materials in SPDX.
pub fn spdx(inspection: &Inspection) -> Value {
    let installed = &inspection.inventory.packages;
    let id = |index: usize| format!("SPDXRef-{}", identifier(index, &installed[index]));
    let mut image = bare_package(IMAGE, subject_name(inspection), Some(inspection.image_id.as_str()));
    image["primaryPackagePurpose"] = "CONTAINER".into();
    let mut packages = vec![image];
    let mut relationships = vec![relationship("SPDXRef-DOCUMENT", "DESCRIBES", IMAGE)];

    for (index, one) in installed.iter().enumerate() {
        packages.push(package(&id(index), one, inspection));
        relationships.push(relationship(IMAGE, "CONTAINS", &id(index)));
        relationships
            .extend(one.depends_on.iter().map(|needed| relationship(&id(index), "DEPENDS_ON", &id(*needed))));
    }
    if let Some((name, version)) = &inspection.inventory.distribution {
        let mut system = bare_package(SYSTEM, name, Some(version));
        system["primaryPackagePurpose"] = "OPERATING_SYSTEM".into();
        packages.push(system);
        relationships.push(relationship(IMAGE, "CONTAINS", SYSTEM));
        let of_system = (0..installed.len()).filter(|index| installed[*index].kind == PackageKind::Apt);
        relationships.extend(of_system.map(|index| relationship(SYSTEM, "CONTAINS", &id(index))));
    }
    for (list, name, version, id) in agent_items(inspection) {
        let id = format!("SPDXRef-{id}");
        let mut item = bare_package(&id, name, version);
        item["comment"] = format!("Listed under agent.{list} in the manifest; not installed.").into();
        packages.push(without_nulls(item));
        relationships.push(relationship(IMAGE, "DEPENDS_ON", &id));
    }
    json!({
        "spdxVersion": "SPDX-2.3",
        "dataLicense": "CC0-1.0",
        "SPDXID": "SPDXRef-DOCUMENT",
        "name": subject_name(inspection),
        "documentNamespace": format!("https://spdx.org/spdxdocs/sandcast-{TOOL_VERSION}-{}", inspection.image_id.hex()),
        "creationInfo": { "created": timestamp(inspection), "creators": [format!("Tool: sandcast-{TOOL_VERSION}")] },
        "packages": packages,
        "relationships": relationships,
    })
}

fn bare_package(id: &str, name: &str, version: Option<&str>) -> Value {
    json!({ "SPDXID": id, "name": name, "versionInfo": version, "downloadLocation": UNKNOWN, "filesAnalyzed": false })
}

fn package(id: &str, package: &Package, inspection: &Inspection) -> Value {
    let mut value = bare_package(id, &package.name, Some(&package.version));
    let expression = license_expression(package);
    value["licenseDeclared"] = expression.unwrap_or(UNKNOWN).into();
    if let (None, Some(text)) = (expression, &package.license) {
        value["licenseComments"] = format!("Stated as: {text}").into();
    }
    value["externalRefs"] = json!(purl(package, inspection).map(|purl| {
        [json!({ "referenceCategory": "PACKAGE-MANAGER", "referenceType": "purl", "referenceLocator": purl })]
    }));
    // Not `downloadLocation`: validators refuse one on a bare address or a private host name.
    let downloaded = package.download.as_ref().map(|(url, _)| format!("Downloaded from {url}"));
    let built = package
        .source
        .as_ref()
        .map(|source| format!("built package from: {} {}", source.name, source.version));
    value["sourceInfo"] = json!(downloaded.or(built));
    value["checksums"] = json!(
        package.download.as_ref().map(|(_, sum)| [json!({ "algorithm": "SHA256", "checksumValue": sum })])
    );
    without_nulls(value)
}

fn relationship(from: &str, kind: &str, to: &str) -> Value {
    json!({ "spdxElementId": from, "relationshipType": kind, "relatedSpdxElement": to })
}
