//! Templates: the operator's classes, and what an owner has built or saved. These are the routes that read and tag them.

mod build;
mod catalog;
mod recipe;
mod uploads;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::routing::{delete, get, post};
use axum::{Extension, Json, Router};
use http::{StatusCode, Uri};
use serde::Deserialize;
use serde_json::{Value, json};
pub use uploads::{UPLOADS, upload};

use super::control::{ENVD_VERSION, cpu_count, memory_mb, paged};
use super::error::{Answer, Error};
use super::gate::Owner;
use super::workers::Work;
use super::{Server, limits};
use crate::sandbox::template::{Build, DEFAULT_TAG, Template};

type Shared = State<&'static Server>;

#[derive(Deserialize)]
struct Tagging {
    #[serde(alias = "name")]
    target: String,
    tags: Vec<String>,
}

/// The query of any of the lists.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    limit: Option<usize>,
    next_token: Option<usize>,
    #[serde(rename = "sandboxID")]
    sandbox: Option<String>,
    name: Option<String>,
    tag: Option<String>,
}

pub fn routes() -> Router<&'static Server> {
    Router::new()
        .route("/snapshots", get(snapshots))
        .route("/templates", get(list))
        .route("/v2/templates", get(list))
        .route("/v2/templates/{name}", get(describe))
        .route("/templates/aliases/{name}", get(describe))
        .route("/templates/{name}", delete(remove))
        .route("/templates/tags", post(tag).delete(untag))
        .route("/templates/{name}/tags", get(tags))
        .route("/templates/{name}/builds", get(builds))
        .route("/v3/templates", post(build::request))
        .route("/templates/{name}/files/{hash}", get(uploads::link))
        .route("/v2/templates/{name}/builds/{build}", post(build::start))
        .route("/templates/{name}/builds/{build}/status", get(build::status))
}

async fn list(State(server): Shared, Extension(Owner(owner)): Extension<Owner>, uri: Uri) -> Answer {
    let page: Page = limits::query(&uri)?;
    let all = server.lanes.quick.run(move |work| {
        let own = work.store().templates(&owner)?;
        let classes = server.classes.names().into_iter().filter_map(|name| work.class_as_template(name));
        Ok(classes.chain(own).map(|template| work.describe(&template)).collect())
    });
    Ok(page.of(all.await?))
}

async fn describe(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(name): Path<String>,
) -> Answer {
    let described = server.lanes.quick.run(move |work| {
        let (template, tag) = work.any_template(&owner, &name)?;
        if name.contains(':') {
            catalog::build_of(&template, &tag)?;
        }
        Ok(work.describe(&template))
    });
    Ok(Json(described.await?).into_response())
}

async fn builds(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(name): Path<String>,
    uri: Uri,
) -> Answer {
    let page: Page = limits::query(&uri)?;
    let pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    let statuses: Vec<String> = pairs
        .filter(|(key, _)| key == "statuses")
        .flat_map(|(_, list)| Vec::from_iter(list.split(',').map(str::to_owned)))
        .collect();
    let all = server.lanes.quick.run(move |work| {
        let (template, _) = work.any_template(&owner, &name)?;
        Ok(Vec::from_iter(template.builds.iter().rev().map(|build| work.describe_build(&template, build))))
    });
    let mut all = all.await?;
    all.retain(|build| statuses.is_empty() || statuses.iter().any(|status| build["status"] == *status));
    all.retain(|build| {
        page.tag
            .as_ref()
            .is_none_or(|tag| build["tags"].as_array().is_some_and(|tags| tags.contains(&json!(tag))))
    });
    Ok(page.of(all))
}

async fn tags(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(name): Path<String>,
) -> Answer {
    let (template, _) = server.lanes.quick.run(move |work| work.any_template(&owner, &name)).await?;
    let describe = |(tag, id): (&String, &String)| {
        Some(json!({ "tag": tag, "buildID": id, "createdAt": template.build(id)?.created_at }))
    };
    Ok(Json(Value::from_iter(template.tags.iter().filter_map(describe))).into_response())
}

async fn tag(State(server): Shared, Extension(Owner(owner)): Extension<Owner>, body: Body) -> Answer {
    let Tagging { target, tags } = limits::json(body).await?;
    let tagged = server.lanes.quick.run(move |work| {
        work.change_template(&owner, &target, |template, tag| {
            let id = catalog::build_of(template, tag)?.id.clone();
            template
                .tags
                .extend(catalog::checked_tags(tags.clone())?.into_iter().map(|tag| (tag, id.clone())));
            catalog::checked_tags(template.tags.keys().cloned().collect())?;
            Ok(json!({ "buildID": id, "tags": tags }))
        })
    });
    Ok((StatusCode::CREATED, Json(tagged.await?)).into_response())
}

async fn untag(State(server): Shared, Extension(Owner(owner)): Extension<Owner>, body: Body) -> Answer {
    let Tagging { target, tags } = limits::json(body).await?;
    let untagged = server.lanes.quick.run(move |work| {
        work.change_template(&owner, &target, |template, _| {
            template.tags.retain(|tag, _| !tags.contains(tag));
            Ok(StatusCode::NO_CONTENT.into_response())
        })
    });
    untagged.await
}

/// Deletes a template. Its images stay until `prune` finds that no record needs them.
async fn remove(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path(name): Path<String>,
) -> Answer {
    server
        .lanes
        .quick
        .run(move |work| Ok(work.store().remove_template(&work.own_template(&owner, &name)?.0.id)?))
        .await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

async fn snapshots(State(server): Shared, Extension(Owner(owner)): Extension<Owner>, uri: Uri) -> Answer {
    let page: Page = limits::query(&uri)?;
    let mut found = Vec::new();
    for template in server.lanes.quick.run(move |work| Ok(work.store().templates(&owner)?)).await? {
        for (tag, id) in &template.tags {
            let Some(Build { sandbox: Some(sandbox), created_at, .. }) = template.build(id) else { continue };
            let names = [
                template.name.clone(),
                template.id.clone(),
                format!("{}:{tag}", template.name),
                format!("{}:{tag}", template.id),
            ];
            if page.sandbox.as_ref().is_none_or(|wanted| wanted == sandbox)
                && page.name.as_ref().is_none_or(|name| names.contains(name))
            {
                found.push((created_at.clone(), catalog::describe_snapshot(&template, tag)));
            }
        }
    }
    found.sort_by(|(one, _), (other, _)| other.cmp(one));
    Ok(page.of(found.into_iter().map(|(_, snapshot)| snapshot).collect()))
}

impl Page {
    fn of(&self, all: Vec<Value>) -> axum::response::Response {
        let start = self.next_token.unwrap_or(0).min(all.len());
        let end = (start + self.limit.unwrap_or(limits::PAGE).clamp(1, limits::PAGE)).min(all.len());
        paged(all[start..end].into(), if end < all.len() { Some(end.to_string()) } else { None })
    }
}

impl Work {
    /// All that any answer says of a template.
    fn describe(&self, template: &Template) -> Value {
        let usual = template.build(DEFAULT_TAG).map(|build| self.describe_build(template, build));
        let latest = usual
            .clone()
            .or(template.builds.last().map(|build| self.describe_build(template, build)))
            .unwrap_or_default();
        let mut described = json!({
            "templateID": template.id,
            "names": [template.name],
            "aliases": [template.name],
            "public": template.owner.is_empty(),
            "isDefault": template.owner.is_empty(),
            "createdAt": template.created_at,
            "createdBy": null,
            "lastSpawnedAt": null,
            "spawnCount": 0,
            "buildCount": template.builds.len(),
            "buildStatus": latest["status"],
        });
        for key in ["buildID", "updatedAt", "cpuCount", "memoryMB", "diskSizeMB", "envdVersion"] {
            described[key] = latest[key].clone();
        }
        if let Some(build) = usual {
            described["defaultBuild"] = build;
        }
        described
    }

    fn describe_build(&self, template: &Template, build: &Build) -> Value {
        let conditions =
            self.conditions_of(build).unwrap_or_else(|_: Error| self.server.options.conditions.clone());
        sandcast_core::support::json::without_nulls(json!({
            "buildID": build.id,
            "status": self.status_of(build),
            "tags": template.tags_of(build),
            "createdAt": build.created_at,
            "updatedAt": build.finished_at.as_ref().unwrap_or(&build.created_at),
            "finishedAt": build.finished_at,
            "cpuCount": cpu_count(&conditions),
            "memoryMB": memory_mb(&conditions),
            "diskSizeMB": 0,
            "envdVersion": ENVD_VERSION,
        }))
    }
}
