//! A terminal's record of some commands, held to a file in `snapshots/`.
//! After a change that is meant, `INSTA_UPDATE=always cargo test transcripts` writes them anew.

use super::World;

/// What differs from one call to the next.
const VARYING: &[(&str, &str)] = &[
    (r"/\S*/\.tmp\w{6}", "[TMP]"),
    (r"127\.0\.0\.1:\d+", "[REGISTRY]"),
    (r"20(2[1-9]|[3-9]\d)-\d\d-\d\dT[\d:.]+Z", "[TIME]"),
    (r"(?m)(^ {11}\| .*\n)+", "           | [LOG]\n"),
];

/// What also depends on the engine, the machine's busybox or the clock, and with it the width of columns.
const BUILT: &[(&str, &str)] = &[
    (r#"(?s)\n      "footprint": \{.*?\n      \}"#, "\n      \"footprint\": [FOOTPRINT]"),
    (
        r#"executor failed running \[(.*?)\]|process \\?"(.*?)\\?" did not complete successfully"#,
        "[FAILED] $1$2",
    ),
    (r"\b[0-9a-f]{40,64}\b", "[HEX]"),
    (r"\b[0-9a-f]{12}\b", "[ID]"),
    (r"([:/])[0-9a-f]{8}\b", "$1[CHECKOUT]"),
    (r"\b[\d.]+ [kM]B\b", "[SIZE]"),
    (r"\b\d+ ms\b", "[MS]"),
    (r#"(Ms|[bB]ytes|[bB]ytesServed|files)": \d{3,}|(Ms)": \d+"#, r#"$1$2": [N]"#),
    (r"(?m)^( +\[ID\] +\S+( B)?) +\d+", "$1 [FILES]"),
    (r"│[ ·•●┃]*", "│ "),
    (r"(\S) {2,}", "$1  "),
    (r"(?m)^ +(\[SIZE\]|0 +\[MS\])", "  $1"),
];

pub struct Transcript<'a> {
    world: &'a World,
    text: String,
}

impl<'a> Transcript<'a> {
    pub fn of(world: &'a World) -> Self {
        Self { world, text: String::new() }
    }

    /// Each line is sandcast's arguments or, after `!`, a shell command that sets the scene.
    pub fn run(mut self, lines: &str) -> Self {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            if let Some(script) = line.strip_prefix("! ") {
                self.text += &format!("$ {script}\n{}\n\n", self.world.sh(script)).replace("\n\n\n", "\n\n");
                continue;
            }
            let run = self.world.run(line);
            self.text += &format!("$ sandcast {line}\nexit {}\n", run.code);
            for (stream, text) in [("stdout", run.stdout), ("stderr", run.stderr)] {
                if !text.is_empty() {
                    self.text += &format!("--- {stream}\n{}\n", text.trim_end());
                }
            }
            self.text += "\n";
        }
        self
    }

    pub fn matches(self, name: &str) {
        self.assert(name, VARYING.to_vec());
    }

    /// For commands that use the engine.
    pub fn matches_but_for_the_build(self, name: &str) {
        self.assert(name, [VARYING, BUILT].concat());
    }

    fn assert(self, name: &str, filters: Vec<(&str, &str)>) {
        insta::with_settings!(
            { filters => filters, snapshot_path => "../snapshots", prepend_module_to_snapshot => false, omit_expression => true },
            { insta::assert_snapshot!(name, self.text) }
        );
    }
}
