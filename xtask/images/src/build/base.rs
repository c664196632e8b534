//! The image that a class is built on.

use sandcast_core::host::git;
use sandcast_core::host::home::cache_key;
use sandcast_core::manifest::{Base, Class, Recipe};
use sandcast_core::oci::{Digest, Platform, Reference};
use sandcast_core::support::{Code, Diagnostic, Result, problem};

use super::{BuildOptions, Job, bootstrap, closure, inputs, platforms, vendor};
use crate::engine::{Engine, EngineImage};
use crate::image::{Context, Image, Place, has_transport, parse_reference};

/// The image that a class is built on, as the engine has it.
#[derive(Clone)]
pub struct BaseImage {
    pub name: String,
    /// As `FROM` takes it: `name`, unless that means another platform's image to the engine.
    pub local_name: String,
    pub image: EngineImage,
    /// The value of `--base`, unless that is the manifest's own base by another name.
    pub stand_in: Option<String>,
    blobs: Blobs,
}

/// Where the blobs are that nodes know a base by.
#[derive(Clone)]
enum Blobs {
    /// In the registry that its name has.
    ByName,
    Known(Box<Image>),
    /// It is a parent that was built here, on this.
    Below(Box<BaseImage>),
}

impl BaseImage {
    /// A base whose blobs are those of the registry that its name points to.
    pub fn new(name: String, image: EngineImage) -> Self {
        Self { local_name: name.clone(), name, image, stand_in: None, blobs: Blobs::ByName }
    }

    /// Has the engine hold it. A parent is built first, unless it is up to date.
    pub fn of(context: &Context, class: &Class, options: &BuildOptions) -> Result<Self> {
        if let Some(parent) = &class.parent {
            return Self::of_parent(context, class, parent, options);
        }
        let engine = &context.engine;
        let platform = platforms::chosen(engine, class, options.platform.as_ref())?;
        let own = class.pinned_base();
        let is_beside = class.manifest.platform.is_none() && is_foreign(engine, platform.as_ref())?;
        let obtain = |name: String| match &platform {
            Some(platform) if is_beside => Self::loaded(context, name, platform),
            _ => {
                let image = engine.obtain(&name, platform.as_ref().map(Platform::to_string).as_deref())?;
                Ok(Self::new(name, image))
            }
        };
        let name = match options.base.as_deref() {
            None => {
                if let Some(kept) = vendor::kept_base(context, class, platform.as_ref())? {
                    let mut base = Self::held(engine, own, kept)?;
                    base.image.repo_digests.insert(0, parse_reference(&base.name)?);
                    return Ok(base);
                }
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

    fn of_parent(context: &Context, class: &Class, parent: &Class, options: &BuildOptions) -> Result<Self> {
        if let Some(published) = &options.parent {
            return Self::held(&context.engine, parent.name.clone(), (**published).clone());
        }
        // A child may be for only one of its parent's platforms.
        let platform = platforms::chosen(&context.engine, class, options.platform.as_ref())?;
        let options = &BuildOptions { platform, ..options.clone() };
        let job = Job { context, project: &context.project()?, class: parent, options };
        let (tag, image) = job.once()?;
        let below = Self::of(context, parent, options)?;
        let stand_in = below.stand_in.clone();
        Ok(Self {
            name: parent.name.clone(),
            local_name: tag,
            image,
            stand_in,
            blobs: Blobs::Below(below.into()),
        })
    }

    fn held(engine: &Engine, name: String, stored: Image) -> Result<Self> {
        let local_name = stored.name_in(engine)?;
        let image = engine.image(&local_name)?;
        Ok(Self { name, local_name, image, stand_in: None, blobs: Blobs::Known(stored.into()) })
    }

    /// Loads a base of another platform under a name of its own. Docker's own store has one platform under a name, so
    /// a pull would take the name from the engine's.
    fn loaded(context: &Context, name: String, platform: &Platform) -> Result<Self> {
        let engine = &context.engine;
        let key = cache_key("platforms", &(&name, platform.to_string()));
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
        Ok(Self { local_name, ..Self::new(name, image) })
    }

    /// The recipe of the job's image, when it is built on this.
    pub fn recipe(&self, Job { context, project, class, options }: Job) -> Result<Recipe> {
        let layers = self.image.diff_ids().len();
        let of_parent = if class.parent.is_some() { Recipe::of(&self.image.config)? } else { None };
        let base = of_parent.map_or_else(
            || Base {
                reference: self.stand_in.clone().unwrap_or(class.base().to_owned()),
                digest: Some(closure::pin(&self.name, &self.image).digest),
                layers,
                stand_in: self.stand_in.is_some(),
            },
            |recipe| recipe.base,
        );
        Ok(Recipe {
            parent_layers: class.parent.as_ref().map(|_| layers),
            inputs: if options.omits_inputs { None } else { inputs::of_release(project, class)? },
            ..Recipe::new(class, context.or_note(git::commit(&project.root.0, "HEAD")).flatten(), base)
        })
    }

    /// The same image with the blobs that nodes know it by. `None` if it came from no registry.
    pub fn in_registry(&self, context: &Context) -> Result<Option<Image>> {
        match &self.blobs {
            Blobs::Known(image) => return Ok(Some((**image).clone())),
            Blobs::Below(below) => return below.in_registry(context),
            Blobs::ByName => {}
        }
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

    /// The base's blobs, if they can be had without asking its registry.
    pub fn at_hand(&self) -> Option<Image> {
        match &self.blobs {
            Blobs::Known(image) => Some((**image).clone()),
            Blobs::Below(below) => below.at_hand(),
            Blobs::ByName => None,
        }
    }

    pub fn notes(&self, class: &Class) -> Vec<Diagnostic> {
        let name = &class.name;
        let user = &self.image.config.config.user;
        let mut notes = Vec::new();
        if let Some(stand_in) = &self.stand_in {
            let from = class.base();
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

/// Whether the platform is another than the engine's own.
pub fn is_foreign(engine: &Engine, platform: Option<&Platform>) -> Result<bool> {
    platform.map_or(Ok(false), |platform| Ok(!engine.platform()?.accepts(platform)))
}
