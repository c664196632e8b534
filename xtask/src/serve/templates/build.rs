//! A template's build: its steps become a manifest, which goes the way of every other build.

use axum::body::Body;
use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::{Extension, Json};
use http::{StatusCode, Uri};
use sandcast_core::host::{self, Root, Scratch, terminal};
use sandcast_core::oci::Reference;
use sandcast_core::project::Project;
use sandcast_core::project::settings::run::ServiceSettings;
use sandcast_core::support::{Failure, Source, json, printable};
use sandcast_images::build::{BuildOptions, Job};
use sandcast_images::engine::EngineImage;
use sandcast_images::image::has_transport;
use serde::Deserialize;
use serde_json::{Value, json};

use super::recipe::{self, Step};
use super::{Shared, catalog, uploads};
use crate::sandbox::Record;
use crate::sandbox::template::{Build, Made};
use crate::serve::error::{Answer, Error};
use crate::serve::gate::Owner;
use crate::serve::workers::Work;
use crate::serve::{Server, limits};
use crate::service::shelf;

const CLASS: &str = "template";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Wanted {
    name: Option<String>,
    alias: Option<String>,
    tags: Option<Vec<String>>,
    cpu_count: Option<u32>,
    #[serde(rename = "memoryMB")]
    memory_mb: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Definition {
    from_image: Option<String>,
    from_template: Option<String>,
    from_image_registry: Option<Value>,
    force: Option<bool>,
    #[serde(default)]
    steps: Vec<Step>,
    start_cmd: Option<String>,
    ready_cmd: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Offset {
    #[serde(default)]
    logs_offset: usize,
}

pub fn refuse_unless_allowed(server: &Server) -> Answer<()> {
    if server.options.builds.is_some() {
        return Ok(());
    }
    let message = "this server builds no templates; add a manifest to its project, whose class is then a template, or have the operator give `--builds`";
    Err(Error::new(StatusCode::FORBIDDEN, message))
}

pub async fn request(State(server): Shared, Extension(Owner(owner)): Extension<Owner>, body: Body) -> Answer {
    refuse_unless_allowed(server)?;
    let wanted: Wanted = limits::json(body).await?;
    let name = wanted.name.or(wanted.alias).unwrap_or_default();
    let build = Build {
        tags: wanted.tags.unwrap_or_default(),
        cpus: wanted.cpu_count,
        memory_mb: wanted.memory_mb,
        ..Build::default()
    };
    let (template, build) = server.lanes.quick.run(move |work| work.add_build(&owner, &name, build)).await?;
    let names = [&template.name];
    let answer = json!({ "templateID": template.id, "buildID": build.id, "public": false, "names": names, "aliases": names, "tags": build.tags });
    Ok((StatusCode::ACCEPTED, Json(answer)).into_response())
}

pub async fn start(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path((name, id)): Path<(String, String)>,
    body: Body,
) -> Answer {
    refuse_unless_allowed(server)?;
    let definition: Definition = limits::json(body).await?;
    definition.check(server)?;
    let started = server.lanes.quick.run(move |work| {
        work.change_template(&owner.clone(), &name.clone(), |template, _| {
            let build = template
                .builds
                .iter_mut()
                .find(|build| build.id == id && build.builder.is_none() && build.finished_at.is_none());
            build.ok_or_else(|| Error::invalid("no such build waits for its steps"))?.builder =
                Some(server.keeper.id.clone());
            server.lanes.builds.submit(move |work| {
                let made =
                    work.build(&owner, &name, &definition).map_err(|error| error.message.replace('\0', ""));
                work.change_template(&owner, &name, |template, _| {
                    template.finish(&id, made, host::now());
                    Ok(())
                })
            })
        })
    });
    drop(started.await?);
    Ok(StatusCode::ACCEPTED.into_response())
}

/// Says how far a build is. The builder's whole output goes only to the server's log.
pub async fn status(
    State(server): Shared,
    Extension(Owner(owner)): Extension<Owner>,
    Path((name, id)): Path<(String, String)>,
    uri: Uri,
) -> Answer {
    let Offset { logs_offset } = limits::query(&uri)?;
    let described = server.lanes.quick.run(move |work| {
        let (template, _) = work.any_template(&owner, &name)?;
        let build = catalog::build_of(&template, &id)?;
        let status = work.status_of(build);
        let failure = build.failure.as_deref().unwrap_or("the server that built it has gone");
        let mut lines = vec![(&build.created_at, "info", "Building from the steps, as a manifest")];
        let ended_at = build.finished_at.as_ref().unwrap_or(&build.created_at);
        match status {
            "ready" => lines.push((ended_at, "info", "The template is ready")),
            "error" => lines.push((ended_at, "error", failure)),
            _ => {}
        }
        let entries = lines.iter().skip(logs_offset).map(|(time, level, message)| json!({ "timestamp": time, "level": level, "message": message }));
        let mut described = json!({ "templateID": template.id, "buildID": build.id, "status": status, "logs": [], "logEntries": Value::from_iter(entries) });
        if status == "error" {
            described["reason"] = json!({ "message": failure });
        }
        Ok(described)
    });
    Ok(Json(described.await?).into_response())
}

impl Definition {
    fn check(&self, server: &Server) -> Answer<()> {
        if self.from_image_registry.is_some() {
            return Err(Error::left_out("a client's own login to a registry"));
        } else if self.steps.len() > limits::STEPS {
            return Err(Error::invalid(format!("a template has at most {} steps", limits::STEPS)));
        }
        match &self.from_image {
            Some(image) if !is_listed(server, image) => {
                let message = format!(
                    "no template may start from {image:?}; the operator lists a registry's images with `--build-from`"
                );
                Err(Error::new(StatusCode::FORBIDDEN, message))
            }
            None if self.from_template.is_none() => {
                Err(Error::invalid("a template starts from an image or from another template"))
            }
            _ => Ok(()),
        }
    }

    /// What the template runs from the start of each sandbox.
    fn service(&self, image: &EngineImage) -> Option<ServiceSettings> {
        let run = self.start_cmd.as_deref().or(self.ready_cmd.as_ref().map(|_| "true"))?;
        // With no working folder, these start in the user's home, as the steps did.
        let start = if image.config.config.working_dir.is_empty() { "cd 2> /dev/null; " } else { "" };
        let ready = self.ready_cmd.as_ref().map(|ready| format!("{start}{ready}"));
        Some(ServiceSettings { name: "start".into(), run: format!("{start}{run}"), ready })
    }
}

/// A build's failure for its client, who cannot read the server's log.
fn for_client(failure: Failure) -> Error {
    match failure.findings.iter().find_map(|finding| finding.output.as_deref()) {
        Some(output) => Error::invalid(format!("the build failed:\n{}", printable(output))),
        None => failure.into(),
    }
}

/// Whether it is a registry's reference that the operator has listed. An image's id, a file and sandcast's own tags never are.
fn is_listed(server: &Server, image: &str) -> bool {
    let is_id = image.trim_start_matches("sha256:").chars().all(|c| c.is_ascii_hexdigit());
    let is_reference = Reference::parse(image).is_some()
        && !has_transport(image)
        && !is_id
        && !image.contains("sandcast.local/");
    let matches = |pattern: &String| glob::Pattern::new(pattern).is_ok_and(|pattern| pattern.matches(image));
    let is_a_template =
        server.options.templates.iter().any(|(_, source)| source == image && source.contains([':', '/']));
    is_reference && (is_a_template || server.options.builds.iter().flatten().any(matches))
}

impl Work {
    fn build(&self, owner: &str, name: &str, definition: &Definition) -> Answer<Made> {
        let context = self.server.context;
        let (from, base, class) = self.base_of(owner, definition)?;
        let recipe = recipe::recipe(&from, &base.config, &definition.steps).map_err(Error::invalid)?;
        let folder = Scratch::new()?;
        let project = Project::empty(Root(folder.path.clone()));
        fs_err::create_dir_all(project.context(CLASS))?;
        for (index, hash) in recipe.archives.iter().enumerate() {
            let copied = std::fs::copy(
                uploads::path_of(self.server, owner, hash)?,
                project.context(CLASS).join(index.to_string()),
            );
            copied.map_err(|_| Error::invalid("the files of a COPY were not uploaded"))?;
        }
        let manifest = project.load(CLASS, &Source::new("template.json", &json::pretty(&recipe.manifest)))?;
        let options = BuildOptions { fresh: definition.force == Some(true), ..BuildOptions::default() };
        let called = format!("template:{}", self.own_template(owner, name)?.0.name);
        terminal::progress("Building", format!("{called} of {owner}"));
        let job = Job { context, project: &project, class: &manifest, options: &options };
        let built = job.image(None).map_err(for_client)?;
        self.sandboxes.service.shelf(context).keep(&built.image)?;
        self.store().note_made(&built.image.id)?;
        let record =
            Record { is_unlocked: true, class: None, ..Record::new(&called, &built.image, host::now())? };
        Ok(Made {
            files: built.image.id.clone(),
            record,
            class,
            services: Vec::from_iter(definition.service(&built.image)),
        })
    }

    /// What the manifest calls the base, the base itself, and the operator's template that it stands on.
    fn base_of(&self, owner: &str, definition: &Definition) -> Answer<(String, EngineImage, Option<String>)> {
        let Some(name) = &definition.from_image else {
            let boot = self.boot(owner, definition.from_template.as_deref().unwrap_or_default())?;
            return Ok((shelf::tag_of(&boot.start.id), boot.start, boot.origin.class));
        };
        let base = self.server.context.engine.obtain(name, None)?;
        // A manifest takes no `latest`.
        let floats = Reference::parse(name).is_some_and(|reference| reference.selector() == "latest");
        let pinned = base.repo_digests.first().map(ToString::to_string);
        Ok((if floats { pinned.unwrap_or(name.clone()) } else { name.clone() }, base, None))
    }
}
