//! `outdated --write`: each entry moves where it was written, and each lock that has something newer is made again.

use std::collections::BTreeMap;
use std::sync::Arc;

use sandcast_core::host::{files, undo};
use sandcast_core::manifest::{ByArch, Class, Lock, sandbox_sdk};
use sandcast_core::project::{Project, check};
use sandcast_core::support::{Node, Result, Source, json, problem};
use sandcast_images::build::BuildOptions;
use sandcast_images::build::lock::Locker;
use sandcast_images::image::Context;

use super::{Edit, Outdated, binaries};
use crate::authoring::resolve::{self, Indexes};

/// The new text of values, by the name of their file.
#[derive(Default)]
struct Changes(BTreeMap<String, (Arc<Source>, Values)>);

/// By where each starts: where it ends, and its new text.
type Values = BTreeMap<usize, (usize, String)>;

/// Moves each outdated entry to its newest version, and locks again. Gives the manifests, groups and locks that it has
/// changed. After a failure they are all as they were.
pub fn write(
    context: &Context,
    project: &Project,
    classes: &[Class],
    outdated: &[Outdated],
    options: &BuildOptions,
) -> Result<Vec<String>> {
    let mut changes = Changes::default();
    for class in classes {
        for one in outdated.iter().filter(|one| one.class == class.name) {
            changes.plan(context, project, class, one)?;
        }
    }
    let sources = changes.sources();
    // An edited group changes every class that includes it, named or not.
    let all = project.classes(&[])?;
    let locks = all.iter().filter(|class| class.lock.is_some()).map(|class| Lock::path(&class.name));
    let mut before = Vec::new();
    for path in sources.iter().map(|source| source.name.clone()).chain(locks) {
        before.push((fs_err::read(project.root.join(&path))?, path));
    }
    let own = project.clone();
    let kept = before.clone();
    let take_back = undo::later(move || {
        kept.iter().for_each(|(bytes, path)| drop(files::write(&own.root.join(path), bytes)));
        drop(check::render_all(&own, &[], false, false));
    });

    project.root.write(
        &[],
        &Vec::from_iter(sources.iter().map(|source| (source.name.clone(), source.as_saved()))),
        false,
    )?;
    for name in all.iter().map(|class| &class.name) {
        let class = project.class(name)?;
        let has_newer = outdated.iter().any(|one| one.class == *name);
        if class.lock.is_some() && (has_newer || check::generated(&class).is_err()) {
            let update = if has_newer { Some(&[][..]) } else { None };
            Locker { context, update, options, wheels: &[] }.lock(std::slice::from_ref(name))?;
        }
    }
    check::render_all(project, &[], false, false)?;
    take_back.cancel();
    let mut written = Vec::new();
    for (bytes, path) in before {
        if fs_err::read(project.root.join(&path))? != bytes {
            written.push(path);
        }
    }
    Ok(written)
}

impl Changes {
    fn plan(&mut self, context: &Context, project: &Project, class: &Class, one: &Outdated) -> Result<()> {
        match &one.edit {
            None => {}
            Some(Edit::Text(at, text))
                if sandbox_sdk::release_of(text).is_some()
                    || (at == "from" && project.settings.pair(&class.name).is_some()) =>
            {
                let note = problem!(
                    PairMismatch,
                    "{} stays at {}, since a library must move with it",
                    one.name,
                    one.current
                );
                context.note(note.at(class.locate(at)).hint("move the two together"));
            }
            // An entry of `npm` may be a table.
            Some(Edit::Text(at, text)) => {
                self.set(class.tree.at(&format!("{at}/package")).or(class.tree.at(at)), text)
            }
            Some(Edit::Binary(index)) => self.plan_binary(context, class, *index, one)?,
        }
        Ok(())
    }

    fn plan_binary(&mut self, context: &Context, class: &Class, index: usize, one: &Outdated) -> Result<()> {
        let binary = &class.manifest.binaries[index];
        let secrets = Indexes::of(context, class.whole())?.secrets;
        let node = |key: &str, architecture: &str| {
            let whole = class.tree.at(&format!("binaries/{index}/{key}"))?;
            whole.get(architecture).or(Some(whole))
        };
        let architectures = if let ByArch::Table(_) = binary.url { binary.architectures() } else { vec![""] };
        for architecture in architectures {
            for key in ["url", "member", "version"] {
                let Some(text) = node(key, architecture).and_then(Node::as_str) else { continue };
                let moved = binaries::moved(text, &one.current, &one.latest);
                if key == "url" {
                    self.set(node("sha256", architecture), &resolve::download(&moved, &secrets)?.sha256);
                }
                self.set(node(key, architecture), &moved);
            }
        }
        Ok(())
    }

    fn set(&mut self, node: Option<&Node>, text: &str) {
        let Some(Node { span, .. }) = node.filter(|node| node.as_str().is_some_and(|old| old != text)) else {
            return;
        };
        let (_, values) =
            self.0.entry(span.source.name.clone()).or_insert_with(|| (span.source.clone(), BTreeMap::new()));
        // A string of JSON's is one of TOML's too.
        values.insert(span.range.start, (span.range.end, json::compact(&text)));
    }

    fn sources(self) -> Vec<Arc<Source>> {
        let edited = self.0.into_values().map(|(source, values)| {
            let mut text = source.text.clone();
            values.into_iter().rev().for_each(|(start, (end, value))| text.replace_range(start..end, &value));
            source.with_text(&text)
        });
        edited.collect()
    }
}
