//! Writes docs/reference/commands.md from the definition of the commands, and checks their help.

use clap::{Arg, Command, CommandFactory};
use ullage_testkit::check_reference;

use super::Cli;

const INTRODUCTION: &str = "\
# Commands

<!-- `make reference` writes this from server/src/cli. -->

`--help` and the man pages add examples, JSON fields and other details to each command.
";

/// These mean the same wherever they appear, so the synopsis alone names them.
const SELF_EXPLAINING: [&str; 3] = ["json", "yes", "dry-run"];

#[test]
fn the_reference_of_commands_is_current() {
    let root = commands();
    let about = root.get_long_about().unwrap().to_string();
    let (_, conventions) = about.split_once('\n').unwrap();
    let mut page = format!("{INTRODUCTION}{conventions}\n\n## Shared options\n");
    let mut shared: Vec<(String, Vec<String>)> = Vec::new();
    for command in root.get_subcommands() {
        let options = command.get_arguments().filter(|it| is_shared(it));
        let (lines, name) = (options.map(option_line).collect(), command.get_name());
        match shared.iter_mut().find(|(known, _)| *known == lines) {
            Some((_, names)) => names.push(format!("`{name}`")),
            None => shared.push((lines, vec![format!("`{name}`")])),
        }
    }
    for (lines, names) in shared.iter().filter(|(lines, _)| !lines.is_empty()) {
        page += &format!("\nFor {}:\n\n{lines}", names.join(", "));
    }
    for command in root.get_subcommands() {
        page += &format!("\n## ullage {}\n", command.get_name());
        let actions = with_descendants(command).into_iter();
        page.extend(actions.filter(|it| !it.has_subcommands()).map(entry));
    }
    check_reference("commands.md", &page);
}

#[test]
fn every_command_shows_an_example_of_itself() {
    for command in with_descendants(&commands()) {
        let name = command.get_bin_name().unwrap_or("ullage");
        let examples = command.get_after_help().map(ToString::to_string);
        assert!(
            examples.is_some_and(|text| text.starts_with("Example") && text.contains(name)),
            "`{name} --help` has no example"
        );
    }
}

fn commands() -> Command {
    let mut root = Cli::command()
        .disable_help_subcommand(true)
        .disable_help_flag(true);
    root.build();
    root
}

fn with_descendants(command: &Command) -> Vec<&Command> {
    let descendants = command.get_subcommands().flat_map(with_descendants);
    [command].into_iter().chain(descendants).collect()
}

/// The options that say how to reach a server are those that a variable can set too.
fn is_shared(option: &Arg) -> bool {
    option.get_env().is_some()
}

fn entry(command: &Command) -> String {
    let mut synopsis = command.get_bin_name().unwrap().replace("ullage ", "");
    let mut options = String::new();
    for argument in command.get_positionals() {
        let name = argument.to_string().replace(['<', '>'], "");
        if let Some(choices) = choices(argument) {
            options += &format!("- `{}`: {choices}\n", name.trim_matches(['[', ']']));
        }
        synopsis += &format!(" {name}");
    }
    for option in command.get_arguments().filter(|it| !is_shared(it)) {
        match option.get_long() {
            Some(long) if SELF_EXPLAINING.contains(&long) => {
                synopsis += &format!(" [{}]", flags(option));
            }
            Some(_) => options += &option_line(option),
            None => {}
        }
    }
    let about = command.get_about().unwrap();
    let gap = if options.is_empty() { "" } else { "\n" };
    format!("\n`{synopsis}`: {about}.\n{gap}{options}")
}

fn flags(option: &Arg) -> String {
    let long = option.to_string().replace(['<', '>'], "");
    match option.get_short() {
        Some(short) => format!("-{short}|{long}"),
        None => long,
    }
}

fn option_line(option: &Arg) -> String {
    let mut line = format!("- `{}`", flags(option));
    line.extend(option.get_env().map(|it| format!(", `{}`", it.display())));
    line += &format!(": {}", option.get_help().unwrap());
    if option.get_action().takes_values() {
        line.extend(choices(option).map(|choices| format!(": {choices}")));
        let defaults = option.get_default_values().iter();
        line.extend(defaults.map(|it| format!(" [default: {}]", it.display())));
    }
    line + "\n"
}

fn choices(argument: &Arg) -> Option<String> {
    let values = argument.get_possible_values();
    let names = Vec::from_iter(values.iter().map(|it| format!("`{}`", it.get_name())));
    (!names.is_empty()).then(|| names.join(", "))
}
