//! The order of a Dockerfile. Each kind of entry writes its own instructions.
//!
//! The output keeps to what the legacy builder knows: no heredocs, no `--chmod`, and a `--mount` only for a build secret.

pub mod family;
pub mod lock_files;

use super::pins::exemption_comment;
use crate::manifest::instructions::{Rendering, from, pairs};
use crate::manifest::kinds::certificate;
use crate::manifest::locked::{self, Mode};
use crate::manifest::recipe::{CLASS_LABEL, TAIL_LABEL};
use crate::manifest::tails::instructions;
use crate::manifest::{Check, Class, Instruction, Kind, Part, Rendered, Step, Tail, secrets};
use crate::support::{generated, quote};

/// What an overlay takes over from the image that it builds on.
#[derive(Debug, Clone)]
pub struct Inherited {
    pub user: String,
    pub platform: String,
    pub tail: Option<Tail>,
    pub has_certificates: bool,
}

/// The class alone. `base` is the manifest's `from`, a stand-in for it, or the image of its parent.
pub fn dockerfile(class: &Class, base: &str) -> Rendered {
    dockerfile_for(class, base, Mode::Install)
}

/// Renders a class on this base. `mode` says where its packages come from.
pub fn dockerfile_for(class: &Class, base: &str, mode: Mode) -> Rendered {
    let manifest = &class.manifest;
    let header = generated::header("#", class.file(), &format!("render {}", class.name));
    let mut out = Rendered { header, ..Rendered::default() };
    let base = class.lock.as_ref().map_or(base.to_owned(), |lock| lock.base.pinned(base));
    installs(&mut out, class, &from(&base, manifest.platform.as_deref()), class.lock.as_ref().map(|_| mode));
    match mode {
        Mode::Resolve => locked::finish_resolving(&mut out),
        Mode::Offline => drop(out.paragraph(format!("RUN rm -r /{}", locked::VENDOR))),
        Mode::Install | Mode::Vendor => {}
    }
    secrets::mount(&mut out.instructions, &manifest.build_secrets, mode != Mode::Offline);
    if matches!(mode, Mode::Resolve | Mode::Vendor) {
        return out;
    }
    if class.lineage().any(|class| !class.manifest.certificates.is_empty()) {
        certificate::trust_in_java(&mut out);
    }
    let tail = manifest.tail();
    match &tail {
        Some(tail) if class.inherited_tail().is_some() => instructions::assert_again(&mut out, tail),
        Some(tail) => instructions::set_up(&mut out, tail),
        None => {}
    }
    checks(&mut out, &manifest.checks);
    config(&mut out, class, tail.as_ref());
    out
}

/// Renders an overlay on the image of its class.
pub fn overlay_dockerfile(overlay: &Class, base: &str, inherited: &Inherited) -> Rendered {
    let mut out = Rendered::default();
    let mut overlay = overlay.clone();
    overlay.manifest.platform = Some(inherited.platform.clone());
    installs(&mut out, &overlay, &from(base, Some(&inherited.platform)), None);
    secrets::mount(&mut out.instructions, &overlay.manifest.build_secrets, true);
    if inherited.has_certificates || !overlay.manifest.certificates.is_empty() {
        certificate::trust_in_java(&mut out);
    }
    if let Some(tail) = &inherited.tail {
        instructions::assert_again(&mut out, tail);
    }
    checks(&mut out, &overlay.manifest.checks);
    if !inherited.user.is_empty() {
        out.paragraph(format!("USER {}", quote::value(&inherited.user)));
    }
    out
}

/// Renders the entries of every kind, in order. `locked` is how the lock is used, if there is one.
fn installs(out: &mut Rendered, class: &Class, from_base: &str, locked: Option<Mode>) {
    let rendering = Rendering { class, manifest: &class.manifest, from_base, locked };
    for &kind in Kind::ALL {
        if kind == Kind::Files && locked.is_some() {
            locked::stage(out, from_base);
        }
        (kind.definition().stages)(out, &rendering);
    }
    out.paragraph(from_base.to_owned()).blame_key("from");
    out.line("USER root".into());
    locked.iter().for_each(|mode| locked::prologue(out, *mode));
    for &kind in Kind::ALL {
        (kind.definition().install)(out, &rendering);
        // The last steps cannot change what is downloaded, and may need what such a build leaves out.
        if ![Kind::Pipx, Kind::Pip].contains(&kind) || !matches!(locked, Some(Mode::Resolve | Mode::Vendor)) {
            steps(out, &class.manifest.steps, kind);
        }
    }
}

fn steps(out: &mut Rendered, steps: &[Step], after: Kind) {
    for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.after == after) {
        match &step.user {
            None => annotate(out.paragraph(run_step(step)), step, Part::Step(index)),
            Some(user) => {
                out.paragraph(format!("USER {user}"));
                annotate(out.line(run_step(step)), step, Part::Step(index));
                out.line("USER root".into());
            }
        }
    }
}

fn checks(out: &mut Rendered, checks: &[Check]) {
    for (index, check) in checks.iter().map(Check::as_root).enumerate() {
        let command = run_step(&check);
        let instruction =
            if index == 0 { out.paragraph(command).comment("Checks.") } else { out.line(command) };
        annotate(instruction, &check, Part::Check(index));
    }
}

fn run_step(step: &Step) -> String {
    format!("RUN {}", if step.is_plain() { step.run.clone() } else { quote::exec(&step.arguments(&[])) })
}

fn annotate(instruction: &mut Instruction, step: &Step, part: Part) {
    for (code, reason) in &step.allow {
        instruction.comment(&exemption_comment(code, reason));
    }
    instruction.parts.push(part);
}

fn config(out: &mut Rendered, class: &Class, tail: Option<&Tail>) {
    let config = &class.manifest.config;
    if let (Some(workdir), Some(user)) = (&config.workdir, &config.user) {
        let path = quote::shell(workdir);
        out.paragraph(format!(
            "RUN test -d {path} || {{ mkdir -p {path} && chown {} {path}; }}",
            quote::owner(user)
        ))
        .comment("The builders disagree on who owns a folder that WORKDIR makes.")
        .blame_key("config/user");
    }
    let own_labels =
        [(CLASS_LABEL, class.name.as_str()), (TAIL_LABEL, tail.map_or("none", |tail| tail.name))];
    let labels = config.labels.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(own_labels);
    out.paragraph(pairs("LABEL", labels.map(|(name, value)| (name, quote::value(value)))));

    let ports: Vec<String> = config.expose.iter().map(ToString::to_string).collect();
    let lines = [
        (!ports.is_empty()).then(|| format!("EXPOSE {}", ports.join(" "))),
        (!config.volumes.is_empty()).then(|| format!("VOLUME {}", quote::paths(&config.volumes))),
        config.workdir.as_deref().map(|path| format!("WORKDIR {}", quote::value(path))),
        config.user.as_deref().map(|user| format!("USER {user}")),
        config.entrypoint.as_deref().map(|words| format!("ENTRYPOINT {}", quote::exec(words))),
        config.cmd.as_deref().map(|words| format!("CMD {}", quote::exec(words))),
    ];
    for line in lines.into_iter().flatten() {
        out.line(line).blame_key("config");
    }
}

#[cfg(test)]
mod tests;
