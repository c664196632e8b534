//! Which Python a class has, for choosing the releases that it can install.

use sandcast_core::manifest::Recipe;
use sandcast_core::support::{Result, problem};
use sandcast_images::image::Context;

use super::Editable;

/// That of Ubuntu 22.04, the oldest base that is in use.
pub const ASSUMED: &str = "3.10.12";
/// Words of an image's name or its `os-release`, and the Python that it has or that its apt gives.
const KNOWN: [(&[&str], &str); 8] = [
    (&["cloudflare/sandbox:*-python*"], "3.11.14"),
    (&["*bullseye*", "debian:11*"], "3.9.2"),
    (&["*bookworm*", "debian:12*"], "3.11.2"),
    (&["*trixie*", "debian:13*"], "3.13.5"),
    (&["*focal*", "ubuntu:20.04*"], "3.8.10"),
    (&["*jammy*", "ubuntu:22.04*", "cloudflare/sandbox:*"], "3.10.12"),
    (&["*noble*", "ubuntu:24.04*"], "3.12.3"),
    (&["*resolute*", "ubuntu:26.04*"], "3.14.0"),
];
const PROBE: &str = r#"python3 -c 'import platform; print("python:" + platform.python_version())' || grep CODENAME /etc/os-release"#;

/// Asks the last build or the base if the engine has one, and otherwise goes by the base's name.
pub fn version(context: &Context, file: &Editable) -> Result<String> {
    let (from, built) = file.base_and_tag()?;
    let held = |name: &str| context.engine.find_image(name).ok().flatten();
    let is_current =
        |recipe: Option<Recipe>| recipe.is_some_and(|recipe| recipe.manifest.from.image() == from);
    let built =
        built.and_then(|tag| held(&tag)).filter(|image| Recipe::of(&image.config).is_ok_and(is_current));
    let probed = built.or_else(|| held(&from)).and_then(|image| {
        let container = context.engine.start_idle(image.id.as_str(), &["--network=none"]).ok()?;
        by_name(&container.exec(&["sh", "-c", PROBE]).output().ok()?.stdout)
    });
    Ok(probed.or_else(|| by_name(&from)).unwrap_or_else(|| {
        let note =
            problem!(Unresolved, "the image's Python is not known, so versions were chosen for {ASSUMED}");
        context.note(note.hint("name it, as in `--python 3.12`"));
        ASSUMED.to_owned()
    }))
}

pub fn by_name(name: &str) -> Option<String> {
    if let Some((_, tag)) = name.split_once("python:") {
        return parse(tag.split(['-', '@']).next()?).ok();
    }
    let matches = |words: &&str| {
        glob::Pattern::new(&format!("*{}", words.trim_start_matches('*')))
            .is_ok_and(|pattern| pattern.matches(name))
    };
    KNOWN.iter().find(|(words, _)| words.iter().any(matches)).map(|(_, version)| (*version).into())
}

/// Reads the value of `--python`. Two numbers mean the latest of that series.
pub fn parse(text: &str) -> Result<String, &'static str> {
    match text.split('.').map(str::parse).collect::<Result<Vec<u8>, _>>().as_deref() {
        Ok([3, _]) => Ok(format!("{text}.99")),
        Ok([3, _, _]) => Ok(text.to_owned()),
        _ => Err("write a version such as 3.12"),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_base_tells_its_python() {
        for (name, version) in [
            ("python:3.9-slim-bookworm", Some("3.9.99")),
            ("python:3-bookworm", None),
            ("node:22-bullseye-slim", Some("3.9.2")),
            ("docker.io/library/ubuntu:24.04@sha256:00", Some("3.12.3")),
            ("VERSION_CODENAME=trixie", Some("3.13.5")),
            ("example.com/own:1", None),
        ] {
            assert_eq!(super::by_name(name).as_deref(), version, "{name}");
        }
    }
}
