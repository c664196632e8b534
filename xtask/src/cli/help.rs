//! The first page of the help, which lists the commands by job. clap has no groups of commands.

use clap::Command;

pub struct Group {
    pub job: &'static str,
    pub example: &'static str,
    /// How many of the program's commands, in their order, are in it.
    pub commands: usize,
}

pub fn grouped(program: Command, groups: &[Group]) -> Command {
    let (heading, literal) = (program.get_styles().get_header(), program.get_styles().get_literal());
    let (mut commands, mut list) = (program.get_subcommands(), String::new());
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
