//! CycloneDX 1.6.

use sandcast_core::support::json;
use sandcast_core::support::json::without_nulls;
use serde_json::{Value, json};

use super::{TOOL_VERSION, agent_items, identifier, license_expression, purl, subject_name, timestamp};
use crate::inventory::audit::version::debian_parts;
use crate::inventory::{Inspection, Origin, Package, PackageKind, Source};

const SYSTEM: &str = "operating-system";

/// The bill of materials in CycloneDX.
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

    let system = inspection.inventory.distribution.as_ref();
    components.extend(system.map(|(name, version)| json!({ "bom-ref": SYSTEM, "type": "operating-system", "name": name, "version": version })));
    // What nothing needs is there because the image wants it.
    let needed: std::collections::HashSet<&usize> =
        packages.iter().flat_map(|package| &package.depends_on).collect();
    let direct = (0..packages.len())
        .filter(|index| packages[*index].origin == Origin::Declared || !needed.contains(index));
    let others = agent.iter().map(|(.., id)| id.clone()).chain(system.map(|_| SYSTEM.to_owned()));
    let direct: Vec<String> = direct.map(|index| id(&index)).chain(others).collect();
    let mut dependencies = vec![json!({ "ref": "image", "dependsOn": direct })];
    let of_system: Vec<String> = (0..packages.len())
        .filter(|index| packages[*index].kind == PackageKind::Apt)
        .map(|index| id(&index))
        .collect();
    dependencies.extend(system.map(|_| json!({ "ref": SYSTEM, "dependsOn": of_system })));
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
    properties.extend(package.source.iter().flat_map(for_trivy));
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

/// The properties that name a package's source. trivy finds the source package only in properties of its own, with the
/// version in its three parts.
fn for_trivy(source: &Source) -> impl Iterator<Item = Value> {
    let [epoch, version, release] = debian_parts(&source.version);
    let parts =
        [("Name", source.name.as_str()), ("Version", version), ("Release", release), ("Epoch", epoch)];
    let stated = parts.into_iter().filter(|(_, value)| !value.is_empty());
    stated.map(|(part, value)| json!({ "name": format!("aquasecurity:trivy:Src{part}"), "value": value }))
}

/// A version 8 UUID cut from the image's id.
fn serial_number(hex: &str) -> String {
    format!("urn:uuid:{}-{}-8{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
}
