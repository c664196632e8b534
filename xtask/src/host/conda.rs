//! Where this machine's conda finds its channels.

use std::path::PathBuf;

use rattler_conda_types::ChannelConfig;

use super::{files, home};
use crate::manifest::kinds::conda::{ALIAS, is_plain_alias};
use crate::manifest::{EnvValue, Manifest};
use crate::support::{Result, usage};

/// From the manifest's `env`, the environment or a `.condarc`, and otherwise conda's own default. It has no last slash.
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
    let alias =
        named.unwrap_or_else(|| ChannelConfig::default_with_root_dir(PathBuf::new()).channel_alias.into());
    match is_plain_alias(&alias) {
        true => Ok(alias.trim_end_matches('/').into()),
        false => Err(usage(
            "conda's channel alias is not an http URL without a credential",
            format!("a build would keep it in the image; name another in {ALIAS}"),
        )),
    }
}
