//! Building a class, for every command that does.

use super::{Context, check};
use crate::diagnostic::{Code, Diagnostic, Exit, Result};
use crate::engine::{Build, Engine, EngineImage, Network, bootstrap};
use crate::host::home::Home;
use crate::host::{git, terminal};
use crate::image::Image;
use crate::manifest::Class;
use crate::oci::{Platform, Reference, sha256_hex};
use crate::project::Project;
use crate::recipe::{Base, Recipe};
use crate::render;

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
}

pub struct Built {
    pub image: Image,
    pub base: Image,
    pub notes: Vec<Diagnostic>,
}

/// Builds a class under its own tag, unless its committed Dockerfile is not what it renders to.
pub fn build_checked(
    context: &Context,
    project: &Project,
    class: &Class,
    options: &BuildOptions,
) -> Result<Built> {
    Exit::Refused.unless_empty(check::check_class(project, class)?.findings)?;
    let mut built = build(context, project, class, options)?;
    built.image.name = tag_of(project, &class.name);
    Engine::new().tag(&built.image.id, &built.image.name)?;
    Ok(built)
}

/// Builds a class, and leaves the image with no tag.
pub fn build(context: &Context, project: &Project, class: &Class, options: &BuildOptions) -> Result<Built> {
    let engine = Engine::new();
    let (base_name, base) = base_image(context, &engine, class, options)?;
    let about_base = Base {
        reference: options.base.clone().unwrap_or(base_name.clone()),
        digest: Some(base.digest(&base_name)),
        layers: base.config.rootfs.diff_ids.len(),
        stand_in: options.base.is_some(),
    };
    let recipe = Recipe::new(class, git::commit(&project.root.0, "HEAD"), about_base);
    terminal::progress("Building", format!("{} on {base_name}", class.name));
    let image = engine.build(&Build {
        class,
        rendered: &render::dockerfile(class, &base_name),
        context: &project.context(&class.name),
        recipe: &recipe,
        network: options.network,
        no_cache: options.fresh,
    })?;
    let notes = notes_on_base(class, &recipe.base, &base);
    Ok(Built {
        image: Image::from_engine(&engine, &class.name, image),
        base: Image::from_engine(&engine, &base_name, base),
        notes,
    })
}

/// One tag for each class of each checkout, in a namespace that is no user's.
pub fn tag_of(project: &Project, class: &str) -> String {
    let name = project.settings.name.as_ref().map_or(class.to_owned(), |name| format!("{name}-{class}"));
    format!("sandcast.local/{name}:{:.8}", sha256_hex(project.root.0.as_os_str().as_encoded_bytes()))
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
        None => class.manifest.from.clone(),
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
