//! A profile with everything filled in, and the names that follow from it.

use std::collections::BTreeMap;

use sandcast_core::manifest::{Manifest, Overlay};
use sandcast_core::oci::{Platform, Reference, is_namespace};
use sandcast_core::project::settings::Policy;
use sandcast_core::project::settings::cloudflare::{CloudflareSettings, SdkOne};
use sandcast_core::project::settings::profile::{EXAMPLE, Mode, Origin, Overlays, Target};
use sandcast_core::project::settings::run::RunSettings;
use sandcast_core::project::{Profile, ProjectFile};
use sandcast_core::support::{Exit, Location, Result, did_you_mean, problem};

use crate::image::registry::destination::CLOUDFLARE;

/// Between a tag and an architecture, it names one platform's image, which waits for the others.
pub const PART: &str = "-linux-";

/// One deployment's settings: a profile, with what the project file fills in.
#[derive(Debug, Clone)]
pub struct Installation {
    pub name: String,
    pub version: String,
    /// Empty where nothing is copied from it.
    pub published: String,
    /// A host and path, or [`CLOUDFLARE`]. Empty in build mode.
    pub registry: String,
    pub mode: Mode,
    pub base: Origin,
    pub classes: Vec<String>,
    pub targets: Vec<Target>,
    pub overlays: BTreeMap<String, Overlay>,
    pub audit: Option<Policy>,
    pub pulls_ahead: bool,
    /// What the `github` target's workflows use.
    pub action: Option<String>,
    /// What the `server` target runs, if not the class `server`.
    pub server_image: Option<String>,
    /// If there are any, the only ones of a class's `platforms` that are built.
    platforms: Vec<Platform>,
    /// The conditions of each class's runs.
    pub runs: BTreeMap<String, RunSettings>,
    /// Whether this is the project's own release, and not an operator's.
    pub is_release: bool,
    /// `None` where the `wrangler` target writes for Sandbox SDK 0.12.
    pub sdk_one: Option<SdkOne>,
    /// Whether the profile names that target or its settings, and does not merely get it by default.
    pub asks_for_wrangler: bool,
}

impl Installation {
    /// Fills in and validates a profile. `checkout` is the project file and the project's classes. The overlays are
    /// left to be loaded.
    pub fn new(
        profile: &Profile,
        checkout: Option<(&ProjectFile, Vec<String>)>,
        registry: Option<&str>,
    ) -> Result<Self> {
        let images = profile.images();
        let is_release = profile.is_release();
        let (project, own_classes) = checkout.unzip();
        let mut problems = Vec::new();
        let of_project = project.map(|project| project.cloudflare.clone()).unwrap_or_default();
        let sdk_one =
            CloudflareSettings::resolve(&profile.cloudflare, &of_project).unwrap_or_else(|problem| {
                problems.push(problem.at(profile.locate("cloudflare")));
                None
            });
        let mut needed = |key: &str, value: Option<&str>, is_needed: bool| {
            if value.is_none() && is_needed {
                let (whose, at) = profile
                    .locate("")
                    .map_or(("the project file", Location::new(ProjectFile::PATH, 1)), |at| {
                        ("the profile", at)
                    });
                let flag = if key == "registry" || (is_release && key == "published") {
                    ", or pass `--registry`"
                } else {
                    ""
                };
                let problem = problem!(MissingKey, "{whose} has no `{key}`");
                problems.push(problem.at(at).hint(format!("add it, as `{key} = {}`{flag}", example_of(key))));
            }
            value.unwrap_or_default().trim_end_matches('/').to_owned()
        };
        let filled = |own: &Option<String>, from_project: fn(&ProjectFile) -> &Option<String>| {
            own.clone().or_else(|| from_project(project?).clone())
        };
        let published = filled(&profile.published, |project| &project.published);
        let uses_registry = images.mode == Mode::Registry;
        let targets = if is_release {
            project.and_then(|project| project.targets.clone())
        } else {
            profile.targets.clone()
        };
        let installation = Self {
            name: needed("name", filled(&profile.name, |project| &project.name).as_deref(), true),
            version: needed("version", filled(&profile.version, |project| &project.version).as_deref(), true),
            published: needed(
                "published",
                published.as_deref(),
                uses_registry && images.base == Origin::Published,
            ),
            registry: if is_release {
                needed("published", registry.or(published.as_deref()), true)
            } else {
                needed("registry", registry.or(profile.registry.as_deref()), uses_registry)
            },
            classes: profile.classes().or(own_classes).unwrap_or_else(|| vec![needed("classes", None, true)]),
            targets: targets.clone().unwrap_or_else(|| {
                Target::OF_A_CLASS
                    .into_iter()
                    .filter(|target| uses_registry || *target != Target::Kubernetes)
                    .collect()
            }),
            mode: images.mode,
            base: images.base,
            overlays: BTreeMap::new(),
            audit: project
                .and_then(|project| project.audit.clone())
                .into_iter()
                .chain(profile.audit.clone())
                .reduce(Policy::then),
            runs: BTreeMap::new(),
            action: filled(&profile.action, |project| &project.action),
            server_image: profile.server_image.clone(),
            pulls_ahead: profile.pull_ahead.unwrap_or(project.is_some_and(|project| project.pull_ahead)),
            platforms: profile.platforms.iter().filter_map(|text| Platform::parse(text)).collect(),
            is_release,
            sdk_one,
            asks_for_wrangler: targets
                .as_ref()
                .map_or(profile.cloudflare.sdk.is_some(), |targets| targets.contains(&Target::Wrangler)),
        };
        if let Some(registry) = registry.filter(|registry| !is_namespace(registry)) {
            let problem = problem!(Usage, "{registry:?} cannot be a registry");
            problems.push(problem.hint("write a host and a path, with no `https://`"));
        }
        if let Some(Overlays::ByClass(paths)) = &images.overlay {
            for class in paths.keys().filter(|class| !installation.classes.contains(class)) {
                let problem = problem!(UnknownClass, "the installation has no class `{class}`");
                let hint = did_you_mean(class, installation.classes.iter().map(String::as_str));
                problems.push(problem.at(profile.locate(&format!("images/overlay/{class}"))).hint(hint));
            }
        }
        let run = |class: &String| {
            (
                class.clone(),
                project.map(|project| project.run(class)).unwrap_or_default().then(&profile.run(class)),
            )
        };
        let runs = installation.classes.iter().map(run).collect();
        Exit::Invalid.unless_empty(problems).map(|()| Self { runs, ..installation })
    }

    /// Whether it builds from a checkout, by `images` or by the deploy tool.
    pub fn builds(&self) -> bool {
        self.mode == Mode::Build || self.base == Origin::Built
    }

    /// The platforms of a manifest that this installation needs. Cloudflare runs only one.
    pub fn platforms_of(&self, class: &str, manifest: &Manifest) -> Result<Vec<Platform>> {
        let is_needed = |platform: &Platform| {
            (self.platforms.is_empty() || self.platforms.contains(platform))
                && (self.registry != CLOUDFLARE || platform.architecture == "amd64")
        };
        let needed = Vec::from_iter(
            manifest.platforms.iter().filter_map(|text| Platform::parse(text)).filter(is_needed),
        );
        if needed.is_empty() && !manifest.platforms.is_empty() {
            let problem = problem!(
                OtherPlatform,
                "`{class}` is for {}, and the installation for none of those",
                manifest.platforms.join(" and ")
            );
            return Err(problem.hint("change `platforms`").invalid());
        }
        Ok(needed)
    }

    /// The class's image in the installation's registry. Under Cloudflare, the name is bare.
    pub fn base_image(&self, class: &str) -> Reference {
        self.image_in(
            if self.registry == CLOUDFLARE || self.mode == Mode::Build { "" } else { &self.registry },
            class,
        )
    }

    /// Where the project has published a class at this version.
    pub fn published_image(&self, class: &str) -> Reference {
        self.image_in(&self.published, class)
    }

    /// The image that the configs name: the derived one, if the class has an overlay.
    pub fn deployed_image(&self, class: &str) -> Reference {
        let base = self.base_image(class);
        self.overlays.get(class).map_or(base.clone(), |overlay| base.with_tag(&overlay.tag(&self.version)))
    }

    fn image_in(&self, namespace: &str, class: &str) -> Reference {
        let name = format!("{namespace}/{}-{class}", self.name).trim_start_matches('/').to_owned();
        Reference { name, tag: Some(self.version.clone()), digest: None }
    }
}

fn example_of(key: &str) -> &'static str {
    let line = EXAMPLE.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(" = "));
    line.and_then(|line| line.split("  ").next()).unwrap_or_default()
}

/// The highest of `tags` that is a release, and below `version` if one is given.
pub fn previous_release<'a>(tags: &'a [String], version: Option<&str>) -> Option<&'a str> {
    let parse = |tag: &str| {
        let (numbers, suffix) = tag.split_at(tag.find('-').unwrap_or(tag.len()));
        let padding = ".0".repeat(2usize.saturating_sub(numbers.matches('.').count()));
        semver::Version::parse(&format!("{}{padding}{suffix}", numbers.trim_start_matches('v'))).ok()
    };
    let is_overlays = |tag: &str| {
        tag.rsplit_once('-')
            .is_some_and(|(_, end)| end.len() == 6 && end.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    let releases = tags
        .iter()
        .filter(|tag| !is_overlays(tag) && !tag.contains(PART))
        .filter_map(|tag| Some((parse(tag)?, tag.as_str())));
    releases
        .filter(|(release, _)| version.is_none_or(|version| Some(release) < parse(version).as_ref()))
        .max()
        .map(|(_, tag)| tag)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_previous_release_is_no_overlay_and_no_attachment() {
        let tags = ["1.9.0", "1.10.0", "1.10.1-ab12cd", "1.11.0-rc.1", "2.0", "sha256-00", "latest"]
            .map(String::from);
        assert_eq!(super::previous_release(&tags, Some("1.10.5")), Some("1.10.0"));
        assert_eq!(super::previous_release(&tags, Some("1.11.0")), Some("1.11.0-rc.1"));
        assert_eq!(super::previous_release(&tags, Some("1.9.0")), None);
        assert_eq!(super::previous_release(&tags, None), Some("2.0"));
    }
}
