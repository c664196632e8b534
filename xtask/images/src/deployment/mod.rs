//! An installation as `images`, `init` and `plan` all load it, so that they agree on every name.

pub mod installation;
pub mod lookup;

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use installation::{Installation, previous_release};
pub use lookup::ImageOptions;
use sandcast_core::host::{Root, git};
use sandcast_core::manifest::kinds::conda::ALIAS;
use sandcast_core::manifest::{Tail, recipe};
use sandcast_core::oci::Reference;
use sandcast_core::project::settings::profile::{EXAMPLE, Mode, Overlays};
use sandcast_core::project::{Profile, Project, ProjectFile, overlay};
use sandcast_core::support::{
    Code, Diagnostic, Failure, Result, Source, diagnostic, did_you_mean, printable, problem, quote,
};

use crate::image::registry::Repository;
use crate::image::signature::Verifier;
use crate::image::{Artifact, Context, Destination};

#[derive(clap::Args, Default)]
pub struct DeploymentOptions {
    /// An installation's profile. Without one, the project's own release is meant
    #[arg(long, value_name = "FILE")]
    pub profile: Option<PathBuf>,
    /// Use this registry, such as registry.example.com/team, instead of the profile's
    #[arg(long)]
    pub registry: Option<String>,
}

/// An installation, with the checkout and the registry that belong to it.
pub struct Deployment {
    pub installation: Installation,
    pub project: Option<Project>,
    /// The checkout or, with none, the profile's folder.
    pub root: Root,
    pub destination: Destination,
    /// The name of the file that describes the installation.
    pub origin: String,
    /// The key whose signature a release needs.
    pub trust: Option<Verifier>,
}

impl Deployment {
    /// Loads the profile and the project, for a command that only reads the registry.
    pub fn load(context: &Context, options: &DeploymentOptions) -> Result<Self> {
        Self::read(context, options, false)
    }

    /// Loads the profile and the project, for a command that will push.
    pub fn load_to_push(context: &Context, options: &DeploymentOptions) -> Result<Self> {
        Self::read(context, options, true)
    }

    fn read(context: &Context, options: &DeploymentOptions, will_push: bool) -> Result<Self> {
        let here = &context.cwd;
        let path = options.profile.as_ref().map(|path| here.show(&here.join(path)));
        let profile = path
            .as_ref()
            .map_or(Ok(Profile::release()), |path| Profile::parse(&read_or_advise(here, path, EXAMPLE)?))?;
        let project =
            if path.is_none() { Some(context.project()?) } else { Project::find_optional(&here.0)? };
        let checkout = project
            .as_ref()
            .map(|project| (&project.settings, project.class_names().map(str::to_owned).collect()));
        let installation = Installation::new(&profile, checkout, options.registry.as_deref())?;
        let profile_folder = path
            .as_ref()
            .and_then(|path| Some(here.join(path).parent()?.to_owned()))
            .unwrap_or(here.0.clone());
        let origin = path.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or(ProjectFile::PATH);
        let root = project.as_ref().map_or(Root(profile_folder.clone()), |project| project.root.clone());
        let destination =
            Destination { will_push, ..Destination::new(&context.registries, &installation.registry) };
        let trust = profile
            .trust
            .as_ref()
            .map(|path| Verifier::parse(&*here.read(&here.show(&profile_folder.join(path)))?))
            .transpose()?;
        let mut deployment =
            Self { root, destination, trust, origin: origin.to_owned(), installation, project };
        if deployment.installation.builds() {
            let project = deployment.checkout()?;
            diagnostic::all(
                deployment.installation.classes.iter().map(|class| project.manifest_path(class)),
            )?;
        }

        for name in
            deployment.installation.classes.iter().filter(|_| deployment.installation.mode == Mode::Build)
        {
            let class = deployment.checkout()?.class(name)?;
            if !class.manifest.conda.is_empty() && !class.manifest.env.contains_key(ALIAS) {
                let problem = problem!(
                    MissingKey,
                    "in build mode, the Dockerfile of `{name}` must name its own conda mirror"
                )
                .at(class.locate("conda"));
                return Err(problem
                    .hint(format!("set {ALIAS} in `env`, to what `conda config --show channel_alias` prints"))
                    .invalid());
            }
        }
        let load = |path: &str| {
            let shown = here.show(&profile_folder.join(path));
            let hint =
                format!("the profile names it as an overlay; `sandcast add {shown} apt PACKAGE` makes one");
            overlay::load(here, &read_or_advise(here, &shown, &hint)?)
        };
        match profile.images().overlay {
            None => {}
            Some(Overlays::ByClass(paths)) => {
                deployment.installation.overlays =
                    diagnostic::all(paths.iter().map(|(class, path)| Ok((class.clone(), load(path)?))))?
                        .into_iter()
                        .collect();
            }
            Some(Overlays::ForAll(path)) => {
                let overlay = load(&path)?;
                for class in deployment.installation.classes.clone() {
                    if deployment.tail_of(&class)?.is_some_and(|tail| tail.is_shared()) {
                        let message = format!(
                            "the overlay skips `{class}`: it is a resident, which may reuse dependencies that were built without the overlay"
                        );
                        let hint = format!(
                            "once their cache is keyed on the image's id, name the class: `overlay = {{ {class} = \"{path}\" }}`"
                        );
                        context.note(
                            Diagnostic::new(Code::OverlaySkipped, message)
                                .at(profile.locate("images/overlay"))
                                .hint(hint),
                        );
                    } else {
                        deployment.installation.overlays.insert(class, overlay.clone());
                    }
                }
            }
        }
        Ok(deployment)
    }

    /// Keeps only the named classes, or with no name all. Where they are built, it also keeps those that they stand on,
    /// and puts each parent before its children.
    pub fn narrow(&mut self, names: &[String]) -> Result<()> {
        names.iter().try_for_each(|name| self.require_class(name))?;
        let mut kept = if names.is_empty() { self.installation.classes.clone() } else { names.to_vec() };
        if self.installation.builds() && self.installation.mode == Mode::Registry {
            let project = self.checkout()?;
            let lineages = kept.iter().map(|name| project.lineage_of(name).into_iter().rev());
            kept = lineages.flatten().filter(|name| self.installation.classes.contains(name)).collect();
        }
        let mut seen = HashSet::new();
        kept.retain(|name| seen.insert(name.clone()));
        self.installation.classes = kept;
        Ok(())
    }

    fn require_class(&self, class: &str) -> Result<()> {
        let classes = &self.installation.classes;
        if classes.iter().any(|known| known == class) {
            return Ok(());
        }
        let problem = problem!(UnknownClass, "{} has no class `{class}`", self.origin);
        Err(problem.hint(did_you_mean(class, classes.iter().map(String::as_str))).invalid())
    }

    /// The project, for work that cannot do without one.
    pub fn checkout(&self) -> Result<&Project> {
        self.project.as_ref().ok_or_else(|| {
            let problem = problem!(NoProject, "this profile builds the images, which needs a checkout");
            let hint = "run this in one, or copy the published images with `images = \"registry\"`";
            problem.hint(hint).invalid()
        })
    }

    /// A class's tail, from its manifest in a checkout, and otherwise from the labels of its image.
    pub fn tail_of(&self, class: &str) -> Result<Option<Tail>> {
        if let Some(project) = self.project.as_ref().filter(|project| project.manifest_path(class).is_ok()) {
            return Ok(project.class(class)?.manifest.tail());
        }
        let artifact = match self.held_base(class) {
            Ok(Some(artifact)) => artifact,
            held => {
                let published = self.published(class);
                let manifest = published
                    .manifest(&self.installation.version)
                    .map_err(|failure| held.err().unwrap_or_else(|| unpublished(&published, failure)))?;
                Artifact::of(&published, manifest)
            }
        };
        recipe::tail_of(&artifact.any_image()?.config)
    }

    /// The class's image where the project publishes it.
    pub fn published(&self, class: &str) -> Repository {
        self.destination.registries.repository(&self.installation.published_image(class))
    }

    /// The class's `<version>` in the installation's own registry, if it is there and can be read.
    pub fn held_base(&self, class: &str) -> Result<Option<Artifact>> {
        let Some(repository) = self.destination.repository(&self.installation.base_image(class)) else {
            return Ok(None);
        };
        Ok(repository
            .find_manifest(&self.installation.version)?
            .map(|manifest| Artifact::of(&repository, manifest)))
    }

    /// Where the image that the configs name for a class can be pulled from.
    pub fn pullable(&self, class: &str) -> Result<Reference> {
        self.require_class(class)?;
        Ok(self.destination.direct(&self.installation.deployed_image(class))?.reference.clone())
    }

    /// The same by digest, if the profile has `trust` and the registry's image passes. An image with an overlay must be
    /// signed itself, or lie on exactly the layers of a release that is.
    pub fn trusted(&self, class: &str) -> Result<Option<Reference>> {
        let Some(key) = &self.trust else { return Ok(None) };
        let name = self.pullable(class)?;
        let repository = self.destination.direct(&self.installation.base_image(class))?;
        let deployed = Artifact::of(&repository, repository.manifest(name.selector())?);
        let is_derived = self.installation.overlays.contains_key(class)
            && !key.has_signed(&repository, &deployed.manifest.digest)?;
        let release = if is_derived {
            Artifact::of(&repository, repository.manifest(&self.installation.version)?)
        } else {
            deployed.clone()
        };
        self.require_trust(class, &repository, &release)?;
        for image in deployed.images(&name.to_string())?.iter().filter(|_| is_derived) {
            if !image
                .diff_ids()
                .starts_with(release.image("the release", Some(&image.config.platform))?.diff_ids())
            {
                return Err(problem!(Untrusted, "{name} does not lie on the signed release")
                    .hint("delete that tag, and run `images` again")
                    .refused());
            }
        }
        Ok(Some(name.with_digest(&deployed.manifest.digest)))
    }

    /// Fails unless a release is signed by the trusted key, and is of this class. A signature is only of a digest, so
    /// another class's image under this one's tag would pass by that alone.
    pub fn require_trust(&self, class: &str, repository: &Repository, release: &Artifact) -> Result<()> {
        let Some(key) = &self.trust else { return Ok(()) };
        key.require(repository, &release.manifest.digest)?;
        match release
            .any_image()?
            .config
            .config
            .labels
            .get(recipe::CLASS_LABEL)
            .filter(|label| *label != class)
        {
            Some(other) => Err(problem!(
                Untrusted,
                "{} is signed, but is the class `{}`",
                repository.reference,
                printable(other)
            )
            .hint("its tag has been moved")
            .refused()),
            None => Ok(()),
        }
    }

    /// The commit that has this version's git tag.
    pub fn release_commit(&self) -> Result<Option<String>> {
        git::commit(&self.root.0, &format!("refs/tags/v{}", self.installation.version))
    }
}

impl DeploymentOptions {
    /// The flags that select the same installation in another command.
    pub fn flags(&self) -> String {
        let flag = |name: &str, value: &str| format!(" --{name} {}", quote::shell(value));
        let profile = self.profile.iter().map(|path| flag("profile", &path.to_string_lossy()));
        profile.chain(self.registry.iter().map(|registry| flag("registry", registry))).collect()
    }
}

/// Reads a user's file. `hint` says how to make the file, so it is given only if there is none.
fn read_or_advise(root: &Root, path: &str, hint: &str) -> Result<Arc<Source>> {
    let is_there = root.has(path)?;
    root.read(path)
        .map_err(|failure| if is_there { failure } else { failure.advising(Code::Unreadable, hint) })
}

/// Adds a hint to the failure for a release that is not where the profile says.
pub fn unpublished(published: &Repository, failure: Failure) -> Failure {
    let tags = if failure.is(Code::NoSuchImage) { published.tags().unwrap_or_default() } else { Vec::new() };
    let hint = previous_release(&tags, None).map_or(
        "a release is at <published>/<name>-<class>:<version>, with the name of the project that publishes it".into(),
        |newest| format!("check `version` in the profile; the newest there is {newest}"),
    );
    failure.advising(Code::NoSuchImage, &hint)
}
