//! A Dockerfile as a list of instructions, each knowing the manifest entries that it came from.

use std::fmt::{self, Write};

use super::kinds::Entry;
use super::locked::Mode;
use super::{Class, Manifest};

/// One shell argument holds 128 KiB, so a longer chain of commands becomes several instructions.
const MAX_RUN_BYTES: usize = 60_000;

/// What a Dockerfile is rendered from.
pub struct Rendering<'a> {
    pub class: &'a Class,
    pub manifest: &'a Manifest,
    /// The `FROM` of the image's own stage.
    pub from_base: &'a str,
    /// How the lock is used, if there is one.
    pub locked: Option<Mode>,
}

/// The part of the manifest that an instruction came from. It is shown as its path there.
#[derive(Debug, Clone, Copy)]
pub enum Part {
    Entry(Entry),
    Step(usize),
    Check(usize),
    Key(&'static str),
}

/// A Dockerfile as it is being rendered.
#[derive(Debug, Default)]
pub struct Rendered {
    pub header: String,
    pub instructions: Vec<Instruction>,
}

/// One rendered instruction, which remembers the entries that it came from.
#[derive(Debug, Default)]
pub struct Instruction {
    pub comments: Vec<String>,
    pub text: String,
    /// Whom to blame when it fails.
    pub parts: Vec<Part>,
    /// Whether a blank line comes before it.
    starts_paragraph: bool,
}

impl Rendered {
    /// Adds an instruction that opens a paragraph.
    pub fn paragraph(&mut self, text: String) -> &mut Instruction {
        let instruction = self.line(text);
        instruction.starts_paragraph = true;
        instruction
    }

    /// Adds an instruction with no blank line before it.
    pub fn line(&mut self, text: String) -> &mut Instruction {
        self.instructions.push_mut(Instruction { text, ..Instruction::default() })
    }

    /// Adds as few `RUN`s as will hold the commands of these entries.
    pub fn run_entries(&mut self, entries: impl IntoIterator<Item = (Entry, Vec<String>)>) {
        let mut entries = entries.into_iter().filter(|(_, commands)| !commands.is_empty()).peekable();
        while entries.peek().is_some() {
            let mut paths = Vec::new();
            let mut commands = Vec::new();
            let mut bytes = 0;
            while let Some((path, more)) = entries.next_if(|_| bytes < MAX_RUN_BYTES) {
                bytes += more.iter().map(String::len).sum::<usize>();
                paths.push(path);
                commands.extend(more);
            }
            self.paragraph(run(&commands)).blame(paths);
        }
    }

    /// The instruction that a line of [`Self::text`] is part of, or is a comment on.
    pub fn instruction_at(&self, line: usize) -> Option<&Instruction> {
        let mut last_line = self.header.lines().count();
        self.instructions.iter().find(|instruction| {
            last_line += usize::from(instruction.starts_paragraph)
                + instruction.comments.len()
                + instruction.text.lines().count();
            line <= last_line
        })
    }

    /// The Dockerfile's text.
    pub fn text(&self) -> String {
        let mut text = self.header.clone();
        for instruction in &self.instructions {
            text.push_str(if instruction.starts_paragraph { "\n" } else { "" });
            for comment in &instruction.comments {
                let _ = writeln!(text, "# {comment}");
            }
            let _ = writeln!(text, "{}", instruction.text);
        }
        text
    }
}

impl Instruction {
    /// Puts a comment above the instruction.
    pub fn comment(&mut self, text: &str) -> &mut Self {
        self.comments.extend(text.lines().map(str::to_owned));
        self
    }

    pub fn blame(&mut self, entries: impl IntoIterator<Item = Entry>) -> &mut Self {
        self.parts.extend(entries.into_iter().map(Part::Entry));
        self
    }

    /// Has a failure of this instruction reported at this key of the manifest.
    pub fn blame_key(&mut self, key: &'static str) {
        self.parts.push(Part::Key(key));
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entry(entry) => entry.fmt(f),
            Self::Step(index) => write!(f, "steps/{index}"),
            Self::Check(index) => write!(f, "checks/{index}"),
            Self::Key(path) => f.write_str(path),
        }
    }
}

/// Joins commands into one `RUN`, with one to a line.
pub fn run<T: AsRef<str>>(commands: &[T]) -> String {
    let commands: Vec<&str> = commands.iter().map(AsRef::as_ref).collect();
    format!("RUN {}", commands.join(" \\\n && "))
}

/// Writes an `ENV` or a `LABEL`, with one pair to a line.
pub fn pairs(keyword: &str, pairs: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> String {
    let pairs: Vec<String> =
        pairs.into_iter().map(|(name, value)| format!("{}={value}", name.as_ref())).collect();
    format!("{keyword} {}", pairs.join(&format!(" \\\n{} ", " ".repeat(keyword.len()))))
}

/// Writes a `FROM`.
pub fn from(image: &str, platform: Option<&str>) -> String {
    platform.map_or(format!("FROM {image}"), |platform| format!("FROM --platform={platform} {image}"))
}
