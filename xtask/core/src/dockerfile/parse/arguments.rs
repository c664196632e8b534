//! A command line split into options and operands, the way most programs split theirs.

use super::Word;

/// A command's words, sorted into options and operands.
#[derive(Debug, Default)]
pub struct Arguments {
    /// Each as written, with its dashes; `-fsSL` is four of them.
    pub options: Vec<(String, Option<Word>)>,
    pub operands: Vec<Word>,
}

impl Arguments {
    /// Sorts the words. `valued` lists, with spaces between, the options that take a value.
    pub fn parse(words: &[Word], valued: &str) -> Self {
        Self::read(words, valued, false)
    }

    /// Sorts the words of a program that runs another. Its options end at the first operand.
    pub fn leading(words: &[Word], valued: &str) -> Self {
        Self::read(words, valued, true)
    }

    /// Whether any of the options in `names` is there.
    pub fn has(&self, names: &str) -> bool {
        self.options.iter().any(|(option, _)| is_among(option, names))
    }

    /// The values of these options, whose names have spaces between them.
    pub fn values<'a>(&'a self, names: &'a str) -> impl Iterator<Item = &'a Word> {
        self.options
            .iter()
            .filter(|(option, _)| is_among(option, names))
            .filter_map(|(_, value)| value.as_ref())
    }

    /// The last value of any of these options.
    pub fn value<'a>(&'a self, names: &'a str) -> Option<&'a Word> {
        self.values(names).last()
    }

    /// Whether every option is one of `names`.
    pub fn has_only(&self, names: &str) -> bool {
        self.options.iter().all(|(option, _)| is_among(option, names))
    }

    /// The operand at this position, or nothing if there is none.
    pub fn operand(&self, index: usize) -> &str {
        self.operands.get(index).map_or("", |word| &word.text)
    }

    fn read(words: &[Word], valued: &str, stops_at_operand: bool) -> Self {
        let mut parsed = Self::default();
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let text = word.text.as_str();
            if text == "--" {
                break;
            } else if text.starts_with("--") {
                parsed.options.push(match word.assignment() {
                    Some((name, value)) => (name.to_owned(), Some(value)),
                    None => {
                        (text.to_owned(), is_among(text, valued).then(|| words.next().cloned()).flatten())
                    }
                });
            } else if text.starts_with('-') && text != "-" {
                for (index, letter) in text.chars().enumerate().skip(1) {
                    let name = format!("-{letter}");
                    if is_among(&name, valued) {
                        let attached = Some(word.skip(index + 1)).filter(|rest| !rest.text.is_empty());
                        parsed.options.push((name, attached.or_else(|| words.next().cloned())));
                        break;
                    }
                    parsed.options.push((name, None));
                }
            } else {
                parsed.operands.push(word.clone());
                if stops_at_operand {
                    break;
                }
            }
        }
        parsed.operands.extend(words.cloned());
        parsed
    }
}

/// Whether the word is one of `names`, which have spaces between them.
pub fn is_among(word: &str, names: &str) -> bool {
    names.split_ascii_whitespace().any(|name| name == word)
}
