//! A shell script as the flat list of its simple commands, in the order in which they are written.
//! Conditions and loops are not run: every command in them is one that may run.

use std::ops::Range;

use super::word::Lexer;
use super::{Text, Value, Variables, Word};

/// For passing redirects and pipes into blocks. Blocks nest, so without a bound the work would be quadratic.
const MAX_BLOCK_WORK: usize = 1_000_000;

#[derive(Debug, Default)]
pub struct Script {
    pub commands: Vec<Command>,
    /// Where each comment stands in the file.
    pub comments: Vec<Range<usize>>,
    pub is_too_deep: bool,
}

/// One simple command of a shell script.
#[derive(Debug, Clone, Default)]
pub struct Command {
    /// The `NAME=value` words before the program.
    pub assignments: Vec<Word>,
    pub words: Vec<Word>,
    pub redirects: Vec<Redirect>,
    /// The commands inside its `$(…)`, which run first.
    pub substitutions: Vec<Command>,
    /// What joins it to the next command.
    pub joint: Joint,
    /// Whether it stands inside a condition, a loop, a group or a function.
    pub is_nested: bool,
    /// Whether the output of a block around it goes into a pipe.
    pub is_piped_with_block: bool,
    /// Its characters in the script.
    pub range: Range<usize>,
}

/// A redirection of a command's input or output.
#[derive(Debug, Clone)]
pub struct Redirect {
    /// As written, with any descriptor: `>`, `2>>`, `<<`.
    pub operator: String,
    /// The file or, for `<<` and `<<<`, the text.
    pub target: Word,
}

/// What joins two commands: `;`, `&&`, `||`, `|` or `&`.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Joint {
    #[default]
    Then,
    And,
    Or,
    Pipe,
    Background,
}

/// Parses a shell script. `depth` is how deeply it is already nested in other scripts.
pub fn parse(text: &Text, variables: &Variables, depth: usize) -> Script {
    let mut lexer = Lexer::new(text, variables, depth);
    let commands = lexer.nested(|lexer| lexer.commands(false));
    Script { commands, comments: lexer.comments, is_too_deep: lexer.is_too_deep }
}

impl Command {
    /// The file that standard output goes to.
    pub fn output(&self) -> Option<&Redirect> {
        self.redirects
            .iter()
            .rfind(|redirect| matches!(redirect.operator.as_str(), ">" | ">>" | "1>" | ">|" | "&>"))
    }

    /// The text that it is given on standard input.
    pub fn input(&self) -> Option<&Word> {
        self.redirects
            .iter()
            .rfind(|redirect| redirect.operator.starts_with("<<"))
            .map(|redirect| &redirect.target)
    }

    fn is_empty(&self) -> bool {
        self.words.is_empty()
            && self.assignments.is_empty()
            && self.redirects.is_empty()
            && self.substitutions.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Block {
    Subshell,
    Other,
    /// In a `case`, where a pattern comes next.
    CasePattern,
    CaseArm,
}

/// A heredoc whose body starts on the next line.
struct Pending {
    command: usize,
    redirect: usize,
    is_quoted: bool,
}

#[derive(Default)]
struct List {
    done: Vec<Command>,
    current: Command,
    /// The blocks that are open, each with the index of its first command.
    blocks: Vec<(Block, usize)>,
    /// The first command of a block that has just ended.
    closed: Option<usize>,
    heredocs: Vec<Pending>,
    block_work: usize,
}

impl List {
    fn innermost(&self) -> Option<Block> {
        self.blocks.last().map(|(block, _)| *block)
    }

    fn open(&mut self, block: Block) {
        self.blocks.push((block, self.done.len()));
    }

    fn turn(&mut self, from: Block, to: Block) {
        if let Some((block, _)) = self.blocks.last_mut().filter(|(block, _)| *block == from) {
            *block = to;
        }
    }

    fn close(&mut self) {
        self.closed = self.blocks.pop().map(|(_, start)| start);
    }

    /// Passes on what follows a block to the commands in it. A redirect or a pipe after a block is for every command
    /// in it that has none of its own.
    fn pass_to_block(&mut self, output: Option<&Redirect>, joint: Joint) {
        let Some(start) = self.closed.take() else { return };
        let each = output.map_or(usize::from(joint == Joint::Pipe), |output| 1 + output.target.text.len());
        self.block_work += (self.done.len() - start) * each;
        if each == 0 || self.block_work > MAX_BLOCK_WORK {
            return;
        }
        let inside = self.done[start..].iter_mut();
        for command in inside.filter(|command| command.joint != Joint::Pipe && command.output().is_none()) {
            command.redirects.extend(output.cloned());
            command.is_piped_with_block |= joint == Joint::Pipe;
        }
    }
}

pub(super) fn ends_word(c: char) -> bool {
    " \t\n;&|<>()".contains(c)
}

impl Lexer<'_> {
    /// Reads to the end, or with `until_parenthesis` to the `)` that closes a substitution.
    pub(super) fn commands(&mut self, until_parenthesis: bool) -> Vec<Command> {
        let mut list = List::default();
        while let Some(c) = self.peek(0) {
            if list.current.is_empty() {
                list.current.range = self.position..self.position;
            }
            let in_pattern = list.innermost() == Some(Block::CasePattern);
            match c {
                ' ' | '\t' => self.position += 1,
                '\\' if self.eat("\\\n") => {}
                '#' => {
                    let comment = self.take_while(|c| c != '\n');
                    self.comments.push(comment.span());
                }
                '\n' => {
                    self.position += 1;
                    self.finish(&mut list, Joint::Then);
                    self.heredoc_bodies(&mut list);
                }
                '(' | '|' | ')' if in_pattern => {
                    self.position += 1;
                    if c == ')' {
                        list.turn(Block::CasePattern, Block::CaseArm);
                    }
                }
                '(' => self.open_parenthesis(&mut list),
                ')' => {
                    self.position += 1;
                    self.finish(&mut list, Joint::Then);
                    if list.innermost() == Some(Block::Subshell) {
                        list.close();
                    } else if until_parenthesis {
                        break;
                    }
                }
                ';' | '&' | '|' if self.peek(1) != Some('>') => self.operator(&mut list),
                _ => {
                    if !self.redirect(&mut list) {
                        self.written_word(&mut list, in_pattern);
                    }
                    list.current.substitutions.append(&mut self.substitutions);
                    list.current.range.end = self.position;
                }
            }
        }
        self.finish(&mut list, Joint::Then);
        self.is_too_deep |= list.block_work > MAX_BLOCK_WORK;
        list.done
    }

    fn operator(&mut self, list: &mut List) {
        if self.eat(";;") {
            self.finish(list, Joint::Then);
            return list.turn(Block::CaseArm, Block::CasePattern);
        }
        let joints = [
            ("&&", Joint::And),
            ("||", Joint::Or),
            ("|&", Joint::Pipe),
            ("|", Joint::Pipe),
            ("&", Joint::Background),
            (";", Joint::Then),
        ];
        let joint =
            joints.into_iter().find(|(written, _)| self.eat(written)).map_or(Joint::Then, |(_, joint)| joint);
        // After `)` or `fi`, the operator belongs to the block's last command.
        if let (true, Some(last)) = (list.current.is_empty(), list.done.last_mut()) {
            last.joint = joint;
        }
        self.finish(list, joint);
    }

    fn open_parenthesis(&mut self, list: &mut List) {
        self.position += 1;
        if let Some(array) = list.current.assignments.pop_if(|last| last.text.ends_with('=')) {
            self.skip_parentheses(1);
            self.assigned.insert(array.text.trim_end_matches('=').to_owned(), Value::Unknown);
        } else if list.current.words.is_empty() && self.peek(0) != Some('(') {
            list.open(Block::Subshell);
        } else {
            // `name()` opens a function, whose body follows; `((…))` is arithmetic.
            self.skip_parentheses(1);
            list.current.words.clear();
        }
    }

    fn redirect(&mut self, list: &mut List) -> bool {
        let start = self.position;
        if self.eat("<(") || self.eat(">(") {
            self.substitution();
            let text = self.text.slice(start..start + 2);
            list.current.words.push(Word { is_partial: true, ..Word::literal(text) });
            return true;
        }
        let descriptor = self.take_while(|c| c.is_ascii_digit());
        let operators = ["<<<", "<<-", "<<", "<&", "<>", "<", "&>>", "&>", ">>", ">&", ">|", ">"];
        let Some(operator) = operators.into_iter().find(|operator| self.eat(operator)) else {
            self.position = start;
            return false;
        };
        self.take_while(|c| c == ' ' || c == '\t');
        if self.eat("<(") || self.eat(">(") {
            self.substitution();
        }
        let is_quoted = self.peek(0).is_some_and(|c| "'\"\\".contains(c));
        let target = self.word(false, ends_word).pop().unwrap_or_default();
        if matches!(operator, "<<" | "<<-") {
            let command = list.done.len();
            let redirect = list.current.redirects.len();
            list.heredocs.push(Pending { command, redirect, is_quoted });
        }
        list.current.redirects.push(Redirect { operator: format!("{descriptor}{operator}"), target });
        true
    }

    fn written_word(&mut self, list: &mut List, in_pattern: bool) {
        let start = self.position;
        let head = self.take_while(|c| c.is_ascii_alphanumeric() || "_{}!".contains(c)).to_string();
        let is_whole = self.peek(0).is_none_or(ends_word);
        let declares = list.current.words.first().is_some_and(|first| is_declaration(&first.text));
        let assigns =
            self.peek(0) == Some('=') && !head.is_empty() && (list.current.words.is_empty() || declares);
        if is_whole && list.current.is_empty() && self.keyword(&head, list, in_pattern) {
            return;
        }
        self.position = start;
        let words = self.word(!assigns, ends_word);
        // An operator that nothing else took, such as `|>`, must not stall the reader.
        self.position = self.position.max(start + 1);
        let current = &mut list.current;
        match () {
            () if in_pattern => {}
            () if assigns && !declares => current.assignments.extend(words),
            () => current.words.extend(words),
        }
        if current.words.len() == 3 && current.words[0].text == "case" && current.words[2].text == "in" {
            current.words.clear();
            list.open(Block::CasePattern);
        }
    }

    fn keyword(&mut self, word: &str, list: &mut List, in_pattern: bool) -> bool {
        match word {
            "esac" => list.close(),
            _ if in_pattern => return false,
            "if" | "while" | "until" | "{" => list.open(Block::Other),
            "fi" | "done" | "}" => list.close(),
            "function" => {
                self.take_while(|c| c == ' ');
                self.take_while(|c| !ends_word(c));
                self.eat("()");
            }
            "then" | "else" | "elif" | "do" | "!" => {}
            _ => return false,
        }
        true
    }

    fn finish(&mut self, list: &mut List, joint: Joint) {
        let mut command = std::mem::take(&mut list.current);
        list.pass_to_block(command.output(), joint);
        if command.is_empty() {
            return;
        }
        let mut rest = command.words.iter();
        let assignments = match rest.next().map(|word| word.text.as_str()) {
            None => &command.assignments[..],
            Some(program) if is_declaration(program) => rest.as_slice(),
            Some("for") => {
                let name = rest.next().map(|word| word.text.clone()).unwrap_or_default();
                let items: Vec<&str> = rest.skip(1).map(|word| word.text.as_str()).collect();
                let items = Some(items.join(" ")).filter(|items| items.len() < 4096);
                self.assigned.insert(name, items.map_or(Value::Unknown, Value::Each));
                list.open(Block::Other);
                &[]
            }
            Some(_) => &[],
        };
        command.joint = joint;
        command.is_nested = !list.blocks.is_empty();
        let is_conditional = list.blocks.iter().rev().take(8).any(|(block, _)| *block != Block::Subshell)
            || list.done.last().is_some_and(|previous| previous.joint == Joint::Or);
        for (name, value) in assignments.iter().filter_map(Word::assignment) {
            // Left under its own name, so that two uses of `$(mktemp)` are told apart.
            let is_unknown = is_conditional || value.text.contains("$(…)");
            self.assigned.insert(name.to_owned(), if is_unknown { Value::Unknown } else { value.to_value() });
        }
        list.done.push(command);
    }

    fn heredoc_bodies(&mut self, list: &mut List) {
        for pending in std::mem::take(&mut list.heredocs) {
            let Some(command) = list.done.get_mut(pending.command) else { continue };
            let Some(redirect) = command.redirects.get_mut(pending.redirect) else { continue };
            let start = self.position;
            let mut end = self.position;
            while self.peek(0).is_some() {
                let line = self.take_while(|c| c != '\n').to_string();
                self.eat("\n");
                if line.trim_start_matches('\t') == redirect.target.text {
                    break;
                }
                end = self.position;
            }
            let after = std::mem::replace(&mut self.position, start);
            redirect.target =
                if pending.is_quoted { Word::literal(self.text.slice(start..end)) } else { self.body(end) };
            command.substitutions.append(&mut self.substitutions);
            self.position = self.position.max(after);
        }
    }
}

fn is_declaration(program: &str) -> bool {
    matches!(program, "export" | "local" | "readonly" | "declare")
}
