//! What would fail after `wrangler deploy`, found before it, and what the Worker for SDK 1.0 must know of an image.

pub mod limits;

use std::collections::BTreeMap;

use sandcast_core::manifest::kinds::Stack;
use sandcast_core::manifest::{Class, EnvValue, Manifest, Recipe, sandbox_sdk};
use sandcast_core::oci::document::RunConfig;
use sandcast_core::oci::user::{Accounts, Ids};
use sandcast_core::oci::{Platform, Reference, is_loopback};
use sandcast_core::project::settings::cloudflare::SdkOne;
use sandcast_core::project::settings::profile::{Mode, Target};
use sandcast_core::support::{Diagnostic, Exit, Result, Verdict, json, problem};
use serde_json::{Value, json};

use super::{configs, targets};
use crate::deployment::Deployment;
use crate::deployment::installation::Installation;
use crate::image::registry::cloudflare;
use crate::image::registry::destination::CLOUDFLARE;
use crate::image::{Artifact, Context, Image};

/// What an engine gives a container whose image has no `PATH`.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// A class's image under SDK 1.0.
pub struct Deployed {
    pub settings: SdkOne,
    /// By digest. `None` where wrangler builds it.
    pub reference: Option<String>,
    /// What the platform leaves out of every command, in the keys of its `exec`.
    pub process: Value,
    /// The image's user, where only the built image can tell its ids. The Worker then asks the container.
    pub unresolved_user: Option<String>,
    /// The version of the SDK's package that the image's shim needs.
    pub shim: Option<String>,
}

/// Whether the `wrangler` target is written. An installation that only gets it by default, and whose registry 1.0
/// cannot pull from, does without.
pub fn is_target(installation: &Installation) -> bool {
    installation.targets.contains(&Target::Wrangler)
        && (installation.sdk_one.is_none()
            || installation.asks_for_wrangler
            || unreachable(installation).is_none())
}

/// Checks all that can be told with no image.
pub fn vet(deployment: &Deployment) -> Result<Verdict> {
    let installation = &deployment.installation;
    let mut verdict = Verdict::default();
    if let Some(problem) =
        unreachable(installation).filter(|_| installation.targets.contains(&Target::Wrangler))
    {
        // On loopback, 0.12 is being tried out and not deployed.
        let is_trial =
            installation.sdk_one.is_none() && is_loopback(installation.base_image("any").registry());
        if installation.asks_for_wrangler && !is_trial { &mut verdict.findings } else { &mut verdict.notes }
            .push(problem);
    }
    for class in
        installation.classes.iter().filter(|_| installation.sdk_one.is_some() && is_target(installation))
    {
        verdict.findings.extend(targets::wrangler::refused_keys(&configs::template(
            deployment,
            class,
            Target::Wrangler,
        )?)?);
    }
    Ok(verdict)
}

fn unreachable(installation: &Installation) -> Option<Diagnostic> {
    let image = installation.base_image("any");
    let host = image.registry();
    let is_one = installation.sdk_one.is_some();
    let is_own =
        installation.mode == Mode::Build || installation.registry == CLOUDFLARE || host == cloudflare::host();
    let is_other = host == "docker.io"
        || host.ends_with("-docker.pkg.dev")
        || (host.contains(".dkr.ecr.") && host.ends_with(".amazonaws.com"));
    let (sdk, others) = if is_one {
        ("1.0", "")
    } else {
        ("0.12", ", Docker Hub, private ECR and Google's Artifact Registry")
    };
    let problem = problem!(
        CloudflareLimit,
        "the `wrangler` target cannot use {host}: for SDK {sdk}, Cloudflare pulls only from its own registry{others}"
    );
    let hint = "in a profile, set `registry = \"cloudflare\"` or `images = \"build\"`, or name `targets` without `wrangler`";
    if !is_own && (is_one || !is_other) { Some(problem.hint(hint)) } else { None }
}

/// Refuses an image of another platform, or one that the class's instance has no room for.
pub fn admit(context: &Context, deployment: &Deployment, class: &str, image: &Image) -> Result<()> {
    let (instance, place) = match &deployment.installation.sdk_one {
        Some(settings) => (json::value(&settings.instance), "`instance` under `cloudflare`"),
        None => (
            targets::wrangler::instance_type(&configs::template(deployment, class, Target::Wrangler)?)?,
            "`instance_type` in the class's wrangler.template.jsonc",
        ),
    };
    Exit::Refused.unless_empty(Vec::from_iter(limits::refusal(
        &image.inspect(&context.home)?,
        &instance,
        place,
    )))
}

/// The image that Cloudflare would choose.
pub fn image_in(artifact: &Artifact, name: &Reference) -> Result<Image> {
    artifact
        .image(&name.to_string(), Platform::parse("linux/amd64").as_ref())
        .or_else(|_| artifact.any_image())
}

impl Deployed {
    /// What the Worker needs to know under SDK 1.0. Gives `None` for 0.12.
    pub fn of(context: &Context, deployment: &Deployment, class: &str) -> Result<Option<Self>> {
        let Some(settings) = deployment.installation.sdk_one.clone() else { return Ok(None) };
        let (reference, config, manifest, ids) = if deployment.installation.mode == Mode::Build {
            let class = deployment.checkout()?.class(class)?;
            let config = as_built(context, deployment, &class)?;
            let ids = declared_ids(&class.whole(), &config.user);
            (None, config, Some(class.whole()), ids)
        } else {
            let name = deployment.installation.deployed_image(class);
            let repository = deployment.destination.direct(&name)?;
            let absent =
                problem!(MissingImage, "the registry does not have {name}, and SDK 1.0 names it by digest");
            let held = repository
                .find_manifest(name.selector())?
                .ok_or(absent.hint("run `sandcast images` with the same flags first").refused())?;
            let reference = format!("{}@{}", repository.reference.name, held.digest);
            let image = image_in(&Artifact::of(&repository, held), &name)?;
            admit(context, deployment, class, &image)?;
            let config = image.config.config.clone();
            let ids = image.accounts(&context.home)?.resolve(&config.user);
            (Some(reference), config, Recipe::of(&image.config)?.map(|recipe| recipe.manifest), ids)
        };
        let cwd = if config.working_dir.is_empty() { "/" } else { &config.working_dir };
        let mut process = json!({ "env": variables(&config), "cwd": cwd });
        // The platform takes only `uid:gid`: a name fails, and a uid alone runs as root.
        let mut unresolved_user = None;
        match ids {
            Some(Ids::ROOT) => {}
            Some(ids) => process["user"] = ids.to_string().into(),
            None => unresolved_user = Some(config.user),
        }
        let shim = manifest.and_then(|manifest| sandbox_sdk::shim(&manifest)).map(|(_, tag)| tag);
        Ok(Some(Self { settings, reference, process, unresolved_user, shim }))
    }
}

/// The ids of `user`, if the manifest alone settles them.
fn declared_ids(manifest: &Manifest, user: &str) -> Option<Ids> {
    let mut accounts = Accounts { passwd: "root:x:0:0\n".into(), ..Accounts::default() };
    for declared in &manifest.users {
        if let (Some(uid), Some(gid)) = (declared.uid, declared.gid) {
            accounts.passwd += &format!("{}:x:{uid}:{gid}\n", declared.name);
            accounts.group += &format!("{}:x:{gid}\n", declared.name);
        }
    }
    let ids = accounts.resolve(user)?;
    // The base may have an account of that uid, and so a group for it.
    let is_guess = ids.uid != 0 && ids.gid == 0 && !user.contains(':');
    if is_guess { None } else { Some(ids) }
}

fn variables(config: &RunConfig) -> BTreeMap<&str, &str> {
    [("PATH", PATH)].into_iter().chain(config.env.iter().filter_map(|pair| pair.split_once('='))).collect()
}

/// The settings that the class's Dockerfile gives, on top of its base's.
fn as_built(context: &Context, deployment: &Deployment, class: &Class) -> Result<RunConfig> {
    let manifest = &class.whole();
    let amd64 = Platform::parse("linux/amd64");
    let named = manifest.named_platforms();
    if let Some(platform) =
        named.first().filter(|_| named.iter().all(|platform| platform.architecture != "amd64"))
    {
        let problem = problem!(
            CloudflareLimit,
            "`{}` is for {platform}, and Cloudflare runs only linux/amd64",
            class.name
        );
        return Err(problem.at(class.locate("platform")).hint("change `platform`").refused());
    }
    // wrangler would tell of the size only after its build. With no engine here, it is left to.
    if let Ok(Some(built)) =
        context.engine.find_image_for(&deployment.checkout()?.tag_of(&class.name), amd64.as_ref())
        && built.config.platform.architecture == "amd64"
    {
        admit(context, deployment, &class.name, &Image::from_engine(&context.engine, &class.name, built))?;
    }
    let from = class.pinned_base();
    let base = Image::open(&from, context, amd64.as_ref()).map(|base| base.config.config).unwrap_or_else(
        |failure| {
            let note = problem!(NoSuchImage, "the Worker lacks any `ENV` and `WORKDIR` of the base {from}")
                .because(failure);
            context.note(note.hint("pull the base, and run `init` again"));
            RunConfig::default()
        },
    );
    let mut env: BTreeMap<String, EnvValue> = variables(&base)
        .into_iter()
        .map(|(name, value)| (name.into(), EnvValue::Literal(value.into())))
        .collect();
    env.stack(&manifest.env);
    env.extend(
        manifest
            .tail()
            .into_iter()
            .flat_map(|tail| tail.env)
            .map(|(name, value)| (name.into(), EnvValue::Literal(value))),
    );
    let pair = |(name, value): (String, EnvValue)| match value {
        EnvValue::Literal(text) => format!("{name}={text}"),
        EnvValue::Extend { prepend, append } => {
            format!("{name}={}", Vec::from_iter(prepend.into_iter().chain(append)).join(":"))
        }
    };
    let user = manifest.config.user.clone().unwrap_or_default();
    let working_dir = manifest.config.workdir.clone().unwrap_or(base.working_dir.clone());
    Ok(RunConfig { env: env.into_iter().map(pair).collect(), user, working_dir, ..base })
}
