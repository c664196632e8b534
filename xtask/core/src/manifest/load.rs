//! From a file to a valid [`Class`]: parse, merge the includes, validate.

use std::collections::btree_map::Entry;
use std::collections::{BTreeSet, HashSet};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use serde_json::Value;

use super::recipe::{Base, Recipe};
use super::{Class, Manifest, Tail, borrowed, conflict, validate};
use crate::support::document::{self, Data};
use crate::support::{Code, Diagnostic, Exit, Failure, Location, Node, Result, Source, problem};

const MAX_INCLUDES: usize = 256;
const MAX_MERGED_BYTES: usize = 4_000_000;

/// The keys that say what a class is, which an overlay cannot change.
pub const CLASS_ONLY_KEYS: [&str; 6] = ["from", "platform", "platforms", "tail", "config", "typical"];

static SCHEMA: LazyLock<Value> = LazyLock::new(document::schema_of::<Manifest>);

/// The files around a manifest. Loading reaches the disk only through this.
pub trait Surroundings {
    /// The file that `path` names when `from` includes it. One file always gets the same name.
    fn include(&self, from: &Source, path: &str) -> Result<Arc<Source>>;
    /// What the build context has at a relative path.
    fn probe(&self, path: &str) -> Found;
    /// The text of a file that is there.
    fn read(&self, path: &str) -> Result<Arc<Source>>;
    /// The class that a `from` names.
    fn class(&self, name: &str) -> Result<Class>;
}

/// What is at a path that a manifest names.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Found {
    File,
    Folder,
    Nothing,
    /// A link that leads out of the context.
    Outside,
}

/// Whether a manifest is read as a class or as an overlay.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    Class,
    Overlay,
}

/// Reads and validates a manifest with its includes. Also gives the merged tree as it was written, of which an
/// overlay's hash is taken.
pub fn load(
    name: &str,
    role: Role,
    source: &Arc<Source>,
    around: &dyn Surroundings,
) -> Result<(Class, Value)> {
    let mut merger = Merger::new(around);
    let merged = merger.expand(source);
    let mut problems = merger.problems;
    let mut tree = merged.map_err(|mut failure| {
        failure.findings.append(&mut problems);
        failure
    })?;
    let written = tree.to_value();
    if role == Role::Class {
        borrow_from_groups(&mut tree, around);
    }
    drop_repeats(&mut tree);

    let manifest: Manifest = tree.to_typed()?;
    let sources = manifest.files.iter().filter_map(|file| file.source.clone());
    let folders: BTreeSet<String> = sources.filter(|source| around.probe(source) == Found::Folder).collect();
    let mut class =
        Class { name: name.to_owned(), manifest, tree, folders, lock: None, hot: Vec::new(), parent: None };

    if role == Role::Class && !merger.has_base {
        let problem = problem!(MissingKey, "the manifest has no `from`").at(class.locate(""));
        problems.push(problem.hint("name the base image, such as `\"from\": \"debian:12-slim\"`"));
    }
    problems.extend(validate::validate(&class, role, around));
    if let (Role::Class, Some(parent)) = (role, class.manifest.from.class()) {
        match around.class(parent) {
            Ok(parent) => problems.extend(class.inherit(Arc::new(parent))),
            Err(failure) => problems.extend(placed(failure, &class.locate("from"))),
        }
    }
    problems.extend(conflict::among_entries(&class));
    problems.extend(class.manifest.tail().iter().flat_map(|tail| conflict::with_tail(&class, tail)));
    problems.sort_by_key(|problem| problem.location.as_ref().map(|at| (at.file.clone(), at.line)));
    problems.dedup();
    Exit::Invalid.unless_empty(problems)?;
    // The commit, the base and the lock take about this much.
    Recipe::new(&class, None, Base::default()).refuse_if_too_long(&class, 400).map(|()| (class, written))
}

/// The class that a manifest, or one of its groups, names in `from`.
pub fn parent_named(source: &Arc<Source>, around: &dyn Surroundings) -> Option<String> {
    Merger::new(around).expand(source).ok()?.at("from/class")?.as_str().map(str::to_owned)
}

/// Refuses an overlay that would change what its base's tail sets.
pub fn hold_to_tail(overlay: &Class, tail: &Tail) -> Result<()> {
    Exit::Invalid.unless_empty(conflict::with_tail(overlay, tail))
}

struct Merger<'a> {
    around: &'a dyn Surroundings,
    /// The chain of files being expanded.
    open: Vec<String>,
    files: usize,
    bytes: usize,
    /// Whether any file has a `from`, sound or not.
    has_base: bool,
    problems: Vec<Diagnostic>,
}

impl<'a> Merger<'a> {
    fn new(around: &'a dyn Surroundings) -> Self {
        Self { around, open: Vec::new(), files: 0, bytes: 0, has_base: false, problems: Vec::new() }
    }

    fn expand(&mut self, source: &Arc<Source>) -> Result<Node> {
        self.files += 1;
        self.bytes += source.text.len();
        if self.files > MAX_INCLUDES || self.bytes > MAX_MERGED_BYTES {
            let message = format!("more than {MAX_INCLUDES} files or {MAX_MERGED_BYTES} bytes are included");
            let hint = "include each group once";
            return Err(Diagnostic::new(Code::Limit, message).at(source.locate(0..0)).hint(hint).invalid());
        }
        let mut own = document::parse(source, &mut self.problems)?;
        self.has_base |= own.get("from").is_some();
        document::conform(&mut own, &SCHEMA, &mut self.problems)?;
        own.take("$schema");

        let mut merged = Node { data: Data::Table(Default::default()), span: own.span.clone() };
        self.open.push(source.name.clone());
        for include in own.take("include").iter().flat_map(Node::items) {
            match self.include(source, include) {
                Ok(group) => self.merge(&mut merged, group, &[]),
                Err(failure) if failure.is(Code::Limit) => return Err(failure),
                Err(failure) => self.problems.extend(placed(failure, &include.span.locate())),
            }
        }
        self.open.pop();
        self.merge(&mut merged, own, &[]);
        Ok(merged)
    }

    fn include(&mut self, from: &Source, path: &Node) -> Result<Node> {
        let group = self.around.include(from, path.as_str().unwrap_or_default())?;
        if self.open.contains(&group.name) {
            let message = format!("include cycle: {} -> {}", self.open.join(" -> "), group.name);
            let hint = "move what they share into a group that includes neither";
            return Err(Diagnostic::new(Code::IncludeCycle, message).hint(hint).invalid());
        }
        self.expand(&group)
    }

    /// Joins lists and merges tables. Nothing overrides: two values for one key are a conflict.
    fn merge(&mut self, into: &mut Node, later: Node, path: &[&str]) {
        let is_command_line = matches!(path, ["config", "entrypoint" | "cmd"]);
        match (&mut into.data, later.data) {
            // As if each file's `ENV` came after that of the one before.
            (Data::Scalar(Value::String(list)), Data::Scalar(Value::String(more)))
                if matches!(path, ["env", _, _]) =>
            {
                if !format!(":{list}:").contains(&format!(":{more}:")) {
                    *list = if path[2] == "prepend" {
                        format!("{more}:{list}")
                    } else {
                        format!("{list}:{more}")
                    };
                }
            }
            (Data::List(items), Data::List(more)) if !is_command_line => items.extend(more),
            (Data::Table(table), Data::Table(more)) => {
                for (key, (key_span, value)) in more {
                    match table.entry(key.clone()) {
                        Entry::Occupied(earlier) => {
                            self.merge(&mut earlier.into_mut().1, value, &[path, &[&key]].concat())
                        }
                        Entry::Vacant(slot) => drop(slot.insert((key_span, value))),
                    }
                }
            }
            (_, data) => {
                let later = Node { data, span: later.span };
                if into.to_value() != later.to_value() {
                    let hint = format!("{} gives it another value; keep one", into.span.locate());
                    let problem = problem!(Conflict, "`{}` is set twice", path.join("."));
                    self.problems.push(problem.at(later.span.locate()).hint(hint));
                }
            }
        }
    }
}

/// The findings, of which those that have no place get this one.
fn placed(failure: Failure, at: &Location) -> Vec<Diagnostic> {
    let place =
        |problem: Diagnostic| if problem.location.is_some() { problem } else { problem.at(at.clone()) };
    failure.findings.into_iter().map(place).collect()
}

/// Has each path that a group names, and the class's own folder lacks, mean the file beside that group.
fn borrow_from_groups(tree: &mut Node, around: &dyn Surroundings) {
    let own_file = tree.span.source.name.clone();
    let Data::Table(table) = &mut tree.data else { return };
    for (list, key) in [("files", "source"), ("aptSources", "keyring"), ("certificates", "")] {
        let Some((_, Node { data: Data::List(entries), .. })) = table.get_mut(list) else { continue };
        for entry in entries.iter_mut().filter(|entry| entry.span.source.name != own_file) {
            let group = PathBuf::from(&entry.span.source.name);
            let value = match &mut entry.data {
                Data::Table(fields) => fields.get_mut(key).map(|(_, node)| &mut node.data),
                whole => Some(whole),
            };
            let Some(Data::Scalar(Value::String(path))) = value else { continue };
            let beside = format!("{}{}", borrowed::FOLDER, group.with_file_name(&*path).display());
            let is_beside = validate::is_relative(&beside)
                && matches!(around.probe(&beside), Found::File | Found::Folder);
            if validate::is_relative(path) && around.probe(path) == Found::Nothing && is_beside {
                *path = beside;
            }
        }
    }
}

/// Two groups may well name the same package. A step may be meant to run twice, so it is a repeat
/// only when its own file came in twice.
fn drop_repeats(tree: &mut Node) {
    let Data::Table(table) = &mut tree.data else { return };
    for (key, (_, list)) in table {
        let Data::List(items) = &mut list.data else { continue };
        let mut seen = HashSet::new();
        items.retain(|item| match key.as_str() {
            "steps" => seen.insert(format!("{}:{}", item.span.source.name, item.span.range.start)),
            _ => seen.insert(item.to_value().to_string()),
        });
    }
}

/// Classes from files in memory, for the tests and fuzzers of every crate.
pub mod fixture {
    use super::*;

    /// Files in memory. A context path that ends in `.d` is a folder, and `missing` is not there.
    pub struct Files<'a>(pub &'a [(&'a str, &'a str)]);

    impl Surroundings for Files<'_> {
        fn include(&self, _: &Source, path: &str) -> Result<Arc<Source>> {
            let found = self.0.iter().find(|(name, _)| *name == path);
            found
                .map(|(name, text)| Source::new(*name, text))
                .ok_or_else(|| Diagnostic::new(Code::Unreadable, path).invalid())
        }

        fn read(&self, path: &str) -> Result<Arc<Source>> {
            self.include(&Source::new(path, ""), path)
        }

        fn class(&self, name: &str) -> Result<Class> {
            let source = self.read(&format!("{name}.json"))?;
            // Each parent comes after its child, so there is no circle.
            let later = self.0.iter().position(|(file, _)| *file == source.name).map_or(0, |index| index + 1);
            load(name, Role::Class, &source, &Files(&self.0[later..])).map(|(class, _)| class)
        }

        fn probe(&self, path: &str) -> Found {
            match path {
                "missing" => Found::Nothing,
                _ if path.ends_with(".d") => Found::Folder,
                _ => Found::File,
            }
        }
    }

    /// Loads the first file as a class.
    pub fn class(files: &[(&str, &str)]) -> Result<Class> {
        load("demo", Role::Class, &Source::new(files[0].0, files[0].1), &Files(files)).map(|(class, _)| class)
    }
}
