//! A stand-in base for machines that reach a package mirror but no registry.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use sandcast_core::host::{Echo, Home, Process, Scratch, files, process, shell, terminal};
use sandcast_core::manifest::kinds::certificate::BUNDLE;
use sandcast_core::oci::{Platform, sha256_hex};
use sandcast_core::support::{Code, Result, problem};
use xshell::cmd;

use crate::engine::Engine;
use crate::image::{Image, Packer};
use crate::layer::config;

pub const REPOSITORY: &str = "sandcast-bootstrap";
const HOST_AUTHORITIES: &str = "/usr/local/share/ca-certificates";

/// Runs on the new root, `$1`. It leaves out what Debian's slim images leave out, so that a
/// size or a time measured on the stand-in says something about the real base.
const FINISH: &str = r#"set -e
cp -R "$SANDCAST_EXTRAS/." "$1"
chmod 0755 "$1/usr/sbin/policy-rc.d"
chroot "$1" update-ca-certificates
cd "$1"
find usr/share/doc ! -type d ! -type l ! -name copyright -delete
find usr/share/man usr/share/info usr/share/locale ! -type d -delete
rm -f var/cache/apt/*.bin
"#;

const FIXED_FILES: [(&str, &str); 3] = [
    ("usr/sbin/policy-rc.d", "#!/bin/sh\n# No service starts during a build.\nexit 101\n"),
    (
        "etc/apt/apt.conf.d/sandcast",
        "Acquire::Languages \"none\";\nDir::Cache::pkgcache \"\";\nDir::Cache::srcpkgcache \"\";\n",
    ),
    (
        "etc/dpkg/dpkg.cfg.d/sandcast",
        "force-unsafe-io\npath-exclude /usr/share/doc/*\npath-include /usr/share/doc/*/copyright\n\
         path-exclude /usr/share/man/*\npath-exclude /usr/share/info/*\npath-exclude /usr/share/locale/*\n",
    ),
];

/// The base's name in the engine. The tag is a hash of what went in, so the engine is the cache.
/// A `foreign` platform needs emulation on this machine.
pub fn base(engine: &Engine, home: &Home, foreign: Option<&Platform>) -> Result<String> {
    let (suite, sources) = host_sources()?;
    let authorities = host_authorities()?;
    let mirrors =
        ["PIP_INDEX_URL", "npm_config_registry", "NPM_CONFIG_REGISTRY"].map(|name| std::env::var(name).ok());
    let ending = foreign.map(|platform| format!("-{}", platform.architecture)).unwrap_or_default();
    let name = format!(
        "{REPOSITORY}:{:.12}{ending}",
        sha256_hex(format!("{FINISH}{FIXED_FILES:?}{sources}{authorities:?}{mirrors:?}"))
    );

    if engine.find_image(&name)?.is_some() {
        return Ok(name);
    }
    fs_err::create_dir_all(home.cache("")?)?;
    let turn = fs_err::File::create(home.cache("bootstrap.lock")?)?;
    turn.file().lock()?;
    if engine.find_image(&name)?.is_none() {
        terminal::progress(
            "Making",
            format!("a {suite} base from this machine's package mirror; this is done once"),
        );
        make(engine, home, &name, (&suite, &sources), [authorities, host_mirrors()].concat(), foreign)?;
    }
    Ok(name)
}

fn make(
    engine: &Engine,
    home: &Home,
    name: &str,
    (suite, sources): (&str, &str),
    extras: Vec<(String, String)>,
    foreign: Option<&Platform>,
) -> Result<()> {
    let scratch = Scratch::new()?;
    let list = scratch.path.join("sources.list");
    let archive = scratch.path.join("root.tar");
    let extras_folder = scratch.path.join("extras");
    files::write(&list, sources)?;
    for (path, text) in extras.iter().map(|(path, text)| (path.as_str(), text.as_str())).chain(FIXED_FILES) {
        files::write(&extras_folder.join(path), text)?;
    }
    // apt, and mmdebstrap when it is not root, read these as another user.
    for entry in files::walk(&scratch.path, |_| false)? {
        fs_err::set_permissions(
            entry.path(),
            PermissionsExt::from_mode(if entry.file_type().is_dir() { 0o755 } else { 0o644 }),
        )?;
    }
    let options =
        ["--variant=apt", "--include=ca-certificates", &format!("--customize-hook={FINISH}"), suite];
    let emulated = foreign.into_iter().flat_map(|platform| {
        [format!("--architectures={}", platform.architecture), "--skip=check/qemu".into()]
    });
    let arguments =
        emulated.chain(options.map(String::from)).map(PathBuf::from).chain([archive.clone(), list.clone()]);
    let output = Process::new(mmdebstrap(home, &list)?, arguments)
        .with(|run| run.env("SANDCAST_EXTRAS", &extras_folder))
        .show(Echo::OnFailure)?;
    if !output.succeeded {
        let hint = "it needs root, or user namespaces and the `uidmap` package";
        return Err(output.failure(Code::Tool, "mmdebstrap").hint(hint).outside());
    }
    let settings = [
        "--change=ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        &format!("--change=ENV NODE_EXTRA_CA_CERTS={BUNDLE}"),
        "--change=CMD [\"bash\"]",
    ];
    let import =
        |name: &str| engine.read(&[&["import"], &settings[..], &[&archive.to_string_lossy(), name]].concat());
    let Some(platform) = foreign else { return import(name).map(drop) };
    // Older engines label all that they import as their own platform's.
    let (passing, _remove) = engine.temporary_name();
    let imported = import(&passing).and_then(|_| engine.image(&passing))?;
    let config = config::normalized(platform, &imported.raw_settings, imported.diff_ids());
    let below = Image::from_engine(engine, name, imported);
    Packer::temporary(1)?.load(engine, &below, config, below.diff_ids(), Some(name)).map(drop)
}

/// The host's release, and its own sources for it without any third party's.
fn host_sources() -> Result<(String, String)> {
    let release = std::fs::read_to_string("/etc/os-release").unwrap_or_default();
    let codename = release.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let suite = codename.unwrap_or_default().trim_matches('"');
    let format = "$(REPO_URI) $(RELEASE) $(COMPONENT)";
    let sh = shell::new()?;
    let listing = cmd!(sh, "apt-get indextargets --no-release-info --format {format} 'Identifier: Packages'");
    let hint = "`--base bootstrap` needs a Debian or Ubuntu host; elsewhere, give `--base` an image";
    let listing = shell::read(listing, Code::Tool).map_err(|failure| failure.advising(Code::Tool, hint))?;
    let lines = listing.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [url, release, component @ ("main" | "universe")]
            if matches!(release.strip_prefix(suite)?, "" | "-updates" | "-security") =>
        {
            Some(format!("deb {} {release} {component}\n", without_credential(url)?))
        }
        _ => None,
    });
    let sources: String = lines.collect::<BTreeSet<_>>().into_iter().collect();
    if sources.is_empty() {
        let problem = problem!(Tool, "`--base bootstrap` found no apt mirror on this machine");
        let hint = "it needs a Debian or Ubuntu host; elsewhere, give `--base` an image";
        return Err(problem.hint(hint).outside());
    }
    Ok((suite.to_owned(), sources))
}

/// The certificate authorities that were added to the host, such as a company proxy's.
fn host_authorities() -> Result<Vec<(String, String)>> {
    let folder = Path::new(HOST_AUTHORITIES);
    let added = if fs_err::exists(folder)? { files::walk(folder, |_| false)? } else { Vec::new() };
    let added = added.into_iter().map(walkdir::DirEntry::into_path);
    let named = std::env::var_os("SSL_CERT_FILE")
        .map(PathBuf::from)
        .filter(|path| path != Path::new(BUNDLE) && path.is_file());
    let certificates =
        added.filter(|path| path.extension().is_some_and(|ending| ending == "crt")).chain(named);
    let placed = certificates.enumerate().map(|(index, path)| {
        Ok((format!("{}/host-{index}.crt", &HOST_AUTHORITIES[1..]), fs_err::read_to_string(path)?))
    });
    placed.collect()
}

/// The mirrors that the host's own pip and npm use.
fn host_mirrors() -> Vec<(String, String)> {
    let ask = |program: &str, key: &str| {
        let sh = shell::new().ok()?;
        without_credential(&shell::read(cmd!(sh, "{program} config get {key}"), Code::Tool).ok()?)
    };
    let index = std::env::var("PIP_INDEX_URL")
        .ok()
        .and_then(|url| without_credential(&url))
        .or_else(|| ask("pip", "global.index-url"));
    let index = index.map(|url| format!("index-url = {url}\n")).unwrap_or_default();
    let mut settings = vec![("etc/pip.conf".to_owned(), format!("[global]\ncert = {BUNDLE}\n{index}"))];
    if let Some(registry) = ask("npm", "registry") {
        settings.extend(
            ["etc/npmrc", "usr/local/etc/npmrc"]
                .map(|path| (path.to_owned(), format!("registry={registry}\n"))),
        );
    }
    settings
}

fn without_credential(url: &str) -> Option<String> {
    let mut url = url::Url::parse(url).ok()?;
    let _ = (url.set_username(""), url.set_password(None));
    Some(url.into())
}

/// The host's, or else one unpacked into the cache. The host's own apt state is left alone.
fn mmdebstrap(home: &Home, sources: &Path) -> Result<PathBuf> {
    let unpacked = home.cache("mmdebstrap")?;
    let own = unpacked.join("usr/bin/mmdebstrap");
    if let Some(program) = process::find("mmdebstrap").or(own.is_file().then(|| own.clone())) {
        return Ok(program);
    }
    terminal::progress("Fetching", "mmdebstrap into sandcast's cache");
    let scratch = Scratch::new()?;
    let work = scratch.path.display();
    fs_err::create_dir_all(scratch.path.join("lists/partial"))?;
    let settings = [
        format!("Dir::Etc::SourceList={}", sources.display()),
        "Dir::Etc::SourceParts=-".to_owned(),
        format!("Dir::State::Lists={work}/lists"),
        format!("Dir::Cache={work}"),
    ];
    let options = &settings.map(|setting| format!("--option={setting}"));
    let sh = shell::new()?;
    sh.change_dir(&scratch.path);
    shell::read(cmd!(sh, "apt-get {options...} update"), Code::Tool)?;
    shell::read(cmd!(sh, "apt-get {options...} download mmdebstrap"), Code::Tool)?;
    for package in files::names_in(&scratch.path)?.iter().filter(|name| name.ends_with(".deb")) {
        shell::read(cmd!(sh, "dpkg-deb --extract {package} {unpacked}"), Code::Tool)?;
    }
    Ok(own)
}
