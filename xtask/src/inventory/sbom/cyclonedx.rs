//! CycloneDX 1.6.

use serde_json::{Value, json};

use super::{TOOL_VERSION, agent_items, identifier, license_expression, purl, subject_name, timestamp};
use crate::inventory::{Inspection, Origin, Package, PackageKind};
use crate::support::json::{self, without_nulls};

pub fn cyclonedx(inspection: &Inspection) -> Value {
    let packages = &inspection.inventory.packages;
    let id = |index: &usize| identifier(*index, &packages[*index]);
    let agent = agent_items(inspection);

    let described = (0..).zip(packages).map(|(index, package)| component(id(&index), package, inspection));
    let mut components: Vec<Value> = described.collect();
    components.extend(agent.iter().map(|(list, name, version, id)| {
        let kind = if *list == "models" { "machine-learning-model" } else { "application" };
        let properties = [property("agent", list)];
        without_nulls(json!({ "bom-ref": id, "type": kind, "name": name, "version": version, "properties": properties }))
    }));

    // What nothing needs is there because the image wants it.
    let needed: std::collections::HashSet<&usize> =
        packages.iter().flat_map(|package| &package.depends_on).collect();
    let direct = (0..packages.len())
        .filter(|index| packages[*index].origin == Origin::Declared || !needed.contains(index));
    let direct: Vec<String> =
        direct.map(|index| id(&index)).chain(agent.iter().map(|(.., id)| id.clone())).collect();
    let mut dependencies = vec![json!({ "ref": "image", "dependsOn": direct })];
    dependencies.extend(packages.iter().enumerate().map(|(index, package)| {
        json!({ "ref": id(&index), "dependsOn": package.depends_on.iter().map(id).collect::<Vec<_>>() })
    }));

    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": serial_number(inspection.image_id.hex()),
        "version": 1,
        "metadata": {
            "timestamp": timestamp(inspection),
            "tools": { "components": [{ "type": "application", "name": "sandcast", "version": TOOL_VERSION }] },
            "component": { "bom-ref": "image", "type": "container", "name": subject_name(inspection), "version": inspection.image_id },
        },
        "components": components,
        "dependencies": dependencies,
    })
}

fn component(id: String, package: &Package, inspection: &Inspection) -> Value {
    let license = match license_expression(package) {
        Some(expression) => Some(json!([{ "expression": expression }])),
        None => package.license.as_ref().map(|name| json!([{ "license": { "name": name } }])),
    };
    let mut properties = vec![
        property("origin", &json::word(&package.origin)),
        property("sizeBytes", &package.size_bytes.to_string()),
    ];
    properties.extend(package.path.iter().map(|path| property("path", path)));
    let download = package.download.as_ref();
    without_nulls(json!({
        "bom-ref": id,
        "type": if package.kind == PackageKind::Binary { "application" } else { "library" },
        "name": package.name,
        "version": package.version,
        "purl": purl(package, inspection),
        "licenses": license,
        "externalReferences": download.map(|(url, sum)| {
            json!([{ "type": "distribution", "url": url, "hashes": [{ "alg": "SHA-256", "content": sum }] }])
        }),
        "properties": properties,
    }))
}

fn property(name: &str, value: &str) -> Value {
    json!({ "name": format!("sandcast:{name}"), "value": value })
}

/// A version 8 UUID cut from the image's id.
fn serial_number(hex: &str) -> String {
    format!("urn:uuid:{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}
