//! The image that a class is built on.

use super::platforms;
use super::{BuildOptions, bootstrap, closure};
use crate::engine::{Engine, EngineImage};
use crate::host::git;
use crate::host::home::cache_key;
use crate::image::{Context, Image, Place, has_transport, parse_reference};
use crate::manifest::{Base, Class, Recipe};
use crate::oci::{Digest, Platform, Reference};
use crate::project::Project;
use crate::support::{Code, Diagnostic, Result, problem};

#[derive(Clone)]
pub struct BaseImage {
    pub name: String,
    /// As `FROM` takes it: `name`, unless that means another platform's image to the engine.
    pub local_name: String,
    pub image: EngineImage,
    /// The value of `--base`, unless that is the manifest's own base by another name.
    pub stand_in: Option<String>,
}

impl BaseImage {
    /// Has the engine hold it.
    pub fn of(context: &Context, class: &Class, options: &BuildOptions) -> Result<Self> {
        let (engine, from) = (&context.engine, &class.manifest.from);
        let platform = platforms::chosen(engine, class, options.platform.as_ref())?;
        let own = class.lock.as_ref().map_or(from.clone(), |lock| lock.base.pinned(from));
        let is_beside = class.manifest.platform.is_none() && is_foreign(engine, platform.as_ref())?;
        let obtain = |name: String| match &platform {
            Some(platform) if is_beside => Self::loaded(context, name, platform),
            _ => {
                let image = engine.obtain(&name, platform.as_ref().map(Platform::to_string).as_deref())?;
                Ok(Self { local_name: name.clone(), name, image, stand_in: None })
            }
        };
        let name = match options.base.as_deref() {
            None => {
                let hint = "check the name and `docker login`; on a machine with no registry, try `--base bootstrap`";
                return obtain(own).map_err(|mut failure| {
                    let of_registry =
                        failure.findings.iter_mut().filter(|finding| finding.code == Code::Registry);
                    of_registry
                        .for_each(|finding| *finding = finding.clone().at(class.locate("from")).hint(hint));
                    failure
                });
            }
            Some("bootstrap") => bootstrap::base(
                engine,
                &context.home,
                platform.as_ref().filter(|platform| !platform.accepts(&Platform::native())),
            )?,
            Some(given)
                if Reference::parse(given).is_some()
                    && !has_transport(given)
                    && !given.starts_with("sha256:") =>
            {
                given.to_owned()
            }
            Some(given) => Image::open(given, context, platform.as_ref())?.name_in(engine)?,
        };
        let base = obtain(name)?;
        Ok(match engine.find_image(&own)? {
            Some(same) if same.id == base.image.id => Self { local_name: own.clone(), name: own, ..base },
            _ => Self { stand_in: options.base.clone(), ..base },
        })
    }

    /// Docker's own store has one platform under a name, so a pull would take the name from the engine's.
    fn loaded(context: &Context, name: String, platform: &Platform) -> Result<Self> {
        let (engine, key) = (&context.engine, cache_key("platforms", &(&name, platform.to_string())));
        // What a digest names does not change, so `--offline` need not ask again.
        let (local_name, digest): (String, Option<Digest>) = match context.home.recall::<(String, _)>(&key) {
            Some(known) if name.contains('@') && engine.find_image(&known.0)?.is_some() => known,
            _ => {
                let found = Image::open(&name, context, Some(platform))?;
                (found.name_in(engine)?, matches!(found.place, Place::Stored(_)).then_some(found.digest))
            }
        };
        context.home.remember(&key, &(&local_name, &digest));
        let mut image = engine.obtain(&local_name, Some(&platform.to_string()))?;
        if let Some(digest) = digest {
            image.repo_digests.insert(0, parse_reference(&name)?.with_digest(&digest));
        }
        Ok(Self { name, local_name, image, stand_in: None })
    }

    pub fn recipe(&self, project: &Project, class: &Class, context: &Context) -> Recipe {
        let base = Base {
            reference: self.stand_in.clone().unwrap_or(class.manifest.from.clone()),
            digest: Some(closure::pin(&self.name, &self.image).digest),
            layers: self.image.diff_ids().len(),
            stand_in: self.stand_in.is_some(),
        };
        Recipe::new(class, context.or_note(git::commit(&project.root.0, "HEAD")).flatten(), base)
    }

    /// The same image with the blobs that nodes know it by. `None` if it came from no registry.
    pub fn in_registry(&self, context: &Context) -> Result<Option<Image>> {
        let Some((reference, digest)) = Reference::parse(&self.name).zip(self.image.digest_in(&self.name))
        else {
            return Ok(None);
        };
        let repository = context.source(&reference);
        let problem =
            problem!(BaseRecompressed, "the layers of {} cannot be had from its registry", self.name);
        match Image::from_registry(&repository, digest.as_str(), Some(&self.image.config.platform)) {
            Ok(image) => Ok(Some(image)),
            // An engine on containerd lists a digest also for an image that was never pushed.
            Err(failure) if failure.is(Code::NoSuchImage) || digest == self.image.id => {
                let hint = "they are compressed anew, so a node that has the base pulls it again";
                context.note(problem.because(failure).hint(hint));
                Ok(None)
            }
            Err(failure) => Err(failure.and(problem.hint(
                "`images --recompress-base` does without; a node that has the base then pulls it again",
            ))),
        }
    }

    pub fn notes(&self, class: &Class) -> Vec<Diagnostic> {
        let (name, user, mut notes) = (&class.name, &self.image.config.config.user, Vec::new());
        if let Some(stand_in) = &self.stand_in {
            let from = &class.manifest.from;
            let note =
                problem!(StandInBase, "`{name}` was built on the stand-in base `{stand_in}`, not on {from}");
            notes.push(note.hint("sizes and versions will differ on the real base"));
        }
        if class.manifest.config.user.is_none() && !matches!(user.split(':').next(), Some("" | "root" | "0"))
        {
            let note = problem!(BaseUserDropped, "the base runs as `{user}`, but `{name}` runs as root");
            let hint = format!("to keep that user, set `config.user` to \"{user}\"");
            notes.push(note.at(class.locate("from")).hint(hint));
        }
        notes
    }
}

pub fn is_foreign(engine: &Engine, platform: Option<&Platform>) -> Result<bool> {
    platform.map_or(Ok(false), |platform| Ok(!engine.platform()?.accepts(platform)))
}
