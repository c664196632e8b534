//! What each value must be, beyond its type. The renderer relies on every rule here.

mod binary;
mod entries;
mod values;

use std::collections::HashSet;

use values::is_line;

use super::Class;
use super::load::{CLASS_ONLY_KEYS, Role, Surroundings};
use super::requirement::apt_name;
use crate::support::diagnostic::{Code, Diagnostic};

pub fn validate(class: &Class, role: Role, around: &dyn Surroundings) -> Vec<Diagnostic> {
    let mut rules = Rules { class, around, problems: Vec::new() };
    let manifest = &class.manifest;
    match role {
        Role::Class => rules.identity(),
        Role::Overlay => rules.overlay_keys(),
    }
    for (name, value) in &manifest.env {
        rules.env(&format!("env/{name}"), name, value);
    }
    rules.each("remove", &manifest.remove, |rules, at, path| rules.absolute(at, path));
    rules.each("aptSources", &manifest.apt_sources, Rules::apt_source);
    rules.each("apt", &manifest.apt, |rules, at, entry| rules.apt(at, entry));
    rules.each("snapshot", &manifest.snapshot, |rules, at, line| {
        rules.require(
            line.starts_with("deb ") && is_line(line),
            at,
            line,
            "an apt source",
            "write `deb URL SUITE COMPONENT…`, with the snapshot's time in the URL",
        );
    });
    let apt_names: HashSet<&str> = manifest.apt.iter().map(|entry| apt_name(entry)).collect();
    rules.each("recommends", &manifest.recommends, |rules, at, name| {
        rules.require(apt_names.contains(name.as_str()), at, name, "in `apt`", "list the package there too");
    });
    rules.each("omit", &manifest.omit, |rules, at, what| {
        let is_known =
            ["docs", "locales"].contains(&what.as_str()) || (what.starts_with('/') && is_line(what));
        rules.require(
            is_known,
            at,
            what,
            "something to omit",
            "write `docs`, `locales`, or a pattern that starts with `/`",
        );
    });
    rules.each("users", &manifest.users, Rules::user);
    rules.each("copies", &manifest.copies, |rules, at, copy| {
        rules.image(&format!("{at}/image"), &copy.image);
        rules.folder(&format!("{at}/source"), &copy.source);
        rules.folder(&format!("{at}/path"), &copy.path);
        rules.platform(&format!("{at}/platform"), copy.platform.as_deref());
    });
    rules.each("binaries", &manifest.binaries, Rules::binary);
    rules.each("files", &manifest.files, Rules::file);
    rules.each("npm", &manifest.npm, |rules, at, entry| rules.npm(&format!("{at}/package"), entry.spec()));
    rules.each("pip", &manifest.pip, |rules, at, spec| rules.pip(at, spec));
    rules.each("steps", &manifest.steps, Rules::step);
    rules.each("checks", &manifest.checks, |rules, at, check| {
        let step = check.as_step();
        rules.step(at, &step);
        for user in step.user.iter().filter(|user| user.contains(':') || user.parse::<u32>().is_ok()) {
            rules.require(
                false,
                &format!("{at}/user"),
                user,
                "a login name",
                "a check runs through `su`, which takes a name",
            );
        }
    });
    rules.config(&manifest.config);
    for (list, items) in manifest.agent.lists() {
        rules.each(&format!("agent/{list}"), items, |rules, at, item| {
            if !item.is_pinned(list) {
                let hint = "write `name@version` with one exact version, date or commit";
                rules.report(
                    Code::FloatingAgent,
                    at,
                    format!("`{item}` is not pinned to an exact version"),
                    hint,
                );
            }
        });
    }
    rules.problems
}

struct Rules<'a> {
    class: &'a Class,
    around: &'a dyn Surroundings,
    problems: Vec<Diagnostic>,
}

impl Rules<'_> {
    fn identity(&mut self) {
        let manifest = &self.class.manifest;
        if self.class.tree.get("from").is_some() {
            self.image("from", &manifest.from);
        }
        self.platform("platform", manifest.platform.as_deref());
        let Some(spec) = &manifest.tail else { return };
        let tail = spec.resolve();
        for key in spec.foreign_options() {
            let message = format!("the `{}` tail takes no `{key}`", tail.name);
            self.report(
                Code::UnknownKey,
                &format!("tail/{key}"),
                message,
                "it is an option of the other tail",
            );
        }
        self.line("tail/gitName", &tail.git_name);
        self.line("tail/gitEmail", &tail.git_email);
    }

    fn overlay_keys(&mut self) {
        for key in CLASS_ONLY_KEYS.into_iter().filter(|key| self.class.tree.get(key).is_some()) {
            let hint = "an overlay only adds; it keeps the base, platform, tail and config of its class";
            self.report(Code::UnknownKey, key, format!("an overlay cannot have `{key}`"), hint);
        }
    }

    fn each<T>(&mut self, key: &str, items: &[T], rule: impl Fn(&mut Self, &str, &T)) {
        for (index, item) in items.iter().enumerate() {
            rule(self, &format!("{key}/{index}"), item);
        }
    }

    fn require(&mut self, holds: bool, at: &str, value: &str, wanted: &str, hint: &str) {
        if !holds {
            self.report(Code::InvalidValue, at, format!("{value:?} is not {wanted}"), hint);
        }
    }

    fn report(&mut self, code: Code, at: &str, message: String, hint: &str) {
        self.problems.push(Diagnostic::new(code, message).at(self.class.locate(at)).hint(hint));
    }
}
