//! Every reader of sandcast's own, with what uses its result, on any bytes. None may panic.
//! `fuzz/run` drives these by coverage; the test below drives them with spliced seeds.

use crate::build::normalize::normalize;
use crate::dockerfile::render::{self, lock_files};
use crate::dockerfile::{BuildContext, ContextFile, import::import, parse, pins};
use crate::host::address::{Pattern, Target};
use crate::inventory::{self, Allowance, Inspection, html, sbom, scan::scan, text};
use crate::manifest::edit::edit;
use crate::manifest::load::fixture;
use crate::manifest::locked::Mode;
use crate::manifest::{Binary, Class, Edit, Lock, Recipe, Requirement};
use crate::oci::tree::{self, Content};
use crate::oci::{Digest, ImageConfig, Layer, Platform, RawManifest, Reference, Tree};
use crate::project::{Profile, ProjectFile, installation, settings::profile};
use crate::release::targets;
use crate::run::network::{frames::Links, greeting, rules};
use crate::run::{Record, clean_room};
use crate::support::{Source, diagnostic::print, generated, json, units};

type Reader = fn(&[u8]);

/// Each with its name, which is also that of its seed in `tests/data/seeds`.
pub const READERS: [(&str, Reader); 9] = [
    ("dockerfile", |bytes| a_dockerfile(&String::from_utf8_lossy(bytes))),
    ("json", |bytes| a_document("demo.json", &String::from_utf8_lossy(bytes))),
    ("toml", |bytes| a_document("demo.toml", &String::from_utf8_lossy(bytes))),
    ("lock", |bytes| a_lock(&String::from_utf8_lossy(bytes))),
    ("lines", |bytes| lines(&String::from_utf8_lossy(bytes))),
    ("record", saved_json),
    ("report", saved_json),
    ("layers", layers),
    ("network", network),
];

/// A build context that has whatever is asked for.
pub struct Anything;

impl BuildContext for Anything {
    fn find(&self, pattern: &str) -> Vec<ContextFile> {
        vec![ContextFile { path: pattern.to_owned(), is_folder: !pattern.contains('.'), mode: 0o644 }]
    }
}

fn a_dockerfile(text: &str) {
    let source = Source::new("Dockerfile", text);
    let verdict = pins::pins(&source, true).unwrap_or_else(|failure| failure.into());
    print::human(&verdict);
    if let Ok(imported) = import(&source, &Anything) {
        a_manifest("demo.json", &json::compact(&imported.manifest));
    }
}

fn a_manifest(name: &str, text: &str) {
    match fixture::class(&[(name, text)]) {
        Ok(class) => renders_whole(&class, Mode::Install),
        Err(failure) => drop(print::human(&failure.into())),
    }
}

fn a_document(name: &str, text: &str) {
    a_manifest(name, text);
    let source = Source::new(name, text);
    if let Ok(edited) = edit(&source, "apt", &Edit::Append("jq".into())) {
        let removed = edit(&edited, "apt", &Edit::Remove(0)).expect("what was appended to can be read");
        crate::support::document::parse(&removed, &mut Vec::new())
            .expect("an edit leaves a file that can be read");
    }
    let _ = (Profile::parse(&source), ProjectFile::parse(&source, &["demo"]));
    for names in [
        &["pyproject.toml", "uv.lock"][..],
        &["pyproject.toml", "requirements.txt"],
        &["package.json", "yarn.lock"],
        &["Cargo.toml"],
        &["go.mod"],
        &["pom.xml"],
    ] {
        let paths = Vec::from_iter(names.iter().map(|name| name.to_string()));
        let _ = clean_room::declared(&clean_room::Files { paths: &paths, read: &|_| Ok(source.clone()) });
    }
    let (name, image) = ("demo", "demo:1".to_owned());
    let (version, class, origin, remake) = ("1", name, name, name);
    let workload = targets::Workload {
        formats: &[],
        pulls_ahead: true,
        name,
        version,
        class,
        image,
        is_built_by_target: false,
        deployed: None,
        run: &Default::default(),
        origin,
        remake,
    };
    let _ = [profile::Target::Wrangler, profile::Target::Devcontainer]
        .map(|target| workload.render(target, &source));
}

/// No text of the user's may become an instruction, or swallow one.
fn renders_whole(class: &Class, mode: Mode) {
    let rendered = render::dockerfile_for(class, &class.manifest.from, mode);
    let parsed = parse::parse(&Source::new("Dockerfile", &rendered.text())).expect("a render can be read");
    assert_eq!(parsed.instructions.len(), rendered.instructions.len(), "{}", rendered.text());
}

fn a_lock(text: &str) {
    let Ok(lock) = Lock::parse(&Source::new("demo.lock", text)) else { return };
    let again =
        Lock::parse(&Source::new("demo.lock", &lock.text())).expect("a lock that was written can be read");
    assert!(again.moves_since(Some(&lock)).is_empty());
    let manifest = r#"{ "from": "debian:12", "apt": ["jq"], "npm": ["cli@1.0.0"], "pip": ["ruff==1"] }"#;
    let class = fixture::class(&[("demo.json", manifest)]).expect("it is valid");
    lock_files::generated("demo", &class.manifest, &lock, Mode::Install);
    lock.platforms
        .values()
        .for_each(|closure| drop(lock_files::vendored_npm_locks(&class.manifest, closure)));
    renders_whole(&Class { lock: Some(lock), ..class }, Mode::Vendor);
}

/// The readers of one word or one line.
fn lines(text: &str) {
    pins::actions::pins(&Source::new("ci.yml", text));
    installation::previous_release(&text.lines().map(str::to_owned).collect::<Vec<_>>(), text.lines().next());
    clean_room::output::missing_modules(text);
    for line in text.lines() {
        assert!(Reference::parse(line).is_none_or(|reference| reference.to_string() == line));
        let _ = (Platform::parse(line), Requirement::npm(line), Requirement::pip(line));
        Binary::named_after(line, "");
        let _ = (units::parse_rate(line), crate::image::registry::auth::parse_parameters(line));
        let _ = (crate::project::build_context::as_glob(line), generated::version_of(line));
    }
}

fn saved_json(bytes: &[u8]) {
    let _ = RawManifest::parse(bytes.to_vec());
    let Ok(value) = serde_json::from_slice(bytes) else { return };
    if let Ok(Some(record)) = Record::from_elsewhere(&value) {
        record.places(Some("registry.example.com/demo"));
    }
    if let Ok(saved) = serde_json::from_value::<Inspection>(value) {
        let empty = Inspection { inventory: Default::default(), ..saved.clone() };
        text::diff(&inventory::diff::diff(&saved, &empty));
    }
}

/// Two layers, apart at `====`. An entry is `#`, a tar type, a path, a newline, and its content or target.
fn layers(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    let archives: Vec<Vec<u8>> = text.splitn(2, "====").map(archive).chain([bytes.to_vec()]).collect();
    let scanned = archives.iter().filter_map(|layer| scan(&layer[..], &Allowance::default()).ok()).collect();
    let recipe =
        serde_json::json!({ "manifest": { "apt": ["jq"], "npm": ["cli@1.0.0"], "pip": ["ruff==1"] } });
    let recipe: Option<Recipe> = serde_json::from_value(recipe).ok();
    let inventory = inventory::take(scanned, &ImageConfig::default(), recipe.as_ref());
    let packaged: u64 = inventory.packages.iter().map(|package| package.size_bytes).sum();
    assert_eq!(packaged + inventory.unowned_bytes + inventory.wasted_bytes, inventory.size_bytes);
    let (image, digest, platform) = ("demo".to_owned(), Digest::of(bytes), "linux/amd64".to_owned());
    let (image_id, created, class) = (digest.clone(), None, None);
    let inspection = Inspection { image, image_id, digest, platform, created, class, inventory, recipe };
    let _ = (sbom::cyclonedx(&inspection), sbom::spdx(&inspection), html::page(&inspection, None, ""));

    let mut before = Tree::new();
    for layer in &archives {
        let Ok(after) =
            Layer::of_files(&layer[..], Content::in_memory).and_then(|layer| before.with(&[layer]))
        else {
            return;
        };
        let (normalized, _) = normalize(&before, &after, &[]).expect("memory is there");
        let _ = tree::difference(&before, &normalized).write(Vec::new());
        before = after;
    }
}

fn archive(text: &str) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (head, content) in text.split("\n#").filter_map(|entry| entry.split_once('\n')) {
        let Some((kind, path)) = head.split_at_checked(1) else { continue };
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(tar::EntryType::new(kind.as_bytes()[0]));
        header.set_mode(0o644);
        let is_link = matches!(kind, "1" | "2") && header.set_link_name_literal(content).is_ok();
        let content = if is_link { "" } else { content };
        header.set_size(content.len() as u64);
        header.as_old_mut().name.iter_mut().zip(path.bytes()).for_each(|(place, byte)| *place = byte);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).expect("memory is there");
    }
    archive.into_inner().expect("memory is there")
}

/// All that a container can say to sandcast, but for HTTP and TLS themselves.
fn network(bytes: &[u8]) {
    let _ = greeting::of(bytes);
    for word in String::from_utf8_lossy(bytes).split_whitespace() {
        let _ = (
            Pattern::parse(word),
            Target::parse(word, 1),
            rules::parse_address(word),
            rules::parse_publish(word),
        );
    }
    let runtime = tokio::runtime::Builder::new_current_thread().build().expect("it needs nothing");
    runtime.block_on(async { Links::new(tokio::io::sink()).listen(bytes, drop).await });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    const SEEDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/seeds");

    proptest! {
        #![proptest_config(crate::seeded(150))]

        #[test]
        fn a_seed_with_a_piece_moved_is_read_without_a_panic(from: Index, to: Index, taken in 0..12usize, lost in 0..4usize) {
            for (name, read) in super::READERS {
                let mut bytes = fs_err::read(format!("{SEEDS}/{name}")).unwrap();
                let piece: Vec<u8> = bytes.iter().skip(from.index(bytes.len())).take(taken).copied().collect();
                let at = to.index(bytes.len() - lost);
                bytes.splice(at..at + lost, piece);
                read(&bytes);
            }
        }
    }
}
