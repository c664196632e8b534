//! SLSA v1 provenance, in an in-toto statement.

use sandcast_core::manifest::{Base, Recipe};
use sandcast_core::oci::{Digest, Reference};
use sandcast_core::support::json::without_nulls;
use serde_json::{Value, json};

use super::plan::Step;
use crate::inventory::sbom::TOOL_VERSION;

/// Who built it, as far as the environment says.
#[derive(Debug, Default)]
pub struct Builder {
    pub id: Option<String>,
    pub invocation: Option<String>,
    pub repository: Option<String>,
}

pub fn provenance(step: &Step, digest: &Digest, recipe: &Recipe, builder: &Builder) -> Value {
    let target = &step.target;
    let tag = target.tag.as_deref().unwrap_or_default();
    let source = without_nulls(json!({
        "name": "source",
        "uri": builder.repository.as_ref().map(|repository| format!("git+{repository}@refs/tags/v{tag}")),
        "digest": { "gitCommit": recipe.commit },
    }));
    let Base { reference, digest: of_base, .. } = &recipe.base;
    let base =
        of_base.iter().map(|digest| json!({ "name": reference, "digest": { "sha256": digest.hex() } }));
    let release = |name: &str, image: &Option<Reference>| {
        let image = image.as_ref()?;
        Some(
            json!({ "name": name, "uri": format!("docker://{image}"), "digest": { "sha256": image.digest.as_ref().map(Digest::hex) } }),
        )
    };
    let earlier = release("parent", &step.parent).into_iter().chain(release("reused", &step.reused));
    let dependencies: Vec<Value> = std::iter::once(source).chain(base).chain(earlier).collect();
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
