//! The deploy configs of an installation, as `init` writes them and `plan` expects them.

use super::targets::{Deployment, config_path};
use crate::image::registry::cloudflare;
use crate::project::installation::CLOUDFLARE;
use crate::project::settings::profile::{Mode, Target};
use crate::project::site::Site;
use crate::support::diagnostic::{Code, Diagnostic, Location, Result};
use crate::support::generated::Generated;

pub fn generated(site: &Site) -> Result<Vec<Generated>> {
    let installation = &site.installation;
    let remake = if installation.is_release {
        "init".to_owned()
    } else {
        format!("init --profile {}", site.origin.replace(char::is_control, "?"))
    };
    let is_built_by_target = installation.mode == Mode::Build;
    // Only wrangler knows by itself which account a bare name is under.
    let needs_account = installation.registry == CLOUDFLARE
        && !is_built_by_target
        && installation.targets.iter().any(|target| *target != Target::Wrangler);
    let account = needs_account.then(cloudflare::namespace).transpose()?;

    let mut files = Vec::new();
    for class in &installation.classes {
        let image = installation.deployed_image(class);
        let deployment = |image: String| Deployment {
            name: &installation.name,
            version: &installation.version,
            class,
            image,
            is_built_by_target,
            origin: &site.origin,
            remake: &remake,
        };
        for target in &installation.targets {
            let prefix = account.as_ref().filter(|_| *target != Target::Wrangler);
            let image = prefix.map_or(image.to_string(), |account| format!("{account}/{image}"));
            files.extend(deployment(image).render(*target, &site.template(class, *target)?)?);
        }
        let gitignore = deployment(String::new()).gitignore();
        let is_users_own =
            site.root.join(&gitignore.path).exists() && !site.root.is_generated(&gitignore.path);
        if !is_users_own && installation.targets.iter().any(|target| *target != Target::Devcontainer) {
            files.push(gitignore);
        }
    }
    Ok(files)
}

/// Notes on configs for a target that the profile does not name. Nothing renews the image that they deploy.
pub fn left_over(site: &Site) -> Vec<Diagnostic> {
    let installation = &site.installation;
    let dropped = Target::ALL.into_iter().filter(|target| !installation.targets.contains(target));
    let paths =
        dropped.flat_map(|target| installation.classes.iter().map(move |class| config_path(target, class)));
    let note = |path: String| {
        Diagnostic::new(Code::Orphan, format!("{path} is for a target that {} does not name", site.origin))
            .at(Location::new(path, 1))
            .hint("it keeps its old image: delete it, or add its target to `targets`")
    };
    paths.filter(|path| site.root.is_generated(path)).map(note).collect()
}
