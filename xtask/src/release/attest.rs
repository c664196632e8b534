//! SLSA v1 provenance, in an in-toto statement.

use serde_json::{Value, json};

use crate::inventory::sbom::TOOL_VERSION;
use crate::manifest::{Base, Recipe};
use crate::oci::{Digest, Reference};
use crate::support::json::without_nulls;

/// Who built it, as far as the environment says.
#[derive(Debug, Default)]
pub struct Builder {
    pub id: Option<String>,
    pub invocation: Option<String>,
    pub repository: Option<String>,
}

pub fn provenance(
    target: &Reference,
    digest: &Digest,
    recipe: &Recipe,
    parent: Option<&Reference>,
    builder: &Builder,
) -> Value {
    let tag = target.tag.as_deref().unwrap_or_default();
    let source = without_nulls(json!({
        "name": "source",
        "uri": builder.repository.as_ref().map(|repository| format!("git+{repository}@refs/tags/v{tag}")),
        "digest": { "gitCommit": recipe.commit },
    }));
    let Base { reference, digest: of_base, .. } = &recipe.base;
    let base =
        of_base.iter().map(|digest| json!({ "name": reference, "digest": { "sha256": digest.hex() } }));
    let parent = parent.map(|parent| json!({ "name": "parent", "uri": format!("docker://{parent}"), "digest": { "sha256": parent.digest.as_ref().map(Digest::hex) } }));
    let dependencies: Vec<Value> = std::iter::once(source).chain(base).chain(parent).collect();
    json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{ "name": target.name, "digest": { "sha256": digest.hex() } }],
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:sandcast:build:v1",
                "externalParameters": { "class": recipe.class, "version": tag, "manifest": recipe.manifest },
                "resolvedDependencies": dependencies,
            },
            "runDetails": {
                "builder": { "id": builder.id.as_deref().unwrap_or("urn:sandcast:builder:local"), "version": { "sandcast": TOOL_VERSION } },
                "metadata": without_nulls(json!({ "invocationId": builder.invocation })),
            },
        },
    })
}
