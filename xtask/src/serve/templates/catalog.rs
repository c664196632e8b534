//! Finding a template by any of its names, what a sandbox of it starts with, and saving a sandbox as one.

use sandcast_core::host;
use sandcast_core::manifest::validate::made_of;
use sandcast_core::oci::sha256_hex;
use sandcast_core::support::did_you_mean;
use sandcast_images::engine::EngineImage;
use serde_json::{Value, json};

use crate::sandbox::served::Origin;
use crate::sandbox::template::{Build, DEFAULT_TAG, Made, Template};
use crate::sandbox::{Conditions, Record};
use crate::serve::control::{cpu_count, memory_mb};
use crate::serve::error::{Answer, Error};
use crate::serve::limits;
use crate::serve::workers::Work;
use crate::store::Subject;

const MAX_NAME_BYTES: usize = 128;

/// What a new sandbox of a template starts with.
pub struct Boot {
    pub origin: Origin,
    pub start: EngineImage,
    /// What its record says of the image.
    pub record: Record,
    pub conditions: Conditions,
}

impl Work {
    /// Finds what a new sandbox starts from. `name` is a template's name or id, and perhaps `:` and a tag or a build's
    /// id.
    pub fn boot(&self, owner: &str, name: &str) -> Answer<Boot> {
        let server = self.server;
        let (template, tag) = self.any_template(owner, name)?;
        let build = build_of(&template, &tag)?;
        let Some(made) = build.made.clone() else {
            return Err(Error::not_found(format!("a ready build of {name:?} does not exist")));
        };
        let start = match server.classes.get(&template.id) {
            Some(class) => class.start(server.context, &self.sandboxes.service, &server.variables)?,
            None => self.sandboxes.service.shelf(server.context).get(&made.files)?,
        };
        let conditions = self.conditions_of(build)?;
        Ok(Boot {
            origin: Origin { id: template.id, name: template.name, class: made.class },
            start,
            record: made.record,
            conditions,
        })
    }

    /// The conditions of a built template. They are those of its class as the operator has them today, or else the
    /// server's own. A build's size only lowers them.
    pub(super) fn conditions_of(&self, build: &Build) -> Answer<Conditions> {
        let mut conditions = match build.made.as_ref().and_then(|made| made.class.as_ref()) {
            Some(name) => {
                let gone = || {
                    Error::not_found(format!(
                        "the template {name:?} that this one stands on does not exist any more"
                    ))
                };
                self.server.classes.get(name).ok_or_else(gone)?.conditions.clone()
            }
            None => self.server.options.conditions.over(&Conditions::defaults()),
        };
        conditions.services.extend(build.made.iter().flat_map(|made| made.services.clone()));
        if let Some(count) = build.cpus
            && (1..cpu_count(&conditions)).contains(&count)
        {
            conditions.cpus = Some(count.to_string());
        }
        if let Some(size) = build.memory_mb
            && (6..memory_mb(&conditions)).contains(&size)
        {
            conditions.memory = format!("{size}m");
        }
        Ok(conditions)
    }

    pub(super) fn status_of(&self, build: &Build) -> &'static str {
        match &build.builder {
            _ if build.made.is_some() => "ready",
            _ if build.failure.is_some() => "error",
            None => "waiting",
            Some(keeper) if self.store().is_locked(Subject::Keeper, keeper).unwrap_or(true) => "building",
            Some(_) => "error",
        }
    }

    /// The operator's template of that name, or else the owner's. Also gives the tag that the name asks for.
    pub(super) fn any_template(&self, owner: &str, name: &str) -> Answer<(Template, String)> {
        let (bare, tag) = split(name);
        match self.class_as_template(bare) {
            Some(class) => Ok((class, tag.to_owned())),
            None => self.own_template(owner, name),
        }
    }

    pub(super) fn own_template(&self, owner: &str, name: &str) -> Answer<(Template, String)> {
        let (bare, tag) = split(name);
        self.refuse_class(bare)?;
        if is_name(bare) {
            for id in [&Template::id_of(owner, bare), bare] {
                if let Some(template) = self.store().template(owner, id)? {
                    return Ok((template, tag.to_owned()));
                }
            }
        }
        if bare.starts_with("code-interpreter") {
            return Err(Error::left_out("the code interpreter"));
        }
        Err(Error::not_found(format!(
            "the template {bare:?} does not exist; {}",
            did_you_mean(bare, self.server.classes.names())
        )))
    }

    /// Changes one of the owner's templates, with no other writer in between.
    pub(super) fn change_template<T>(
        &self,
        owner: &str,
        name: &str,
        change: impl FnOnce(&mut Template, &str) -> Answer<T>,
    ) -> Answer<T> {
        self.store().transaction(|| {
            let changed = self
                .own_template(owner, name)
                .and_then(|(mut template, tag)| Ok((change(&mut template, &tag)?, template)));
            if let Ok((_, template)) = &changed {
                self.store().put_template(template)?;
            }
            Ok(changed.map(|(value, _)| value))
        })?
    }

    /// Adds a build to the owner's template of that name, which is made if need be. The name may carry one more tag.
    pub(super) fn add_build(&self, owner: &str, name: &str, mut build: Build) -> Answer<(Template, Build)> {
        let (bare, tag) = split(name);
        self.refuse_class(bare)?;
        if !is_name(bare) {
            return Err(Error::invalid(format!(
                "a template's name has up to {MAX_NAME_BYTES} letters, digits, `-`, `_` and `.`"
            )));
        }
        if name.contains(':') || build.tags.is_empty() {
            build.tags.push(tag.to_owned());
        }
        let build = Build {
            id: uuid(host::random()),
            created_at: host::now(),
            tags: checked_tags(build.tags.clone())?,
            ..build
        };
        let store = self.store();
        store.transaction(|| {
            let mut template = match store.template(owner, &Template::id_of(owner, bare))? {
                Some(known) => known,
                None if store.templates(owner)?.len() >= limits::TEMPLATES_PER_OWNER => {
                    return Ok(Err(Error::too_many(format!(
                        "an owner has at most {} templates and snapshots",
                        limits::TEMPLATES_PER_OWNER
                    ))));
                }
                None => Template::new(owner, bare, host::now()),
            };
            if template.builds.len() >= limits::BUILDS_PER_TEMPLATE {
                let Some(oldest) =
                    template.builds.iter().position(|build| template.tags_of(build).is_empty())
                else {
                    return Ok(Err(Error::too_many(format!(
                        "a template has at most {} builds with tags",
                        limits::BUILDS_PER_TEMPLATE
                    ))));
                };
                template.builds.remove(oldest);
            }
            template.builds.push(build.clone());
            store.put_template(&template)?;
            Ok(Ok((template, build)))
        })?
    }

    /// Makes a template of a sandbox's files of this moment.
    pub fn save_as_template(&self, owner: &str, id: &str, name: Option<&str>) -> Answer<Value> {
        let turn = self.turn(Some(owner), id)?;
        let named = turn.named()?;
        let class = named.served.and_then(|served| served.template.class);
        let of_class = class
            .as_ref()
            .and_then(|name| self.server.classes.get(name))
            .map_or(&[][..], |class| &class.conditions.services);
        let services =
            named.conditions.services.into_iter().filter(|service| !of_class.contains(service)).collect();
        let record = self.store().get(id)?.of_its_image();
        let made = Made { files: turn.snapshot()?, record, class, services };

        let name = name.map_or_else(|| format!("snapshot-{}", host::unique_id()), str::to_owned);
        let (template, build) =
            self.add_build(owner, &name, Build { sandbox: Some(id.to_owned()), ..Build::default() })?;
        self.change_template(owner, &template.id, |template, _| {
            template.finish(&build.id, Ok(made), host::now());
            Ok(describe_snapshot(template, split(&name).1))
        })
    }

    /// An operator's template, as one with a single build and no owner.
    pub(super) fn class_as_template(&self, name: &str) -> Option<Template> {
        let class = self.server.classes.get(name)?;
        let created_at = class.record.started_at.clone();
        let id = uuid(hex::decode(sha256_hex(class.image.id.as_str())).ok()?.first_chunk().copied()?);
        let made = Made {
            files: class.image.id.clone(),
            record: class.record.clone(),
            class: Some(name.to_owned()),
            services: Vec::new(),
        };
        Some(Template {
            id: name.to_owned(),
            tags: [(DEFAULT_TAG.to_owned(), id.clone())].into(),
            builds: vec![Build { id, created_at: created_at.clone(), made: Some(made), ..Build::default() }],
            ..Template::new("", name, created_at)
        })
    }

    fn refuse_class(&self, name: &str) -> Answer<()> {
        match self.server.classes.get(name) {
            Some(_) => Err(Error::new(
                http::StatusCode::FORBIDDEN,
                format!("{name:?} is the operator's template, which only its manifest changes"),
            )),
            None => Ok(()),
        }
    }
}

pub fn build_of<'a>(template: &'a Template, tag: &str) -> Answer<&'a Build> {
    template.build(tag).ok_or_else(|| {
        let has_failed = template.builds.last().is_some_and(|build| build.failure.is_some());
        let why = if has_failed { "; its last build failed" } else { "" };
        Error::not_found(format!("the tag {tag:?} of the template {:?} does not exist{why}", template.name))
    })
}

pub fn checked_tags(tags: Vec<String>) -> Answer<Vec<String>> {
    if tags.len() > limits::BUILDS_PER_TEMPLATE || !tags.iter().all(|tag| is_name(tag)) {
        return Err(Error::invalid(format!(
            "a template has up to {} tags, each of letters, digits, `-`, `_` and `.`",
            limits::BUILDS_PER_TEMPLATE
        )));
    }
    Ok(tags)
}

pub fn describe_snapshot(template: &Template, tag: &str) -> Value {
    json!({ "snapshotID": format!("{}:{tag}", template.id), "names": [format!("{}:{tag}", template.name)] })
}

fn split(name: &str) -> (&str, &str) {
    name.split_once(':').unwrap_or((name, DEFAULT_TAG))
}

fn is_name(text: &str) -> bool {
    made_of(text, "_.-") && text.len() <= MAX_NAME_BYTES
}

fn uuid(bytes: [u8; 16]) -> String {
    let digits = hex::encode(bytes);
    [&digits[..8], &digits[8..12], &digits[12..16], &digits[16..20], &digits[20..]].join("-")
}
