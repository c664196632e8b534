//! Steps and checks: shell that the user wrote, handed to the shell unchanged.

use crate::dockerfile::pins::exemption_comment;
use crate::manifest::instructions::{Instruction, Rendered, numbered};
use crate::manifest::{Check, Kind, Step};
use crate::support::quote;

pub fn steps(out: &mut Rendered, steps: &[Step], after: Kind) {
    for (path, step) in numbered("steps", steps).filter(|(_, step)| step.after == after) {
        let command = shell_command(step);
        match &step.user {
            None => annotate(out.paragraph(command), step, path),
            Some(user) => {
                out.paragraph(format!("USER {user}"));
                annotate(out.line(command), step, path);
                out.line("USER root".into());
            }
        }
    }
}

/// A check for a user goes through `su`, as an agent's commands do: `su` resets the path, so a
/// tool that root finds can be missing there.
pub fn checks(out: &mut Rendered, checks: &[Check]) {
    for (index, (path, check)) in numbered("checks", checks).enumerate() {
        let check = check.as_step();
        let command = match &check.user {
            None => shell_command(&check),
            Some(user) => format!("RUN {}", quote::exec(&["su", user, "-s", "/bin/sh", "-c", &check.run])),
        };
        let instruction =
            if index == 0 { out.paragraph(command).comment("Checks.") } else { out.line(command) };
        annotate(instruction, &check, path);
    }
}

/// The shell form where Docker would pass it on as it is, and the exec form otherwise.
fn shell_command(step: &Step) -> String {
    let run = step.run.as_str();
    let is_plain = !run.contains(char::is_control)
        && !run.contains("<<")
        && !run.starts_with(['[', '-', '#'])
        && !run.ends_with('\\')
        && run.trim() == run;
    match &step.shell[..] {
        [] if is_plain => format!("RUN {run}"),
        [] => format!("RUN {}", quote::exec(&["/bin/sh", "-c", run])),
        shell => format!("RUN {}", quote::exec(&[shell, std::slice::from_ref(&step.run)].concat())),
    }
}

fn annotate(instruction: &mut Instruction, step: &Step, path: String) {
    for (code, reason) in &step.allow {
        instruction.comment(&exemption_comment(code, reason));
    }
    instruction.blame([path]);
}
