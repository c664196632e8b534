//! Which program `cargo xtask` starts for each command. `echo` stands in for cargo, and so prints its arguments.

fn launch(arguments: &str) -> String {
    duct::cmd(env!("CARGO_BIN_EXE_xtask-core"), arguments.split(' ')).env("CARGO", "echo").read().unwrap()
}

#[test]
fn a_quick_command_needs_no_other_program() {
    assert!(launch("render --help").contains("Example: sandcast render"));
}

#[test]
fn any_other_command_goes_to_the_smallest_program_that_has_it() {
    for (arguments, package) in [
        ("check-image dev", "sandcast-images"),
        ("--json -C check images", "sandcast-images"),
        ("check-image dev --against run:first", "xtask"),
        ("run dev -- render", "xtask"),
        ("--help", "xtask"),
    ] {
        let passed = launch(arguments);
        assert!(passed.contains(&format!("--package {package} ")), "{passed}");
        assert!(passed.ends_with(&format!(" -- {arguments}")), "{passed}");
    }
}
