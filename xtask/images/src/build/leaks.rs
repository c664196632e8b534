//! Build secrets: which a build gets, and the proof that it has left none in its image.

use std::io::{self, Read};

use memchr::memmem::Finder;
use sandcast_core::host::parallel::CHUNK_BYTES;
use sandcast_core::manifest::Class;
use sandcast_core::oci::paths;
use sandcast_core::support::{Failure, Result, printable, problem};

use crate::engine::secrets::{self, Given};
use crate::engine::{Engine, EngineImage};
use crate::image::{Context, Image};
use crate::layer::entries::{damaged, for_each_entry};

/// Reads every secret of the class. One that was not given is an error, unless the build takes its downloads from
/// files.
pub fn secrets_for(context: &Context, class: &Class, is_vendored: bool) -> Result<Vec<Given>> {
    let wanted = &class.manifest.build_secrets;
    let given = secrets::read(&context.cwd, &context.build_secrets, wanted)?;
    match wanted.iter().position(|entry| given.iter().all(|secret| secret.entry != *entry)) {
        Some(index) if !is_vendored => {
            let name = &wanted[index].name;
            let problem = problem!(Usage, "`{}` needs the build secret `{name}`", class.name);
            let hint =
                format!("give `--build-secret {name}=FILE`, or `--build-secret {name}` for a variable");
            Err(problem.at(class.locate(format!("buildSecrets/{index}"))).hint(hint).invalid())
        }
        _ => Ok(given),
    }
}

/// Reads every layer that the build has added, so it also finds a copy that a later step has deleted.
pub fn refuse_in(
    engine: &Engine,
    class: &Class,
    built: &EngineImage,
    base: &EngineImage,
    secrets: &[Given],
) -> Result<()> {
    let needles = Vec::from_iter(
        secrets.iter().flat_map(|secret| secret.parts().into_iter().map(move |part| (secret, part))),
    );
    if needles.is_empty() {
        return Ok(());
    }
    let find = |content: &mut dyn Read| first_in(content, &needles).map_err(damaged);
    if let Some(secret) = find(&mut built.raw_settings.to_string().as_bytes())? {
        return Err(leak(class, secret, "the image's settings"));
    }
    let added = Vec::from_iter(built.diff_ids().iter().skip(base.diff_ids().len()));
    let search = |tar: &mut dyn Read| {
        let mut found = None;
        for_each_entry(tar, |entry| {
            let names = [entry.path_bytes(), entry.link_name_bytes().unwrap_or_default()].concat();
            if let Some(secret) = find(&mut &names[..])? {
                found = Some((secret, "the name of a file or a link".to_owned()));
            } else if let Some(secret) = find(entry)? {
                found = Some((secret, format!("/{}", paths::clean(&paths::decode(&entry.path_bytes())))));
            }
            Ok(())
        })?;
        Ok(found)
    };
    let searched = Image::from_engine(engine, &class.name, built.clone()).read_layers(&added, search)?.layers;
    match added.iter().find_map(|diff_id| searched[*diff_id].as_ref()) {
        Some((secret, place)) => Err(leak(class, secret, place)),
        None => Ok(()),
    }
}

/// The secret of the first needle that the content has.
fn first_in<'a>(content: &mut dyn Read, needles: &[(&'a Given, String)]) -> io::Result<Option<&'a Given>> {
    let overlap = needles.iter().map(|(_, part)| part.len()).max().unwrap_or(0);
    let mut window = Vec::new();
    while content.take(CHUNK_BYTES as u64).read_to_end(&mut window)? > 0 {
        if let Some((secret, _)) = needles.iter().find(|(_, part)| Finder::new(part).find(&window).is_some())
        {
            return Ok(Some(secret));
        }
        window.drain(..window.len().saturating_sub(overlap));
    }
    Ok(None)
}

fn leak(class: &Class, secret: &Given, place: &str) -> Failure {
    let problem = problem!(
        SecretFound,
        "the build of `{}` has left the secret `{}` in {}",
        class.name,
        secret.entry.name,
        printable(place)
    );
    let hint = "have the step use it without keeping it; no image was kept, and `docker builder prune` clears the builder's cache";
    problem.at(class.locate("steps")).hint(hint).refused()
}
