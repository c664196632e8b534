//! Where this machine's conda finds its channels.

use std::path::PathBuf;

use sandcast_core::host::{files, home};
use sandcast_core::manifest::kinds::conda::{ALIAS, is_plain_alias};
use sandcast_core::manifest::{EnvValue, Manifest};
use sandcast_core::support::{Result, usage};

/// The address of conda's mirror, with no last slash. It comes from the manifest's `env`, the environment or a
/// `.condarc`, and is otherwise conda's default.
pub fn channel_alias(manifest: &Manifest) -> Result<String> {
    let mut named = match manifest.env.get(ALIAS) {
        Some(EnvValue::Literal(address)) => Some(address.clone()),
        _ => std::env::var(ALIAS).ok().filter(|address| !address.is_empty()),
    };
    let settings = [
        std::env::var_os("CONDARC").map(PathBuf::from),
        home::of_user(".mambarc"),
        home::of_user(".condarc"),
        Some("/etc/conda/.condarc".into()),
    ];
    for path in settings.into_iter().flatten().filter(|path| path.is_file()) {
        if named.is_none() {
            let file = files::read_source(&path, &path.to_string_lossy())?;
            let value = file
                .text
                .lines()
                .find_map(|line| line.strip_prefix("channel_alias:")?.split_whitespace().next());
            named = value.map(|value| value.trim_matches(['"', '\'']).to_owned());
        }
    }
    let alias = named.map_or_else(default_alias, Ok)?;
    if is_plain_alias(&alias) {
        Ok(alias.trim_end_matches('/').into())
    } else {
        Err(usage(
            "conda's channel alias is not an http URL without a credential",
            format!("a build would keep it in the image; name another in {ALIAS}"),
        ))
    }
}

/// The default mirror, from conda's own library, since no file of this project names a registry's host.
#[cfg(feature = "conda-default")]
fn default_alias() -> Result<String> {
    Ok(rattler_conda_types::ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias.into())
}

/// The same for `cargo xtask`, which compiles that library only when a class needs it.
#[cfg(not(feature = "conda-default"))]
fn default_alias() -> Result<String> {
    let output =
        sandcast_core::host::cargo::run("sandcast-core").args(["--example", "conda-default"]).output()?;
    let output = sandcast_core::host::Output::of(&output);
    Ok(output.checked(sandcast_core::support::Code::Tool, "cargo")?.stdout)
}
