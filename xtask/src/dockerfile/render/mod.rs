//! The order of a Dockerfile, and the kinds of entry that need only a line or two.
//!
//! The output keeps to what the legacy builder knows: no heredocs, no `--chmod`, no `--mount`.

pub mod commands;
pub mod lock_files;

use crate::manifest::instructions::{Rendered, numbered, pairs, paths_of, run};
use crate::manifest::kinds::{apt, file, pip};
use crate::manifest::locked::{self, Mode};
use crate::manifest::recipe::{CLASS_LABEL, TAIL_LABEL};
use crate::manifest::tails::instructions;
use crate::manifest::{Class, CopiedPath, EnvValue, Kind, Manifest, Tail, User, downloads};
use crate::support::generated;
use crate::support::quote::{self, list};

/// What an overlay takes over from the image that it builds on.
#[derive(Debug, Clone)]
pub struct Inherited {
    pub user: String,
    pub platform: String,
    pub tail: Option<Tail>,
}

/// `base` is the manifest's `from`, or a stand-in for it.
pub fn dockerfile(class: &Class, base: &str) -> Rendered {
    dockerfile_for(class, base, Mode::Install)
}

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
    if matches!(mode, Mode::Resolve | Mode::Vendor) {
        return out;
    }
    let tail = manifest.tail();
    if let Some(tail) = &tail {
        instructions::set_up(&mut out, tail);
    }
    commands::checks(&mut out, &manifest.checks);
    config(&mut out, class, tail.as_ref());
    out
}

pub fn overlay_dockerfile(overlay: &Class, base: &str, inherited: &Inherited) -> Rendered {
    let mut out = Rendered::default();
    let mut overlay = overlay.clone();
    overlay.manifest.platform = Some(inherited.platform.clone());
    installs(&mut out, &overlay, &from(base, Some(&inherited.platform)), None);
    if let Some(tail) = &inherited.tail {
        instructions::assert_again(&mut out, tail);
    }
    commands::checks(&mut out, &overlay.manifest.checks);
    if !inherited.user.is_empty() {
        out.paragraph(format!("USER {}", quote::value(&inherited.user)));
    }
    out
}

fn from(image: &str, platform: Option<&str>) -> String {
    platform.map_or(format!("FROM {image}"), |platform| format!("FROM --platform={platform} {image}"))
}

/// `locked` is how the lock is used, if there is one.
fn installs(out: &mut Rendered, class: &Class, from_base: &str, locked: Option<Mode>) {
    let manifest = &class.manifest;
    let stages = copied_stages(class);
    for (index, stage) in stages.iter().enumerate() {
        let users = numbered("copies", &manifest.copies).filter(|(_, copy)| stage_of(class, copy) == *stage);
        out.paragraph(format!("{stage} AS copy-{}", index + 1)).blame(users.map(|(path, _)| path));
    }
    downloads::stage(out, manifest, from_base, locked);
    locked.iter().for_each(|_| locked::stage(out, from_base));
    file::stage(out, class, from_base);
    out.paragraph(from_base.to_owned()).blame(["from".to_owned()]);
    out.line("USER root".into());

    locked.iter().for_each(|mode| locked::prologue(out, *mode));

    let has_steps_after = |kind| manifest.steps.iter().any(|step| step.after == kind);
    for kind in Kind::ALL {
        match kind {
            Kind::Env => env(out, manifest),
            Kind::Remove if !manifest.remove.is_empty() => {
                let command = list("rm -rf", manifest.remove.iter().map(|path| quote::shell(path)));
                out.paragraph(run(&[command])).blame(paths_of("remove", &manifest.remove));
            }
            Kind::Remove => {}
            Kind::AptSources => apt::sources(out, manifest, has_steps_after(Kind::AptSources), locked),
            Kind::Apt => apt::packages(out, manifest, has_steps_after(Kind::AptSources), locked),
            Kind::Users => {
                out.run_entries(numbered("users", &manifest.users).map(|(path, user)| (path, add_user(user))))
            }
            Kind::Copies => {
                for (path, copy) in numbered("copies", &manifest.copies) {
                    let number =
                        stages.iter().take_while(|stage| **stage != stage_of(class, copy)).count() + 1;
                    out.paragraph(format!(
                        "COPY --from=copy-{number} {}",
                        quote::copy(&copy.source, &copy.path)
                    ))
                    .blame([path]);
                }
            }
            Kind::Binaries => downloads::install(out, manifest, locked),
            Kind::Files => file::install(out, class),
            Kind::Npm => match class.lock.as_ref().zip(locked) {
                Some((lock, mode)) => {
                    locked::npm(out, manifest, &lock.platforms.values().collect::<Vec<_>>(), mode)
                }
                None => pip::npm(out, &manifest.npm),
            },
            Kind::Pip => pip::pip(out, manifest, locked),
        }
        // The last steps cannot change what is downloaded, and may need what such a build leaves out.
        if kind != Kind::Pip || !matches!(locked, Some(Mode::Resolve | Mode::Vendor)) {
            commands::steps(out, &manifest.steps, kind);
        }
    }
}

/// Without the platform, an arm64 laptop would copy a binary that an amd64 base cannot run.
fn stage_of(class: &Class, copy: &CopiedPath) -> String {
    let pinned = class
        .lock
        .as_ref()
        .and_then(|lock| lock.images.get(&copy.image))
        .map(|image| image.pinned(&copy.image));
    from(
        pinned.as_ref().unwrap_or(&copy.image),
        copy.platform.as_deref().or(class.manifest.platform.as_deref()),
    )
}

fn copied_stages(class: &Class) -> Vec<String> {
    let mut stages = Vec::new();
    for stage in class.manifest.copies.iter().map(|copy| stage_of(class, copy)) {
        if !stages.contains(&stage) {
            stages.push(stage);
        }
    }
    stages
}

fn env(out: &mut Rendered, manifest: &Manifest) {
    if manifest.env.is_empty() {
        return;
    }
    let values = manifest.env.iter().map(|(name, value)| match value {
        EnvValue::Literal(text) => (name, quote::value(text)),
        // The colon goes only with a value: an empty part of a search path means "here".
        EnvValue::Extend { prepend, append } => {
            let escaped = |part: &Option<String>| part.as_deref().map(quote::within_quotes);
            let value = match (escaped(prepend), escaped(append)) {
                (Some(first), Some(last)) => format!("{first}${{{name}:+:${name}}}:{last}"),
                (Some(first), None) => format!("{first}${{{name}:+:${name}}}"),
                (None, last) => format!("${{{name}:+${name}:}}{}", last.unwrap_or_default()),
            };
            (name, format!("\"{value}\""))
        }
    });
    out.paragraph(pairs("ENV", values)).blame(["env".to_owned()]);
    if manifest.env.contains_key("PATH") {
        out.paragraph(run(&[
            "mkdir -p /etc/profile.d",
            "export -p | grep '^export PATH=' > /etc/profile.d/sandcast-path.sh",
            "touch /etc/environment",
            "sed -i '/^PATH=/d' /etc/environment",
            r#"printf 'PATH="%s"\n' "$PATH" >> /etc/environment"#,
        ]))
        .comment("su and login shells reset PATH from these files.")
        .blame(["env/PATH".to_owned()]);
    }
}

fn add_user(user: &User) -> Vec<String> {
    let is_own = |group: &&String| **group == user.name;
    let others = user.groups.iter().filter(|group| !is_own(group) || user.gid.is_none());
    let mut commands: Vec<String> = others.map(|group| format!("groupadd --force {group}")).collect();
    // useradd fails if the group that it would make is there already.
    let has_group = user.gid.is_some() || user.groups.iter().any(|group| is_own(&group));
    commands.extend(user.gid.map(|gid| format!("groupadd --non-unique --gid {gid} {}", user.name)));
    // Without --no-log-init, a high uid makes a sparse log that fills gigabytes of a layer.
    let options = [
        Some(format!(
            "--create-home --no-log-init --shell {}",
            quote::shell(user.shell.as_deref().unwrap_or("/bin/bash"))
        )),
        user.uid.map(|uid| format!("--uid {uid}")),
        has_group.then(|| format!("--gid {}", user.name)),
        user.home.as_deref().map(|home| format!("--home-dir {}", quote::shell(home))),
        (!user.groups.is_empty()).then(|| format!("--groups {}", user.groups.join(","))),
    ];
    commands.push(format!(
        "useradd {} {}",
        options.into_iter().flatten().collect::<Vec<_>>().join(" "),
        user.name
    ));
    commands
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
        .blame(["config/user".to_owned()]);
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
        out.line(line).blame(["config".to_owned()]);
    }
}

#[cfg(test)]
mod tests;
