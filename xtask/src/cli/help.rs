//! Finding a command: the first page of the help, which lists them by job, and what an unknown one may have meant.

use clap::Command;
use clap::error::{ContextKind, ContextValue};

pub struct Group {
    pub job: &'static str,
    pub example: &'static str,
    /// How many of the program's commands, in their order, are in it.
    pub commands: usize,
}

/// Gives the program a help that has these groups, which clap itself lacks.
pub fn grouped(program: Command, groups: &[Group]) -> Command {
    let heading = program.get_styles().get_header();
    let literal = program.get_styles().get_literal();
    let mut commands = program.get_subcommands();
    let mut list = String::new();
    for group in groups {
        list += &format!("{heading}{}:{heading:#}\n", group.job);
        for command in commands.by_ref().take(group.commands).filter(|command| !command.is_hide_set()) {
            list += &format!(
                "  {literal}{:13}{literal:#}{}\n",
                command.get_name(),
                command.get_about().unwrap_or_default()
            );
        }
        list += &format!("  Example: {}\n\n", group.example);
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}{{after-help}}"
    );
    drop(commands);
    program.help_template(template)
}

/// Has the error for an unknown command suggest `sandbox WORD`, if there is such a command.
pub fn suggesting_sandbox(mut error: clap::Error, program: &Command) -> clap::Error {
    if let Some(ContextValue::String(word)) = error.get(ContextKind::InvalidSubcommand)
        && program.find_subcommand("sandbox").is_some_and(|sandbox| sandbox.find_subcommand(word).is_some())
    {
        let suggestion = ContextValue::Strings(vec![format!("sandbox {word}")]);
        error.insert(ContextKind::SuggestedSubcommand, suggestion);
    }
    error
}
