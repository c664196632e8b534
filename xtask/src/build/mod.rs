//! Building a class, for every command that does.

pub mod bootstrap;
pub mod closure;
pub mod unpacked;

use unpacked::Clean;

use crate::dockerfile::render;
use crate::engine::{Build, Engine, EngineImage, Network};
use crate::host::home::Home;
use crate::host::undo::Undo;
use crate::host::{git, terminal};
use crate::image::pack::Packer;
use crate::image::registry::Repository;
use crate::image::{Image, gzip};
use crate::manifest::Class;
use crate::manifest::lock::PinnedImage;
use crate::manifest::locked::Mode;
use crate::manifest::recipe::{Base, Recipe};
use crate::oci::{Platform, Reference};
use crate::project::context::Context;
use crate::project::{Project, check};
use crate::support::diagnostic::{Code, Diagnostic, Exit, Result};

#[derive(clap::Args, Default, Clone)]
#[command(next_help_heading = "Build options")]
pub struct BuildOptions {
    /// Build on this base instead of the manifest's; `bootstrap` makes one from this machine's apt mirror
    #[arg(long, value_name = "IMAGE|bootstrap")]
    pub base: Option<String>,
    /// The network that the build's commands use
    #[arg(long, value_enum, default_value_t)]
    pub network: Network,
    /// Use no cached layer, so that apt sees today's packages
    #[arg(long)]
    pub fresh: bool,
    /// Build a locked class from what `vendor` saved, with no network
    #[arg(long, conflicts_with = "network")]
    pub offline: bool,
}

pub struct Built {
    pub image: Image,
    pub base: Image,
    pub notes: Vec<Diagnostic>,
    base_pin: PinnedImage,
    _remove: Undo,
}

pub struct CleanBuild {
    pub clean: Clean,
    pub notes: Vec<Diagnostic>,
    level: u32,
    /// The base as its registry has it, if it has one that answers.
    base: Option<Image>,
}

impl BuildOptions {
    fn mode(&self) -> Mode {
        if self.offline { Mode::Offline } else { Mode::Install }
    }
}

impl CleanBuild {
    /// A packer that keeps the base's own blobs, so that a node that has them need not pull them.
    pub fn packer(&self) -> Result<Packer> {
        let mut packer = Packer::new(self.level)?;
        self.base.iter().for_each(|base| packer.reuse(base));
        Ok(packer)
    }
}

/// Builds a class under its own tag, unless its committed Dockerfile is not what it renders to.
pub fn build_checked(
    context: &Context,
    project: &Project,
    class: &Class,
    options: &BuildOptions,
) -> Result<Built> {
    Exit::Refused.unless_empty(check::check_class(project, class)?.findings)?;
    build_tagged(context, project, class, options)
}

/// For a class that has passed its checks.
pub fn build_tagged(
    context: &Context,
    project: &Project,
    class: &Class,
    options: &BuildOptions,
) -> Result<Built> {
    let mut built = build(context, project, class, options)?;
    built.image.name = project.tag_of(&class.name);
    Engine::new().tag(&built.image.id, &built.image.name)?;
    Ok(built)
}

/// Builds a class. The image goes when the result is dropped.
pub fn build(context: &Context, project: &Project, class: &Class, options: &BuildOptions) -> Result<Built> {
    let mut built = build_in(context, project, class, options, options.mode())?;
    if options.offline {
        // The vendored files went in as a layer, which would count against the size.
        let engine = Engine::new();
        let parcel =
            Clean::of(&built.image, built.base.config.rootfs.diff_ids.len())?.full(Packer::new(0)?)?;
        built.image = Image::from_engine(&engine, &class.name, parcel.any_image()?.load_into(&engine)?);
        built._remove = engine.hold(&built.image.id)?;
    }
    Ok(built)
}

/// A build with no cache, normalised as it would be published.
pub fn build_clean(
    context: &Context,
    project: &Project,
    class: &Class,
    options: &BuildOptions,
) -> Result<CleanBuild> {
    let Built { image, base, notes, base_pin, _remove } =
        build_in(context, project, class, &BuildOptions { fresh: true, ..options.clone() }, options.mode())?;

    let clean = Clean::of(&image, base.config.rootfs.diff_ids.len())?;
    let in_registry = Reference::parse(&base.name)
        .filter(|_| !base_pin.is_local && !options.offline)
        .and_then(|reference| {
            Image::from_registry(
                &Repository::new(&reference),
                base_pin.digest.as_str(),
                Some(&base.config.platform),
            )
            .ok()
        });
    Ok(CleanBuild { clean, notes, level: gzip::level_of(&class.manifest), base: in_registry })
}

pub fn build_in(
    context: &Context,
    project: &Project,
    class: &Class,
    options: &BuildOptions,
    mode: Mode,
) -> Result<Built> {
    let engine = Engine::new();
    let (base_name, base) = base_image(context, &engine, class, options)?;
    closure::hold_images(class, &engine, &base)?;
    let own_context = (mode != Mode::Install)
        .then(|| closure::context_for(project, class, mode, &base.config.platform))
        .transpose()?;
    let base_pin = closure::pin(&base_name, &base);
    let about_base = Base {
        reference: options.base.clone().unwrap_or(class.manifest.from.clone()),
        digest: Some(base_pin.digest.clone()),
        layers: base.config.rootfs.diff_ids.len(),
        stand_in: options.base.is_some(),
    };
    let recipe = Recipe::new(class, git::commit(&project.root.0, "HEAD"), about_base);
    terminal::progress("Building", format!("{} on {base_name}", class.name));
    let (image, _remove) = engine.build(&Build {
        class,
        rendered: &render::dockerfile_for(class, &base_name, mode),
        context: &own_context.as_ref().map_or(project.context(&class.name), |scratch| scratch.path.clone()),
        recipe: &recipe,
        network: if mode == Mode::Offline { Network::None } else { options.network },
        no_cache: options.fresh,
    })?;
    let notes = notes_on_base(class, &recipe.base, &base);
    Ok(Built {
        image: Image::from_engine(&engine, &class.name, image),
        base: Image::from_engine(&engine, &base_name, base),
        notes,
        base_pin,
        _remove,
    })
}

/// The base in the engine, and a name for it that `FROM` takes.
pub fn base_image(
    context: &Context,
    engine: &Engine,
    class: &Class,
    options: &BuildOptions,
) -> Result<(String, EngineImage)> {
    let platform = class.manifest.platform.as_deref();
    let name = match options.base.as_deref() {
        None => class
            .lock
            .as_ref()
            .map_or(class.manifest.from.clone(), |lock| lock.base.pinned(&class.manifest.from)),
        Some("bootstrap") => bootstrap::base(engine, &Home::find()?)?,
        Some(given)
            if Reference::parse(given).is_some()
                && !crate::image::has_transport(given)
                && !given.starts_with("sha256:") =>
        {
            given.to_owned()
        }
        Some(given) => Image::open(given, &context.folder.0, platform.and_then(Platform::parse).as_ref())?
            .name_in(engine)?,
    };
    let image = engine.obtain(&name, platform).map_err(|mut failure| {
        for finding in failure
            .findings
            .iter_mut()
            .filter(|finding| finding.code == Code::Registry && options.base.is_none())
        {
            let hint =
                "check the name and `docker login`; on a machine with no registry, try `--base bootstrap`";
            *finding = finding.clone().at(class.locate("from")).hint(hint);
        }
        failure
    })?;
    Ok((name, image))
}

fn notes_on_base(class: &Class, about: &Base, base: &EngineImage) -> Vec<Diagnostic> {
    let mut notes = Vec::new();
    if about.stand_in {
        let message = format!(
            "`{}` was built on the stand-in base `{}`, not on {}",
            class.name, about.reference, class.manifest.from
        );
        notes.push(
            Diagnostic::new(Code::StandInBase, message)
                .hint("sizes and versions will differ on the real base"),
        );
    }
    let user = &base.config.config.user;
    if class.manifest.config.user.is_none() && !matches!(user.split(':').next(), Some("" | "root" | "0")) {
        let note = Diagnostic::new(
            Code::BaseUserDropped,
            format!("the base runs as `{user}`, but `{}` runs as root", class.name),
        );
        notes.push(
            note.at(class.locate("from")).hint(format!("to keep that user, set `config.user` to \"{user}\"")),
        );
    }
    notes
}
