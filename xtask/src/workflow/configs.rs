//! The deploy configs of an installation, as `init` writes them and `plan` expects them.

use super::site::Site;
use crate::diagnostic::Result;
use crate::plan::installation::CLOUDFLARE;
use crate::publish::cloudflare;
use crate::render::generated::{Generated, version_of};
use crate::render::targets::Deployment;
use crate::settings::profile::{Mode, Target};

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
        let is_users_own = std::fs::read_to_string(site.root.join(&gitignore.path))
            .is_ok_and(|text| version_of(&text).is_none());
        if !is_users_own && installation.targets.iter().any(|target| *target != Target::Devcontainer) {
            files.push(gitignore);
        }
    }
    Ok(files)
}
