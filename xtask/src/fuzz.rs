//! Every reader of sandcast's own, with what uses its result, on any bytes. None may panic.
//! `fuzz/run` drives these by coverage; the test below drives them with spliced seeds.

use sandcast_core::dockerfile::render::lock_files;
use sandcast_core::dockerfile::{parse, pins, render};
use sandcast_core::host::address::{Pattern, Target};
use sandcast_core::manifest::edit::edit;
use sandcast_core::manifest::load::fixture;
use sandcast_core::manifest::locked::Mode;
use sandcast_core::manifest::{Binary, Class, Edit, Lock, Recipe, Requirement};
use sandcast_core::oci::{Digest, ImageConfig, Platform, RawManifest, Reference};
use sandcast_core::project::settings::profile;
use sandcast_core::project::{Profile, ProjectFile};
use sandcast_core::support::diagnostic::print;
use sandcast_core::support::{Source, generated, json, units};
use sandcast_guest::protocol::{Config, Incoming, Output, Reply, Request, Status};
use sandcast_guest::{channel, frame};
use sandcast_images::build::normalize::normalize;
use sandcast_images::deployment::installation;
use sandcast_images::inventory;
use sandcast_images::inventory::scan::scan;
use sandcast_images::inventory::{Allowance, Inspection, html, sbom, text};
use sandcast_images::layer::tree::Content;
use sandcast_images::layer::{Layer, Tree, tree};
use sandcast_images::release::targets;

use crate::authoring::import::{BuildContext, ContextFile, import};
use crate::backend::Touched;
use crate::egress::sniff;
use crate::run::clean_room;
use crate::sandbox::{Record, policy};

type Reader = fn(&[u8]);

/// Each with its name, which is also that of its seed in `tests/data/seeds`.
pub const READERS: [(&str, Reader); 10] = [
    ("dockerfile", |bytes| a_dockerfile(&String::from_utf8_lossy(bytes))),
    ("json", |bytes| a_document("demo.json", &String::from_utf8_lossy(bytes))),
    ("toml", |bytes| a_document("demo.toml", &String::from_utf8_lossy(bytes))),
    ("lock", |bytes| a_lock(&String::from_utf8_lossy(bytes))),
    ("lines", |bytes| lines(&String::from_utf8_lossy(bytes))),
    ("record", saved_json),
    ("report", saved_json),
    ("layers", layers),
    ("network", network),
    ("guest", guest),
];

/// A build context that has whatever is asked for.
pub struct Anything;

impl BuildContext for Anything {
    fn find(&self, pattern: &str) -> Vec<ContextFile> {
        vec![ContextFile {
            path: pattern.to_owned(),
            is_folder: !pattern.contains('.'),
            mode: 0o644,
            archive: None,
        }]
    }

    /// Every file holds one apt source.
    fn read(&self, _: &ContextFile) -> Option<Vec<u8>> {
        Some(b"# Tools\r\ndeb [signed-by=/usr/share/keyrings/a.gpg] https://a.test stable main".to_vec())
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
        sandcast_core::support::document::parse(&removed, &mut Vec::new())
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
    let name = "demo";
    let image = "demo:1".to_owned();
    let version = "1";
    let class = name;
    let origin = name;
    let remake = name;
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

/// Checks that a rendered Dockerfile parses to the same instructions. No text of the user's may become an instruction,
/// or swallow one.
fn renders_whole(class: &Class, mode: Mode) {
    let rendered = render::dockerfile_for(class, class.base(), mode);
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
        let _ = (units::parse_rate(line), sandcast_images::image::registry::auth::parse_parameters(line));
        let _ = (crate::authoring::build_context::as_glob(line), generated::version_of(line));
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
    let image = "demo".to_owned();
    let digest = Digest::of(bytes);
    let platform = "linux/amd64".to_owned();
    let image_id = digest.clone();
    let created = None;
    let class = None;
    let inspection =
        Inspection { image, image_id, digest, platform, created, class, inventory, recipe, footprint: None };
    let _ = (sbom::cyclonedx(&inspection), sbom::spdx(&inspection), html::page(&inspection, None, ""));

    let mut before = Tree::default();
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

/// Feeds the bytes to every reader of what a container can say to sandcast, but for HTTP and TLS themselves.
fn network(bytes: &[u8]) {
    let _ = sniff::protocol(bytes);
    for word in String::from_utf8_lossy(bytes).split_whitespace() {
        let _ = (
            Pattern::parse(word),
            Target::parse(word, 1),
            policy::parse_address(word),
            policy::parse_publish(word),
        );
    }
}

/// Feeds the bytes to every reader of a guest's answers: as a list of changes, as frames, and as its end of the
/// connection.
fn guest(bytes: &[u8]) {
    let _ = Touched::read(&mut &bytes[..]);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().build().expect("it needs nothing");
    runtime.block_on(async {
        let mut frames = bytes;
        while let Ok(frame) = frame::read(&mut frames).await {
            let _ = Output::from_frame(&frame);
            let _ = serde_json::from_slice::<Reply<Incoming>>(&frame);
            let _ = serde_json::from_slice::<Reply<Status>>(&frame);
            let _ = serde_json::from_slice::<Reply<Option<Config>>>(&frame);
        }
        let Ok((client, driver)) = channel::connect(tokio::io::join(bytes, tokio::io::sink()), None).await
        else {
            return;
        };
        let ask = async { frame::receive::<Reply<Status>>(&mut client.open(&Request::Status).await?).await };
        let _ = tokio::join!(biased; ask, driver);
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    const SEEDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/seeds");

    proptest! {
        #![proptest_config(sandcast_core::seeded!(150))]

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
