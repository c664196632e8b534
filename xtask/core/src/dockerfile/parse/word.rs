//! Quotes, escapes and variables: one word of shell, or of an instruction's arguments.

use std::collections::HashMap;
use std::ops::Range;

use super::shell::{Command, ends_word};
use super::{Text, Value, Variables};

/// Past this a variable counts as unknown, so that `A=$A$A` cannot grow without end.
const MAX_VALUE_BYTES: usize = 4096;
/// How deep substitutions, defaults and `sh -c` may nest before the rest is left unread.
pub const MAX_NESTING: usize = 32;

/// One word of an instruction or a command.
#[derive(Debug, Clone, Default)]
pub struct Word {
    /// After quotes are removed and variables expanded.
    pub text: String,
    pub located: Text,
    /// Whether `text` has `${NAME}` or `$(…)` in place of something that only the build knows.
    pub is_partial: bool,
}

impl Word {
    pub fn literal(located: Text) -> Self {
        Self { text: located.to_string(), located, is_partial: false }
    }

    /// The bytes of the file in which the word stands.
    pub fn span(&self) -> Range<usize> {
        self.located.span()
    }

    /// The word without its first `count` characters.
    pub fn skip(&self, count: usize) -> Self {
        Self { is_partial: self.is_partial, ..Self::literal(self.located.skip(count)) }
    }

    /// The name and value of `NAME=value`.
    pub fn assignment(&self) -> Option<(&str, Word)> {
        let (name, _) = self.text.split_once('=')?;
        Some((name, self.skip(name.chars().count() + 1)))
    }

    pub fn to_value(&self) -> Value {
        match self.is_partial {
            _ if self.text.len() > MAX_VALUE_BYTES => Value::Unknown,
            true => Value::Partial(self.text.clone()),
            false => Value::Known(self.text.clone()),
        }
    }
}

/// Expands one argument of an instruction, as the builder does.
pub fn expand(text: &Text, variables: &Variables, escape: char) -> Word {
    let mut lexer = Lexer { escape, is_shell: false, ..Lexer::new(text, variables, 0) };
    lexer.word(false, |_| false).pop().unwrap_or_default()
}

pub fn expand_body(text: &Text, variables: &Variables) -> Word {
    Lexer { is_shell: false, ..Lexer::new(text, variables, 0) }.body(text.0.len())
}

pub(super) struct Lexer<'a> {
    pub text: &'a Text,
    pub position: usize,
    pub depth: usize,
    /// Set by the script itself; these hide `outer`.
    pub assigned: HashMap<String, Value>,
    /// The commands of the substitutions met since this was last taken.
    pub substitutions: Vec<Command>,
    pub is_too_deep: bool,
    /// Where each comment stands in the file.
    pub comments: Vec<Range<usize>>,
    outer: &'a Variables,
    escape: char,
    is_shell: bool,
}

/// The words that one written word becomes.
#[derive(Default)]
struct Fields {
    done: Vec<Word>,
    current: Option<(Text, bool)>,
}

impl Fields {
    fn open(&mut self) -> &mut (Text, bool) {
        self.current.get_or_insert_default()
    }

    fn is_fresh(&self) -> bool {
        self.current.as_ref().is_none_or(|(text, _)| text.0.is_empty())
    }

    fn close(&mut self) {
        self.done
            .extend(self.current.take().map(|(text, is_partial)| Word { is_partial, ..Word::literal(text) }));
    }

    fn push(&mut self, text: &str, offset: u32, is_partial: bool, splits: bool) {
        for c in text.chars() {
            if splits && c.is_whitespace() {
                self.close();
            } else {
                let field = self.open();
                field.0.0.push((c, offset));
                field.1 |= is_partial;
            }
        }
    }
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a Text, outer: &'a Variables, depth: usize) -> Self {
        let (assigned, substitutions, comments) = Default::default();
        let position = 0;
        let is_too_deep = false;
        let escape = '\\';
        let is_shell = true;
        Self {
            text,
            position,
            depth,
            assigned,
            substitutions,
            is_too_deep,
            comments,
            outer,
            escape,
            is_shell,
        }
    }

    pub fn peek(&self, ahead: usize) -> Option<char> {
        self.text.0.get(self.position + ahead).map(|(c, _)| *c)
    }

    pub fn eat(&mut self, expected: &str) -> bool {
        let is_there = expected.chars().enumerate().all(|(ahead, c)| self.peek(ahead) == Some(c));
        self.position += if is_there { expected.len() } else { 0 };
        is_there
    }

    pub fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> Text {
        let start = self.position;
        while self.peek(0).is_some_and(&wanted) {
            self.position += 1;
        }
        self.text.slice(start..self.position)
    }

    /// Runs `read` one level deeper, or gives up on the rest of the text.
    pub fn nested<T: Default>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        if self.depth >= MAX_NESTING {
            (self.is_too_deep, self.position) = (true, self.text.0.len());
            return T::default();
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Reads up to a character, outside quotes, for which `ends` holds.
    pub fn word(&mut self, splits: bool, ends: fn(char) -> bool) -> Vec<Word> {
        let mut fields = Fields::default();
        let mut is_quoted = false;
        while let Some(&(c, offset)) = self.text.0.get(self.position).filter(|(c, _)| is_quoted || !ends(*c))
        {
            self.position += 1;
            match c {
                '"' => {
                    is_quoted = !is_quoted;
                    fields.open();
                }
                '\'' if !is_quoted => {
                    fields.open().0.0.extend(self.take_while(|c| c != '\'').0);
                    self.eat("'");
                }
                '$' => self.dollar(&mut fields, offset, is_quoted, splits),
                '`' if self.is_shell => {
                    let inner = self.take_while(|c| c != '`');
                    self.eat("`");
                    let mut lexer = Lexer::new(&inner, self.outer, self.depth + 1);
                    self.substitutions.extend(lexer.commands(false));
                    fields.push("$(…)", offset, true, false);
                }
                _ if c == self.escape => match self.text.0.get(self.position).copied() {
                    Some(('\n', _)) => self.position += 1,
                    Some(next)
                        if !is_quoted
                            || next.0 == c
                            || "\"$".contains(next.0)
                            || (self.is_shell && next.0 == '`') =>
                    {
                        self.position += 1;
                        fields.open().0.0.push(next);
                    }
                    _ => fields.open().0.0.push((c, offset)),
                },
                _ => fields.open().0.0.push((c, offset)),
            }
        }
        fields.close();
        fields.done
    }

    /// Reads a heredoc's body, in which variables expand and quotes are plain text.
    pub fn body(&mut self, end: usize) -> Word {
        let mut fields = Fields::default();
        while let Some(&(c, offset)) = self.text.0[..end].get(self.position) {
            self.position += 1;
            match c {
                '$' => self.dollar(&mut fields, offset, true, false),
                '\\' if self.eat("$") => fields.push("$", offset, false, false),
                _ => fields.open().0.0.push((c, offset)),
            }
        }
        fields.close();
        fields.done.pop().unwrap_or_default()
    }

    fn dollar(&mut self, fields: &mut Fields, offset: u32, is_quoted: bool, splits: bool) {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let (name, value) = if self.is_shell && self.eat("((") {
            self.skip_parentheses(2);
            (String::new(), Value::Partial("$(…)".into()))
        } else if self.is_shell && self.eat("(") {
            self.substitution();
            (String::new(), Value::Partial("$(…)".into()))
        } else if self.eat("{") {
            let name = self.take_while(is_name).to_string();
            let value = self.nested(|lexer| Some(lexer.modified(&name)));
            (name, value.unwrap_or(Value::Unknown))
        } else {
            let mut name = self.take_while(is_name).to_string();
            if let Some(special) =
                self.peek(0).filter(|c| name.is_empty() && self.is_shell && "@*?!#$".contains(*c))
            {
                self.position += 1;
                name.push(special);
            }
            let value = if name.is_empty() { Value::Known("$".into()) } else { self.lookup(&name) };
            (name, value)
        };
        match value {
            Value::Known(text) => fields.push(&text, offset, false, splits && !is_quoted),
            Value::Partial(text) => fields.push(&text, offset, true, splits && !is_quoted),
            // Only a whole word can stand for each item in turn.
            Value::Each(text)
                if fields.is_fresh() && self.peek(usize::from(is_quoted)).is_none_or(ends_word) =>
            {
                fields.push(&text, offset, text.contains('$'), splits)
            }
            Value::Each(_) | Value::Unset | Value::Unknown => {
                fields.push(&format!("${{{name}}}"), offset, true, false)
            }
        }
    }

    /// The rest of `${name…}`. A variable that the text does not set takes its default, as it
    /// does in a build with no arguments.
    fn modified(&mut self, name: &str) -> Value {
        let operator = [":-", ":=", ":+", ":?", "-", "=", "+", "?", "##", "#", "%%", "%"]
            .into_iter()
            .find(|op| self.eat(op));
        let operand = self.word(false, |c| c == '}').pop().unwrap_or_default();
        self.eat("}");
        let Some(operator) = operator else {
            return if operand.text.is_empty() { self.lookup(name) } else { Value::Unknown };
        };
        let value = self.lookup(name);
        let is_empty =
            value == Value::Unset || (operator.starts_with(':') && value == Value::Known(String::new()));

        match (operator.trim_start_matches(':'), value) {
            ("-" | "=", value) if is_empty || value == Value::Unknown => operand.to_value(),
            ("-" | "=" | "?", value) => value,
            ("+", _) if is_empty => Value::Known(String::new()),
            ("+", Value::Unknown) => Value::Partial(operand.text),
            ("+", _) => operand.to_value(),
            ("#" | "##" | "%" | "%%", Value::Known(text)) if !operand.is_partial => {
                trimmed(&text, operator, &operand.text).map_or(Value::Unknown, Value::Known)
            }
            _ => Value::Unknown,
        }
    }

    /// Reads the commands of `$(…)` or `<(…)`, whose opening has been eaten.
    pub fn substitution(&mut self) {
        let earlier = std::mem::take(&mut self.substitutions);
        let commands = self.nested(|lexer| lexer.commands(true));
        self.substitutions = earlier;
        self.substitutions.extend(commands);
    }

    pub fn skip_parentheses(&mut self, mut open: usize) {
        while let (Some(c), 1..) = (self.peek(0), open) {
            open = open + usize::from(c == '(') - usize::from(c == ')');
            self.position += 1;
        }
    }

    fn lookup(&self, name: &str) -> Value {
        let value = self.assigned.get(name).or(self.outer.get(name));
        value.filter(|value| self.outer.afford(value.bytes())).cloned().unwrap_or(Value::Unknown)
    }
}

/// Expands `${text#pattern}` and its kin. Gives `None` for a pattern that is odd, or would take too long.
fn trimmed(text: &str, operator: &str, pattern: &str) -> Option<String> {
    let is_modest = pattern.matches('*').count() <= 3 && text.len() <= 256;
    let pattern = glob::Pattern::new(pattern).ok().filter(|_| is_modest)?;
    let is_start = operator.starts_with('#');
    let cuts = (0..=text.len()).filter_map(|at| text.split_at_checked(at));
    let rests = cuts.filter_map(|(start, end)| {
        if is_start { pattern.matches(start).then_some(end) } else { pattern.matches(end).then_some(start) }
    });
    let rest = if operator.len() == 1 {
        rests.max_by_key(|rest| rest.len())
    } else {
        rests.min_by_key(|rest| rest.len())
    };
    Some(rest.unwrap_or(text).to_owned())
}
