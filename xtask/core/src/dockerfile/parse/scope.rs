//! Stages, and the `ARG` and `ENV` values in force at each instruction.

use std::collections::HashMap;
use std::rc::Rc;

use super::variables::MAX_EXPANDED_BYTES;
use super::{Instruction, Text, Value, Variables, Word, word};
use crate::support::{Result, Source, problem};

/// The variables and stages that are known at one point of a Dockerfile. [`Scope::apply`] moves that point on.
#[derive(Default)]
pub struct Scope {
    escape: char,
    /// Before the first `FROM`, these are the global arguments.
    pub variables: Variables,
    globals: Variables,
    /// What `ENV` has set, which a stage built on this one inherits.
    env: Rc<HashMap<String, Value>>,
    stage: Option<String>,
    stages: HashMap<String, Rc<HashMap<String, Value>>>,
    stage_count: usize,
}

pub struct From {
    pub image: Word,
    /// In lower case.
    pub name: Option<String>,
}

impl Scope {
    /// The scope at the top of a file that has this escape character.
    pub fn new(escape: char) -> Self {
        Self { escape, ..Self::default() }
    }

    /// Removes the quotes from a word, and expands its variables.
    pub fn expand(&self, text: &Text) -> Word {
        word::expand(text, &self.variables, self.escape)
    }

    /// Expands the variables in a heredoc's body, where quotes are plain text.
    pub fn expand_body(&self, text: &Text) -> Word {
        word::expand_body(text, &self.variables)
    }

    /// Reads a `FROM` instruction. Only arguments from before the first stage count in `FROM`.
    pub fn from(&self, instruction: &Instruction) -> From {
        let words = instruction.list();
        let image = words.first().map(|image| self.expand_global(image));
        From {
            image: image.unwrap_or_default(),
            name: words.get(2).map(|name| name.to_string().to_lowercase()),
        }
    }

    /// Expands a word with only the arguments from before the first stage.
    pub fn expand_global(&self, text: &Text) -> Word {
        word::expand(text, if self.stage_count == 0 { &self.variables } else { &self.globals }, self.escape)
    }

    /// Whether `name` is a stage that has begun, and so not an image.
    pub fn is_stage(&self, name: &str) -> bool {
        let name = name.to_lowercase();
        self.stages.contains_key(&name) || self.stage.as_ref() == Some(&name)
    }

    /// The names and values of `ENV`, `LABEL` or `ARG`. Only `ARG` can leave a value out.
    pub fn pairs(&self, instruction: &Instruction) -> Vec<(String, Option<Word>)> {
        let arguments = &instruction.arguments;
        let ranges = arguments.word_ranges();
        let split = |word: Text| match word.0.iter().position(|(c, _)| *c == '=') {
            Some(equals) => {
                (self.expand(&word.slice(0..equals)).text, Some(self.expand(&word.skip(equals + 1))))
            }
            None => (self.expand(&word).text, None),
        };
        let mut pairs: Vec<_> = ranges.iter().map(|range| split(arguments.slice(range.clone()))).collect();
        // The old form, `ENV NAME the value`.
        if let (Some((_, None)), Some(rest), false) =
            (pairs.first(), ranges.get(1), instruction.keyword == "ARG")
        {
            pairs.truncate(1);
            pairs[0].1 = Some(self.expand(&arguments.skip(rest.start)));
        }
        pairs
    }

    /// Fails once the file has been read only in part, since its variables expand to too much.
    pub fn within_limit(&self, source: &Source, at: &Instruction) -> Result<()> {
        if self.variables.afford(0) {
            Ok(())
        } else {
            let problem = problem!(
                Limit,
                "variables and nested commands expand to more than {MAX_EXPANDED_BYTES} bytes"
            );
            let hint = "move long or self-referring shell into a script";
            Err(problem.at(source.locate(at.span.clone())).hint(hint).invalid())
        }
    }

    /// Takes in what the next instruction does to the variables and stages.
    pub fn apply(&mut self, instruction: &Instruction) {
        match instruction.keyword {
            _ if instruction.is_onbuild => {}
            "FROM" => {
                let from = self.from(instruction);
                if self.stage_count == 0 {
                    self.globals = self.variables.clone();
                }
                self.stage_count += 1;
                if let Some(ended) = std::mem::replace(&mut self.stage, from.name) {
                    self.stages.insert(ended, self.env.clone());
                }
                self.env = self.stages.get(&from.image.text.to_lowercase()).cloned().unwrap_or_default();
                let is_affordable = self
                    .variables
                    .afford(self.env.iter().map(|(name, value)| name.len() + value.bytes()).sum());
                self.variables = self.variables.with(if is_affordable {
                    HashMap::clone(&self.env)
                } else {
                    HashMap::new()
                });
            }
            "ARG" => {
                for (name, default) in self.pairs(instruction) {
                    let inherited = self.variables.get(&name).or(self.globals.get(&name)).cloned();
                    let value = default.map(|word| word.to_value()).or(inherited);
                    if !self.env.contains_key(&name) {
                        self.variables.values.insert(name, value.unwrap_or(Value::Unset));
                    }
                }
            }
            "ENV" => {
                for (name, value) in self.pairs(instruction) {
                    let value = value.unwrap_or_default().to_value();
                    Rc::make_mut(&mut self.env).insert(name.clone(), value.clone());
                    self.variables.values.insert(name, value);
                }
            }
            _ => {}
        }
    }
}
