//! How a tail is put in place, and the assertions that show it still holds.
//! What each tail sets, and why, is in `mod.rs`.

use crate::manifest::instructions::{pairs, run};
use crate::manifest::{Rendered, Tail};
use crate::support::quote;

const CONFIG: &str = Tail::GIT_CONFIG;

/// Renders a tail's settings.
pub fn set_up(out: &mut Rendered, tail: &Tail) {
    let env = tail.env.iter().map(|(name, value)| (name, quote::value(value)));
    out.paragraph(pairs("ENV", env)).comment(&format!("The {} tail.", tail.name));

    // Written as text, since the base need not have git yet: an overlay may bring it.
    let mut commands = vec![format!("{} >> {CONFIG}", quote::printf(&git_config(tail)))];
    if let (Some((_, first)), Some((_, last))) = (tail.workers.first(), tail.workers.last()) {
        commands.extend([
            format!("sed -i '/^[[:space:]]*helper[[:space:]]*=/d' {CONFIG}"),
            // A home that only its worker can enter keeps one thread's files from the others.
            format!(
                "for uid in $(seq {first} {last}); do \\\n      name=worker$((uid - {})) \\\n      \
                 && useradd --create-home --no-log-init --shell /bin/bash --uid $uid $name \\\n      \
                 && chmod 0700 /home/$name || exit 1; \\\n    done",
                first - 1,
            ),
            // sudo refuses to go while root has no password, unless it is told.
            "if dpkg -s sudo >/dev/null 2>&1; then SUDO_FORCE_REMOVE=yes apt-get purge -y sudo; fi"
                .to_owned(),
            // Root reaches a worker through `su`; a locked password closes the way back.
            "passwd --lock root".to_owned(),
        ]);
    }
    commands.extend(assertions(tail));
    out.line(run(&commands)).blame_key("tail");
}

/// Renders a tail's assertions for an overlay, whose packages and steps could have undone what the tail did.
pub fn assert_again(out: &mut Rendered, tail: &Tail) {
    let git = |key: &str, value: &str| {
        let holds = format!(
            "! command -v git >/dev/null || test \"$(git config --system {key})\" = {}",
            quote::shell(value)
        );
        assertion(&holds, &format!("the system {key} of git has changed"))
    };
    let mut commands = vec![
        assertion(&format!("test -s {CONFIG}"), &format!("{CONFIG} is gone")),
        git("user.name", &tail.git_name),
        git("user.email", &tail.git_email),
        git("credential.helper", tail.credential_helper.unwrap_or_default()),
    ];
    if let (Some((first, _)), Some((last, _))) = (tail.workers.first(), tail.workers.last()) {
        let homes = format!("seq -f /home/worker%g {}", tail.workers.len());
        let holds = format!(
            "id {first} >/dev/null && id {last} >/dev/null && test \"$(stat -c %a $({homes}) | sort -u)\" = 700"
        );
        commands.push(assertion(&holds, "the user pool has changed"));
        commands.push(assertion("grep -q '^root:[!*]' /etc/shadow", "the password of root is not locked"));
    }
    commands.extend(assertions(tail));
    out.paragraph(run(&commands)).comment(&format!("The {} tail still holds.", tail.name)).blame_key("tail");
}

fn assertions(tail: &Tail) -> Vec<String> {
    let node = tail.node.map(|major| {
        assertion(&format!("node --version | grep '^v{major}\\.'"), &format!("Node is not version {major}"))
    });
    let banned = tail.banned.iter().map(|(program, _)| {
        assertion(&format!("! command -v {program}"), &format!("{program} is installed"))
    });
    node.into_iter().chain(banned).collect()
}

fn assertion(holds: &str, otherwise: &str) -> String {
    format!(
        "{{ {holds} \\\n      || {{ echo {} >&2; exit 1; }}; }}",
        quote::shell(&format!("tail: {otherwise}"))
    )
}

fn git_config(tail: &Tail) -> String {
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    let helper = tail.credential_helper.map(|helper| format!("[credential]\n  helper = {helper}\n"));
    let name = quoted(&tail.git_name);
    let email = quoted(&tail.git_email);
    format!("[user]\n  name = {name}\n  email = {email}\n{}", helper.unwrap_or_default())
}
